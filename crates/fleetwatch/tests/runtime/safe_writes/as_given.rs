//! What a caller passes is stored as given, or refused with a cause.

use std::collections::{BTreeMap, BTreeSet};

use fleetwatch::{ClusterName, Index, prelude::*};
use fleetwatch_testenv::{eventually, wait_until_at_rest};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{events, widget};
use crate::{
    fixture::{Fixture, Valued, child, config_maps, widget_crd, widgets},
    in_memory::new_manager,
};

#[tokio::test]
async fn ten_keys_that_patch_a_counter_with_the_version_they_read_get_ten_numbers() {
    let f = Fixture::new().await;
    f.put("counter", "0").await;
    for name in 0..10 {
        f.put_parent(&format!("p{name}"), "none").await;
    }
    let reconcile = |parent: Object<Valued>, cx: Context| async move {
        if parent.data.value != "none" {
            return Ok(());
        }
        let counter = cx.get::<Valued>("counter").untracked().await?.unwrap();
        let next = (counter.data.value.parse::<u32>().unwrap() + 1).to_string();
        let metadata = json!({"resourceVersion": counter.resource_version()});
        cx.patch(
            &counter,
            json!({"metadata": metadata, "data": {"value": next}}),
        )
        .await?;
        cx.patch(&parent, json!({"data": {"value": next}}))
            .await
            .map(drop)
    };
    f.start(Controller::per_object_in("c", f.parents(), reconcile))
        .await
        .new_runs()
        .await;
    let mut numbers = BTreeSet::new();
    for name in 0..10 {
        numbers.insert(f.get(&format!("p{name}")).await["data"]["value"].to_string());
    }
    assert_eq!(
        (numbers.len(), &f.get("counter").await["data"]["value"]),
        (10, &json!("10"))
    );
}

#[tokio::test]
async fn a_precondition_in_a_body_holds_in_an_apply_and_in_a_patch() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    let with = |key: &str, value: &str| {
        let mut body = child("a", "3");
        body["metadata"][key] = value.into();
        body
    };
    let apply = |body: Value| cx.apply_dynamic(&config_maps(), &body);
    assert_eq!(
        apply(with("resourceVersion", "5"))
            .await
            .unwrap_err()
            .cause(),
        Cause::Gone
    );
    apply(child("a", "1")).await.unwrap();
    let old = cx.get::<Valued>("a").await.unwrap().unwrap();
    apply(child("a", "2")).await.unwrap();
    for (body, cause) in [
        (
            with("resourceVersion", old.resource_version()),
            Cause::Conflict,
        ),
        (with("uid", "other"), Cause::Gone),
    ] {
        assert_eq!(apply(body.clone()).await.unwrap_err().cause(), cause);
        assert_eq!(cx.patch(&old, body).await.unwrap_err().cause(), cause);
    }
    let now = cx.get::<Valued>("a").await.unwrap().unwrap();
    assert_eq!(now.data.value, "2");
    assert!(
        apply(with("resourceVersion", now.resource_version()))
            .await
            .unwrap()
            .changed()
    );
}

#[tokio::test]
async fn a_null_is_stored_where_the_kind_can_hold_one_and_an_unset_option_is_left_out() {
    #[derive(Serialize)]
    struct Part {
        unset: Option<u8>,
        values: BTreeMap<&'static str, Option<u8>>,
    }
    let f = Fixture::with_widgets().await;
    let (_manager, cx) = f.context().await;
    // `settings` is a typed map, which cannot be null.
    let part = json!({"values": {"cpu": null, "list": [null, {"a": null}]}, "settings": null});
    let stored = json!({"values": part["values"]});
    let body = |name: &str| json!({"metadata": {"name": name, "labels": null}, "spec": part});
    cx.apply_dynamic(&widgets(), &body("w")).await.unwrap();
    cx.create_dynamic(&widgets(), &body("created"))
        .await
        .unwrap();
    cx.apply_status(&widget(&f, &cx).await, &part)
        .await
        .unwrap();
    let live = f.plane.get(&f.widget_path("w")).await;
    let created = f.plane.get(&f.widget_path("created")).await;
    assert_eq!(
        [&live["spec"], &live["status"], &created["spec"]],
        [&stored; 3]
    );

    let typed = Part {
        unset: None,
        values: BTreeMap::from([("cpu", None)]),
    };
    cx.apply_status(&widget(&f, &cx).await, typed)
        .await
        .unwrap();
    assert_eq!(
        f.plane.get(&f.widget_path("w")).await["status"],
        json!({"values": {"cpu": null}})
    );
}

