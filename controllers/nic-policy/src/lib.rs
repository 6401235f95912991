//! Runs the OFED driver and the device plugins on nodes with an NVIDIA NIC, and tells other workloads when
//! they may use the driver.
//!
//! It works on the `NicClusterPolicy` of Mellanox/network-operator. Nothing is polled. The work is split
//! over keys so that a pod's change costs the same in a cluster of any size: one key for each node keeps
//! the wait label, one sorts the nodes into pools, and one keeps the DaemonSets and the status.

mod affinity;
mod component;
mod device_plugin;
mod driver;
mod feature_rule;
mod pod;
mod policy;
mod pool_store;
mod pools;
mod reconcile;
mod status;
mod unsupported;
mod views;
mod wait_label;

use std::{sync::Arc, time::Duration};

use fleetwatch::{Grant, prelude::*};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

/// The name of the one policy that acts.
pub const POLICY_NAME: &str = "nic-cluster-policy";

/// The usual namespace of the drivers. They go in the manager's own namespace, whatever that is.
pub const DEFAULT_NAMESPACE: &str = "nvidia-network-operator";

/// Node Feature Discovery sets this label to `true` on a node with a NIC, some time after it registers.
pub const NIC_LABEL: &str = "feature.node.kubernetes.io/pci-15b3.present";

/// The node label that is `false` when the driver may be used.
pub const WAIT_LABEL: &str = "network.nvidia.com/operator.mofed.wait";

/// network-operator writes under the name of its program.
const UPSTREAM_FIELD_MANAGER: &str = "manager";

/// Adds the controllers to a manager.
pub fn install(manager: Manager) -> Result<Manager> {
    let store = Arc::new(pool_store::PoolStore::default());
    let (for_reader, for_writer) = (store.clone(), store.clone());
    let pools = Controller::per_cluster("nic-policy-pools", pools::reconcile)
        .syncing_source("store", move |triggers| {
            for_writer.clone().serve_writer(triggers)
        });
    // The policy may be absent, so the key is the cluster. With one key, frequent retries cost little,
    // and drivers follow soon after a missing namespace is created.
    let policy = Controller::per_cluster("nic-policy", reconcile::reconcile)
        .syncing_source("the key for node pools", move |triggers| {
            for_reader.clone().serve_reader(triggers)
        })
        .take_over_from(UPSTREAM_FIELD_MANAGER)
        .backoff(Duration::from_millis(50), Duration::from_secs(10));
    let others = Query::all().fields(format!("metadata.name!={POLICY_NAME}"));
    Ok(manager
        .add_with_state(policy, store.clone())
        .add_with_state(pools, store)
        .add(Controller::per_object(
            "nic-policy-wait-label",
            wait_label::reconcile,
        ))
        .add(Controller::per_object_in(
            "nic-policy-ignored",
            others,
            reconcile::ignore,
        )))
}

/// The CRD of `NicClusterPolicy`.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![policy::NicClusterPolicy::crd()]
}

/// The rights that it needs, with its drivers in `namespace`.
pub fn rights(namespace: &str) -> Vec<Grant> {
    let manage = ["list", "watch", "create", "patch", "delete"];
    vec![
        Grant::new("mellanox.com", &["nicclusterpolicies"], &["list", "watch"]),
        Grant::new("mellanox.com", &["nicclusterpolicies/status"], &["patch"]),
        // To take over the status that network-operator wrote.
        Grant::new("mellanox.com", &["nicclusterpolicies"], &["patch"]).named(&[POLICY_NAME]),
        // For owner references, on servers that enforce permissions on them.
        Grant::new(
            "mellanox.com",
            &["nicclusterpolicies/finalizers"],
            &["update"],
        )
        .named(&[POLICY_NAME]),
        Grant::new("", &["nodes"], &["list", "watch", "patch"]),
        Grant::new("", &["pods"], &["list", "watch"]),
        Grant::new("apps", &["daemonsets"], &manage).in_namespace(namespace),
        Grant::new("", &["serviceaccounts", "configmaps"], &manage).in_namespace(namespace),
        Grant::new(
            feature_rule::GROUP,
            &["nodefeaturerules"],
            &["list", "watch", "create", "patch"],
        )
        .named(&[feature_rule::NAME]),
    ]
}
