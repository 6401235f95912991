//! Cutting protobuf list and watch bodies into objects as they stream in, and yielding each as JSON.

use super::{
    MAGIC, open_envelope,
    schema::Message,
    table_of, tables,
    transcode::transcode,
    wire::{self, DecodeError, LENGTH_DELIMITED},
};
use crate::{
    Cause, Error, Result,
    object::PooledBuffer,
    wire::frame::{MAX_OBJECT_BYTES, PageEnd, WatchEvent, too_large},
};

/// Yields the items of one list page, holding no more than one of them at a time.
#[derive(Default)]
pub(crate) struct ListFramer {
    pending: Vec<u8>,
    /// Absent until the envelope has been opened.
    list: Option<OpenList>,
    json: Vec<u8>,
    end: PageEnd,
}

struct OpenList {
    items: &'static Message,
    bytes_left: u64,
}

impl ListFramer {
    pub fn push(
        &mut self,
        chunk: &[u8],
        on_item: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut pending = std::mem::take(&mut self.pending);
        pending.extend_from_slice(chunk);
        let used = pending.len() - self.drain(&pending, on_item)?.len();
        pending.drain(..used);
        self.pending = pending;
        if self.pending.len() > MAX_OBJECT_BYTES {
            Err(too_large())
        } else {
            Ok(())
        }
    }

    pub fn finish(self) -> Result<PageEnd> {
        match self.list {
            Some(OpenList { bytes_left: 0, .. }) => Ok(self.end),
            _ => Err(Error::new(Cause::Unreachable, "the list was cut short")),
        }
    }

    /// Returns what has to wait for more.
    fn drain<'a>(
        &mut self,
        mut body: &'a [u8],
        on_item: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<&'a [u8]> {
        let list = match &mut self.list {
            Some(list) => list,
            None => match open_list(body) {
                Ok((list, rest)) => {
                    body = rest;
                    self.list.insert(list)
                }
                Err(DecodeError::Incomplete) => return Ok(body),
                Err(error) => return Err(error.into()),
            },
        };
        while list.bytes_left > 0 {
            let mut rest = body;
            let (number, value) = match wire::field(&mut rest) {
                Err(DecodeError::Incomplete) if (body.len() as u64) < list.bytes_left => {
                    return Ok(body);
                }
                field => field?,
            };
            let length = (body.len() - rest.len()) as u64;
            list.bytes_left = list
                .bytes_left
                .checked_sub(length)
                .ok_or(DecodeError::Malformed)?;
            match number {
                1 => {
                    transcode(&mut self.json, &tables::meta_ListMeta, value.bytes()?)?;
                    self.end =
                        serde_json::from_slice(&self.json).map_err(|_| DecodeError::Malformed)?;
                }
                2 => {
                    transcode(&mut self.json, list.items, value.bytes()?)?;
                    on_item(&self.json)?;
                }
                _ => return Err(DecodeError::UnknownField.into()),
            }
            body = rest;
        }
        // The envelope ends with two fields that the server leaves empty.
        Ok(&[])
    }
}

/// Reads the envelope up to where the list begins.
fn open_list(body: &[u8]) -> Result<(OpenList, &[u8]), DecodeError> {
    let Some(mut rest) = body.strip_prefix(MAGIC) else {
        return Err(if MAGIC.starts_with(body) {
            DecodeError::Incomplete
        } else {
            DecodeError::Malformed
        });
    };
    let (1, names) = wire::field(&mut rest)? else {
        return Err(DecodeError::Malformed);
    };
    let [api_version, kind] = wire::fields(names.bytes()?).map_err(|_| DecodeError::Malformed)?;
    let items = table_of(
        api_version.bytes()?,
        kind.bytes()?
            .strip_suffix(b"List")
            .ok_or(DecodeError::UnknownKind)?,
    )?;
    if wire::varint(&mut rest)? != (2 << 3) | LENGTH_DELIMITED {
        return Err(DecodeError::Malformed);
    }
    Ok((
        OpenList {
            items,
            bytes_left: wire::varint(&mut rest)?,
        },
        rest,
    ))
}

/// Yields the events of a watch, each of which follows its length.
#[derive(Default)]
pub(crate) struct WatchFramer {
    partial: PooledBuffer,
}

impl WatchFramer {
    pub fn push(
        &mut self,
        mut chunk: &[u8],
        on_event: &mut dyn FnMut(WatchEvent) -> Result<()>,
    ) -> Result<()> {
        let mut json = PooledBuffer::take();
        while !chunk.is_empty() {
            if self.partial.is_empty()
                && let Some(frame) = chunk.split_off(..frame_length(chunk)?)
            {
                on_event(parse_event(&mut json, frame)?)?;
                continue;
            }
            if self.partial.is_empty() {
                self.partial = PooledBuffer::take();
            }
            let missing = frame_length(&self.partial)? - self.partial.len();
            let (piece, rest) = chunk.split_at(missing.min(chunk.len()));
            self.partial.extend_from_slice(piece);
            chunk = rest;
            if self.partial.len() == frame_length(&self.partial)? {
                // Taken, so that an idle watch holds no buffer.
                on_event(parse_event(&mut json, &std::mem::take(&mut self.partial))?)?;
            }
        }
        Ok(())
    }

    pub fn is_inside_event(&self) -> bool {
        !self.partial.is_empty()
    }
}

const PREFIX: usize = size_of::<u32>();

/// The length of the frame that begins here, prefix included, as far as these bytes tell.
fn frame_length(frame: &[u8]) -> Result<usize> {
    let length = frame
        .first_chunk()
        .map_or(0, |prefix| u32::from_be_bytes(*prefix) as usize);
    if length > MAX_OBJECT_BYTES {
        Err(too_large())
    } else {
        Ok(PREFIX + length)
    }
}

fn parse_event<'a>(json: &'a mut Vec<u8>, frame: &[u8]) -> Result<WatchEvent<'a>> {
    let [kind, object] = wire::fields(&frame[PREFIX..])?;
    let [envelope] = wire::fields(object.bytes()?)?;
    open_envelope(json, envelope.bytes()?)?;
    WatchEvent::new(kind.bytes()?, Some(json))
}
