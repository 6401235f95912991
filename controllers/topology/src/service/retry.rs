//! The controller that makes kube-scheduler try a pod again, by changing an annotation on it.

use std::sync::Arc;

use fleetwatch::{BoxError, Cause, Context, Controller, Object, PerObject, Result, Triggers};
use serde_json::json;

use super::{State, feed::pod_query};
use crate::model::PodFacts;

/// The annotation that changes on an unbound pod when a node that turned it away has room for it.
/// Its value means nothing.
pub const RETRY_ANNOTATION: &str = "topology.fleetwatch.dev/retry";

pub fn controller(state: &Arc<State>) -> Controller<PerObject<PodFacts>> {
    let unbound = pod_query(&state.options).fields("spec.nodeName=");
    let (for_runs, for_source) = (state.clone(), state.clone());
    Controller::per_object_in("topology-retry", unbound, move |pod, cx| {
        annotate(for_runs.clone(), pod, cx)
    })
    .on_home()
    .syncing_source("the topology cache", move |triggers| {
        connect(for_source.clone(), triggers)
    })
}

async fn annotate(state: Arc<State>, pod: Object<PodFacts>, cx: Context) -> Result<()> {
    let Some(retry) = state.ledger.lock().retry(&pod.uid) else {
        return Ok(());
    };
    let value = format!("{}-{retry}", state.started_at_millis);
    match cx
        .patch(
            &pod,
            json!({"metadata": {"annotations": {RETRY_ANNOTATION: value}}}),
        )
        .await
    {
        Err(error) if error.cause() != Cause::Gone => Err(error),
        _ => Ok(()),
    }
}

/// Hands the triggers to the ledger's owner, and holds back the first run until the process is ready.
async fn connect(state: Arc<State>, triggers: Triggers) -> Result<(), BoxError> {
    *state.retries.lock() = Some(triggers);
    state.ready.subscribe().wait_for(|&ready| ready).await?;
    Ok(())
}
