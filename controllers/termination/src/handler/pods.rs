//! The pods of the node, and which of them a drain removes.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use fleetwatch::prelude::*;
use k8s_openapi::{
    api::core::v1::{Pod, Toleration},
    apimachinery::pkg::apis::meta::v1::{OwnerReference, Time},
};
use serde::Deserialize;
use tokio::time::Instant;

/// For this long after a cordon, a scheduler that has not seen it yet may still bind pods to the node.
const LATE_BINDINGS: Duration = Duration::from_secs(30);

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub(super) struct PodState {
    pub metadata: PodMetadata,
    spec: Spec,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodMetadata {
    name: String,
    namespace: String,
    generate_name: Option<String>,
    annotations: BTreeMap<String, String>,
    owner_references: Vec<OwnerReference>,
    /// The end of the grace period, for a pod that is being deleted.
    pub deletion_timestamp: Option<Time>,
    pub deletion_grace_period_seconds: i64,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    termination_grace_period_seconds: Option<i64>,
    tolerations: Vec<Toleration>,
}

impl View for PodState {
    type Kind = Pod;
}

impl PodState {
    /// The server takes a negative period for one second.
    pub fn grace_period(&self) -> Duration {
        Duration::from_secs(
            self.spec
                .termination_grace_period_seconds
                .unwrap_or(30)
                .try_into()
                .unwrap_or(1),
        )
    }

    /// A DaemonSet's pod would come straight back, and a mirror pod only stands for a static one.
    pub fn belongs_to_node(&self) -> bool {
        let is_mirror = self
            .metadata
            .annotations
            .contains_key("kubernetes.io/config.mirror");
        is_mirror
            || self
                .controller()
                .is_some_and(|owner| owner.kind == "DaemonSet")
    }

    fn controller(&self) -> Option<&OwnerReference> {
        self.metadata
            .owner_references
            .iter()
            .find(|owner| owner.controller == Some(true))
    }

    fn tolerates_cordon(&self) -> bool {
        self.spec.tolerations.iter().any(|toleration| {
            let [key, operator, value, effect] = [
                &toleration.key,
                &toleration.operator,
                &toleration.value,
                &toleration.effect,
            ]
            .map(|field| field.as_deref().unwrap_or_default());
            matches!(key, "" | "node.kubernetes.io/unschedulable")
                && matches!(effect, "" | "NoSchedule")
                && (operator == "Exists" || value.is_empty())
        })
    }

    /// What a pod shares with its replacements: its controller, or else the stem of its name.
    fn origin(&self) -> String {
        let PodMetadata {
            namespace,
            generate_name,
            name,
            ..
        } = &self.metadata;
        match self.controller() {
            Some(owner) => owner.uid.clone(),
            None => format!("{namespace}/{}", generate_name.as_ref().unwrap_or(name)),
        }
    }
}

/// The pods that one drain removes: those of its first list, and those that a scheduler bound just too late.
///
/// A pod that tolerates the cordon or names its node comes back after each eviction, so a later one stays.
#[derive(Default)]
pub(super) struct Selection {
    uids: HashSet<String>,
    origins: HashSet<String>,
    /// `None` until the first list.
    cordoned_at: Option<Instant>,
}

impl Selection {
    /// Takes in the node's present pods. `just_cordoned` says that the node was open until now.
    pub fn update(&mut self, pods: &[Object<PodState>], just_cordoned: bool) {
        let is_first = self.cordoned_at.is_none();
        if is_first || just_cordoned {
            self.cordoned_at = Some(Instant::now());
        }
        if self
            .cordoned_at
            .is_some_and(|time| time.elapsed() > LATE_BINDINGS)
        {
            return;
        }
        let is_stray =
            |pod: &PodState| !pod.tolerates_cordon() && !self.origins.contains(&pod.origin());
        let chosen: Vec<_> = pods
            .iter()
            .filter(|pod| is_first || is_stray(pod))
            .collect();
        for pod in chosen {
            self.uids.insert(pod.uid().into());
            self.origins.insert(pod.origin());
        }
    }

    pub fn contains(&self, pod: &Object<PodState>) -> bool {
        self.uids.contains(pod.uid())
    }
}
