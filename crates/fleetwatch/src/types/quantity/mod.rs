//! Amounts of a resource, such as `500m` or `16Gi`, with exact arithmetic.

mod convert;
mod display;
mod parse;
#[cfg(test)]
mod tests;

use std::{
    cmp::Ordering,
    hash::{Hash, Hasher},
    iter::Sum,
    ops::{Add, AddAssign, Neg, Sub, SubAssign},
};

pub use self::parse::ParseQuantityError;

const NANOS_PER_UNIT: i128 = 1_000_000_000;
const NANOS_PER_MILLI: i128 = 1_000_000;
const MAX_NANOS: i128 = 10_i128.pow(38);

/// An amount of a resource, read and printed as the API server does.
///
/// It is exact to a billionth of a unit. Anything finer is rounded away from zero when it is parsed.
/// Nothing overflows: parsing and arithmetic stop at ±10²⁹ units, and text with a binary suffix stops at
/// 2⁶³ − 1, as it does in the server.
///
/// A quantity remembers whether it was written with a binary suffix, a decimal one or an exponent, and
/// prints the same way. A sum takes after its first term that is not zero. Comparisons ignore all that.
///
/// ```
/// use fleetwatch::Quantity;
///
/// let memory: Quantity = "1Gi".parse::<Quantity>()? + "2048Mi".parse()?;
/// assert_eq!(memory.to_string(), "3Gi");
/// assert_eq!(memory, Quantity::from(3_u64 << 30));
///
/// let cpu = Quantity::from(2) + "0.5".parse()?;
/// assert_eq!((cpu.to_string().as_str(), cpu.units(), cpu.millis()), ("2500m", 3, 2500));
/// # Ok::<(), fleetwatch::ParseQuantityError>(())
/// ```
#[derive(Clone, Copy, Default)]
pub struct Quantity {
    /// Within `±MAX_NANOS`.
    nanos: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Notation {
    /// `12M`
    #[default]
    Decimal,
    /// `12Mi`
    Binary,
    /// `12e6`
    Exponent,
}

impl Quantity {
    /// Nothing.
    pub const ZERO: Self = Self {
        nanos: 0,
        notation: Notation::Decimal,
    };

    fn new(nanos: i128, notation: Notation) -> Self {
        Self {
            nanos: nanos.clamp(-MAX_NANOS, MAX_NANOS),
            notation,
        }
    }

    /// So many thousandths of a unit.
    pub fn from_millis(millis: i64) -> Self {
        Self::new(i128::from(millis) * NANOS_PER_MILLI, Notation::Decimal)
    }

    /// Whole units, rounded away from zero and limited to the range of `i64`.
    pub fn units(self) -> i64 {
        self.in_steps_of(NANOS_PER_UNIT)
    }

    /// Thousandths of a unit, rounded away from zero and limited to the range of `i64`.
    pub fn millis(self) -> i64 {
        self.in_steps_of(NANOS_PER_MILLI)
    }

    /// Billionths of a unit: the exact value.
    pub fn nanos(self) -> i128 {
        self.nanos
    }

    /// Whether there is no fraction of a unit.
    pub fn is_whole(self) -> bool {
        self.nanos % NANOS_PER_UNIT == 0
    }

    /// Whether this is nothing.
    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    fn in_steps_of(self, step: i128) -> i64 {
        let steps = self.nanos / step + (self.nanos % step).signum();
        i64::try_from(steps).unwrap_or(if steps < 0 { i64::MIN } else { i64::MAX })
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl Hash for Quantity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nanos.hash(state);
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let notation = if self.is_zero() {
            other.notation
        } else {
            self.notation
        };
        Self::new(self.nanos.saturating_add(other.nanos), notation)
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Neg for Quantity {
    type Output = Self;

    fn neg(self) -> Self {
        Self {
            nanos: -self.nanos,
            ..self
        }
    }
}

impl AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Quantity {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Add::add)
    }
}

impl<'a> Sum<&'a Quantity> for Quantity {
    fn sum<I: Iterator<Item = &'a Self>>(terms: I) -> Self {
        terms.copied().sum()
    }
}
