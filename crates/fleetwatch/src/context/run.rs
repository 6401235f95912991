//! One run of one key: what it has read and written so far, and its claim on a worker.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

use super::{
    key_handle::{KeyHandle, KeyRunner},
    memory::{
        UndoMemory,
        applied_sets::AppliedSets,
        inventory::{Inventory, KnownPlaces},
        steps::Steps,
        unconfirmed_writes::Doubts,
    },
    names::{self, StoredNames},
    runtime::Installation,
};
use crate::{
    Cause, Cluster, Error, ObjectRef, Result, WriteRecord,
    cache::Subscription,
    lease::Term,
    object::Record,
    scheduler::{hot_loop::Lineage, tracker::Dependencies},
    types::tuning::LONGEST_WAIT,
};

/// One call of a reconciler or a clean-up hook. Every clone of its context shares this.
pub(crate) struct Run {
    pub installation: Arc<Installation>,
    pub controller: Arc<str>,
    pub handle: Arc<KeyHandle>,
    /// The object that the run is for, once it has been read.
    pub primary: OnceLock<Arc<Record>>,
    /// `None` for a context that belongs to no controller.
    pub settings: Option<Arc<RunSettings>>,
    pub lineage: Lineage,
    /// The term that the key's seat was in when the run began.
    pub term: Term,
    names: OnceLock<StoredNames>,
    /// Taken when the run ends. A context that outlives it can no longer write.
    progress: Mutex<Option<Progress>>,
    waiting: Mutex<usize>,
}

/// The settings of a controller that its writes depend on.
pub(crate) struct RunSettings {
    pub former_managers: Vec<String>,
    pub finalizers: Vec<String>,
}

/// What a run has read and written so far. It goes to the scheduler when the run ends.
#[derive(Default)]
pub(crate) struct Progress {
    pub dependencies: Dependencies,
    pub memory: Memory,
    /// The part of `memory.settled` that this run has used.
    pub settled: HashMap<u64, u64>,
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
}

/// What a key remembers from one run to the next.
#[derive(Default)]
pub(crate) struct Memory {
    /// For each write, a digest of its body and of the content that it left.
    pub settled: HashMap<u64, u64>,
    pub doubts: Doubts,
    pub undo: UndoMemory,
    pub places: Option<Box<KnownPlaces>>,
    /// The key's object as it was last reconciled, for a clean-up after an edit that does not decode.
    pub last_decoded: Option<Arc<Record>>,
}

impl Run {
    pub fn new(
        installation: Arc<Installation>,
        controller: Arc<str>,
        settings: Option<Arc<RunSettings>>,
        handle: Arc<KeyHandle>,
        memory: Memory,
        lineage: Lineage,
        term: Term,
    ) -> Arc<Self> {
        Arc::new(Self {
            installation,
            controller,
            handle,
            primary: OnceLock::new(),
            settings,
            lineage,
            term,
            names: OnceLock::new(),
            progress: Mutex::new(Some(Progress { memory, ..Progress::default() })),
            waiting: Mutex::new(0),
        })
    }

    pub fn names(&self) -> &StoredNames {
        self.names
            .get_or_init(|| StoredNames::new(&self.installation.name, &self.controller, &self.handle.key))
    }

    /// The field managers whose fields its applies take over.
    pub fn former_managers(&self) -> &[String] {
        self.settings.as_ref().map_or(&[], |settings| &settings.former_managers)
    }

    pub fn finalizers(&self) -> &[String] {
        self.settings.as_ref().map_or(&[], |settings| &settings.finalizers)
    }

    pub fn shared_label(&self, object: &ObjectRef) -> String {
        names::shared_label(&self.installation.name, object)
    }

    pub fn inventory_annotation(&self) -> String {
        names::inventory_annotation(&self.installation.name, &self.controller)
    }

    /// Notes that a write may have changed the object, so that the key's next read asks the server.
    pub fn doubt(&self, object: &ObjectRef) {
        self.with_progress(|progress| progress.memory.doubts.add(object, Instant::now()));
    }

    /// Does nothing once the run has ended.
    pub fn with_progress<T>(&self, update: impl FnOnce(&mut Progress) -> T) -> Option<T> {
        self.progress.lock().as_mut().map(update)
    }

    pub fn depend_on(&self, subscription: Subscription) {
        let _repeat = self.with_progress(|progress| progress.dependencies.add(subscription));
    }

    pub fn requeue_after(&self, delay: Duration) {
        self.with_progress(|progress| {
            progress.requeue_after = Some(progress.requeue_after.unwrap_or(LONGEST_WAIT).min(delay))
        });
    }

    /// Checked before each attempt to write.
    pub fn may_write(&self) -> Result<()> {
        self.with_progress(|_| ())
            .ok_or_else(|| Error::new(Cause::Stopped, "the run that this context belongs to is over"))?;
        self.term.check()
    }

    /// Whether a write with this body last left exactly this content, so that it need not be sent.
    pub fn is_settled(&self, write: u64, state: u64) -> bool {
        let known = |progress: &mut Progress| {
            let same = progress.settled.get(&write).or(progress.memory.settled.get(&write)) == Some(&state);
            if same {
                progress.settled.insert(write, state);
            }
            same
        };
        self.with_progress(known).unwrap_or(false)
    }

    pub fn settle(&self, write: u64, state: u64) {
        self.with_progress(|progress| progress.settled.insert(write, state));
    }

    /// Whether an earlier run settled this write, in whatever state.
    pub fn remembered(&self, write: u64) -> bool {
        self.with_progress(|progress| progress.memory.settled.contains_key(&write)) == Some(true)
    }

    /// Whether this run or an earlier one did.
    pub fn remembers(&self, write: u64) -> bool {
        self.remembered(write)
            || self.with_progress(|progress| progress.settled.contains_key(&write)) == Some(true)
    }

    /// An audit zeroes what the key remembers, so that the server judges each write.
    pub fn is_audited(&self, write: u64) -> bool {
        self.with_progress(|progress| progress.memory.settled.get(&write) == Some(&0)) == Some(true)
    }

    pub fn forget(&self, write: u64) {
        self.with_progress(|progress| {
            (progress.settled.remove(&write), progress.memory.settled.remove(&write))
        });
    }

    pub fn end(&self, succeeded: bool) -> Progress {
        let mut progress = self.progress.lock().take().unwrap_or_default();
        if succeeded {
            progress.memory.settled = std::mem::take(&mut progress.settled);
        } else {
            progress.memory.settled.extend(progress.settled.drain());
        }
        progress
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

    fn tell_runner(&self, tell: impl FnOnce(&dyn KeyRunner, Arc<KeyHandle>)) {
        // Under the lock, so that nothing about this run follows the news of its end.
        self.with_progress(|_| tell(&*self.handle.runner, self.handle.clone()));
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
