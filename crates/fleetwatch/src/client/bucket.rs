//! Token buckets, and the limit on requests that an operator may set.

use std::time::Duration;

use tokio::time::{Instant, sleep};

pub(super) struct Bucket {
    tokens: f64,
    capacity: f64,
    filled: Instant,
}

impl Bucket {
    pub fn full(capacity: f64) -> Self {
        Self {
            tokens: capacity,
            capacity,
            filled: Instant::now(),
        }
    }

    pub fn add(&mut self, tokens: f64) {
        self.tokens = (self.tokens + tokens).min(self.capacity);
    }

    /// Takes a token, or says how long the next one will take at this rate.
    pub fn take(&mut self, per_second: f64) -> Result<(), Duration> {
        let now = Instant::now();
        self.add((now - self.filled).as_secs_f64() * per_second);
        self.filled = now;
        if self.tokens < 1.0 {
            return Err(Duration::from_secs_f64((1.0 - self.tokens) / per_second));
        }
        self.tokens -= 1.0;
        Ok(())
    }
}

/// Lets requests through in their order of arrival, with a burst of one second's worth.
pub(super) struct RequestLimit {
    bucket: tokio::sync::Mutex<Bucket>,
    per_second: f64,
}

impl RequestLimit {
    pub fn new(per_second: u32) -> Self {
        Self {
            bucket: Bucket::full(per_second.into()).into(),
            per_second: per_second.into(),
        }
    }

    /// A request that gives up waiting has used nothing.
    pub async fn wait(&self) {
        let mut bucket = self.bucket.lock().await;
        while let Err(wait) = bucket.take(self.per_second) {
            sleep(wait.max(Duration::from_millis(1))).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_limit_lets_one_seconds_worth_through_at_once_and_spaces_the_rest() {
        let (limit, began) = (RequestLimit::new(10), Instant::now());
        futures::future::join_all((0..10).map(|_| limit.wait())).await;
        assert_eq!(began.elapsed(), Duration::ZERO);
        futures::future::join_all((0..50).map(|_| limit.wait())).await;
        assert!(
            (5.0..5.1).contains(&began.elapsed().as_secs_f64()),
            "{:?}",
            began.elapsed()
        );
    }
}
