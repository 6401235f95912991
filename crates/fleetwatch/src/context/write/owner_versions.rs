//! Moving owner references to another version of their owner.
//!
//! The garbage collector looks an owner up in the version that the reference names. Once that is not served, it keeps the
//! child for ever. An apply writes the reference anew, but nothing else would.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::json;

use super::{
    executor::{Executor, unless_gone},
    plan::{desired::Lifecycle, ownership::was_made_by, precondition::guarded, same_object},
};
use crate::{
    Cause, Kind, Result,
    client::Verb,
    context::run_context::RunContext,
    object::{KEY_LABEL, Record},
    util::log_limit::log_limited,
};

/// Whether the reference is to this kind in another version.
pub(super) fn is_outdated(reference: &OwnerReference, owner: &Kind) -> bool {
    reference.kind == owner.name()
        && reference.api_version != owner.api_version()
        && reference
            .api_version
            .split_once('/')
            .is_some_and(|(group, _)| group == owner.group())
}

/// Has the child's references to a kind name that version of it. Returns whether any did not.
pub(super) async fn move_references(
    executor: Executor<'_>,
    child: Arc<Record>,
    owner: &Kind,
) -> Result<bool> {
    let object = child.reference();
    let plan = |live: Option<&Record>| {
        let live = same_object(live, &child)?;
        let (mut references, mut moved) = (Lifecycle::of(live)?.owner_references, false);
        for reference in references.iter_mut().filter(|it| is_outdated(it, owner)) {
            (reference.api_version, moved) = (owner.api_version().into(), true);
        }
        let body = guarded(json!({"metadata": {"ownerReferences": references}}), live);
        Ok(moved.then(|| executor.author().request(Verb::Patch, &object).body(&body)))
    };
    let receipt = unless_gone(executor.converge(&object, Some(child.clone()), plan).await)?;
    Ok(receipt.is_some_and(|receipt| receipt.changed()))
}

/// Notes an object that the run has read, if the key made it for another version of its object.
pub(crate) fn note_child(run_cx: &RunContext, child: &Arc<Record>) {
    let run = &run_cx.run;
    let Some(owner) = run.primary.get().filter(|owner| {
        !owner.origin.kind.is_built_in() && owner.origin.cluster == child.origin.cluster
    }) else {
        return;
    };
    let is_marked = child
        .labels()
        .and_then(|labels| labels.get(KEY_LABEL))
        .is_some_and(|key| key == run.names().key_hash);
    let names_owner =
        |it: &OwnerReference| it.uid == owner.uid() && is_outdated(it, &owner.origin.kind);
    if is_marked
        && Lifecycle::of(child).is_ok_and(|child| child.owner_references.iter().any(names_owner))
        && was_made_by(run.names(), child)
    {
        run.with_state(|run_state| {
            run_state
                .outdated_children
                .push((run_cx.cluster.clone(), child.clone()))
        });
    }
}

/// At the end of a run, moves the references of the children that it has noted and has not written since.
pub(crate) async fn follow_owner(run_cx: &RunContext) -> Result<()> {
    let run = &run_cx.run;
    let noted = run.with_state(|run_state| {
        let mut noted = std::mem::take(&mut run_state.outdated_children);
        noted.retain(|(_, child)| {
            run_state
                .writes
                .iter()
                .all(|it| it.verb != "apply" || it.object != child.reference())
        });
        noted
    });
    for (cluster, child) in noted.unwrap_or_default() {
        let (Some(owner), run_cx) = (run.primary.get(), run_cx.on(cluster)) else {
            break;
        };
        match Box::pin(move_references(
            Executor::of(&run_cx),
            child,
            &owner.origin.kind,
        ))
        .await
        {
            // The run itself has done its work, and a retry would not help.
            Err(error) if error.cause() == Cause::Forbidden => {
                let problem = format!(
                    "a child will outlive its owner once the owner's former version is not served: {error}"
                );
                log_limited!(run.runtime.env.log, WARN, &run.controller, &error, problem);
            }
            outcome => drop(outcome?),
        }
    }
    Ok(())
}
