//! G3: a read is answered only by an informer whose scope contains it.

use fleetwatch::{Index, prelude::*};
use fleetwatch_testenv::{Grant, Match};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use crate::fixture::{Fixture, Valued, child, config_maps, names, read};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;

#[tokio::test]
async fn a_dedicated_informer_serves_only_its_own_read() {
    let f = Fixture::new().await;
    for name in ["a", "b"] {
        f.put_labelled(name, "1", json!({"team": name})).await;
    }
    let (manager, cx) = f.context().await;
    let all = || cx.list::<Valued>().namespace(&f.namespace);
    assert_eq!(
        names(&all().matching("team=a").dedicated().await.unwrap()),
        "a"
    );
    assert!(cx.get::<Valued>("a").dedicated().await.unwrap().is_some());
    let unfiltered = Match::any()
        .resource("configmaps")
        .filter(|request| !request.query().contains("Selector="));
    assert_eq!(f.proxy.count(unfiltered), 0);

    assert_eq!(
        names(&all().matching("team=b").dedicated().await.unwrap()),
        "b"
    );
    assert_eq!(names(&all().await.unwrap()), "a,b");
    assert_eq!(names(&all().matching("team=b").await.unwrap()), "b");
    assert_eq!(manager.home().informers().len(), 4);
}

#[tokio::test]
async fn a_metadata_informer_serves_nothing_that_needs_content() {
    static BY_VALUE: Index<Valued> = Index::new(|map| vec![map.data.value.clone()]);
    let f = Fixture::new().await;
    f.put("a", "1").await;
    for needs_content in ["view", "field", "index"] {
        let (_manager, cx) = f.context().await;
        let labels = || {
            cx.list::<Labels<k8s_openapi::api::core::v1::ConfigMap>>()
                .namespace(&f.namespace)
        };
        assert_eq!(names(&labels().await.unwrap()), "a");
        match needs_content {
            "view" => assert_eq!(read(&cx, "a").await.unwrap(), "1"),
            "field" => assert_eq!(names(&labels().fields("data.value=1").await.unwrap()), "a"),
            _ => assert_eq!(names(&labels().indexed(&BY_VALUE, "1").await.unwrap()), "a"),
        }
    }
}

#[tokio::test]
async fn a_namespace_informer_serves_no_wider_read_and_a_wide_one_leaks_into_no_narrower() {
    let (f, other) = (Fixture::new().await, Fixture::new().await);
    for (name, namespace) in [("a", &f.namespace), ("b", &other.namespace)] {
        let metadata =
            json!({"namespace": namespace, "name": name, "labels": {"test": f.namespace}});
        f.plane
            .apply(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata}))
            .await;
    }
    let (_manager, cx) = f.context().await;
    let ours = || {
        cx.list::<PodDisruptionBudget>()
            .matching(format!("test={}", f.namespace))
    };
    assert_eq!(names(&ours().namespace(&f.namespace).await.unwrap()), "a");
    assert_eq!(ours().await.unwrap().len(), 2);
    assert_eq!(
        names(&ours().namespace(&other.namespace).await.unwrap()),
        "b"
    );
    assert_eq!(f.proxy.count(Match::any().namespace(&other.namespace)), 0);
}

#[tokio::test]
async fn reading_one_secret_never_asks_for_those_of_other_namespaces() {
    let f = Fixture::new().await;
    let metadata = json!({"namespace": f.namespace, "name": "a"});
    f.plane
        .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}))
        .await;
    let (_manager, cx) = f.context().await;
    assert!(
        cx.get_dynamic::<Value>(&Kind::new("v1", "Secret"), "a")
            .await
            .unwrap()
            .is_some()
    );
    assert!(cx.get::<Secret>("a").await.unwrap().is_some());
    assert_eq!(
        f.proxy
            .count(Match::any().resource("secrets").namespace("")),
        0
    );
}

#[tokio::test]
async fn a_dedicated_apply_needs_rights_to_one_name_only_and_still_repairs() {
    let f = Fixture::new().await;
    let grant =
        Grant::new("", &["configmaps"], &["list", "watch", "create", "patch"]).named(&["only"]);
    let identity = f
        .plane
        .identity(&f.namespace, "narrow", [grant.in_namespace(&f.namespace)])
        .await;
    let controller = Controller::per_cluster("one", |cx: Context| async move {
        cx.apply_dynamic(&config_maps(), &child("only", "1"))
            .dedicated()
            .await
            .map(drop)
    });
    let started = f
        .start_with(|manager| manager.config(identity.config()).add(controller))
        .await;
    assert_eq!(started.new_writes().await, ["create only"]);
    f.put("only", "drift").await;
    assert_eq!(started.new_writes().await, ["apply only"]);
    f.delete("only").await;
    assert_eq!(started.new_writes().await, ["create only"]);
}
