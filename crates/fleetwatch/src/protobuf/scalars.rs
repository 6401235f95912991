//! Writing single values exactly as Go's `encoding/json` and Kubernetes' own types do.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::jiff::{Timestamp, fmt::temporal::DateTimePrinter};

use super::wire::{self, DecodeError, Value};

/// The bytes that stand for themselves in a string. Go also escapes what HTML gives a meaning.
const PLAIN: [bool; 256] = {
    let (mut plain, mut byte) = ([false; 256], b' ');
    while byte < 0x80 {
        plain[byte as usize] = !matches!(byte, b'"' | b'\\' | b'<' | b'>' | b'&');
        byte += 1;
    }
    plain
};

#[inline]
pub(super) fn text(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    if text
        .iter()
        .fold(true, |plain, byte| plain & PLAIN[usize::from(*byte)])
    {
        out.extend_from_slice(text);
    } else {
        escaped(out, text);
    }
    out.push(b'"');
}

fn escaped(out: &mut Vec<u8>, text: &[u8]) {
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\0'..='\x7f' if PLAIN[character as usize] => out.push(character as u8),
                '"' | '\\' => out.extend_from_slice(&[b'\\', character as u8]),
                '\x08' => out.extend_from_slice(b"\\b"),
                '\x0c' => out.extend_from_slice(b"\\f"),
                '\n' => out.extend_from_slice(b"\\n"),
                '\r' => out.extend_from_slice(b"\\r"),
                '\t' => out.extend_from_slice(b"\\t"),
                '\0'..='\x7f' | '\u{2028}' | '\u{2029}' => {
                    out.extend_from_slice(b"\\u");
                    let digit =
                        |shift: usize| b"0123456789abcdef"[(character as usize >> shift) & 15];
                    out.extend_from_slice(&[12, 8, 4, 0].map(digit));
                }
                _ => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        chunk
            .invalid()
            .iter()
            .for_each(|_| out.extend_from_slice(b"\\ufffd"));
    }
}

pub(super) fn bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    out.extend_from_slice(BASE64_STANDARD.encode(bytes).as_bytes());
    out.push(b'"');
}

pub(super) fn int(out: &mut Vec<u8>, int: i64) {
    serde_json::to_writer(out, &int).expect("a number serialises into memory");
}

/// `digits` is the number of decimals of a second.
pub(super) fn time(out: &mut Vec<u8>, message: &[u8], digits: u8) -> Result<(), DecodeError> {
    if message.is_empty() {
        out.extend_from_slice(b"null");
        return Ok(());
    }
    let [seconds, nanoseconds] = wire::fields(message)?;
    let nanoseconds = i32::try_from(nanoseconds.int()?).map_err(|_| DecodeError::Malformed)?;
    let time = Timestamp::new(seconds.int()?, nanoseconds).map_err(|_| DecodeError::Malformed)?;
    out.push(b'"');
    let printer = DateTimePrinter::new().precision(Some(digits));
    printer
        .print_timestamp(&time, &mut *out)
        .map_err(|_| DecodeError::Malformed)?;
    out.push(b'"');
    Ok(())
}

pub(super) fn int_or_string(out: &mut Vec<u8>, message: &[u8]) -> Result<(), DecodeError> {
    match wire::fields(message)? {
        [Value::Int(0), number, _] => int(out, number.int()?),
        [Value::Int(1), _, string] => text(out, string.bytes()?),
        _ => return Err(DecodeError::Malformed),
    }
    Ok(())
}
