//! All that a controller keeps for one key, and what the end of a run does to it.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    execute::{Failure, Finished, Outcome},
    hot_loop::{Heat, Ledger, Lineage},
    inbox::KeyHandle,
    plan::{Duty, Plan},
    queue::{Next, Urgency},
    run::Memory,
    trace::{Trace, Transition},
    tracker::{Tracker, Wake},
};
use crate::{Reason, RunRecord, backoff::stretch, flood::sparingly};

/// The pause after a write to a hub object, in which the reports of many members gather for the next.
const REPORT_BATCH: Duration = Duration::from_millis(250);

pub(super) struct KeyState {
    pub handle: Arc<KeyHandle>,
    pub tracker: Tracker,
    pub heat: Heat,
    pub failure: Option<Box<Failure>>,
    failures: u32,
    /// The failures that lengthen the backoff: the first, and those of retries.
    backoff_steps: u32,
    memory: Memory,
    running: Option<Box<Running>>,
    /// Who wants the record of the next run that starts.
    auditor: Option<mpsc::UnboundedSender<RunRecord>>,
}

struct Running {
    began: Instant,
    reasons: Vec<Reason>,
    transitions: Vec<Arc<Transition>>,
    auditor: Option<mpsc::UnboundedSender<RunRecord>>,
    awaits_worker: Option<oneshot::Sender<()>>,
}

impl KeyState {
    pub fn new(handle: Arc<KeyHandle>) -> Self {
        Self {
            handle,
            tracker: Tracker::default(),
            heat: Heat::default(),
            failure: None,
            failures: 0,
            backoff_steps: 0,
            memory: Memory::default(),
            running: None,
            auditor: None,
        }
    }

    /// Returns whether the key must be queued.
    pub fn handle_wake(&mut self, wake: Wake, ledger: &Ledger) -> bool {
        self.heat.handle_wake(&wake, ledger);
        self.tracker.handle_wake(wake)
    }

    pub fn audit(&mut self, auditor: mpsc::UnboundedSender<RunRecord>) {
        self.auditor = Some(auditor);
    }

    pub fn await_worker(&mut self, granted: oneshot::Sender<()>) {
        if let Some(running) = &mut self.running {
            running.awaits_worker = Some(granted);
        }
    }

    pub fn running_since(&self) -> Option<Instant> {
        self.running.as_ref().map(|running| running.began)
    }

    pub fn resume(&mut self) {
        if let Some(granted) = self.running.as_mut().and_then(|running| running.awaits_worker.take()) {
            let _ = granted.send(());
        }
    }

    /// Returns what the run needs, and its first reason.
    pub fn start(&mut self, now: Instant) -> (Memory, Lineage, Reason) {
        let wakes = self.tracker.start();
        let lineage = self.heat.start(&wakes, now);
        let transitions = wakes.iter().filter_map(|wake| wake.transition.clone()).collect();
        let mut reasons: Vec<Reason> = wakes.into_iter().map(|wake| wake.reason).collect();
        if reasons.is_empty() {
            reasons.push(if self.failure.is_some() { Reason::Retry } else { Reason::Timer });
        }
        // An audit lets the server judge each write, in case our memory of it is what is wrong.
        // The entries stay, since a write that is not remembered at all is judged by `managedFields`.
        if self.auditor.is_some() {
            self.memory.settled.values_mut().for_each(|state| *state = 0);
        }
        let first = reasons[0].clone();
        self.running = Some(Box::new(Running {
            began: now,
            reasons,
            transitions,
            auditor: self.auditor.take(),
            awaits_worker: None,
        }));
        (std::mem::take(&mut self.memory), lineage, first)
    }

