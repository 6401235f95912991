//! Patterns and the formats of strings.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use regex::Regex;

use crate::{clock, validation::names};

/// The formats that a real server checks and this one cannot. It ignores those that it does not know.
pub(super) const NOT_MODELLED: [&str; 15] = [
    "bsonobjectid",
    "creditcard",
    "duration",
    "email",
    "hexcolor",
    "hostname",
    "isbn",
    "isbn10",
    "isbn13",
    "mac",
    "rgbcolor",
    "ssn",
    "uuid3",
    "uuid4",
    "uuid5",
];
const MOST_CACHED: usize = 4096;

/// Keeps what was compiled for the whole process, since every test installs the same CRDs.
pub(super) fn cached<T: Clone>(
    cache: &Mutex<BTreeMap<String, T>>,
    source: &str,
    compile: impl FnOnce() -> T,
) -> T {
    let mut cache = cache.lock();
    if let Some(found) = cache.get(source) {
        return found.clone();
    }
    if cache.len() == MOST_CACHED {
        cache.clear();
    }
    cache
        .entry(source.to_owned())
        .or_insert_with(compile)
        .clone()
}

pub(super) fn pattern(source: &str) -> Result<Regex, regex::Error> {
    static PATTERNS: Mutex<BTreeMap<String, Result<Regex, regex::Error>>> =
        Mutex::new(BTreeMap::new());
    cached(&PATTERNS, source, || {
        Regex::new(&with_ascii_classes(source))
    })
}

/// In Go, the classes such as `\d` know ASCII only, and a brace that starts no repetition is itself.
fn with_ascii_classes(source: &str) -> String {
    let (mut converted, mut rest) = (String::new(), source.chars());
    while let Some(next) = rest.next() {
        let escaped = if next == '\\' { rest.next() } else { None };
        match escaped {
            Some('d') => converted += "[0-9]",
            Some('w') => converted += "[0-9A-Za-z_]",
            Some('s') => converted += r"[\t\n\f\r ]",
            Some('D') => converted += "[^0-9]",
            Some('W') => converted += "[^0-9A-Za-z_]",
            Some('S') => converted += r"[^\t\n\f\r ]",
            Some(boundary @ ('b' | 'B')) => converted += &format!(r"(?-u:\{boundary})"),
            // The brace after these holds a name or a number.
            Some(letter @ ('p' | 'P' | 'x')) => {
                converted.extend(['\\', letter].into_iter().chain(rest.next()));
            }
            None if next == '{' && !starts_with_counts(rest.as_str()) => converted += r"\{",
            _ => converted.extend([next].into_iter().chain(escaped)),
        }
    }
    converted
}

/// Whether this is the rest of `{2}`, `{2,}` or `{2,5}`.
fn starts_with_counts(text: &str) -> bool {
    let is_digit = |it: char| it.is_ascii_digit();
    let rest = text.trim_start_matches(is_digit);
    let end = rest.strip_prefix(',').unwrap_or(rest);
    rest.len() < text.len() && end.trim_start_matches(is_digit).starts_with('}')
}

pub(super) fn fits(format: &str, text: &str) -> bool {
    match format.replace('-', "").as_str() {
        "datetime" => clock::parse(&text.to_uppercase()).is_some(),
        "date" => text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok(),
        "byte" => STANDARD.decode(text).is_ok(),
        "ipv4" => text.parse::<Ipv4Addr>().is_ok(),
        "ipv6" => text.parse::<Ipv6Addr>().is_ok(),
        "cidr" => text.split_once('/').is_some_and(|(address, length)| {
            match (address.parse(), length.parse::<u8>()) {
                (Ok(IpAddr::V4(_)), Ok(length)) => length <= 32,
                (Ok(IpAddr::V6(_)), Ok(length)) => length <= 128,
                _ => false,
            }
        }),
        "uuid" => {
            let digits = text.replace('-', "");
            digits.len() == 32 && digits.bytes().all(|it| it.is_ascii_hexdigit())
        }
        "uri" => {
            let is_scheme = |it: &str| {
                it.starts_with(|first: char| first.is_ascii_alphabetic())
                    && it
                        .bytes()
                        .all(|it| it.is_ascii_alphanumeric() || b"+-.".contains(&it))
            };
            text.starts_with('/')
                || text
                    .split_once(':')
                    .is_some_and(|(scheme, _)| is_scheme(scheme))
        }
        "k8sshortname" => names::label(text).is_empty(),
        "k8slongname" => names::subdomain(text).is_empty(),
        _ => true,
    }
}

/// Whether the real server keeps the format in its schema.
pub(super) fn is_known(format: &str) -> bool {
    // Only a password and what is unknown can be a question mark.
    !fits(format, "?") || format == "password"
}
