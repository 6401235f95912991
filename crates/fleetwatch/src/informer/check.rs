//! When a cache is compared with the server, and what follows from that. It is told what happened and the
//! time, and does no I/O.
//!
//! A watch cannot show that etcd was restored: versions are used again, and the stream just goes on. So the
//! informer checks after each broken watch, and now and then at rest. A cache that fails a check is loaded
//! again, and its next watch is on probation: its events are not applied until a check has passed, because
//! an API server that outlived the restore still sends those that were lost.

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use tokio::time::Instant;

use super::compare::{Extent, Findings};
use crate::{
    object::{Record, Scope, version},
    util::{
        backoff::{Backoff, stretch},
        digest::digest,
    },
};

/// A cache up to this size is compared whole each time. Of a larger one, the object that changed last is: a
/// restore that lost any change lost that one.
pub(super) const MAX_COMPARED_AT_REST: usize = 64;
/// The time that a new watch gets to deliver what happened before it opened.
const CATCH_UP: Duration = Duration::from_secs(1);
/// The time that a watch gets to deliver a change which a check has found.
const MAX_LAG: Duration = Duration::from_secs(5);
/// How often that time is given again to a watch that is still working through a backlog.
const MAX_EXTENSIONS: u32 = 4;
/// After this many checks in a row that could not be made, the cache no longer counts as current.
const MAX_SILENT_FAILURES: u32 = 4;
/// Past this many, a change that probation withholds can fail the check, and the cache is loaded again.
const MAX_WITHHELD: usize = 1 << 16;
/// No API server restarts in less.
const MIN_OUTAGE: Duration = Duration::from_secs(2);
const RETRY: Backoff = Backoff {
    first: Duration::from_secs(1),
    longest: Duration::from_secs(60),
};

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Right,
    /// `relist_after` grows if the cache was wrong `again`, just after a relist.
    Wrong {
        again: bool,
        relist_after: Duration,
    },
}

pub(super) struct Checks {
    interval: Duration,
    due: Instant,
    under_way: Option<Box<UnderWay>>,
    /// The next check compares every object, however many there are.
    thorough: bool,
    broken_since: Option<Instant>,
    /// No check has been judged since the watch last broke.
    follows_a_break: bool,
    /// A check that follows a broken watch makes no get before this.
    get_due: Instant,
    /// The path of the object that changed last.
    newest: String,
    /// The same when the watch last broke or fell silent, until a check has passed. A restore in that gap lost
    /// this change if it lost any, whatever the next watch has delivered since.
    newest_before_gap: Option<String>,
    may_get: bool,
    failures: u32,
    probation: Option<Box<Probation>>,
    random: fastrand::Rng,
}

struct UnderWay {
    thorough: bool,
    gets: bool,
    /// The highest version that the server had shown when the check began.
    reached: String,
    /// Digests of the paths that the watch has had events for since. In a flood, those are all the paths.
    changed: HashSet<u64>,
    findings: Option<Findings>,
    /// The cursor when the watch was last given time, and how often it has been.
    waited_at: Option<String>,
    extensions: u32,
}

struct Probation {
    failed_checks: u32,
    /// The object that had changed last when the first of them failed.
    witness: String,
    /// Of the events that were not applied.
    highest_version: String,
    /// Digests of their paths, since the last list. These objects differ from the server for a known reason.
    withheld: HashSet<u64>,
}

impl Checks {
    pub fn new(interval: Duration, random: fastrand::Rng, now: Instant) -> Self {
        Self {
            interval,
            due: now + interval,
            under_way: None,
            thorough: false,
            broken_since: None,
            follows_a_break: false,
            get_due: now + interval,
            newest: String::new(),
            newest_before_gap: None,
            may_get: true,
            failures: 0,
            probation: None,
            random,
        }
    }

    /// When to [`start`](Self::start) a check or, if one is [under way](Self::is_under_way), to
    /// [`judge`](Self::judge) it. `None` while the server's answer is awaited.
    pub fn due(&self) -> Option<Instant> {
        self.under_way
            .as_ref()
            .is_none_or(|check| check.findings.is_some())
            .then_some(self.due)
    }

    pub fn is_under_way(&self) -> bool {
        self.under_way.is_some()
    }

