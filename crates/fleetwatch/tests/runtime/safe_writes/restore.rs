//! Writes after a restore: from a dump, with new uids and under another field manager, or from etcd's snapshot.

use fleetwatch::{PerObject, prelude::*};
use fleetwatch_testenv::{Match, audit, eventually, wait_until_at_rest};
use serde_json::{Value, json};

use super::{all_widgets, create_from, deployment, deployment_path, deployments};
use crate::{
    fixture::{Fixture, Valued, child, config_maps},
    in_memory::own_plane,
    support::config_map,
};

fn controller(f: &Fixture) -> Controller<PerObject<Value>> {
    Controller::per_object_in(
        "c",
        all_widgets(f),
        |widget: Object<Value>, cx: Context| async move {
            let settings = json!({"metadata": {"name": "w"}, "data": widget["spec"]["settings"]});
            cx.set_dynamic(&config_maps(), "s")
                .namespace(cx.own_namespace())
                .apply([settings])
                .await?;
            cx.apply_dynamic(
                &deployments(),
                &deployment("w", widget["spec"]["pod"].clone()),
            )
            .await
            .map(drop)
        },
    )
}

fn spec(full: bool) -> Value {
    let variable = |name: &str| json!({"name": name, "value": "1"});
    let mut main = json!({"name": "main", "image": "a", "env": [variable("A")]});
    if !full {
        return json!({"settings": {"a": "1"}, "pod": {"containers": [main]}});
    }
    main["env"] = json!([variable("A"), variable("B")]);
    main["ports"] = json!([{"containerPort": 80}]);
    main["livenessProbe"] = json!({"httpGet": {"port": 80}});
    json!({"settings": {"a": "1", "b": "1"}, "pod": {"containers": [main, {"name": "side", "image": "b"}]}})
}

#[tokio::test]
async fn a_field_that_is_dropped_after_a_restore_goes_and_the_fields_of_others_stay() {
    for dropped_while_down in [false, true] {
        let f = Fixture::with_widgets().await;
        f.put_widget("w", spec(true)).await;
        f.start(controller(&f)).await.new_writes().await;
        f.patch("w", json!({"data": {"theirs": "1"}})).await;
        f.plane
            .patch(&deployment_path(&f, "w"), json!({"spec": {"replicas": 5}}))
            .await;
        for path in [f.widget_path("w"), f.path("w"), deployment_path(&f, "w")] {
            let dump = f.plane.get(&path).await;
            f.plane.delete(&path).await;
            create_from(&f, dump, "w", false).await;
        }
        let restored = f.plane.get(&deployment_path(&f, "w")).await;
        let drop_fields = async || {
            let mut widget = f.plane.get(&f.widget_path("w")).await;
            widget["spec"] = spec(false);
            f.plane
                .request("PUT", &f.widget_path("w"), Some(widget))
                .await
                .unwrap()
        };
        if dropped_while_down {
            drop_fields().await;
        }
        let started = f.start(controller(&f)).await;
        eventually_reconciled(&started).await;
        if !dropped_while_down {
            assert_eq!(
                f.plane.get(&deployment_path(&f, "w")).await["spec"],
                restored["spec"]
            );
        }
        let parent = drop_fields().await;
        started.new_writes().await;

        let (settings, workload) = (
            f.get("w").await,
            f.plane.get(&deployment_path(&f, "w")).await,
        );
        assert_eq!(settings["data"], json!({"a": "1", "theirs": "1"}));
        let containers = workload["spec"]["template"]["spec"]["containers"]
            .as_array()
            .unwrap();
        assert_eq!(
            (containers.len(), &workload["spec"]["replicas"]),
            (1, &json!(5))
        );
        assert_eq!(containers[0]["env"], json!([{"name": "A", "value": "1"}]));
        assert!(
            containers[0]["ports"].is_null() && containers[0]["livenessProbe"].is_null(),
            "{workload}"
        );
        for child in [settings, workload] {
            let owners = child["metadata"]["ownerReferences"].as_array().unwrap();
            assert_eq!(
                (owners.len(), &owners[0]["uid"]),
                (1, &parent["metadata"]["uid"])
            );
        }
        audit(&started).await;
    }
}

async fn eventually_reconciled(started: &crate::fixture::Started) {
    assert_eq!(started.wait_for_runs(1).await[0].error, None);
    started.new_writes().await;
}

