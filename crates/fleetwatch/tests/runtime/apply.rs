//! Applying objects, alone and in sets.

mod restart;

use fleetwatch::{PerObject, prelude::*};
use fleetwatch_testenv::{Match, audit};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::{Value, json};

use crate::fixture::{Fixture, NOTHING, Valued, child, config_maps, names, widgets};

fn controller_reference(of: &Value) -> Value {
    let metadata = &of["metadata"];
    json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": metadata["name"], "uid": metadata["uid"], "controller": true}])
}

#[tokio::test]
async fn an_apply_removes_what_it_drops_and_keeps_what_others_added() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    let apply = |data: Value| {
        cx.apply_dynamic(
            &config_maps(),
            &json!({"metadata": {"name": "a"}, "data": data}),
        )
    };
    assert!(
        apply(json!({"kept": "1", "dropped": "1"}))
            .await
            .unwrap()
            .changed()
    );
    f.patch("a", json!({"data": {"theirs": "1", "kept": "drift"}}))
        .await;
    assert!(apply(json!({"kept": "1"})).await.unwrap().changed());
    assert_eq!(
        f.get("a").await["data"],
        json!({"kept": "1", "theirs": "1"})
    );
    assert!(!apply(json!({"kept": "1"})).await.unwrap().changed());
}

#[tokio::test]
async fn a_copy_of_a_live_object_can_be_applied_under_another_name() {
    let f = Fixture::new().await;
    f.put("a", "1").await;
    let (_manager, cx) = f.context().await;
    let mut copy = ConfigMap::clone(&cx.get::<ConfigMap>("a").await.unwrap().unwrap());
    copy.metadata.name = Some("b".into());
    cx.apply(&copy).await.unwrap();
    assert_eq!(f.get("b").await["data"]["value"], "1");
}

#[tokio::test]
async fn an_owner_reference_is_set_only_where_the_garbage_collector_can_follow_it() {
    let (f, elsewhere) = (Fixture::new().await, Fixture::new().await);
    let parent = f.put_parent("parent", &elsewhere.namespace).await;
    let other = f.put("other", "1").await;
    let reconcile = |parent: Object<Valued>, cx: Context| async move {
        let other = cx.get::<Valued>("other").await?.unwrap();
        let apply = |name| cx.apply_dynamic(&config_maps(), &child(name, "1"));
        apply("owned").await?;
        apply("given").owner(&other).await?;
        apply("unowned").unowned().await?;
        cx.apply_dynamic(
            &config_maps(),
            &json!({"metadata": {"name": "parent", "labels": {"a": "b"}}}),
        )
        .await?;
        cx.apply_dynamic(
            &config_maps(),
            &json!({"metadata": {"name": "far", "namespace": parent.data.value}}),
        )
        .await?;
        let owned = |namespace| cx.list::<Labels<ConfigMap>>().namespace(namespace).owned();
        assert_eq!(names(&owned(cx.own_namespace()).await?), "given,owned");
        assert_eq!(names(&owned(&parent.data.value).await?), "far");
        Ok::<_, Error>(())
    };
    f.start(Controller::per_object_in("c", f.parents(), reconcile))
        .await
        .new_writes()
        .await;
    let owner_of = |object: Value| object["metadata"]["ownerReferences"][0]["uid"].clone();
    assert_eq!(owner_of(f.get("owned").await), parent["metadata"]["uid"]);
    assert_eq!(owner_of(f.get("given").await), other["metadata"]["uid"]);
    for ownerless in [
        f.get("unowned").await,
        f.get("parent").await,
        elsewhere.get("far").await,
    ] {
        assert!(ownerless.is_object() && owner_of(ownerless).is_null());
    }
}

#[tokio::test]
async fn an_object_that_another_owner_controls_is_refused_unless_the_apply_claims_nothing() {
    let f = Fixture::new().await;
    let rival = f.put("rival", "1").await;
    f.put("ours", "1").await;
    f.put("taken", "theirs").await;
    f.patch(
        "taken",
        json!({"metadata": {"ownerReferences": controller_reference(&rival)}}),
    )
    .await;
    let (_manager, cx) = f.context().await;
    let ours = cx.get::<Valued>("ours").await.unwrap().unwrap();
    let apply = || cx.apply_dynamic(&config_maps(), &child("taken", "ours"));
    let set = cx
        .set_dynamic(&config_maps(), "s")
        .namespace(&f.namespace)
        .apply([child("taken", "ours")]);
    for error in [
        apply().owner(&ours).await.unwrap_err(),
        apply().await.unwrap_err(),
        set.await.unwrap_err(),
    ] {
        assert!(
            error.cause() == Cause::Conflict && error.to_string().contains("ConfigMap rival"),
            "{error}"
        );
    }
    assert_eq!(f.get("taken").await["data"]["value"], "theirs");
    assert!(apply().unowned().adopt().await.unwrap().changed());
}

