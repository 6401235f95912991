//! What is free on each node, given reports that are always late: the over-reserve cache.
//!
//! The [`Ledger`] does no I/O and is told the time. Its owner feeds it the three watches, calls
//! [`start`](Ledger::start) once they have loaded, and collects the [`Notice`]s after every change.

mod node;
mod preemption;
mod reservations;
mod residents;
mod snapshot;
#[cfg(test)]
mod tests;
mod waiting;

use std::{sync::Arc, time::Instant};

use fleetwatch::ObjectName;
use foldhash::HashMap;

use self::{node::Node, preemption::Preemptor, waiting::Waiting};
pub use self::{
    node::Report,
    preemption::{Bar, Candidate},
    reservations::{Inquiry, Outcome},
};
use crate::{
    Options,
    model::{Allocatable, PodFacts},
    placement::{Filter, Rejection, Room, Scorer},
};

/// Something for the owner to act on or to report.
#[derive(Debug, PartialEq)]
pub enum Notice {
    /// This pod has a new [`retry`](Ledger::retry) number.
    Retry(ObjectName),
    Resynced {
        node: Arc<str>,
    },
    /// The node's latest NRT does not cover the pods that are on it.
    OutOfStep {
        node: Arc<str>,
        why: String,
    },
    /// The node's NRT has no fingerprint that could ever match.
    Unsigned {
        node: Arc<str>,
        why: String,
    },
    /// kube-scheduler has preempted pods for this one without calling `/preempt`.
    PreemptedUnasked {
        pod: ObjectName,
        node: Box<str>,
    },
}

/// A count of nodes and reservations.
#[derive(Debug, Default, PartialEq)]
pub struct Census {
    pub reported: usize,
    pub dirty: usize,
    pub stale: usize,
    pub malformed: usize,
    pub without_fingerprint: usize,
    pub claimed: usize,
    pub reservations: usize,
}

/// A node that kube-scheduler offers for a pod.
#[derive(Clone, Copy)]
pub struct Offer<'a> {
    pub node: &'a str,
    /// If the call carries the whole Node.
    pub allocatable: Option<&'a Allocatable>,
}

pub struct Ledger {
    options: Arc<Options>,
    started: bool,
    nodes: HashMap<Arc<str>, Node>,
    nodes_ever: u64,
    waiting: Waiting,
    preemptors: HashMap<Arc<str>, Preemptor>,
    notices: Vec<Notice>,
}

/// What the watches say.
impl Ledger {
    pub fn new(options: Arc<Options>) -> Self {
        let (nodes, waiting, preemptors) = Default::default();
        Self {
            options,
            started: false,
            nodes,
            nodes_ever: 0,
            waiting,
            preemptors,
            notices: Vec::new(),
        }
    }

    /// Takes the first snapshots, now that it is known which pods they should cover.
    pub fn start(&mut self) {
        self.started = true;
        for node in self.nodes.values_mut() {
            node.resync(&self.options, &mut self.notices);
        }
    }

    pub fn handle_node(&mut self, name: &str, allocatable: Option<Allocatable>) {
        self.change(name, |node, _| node.set_allocatable(allocatable));
    }

    pub fn handle_report(&mut self, name: &str, report: Report) {
        self.change(name, |node, _| node.set_report(report));
    }

    /// A pod was added or has changed.
    pub fn handle_pod(&mut self, pod: &PodFacts) {
        let Some(name) = &pod.node else {
            let inherited = !self.started && is_ours(pod, &self.options);
            self.waiting.watch(pod, inherited, &mut self.notices);
            return self.follow_nomination(pod);
        };
        self.waiting.forget(&pod.uid);
        self.change(name, |node, options| node.set_pod(pod, options));
        self.forget_preemptor(&pod.uid);
    }

    /// A pod was deleted, or has left a watch that shows no finished pods.
    pub fn handle_pod_gone(&mut self, pod: &PodFacts) {
        self.waiting.forget(&pod.uid);
        self.forget_preemptor(&pod.uid);
        if let Some(name) = &pod.node {
            self.change(name, |node, _| node.remove_pod(pod));
        }
    }

