//! Estimating how many replicas a member can schedule, from the pods that it cannot.

use std::time::Duration;

use fleetwatch::{LabelSelector, ObjectName, prelude::*};
use k8s_openapi::{
    api::core::v1::Pod,
    apimachinery::pkg::apis::meta::v1::{self as meta, Time},
};
use serde::Deserialize;
use serde_json::Value;

use crate::reports::Cx;

#[derive(View, PartialEq)]
#[view(kind = Pod)]
struct Scheduling {
    #[view("metadata.deletionTimestamp")]
    deleted: Option<Time>,
    #[view("status.phase")]
    phase: String,
    #[view("status.conditions")]
    conditions: Vec<Condition>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    last_transition_time: Option<Time>,
}

/// `None` unless that is fewer than `wanted`. A pod counts once it has been unschedulable for `seconds`.
pub async fn estimate(
    cx: &Cx,
    workload: &ObjectName,
    selector: &Value,
    wanted: u64,
    seconds: u64,
) -> Result<Option<u64>> {
    // An empty selector would count the pods of every workload.
    let selector = meta::LabelSelector::deserialize(selector)
        .ok()
        .filter(|it| *it != Default::default());
    let (Some(selector), Some(namespace)) = (selector, workload.namespace()) else {
        return Ok(None);
    };
    let pods = cx
        .list::<Scheduling>()
        .namespace(namespace)
        .matching(LabelSelector::try_from(&selector)?)
        .await?;
    let (mut live, mut stuck) = (0, 0);
    for pod in pods
        .iter()
        .filter(|pod| pod.deleted.is_none() && !["Succeeded", "Failed"].contains(&&*pod.phase))
    {
        live += 1;
        let is_refusal = |it: &&Condition| {
            (&*it.r#type, &*it.status, &*it.reason) == ("PodScheduled", "False", "Unschedulable")
        };
        let Some(since) = pod
            .conditions
            .iter()
            .find(is_refusal)
            .and_then(|it| it.last_transition_time.as_ref())
        else {
            continue;
        };
        let waited = cx
            .now()
            .duration_since(since.0)
            .try_into()
            .unwrap_or_default();
        match Duration::from_secs(seconds).saturating_sub(waited) {
            Duration::ZERO => stuck += 1,
            left => cx.requeue_after(left),
        }
    }
    Ok(Some(wanted.max(live) - stuck).filter(|room| *room < wanted))
}
