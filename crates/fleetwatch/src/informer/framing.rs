//! Cutting JSON list and watch bodies into objects as they stream in.

use crate::{
    Cause, Error, Result,
    wire::{
        frame::{MAX_OBJECT_BYTES, PageEnd, WatchEvent, too_large},
        json::{self, ScanError},
    },
};

/// An incomplete value this long is scanned again only once it has doubled, to stay linear.
const RESCAN_FREELY_BELOW: usize = 64 << 10;

/// Yields the items of one list page, holding no more than one of them at a time.
#[derive(Default)]
pub(crate) struct ListFramer {
    pending: Vec<u8>,
    rescan_at: usize,
    place: Place,
    saw_items: bool,
    end: PageEnd,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    Members,
    Items,
    Done,
}

enum Piece<'a> {
    Item(&'a [u8]),
    Metadata(&'a [u8]),
    Other,
}

impl ListFramer {
    pub fn push(
        &mut self,
        chunk: &[u8],
        on_item: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.pending.extend_from_slice(chunk);
        if self.pending.len() < self.rescan_at {
            Ok(())
        } else {
            self.drain(on_item)
        }
    }

    pub fn finish(mut self, on_item: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<PageEnd> {
        self.drain(on_item)?;
        match (self.place, self.saw_items) {
            (Place::Done, true) => Ok(self.end),
            (Place::Done, false) => Err(Error::new(Cause::Undecodable, "the reply is not a list")),
            _ => Err(Error::new(Cause::Unreachable, "the list was cut short")),
        }
    }

    fn drain(&mut self, on_item: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut pending = std::mem::take(&mut self.pending);
        let mut at = 0;
        while self.place != Place::Done {
            let (piece, end) = match self.next_piece(&pending, at) {
                Ok(found) => found,
                Err(ScanError::Incomplete) => break,
                Err(error) => {
                    return Err(Error::caused_by(
                        Cause::Undecodable,
                        "the list is broken",
                        error,
                    ));
                }
            };
            match piece {
                _ if end - at > MAX_OBJECT_BYTES => return Err(too_large()),
                Piece::Item(item) => on_item(item)?,
                Piece::Metadata(metadata) => {
                    self.end = serde_json::from_slice(metadata).map_err(|_| {
                        Error::new(Cause::Undecodable, "the list's metadata is malformed")
                    })?;
                }
                Piece::Other => {}
            }
            at = end;
        }
        pending.drain(
            ..if self.place == Place::Done {
                pending.len()
            } else {
                at
            },
        );
        if pending.len() > MAX_OBJECT_BYTES {
            return Err(too_large());
        }
        let doubled = (pending.len() * 2).min(MAX_OBJECT_BYTES + 1);
        self.rescan_at = if pending.len() < RESCAN_FREELY_BELOW {
            0
        } else {
            doubled
        };
        self.pending = pending;
        Ok(())
    }

    /// Changes no state unless it returns a whole piece.
    fn next_piece<'a>(
        &mut self,
        body: &'a [u8],
        at: usize,
    ) -> Result<(Piece<'a>, usize), ScanError> {
        let (start, token) = json::next_token(body, at)?;
        self.place = match (self.place, token) {
            (Place::Start, b'{') | (Place::Items, b']') => Place::Members,
            (Place::Members | Place::Items, b',') => self.place,
            (Place::Members, b'}') => Place::Done,
            (Place::Members, _) => return self.member(body, start),
            (Place::Items, _) => {
                let end = json::value_end(body, start)?;
                return Ok((Piece::Item(&body[start..end]), end));
            }
            (Place::Start | Place::Done, _) => return Err(ScanError::Malformed),
        };
        Ok((Piece::Other, start + 1))
    }

    fn member<'a>(
        &mut self,
        body: &'a [u8],
        start: usize,
    ) -> Result<(Piece<'a>, usize), ScanError> {
        let (key, value) = json::key_at(body, start)?;
        if key == b"items" && body[value] == b'[' {
            (self.place, self.saw_items) = (Place::Items, true);
            return Ok((Piece::Other, value + 1));
        }
        let end = json::value_end(body, value)?;
        self.saw_items |= key == b"items" && &body[value..end] == b"null";
        Ok((
            if key == b"metadata" {
                Piece::Metadata(&body[value..end])
            } else {
                Piece::Other
            },
            end,
        ))
    }
}

/// Yields the events of a watch. A last line without its newline was cut, and is never yielded.
#[derive(Default)]
pub(crate) struct WatchFramer {
    partial: Vec<u8>,
}

impl WatchFramer {
    pub fn push(
        &mut self,
        mut chunk: &[u8],
        on_event: &mut dyn FnMut(WatchEvent) -> Result<()>,
    ) -> Result<()> {
        loop {
            let newline = memchr::memchr(b'\n', chunk);
            let piece = &chunk[..newline.unwrap_or(chunk.len())];
            if self.partial.len() + piece.len() > MAX_OBJECT_BYTES {
                return Err(too_large());
            }
            let Some(newline) = newline else {
                self.partial.extend_from_slice(piece);
                return Ok(());
            };
            // Taken, so that an idle watch holds no buffer.
            let mut joined = std::mem::take(&mut self.partial);
            let line = if joined.is_empty() {
                piece
            } else {
                joined.extend_from_slice(piece);
                &joined
            };
            if !line.trim_ascii().is_empty() {
                on_event(parse_event(line)?)?;
            }
            chunk = &chunk[newline + 1..];
        }
    }

    pub fn is_inside_event(&self) -> bool {
        !self.partial.trim_ascii().is_empty()
    }
}

fn parse_event(line: &[u8]) -> Result<WatchEvent<'_>> {
    let (mut kind, mut object) = (&b""[..], None);
    json::each_member(line, |member| match member.key {
        b"type" => kind = member.value,
        b"object" => object = Some(member.value),
        _ => {}
    })
    .map_err(|error| Error::caused_by(Cause::Undecodable, "a watch event is broken", error))?;
    WatchEvent::new(
        kind.strip_prefix(b"\"")
            .and_then(|kind| kind.strip_suffix(b"\""))
            .unwrap_or_default(),
        object,
    )
}
