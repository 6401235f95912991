//! Delays that double, with jitter so that many retriers drift apart.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// For reaching a server. The cap keeps recovery within 15 s of a cause clearing.
    pub const RECONNECT: Self = Self {
        first: Duration::from_millis(200),
        longest: Duration::from_secs(8),
    };

    /// The delay after this many failures in a row: between half and all of the doubled step.
    pub fn delay(self, failures: u32, random: &mut fastrand::Rng) -> Duration {
        let step = self
            .first
            .saturating_mul(1 << failures.saturating_sub(1).min(31))
            .min(self.longest);
        step.mul_f64(0.5 + random.f64() / 2.0)
    }
}

/// Between one and `1 + spread` times the duration.
pub(crate) fn stretch(duration: Duration, spread: f64, random: &mut fastrand::Rng) -> Duration {
    duration.mul_f64(1.0 + spread * random.f64())
}
