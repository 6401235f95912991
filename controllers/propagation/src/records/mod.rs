//! One key for each record, which publishes the members' reports in its status. Under shards, each replica
//! publishes those of its own members.

pub mod collected;
mod ending;

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use fleetwatch::prelude::*;
use serde_json::json;
use tokio::time::Instant;

pub use self::ending::{delete, followers_know};
use crate::{
    api::{
        self, member,
        outcome::{Condition, Entry, Outcome, Outcomes, PROPAGATED, Status, describe, some_of},
        record::{Problem, Record, Role},
        source::Head,
        type_config,
    },
    reports::{self, Cx, Report, pause_for},
};

/// How long the status waits for the last member, so that the usual change costs one write of it.
const PATIENCE: Duration = Duration::from_secs(15);

pub async fn reconcile(record: Object<Record>, cx: Cx) -> Result<()> {
    let Some(stored) = api::get::<Outcomes, _>(&cx, record.kind(), &record.object_name()).await?
    else {
        return Ok(());
    };
    if stored.resource_version() != record.resource_version() {
        cx.requeue_after(Duration::ZERO);
        return Ok(());
    }
    let kinds = cx.derived(type_config::kinds).await?;
    let config = kinds.find(&record.kind);
    if (record.is_deleted || record.owner_uid.is_none() || config.is_none())
        && ending::release_if_abandoned(&record, config, &stored.status, &cx).await?
    {
        return Ok(());
    }
    let members = cx.derived(member::members).await?;
    if !record.has_state {
        return Ok(());
    }
    let is_anothers = |name: &str| cx.is_sharded() && cx.state().is_anothers(&record, name);
    let (mut reports, has_news) = cx.state().with(&record, |memory| {
        // A report may be of a later state of the record than this run has.
        memory.reports.retain(|(name, it)| {
            record.plan.roles.get(name.as_str()).is_some()
                || it.summary.generation > record.generation
        });
        (memory.reports.clone(), std::mem::take(&mut memory.has_news))
    });
    reports.retain(|(name, _)| !is_anothers(name.as_str()));
    if let Some(config) = config.filter(|config| has_news && collected::has_summaries(config)) {
        cx.state()
            .wake(&config.source_type.to_kind(), record.source.clone());
    }
    let mut is_waiting = false;
    let entry = |(name, role): (&str, Role)| {
        let report =
            reports::find(&reports, name).filter(|it| it.summary.generation == record.generation);
        let is_ready = members.is_ready(name);
        is_waiting |= report.is_none() && is_ready && !is_anothers(name);
        entry_of(
            (name, role),
            report,
            stored.status.entry(name),
            is_ready || is_anothers(name),
        )
    };
    let clusters: Box<[_]> = record.plan.members().map(entry).collect();
    let problem = match config {
        Some(_) => problem_of(&record, &clusters),
        None => Some(Problem::new(
            "KindNotFederated",
            "No FederatedTypeConfig names its kind, so its copies stay as they are",
        )),
    };
    // Its entries would all be old ones, and pass for the result of this generation.
    if problem.is_none()
        && !clusters.is_empty()
        && clusters.iter().all(|it| is_anothers(&it.cluster))
    {
        return Ok(());
    }
    let since = cx.state().with(&record, |memory| {
        memory.waiting_since = memory
            .waiting_since
            .or(Some(Instant::now()))
            .filter(|_| is_waiting);
        memory.waiting_since.filter(|_| problem.is_none())
    });
    if let Some(left) = since
        .map(|since| PATIENCE.saturating_sub(since.elapsed()))
        .filter(|left| !left.is_zero())
    {
        cx.requeue_after(left);
    } else {
        let is_synced = !is_waiting && problem.is_none();
        let status = Status {
            synced_generation: if is_synced {
                record.generation
            } else {
                stored.status.synced_generation
            },
            conditions: [condition(
                &record,
                &clusters,
                problem.clone(),
                &stored.status,
                &cx,
            )]
            .into(),
            clusters,
        };
        if publish(&stored, status, &cx).await?
            && let Some(Problem { reason, message }) = problem
        {
            let source = cx
                .get_dynamic::<Head>(&record.kind, record.source.name())
                .untracked()
                .await;
            source.ok().flatten().inspect(|source| {
                cx.publish(source, Event::warning(reason, message).action("Propagate"))
            });
        }
        if let Some(config) = config {
            collected::publish(&record, config, &reports, &members, &cx).await?;
        }
        // The status of a large fleet would otherwise be written whole for each few members that catch up.
        cx.state().with(&record, |memory| {
            memory.waiting_since = is_waiting.then(Instant::now)
        });
    }
    pause_for(record.plan.roles.iter().len(), &cx).await;
    Ok(())
}

