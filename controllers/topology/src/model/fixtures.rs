//! Pods and NRTs for unit tests, from amounts written as `cpu=4 memory=1Gi`.
//!
//! A zone's `cpu=2/7/8` has 2 available, 7 allocatable and a capacity of 8.

use std::sync::Arc;

use fleetwatch::ObjectName;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Allocatable, Demand, Fingerprint, Nrt, PodFacts, PodHash};

fn pairs(amounts: &str) -> impl Iterator<Item = (&str, &str)> {
    amounts
        .split_whitespace()
        .map(|pair| pair.split_once('=').unwrap())
}

/// Its limits equal its requests, so one with cpu and memory is Guaranteed.
pub fn container(amounts: &str) -> Value {
    let amounts: Value = pairs(amounts).collect();
    json!({"resources": {"requests": amounts, "limits": amounts}})
}

pub fn sidecar(amounts: &str) -> Value {
    json!({"restartPolicy": "Always", "resources": container(amounts)["resources"]})
}

pub fn facts(pod: Value) -> PodFacts {
    PodFacts::deserialize(pod).unwrap()
}

pub fn demand_with(spec: Value) -> Arc<Demand> {
    facts(json!({"spec": spec})).demand
}

pub fn demand(containers: &[&str]) -> Arc<Demand> {
    demand_with(json!({"containers": containers.iter().copied().map(container).collect::<Value>()}))
}

pub fn allocatable(amounts: &str) -> Allocatable {
    Allocatable::deserialize(json!({"status": {"allocatable": pairs(amounts).collect::<Value>()}}))
        .unwrap()
}

pub fn fingerprint(pods: &str) -> Fingerprint {
    let pods = pods
        .split_whitespace()
        .map(|pod| pod.split_once('/').unwrap());
    Fingerprint::of(
        pods.map(|(namespace, name)| PodHash::of(&ObjectName::namespaced(namespace, name))),
    )
}

/// A node with the `single-numa-node` policy, no costs and no pods.
pub fn nrt(scope: &str, zones: &[&str]) -> Nrt {
    nrt_with("single-numa-node", scope, zones, |_, _| None)
}

pub fn nrt_with(
    policy: &str,
    scope: &str,
    zones: &[&str],
    cost: impl Fn(usize, usize) -> Option<i64>,
) -> Nrt {
    let zone = |(id, amounts): (usize, &&str)| {
        let resource = |(name, stock): (&str, &str)| {
            let stock: Vec<&str> = stock.split('/').collect();
            json!({"name": name, "available": stock[0], "allocatable": stock.get(1), "capacity": stock.get(2)})
        };
        let resources: Value = pairs(amounts).map(resource).collect();
        let costs: Value = (0..zones.len())
            .filter_map(|to| Some(json!({"name": format!("node-{to}"), "value": cost(id, to)?})))
            .collect();
        json!({"name": format!("node-{id}"), "type": "Node", "resources": resources, "costs": costs})
    };
    Nrt::deserialize(json!({
        "zones": zones.iter().enumerate().map(zone).collect::<Value>(),
        "attributes": [
            {"name": "topologyManagerPolicy", "value": policy},
            {"name": "topologyManagerScope", "value": scope},
            {"name": "nodeTopologyPodsFingerprint", "value": fingerprint("").to_string()},
        ],
    }))
    .unwrap()
}
