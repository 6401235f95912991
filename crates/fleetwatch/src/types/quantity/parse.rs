//! Reads a quantity from text, in one pass whatever its length or exponent.

use std::str::FromStr;

use super::{NANOS_PER_UNIT, Notation, Quantity};

/// Each is a thousand times the one before, starting at a billionth.
pub(super) const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// Each is 1024 times the one before, starting at 1024.
pub(super) const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

const QUOTED_CHARACTERS: usize = 40;

/// Why some text is not a [`Quantity`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a quantity: {problem}")]
pub struct ParseQuantityError {
    text: String,
    problem: Problem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Problem {
    #[error("it has no number")]
    NoNumber,
    #[error(
        "a number may only be followed by n, u, m, k, M, G, T, P, E, Ki, Mi, Gi, Ti, Pi, Ei, \
         or a whole exponent such as e3"
    )]
    Suffix,
}

impl FromStr for Quantity {
    type Err = ParseQuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text).map_err(|problem| {
            let text = match text.char_indices().nth(QUOTED_CHARACTERS) {
                Some((end, _)) => format!("{}…", &text[..end]),
                None => text.to_owned(),
            };
            ParseQuantityError { text, problem }
        })
    }
}

/// What a suffix multiplies by: `10^tens * 2^twos`, of which one is always 1.
struct Scale {
    notation: Notation,
    tens: i64,
    twos: usize,
}

impl Scale {
    fn of(suffix: &str) -> Option<Self> {
        if let Some((tens, _)) = (-9..)
            .step_by(3)
            .zip(DECIMAL_SUFFIXES)
            .find(|(_, known)| *known == suffix)
        {
            return Some(Self {
                notation: Notation::Decimal,
                tens,
                twos: 0,
            });
        }
        if let Some(position) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
            return Some(Self {
                notation: Notation::Binary,
                tens: 0,
                twos: 10 * (position + 1),
            });
        }
        let tens = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
        Some(Self {
            notation: Notation::Exponent,
            tens,
            twos: 0,
        })
    }
}

fn parse(text: &str) -> Result<Quantity, Problem> {
    let (whole, rest) = split_digits(text.strip_prefix(['+', '-']).unwrap_or(text));
    let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
    let no_digits = whole.is_empty() && fraction.is_empty();
    let scale = Scale::of(suffix).ok_or(if no_digits {
        Problem::NoNumber
    } else {
        Problem::Suffix
    })?;
    // The server reads "Mi" or "-" as zero, except where the scale sends it to its big-number parser.
    if no_digits && (text.is_empty() || scale.tens < -9 || scale.twos >= 50) {
        return Err(Problem::NoNumber);
    }

    let mut nanos = magnitude(whole, fraction, &scale);
    let mut notation = scale.notation;
    if notation == Notation::Binary {
        nanos = nanos.min(i128::from(i64::MAX) * NANOS_PER_UNIT);
        if (1..NANOS_PER_UNIT).contains(&nanos) {
            notation = Notation::Decimal;
        }
    }
    Ok(Quantity::new(
        if text.starts_with('-') { -nanos } else { nanos },
        notation,
    ))
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// `whole.fraction` times the scale, in billionths, rounded up.
fn magnitude(whole: &str, fraction: &str, scale: &Scale) -> i128 {
    let digits = || {
        whole
            .bytes()
            .chain(fraction.bytes())
            .map(|digit| i128::from(digit - b'0'))
    };
    let count = whole.len() + fraction.len();
    // How many digits stand before the point once the number counts billionths.
    let point = scale
        .tens
        .saturating_add(9)
        .saturating_add_unsigned(whole.len() as u64)
        .max(0);
    let point = usize::try_from(point).unwrap_or(usize::MAX);
    let factor = 1_i128 << scale.twos;

    let leading = digits().take(point).fold(0_i128, |sum, digit| {
        sum.saturating_mul(10).saturating_add(digit)
    });
    let zeros = u32::try_from(point.saturating_sub(count)).unwrap_or(u32::MAX);
    let exact = leading
        .saturating_mul(10_i128.saturating_pow(zeros))
        .saturating_mul(factor);

    // Long multiplication of the digits after the point, keeping only what carries over it.
    let (mut carry, mut inexact) = (0, false);
    for digit in digits().rev().take(count.saturating_sub(point)) {
        let product = digit * factor + carry;
        inexact |= product % 10 != 0;
        carry = product / 10;
    }
    exact.saturating_add(carry + i128::from(inexact))
}
