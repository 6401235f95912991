//! The components that a policy can ask for, and how their objects are found.

use fleetwatch::{List, Set, StaticKind, prelude::*};
use k8s_openapi::api::apps::v1::DaemonSet;
use serde_json::Value;

use crate::{
    driver::DRIVER_LABEL,
    reconcile::Cx,
    status::Outcome,
    views::{ConfigMapKeys, Policy, Rollout},
};

/// Its value is the component's entry in the status.
pub const STATE_LABEL: &str = "nvidia.network-operator.state";

/// But for the set's, the names are those of network-operator.
pub struct Component {
    /// Its field in the policy's spec.
    pub field: &'static str,
    /// Its entry in `status.appliedStates`.
    pub state: &'static str,
    pub condition: &'static str,
    pub container: &'static str,
    /// The name of its only DaemonSet. The driver has one for each pool.
    pub daemon_set: Option<&'static str>,
    set: &'static str,
}

pub const DRIVER: Component = Component {
    field: "ofedDriver",
    state: "state-OFED",
    condition: "OFEDDriverReady",
    container: "mofed-container",
    daemon_set: None,
    set: "drivers",
};

pub const RDMA_PLUGIN: Component = Component {
    field: "rdmaSharedDevicePlugin",
    state: "state-RDMA-device-plugin",
    condition: "RDMASharedDevicePluginReady",
    container: "rdma-shared-dp",
    daemon_set: Some("rdma-shared-dp-ds"),
    set: "rdma-device-plugin",
};

pub const SRIOV_PLUGIN: Component = Component {
    field: "sriovDevicePlugin",
    state: "state-SRIOV-device-plugin",
    condition: "SRIOVDevicePluginReady",
    container: "kube-sriovdp",
    daemon_set: Some("network-operator-sriov-device-plugin"),
    set: "sriov-device-plugin",
};

impl Component {
    pub fn set<K: StaticKind>(&self, cx: &Cx) -> Set<Value> {
        cx.set_json::<K>(self.set).namespace(cx.own_namespace())
    }

    /// Those that this key made, and those that network-operator made for the policy, by name. A read
    /// sees the run's own writes.
    pub async fn daemon_sets(
        &self,
        cx: &Cx,
        policy: Option<&Object<Policy>>,
    ) -> Result<Vec<Object<Rollout>>> {
        let (made, mut found) = (
            self.candidates(cx).owned().await?,
            self.candidates(cx).await?,
        );
        found.retain(|set| {
            made.iter().any(|made| made.uid() == set.uid())
                || policy.is_some_and(|policy| set.is_controlled_by(policy.uid()))
        });
        Ok(found)
    }

    fn candidates(&self, cx: &Cx) -> List<Rollout> {
        let all = cx.list().namespace(cx.own_namespace());
        match self.daemon_set {
            Some(name) => all.fields(format!("metadata.name={name}")),
            None => all.matching(DRIVER_LABEL),
        }
    }

    /// Whether the garbage collector has taken the policy off one of its DaemonSets.
    pub async fn is_orphaned(&self, cx: &Cx) -> Result<bool> {
        if self.candidates(cx).owned().await?.is_empty() {
            return Ok(false);
        }
        // The cache may show that the policy has gone before it shows that.
        Ok(self
            .candidates(cx)
            .owned()
            .live_untracked()
            .await?
            .iter()
            .any(|set| !set.has_owner()))
    }

    /// Deletes its DaemonSets.
    pub async fn remove(&self, cx: &Cx, policy: Option<&Object<Policy>>) -> Result<Outcome> {
        self.set::<DaemonSet>(cx).clear().await?;
        for leftover in self.daemon_sets(cx, policy).await? {
            cx.delete(&leftover).await?;
        }
        Ok(match self.daemon_sets(cx, policy).await?.first() {
            Some(set) => Outcome::not_ready(format!("{} is being removed", set.name())),
            None => Outcome::ignored(format!("spec.{} is not set", self.field)),
        })
    }
}

/// The sorted keys of a ConfigMap in the pods' namespace, if it exists.
pub async fn config_map_keys(cx: &Cx, name: &str) -> Result<Option<Vec<String>>> {
    let found = cx
        .get::<ConfigMapKeys>(name)
        .namespace(cx.own_namespace())
        .await?;
    Ok(found.map(|config_map| config_map.keys()))
}
