//! Counting a controller's keys when the metrics are scraped, so that no event has to.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use foldhash::HashMap;
use tokio::time::Instant;

use super::{Dispatcher, handle::ControllerHandle};
use crate::{
    ClusterName,
    scheduler::{counters::Counters, queue::Priority},
};

/// A dispatcher's turn is short, unless an observer of runs blocks it or is the one who asks.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct MetricsSnapshot {
    pub counters: Counters,
    pub workers: usize,
    pub working: usize,
    pub normal: usize,
    pub low: usize,
    pub adds: u64,
    pub slowed: usize,
    /// How long each run under way has taken so far.
    pub running_for: Vec<Duration>,
    pub clusters: HashMap<ClusterName, ClusterSnapshot>,
}

#[derive(Default)]
pub(crate) struct ClusterSnapshot {
    pub waiting: bool,
    pub keys: usize,
    pub failing: usize,
}

impl ControllerHandle {
    pub fn name(&self) -> &Arc<str> {
        &self.spec.name
    }

    /// Whether its dispatcher has ended without being asked to.
    pub fn has_failed(&self) -> bool {
        self.dispatcher.strong_count() == 0 && !self.is_draining.load(Relaxed)
    }

    /// `None` once the controller has stopped.
    pub fn snapshot(&self) -> Option<MetricsSnapshot> {
        Some(
            self.dispatcher
                .upgrade()?
                .try_lock_for(LOCK_TIMEOUT)?
                .snapshot(Instant::now()),
        )
    }
}

impl Dispatcher {
    fn snapshot(&self, now: Instant) -> MetricsSnapshot {
        let clusters = self.clusters.iter().map(|(cluster, cluster_state)| {
            (
                cluster.clone(),
                ClusterSnapshot {
                    waiting: cluster_state.waits().next().is_some(),
                    ..ClusterSnapshot::default()
                },
            )
        });
        let mut snapshot = MetricsSnapshot {
            counters: self.scheduler.counters.clone(),
            workers: self.spec.workers,
            working: self.scheduler.queue.working(),
            normal: self.scheduler.queue.depth(Priority::Normal),
            low: self.scheduler.queue.depth(Priority::Low),
            adds: self.scheduler.queue.adds(),
            slowed: 0,
            running_for: Vec::new(),
            clusters: clusters.collect(),
        };
        for (key, state) in &self.scheduler.keys {
            snapshot.slowed += usize::from(state.is_slowed(now));
            snapshot
                .running_for
                .extend(state.running_since().map(|began| now.duration_since(began)));
            if let Some(cluster_state) = snapshot.clusters.get_mut(&key.cluster) {
                cluster_state.keys += 1;
                cluster_state.failing += usize::from(state.failure().is_some());
            }
        }
        snapshot
    }
}
