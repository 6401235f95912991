//! Finding where JSON values begin and end, without building them.
//!
//! This checks structure only. Whatever else is wrong with a value shows when it is decoded.

use std::borrow::Cow;

use wide::u8x16;

/// The deepest nesting accepted. kube-apiserver refuses objects deeper than 10,000.
pub(crate) const MAX_DEPTH: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ScanError {
    #[error("the JSON ends early")]
    Incomplete,
    #[error("the JSON is malformed")]
    Malformed,
    #[error("the JSON is nested deeper than {MAX_DEPTH} levels")]
    TooDeep,
}

/// The position and value of the first byte from `at` that is not white space.
pub(crate) fn next_token(json: &[u8], at: usize) -> Result<(usize, u8), ScanError> {
    let rest = json.get(at..).unwrap_or_default();
    let offset = rest
        .iter()
        .position(|byte| !byte.is_ascii_whitespace())
        .ok_or(ScanError::Incomplete)?;
    Ok((at + offset, rest[offset]))
}

/// The end of the string whose opening quote is at `start`.
fn string_end(json: &[u8], start: usize) -> Result<usize, ScanError> {
    let mut at = start + 1;
    loop {
        at +=
            quote_or_backslash(json.get(at..).unwrap_or_default()).ok_or(ScanError::Incomplete)?;
        if json[at] == b'"' {
            return Ok(at + 1);
        }
        at += 2;
    }
}

/// Looks at eight bytes at a time. Most strings are too short to repay a call to `memchr`.
fn quote_or_backslash(text: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
    let (words, tail) = text.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let hits = zero_bytes(word ^ (ONES * u64::from(b'"')))
            | zero_bytes(word ^ (ONES * u64::from(b'\\')));
        if hits != 0 {
            return Some(index * 8 + hits.trailing_zeros() as usize / 8);
        }
    }
    tail.iter()
        .position(|byte| matches!(byte, b'"' | b'\\'))
        .map(|offset| words.len() * 8 + offset)
}

/// The end of the value that begins exactly at `start`.
pub(crate) fn value_end(json: &[u8], start: usize) -> Result<usize, ScanError> {
    match json.get(start).ok_or(ScanError::Incomplete)? {
        b'"' => string_end(json, start),
        b'{' | b'[' => containers_end(json, start, 0),
        b'-' | b'0'..=b'9' | b't' | b'f' | b'n' => json[start..]
            .iter()
            .position(|byte| matches!(byte, b',' | b'}' | b']') || byte.is_ascii_whitespace())
            .map(|length| start + length)
            .ok_or(ScanError::Incomplete),
        _ => Err(ScanError::Malformed),
    }
}

/// The end of the `depth` containers around `start`, which is in no string. With none, of the one that begins there.
///
/// It takes 64 bytes at a time as bit masks, since a branch for each string is mostly mispredicted.
pub(crate) fn containers_end(json: &[u8], start: usize, depth: usize) -> Result<usize, ScanError> {
    let (blocks, tail) = json[start..].as_chunks::<BLOCK>();
    let mut nesting = Nesting {
        depth,
        ..Nesting::default()
    };
    for (index, block) in blocks.iter().enumerate() {
        if let Some(end) = nesting.advance(block)? {
            return Ok(start + index * BLOCK + end);
        }
    }
    let mut last = [b' '; BLOCK];
    last[..tail.len()].copy_from_slice(tail);
    nesting
        .advance(&last)?
        .map(|end| json.len() - tail.len() + end)
        .ok_or(ScanError::Incomplete)
}

const BLOCK: usize = 64;

/// What one block hands on to the next.
#[derive(Default)]
struct Nesting {
    depth: usize,
    /// All ones inside a string.
    in_string: u64,
    escaping: bool,
}

impl Nesting {
    /// Returns the end of the outermost container, if it is in this block.
    #[inline(always)]
    fn advance(&mut self, block: &[u8; BLOCK]) -> Result<Option<usize>, ScanError> {
        let (mut strings, backslashes) = (mask(block, 0, b'"'), mask(block, 0, b'\\'));
        if self.escaping || backslashes != 0 {
            strings &= !self.escaped(backslashes);
        }
        // Each bit becomes the parity of the quotes up to it.
        for shift in [1, 2, 4, 8, 16, 32] {
            strings ^= strings << shift;
        }
        strings ^= self.in_string;
        self.in_string = (strings.cast_signed() >> 63).cast_unsigned();

        // A square bracket differs from a curly one by this bit alone.
        let opening = mask(block, 0x20, b'{') & !strings;
        let closing = mask(block, 0x20, b'}') & !strings;
        // Where the depth cannot reach either end, the order of the brackets does not matter.
        let (opened, closed) = (opening.count_ones() as usize, closing.count_ones() as usize);
        if closed < self.depth && self.depth + opened <= MAX_DEPTH {
            self.depth = self.depth + opened - closed;
            return Ok(None);
        }
        let mut brackets = opening | closing;
        while brackets != 0 {
            let at = brackets.trailing_zeros();
            self.depth = self.depth + 2 * ((opening >> at) & 1) as usize - 1;
            match self.depth {
                0 => return Ok(Some(at as usize + 1)),
                1..=MAX_DEPTH => brackets &= brackets - 1,
                _ => return Err(ScanError::TooDeep),
            }
        }
        Ok(None)
    }

    /// The bytes that a backslash escapes.
    fn escaped(&mut self, mut backslashes: u64) -> u64 {
        let mut escaped = u64::from(std::mem::take(&mut self.escaping));
        backslashes &= !escaped;
        while backslashes != 0 {
            let first = 1_u64 << backslashes.trailing_zeros();
            escaped |= first << 1;
            self.escaping = first << 1 == 0;
            backslashes &= !(first | first << 1);
        }
        escaped
    }
}

