//! The recent runs. Each is kept as its JSON, so its size is known and it keeps no object alive.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::SystemTime,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    dependencies::{Shown, behind},
    fields::Changed,
    key_in_words,
    listing::Params,
    shorten,
    site::Refusal,
};
use crate::{
    Key, ObjectName, ObjectRef, Reason, context::runtime::Runtime, controller::trace::Trace,
    scheduler::wake::Transition, util::digest::digest,
};

pub(super) const MAX_ERROR: usize = 2000;
const RUNS_PER_KEY: usize = 20;
/// Of each run's reads, and of its writes.
const MAX_LISTED: usize = 32;
/// An estimate of what the maps take for one run.
const OVERHEAD: usize = 320;
const REMEMBERED_DIFFS: usize = 64;
const OUTCOMES: &[&str] = &["failed", "changed", "unchanged"];

pub(crate) struct History {
    most_bytes: usize,
    last_id: AtomicU64,
    kept: Mutex<Kept>,
    /// One update may wake thousands of keys, and is compared once.
    diffs: Mutex<HashMap<(u64, u64, bool), Arc<Changed>>>,
}

#[derive(Default)]
struct Kept {
    runs: BTreeMap<u64, Arc<Run>>,
    by_key: HashMap<(Arc<str>, Key), VecDeque<u64>>,
    bytes: usize,
}

struct Run {
    owner: (Arc<str>, Key),
    outcome: &'static str,
    /// What a search looks through, in lower case.
    words: Box<str>,
    json: Box<str>,
    /// Digests of the objects that it was for, was woken by, or wrote.
    objects: Box<[u64]>,
    /// The ids of the dependencies that woke it.
    woken_through: Box<[u64]>,
}

impl Run {
    fn bytes(&self) -> usize {
        OVERHEAD
            + self.words.len()
            + self.json.len()
            + 8 * (self.objects.len() + self.woken_through.len())
    }