    /// The periodic resync, which only nodes with a report that cannot be checked need.
    pub fn resync(&mut self, now: Instant) {
        for node in self.nodes.values_mut() {
            node.outwait_exporter(now, &self.options, &mut self.notices);
            self.waiting.reconsider(node, &mut self.notices);
        }
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub fn census(&self) -> Census {
        let mut census = Census::default();
        self.nodes.values().for_each(|node| node.count(&mut census));
        census
    }

    /// A number that grows each time that kube-scheduler should try an unbound pod again.
    pub fn retry(&self, uid: &str) -> Option<u64> {
        self.waiting.retry(uid)
    }

    /// Applies a change to a node, and then whatever follows from it.
    fn change<T>(&mut self, name: &str, change: impl FnOnce(&mut Node, &Options) -> T) -> T {
        let node = self.nodes.entry(name.into()).or_insert_with_key(|name| {
            self.nodes_ever += 1;
            Node::new(self.nodes_ever, name.clone())
        });
        let result = change(node, &self.options);
        if self.started {
            node.resync(&self.options, &mut self.notices);
            self.waiting.reconsider(node, &mut self.notices);
        }
        if node.is_empty() {
            self.nodes.remove(name);
        }
        result
    }
}

/// What kube-scheduler asks.
impl Ledger {
    /// A verdict for each offer. Nothing is reserved.
    pub fn filter<'a>(
        &mut self,
        pod: &PodFacts,
        offers: impl Iterator<Item = Offer<'a>>,
        now: Instant,
    ) -> Vec<Result<(), Rejection>> {
        let (mut filter, mut refusers) = (Filter::new(&pod.demand), Vec::new());
        let verdicts = offers
            .map(|offer| {
                let Some(node) = self.nodes.get(offer.node) else {
                    return Ok(());
                };
                let allocatable = offer.allocatable.unwrap_or(node.allocatable());
                node.check(pod, &mut filter, allocatable)
                    .inspect_err(|_| refusers.push(node.id))
            })
            .collect();
        self.waiting.turn_away(pod, &refusers, now);
        verdicts
    }

    /// A score from 0 to 100 for each offer.
    pub fn score<'a>(&self, pod: &PodFacts, offers: impl Iterator<Item = Offer<'a>>) -> Vec<u8> {
        let mut scorer = Scorer::new(
            &pod.demand,
            self.options.scoring_strategy,
            &self.options.resource_weights,
        );
        offers
            .map(|offer| {
                scorer.score(
                    self.nodes
                        .get(offer.node)
                        .map_or(Room::Unreported, Node::room),
                )
            })
            .collect()
    }

    /// The point of decision: filters once more and reserves. After `Ok`, the caller sends the Binding
    /// and calls [`finish_bind`](Self::finish_bind).
    pub fn begin_bind(
        &mut self,
        pod: &PodFacts,
        name: &str,
        now: Instant,
    ) -> Result<(), Rejection> {
        if let Some(node) = self.nodes.get(name)
            && let Err(rejection) = node.check_for_bind(pod)
        {
            self.waiting.turn_away(pod, &[node.id], now);
            return Err(rejection);
        }
        self.change(name, |node, options| node.reserve_for_bind(pod, options));
        Ok(())
    }

    pub fn finish_bind(&mut self, uid: &str, name: &str, outcome: Outcome, now: Instant) {
        self.change(name, |node, _| {
            node.with_reservations(|held| held.finish_bind(uid, outcome, now))
        });
    }

    /// Ends whatever has run out of time. Call it about once a second.
    pub fn expire(&mut self, now: Instant) {
        self.waiting.expire(now);
        self.age_preemptors(now);
    }

    /// The reservations that only a fresh read of their pod can settle.
    pub fn inquiries(&self, now: Instant) -> Vec<Inquiry> {
        self.nodes
            .values()
            .flat_map(|node| node.inquiries(now))
            .collect()
    }

    /// `found` is the pod of that name, as read after the inquiry was issued.
    pub fn settle(&mut self, inquiry: &Inquiry, found: Option<&PodFacts>, now: Instant) {
        self.change(&inquiry.node, |node, _| {
            node.with_reservations(|held| held.settle(inquiry, found, now))
        });
    }
}

fn is_ours(pod: &PodFacts, options: &Options) -> bool {
    options
        .scheduler_names
        .iter()
        .any(|name| **name == *pod.scheduler)
}
