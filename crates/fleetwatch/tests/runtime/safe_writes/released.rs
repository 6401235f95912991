//! Objects in format 1 stay ours. The requests here are those that its release sent.

use fleetwatch::prelude::*;
use fleetwatch_testenv::{Match, audit};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{create_from, deployment, deployment_path, deployments};
use crate::fixture::{Fixture, child, config_maps, names};

fn hash(parts: &[&str]) -> String {
    let digest = Sha256::digest(
        parts
            .iter()
            .map(|part| format!("{part}\0"))
            .collect::<String>(),
    );
    digest[..12]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

fn workload(image: &str) -> Value {
    deployment(
        "w",
        json!({"containers": [{"name": "main", "image": image}]}),
    )
}

/// None of them has an owner reference, so only labels and field managers tell whose they are.
async fn store_format_1(f: &Fixture) {
    let key = hash(&["test", "c", "", ""]);
    let (manager, set) = (format!("c-{key}"), hash(&[&key, "", "ConfigMap", "s"]));
    let apply = async |kind: Kind, mut body: Value, labels: Value| {
        (body["apiVersion"], body["kind"]) = (kind.api_version().into(), kind.name().into());
        body["metadata"]["labels"] = labels;
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(
            kind.group(),
            kind.version(),
            kind.name(),
        ));
        let api = Api::<DynamicObject>::namespaced_with(f.plane.client(), &f.namespace, &resource);
        let name = body["metadata"]["name"].as_str().unwrap();
        api.patch(name, &PatchParams::apply(&manager), &Patch::Apply(&body))
            .await
            .unwrap();
    };
    apply(
        deployments(),
        workload("a"),
        json!({"fleetwatch.dev/key": key}),
    )
    .await;
    apply(config_maps(), child("shared", "1"), json!({})).await;
    for name in ["kept", "pruned"] {
        apply(
            config_maps(),
            child(name, "1"),
            json!({"fleetwatch.dev/key": key, "fleetwatch.dev/set": set}),
        )
        .await;
    }
    let mut created = child("created", "1");
    created["metadata"]["labels"] = json!({"fleetwatch.dev/key": key});
    f.plane
        .create(
            &format!(
                "{}?fieldManager={manager}",
                f.path("").trim_end_matches('/')
            ),
            created,
        )
        .await;

    let marker = format!(
        "fleetwatch.dev/patch-{}",
        hash(&[&key, "", "ConfigMap", "p"])
    );
    let undo = json!({"data": {"hidden": "theirs", "value": "theirs"}});
    let metadata = json!({"labels": {&marker: ""}, "annotations": {&marker: undo.to_string()}});
    for name in ["target", "former"] {
        f.put(name, "theirs").await;
        f.patch(name, json!({"data": {"hidden": "theirs"}})).await;
        let patch = json!({"metadata": metadata, "data": {"value": "ours", "hidden": null}});
        f.plane
            .patch(&format!("{}?fieldManager={manager}", f.path(name)), patch)
            .await;
    }
}

/// `version` is the workload's image and the children's value.
async fn reconcile(cx: Context, version: &str, members: &[&str], targets: &[&str]) -> Result<()> {
    cx.apply_dynamic(
        &deployments(),
        &workload(if version == "1" { "a" } else { version }),
    )
    .await?;
    cx.apply_dynamic(&config_maps(), &child("shared", version))
        .unowned()
        .await?;
    let set = cx
        .set_dynamic(&config_maps(), "s")
        .namespace(cx.own_namespace());
    set.apply(members.iter().map(|name| child(name, version)))
        .await?;
    let mut all = cx
        .list::<Labels<ConfigMap>>()
        .namespace(cx.own_namespace())
        .await?;
    all.retain(|map| targets.contains(&map.name()));
    let patches = all
        .iter()
        .map(|target| (target, json!({"data": {"value": "ours", "hidden": null}})));
    cx.patch_set::<ConfigMap>("p")
        .namespace(cx.own_namespace())
        .apply(patches)
        .await
        .map(drop)
}

#[tokio::test]
async fn what_format_1_stored_is_recognised_updated_and_pruned_and_no_workload_rolls() {
    let f = Fixture::new().await;
    store_format_1(&f).await;
    let copies = [
        create_from(&f, f.get("pruned").await, "member-copy", false).await,
        create_from(&f, f.get("former").await, "target-copy", false).await,
    ];
    let before = f.plane.get(&deployment_path(&f, "w")).await;
    let reader = f.start_with(|manager| manager).await;
    let owned = reader
        .context("c")
        .list::<Labels<ConfigMap>>()
        .namespace(&f.namespace)
        .owned();
    assert_eq!(names(&owned.await.unwrap()), "created,kept,pruned");

    let started = f
        .start(Controller::per_cluster("c", |cx| {
            reconcile(cx, "1", &["kept"], &["target"])
        }))
        .await;
    started.new_writes().await;
    let after = f.plane.get(&deployment_path(&f, "w")).await;
    assert_eq!(
        [&after["spec"], &after["metadata"]["generation"]],
        [&before["spec"], &json!(1)]
    );
    let original = json!({"value": "theirs", "hidden": "theirs"});
    assert_eq!(
        [&f.get("pruned").await, &f.get("former").await["data"]],
        [&Value::Null, &original]
    );
    assert_eq!(f.proxy.count(Match::delete("configmaps")), 1);
    audit(&started).await;
    drop(started);

    f.start(Controller::per_cluster("c", |cx| {
        reconcile(cx, "2", &["kept"], &[])
    }))
    .await
    .new_writes()
    .await;
    let pod = f.plane.get(&deployment_path(&f, "w")).await["spec"]["template"]["spec"].take();
    assert_eq!(pod["containers"][0]["image"], "2");
    assert_eq!(
        [
            &f.get("kept").await["data"]["value"],
            &f.get("shared").await["data"]["value"]
        ],
        ["2", "2"]
    );
    assert_eq!(f.get("target").await["data"], original);
    assert_eq!(
        [f.get("member-copy").await, f.get("target-copy").await],
        copies
    );
}
