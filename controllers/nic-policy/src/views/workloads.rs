//! Views of pods, DaemonSets and ConfigMaps.

use std::collections::BTreeMap;

use fleetwatch::View;
use k8s_openapi::{
    api::{
        apps::v1::DaemonSet,
        core::v1::{ConfigMap, Pod},
    },
    apimachinery::pkg::apis::meta::v1::{OwnerReference, Time},
};
use serde::{Deserialize, de::IgnoredAny};

use crate::{component::DRIVER, driver::OWNER, pools::ARCH_LABEL};

/// Where a driver pod is, whose it is, and which of its containers are ready.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct DriverPod {
    metadata: PodMeta,
    spec: Placement,
    status: Containers,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct PodMeta {
    labels: OwnerLabel,
    deletion_timestamp: Option<Time>,
}

#[derive(Default, Deserialize, PartialEq)]
struct OwnerLabel {
    #[serde(rename = "ds-owner")]
    owner: Option<String>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct Placement {
    node_name: Option<String>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Containers {
    container_statuses: Vec<Readiness>,
}

#[derive(Deserialize, PartialEq)]
struct Readiness {
    name: String,
    ready: bool,
}

impl DriverPod {
    pub fn node(&self) -> Option<&str> {
        self.spec.node_name.as_deref()
    }

    pub fn belongs_to_policy(&self) -> bool {
        self.metadata.labels.owner.as_deref() == Some(OWNER)
    }

    /// A pod that is being deleted unloads its driver before its status says so.
    pub fn is_ready(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && self
                .status
                .container_statuses
                .iter()
                .any(|it| it.name == DRIVER.container && it.ready)
    }
}

/// Whose a DaemonSet is, which nodes it selects, and how far it has got.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Rollout {
    metadata: SetMeta,
    spec: SetSpec,
    pub status: PodCounts,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct SetMeta {
    generation: i64,
    deletion_timestamp: Option<Time>,
    owner_references: Vec<OwnerReference>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct SetSpec {
    template: Template,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Template {
    spec: Selection,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Selection {
    node_selector: BTreeMap<String, String>,
    containers: Vec<Image>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Image {
    image: String,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct PodCounts {
    pub observed_generation: i64,
    pub desired_number_scheduled: i32,
    pub updated_number_scheduled: i32,
    pub number_available: i32,
    /// Pods that go on running on a node that would get no new one, as under a `NoSchedule` taint.
    pub number_misscheduled: i32,
}

impl Rollout {
    pub fn is_controlled_by(&self, uid: &str) -> bool {
        self.metadata
            .owner_references
            .iter()
            .any(|owner| owner.controller == Some(true) && owner.uid == uid)
    }

    /// Whether its drivers are for this architecture: by its selector, or else by the tag of its image.
    pub fn is_for(&self, arch: &str) -> bool {
        let has_tag = |it: &Image| {
            it.image
                .strip_suffix(arch)
                .is_some_and(|rest| rest.ends_with('-'))
        };
        match self.arch() {
            Some(selected) => selected == arch,
            None => self.spec.template.spec.containers.iter().any(has_tag),
        }
    }

    pub fn has_owner(&self) -> bool {
        !self.metadata.owner_references.is_empty()
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn is_observed(&self) -> bool {
        self.status.observed_generation >= self.metadata.generation
    }

    pub fn has_pods(&self) -> bool {
        self.status.desired_number_scheduled > 0 || self.status.number_misscheduled > 0
    }

    /// The architecture that it selects.
    pub fn arch(&self) -> Option<&String> {
        self.spec.template.spec.node_selector.get(ARCH_LABEL)
    }
}

/// The names of a ConfigMap's files.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigMapKeys {
    data: BTreeMap<String, IgnoredAny>,
    binary_data: BTreeMap<String, IgnoredAny>,
}

impl ConfigMapKeys {
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<_> = self
            .data
            .keys()
            .chain(self.binary_data.keys())
            .cloned()
            .collect();
        keys.sort();
        keys
    }
}

impl View for DriverPod {
    type Kind = Pod;
}

impl View for Rollout {
    type Kind = DaemonSet;
}

impl View for ConfigMapKeys {
    type Kind = ConfigMap;
}
