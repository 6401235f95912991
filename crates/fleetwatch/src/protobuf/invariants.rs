//! What must hold of the decoder for any input. The fuzz target and the seeded tests both check it.

use serde::de::IgnoredAny;

use super::{ListFramer, WatchFramer, tables::KINDS, transcode};
use crate::wire::frame::WatchEvent;

/// Whatever is accepted becomes valid JSON, and chunks make no difference. Panics otherwise.
pub fn protobuf(input: &[u8]) {
    let Some((&choice, body)) = input.split_first() else {
        return;
    };
    let mut json = Vec::new();
    if transcode(&mut json, KINDS[usize::from(choice) % KINDS.len()].2, body).is_ok() {
        checked(&json);
    }
    let (whole, piece) = (body.len().max(1), usize::from(choice) + 1);
    assert_eq!(read_list(body, whole), read_list(body, piece));
    assert_eq!(read_watch(body, whole), read_watch(body, piece));
}

fn checked(json: &[u8]) -> String {
    let json = String::from_utf8(json.to_vec()).expect("the output is UTF-8");
    serde_json::from_str::<IgnoredAny>(&json).expect("the output is JSON");
    json
}

/// The items, if the list is whole.
pub(super) fn read_list(body: &[u8], piece: usize) -> Option<Vec<String>> {
    let (mut framer, mut items) = (ListFramer::default(), Vec::new());
    let mut on_item = |item: &[u8]| {
        items.push(checked(item));
        Ok(())
    };
    body.chunks(piece)
        .try_for_each(|chunk| framer.push(chunk, &mut on_item))
        .ok()?;
    framer.finish().ok().map(|_| items)
}

/// The objects, and whether the watch ended cleanly after them.
pub(super) fn read_watch(body: &[u8], piece: usize) -> (Vec<String>, bool) {
    let (mut framer, mut objects) = (WatchFramer::default(), Vec::new());
    let mut on_event = |event: WatchEvent| {
        if let WatchEvent::Stored(json) | WatchEvent::Deleted(json) | WatchEvent::Error(json) =
            event
        {
            objects.push(checked(json));
        }
        Ok(())
    };
    let read = body
        .chunks(piece)
        .try_for_each(|chunk| framer.push(chunk, &mut on_event));
    (objects, read.is_ok() && !framer.is_inside_event())
}
