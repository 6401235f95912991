//! The messages that reach a controller's dispatcher. One channel carries them all, so a wake that
//! came before the end of a run is always seen before it.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::{
    Installation,
    execute::Finished,
    live_keys::Registration,
    names::StoredNames,
    scene::Look,
    trace::{Transition, Witness},
    tracker::Wake,
};
use crate::{
    Cluster, ClusterName, ControllerStatus, Error, Key, RunRecord,
    cache::{Notice, Watcher, WriterId},
    lease::News,
    object::Record,
};

const MAX_PENDING_WAKES: usize = 8;
/// Past this many wakes that may all be echoes of its own writes, a key runs again to be sure.
const MAX_PENDING_ECHOES: usize = 256;

pub(crate) enum Message {
    /// The key has [pending wakes](KeyHandle::take_wakes).
    Wake(Arc<KeyHandle>),
    /// Wakes a key, creating it if need be. Without an object, wakes every key of the cluster.
    Trigger(Key, Wake),
    Park(Arc<KeyHandle>),
    Unpark(Arc<KeyHandle>, oneshot::Sender<()>),
    Finish(Arc<KeyHandle>, Box<Finished>),
    /// One of the things that a lane's first run waits for is ready, or has failed.
    Gate {
        lane: LaneId,
        gate: usize,
        state: Result<(), Error>,
    },
    SyncTimeout(LaneId),
    Seats(News),
    Join(Cluster),
    Leave(ClusterName),
    Status(oneshot::Sender<ControllerStatus>),
    Look(Look),
    Audit(mpsc::UnboundedSender<RunRecord>),
    /// Start nothing more, and end once the running keys have.
    Drain,
}

/// A cluster's name, and which of the clusters that have borne it.
pub(crate) type LaneId = (ClusterName, u64);

#[derive(Clone)]
pub(crate) struct Inbox(Arc<Channel>);

struct Channel {
    sender: mpsc::UnboundedSender<Message>,
    witness: Option<Witness>,
}

impl Inbox {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Message>) {
        Self::with_witness(None)
    }

    pub fn with_witness(witness: Option<Witness>) -> (Self, mpsc::UnboundedReceiver<Message>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(Arc::new(Channel { sender, witness })), receiver)
    }

    pub fn witness(&self) -> Option<&Witness> {
        self.0.witness.as_ref()
    }

    /// Both states of an update, if there is a witness to compare them.
    pub fn transition(
        &self,
        old: Option<&Arc<Record>>,
        new: Option<&Arc<Record>>,
    ) -> Option<Arc<Transition>> {
        let (_, old, new) = (self.witness()?, old?, new?);
        Some(Arc::new(Transition { old: old.clone(), new: new.clone() }))
    }

    pub fn wake_for(&self, notice: &Notice) -> Option<Wake> {
        let mut wake = Wake::from_notice(notice)?;
        if let Notice::Changed { old, new, .. } = *notice {
            wake.transition = self.transition(old, new);
        }
        Some(wake)
    }

    /// A dispatcher that has stopped needs no message.
    pub fn send(&self, message: Message) {
        let _ = self.0.sender.send(message);
    }

    pub async fn closed(&self) {
        self.0.sender.closed().await;
    }
}

pub(crate) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

/// One life of one key: how its dependencies and its runs reach the dispatcher.
pub(crate) struct KeyHandle {
    pub key: Key,
    pub id: WriterId,
    pub inbox: Inbox,
    this: std::sync::Weak<Self>,
    pending: Mutex<Vec<Wake>>,
    _live: Registration,
}

impl KeyHandle {
    pub fn new(installation: &Installation, controller: &str, key: Key, inbox: Inbox) -> Arc<Self> {
        let _live =
            installation.live_keys.register(&StoredNames::new(&installation.name, controller, &key).key_hash);
        Arc::new_cyclic(|this| Self {
            key,
            id: unique_id(),
            inbox,
            this: this.clone(),
            pending: Mutex::default(),
            _live,
        })
    }

    /// Only the first pending wake sends a message, so that the inbox grows with the keys and not with the changes.
    pub fn wake(&self, describe: impl FnOnce() -> Option<Wake>) {
        let mut pending = self.pending.lock();
        // The key runs in any case, and further wakes would only add reasons.
        if pending.len() >= MAX_PENDING_WAKES
            && pending.iter().rev().any(|wake| wake.possible_echo().is_none())
        {
            return;
        }
        let Some(mut wake) = describe() else { return };
        if pending.len() == MAX_PENDING_ECHOES {
            wake.stamp = None;
        }
        pending.push(wake);
        if pending.len() == 1
            && let Some(this) = self.this.upgrade()
        {
            self.inbox.send(Message::Wake(this));
        }
    }

    pub fn take_wakes(&self) -> Vec<Wake> {
        std::mem::take(&mut self.pending.lock())
    }
}

impl Watcher for KeyHandle {
    fn notify(&self, notice: Notice<'_>) {
        self.wake(|| self.inbox.wake_for(&notice));
    }
}
