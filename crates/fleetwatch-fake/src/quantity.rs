//! Quantities, and the canonical form in which the server writes them.

use std::fmt;

const NANO: i128 = 1_000_000_000;
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const MALFORMED: &str =
    "quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'";
const TOO_LONG: &str = "the in-memory API server does not model quantities with this many digits";
const BAD_SUFFIX: &str = "unable to parse quantity's suffix";

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Binary,
    Decimal,
    Exponent,
}

#[derive(Clone, Copy)]
pub(crate) struct Quantity {
    pub nanos: i128,
    format: Format,
}

impl Quantity {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned.find(|it: char| !it.is_ascii_digit() && it != '.');
        let (number, suffix) = unsigned.split_at(end.unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let power = suffix.trim_start_matches(|it| "eEinumkKMGTP".contains(it));
        let power = power.strip_prefix(['+', '-']).unwrap_or(power);
        if text.is_empty() || fraction.contains('.') || !power.bytes().all(|it| it.is_ascii_digit())
        {
            return Err(MALFORMED);
        }
        let position = |suffixes: &[&str]| suffixes.iter().position(|it| *it == suffix);
        let (format, factor, exponent) = if let Some(index) = position(&DECIMAL) {
            (Format::Decimal, 1, index as i64 * 3 - 9)
        } else if let Some(index) = position(&BINARY) {
            (Format::Binary, 1_i128 << (10 * index), 0)
        } else {
            let exponent = suffix
                .strip_prefix(['e', 'E'])
                .and_then(|it| it.parse::<i32>().ok());
            (Format::Exponent, 1, exponent.ok_or(BAD_SUFFIX)?.into())
        };
        let fraction = fraction.trim_end_matches('0');
        let digits = whole.bytes().chain(fraction.bytes());
        let mantissa = digits.fold(0_i128, |sum, it| {
            sum.saturating_mul(10).saturating_add((it - b'0').into())
        });
        let mantissa = mantissa.saturating_mul(factor);
        let shift = exponent + 9 - fraction.len() as i64;
        let scale = 10_i128.saturating_pow(shift.unsigned_abs().min(40) as u32);
        let mut nanos = match shift {
            0.. => mantissa.saturating_mul(scale),
            _ => mantissa / scale + i128::from(mantissa % scale != 0),
        };
        if format == Format::Binary {
            nanos = nanos.min(i128::from(i64::MAX) * NANO);
        }
        let is_capped = format == Format::Binary && fraction.is_empty();
        if !is_capped && (mantissa == i128::MAX || nanos == i128::MAX) {
            return Err(TOO_LONG);
        }
        let nanos = if text.starts_with('-') { -nanos } else { nanos };
        Ok(Self { nanos, format })
    }

    /// The value of a quantity that was decoded before, or zero.
    pub fn nanos_of(value: &serde_json::Value) -> i128 {
        let parsed = value.as_str().and_then(|text| Self::parse(text).ok());
        parsed.map_or(0, |quantity| quantity.nanos)
    }

    /// Rounds away from zero to thousandths, as the server does in lists of resources.
    pub fn round_up_to_milli(mut self) -> Self {
        let rest = self.nanos % 1_000_000;
        if rest != 0 {
            self.nanos = (self.nanos - rest).saturating_add(rest.signum() * 1_000_000);
        }
        self
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return f.write_str("0");
        }
        let is_binary = self.format == Format::Binary
            && self.nanos % NANO == 0
            && (self.nanos / NANO).abs() >= 1024;
        let (mut number, base, suffixes) = match is_binary {
            true => (self.nanos / NANO, 1024, BINARY.as_slice()),
            false => (self.nanos, 1000, DECIMAL.as_slice()),
        };
        let mut index = 0;
        while number % base == 0 && index + 1 < suffixes.len() {
            number /= base;
            index += 1;
        }
        if self.format == Format::Exponent && index != 3 {
            return write!(f, "{number}e{}", index as i64 * 3 - 9);
        }
        write!(f, "{number}{}", suffixes[index])
    }
}
