//! Adding and removing the controller's finalizers, without disturbing those of others.

use serde_json::json;

use super::{Planned, author::Author, desired::Lifecycle, precondition::guarded};
use crate::{
    Result,
    client::{ApiRequest, Verb},
    object::Record,
};

/// Whether any of the controller's finalizers is on the object.
pub(crate) fn holds_any(author: Author, record: &Record) -> Result<bool> {
    let present = Lifecycle::of(record)?.finalizers;
    Ok(author.finalizers.iter().any(|ours| present.contains(ours)))
}

/// The server accepts no new finalizer on an object that is being deleted.
pub(crate) fn add(author: Author, live: &Record) -> Planned {
    let mut all = Lifecycle::of(live)?.finalizers;
    let present = all.len();
    for ours in author.finalizers {
        if !all.contains(ours) {
            all.push(ours.clone());
        }
    }
    if live.deleting || all.len() == present {
        return Ok(None);
    }
    Ok(Some(set_to(author, live, &all)))
}

pub(crate) fn remove(author: Author, live: &Record) -> Planned {
    let mut all = Lifecycle::of(live)?.finalizers;
    let present = all.len();
    all.retain(|finalizer| !author.finalizers.contains(finalizer));
    if all.len() == present {
        return Ok(None);
    }
    Ok(Some(set_to(author, live, &all)))
}

fn set_to(author: Author, live: &Record, finalizers: &[String]) -> ApiRequest {
    let patch = guarded(json!({"metadata": {"finalizers": finalizers}}), live);
    author.request(Verb::Patch, &live.reference()).body(&patch)
}
