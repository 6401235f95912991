//! `fleetwatch run` against a real server.

use fleetwatch_nic_policy::{NIC_LABEL, WAIT_LABEL};
use fleetwatch_testenv::{ControlPlane, NodeTemplate, eventually};

use crate::{
    crds,
    process::{Process, fleetwatch, http},
};

async fn start(flags: &[&str], pod_namespace: &str) -> Process {
    let kubeconfig = ControlPlane::shared().await.kubeconfig_path();
    let mut command = fleetwatch(&["run", "nic-policy"]);
    Process::spawn(
        command
            .args(flags)
            .env("KUBECONFIG", kubeconfig)
            .env("POD_NAMESPACE", pod_namespace),
    )
}

pub async fn probe(address: &str, path: &str) -> String {
    http(address, &format!("GET {path}"), "").await
}

#[tokio::test]
async fn it_is_ready_once_its_crd_is_there_and_works_until_sigterm() {
    let plane = ControlPlane::shared().await;
    let mut process = start(&["--listen", "127.0.0.1:0"], "").await;
    let address = process.rest_of_line("listen=").await;
    assert!(
        probe(&address, "/healthz")
            .await
            .starts_with("HTTP/1.1 200")
    );
    let unready = probe(&address, "/readyz").await;
    assert!(
        unready.starts_with("HTTP/1.1 503") && unready.contains("NicClusterPolicy"),
        "{unready}"
    );

    plane
        .apply_yaml(&crds::printed(&["nic-policy"]).await)
        .await;
    eventually("readiness", async || {
        probe(&address, "/readyz").await.starts_with("HTTP/1.1 200")
    })
    .await;
    plane
        .kubelet()
        .register_node(NodeTemplate::new("nic").label(NIC_LABEL, "true"))
        .await;
    eventually("the wait label", async || {
        plane.get("/api/v1/nodes/nic").await["metadata"]["labels"][WAIT_LABEL] == "false"
    })
    .await;

    assert_eq!(process.end_with("TERM").await.code(), Some(0));
    let log = process.output();
    assert!(
        log.contains("shutting down") && !log.contains('\x1b'),
        "{log}"
    );
}

#[tokio::test]
async fn the_inspector_has_a_listener_of_its_own() {
    let process = start(&["--inspect", "127.0.0.1:0", "--listen", "127.0.0.1:0"], "").await;
    let inspector = process.rest_of_line("the inspector is at http://").await;
    let overview = probe(inspector.trim_end_matches('/'), "/api/overview").await;
    assert!(overview.contains(r#""name":"nic-policy""#), "{overview}");
    let probes = process.rest_of_line("listen=").await;
    assert!(
        probe(&probes, "/api/overview")
            .await
            .starts_with("HTTP/1.1 404")
    );
}

#[tokio::test]
async fn the_namespace_is_the_flag_else_the_pods_else_the_controllers() {
    let cases: [(&[&str], _, _); 3] = [
        (&["--namespace", "flag"], "pod", "flag"),
        (&[], "pod", "pod"),
        (&[], "", "nvidia-network-operator"),
    ];
    for (flags, pod_namespace, expected) in cases {
        let process = start(flags, pod_namespace).await;
        assert_eq!(
            process.rest_of_line("running nic-policy namespace=").await,
            expected
        );
    }
}
