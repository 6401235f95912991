//! Removing the node's pods before the machine goes down.

use std::time::Duration;

use fleetwatch::prelude::*;
use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::timeout;

use super::{
    RETRY,
    countdown::{Countdown, SHORTEST_GRACE},
    pods::{PodState, Selection},
};
use crate::errors::all_of;

/// An admission webhook that hangs on one pod must not use up the notice of the others.
const EVICTION_DEADLINE: Duration = Duration::from_secs(5);

pub(super) struct Drain<'a> {
    pub cx: &'a Context,
    pub countdown: &'a Countdown,
    /// Whether a pod that cannot be evicted is deleted in the end.
    pub may_delete: bool,
    /// The notice, for Events.
    pub cause: &'a str,
}

impl Drain<'_> {
    pub async fn run(
        &self,
        node: &str,
        selection: &Mutex<Selection>,
        just_cordoned: bool,
    ) -> Result<()> {
        let on_node = format!("spec.nodeName={node}");
        let (mut pods, mut outcomes) = (Vec::new(), Vec::new());
        for pod in self
            .cx
            .list::<PodState>()
            .fields(on_node)
            .dedicated()
            .each()
            .await?
        {
            match pod {
                Ok(pod) if pod.belongs_to_node() => {}
                Ok(pod) => pods.push(pod),
                Err(error) => outcomes.push(Err(error)),
            }
        }
        {
            let mut selection = selection.lock();
            selection.update(&pods, just_cordoned);
            pods.retain(|pod| selection.contains(pod) || pod.metadata.deletion_timestamp.is_some());
        }
        outcomes.extend(join_all(pods.iter().map(|pod| self.remove(pod))).await);
        all_of(outcomes)
    }

    async fn remove(&self, pod: &Object<PodState>) -> Result<()> {
        if let Some(end) = &pod.metadata.deletion_timestamp {
            return self.cut_short(pod, end.0).await;
        }
        let (cx, cause) = (self.cx, self.cause);
        let grace_period = || {
            self.countdown
                .grace_period(pod.grace_period(), Timestamp::now())
        };
        let grace = grace_period();
        let Err(refusal) = self.evict(pod, grace).await else {
            let note = format!("{cause}. The pod has {} s to stop", grace.as_secs());
            cx.publish(
                pod,
                Event::normal("EvictedBeforeTermination", note).action("Evict"),
            );
            return Ok(());
        };
        if self.may_delete
            && self
                .countdown
                .is_urgent(pod.grace_period(), Timestamp::now())
        {
            // The pod is lost either way, and like this it gets its signal.
            cx.delete(pod).grace_period(grace_period()).await?;
            tracing::warn!("{refusal}; deleted it, since the machine is about to go down");
            let note =
                format!("{cause}. The pod was deleted, since it could not be evicted: {refusal}");
            cx.publish(
                pod,
                Event::warning("DeletedBeforeTermination", note).action("Delete"),
            );
            return Ok(());
        }
        if refusal.cause() != Cause::DisruptionBudget {
            return Err(refusal);
        }
        // Watching the budgets would take the right to read them in every namespace.
        tracing::info!("{refusal}; trying again");
        cx.requeue_after(RETRY);
        Ok(())
    }

    /// Ends a deletion that would outlast the machine. The server counts a shorter grace period from the
    /// start of the deletion, so this waits for the last moment. No budget guards such a pod.
    async fn cut_short(&self, pod: &Object<PodState>, end: Timestamp) -> Result<()> {
        if pod.metadata.deletion_grace_period_seconds.unsigned_abs() <= SHORTEST_GRACE.as_secs() {
            return Ok(());
        }
        match self.countdown.until_cut(end, Timestamp::now()) {
            Some(Duration::ZERO) => return self.evict(pod, SHORTEST_GRACE).await,
            Some(wait) => self.cx.requeue_after(wait),
            None => {}
        }
        Ok(())
    }

    async fn evict(&self, pod: &Object<PodState>, grace: Duration) -> Result<()> {
        let options =
            json!({"gracePeriodSeconds": grace.as_secs(), "preconditions": {"uid": pod.uid()}});
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "deleteOptions": options});
        match timeout(EVICTION_DEADLINE, self.cx.post(pod, "eviction", eviction)).await {
            Ok(Err(error)) if error.cause() != Cause::Gone => Err(error),
            Ok(_) => Ok(()),
            Err(_) => Err(Error::other(format!(
                "cannot evict Pod {}: no answer within {EVICTION_DEADLINE:?}",
                pod.object_name()
            ))),
        }
    }
}
