//! One of several applies of an object, or of its status, in one run.
//!
//! An apply removes what its field manager wrote before and now leaves out. So each apply with other fields
//! is a step with a field manager of its own, and a run that takes fewer steps gives up the rest at its end.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    Planned, author::request_as, managed_fields::Entry, precondition::guarded, same_object,
};
use crate::{
    ObjectRef, client::Verb, context::names::StoredNames, object::Record, util::digest::digest,
};

pub(crate) struct Step {
    pub number: usize,
    pub manager: String,
    /// Names the step in the key's memory.
    pub write: u64,
    /// The same for the step after it.
    pub next: u64,
    /// The types of the conditions that this run's other steps have set, which this one must not drop.
    pub others_conditions: Vec<String>,
}

impl Step {
    /// `subresource` is empty for the object itself.
    pub fn new(names: &StoredNames, object: &ObjectRef, subresource: &str, number: usize) -> Self {
        Self {
            number,
            manager: names.step_manager(number),
            write: digest((object, subresource, number)),
            next: digest((object, subresource, number + 1)),
            others_conditions: Vec::new(),
        }
    }

    /// Applies nothing, which removes all fields of this step.
    pub fn give_up(&self, target: &Record, live: Option<&Record>) -> Planned {
        let body = guarded(identity_of(target), same_object(live, target)?);
        let request = request_as(&self.manager, Verb::Apply, &target.reference());
        Ok(Some(request.param("force", "true").body(&body)))
    }
}

/// The numbers of the steps after the first that own fields of the object.
pub(crate) fn later_steps_on(
    names: &StoredNames,
    live: &Record,
    subresource: &str,
) -> BTreeSet<usize> {
    // Most objects have none, and a search costs far less than parsing the entries.
    let (json, end) = live.unpack();
    if memchr::memmem::find(&json[end..], names.later_step_prefix().as_bytes()).is_none() {
        return BTreeSet::new();
    }
    Entry::all_of(live)
        .iter()
        .filter(|entry| entry.operation == "Apply" && entry.subresource == subresource)
        .filter_map(|entry| names.step_of(&entry.manager).filter(|step| *step > 0))
        .collect()
}

/// The body of an apply that sets nothing.
pub(crate) fn identity_of(target: &Record) -> Value {
    let kind = &target.origin.kind;
    let mut body = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"name": target.name()}});
    if let Some(namespace) = target.namespace() {
        body["metadata"]["namespace"] = namespace.into();
    }
    body
}
