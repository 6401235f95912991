//! Fan-out: one key for each hub object and member, and one more on the hub that gathers their reports.

mod builder;
mod choice;
mod deferred;
mod hub;
mod placement;
mod reachability;
mod recovery;
mod report;
mod sides;
mod summary;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

pub use self::{
    builder::PerMember,
    report::{Report, ReportState},
    summary::Reports,
};
use self::{choice::Chooser, summary::Summarizer};
use crate::{
    BoxError, ClusterName, Error, Key, ObjectName, Reason,
    context::{
        cleanup::Cleanup,
        run_context::RunContext,
        write::{
            finalizers,
            plan::{desired::Lifecycle, nulls::strip_nulls},
        },
    },
    controller::{
        inbox::{Inbox, Message},
        primary::Primary,
        spec::ControllerSpec,
    },
    object::Record,
    scheduler::{outcome::Outcome, wake::Wake},
    util::ordered::OrderedMap,
    wire::json,
};

/// The reports of all members share one object, which etcd limits to 1.5 MiB.
const MAX_RESULT_BYTES: usize = 8 << 10;
const MAX_ERROR: usize = 512;

#[derive(Clone)]
pub(crate) struct FanOut {
    /// The name of the controller that runs in the members.
    pub controller: Arc<str>,
    /// The field of the status that holds the reports, if they are published.
    pub field: Option<String>,
    pub cleanup_timeout: Duration,
    pub store: Arc<ReportStore>,
    pub role: HubRole,
    /// A member is chosen if all of them say so.
    choosers: Vec<Chooser>,
    summarizers: Vec<Summarizer>,
    /// A bad selector, which stops the start.
    mistake: Option<Error>,
}

/// What a key on the hub does.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HubRole {
    Both,
    /// On the leader of the shards: keeps the finalizer, and drops the entries of members that have left.
    Lead,
    /// On each shard: publishes the reports of its own members.
    Report,
}

impl HubRole {
    pub fn leads(self) -> bool {
        self != Self::Report
    }

    pub fn reports(self) -> bool {
        self != Self::Lead
    }
}

/// The latest report of each member, on its way to the hub object.
#[derive(Default)]
pub(crate) struct ReportStore {
    pub hub: OnceLock<Arc<Inbox>>,
    objects: Mutex<OrderedMap<ObjectName, ObjectReports>>,
    /// What the entries say of each member that is down.
    unreachable: Mutex<HashMap<ClusterName, String>>,
}

impl ReportStore {
    /// Runs the hub's key for one object, or for all, since a member has something new to report.
    fn wake_hub(&self, object: Option<ObjectName>, member: &ClusterName) {
        if let Some(hub) = self.hub.get() {
            let key = Key {
                cluster: ClusterName::home(),
                object,
            };
            hub.send(Message::Trigger(
                key,
                Wake::because(Reason::Report(member.clone())),
            ));
        }
    }
}

#[derive(Default)]
struct ObjectReports {
    posted: BTreeMap<ClusterName, Posted>,
    /// The members that have posted since the hub's key last asked who the members are.
    recent: BTreeSet<ClusterName>,
    /// The uid that is being deleted, and since when the members have had the chance to clean up after it.
    cleaning_since: Option<(String, Instant)>,
    inventory: Option<recovery::SeenInventory>,
}

impl ObjectReports {
    /// Returns whether the report is new.
    fn post(&mut self, member: &ClusterName, posted: Posted) -> bool {
        self.recent.insert(member.clone());
        self.posted.insert(member.clone(), posted.clone()) != Some(posted)
    }

    /// A member that joins while the hub's key runs is not among those that the run knows, and posts only once.
    fn retain_members(&mut self, is_known: impl Fn(&ClusterName) -> bool) {
        self.posted
            .retain(|member, _| is_known(member) || self.recent.contains(member));
    }
}

#[derive(Clone, PartialEq)]
struct Posted {
    uid: String,
    report: Report<Value>,
    /// Present once it has cleaned up as a member that is leaving, with what the placement has for that.
    left: Option<String>,
}

impl FanOut {
    pub fn new(controller: &str) -> Self {
        Self {
            controller: controller.into(),
            field: Some("members".into()),
            cleanup_timeout: Duration::from_secs(300),
            store: Arc::default(),
            role: HubRole::Both,
            choosers: Vec::new(),
            summarizers: Vec::new(),
            mistake: None,
        }
    }

