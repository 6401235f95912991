//! `fleetwatch run federation`, with the host as its own member.

use fleetwatch_testenv::{ControlPlane, eventually};
use serde_json::{Value, json};

use crate::{
    crds,
    process::{Process, fleetwatch},
};

pub const API_VERSION: &str = "core.kubeadmiral.io/v1alpha1";

/// Installs the CRDs. Returns a namespace with the credentials of the host itself.
pub async fn prepare_host(plane: &ControlPlane) -> String {
    plane
        .apply_yaml(&crds::printed(&["federation"]).await)
        .await;
    let namespace = plane.namespace("federation").await;
    let metadata = json!({"name": "itself", "namespace": namespace});
    // The line break is what a token read from a file comes with.
    let data = json!({"bootstrap-token-data": format!("{}\n", plane.token())});
    plane
        .apply(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
        )
        .await;
    namespace
}

async fn declare(plane: &ControlPlane, kind: &str, name: &str, spec: Value) -> String {
    let object =
        json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec});
    plane.path_of(plane.apply(object).await).await
}

/// Returns its path.
pub async fn declare_joined_member(plane: &ControlPlane, name: &str) -> String {
    let spec =
        json!({"apiEndpoint": plane.url(), "insecure": true, "secretRef": {"name": "itself"}});
    let path = declare(plane, "FederatedCluster", name, spec).await;
    let time = "2020-01-01T00:00:00Z";
    let joined = json!({
        "type": "Joined", "status": "True", "reason": "ClusterJoined", "message": "",
        "lastProbeTime": time, "lastTransitionTime": time,
    });
    plane
        .patch(
            &format!("{path}/status"),
            json!({"status": {"conditions": [joined]}}),
        )
        .await;
    path
}

#[tokio::test]
async fn it_reports_an_initial_member_as_synced_and_ready_and_never_logs_its_token() {
    let plane = ControlPlane::shared().await;
    let namespace = prepare_host(plane).await;
    let source = json!({"version": "v1", "kind": "ConfigMap", "pluralName": "configmaps", "scope": "Namespaced"});
    declare(
        plane,
        "FederatedTypeConfig",
        "itself",
        json!({"sourceType": source}),
    )
    .await;
    let path = declare_joined_member(plane, "itself").await;

    let mut command = fleetwatch(&[
        "run",
        "federation",
        "--cluster-health-check-period",
        "2s",
        "-n",
        &namespace,
    ]);
    let mut process = Process::spawn(
        command
            .env("KUBECONFIG", plane.kubeconfig_path())
            .env("RUST_LOG", "debug"),
    );
    process.rest_of_line("following ConfigMap").await;
    process
        .rest_of_line("1 of the 1 initial members have synced")
        .await;
    eventually("readiness", async || {
        plane.get(&path).await["status"]
            .to_string()
            .contains("ClusterReady")
    })
    .await;
    assert_eq!(process.end_with("TERM").await.code(), Some(0));
    assert!(!process.output().contains(plane.token()));
}
