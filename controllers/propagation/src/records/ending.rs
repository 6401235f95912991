//! How a record goes, also when no source's key is left to see to that.

use std::time::Duration;

use fleetwatch::prelude::*;
use serde_json::json;

use crate::{
    api::{
        self, member, names,
        outcome::{Status, some_of},
        record::{self, Record, Removal, Role},
        source::Source,
        type_config::{self, TypeConfig},
    },
    content::followers,
    reports::Cx,
};

/// Lets go of a record that no source's key will finish: its source has gone, or one of the two is being deleted while
/// the kind is not federated. The copies stay, unless their removal had begun. Returns whether it is such a record.
pub(super) async fn release_if_abandoned(
    record: &Object<Record>,
    config: Option<&TypeConfig>,
    outcomes: &Status,
    cx: &Cx,
) -> Result<bool> {
    let read = || cx.get_dynamic::<Source>(&record.kind, record.source.name());
    let source = match read().await {
        Ok(None) => read().live_untracked().await?,
        Err(error) if error.cause() == Cause::NotServed => None,
        found => found?,
    };
    let is_in_use = match (config, &source) {
        (Some(_), Some(_)) => true,
        (Some(_), None) => is_cleaning_up(record, outcomes, cx).await?,
        (None, source) => !record.is_deleted && source.as_ref().is_some_and(|it| !it.is_deleted),
    };
    if is_in_use {
        return Ok(false);
    }
    if let Some(source) = &source {
        let note = "No FederatedTypeConfig names its kind, so its copies stay in the members";
        cx.publish(
            source,
            Event::warning("CopiesLeft", note).action("Propagate"),
        );
        api::set_finalizer(
            cx,
            source,
            &source.finalizers,
            names::SOURCE_FINALIZER,
            false,
        )
        .await?;
    }
    if let Some(config) =
        config.filter(|_| !record.plan.state.is_abandoned && !record.plan.state.is_ending)
    {
        report_copies_left(record, cx);
        if config.runs_once() {
            return abandon(record, true, cx).await.map(|()| true);
        }
    }
    if !record.plan.state.followers.is_empty() && !record.plan.state.is_abandoned {
        abandon(record, false, cx).await?;
    } else if followers_know(record, cx).await? {
        delete(record, cx).await?;
    }
    Ok(true)
}

async fn is_cleaning_up(record: &Record, outcomes: &Status, cx: &Cx) -> Result<bool> {
    let members = cx.derived(member::members).await?;
    let is_left =
        |(name, _): (&str, Role)| members.get(name).is_some() && !outcomes.is_removed(name, record);
    Ok(record.plan.state.is_ending && record.plan.members().any(is_left))
}

/// The source may have asked in its last moment that they stay, and nothing shows that now.
fn report_copies_left(record: &Object<Record>, cx: &Cx) {
    let members: Vec<_> = record
        .plan
        .members()
        .map(|(name, _)| name.to_owned())
        .collect();
    if !members.is_empty() {
        let (kind, name) = (record.kind.name(), record.source.name());
        let members = some_of(members.into_iter(), ", ");
        let note =
            format!("{kind} {name} went without its finalizer, so its copies stay in {members}");
        tracing::warn!("{note}");
        cx.publish(
            record,
            Event::warning("CopiesLeft", note).action("Propagate"),
        );
    }
}

/// Tells the followers that the copies stay. With `releases`, the copies then lose their finalizers.
async fn abandon(record: &Object<Record>, releases: bool, cx: &Cx) -> Result<()> {
    let (mut plan, mut changes) = (record.plan.clone(), Vec::new());
    plan.state.is_abandoned = true;
    if releases {
        let leaving = record
            .plan
            .members()
            .map(|(name, _)| (name.to_owned(), Role::Leaving(Removal::Release)));
        plan.roles = leaving.collect::<std::collections::BTreeMap<_, _>>().into();
        plan.state.is_ending = true;
        changes.push(json!({"op": "add", "path": "/spec", "value": plan.spec(&record.kind, &record.source, "")}));
    }
    let (path, value) = plan.annotation_patch(record.has_state);
    changes.push(json!({"op": "add", "path": path, "value": value}));
    cx.json_patch(record, changes.into()).if_unchanged().await?;
    cx.requeue_after(Duration::ZERO);
    Ok(())
}

/// Whether each follower has noted the members in which this leader leaves a copy behind. Until then the leader's
/// record has to say so, or they would be deleted from under pods that run on.
pub async fn followers_know(leader: &Record, cx: &Cx) -> Result<bool> {
    if leader.plan.left_behind().next().is_none() {
        return Ok(true);
    }
    let kinds = cx.derived(type_config::kinds).await?;
    let is_leader =
        |it: &record::Leader| it.kind == leader.kind.name() && it.name == leader.source.name();
    let all = leader
        .plan
        .state
        .followers
        .iter()
        .filter_map(|it| followers::parse(it));
    for (kind, name) in all
        .filter(|(kind, _)| kinds.find(kind).is_some())
        .collect::<Vec<_>>()
    {
        let follower = record::of_source(cx, &kind, &api::beside(&leader.source, name)).await?;
        let Some(Record { plan, .. }) = follower
            .as_deref()
            .filter(|it| it.plan.follows.iter().any(is_leader))
        else {
            continue;
        };
        let is_unaware = |member: &str| {
            plan.roles.get(member).is_some() && !plan.state.needed_in.contains(member)
        };
        if !plan.state.is_abandoned
            && !plan.state.is_ending
            && leader.plan.left_behind().any(is_unaware)
        {
            return Ok(false);
        }
    }
    Ok(true)
}

pub async fn delete(record: &Object<Record>, cx: &Cx) -> Result<()> {
    api::set_finalizer(
        cx,
        record,
        &record.finalizers,
        names::RECORD_FINALIZER,
        false,
    )
    .await?;
    cx.delete(record).await.map(drop)
}