#[tokio::test]
async fn a_field_that_was_created_and_then_applied_goes_when_it_is_dropped() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    let body = |data: Value| json!({"metadata": {"name": "a"}, "data": data});
    cx.create_dynamic(
        &config_maps(),
        &body(json!({"once": "1", "kept": "1", "dropped": "1"})),
    )
    .await
    .unwrap();
    for data in [json!({"kept": "1", "dropped": "1"}), json!({"kept": "1"})] {
        cx.apply_dynamic(&config_maps(), &body(data)).await.unwrap();
    }
    assert_eq!(f.get("a").await["data"], json!({"once": "1", "kept": "1"}));
}

#[tokio::test]
async fn nothing_is_put_back_for_an_object_that_was_lost_together_with_it() {
    let f = Fixture::with_widgets().await;
    f.put("target", "0").await;
    let reconcile = async |_: Object<Value>, cx: Context| {
        let target = cx.get::<Valued>("target").await?;
        let patches = target
            .iter()
            .map(|target| (target, json!({"data": {"value": "1"}})));
        let (patched, members) = (
            cx.patch_set_dynamic(&config_maps(), "p"),
            cx.set_dynamic(&config_maps(), "s"),
        );
        let (patched, applied) = tokio::join!(
            patched.namespace(cx.own_namespace()).apply(patches),
            members
                .namespace(cx.own_namespace())
                .owner(target.as_ref().unwrap())
                .apply([child("member", "1")]),
        );
        patched.and(applied).map(drop)
    };
    let widgets = Query::dynamic(&crate::fixture::widgets()).namespace(&f.namespace);
    let controller = Controller::per_object_in("c", widgets, reconcile)
        .cleanup("example.com/c", async |_, cx| cx.remove_all().await);
    f.put_widget("w", json!({})).await;
    let started = f.start(controller).await;
    started.new_runs().await;

    // As in a restore: all three go back, and the widget's cache hears of it last.
    let late = f.proxy.hold_watches(Match::watch("widgets"));
    f.plane
        .patch(
            &f.widget_path("w"),
            json!({"metadata": {"finalizers": null}}),
        )
        .await;
    f.plane.delete(&f.widget_path("w")).await;
    f.patch(
        "target",
        json!({"metadata": {"labels": null, "annotations": null}, "data": {"value": "0"}}),
    )
    .await;
    f.delete("member").await;
    eventually(
        "a run that puts the member back, or fails twice",
        async || {
            let failures = started
                .runs
                .all()
                .iter()
                .filter(|run| run.error.is_some())
                .count();
            failures >= 2 || !f.get("member").await.is_null()
        },
    )
    .await;
    drop(late);
    started.new_runs().await;
    assert_eq!(f.existing().await, ["target"]);
    assert_eq!(f.get("target").await["data"]["value"], "0");
}

#[tokio::test]
async fn a_place_that_a_restore_took_out_of_the_inventory_is_stored_again() {
    let plane = own_plane().await.unwrap();
    let path = "/api/v1/namespaces/default/configmaps/parent";
    let parent = |data| config_map("default", "parent", json!({}), data);
    let reconcile = async |parent: Object<Value>, cx: Context| {
        if parent["data"]["wants"] == "child" {
            let child = config_map("kube-public", "child", json!({}), json!({}));
            cx.apply_dynamic(&config_maps(), &child).await?;
        }
        Result::<()>::Ok(())
    };
    let parents = Query::dynamic(&config_maps())
        .namespace("default")
        .fields("metadata.name=parent");
    let controller = Controller::per_object_in("c", parents, reconcile)
        .cleanup("example.com/c", async |_, cx| cx.remove_all().await);
    plane.apply(parent(json!({"wants": "nothing"}))).await;
    let running = plane
        .connect(Manager::new("m"))
        .add(controller)
        .start()
        .await
        .unwrap();
    wait_until_at_rest(&running).await;
    let snapshot = plane.snapshot().await.unwrap();
    // So the write to the inventory gets a version that the restored server does not reach.
    for number in 0..200 {
        plane
            .apply(config_map(
                "kube-public",
                "filler",
                json!({}),
                json!({"a": number.to_string()}),
            ))
            .await;
    }
    let want_the_child = async || {
        plane.apply(parent(json!({"wants": "child"}))).await;
        eventually("the child's place in the inventory", async || {
            let annotations = &plane.get(path).await["metadata"]["annotations"];
            annotations.to_string().contains("kube-public")
        })
        .await;
    };
    want_the_child().await;
    plane.restore(&snapshot).await.unwrap();
    want_the_child().await;
}
