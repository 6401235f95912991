//! Each mistake gets one line that names it, and a failing exit code.

use std::fs;

use fleetwatch_testenv::{ControlPlane, FaultProxy};
use tempfile::NamedTempFile;

use crate::process::fleetwatch;

pub async fn assert_complains(arguments: &[&str], expected: &str) {
    let output = fleetwatch(arguments).output().await.unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(
        matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(),
        "{output:?}"
    );
    assert_eq!(complaint.lines().count(), 1, "{complaint}");
    assert!(
        complaint.starts_with("error: ") && complaint.contains(expected),
        "{complaint}"
    );
}

async fn assert_refuses(kubeconfig: &str, flags: &[&str], expected: &str) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, kubeconfig).unwrap();
    let command = [
        "run",
        "nic-policy",
        "--kubeconfig",
        file.path().to_str().unwrap(),
    ];
    assert_complains(&[&command, flags].concat(), expected).await;
}

#[tokio::test]
async fn an_unknown_controller_is_named_beside_the_known_ones() {
    for command in ["run", "crds", "manifests"] {
        assert_complains(
            &[command, "nic"],
            "there is no controller \"nic\"; choose from: nic-policy",
        )
        .await;
    }
}

#[tokio::test]
async fn a_missing_kubeconfig_is_named() {
    assert_complains(
        &["run", "nic-policy", "--kubeconfig", "absent.yaml"],
        "absent.yaml: cannot read",
    )
    .await;
    assert_complains(&["run", "nic-policy"], "no-such-kubeconfig").await;
}

#[tokio::test]
async fn a_malformed_or_empty_kubeconfig_is_refused() {
    assert_refuses("clusters: [\nusers: {", &[], "not a valid kubeconfig").await;
    assert_refuses("", &[], "defines no context").await;
}

#[tokio::test]
async fn wrong_settings_and_credentials_are_named() {
    let plane = ControlPlane::shared().await;
    let kubeconfig = plane.kubeconfig();
    assert_refuses(&kubeconfig, &["--context", "prod"], "no context \"prod\"").await;
    assert_refuses(&kubeconfig, &["--namespace", "My_Space"], "\"My_Space\"").await;
    assert_refuses(
        &kubeconfig.replace(plane.token(), "wrong"),
        &[],
        "credentials",
    )
    .await;

    let hasty = ["--leader-elect", "--lease-duration=5s"];
    assert_refuses(
        &kubeconfig,
        &hasty,
        "renew deadline (10s) must be shorter than the lease duration (5s)",
    )
    .await;
    assert_refuses(&kubeconfig, &["--shard"], "no provider of members").await;

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert_refuses(
        &kubeconfig,
        &["--listen", &address],
        &format!("cannot listen on {address}"),
    )
    .await;
}

#[tokio::test]
async fn an_unreachable_server_is_named() {
    let proxy = FaultProxy::start(ControlPlane::shared().await).unwrap();
    let _down = proxy.refuse_connections();
    assert_refuses(
        &proxy.kubeconfig(),
        &[],
        proxy.url().trim_start_matches("https://"),
    )
    .await;
}
