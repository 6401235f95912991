//! What the scheduler keeps for one key.

use std::time::Duration;

use tokio::time::Instant;

use super::{hot_loop::LoopDetector, outcome::Failure, tracker::Tracker};
use crate::util::backoff::{Backoff, stretch};

/// `T` is whatever the scheduler's user keeps beside it.
pub(crate) struct KeyState<T> {
    pub data: T,
    pub tracker: Tracker,
    pub loop_detector: LoopDetector,
    /// Absent for a key that neither runs nor has failed, as is so for most.
    busy: Option<Box<Busy>>,
}

#[derive(Default)]
struct Busy {
    running_since: Option<Instant>,
    /// Why its last run failed.
    failure: Option<Box<Failure>>,
    failures: u32,
    /// The failures that lengthen the backoff: the first, and those of retries.
    backoff_steps: u32,
}

impl<T> KeyState<T> {
    pub(super) fn new(data: T) -> Self {
        let (tracker, loop_detector) = Default::default();
        Self {
            data,
            tracker,
            loop_detector,
            busy: None,
        }
    }

    pub fn running_since(&self) -> Option<Instant> {
        self.busy.as_ref()?.running_since
    }

    /// Why its last run failed.
    pub fn failure(&self) -> Option<&Failure> {
        self.busy.as_ref()?.failure.as_deref()
    }

    /// How many runs in a row have failed.
    pub fn failures(&self) -> u32 {
        self.busy.as_ref().map_or(0, |busy| busy.failures)
    }

    pub fn is_slowed(&self, now: Instant) -> bool {
        self.loop_detector
            .is_slowed_at(self.running_since().unwrap_or(now))
    }

    pub(super) fn note_start(&mut self, now: Instant) {
        self.busy.get_or_insert_default().running_since = Some(now);
    }

    /// A run that a change brought forward says nothing new about how long the trouble has lasted.
    pub(super) fn note_outcome(&mut self, failure: Option<Box<Failure>>, was_retry: bool) {
        if failure.is_none() {
            self.busy = None;
            return;
        }
        let busy = self.busy.get_or_insert_default();
        (busy.running_since, busy.failure) = (None, failure);
        busy.failures = busy.failures.saturating_add(1);
        if was_retry || busy.backoff_steps == 0 {
            busy.backoff_steps = busy.backoff_steps.saturating_add(1);
        }
    }

    /// The time until its last run is retried, if it failed and a retry can help.
    pub(super) fn retry_delay(
        &self,
        backoff: Backoff,
        random: &mut fastrand::Rng,
    ) -> Option<Duration> {
        let failure = self.failure().filter(|failure| !failure.terminal)?;
        let delay = backoff.delay(self.busy.as_ref()?.backoff_steps, random);
        Some(delay.max(stretch(failure.retry_after, 0.25, random)))
    }
}