fn entry_of(
    (name, role): (&str, Role),
    report: Option<&Report>,
    stored: Option<&Entry>,
    is_ready: bool,
) -> Entry {
    let plain = |status| Entry {
        cluster: name.into(),
        status,
        ..Entry::default()
    };
    let is_removal = |it: &Entry| {
        matches!(
            it.status,
            Outcome::WaitingForRemoval
                | Outcome::Removed
                | Outcome::Ended
                | Outcome::Adopted
                | Outcome::DeletionFailed
        )
    };
    match report.and_then(|report| Some((report.outcome?, report))) {
        Some((Outcome::Removed, report)) => Entry {
            last_observed_generation: Some(report.summary.generation),
            ..plain(Outcome::Removed)
        },
        _ if !is_ready => plain(Outcome::ClusterNotReady),
        Some((status, report)) => Entry {
            last_observed_generation: match report.failing_since {
                Some(_) => Some(report.summary.generation),
                None => report.copy_generation,
            },
            message: report.message.to_string(),
            ..plain(status)
        },
        None => {
            let still_holds = stored.filter(|it| {
                it.status == Outcome::ClusterNotReady || is_removal(it) == role.is_leaving()
            });
            let waiting = if role.is_leaving() {
                Outcome::WaitingForRemoval
            } else {
                Outcome::PendingCreate
            };
            still_holds.cloned().unwrap_or_else(|| plain(waiting))
        }
    }
}

/// What is wrong, and needs more than time.
pub fn problem_of(record: &Record, clusters: &[Entry]) -> Option<Problem> {
    let failures: Vec<_> = clusters
        .iter()
        .filter(|entry| entry.status.is_failure())
        .collect();
    let in_members =
        || (!failures.is_empty()).then(|| Problem::new("CheckClusters", describe(&failures)));
    record
        .plan
        .state
        .problem
        .as_deref()
        .cloned()
        .or_else(in_members)
}

fn condition(
    record: &Record,
    clusters: &[Entry],
    problem: Option<Problem>,
    stored: &Status,
    cx: &Cx,
) -> Condition {
    let state = &record.plan.state;
    let place = |(name, role): (&str, Role)| match role {
        Role::Scheduled(Some(replicas)) => format!("{name} ({replicas})"),
        Role::Replaced(_) => format!("{name} (replaced)"),
        Role::Retained => format!("{name} (retained)"),
        _ => name.into(),
    };
    let staying: Vec<_> = record
        .plan
        .roles
        .iter()
        .filter(|(_, role)| !role.is_leaving())
        .collect();
    let places = if staying.is_empty() {
        "no member".into()
    } else {
        some_of(staying.into_iter().map(place), ", ")
    };
    let pending: Vec<_> = clusters
        .iter()
        .filter(|entry| {
            !matches!(
                entry.status,
                Outcome::Ok | Outcome::Removed | Outcome::Ended
            )
        })
        .collect();
    let leaders = || {
        let all = record.plan.follows.iter();
        some_of(
            all.map(|leader| format!("{} {}", leader.kind, leader.name)),
            ", ",
        )
    };
    let Problem { reason, message } = problem.unwrap_or_else(|| match state.policies.first() {
        _ if state.is_dry_run => Problem::new("DryRun", format!("Would go to {places}")),
        _ if state.is_ending && record.plan.members().any(|(_, role)| role == Role::Follows) => {
            Problem::new(
                "Deleting",
                format!("Being deleted; it stays while it is used by {}", leaders()),
            )
        }
        _ if state.is_ending => {
            Problem::new("Deleting", format!("Being deleted; {}", describe(&pending)))
        }
        _ if !pending.is_empty() => Problem::new("CheckClusters", describe(&pending)),
        Some(policy) if policy.kind.ends_with(api::policy::KIND) => {
            Problem::new("", format!("In {places}, by {policy}"))
        }
        _ if record.plan.follows.is_empty() => Problem::new("", format!("In {places}")),
        _ => Problem::new("", format!("In {places}, following {}", leaders())),
    });
    let status = if reason.is_empty() { "True" } else { "False" };
    let unchanged = stored
        .conditions
        .iter()
        .find(|it| it.r#type == PROPAGATED && it.status == status);
    let since = unchanged
        .and_then(|it| it.last_transition_time.clone())
        .unwrap_or_else(|| api::now(cx));
    Condition {
        r#type: PROPAGATED.into(),
        status: status.into(),
        reason,
        message,
        last_transition_time: Some(since),
    }
}

/// Returns whether the condition has changed.
async fn publish(stored: &Object<Outcomes>, mut status: Status, cx: &Cx) -> Result<bool> {
    if stored.status == status || stored.status == status.clone().without_messages() {
        return Ok(false);
    }
    loop {
        let lacks_messages = cx.state().lacks_messages.load(Relaxed);
        if lacks_messages {
            status = status.without_messages();
        }
        match cx
            .patch(stored, json!({"status": status}))
            .subresource("status")
            .if_unchanged()
            .await
        {
            Err(error)
                if !lacks_messages
                    && error.cause() == Cause::Invalid
                    && error.to_string().contains("unknown field") =>
            {
                cx.state().lacks_messages.store(true, Relaxed);
            }
            written => return written.map(|_| stored.status.conditions != status.conditions),
        }
    }
}
