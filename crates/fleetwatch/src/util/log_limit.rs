//! Keeps a failure that many share, or one that keeps coming back, from flooding the log.
//!
//! A few lines of each sort are let through in a window. The rest drop to debug level, and one line at the
//! end of the window counts them. The state belongs to the process, as the log does.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing::Level;

use super::digest::digest;
use crate::ClusterName;

const WINDOW: Duration = Duration::from_secs(60);
const LINES_PER_SORT: u64 = 5;
/// Further sorts from one source count as a single one.
const SORTS_PER_SOURCE: usize = 8;

static SORTS: Mutex<Sorts> = Mutex::new(Sorts(BTreeMap::new()));

/// Logs `message` at `level`, unless `source` has just logged several like it. Messages are alike if they
/// differ only in numbers, paths and the names of their [`Subject`].
macro_rules! sparingly {
    ($level:ident, $source:expr, $subject:expr, $message:expr $(, $($field:tt)+)?) => {{
        let message = $message.to_string();
        if $crate::util::log_limit::admit(tracing::Level::$level, $source, $subject, &message) {
            tracing::event!(tracing::Level::$level, $($($field)+,)? "{message}");
        } else {
            tracing::debug!($($($field)+,)? "{message}");
        }
    }};
}
pub(crate) use sparingly;

/// What a line is about.
pub(crate) trait Subject {
    fn is_named(&self, word: &str) -> bool;
}

impl Subject for ClusterName {
    fn is_named(&self, word: &str) -> bool {
        self.as_str() == word
    }
}

impl Subject for crate::Error {
    fn is_named(&self, word: &str) -> bool {
        self.cluster().is_some_and(|cluster| cluster.is_named(word))
            || self.object().is_some_and(|object| object.split('/').any(|part| part == word))
    }
}

pub(crate) fn admit(level: Level, source: &str, subject: &impl Subject, message: &str) -> bool {
    let words = message.split_whitespace().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
    let gist: Vec<_> =
        words.filter(|word| word.chars().all(char::is_alphabetic) && !subject.is_named(word)).collect();
    SORTS.lock().admit(level, source, digest(gist), message, Instant::now())
}

/// Closes the windows that are over, and all of them when it is dropped.
pub(crate) async fn keep_summarising() {
    struct Finally;
    impl Drop for Finally {
        fn drop(&mut self) {
            summarise(Instant::now() + WINDOW);
        }
    }
    let _finally = Finally;
    loop {
        tokio::time::sleep(WINDOW / 4).await;
        summarise(Instant::now());
    }
}

fn summarise(now: Instant) {
    let closed = SORTS.lock().close(now);
    for (source, Sort { level, lines, latest, .. }) in closed {
        let suppressed = lines - LINES_PER_SORT;
        if level == Level::INFO {
            tracing::info!(source, suppressed, "{suppressed} more like this: {latest}");
        } else {
            tracing::warn!(source, suppressed, "{suppressed} more like this: {latest}");
        }
    }
}

/// By source.
struct Sorts(BTreeMap<String, Vec<Sort>>);

struct Sort {
    /// Absent for the sort that takes all further ones.
    gist: Option<u64>,
    level: Level,
    began: Instant,
    lines: u64,
    latest: String,
}

impl Sorts {
    fn admit(&mut self, level: Level, source: &str, gist: u64, message: &str, now: Instant) -> bool {
        let sorts = self.0.entry(source.to_owned()).or_default();
        let has_place = sorts.len() < SORTS_PER_SOURCE || sorts.iter().any(|sort| sort.gist == Some(gist));
        let gist = has_place.then_some(gist);
        let Some(sort) = sorts.iter_mut().find(|sort| sort.gist == gist) else {
            sorts.push(Sort { gist, level, began: now, lines: 1, latest: String::new() });
            return true;
        };
        sort.lines += 1;
        if sort.lines > LINES_PER_SORT {
            message.clone_into(&mut sort.latest);
        }
        sort.lines <= LINES_PER_SORT
    }

    /// Forgets the sorts whose window is over, and returns those of which lines were held back.
    fn close(&mut self, now: Instant) -> Vec<(String, Sort)> {
        let mut closed = Vec::new();
        self.0.retain(|source, sorts| {
            let over = sorts.extract_if(.., |sort| now >= sort.began + WINDOW);
            closed.extend(over.filter(|sort| sort.lines > LINES_PER_SORT).map(|sort| (source.clone(), sort)));
            !sorts.is_empty()
        });
        closed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(sorts: &mut Sorts, gists: impl IntoIterator<Item = u64>, now: Instant) -> usize {
        gists.into_iter().filter(|gist| sorts.admit(Level::WARN, "c", *gist, "failed", now)).count()
    }

    #[test]
    fn a_window_ends_with_a_count_and_the_next_starts_afresh() {
        let (mut sorts, now) = (Sorts(BTreeMap::new()), Instant::now());
        assert_eq!(admitted(&mut sorts, [1; 100], now), 5);
        assert_eq!(admitted(&mut sorts, [2], now), 1);
        assert!(sorts.close(now + WINDOW / 2).is_empty());
        let lines: Vec<_> = sorts.close(now + WINDOW).iter().map(|(_, sort)| sort.lines).collect();
        assert_eq!((lines, sorts.0.len()), (vec![100], 0));
        assert_eq!(admitted(&mut sorts, [1; 100], now + WINDOW), 5);
    }

    #[test]
    fn messages_that_all_differ_are_bounded_too() {
        let mut sorts = Sorts(BTreeMap::new());
        assert_eq!(admitted(&mut sorts, 0..1000, Instant::now()), 8 + 5);
        assert_eq!(sorts.0["c"].len(), 9);
    }
}
