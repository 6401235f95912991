//! The names that the bundled controllers leave in clusters. `docs/stored-formats.md` lists them.

use std::collections::BTreeSet;

use fleetwatch_testenv::ControlPlane;
use serde_json::{Value, json};

use crate::{
    crds,
    process::{Process, fleetwatch},
    usage::stdout,
};

/// A controller's name is part of its field managers and of its sets' labels.
#[tokio::test]
async fn the_names_of_the_controllers_and_of_the_lease_never_change() {
    let plane = ControlPlane::shared().await;
    let namespace = plane.namespace("stored").await;
    // Another holds the Lease, so that these controllers leave the shared cluster alone.
    let spec = json!({"holderIdentity": "another", "leaseDurationSeconds": 3600});
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
    plane
        .create(
            &leases,
            json!({"metadata": {"name": "fleetwatch"}, "spec": spec}),
        )
        .await;
    let mut command = fleetwatch(&[
        "run",
        "nic-policy",
        "termination",
        "topology",
        "federation",
        "propagation",
        "--leader-elect",
    ]);
    command.args([
        "--platform=GCP",
        "--image=unused",
        "--publish-service=unused",
        "--pod-ip=192.0.2.1",
    ]);
    command.args([
        "--listen=127.0.0.1:0",
        "--extender-listen=127.0.0.1:0",
        "-n",
        &namespace,
    ]);
    let process = Process::spawn(command.env("KUBECONFIG", plane.kubeconfig_path()));
    assert_eq!(process.rest_of_line("standing by leader=").await, "another");

    let metrics =
        crate::process::http(&process.rest_of_line(" listen=").await, "GET /metrics", "").await;
    let series = metrics
        .lines()
        .filter_map(|line| line.strip_prefix("controller_runtime_active_workers{controller=\""));
    let names: BTreeSet<_> = series.filter_map(|rest| rest.split('"').next()).collect();
    let expected = "federation-join federation-status nic-policy nic-policy-ignored nic-policy-pools nic-policy-wait-label propagation propagation-cluster propagation-cluster-overrides propagation-cluster-policies propagation-cluster-records propagation-kinds propagation-members propagation-overrides propagation-policies propagation-records propagation-type-configs termination topology-retry topology-route";
    assert_eq!(names, expected.split(' ').collect());
}

#[test]
fn labels_and_annotations_never_change() {
    assert_eq!(
        fleetwatch_nic_policy::WAIT_LABEL,
        "network.nvidia.com/operator.mofed.wait"
    );
    assert_eq!(
        fleetwatch_topology::RETRY_ANNOTATION,
        "topology.fleetwatch.dev/retry"
    );
}

/// The server refuses to change the selector of a Deployment.
#[tokio::test]
async fn the_selector_of_the_deployment_never_changes() {
    let printed: Vec<Value> =
        serde_saphyr::from_multiple(&stdout(&mut fleetwatch(&["manifests", "nic-policy"])).await)
            .unwrap();
    let deployment = printed
        .iter()
        .find(|object| object["kind"] == "Deployment")
        .unwrap();
    let labels = json!({"app.kubernetes.io/name": "fleetwatch", "app.kubernetes.io/instance": "fleetwatch-nic-policy"});
    assert_eq!(
        deployment["spec"]["selector"],
        json!({"matchLabels": labels})
    );
}

#[tokio::test]
async fn no_crd_loses_its_stored_version() {
    let printed: Vec<Value> = serde_saphyr::from_multiple(&crds::printed(&[]).await).unwrap();
    let stored = |crd: &Value| {
        let version = crd["spec"]["versions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|version| version["storage"] == true);
        [&crd["metadata"]["name"], &version.unwrap()["name"]]
            .map(|part| part.as_str().unwrap())
            .join("/")
    };
    let expected = [
        "clustercollectedstatuses.core.kubeadmiral.io/v1alpha1",
        "clusterfederatedobjects.core.kubeadmiral.io/v1alpha1",
        "clusteroverridepolicies.core.kubeadmiral.io/v1alpha1",
        "clusterpropagationpolicies.core.kubeadmiral.io/v1alpha1",
        "collectedstatuses.core.kubeadmiral.io/v1alpha1",
        "federatedclusters.core.kubeadmiral.io/v1alpha1",
        "federatedobjects.core.kubeadmiral.io/v1alpha1",
        "overridepolicies.core.kubeadmiral.io/v1alpha1",
        "propagationpolicies.core.kubeadmiral.io/v1alpha1",
        "federatedtypeconfigs.core.kubeadmiral.io/v1alpha1",
        "nicclusterpolicies.mellanox.com/v1alpha1",
        "noderesourcetopologies.topology.node.k8s.io/v1alpha2",
    ];
    assert_eq!(
        printed.iter().map(stored).collect::<BTreeSet<_>>(),
        expected.map(String::from).into()
    );
}
