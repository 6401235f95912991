//! `fleetwatch run topology` against a real server.

use fleetwatch_testenv::{ControlPlane, eventually};

use crate::{
    crds,
    process::{Process, fleetwatch, http},
};

pub const PASSED: &str = r#""NodeNames":["a"]"#;

pub async fn filter(address: &str) -> String {
    http(
        address,
        "POST /filter",
        r#"{"Pod": {}, "NodeNames": ["a"]}"#,
    )
    .await
}

#[tokio::test]
async fn the_extender_answers_only_as_leader_once_its_crd_is_there_and_hands_over_on_sigterm() {
    let plane = ControlPlane::shared().await;
    let namespace = plane.namespace("topology").await;
    let start = async || {
        let mut command = fleetwatch(&[
            "run",
            "topology",
            "--extender-listen",
            "127.0.0.1:0",
            "--informer-mode",
            "shared",
        ]);
        command.args([
            "-n",
            &namespace,
            "--leader-elect",
            "--lease-duration=1h",
            "--renew-deadline=30m",
        ]);
        let process = Process::spawn(command.env("KUBECONFIG", plane.kubeconfig_path()));
        (
            process
                .rest_of_line("extender is listening tls=false address=")
                .await,
            process,
        )
    };
    let ((address, mut process), (standby, _standby)) = (start().await, start().await);
    eventually("the cause", async || {
        filter(&address).await.contains("is its CRD installed?")
    })
    .await;

    plane.apply_yaml(&crds::printed(&["topology"]).await).await;
    eventually("an answer", async || {
        filter(&address).await.contains(PASSED)
    })
    .await;
    let refusal = filter(&standby).await;
    assert!(
        refusal.starts_with("HTTP/1.1 503") && refusal.contains("not the leader"),
        "{refusal}"
    );
    assert_eq!(process.end_with("TERM").await.code(), Some(0));
    eventually("the successor", async || {
        filter(&standby).await.contains(PASSED)
    })
    .await;
}
