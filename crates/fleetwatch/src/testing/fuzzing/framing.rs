//! What must hold of list and watch bodies, however they are split into chunks or cut short.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::random_for;
use crate::{
    Result,
    informer::framing::{ListFramer, WatchFramer},
    wire::{
        frame::{PageEnd, WatchEvent},
        json::MAX_DEPTH,
    },
};

fn chunks<'a>(mut body: &'a [u8], random: &mut fastrand::Rng) -> Vec<&'a [u8]> {
    let longest = (body.len() >> random.u32(..8)).max(1);
    std::iter::from_fn(|| body.split_off(..random.usize(1..=longest).min(body.len()).max(1)))
        .collect()
}

/// Whether `json` is an object with no escape in its keys, as a server writes it, and not too deep.
fn is_plain_object(json: &[u8]) -> bool {
    serde_json::from_slice::<BTreeMap<&str, &RawValue>>(json).is_ok()
        && json.iter().filter(|byte| b"[{".contains(byte)).count() <= MAX_DEPTH
}

pub(super) fn read_list(chunks: &[&[u8]]) -> Result<(Vec<Vec<u8>>, PageEnd)> {
    let (mut framer, mut items) = (ListFramer::default(), Vec::new());
    let mut on_item = |item: &[u8]| {
        items.push(item.to_vec());
        Ok(())
    };
    chunks
        .iter()
        .try_for_each(|chunk| framer.push(chunk, &mut on_item))?;
    let end = framer.finish(&mut on_item)?;
    Ok((items, end))
}

/// A list has the items that serde_json finds, in any chunks, and is never taken for a shorter one.
pub fn list(input: &[u8]) {
    #[derive(Deserialize)]
    struct List<'a> {
        #[serde(borrow, deserialize_with = "Option::deserialize")]
        items: Option<Vec<&'a RawValue>>,
        #[serde(default)]
        metadata: PageEnd,
    }
    let mut random = random_for(input);
    let whole = read_list(&[input]).ok();
    assert_eq!(read_list(&chunks(input, &mut random)).ok(), whole);
    if let Ok(early) = read_list(&[&input[..random.usize(..=input.len())]]) {
        assert_eq!(Some(early), whole);
    }
    match serde_json::from_slice::<List>(input) {
        Ok(list) if is_plain_object(input) => {
            let items = list
                .items
                .iter()
                .flatten()
                .map(|item| item.get().as_bytes().to_vec())
                .collect();
            assert_eq!(whole, Some((items, list.metadata)));
            let cut = &input[..random.usize(..input.trim_ascii_end().len())];
            assert!(read_list(&chunks(cut, &mut random)).is_err());
        }
        _ => {}
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Watched {
    /// Each event's type and object. A bookmark's object is left out.
    pub events: Vec<(&'static str, Vec<u8>)>,
    pub error: Option<String>,
    pub inside_event: bool,
}

pub(super) fn read_watch(chunks: &[&[u8]]) -> Watched {
    let (mut framer, mut events) = (WatchFramer::default(), Vec::new());
    let mut on_event = |event: WatchEvent| {
        events.push(match event {
            WatchEvent::Stored(object) => ("stored", object.to_vec()),
            WatchEvent::Deleted(object) => ("deleted", object.to_vec()),
            WatchEvent::Error(status) => ("error", status.to_vec()),
            WatchEvent::Bookmark { .. } => ("bookmark", Vec::new()),
        });
        Ok(())
    };
    let error = chunks
        .iter()
        .try_for_each(|chunk| framer.push(chunk, &mut on_event))
        .err();
    let inside_event = error.is_none() && framer.is_inside_event();
    Watched {
        events,
        error: error.map(|error| error.to_string()),
        inside_event,
    }
}

/// A watch has the events that serde_json finds, in any chunks, and a cut inside one is noticed.
pub fn watch(input: &[u8]) {
    let mut random = random_for(input);
    let whole = read_watch(&[input]);
    assert_eq!(read_watch(&chunks(input, &mut random)), whole);

    let cut = &input[..random.usize(..=input.len())];
    let (lines, rest) = cut.split_at(memchr::memrchr(b'\n', cut).map_or(0, |newline| newline + 1));
    let early = read_watch(&[cut]);
    assert!(whole.events.starts_with(&early.events));
    let lines = lines
        .split(|byte| *byte == b'\n')
        .filter(|line| !line.trim_ascii().is_empty());
    if let Some(events) = lines.map(event_of).collect() {
        assert_eq!(
            early,
            Watched {
                events,
                error: None,
                inside_event: !rest.trim_ascii().is_empty()
            }
        );
    }
}

fn event_of(line: &[u8]) -> Option<(&'static str, Vec<u8>)> {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let event: Event = serde_json::from_slice(line)
        .ok()
        .filter(|_| is_plain_object(line))?;
    let object = event.object.get().as_bytes().to_vec();
    match event.r#type {
        "ADDED" | "MODIFIED" => Some(("stored", object)),
        "DELETED" => Some(("deleted", object)),
        "ERROR" => Some(("error", object)),
        "BOOKMARK" => Some(("bookmark", Vec::new())),
        _ => None,
    }
}
