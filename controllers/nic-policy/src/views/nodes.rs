//! Views of a node. None has the wait label's value, which follows each driver pod.

use std::collections::BTreeMap;

use fleetwatch::View;
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::Time};
use serde::{Deserialize, Deserializer, de::IgnoredAny};

use crate::{WAIT_LABEL, pools::System};

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Meta<L> {
    labels: L,
    creation_timestamp: Option<Time>,
}

/// What decides a node's pool, and that pool's mounts.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct PoolNode {
    metadata: Meta<PoolLabels>,
    status: Status,
}

#[derive(Default, Deserialize, PartialEq)]
struct PoolLabels {
    #[serde(rename = "feature.node.kubernetes.io/system-os_release.ID")]
    os: Option<String>,
    #[serde(rename = "feature.node.kubernetes.io/system-os_release.VERSION_ID")]
    os_version: Option<String>,
    #[serde(rename = "feature.node.kubernetes.io/kernel-version.full")]
    kernel: Option<String>,
    #[serde(rename = "kubernetes.io/arch")]
    arch: Option<String>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    node_info: NodeInfo,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    container_runtime_version: String,
}

impl PoolNode {
    pub fn system(&self) -> Option<System> {
        let PoolLabels {
            os,
            os_version,
            kernel,
            ..
        } = &self.metadata.labels;
        Some(System {
            os: os.clone()?,
            os_version: os_version.clone()?,
            kernel: kernel.clone()?,
        })
    }

    pub fn arch(&self) -> Option<&str> {
        self.metadata.labels.arch.as_deref()
    }

    pub fn created(&self) -> Option<Time> {
        self.metadata.creation_timestamp.clone()
    }

    pub fn runs_cri_o(&self) -> bool {
        self.status
            .node_info
            .container_runtime_version
            .starts_with("cri-o")
    }
}

/// All labels but the wait label, for a node affinity.
#[derive(Deserialize, PartialEq)]
pub struct NodeLabels {
    metadata: Meta<OtherLabels>,
}

#[derive(Default, PartialEq)]
struct OtherLabels(BTreeMap<String, String>);

impl<'de> Deserialize<'de> for OtherLabels {
    fn deserialize<D: Deserializer<'de>>(labels: D) -> Result<Self, D::Error> {
        let mut labels = BTreeMap::deserialize(labels)?;
        labels.remove(WAIT_LABEL);
        Ok(Self(labels))
    }
}

impl NodeLabels {
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.metadata.labels.0
    }
}

/// Whether a node has a NIC, and whether it has the wait label.
#[derive(Deserialize, PartialEq)]
pub struct WaitingNode {
    metadata: Meta<WaitLabels>,
}

#[derive(Default, Deserialize, PartialEq)]
struct WaitLabels {
    #[serde(rename = "feature.node.kubernetes.io/pci-15b3.present")]
    nic: Option<String>,
    #[serde(rename = "network.nvidia.com/operator.mofed.wait")]
    wait: Option<IgnoredAny>,
}

impl WaitingNode {
    pub fn has_nic(&self) -> bool {
        self.metadata.labels.nic.as_deref() == Some("true")
    }

    pub fn has_wait_label(&self) -> bool {
        self.metadata.labels.wait.is_some()
    }
}

impl View for PoolNode {
    type Kind = Node;
}

impl View for NodeLabels {
    type Kind = Node;
}

impl View for WaitingNode {
    type Kind = Node;
}
