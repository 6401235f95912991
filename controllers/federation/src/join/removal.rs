//! Undoes a join when its FederatedCluster is deleted.

use std::time::{Duration, Instant};

use fleetwatch::prelude::*;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{Cx, FINALIZER, Joiner, TOKEN_KEY, connect, credentials, footprint, views::Candidate};
use crate::api;

/// KubeAdmiral puts this finalizer on every FederatedCluster.
const CASCADING_DELETE: &str = "kubeadmiral.io/cascading-delete";
const FORGET_FAILURE_AFTER: Duration = Duration::from_secs(3600);

impl Joiner {
    /// Counted from the first failure, since other finalizers or downtime may have come before any attempt.
    fn removal_time_left(&self, uid: &str, now: Instant) -> Duration {
        let (timeout, mut failing) = (
            self.options.cluster_removal_timeout,
            self.failing_since.lock(),
        );
        let since = *failing.entry(uid.into()).or_insert(now);
        failing.retain(|_, since| now - *since < timeout.saturating_add(FORGET_FAILURE_AFTER));
        timeout.saturating_sub(now - since)
    }
}

pub async fn remove(cluster: Object<Candidate>, cx: Cx) -> Result<Cleanup> {
    // Whoever holds another finalizer may still need the member.
    let finalizers = &cluster.metadata.finalizers;
    if finalizers
        .iter()
        .any(|finalizer| finalizer != FINALIZER && finalizer != CASCADING_DELETE)
    {
        return Ok(Cleanup::Pending);
    }
    if finalizers
        .iter()
        .any(|finalizer| finalizer == CASCADING_DELETE)
        && !end_cascade(&cluster, &cx).await?
    {
        return Ok(Cleanup::Pending);
    }
    if !cluster.status.own.join_performed {
        return Ok(Cleanup::Done);
    }
    let Err(error) = cx.without_worker(clean_up(&cluster, &cx)).await else {
        return Ok(Cleanup::Done);
    };
    let timeout = cx.state().options.cluster_removal_timeout;
    let time_left = cx.state().removal_time_left(cluster.uid(), Instant::now());
    if !time_left.is_zero() {
        cx.requeue_after(time_left);
        return Err(error);
    }
    let note = format!(
        "Namespace {} may be left in the member after {timeout:?}: {error}",
        cx.own_namespace()
    );
    tracing::warn!(member = %cluster.name(), "{note}");
    cx.publish(
        &cluster,
        Event::warning("CleanupAbandoned", note).action("Remove"),
    );
    Ok(Cleanup::Done)
}

/// KubeAdmiral's sync controller may be gone for good. Returns whether its finalizer has been removed.
///
/// That controller would remove it at once too, unless the annotation asks it to empty the member first. Where this
/// process writes to members, it is given time in any case, to take its finalizers off what stays there.
async fn end_cascade(cluster: &Object<Candidate>, cx: &Cx) -> Result<bool> {
    let timeout = cx.state().options.cluster_removal_timeout;
    let is_joined = api::is_joined(&cluster.status.own.conditions);
    let is_asked_for = is_joined && cluster.metadata.annotations.cascading_delete.is_some();
    let is_awaited = is_asked_for || (is_joined && cx.state().options.grants_writes);
    if is_awaited && let Some(since) = &cluster.metadata.deletion_timestamp {
        let time_left = api::remaining(timeout, since, Timestamp::now());
        if !time_left.is_zero() {
            cx.requeue_after(time_left);
            return Ok(false);
        }
    }
    // No finalizer can be added to an object that is being deleted, so this list loses none.
    let removed = cx
        .patch(cluster, json!({"metadata": {"finalizers": [FINALIZER]}}))
        .await?;
    if is_awaited && removed.changed() {
        let note = match is_asked_for {
            true => format!(
                "Managed objects may be left in the member: nothing deleted them within {timeout:?}"
            ),
            false => format!(
                "Jobs and Pods in the member may keep their finalizers: nothing removed them within {timeout:?}"
            ),
        };
        tracing::warn!(member = %cluster.name(), "{note}");
        cx.publish(
            cluster,
            Event::warning("CascadingDeleteAbandoned", note).action("Remove"),
        );
    }
    Ok(true)
}

async fn clean_up(cluster: &Object<Candidate>, cx: &Cx) -> Result<()> {
    let secret = credentials(cluster, cx).await?;
    if secret.data.contains_key(TOKEN_KEY) {
        cx.patch(&secret, json!({"data": {TOKEN_KEY: null}}))
            .await?;
    }
    footprint::delete(&connect(cluster, &secret.data, cx).await?, cluster).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;

    #[test]
    fn a_removal_gets_its_whole_time_from_its_first_failure() {
        let (joiner, first) = (Joiner::new(Options::default()), Instant::now());
        let left = |uid, seconds| {
            joiner
                .removal_time_left(uid, first + Duration::from_secs(seconds))
                .as_secs()
        };
        assert_eq!(
            [left("a", 0), left("a", 100), left("b", 100), left("a", 130)],
            [120, 20, 120, 0]
        );
    }
}
