//! A key overwrites or deletes only what it made, what its object owns, or what it was told to adopt.

use fleetwatch::prelude::*;
use fleetwatch_testenv::{FaultProxy, Match, eventually, wait_until_at_rest};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::{create_from, first_error, members};
use crate::{
    fixture::{Fixture, NOTHING, Valued, child, config_maps, names},
    in_memory::{is_in_memory, own_plane_with},
};

fn assert_refused(error: &Error, name: &str) {
    assert!(
        error.object().is_some_and(|object| object.ends_with(name)) && !error.is_transient(),
        "{error}"
    );
}

#[tokio::test]
async fn no_kind_of_apply_overwrites_an_object_that_a_user_made() {
    let f = Fixture::new().await;
    let before = f.put("db", "password").await;
    f.put("parent", "1").await;
    let (_manager, cx) = f.context().await;
    let parent = cx.get::<Valued>("parent").await.unwrap().unwrap();
    let apply = || cx.apply_dynamic(&config_maps(), &child("db", "ours"));
    let set = || cx.set_dynamic(&config_maps(), "s").namespace(&f.namespace);
    for refused in [
        apply().await.map(drop),
        apply().owner(&parent).await.map(drop),
        apply().unowned().await.map(drop),
        apply().unowned().exclusive("data").await.map(drop),
        set().apply([child("db", "ours")]).await.map(drop),
        set()
            .unowned()
            .apply([child("db", "password")])
            .await
            .map(drop),
    ] {
        assert_refused(&refused.unwrap_err(), "/db");
    }
    assert_eq!(f.get("db").await, before);
}

#[tokio::test]
async fn an_object_that_the_cache_has_not_seen_yet_is_not_overwritten() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    cx.get::<Valued>("db").await.unwrap();
    let _stale = f.proxy.hold_watches(Match::any());
    let before = f.put("db", "password").await;
    assert_refused(
        &cx.apply_dynamic(&config_maps(), &child("db", "ours"))
            .await
            .unwrap_err(),
        "/db",
    );
    assert_eq!(f.get("db").await, before);
}

#[tokio::test]
async fn a_refused_key_takes_the_name_once_it_is_free() {
    let f = Fixture::new().await;
    f.put("db", "password").await;
    f.put_parent("parent", "db").await;
    let started = f.start(members(&f)).await;
    assert!(first_error(&started).await.contains("/db"));
    started.new_runs().await;
    f.delete("db").await;
    assert_eq!(started.new_writes().await, ["create db"]);
}

#[tokio::test]
async fn a_copy_of_a_member_is_neither_pruned_nor_owned() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    let set = || cx.set_dynamic(&config_maps(), "s").namespace(&f.namespace);
    set().apply([child("a", "1")]).await.unwrap();
    create_from(&f, f.get("a").await, "copy", false).await;
    create_from(&f, f.get("a").await, "full-copy", true).await;
    let all = || cx.list::<Labels<ConfigMap>>().namespace(&f.namespace);
    let whole = || cx.list::<ConfigMap>().namespace(&f.namespace);
    eventually("the copies", async || whole().await.unwrap().len() == 3).await;
    assert_eq!(names(&all().owned().await.unwrap()), "a");
    assert_eq!(names(&all().owned().live_untracked().await.unwrap()), "a");
    assert_eq!(names(&whole().owned().await.unwrap()), "a");
    assert_refused(
        &set()
            .apply([child("a", "1"), child("full-copy", "2")])
            .await
            .unwrap_err(),
        "/full-copy",
    );
    assert_eq!(set().clear().await.unwrap().removed.len(), 1);
    assert_eq!(f.existing().await, ["copy", "full-copy"]);
}

#[tokio::test]
async fn of_two_keys_that_want_one_object_the_first_keeps_it() {
    let (f, elsewhere) = (Fixture::new().await, Fixture::new().await);
    for name in ["one", "two"] {
        f.put_parent(name, &elsewhere.namespace).await;
    }
    // In another namespace, no owner reference can be set.
    let controller = || {
        Controller::per_object_in(
            "c",
            f.parents(),
            |parent: Object<Valued>, cx: Context| async move {
                let mut body = child("contested", parent.name());
                body["metadata"]["namespace"] = parent.data.value.clone().into();
                cx.apply_dynamic(&config_maps(), &body)
                    .await
                    .map(drop)
                    .map_err(Error::terminal)
            },
        )
    };
    let started = f.start(controller()).await;
    assert!(first_error(&started).await.contains("/contested"));
    wait_until_at_rest(&started).await;
    let kept = elsewhere.get("contested").await;
    let failing = started.controllers().await.remove(0).failing;
    assert_eq!(failing.len(), 1);
    assert_ne!(
        kept["data"]["value"],
        failing[0].key.object().unwrap().name()
    );

    drop(started);
    f.start(controller()).await.new_runs().await;
    assert_eq!(elsewhere.get("contested").await, kept);
}

