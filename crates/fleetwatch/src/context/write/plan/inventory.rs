//! The annotation on a key's object that lists where the key has made objects.

use serde_json::json;

use super::{
    Planned, author::Author, desired::Desired, merge::field_of, precondition::guarded, refuse,
};
use crate::{
    Cause,
    client::Verb,
    context::memory::inventory::{self, Inventory, Place},
    object::{KEY_LABEL, Record},
};

/// Half of what the server allows for all annotations of an object.
const MAX_ANNOTATION: usize = 128 << 10;

pub(crate) fn stored_in(record: &Record, annotation: &str) -> Inventory {
    let text = field_of(&record.json(), &["metadata", "annotations", annotation]);
    serde_json::from_str(text.as_str().unwrap_or_default()).unwrap_or_default()
}

/// Whether a clean-up hook would have to find the object, since the garbage collector will not remove it.
pub(crate) fn is_needed_for(author: Author, desired: &Desired) -> bool {
    let Some(primary) = author.primary else {
        return false;
    };
    let is_collected = desired
        .owner
        .as_ref()
        .is_some_and(|owner| owner.uid() == primary.uid());
    !author.finalizers.is_empty() && desired.label(KEY_LABEL).is_some() && !is_collected
}

pub(crate) fn add(author: Author, annotation: &str, place: &Place, live: &Record) -> Planned {
    let mut places = stored_in(live, annotation);
    if inventory::has(&places, place) {
        return Ok(None);
    }
    inventory::add(&mut places, place);
    let (object, text) = (live.reference(), json!(places).to_string());
    if text.len() > MAX_ANNOTATION {
        let problem = format!(
            "its key has used over {} kinds, patch sets and connections",
            places.len() - 1
        );
        return Err(refuse(&object, Cause::Invalid, problem));
    }
    let patch = json!({"metadata": {"annotations": {annotation: text}}});
    Ok(Some(
        author
            .request(Verb::Patch, &object)
            .body(&guarded(patch, live)),
    ))
}
