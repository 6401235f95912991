//! The examples' RBAC files. The tutorial's test has that of its operator.

use std::time::Duration;

use fleetwatch::{Manager, kube::CustomResourceExt};
use fleetwatch_testenv::{ControlPlane, RbacCheck, wait_until_at_rest};
use serde_json::json;

use super::restarter::example::restarter;
use crate::fleet::{
    example::{fleet_policy, secret_copier},
    member_secret,
};

/// A hub that is its own member, and a manager for it in the namespace that is returned.
async fn fleet_of_one(rbac: &RbacCheck) -> (ControlPlane, String, Manager) {
    let hub = ControlPlane::in_memory().await;
    let own = hub.namespace("operator").await;
    hub.apply(member_secret(&own, "east", &hub.kubeconfig()))
        .await;
    let manager = hub
        .connect(rbac.record(Manager::new("test")))
        .namespace(&own);
    (hub, own, manager)
}

#[tokio::test]
async fn the_restarters_file_matches() {
    let (cp, rbac) = (
        ControlPlane::in_memory().await,
        RbacCheck::new("examples/rbac/restarter.yaml"),
    );
    cp.apply_yaml(
        "{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: default, name: web, labels: {example.com/restart: 'true'}},
          spec: {selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {
            containers: [{name: main, image: a}],
            volumes: [{name: a, configMap: {name: settings}}, {name: b, secret: {secretName: keys}}]}}}}",
    )
    .await;
    let manager = cp
        .connect(rbac.record(Manager::new("test")))
        .add(restarter());
    wait_until_at_rest(&manager.start().await.unwrap()).await;
    rbac.assert_matches();
}

#[tokio::test]
async fn the_fleet_policys_file_matches() {
    let rbac = RbacCheck::new("examples/rbac/fleet_policy.yaml");
    let (hub, _, manager) = fleet_of_one(&rbac).await;
    hub.install_crds([fleet_policy::AgentPolicy::crd()]).await;
    hub.apply_yaml(
        "{apiVersion: example.com/v1, kind: AgentPolicy, metadata: {name: a}, spec: {image: a}}",
    )
    .await;
    let manager = fleet_policy::install(manager, Duration::from_secs(1));
    wait_until_at_rest(&manager.start().await.unwrap()).await;
    rbac.assert_matches();
}

#[tokio::test]
async fn the_secret_copiers_file_matches() {
    let rbac = RbacCheck::new("examples/rbac/secret_copier.yaml").stands_for_any("default");
    let (hub, own, manager) = fleet_of_one(&rbac).await;
    let (labels, annotations) = (
        json!({"example.com/copy": "true"}),
        json!({"example.com/copy-to": "not a selector ("}),
    );
    let metadata =
        json!({"namespace": own, "name": "a", "labels": labels, "annotations": annotations});
    hub.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}))
        .await;
    let manager = secret_copier::install(manager, "default".into());
    wait_until_at_rest(&manager.start().await.unwrap()).await;
    rbac.assert_matches();
}
