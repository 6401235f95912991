//! Updates, JSON patches, subresources, dry runs, replacing and adopting.

use fleetwatch::{Propagation, prelude::*};
use fleetwatch_testenv::{Fault, Match, audit};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::Api;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{deployment, deployment_path, deployments, widget};
use crate::fixture::{Fixture, Valued, child, config_maps, read};

fn workload(name: &str) -> Value {
    deployment(
        name,
        json!({"containers": [{"name": "main", "image": "a"}]}),
    )
}

#[tokio::test]
async fn adopting_takes_a_users_object_but_not_one_that_a_live_key_keeps() {
    let f = Fixture::new().await;
    f.put("a", "theirs").await;
    f.patch("a", json!({"data": {"same": "1", "extra": "1"}}))
        .await;
    let (manager, cx) = f.context().await;
    let apply = |cx: &Context, data: Value| {
        cx.apply_dynamic(
            &config_maps(),
            &json!({"metadata": {"name": "a"}, "data": data}),
        )
    };
    assert_eq!(
        apply(&cx, json!({})).await.unwrap_err().cause(),
        Cause::NotOurs
    );
    apply(&cx, json!({"value": "ours", "same": "1"}))
        .adopt()
        .await
        .unwrap();
    apply(&cx, json!({"value": "ours"})).await.unwrap();
    assert_eq!(
        f.get("a").await["data"],
        json!({"value": "ours", "extra": "1"})
    );
    assert_eq!(
        apply(&manager.context("rival"), json!({}))
            .adopt()
            .await
            .unwrap_err()
            .cause(),
        Cause::NotOurs
    );

    f.put("member", "theirs").await;
    let set = || {
        cx.set_dynamic(&config_maps(), "s")
            .namespace(&f.namespace)
            .adopt()
    };
    set().apply([child("member", "ours")]).await.unwrap();
    set().clear().await.unwrap();
    assert_eq!(f.existing().await, ["a"]);
}

#[tokio::test]
async fn taking_over_adopts_what_the_old_operator_wrote_and_nothing_else() {
    let f = Fixture::new().await;
    f.plane
        .create(
            &format!("{}?fieldManager=old", f.path("").trim_end_matches('/')),
            child("theirs", "old"),
        )
        .await;
    let users = f.put("users", "password").await;
    let controller = Controller::per_cluster("c", |cx: Context| async move {
        cx.apply_dynamic(&config_maps(), &child("theirs", "new"))
            .await?;
        cx.apply_dynamic(&config_maps(), &child("users", "new"))
            .await
            .map(drop)
    });
    let started = f.start(controller.take_over_from("old")).await;
    assert!(super::first_error(&started).await.contains("/users"));
    assert_eq!(
        (
            &f.get("theirs").await["data"]["value"],
            f.get("users").await
        ),
        (&json!("new"), users)
    );
}

#[tokio::test]
async fn a_write_can_hold_only_if_the_object_is_unchanged() {
    let f = Fixture::with_widgets().await;
    let (_manager, cx) = f.context().await;
    let body = json!({"metadata": {"name": "w"}, "spec": {"list": [1, 2]}});
    cx.apply_dynamic(&crate::fixture::widgets(), &body)
        .await
        .unwrap();
    let read = widget(&f, &cx).await;
    let _stale = f.proxy.hold_watches(Match::any());
    let before = f
        .plane
        .patch(&f.widget_path("w"), json!({"spec": {"list": [0, 1, 2]}}))
        .await;
    let other = json!({"metadata": {"name": "w"}, "spec": {"a": 1}});
    let mut changed = Value::clone(&read);
    changed["spec"]["a"] = 1.into();
    for outcome in [
        cx.patch(&read, json!({"spec": {"a": 1}})).if_unchanged().await,
        cx.patch_status(&read, json!({"a": 1})).if_unchanged().await,
        cx.apply_status(&read, json!({"a": 1})).if_unchanged().await,
        cx.apply_dynamic(read.kind(), &other).if_unchanged(&read).await,
        cx.delete(&read).if_unchanged().await,
        cx.update(&read, &changed).await,
        cx.json_patch(&read, json!([{"op": "remove", "path": "/spec/list/0"}])).await,
        cx.json_patch(&read, json!([{"op": "test", "path": "/spec/list/0", "value": 1}, {"op": "remove", "path": "/spec/list/0"}])).await,
    ] {
        assert_eq!(outcome.unwrap_err().cause(), Cause::Conflict);
    }
    assert_eq!(f.plane.get(&f.widget_path("w")).await, before);
}

