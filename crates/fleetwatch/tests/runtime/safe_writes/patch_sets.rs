//! A patch set restores only what it wrote itself, on the objects that it wrote to.

use fleetwatch::prelude::*;
use fleetwatch_testenv::{Fault, Match, wait_until_at_rest};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::create_from;
use crate::fixture::Fixture;

async fn patch(f: &Fixture, cx: &Context, names: &[&str], patch: Value) -> Result<()> {
    let mut targets = cx
        .list::<Labels<ConfigMap>>()
        .namespace(&f.namespace)
        .await?;
    targets.retain(|target| names.contains(&target.name()));
    let set = cx.patch_set::<ConfigMap>("p").namespace(&f.namespace);
    set.apply(targets.iter().map(|target| (target, patch.clone())))
        .await
        .map(drop)
}

fn ours() -> Value {
    json!({"data": {"value": "ours"}})
}

#[tokio::test]
async fn an_edited_undo_annotation_writes_no_field_that_the_set_did_not() {
    let edits = [
        json!({"data": {"k": "x", "value": "theirs"}}),
        json!({"data": null}),
    ];
    for (edit, restart, stays) in edits
        .iter()
        .flat_map(|it| [(it, false, false), (it, true, false), (it, true, true)])
    {
        let f = Fixture::new().await;
        f.put("a", "theirs").await;
        f.patch("a", json!({"data": {"other": "1"}})).await;
        let (mut manager, mut cx) = f.context().await;
        patch(&f, &cx, &["a"], ours()).await.unwrap();
        let patched = f.get("a").await;
        let marker = patched["metadata"]["annotations"]
            .as_object()
            .unwrap()
            .keys()
            .next()
            .unwrap();
        f.patch(
            "a",
            json!({"metadata": {"annotations": {marker: edit.to_string()}}}),
        )
        .await;
        if restart {
            (manager, cx) = f.context().await;
        }
        wait_until_at_rest(&manager).await;
        if stays {
            patch(&f, &cx, &["a"], ours()).await.unwrap();
        }
        patch(&f, &cx, &[], ours()).await.unwrap();
        // Only a process that did not make the patch has to believe the annotation about the former value.
        let value = if restart && edit["data"].is_null() {
            "ours"
        } else {
            "theirs"
        };
        assert_eq!(
            f.get("a").await["data"],
            json!({"value": value, "other": "1"}),
            "{edit} {restart} {stays}"
        );
    }
}

#[tokio::test]
async fn a_copy_of_a_target_is_not_restored() {
    let f = Fixture::new().await;
    f.put("a", "theirs").await;
    let (manager, cx) = f.context().await;
    patch(&f, &cx, &["a"], ours()).await.unwrap();
    let copies = [
        create_from(&f, f.get("a").await, "b", false).await,
        create_from(&f, f.get("a").await, "c", true).await,
    ];
    wait_until_at_rest(&manager).await;
    patch(&f, &cx, &[], ours()).await.unwrap();
    assert_eq!(f.get("a").await["data"]["value"], "theirs");
    assert_eq!([f.get("b").await, f.get("c").await], copies);
}

#[tokio::test]
async fn a_target_that_was_restored_from_a_dump_still_gets_its_values_back() {
    let f = Fixture::new().await;
    f.put("a", "theirs").await;
    let (manager, cx) = f.context().await;
    patch(&f, &cx, &["a"], ours()).await.unwrap();
    drop(manager);
    let dump = f.get("a").await;
    f.delete("a").await;
    create_from(&f, dump, "a", false).await;
    for targets in [&["a"][..], &[]] {
        let (_manager, cx) = f.context().await;
        patch(&f, &cx, targets, ours()).await.unwrap();
    }
    assert_eq!(f.get("a").await["data"]["value"], "theirs");
}

#[tokio::test]
async fn of_two_sets_that_patch_one_field_the_first_keeps_it_and_the_last_restores_it() {
    let f = Fixture::new().await;
    f.put("a", "theirs").await;
    let (manager, first) = f.context().await;
    let second = manager.context("second");
    let value = async || {
        wait_until_at_rest(&manager).await;
        f.get("a").await["data"]["value"].take()
    };
    patch(&f, &first, &["a"], ours()).await.unwrap();
    assert_eq!(value().await, "ours");
    let error = patch(&f, &second, &["a"], json!({"data": {"value": "other"}}))
        .await
        .unwrap_err();
    assert!(
        !error.is_transient() && error.to_string().contains("data.value"),
        "{error}"
    );

    patch(&f, &second, &["a"], ours()).await.unwrap();
    assert_eq!(value().await, "ours");
    patch(&f, &first, &[], ours()).await.unwrap();
    assert_eq!(value().await, "ours");
    patch(&f, &second, &[], ours()).await.unwrap();
    assert_eq!(value().await, "theirs");
}

