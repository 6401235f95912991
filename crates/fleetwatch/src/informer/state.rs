//! What an informer does next. It is told what happened and the time, and does no I/O.
//!
//! The caller asks [`ReflectorState::next`], waits until the time given, calls [`ReflectorState::start`] and carries
//! out that step. Every step ends with one `handle_` call, except that a stream which reaches its
//! snapshot goes on as a watch.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    Cause, Error,
    object::version,
    util::backoff::{Backoff, stretch},
};

/// A watch that ends sooner than this with nothing delivered counts as a failure.
pub(crate) const HEALTHY_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    /// A watch that opens with the current state.
    Stream,
    List {
        paged: bool,
    },
    /// Ask for the server's current version, to learn whether etcd was restored.
    CheckVersion,
    /// Watch from the cursor.
    Watch,
}

pub(crate) struct ReflectorState {
    step: Step,
    cursor: String,
    can_stream: bool,
    /// The server refused to stream. That holds for good only if a plain list then works.
    stream_refused: bool,
    /// A reader is waiting for the next list.
    awaited: bool,
    expired_pages: u32,
    failures: u32,
    not_before: Instant,
    /// Unlike a backoff, this wait ends when a reader asks for a list.
    pause_until: Instant,
    /// When the step began, and when its watch did. For a stream, that is after its snapshot.
    requested: Instant,
    started: Instant,
    progressed: bool,
    relist_period: Duration,
    relist_at: Instant,
    random: fastrand::Rng,
}

impl ReflectorState {
    pub fn new(
        can_stream: bool,
        relist_period: Duration,
        random: fastrand::Rng,
        now: Instant,
    ) -> Self {
        Self {
            step: if can_stream {
                Step::Stream
            } else {
                Step::List { paged: true }
            },
            cursor: String::new(),
            can_stream,
            stream_refused: false,
            awaited: false,
            expired_pages: 0,
            failures: 0,
            not_before: now,
            pause_until: now,
            requested: now,
            started: now,
            progressed: false,
            relist_period,
            relist_at: now + relist_period,
            random,
        }
    }

    /// The earliest time for the next step.
    pub fn next(&self) -> Instant {
        if self.awaited {
            self.not_before
        } else {
            self.not_before.max(self.pause_until)
        }
    }

    pub fn start(&mut self, now: Instant) -> Step {
        if now >= self.relist_at {
            self.relist();
        }
        (self.requested, self.started, self.progressed) = (now, now, false);
        self.step
    }

    pub fn cursor(&self) -> &str {
        &self.cursor
    }

    pub fn can_stream(&self) -> bool {
        self.can_stream
    }

    /// When a running watch should be dropped for the periodic relist.
    pub fn relist_at(&self) -> Instant {
        self.relist_at
    }

    /// A reader is waiting for a list that begins after now.
    pub fn request_relist(&mut self) {
        self.awaited = true;
        self.relist();
    }

    /// The watch is of no use, so the next step is a list.
    pub fn relist_after(&mut self, pause: Duration, now: Instant) {
        (self.failures, self.pause_until) = (0, now + pause);
        self.relist();
    }

    fn relist(&mut self) {
        if matches!(self.step, Step::Watch | Step::CheckVersion) {
            self.step = if self.can_stream {
                Step::Stream
            } else {
                Step::List { paged: true }
            };
        }
    }

    /// A list, or the initial events of a stream, arrived whole. The backoff stays as it is: only a
    /// working watch proves that the trouble is over.
    pub fn handle_snapshot(&mut self, version: &str, now: Instant) {
        self.can_stream &= !(self.stream_refused && self.step != Step::Stream);
        (self.stream_refused, self.awaited) = (false, false);
        version.clone_into(&mut self.cursor);
        (
            self.step,
            self.expired_pages,
            self.started,
            self.pause_until,
        ) = (Step::Watch, 0, now, now);
        self.relist_at = now + stretch(self.relist_period, 1.0, &mut self.random);
    }

    /// An event or bookmark arrived. Returns false if it is from the past and must be ignored.
    pub fn handle_event(&mut self, version: &str) -> bool {
        if version::is_before(version, &self.cursor) {
            return false;
        }
        if !version.is_empty() && version != self.cursor {
            version.clone_into(&mut self.cursor);
            self.progressed = true;
        }
        true
    }

    /// The server ended the watch cleanly. It was asked to after `timeout`.
    pub fn handle_end(&mut self, timeout: Duration, now: Instant) {
        // A server whose storage was replaced ends its watches early.
        let early = now.duration_since(self.requested) < timeout.mul_f64(0.9);
        self.step = if early {
            Step::CheckVersion
        } else {
            Step::Watch
        };
        if !early || self.watch_worked(now) {
            self.failures = 0;
        } else {
            self.back_off(None, now);
        }
    }

    /// We left a watch that had not failed. The next step goes on from its cursor.
    pub fn handle_renewal(&mut self) {
        self.failures = 0;
    }

    pub fn handle_version(&mut self, current: &str) {
        self.step = Step::Watch;
        if version::is_before(current, &self.cursor) {
            self.relist();
        }
    }

    /// The stream opened, but broke or stalled before its snapshot was whole.
    pub fn handle_unfinished_stream(&mut self, stalled: bool) {
        self.stream_refused = stalled;
        self.step = Step::List { paged: true };
    }

