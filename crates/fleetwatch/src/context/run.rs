//! One run of one key: what it has read and written so far, and its claim on a worker.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

use super::{
    key_handle::{KeyHandle, KeyRunner},
    memory::{
        UndoMemory,
        applied_sets::AppliedSets,
        inventory::{Inventory, KnownPlaces},
        steps::Steps,
        unconfirmed_writes::UnconfirmedWrites,
        writes::{Settled, WriteMemory},
    },
    names::{self, StoredNames},
    runtime::Runtime,
};
use crate::{
    Cause, Cluster, Error, Kind, ObjectRef, Result, WriteRecord,
    cache::{DependencySummary, Subscription},
    lease::Term,
    object::{Record, Scope},
    scheduler::{hot_loop::WakeCauses, tracker::Dependencies},
    types::tuning::MAX_WAIT,
    util::ordered::OrderedMap,
};

/// One call of a reconciler or a clean-up hook. Every clone of its context shares this.
pub(crate) struct Run {
    pub runtime: Arc<Runtime>,
    pub controller: Arc<str>,
    pub handle: Arc<KeyHandle>,
    /// The object that the run is for, once it has been read.
    pub primary: OnceLock<Arc<Record>>,
    /// What the server said, if the run has had to ask.
    pub primary_is_gone: tokio::sync::OnceCell<bool>,
    /// `None` for a context that belongs to no controller.
    pub settings: Option<Arc<RunSettings>>,
    pub wake_causes: WakeCauses,
    /// The term that the key's Lease was in when the run began.
    pub term: Term,
    pub began: tokio::time::Instant,
    pub write_memory: WriteMemory,
    pub derivation: OnceLock<Box<Derivation>>,
    names: OnceLock<StoredNames>,
    /// Taken when the run ends. A context that outlives it can no longer write.
    run_state: Mutex<Option<RunState>>,
    waiting: Mutex<usize>,
    /// The caches that it waits for now, if the inspector is on.
    awaited: Mutex<slab::Slab<DependencySummary>>,
}

/// The settings of a controller that its writes depend on.
pub(crate) struct RunSettings {
    pub former_managers: Vec<String>,
    pub finalizers: Vec<String>,
}

/// What a run has read and written so far. It goes to the scheduler when the run ends.
#[derive(Default)]
pub(crate) struct RunState {
    pub dependencies: Dependencies,
    pub memory: KeyMemory,
    pub echoes: Vec<u64>,
    pub writes: Vec<WriteRecord>,
    pub depth: u32,
    pub requeue_after: Option<Duration>,
    /// What a run for a hub object and a member returned.
    pub result: Option<serde_json::Value>,
    /// The hub object in whose status that goes.
    pub reports_on: Option<Arc<Record>>,
    pub steps: Steps,
    pub sets: AppliedSets,
    /// Read from the key's object when it is first needed.
    pub inventory: Option<Inventory>,
    /// The clusters from `Context::connect`, to which writes to their objects have to go.
    pub connected: Vec<Cluster>,
    pub seen: Seen,
    /// The run answers a webhook's review.
    pub is_review: bool,
    /// Children that it has read, whose owner reference names another version of the key's object.
    pub outdated_children: Vec<(Cluster, Arc<Record>)>,
}

/// What a run has read, as far as it could be the name of a namespace. It is kept only while rights are recorded.
#[derive(Default)]
pub(crate) struct Seen {
    pub words: foldhash::HashSet<String>,
    /// That could hold any name.
    pub derived_value: bool,
}

/// Present if the run computes a derived value.
pub(crate) struct Derivation {
    /// Its reads need every write from before this, as if its term had begun then.
    pub since: Option<Instant>,
    /// The scopes that it has read from, each with the id of its cluster's client.
    pub sources: Mutex<OrderedMap<(u64, Kind, Scope), Cluster>>,
    /// Why it fails, whatever it returns.
    pub misuse: OnceLock<Error>,
}

/// What a key remembers from one run to the next.
#[derive(Default)]
pub(crate) struct KeyMemory {
    pub settled: Settled,
    pub unconfirmed_writes: UnconfirmedWrites,
    pub undo: Option<Box<UndoMemory>>,
    pub places: Option<Box<KnownPlaces>>,
    /// The key's object as it was last reconciled, for a clean-up after an edit that does not decode.
    pub last_decoded: Option<Arc<Record>>,
}

impl KeyMemory {
    pub fn is_empty(&self) -> bool {
        let Self {
            settled,
            unconfirmed_writes,
            undo,
            places,
            last_decoded,
        } = self;
        settled.is_empty()
            && unconfirmed_writes.is_empty()
            && undo.is_none()
            && places.is_none()
            && last_decoded.is_none()
    }
}

