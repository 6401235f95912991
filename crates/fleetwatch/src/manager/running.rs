//! A started manager, and how it ends.

use std::{ops::Deref, time::Duration};

use futures::future::join_all;
use tokio::{
    task::JoinSet,
    time::{Instant, timeout, timeout_at},
};

use super::Handle;
use crate::{
    Cause, Error, Result,
    controller::dispatcher::handle::ControllerHandle,
    lease::{Coordinator, LeaseSubscription},
    util::tasks::Tasks,
};

const EVENT_FLUSH: Duration = Duration::from_secs(2);

/// A manager that has started. It derefs to its [`Handle`].
///
/// Dropping it stops everything at once, as a crash would. [`shutdown`](Self::shutdown) is the graceful way.
#[must_use = "dropping a running manager stops it"]
pub struct Running {
    pub(super) handle: Handle,
    pub(super) tasks: Tasks,
    pub(super) user_tasks: JoinSet<Result<()>>,
    pub(super) coordinator: Option<Coordinator>,
    /// Tells the fleet which members this replica has.
    pub(super) _share: Option<LeaseSubscription>,
}

impl Running {
    /// Runs until `stop` completes or a task fails, and then shuts down. Returns that task's error.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let failure = tokio::select! {
            biased;
            () = stop => Ok(()),
            Err(error) = first_failure(&mut self.user_tasks) => Err(error),
        };
        failure.and(self.shutdown().await)
    }

    /// Starts no more runs, lets running ones and tasks finish within the shutdown grace, stops the
    /// rest, and releases its Leases. Returns the error of a task that failed.
    pub async fn shutdown(mut self) -> Result<()> {
        let started = &self.handle.0;
        let deadline = Instant::now() + started.runtime.tuning.shutdown_grace;
        started.stopping.cancel();
        self.coordinator.iter().for_each(Coordinator::stop_taking);
        let controllers = started.controllers.all();
        let drained = join_all(controllers.iter().map(ControllerHandle::drain));
        let mut outcome = Ok(());
        // One task's failure takes no time from the others.
        let ended = async {
            while let Err(error) = first_failure(&mut self.user_tasks).await {
                if outcome.is_ok() {
                    outcome = Err(error);
                } else {
                    tracing::warn!("{error}");
                }
            }
        };
        let (runs, tasks) =
            tokio::join!(timeout_at(deadline, drained), timeout_at(deadline, ended));
        if runs.is_err() || tasks.is_err() {
            tracing::warn!("the shutdown grace is over; dropping what is still running");
        }
        let _ = timeout(EVENT_FLUSH, started.runtime.events.flush()).await;
        if let Some(coordinator) = &self.coordinator {
            coordinator.resign().await;
        }
        self.stop();
        // Code that blocks its thread cannot be stopped, and is not waited for.
        let _ = timeout(EVENT_FLUSH, self.tasks.join()).await;
        outcome
    }

    fn stop(&mut self) {
        self.handle.0.stopping.cancel();
        self.user_tasks.abort_all();
        self.tasks.stop();
        self.handle.0.runtime.leases.close();
        self.handle.fleet().close();
        self.handle.home().disconnect();
    }
}

/// Completes with `Ok` once every task has ended well.
async fn first_failure(tasks: &mut JoinSet<Result<()>>) -> Result<()> {
    while let Some(ended) = tasks.join_next().await {
        ended.map_err(|panic| Error::caused_by(Cause::Other, "a task failed", panic))??;
    }
    Ok(())
}

impl Deref for Running {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Completes at SIGTERM or Ctrl-C, as [`Manager::run`](crate::Manager::run) awaits it. It listens from this call on, so
/// a signal that comes before the first poll is not lost. Use it with [`Running::run_until`].
pub fn termination_signal() -> Result<impl Future<Output = ()>> {
    let unavailable = |error| Error::caused_by(Cause::Config, "cannot listen for signals", error);
    #[cfg(unix)]
    let [mut terminate, mut interrupt] = {
        use tokio::signal::unix::{SignalKind, signal};
        [
            signal(SignalKind::terminate()).map_err(unavailable)?,
            signal(SignalKind::interrupt()).map_err(unavailable)?,
        ]
    };
    #[cfg(windows)]
    let (mut terminate, mut interrupt) = {
        use tokio::signal::windows::{ctrl_c, ctrl_shutdown};
        (
            ctrl_shutdown().map_err(unavailable)?,
            ctrl_c().map_err(unavailable)?,
        )
    };
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("shutting down");
    })
}
