//! `--log-format`.

use fleetwatch_testenv::{ControlPlane, Fault, FaultProxy, Match};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::process::{Process, fleetwatch};

const RUN: [&str; 4] = ["run", "nic-policy", "--log-format", "json"];

fn parse(log: &str) -> Vec<Value> {
    log.lines()
        .map(|line| serde_json::from_str(line).expect(line))
        .collect()
}

#[tokio::test]
async fn in_json_every_line_is_an_object_with_its_fields() {
    let proxy = FaultProxy::start(ControlPlane::shared().await).unwrap();
    let _forbidden = proxy.inject(
        Match::any().resource("nicclusterpolicies"),
        Fault::status(403),
    );
    let kubeconfig = NamedTempFile::new().unwrap();
    std::fs::write(&kubeconfig, proxy.kubeconfig()).unwrap();
    let mut process = Process::spawn(fleetwatch(&RUN).env("KUBECONFIG", kubeconfig.path()));
    process.rest_of_line(r#""kind":"NicClusterPolicy""#).await;
    assert_eq!(process.end_with("TERM").await.code(), Some(0));

    let lines = parse(&process.output());
    let with = |field: &str, value: &str| lines.iter().find(|line| line[field] == value).unwrap();
    assert_eq!(
        with("message", "running nic-policy")["namespace"],
        "nvidia-network-operator"
    );
    assert_eq!(with("kind", "NicClusterPolicy")["level"], "WARN");
    assert!(
        lines.iter().all(|line| line["timestamp"].is_string()),
        "{lines:?}"
    );
}

#[tokio::test]
async fn in_json_a_failure_to_start_is_an_object_too_whatever_the_level() {
    for filter in ["info", "off"] {
        let output = fleetwatch(&RUN)
            .env("RUST_LOG", filter)
            .output()
            .await
            .unwrap();
        let [line] = &parse(&String::from_utf8_lossy(&output.stderr))[..] else {
            panic!("{output:?}")
        };
        assert_eq!(
            (output.status.code(), line["level"].as_str()),
            (Some(1), Some("ERROR"))
        );
        assert!(
            line["message"]
                .as_str()
                .unwrap()
                .contains("no-such-kubeconfig"),
            "{line}"
        );
    }
}
