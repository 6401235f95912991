//! Noticing that the process can do no work: its threads are all blocked, or a controller's workers all hang.
//!
//! The probes then fail and say which, and a replica gives up its Leases.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{controller::registry::Controllers, util::tasks::Tasks};

const MAX_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct Watchdog {
    controllers: Controllers,
    timeout: Duration,
    /// How many of the watchdog's periods have passed since the runtime last ran a task of ours. Counting periods,
    /// and not time, keeps a pause of the whole process from passing for a stall.
    missed_beats: Mutex<u32>,
}

impl Watchdog {
    /// `runtime` is watched from `control`. The receiver says whether anything is stalled.
    pub fn start(
        controllers: Controllers,
        timeout: Duration,
        runtime: &Tasks,
        control: &Tasks,
    ) -> (Arc<Self>, watch::Receiver<bool>) {
        let watchdog = Arc::new(Self {
            controllers,
            timeout,
            missed_beats: Mutex::new(0),
        });
        let (stalled, receiver) = watch::channel(false);
        control.spawn(watchdog.clone().run(runtime.clone(), stalled));
        (watchdog, receiver)
    }

    fn period(&self) -> Duration {
        (self.timeout / 4).min(MAX_PERIOD)
    }

    async fn run(self: Arc<Self>, runtime: Tasks, stalled: watch::Sender<bool>) {
        let mut began = Instant::now();
        loop {
            sleep(self.period()).await;
            let missed = {
                let mut missed = self.missed_beats.lock();
                *missed = missed.saturating_add(1);
                *missed
            };
            if missed == 1 {
                let this = self.clone();
                runtime.spawn(async move { *this.missed_beats.lock() = 0 });
            }
            let stalls = self.stalls();
            let is_stalled = !stalls.is_empty();
            if is_stalled == *stalled.borrow() {
                continue;
            }
            if is_stalled {
                began = Instant::now();
                tracing::error!("this process can do no work: {}", stalls.join("; "));
            } else {
                tracing::info!(after = ?began.elapsed(), "this process is no longer stalled");
            }
            stalled.send_replace(is_stalled);
        }
    }

    /// How long every thread of the runtime has been too busy to start a task.
    pub fn blocked_for(&self) -> Duration {
        self.period() * self.missed_beats.lock().saturating_sub(1)
    }

    /// Describes each thing that is stalled.
    pub fn stalls(&self) -> Vec<String> {
        let (mut stalls, blocked_for) = (Vec::new(), self.blocked_for());
        if blocked_for >= self.timeout {
            stalls.push(format!(
                "every thread of the runtime has been blocked for {blocked_for:.0?}"
            ));
        }
        for controller in self.controllers.all() {
            let (spec, busy_for) = (&controller.spec, controller.saturated_for());
            // A run may take as long as its timeout, so only more than that proves a stall.
            if busy_for >= spec.timeout.saturating_add(self.timeout) {
                let (name, workers) = (&spec.name, spec.workers);
                stalls.push(format!(
                    "all {workers} workers of {name} have finished no run for {busy_for:.0?}"
                ));
            }
        }
        stalls
    }
}
