//! Which members' Leases a poll has to look at, so that it costs what has changed and not what there is.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::names::LeaseName;

#[derive(Default)]
pub(super) struct Agenda {
    changed: BTreeSet<LeaseName>,
    timers: BTreeSet<(Instant, LeaseName)>,
    timer_of: BTreeMap<LeaseName, Instant>,
}

impl Agenda {
    pub fn add<'a>(&mut self, leases: impl IntoIterator<Item = &'a LeaseName>) {
        self.changed.extend(leases.into_iter().cloned());
    }

    /// Replaces the Lease's timer.
    pub fn set_timer(&mut self, lease: &LeaseName, due: Option<Instant>) {
        if let Some(old) = self.timer_of.remove(lease) {
            self.timers.remove(&(old, lease.clone()));
        }
        self.timer_of.extend(due.map(|due| (lease.clone(), due)));
        self.timers.extend(due.map(|due| (due, lease.clone())));
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// The Leases that have changed, or whose timer has come.
    pub fn take_due(&mut self, now: Instant) -> BTreeSet<LeaseName> {
        while let Some((_, lease)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            self.set_timer(&lease, None);
            self.changed.insert(lease);
        }
        std::mem::take(&mut self.changed)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_what_has_changed_or_whose_timer_has_come_is_due() {
        let (mut agenda, now) = (Agenda::default(), Instant::now());
        let [a, b, c] = ["a", "b", "c"].map(LeaseName::from);
        let after = |seconds| now + Duration::from_secs(seconds);
        agenda.add([&a]);
        for (lease, seconds) in [(&b, 1), (&c, 1), (&c, 3)] {
            agenda.set_timer(lease, Some(after(seconds)));
        }
        assert_eq!(agenda.take_due(now), [a].into());
        assert_eq!(agenda.take_due(after(2)), [b].into());
        assert!(agenda.take_due(after(2)).is_empty());
        assert_eq!(agenda.next_timer(), Some(after(3)));
    }
}
