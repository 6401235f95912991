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
    scheduler::{counters::Tally, queue::Urgency},
};

/// A dispatcher's turn is short, unless an observer of runs blocks it or is the one who asks.
const LONGEST_TURN: Duration = Duration::from_secs(2);

pub(crate) struct Census {
    pub tally: Tally,
    pub workers: usize,
    pub working: usize,
    pub fresh: usize,
    pub backlog: usize,
    pub adds: u64,
    pub slowed: usize,
    /// How long each run under way has taken so far.
    pub running_for: Vec<Duration>,
    pub lanes: HashMap<ClusterName, LaneCensus>,
}

#[derive(Default)]
pub(crate) struct LaneCensus {
    pub waiting: bool,
    pub keys: usize,
    pub failing: usize,
}

impl ControllerHandle {
    pub fn name(&self) -> &Arc<str> {
        &self.plan.name
    }

    /// Whether its dispatcher has ended without being asked to.
    pub fn has_failed(&self) -> bool {
        self.dispatcher.strong_count() == 0 && !self.is_draining.load(Relaxed)
    }

    /// `None` once the controller has stopped.
    pub fn census(&self) -> Option<Census> {
        Some(self.dispatcher.upgrade()?.try_lock_for(LONGEST_TURN)?.census(Instant::now()))
    }
}

impl Dispatcher {
    fn census(&self, now: Instant) -> Census {
        let lanes = self.lanes.iter().map(|(cluster, lane)| {
            (cluster.clone(), LaneCensus { waiting: lane.waits().next().is_some(), ..LaneCensus::default() })
        });
        let mut census = Census {
            tally: self.scheduler.counters.clone(),
            workers: self.plan.workers,
            working: self.scheduler.queue.working(),
            fresh: self.scheduler.queue.depth(Urgency::Fresh),
            backlog: self.scheduler.queue.depth(Urgency::Backlog),
            adds: self.scheduler.queue.adds(),
            slowed: 0,
            running_for: Vec::new(),
            lanes: lanes.collect(),
        };
        for (key, state) in &self.scheduler.keys {
            census.slowed += usize::from(state.heat.is_slowed());
            census.running_for.extend(state.running_since.map(|began| now.duration_since(began)));
            if let Some(lane) = census.lanes.get_mut(&key.cluster) {
                lane.keys += 1;
                lane.failing += usize::from(state.failure.is_some());
            }
        }
        census
    }
}