    /// Returns whether the failure is worth reporting. An expired cursor, say, is routine.
    pub fn handle_failure(&mut self, error: &Error, now: Instant) -> bool {
        let (cause, expired) = (error.cause(), error.code() == Some(410));
        match self.step {
            Step::Stream if cause == Cause::Invalid || error.code() == Some(500) => {
                self.handle_unfinished_stream(true);
                return false;
            }
            // A plain list names no version, so it cannot be held up by a watch cache that lags.
            Step::Stream
                if cause == Cause::Undecodable || matches!(error.code(), Some(410 | 504)) =>
            {
                self.handle_unfinished_stream(false);
                return false;
            }
            // A stream is a watch, and lists may work where watches do not. Or the reverse, so they take turns.
            Step::Stream if self.awaited => self.step = Step::List { paged: true },
            Step::Stream => {}
            Step::List { .. }
                if cause == Cause::Forbidden && self.can_stream && !self.stream_refused =>
            {
                self.step = Step::Stream;
            }
            Step::List { .. } => {
                self.expired_pages += u32::from(expired);
                self.step = Step::List {
                    paged: self.expired_pages < 2,
                };
            }
            // The right to watch may be all that we have. The cache is checked once the watch is open.
            Step::CheckVersion if cause == Cause::Forbidden => {
                self.step = Step::Watch;
                return false;
            }
            Step::CheckVersion | Step::Watch => {
                if self.step == Step::Watch && self.watch_worked(now) {
                    self.failures = 0;
                }
                let unresumable = matches!(
                    cause,
                    Cause::NotServed | Cause::Undecodable | Cause::Invalid
                );
                if expired || unresumable || error.details().version_ahead {
                    self.relist();
                } else if error.code() != Some(429) {
                    self.step = Step::CheckVersion;
                }
            }
        }
        self.back_off(error.details().retry_after, now);
        !expired || self.failures > 2
    }

    fn watch_worked(&self, now: Instant) -> bool {
        self.progressed || now.duration_since(self.started) >= HEALTHY_AFTER
    }

    fn back_off(&mut self, retry_after: Option<Duration>, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        let asked = stretch(retry_after.unwrap_or_default(), 0.25, &mut self.random);
        self.not_before = now
            + Backoff::RECONNECT
                .delay(self.failures, &mut self.random)
                .max(asked);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::status_error;

    const HOUR: Duration = Duration::from_secs(3600);

    fn status(code: u16) -> Error {
        status_error(None, Some(code), None, b"")
    }

    fn watching_from(cursor: &str) -> (ReflectorState, Instant) {
        let now = Instant::now();
        let mut state = ReflectorState::new(false, HOUR, fastrand::Rng::with_seed(1), now);
        state.start(now);
        state.handle_snapshot(cursor, now);
        assert_eq!(state.start(now), Step::Watch);
        (state, now)
    }

    #[test]
    fn a_watch_that_times_out_resumes_at_once_without_a_list() {
        let (mut state, now) = watching_from("7");
        let timeout = Duration::from_secs(300);
        state.handle_end(timeout, now + timeout);
        assert!(state.next() <= now + timeout);
        assert_eq!(
            (state.start(now + timeout), state.cursor()),
            (Step::Watch, "7")
        );
    }

    #[test]
    fn a_stream_that_times_out_just_after_its_snapshot_has_not_failed() {
        let (now, timeout) = (Instant::now(), Duration::from_secs(300));
        let mut state = ReflectorState::new(true, HOUR, fastrand::Rng::with_seed(1), now);
        state.start(now);
        state.handle_snapshot("7", now + timeout);
        state.handle_end(timeout, now + timeout);
        assert!(state.next() <= now + timeout);
        assert_eq!(state.start(now + timeout), Step::Watch);
    }

    #[test]
    fn a_server_behind_the_cursor_means_a_relist() {
        for (current, step) in [
            ("6", Step::List { paged: true }),
            ("7", Step::Watch),
            ("opaque", Step::Watch),
        ] {
            let (mut state, now) = watching_from("7");
            state.handle_failure(&Error::new(Cause::Unreachable, "cut"), now);
            assert_eq!(state.start(state.next()), Step::CheckVersion);
            state.handle_version(current);
            assert_eq!(state.start(state.next()), step);
        }
    }

    #[test]
    fn pages_that_keep_expiring_end_in_an_unpaged_list() {
        let (mut state, now) = watching_from("7");
        let steps = [(); 3].map(|()| {
            state.handle_failure(&status(410), now);
            state.start(state.next())
        });
        assert_eq!(steps, [true, true, false].map(|paged| Step::List { paged }));
    }

    #[test]
    fn delays_grow_to_a_cap_and_never_undercut_retry_after() {
        let (mut state, now) = watching_from("7");
        for _ in 0..40 {
            state.handle_failure(&status(429), now);
        }
        assert!((4..=8).contains(&(state.next() - now).as_secs()));
        state.handle_failure(&status_error(None, Some(429), Some(20), b"slow down"), now);
        assert!(state.next() - now >= Duration::from_secs(20));
    }

    #[test]
    fn streaming_is_given_up_only_once_a_plain_list_works() {
        let now = Instant::now();
        let mut state = ReflectorState::new(true, HOUR, fastrand::Rng::with_seed(1), now);
        assert_eq!(state.start(now), Step::Stream);
        assert!(!state.handle_failure(&status(422), now));
        assert_eq!(
            (state.start(now), state.can_stream()),
            (Step::List { paged: true }, true)
        );
        state.handle_snapshot("1", now);
        assert!(!state.can_stream());
    }

    #[test]
    fn the_periodic_relist_comes_within_two_periods() {
        let (mut state, now) = watching_from("7");
        assert_eq!(state.start(now + HOUR / 2), Step::Watch);
        assert_eq!(state.start(now + HOUR * 2), Step::List { paged: true });
    }
}
