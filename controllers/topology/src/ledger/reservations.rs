//! The requests on a node that its snapshot may not cover.
//!
//! A reservation is *open* until the kubelet has admitted its pod. A report may list such a pod and not yet
//! count it, so the reservation outlives every resync. Once the pod is admitted or gone it is *closed*, and
//! the next report that accounts for the pod drops it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use fleetwatch::ObjectName;
use foldhash::HashMap;

use crate::model::{Demand, Phase, PodFacts, Request};

/// Time for a Binding that got no clear answer to be stored after all.
const DOUBT_PATIENCE: Duration = Duration::from_secs(1);
/// Time for the watch to show a bound pod. It never does if the pod's whole life fell into a gap.
const WATCH_PATIENCE: Duration = Duration::from_secs(30);

/// How the sending of a Binding ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Bound,
    Refused,
    Unknown,
}

/// A request to read a pod from the API server.
#[derive(Debug)]
pub struct Inquiry {
    pub pod: ObjectName,
    pub(super) node: Arc<str>,
    uid: Arc<str>,
    /// If the reservation has moved on from this, the read may be older than its latest Binding.
    about: Evidence,
}

/// What is known of whether the pod is on the node.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Evidence {
    None,
    InDoubt { since: Instant },
    Bound { since: Instant },
    Watched,
}

struct Reservation {
    pod: ObjectName,
    demand: Arc<Demand>,
    /// kube-scheduler may give up on a call and make another while the first is still under way.
    binds_in_flight: usize,
    evidence: Evidence,
}

#[derive(Default)]
pub struct Reservations {
    open: HashMap<Arc<str>, Reservation>,
    closed: Closed,
    /// Those that were closed before the node began to wait for a report that it can check.
    aged: Closed,
}

/// A sum, so that a node which never resyncs does not grow.
#[derive(Default)]
struct Closed {
    sum: Request,
    count: usize,
}

impl Reservations {
    pub fn count(&self) -> usize {
        self.open.len() + self.closed()
    }

    pub fn closed(&self) -> usize {
        self.closed.count + self.aged.count
    }

    pub fn is_empty(&self) -> bool {
        self.count() == 0
    }

    pub fn closed_total(&self) -> Request {
        Request::sum([&self.closed.sum, &self.aged.sum])
    }

    pub fn total(&self, except: Option<&str>) -> Request {
        let open = self.open.iter().filter(|(uid, _)| Some(&***uid) != except);
        Request::sum(
            open.map(|(_, reservation)| &reservation.demand.aligned)
                .chain([&self.closed.sum, &self.aged.sum]),
        )
    }

    pub fn begin_bind(&mut self, pod: &PodFacts) {
        self.reserve(pod).binds_in_flight += 1;
    }

    pub fn finish_bind(&mut self, uid: &str, outcome: Outcome, now: Instant) {
        let Some(reservation) = self.open.get_mut(uid) else {
            return;
        };
        reservation.binds_in_flight = reservation.binds_in_flight.saturating_sub(1);
        reservation.evidence = match (reservation.evidence, outcome) {
            (known @ (Evidence::Watched | Evidence::Bound { .. }), _)
            | (known, Outcome::Refused) => known,
            (_, Outcome::Bound) => Evidence::Bound { since: now },
            (_, Outcome::Unknown) => Evidence::InDoubt { since: now },
        };
        if reservation.binds_in_flight == 0 && reservation.evidence == Evidence::None {
            self.open.remove(uid);
        }
    }

    /// The watch shows the pod on the node. With `reserve`, it gets a reservation if it has none.
    pub fn see(&mut self, pod: &PodFacts, reserve: bool) {
        if self.open.contains_key(&pod.uid) || (reserve && pod.phase != Phase::Finished) {
            self.reserve(pod).evidence = Evidence::Watched;
        }
        if pod.phase != Phase::Pending {
            self.close(&pod.uid);
        }
    }

    pub fn close(&mut self, uid: &str) {
        if let Some(reservation) = self.open.remove(uid) {
            self.add_closed(&reservation.demand);
        }
    }

    pub fn add_closed(&mut self, demand: &Demand) {
        self.closed.sum.add(&demand.aligned);
        self.closed.count += 1;
    }

    pub fn drop_closed(&mut self) {
        (self.closed, self.aged) = Default::default();
    }

    pub fn age_closed(&mut self) {
        self.aged = Closed {
            sum: self.closed_total(),
            count: self.closed(),
        };
        self.closed = Closed::default();
    }

    pub fn drop_aged(&mut self) {
        self.aged = Closed::default();
    }

    pub fn inquiries(&self, node: &Arc<str>, now: Instant) -> impl Iterator<Item = Inquiry> {
        self.open.iter().filter_map(move |(uid, reservation)| {
            let due = match reservation.evidence {
                Evidence::InDoubt { since } => since + DOUBT_PATIENCE,
                Evidence::Bound { since } => since + WATCH_PATIENCE,
                Evidence::None | Evidence::Watched => return None,
            };
            (reservation.binds_in_flight == 0 && now >= due).then(|| Inquiry {
                pod: reservation.pod.clone(),
                node: node.clone(),
                uid: uid.clone(),
                about: reservation.evidence,
            })
        })
    }

    pub fn settle(&mut self, inquiry: &Inquiry, found: Option<&PodFacts>, now: Instant) {
        let Some(reservation) = self.open.get_mut(&inquiry.uid) else {
            return;
        };
        if reservation.binds_in_flight > 0 || reservation.evidence != inquiry.about {
            return;
        }
        match found.filter(|pod| pod.uid == inquiry.uid) {
            Some(pod) if pod.node.as_deref() != Some(&inquiry.node) => {
                drop(self.open.remove(&inquiry.uid))
            }
            Some(pod) if pod.phase != Phase::Finished => {
                reservation.evidence = Evidence::Bound { since: now }
            }
            // It may have run here, so only a resync can tell what is free.
            _ => self.close(&inquiry.uid),
        }
    }

    fn reserve(&mut self, pod: &PodFacts) -> &mut Reservation {
        self.open
            .entry(pod.uid.clone())
            .or_insert_with(|| Reservation {
                pod: pod.name.clone(),
                demand: pod.demand.clone(),
                binds_in_flight: 0,
                evidence: Evidence::None,
            })
    }
}
