//! How often a record has been decoded of late, in one byte.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

const PERIOD_BITS: u8 = 3;
const PERIOD_MASK: u8 = (1 << PERIOD_BITS) - 1;
/// The count stops here.
pub(super) const OFTEN: u8 = u8::MAX >> PERIOD_BITS;

/// The count, and the last bits of the period of the latest. A mix-up of periods only keeps a value for a while.
#[derive(Default)]
pub(super) struct Decodings(AtomicU8);

impl Decodings {
    /// Returns the count, which starts anew after a whole period without one.
    pub fn add(&self, period: u8) -> u8 {
        let earlier = self.0.load(Relaxed);
        let is_recent = period.wrapping_sub(earlier) & PERIOD_MASK <= 1;
        let count = if is_recent {
            OFTEN.min((earlier >> PERIOD_BITS) + 1)
        } else {
            1
        };
        self.0
            .store(count << PERIOD_BITS | period & PERIOD_MASK, Relaxed);
        count
    }

    /// Goes on with the count of an earlier state of the object.
    pub fn resume(&self, earlier: &Self, period: u8) {
        self.0.store(
            earlier.0.load(Relaxed) & !PERIOD_MASK | period & PERIOD_MASK,
            Relaxed,
        );
    }
}
