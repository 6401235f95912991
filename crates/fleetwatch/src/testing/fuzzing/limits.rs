//! The limits on an object's size and depth: up to them it passes, and past them reading stops at once.

use super::framing::{read_list, read_watch};
use crate::{
    Cause, Result,
    informer::framing::{ListFramer, WatchFramer},
    wire::{frame::MAX_OBJECT_BYTES, json::MAX_DEPTH},
};

const CHUNK: usize = 16 << 10;

/// Sends `start` and then `filler` without end. Returns the error and how much was taken before it,
/// which bounds what can have been kept.
fn flood(start: &str, filler: u8, mut push: impl FnMut(&[u8]) -> Result<()>) -> (String, usize) {
    push(start.as_bytes()).unwrap();
    for taken in (CHUNK..2 * MAX_OBJECT_BYTES).step_by(CHUNK) {
        if let Err(error) = push(&[filler; CHUNK]) {
            assert_eq!(error.cause(), Cause::Undecodable);
            return (error.to_string(), taken);
        }
    }
    panic!("{start} was read far past the limit");
}

fn flood_list(start: &str, filler: u8) -> (String, usize) {
    let mut framer = ListFramer::default();
    flood(start, filler, |chunk| framer.push(chunk, &mut |_| Ok(())))
}

#[test]
fn an_endless_object_is_refused_at_the_size_limit() {
    let mut watch = WatchFramer::default();
    for (error, taken) in [
        flood_list(r#"{"items":[{"data":""#, b'x'),
        flood_list(r#"{"kind":""#, b'x'),
        flood(r#"{"type":"ADDED","object":{"data":""#, b'x', |chunk| {
            watch.push(chunk, &mut |_| Ok(()))
        }),
    ] {
        assert_eq!(error, "the server sent an object over 32 MiB");
        assert!(taken.abs_diff(MAX_OBJECT_BYTES) <= CHUNK, "{taken}");
    }
}

#[test]
fn a_list_may_be_larger_than_any_object() {
    let item = format!("\"{}\"", "x".repeat(MAX_OBJECT_BYTES - 2));
    let body = format!(r#"{{"items":[{{}},{item},{{}}]}}"#);
    let (items, _) = read_list(&body.as_bytes().chunks(CHUNK).collect::<Vec<_>>()).unwrap();
    assert_eq!(
        items.iter().map(Vec::len).collect::<Vec<_>>(),
        [2, MAX_OBJECT_BYTES, 2]
    );
}

#[test]
fn endless_nesting_is_refused_at_the_depth_limit() {
    let (error, taken) = flood_list(r#"{"items":["#, b'[');
    assert!(error.contains("nested deeper than 16384 levels"), "{error}");
    assert!(taken <= MAX_DEPTH + CHUNK, "{taken}");
}

#[test]
fn an_event_may_be_exactly_as_deep_as_the_limit() {
    let error_at = |depth: usize| {
        let line = format!(
            "{{\"type\":\"ADDED\",\"object\":{}{}}}\n",
            "[".repeat(depth),
            "]".repeat(depth)
        );
        read_watch(&[line.as_bytes()]).error
    };
    assert_eq!(error_at(MAX_DEPTH), None);
    assert!(
        error_at(MAX_DEPTH + 1)
            .unwrap()
            .contains("nested deeper than 16384 levels")
    );
}
