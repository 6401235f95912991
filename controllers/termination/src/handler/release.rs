//! Undoing the handler's own cordon and condition, and nobody else's.
//!
//! The Node's `managedFields` say who set each. Unlike a note of our own, they also cover an uncordon
//! and a new cordon that happened while no handler was watching.

use std::time::Duration;

use fleetwatch::{
    kube::{Api, api::ListParams},
    prelude::*,
};
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde_json::json;
use tokio::time::timeout;

use super::{
    CONTROLLER,
    node::{ANNOTATION, NodeState, TERMINATING, status_with},
};

/// The raw client has no deadline, and a new notice waits for the run to end.
const READ_DEADLINE: Duration = Duration::from_secs(5);

/// Whether the handler, and nobody else, manages the field that `pointer` names in a set of fields.
fn is_only_ours(metadata: &ObjectMeta, pointer: &str) -> bool {
    let mut managers = Vec::new();
    for entry in metadata.managed_fields.iter().flatten() {
        if entry
            .fields_v1
            .as_ref()
            .is_some_and(|fields| fields.0.pointer(pointer).is_some())
        {
            managers.push(entry.manager.as_deref().unwrap_or_default());
        }
    }
    !managers.is_empty() && managers.into_iter().all(is_handler)
}

/// OpenShift's handler has the same name, but no key hash after it.
fn is_handler(manager: &str) -> bool {
    manager.rsplit_once('-').is_some_and(|(name, hash)| {
        name == CONTROLLER && hash.len() == 24 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}

pub(super) async fn release(
    cx: &Context,
    node: &Object<NodeState>,
    keep_record: bool,
) -> Result<()> {
    let drop_record = node.has_annotation() && !keep_record;
    if !node.is_cordoned() && !node.is_terminating() && !drop_record {
        return Ok(());
    }
    let Some(metadata) = live_metadata(cx, node).await? else {
        return Ok(());
    };
    let condition = format!(r#"/f:status/f:conditions/k:{{"type":"{TERMINATING}"}}/f:status"#);
    let uncordon = node.is_cordoned() && is_only_ours(&metadata, "/f:spec/f:unschedulable");
    let unmark = node.is_terminating() && is_only_ours(&metadata, &condition);

    let mut undone = Vec::new();
    if uncordon {
        // The version keeps this from undoing a cordon that someone has set since the read.
        let version = &metadata.resource_version;
        cx.patch(
            node,
            json!({"metadata": {"resourceVersion": version}, "spec": {"unschedulable": null}}),
        )
        .await?;
        undone.push("its cordon");
    }
    if unmark {
        // An apply that left the condition out would remove the whole list, `Ready` included, if that
        // has no other field manager.
        cx.apply_status(
            node,
            status_with("False", "NoNotice", "No termination notice is in force"),
        )
        .await?;
        undone.push("the condition Terminating");
    }
    if !undone.is_empty() {
        let note = format!(
            "No notice is in force, so the handler has undone {}",
            undone.join(" and ")
        );
        tracing::info!("{note}");
        cx.publish(node, Event::normal("Released", note).action("Release"));
    }
    // The record goes last, since only it says that the node has booted again.
    if drop_record {
        cx.patch(
            node,
            json!({"metadata": {"annotations": {ANNOTATION: null}}}),
        )
        .await?;
    }
    Ok(())
}

/// Reads do not return `managedFields`. This is a list, so that it needs no further right.
async fn live_metadata(cx: &Context, node: &Object<NodeState>) -> Result<Option<ObjectMeta>> {
    let (nodes, name) = (Api::<Node>::all(cx.connection().raw_client()), node.name());
    let only_it = ListParams::default().fields(&format!("metadata.name={name}"));
    let failed =
        |cause: String| Error::other(format!("cannot read who marked Node {name}: {cause}"));
    let found = match timeout(READ_DEADLINE, nodes.list_metadata(&only_it)).await {
        Ok(found) => found.map_err(|error| failed(error.to_string()))?,
        Err(_) => return Err(failed(format!("no answer within {READ_DEADLINE:?}"))),
    };
    Ok(found
        .into_iter()
        .map(|it| it.metadata)
        .find(|it| it.uid.as_deref() == Some(node.uid())))
}
