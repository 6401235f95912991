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
    /// Why its last run failed.
    pub failure: Option<Box<Failure>>,
    /// How many runs in a row have failed.
    pub failures: u32,
    /// The failures that lengthen the backoff: the first, and those of retries.
    backoff_steps: u32,
    pub running_since: Option<Instant>,
}

impl<T> KeyState<T> {
    pub(super) fn new(data: T) -> Self {
        let (tracker, loop_detector) = Default::default();
        Self {
            data,
            tracker,
            loop_detector,
            failure: None,
            failures: 0,
            backoff_steps: 0,
            running_since: None,
        }
    }

    pub fn is_slowed(&self, now: Instant) -> bool {
        self.loop_detector
            .is_slowed_at(self.running_since.unwrap_or(now))
    }

    /// A run that a change brought forward says nothing new about how long the trouble has lasted.
    pub(super) fn note_outcome(&mut self, failure: Option<Box<Failure>>, was_retry: bool) {
        self.failure = failure;
        if self.failure.is_none() {
            (self.failures, self.backoff_steps) = (0, 0);
            return;
        }
        self.failures = self.failures.saturating_add(1);
        if was_retry || self.backoff_steps == 0 {
            self.backoff_steps = self.backoff_steps.saturating_add(1);
        }
    }

    /// The time until its last run is retried, if it failed and a retry can help.
    pub(super) fn retry_delay(
        &self,
        backoff: Backoff,
        random: &mut fastrand::Rng,
    ) -> Option<Duration> {
        let failure = self.failure.as_ref().filter(|failure| !failure.terminal)?;
        Some(backoff.delay(self.backoff_steps, random).max(stretch(
            failure.retry_after,
            0.25,
            random,
        )))
    }
}
