//! The node label that keeps device plugins waiting until the driver may be used.

use fleetwatch::{Index, prelude::*};
use serde_json::json;

use crate::{
    POLICY_NAME, WAIT_LABEL, affinity,
    driver::DRIVER_LABEL,
    views::{DriverPod, DriverWish, NodeLabels, WaitingNode},
};

static BY_NODE: Index<DriverPod> =
    Index::new(|pod| pod.node().into_iter().map(String::from).collect());

/// A patch that would change nothing is not sent.
pub async fn reconcile(node: Object<WaitingNode>, cx: Context) -> Result<()> {
    let wish = cx
        .get::<DriverWish>(POLICY_NAME)
        .await?
        .filter(|policy| policy.wants_driver());
    // Dedicated, so that the cluster's other pods are neither sent nor cached. All nodes share that watch.
    let pods = cx
        .list::<DriverPod>()
        .matching([(DRIVER_LABEL, "")])
        .dedicated();
    let pods = pods.indexed(&BY_NODE, node.name()).await?;

    let waits = match &wish {
        Some(_) if !pods.is_empty() => Some(!are_ready(pods.iter().map(|pod| &**pod))),
        // A leftover pod is about to unload its driver.
        None if !pods.is_empty() => Some(true),
        _ if !node.has_nic() => None,
        None => Some(false),
        // Nothing selects a node without the label.
        Some(wish) if !node.has_wait_label() || is_excluded(&cx, wish, node.name()).await? => {
            return Ok(());
        }
        Some(_) => Some(true),
    };
    if waits.is_none() && !node.has_wait_label() {
        return Ok(());
    }
    let value = waits.map(|waits| waits.to_string());
    match cx
        .patch(&node, json!({"metadata": {"labels": {WAIT_LABEL: value}}}))
        .await
    {
        Err(error) if error.cause() != Cause::Gone => Err(error),
        _ => Ok(()),
    }
}

/// Such a node may have a driver of its own.
async fn is_excluded(cx: &Context, wish: &DriverWish, name: &str) -> Result<bool> {
    let Some(selector) = affinity::required(wish.node_affinity()) else {
        return Ok(false);
    };
    let node = cx.get::<NodeLabels>(name).await?;
    Ok(node.is_some_and(|node| !affinity::admits(&selector, name, node.labels())))
}

/// Whether all of a node's driver pods that count are ready. An unready one may reload the driver.
fn are_ready<'a>(pods: impl Iterator<Item = &'a DriverPod> + Clone) -> bool {
    let only_the_policys = pods.clone().any(DriverPod::belongs_to_policy);
    pods.filter(|pod| !only_the_policys || pod.belongs_to_policy())
        .all(DriverPod::is_ready)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn pod(owner: Option<&str>, containers: &[(&str, bool)]) -> DriverPod {
        let statuses: Vec<Value> = containers
            .iter()
            .map(|(name, ready)| json!({"name": name, "ready": ready}))
            .collect();
        serde_json::from_value(json!({
            "metadata": {"labels": {"ds-owner": owner}},
            "status": {"containerStatuses": statuses, "conditions": [{"type": "Ready", "status": "True"}]},
        }))
        .unwrap()
    }

    const OURS: Option<&str> = Some("NicClusterPolicy");
    const READY: &[(&str, bool)] = &[("mofed-container", true)];

    #[test]
    fn only_the_driver_container_decides_readiness() {
        let ready = |containers| are_ready([pod(OURS, containers)].iter());
        assert!(ready(&[("sidecar", false), ("mofed-container", true)]));
        assert!(!ready(&[("sidecar", true), ("mofed-container", false)]));
        assert!(!ready(&[]));
    }

    #[test]
    fn other_owners_pods_count_only_while_the_policy_has_none_on_the_node() {
        let pods = [pod(Some("NicNodePolicy"), &[]), pod(OURS, READY)];
        assert!(are_ready(pods.iter()) && !are_ready(pods[..1].iter()));
    }

    #[test]
    fn an_unready_pod_outweighs_a_ready_one_in_either_order() {
        let pods = [pod(OURS, READY), pod(OURS, &[])];
        assert!(!are_ready(pods.iter()) && !are_ready(pods.iter().rev()));
    }
}
