//! How the time that a notice leaves is shared between disruption budgets and the pods' shutdown.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

/// The kubelet needs a moment to report that a pod has stopped. Until it has, a StatefulSet does not
/// replace the pod, and its volumes stay attached.
const MARGIN: Duration = Duration::from_secs(5);
/// A grace period of zero would remove the pod's object while its containers still run.
pub(super) const SHORTEST_GRACE: Duration = Duration::from_secs(1);
/// A machine that outlives its deadline has no known time left, so its pods get Kubernetes' default.
const OVERDUE_GRACE: Duration = Duration::from_secs(30);

pub(super) struct Countdown {
    pub since: Timestamp,
    pub deadline: Option<Timestamp>,
    /// The user's limit on grace periods.
    pub longest_grace: Option<Duration>,
}

impl Countdown {
    /// The grace period for a pod that asks for `own`.
    pub fn grace_period(&self, own: Duration, now: Timestamp) -> Duration {
        let wanted = own.min(self.longest_grace.unwrap_or(own));
        match self.deadline {
            None => wanted,
            Some(deadline) if deadline <= now => wanted.min(OVERDUE_GRACE),
            Some(deadline) => wanted.min(
                between(now, deadline)
                    .saturating_sub(MARGIN)
                    .max(SHORTEST_GRACE),
            ),
        }
    }

    /// Whether a pod has to be stopped now, if it is to shut down in order. A budget gets at least the
    /// first half of the notice.
    pub fn is_urgent(&self, own: Duration, now: Timestamp) -> bool {
        let needed = own
            .min(self.longest_grace.unwrap_or(own))
            .saturating_add(MARGIN);
        self.is_half_over(now)
            && self
                .deadline
                .is_some_and(|deadline| between(now, deadline) <= needed)
    }

    pub fn is_half_over(&self, now: Timestamp) -> bool {
        self.deadline
            .is_some_and(|deadline| between(now, deadline) <= between(self.since, deadline) / 2)
    }

    /// For a pod whose deletion ends at `end`, the time until its grace period has to be cut short.
    pub fn until_cut(&self, end: Timestamp, now: Timestamp) -> Option<Duration> {
        let deadline = self
            .deadline
            .filter(|deadline| now < *deadline && *deadline < end)?;
        Some(between(now, deadline).saturating_sub(MARGIN))
    }
}

/// Zero if `to` is not after `from`.
pub(super) fn between(from: Timestamp, to: Timestamp) -> Duration {
    from.duration_until(to).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn notice_of(seconds: i64) -> Countdown {
        Countdown {
            since: at(0),
            deadline: Some(at(seconds)),
            longest_grace: None,
        }
    }

    #[test]
    fn a_grace_period_ends_before_the_deadline_and_never_grows_or_becomes_zero() {
        for (own, now, expected) in [
            (600, 0, 115),
            (10, 0, 10),
            (0, 0, 0),
            (600, 100, 15),
            (600, 119, 1),
            (600, 120, 30),
        ] {
            assert_eq!(
                notice_of(120)
                    .grace_period(Duration::from_secs(own), at(now))
                    .as_secs(),
                expected
            );
        }
    }

    #[test]
    fn a_budget_holds_until_the_pod_needs_the_rest_and_for_half_of_the_notice_at_least() {
        for (notice, own, expected) in [(120, 30, 85), (120, 600, 60), (30, 30, 15), (900, 10, 885)]
        {
            let is_urgent =
                |now: &i64| notice_of(notice).is_urgent(Duration::from_secs(own), at(*now));
            assert_eq!((0..=notice).find(is_urgent), Some(expected));
        }
        let endless = Countdown {
            deadline: None,
            ..notice_of(0)
        };
        assert!(!endless.is_urgent(Duration::from_secs(30), at(1_000_000)));
    }
}
