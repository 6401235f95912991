//! A watcher's hold on what it selects, and the waits for that to become readable.

use std::sync::Arc;

use futures::future::Either;
use tokio::time::{Instant, timeout_at};

use super::{KindCache, Part, confinement::Confined};
use crate::{
    Cause, Error, Result, Tuning,
    cache::{
        ReadState,
        expectation::WriterId,
        informer_state::InformerStatus,
        interest::{GroupId, Interest},
        selection::Selection,
        store::Found,
    },
};

/// One watcher's interest. Dropping it ends the notices, and in time the informers.
pub(crate) enum Subscription {
    One(Part),
    /// An interest in all namespaces, in a manager that is confined to some.
    Confined(Arc<Confined>),
}

/// Calls the method that both forms have.
macro_rules! on_either {
    ($subscription:expr, $it:ident => $call:expr) => {
        match $subscription {
            Subscription::One($it) => $call,
            Subscription::Confined($it) => $call,
        }
    };
}

impl Subscription {
    /// The same for two subscriptions of one watcher to one interest.
    pub fn identity(&self) -> (usize, GroupId) {
        on_either!(self, it => it.identity())
    }

    /// The group of each part.
    pub fn groups(&self) -> Vec<GroupId> {
        match self {
            Self::One(part) => vec![part.group],
            Self::Confined(confined) => confined.parts().map(|part| part.group).collect(),
        }
    }

    pub fn cache(&self) -> &Arc<KindCache> {
        on_either!(self, it => &it.cache)
    }

    pub fn interest(&self) -> Interest {
        on_either!(self, it => it.interest())
    }

    pub fn selection(&self) -> Selection {
        self.interest().selection
    }

    /// Reads the subscribed selection, or a `narrower` one within the same scope.
    pub fn read(&self, narrower: Option<&Selection>, writer: Option<WriterId>) -> ReadState {
        self.read_since(None, narrower, writer)
    }

    /// Like [`Self::read`], from a cache that has every write from before `since`.
    pub fn read_since(
        &self,
        since: Option<Instant>,
        narrower: Option<&Selection>,
        writer: Option<WriterId>,
    ) -> ReadState {
        on_either!(self, it => it.read_since(since, narrower, writer))
    }

    /// Sees to it that the cache gets every write from before `since`. Returns what a read gets until then.
    pub fn catch_up(&self, since: Instant) -> Option<ReadState> {
        on_either!(self, it => it.catch_up(since))
    }

    /// Waits until the cache has every write from before `since`, or cannot be read at all.
    pub async fn caught_up(&self, since: Instant) {
        loop {
            let progress = self.progress();
            match self.catch_up(since) {
                Some(ReadState::Failed(error)) if !error.is_transient() => return,
                // It holds nothing, and its next list is recent enough.
                Some(ReadState::Failed(_) | ReadState::Loading(Some(_)))
                    if self.sync_state().is_err() =>
                {
                    return;
                }
                Some(_) => progress.await,
                None => return,
            }
        }
    }

    /// Like [`Self::read_since`], but waits for as long as the tuning allows.
    pub async fn wait(
        &self,
        since: Option<Instant>,
        narrower: Option<&Selection>,
        writer: Option<WriterId>,
        tuning: &Tuning,
    ) -> Result<Vec<Found>> {
        let began = Instant::now();
        loop {
            let progress = self.progress();
            let read_state = self.read_since(since, narrower, writer);
            let max_wait = match read_state {
                ReadState::Ready(found) => return Ok(found),
                ReadState::Failed(error) => return Err(error),
                ReadState::Loading(_) => tuning.sync_timeout,
                ReadState::Behind => tuning.own_write_timeout,
            };
            if began.elapsed() >= max_wait {
                return self.finish_read(read_state);
            }
            let _ = timeout_at(began + max_wait, progress).await;
        }
    }

    /// Turns a `ReadState` into the result of a read that will not wait.
    pub fn finish_read(&self, read_state: ReadState) -> Result<Vec<Found>> {
        on_either!(self, it => it.finish_read(read_state))
    }

    /// `Ok` if synced, else the reason why not.
    pub fn sync_state(&self) -> Result<()> {
        self.finish_read(self.probe()).map(drop)
    }

    /// Waits until the informer is synced or, if `or_failed`, has met any trouble. A stop always ends it.
    pub async fn synced(&self, or_failed: bool) -> Result<()> {
        loop {
            let progress = self.progress();
            match self.probe() {
                ReadState::Ready(_) | ReadState::Behind => return Ok(()),
                ReadState::Failed(error) | ReadState::Loading(Some(error))
                    if or_failed || error.cause() == Cause::Stopped =>
                {
                    return Err(error);
                }
                _ => progress.await,
            }
        }
    }

    /// Passes on each new cause that keeps the informer from syncing, until it syncs or stops. It returns true if it
    /// gave up on some forbidden namespaces, for want of which no stream will say that it is synced.
    pub async fn report_until_synced(&self, report: impl Fn(Error)) -> bool {
        let mut reported = None;
        loop {
            let progress = self.progress();
            if matches!(self, Self::Confined(confined) if confined.lacks_only_the_forbidden()) {
                return true;
            }
            match self.probe() {
                ReadState::Ready(_) | ReadState::Behind => return false,
                ReadState::Failed(error) if error.cause() == Cause::Stopped => return false,
                ReadState::Failed(error) | ReadState::Loading(Some(error))
                    if reported != Some(error.cause()) =>
                {
                    reported = Some(error.cause());
                    report(error);
                }
                _ => {}
            }
            progress.await;
        }
    }

    fn progress(&self) -> impl Future<Output = ()> + use<> {
        match self {
            Self::One(part) => Either::Left(part.progress()),
            Self::Confined(confined) => Either::Right(confined.progress()),
        }
    }

    fn probe(&self) -> ReadState {
        on_either!(self, it => it.probe())
    }

    pub fn status(&self) -> Option<InformerStatus> {
        on_either!(self, it => it.status())
    }
}
