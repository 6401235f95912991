//! The seats that this replica holds now, and who is told when that changes.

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
pub(crate) enum Seat {
    /// The home cluster's keys, and without shards all others too.
    Leader,
    /// Being one of the shards.
    Replica,
    Member(ClusterName),
}

#[derive(Clone)]
pub(crate) enum News {
    Began(Seat, Term),
    Ended(Seat),
    /// The listed members that belong to other replicas.
    Elsewhere(Arc<[ClusterName]>),
}

pub(crate) struct Seats {
    /// The name of the leader's Lease, if there are replicas.
    pub lease_name: Option<String>,
    sharded: bool,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    terms: BTreeMap<Seat, Term>,
    elsewhere: Arc<[ClusterName]>,
    listeners: BTreeMap<u64, Box<dyn Fn(News) + Send>>,
}

/// Dropping it removes its listener.
#[must_use]
pub(crate) struct SeatsSubscription {
    seats: Weak<Seats>,
    id: u64,
}

impl Drop for SeatsSubscription {
    fn drop(&mut self) {
        if let Some(seats) = self.seats.upgrade() {
            let _listener = seats.state.lock().listeners.remove(&self.id);
        }
    }
}

impl Seats {
    /// A manager without replicas leads for ever.
    pub fn new(manager: &str, replicas: Option<&Replicas>) -> Self {
        let terms = replicas.is_none().then_some((Seat::Leader, Term::Unlimited)).into_iter().collect();
        Self {
            lease_name: replicas.map(|replicas| replicas.lease_name.as_deref().unwrap_or(manager).into()),
            sharded: replicas.is_some_and(Replicas::is_sharded),
            state: Mutex::new(State { terms, ..State::default() }),
            changed: Notify::new(),
        }
    }

    pub fn is_sharded(&self) -> bool {
        self.sharded
    }

    pub fn term(&self, seat: &Seat) -> Term {
        self.state.lock().terms.get(seat).cloned().unwrap_or(Term::Absent)
    }

    /// Waits until this replica leads.
    pub async fn leader_term(&self) -> Term {
        loop {
            let changed = pin!(self.changed.notified());
            match self.term(&Seat::Leader) {
                Term::Absent => changed.await,
                term => return term,
            }
        }
    }

    /// Tells `listener` how things stand, and then of each change. It must not use the seats.
    pub fn subscribe(self: &Arc<Self>, listener: impl Fn(News) + Send + 'static) -> SeatsSubscription {
        let mut state = self.state.lock();
        listener(News::Elsewhere(state.elsewhere.clone()));
        state.terms.iter().for_each(|(seat, term)| listener(News::Began(seat.clone(), term.clone())));
        let id = state.listeners.last_key_value().map_or(0, |(last, _)| last + 1);
        state.listeners.insert(id, Box::new(listener));
        SeatsSubscription { seats: Arc::downgrade(self), id }
    }

    pub(super) fn publish(&self, news: &News) {
        let mut state = self.state.lock();
        match news {
            News::Began(seat, term) => drop(state.terms.insert(seat.clone(), term.clone())),
            News::Ended(seat) => state.terms.remove(seat).iter().for_each(Term::end),
            News::Elsewhere(members) => state.elsewhere = members.clone(),
        }
        state.listeners.values().for_each(|listener| listener(news.clone()));
        drop(state);
        self.changed.notify_waiters();
    }

    /// Ends every term at once. Listeners are dropped unheard.
    pub fn close(&self) {
        let state = std::mem::take(&mut *self.state.lock());
        state.terms.values().for_each(Term::end);
    }
}
