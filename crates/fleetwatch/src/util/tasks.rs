//! Background tasks that end with their owner.

use std::{io, panic::AssertUnwindSafe, thread, time::Duration};

use futures::FutureExt;
use tokio::{
    runtime::{Builder, Handle},
    time::{Instant, sleep},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use tracing::{dispatcher, subscriber::NoSubscriber};

use super::backoff::Backoff;
use crate::{BoxError, Error, types::error::describe_panic};

/// A group of tasks. Stopping it drops each of them, and those of its children, at its next await.
#[derive(Clone)]
pub(crate) struct Tasks {
    runtime: Handle,
    stop: CancellationToken,
    tracker: TaskTracker,
}

impl Tasks {
    /// Its tasks run on the current runtime, whichever thread spawns them later.
    pub fn new() -> Self {
        Self {
            runtime: Handle::current(),
            stop: CancellationToken::new(),
            tracker: TaskTracker::new(),
        }
    }

    pub fn child(&self) -> Self {
        Self {
            stop: self.stop.child_token(),
            ..self.clone()
        }
    }

    /// A child whose tasks run on a new thread, which ends when the child is stopped.
    pub fn child_on_thread(&self, name: &str) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let child = Self {
            runtime: runtime.handle().clone(),
            ..self.child()
        };
        let stop = child.stop.clone();
        let log = dispatcher::get_default(|log| (!log.is::<NoSubscriber>()).then(|| log.clone()));
        thread::Builder::new().name(name.into()).spawn(move || {
            let _log = log.as_ref().map(dispatcher::set_default);
            runtime.block_on(stop.cancelled());
            runtime.shutdown_background();
        })?;
        Ok(child)
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // Boxed, or each wrapper would hold another copy of a large future.
        self.tracker.spawn_on(
            self.stop.clone().run_until_cancelled_owned(Box::pin(task)),
            &self.runtime,
        );
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub fn stop_on_drop(&self) -> DropGuard {
        self.stop.clone().drop_guard()
    }

    /// Waits until every task of the whole family has ended.
    pub async fn join(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }
}

/// Runs the user's code again, with backoff, until it ends well. `failed` is told how often in a row it has not.
pub(crate) async fn keep_running<F>(
    start: impl Fn() -> F,
    failed: impl Fn(Error, u32),
    mut random: fastrand::Rng,
) where
    F: Future<Output = Result<(), BoxError>>,
{
    let mut failures = 0;
    loop {
        let began = Instant::now();
        let error = match AssertUnwindSafe(start()).catch_unwind().await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error
                .downcast::<Error>()
                .map_or_else(Error::other, |error| *error),
            Err(panic) => Error::other(describe_panic(&*panic)),
        };
        failures = if began.elapsed() > Duration::from_secs(60) {
            1
        } else {
            failures + 1
        };
        failed(error, failures);
        sleep(Backoff::RECONNECT.delay(failures, &mut random)).await;
    }
}

/// Lets other tasks and the timers run during long work on many objects.
#[derive(Default)]
pub(crate) struct YieldBudget {
    spent: usize,
}

impl YieldBudget {
    /// Decoding this much JSON takes a few milliseconds.
    const BYTES: usize = 256 << 10;

    pub async fn spend(&mut self, bytes: usize) {
        self.spent += bytes;
        if self.spent >= Self::BYTES {
            self.spent = 0;
            tokio::task::yield_now().await;
        }
    }
}