    pub fn is_on_probation(&self) -> bool {
        self.probation.is_some()
    }

    pub fn handle_snapshot(&mut self, records: &[Arc<Record>], now: Instant) {
        let newer = |a: &&Arc<Record>, b: &&Arc<Record>| {
            version::order(a.version(), b.version()).unwrap_or(std::cmp::Ordering::Equal)
        };
        records
            .iter()
            .max_by(newer)
            .map_or("", |record| record.path())
            .clone_into(&mut self.newest);
        (self.under_way, self.broken_since, self.failures) = (None, None, 0);
        (self.thorough, self.may_get) = (false, true);
        (self.newest_before_gap, self.follows_a_break) = (None, false);
        if let Some(probation) = &mut self.probation {
            probation.highest_version.clear();
            probation.withheld.clear();
        }
        self.rest(now);
    }

    /// The watch has ended before its time, or an attempt to replace it has failed.
    pub fn handle_break(&mut self, now: Instant) {
        self.cancel();
        self.broken_since.get_or_insert(now);
        self.follows_a_break = true;
        self.handle_silence();
    }

    /// The watch may have missed something.
    pub fn handle_silence(&mut self) {
        self.newest_before_gap
            .get_or_insert_with(|| self.newest.clone());
    }

    pub fn handle_open_watch(&mut self, now: Instant) {
        if let Some(since) = self.broken_since.take() {
            // After a restore that lost nothing of ours, only a write that the watch skips can tell.
            self.thorough |= now.duration_since(since) >= MIN_OUTAGE;
            self.due = now + CATCH_UP;
        } else if self.is_on_probation() && !self.is_under_way() && self.failures == 0 {
            self.due = self.due.min(now + CATCH_UP);
        }
    }

    /// An event that is applied or, on probation, would be. A bookmark has no path.
    pub fn handle_event(&mut self, path: Option<&str>, version: &str) {
        if let Some(probation) = &mut self.probation {
            version.clone_into(&mut probation.highest_version);
            if probation.withheld.len() < MAX_WITHHELD {
                probation.withheld.extend(path.map(digest));
            }
        }
        let Some(path) = path else { return };
        path.clone_into(&mut self.newest);
        if let Some(check) = &mut self.under_way {
            check.changed.insert(digest(path));
        }
    }

    /// It is a replay, or the server shows objects under their old versions as they become visible to us.
    pub fn handle_event_from_the_past(&mut self, now: Instant) {
        self.thorough = true;
        if !self.is_under_way() {
            self.due = self.due.min(now + CATCH_UP);
        }
    }

    /// Returns what to list, and what to get.
    pub fn start(
        &mut self,
        scope: &Scope,
        objects: usize,
        cursor: &str,
        now: Instant,
    ) -> (Extent, Option<String>) {
        let (mut witness, mut reached) = (
            self.newest_before_gap.as_ref().unwrap_or(&self.newest),
            cursor,
        );
        let mut changed = HashSet::default();
        if let Some(probation) = &self.probation {
            changed.clone_from(&probation.withheld);
            witness = &probation.witness;
            if version::is_before(cursor, &probation.highest_version) {
                reached = &probation.highest_version;
            }
        }
        let witness = Some(witness.clone()).filter(|path| !path.is_empty());
        let thorough = std::mem::take(&mut self.thorough);
        // A selector can have the server read a whole kind for a few objects, which only a break is worth.
        let is_cheap =
            objects <= MAX_COMPARED_AT_REST && (scope.dedicated.is_none() || self.follows_a_break);
        let extent = match &witness {
            _ if thorough || is_cheap => Extent::Everything,
            Some(path) => Extent::One(path.clone()),
            None => Extent::Version,
        };
        let gets = self.may_get && (now >= self.get_due || self.probation.is_some());
        let check = UnderWay {
            thorough,
            gets,
            reached: reached.into(),
            changed,
            findings: None,
            waited_at: None,
            extensions: 0,
        };
        self.under_way = Some(Box::new(check));
        (extent, witness.filter(|_| gets))
    }

