//! A term: the time for which this replica holds a Lease. Every write is checked against one (G7).

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use crate::{Cause, Error, Result, util::tasks::Tasks};

/// When the terms that hang on one renewed Lease end, unless it is renewed again.
pub(super) type Deadline = Arc<Mutex<Option<Instant>>>;

#[derive(Clone)]
pub(crate) enum Term {
    /// No Lease is needed.
    Unlimited,
    /// A Lease is needed, and this replica does not hold it.
    Absent,
    Held(Arc<Held>),
}

pub(crate) struct Held {
    began: Instant,
    until: Deadline,
    over: CancellationToken,
    /// Closed for a drain.
    runs: TaskTracker,
}

/// A drain waits until this is dropped.
pub(crate) struct RunGuard {
    _token: Option<TaskTrackerToken>,
}

impl Term {
    pub(super) fn begin(until: Deadline) -> Self {
        let (over, runs) = (CancellationToken::new(), TaskTracker::new());
        Self::Held(Arc::new(Held {
            began: Instant::now(),
            until,
            over,
            runs,
        }))
    }

    /// What was cached before then may lack the writes of the holder before.
    pub fn began(&self) -> Option<Instant> {
        self.held().map(|held| held.began)
    }

    /// It reads the clock itself, because after a pause nothing else has noticed yet that the time is up.
    pub fn check(&self) -> Result<()> {
        let problem = match self {
            Self::Unlimited => return Ok(()),
            Self::Absent => "this replica is not the leader",
            Self::Held(held) if held.over.is_cancelled() => "this replica's term is over",
            Self::Held(held)
                if held
                    .until
                    .lock()
                    .is_some_and(|until| Instant::now() < until) =>
            {
                return Ok(());
            }
            Self::Held(_) => "this replica has not renewed its Lease in time",
        };
        Err(Error::new(Cause::NotOwner, problem))
    }

    /// Admits one more run, unless the Lease is being given up.
    pub fn attend(&self) -> Option<RunGuard> {
        match self {
            Self::Unlimited => Some(RunGuard { _token: None }),
            Self::Absent => None,
            Self::Held(held) => {
                // In this order, so that a drain either sees the run or keeps it out.
                let token = held.runs.token();
                (!held.runs.is_closed()).then_some(RunGuard {
                    _token: Some(token),
                })
            }
        }
    }

    /// Completes when the term has ended.
    pub async fn over(&self) {
        match self {
            Self::Unlimited => std::future::pending().await,
            Self::Absent => {}
            Self::Held(held) => held.over.cancelled().await,
        }
    }

    /// Drops `work` if the term ends first.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.over() => None,
            outcome = work => Some(outcome),
        }
    }

    /// Spawns a task that ends with the term.
    pub fn spawn(self, tasks: &Tasks, work: impl Future<Output = ()> + Send + 'static) {
        if let Self::Unlimited = self {
            return tasks.spawn(work);
        }
        let work = Box::pin(work);
        tasks.spawn(async move { self.during(work).await.unwrap_or_default() });
    }

    /// Admits no more runs, and waits for those under way.
    pub(super) async fn drain(&self) {
        if let Some(held) = self.held() {
            held.runs.close();
            held.runs.wait().await;
        }
    }

    pub(super) fn is_over(&self) -> bool {
        self.held().is_none_or(|held| held.over.is_cancelled())
    }

    pub(super) fn end(&self) {
        if let Some(held) = self.held() {
            held.over.cancel();
            held.runs.close();
        }
    }

    fn held(&self) -> Option<&Held> {
        if let Self::Held(held) = self {
            Some(held)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// As after a pause of the process, when a run gets its turn before the task that holds the Lease.
    #[tokio::test(start_paused = true)]
    async fn no_write_passes_after_the_deadline_though_nobody_has_ended_the_term() {
        let term = Term::begin(Arc::new(Mutex::new(Some(
            Instant::now() + Duration::from_secs(10),
        ))));
        tokio::time::advance(Duration::from_millis(9_999)).await;
        assert!(term.check().is_ok());
        tokio::time::advance(Duration::from_millis(1)).await;
        assert_eq!(term.check().unwrap_err().cause(), Cause::NotOwner);
    }
}
