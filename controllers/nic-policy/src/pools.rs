//! Sorts NIC nodes into pools that can share a driver.
//!
//! This takes a step for each node, so it has a key of its own, which no pod and no rollout wakes. It hands
//! the pools to the key that keeps the DaemonSets.

use std::collections::{BTreeMap, HashSet};

use fleetwatch::prelude::*;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::{
    NIC_LABEL, POLICY_NAME, affinity,
    component::DRIVER,
    reconcile::Cx,
    views::{NodeLabels, Policy, PoolNode},
};

pub const ARCH_LABEL: &str = "kubernetes.io/arch";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct System {
    pub os: String,
    pub os_version: String,
    pub kernel: String,
}

/// The NIC nodes that have one system and one architecture.
#[derive(Clone, PartialEq)]
pub struct Pool {
    pub system: System,
    pub arch: String,
    /// Whether the policy's node affinity admits any of them.
    pub admitted: bool,
    pub all_cri_o: bool,
    /// When the first of them registered.
    pub oldest: Option<Time>,
}

pub async fn reconcile(cx: Cx) -> Result<()> {
    let Some(policy) = cx
        .get::<Policy>(POLICY_NAME)
        .await?
        .filter(|policy| policy.wants(&DRIVER))
    else {
        return Ok(());
    };
    let pools = sort(&cx, &policy).await;
    cx.state().post(&policy, pools.clone());
    pools.map(drop)
}

/// Sorted by system and architecture. Taints play no part, since most of them leave a running pod alone.
async fn sort(cx: &Cx, policy: &Policy) -> Result<Vec<Pool>> {
    let nic_nodes = format!("{NIC_LABEL}=true");
    let mut excluded = HashSet::new();
    if let Some(selector) = affinity::required(&policy.spec["nodeAffinity"]) {
        for node in cx.list::<NodeLabels>().matching(&nic_nodes).await? {
            if !affinity::admits(&selector, node.name(), node.labels()) {
                excluded.insert(node.name().to_owned());
            }
        }
    }

    let mut pools = BTreeMap::new();
    for node in cx.list::<PoolNode>().matching(&nic_nodes).await? {
        let (Some(system), Some(arch)) = (node.system(), node.arch()) else {
            continue;
        };
        let pool = pools
            .entry((system.clone(), arch.to_owned()))
            .or_insert_with(|| Pool {
                system,
                arch: arch.into(),
                admitted: false,
                all_cri_o: true,
                oldest: node.created(),
            });
        pool.admitted |= !excluded.contains(node.name());
        pool.all_cri_o &= node.runs_cri_o();
        pool.oldest = node.created().min(pool.oldest.take());
    }
    Ok(pools.into_values().collect())
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn pool(os: &str, os_version: &str, kernel: &str, arch: &str) -> Pool {
        let system = System {
            os: os.into(),
            os_version: os_version.into(),
            kernel: kernel.into(),
        };
        Pool {
            system,
            arch: arch.into(),
            admitted: true,
            all_cri_o: false,
            oldest: None,
        }
    }
}