    /// The server could not be asked. Returns whether that has lasted too long to keep quiet about.
    pub fn handle_failure(&mut self, retry_after: Option<Duration>, now: Instant) -> bool {
        self.cancel();
        self.failures = self.failures.saturating_add(1);
        self.due = now
            + RETRY
                .delay(self.failures, &mut self.random)
                .max(retry_after.unwrap_or_default());
        self.failures > MAX_SILENT_FAILURES
    }

    pub fn handle_findings(&mut self, findings: Findings, now: Instant) {
        self.may_get &= !findings.get_is_forbidden;
        (self.failures, self.due) = (0, now + MAX_LAG);
        if let Some(check) = &mut self.under_way {
            check.findings = Some(findings);
            if check.gets {
                self.get_due = now + self.interval;
            }
        }
    }

    /// `None` while the watch may yet explain a difference.
    pub fn judge(&mut self, cursor: &str, now: Instant) -> Option<Verdict> {
        let check = self.under_way.as_mut()?;
        let Findings {
            version,
            differences,
            ..
        } = check.findings.as_mut()?;
        differences.retain(|difference| !check.changed.contains(&digest(&difference.path)));
        let waited_at = check.waited_at.get_or_insert_with(|| cursor.into());
        if now >= self.due && waited_at != cursor && check.extensions < MAX_EXTENSIONS {
            cursor.clone_into(waited_at);
            check.extensions += 1;
            self.due = now + MAX_LAG;
        }
        let is_wrong = version::is_before(version, &check.reached)
            || differences
                .iter()
                .any(|it| now >= self.due || version::has_reached(cursor, &it.changed_by));
        if !is_wrong && !differences.is_empty() {
            return None;
        }
        (self.under_way, self.follows_a_break) = (None, false);
        self.rest(now);
        let witness = self
            .newest_before_gap
            .take()
            .unwrap_or_else(|| self.newest.clone());
        if !is_wrong {
            self.probation = None;
            return Some(Verdict::Right);
        }
        let probation = self.probation.get_or_insert_with(|| {
            Box::new(Probation {
                failed_checks: 0,
                witness,
                highest_version: String::new(),
                withheld: HashSet::default(),
            })
        });
        probation.failed_checks = probation.failed_checks.saturating_add(1);
        let again = probation.failed_checks > 1;
        let relist_after = if again {
            RETRY.delay(probation.failed_checks - 1, &mut self.random)
        } else {
            Duration::ZERO
        };
        Some(Verdict::Wrong {
            again,
            relist_after,
        })
    }

    fn cancel(&mut self) {
        self.thorough |= self.under_way.take().is_some_and(|check| check.thorough);
    }

    fn rest(&mut self, now: Instant) {
        self.due = now
            + if self.thorough {
                CATCH_UP
            } else {
                stretch(self.interval, 0.5, &mut self.random)
            };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Tuning, informer::compare::Difference};

    /// Checks at the default interval, whose first has found that `a` changed at version 12.
    fn with_a_difference(seed: u64) -> (Checks, Instant, Instant) {
        let began = Instant::now();
        let mut checks = Checks::new(
            Tuning::default().check_interval,
            fastrand::Rng::with_seed(seed),
            began,
        );
        checks.handle_snapshot(&[], began);
        let now = checks.due().unwrap();
        checks.start(&Scope::default(), 0, "10", now);
        let differences = vec![Difference {
            path: "a".into(),
            changed_by: "12".into(),
        }];
        checks.handle_findings(
            Findings {
                version: "12".into(),
                differences,
                get_is_forbidden: false,
            },
            now,
        );
        (checks, began, now)
    }

    #[test]
    fn a_difference_that_the_watch_never_explains_is_judged_within_three_minutes() {
        for seed in 0..100 {
            let (mut checks, began, now) = with_a_difference(seed);
            assert_eq!(checks.judge("10", now), None);
            let due = checks.due().unwrap();
            let verdict = checks.judge("10", due);
            assert_eq!(
                verdict,
                Some(Verdict::Wrong {
                    again: false,
                    relist_after: Duration::ZERO
                })
            );
            assert!(due - began <= Duration::from_secs(155) && checks.is_on_probation());
        }
    }

