//! The messages that reach a controller's dispatcher. One channel carries them all, so a wake that
//! came before the end of a run is always seen before it.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use crate::{
    Cluster, ClusterName, Error, Key, RunRecord,
    context::{
        key_handle::{KeyHandle, KeyRunner},
        run::RunState,
    },
    lease::LeaseEvent,
    scheduler::{outcome::Outcome, wake::Wake},
};

pub(crate) enum Message {
    /// The key has [pending wakes](KeyHandle::take_wakes).
    Wake(Arc<KeyHandle>),
    /// Wakes a key, creating it if need be. Without an object, wakes every key of the cluster.
    Trigger(Key, Wake),
    Park(Arc<KeyHandle>),
    Unpark(Arc<KeyHandle>, oneshot::Sender<()>),
    Finish(Arc<KeyHandle>, Box<Finished>),
    /// One of the things that the first run in a cluster waits for is ready, or has failed.
    Gate {
        cluster_state: ClusterId,
        gate: usize,
        state: Result<(), Error>,
    },
    SyncTimeout(ClusterId),
    HeldLeases(LeaseEvent),
    Join(Cluster),
    Leave(ClusterName),
    /// Answered once every earlier message has been handled.
    Flush(oneshot::Sender<()>),
    Audit(mpsc::UnboundedSender<RunRecord>),
    /// Start nothing more, and end once the running keys have.
    Drain,
}

/// A cluster's name, and which of the clusters that have borne it.
pub(crate) type ClusterId = (ClusterName, u64);

/// What a run hands back when it ends.
pub(crate) struct Finished {
    pub outcome: Outcome,
    pub run_state: RunState,
}

pub(crate) struct Inbox {
    sender: mpsc::UnboundedSender<Message>,
    wants_transitions: bool,
}

impl Inbox {
    pub fn new(wants_transitions: bool) -> (Arc<Self>, mpsc::UnboundedReceiver<Message>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (
            Arc::new(Self {
                sender,
                wants_transitions,
            }),
            receiver,
        )
    }

    /// A dispatcher that has stopped needs no message.
    pub fn send(&self, message: Message) {
        let _ = self.sender.send(message);
    }

    pub async fn closed(&self) {
        self.sender.closed().await;
    }
}

impl KeyRunner for Inbox {
    fn wake(&self, key: Arc<KeyHandle>) {
        self.send(Message::Wake(key));
    }

    fn park(&self, key: Arc<KeyHandle>) {
        self.send(Message::Park(key));
    }

    fn unpark(&self, key: Arc<KeyHandle>, granted: oneshot::Sender<()>) {
        self.send(Message::Unpark(key, granted));
    }

    fn wants_transitions(&self) -> bool {
        self.wants_transitions
    }
}
