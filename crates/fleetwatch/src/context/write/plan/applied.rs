//! Telling from an object's `managedFields` that an apply would change nothing, where the key's memory
//! of its last reply cannot tell.
//!
//! That is so if the field manager owns exactly the fields of the body, and each has the body's value.
//! Whatever is in doubt counts as a difference, since a needless apply does no harm.

use serde_json::{Map, Value};

use super::{
    managed_fields::{Entry, place_of, steps},
    step::Step,
};
use crate::{context::memory::writes::WriteMemory, object::Record};

/// `subresource` is empty for the object itself.
pub(crate) fn was_applied_before(
    memory: &WriteMemory,
    step: &Step,
    subresource: &str,
    body: &Value,
    live: &Record,
) -> bool {
    // What a key remembers of one step is outdated by the next. Otherwise a change that it sees is real.
    let is_unknown =
        !memory.remembers(step.write) || memory.remembered(step.next) || step.number > 0;
    is_unknown
        && !memory.is_audited(step.write)
        && is_applied(&step.manager, subresource, body, live).unwrap_or(false)
}

fn is_applied(manager: &str, subresource: &str, body: &Value, live: &Record) -> Option<bool> {
    let mut entries = Entry::all_of(live);
    let ours = entries.swap_remove(entries.iter().position(|entry| {
        entry.is_apply_by(manager, subresource)
            && entry.api_version == live.origin.kind.api_version()
    })?);
    let others: Vec<_> = entries.iter().map(|entry| &entry.fields_v1).collect();
    Some(agrees(
        &without_identity(body),
        &live.decode().ok()?,
        &ours.fields_v1,
        &others,
    ))
}

/// Nobody owns the fields that say which object it is.
fn without_identity(body: &Value) -> Value {
    let mut body = body.as_object().cloned().unwrap_or_default();
    if let Some(Value::Object(metadata)) = body.get_mut("metadata") {
        metadata.retain(|key, _| key != "name" && key != "namespace");
    }
    body.retain(|key, value| match key.as_str() {
        "apiVersion" | "kind" => false,
        "metadata" => !value.as_object().is_some_and(Map::is_empty),
        _ => true,
    });
    body.into()
}

/// `owned` is our set of fields from this value down, and `others` are those of the other managers.
fn agrees(wanted: &Value, live: &Value, owned: &Value, others: &[&Value]) -> bool {
    let descend = |step: &str, wanted, live| {
        let others: Vec<_> = others.iter().filter_map(|set| set.get(step)).collect();
        owned
            .get(step)
            .is_some_and(|owned| agrees(wanted, live, owned, &others))
    };
    match (wanted, live, steps(owned).count()) {
        // A value that is owned whole looks like one whose every part was taken by others.
        (_, _, 0) => wanted == live && others.iter().all(|set| steps(set).next().is_none()),
        (Value::Object(wanted), Value::Object(live), count) if wanted.len() == count => {
            (wanted.iter()).all(|(key, wanted)| {
                live.get(key)
                    .is_some_and(|live| descend(&format!("f:{key}"), wanted, live))
            })
        }
        (Value::Array(wanted), Value::Array(live), count) if wanted.len() == count => {
            let places: Option<Vec<_>> = steps(owned)
                .map(|step| Some((place_of(step, live)?, step)))
                .collect();
            let Some(mut places) = places else {
                return false;
            };
            // An apply also puts its items in order.
            places.sort_unstable();
            places.is_sorted_by(|a, b| a.0 < b.0)
                && wanted
                    .iter()
                    .zip(places)
                    .all(|(wanted, (place, step))| descend(step, wanted, &live[place]))
        }
        _ => false,
    }
}
