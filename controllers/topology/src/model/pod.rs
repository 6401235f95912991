//! The view of a pod.

use std::sync::Arc;

use fleetwatch::{ObjectName, View};
use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    Demand,
    demand::{Quantities, WireContainer, WireResources},
    or_default,
};

/// All that placement needs to know of a pod. Probes and restarts do not change it.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "WirePod")]
pub struct PodFacts {
    pub name: ObjectName,
    pub uid: Arc<str>,
    pub scheduler: Box<str>,
    pub node: Option<Box<str>>,
    pub phase: Phase,
    /// When the kubelet took it on, in a form that sorts by time.
    pub start_time: Option<Box<str>>,
    pub terminating: bool,
    pub priority: i32,
    /// Its `preemptionPolicy` lets it take the place of pods of lower priority.
    pub may_preempt: bool,
    /// The node on which a scheduler has preempted pods for it.
    pub nominated: Option<Box<str>>,
    /// A scheduler has tried it and found no node.
    pub unschedulable: bool,
    pub demand: Arc<Demand>,
}

impl View for PodFacts {
    type Kind = Pod;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// No kubelet is known to have admitted it.
    Pending,
    /// Still `Pending` in its status, but the kubelet has admitted it and set its resources aside.
    Starting,
    Running,
    Finished,
    Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a Pod")]
struct WirePod {
    metadata: WireMetadata,
    spec: WireSpec,
    #[serde(deserialize_with = "or_default")]
    status: WireStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireMetadata {
    name: String,
    namespace: String,
    uid: String,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSpec {
    scheduler_name: String,
    node_name: Option<Box<str>>,
    priority: Option<i32>,
    preemption_policy: Option<String>,
    #[serde(deserialize_with = "or_default")]
    resources: WireResources,
    #[serde(deserialize_with = "or_default")]
    init_containers: Vec<WireContainer>,
    #[serde(deserialize_with = "or_default")]
    containers: Vec<WireContainer>,
    #[serde(deserialize_with = "or_default")]
    overhead: Quantities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireStatus {
    phase: String,
    qos_class: String,
    start_time: Option<Box<str>>,
    nominated_node_name: Option<Box<str>>,
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<WireCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireCondition {
    r#type: String,
    reason: Option<String>,
}

impl TryFrom<WirePod> for PodFacts {
    type Error = String;

    fn try_from(
        WirePod {
            metadata,
            spec,
            status,
        }: WirePod,
    ) -> Result<Self, String> {
        let demand = Demand::new(
            &status.qos_class,
            &spec.init_containers,
            &spec.containers,
            &spec.resources,
            &spec.overhead,
        )?;
        let unschedulable = status.conditions.iter().any(|condition| {
            condition.r#type == "PodScheduled"
                && condition.reason.as_deref() == Some("Unschedulable")
        });
        Ok(Self {
            name: ObjectName::namespaced(&metadata.namespace, &metadata.name),
            uid: metadata.uid.into(),
            scheduler: spec.scheduler_name.into(),
            node: spec.node_name.filter(|node| !node.is_empty()),
            phase: match status.phase.as_str() {
                "Pending" if status.start_time.is_some() => Phase::Starting,
                "" | "Pending" => Phase::Pending,
                "Running" => Phase::Running,
                "Succeeded" | "Failed" => Phase::Finished,
                _ => Phase::Unknown,
            },
            start_time: status.start_time,
            terminating: metadata.deletion_timestamp.is_some(),
            priority: spec.priority.unwrap_or(0),
            may_preempt: spec.preemption_policy.as_deref() != Some("Never"),
            // A scheduler may also nominate a pod that it is about to bind, without any preemption.
            nominated: status
                .nominated_node_name
                .filter(|node| unschedulable && !node.is_empty()),
            unschedulable,
            demand: Arc::new(demand),
        })
    }
}
