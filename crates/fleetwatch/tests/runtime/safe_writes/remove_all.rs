//! Removing all that a key made, wherever that is.

use fleetwatch::prelude::*;
use fleetwatch_testenv::{audit, eventually};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;

use crate::{
    fixture::{Fixture, NOTHING, Valued, child, config_maps},
    fleet::Listed,
};

#[tokio::test]
async fn one_call_removes_all_that_a_key_made_in_any_cluster_even_after_a_restart() {
    let (f, far, members) = (Fixture::new().await, Fixture::new().await, Listed::new());
    members.add("east", far.proxy.config());
    f.put_parent("parent", &far.namespace).await;
    let target = far.put("target", "theirs").await;
    let reconcile = |parent: Object<Valued>, cx: Context| async move {
        let (east, namespace) = (cx.cluster("east").await?, &parent.data.value);
        let body = |name: &str| json!({"metadata": {"namespace": namespace, "name": name}});
        cx.apply_dynamic(&config_maps(), &child("owned", "1"))
            .await?;
        cx.apply_dynamic(&config_maps(), &body("applied"))
            .dedicated()
            .await?;
        cx.apply_dynamic(&config_maps(), &body("shared"))
            .unowned()
            .await?;
        east.set_dynamic(&config_maps(), "s")
            .namespace(namespace)
            .apply([body("member")])
            .await?;
        let secrets = Kind::new("v1", "Secret");
        if east
            .get_dynamic::<Labels>(&secrets, "created")
            .namespace(namespace)
            .await?
            .is_none()
        {
            east.create_dynamic(&secrets, &body("created")).await?;
        }
        let target = east
            .get::<Labels<ConfigMap>>("target")
            .namespace(namespace)
            .await?
            .unwrap();
        let patch = json!({"data": {"value": "ours"}});
        east.patch_set::<ConfigMap>("p")
            .namespace(namespace)
            .apply([(&target, patch)])
            .await
            .map(drop)
    };
    let start = || {
        let controller = Controller::per_object_in("c", f.parents(), reconcile);
        f.start_with(|manager| {
            manager
                .members(members.provider())
                .add(controller.cleanup("example.com/all", |_, cx| cx.remove_all()))
        })
    };
    let started = start().await;
    started.new_writes().await;
    audit(&started).await;
    drop(started);
    super::create_from(&far, far.get("member").await, "copy", true).await;
    far.set_finalizers("member", &["example.com/hold"]).await;
    f.delete("parent").await;

    let started = start().await;
    started.wait_for_runs(1).await;
    assert_eq!(
        started.new_writes().await,
        [
            "delete applied",
            "delete created",
            "delete member",
            "patch target"
        ]
    );
    assert_eq!(started.new_writes().await, NOTHING);
    assert_eq!(f.existing().await, ["owned", "parent"]);
    far.set_finalizers("member", &[]).await;
    eventually("the parent to go", async || f.get("parent").await.is_null()).await;
    assert_eq!(far.existing().await, ["copy", "shared", "target"]);
    assert_eq!(far.get("target").await["data"], target["data"]);
}

#[tokio::test]
async fn what_a_key_made_through_a_connection_is_not_forgotten() {
    let (f, far) = (Fixture::new().await, Fixture::new().await);
    f.put_parent("parent", &far.namespace).await;
    let connection = || fleetwatch::Connection::trusted(far.proxy.config());
    let start = |hook_connects: bool| {
        let (first, second) = (connection(), connection());
        let reconcile = move |parent: Object<Valued>, cx: Context| {
            let connection = first.clone();
            async move {
                let body = json!({"metadata": {"namespace": parent.data.value, "name": "made"}});
                cx.connect("far", &connection)
                    .await?
                    .apply_dynamic(&config_maps(), &body)
                    .await
                    .map(drop)
            }
        };
        let hook = move |_: Object<Valued>, cx: Context| {
            let connection = second.clone();
            async move {
                if hook_connects {
                    cx.connect("far", &connection).await?;
                }
                cx.remove_all().await
            }
        };
        f.start(
            Controller::per_object_in("c", f.parents(), reconcile).cleanup("example.com/all", hook),
        )
    };
    let started = start(false).await;
    eventually("the object", async || far.existing().await == ["made"]).await;
    f.delete("parent").await;
    assert!(
        super::first_error(&started)
            .await
            .contains("call `connect`")
    );
    drop(started);
    let _started = start(true).await;
    eventually("the parent to go", async || f.get("parent").await.is_null()).await;
    assert_eq!(far.existing().await, NOTHING);
}

#[tokio::test]
async fn what_a_key_made_is_not_forgotten_when_its_object_loses_its_annotations() {
    let (f, far) = (Fixture::new().await, Fixture::new().await);
    f.put_parent("parent", &far.namespace).await;
    let reconcile = |parent: Object<Valued>, cx: Context| async move {
        if parent.data.value.is_empty() {
            return Ok(());
        }
        let body = json!({"metadata": {"namespace": parent.data.value, "name": "made"}});
        cx.apply_dynamic(&config_maps(), &body).await.map(drop)
    };
    let start = || {
        f.start(
            Controller::per_object_in("c", f.parents(), reconcile)
                .cleanup("example.com/all", |_, cx| cx.remove_all()),
        )
    };
    let started = start().await;
    started.new_writes().await;
    f.patch(
        "parent",
        json!({"metadata": {"annotations": null}, "data": {"value": ""}}),
    )
    .await;
    started.new_writes().await;
    drop(started);
    f.delete("parent").await;
    let _started = start().await;
    eventually("the parent to go", async || f.get("parent").await.is_null()).await;
    assert_eq!(far.existing().await, NOTHING);
}
