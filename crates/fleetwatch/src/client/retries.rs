//! The budget for repeating calls that a cluster has answered with 429 or 5xx.
//!
//! Each key backs off by itself, but hundreds of keys together would still flood the server. A call over
//! the budget is not sent, and fails as it did the last time. It does not queue, because a waiting run
//! would keep a worker from healthy keys (G6).

use std::{pin::pin, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::{ApiRequest, bucket::Bucket};
use crate::{Cause, Error, Kind, Result};

const RETRIES_PER_SECOND: f64 = 4.0;
const BURST: f64 = 10.0;
/// More than a retry costs, so that the budget opens up as soon as the server recovers.
const REWARD: f64 = 2.0;
/// How long a call over the budget waits for the outcome of retries that are under way.
const TIMEOUT: Duration = Duration::from_secs(1);
/// A share that has not been asked for so long leaves its part of the rate to the others.
const SHARE_IDLE: Duration = Duration::from_secs(10);
/// Longer than a key's backoff.
const MEMORY: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct RetryBudget {
    state: Mutex<State>,
    outcomes: Notify,
}

#[derive(Default)]
struct State {
    failures: HashMap<u64, Failure>,
    shares: HashMap<ShareKey, Share>,
}

struct Failure {
    error: Error,
    is_first: bool,
    asked: Instant,
}

/// The rate is divided evenly among these, so that calls which fail for good starve neither another
/// kind nor a call that has failed just once.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ShareKey {
    kind: Kind,
    is_write: bool,
    is_first: bool,
}

struct Share {
    bucket: Bucket,
    under_way: usize,
    asked: Instant,
}

enum Admission {
    NoRetry,
    Granted(ShareKey),
    Denied { last: Error, may_change: bool },
}

impl RetryBudget {
    /// Runs `attempt`, unless it is a retry and over the budget.
    pub async fn spend<T>(
        &self,
        call: &ApiRequest,
        attempt: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let target = call.retry_key();
        let mut retry = self.admit(call, target).await?;
        let outcome = attempt.await;
        let failure = outcome.as_ref().err();
        // Without an answer, nothing has been learnt about the server.
        if failure.is_some_and(|error| error.code().is_none()) {
            return outcome;
        }
        let mut state = self.state.lock();
        if let Some(error) = failure.filter(|error| error.cause() == Cause::Unavailable) {
            let is_first = !state.failures.contains_key(&target);
            state.failures.insert(
                target,
                Failure {
                    error: error.clone(),
                    is_first,
                    asked: Instant::now(),
                },
            );
        } else {
            state.failures.remove(&target);
            if let Some(retry) = &mut retry {
                retry.reward = REWARD;
            }
        }
        drop(state);
        outcome
    }

    async fn admit(&self, call: &ApiRequest, target: u64) -> Result<Option<Retry<'_>>> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let outcome = pin!(self.outcomes.notified());
            let admission = self.state.lock().admit(call, target);
            match admission {
                Admission::NoRetry => return Ok(None),
                Admission::Granted(share) => {
                    return Ok(Some(Retry {
                        budget: self,
                        share,
                        reward: 0.0,
                    }));
                }
                Admission::Denied { last, may_change } => {
                    if !may_change || timeout_at(deadline, outcome).await.is_err() {
                        return Err(last.with(|details| details.in_doubt = false));
                    }
                }
            }
        }
    }

    pub fn forget_old_failures(&self) {
        let mut state = self.state.lock();
        state
            .failures
            .retain(|_, failure| failure.asked.elapsed() < MEMORY);
        state
            .shares
            .retain(|_, share| share.under_way > 0 || share.asked.elapsed() < MEMORY);
        state.failures.shrink_to_fit();
        state.shares.shrink_to_fit();
    }
}

