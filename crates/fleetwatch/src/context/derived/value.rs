//! The latest result of one derived value, and the keys that have read it.

use std::{any::Any, pin::pin, sync::Arc};

use foldhash::HashSet;
use hashbrown::HashTable;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::{
    Cause, Cluster, Error, Kind, Reason, Result,
    cache::{DependencySummary, Role, Subscription, WriterId},
    context::key_handle::{KeyHandle, KeyRunner},
    object::Scope,
    scheduler::{
        tracker::{Dependencies, Dependency},
        wake::{Trail, Wake},
    },
    util::digest::digest,
};

type AnyResult = Result<Arc<dyn Any + Send + Sync>>;

/// A scope that the function read from. A reader waits there for its own writes.
pub(super) struct Source {
    pub cluster: Cluster,
    pub kind: Kind,
    pub scope: Scope,
    pub held: Subscription,
}

impl Source {
    fn identity(&self) -> (u64, &Kind, &Scope) {
        (self.cluster.client().id, &self.kind, &self.scope)
    }
}

pub(super) struct Computed {
    /// A result that equals the last one is the same `Arc`.
    pub result: AnyResult,
    /// The count of changes when the function began.
    pub changes: u64,
    pub awaits_retry: bool,
    pub sources: Arc<[Source]>,
    pub dependencies: Dependencies,
}

pub(super) struct Value {
    pub name: Arc<str>,
    /// Their count, and the latest start of a reader's term. It is taken under a kind's lock, and so is held around
    /// nothing else.
    changes: Mutex<(u64, Option<Instant>)>,
    state: Mutex<State>,
    changed: Notify,
    published: Notify,
}

#[derive(Default)]
struct State {
    latest: Option<Arc<Computed>>,
    /// Each is there once for each of its subscriptions.
    readers: HashTable<Arc<KeyHandle>>,
}

impl State {
    fn add_reader(&mut self, key: &Arc<KeyHandle>) {
        self.readers
            .insert_unique(digest(key.id), key.clone(), |it| digest(it.id));
    }
}

impl KeyRunner for Value {
    fn wake(&self, _: Arc<KeyHandle>) {
        self.invalidate();
    }
}

impl Value {
    pub fn new(name: String, term_began: Option<Instant>) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            changes: Mutex::new((0, term_began)),
            state: Mutex::default(),
            changed: Notify::new(),
            published: Notify::new(),
        })
    }

    fn latest(&self) -> Option<Arc<Computed>> {
        self.state.lock().latest.clone()
    }

    pub fn result(&self) -> Option<AnyResult> {
        Some(self.latest()?.result.clone())
    }

    pub fn sources(&self) -> Arc<[Source]> {
        self.latest()
            .map(|it| it.sources.clone())
            .unwrap_or_default()
    }

    pub fn changes(&self) -> (u64, Option<Instant>) {
        *self.changes.lock()
    }

    pub fn invalidate(&self) {
        self.changes.lock().0 += 1;
        self.changed.notify_waiters();
    }

    /// Has the function read from caches that have every write from before a reader's term.
    pub fn catch_up(&self, term_began: Option<Instant>) {
        let (count, since) = &mut *self.changes.lock();
        if term_began > *since {
            (*count, *since) = (*count + 1, term_began);
            self.changed.notify_waiters();
        }
    }

    pub fn reflects(&self, changes: u64) -> bool {
        self.latest().is_some_and(|it| it.changes >= changes)
    }

    pub fn is_outdated(&self) -> bool {
        !self.reflects(self.changes().0)
    }

    pub fn awaits_retry(&self) -> bool {
        self.latest().is_some_and(|it| it.awaits_retry)
    }

    pub async fn outdated(&self) {
        until(&self.changed, || self.is_outdated()).await;
    }

    pub async fn computed(&self, changes: u64) {
        until(&self.published, || self.reflects(changes)).await;
    }

    /// Takes the result and becomes its reader in one step, so that no later one is missed (G1). If it has
    /// sources that were not `awaited`, this returns its sources instead.
    pub fn read(
        &self,
        key: &Arc<KeyHandle>,
        awaited: &Arc<[Source]>,
    ) -> Result<AnyResult, Arc<[Source]>> {
        let mut state = self.state.lock();
        let Some(latest) = &state.latest else {
            return Err(Arc::default());
        };
        if !Arc::ptr_eq(&latest.sources, awaited) {
            let awaited: HashSet<_> = awaited.iter().map(Source::identity).collect();
            if !latest
                .sources
                .iter()
                .all(|it| awaited.contains(&it.identity()))
            {
                return Err(latest.sources.clone());
            }
        }
        let result = latest.result.clone();
        state.add_reader(key);
        Ok(result)
    }

    pub fn add_reader(&self, key: &Arc<KeyHandle>) {
        self.state.lock().add_reader(key);
    }

    pub fn remove_reader(&self, key: WriterId) {
        let readers = &mut self.state.lock().readers;
        if let Ok(reader) = readers.find_entry(digest(key), |it| it.id == key) {
            reader.remove();
        }
    }

    /// `cause` is what made the function run. The readers are given it, so that a loop through a value is noticed.
    pub fn publish(&self, computed: Computed, cause: Option<Wake>) {
        let (computed, mut state) = (Arc::new(computed), self.state.lock());
        let earlier = state.latest.replace(computed.clone());
        let is_same = match (earlier.as_ref().map(|it| &it.result), &computed.result) {
            (Some(Ok(old)), Ok(new)) => Arc::ptr_eq(old, new),
            (Some(Err(old)), Err(new)) => {
                // The words of one lasting failure may differ at each retry.
                old.cause() == new.cause()
                    && (cause.is_none() || old.to_string() == new.to_string())
            }
            _ => false,
        };
        if !is_same {
            let cause = cause.unwrap_or_else(|| Wake::because(Reason::Source(self.name.clone())));
            let mut readers: Vec<_> = state.readers.iter().collect();
            // The order of the hashes differs from one process to the next.
            readers.sort_unstable_by_key(|key| key.id);
            readers.dedup_by_key(|key| key.id);
            for key in readers {
                key.wake(|| {
                    Some(Wake {
                        role: Some(Role::Read),
                        trail: key
                            .runner
                            .wants_transitions()
                            .then(|| Trail::through(digest(&*self.name))),
                        ..cause.clone()
                    })
                });
            }
        }
        drop(state);
        self.published.notify_waiters();
    }

    /// No reader is woken: one that outlives the cluster learns of that from the fleet.
    pub fn close(&self) {
        let result = Err(Error::new(
            Cause::Stopped,
            format!("the cluster of {} has gone", self.name),
        ));
        let last = Computed {
            result,
            changes: u64::MAX,
            awaits_retry: false,
            sources: Arc::default(),
            dependencies: Dependencies::default(),
        };
        let _earlier = self.state.lock().latest.replace(Arc::new(last));
        self.published.notify_waiters();
    }

    pub fn reads(&self, most: usize) -> Vec<DependencySummary> {
        let latest = self.latest();
        let dependencies = latest.iter().flat_map(|it| it.dependencies.iter());
        let summaries = dependencies.filter_map(|dependency| match dependency {
            Dependency::Objects(subscription) => Some(subscription.summary()),
            _ => None,
        });
        summaries.take(most).collect()
    }
}

async fn until(signal: &Notify, holds: impl Fn() -> bool) {
    loop {
        let signalled = pin!(signal.notified());
        if holds() {
            return;
        }
        signalled.await;
    }
}
