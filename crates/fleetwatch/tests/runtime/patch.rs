//! Writing to objects of others: patches, patch sets and status.

use fleetwatch::prelude::*;
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::Condition};
use serde_json::{Value, json};

use crate::fixture::{Fixture, Valued, caught_up, widgets};

async fn widget(f: &Fixture, cx: &Context) -> Object<Value> {
    cx.get_dynamic(&widgets(), "w")
        .namespace(&f.namespace)
        .await
        .unwrap()
        .unwrap()
}

#[tokio::test]
async fn a_patch_merges_removes_and_is_not_sent_when_the_object_agrees() {
    let f = Fixture::new().await;
    f.put_labelled("a", "1", json!({"kept": "1", "removed": "1"}))
        .await;
    let (_manager, cx) = f.context().await;
    let target = cx.get::<Valued>("a").await.unwrap().unwrap();
    let patch = json!({"metadata": {"labels": {"removed": null, "added": "1"}, "annotations": {}}});
    for changed in [true, false] {
        assert_eq!(
            cx.patch(&target, patch.clone()).await.unwrap().changed(),
            changed
        );
    }
    assert_eq!(f.writes_sent(), 1);
    assert_eq!(
        f.get("a").await["metadata"]["labels"],
        json!({"kept": "1", "added": "1"})
    );
    assert_eq!(
        cx.patch(&target, json!([])).await.unwrap_err().cause(),
        Cause::Invalid
    );
}

#[tokio::test]
async fn no_write_reaches_a_successor_or_brings_an_object_back_even_from_a_stale_cache() {
    let f = Fixture::with_widgets().await;
    for replaced in [false, true] {
        f.put_widget("w", json!({})).await;
        let (_manager, cx) = f.context().await;
        let target = widget(&f, &cx).await;
        let _stale = f.proxy.hold_watches(fleetwatch_testenv::Match::any());
        f.plane.delete(&f.widget_path("w")).await;
        let successor = if replaced {
            Some(f.put_widget("w", json!({})).await)
        } else {
            None
        };
        assert_eq!(
            cx.patch(&target, json!({"spec": {"a": 1}}))
                .await
                .unwrap_err()
                .cause(),
            Cause::Gone
        );
        assert_eq!(
            cx.apply_status(&target, json!({"a": 1}))
                .await
                .unwrap_err()
                .cause(),
            Cause::Gone
        );
        let set = cx
            .patch_set_dynamic(&widgets(), "p")
            .namespace(&f.namespace);
        assert!(
            set.apply([(&target, json!({"spec": {"a": 1}}))])
                .await
                .unwrap()
                .members
                .is_empty()
        );
        assert!(!cx.delete(&target).await.unwrap().changed());
        assert_eq!(f.plane.get_opt(&f.widget_path("w")).await, successor);
    }
}

#[tokio::test]
async fn a_patch_set_restores_dropped_fields_and_former_targets_after_a_restart() {
    let f = Fixture::new().await;
    let mut originals = Vec::new();
    for name in ["a", "b"] {
        f.put(name, "theirs").await;
        originals.push(f.patch(name, json!({"data": {"hidden": "theirs"}})).await["data"].take());
    }
    let all = json!({"data": {"value": "ours", "added": "ours", "hidden": null}});
    let fewer = json!({"data": {"value": "changed"}});
    let patched = json!({"value": "ours", "added": "ours"});
    for (patches, expected, removed) in [
        (vec![&all, &all], [&patched, &patched], 0),
        (
            vec![&fewer],
            [
                &json!({"value": "changed", "hidden": "theirs"}),
                &originals[1],
            ],
            1,
        ),
        (vec![], [&originals[0], &originals[1]], 1),
    ] {
        let (_manager, cx) = f.context().await;
        let targets = cx
            .list::<Labels<ConfigMap>>()
            .namespace(&f.namespace)
            .await
            .unwrap();
        let apply = || {
            let set = cx.patch_set::<ConfigMap>("p").namespace(&f.namespace);
            set.apply(targets.iter().zip(patches.iter().copied().cloned()))
        };
        assert_eq!(apply().await.unwrap().removed.len(), removed);
        assert_eq!(
            [&f.get("a").await["data"], &f.get("b").await["data"]],
            expected
        );
        if patches.len() == 2 {
            let metadata = f.get("a").await["metadata"].take();
            let (marker, value) = metadata["labels"]
                .as_object()
                .unwrap()
                .iter()
                .next()
                .unwrap();
            assert!(
                marker.starts_with("fleetwatch.dev/patch-") && value == "",
                "{metadata}"
            );
            let undo: serde_json::Value =
                serde_json::from_str(metadata["annotations"][marker].as_str().unwrap()).unwrap();
            assert_eq!(
                undo,
                json!({"data": {"value": "theirs", "added": null, "hidden": "theirs"}})
            );
        }
        f.proxy.clear_requests();
        apply().await.unwrap();
        assert_eq!(f.writes_sent(), 0);
    }
    let metadata = f.get("a").await["metadata"].take();
    assert!(
        metadata["labels"].is_null() && metadata["annotations"].is_null(),
        "{metadata}"
    );
}

