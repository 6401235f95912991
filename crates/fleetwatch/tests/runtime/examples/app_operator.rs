//! The tutorial's operator, with the rights that its RBAC file gives it.

#[path = "../../../examples/app_operator.rs"]
#[allow(dead_code, reason = "its main")]
mod example;

use std::slice;

use example::{App, manager};
use fleetwatch::rbac::Rules;
use fleetwatch_testenv::{ControlPlane, RbacCheck, audit, wait_until_at_rest};
use kube::CustomResourceExt;
use serde_json::json;

/// The tutorial quotes this test.
#[tokio::test]
async fn an_app_inherits_the_defaults() -> Result<(), Box<dyn std::error::Error>> {
    let cp = ControlPlane::in_memory().await;
    cp.install_crds([App::crd()]).await;
    let rbac = RbacCheck::new("examples/rbac/app_operator.yaml");
    let own = cp.namespace("operator").await;
    let manager = cp.connect(rbac.record(manager())).namespace(own);
    let manager = manager.start().await?;

    cp.apply_yaml(
        "{apiVersion: example.com/v1, kind: App, metadata: {name: shop, namespace: default},
          spec: {image: nginx, replicas: 2, port: 80}}",
    )
    .await;
    wait_until_at_rest(&manager).await;
    cp.apply_yaml(
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: defaults, namespace: default},
          data: {theme: dark}}",
    )
    .await;
    audit(&manager).await;

    let settings = cp.get("/api/v1/namespaces/default/configmaps/shop").await;
    assert_eq!(settings["data"], json!({"theme": "dark"}));
    rbac.assert_matches();
    Ok(())
}

#[tokio::test]
async fn an_app_is_run_reported_repaired_and_cleaned_up_with_the_files_rights_in_one_namespace() {
    let cp = ControlPlane::shared().await;
    let (namespace, own) = (cp.namespace("apps").await, cp.namespace("operator").await);
    cp.install_crds([App::crd()]).await;
    let rules: Rules = include_str!("../../../examples/rbac/app_operator.yaml")
        .parse()
        .unwrap();
    let identity = cp
        .identity(
            &own,
            "operator",
            rules.grants(&own, slice::from_ref(&namespace)),
        )
        .await;
    let manager = manager()
        .config(identity.config())
        .namespace(&own)
        .watch_namespaces([&namespace]);
    let manager = manager.start().await.unwrap();

    let app = format!("/apis/example.com/v1/namespaces/{namespace}/apps/shop");
    let deployment = format!("/apis/apps/v1/namespaces/{namespace}/deployments/shop");
    let service = format!("/api/v1/namespaces/{namespace}/services/shop");
    let entry = format!("/api/v1/namespaces/{own}/configmaps/shop.{namespace}");
    let ready = async || {
        wait_until_at_rest(&manager).await;
        let condition = cp.get(&app).await["status"]["conditions"][0].take();
        format!(
            "{} at {}",
            condition["reason"].as_str().unwrap(),
            condition["observedGeneration"]
        )
    };

    let (metadata, spec) = (
        json!({"namespace": namespace, "name": "shop"}),
        json!({"image": "a", "replicas": 2, "port": 80}),
    );
    let stored = cp.apply(json!({"apiVersion": "example.com/v1", "kind": "App", "metadata": metadata, "spec": spec})).await;
    assert_eq!(ready().await, "RollingOut at 1");
    assert_eq!(
        cp.get(&deployment).await["metadata"]["ownerReferences"][0]["uid"],
        stored["metadata"]["uid"]
    );
    assert_eq!(
        cp.get(&entry).await["data"]["url"],
        format!("http://shop.{namespace}:80")
    );

    let done = json!({
        "observedGeneration": 1, "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2,
    });
    cp.patch(&format!("{deployment}/status"), json!({"status": done}))
        .await;
    assert_eq!(ready().await, "RolledOut at 1");
    cp.patch(&app, json!({"spec": {"image": "b"}})).await;
    assert_eq!(ready().await, "RollingOut at 2");

    cp.delete(&service).await;
    audit(&manager).await;
    assert_eq!(cp.get(&service).await["spec"]["ports"][0]["port"], 80);

    cp.delete(&app).await;
    wait_until_at_rest(&manager).await;
    assert_eq!(
        [cp.get_opt(&app).await, cp.get_opt(&entry).await],
        [None, None]
    );
}
