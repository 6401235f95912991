//! The Leases that this replica holds now, and who is told when that changes.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Replicas, Term};
use crate::ClusterName;

/// What a Lease gives the right to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum LeaseScope {
    /// The home cluster's keys, and without shards all others too.
    Leader,
    /// Being one of the shards.
    Replica,
    Member(ClusterName),
}

#[derive(Clone)]
pub(crate) enum LeaseEvent {
    Began(LeaseScope, Term),
    Ended(LeaseScope),
    /// The listed members that belong to other replicas.
    Elsewhere(Arc<[ClusterName]>),
}

/// The term of each Lease that this replica holds. The Lease driver changes it, and the controllers follow it.
pub(crate) struct HeldLeases {
    /// The name of the leader's Lease, if there are replicas.
    pub lease_name: Option<String>,
    sharded: bool,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    terms: BTreeMap<LeaseScope, Term>,
    elsewhere: Arc<[ClusterName]>,
    listeners: BTreeMap<u64, Box<dyn Fn(LeaseEvent) + Send>>,
}

/// Dropping it removes its listener.
#[must_use]
pub(crate) struct LeaseSubscription {
    leases: Weak<HeldLeases>,
    id: u64,
}

impl Drop for LeaseSubscription {
    fn drop(&mut self) {
        if let Some(leases) = self.leases.upgrade() {
            let _listener = leases.state.lock().listeners.remove(&self.id);
        }
    }
}

impl HeldLeases {
    /// A manager without replicas leads for ever.
    pub fn new(manager: &str, replicas: Option<&Replicas>) -> Self {
        let terms = replicas
            .is_none()
            .then_some((LeaseScope::Leader, Term::Unlimited))
            .into_iter()
            .collect();
        Self {
            lease_name: replicas
                .map(|replicas| replicas.lease_name.as_deref().unwrap_or(manager).into()),
            sharded: replicas.is_some_and(Replicas::is_sharded),
            state: Mutex::new(State {
                terms,
                ..State::default()
            }),
            changed: Notify::new(),
        }
    }

    pub fn is_sharded(&self) -> bool {
        self.sharded
    }

    pub fn term(&self, lease_scope: &LeaseScope) -> Term {
        self.state
            .lock()
            .terms
            .get(lease_scope)
            .cloned()
            .unwrap_or(Term::Absent)
    }

    /// Waits until this replica leads.
    pub async fn leader_term(&self) -> Term {
        loop {
            let changed = pin!(self.changed.notified());
            match self.term(&LeaseScope::Leader) {
                Term::Absent => changed.await,
                term => return term,
            }
        }
    }

    /// Tells `listener` how things stand, and then of each change. It must not use these Leases.
    pub fn subscribe(
        self: &Arc<Self>,
        listener: impl Fn(LeaseEvent) + Send + 'static,
    ) -> LeaseSubscription {
        let mut state = self.state.lock();
        listener(LeaseEvent::Elsewhere(state.elsewhere.clone()));
        state.terms.iter().for_each(|(lease_scope, term)| {
            listener(LeaseEvent::Began(lease_scope.clone(), term.clone()))
        });
        let id = state
            .listeners
            .last_key_value()
            .map_or(0, |(last, _)| last + 1);
        state.listeners.insert(id, Box::new(listener));
        LeaseSubscription {
            leases: Arc::downgrade(self),
            id,
        }
    }

    pub(super) fn publish(&self, event: &LeaseEvent) {
        let mut state = self.state.lock();
        match event {
            LeaseEvent::Began(lease_scope, term) => {
                drop(state.terms.insert(lease_scope.clone(), term.clone()))
            }
            LeaseEvent::Ended(lease_scope) => {
                state.terms.remove(lease_scope).iter().for_each(Term::end)
            }
            LeaseEvent::Elsewhere(members) => state.elsewhere = members.clone(),
        }
        state
            .listeners
            .values()
            .for_each(|listener| listener(event.clone()));
        drop(state);
        self.changed.notify_waiters();
    }

    /// Ends every term at once. Listeners are dropped unheard.
    pub fn close(&self) {
        let state = std::mem::take(&mut *self.state.lock());
        state.terms.values().for_each(Term::end);
    }
}
