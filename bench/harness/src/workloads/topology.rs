//! The topology extender's filter and prioritize calls, as kube-scheduler makes them for one pod.

use std::{net::TcpListener, time::Duration};

use anyhow::{Result, ensure};
use fleetwatch_testenv::{ControlPlane, eventually_within};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{bundled, millis_since};
use crate::{
    Options,
    api::Api,
    contender::Contender,
    generate,
    results::{Sheet, percentile},
};

const PODS: usize = 1_000;
/// The fingerprint of a node without pods.
const NO_PODS: &str = "pfp0v001ef46db3751d8e999";

pub async fn run(options: &Options, nodes: usize) -> Result<Sheet> {
    let (plane, pods) = (
        ControlPlane::builder().system_masters().start().await?,
        options.scaled(PODS),
    );
    bundled::install_crds(options, &plane, "topology").await?;
    let names: Vec<_> = (0..nodes)
        .map(|number| format!("worker-{number}"))
        .collect();
    let objects = names
        .iter()
        .enumerate()
        .flat_map(|(number, name)| [generate::node(name), topology(name, number)]);
    Api::of(&plane).create_all(objects).await?;

    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut process = bundled::run(
        options,
        &plane,
        &["topology", &format!("--extender-listen={address}")],
    )?;
    let extender = Api::local(address.port())?;
    let request = |number: usize| {
        json!({"Pod": pod(number), "NodeNames": names})
            .to_string()
            .into_bytes()
    };
    // Every other node has no zone that is large enough.
    let passed = |answer: &[u8]| {
        let answer: Value = serde_json::from_slice(answer).unwrap_or_default();
        answer["NodeNames"]
            .as_array()
            .is_some_and(|passed| passed.len() == nodes.div_ceil(2))
    };
    eventually_within(Duration::from_secs(120), "the extender", async || {
        extender
            .post("/filter", request(0))
            .await
            .is_ok_and(|answer| passed(&answer))
    })
    .await;
    process.usage.idle().await?;

    let mut latencies = Vec::new();
    for number in 0..pods {
        let (filter, prioritize, began) = (request(number), request(number), Instant::now());
        let filtered = extender.post("/filter", filter).await?;
        let scores = extender.post("/prioritize", prioritize).await?;
        latencies.push(millis_since(began));
        ensure!(passed(&filtered), "the filter passed the wrong nodes");
        ensure!(
            serde_json::from_slice::<Vec<Value>>(&scores)?.len() == nodes,
            "some nodes have no score"
        );
    }
    let mut sheet = Sheet::new(format!(
        "The topology extender over {nodes} nodes; {pods} pods"
    ))?;
    for percent in [50, 99] {
        let metric = format!("Filter plus prioritize at p{percent}, ms");
        sheet.record(
            Contender::Fleetwatch,
            &metric,
            percentile(&mut latencies, percent),
        )?;
    }
    Ok(sheet)
}

fn topology(name: &str, number: usize) -> Value {
    let free_cpus = if number.is_multiple_of(2) {
        8 + number % 24
    } else {
        3
    };
    let zones = [0, 1].map(|zone| {
        json!({"name": format!("node-{zone}"), "type": "Node", "resources": [
            {"name": "cpu", "capacity": 32, "allocatable": 32, "available": free_cpus - zone},
            {"name": "memory", "capacity": "64Gi", "allocatable": "64Gi", "available": "48Gi"},
        ]})
    });
    json!({
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": name},
        "zones": zones,
        "attributes": [
            {"name": "topologyManagerPolicy", "value": "single-numa-node"},
            {"name": "topologyManagerScope", "value": "pod"},
            {"name": "nodeTopologyPodsFingerprint", "value": NO_PODS},
        ],
    })
}

fn pod(number: usize) -> Value {
    let amounts = json!({"cpu": (4 + number % 4).to_string(), "memory": "4Gi"});
    let container = json!({"name": "main", "image": "app", "resources": {"requests": amounts, "limits": amounts}});
    json!({
        "metadata": {"name": format!("pod-{number}"), "namespace": "default", "uid": format!("uid-{number}")},
        "spec": {"schedulerName": "topo-aware-scheduler", "containers": [container]},
        "status": {"qosClass": "Guaranteed"},
    })
}
