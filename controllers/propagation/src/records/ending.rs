//! How a record goes, also when no source's key is left to see to that.

use std::{collections::BTreeMap, time::Duration};

use fleetwatch::prelude::*;
use serde_json::{Value, json};

use crate::{
    api::{
        self, member, names,
        outcome::{Status, some_of},
        record::{self, Plan, Record, Removal, Role},
        source::Source,
        type_config::{self, TypeConfig},
    },
    content::followers,
    reports::Cx,
    sources,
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
    if let (None, Some(source)) = (config, &source)
        && sources::remove_condition(source, cx).await?
    {
        return Ok(true);
    }
    let is_in_use = match (config, &source) {
        (Some(_), Some(_)) => true,
        (Some(_), None) => clean_up(record, outcomes, cx).await?,
        (None, _) if record.plan.state.is_abandoned => {
            is_being_released(record, outcomes, cx).await?
        }
        (None, source) => !record.is_deleted && source.as_ref().is_some_and(|it| !it.is_deleted),
    };
    let holds_copies =
        config.is_none() && type_config::runs_once((record.kind.group(), record.kind.name()));
    if is_in_use {
        if holds_copies {
            release_in_removed_members(record, outcomes, cx).await?;
        }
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
    if let Some(config) = config.filter(|_| !record.plan.state.is_abandoned) {
        report_copies_left(record, cx);
        if config.runs_once() && !record.plan.state.is_ending {
            return abandon(record, true, cx).await.map(|()| true);
        }
    }
    if (holds_copies || !record.plan.state.followers.is_empty()) && !record.plan.state.is_abandoned
    {
        abandon(record, holds_copies, cx).await?;
    } else if followers_know(record, cx).await? {
        delete(record, cx).await?;
    }
    Ok(true)
}

/// Goes on with the removals that the source's key began. Returns whether any is unfinished.
async fn clean_up(record: &Object<Record>, outcomes: &Status, cx: &Cx) -> Result<bool> {
    if !record.plan.state.is_ending {
        return Ok(false);
    }
    let plan = with_roles(record, |name, role| match role {
        Role::Leaving(removal) => Some(Role::Leaving(removal.after(outcomes.outcome(name)))),
        _ => Some(role),
    });
    if plan != record.plan {
        store(record, &plan, None, cx).await?;
    }
    let members = cx.derived(member::members).await?;
    let is_left = |(name, role): (&str, Role)| {
        role.is_leaving() && members.get(name).is_some() && !outcomes.is_removed(name, record)
    };
    Ok(plan.members().any(is_left))
}

/// Whether a copy has yet to lose its finalizer. A member that is away or refuses must not hold up an uninstall.
async fn is_being_released(record: &Object<Record>, outcomes: &Status, cx: &Cx) -> Result<bool> {
    let members = match cx.derived(member::members).await {
        Err(error) if error.cause() == Cause::NotServed => return Ok(false),
        members => members?,
    };
    let is_due = |(name, role): (&str, Role)| {
        role == Role::Leaving(Removal::Release)
            && outcomes
                .release_in(name, members.is_ready(name), record)
                .is_some()
    };
    Ok(record.plan.members().any(is_due))
}

/// What the source's key would do for a member that is being removed, which waits until the record no longer names it.
async fn release_in_removed_members(
    record: &Object<Record>,
    outcomes: &Status,
    cx: &Cx,
) -> Result<()> {
    let members = cx.derived(member::members).await?;
    let plan = with_roles(record, |name, role| {
        match members.get(name).filter(|it| it.is_deleted) {
            Some(member) => outcomes.release_in(name, member.is_ready, record),
            None => Some(role),
        }
    });
    if plan.members().eq(record.plan.members()) {
        return Ok(());
    }
    store(
        record,
        &plan,
        Some(plan.spec(&record.kind, &record.source, "")),
        cx,
    )
    .await
}

/// A member for which `change` returns `None` is left out.
fn with_roles(record: &Record, change: impl Fn(&str, Role) -> Option<Role>) -> Plan {
    let roles = record
        .plan
        .members()
        .filter_map(|(name, role)| Some((name.to_owned(), change(name, role)?)));
    Plan {
        roles: roles.collect::<BTreeMap<_, _>>().into(),
        ..record.plan.clone()
    }
}

async fn store(record: &Object<Record>, plan: &Plan, spec: Option<Value>, cx: &Cx) -> Result<()> {
    let all = [plan.annotation_patch(record.has_state)]
        .into_iter()
        .chain(spec.map(|spec| ("/spec".into(), spec)));
    let changes = all.map(|(path, value)| json!({"op": "add", "path": path, "value": value}));
    cx.json_patch(record, changes.collect())
        .if_unchanged()
        .await?;
    cx.requeue_after(Duration::ZERO);
    Ok(())
}

/// The source may have asked in its last moment that they stay, and nothing shows that now.
fn report_copies_left(record: &Object<Record>, cx: &Cx) {
    let members: Vec<_> = record
        .plan
        .members()
        .filter(|(_, role)| !role.is_leaving())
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
    let mut plan = with_roles(record, |_, role| {
        Some(if releases {
            Role::Leaving(Removal::Release)
        } else {
            role
        })
    });
    plan.state.is_abandoned = true;
    plan.state.is_ending |= releases;
    let spec = releases.then(|| plan.spec(&record.kind, &record.source, ""));
    store(record, &plan, spec, cx).await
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
            plan.roles
                .get(member)
                .is_some_and(|role| !role.is_leaving())
                && !plan.state.needed_in.contains(member)
        };
        if !plan.state.is_abandoned && leader.plan.left_behind().any(is_unaware) {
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
