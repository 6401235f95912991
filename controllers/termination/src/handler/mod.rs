//! The node handler: a task that polls for notices, and a controller that acts on them.

mod clouds;
mod countdown;
mod decision;
mod drain;
mod metadata;
mod node;
mod notice;
mod pods;
mod poll;
mod release;

use std::time::Duration;

use fleetwatch::{Triggers, prelude::*};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use self::metadata::MetadataService;
use self::{
    clouds::Item,
    countdown::{Countdown, between},
    decision::{Active, Decision, Facts, Record, Verdict},
    drain::Drain,
    node::NodeState,
    notice::Reading,
    pods::Selection,
};
use crate::{
    Options,
    errors::all_of,
    settings::{OnNotice, Settings},
};

const CONTROLLER: &str = "termination-handler";
/// A notice may give only 30 seconds, so retries do not back off.
const RETRY: Duration = Duration::from_secs(1);

struct Handler {
    node: String,
    settings: Settings,
    readings: watch::Receiver<Vec<Reading>>,
    /// The notice that `selection` was made for.
    draining_for: Mutex<Option<Record>>,
    selection: Mutex<Selection>,
    /// The notes of the last run's Events about the cloud, so that a retry does not repeat them.
    reported: Mutex<Vec<String>>,
}

/// Adds the node handler, as the controller `termination-handler`. It watches its own Node and, while
/// it drains, that node's pods.
///
/// It fails unless the flags name a node and a cloud that sends notices.
pub fn install_handler(manager: Manager, options: Options) -> Result<Manager> {
    let missing = |flag: &str| Error::terminal(format!("termination-handler needs {flag}"));
    let platform = options
        .platform
        .ok_or_else(|| missing("--platform: AWS, GCP or Azure"))?;
    let cloud = platform.cloud().map_err(Error::terminal)?;
    let node = options.node_name.ok_or_else(|| missing("--node-name"))?;
    let (settings, period) = (
        options.handler.clone(),
        options.handler.poll_interval(cloud),
    );
    let items = Item::all_of(
        cloud,
        settings.metadata_url.clone(),
        &node,
        settings.maintenance_lead(),
    );

    let (share, readings) =
        watch::channel(items.iter().map(|item| Reading::new(item.name())).collect());
    let changes = readings.clone();
    let wake_on_change = move |triggers: Triggers| {
        let mut changes = changes.clone();
        async move {
            while changes.changed().await.is_ok() {
                triggers.wake_all();
            }
            Ok(())
        }
    };
    let controller = Controller::per_cluster(CONTROLLER, reconcile)
        // The notice is about this machine, whatever nodes of the same name a fleet has.
        .on_home()
        .source("the metadata service", wake_on_change)
        .backoff(RETRY, RETRY);
    let (draining_for, selection, reported) = Default::default();
    let handler = Handler {
        node,
        settings,
        readings,
        draining_for,
        selection,
        reported,
    };
    Ok(manager
        .add_with_state(controller, handler)
        .task("polling the metadata service", move |handle| {
            poll::until_shutdown(handle, items, period, share)
        }))
}

async fn reconcile(cx: Context<Handler>) -> Result<()> {
    let Handler {
        node,
        settings,
        readings,
        ..
    } = cx.state();
    // Reading before any notice shows a wrong name or a missing right while there is time to fix it.
    let node = cx
        .get::<NodeState>(node)
        .dedicated()
        .await?
        .ok_or_else(|| {
            Error::terminal(format!(
                "the cluster has no Node {node}; is --node-name right?"
            ))
        })?;
    let (readings, record, now) = (readings.borrow().clone(), node.record(), Timestamp::now());
    let facts = Facts {
        readings: &readings,
        record: record.as_ref(),
        boot_id: node.boot_id(),
        notice_period: settings.notice_period,
        now,
    };
    let decision = facts.decide();
    if let Some(time) = decision.changes_at {
        cx.requeue_after(between(now, time));
    }
    report(&cx, &node, &readings, &decision);
    match decision.verdict {
        Verdict::Act(active) => act(&cx, &node, &active).await,
        Verdict::Release { keep_record } => {
            *cx.state().draining_for.lock() = None;
            release::release(&cx.without_state(), &node, keep_record).await
        }
        Verdict::Wait => Ok(()),
    }
}

/// Publishes what the cloud has said since the last run.
fn report(
    cx: &Context<Handler>,
    node: &Object<NodeState>,
    readings: &[Reading],
    decision: &Decision,
) {
    let mut news = Vec::new();
    if let Verdict::Act(active) = &decision.verdict {
        news.push(("TerminationRequested", active.notice.summary.clone()));
    }
    for notice in &decision.upcoming {
        news.push((
            "MaintenanceScheduled",
            format!("{}. The node stays in use for now", notice.summary),
        ));
    }
    for problem in readings
        .iter()
        .filter_map(|reading| reading.problem.as_ref())
    {
        news.push((
            "MetadataUnavailable",
            format!("A notice would be missed: {problem}"),
        ));
    }
    let mut reported = cx.state().reported.lock();
    for (reason, note) in news.iter().filter(|(_, note)| !reported.contains(note)) {
        tracing::warn!("{note}");
        cx.publish(node, Event::warning(*reason, note).action("Poll"));
    }
    *reported = news.into_iter().map(|(_, note)| note).collect();
}

async fn act(cx: &Context<Handler>, node: &Object<NodeState>, active: &Active<'_>) -> Result<()> {
    let Handler {
        settings,
        draining_for,
        selection,
        ..
    } = cx.state();
    let on_notice = settings.on_notice().unwrap_or(OnNotice::Mark);
    let is_marked_already = node.is_terminating() && !node.has_annotation();
    if on_notice == OnNotice::Report || (on_notice == OnNotice::Mark && is_marked_already) {
        return Ok(());
    }
    let cx = &cx.without_state();
    let recorded = node::record(cx, node, &active.record, on_notice >= OnNotice::Cordon).await;
    let just_cordoned = on_notice >= OnNotice::Cordon && !node.is_cordoned() && recorded.is_ok();
    if just_cordoned {
        cx.publish(
            node,
            Event::normal("Cordoned", &active.notice.summary).action("Cordon"),
        );
    }
    let countdown = Countdown {
        since: active.record.since,
        deadline: active.deadline,
        longest_grace: settings.grace_period,
    };
    // Without the cordon, the replacements of evicted pods could land here. That beats no drain at all.
    let may_begin =
        recorded.is_ok() || node.is_cordoned() || countdown.is_half_over(Timestamp::now());
    let drain = async {
        if on_notice < OnNotice::Evict || !may_begin {
            return Ok(());
        }
        if draining_for.lock().replace(active.record.clone()).as_ref() != Some(&active.record) {
            *selection.lock() = Selection::default();
        }
        let may_delete = on_notice == OnNotice::Drain;
        let drain = Drain {
            cx,
            countdown: &countdown,
            may_delete,
            cause: &active.notice.summary,
        };
        drain.run(node.name(), selection, just_cordoned).await
    };
    let (marked, drained) = tokio::join!(node::mark(cx, node), drain);
    all_of([recorded, marked, drained])
}
