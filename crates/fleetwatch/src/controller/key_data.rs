//! What the dispatcher keeps for a key beside the scheduler's state, and the log line of each run.

use std::sync::{Arc, Weak};

use tokio::sync::{mpsc, oneshot};

use crate::{
    Reason, RunRecord,
    context::{
        key_handle::KeyHandle,
        memory::writes::Settled,
        run::{KeyMemory, Run},
    },
    scheduler::{
        key_state::KeyState,
        wake::{Trail, Transition},
    },
    util::log_limit::{LogLimit, log_limited},
};

pub(crate) struct KeyData {
    pub handle: Arc<KeyHandle>,
    /// The key's memory, unless a run has it. Most keys have nothing but this part.
    settled: Settled,
    other_memory: Option<Box<KeyMemory>>,
    pub running: Option<Box<RunUnderWay>>,
}

/// Whoever wants the record of a key's next run.
pub(crate) type Auditor = mpsc::UnboundedSender<RunRecord>;

#[derive(Default)]
pub(crate) struct RunUnderWay {
    pub reasons: Vec<Reason>,
    pub transitions: Vec<Arc<Transition>>,
    pub trail: Trail,
    pub run: Weak<Run>,
    pub auditor: Option<Auditor>,
    /// Dropping it lets a parked run go on.
    pub awaits_worker: Option<oneshot::Sender<()>>,
}

impl KeyData {
    pub fn new(handle: Arc<KeyHandle>) -> Self {
        Self {
            handle,
            settled: Settled::default(),
            other_memory: None,
            running: None,
        }
    }

    /// Returns the memory for the run.
    pub fn begin_run(
        &mut self,
        reasons: Vec<Reason>,
        transitions: Vec<Arc<Transition>>,
        trail: Trail,
        auditor: Option<Auditor>,
    ) -> KeyMemory {
        let mut memory = self.other_memory.take().map(|it| *it).unwrap_or_default();
        memory.settled = std::mem::take(&mut self.settled);
        // An audit lets the server judge each write, in case our memory of it is what is wrong.
        // The entries stay, since a write that is not remembered at all is judged by `managedFields`.
        if auditor.is_some() {
            for (_, state) in &mut memory.settled {
                *state = 0;
            }
        }
        self.running = Some(Box::new(RunUnderWay {
            reasons,
            transitions,
            trail,
            run: Weak::new(),
            auditor,
            awaits_worker: None,
        }));
        memory
    }

    pub fn end_run(&mut self, mut memory: KeyMemory) -> Box<RunUnderWay> {
        self.settled = std::mem::take(&mut memory.settled);
        self.other_memory = (!memory.is_empty()).then(|| Box::new(memory));
        self.running.take().unwrap_or_default()
    }
}

impl KeyState<KeyData> {
    /// A failure that repeats is logged ever more rarely.
    pub fn log(&self, record: &RunRecord, was_slowed: bool, limit: &LogLimit) {
        let RunRecord {
            controller, key, ..
        } = record;
        let writes = || {
            record
                .writes
                .iter()
                .filter(|write| write.changed)
                .map(ToString::to_string)
                .collect::<Vec<_>>()
        };
        let (failures, reason) = (
            self.failures(),
            record.reasons.first().map(tracing::field::display),
        );
        match self.failure() {
            Some(failure) if failure.routine && failures < 4 => {
                tracing::debug!(%controller, %key, reason, "{}", failure.message)
            }
            Some(failure) if failures == 1 || (failures.is_power_of_two() && failures > 2) => {
                log_limited!(limit, WARN, controller, key, failure.message, %controller, %key, reason, failures);
            }
            Some(failure) => {
                tracing::debug!(%controller, %key, reason, failures, "{}", failure.message)
            }
            None if record.writes.iter().any(|write| write.changed) => {
                tracing::info!(%controller, %key, reason, "{}", writes().join(", "));
            }
            None => tracing::debug!(%controller, %key, reason, "nothing to do"),
        }
        if self.loop_detector.is_slowed() && !was_slowed {
            let message = if self.loop_detector.is_held() {
                format!(
                    "slowed down: it keeps being woken by writes that it causes: {}",
                    writes().join(", ")
                )
            } else {
                "slowed down: each run calls requeue_after with less than 0.1 s".to_owned()
            };
            log_limited!(limit, WARN, controller, key, message, %controller, %key);
        }
    }
}