    fn show(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

impl Kept {
    /// Drops the oldest run of a key.
    fn drop_one(&mut self, owner: &(Arc<str>, Key)) {
        let Some(ids) = self.by_key.get_mut(owner) else {
            return;
        };
        let run = ids.pop_front().and_then(|id| self.runs.remove(&id));
        self.bytes -= run.map_or(0, |run| run.bytes());
        if ids.is_empty() {
            self.by_key.remove(owner);
        }
    }
}

impl History {
    /// Records the runs of the controllers that start from now on.
    pub fn begin(
        runtime: &Runtime,
        controllers: &crate::controller::registry::Controllers,
    ) -> Arc<Self> {
        let (most_bytes, last_id) = (runtime.tuning.inspector_history, AtomicU64::new(0));
        let history = Arc::new(Self {
            most_bytes,
            last_id,
            kept: Mutex::default(),
            diffs: Mutex::default(),
        });
        let trace_observer = history.clone();
        controllers
            .trace_observer
            .get_or_init(|| Arc::new(move |trace| trace_observer.record(trace)));
        history
    }

    /// A busy key pushes out its own runs first, and only then those of others.
    fn record(&self, trace: &Trace) {
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        let run = Arc::new(self.describe(id, trace));
        let mut kept = self.kept.lock();
        kept.bytes += run.bytes();
        kept.runs.insert(id, run.clone());
        let ids = kept.by_key.entry(run.owner.clone()).or_default();
        ids.push_back(id);
        if ids.len() > RUNS_PER_KEY {
            kept.drop_one(&run.owner);
        }
        while kept.bytes > self.most_bytes
            && let Some(oldest) = kept.runs.values().next().cloned()
        {
            kept.drop_one(&oldest.owner);
        }
    }

    fn describe(&self, id: u64, trace: &Trace) -> Run {
        let record = trace.record;
        let error = record
            .error
            .as_deref()
            .map(|error| shorten(error, MAX_ERROR));
        let mut words = vec![record.controller.to_string(), key_in_words(&record.key)];
        words.extend(error.clone());
        let reasons: Value = record
            .reasons
            .iter()
            .map(|why| self.reason(why, trace, &mut words))
            .collect();

        let mut dependencies = trace.dependencies();
        let mut reads: Vec<_> = dependencies
            .by_ref()
            .take(MAX_LISTED)
            .map(|read| Shown::new(&read))
            .collect();
        reads.sort_by(|a, b| a.order().cmp(&b.order()));
        let (changes, others) = record
            .writes
            .iter()
            .partition::<Vec<_>, _>(|write| write.changed);
        let writes = changes.iter().chain(&others).take(MAX_LISTED).map(|write| {
            words.push(write.to_string());
            json!({"verb": write.verb, "object": reference(&write.object), "changed": write.changed})
        });
        let outcome = match (&error, changes.is_empty()) {
            (Some(_), _) => "failed",
            (None, false) => "changed",
            (None, true) => "unchanged",
        };
        let own =
            Option::zip(trace.spec.primary.as_ref(), record.key.object()).map(|(query, name)| {
                let cluster = if trace.spec.objects_are_at_home {
                    ""
                } else {
                    record.key.cluster.as_str()
                };
                digest((cluster, query.kind.name(), name.path()))
            });
        let woken_by = record.reasons.iter().filter_map(|reason| match reason {
            Reason::Added(object) | Reason::Updated(object) | Reason::Deleted(object) => {
                Some(object)
            }
            _ => None,
        });
        let objects = woken_by.chain(record.writes.iter().map(|write| &write.object));
        let objects =
            objects.map(|it| digest((it.cluster.as_str(), it.kind.name(), it.name.path())));
        let woken_through = record.reasons.iter().flat_map(behind);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let json = json!({
            "id": id,
            "controller": record.controller,
            "cluster": record.key.cluster.as_str(),
            "object": record.key.object().map(ObjectName::path),
            "startedMillis": now.saturating_sub(record.duration).as_millis() as u64,
            "seconds": record.duration.as_secs_f64(),
            "state": outcome,
            "error": error,
            "reasons": reasons,
            "moreReasons": trace.trail.count_beyond(&record.reasons),
            "reads": reads,
            "readsTotal": reads.len() + dependencies.count(),
            "writes": writes.collect::<Value>(),
            "writesTotal": record.writes.len(),
        });
        words.push(outcome.into());
        Run {
            owner: (record.controller.clone(), record.key.clone()),
            outcome,
            words: words.join(" ").to_lowercase().into(),
            json: json.to_string().into(),
            objects: objects.chain(own).collect(),
            woken_through: woken_through
                .chain(trace.trail.through.iter().copied())
                .collect(),
        }
    }

    fn reason(&self, reason: &Reason, trace: &Trace, words: &mut Vec<String>) -> Value {
        let (event, object) = match reason {
            Reason::Added(object) => ("added", Some(object)),
            Reason::Updated(object) => ("updated", Some(object)),
            Reason::Deleted(object) => ("deleted", Some(object)),
            Reason::Started => ("started", None),
            Reason::Timer => ("timer", None),
            Reason::Retry => ("retry", None),
            Reason::Source(_) => ("source", None),
            _ => ("other", None),
        };
        let is_behind =
            |it: &&Arc<Transition>| event == "updated" && Some(&it.new.reference()) == object;
        let changed = trace
            .transitions
            .iter()
            .find(is_behind)
            .map(|transition| self.diff(transition));
        let changed = changed.unwrap_or_default();
        words.push(reason.to_string());
        words.extend((event == "deleted").then(|| "went out of view".into()));
        words.extend(changed.fields.iter().map(|field| field.path.clone()));
        let mut shown = json!(changed);
        shown["event"] = event.into();
        shown["text"] = reason.to_string().into();
        shown["object"] = object.map(reference).into();
        shown
    }

    fn diff(&self, transition: &Transition) -> Arc<Changed> {
        // By content, since a restored etcd reuses versions.
        let [old, new] = [&transition.old, &transition.new].map(|it| digest(it.digests));
        let id = (old, new, transition.is_metadata_only());
        if let Some(known) = self.diffs.lock().get(&id) {
            return known.clone();
        }
        let changed = Arc::new(Changed::between(transition));
        let mut diffs = self.diffs.lock();
        if diffs.len() >= REMEMBERED_DIFFS {
            diffs.clear();
        }
        diffs.insert(id, changed.clone());
        changed
    }

    /// Newest first, and the ids of the dependencies that woke the newest.
    pub(super) fn of_key(&self, controller: &Arc<str>, key: &Key) -> (Vec<Value>, Box<[u64]>) {
        let kept = self.kept.lock();
        let ids = kept
            .by_key
            .get(&(controller.clone(), key.clone()))
            .into_iter()
            .flatten()
            .rev();
        let runs: Vec<_> = ids.filter_map(|id| kept.runs.get(id).cloned()).collect();
        drop(kept);
        let woken_through = runs.first().map(|run| run.woken_through.clone());
        (
            runs.iter().map(|run| run.show()).collect(),
            woken_through.unwrap_or_default(),
        )
    }

    /// Newest first.
    pub(super) fn list(&self, mut params: Params) -> Result<Value, Refusal> {
        let (controller, cluster) = (params.take("controller"), params.cluster());
        let object = match ["objectCluster", "kind", "object"].map(|name| params.take(name)) {
            [None, None, None] => None,
            [cluster, Some(kind), Some(path)] => {
                Some(digest((cluster.unwrap_or_default(), kind, path)))
            }
            _ => {
                return Err(Refusal::bad_request(
                    "name both the kind and the object".into(),
                ));
            }
        };
        let listing = params.into_listing(OUTCOMES)?;
        // Searched outside the lock, for which every controller waits after each run.
        let mut runs: Vec<_> = self
            .kept
            .lock()
            .runs
            .iter()
            .map(|(id, run)| (*id, run.clone()))
            .collect();
        let mut totals = listing.totals();
        runs.retain(|(_, run)| {
            controller
                .as_deref()
                .is_none_or(|name| *name == *run.owner.0)
                && cluster
                    .as_ref()
                    .is_none_or(|cluster| *cluster == run.owner.1.cluster)
                && object.is_none_or(|object| run.objects.contains(&object))
                && listing.finds(&[&run.words])
                && listing.count(&mut totals, run.outcome).is_some()
        });
        let page = listing.cut(runs, |a, b| b.0.cmp(&a.0));
        Ok(listing.answer(&totals, page.iter().map(|(_, run)| run.show())))
    }

    pub(super) fn totals(&self) -> Value {
        let kept = self.kept.lock();
        json!({
            "runs": kept.runs.len(),
            "bytes": kept.bytes,
            "mostBytes": self.most_bytes,
            "mostRunsPerKey": RUNS_PER_KEY,
        })
    }
}

fn reference(object: &ObjectRef) -> Value {
    json!({"cluster": object.cluster.as_str(), "kind": object.kind.name(), "name": object.name.path()})
}