    /// One member's run for a hub object. The finalizers are the hub's to add and remove.
    pub async fn run_member(
        &self,
        spec: &ControllerSpec,
        primary: &Primary,
        name: &ObjectName,
        found: Option<(Arc<Record>, bool)>,
        run_cx: &RunContext,
    ) -> Result<Outcome, BoxError> {
        let record = found.as_ref().map(|(record, _)| record);
        run_cx
            .run
            .with_state(|run_state| run_state.reports_on = record.cloned());
        // What an earlier object of this name left here goes first, or its clean-up would remove the new one's work.
        let hub = run_cx.on(run_cx.run.runtime.home.clone());
        let secrets = match primary
            .read_extra(&hub, |all| deferred::of_object(all, name))
            .await
        {
            // A process that may not read the Secrets has stored none.
            Err(error) if error.cause() == crate::Cause::Forbidden => Vec::new(),
            found => found?,
        };
        for secret in secrets.into_iter().map(|found| found.record) {
            let earlier = deferred::object_in(&hub, &secret, primary.kind())?;
            if record.is_some_and(|record| record.uid() == earlier.uid()) {
                continue;
            }
            run_cx.run.primary.get_or_init(|| earlier.clone());
            if spec.clean_up(&earlier, run_cx).await? == Cleanup::Done {
                deferred::finish(&hub, &secret, &run_cx.run.handle.key.cluster).await?;
                run_cx.run.requeue_after(Duration::ZERO);
            }
            run_cx
                .run
                .with_state(|run_state| run_state.reports_on = None);
            return Ok(Outcome::Succeeded);
        }
        let Some((record, selected)) = found else {
            return Ok(Outcome::Absent);
        };
        run_cx.run.primary.get_or_init(|| record.clone());
        if record.deleting && finalizers::are_on(run_cx, &record)? {
            let member = run_cx.run.handle.key.cluster.as_str();
            if self
                .placement(&record, run_cx)
                .is_some_and(|it| !it.holds(member))
            {
                return Ok(Outcome::Absent);
            }
            let done = spec.clean_up(&record, run_cx).await? == Cleanup::Done;
            return Ok(if done {
                Outcome::Released
            } else {
                Outcome::Succeeded
            });
        }
        let present = Lifecycle::of(&record)?.finalizers;
        if record.deleting
            || !selected
            || !spec.finalizers.iter().all(|ours| present.contains(ours))
        {
            return Ok(Outcome::Absent);
        }
        if let Some(outcome) = self.follow_placement(spec, &record, run_cx).await? {
            return Ok(outcome);
        }
        let given = spec.as_given(&record)?;
        (spec.decodes)(&given).map_err(crate::Error::terminal)?;
        spec.reconcile_object(&record, given, run_cx)
            .await
            .map(|()| Outcome::Succeeded)
    }

    /// By a later term another replica may have reported, or the members have had no chance to clean up.
    pub fn handle_term_ended(&self) {
        let mut objects = self.store.objects.lock();
        objects
            .values_mut()
            .filter(|_| self.role.leads())
            .for_each(|reports| reports.cleaning_since = None);
        objects.retain(|_, _| !self.role.reports());
    }

    /// Hands the outcome of a member's run to the hub's key.
    pub fn post(
        &self,
        member: &ClusterName,
        object: &Record,
        outcome: &Outcome,
        mut result: Option<Value>,
    ) {
        result.iter_mut().for_each(strip_nulls);
        let result = result.filter(|result| !result.is_null());
        let report = match outcome {
            Outcome::Absent => return,

            Outcome::Failed(failure) => failed(&failure.message),
            Outcome::Released => plain(ReportState::CleanedUp),
            Outcome::Succeeded if object.deleting => plain(ReportState::CleaningUp),
            Outcome::Succeeded
                if result
                    .as_ref()
                    .is_some_and(|result| result.to_string().len() > MAX_RESULT_BYTES) =>
            {
                failed(&format!(
                    "the run succeeded, but its result is over {MAX_RESULT_BYTES} bytes"
                ))
            }
            Outcome::Succeeded => Report {
                result,
                ..plain(ReportState::Reconciled)
            },
        };
        self.post_report(member, object, report, None);
    }

    fn post_report(
        &self,
        member: &ClusterName,
        object: &Record,
        mut report: Report<Value>,
        left: Option<String>,
    ) {
        report.observed_generation = generation_of(object);
        let (name, posted) = (
            ObjectName::from_path(object.path()),
            Posted {
                uid: object.uid().into(),
                report,
                left,
            },
        );
        let is_new = self
            .store
            .objects
            .lock()
            .entry(name.clone())
            .or_default()
            .post(member, posted);
        if is_new {
            self.store.wake_hub(Some(name), member);
        }
    }
}

fn generation_of(object: &Record) -> Option<i64> {
    serde_json::from_slice(json::value_at(&object.json(), ["metadata", "generation"])?).ok()
}

fn plain(state: ReportState) -> Report<Value> {
    Report {
        state,
        observed_generation: None,
        result: None,
        error: None,
    }
}

fn failed(error: &str) -> Report<Value> {
    Report {
        error: Some(error[..error.floor_char_boundary(MAX_ERROR)].into()),
        ..plain(ReportState::Failed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_report_of_a_member_that_joined_during_the_hubs_run_outlasts_that_run() {
        let (mut reports, west) = (ObjectReports::default(), ClusterName::from("west"));
        let posted = Posted {
            uid: "1".into(),
            report: plain(ReportState::Reconciled),
            left: None,
        };
        assert!(reports.post(&west, posted.clone()));
        reports.retain_members(|_| false);
        assert!(!reports.post(&west, posted));

        // The next run knows of every member that has posted, so this one has left.
        reports.recent.clear();
        reports.retain_members(|_| false);
        assert!(reports.posted.is_empty());
    }
}
