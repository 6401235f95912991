//! Hands what the keys in the members have found to the keys in the host.
//!
//! Nothing here has to survive the process: every key of a member reports again after a start.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use fleetwatch::{ObjectName, Triggers, prelude::*};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::{
    Options,
    api::{
        Json, digest,
        outcome::Outcome,
        record::{self, Record},
    },
};

const SWEEP_PERIOD: Duration = Duration::from_secs(60);

pub type Cx = Context<Arc<Shared>>;

#[derive(Debug, Default, PartialEq)]
pub struct Report {
    /// `None` while the copy is left as it is, so that the last outcome stands.
    pub outcome: Option<Outcome>,
    pub message: Box<str>,
    pub copy_generation: Option<i64>,
    /// Since when the copy's finalizer has failed to come off.
    pub failing_since: Option<Instant>,
    pub collected: Json,
    pub summary: Summary,
}

/// What the source's key needs to know of a copy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Summary {
    /// The generation of the record that this is about.
    pub generation: i64,
    /// The generation of the source, once the member's own controller has acted on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<i64>,
    #[serde(skip_serializing_if = "Json::is_null")]
    pub status: Json,
    pub is_ready: bool,
    /// The generation of the source, once all pods are of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rolled_out: Option<i64>,
    /// How many replicas it can schedule, if that is fewer than it was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub room: Option<u64>,
}

/// Sorted by member.
pub type Reports = Vec<(fleetwatch::ClusterName, Arc<Report>)>;

pub fn find<'a>(reports: &'a Reports, member: &str) -> Option<&'a Report> {
    Some(
        &reports[reports
            .binary_search_by(|(name, _)| name.as_str().cmp(member))
            .ok()?]
        .1,
    )
}

/// What this process knows of one record.
#[derive(Default)]
pub struct Memory {
    uid: u64,
    pub reports: Reports,
    /// Whether a summary has changed since the source's key was last woken.
    pub has_news: bool,
    /// Since when the record's status has been held back for a member that owes a report.
    pub waiting_since: Option<Instant>,
    /// A digest of the source's status as this process last wrote it.
    pub written_status: u64,
    pub has_other_status_writer: bool,
}

/// The state of all the controllers.
#[derive(Default)]
pub struct Shared {
    pub options: Options,
    /// KubeAdmiral's CRD of records is installed, which has no field for a message.
    pub lacks_messages: AtomicBool,
    records: Mutex<HashMap<ObjectName, Memory>>,
    with_other_writer: Mutex<HashSet<Kind>>,
    /// Of the controllers in the host, by the kind that they run for.
    triggers: Mutex<HashMap<Kind, Triggers>>,
}

impl Shared {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            ..Self::default()
        }
    }

    pub fn with<T>(&self, record: &Object<Record>, access: impl FnOnce(&mut Memory) -> T) -> T {
        let (mut records, uid) = (self.records.lock(), digest(&record.uid()));
        let memory = records.entry(record.object_name()).or_default();
        if memory.uid != uid {
            *memory = Memory {
                uid,
                ..Memory::default()
            };
        }
        access(memory)
    }

    pub fn post(&self, record: &Object<Record>, member: &fleetwatch::ClusterName, report: Report) {
        let is_new = self.with(record, |memory| {
            let place = memory
                .reports
                .binary_search_by(|(name, _)| name.as_str().cmp(member.as_str()));
            // Most members report the same, and one copy of that will do.
            let (Ok(at) | Err(at)) = place;
            let mut neighbours = memory.reports.iter().skip(at.saturating_sub(1)).take(3);
            let same = neighbours.find(|(_, other)| **other == report);
            let report = same.map_or_else(|| report.into(), |(_, same)| same.clone());
            match place {
                Ok(at) if memory.reports[at].1 == report => return false,
                Ok(at) => {
                    memory.has_news |= memory.reports[at].1.summary != report.summary;
                    memory.reports[at].1 = report;
                }
                Err(at) => {
                    memory.has_news = true;
                    memory.reports.reserve_exact(
                        record
                            .plan
                            .roles
                            .iter()
                            .len()
                            .saturating_sub(memory.reports.len()),
                    );
                    memory.reports.insert(at, (member.clone(), report));
                }
            }
            true
        });
        if is_new {
            self.wake(record.kind(), record.object_name());
        }
    }

    /// Whether this is the first source of its kind whose status another controller writes.
    pub fn is_first_with_other_writer(&self, kind: &Kind) -> bool {
        self.with_other_writer.lock().insert(kind.clone())
    }

    pub fn wake(&self, kind: &Kind, name: ObjectName) {
        if let Some(triggers) = self.triggers.lock().get(kind) {
            triggers.wake(name);
        }
    }

    /// Whether another shard runs the member's keys.
    pub fn is_anothers(&self, record: &Object<Record>, member: &str) -> bool {
        let fleet = self
            .triggers
            .lock()
            .get(record.kind())
            .map(|triggers| triggers.fleet().clone());
        fleet.is_some_and(|fleet| {
            fleet
                .get(member)
                .is_err_and(|error| error.cause() == Cause::NotOwner)
        })
    }

    pub fn register(&self, kind: &Kind, triggers: &Triggers) {
        self.triggers.lock().insert(kind.clone(), triggers.clone());
        triggers.synced();
    }

    pub fn unregister(&self, kind: &Kind) {
        self.triggers.lock().remove(kind);
    }

    /// The source of a controller of records. It also forgets those that have gone.
    pub async fn serve(
        self: Arc<Self>,
        namespaced: bool,
        triggers: Triggers,
    ) -> Result<(), BoxError> {
        let kind = record::kind(namespaced);
        let stored = triggers.hub().informer(Query::<Record>::dynamic(&kind))?;
        self.register(&kind, &triggers);
        loop {
            sleep(SWEEP_PERIOD).await;
            let mut records = self.records.lock();
            records.retain(|name, _| {
                name.namespace().is_some() != namespaced || stored.contains(name).unwrap_or(true)
            });
            let room = records.len() * 2;
            records.shrink_to(room);
        }
    }
}

/// Ends a run whose cost grows with `count`, so that changes which come one by one are handled in batches.
pub async fn pause_for(count: usize, cx: &Cx) {
    if count >= 32 {
        cx.without_worker(sleep(Duration::from_millis(count.min(1000) as u64)))
            .await;
    }
}
