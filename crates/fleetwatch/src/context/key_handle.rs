//! The way from a key's dependencies and runs back to whoever schedules it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{live_keys::Registration, names::StoredNames, runtime::Runtime};
use crate::{
    Key,
    cache::{Notice, Watcher, WriterId},
    scheduler::wake::Wake,
};

const MAX_PENDING_WAKES: usize = 8;
/// Past this many wakes that may all be echoes of its own writes, a key runs again to be sure.
const MAX_PENDING_ECHOES: usize = 256;

/// Whoever runs a key. No method may block, since each can be called under a cache's lock.
pub(crate) trait KeyRunner: Send + Sync {
    /// The key has wakes to [take](KeyHandle::take_wakes).
    fn wake(&self, key: Arc<KeyHandle>);

    /// The key's run has begun to wait, and needs no worker meanwhile.
    fn park(&self, _key: Arc<KeyHandle>) {}

    /// The run goes on once `granted` is used or dropped.
    fn unpark(&self, _key: Arc<KeyHandle>, _granted: oneshot::Sender<()>) {}

    /// Whether a wake should keep both states of an updated object, for the inspector to compare.
    fn wants_transitions(&self) -> bool {
        false
    }
}

/// One life of one key: how its dependencies and its runs reach its runner.
pub(crate) struct KeyHandle {
    pub key: Key,
    pub id: WriterId,
    pub runner: Arc<dyn KeyRunner>,
    this: std::sync::Weak<Self>,
    pending: Mutex<Vec<Wake>>,
    _live: Registration,
}

impl KeyHandle {
    pub fn new(
        runtime: &Runtime,
        controller: &str,
        key: Key,
        runner: Arc<dyn KeyRunner>,
    ) -> Arc<Self> {
        let _live = runtime
            .live_keys
            .register(&StoredNames::new(&runtime.name, controller, &key).key_hash);
        Arc::new_cyclic(|this| Self {
            key,
            id: runtime.env.unique_id(),
            runner,
            this: this.clone(),
            pending: Mutex::default(),
            _live,
        })
    }

    /// Only the first pending wake sends a message, so that the inbox grows with the keys and not with the changes.
    pub fn wake(&self, describe: impl FnOnce() -> Option<Wake>) {
        let mut pending = self.pending.lock();
        // The key runs in any case, and further wakes would only add reasons.
        let is_full = pending.len() >= MAX_PENDING_WAKES;
        let certain = is_full
            .then(|| {
                pending
                    .iter()
                    .rposition(|wake| wake.possible_echo().is_none())
            })
            .flatten();
        if certain.is_some() && !self.runner.wants_transitions() {
            return;
        }
        let Some(mut wake) = describe() else { return };
        // The inspector counts them. Only the scheduler can tell whether an echo is a reason.
        if let Some(certain) = certain
            && (wake.possible_echo().is_none() || pending.len() >= MAX_PENDING_ECHOES)
        {
            return pending[certain].trail.get_or_insert_default().fold(wake);
        }
        if pending.len() == MAX_PENDING_ECHOES {
            wake.event_id = None;
        }
        pending.push(wake);
        if pending.len() == 1
            && let Some(this) = self.this.upgrade()
        {
            self.runner.wake(this);
        }
    }

    pub fn take_wakes(&self) -> Vec<Wake> {
        std::mem::take(&mut self.pending.lock())
    }
}

impl Watcher for KeyHandle {
    fn notify(&self, notice: Notice<'_>) {
        self.wake(|| Wake::from_notice(&notice, self.runner.wants_transitions()));
    }
}
