//! What controllers, derived values and providers share when they call a function again and again.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use tokio::time::timeout;

use super::{
    run::{Run, RunState},
    runtime::Runtime,
};
use crate::{
    scheduler::outcome::Abort,
    types::{error::describe_panic, tuning::MAX_WAIT},
    util::backoff::Backoff,
};

/// Not zero, or a function that asks for that would keep its thread.
const MIN_PAUSE: Duration = Duration::from_millis(100);

/// Awaits a user's code, and describes it if that panics or takes too long.
pub(crate) fn contained<T>(
    limit: Duration,
    work: impl Future<Output = T>,
) -> impl Future<Output = Result<T, (Abort, String)>> {
    // An async fn would hold a second copy of the future.
    timeout(limit, AssertUnwindSafe(work).catch_unwind()).map(move |outcome| match outcome {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(panic)) => Err((Abort::Panic, describe_panic(&*panic))),
        Err(_) => Err((
            Abort::Timeout,
            format!("the run took longer than {limit:?}"),
        )),
    })
}

/// The timer of a function that has no scheduler.
pub(crate) struct Reruns {
    failures: u32,
    random: fastrand::Rng,
}

impl Reruns {
    pub fn new(runtime: &Runtime) -> Self {
        Self {
            failures: 0,
            random: runtime.env.random(),
        }
    }

    /// Ends the run. Returns its state, and the time until the next if nothing changes.
    pub fn end(&mut self, run: &Run, succeeded: bool) -> (RunState, Duration) {
        self.failures = if succeeded {
            0
        } else {
            self.failures.saturating_add(1)
        };
        if !succeeded {
            run.requeue_after(Backoff::RECONNECT.delay(self.failures, &mut self.random));
        }
        let run_state = run.end(succeeded);
        let pause = run_state.requeue_after.unwrap_or(MAX_WAIT).max(MIN_PAUSE);
        (run_state, pause)
    }
}