#[tokio::test]
async fn two_sets_that_agreed_on_a_field_do_not_fight_once_one_changes_its_mind() {
    let f = Fixture::new().await;
    f.put("a", "theirs").await;
    let (manager, first) = f.context().await;
    let second = manager.context("second");
    let set = async |cx: &Context, value: &str| {
        wait_until_at_rest(&manager).await;
        patch(&f, cx, &["a"], json!({"data": {"value": value}}))
            .await
            .map_err(|error| error.cause())
    };
    assert_eq!(
        [set(&first, "1").await, set(&second, "1").await],
        [Ok(()), Ok(())]
    );
    assert_eq!(
        [set(&second, "2").await, set(&first, "3").await],
        [Err(Cause::NotOurs), Ok(())]
    );
    assert_eq!(set(&second, "1").await, Err(Cause::NotOurs));
    // Someone else's edit is repaired by either.
    f.patch("a", json!({"data": {"value": "drift"}})).await;
    assert_eq!(set(&second, "3").await, Ok(()));
}

#[tokio::test]
async fn the_sets_of_two_processes_stop_fighting_and_the_first_keeps_the_field() {
    let f = Fixture::new().await;
    f.put("a", "theirs").await;
    let managers = [f.context().await.0, f.context().await.0];
    let contexts = [managers[0].context("one"), managers[1].context("two")];
    let mut outcomes = Vec::new();
    for turn in [0, 1, 0, 1, 0, 1] {
        wait_until_at_rest(&managers[turn]).await;
        let value = json!({"data": {"value": turn.to_string()}});
        outcomes.push(patch(&f, &contexts[turn], &["a"], value).await.is_ok());
    }
    assert_eq!(outcomes, [true, true, true, false, true, false]);
    assert_eq!(f.get("a").await["data"]["value"], "0");
}

#[tokio::test]
async fn a_target_is_restored_after_the_server_has_merged_its_oldest_field_managers() {
    let f = Fixture::new().await;
    f.put("a", "theirs").await;
    let (manager, cx) = f.context().await;
    patch(&f, &cx, &["a"], ours()).await.unwrap();
    drop(manager);
    // Entries of one second are ordered by name.
    for n in 0..12 {
        let label = json!({"metadata": {"labels": {format!("l{n}"): ""}}});
        f.plane
            .patch(&format!("{}?fieldManager=z{n}", f.path("a")), label)
            .await;
    }
    assert!(
        !f.get("a").await["metadata"]["managedFields"]
            .to_string()
            .contains("direct-")
    );
    let (_manager, cx) = f.context().await;
    patch(&f, &cx, &[], ours()).await.unwrap();
    assert_eq!(f.get("a").await["data"]["value"], "theirs");
}

#[tokio::test]
async fn a_target_that_cannot_be_patched_does_not_keep_a_former_one_patched() {
    let f = Fixture::new().await;
    f.put("a", "theirs").await;
    f.put("b", "theirs").await;
    let (_manager, cx) = f.context().await;
    patch(&f, &cx, &["a"], ours()).await.unwrap();
    let _refused = f
        .proxy
        .inject(Match::patch("configmaps").name("b"), Fault::status(403));
    assert_eq!(
        patch(&f, &cx, &["b"], ours()).await.unwrap_err().cause(),
        Cause::Forbidden
    );
    assert_eq!(f.get("a").await["data"]["value"], "theirs");
}

#[tokio::test]
async fn a_value_that_someone_has_set_since_is_not_restored_over() {
    for (restart, targets) in [(false, &[][..]), (true, &[]), (false, &["a"])] {
        let f = Fixture::new().await;
        f.put("a", "theirs").await;
        let (mut manager, mut cx) = f.context().await;
        patch(
            &f,
            &cx,
            &["a"],
            json!({"data": {"value": "ours", "added": "ours"}}),
        )
        .await
        .unwrap();
        f.patch("a", json!({"data": {"value": "newer"}})).await;
        if restart {
            (manager, cx) = f.context().await;
        }
        wait_until_at_rest(&manager).await;
        patch(
            &f,
            &cx,
            targets,
            json!({"metadata": {"labels": {"still": "patched"}}}),
        )
        .await
        .unwrap();
        assert_eq!(
            f.get("a").await["data"],
            json!({"value": "newer"}),
            "{restart} {targets:?}"
        );
    }
}