    #[test]
    fn an_event_explains_a_difference_and_a_cursor_that_passes_it_does_not() {
        let (mut checks, _, now) = with_a_difference(1);
        checks.handle_event(Some("a"), "12");
        assert_eq!(checks.judge("12", now), Some(Verdict::Right));

        let (mut checks, _, now) = with_a_difference(1);
        checks.handle_event(Some("b"), "13");
        assert!(matches!(
            checks.judge("13", now),
            Some(Verdict::Wrong { .. })
        ));
    }

    #[test]
    fn a_watch_that_is_behind_but_moving_gets_more_time_within_the_three_minutes() {
        let (mut checks, _, now) = with_a_difference(1);
        assert_eq!(checks.judge("1", now), None);
        assert_eq!(checks.judge("2", now + MAX_LAG), None);
        checks.handle_event(Some("a"), "12");
        assert_eq!(checks.judge("12", now + MAX_LAG * 2), Some(Verdict::Right));

        let (mut checks, _, now) = with_a_difference(1);
        let judged = (0..10).find(|step| {
            checks
                .judge(&(step + 1).to_string(), now + MAX_LAG * *step)
                .is_some()
        });
        assert_eq!(judged, Some(MAX_EXTENSIONS + 1));
    }

    #[test]
    fn a_change_that_probation_withheld_does_not_fail_the_next_check() {
        let (mut checks, _, now) = with_a_difference(1);
        assert!(matches!(
            checks.judge("13", now),
            Some(Verdict::Wrong { .. })
        ));
        checks.handle_snapshot(&[], now);
        checks.handle_event(Some("busy"), "21");
        checks.start(&Scope::default(), 1, "20", now);
        let differences = vec![Difference {
            path: "busy".into(),
            changed_by: "21".into(),
        }];
        checks.handle_findings(
            Findings {
                version: "21".into(),
                differences,
                get_is_forbidden: false,
            },
            now,
        );
        assert_eq!(checks.judge("20", now), Some(Verdict::Right));
    }

    #[test]
    fn after_a_gap_the_last_change_before_it_is_checked_whatever_has_arrived_since() {
        let now = Instant::now();
        let mut checks = Checks::new(Duration::from_secs(100), fastrand::Rng::with_seed(1), now);
        checks.handle_event(Some("before"), "10");
        checks.handle_break(now);
        checks.handle_open_watch(now);
        checks.handle_event(Some("after"), "11");
        for expected in ["before", "after"] {
            let (extent, _) = checks.start(&Scope::default(), 100_000, "11", now);
            assert!(matches!(extent, Extent::One(path) if path == expected));
            checks.handle_findings(
                Findings {
                    version: "11".into(),
                    ..Findings::default()
                },
                now,
            );
            assert_eq!(checks.judge("11", now), Some(Verdict::Right));
        }
    }

    #[test]
    fn a_small_dedicated_cache_is_compared_whole_after_a_short_break_and_not_at_rest() {
        let scope = Scope {
            dedicated: Some(Default::default()),
            ..Scope::default()
        };
        let now = Instant::now();
        let mut checks = Checks::new(Duration::from_secs(100), fastrand::Rng::with_seed(1), now);
        checks.handle_break(now);
        checks.handle_open_watch(now);
        for is_whole in [true, false] {
            let (extent, _) = checks.start(&scope, 0, "10", now);
            assert_eq!(matches!(extent, Extent::Everything), is_whole);
            let findings = Findings {
                version: "10".into(),
                ..Findings::default()
            };
            checks.handle_findings(findings, now);
            assert_eq!(checks.judge("10", now), Some(Verdict::Right));
        }
    }

    #[test]
    fn only_an_outage_has_a_large_cache_compared_whole_and_a_failed_check_stays_owed() {
        for (outage, is_whole) in [
            (Duration::from_millis(200), false),
            (Duration::from_secs(5), true),
        ] {
            let now = Instant::now();
            let mut checks =
                Checks::new(Duration::from_secs(100), fastrand::Rng::with_seed(1), now);
            checks.handle_event(Some("a"), "10");
            checks.handle_break(now);
            checks.handle_open_watch(now + outage);
            for _ in 0..2 {
                assert!(checks.due().unwrap() <= now + outage + CATCH_UP);
                let (extent, _) = checks.start(&Scope::default(), 100_000, "10", now);
                assert_eq!(matches!(extent, Extent::Everything), is_whole);
                checks.handle_failure(None, now + outage);
            }
        }
    }
}
