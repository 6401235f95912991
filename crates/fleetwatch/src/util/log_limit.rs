//! Keeps a failure that many share, or one that keeps coming back, from flooding the log.
//!
//! A few lines of each bucket are let through in a window. The rest drop to debug level, and one line at the
//! end of the window counts them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Level;

use super::digest::digest;
use crate::ClusterName;

const WINDOW: Duration = Duration::from_secs(60);
const LINES_PER_BUCKET: u64 = 5;
/// Further kinds of message from one source share one bucket.
const BUCKETS_PER_SOURCE: usize = 8;

/// The lines that one manager, or one server, has logged lately.
#[derive(Default)]
pub(crate) struct LogLimit(Mutex<Buckets>);

/// Logs `message` at `level`, unless `source` has just logged several like it. Messages are alike if they
/// differ only in numbers, paths and the names of their [`Subject`].
macro_rules! log_limited {
    ($limit:expr, $level:ident, $source:expr, $subject:expr, $message:expr $(, $($field:tt)+)?) => {{
        let message = $message.to_string();
        if $limit.admit(tracing::Level::$level, $source, $subject, &message) {
            tracing::event!(tracing::Level::$level, $($($field)+,)? "{message}");
        } else {
            tracing::debug!($($($field)+,)? "{message}");
        }
    }};
}
pub(crate) use log_limited;

/// What a line is about.
pub(crate) trait Subject {
    fn is_named(&self, word: &str) -> bool;
}

impl Subject for () {
    fn is_named(&self, _: &str) -> bool {
        false
    }
}

impl Subject for ClusterName {
    fn is_named(&self, word: &str) -> bool {
        self.as_str() == word
    }
}

impl Subject for crate::Error {
    fn is_named(&self, word: &str) -> bool {
        self.cluster().is_some_and(|cluster| cluster.is_named(word))
            || self
                .object()
                .is_some_and(|object| object.split('/').any(|part| part == word))
    }
}

impl LogLimit {
    pub fn admit(&self, level: Level, source: &str, subject: &impl Subject, message: &str) -> bool {
        let words = message
            .split_whitespace()
            .map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
        let fingerprint: Vec<_> = words
            .filter(|word| word.chars().all(char::is_alphabetic) && !subject.is_named(word))
            .collect();
        self.0
            .lock()
            .admit(level, source, digest(fingerprint), message, Instant::now())
    }

    /// Closes the windows that are over, and all of them when it is dropped.
    pub async fn keep_summarising(self: Arc<Self>) {
        struct Finally(Arc<LogLimit>);
        impl Drop for Finally {
            fn drop(&mut self) {
                self.0.summarise(Instant::now() + WINDOW);
            }
        }
        let _finally = Finally(self.clone());
        loop {
            tokio::time::sleep(WINDOW / 4).await;
            self.summarise(Instant::now());
        }
    }

    fn summarise(&self, now: Instant) {
        let closed = self.0.lock().close(now);
        for (
            source,
            Bucket {
                level,
                lines,
                latest,
                ..
            },
        ) in closed
        {
            let suppressed = lines - LINES_PER_BUCKET;
            if level == Level::INFO {
                tracing::info!(source, suppressed, "{suppressed} more like this: {latest}");
            } else {
                tracing::warn!(source, suppressed, "{suppressed} more like this: {latest}");
            }
        }
    }
}

/// By source.
#[derive(Default)]
struct Buckets(BTreeMap<String, Vec<Bucket>>);

struct Bucket {
    /// Absent for the bucket that takes all further messages.
    fingerprint: Option<u64>,
    level: Level,
    began: Instant,
    lines: u64,
    latest: String,
}

impl Buckets {
    fn admit(
        &mut self,
        level: Level,
        source: &str,
        fingerprint: u64,
        message: &str,
        now: Instant,
    ) -> bool {
        let buckets = self.0.entry(source.to_owned()).or_default();
        let has_place = buckets.len() < BUCKETS_PER_SOURCE
            || buckets
                .iter()
                .any(|bucket| bucket.fingerprint == Some(fingerprint));
        let fingerprint = has_place.then_some(fingerprint);
        let Some(bucket) = buckets
            .iter_mut()
            .find(|bucket| bucket.fingerprint == fingerprint)
        else {
            buckets.push(Bucket {
                fingerprint,
                level,
                began: now,
                lines: 1,
                latest: String::new(),
            });
            return true;
        };
        bucket.lines += 1;
        if bucket.lines > LINES_PER_BUCKET {
            message.clone_into(&mut bucket.latest);
        }
        bucket.lines <= LINES_PER_BUCKET
    }

    /// Forgets the buckets whose window is over, and returns those of which lines were held back.
    fn close(&mut self, now: Instant) -> Vec<(String, Bucket)> {
        let mut closed = Vec::new();
        self.0.retain(|source, buckets| {
            let over = buckets.extract_if(.., |bucket| now >= bucket.began + WINDOW);
            closed.extend(
                over.filter(|bucket| bucket.lines > LINES_PER_BUCKET)
                    .map(|bucket| (source.clone(), bucket)),
            );
            !buckets.is_empty()
        });
        closed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(
        buckets: &mut Buckets,
        fingerprints: impl IntoIterator<Item = u64>,
        now: Instant,
    ) -> usize {
        fingerprints
            .into_iter()
            .filter(|fingerprint| buckets.admit(Level::WARN, "c", *fingerprint, "failed", now))
            .count()
    }

    #[test]
    fn a_window_ends_with_a_count_and_the_next_starts_afresh() {
        let (mut buckets, now) = (Buckets(BTreeMap::new()), Instant::now());
        assert_eq!(admitted(&mut buckets, [1; 100], now), 5);
        assert_eq!(admitted(&mut buckets, [2], now), 1);
        assert!(buckets.close(now + WINDOW / 2).is_empty());
        let lines: Vec<_> = buckets
            .close(now + WINDOW)
            .iter()
            .map(|(_, bucket)| bucket.lines)
            .collect();
        assert_eq!((lines, buckets.0.len()), (vec![100], 0));
        assert_eq!(admitted(&mut buckets, [1; 100], now + WINDOW), 5);
    }

    #[test]
    fn messages_that_all_differ_are_bounded_too() {
        let mut buckets = Buckets(BTreeMap::new());
        assert_eq!(admitted(&mut buckets, 0..1000, Instant::now()), 8 + 5);
        assert_eq!(buckets.0["c"].len(), 9);
    }
}