#[tokio::test]
async fn an_update_keeps_what_its_view_does_not_know_and_is_seen_and_tracked() {
    #[derive(Clone, Deserialize, Serialize, PartialEq)]
    struct Counted {
        data: Count,
    }
    #[derive(Clone, Deserialize, Serialize, PartialEq)]
    struct Count {
        value: String,
    }
    impl View for Counted {
        type Kind = ConfigMap;
    }
    let f = Fixture::new().await;
    f.put_labelled("a", "1", json!({"kept": "1"})).await;
    f.patch("a", json!({"data": {"other": "1"}})).await;
    let _late = f.proxy.inject(
        Match::watch("configmaps"),
        Fault::delay_events(std::time::Duration::from_millis(100)),
    );
    let probe = f
        .probe(|cx| async move {
            let map = cx.get::<Counted>("a").untracked().await?.unwrap();
            cx.update(
                &map,
                &Counted {
                    data: Count { value: "2".into() },
                },
            )
            .await?;
            Ok(cx
                .get::<Valued>("a")
                .untracked()
                .await?
                .unwrap()
                .data
                .value
                .clone())
        })
        .await;
    assert_eq!(probe.saw().await, ["2"]);
    f.patch("a", json!({"data": {"value": "drift"}})).await;
    assert_eq!(probe.saw().await, ["2"]);
    let stored = f.get("a").await;
    assert_eq!(
        [&stored["data"], &stored["metadata"]["labels"]],
        [&json!({"value": "2", "other": "1"}), &json!({"kept": "1"})]
    );
    assert_eq!(f.proxy.count(Match::update("configmaps")), 2);
}

#[tokio::test]
async fn a_json_patch_is_seen_by_the_next_read_and_never_reaches_a_successor() {
    let f = Fixture::with_widgets().await;
    f.put_widget("w", json!({"list": [1]})).await;
    let (_manager, cx) = f.context().await;
    let read = widget(&f, &cx).await;
    let append = || {
        cx.json_patch(
            &read,
            json!([{"op": "add", "path": "/spec/list/-", "value": null}]),
        )
    };
    append().await.unwrap();
    append().await.unwrap();
    assert_eq!(
        widget(&f, &cx).await["spec"]["list"],
        json!([1, null, null])
    );
    let status = json!([{"op": "add", "path": "/status", "value": {"a": 1}}]);
    assert_eq!(
        cx.json_patch(&read, status.clone())
            .await
            .unwrap_err()
            .cause(),
        Cause::Invalid
    );
    assert!(
        cx.json_patch(&read, status)
            .subresource("status")
            .await
            .unwrap()
            .changed()
    );

    widget(&f, &cx).await;
    let _stale = f.proxy.hold_watches(Match::any());
    f.plane.delete(&f.widget_path("w")).await;
    let successor = f.put_widget("w", json!({"list": []})).await;
    assert_eq!(append().await.unwrap_err().cause(), Cause::Gone);
    assert_eq!(f.plane.get(&f.widget_path("w")).await, successor);
}

#[tokio::test]
async fn a_patch_of_the_status_leaves_the_rest_of_it() {
    let f = Fixture::with_widgets().await;
    f.put_widget("w", json!({})).await;
    let (_manager, cx) = f.context().await;
    let read = widget(&f, &cx).await;
    for (status, changed) in [
        (json!({"a": 1, "b": 1}), true),
        (json!({"b": null, "c": 1}), true),
        (json!({"a": 1}), false),
    ] {
        assert_eq!(
            cx.patch_status(&read, status).await.unwrap().changed(),
            changed
        );
    }
    assert_eq!(
        (&widget(&f, &cx).await["status"], f.writes_sent()),
        (&json!({"a": 1, "c": 1}), 2)
    );
}

#[tokio::test]
async fn a_write_to_the_status_refuses_what_the_server_would_drop() {
    let f = Fixture::with_widgets().await;
    f.put_widget("w", json!({"size": 1})).await;
    let (_manager, cx) = f.context().await;
    let target = widget(&f, &cx).await;
    let mut changed = Value::clone(&target);
    (changed["spec"]["size"], changed["status"]) = (2.into(), json!({"size": 2}));
    for (write, field) in [
        (
            cx.patch(&target, json!({"spec": {"size": 2}, "status": {"size": 2}})),
            "spec",
        ),
        (
            cx.patch(&target, json!({"metadata": {"labels": {"a": "1"}}})),
            "metadata",
        ),
        (
            cx.json_patch(&target, json!([{"op": "remove", "path": "/spec/size"}])),
            "spec",
        ),
        (cx.update(&target, &changed), "spec"),
    ] {
        let error = write.subresource("status").await.unwrap_err();
        assert!(
            error
                .to_string()
                .contains(&format!("cannot change {field}")),
            "{error}"
        );
    }
    assert_eq!(f.writes_sent(), 0);
}