impl State {
    fn admit(&mut self, call: &ApiRequest, target: u64) -> Admission {
        let Some(failure) = self.failures.get_mut(&target) else {
            return Admission::NoRetry;
        };
        let now = Instant::now();
        failure.asked = now;
        let key = ShareKey {
            kind: call.kind.clone(),
            is_write: call.verb.is_write(),
            is_first: failure.is_first,
        };
        let others = self
            .shares
            .iter()
            .filter(|(other, share)| **other != key && now - share.asked < SHARE_IDLE);
        let rate = RETRIES_PER_SECOND / (others.count() + 1) as f64;
        let share = self.shares.entry(key.clone());
        let share = share.or_insert_with(|| Share {
            bucket: Bucket::full(BURST),
            under_way: 0,
            asked: now,
        });
        share.asked = now;
        if share.bucket.take(rate).is_err() {
            return Admission::Denied {
                last: failure.error.clone(),
                may_change: share.under_way > 0,
            };
        }
        share.under_way += 1;
        Admission::Granted(key)
    }
}

/// A retry that is under way, until it is dropped.
struct Retry<'a> {
    budget: &'a RetryBudget,
    share: ShareKey,
    reward: f64,
}

impl Drop for Retry<'_> {
    fn drop(&mut self) {
        if let Some(share) = self.budget.state.lock().shares.get_mut(&self.share) {
            share.under_way -= 1;
            share.bucket.add(self.reward);
        }
        self.budget.outcomes.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;
    use crate::client::{Verb, status_error};

    /// Whether the call was sent to a server that gives this status.
    async fn is_sent(budget: &RetryBudget, kind: &str, name: usize, status: u16) -> bool {
        let call = ApiRequest::new(
            Verb::Apply,
            &Kind::new("v1", kind),
            None,
            Some(&name.to_string()),
        );
        let mut sent = false;
        let answer = async {
            sent = true;
            sleep(Duration::from_millis(10)).await;
            if status == 200 {
                Ok(())
            } else {
                Err(status_error(Some(&call), Some(status), None, b""))
            }
        };
        let outcome = budget.spend(&call, answer).await;
        assert!(sent || !outcome.unwrap_err().may_have_committed());
        sent
    }

    async fn round(budget: &RetryBudget, status: u16) -> usize {
        let calls = (0..300).map(|name| is_sent(budget, "Pod", name, status));
        join_all(calls)
            .await
            .into_iter()
            .filter(|sent| *sent)
            .count()
    }

    #[tokio::test(start_paused = true)]
    async fn failing_calls_keep_to_the_rate_starve_no_others_and_all_pass_once_the_server_is_well()
    {
        let budget = RetryBudget::default();
        assert_eq!(
            (
                round(&budget, 200).await,
                round(&budget, 403).await,
                round(&budget, 500).await
            ),
            (300, 300, 300)
        );
        let (began, mut sent) = (Instant::now(), 0);
        for _ in 0..400 {
            sleep(Duration::from_millis(500)).await;
            sent += round(&budget, 500).await;
        }
        let rate = sent as f64 / began.elapsed().as_secs_f64();
        assert!((3.5..4.2).contains(&rate), "{rate}");

        for (kind, status) in [
            ("Pod", 500),
            ("Pod", 200),
            ("Node", 500),
            ("Node", 500),
            ("Node", 200),
        ] {
            assert!(
                is_sent(&budget, kind, 1000, status).await,
                "{kind} {status}"
            );
        }
        sleep(Duration::from_secs(1)).await;
        assert_eq!(round(&budget, 200).await, 300);
    }

    #[test]
    fn a_create_with_a_generated_name_repeats_the_one_before() {
        let key = |name: &str, prefix: Option<&str>| {
            let mut body = serde_json::json!({"metadata": {"name": name}});
            if let Some(prefix) = prefix {
                body["metadata"]["generateName"] = prefix.into();
            }
            ApiRequest::new(Verb::Create, &Kind::new("v1", "Pod"), None, Some(name))
                .body(&body)
                .retry_key()
        };
        assert_eq!(key("a-1", Some("a-")), key("a-2", Some("a-")));
        assert_ne!(key("a-1", None), key("a-2", None));
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_is_left_of_calls_that_nobody_repeats() {
        let budget = RetryBudget::default();
        assert_eq!(
            (round(&budget, 500).await, round(&budget, 500).await),
            (300, 10)
        );
        sleep(MEMORY).await;
        budget.forget_old_failures();
        let state = budget.state.lock();
        assert_eq!((state.failures.capacity(), state.shares.capacity()), (0, 0));
    }
}
