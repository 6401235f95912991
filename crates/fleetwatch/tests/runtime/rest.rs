//! G5: a converged controller sends no write and starts no run.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use fleetwatch::{Triggers, prelude::*};
use fleetwatch_testenv::{Match, audit, eventually};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use crate::fixture::{Fixture, NOTHING, Valued, child, config_maps, read, widgets};

/// Uses every verb that is kept up, with values that the server stores in another form.
async fn write_everything(widget: Object<Value>, cx: Context) -> Result<()> {
    let quota = json!({"metadata": {"name": "quota"}, "spec": {"hard": {"cpu": "0.5"}}});
    cx.apply_dynamic(&Kind::new("v1", "ResourceQuota"), &quota)
        .await?;
    let empty =
        json!({"metadata": {"name": "child", "labels": {}, "annotations": {}, "finalizers": []}});
    cx.apply_dynamic(&widgets(), &empty).await?;
    cx.set_dynamic(&config_maps(), "s")
        .namespace(cx.own_namespace())
        .apply([child("member", "1")])
        .await?;
    let target = cx
        .get::<Labels<ConfigMap>>("target")
        .untracked()
        .await?
        .unwrap();
    cx.patch_set::<ConfigMap>("p")
        .namespace(cx.own_namespace())
        .apply([(&target, json!({"data": {"a": "1"}}))])
        .await?;
    cx.patch(&widget, json!({"metadata": {"labels": {"seen": "yes"}}}))
        .await?;
    cx.apply_status(&widget, json!({"ready": true, "absent": null}))
        .await?;
    read(&cx, "trigger").await.map(drop)
}

#[tokio::test]
async fn echoes_start_no_run_and_a_run_at_rest_sends_no_write() {
    let f = Fixture::with_widgets().await;
    f.put("target", "1").await;
    f.put_widget("parent", json!({})).await;
    let parents = Query::dynamic(&widgets())
        .namespace(&f.namespace)
        .fields("metadata.name=parent");
    let controller = Controller::per_object_in("c", parents, write_everything)
        .cleanup("example.com/c", |_, _| async {
            Ok::<_, Error>(Cleanup::Done)
        });
    let started = f.start(controller).await;
    let runs = started.new_runs().await;
    assert!(
        matches!(&runs[..], [only] if only.writes.len() == 8 && only.error.is_none()),
        "{runs:#?}"
    );

    f.proxy.clear_requests();
    f.put("trigger", "1").await;
    assert_eq!(started.new_keys().await, ["parent"]);
    assert_eq!(f.writes_sent(), 0);
    // Nor do the writes change anything when they are sent regardless.
    audit(&started).await;
    assert!(f.writes_sent() > 0);
}

#[tokio::test]
async fn a_change_outside_the_view_or_the_object_wakes_nobody() {
    let f = Fixture::new().await;
    f.put_parent("parent", "1").await;
    f.put("input", "1").await;
    let reconcile = |_, cx: Context| async move { read(&cx, "input").await.map(drop) };
    let started = f
        .start(Controller::per_object_in("c", f.parents(), reconcile))
        .await;
    assert_eq!(started.new_keys().await, ["parent"]);
    f.put("unrelated", "1").await;
    for name in ["parent", "input"] {
        f.patch(
            name,
            json!({"data": {"other": "2"}, "metadata": {"annotations": {"a": "b"}}}),
        )
        .await;
        assert_eq!(started.new_keys().await, NOTHING);
        f.patch(name, json!({"data": {"value": "2"}})).await;
        assert_eq!(started.new_keys().await, ["parent"]);
    }
}

#[tokio::test]
async fn a_change_outside_what_a_write_is_about_wakes_nobody() {
    let f = Fixture::with_widgets().await;
    f.put_widget("patched", json!({})).await;
    f.put_widget("reported", json!({})).await;
    let probe = f
        .probe(|cx| async move {
            let find = |name| {
                cx.get_dynamic::<Value>(&widgets(), name)
                    .namespace(cx.own_namespace())
                    .untracked()
            };
            cx.apply_dynamic(&widgets(), &json!({"metadata": {"name": "applied"}}))
                .await?;
            cx.patch(
                &find("patched").await?.unwrap(),
                json!({"spec": {"ours": 1}}),
            )
            .await?;
            cx.apply_status(&find("reported").await?.unwrap(), json!({"ours": 1}))
                .await?;
            Ok("ran".into())
        })
        .await;
    assert_eq!(probe.saw().await, ["ran"]);
    f.plane
        .patch(
            &f.widget_path("applied/status"),
            json!({"status": {"theirs": 1}}),
        )
        .await;
    for name in ["patched", "reported"] {
        f.plane
            .patch(&f.widget_path(name), json!({"spec": {"theirs": 1}}))
            .await;
    }
    assert_eq!(probe.saw().await, NOTHING);
}

#[tokio::test]
async fn a_relist_that_finds_nothing_new_wakes_nobody() {
    let f = Fixture::new().await;
    f.put("a", "1").await;
    let probe = f.probe(|cx| async move { read(&cx, "a").await }).await;
    assert_eq!(probe.saw().await, ["1"]);
    let resumable = Match::watch("configmaps");
    f.proxy.wait_for_watches(&resumable, 1).await;
    f.proxy.expire_watches(&resumable);
    eventually("the relist", async || {
        probe.started.home().informers()[0].lists == 2
    })
    .await;
    assert_eq!(probe.saw().await, NOTHING);
}

#[tokio::test]
async fn an_echo_wakes_a_key_that_also_read_the_object() {
    let f = Fixture::new().await;
    let probe = f
        .probe(|cx| async move {
            let before = read(&cx, "a").await?;
            cx.apply_dynamic(&config_maps(), &child("a", "1"))
                .await
                .map(|_| before)
        })
        .await;
    assert_eq!(probe.saw().await, ["-", "1"]);
}

#[tokio::test]
async fn a_write_that_changes_nothing_does_not_pass_off_another_writers_change_as_its_echo() {
    static WAKE: tokio::sync::Notify = tokio::sync::Notify::const_new();
    static MARKS: AtomicBool = AtomicBool::new(false);
    let f = Fixture::new().await;
    f.put_parent("parent", "1").await;
    let reconcile = |parent: Object<Valued>, cx: Context| async move {
        if MARKS.load(SeqCst) {
            cx.patch(&parent, json!({"data": {"mark": "set"}})).await?;
        }
        cx.apply_dynamic(&config_maps(), &child("copy", &parent.data.value))
            .await
            .map(drop)
    };
    let source = |triggers: Triggers| async move {
        WAKE.notified().await;
        MARKS.store(true, SeqCst);
        triggers.wake_all();
        Ok(())
    };
    let started = f
        .start(Controller::per_object_in("c", f.parents(), reconcile).source("test", source))
        .await;
    started.new_runs().await;

    // The other writer sets the mark too, so the reply to an unguarded patch would carry its version.
    let held = f.proxy.hold_watches(Match::any());
    f.patch("parent", json!({"data": {"value": "2", "mark": "set"}}))
        .await;
    WAKE.notify_one();
    started.wait_for_runs(2).await;
    assert_eq!(f.proxy.count(Match::patch("configmaps")), 1);
    drop(held);
    started.new_runs().await;
    assert_eq!(f.get("copy").await["data"]["value"], "2");
}