#[tokio::test]
async fn a_version_in_a_json_patch_or_in_an_updated_copy_is_a_precondition() {
    let f = Fixture::with_widgets().await;
    let mut earlier = f.put_widget("w", json!({"size": 1})).await;
    let latest = f.put_widget("w", json!({"size": 2})).await;
    let (_manager, cx) = f.context().await;
    let target = widget(&f, &cx).await;
    let patch = |read: &Value| {
        let version = &read["metadata"]["resourceVersion"];
        let guard = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version});
        cx.json_patch(
            &target,
            json!([guard, {"op": "replace", "path": "/spec/size", "value": 3}]),
        )
    };
    assert_eq!(patch(&earlier).await.unwrap_err().cause(), Cause::Conflict);
    earlier["spec"]["size"] = 3.into();
    assert_eq!(
        cx.update(&target, &earlier).await.unwrap_err().cause(),
        Cause::Conflict
    );
    assert!(patch(&latest).await.unwrap().changed());
}

#[tokio::test]
async fn a_scale_is_kept_up_and_then_rests() {
    let f = Fixture::new().await;
    f.plane
        .create(deployment_path(&f, "").trim_end_matches('/'), workload("a"))
        .await;
    let reconcile = |workload: Object<Labels<Deployment>>, cx: Context| async move {
        cx.patch(&workload, json!({"spec": {"replicas": 3}}))
            .subresource("scale")
            .await?;
        let seen = cx.get::<Deployment>("a").untracked().await?.unwrap();
        assert_eq!(seen.spec.as_ref().unwrap().replicas, Some(3));
        assert_eq!(
            cx.get_subresource(&workload, "scale").await?["spec"]["replicas"],
            3
        );
        Ok::<_, Error>(())
    };
    let started = f
        .start(Controller::per_object_in("c", f.query(), reconcile))
        .await;
    assert_eq!(started.new_writes().await, ["scale a"]);
    f.plane
        .patch(&deployment_path(&f, "a"), json!({"spec": {"replicas": 1}}))
        .await;
    assert_eq!(started.new_writes().await, ["scale a"]);
    assert_eq!(f.writes_sent(), 2);
    audit(&started).await;
}

#[tokio::test]
async fn a_dry_run_shows_the_result_and_stores_nothing() {
    let f = Fixture::with_widgets().await;
    let before = [f.put("a", "1").await, f.put_widget("w", json!({})).await];
    let (_manager, cx) = f.context().await;
    let (map, widget) = (
        cx.get::<Valued>("a").await.unwrap().unwrap(),
        widget(&f, &cx).await,
    );
    let replace = json!([{"op": "replace", "path": "/data/value", "value": "2"}]);
    for (receipt, path, expected) in [
        (
            cx.apply_dynamic(&deployments(), &workload("a"))
                .dry_run()
                .await,
            "/spec/replicas",
            json!(1),
        ),
        (
            cx.create_dynamic(&config_maps(), &child("b", "2"))
                .dry_run()
                .await,
            "/data/value",
            json!("2"),
        ),
        (
            cx.apply_dynamic(&config_maps(), &child("a", "2"))
                .adopt()
                .dry_run()
                .await,
            "/data/value",
            json!("2"),
        ),
        (
            cx.patch(&map, json!({"data": {"value": "2"}}))
                .dry_run()
                .await,
            "/data/value",
            json!("2"),
        ),
        (
            cx.json_patch(&map, replace).dry_run().await,
            "/data/value",
            json!("2"),
        ),
        (
            cx.apply_status(&widget, json!({"a": 1})).dry_run().await,
            "/status/a",
            json!(1),
        ),
    ] {
        let receipt = receipt.unwrap();
        assert_eq!(
            (
                receipt.changed(),
                receipt.dry_run_result().unwrap().pointer(path)
            ),
            (true, Some(&expected))
        );
    }
    assert!(cx.delete(&map).dry_run().await.unwrap().changed());
    assert_eq!(read(&cx, "a").await.unwrap(), "1");
    assert_eq!(
        [f.get("a").await, f.plane.get(&f.widget_path("w")).await],
        before
    );
    assert_eq!(
        (
            f.existing().await.len(),
            f.plane.get_opt(&deployment_path(&f, "a")).await
        ),
        (1, None)
    );
}

