//! `fleetwatch demo`.

use std::path::Path;

use fleetwatch::kube::{
    Api, Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use fleetwatch_nic_policy::DEFAULT_NAMESPACE;
use fleetwatch_testenv::eventually;
use k8s_openapi::api::apps::v1::DaemonSet;

use crate::process::{Process, fleetwatch};

const DAEMON_SET: &str = "DaemonSet nvidia-network-operator/mofed-ubuntu22.04-54669c9886-ds";

#[tokio::test]
async fn the_check_shows_each_repair_after_its_reason() {
    let output = fleetwatch(&["demo", "--check"]).output().await.unwrap();
    let [story, log] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{story}{log}");
    let story = story.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        format!(
            "woken the key for node pools triggered it created ServiceAccount {DEFAULT_NAMESPACE}/ofed-driver"
        ),
        format!("woken Pod {DEFAULT_NAMESPACE}/driver changed patched Node worker-1"),
        format!("woken {DAEMON_SET} changed applied {DAEMON_SET}"),
        format!("woken {DAEMON_SET} went away created {DAEMON_SET}"),
        "east has green, and west is reported as Unreachable".to_owned(),
        "east has green and west has green".to_owned(),
        "east runs 4, west runs 2, and the host counts 6 as ready".to_owned(),
        "east runs 6, and the record says: west: ClusterNotReady".to_owned(),
        "east runs 6, west runs none, and the host counts 6 as ready".to_owned(),
        "steps converged".to_owned(),
    ] {
        assert!(story.contains(&expected), "no {expected:?} in: {story}");
    }
}

#[tokio::test]
async fn it_stays_up_goes_on_showing_repairs_and_cleans_up_on_ctrl_c() {
    let mut demo = Process::spawn(&mut fleetwatch(&["demo"]));
    demo.rest_of_line("steps converged").await;
    let path = demo.rest_of_line("export KUBECONFIG=").await;
    let path = Path::new(path.trim_matches('"'));
    let kubeconfig = Kubeconfig::read_from(path).unwrap();
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
        .await
        .unwrap();
    let sets = Api::<DaemonSet>::namespaced(Client::try_from(config).unwrap(), DEFAULT_NAMESPACE);

    let repairs = || {
        demo.output()
            .matches(&format!("created  {DAEMON_SET}"))
            .count()
    };
    let before = repairs();
    sets.delete_collection(&Default::default(), &Default::default())
        .await
        .unwrap();
    eventually("one more repair", async || repairs() == before + 1).await;

    assert_eq!(demo.end_with("INT").await.code(), Some(0));
    assert!(!path.parent().unwrap().exists());
    assert!(sets.list(&Default::default()).await.is_err());
}

#[tokio::test]
async fn an_interrupted_check_fails() {
    let mut demo = Process::spawn(&mut fleetwatch(&["demo", "--check"]));
    demo.rest_of_line("Starting etcd").await;
    assert_eq!(demo.end_with("TERM").await.code(), Some(1));
    assert!(demo.output().contains("error: interrupted"));
}