impl Run {
    pub fn new(
        runtime: Arc<Runtime>,
        controller: Arc<str>,
        settings: Option<Arc<RunSettings>>,
        handle: Arc<KeyHandle>,
        mut memory: KeyMemory,
        wake_causes: WakeCauses,
        term: Term,
    ) -> Arc<Self> {
        Arc::new(Self {
            runtime,
            controller,
            handle,
            primary: OnceLock::new(),
            primary_is_gone: Default::default(),
            settings,
            wake_causes,
            term,
            began: tokio::time::Instant::now(),
            write_memory: WriteMemory::after(std::mem::take(&mut memory.settled)),
            derivation: OnceLock::new(),
            names: OnceLock::new(),
            run_state: Mutex::new(Some(RunState {
                memory,
                ..RunState::default()
            })),
            waiting: Mutex::new(0),
            awaited: Mutex::default(),
        })
    }

    pub fn names(&self) -> &StoredNames {
        self.names.get_or_init(|| {
            StoredNames::new(&self.runtime.name, &self.controller, &self.handle.key)
        })
    }

    /// The field managers whose fields its applies take over.
    pub fn former_managers(&self) -> &[String] {
        self.settings
            .as_ref()
            .map_or(&[], |settings| &settings.former_managers)
    }

    pub fn finalizers(&self) -> &[String] {
        self.settings
            .as_ref()
            .map_or(&[], |settings| &settings.finalizers)
    }

    pub fn inventory_annotation(&self) -> String {
        names::inventory_annotation(&self.runtime.name, &self.controller)
    }

    /// Notes that a write may have changed the object, so that the key's next read asks the server.
    pub fn mark_unconfirmed(&self, object: &ObjectRef) {
        self.with_state(|run_state| {
            run_state
                .memory
                .unconfirmed_writes
                .add(object, Instant::now())
        });
    }

    /// Does nothing once the run has ended.
    pub fn with_state<T>(&self, update: impl FnOnce(&mut RunState) -> T) -> Option<T> {
        self.run_state.lock().as_mut().map(update)
    }

    pub fn depend_on(&self, subscription: Subscription) {
        let _repeat = self.with_state(|run_state| run_state.dependencies.add(subscription));
    }

    pub fn requeue_after(&self, delay: Duration) {
        self.with_state(|run_state| {
            run_state.requeue_after = Some(run_state.requeue_after.unwrap_or(MAX_WAIT).min(delay))
        });
    }

    pub fn is_derivation(&self) -> bool {
        self.derivation.get().is_some()
    }

    /// Checked before each attempt to write.
    pub fn may_write(&self) -> Result<()> {
        match self.with_state(|run_state| (self.is_derivation(), run_state.is_review)) {
            None => Err(Error::new(
                Cause::Stopped,
                "the run that this context belongs to is over",
            )),
            Some((_, true)) => Err(Error::new(Cause::Invalid, "a webhook cannot write")),
            Some((true, _)) => Err(Error::new(
                Cause::Invalid,
                "the function of a derived value cannot write",
            )),
            Some(_) => self.term.check(),
        }
    }

    pub fn end(&self, succeeded: bool) -> RunState {
        let mut run_state = self.run_state.lock().take().unwrap_or_default();
        run_state.memory.settled = self.write_memory.finish(succeeded);
        run_state
    }

    /// Awaits a cache without holding a worker (G6).
    pub async fn parked<T>(&self, wait: impl Future<Output = T>) -> T {
        let mut parking = Parking::new(self);
        let outcome = wait.await;
        if let Some(worker) = parking.leave() {
            // An error means that another branch of the run has parked it again.
            let _ = worker.await;
        }
        outcome
    }

    /// Lists a cache among those that the run waits for, until the result is dropped.
    pub fn show_awaited(&self, held: &Subscription) -> Option<Awaited<'_>> {
        let summary = self
            .handle
            .runner
            .wants_transitions()
            .then(|| held.summary())?;
        Some(Awaited(self, self.awaited.lock().insert(summary)))
    }

    pub fn awaited(&self) -> Vec<DependencySummary> {
        self.awaited
            .lock()
            .iter()
            .map(|(_, it)| it.clone())
            .collect()
    }

    fn tell_runner(&self, tell: impl FnOnce(&dyn KeyRunner, Arc<KeyHandle>)) {
        // Under the lock, so that nothing about this run follows the news of its end.
        self.with_state(|_| tell(&*self.handle.runner, self.handle.clone()));
    }
}

pub(crate) struct Awaited<'a>(&'a Run, usize);

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        self.0.awaited.lock().remove(self.1);
    }
}

/// One wait of a run, which may have several at once.
struct Parking<'a>(Option<&'a Run>);

impl<'a> Parking<'a> {
    fn new(run: &'a Run) -> Self {
        let mut waiting = run.waiting.lock();
        *waiting += 1;
        if *waiting == 1 {
            run.tell_runner(|runner, key| runner.park(key));
        }
        Self(Some(run))
    }

    fn leave(&mut self) -> Option<oneshot::Receiver<()>> {
        let run = self.0.take()?;
        let mut waiting = run.waiting.lock();
        *waiting -= 1;
        (*waiting == 0).then(|| {
            let (granted, worker) = oneshot::channel();
            run.tell_runner(|runner, key| runner.unpark(key, granted));
            worker
        })
    }
}

impl Drop for Parking<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}