#[tokio::test]
async fn two_keys_do_not_fight_over_a_child_of_one_owner() {
    let f = Fixture::new().await;
    f.put("owner", "1").await;
    let (manager, first) = f.context().await;
    let owner = first.get::<Valued>("owner").await.unwrap().unwrap();
    let apply = |cx: &Context, value| {
        cx.apply_dynamic(&config_maps(), &child("a", value))
            .owner(&owner)
    };
    apply(&first, "first").await.unwrap();
    let second = manager.context("second");
    assert_refused(&apply(&second, "second").await.unwrap_err(), "/a");

    // As after a controller is renamed: the child has the same owner, and its key runs no more.
    drop((manager, first, second));
    let (manager, _) = f.context().await;
    let renamed = manager.context("renamed");
    let owner = renamed.get::<Valued>("owner").await.unwrap().unwrap();
    let body = child("b", "old");
    let old = manager.context("old");
    old.apply_dynamic(&config_maps(), &body)
        .owner(&owner)
        .await
        .unwrap();
    drop(old);
    let body = json!({"metadata": {"name": "b"}, "data": {"other": "new"}});
    renamed
        .apply_dynamic(&config_maps(), &body)
        .owner(&owner)
        .await
        .unwrap();
    assert_eq!(f.get("b").await["data"], json!({"other": "new"}));
}

#[tokio::test]
async fn an_owner_of_the_same_name_in_another_group_is_another_owner() {
    let f = Fixture::new().await;
    f.put("owner", "1").await;
    f.put("a", "theirs").await;
    let reference = json!({
        "apiVersion": "example.com/v1", "kind": "ConfigMap", "name": "owner", "uid": "1", "controller": true,
    });
    let before = f
        .patch("a", json!({"metadata": {"ownerReferences": [reference]}}))
        .await;
    let (_manager, cx) = f.context().await;
    let owner = cx.get::<Valued>("owner").await.unwrap().unwrap();
    let error = cx
        .apply_dynamic(&config_maps(), &child("a", "ours"))
        .owner(&owner)
        .await
        .unwrap_err();
    assert!(
        !error.is_transient() && error.to_string().contains("ConfigMap owner controls it"),
        "{error}"
    );
    assert_eq!(f.get("a").await, before);
}

#[tokio::test]
async fn keys_share_an_unowned_object_and_repair_their_own_fields() {
    let f = Fixture::new().await;
    f.put("a", "theirs").await;
    let (manager, first) = f.context().await;
    let share = async |cx: &Context, key: &str| {
        let body = json!({"metadata": {"name": "a"}, "data": {key: "1"}});
        cx.apply_dynamic(&config_maps(), &body)
            .unowned()
            .await
            .unwrap();
    };
    share(&first, "first").await;
    share(&manager.context("second"), "second").await;
    f.patch("a", json!({"data": {"first": "drift"}})).await;
    wait_until_at_rest(&manager).await;
    share(&first, "first").await;
    assert_eq!(
        f.get("a").await["data"],
        json!({"value": "theirs", "first": "1", "second": "1"})
    );

    // Sharing the object is no licence to overwrite the user's part of it.
    let error = first
        .apply_dynamic(&config_maps(), &child("a", "ours"))
        .unowned()
        .await
        .unwrap_err();
    assert_refused(&error, "/a");
    assert_refused(
        &first
            .apply_dynamic(&config_maps(), &child("a", "ours"))
            .await
            .unwrap_err(),
        "/a",
    );
}

#[tokio::test]
async fn children_survive_an_orphaning_that_the_key_has_not_heard_of() {
    let plane = own_plane_with(["garbagecollector"]).await.unwrap();
    let plane = &*Box::leak(Box::new(plane));
    let namespace = plane.namespace("orphans").await;
    let f = Fixture {
        plane,
        namespace,
        proxy: FaultProxy::start(plane).unwrap(),
    };
    plane
        .install_crds([crate::fixture::widget_crd(
            crate::fixture::widgets().group(),
        )])
        .await;
    let reconcile = |_: Object<Value>, cx: Context| async move {
        cx.apply_dynamic(&config_maps(), &child("single", "1"))
            .await?;
        let set = cx
            .set_dynamic(&config_maps(), "s")
            .namespace(cx.own_namespace());
        set.apply([child("member", "1")]).await.map(drop)
    };
    f.put_widget("w", json!({})).await;
    let started = f
        .start(Controller::per_object_in(
            "c",
            super::all_widgets(&f),
            reconcile,
        ))
        .await;
    assert_eq!(
        started.new_writes().await,
        ["create member", "create single"]
    );

    let late = f.proxy.hold_watches(Match::watch("widgets"));
    let orphan = json!({"propagationPolicy": "Orphan"});
    plane
        .request("DELETE", &f.widget_path("w"), Some(orphan))
        .await
        .unwrap();
    eventually("the parent to go", async || {
        plane.get_opt(&f.widget_path("w")).await.is_none()
    })
    .await;
    started.wait_for_runs(2).await;
    drop(late);
    assert_eq!(started.new_writes().await, NOTHING);
    for name in ["single", "member"] {
        let survivor = f.get(name).await;
        assert!(
            survivor.is_object() && survivor["metadata"]["ownerReferences"].is_null(),
            "{survivor}"
        );
    }

    // They are still ours, so a new parent of the name gets them without asking.
    f.put_widget("w", json!({})).await;
    assert_eq!(started.new_writes().await, ["apply member", "apply single"]);
    plane.delete(&f.widget_path("w")).await;
    eventually("the children to be collected", async || {
        f.existing().await.is_empty()
    })
    .await;
    // The cluster was leaked, and its processes would go on taking CPU.
    if !is_in_memory() {
        plane.stop_controller_manager();
    }
    plane.stop_api_server();
}
