//! Whether the workloads have rolled out. Reading that is what subscribes to it.

use std::time::Duration;

use fleetwatch::prelude::*;
use k8s_openapi::{
    api::apps::v1::{DaemonSet, Deployment},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use serde::Deserialize;

/// The controllers have to stay up this long, so that a crash soon after the start fails the rollout.
const STAY_AVAILABLE: Duration = Duration::from_secs(3 * 60);

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Rollout<Status> {
    metadata: Lifecycle,
    status: Status,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Lifecycle {
    generation: i64,
    deletion_timestamp: Option<Time>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Replicas {
    observed_generation: i64,
    replicas: i32,
    updated_replicas: i32,
    unavailable_replicas: i32,
    conditions: Vec<Condition>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    last_transition_time: Option<Time>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Scheduled {
    observed_generation: i64,
    desired_number_scheduled: i32,
    updated_number_scheduled: i32,
    number_unavailable: i32,
}

impl View for Rollout<Replicas> {
    type Kind = Deployment;
}

impl View for Rollout<Scheduled> {
    type Kind = DaemonSet;
}

pub(super) async fn of_deployment(cx: &Context, name: &str) -> Result<bool> {
    let Rollout { metadata, status } = &*read::<Replicas>(cx, name).await?;
    let updated = status.observed_generation >= metadata.generation
        && status.updated_replicas == status.replicas
        && status.unavailable_replicas == 0;
    let available = status
        .conditions
        .iter()
        .find(|c| c.r#type == "Available" && c.status == "True");
    Ok(updated
        && available.is_some_and(|available| {
            available
                .last_transition_time
                .as_ref()
                .is_none_or(|since| has_lasted(cx, since, STAY_AVAILABLE))
        }))
}

pub(super) async fn of_daemon_set(cx: &Context, name: &str) -> Result<bool> {
    let Rollout { metadata, status } = &*read::<Scheduled>(cx, name).await?;
    Ok(status.observed_generation >= metadata.generation
        && status.updated_number_scheduled == status.desired_number_scheduled
        && status.number_unavailable == 0)
}

/// Whether `span` has passed since a time. If it has not, the key runs again when it has.
pub(super) fn has_lasted(cx: &Context, since: &Time, span: Duration) -> bool {
    let end = since.0.saturating_add(span).unwrap_or(Timestamp::MAX);
    let left = Timestamp::now().duration_until(end);
    if left.is_positive() {
        cx.requeue_after(left.unsigned_abs());
    }
    !left.is_positive()
}

async fn read<Status>(cx: &Context, name: &str) -> Result<Object<Rollout<Status>>>
where
    Rollout<Status>: View,
{
    let problem = match cx.get::<Rollout<Status>>(name).await? {
        Some(live) if live.metadata.deletion_timestamp.is_none() => return Ok(live),
        Some(_) => "is being deleted",
        None => "has been deleted",
    };
    let kind = Kind::of::<<Rollout<Status> as View>::Kind>();
    Err(Error::other(format!(
        "{kind} {}/{name} {problem}",
        cx.own_namespace()
    )))
}