#[tokio::test]
async fn an_error_tells_an_immutable_field_from_an_invalid_one() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    cx.apply_dynamic(&deployments(), &workload("a"))
        .await
        .unwrap();
    let (mut moved, mut negative) = (workload("b"), workload("a"));
    (moved["metadata"]["name"], negative["spec"]["replicas"]) = ("a".into(), json!(-1));
    for (body, field, immutable) in [
        (moved, "spec.selector", true),
        (negative, "spec.replicas", false),
    ] {
        let error = cx.apply_dynamic(&deployments(), &body).await.unwrap_err();
        let [problem] = error.field_errors() else {
            panic!("{error}")
        };
        assert_eq!(
            (problem.field(), problem.reason(), error.is_immutable()),
            (field, "FieldValueInvalid", immutable)
        );
    }

    let secrets = Kind::new("v1", "Secret");
    let secret = |value: &str| json!({"metadata": {"name": "s"}, "immutable": true, "stringData": {"a": value}});
    cx.apply_dynamic(&secrets, &secret("hunter2"))
        .await
        .unwrap();
    let error = cx
        .apply_dynamic(&secrets, &secret("hunter3"))
        .await
        .unwrap_err();
    assert!(
        error.is_immutable() && error.field_errors()[0].message().is_empty(),
        "{error}"
    );

    let binding = json!({"metadata": {"name": "a"}, "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "absent"}});
    let _refusal = f.proxy.inject(
        Match::apply("rolebindings"),
        Fault::status(fleetwatch_testenv::Failure::new(404).object("roles", "absent")),
    );
    let error = cx
        .apply_dynamic(
            &Kind::new("rbac.authorization.k8s.io/v1", "RoleBinding"),
            &binding,
        )
        .await
        .unwrap_err();
    assert_eq!(error.cause(), Cause::Invalid);
}

#[tokio::test]
async fn errors_of_kube_and_serde_json_convert_with_their_cause() {
    let f = Fixture::new().await;
    f.put("a", "1").await;
    let (_manager, cx) = f.context().await;
    let api = Api::<ConfigMap>::namespaced(cx.connection().raw_client(), &f.namespace);
    let create = async |name: &str| -> Result<()> {
        api.create(
            &Default::default(),
            &serde_json::from_value(child(name, "1"))?,
        )
        .await?;
        Ok(())
    };
    assert_eq!(create("a").await.unwrap_err().cause(), Cause::AlreadyExists);
    assert_eq!(
        create("UPPER").await.unwrap_err().field_errors()[0].field(),
        "metadata.name"
    );
    assert_eq!(
        Error::from(api.get("absent").await.unwrap_err()).cause(),
        Cause::Gone
    );
}

#[tokio::test]
async fn an_object_is_replaced_when_asked_and_only_by_a_valid_one() {
    let f = Fixture::new().await;
    f.put_parent("parent", "1").await;
    let reconcile = |parent: Object<Valued>, cx: Context| async move {
        let (value, propagation) = match parent.data.value.as_str() {
            "orphan" => ("orphan", Propagation::Orphan),
            value => (value, Propagation::Background),
        };
        let body = json!({"metadata": {"name": "a"}, "immutable": true, "data": {value: "1"}});
        cx.apply_dynamic(&config_maps(), &body)
            .replace_if_immutable(propagation)
            .await
            .map(drop)
            .map_err(Error::terminal)
    };
    let started = f
        .start(Controller::per_object_in("c", f.parents(), reconcile))
        .await;
    assert_eq!(started.new_writes().await, ["create a"]);
    f.put_parent("parent", "2").await;
    assert_eq!(started.new_writes().await, ["create a", "delete a"]);

    let second = f.get("a").await;
    f.put_parent("parent", "not a key").await;
    assert!(
        started.new_runs().await[0]
            .error
            .as_ref()
            .unwrap()
            .contains("not a key")
    );
    assert_eq!(f.get("a").await, second);

    // The finalizer is the garbage collector's, which removes it once the dependents are orphaned.
    f.put_parent("parent", "orphan").await;
    assert_eq!(started.new_writes().await, ["delete a"]);
    assert_eq!(
        f.get("a").await["metadata"]["finalizers"],
        json!(["orphan"])
    );
    f.set_finalizers("a", &[]).await;
    assert_eq!(started.new_writes().await, ["create a"]);
    assert_eq!(f.get("a").await["data"], json!({"orphan": "1"}));
}
