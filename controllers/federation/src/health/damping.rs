//! Decides when an observation replaces the stored conditions.

use std::time::Duration;

use tokio::time::Instant;

use crate::api::Truth;

/// The statuses of `Ready` and `Offline`.
pub type Pair = (Truth, Truth);

/// One member's history of probes in this process.
pub struct Damper {
    threshold: Duration,
    has_probed: bool,
    unwell_since: Option<Instant>,
}

impl Damper {
    pub fn new(threshold: Duration) -> Self {
        Self {
            threshold,
            has_probed: false,
            unwell_since: None,
        }
    }

    /// Whether to write what a probe observed. `stored` is absent unless the cluster has both conditions.
    pub fn admits(&mut self, observed: Pair, stored: Option<Pair>, now: Instant) -> bool {
        let first = !std::mem::replace(&mut self.has_probed, true);
        if observed.0 == Truth::True {
            self.unwell_since = None;
            return true;
        }
        // A failure right after a start may be this process's own, so it counts as the stored state.
        let counted = stored.filter(|_| first).unwrap_or(observed);
        if counted.0 != Truth::True {
            self.unwell_since.get_or_insert(now);
        }
        let lasted = self
            .unwell_since
            .is_some_and(|since| now.duration_since(since) >= self.threshold);
        stored.is_none_or(|stored| stored == observed) || (lasted && !first)
    }
}

#[cfg(test)]
mod tests {
    use super::{Truth::*, *};

    const READY: Pair = (True, False);
    const UNHEALTHY: Pair = (False, False);
    const OFFLINE: Pair = (Unknown, True);

    /// What is stored after each of these probes, at the default timings.
    fn stored_after<const N: usize>(mut stored: Option<Pair>, probes: [Pair; N]) -> [Pair; N] {
        let defaults = crate::Options::default();
        let (mut damper, mut now) = (
            Damper::new(defaults.cluster_status_threshold),
            Instant::now(),
        );
        probes.map(|observed| {
            now += defaults.cluster_health_check_period;
            if damper.admits(observed, stored, now) {
                stored = Some(observed);
            }
            stored.unwrap()
        })
    }

    #[test]
    fn ready_holds_through_90_seconds_of_failures_and_not_120() {
        assert_eq!(
            stored_after(None, [READY, OFFLINE, OFFLINE, OFFLINE, OFFLINE, OFFLINE]),
            [READY, READY, READY, READY, READY, OFFLINE]
        );
    }

    #[test]
    fn a_new_member_takes_its_first_observation_at_once() {
        assert_eq!(stored_after(None, [OFFLINE, UNHEALTHY]), [OFFLINE, OFFLINE]);
    }

    #[test]
    fn recovery_is_immediate_and_restarts_the_timer() {
        assert_eq!(stored_after(Some(OFFLINE), [READY]), [READY]);
        assert_eq!(
            stored_after(
                None,
                [READY, OFFLINE, OFFLINE, OFFLINE, READY, OFFLINE, OFFLINE]
            ),
            [READY; 7]
        );
    }

    #[test]
    fn alternating_failures_do_not_keep_a_member_ready() {
        assert_eq!(
            stored_after(
                None,
                [
                    READY, OFFLINE, UNHEALTHY, OFFLINE, UNHEALTHY, OFFLINE, UNHEALTHY
                ]
            ),
            [READY, READY, READY, READY, READY, OFFLINE, UNHEALTHY]
        );
    }

    #[test]
    fn the_first_failure_after_a_start_counts_as_the_stored_state() {
        assert_eq!(
            stored_after(Some(READY), [OFFLINE; 6]),
            [READY, READY, READY, READY, READY, OFFLINE]
        );
    }
}
