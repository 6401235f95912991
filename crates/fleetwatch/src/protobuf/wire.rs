//! Protobuf's wire format: numbered fields that hold an integer or a run of bytes.

use crate::{Cause, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum DecodeError {
    #[error("it ends early")]
    Incomplete,
    #[error("it is malformed")]
    Malformed,
    #[error("it has a field that this version does not know")]
    UnknownField,
    #[error("it is of a kind that this version does not know")]
    UnknownKind,
    #[error("it is too large")]
    TooLarge,
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::TooLarge => crate::wire::frame::too_large(),
            _ => Self::caused_by(
                Cause::Undecodable,
                "cannot read the server's protobuf",
                error,
            ),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Int(u64),
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    pub fn int(self) -> Result<i64, DecodeError> {
        if let Self::Int(int) = self {
            Ok(int.cast_signed())
        } else {
            Err(DecodeError::Malformed)
        }
    }

    pub fn bytes(self) -> Result<&'a [u8], DecodeError> {
        if let Self::Bytes(bytes) = self {
            Ok(bytes)
        } else {
            Err(DecodeError::Malformed)
        }
    }

    pub fn is_zero(self) -> bool {
        matches!(self, Self::Int(0) | Self::Bytes([]))
    }
}

pub(super) const EMPTY: Value = Value::Bytes(&[]);
pub(super) const LENGTH_DELIMITED: u64 = 2;

/// Takes an integer off the front.
#[inline]
pub(super) fn varint(input: &mut &[u8]) -> Result<u64, DecodeError> {
    if let [byte @ ..0x80, rest @ ..] = *input {
        *input = rest;
        return Ok(u64::from(*byte));
    }
    let mut value = 0;
    for (index, byte) in input.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            *input = &input[index + 1..];
            return Ok(value);
        }
    }
    Err(if input.len() < 10 {
        DecodeError::Incomplete
    } else {
        DecodeError::Malformed
    })
}

/// Takes a field off the front, and returns its number and value.
#[inline(always)]
pub(super) fn field<'a>(input: &mut &'a [u8]) -> Result<(u64, Value<'a>), DecodeError> {
    let (tag, int) = (varint(input)?, varint(input)?);
    let value = match tag & 7 {
        0 => Value::Int(int),
        LENGTH_DELIMITED => {
            let length = usize::try_from(int).map_err(|_| DecodeError::TooLarge)?;
            Value::Bytes(input.split_off(..length).ok_or(DecodeError::Incomplete)?)
        }
        // No field in the tables has a fixed width.
        _ => return Err(DecodeError::UnknownField),
    };
    Ok((tag >> 3, value))
}

/// The fields numbered 1 to `N` of a message that has no others.
#[inline]
pub(super) fn fields<const N: usize>(mut message: &[u8]) -> Result<[Value<'_>; N], DecodeError> {
    let mut values = [EMPTY; N];
    while !message.is_empty() {
        let (number, value) = field(&mut message)?;
        let slot = usize::try_from(number)
            .ok()
            .and_then(|number| values.get_mut(number.checked_sub(1)?));
        *slot.ok_or(DecodeError::UnknownField)? = value;
    }
    Ok(values)
}