    pub fn finish(
        &mut self,
        plan: &Plan,
        finished: Finished,
        random: &mut fastrand::Rng,
        now: Instant,
    ) -> (Next, RunRecord) {
        let Finished { outcome, progress } = finished;
        let is_absent = matches!(outcome, Outcome::Absent);
        let transitions =
            self.running.as_mut().map(|it| std::mem::take(&mut it.transitions)).unwrap_or_default();
        let failure = if let Outcome::Failed(failure) = outcome { Some(Box::new(failure)) } else { None };
        let (began, reasons, auditor) =
            self.running.take().map_or((now, Vec::new(), None), |r| (r.began, r.reasons, r.auditor));
        let record = RunRecord {
            controller: plan.name.clone(),
            key: self.handle.key.clone(),
            reasons,
            writes: progress.writes,
            error: failure.as_ref().map(|failure| failure.message.clone()),
            duration: now.duration_since(began),
        };
        auditor.inspect(|auditor| drop(auditor.send(record.clone())));
        if let Some(witness) = self.handle.inbox.witness().filter(|_| !is_absent) {
            witness(&Trace {
                record: &record,
                transitions: &transitions,
                plan,
                dependencies: &progress.dependencies,
            });
        }

        let was_slowed = self.heat.is_slowed();
        let batching = (matches!(plan.duty, Duty::Hub(..)) && progress.depth > 0).then_some(REPORT_BATCH);
        self.count_failures(failure.is_some(), record.reasons == [Reason::Retry]);
        let requested = self.heat.pace(progress.requeue_after);
        let next = Next {
            dirty: self.tracker.finish(failure.is_none(), progress.dependencies, progress.echoes),
            timer: self.next_timer(plan, failure.as_deref(), requested, random),
            hold: self.heat.finish(progress.depth, now).max(batching),
        };
        self.log(&record, failure.as_deref(), was_slowed);
        (self.memory, self.failure) = (progress.memory, failure);
        (next, record)
    }

    /// A run that a change brought forward says nothing new about how long the trouble has lasted.
    fn count_failures(&mut self, failed: bool, was_retry: bool) {
        if !failed {
            (self.failures, self.backoff_steps) = (0, 0);
            return;
        }
        self.failures = self.failures.saturating_add(1);
        if was_retry || self.backoff_steps == 0 {
            self.backoff_steps = self.backoff_steps.saturating_add(1);
        }
    }

    fn next_timer(
        &self,
        plan: &Plan,
        failure: Option<&Failure>,
        requested: Option<Duration>,
        random: &mut fastrand::Rng,
    ) -> Option<(Duration, Urgency)> {
        let retry = failure.filter(|failure| !failure.terminal);
        let retry = retry.map(|failure| {
            let asked = stretch(failure.retry_after, 0.25, random);
            (plan.backoff.delay(self.backoff_steps, random).max(asked), Urgency::Backlog)
        });
        retry.into_iter().chain(requested.map(|delay| (delay, Urgency::Fresh))).min()
    }

    /// A failure that repeats is logged ever more rarely.
    fn log(&self, record: &RunRecord, failure: Option<&Failure>, was_slowed: bool) {
        let RunRecord { controller, key, .. } = record;
        let writes = || {
            record.writes.iter().filter(|write| write.changed).map(ToString::to_string).collect::<Vec<_>>()
        };
        let (failures, reason) = (self.failures, record.reasons.first().map(tracing::field::display));
        match failure {
            Some(failure) if failure.routine && failures < 4 => {
                tracing::debug!(%controller, %key, reason, "{}", failure.message)
            }
            Some(failure) if failures == 1 || (failures.is_power_of_two() && failures > 2) => {
                sparingly!(WARN, controller, key, failure.message, %controller, %key, reason, failures);
            }
            Some(failure) => tracing::debug!(%controller, %key, reason, failures, "{}", failure.message),
            None if record.writes.iter().any(|write| write.changed) => {
                tracing::info!(%controller, %key, reason, "{}", writes().join(", "));
            }
            None => tracing::debug!(%controller, %key, reason, "nothing to do"),
        }
        if self.heat.is_slowed() && !was_slowed {
            let message = if self.heat.is_held() {
                format!("slowed down: it keeps being woken by writes that it causes: {}", writes().join(", "))
            } else {
                "slowed down: each run calls requeue_after with less than 0.1 s".to_owned()
            };
            sparingly!(WARN, controller, key, message, %controller, %key);
        }
    }
}
