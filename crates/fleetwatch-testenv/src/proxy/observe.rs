//! Counts and awaits the requests that pass through a proxy.

use std::borrow::Borrow;

use super::{FaultProxy, Match, Request};
use crate::wait::until;

/// Observation. The `wait_for` methods panic after 60 seconds.
impl FaultProxy {
    /// Every request so far, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.requests_matching(Match::any())
    }

    /// The matching requests so far, oldest first.
    pub fn requests_matching(&self, matching: impl Borrow<Match>) -> Vec<Request> {
        self.shared.traffic.logged(matching.borrow())
    }

    /// How many matching requests have arrived.
    pub fn count(&self, matching: impl Borrow<Match>) -> usize {
        self.requests_matching(matching).len()
    }

    /// Forgets the requests so far, and frees their memory. Those in flight still count as such.
    pub fn clear_requests(&self) {
        self.shared.traffic.clear_log();
    }

    /// How many matching requests, watches included, have arrived and not finished.
    pub fn in_flight(&self, matching: impl Borrow<Match>) -> usize {
        self.shared.traffic.in_flight(matching.borrow()).len()
    }

    /// The most matching requests that were ever in flight at once.
    pub fn peak_in_flight(&self, matching: impl Borrow<Match>) -> usize {
        let mut changes = Vec::new();
        for request in self.requests_matching(matching) {
            changes.push((request.received_at(), 1));
            changes.extend(request.finished_at().map(|time| (time, -1)));
        }
        changes.sort_unstable();
        let levels = changes.iter().scan(0_usize, |level, &(_, change)| {
            *level = level.saturating_add_signed(change);
            Some(*level)
        });
        levels.max().unwrap_or(0)
    }

    /// How many matching watches were answered with 200 and have not ended.
    pub fn open_watches(&self, matching: impl Borrow<Match>) -> usize {
        self.shared
            .traffic
            .in_flight(matching.borrow())
            .iter()
            .filter(|request| request.is_open_watch())
            .count()
    }

    /// How many client connections are open. One that closes in a blackhole counts until that ends.
    pub fn open_connections(&self) -> usize {
        self.shared.network.open_connections()
    }

    /// Waits until a matching request has arrived, and returns the first. Use [`Match::skip`] for a later one.
    ///
    /// # Panics
    ///
    /// If that takes as long as [`eventually`](crate::eventually) waits.
    pub async fn wait_for_request(&self, matching: impl Borrow<Match>) -> Request {
        let matching = matching.borrow();
        let nth = || {
            self.requests_matching(matching)
                .into_iter()
                .nth(matching.skip)
        };
        until(&format!("a request matching {matching:?}"), nth).await
    }

    /// Waits until a matching request has finished, well or badly, and returns the first that has.
    ///
    /// # Panics
    ///
    /// If that takes as long as [`eventually`](crate::eventually) waits.
    pub async fn wait_for_completion(&self, matching: impl Borrow<Match>) -> Request {
        self.wait_for_request(
            matching
                .borrow()
                .clone()
                .filter(|request| request.finished_at().is_some()),
        )
        .await
    }

    /// Waits until exactly `count` matching watches are open.
    ///
    /// # Panics
    ///
    /// If that takes as long as [`eventually`](crate::eventually) waits.
    pub async fn wait_for_watches(&self, matching: impl Borrow<Match>, count: usize) {
        let matching = matching.borrow();
        let reached = || (self.open_watches(matching) == count).then_some(());
        until(
            &format!("{count} open watches matching {matching:?}"),
            reached,
        )
        .await;
    }
}
