//! Turning `managedFields` into JSON, for the few objects of which the cache keeps them.

use serde_json::value::RawValue;

use super::{
    scalars,
    wire::{self, Value},
};
use crate::object::is_our_manager;

/// The numbers of an entry's texts, in the order of the JSON. The time is of no use.
const TEXTS: [(usize, &str); 4] = [
    (1, "manager"),
    (2, "operation"),
    (3, "apiVersion"),
    (8, "subresource"),
];
const FIELDS: usize = 7;

/// Writes the member and a comma, unless no entry is ours or one cannot be read.
pub(super) fn member<'a>(out: &mut Vec<u8>, entries: impl Iterator<Item = Value<'a>> + Clone) {
    let start = out.len();
    if entries
        .clone()
        .any(|entry| manager_of(entry).is_some_and(is_our_manager))
    {
        out.extend_from_slice(b"\"managedFields\":[");
        if entries.into_iter().all(|one| entry(out, one).is_some()) {
            out.pop();
            out.extend_from_slice(b"],");
        } else {
            out.truncate(start);
        }
    }
}

fn manager_of(entry: Value<'_>) -> Option<&[u8]> {
    let (1, manager) = wire::field(&mut entry.bytes().ok()?).ok()? else {
        return None;
    };
    manager.bytes().ok()
}

fn entry(out: &mut Vec<u8>, entry: Value) -> Option<()> {
    let values: [Value; 8] = wire::fields(entry.bytes().ok()?).ok()?;
    out.push(b'{');
    for (number, key) in TEXTS {
        scalars::text(out, key.as_bytes());
        out.push(b':');
        scalars::text(out, values[number - 1].bytes().ok()?);
        out.push(b',');
    }
    let [fields] = wire::fields(values[FIELDS - 1].bytes().ok()?).ok()?;
    let fields: &RawValue = serde_json::from_slice(fields.bytes().ok()?).ok()?;
    out.extend_from_slice(b"\"fieldsV1\":");
    out.extend_from_slice(fields.get().as_bytes());
    out.extend_from_slice(b"},");
    Some(())
}