#[tokio::test]
async fn the_status_in_a_body_is_stored_if_the_kind_keeps_it_there() {
    let f = Fixture::new().await;
    let mut crd = widget_crd("plain.example.com");
    crd["spec"]["versions"][0]["subresources"].take();
    f.plane.install_crds([crd]).await;
    let (_manager, cx) = f.context().await;
    let kind = Kind::new("plain.example.com/v1", "Widget");
    cx.apply_dynamic(
        &kind,
        &json!({"metadata": {"name": "w"}, "status": {"a": 1}}),
    )
    .await
    .unwrap();
    let path = format!(
        "/apis/plain.example.com/v1/namespaces/{}/widgets/w",
        f.namespace
    );
    assert_eq!(f.plane.get(&path).await["status"], json!({"a": 1}));
}

#[tokio::test]
async fn a_field_that_would_not_be_stored_is_refused_by_name() {
    let f = Fixture::with_widgets().await;
    f.put_widget("w", json!({})).await;
    f.put("a", "1").await;
    let (_manager, cx) = f.context().await;
    let (map, widget) = (
        cx.get::<Valued>("a").await.unwrap().unwrap(),
        widget(&f, &cx).await,
    );
    let body = |field: &str, value: Value| json!({"metadata": {"name": "b"}, field: value});
    for (outcome, word) in [
        (cx.patch(&map, json!({"dta": {"a": "1"}})).await, "dta"),
        (cx.patch(&widget, json!({"spek": 1})).await, "spek"),
        (
            cx.patch(&widget, json!({"status": {"a": 1}})).await,
            "patch_status",
        ),
        (
            cx.create_dynamic(&config_maps(), &body("dta", json!(1)))
                .await,
            "dta",
        ),
        (
            cx.apply_dynamic(&config_maps(), &body("kind", json!("Secret")))
                .await,
            "Secret",
        ),
        (
            cx.apply_dynamic(&config_maps(), &body("apiVersion", json!("v2")))
                .await,
            "v2",
        ),
    ] {
        let error = outcome.unwrap_err();
        assert!(
            error.cause() == Cause::Invalid && error.to_string().contains(word),
            "{error}"
        );
    }
}

#[tokio::test]
async fn string_data_in_a_patch_is_kept_up() {
    let f = Fixture::new().await;
    let path = format!("/api/v1/namespaces/{}/secrets/s", f.namespace);
    let metadata = json!({"namespace": f.namespace, "name": "s"});
    f.plane
        .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}))
        .await;
    let reconcile = |secret: Object<Labels<Secret>>, cx: Context| async move {
        cx.patch(&secret, json!({"stringData": {"a": "1"}}))
            .await
            .map(drop)
    };
    let started = f
        .start(Controller::per_object_in("c", f.query(), reconcile))
        .await;
    assert_eq!(started.new_writes().await, ["patch s"]);
    f.plane
        .patch(&path, json!({"stringData": {"a": "drift"}}))
        .await;
    assert_eq!(started.new_writes().await, ["patch s"]);
}