/// One bit for each byte that is `wanted` once the bits in `set` are set.
#[inline(always)]
fn mask(block: &[u8; BLOCK], set: u8, wanted: u8) -> u64 {
    let [set, wanted] = [set, wanted].map(u8x16::splat);
    let mut mask = 0;
    for (index, lane) in block.as_chunks::<16>().0.iter().enumerate() {
        let hits = (u8x16::from_array(*lane) | set).simd_eq(wanted);
        mask |= u64::from(hits.to_bitmask()) << (16 * index);
    }
    mask
}

/// Reads `"key":` at `start`. Returns the key as written and the position of its value.
pub(crate) fn key_at(json: &[u8], start: usize) -> Result<(&[u8], usize), ScanError> {
    if json.get(start) != Some(&b'"') {
        return Err(ScanError::Malformed);
    }
    let end = string_end(json, start)?;
    match next_token(json, end)? {
        (colon, b':') => Ok((&json[start + 1..end - 1], next_token(json, colon + 1)?.0)),
        _ => Err(ScanError::Malformed),
    }
}

/// A member of an object, as written.
#[derive(Clone, Copy)]
pub(crate) struct Member<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl<'a> Member<'a> {
    /// The member whose value begins at `start`.
    pub fn at(json: &'a [u8], key: &'a [u8], start: usize) -> Result<Self, ScanError> {
        Ok(Self {
            key,
            value: &json[start..value_end(json, start)?],
        })
    }
}

/// Calls `visit` with each member of the object that `json` holds, with nothing after it.
pub(crate) fn each_member<'a>(
    json: &'a [u8],
    mut visit: impl FnMut(Member<'a>),
) -> Result<(), ScanError> {
    let end = walk_object(json, 0, |key, start| {
        let member = Member::at(json, key, start)?;
        visit(member);
        Ok(start + member.value.len())
    })?;
    nothing_from(json, end)
}

/// Returns the end of the object at `start`. `visit` is given each key and the start of its value, and returns the
/// end of that. So it can go into a value without scanning it twice.
pub(crate) fn walk_object<'a>(
    json: &'a [u8],
    start: usize,
    mut visit: impl FnMut(&'a [u8], usize) -> Result<usize, ScanError>,
) -> Result<usize, ScanError> {
    let (open, b'{') = next_token(json, start)? else {
        return Err(ScanError::Malformed);
    };
    let (mut at, first) = next_token(json, open + 1)?;
    if first == b'}' {
        return Ok(at + 1);
    }
    loop {
        let (key, start) = key_at(json, at)?;
        match next_token(json, visit(key, start)?)? {
            (close, b'}') => return Ok(close + 1),
            (comma, b',') => at = next_token(json, comma + 1)?.0,
            _ => return Err(ScanError::Malformed),
        }
    }
}

/// The length of the list at `start`.
pub(crate) fn count_items(json: &[u8], start: usize) -> Result<usize, ScanError> {
    let (open, b'[') = next_token(json, start)? else {
        return Err(ScanError::Malformed);
    };
    let (mut at, mut count) = (open + 1, 0);
    loop {
        at = match next_token(json, at)? {
            (_, b']') => return Ok(count),
            (comma, b',') => comma + 1,
            (item, _) => {
                count += 1;
                value_end(json, item)?
            }
        };
    }
}

pub(crate) fn nothing_from(json: &[u8], end: usize) -> Result<(), ScanError> {
    next_token(json, end).map_or(Ok(()), |_| Err(ScanError::Malformed))
}

/// The value at a path of object keys, if there is one. Nothing after it is looked at.
pub(crate) fn value_at<'a, 'p>(
    json: &'a [u8],
    path: impl IntoIterator<Item = &'p str>,
) -> Option<&'a [u8]> {
    let find = |parent, wanted| {
        let mut before = next_token(json, parent)
            .ok()
            .filter(|(_, token)| *token == b'{')?
            .0;
        loop {
            let (key, start) = key_at(json, next_token(json, before + 1).ok()?.0).ok()?;
            if key_is(key, wanted) {
                return Some(start);
            }
            let after = next_token(json, value_end(json, start).ok()?).ok();
            before = after.filter(|(_, token)| *token == b',')?.0;
        }
    };
    let start = path.into_iter().try_fold(0, find)?;
    Some(&json[start..value_end(json, start).ok()?])
}

fn key_is(written: &[u8], wanted: &str) -> bool {
    if !written.contains(&b'\\') {
        return written == wanted.as_bytes();
    }
    text(&[b"\"", written, b"\""].concat()).is_some_and(|key| key == wanted)
}

/// The content of a JSON string.
pub(crate) fn text(value: &[u8]) -> Option<Cow<'_, str>> {
    let inner = value.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    if inner.contains(&b'\\') {
        serde_json::from_slice::<String>(value).ok().map(Cow::Owned)
    } else {
        std::str::from_utf8(inner).ok().map(Cow::Borrowed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_brackets_in_strings_count_wherever_a_block_ends() {
        for content in [r#"\""#, r"\\", r#"\\\"]"#, r"\\\\", "}]{", r"\n"] {
            for padding in 0..3 * BLOCK {
                let json = format!(r#"[{{"{}{content}":[]}},"]"]"#, "x".repeat(padding));
                assert_eq!(
                    value_end(format!(r#" {json}]""#).as_bytes(), 1),
                    Ok(json.len() + 1),
                    "{json}"
                );
                assert_eq!(
                    value_end(&json.as_bytes()[..json.len() - 1], 0),
                    Err(ScanError::Incomplete)
                );
            }
        }
    }
}