#[tokio::test]
async fn a_controlling_owner_that_the_body_names_stands_on_every_apply() {
    let f = Fixture::new().await;
    let references = controller_reference(&f.put("named", "1").await);
    f.put("default", "1").await;
    let (_manager, cx) = f.context().await;
    let default = cx.get::<Valued>("default").await.unwrap().unwrap();
    for value in ["1", "2"] {
        let mut body = child("a", value);
        body["metadata"]["ownerReferences"] = references.clone();
        assert!(
            cx.apply_dynamic(&config_maps(), &body)
                .owner(&default)
                .await
                .unwrap()
                .changed()
        );
    }
    assert_eq!(f.get("a").await["metadata"]["ownerReferences"], references);
}

#[tokio::test]
async fn a_key_dropped_from_string_data_leaves_the_secret() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    for strings in [json!({"a": "1", "b": "2"}), json!({"a": "1"})] {
        let secret = json!({"metadata": {"name": "s"}, "stringData": strings});
        cx.apply_dynamic(&Kind::of::<Secret>(), &secret)
            .await
            .unwrap();
    }
    let stored = f
        .plane
        .get(&format!("/api/v1/namespaces/{}/secrets/s", f.namespace))
        .await;
    assert_eq!(stored["data"], json!({"a": "MQ=="}));
}

#[tokio::test]
async fn a_map_of_a_custom_resource_can_be_emptied() {
    let f = Fixture::with_widgets().await;
    let (_manager, cx) = f.context().await;
    let filled = json!({"settings": {"a": "1"}});
    for part in [
        &filled,
        &json!({"settings": {}}),
        &filled,
        &json!({}),
        &filled,
        &json!({"settings": null}),
    ] {
        cx.apply_dynamic(
            &widgets(),
            &json!({"metadata": {"name": "w"}, "spec": part}),
        )
        .await
        .unwrap();
        let widget = cx
            .get_dynamic::<Value>(&widgets(), "w")
            .namespace(&f.namespace)
            .await
            .unwrap()
            .unwrap();
        cx.apply_status(&widget, part).await.unwrap();
        let stored = f.plane.get(&f.widget_path("w")).await;
        assert_eq!(
            [
                &stored["spec"]["settings"]["a"],
                &stored["status"]["settings"]["a"]
            ],
            [&part["settings"]["a"]; 2]
        );
    }
}

#[tokio::test]
async fn a_body_that_can_never_be_stored_is_invalid_and_names_the_problem() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    for (body, problem) in [
        (json!({"data": {}}), "no metadata"),
        (json!({"metadata": {"generateName": "a-"}}), "metadata.name"),
        (json!({"metadata": {"name": "a/b"}}), "metadata.name"),
        (json!({"metadata": {"name": "UPPER"}}), "RFC 1123"),
        (json!({"metadata": {"name": "a"}, "typo": 1}), "typo"),
    ] {
        let error = cx.apply_dynamic(&config_maps(), &body).await.unwrap_err();
        assert!(
            error.cause() == Cause::Invalid && error.to_string().contains(problem),
            "{error}"
        );
    }
    let homeless = json!({"metadata": {"name": "a", "namespace": "does-not-exist"}});
    assert_eq!(
        cx.apply_dynamic(&config_maps(), &homeless)
            .await
            .unwrap_err()
            .cause(),
        Cause::NoNamespace
    );
}

#[tokio::test]
async fn an_unknown_field_of_a_custom_resource_is_refused() {
    let f = Fixture::with_widgets().await;
    let (_manager, cx) = f.context().await;
    for body in [
        json!({"metadata": {"name": "w"}, "typo": 1}),
        json!({"metadata": {"name": "w", "typo": 1}}),
    ] {
        let error = cx.apply_dynamic(&widgets(), &body).await.unwrap_err();
        assert!(error.to_string().contains("typo"), "{error}");
    }
}

#[tokio::test]
async fn a_terminating_child_is_left_alone_and_made_again_once_it_is_gone() {
    let f = Fixture::new().await;
    f.put("a", "doomed").await;
    f.set_finalizers("a", &["example.com/hold"]).await;
    f.delete("a").await;
    let probe = f
        .probe(|cx| async move {
            Ok(cx
                .apply_dynamic(&config_maps(), &child("a", "1"))
                .await?
                .is_terminating()
                .to_string())
        })
        .await;
    assert_eq!(probe.saw().await, ["true"]);
    assert_eq!(f.writes_sent(), 0);
    f.set_finalizers("a", &[]).await;
    assert_eq!(probe.saw().await, ["false"]);
    assert_eq!(f.get("a").await["data"]["value"], "1");
}

