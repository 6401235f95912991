//! What a driver pod's change costs the `fleetwatch` binary's nic-policy controller, at two sizes of cluster.

use anyhow::Result;
use fleetwatch_testenv::{ControlPlane, Rollout, eventually};
use serde_json::{Value, json};

use super::bundled;
use crate::{
    Options,
    api::{Api, text},
    contender::Contender,
    generate,
    results::Sheet,
};

const NAMESPACE: &str = "nvidia-network-operator";
const POLICIES: &str = "/apis/mellanox.com/v1alpha1/nicclusterpolicies";
const WAIT_LABEL: &str = "network.nvidia.com/operator.mofed.wait";
const CONTAINER: &str = "mofed-container";
const CHANGES: u32 = 40;

pub async fn run(options: &Options, most_nodes: usize) -> Result<Sheet> {
    let plane = ControlPlane::start().await?;
    let (api, kubelet) = (Api::of(&plane), plane.kubelet());
    bundled::install_crds(options, &plane, "nic-policy").await?;
    api.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}))
        .await?;
    let driver = json!({"repository": "registry.example", "image": "driver", "version": "1"});
    api.create(json!({
        "apiVersion": "mellanox.com/v1alpha1", "kind": "NicClusterPolicy",
        "metadata": {"name": "nic-cluster-policy"}, "spec": {"ofedDriver": driver},
    }))
    .await?;

    let mut sheet = Sheet::new(format!(
        "The NIC policy controller; {CHANGES} changes of a driver pod"
    ))?;
    let mut present = 0;
    for nodes in [most_nodes / 10, most_nodes] {
        api.create_all((present..nodes).map(node)).await?;
        api.create_all((present..nodes).map(driver_pod)).await?;
        for number in present..nodes {
            // The server taints each new node as not ready.
            api.patch(
                &format!("/api/v1/nodes/worker-{number}"),
                &json!({"spec": {"taints": null}}),
            )
            .await?;
        }
        present = nodes;
        let mut process = bundled::run(options, &plane, &["nic-policy"])?;
        let sets = format!("/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets");
        let set = eventually("the DaemonSet", async || plane.list(&sets).await.pop()).await;
        let set = text(&set["metadata"]["name"]);
        process.usage.idle().await?;
        let (mut labels, mut states) = (
            api.watch("/api/v1/nodes").await?,
            api.watch(POLICIES).await?,
        );

        // As in a cluster, the DaemonSet's status follows the pod's.
        let (before, all) = (process.usage.cpu()?, u32::try_from(nodes)?);
        for change in 0..CHANGES {
            let ready = change % 2 == 1;
            kubelet
                .set_container_ready(NAMESPACE, "driver-0", CONTAINER, ready)
                .await;
            labels
                .until(&format!(r#""{WAIT_LABEL}":"{}""#, !ready))
                .await?;
            let rollout = Rollout::complete(all).ready(all - u32::from(!ready));
            kubelet
                .set_daemon_set_rollout(NAMESPACE, set, rollout)
                .await;
            states
                .until(if ready {
                    "AllComponentsReady"
                } else {
                    "ComponentsNotReady"
                })
                .await?;
        }
        process.usage.idle().await?;
        let each = (process.usage.cpu()? - before) / CHANGES;
        let metric = format!("CPU per change at {nodes} nodes, ms");
        sheet.record(Contender::Fleetwatch, &metric, each.as_secs_f64() * 1e3)?;
    }
    Ok(sheet)
}

fn node(number: usize) -> Value {
    let mut node = generate::node(&format!("worker-{number}"));
    node["metadata"]["labels"] = json!({
        "feature.node.kubernetes.io/pci-15b3.present": "true",
        "feature.node.kubernetes.io/system-os_release.ID": "ubuntu",
        "feature.node.kubernetes.io/system-os_release.VERSION_ID": "22.04",
        "feature.node.kubernetes.io/kernel-version.full": "5.15.0-78-generic",
        "kubernetes.io/arch": "amd64",
        WAIT_LABEL: "false",
    });
    node
}

fn driver_pod(number: usize) -> Value {
    let labels = json!({"nvidia.com/ofed-driver": "", "ds-owner": "NicClusterPolicy"});
    let status = json!({"name": CONTAINER, "ready": true, "image": "driver", "imageID": "", "restartCount": 0});
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"namespace": NAMESPACE, "name": format!("driver-{number}"), "labels": labels},
        "spec": {"nodeName": format!("worker-{number}"), "containers": [{"name": CONTAINER, "image": "driver"}]},
        "status": {"phase": "Running", "containerStatuses": [status]},
    })
}
