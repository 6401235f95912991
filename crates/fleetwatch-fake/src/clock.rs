//! The server's time, which follows tokio's clock.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

/// 2030-01-01T00:00:00Z.
pub(crate) const FIXED_START: Timestamp = Timestamp::constant(1_893_456_000, 0);

pub(crate) struct Clock {
    start: Timestamp,
    started: Instant,
}

impl Clock {
    pub fn new(start: Timestamp) -> Self {
        let started = Instant::now();
        Self { start, started }
    }

    /// Seconds since 1970.
    pub fn seconds(&self) -> i64 {
        let elapsed: Duration = self.started.elapsed();
        let now = self.start.checked_add(elapsed);
        now.unwrap_or(Timestamp::MAX).as_second()
    }

    pub fn now(&self) -> String {
        format(self.seconds())
    }
}

pub(crate) fn format(seconds: i64) -> String {
    let time = Timestamp::from_second(seconds);
    time.unwrap_or(Timestamp::MAX).to_string()
}

/// Reads RFC 3339, which is stricter than what jiff reads.
pub(crate) fn parse(text: &str) -> Option<Timestamp> {
    let bytes = text.as_bytes();
    let has_zone = text.ends_with('Z') || bytes.len() >= 25 && bytes[bytes.len() - 3] == b':';
    let is_shaped = bytes.len() >= 20 && bytes[10] == b'T' && bytes[16] == b':' && has_zone;
    is_shaped.then(|| text.parse().ok()).flatten()
}

pub(crate) fn seconds_of(text: &str) -> i64 {
    parse(text).map_or(0, Timestamp::as_second)
}