/// Keeps a member for each word of the parent's value. `skip` leaves the set alone.
fn members(f: &Fixture) -> Controller<PerObject<Valued>> {
    Controller::per_object_in(
        "members",
        f.parents(),
        |parent: Object<Valued>, cx: Context| async move {
            if parent.data.value != "skip" {
                let members = parent
                    .data
                    .value
                    .split_whitespace()
                    .map(|name| child(name, "1"));
                let set = cx
                    .set_dynamic(&config_maps(), "s")
                    .namespace(cx.own_namespace());
                set.apply(members).await.map_err(Error::terminal)?;
            }
            Ok::<_, Error>(())
        },
    )
}

#[tokio::test]
async fn a_set_prunes_its_own_former_members_and_only_when_it_is_applied() {
    let f = Fixture::new().await;
    f.put("bystander", "1").await;
    f.put_parent("sibling", "x").await;
    let started = f.start(members(&f)).await;
    assert_eq!(started.new_writes().await, ["create x"]);
    for (wanted, writes) in [
        ("a b", &["create a", "create b"][..]),
        ("b c", &["create c", "delete a"]),
        ("skip", &NOTHING),
        ("", &["delete b", "delete c"]),
    ] {
        f.put_parent("parent", wanted).await;
        assert_eq!(started.new_writes().await, writes, "{wanted}");
    }
    audit(&started).await;
    assert_eq!(f.existing().await, ["bystander", "parent", "sibling", "x"]);
}

#[tokio::test]
async fn a_set_prunes_after_a_restart() {
    let f = Fixture::new().await;
    f.put_parent("parent", "a b").await;
    f.start(members(&f)).await.new_writes().await;
    f.put_parent("parent", "b").await;
    assert_eq!(f.start(members(&f)).await.new_writes().await, ["delete a"]);
}

#[tokio::test]
async fn a_set_prunes_nothing_after_a_failed_apply() {
    let f = Fixture::new().await;
    f.put_parent("parent", "old").await;
    let started = f.start(members(&f)).await;
    started.new_writes().await;
    for (wanted, problem) in [("INVALID new", "INVALID"), ("new new", "twice")] {
        f.put_parent("parent", wanted).await;
        assert!(
            started.new_runs().await[0]
                .error
                .as_ref()
                .unwrap()
                .contains(problem)
        );
    }
    assert_eq!(f.proxy.count(Match::delete("configmaps")), 0);
    assert_eq!(f.existing().await, ["new", "old", "parent"]);
}

#[tokio::test]
async fn a_member_that_loses_its_label_or_its_owner_is_taken_back() {
    let f = Fixture::new().await;
    f.put_parent("parent", "a").await;
    let started = f.start(members(&f)).await;
    started.new_writes().await;
    f.patch("a", json!({"metadata": {"labels": null}})).await;
    assert_eq!(started.new_writes().await, ["apply a"]);

    f.delete("parent").await;
    let successor = f.put_parent("parent", "a").await;
    assert_eq!(started.new_writes().await, ["apply a"]);
    let owners = f.get("a").await["metadata"]["ownerReferences"].take();
    assert_eq!(
        (&owners[0]["uid"], &owners[1]),
        (&successor["metadata"]["uid"], &Value::Null)
    );
}

#[tokio::test]
async fn a_member_that_is_wanted_again_while_it_terminates_comes_back() {
    let f = Fixture::new().await;
    f.put_parent("parent", "a").await;
    let started = f.start(members(&f)).await;
    started.new_writes().await;
    f.set_finalizers("a", &["example.com/hold"]).await;
    for (wanted, writes) in [("", &["delete a"][..]), ("a", &NOTHING)] {
        f.put_parent("parent", wanted).await;
        assert_eq!(started.new_writes().await, writes);
    }
    f.set_finalizers("a", &[]).await;
    assert_eq!(started.new_writes().await, ["create a"]);
}

#[tokio::test]
async fn an_owner_that_has_gone_does_not_orphan_the_child_of_its_namesake() {
    let f = Fixture::new().await;
    let (started, cx) = f.context().await;
    f.put("parent", "1").await;
    let gone = cx.get::<Valued>("parent").await.unwrap().unwrap();
    f.delete("parent").await;
    f.put("parent", "2").await;
    crate::fixture::caught_up(&started).await;
    let namesake = cx.get::<Valued>("parent").await.unwrap().unwrap();
    let apply = |value, owner| {
        cx.apply_dynamic(&config_maps(), &child("child", value))
            .owner(owner)
    };
    apply("2", &namesake).await.unwrap();
    let outcome = apply("1", &gone).await;
    assert_eq!(
        f.get("child").await["metadata"]["ownerReferences"][0]["uid"],
        namesake.uid()
    );
    assert_eq!(outcome.unwrap_err().cause(), Cause::Gone);
}
