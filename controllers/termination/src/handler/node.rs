//! The handler's own Node, and the marks that a notice puts on it.

use fleetwatch::prelude::*;
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::decision::Record;

pub(super) const TERMINATING: &str = "Terminating";
pub(super) const ANNOTATION: &str = "termination.fleetwatch.dev/notice";

/// A node's marks and its boot. Heartbeats and its other conditions do not change those, so they wake nobody.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub(super) struct NodeState {
    metadata: NodeMetadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct NodeMetadata {
    annotations: Annotations,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Annotations {
    #[serde(rename = "termination.fleetwatch.dev/notice")]
    notice: Option<String>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(rename = "conditions", deserialize_with = "is_terminating")]
    terminating: bool,
    node_info: NodeInfo,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
}

impl View for NodeState {
    type Kind = Node;
}

impl NodeState {
    pub fn is_terminating(&self) -> bool {
        self.status.terminating
    }

    pub fn is_cordoned(&self) -> bool {
        self.spec.unschedulable
    }

    pub fn boot_id(&self) -> &str {
        &self.status.node_info.boot_id
    }

    pub fn has_annotation(&self) -> bool {
        self.metadata.annotations.notice.is_some()
    }

    /// An annotation that does not parse counts as no record.
    pub fn record(&self) -> Option<Record> {
        serde_json::from_str(self.metadata.annotations.notice.as_ref()?).ok()
    }
}

fn is_terminating<'de, D: Deserializer<'de>>(conditions: D) -> Result<bool, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Condition {
        r#type: String,
        status: String,
    }
    let conditions = Vec::<Condition>::deserialize(conditions)?;
    Ok(conditions
        .iter()
        .any(|condition| condition.r#type == TERMINATING && condition.status == "True"))
}

/// Stores the record, with the cordon if one is asked for.
///
/// The server leaves a cordon that is there already with the field manager that set it.
pub(super) async fn record(
    cx: &Context,
    node: &Object<NodeState>,
    record: &Record,
    cordon: bool,
) -> Result<()> {
    let mut patch = json!({"metadata": {"annotations": {ANNOTATION: json!(record).to_string()}}});
    if cordon {
        patch["spec"] = json!({"unschedulable": true});
    }
    cx.patch(node, patch).await.map(drop)
}

/// The server merges conditions by type, so the kubelet's stay as they are.
pub(super) async fn mark(cx: &Context, node: &Object<NodeState>) -> Result<()> {
    if node.is_terminating() {
        return Ok(());
    }
    let message = "The cloud provider has marked this instance for termination";
    cx.apply_status(node, status_with("True", "TerminationRequested", message))
        .await
        .map(drop)
}

/// A status that has only the condition `Terminating`.
pub(super) fn status_with(status: &str, reason: &str, message: &str) -> Value {
    let now = Time(Timestamp::now());
    json!({"conditions": [{
        "type": TERMINATING,
        "status": status,
        "reason": reason,
        "message": message,
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    }]})
}