#[tokio::test]
async fn a_patch_set_repairs_drift_and_still_restores_the_first_value() {
    let f = Fixture::new().await;
    f.put_labelled("a", "first", json!({"chosen": "yes"})).await;
    let reconcile = |cx: Context| async move {
        let chosen = cx
            .list::<Labels<ConfigMap>>()
            .namespace(cx.own_namespace())
            .matching("chosen")
            .await?;
        let patches = chosen
            .iter()
            .map(|target| (target, json!({"data": {"value": "ours"}})));
        cx.patch_set::<ConfigMap>("p")
            .namespace(cx.own_namespace())
            .apply(patches)
            .await
            .map(drop)
    };
    let started = f.start(Controller::per_cluster("c", reconcile)).await;
    assert_eq!(started.new_writes().await, ["patch a"]);
    for (change, value) in [
        (json!({"data": {"value": "drift"}}), "ours"),
        (json!({"metadata": {"labels": {"chosen": null}}}), "first"),
    ] {
        f.patch("a", change).await;
        assert_eq!(started.new_writes().await, ["patch a"]);
        assert_eq!(f.get("a").await["data"]["value"], value);
    }
}

#[tokio::test]
async fn a_patch_set_refuses_to_keep_the_content_of_a_secret_in_an_annotation() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    let secrets = Kind::new("v1", "Secret");
    cx.apply_dynamic(
        &secrets,
        &json!({"metadata": {"name": "s"}, "stringData": {"a": "1"}}),
    )
    .await
    .unwrap();
    let secret = cx
        .get_dynamic::<Labels>(&secrets, "s")
        .namespace(&f.namespace)
        .await
        .unwrap()
        .unwrap();
    let set = cx.patch_set_dynamic(&secrets, "p").namespace(&f.namespace);
    assert_eq!(
        set.apply([(&secret, json!({"data": {"a": null}}))])
            .await
            .unwrap_err()
            .cause(),
        Cause::Invalid
    );
}

#[tokio::test]
async fn each_writer_of_a_status_keeps_and_drops_only_its_own_fields() {
    let f = Fixture::with_widgets().await;
    f.put_widget("w", json!({})).await;
    let (manager, first) = f.context().await;
    let (second, target) = (manager.context("second"), widget(&f, &first).await);
    first
        .apply_status(&target, json!({"a": 1, "dropped": 1}))
        .await
        .unwrap();
    second.apply_status(&target, json!({"b": 1})).await.unwrap();
    let receipt = first.apply_status(&target, json!({"a": 2})).await.unwrap();
    assert_eq!((receipt.changed(), receipt.generation()), (true, Some(1)));
    assert_eq!(
        f.plane.get(&f.widget_path("w")).await["status"],
        json!({"a": 2, "b": 1})
    );
    caught_up(&manager).await;
    f.proxy.clear_requests();
    first.apply_status(&target, json!({"a": 2})).await.unwrap();
    assert_eq!(f.writes_sent(), 0);
}

