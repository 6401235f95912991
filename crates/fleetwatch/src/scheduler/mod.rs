//! Which key runs when. Nothing here does I/O or reads the clock.
//!
//! [`Scheduler`] is told of wakes and of the ends of runs, and [`Scheduler::poll`] says which run to start. Its
//! parts are the [`queue`], which shares out the workers, a [`tracker`] for each key, which holds its
//! dependencies and filters out the echoes of its own writes, and the [`hot_loop`] detector.

pub(crate) mod counters;
pub(crate) mod hot_loop;
pub(crate) mod key;
pub(crate) mod key_state;
pub(crate) mod outcome;
pub(crate) mod queue;
pub(crate) mod status;
#[cfg(test)]
mod tests;
pub(crate) mod tracker;
pub(crate) mod wake;

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use self::{
    counters::Counters,
    hot_loop::{WakeCauses, WriteDepths},
    key_state::KeyState,
    outcome::{Abort, Outcome},
    queue::{Action, Next, Priority, Queue},
    tracker::Dependencies,
    wake::{Trail, Transition, Wake},
};
pub use self::{
    key::Key,
    status::{ControllerStatus, FailingKey, Reason, RunRecord, Wait, WriteRecord},
};
use crate::util::{backoff::Backoff, ordered::OrderedMap};

/// The keys of one controller. After any `handle_` call, and when [`Queue::next_timer`] comes, call
/// [`poll`](Self::poll) until it has nothing more. Each [`Action::Start`] is answered by [`start`](Self::start) and
/// later [`finish`](Self::finish), or by [`forget`](Self::forget).
pub(crate) struct Scheduler<T> {
    pub queue: Queue,
    pub keys: OrderedMap<Key, KeyState<T>>,
    pub counters: Counters,
    policy: Policy,
    write_depths: Arc<WriteDepths>,
    random: fastrand::Rng,
    /// Since when every worker has been busy, with no run ending other than by its timeout.
    pub saturated_since: Option<Instant>,
}

#[derive(Clone, Copy)]
pub(crate) struct Policy {
    pub workers: usize,
    pub backoff: Backoff,
    /// How long a key waits after a run that changed something, so that further wakes gather.
    pub pause_after_write: Option<Duration>,
}

/// Why a run starts.
pub(crate) struct Start {
    /// There is at least one.
    pub reasons: Vec<Reason>,
    pub transitions: Vec<Arc<Transition>>,
    pub trail: Trail,
    pub wake_causes: WakeCauses,
}

/// What the scheduler has to know of a run that has ended.
pub(crate) struct End {
    pub outcome: Outcome,
    pub was_retry: bool,
    pub dependencies: Dependencies,
    /// The ids of the watch events that its writes will cause.
    pub echoes: Vec<u64>,
    /// That of its deepest write, or zero if it changed nothing.
    pub depth: u32,
    pub requeue_after: Option<Duration>,
}

impl<T> Scheduler<T> {
    pub fn new(policy: Policy, write_depths: Arc<WriteDepths>, random: fastrand::Rng) -> Self {
        let (queue, keys) = (Queue::new(policy.workers), OrderedMap::default());
        Self {
            queue,
            keys,
            counters: Counters::new(),
            policy,
            write_depths,
            random,
            saturated_since: None,
        }
    }

    /// Does nothing if the key exists.
    pub fn insert(&mut self, key: &Key, data: impl FnOnce() -> T) {
        if !self.keys.contains_key(key) {
            self.keys.insert(key.clone(), KeyState::new(data()));
        }
    }

    pub fn handle_wake(&mut self, key: &Key, wake: Wake, now: Instant) {
        let Some(state) = self.keys.get_mut(key) else {
            return;
        };
        let priority = match wake.reason {
            Reason::Started | Reason::Audit => Priority::Low,
            _ => Priority::Normal,
        };
        state.loop_detector.handle_wake(&wake, &self.write_depths);
        if state.tracker.handle_wake(wake) {
            self.queue.handle_wake(key, priority, now);
        }
    }

    pub fn keys_where(&self, chosen: impl Fn(&Key) -> bool) -> Vec<Key> {
        self.keys
            .keys()
            .filter(|key| chosen(key))
            .cloned()
            .collect()
    }

    /// The key's run has given up its worker to wait.
    pub fn handle_park(&mut self, key: &Key) {
        self.queue.handle_park(key);
        self.saturated_since = None;
    }

    pub fn poll(&mut self, now: Instant) -> Option<Action> {
        let action = self.queue.poll(now);
        if action.is_none() {
            let is_saturated = self.queue.working() >= self.policy.workers;
            self.saturated_since = is_saturated.then(|| self.saturated_since.unwrap_or(now));
        }
        action
    }

    pub fn start(&mut self, key: &Key, now: Instant) -> Option<(&mut T, Start)> {
        let state = self.keys.get_mut(key)?;
        self.counters.handle_start(self.queue.waited(key, now));
        state.note_start(now);
        let (mut wakes, mut trail) = (state.tracker.start(), Trail::default());
        for wake in &mut wakes {
            trail.extend(wake.trail.take());
        }
        let wake_causes = state.loop_detector.start(&wakes, now);
        let transitions = wakes
            .iter()
            .filter_map(|wake| wake.transition.clone())
            .collect();
        let mut reasons: Vec<Reason> = wakes.into_iter().map(|wake| wake.reason).collect();
        if reasons.is_empty() {
            reasons.push(if state.failure().is_some() {
                Reason::Retry
            } else {
                Reason::Timer
            });
        }
        Some((
            &mut state.data,
            Start {
                reasons,
                transitions,
                trail,
                wake_causes,
            },
        ))
    }

    /// Returns whether the key is over, because its object has gone and nothing has woken it since. The caller
    /// then has to [`forget`](Self::forget) it.
    #[must_use]
    pub fn finish(&mut self, key: &Key, end: End, now: Instant) -> bool {
        let Some(state) = self.keys.get_mut(key) else {
            return false;
        };
        self.counters
            .handle_outcome(&end.outcome, end.requeue_after.is_some());
        let is_gone = matches!(end.outcome, Outcome::Absent | Outcome::Released);
        let failure = match end.outcome {
            Outcome::Failed(failure) => Some(Box::new(failure)),
            _ => None,
        };
        if failure
            .as_ref()
            .is_none_or(|failure| failure.abort != Some(Abort::Timeout))
        {
            self.saturated_since = None;
        }
        let dirty = state
            .tracker
            .finish(failure.is_none(), end.dependencies, end.echoes);
        state.note_outcome(failure, end.was_retry);
        let retry = state
            .retry_delay(self.policy.backoff, &mut self.random)
            .map(|delay| (delay, Priority::Low));
        let requested = state
            .loop_detector
            .pace(end.requeue_after)
            .map(|delay| (delay, Priority::Normal));
        let pause = self.policy.pause_after_write.filter(|_| end.depth > 0);
        let hold = state.loop_detector.finish(end.depth, now).max(pause);
        self.queue.handle_finish(
            key,
            Next {
                dirty,
                timer: retry.into_iter().chain(requested).min(),
                hold,
            },
            now,
        );
        is_gone && !dirty
    }

    pub fn forget(&mut self, key: &Key) {
        self.queue.forget(key);
        self.keys.swap_remove(key);
        if self.keys.len() * 8 < self.keys.capacity() {
            self.keys.shrink_to(self.keys.len() * 2);
        }
    }
}
