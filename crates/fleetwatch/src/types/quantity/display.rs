//! Prints a quantity in canonical form: a whole number with the largest suffix that keeps it whole.

use std::fmt;

use super::{
    NANOS_PER_UNIT, Notation, Quantity,
    parse::{BINARY_SUFFIXES, DECIMAL_SUFFIXES},
};

impl Quantity {
    fn canonical(self) -> String {
        if self.is_zero() {
            return "0".to_owned();
        }
        let units = self.nanos / NANOS_PER_UNIT;
        // Past the range of `i64`, a binary suffix would read back as a smaller amount.
        let binary_range = 1024..=i128::from(i64::MAX);
        if self.notation == Notation::Binary
            && self.is_whole()
            && binary_range.contains(&units.abs())
        {
            let steps = units.trailing_zeros() as usize / 10;
            let suffix = steps
                .checked_sub(1)
                .map_or("", |position| BINARY_SUFFIXES[position]);
            return format!("{}{suffix}", units >> (10 * steps));
        }
        let (mut number, mut steps) = (self.nanos, 0_u8);
        while number % 1000 == 0 {
            number /= 1000;
            steps += 1;
        }
        match DECIMAL_SUFFIXES.get(usize::from(steps)) {
            Some(suffix) if self.notation != Notation::Exponent || suffix.is_empty() => {
                format!("{number}{suffix}")
            }
            _ => format!("{number}e{}", i32::from(steps) * 3 - 9),
        }
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.canonical();
        f.pad_integral(self.nanos >= 0, "", text.trim_start_matches('-'))
    }
}

impl fmt::Debug for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Quantity({self})")
    }
}
