//! Binding a pod, and settling a reservation whose Binding got no clear answer.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use fleetwatch::{Cause, Context, Handle, Informer, Object, ObjectName, Result};
use futures::StreamExt;

use super::{NAME, State, protocol::BindCall};
use crate::{ledger::Outcome, model::PodFacts};

const SETTLE_PERIOD: Duration = Duration::from_millis(500);
const CONCURRENT_READS: usize = 16;

/// The error is the text for kube-scheduler. This must not be dropped before the process ends, or the
/// reservation would stay for good.
pub async fn bind(
    state: &State,
    cx: &Context,
    pods: &Informer<PodFacts>,
    call: &BindCall,
) -> Result<(), String> {
    let (name, node) = (
        ObjectName::namespaced(&call.pod_namespace, &call.pod_name),
        call.node.as_str(),
    );
    let pod = match pods.get(&name) {
        Ok(Some(pod)) if pod.uid() == call.pod_uid => pod,
        _ => match read(cx, &name).await.map_err(|error| error.to_string())? {
            Some(pod) if pod.uid() == call.pod_uid => pod,
            Some(pod) => {
                return Err(format!(
                    "pod {name} has UID {}, not {}",
                    pod.uid(),
                    call.pod_uid
                ));
            }
            None => return Err(format!("pod {name} does not exist")),
        },
    };
    match pod.node.as_deref() {
        Some(bound) if bound == node => return Ok(()),
        Some(bound) => return Err(format!("pod {name} is already on node {bound}")),
        None => {}
    }
    state
        .update(|ledger| ledger.begin_bind(&pod, node, Instant::now()))
        .map_err(|why| why.message())?;
    let sent = cx.bind(&pod, node).await;
    let outcome = match &sent {
        Ok(()) => Outcome::Bound,
        Err(error) => match read(cx, &name).await {
            Ok(Some(now)) if now.uid == pod.uid && now.node.as_deref() == Some(node) => {
                Outcome::Bound
            }
            _ if error.may_have_committed() => Outcome::Unknown,
            // The pod is on some node, which may be this one.
            Err(_) if error.cause() == Cause::Conflict => Outcome::Unknown,
            _ => Outcome::Refused,
        },
    };
    state.update(|ledger| ledger.finish_bind(&pod.uid, node, outcome, Instant::now()));
    match sent {
        Err(error) if outcome != Outcome::Bound => {
            tracing::warn!(pod = %name, node, ?outcome, "{error}");
            Err(error.to_string())
        }
        _ => Ok(()),
    }
}

pub async fn keep_settling(state: &State, handle: &Handle) -> Infallible {
    loop {
        tokio::time::sleep(SETTLE_PERIOD).await;
        let inquiries = state.update(|ledger| {
            ledger.expire(Instant::now());
            ledger.inquiries(Instant::now())
        });
        let settled = futures::stream::iter(inquiries).for_each_concurrent(
            CONCURRENT_READS,
            |inquiry| async move {
                match read(&handle.context(NAME), &inquiry.pod).await {
                    Ok(found) => state
                        .update(|ledger| ledger.settle(&inquiry, found.as_deref(), Instant::now())),
                    Err(error) => {
                        tracing::debug!(pod = %inquiry.pod, "its reservation stays: {error}")
                    }
                }
            },
        );
        settled.await;
    }
}

async fn read(cx: &Context, pod: &ObjectName) -> Result<Option<Object<PodFacts>>> {
    cx.get(pod.name())
        .namespace(pod.namespace())
        .live_untracked()
        .await
}
