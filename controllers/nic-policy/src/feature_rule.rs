//! The rule that has Node Feature Discovery label NIC nodes. By itself it labels no network device.

use fleetwatch::prelude::*;
use serde_json::json;

use crate::{NIC_LABEL, reconcile::Cx, views::Policy};

pub const GROUP: &str = "nfd.k8s-sigs.io";
/// Not the name in network-operator's chart, whose rule goes when that is uninstalled.
pub const NAME: &str = "fleetwatch-nvidia-nics";

const MELLANOX: &str = "15b3";
const ETHERNET: &str = "0200";
const INFINIBAND: &str = "0207";

/// The garbage collector deletes the rule with the policy.
pub async fn apply(cx: &Cx, policy: &Object<Policy>) -> Result<()> {
    let device = json!({
        "feature": "pci.device",
        "matchExpressions": {
            "vendor": {"op": "In", "value": [MELLANOX]},
            "class": {"op": "In", "value": [ETHERNET, INFINIBAND]},
        },
    });
    let rule =
        json!({"name": "NVIDIA NICs", "labels": {NIC_LABEL: "true"}, "matchFeatures": [device]});
    let body = json!({"metadata": {"name": NAME}, "spec": {"rules": [rule]}});
    let kind = Kind::new(format!("{GROUP}/v1alpha1"), "NodeFeatureRule");
    cx.apply_dynamic(&kind, &body)
        .owner(policy)
        .dedicated()
        .await
        .map(drop)
}
