//! Turning one message into JSON, led by its table.
//!
//! No message contains itself, so the tables bound the depth.

use super::{
    managed, scalars,
    schema::{Field, LEAD, MAX_NUMBER, Message, Shape, Type},
    wire::{self, DecodeError, Value},
};
use crate::wire::frame::MAX_OBJECT_BYTES;

/// Replaces the content of `out` with the JSON of `encoded`.
pub(super) fn transcode(
    out: &mut Vec<u8>,
    message: &Message,
    encoded: &[u8],
) -> Result<(), DecodeError> {
    if encoded.len() > MAX_OBJECT_BYTES {
        return Err(DecodeError::TooLarge);
    }
    out.clear();
    out.reserve(encoded.len());
    object(out, 0, message, encoded)
}

fn object(
    out: &mut Vec<u8>,
    depth: u8,
    message: &Message,
    encoded: &[u8],
) -> Result<(), DecodeError> {
    out.push(b'{');
    if !message.constants.is_empty() {
        out.extend_from_slice(message.constants.as_bytes());
        out.push(b',');
    }
    members(out, depth, message, encoded)?;
    close(out, b'}');
    Ok(())
}

/// Every member and element is written with a comma after it, and the last one gives way here.
fn close(out: &mut Vec<u8>, bracket: u8) {
    match out.last_mut() {
        Some(last @ b',') => *last = bracket,
        _ => out.push(bracket),
    }
}

fn members(
    out: &mut Vec<u8>,
    depth: u8,
    message: &Message,
    encoded: &[u8],
) -> Result<(), DecodeError> {
    // By the field's place: where its values begin and end.
    let (mut spans, mut present, mut previous) = ([[0_u32; 2]; MAX_NUMBER + 1], 0_u64, 0);
    let mut rest = encoded;
    while !rest.is_empty() {
        let start = encoded.len() - rest.len();
        let (number, _) = wire::field(&mut rest)?;
        let place = usize::try_from(number)
            .ok()
            .and_then(|number| message.places.get(number));
        let place = usize::from(*place.ok_or(DecodeError::UnknownField)?);
        let span = spans.get_mut(place).ok_or(DecodeError::UnknownField)?;
        if number != previous {
            // The server writes the values of a field side by side.
            if present & (1 << place) != 0 {
                return Err(DecodeError::Malformed);
            }
            (span[0], previous) = (start as u32, number);
            present |= 1 << place;
        }
        span[1] = (encoded.len() - rest.len()) as u32;
    }
    let mut unwritten = present | message.nullable;
    while unwritten != 0 {
        let place = unwritten.trailing_zeros() as usize;
        unwritten &= unwritten - 1;
        let (field, [start, end]) = (&message.fields[place], spans[place]);
        if start == end {
            key(out, field);
            out.extend_from_slice(b"null,");
        } else {
            member(
                out,
                depth,
                field,
                Values(&encoded[start as usize..end as usize]),
            )?;
        }
    }
    Ok(())
}

/// The values of one field.
#[derive(Clone)]
struct Values<'a>(&'a [u8]);

impl<'a> Values<'a> {
    #[inline(always)]
    fn next(&mut self) -> Option<Value<'a>> {
        if self.0.is_empty() {
            return None;
        }
        wire::field(&mut self.0).ok().map(|(_, value)| value)
    }

    #[inline(always)]
    fn only(mut self) -> Result<Value<'a>, DecodeError> {
        self.next()
            .filter(|_| self.0.is_empty())
            .ok_or(DecodeError::Malformed)
    }
}

#[inline(always)]
fn key(out: &mut Vec<u8>, field: &Field) {
    if let Some(padding) = LEAD.checked_sub(field.key.len() + 3) {
        out.extend_from_slice(&field.lead);
        return out.truncate(out.len() - padding);
    }
    long_key(out, field);
}

#[cold]
fn long_key(out: &mut Vec<u8>, field: &Field) {
    out.push(b'"');
    out.extend_from_slice(field.key.as_bytes());
    out.extend_from_slice(b"\":");
}

fn member(
    out: &mut Vec<u8>,
    depth: u8,
    field: &Field,
    mut values: Values,
) -> Result<(), DecodeError> {
    match (field.shape, field.of) {
        (_, Type::Unread) if depth == 1 => {
            managed::member(out, std::iter::from_fn(move || values.next()));
            return Ok(());
        }
        (Shape::Inline, Type::Nested(message)) => {
            return members(out, depth, message, values.only()?.bytes()?);
        }
        (Shape::One | Shape::OneOrNull | Shape::OneUnlessZero | Shape::Inline, of) => {
            let only = values.only()?;
            if field.shape == Shape::OneUnlessZero && only.is_zero() {
                return Ok(());
            }
            key(out, field);
            value(out, depth, of, only)?;
        }
        (Shape::List | Shape::ListOrNull, of) => {
            key(out, field);
            out.push(b'[');
            while let Some(element) = values.next() {
                value(out, depth, of, element)?;
                out.push(b',');
            }
            close(out, b']');
        }
        (Shape::Map, of) => {
            key(out, field);
            out.push(b'{');
            let mut previous = None;
            while let Some(entry) = values.next() {
                let [name, content] = wire::fields(entry.bytes()?)?;
                let name = name.bytes()?;
                // The server sorts the keys in both encodings.
                if previous
                    .replace(name)
                    .is_some_and(|previous| previous >= name)
                {
                    return Err(DecodeError::Malformed);
                }
                scalars::text(out, name);
                out.push(b':');
                value(out, depth, of, content)?;
                out.push(b',');
            }
            close(out, b'}');
        }
    }
    out.push(b',');
    Ok(())
}

#[inline(always)]
fn value(out: &mut Vec<u8>, depth: u8, of: Type, value: Value) -> Result<(), DecodeError> {
    match of {
        Type::Text => scalars::text(out, value.bytes()?),
        Type::Nested(message) => object(out, depth + 1, message, value.bytes()?)?,
        Type::Int => scalars::int(out, value.int()?),
        Type::Bool => out.extend_from_slice(if value.int()? == 0 { b"false" } else { b"true" }),
        Type::Bytes => scalars::bytes(out, value.bytes()?),
        Type::Time => scalars::time(out, value.bytes()?, 0)?,
        Type::MicroTime => scalars::time(out, value.bytes()?, 6)?,
        Type::Quantity => scalars::text(out, wire::fields::<1>(value.bytes()?)?[0].bytes()?),
        Type::IntOrString => scalars::int_or_string(out, value.bytes()?)?,
        // In a template they are content like any other, and hold raw JSON that no table describes.
        Type::Unread => return Err(DecodeError::UnknownField),
    }
    // Names and nulls make the JSON many times longer than the protobuf.
    if out.len() > MAX_OBJECT_BYTES {
        Err(DecodeError::TooLarge)
    } else {
        Ok(())
    }
}
