//! A new process sends an apply only if the object's `managedFields` leave room for a change (G5).

use fleetwatch::prelude::*;
use fleetwatch_testenv::audit;
use k8s_openapi::api::apps::v1::Deployment;
use serde_json::{Value, json};

use crate::fixture::{Fixture, Valued, caught_up, child, config_maps, widgets};

/// Applies from a new manager, and returns whether that sent anything.
async fn sends(f: &Fixture, kind: &Kind, body: &Value) -> bool {
    let ((_manager, cx), before) = (f.context().await, f.writes_sent());
    cx.apply_dynamic(kind, body).await.unwrap();
    f.writes_sent() > before
}

/// It has lists by key, by a key with a default and by value, and maps and lists that are owned whole.
fn deployment() -> Value {
    let labels = json!({"app": "a"});
    let container = json!({
        "name": "main", "image": "a<1>", "args": ["x", "y"], "ports": [{"containerPort": 80}],
        "env": [{"name": "B", "value": "1"}, {"name": "A", "value": "2"}], "resources": {},
    });
    let pod = json!({"containers": [container], "volumes": [{"name": "v", "emptyDir": {}}]});
    json!({
        "metadata": {"name": "a", "finalizers": ["example.com/a", "example.com/b"]},
        "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

#[tokio::test]
async fn after_a_restart_a_converged_controller_sends_nothing() {
    let f = Fixture::new().await;
    f.put_parent("parent", "1").await;
    let controller = || {
        Controller::per_object_in(
            "c",
            f.parents(),
            |_: Object<Valued>, cx: Context| async move {
                cx.apply_dynamic(&Kind::of::<Deployment>(), &deployment())
                    .await?;
                let secret = json!({"metadata": {"name": "s"}, "stringData": {"a": "1"}});
                cx.apply_dynamic(&Kind::new("v1", "Secret"), &secret)
                    .await?;
                let set = cx
                    .set_dynamic(&config_maps(), "s")
                    .namespace(cx.own_namespace());
                set.apply([child("member", "1")]).await.map(drop)
            },
        )
    };
    assert_eq!(f.start(controller()).await.new_writes().await.len(), 3);
    f.patch("member", json!({"data": {"theirs": "1"}})).await;
    let (before, restarted) = (f.writes_sent(), f.start(controller()).await);
    assert_eq!(restarted.new_keys().await, ["parent"]);
    assert_eq!(f.writes_sent(), before);
    // The server agrees that the three applies were needless.
    audit(&restarted).await;
    assert_eq!(f.writes_sent(), before + 3);

    f.patch("member", json!({"data": {"value": "drift"}})).await;
    assert_eq!(restarted.new_writes().await, ["apply member"]);
}

#[tokio::test]
async fn after_a_restart_any_change_to_the_body_is_sent() {
    let f = Fixture::new().await;
    let (kind, mut body) = (Kind::of::<Deployment>(), deployment());
    assert!(sends(&f, &kind, &body).await);
    let container = |field: &str| format!("/spec/template/spec/containers/0/{field}");
    let (a, b) = (
        json!({"name": "A", "value": "2"}),
        json!({"name": "B", "value": "1"}),
    );
    for (path, value) in [
        (container("image"), json!("b")),
        (container("args"), json!(["x"])),
        (container("env"), json!([a, b])),
        (container("env"), json!([a])),
        (container("env/0/value"), Value::Null),
        (
            container("ports"),
            json!([{"containerPort": 80, "protocol": "UDP"}]),
        ),
        (container("ports/0/protocol"), Value::Null),
        ("/spec/replicas".into(), Value::Null),
        // The default has this value already, but nobody owns it.
        ("/spec/replicas".into(), json!(1)),
        ("/metadata/finalizers".into(), json!(["example.com/b"])),
    ] {
        *body.pointer_mut(&path).unwrap() = value.clone();
        assert!(sends(&f, &kind, &body).await, "{path} became {value}");
        assert!(!sends(&f, &kind, &body).await, "{path} stayed {value}");
    }
}

#[tokio::test]
async fn after_a_restart_drift_is_repaired_and_a_taken_field_is_taken_back() {
    let f = Fixture::with_widgets().await;
    let spec = json!({"settings": {"a": "1"}, "free": {"form": 1}, "list": [1, 2]});
    let (body, path) = (
        json!({"metadata": {"name": "w"}, "spec": spec}),
        f.widget_path("w"),
    );
    assert!(sends(&f, &widgets(), &body).await);
    for edits in [
        vec![json!({"settings": {"a": "2"}})],
        vec![json!({"settings": null})],
        vec![json!({"list": [1, 2, 3]})],
        // The value is ours again, and the field is not.
        vec![
            json!({"settings": {"a": "2"}}),
            json!({"settings": {"a": "1"}}),
        ],
        vec![json!({"free": {"form": 2}}), json!({"free": {"form": 1}})],
    ] {
        for edit in &edits {
            f.plane.patch(&path, json!({"spec": edit})).await;
        }
        assert!(sends(&f, &widgets(), &body).await, "{edits:?}");
        assert_eq!(f.plane.get(&path).await["spec"], spec);
        assert!(!sends(&f, &widgets(), &body).await, "{edits:?}");
    }
    f.plane
        .patch(&path, json!({"metadata": {"managedFields": [{}]}}))
        .await;
    assert!(sends(&f, &widgets(), &body).await);
}

#[tokio::test]
async fn only_a_keys_own_fields_count_and_a_standby_learns_them_from_its_watch() {
    let f = Fixture::new().await;
    let (standby, cx) = f.context().await;
    cx.get::<Valued>("a").namespace(&f.namespace).await.unwrap();
    let (_leader, leading) = f.context().await;
    // Without the key's label, the bodies of all keys are the same.
    leading
        .apply_dynamic(&config_maps(), &child("a", "1"))
        .unowned()
        .await
        .unwrap();
    caught_up(&standby).await;
    for (cx, writes) in [(cx, 1), (standby.context("another"), 2)] {
        cx.apply_dynamic(&config_maps(), &child("a", "1"))
            .unowned()
            .await
            .unwrap();
        assert_eq!(f.writes_sent(), writes);
    }
}

#[tokio::test]
async fn after_a_restart_an_exclusive_field_still_loses_what_others_added() {
    let f = Fixture::new().await;
    assert!(sends(&f, &config_maps(), &child("a", "1")).await);
    f.patch("a", json!({"data": {"theirs": "1"}})).await;
    let (_manager, cx) = f.context().await;
    cx.apply_dynamic(&config_maps(), &child("a", "1"))
        .exclusive("data")
        .await
        .unwrap();
    assert_eq!(f.get("a").await["data"], json!({"value": "1"}));
}

#[tokio::test]
async fn after_a_restart_a_status_that_others_share_is_sent_only_if_our_part_differs() {
    let f = Fixture::with_widgets().await;
    f.put_widget("w", json!({})).await;
    f.plane
        .patch(
            &format!("{}/status", f.widget_path("w")),
            json!({"status": {"theirs": 1}}),
        )
        .await;
    for (status, sent) in [
        (json!({"a": 1, "b": 1}), 1),
        (json!({"a": 1, "b": 1}), 0),
        (json!({"a": 1}), 1),
        (json!({"a": 2}), 1),
    ] {
        let ((_manager, cx), before) = (f.context().await, f.writes_sent());
        let widget = cx
            .get_dynamic::<Value>(&widgets(), "w")
            .namespace(&f.namespace)
            .await
            .unwrap()
            .unwrap();
        cx.apply_status(&widget, &status).await.unwrap();
        assert_eq!(f.writes_sent() - before, sent, "{status}");
    }
    assert_eq!(
        f.plane.get(&f.widget_path("w")).await["status"],
        json!({"a": 2, "theirs": 1})
    );
}
