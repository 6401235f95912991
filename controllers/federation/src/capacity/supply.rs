//! The view of a node: whether it counts, and what it offers.

use std::collections::BTreeMap;

use fleetwatch::{LabelSelector, View};
use k8s_openapi::api::core::v1::Node;
use serde::Deserialize;

use super::Amounts;

/// Taints that take a node out of service, where others keep it for certain pods.
const OUT_OF_SERVICE: [&str; 5] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupt",
    "karpenter.sh/unregistered",
];

#[derive(Debug, PartialEq, Deserialize)]
#[serde(from = "Parts")]
pub struct Supply {
    labels: BTreeMap<String, String>,
    in_service: bool,
    /// Whether only pods with a toleration get there.
    pub tainted: bool,
    pub allocatable: Amounts,
}

impl View for Supply {
    type Kind = Node;
}

impl Supply {
    pub fn counts(&self, filters: &[LabelSelector]) -> bool {
        let filtered =
            !self.labels.is_empty() && filters.iter().any(|filter| filter.matches(&self.labels));
        self.in_service && !filtered
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parts {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Meta {
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: String,
    effect: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    allocatable: Amounts,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
}

impl From<Parts> for Supply {
    fn from(
        Parts {
            metadata,
            mut spec,
            mut status,
        }: Parts,
    ) -> Self {
        spec.taints
            .retain(|taint| matches!(taint.effect.as_str(), "NoSchedule" | "NoExecute"));
        let out_of_service = |taint: &Taint| {
            OUT_OF_SERVICE
                .iter()
                .any(|start| taint.key.starts_with(start))
        };
        let unready = status
            .conditions
            .iter()
            .any(|it| it.type_ == "Ready" && it.status != "True");
        let in_service = !(spec.unschedulable || unready || spec.taints.iter().any(out_of_service));
        let tainted = !spec.taints.is_empty();
        // Pods that ask for a node's devices tolerate its taints. The others cannot reach its CPUs.
        status.allocatable.retain(|name, _| {
            if tainted {
                is_extended(name)
            } else {
                name != "pods"
            }
        });
        Self {
            labels: metadata.labels,
            in_service,
            tainted,
            allocatable: status.allocatable,
        }
    }
}

fn is_extended(resource: &str) -> bool {
    resource.contains('/') && !resource.contains("kubernetes.io/")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_node_counts_unless_it_is_cordoned_out_of_service_unready_or_filtered() {
        let filters = ["!real".parse().unwrap()];
        let counts = |node: Value| {
            serde_json::from_value::<Supply>(node)
                .unwrap()
                .counts(&filters)
        };
        let tainted = |effect: &str| {
            counts(
                json!({"spec": {"taints": [{"key": "node.kubernetes.io/disk-pressure", "effect": effect}]}}),
            )
        };
        let ready =
            |is: &str| counts(json!({"status": {"conditions": [{"type": "Ready", "status": is}]}}));

        assert!(counts(json!({})), "neither labels nor a Ready condition");
        assert!(!counts(json!({"spec": {"unschedulable": true}})));
        assert_eq!(
            ["NoSchedule", "NoExecute", "PreferNoSchedule"].map(tainted),
            [false, false, true]
        );
        assert_eq!(
            ["True", "False", "Unknown"].map(ready),
            [true, false, false]
        );
        assert!(counts(json!({"metadata": {"labels": {"real": "yes"}}})));
        assert!(!counts(json!({"metadata": {"labels": {"other": "yes"}}})));
    }

    #[test]
    fn a_tainted_node_offers_only_extended_resources() {
        let offered = |effect: &str| {
            let allocatable =
                json!({"cpu": "1", "hugepages-2Mi": "2Mi", "nvidia.com/gpu": "8", "pods": "110"});
            let spec = json!({"taints": [{"key": "sku", "effect": effect}]});
            let node =
                Supply::deserialize(json!({"spec": spec, "status": {"allocatable": allocatable}}))
                    .unwrap();
            assert!(node.counts(&[]));
            Vec::from_iter(node.allocatable.into_keys())
        };
        assert_eq!(offered("NoSchedule"), ["nvidia.com/gpu"]);
        assert_eq!(
            offered("PreferNoSchedule"),
            ["cpu", "hugepages-2Mi", "nvidia.com/gpu"]
        );
    }
}