#[tokio::test]
async fn the_status_of_a_kind_without_one_is_not_taken_for_a_deleted_object() {
    let f = Fixture::new().await;
    f.put("a", "1").await;
    let (_manager, cx) = f.context().await;
    let target = cx.get::<Valued>("a").await.unwrap().unwrap();
    let error = cx.apply_status(&target, json!({"a": 1})).await.unwrap_err();
    assert!(
        error.cause() == Cause::NotServed && error.to_string().contains("subresource"),
        "{error}"
    );
}

#[tokio::test]
async fn conditions_follow_the_generation_keep_their_time_and_are_repaired() {
    let f = Fixture::with_widgets().await;
    f.put_widget("w", json!({"ready": true})).await;
    let reconcile = |widget: Object<Value>, cx: Context| async move {
        let previous: Vec<Condition> =
            serde_json::from_value(widget["status"]["conditions"].clone()).unwrap_or_default();
        let mut conditions =
            Conditions::after(&previous, widget["metadata"]["generation"].as_i64());
        conditions.set("Ready", widget["spec"]["ready"].as_bool(), "AsAsked", "");
        cx.apply_status(&widget, json!({"conditions": conditions.into_vec()}))
            .await
            .map(drop)
    };
    let started = f
        .start(Controller::per_object_in(
            "c",
            Query::dynamic(&widgets()).namespace(&f.namespace),
            reconcile,
        ))
        .await;
    assert_eq!(started.new_writes().await, ["status w"]);
    let ready = async || f.plane.get(&f.widget_path("w")).await["status"]["conditions"][0].take();
    let (long_ago, mut tampered) = ("2000-01-01T00:00:00Z", ready().await);
    (tampered["lastTransitionTime"], tampered["reason"]) = (long_ago.into(), "Tampered".into());
    f.plane
        .patch(
            &f.widget_path("w/status"),
            json!({"status": {"conditions": [tampered]}}),
        )
        .await;
    assert_eq!(started.new_writes().await, ["status w"]);

    for (spec, generation, status, moves) in [
        (json!({"ready": true, "a": 1}), 2, "True", false),
        (json!({"a": 1}), 3, "Unknown", true),
    ] {
        f.put_widget("w", spec).await;
        assert_eq!(started.new_writes().await, ["status w"]);
        let ready = ready().await;
        assert_eq!(
            [&ready["observedGeneration"], &ready["status"]],
            [&json!(generation), &json!(status)]
        );
        assert_eq!(ready["lastTransitionTime"] != long_ago, moves);
    }
}

#[tokio::test]
async fn conditions_are_carried_on_for_a_view_that_sees_neither_status_nor_generation() {
    let f = Fixture::with_widgets().await;
    f.put_widget("w", json!({"a": 1})).await;
    let condition = |type_: &str, generation: u32| {
        json!({
            "type": type_, "status": "True", "reason": "Done", "message": "",
            "lastTransitionTime": "2000-01-01T00:00:00Z", "observedGeneration": generation,
        })
    };
    let stored = json!([
        condition("Ready", 0),
        condition("Kept", 0),
        condition("Theirs", 0),
        "malformed"
    ]);
    f.plane
        .patch(
            &f.widget_path("w/status"),
            json!({"status": {"conditions": stored}}),
        )
        .await;
    let reconcile = |widget: Object<Labels>, cx: Context| async move {
        let mut conditions = cx.conditions(&widget).await?;
        conditions
            .set("Ready", true, "Done", "")
            .set("Kept", false, "Default", "")
            .keep("Kept")
            .keep("Absent");
        cx.apply_status(&widget, json!({"conditions": conditions.into_vec()}))
            .await
            .map(drop)
    };
    let started = f
        .start(Controller::per_object_in(
            "c",
            Query::dynamic(&widgets()).namespace(&f.namespace),
            reconcile,
        ))
        .await;
    for generation in [1, 2] {
        f.put_widget("w", json!({"a": generation})).await;
        assert_eq!(started.new_runs().await.len(), 1);
        let conditions = f.plane.get(&f.widget_path("w")).await["status"]["conditions"].take();
        assert_eq!(
            conditions,
            json!([
                condition("Ready", generation),
                condition("Kept", 0),
                condition("Theirs", 0),
                "malformed"
            ])
        );
    }
}
