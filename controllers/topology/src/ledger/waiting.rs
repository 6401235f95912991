//! Unbound pods and the nodes that turned them away. kube-scheduler cannot see when those have room again.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;

use super::{Notice, node::Node};
use crate::{model::PodFacts, placement::Filter};

/// How long a pod is remembered that the watch does not show. kube-scheduler retries by itself after that.
const UNWATCHED_LIFETIME: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Waiting {
    pods: HashMap<Arc<str>, Waiter>,
    retries: u64,
}

struct Waiter {
    pod: PodFacts,
    /// Node ids, sorted.
    refusers: Vec<u64>,
    /// It is older than this process, so nodes that are not known may have turned it away.
    inherited: bool,
    retry: Option<u64>,
    expires: Option<Instant>,
}

impl Waiting {
    pub fn watch(&mut self, pod: &PodFacts, inherited: bool, notices: &mut Vec<Notice>) {
        let waiter = Waiter::of(&mut self.pods, pod, None);
        waiter.expires = None;
        waiter.inherited |= inherited;
        if waiter.inherited && pod.unschedulable {
            // The next filter call shows who turns it away.
            waiter.inherited = false;
            waiter.ask_for_retry(&mut self.retries, notices);
        }
    }

    pub fn forget(&mut self, uid: &str) {
        self.pods.remove(uid);
    }

    pub fn expire(&mut self, now: Instant) {
        self.pods
            .retain(|_, waiter| waiter.expires.is_none_or(|expires| now < expires));
    }

    pub fn turn_away(&mut self, pod: &PodFacts, nodes: &[u64], now: Instant) {
        if !nodes.is_empty() {
            let Waiter {
                refusers,
                inherited,
                ..
            } = Waiter::of(&mut self.pods, pod, Some(now + UNWATCHED_LIFETIME));
            *inherited = false;
            refusers.extend(nodes);
            refusers.sort_unstable();
            refusers.dedup();
        }
    }

    pub fn knows(&self, uid: &str) -> bool {
        self.pods.contains_key(uid)
    }

    pub fn is_watched(&self, uid: &str) -> bool {
        self.pods
            .get(uid)
            .is_some_and(|waiter| waiter.expires.is_none())
    }

    pub fn ask_for_retry(&mut self, uid: &str, notices: &mut Vec<Notice>) {
        if let Some(waiter) = self.pods.get_mut(uid) {
            waiter.ask_for_retry(&mut self.retries, notices);
        }
    }

    pub fn retry(&self, uid: &str) -> Option<u64> {
        self.pods.get(uid)?.retry
    }

    /// If the node has gained room, retries the pods that it turned away and would now accept.
    pub fn reconsider(&mut self, node: &mut Node, notices: &mut Vec<Notice>) {
        if !node.take_roomier() {
            return;
        }
        for waiter in self.pods.values_mut() {
            let Ok(position) = waiter.refusers.binary_search(&node.id) else {
                continue;
            };
            if node
                .check(
                    &waiter.pod,
                    &mut Filter::new(&waiter.pod.demand),
                    node.allocatable(),
                )
                .is_ok()
            {
                waiter.refusers.remove(position);
                waiter.ask_for_retry(&mut self.retries, notices);
            }
        }
    }
}

impl Waiter {
    fn of<'a>(
        pods: &'a mut HashMap<Arc<str>, Self>,
        pod: &PodFacts,
        expires: Option<Instant>,
    ) -> &'a mut Self {
        let waiter = pods.entry(pod.uid.clone()).or_insert_with(|| Self {
            pod: pod.clone(),
            refusers: Vec::new(),
            inherited: false,
            retry: None,
            expires,
        });
        waiter.pod.demand = pod.demand.clone();
        waiter
    }

    fn ask_for_retry(&mut self, retries: &mut u64, notices: &mut Vec<Notice>) {
        *retries += 1;
        self.retry = Some(*retries);
        notices.push(Notice::Retry(self.pod.name.clone()));
    }
}
