//! What a controller has done so far, for the metrics.

use std::{collections::BTreeMap, time::Duration};

use super::outcome::{Abort, Outcome};
use crate::{Reason, RunRecord, util::histogram::Histogram};

/// controller-runtime's bounds, so that quantiles can be taken over both kinds of operator.
const RUN_BOUNDS: &[f64] = &[
    0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9,
    1.0, 1.25, 1.5, 1.75, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 15.0, 20.0,
    25.0, 30.0, 40.0, 50.0, 60.0,
];
const QUEUE_BOUNDS: &[f64] = &[
    1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0, 100.0, 1000.0,
];

#[derive(Clone)]
pub(crate) struct Counters {
    /// Successes that asked for no timer.
    pub settled: u64,
    pub requeued: u64,
    pub errors: u64,
    pub terminal_errors: u64,
    pub panics: u64,
    pub timeouts: u64,
    /// Runs after which a timer was set, for a retry or on request.
    pub timers: u64,
    /// By the sort of their first reason.
    pub runs: BTreeMap<&'static str, u64>,
    pub run_time: Histogram,
    /// Unlike `run_time`, this includes the turns of keys whose object turned out to be gone.
    pub work_time: Histogram,
    pub queue_time: Histogram,
}

impl Counters {
    pub(crate) fn new() -> Self {
        Self {
            settled: 0,
            requeued: 0,
            errors: 0,
            terminal_errors: 0,
            panics: 0,
            timeouts: 0,
            timers: 0,
            runs: BTreeMap::new(),
            run_time: Histogram::new(RUN_BOUNDS),
            work_time: Histogram::new(QUEUE_BOUNDS),
            queue_time: Histogram::new(QUEUE_BOUNDS),
        }
    }

    pub(crate) fn handle_start(&mut self, waited: Duration) {
        self.queue_time.observe(waited);
    }

    pub(crate) fn handle_outcome(&mut self, outcome: &Outcome, requeued: bool) {
        let mut retried = false;
        match outcome {
            Outcome::Failed(failure) => {
                self.errors += 1;
                self.terminal_errors += u64::from(failure.terminal);
                self.panics += u64::from(failure.abort == Some(Abort::Panic));
                self.timeouts += u64::from(failure.abort == Some(Abort::Timeout));
                retried = !failure.terminal;
            }
            Outcome::Succeeded if requeued => self.requeued += 1,
            Outcome::Succeeded | Outcome::Released => self.settled += 1,
            Outcome::Absent => {}
        }
        self.timers += u64::from(requeued || retried);
    }

    pub(crate) fn handle_record(&mut self, record: &RunRecord, absent: bool) {
        self.work_time.observe(record.duration);
        if let Some(reason) = record.reasons.first().filter(|_| !absent) {
            self.run_time.observe(record.duration);
            *self.runs.entry(sort_of(reason)).or_default() += 1;
        }
    }
}

fn sort_of(reason: &Reason) -> &'static str {
    match reason {
        Reason::Started => "started",
        Reason::Added(..) => "added",
        Reason::Updated(..) => "updated",
        Reason::Deleted(..) => "deleted",
        Reason::Availability(..) => "availability",
        Reason::Member(..) | Reason::Fleet => "fleet",
        Reason::Report(..) => "report",
        Reason::Source(..) => "source",
        Reason::Timer => "timer",
        Reason::Retry => "retry",
        Reason::Audit => "audit",
    }
}
