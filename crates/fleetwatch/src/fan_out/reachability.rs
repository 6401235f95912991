//! Noticing that a member is down while no key has anything to do there, so that its entries say so.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::{FanOut, ReportStore};
use crate::{Cause, Cluster, ClusterName, Error, client::timeout_error};

/// It takes two failures in a row, so an outage shows within the pause and two timeouts: 26 s.
const PAUSE: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(8);
const PAUSE_WHILE_DOWN: Duration = Duration::from_secs(3);

impl FanOut {
    /// Runs for as long as the controller runs in the member.
    pub async fn follow_reachability(self, member: Cluster) {
        let status = Status {
            store: self.store,
            member: member.name().clone(),
        };
        let mut pause = PAUSE;
        loop {
            sleep(pause).await;
            let mut failure = probe(&member).await;
            if failure.is_some() {
                failure = probe(&member).await;
            }
            pause = if failure.is_some() {
                PAUSE_WHILE_DOWN
            } else {
                PAUSE
            };
            status.set(failure);
        }
    }
}

/// Any account may get `/api`, and a gateway with no server behind it cannot answer it.
async fn probe(member: &Cluster) -> Option<Error> {
    let answer = timeout(PROBE_TIMEOUT, member.get_path("/api")).await;
    let error = answer
        .unwrap_or_else(|_| Err(timeout_error(PROBE_TIMEOUT)))
        .err()?;
    (error.cause() != Cause::Forbidden && error.code() != Some(429)).then_some(error)
}

/// The member's place in the report store, which goes when the member does.
struct Status {
    store: Arc<ReportStore>,
    member: ClusterName,
}

impl Status {
    /// The first failure's words stand for the whole outage, so that the entries are not written again.
    fn set(&self, failure: Option<Error>) {
        let mut unreachable = self.store.unreachable.lock();
        match failure {
            Some(error) if !unreachable.contains_key(&self.member) => {
                unreachable.insert(
                    self.member.clone(),
                    format!("the member is unreachable: {error}"),
                );
            }
            None if unreachable.remove(&self.member).is_some() => {}
            _ => return,
        }
        drop(unreachable);
        self.store.wake_hub(None, &self.member);
    }
}

impl Drop for Status {
    fn drop(&mut self) {
        self.set(None);
    }
}
