//! Views from `derive(View)`, and what stays decoded between reads.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fleetwatch::prelude::*;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde::{Deserialize, Deserializer};
use serde_json::json;

use crate::fixture::{Fixture, NOTHING, Valued, caught_up, names, tuned};

#[derive(Debug, Default, Deserialize, PartialEq)]
struct Image {
    image: String,
}

#[derive(Debug, Default, PartialEq, View)]
#[view(kind = Pod)]
struct Summary {
    #[view("spec.nodeName")]
    node: Option<String>,
    #[view("metadata.labels[app.kubernetes.io/name]")]
    app: String,
    #[view("spec.containers")]
    containers: Vec<Image>,
    #[view("spec.securityContext.runAsNonRoot")]
    non_root: bool,
}

#[derive(Debug, PartialEq, View)]
#[view(kind = ConfigMap)]
struct Tier {
    #[view("metadata.labels.tier")]
    tier: String,
}

#[test]
fn a_derived_view_takes_each_field_from_its_path_or_its_default() {
    let pod = json!({
        "metadata": {"name": "a", "labels": {"app.kubernetes.io/name": "web"}},
        "spec": {"containers": [{"image": "one", "name": "x"}], "nodeName": "n", "securityContext": {"runAsNonRoot": true}},
    });
    let containers = vec![Image {
        image: "one".into(),
    }];
    assert_eq!(
        *Object::<Summary>::from_value(&pod).unwrap(),
        Summary {
            node: Some("n".into()),
            app: "web".into(),
            containers,
            non_root: true
        }
    );
    let bare =
        json!({"metadata": {"name": "a"}, "spec": {"containers": null, "securityContext": null}});
    assert_eq!(
        *Object::<Summary>::from_value(&bare).unwrap(),
        Summary::default()
    );
    assert_eq!([Summary::METADATA_ONLY, Tier::METADATA_ONLY], [false, true]);
}

#[test]
fn a_misspelt_path_fails_the_read_and_a_similar_label_does_not() {
    let misspelt = json!({"metadata": {"name": "a"}, "spec": {"nodename": "n"}});
    let error = Object::<Summary>::from_value(&misspelt).unwrap_err();
    assert!(
        error.to_string().contains("`nodeName`, but has `nodename`"),
        "{error}"
    );
    let similar = json!({"metadata": {"name": "a", "labels": {"Tier": "web"}}});
    assert_eq!(Object::<Tier>::from_value(&similar).unwrap().tier, "");
}

#[tokio::test]
async fn a_derived_view_of_metadata_watches_only_that_and_wakes_only_for_its_fields() {
    let f = Fixture::new().await;
    f.put_labelled("a", "1", json!({"tier": "web"})).await;
    let probe = f
        .probe(async |cx| Ok(cx.get::<Tier>("a").await?.unwrap().tier.clone()))
        .await;
    assert_eq!(probe.saw().await, ["web"]);
    assert!(
        probe.started.home().informers()[0]
            .scope
            .ends_with("metadata only")
    );
    f.put_labelled("a", "2", json!({"tier": "web", "other": "x"}))
        .await;
    assert_eq!(probe.saw().await, NOTHING);
    f.put_labelled("a", "2", json!({"tier": "db"})).await;
    assert_eq!(probe.saw().await, ["db"]);
}

#[tokio::test]
async fn a_view_is_decoded_once_for_each_state_however_often_it_is_listed() {
    static DECODED: AtomicUsize = AtomicUsize::new(0);
    #[derive(PartialEq)]
    struct Counted(Valued);
    impl<'de> Deserialize<'de> for Counted {
        fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            DECODED.fetch_add(1, SeqCst);
            Valued::deserialize(from).map(Self)
        }
    }
    impl View for Counted {
        type Kind = ConfigMap;
    }
    let f = Fixture::new().await;
    // Together they are far larger than what stays without a budget.
    for number in 0..8 {
        f.put(&number.to_string(), &number.to_string().repeat(100_000))
            .await;
    }
    for (budget, decodings) in [(usize::MAX, 8 + 1), (0, 3 * 8 + 1)] {
        DECODED.store(0, SeqCst);
        let started = f
            .start_with(tuned(|tuning| tuning.decoded_budget(budget)))
            .await;
        let cx = started.context("direct");
        let list = async || {
            cx.list::<Counted>()
                .namespace(&f.namespace)
                .untracked()
                .await
                .unwrap()
        };
        for _ in 0..3 {
            assert_eq!(list().await.len(), 8);
        }
        f.patch("0", json!({"data": {"other": budget.to_string()}}))
            .await;
        caught_up(&started).await;
        cx.get::<Counted>("0").await.unwrap();
        assert_eq!(DECODED.load(SeqCst), decodings);
    }
}

#[tokio::test]
async fn a_list_of_everything_stays_sorted_as_objects_come_and_go() {
    let f = Fixture::new().await;
    let (_started, cx) = f.context().await;
    let (mut random, mut expected) = (
        fastrand::Rng::with_seed(1),
        std::collections::BTreeSet::new(),
    );
    for _ in 0..30 {
        let name = random.u8(..12).to_string();
        if expected.remove(&name) {
            f.delete(&name).await;
        } else {
            f.put(&name, "1").await;
            expected.insert(name);
        }
        // Other tests write to the kind too, so the whole cache may never be current.
        fleetwatch_testenv::eventually("the change", async || {
            let mut all = cx.list::<Tier>().await.unwrap();
            all.retain(|it| it.namespace() == Some(&f.namespace));
            names(&all) == Vec::from_iter(expected.clone()).join(",")
        })
        .await;
    }
}

#[tokio::test]
async fn a_selector_with_several_values_finds_and_follows_each() {
    let f = Fixture::new().await;
    for (name, app) in [("a", "one"), ("b", "two"), ("c", "three")] {
        f.put_labelled(name, "1", json!({"app": app})).await;
    }
    let probe = f
        .probe(async |cx| {
            Ok(names(
                &cx.list::<Valued>()
                    .namespace(cx.own_namespace())
                    .matching("app in (one,two,four)")
                    .await?,
            ))
        })
        .await;
    assert_eq!(probe.saw().await, ["a,b"]);
    f.put_labelled("c", "2", json!({"app": "three"})).await;
    assert_eq!(probe.saw().await, NOTHING);
    f.put_labelled("c", "2", json!({"app": "four"})).await;
    assert_eq!(probe.saw().await, ["a,b,c"]);
    f.put_labelled("a", "2", json!({"app": "two"})).await;
    assert_eq!(probe.saw().await, ["a,b,c"]);
    f.put_labelled("b", "1", json!({"app": "five"})).await;
    assert_eq!(probe.saw().await, ["a,c"]);
}

#[test]
fn a_value_of_another_kind_is_no_object() {
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
    let error = Object::<Pod>::from_value(&map).unwrap_err();
    assert!(
        error.to_string().contains("is ConfigMap, and not Pod"),
        "{error}"
    );
}