macro_rules! pod_view {
    ($view:ident, $spec:ident, $($(#[$attribute:meta])* $field:ident),+) => {
        #[derive(Debug, Deserialize, PartialEq)]
        struct $view {
            spec: $spec,
        }

        #[derive(Debug, Deserialize, PartialEq)]
        struct $spec {
            $($(#[$attribute])* $field: Option<Value>,)+
        }

        impl View for $view {
            type Kind = Pod;
        }
    };
}

#[tokio::test]
async fn a_misspelt_field_is_named_and_one_that_this_server_lacks_is_absent() {
    pod_view!(Snake, SnakeSpec, node_name);
    pod_view!(
        Typo,
        TypoSpec,
        #[serde(rename = "nodeNmae")]
        node
    );
    pod_view!(
        Newer,
        NewerSpec,
        #[serde(rename = "nodeNames")]
        nodes,
        #[serde(rename = "workloadRef")]
        workload
    );
    static BY_NODE: Index<Snake> =
        Index::new(|pod| pod.spec.node_name.iter().map(Value::to_string).collect());

    let f = Fixture::new().await;
    let spec = json!({"nodeName": "n", "containers": [{"name": "a", "image": "a"}]});
    let metadata = json!({"namespace": f.namespace, "name": "p"});
    f.plane
        .apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
        .await;
    let (_manager, cx) = f.context().await;
    let pods = || cx.list::<Labels<Pod>>().namespace(&f.namespace);
    assert_eq!(
        cx.get::<Newer>("p").await.unwrap().unwrap().spec.nodes,
        None
    );
    for (outcome, written) in [
        (cx.get::<Snake>("p").await.map(drop), "node_name"),
        (cx.get::<Typo>("p").await.map(drop), "nodeNmae"),
        (pods().indexed(&BY_NODE, "n").await.map(drop), "node_name"),
        (pods().fields("spec.nodename=n").await.map(drop), "nodename"),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(
            error.contains(written) && error.contains("nodeName"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_view_that_wrongly_claims_to_be_metadata_still_gets_its_fields() {
    #[derive(Deserialize, PartialEq)]
    struct Careless {
        data: Option<Value>,
    }
    impl View for Careless {
        type Kind = ConfigMap;
        const METADATA_ONLY: bool = true;
    }
    let f = Fixture::new().await;
    f.put("a", "1").await;
    let (_manager, cx) = f.context().await;
    assert_eq!(
        cx.get::<Careless>("a").await.unwrap().unwrap().data,
        Some(json!({"value": "1"}))
    );
}

#[tokio::test]
async fn every_clean_up_hook_runs() {
    for second_finalizer in ["example.com/b", "example.com/a"] {
        let f = Fixture::new().await;
        f.put_parent("parent", "1").await;
        let hook = |name: &'static str| {
            move |_, cx: Context| async move {
                cx.apply_dynamic(&config_maps(), &child(name, "1"))
                    .unowned()
                    .await
                    .map(|_| Cleanup::Done)
            }
        };
        let controller =
            Controller::per_object_in("c", f.parents(), |_, _| async { Ok::<_, Error>(()) });
        let started = f
            .start(
                controller
                    .cleanup("example.com/a", hook("a"))
                    .cleanup(second_finalizer, hook("b")),
            )
            .await;
        started.new_writes().await;
        f.delete("parent").await;
        started.new_writes().await;
        assert_eq!(f.existing().await, ["a", "b"]);
    }
}

#[tokio::test]
async fn two_controllers_cannot_share_a_finalizer() {
    let f = Fixture::new().await;
    let controller = |name| {
        Controller::per_object_in(name, f.parents(), |_, _| async { Ok::<_, Error>(()) })
            .cleanup("example.com/a", |_, _| async {
                Ok::<_, Error>(Cleanup::Done)
            })
    };
    let manager = new_manager("test")
        .config(f.proxy.config())
        .add(controller("a"))
        .add(controller("b"));
    let error = manager.start().await.unwrap_err();
    assert!(
        error.cause() == Cause::Config && error.to_string().contains("example.com/a"),
        "{error}"
    );
}

#[tokio::test]
async fn a_name_that_no_namespace_or_member_can_have_is_an_error() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    for name in ["a,b", "*", "Default", " a"] {
        for outcome in [
            cx.list::<ConfigMap>().namespace(name).await.map(drop),
            cx.get::<ConfigMap>("a").namespace(name).await.map(drop),
            cx.set::<ConfigMap>("s")
                .namespace(name)
                .clear()
                .await
                .map(drop),
            cx.patch_set::<ConfigMap>("s")
                .namespace(name)
                .clear()
                .await
                .map(drop),
        ] {
            let error = outcome.unwrap_err();
            assert!(
                error.cause() == Cause::Invalid && error.to_string().contains(name),
                "{error}"
            );
        }
    }
    assert_eq!(cx.cluster("").await.unwrap_err().cause(), Cause::Invalid);
    assert!(
        cx.cluster(ClusterName::home())
            .await
            .unwrap()
            .connection()
            .name()
            .is_home()
    );
}

#[tokio::test]
async fn the_latest_text_of_an_event_can_be_read_and_repeats_fold() {
    let f = Fixture::new().await;
    f.put("a", "1").await;
    let (manager, cx) = f.context().await;
    let about = cx.get::<Valued>("a").await.unwrap().unwrap();
    for (note, count) in [
        ("to 3", 1),
        ("to 3", 2),
        ("to 5", 1),
        ("to 3", 3),
        ("to 5", 2),
    ] {
        cx.publish(&about, Event::normal("Scaled", note));
        eventually(format!("{note:?} to be the latest Event"), async || {
            let time = |event: &Value| {
                event["series"]["lastObservedTime"]
                    .as_str()
                    .or(event["eventTime"].as_str())
                    .map(String::from)
            };
            let latest = events(&f)
                .await
                .into_iter()
                .max_by_key(time)
                .unwrap_or_default();
            latest["note"] == note && latest["series"]["count"].as_u64().unwrap_or(1) == count
        })
        .await;
    }
    wait_until_at_rest(&manager).await;
    assert_eq!(events(&f).await.len(), 2);
}

#[tokio::test]
async fn a_second_call_with_other_members_prunes_nothing() {
    for is_patch_set in [false, true] {
        let f = Fixture::new().await;
        let reconcile = move |cx: Context| async move {
            for name in ["one", "two"] {
                if is_patch_set {
                    let target = cx
                        .get_dynamic::<Labels>(&config_maps(), name)
                        .await?
                        .unwrap();
                    let set = cx
                        .patch_set_dynamic(&config_maps(), "s")
                        .namespace(cx.own_namespace());
                    set.apply([(&target, json!({"data": {"value": "ours"}}))])
                        .await?;
                } else {
                    cx.set_dynamic(&config_maps(), "s")
                        .namespace(cx.own_namespace())
                        .apply([child(name, "ours")])
                        .await?;
                }
            }
            Ok::<_, Error>(())
        };
        if is_patch_set {
            tokio::join!(f.put("one", "theirs"), f.put("two", "theirs"));
        }
        let started = f.start(Controller::per_cluster("c", reconcile)).await;
        assert!(
            super::first_error(&started)
                .await
                .contains("with other members")
        );
        assert_eq!(f.get("one").await["data"]["value"], "ours");
    }
}

#[tokio::test]
async fn a_copy_does_not_inherit_the_owner_or_the_finalizers_of_its_original() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": "1"});
    for (field, value) in [
        ("ownerReferences", json!([owner])),
        ("finalizers", json!(["example.com/theirs"])),
    ] {
        let mut copy = f.put("original", "1").await;
        (copy["metadata"]["name"], copy["metadata"][field]) = ("copy".into(), value);
        let applied = cx.apply_dynamic(&config_maps(), &copy).await;
        for error in [
            applied.unwrap_err(),
            cx.create_dynamic(&config_maps(), &copy).await.unwrap_err(),
        ] {
            assert!(error.to_string().contains(field), "{error}");
        }
    }
    assert_eq!(f.existing().await, ["original"]);
}

#[tokio::test]
async fn a_patch_of_the_status_keeps_the_conditions_of_others() {
    let f = Fixture::with_widgets().await;
    f.put_widget("w", json!({})).await;
    let theirs = json!({"type": "Theirs"});
    f.plane
        .patch(
            &format!("{}/status", f.widget_path("w")),
            json!({"status": {"conditions": [theirs]}}),
        )
        .await;
    let (_manager, cx) = f.context().await;
    let target = super::widget(&f, &cx).await;
    for (status, is_change) in [("True", true), ("True", false), ("False", true)] {
        let ours = json!({"type": "Ours", "status": status});
        assert_eq!(
            cx.patch_status(&target, json!({"conditions": [ours]}))
                .await
                .unwrap()
                .changed(),
            is_change
        );
        assert_eq!(
            f.plane.get(&f.widget_path("w")).await["status"]["conditions"],
            json!([theirs, ours])
        );
    }
    assert_eq!(f.writes_sent(), 2);
}
