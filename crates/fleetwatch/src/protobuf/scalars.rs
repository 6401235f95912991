//! Writing single values exactly as Go's `encoding/json` and Kubernetes' own types do.

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::jiff::{Timestamp, fmt::temporal::DateTimePrinter};
use wide::u8x16;

use super::wire::{self, DecodeError, Value};

/// Go also escapes what HTML gives a meaning.
const SPECIAL: [u8; 5] = *b"\"\\<>&";
/// The bytes that stand for themselves in a string.
const PLAIN: [bool; 256] = {
    let (mut plain, mut at) = ([false; 256], b' ' as usize);
    while at < 0x80 {
        plain[at] = true;
        at += 1;
    }
    at = 0;
    while at < SPECIAL.len() {
        plain[SPECIAL[at] as usize] = false;
        at += 1;
    }
    plain
};

pub(super) fn text(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    if is_plain(text) {
        out.extend_from_slice(text);
    } else {
        escaped(out, text);
    }
    out.push(b'"');
}

/// Looks at 16 bytes at a time, where there are that many. The last such piece overlaps the one before.
fn is_plain(text: &[u8]) -> bool {
    let Some(last) = text.last_chunk() else {
        return text
            .iter()
            .fold(true, |plain, byte| plain & PLAIN[usize::from(*byte)]);
    };
    text.as_chunks()
        .0
        .iter()
        .chain([last])
        .all(|piece: &[u8; 16]| {
            let piece = u8x16::from_array(*piece);
            let is_control = piece.min(u8x16::splat(b' ' - 1)).simd_eq(piece);
            let is_special =
                |found: u8x16, special: &u8| found | piece.simd_eq(u8x16::splat(*special));
            // The mask is of the top bits, so a byte beyond ASCII shows by itself.
            SPECIAL
                .iter()
                .fold(piece | is_control, is_special)
                .to_bitmask()
                == 0
        })
}

#[cold]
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

#[cfg(test)]
mod tests {
    #[test]
    fn any_byte_in_any_place_is_judged_as_it_is_alone() {
        for (length, byte) in [15, 16, 17, 33]
            .into_iter()
            .flat_map(|it| (0..=255).map(move |byte| (it, byte)))
        {
            for place in 0..length {
                let mut text = vec![b'a'; length];
                text[place] = byte;
                assert_eq!(
                    super::is_plain(&text),
                    super::PLAIN[usize::from(byte)],
                    "{text:?}"
                );
            }
        }
    }
}
