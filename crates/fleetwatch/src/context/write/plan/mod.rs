//! What to send for each write, given what the caller asked for and the live object. No I/O happens here.
//!
//! A plan returns a request, or nothing if the object already agrees, or the reason why the write is refused.
//! Every request to an existing object carries the uid and the resource version that it was planned on. So the
//! reply tells exactly whether this write changed anything, and a write that changed nothing can never pass off
//! somebody else's change as its own echo.

mod applied;
pub(crate) mod apply;
pub(crate) mod author;
pub(crate) mod conditions;
pub(crate) mod delete;
pub(crate) mod desired;
pub(crate) mod edit_options;
mod exclusive;
pub(crate) mod field_digests;
pub(crate) mod finalizers;
pub(crate) mod inventory;
pub(crate) mod json_patch;
pub(crate) mod managed_fields;
pub(crate) mod merge;
pub(crate) mod merge_patch;
pub(crate) mod nulls;
pub(crate) mod ownership;
pub(crate) mod patch_set;
pub(crate) mod precondition;
pub(crate) mod set;
pub(crate) mod status;
pub(crate) mod step;
mod take_over;
#[cfg(test)]
mod tests;
mod tree;
pub(crate) mod undo;
pub(crate) mod update;

use crate::{Cause, Error, ObjectRef, Result, client::ApiRequest, object::Record};

/// A request, or `None` if there is nothing to send.
pub(crate) type Planned = Result<Option<ApiRequest>>;

/// The live state, provided that it is still the object that was meant.
pub(crate) fn same_object<'a>(live: Option<&'a Record>, meant: &Record) -> Result<&'a Record> {
    live.filter(|live| live.uid() == meant.uid())
        .ok_or_else(|| gone(&meant.reference()))
}

pub(crate) fn gone(object: &ObjectRef) -> Error {
    refuse(object, Cause::Gone, "it has been deleted")
}

pub(crate) fn refuse(object: &ObjectRef, cause: Cause, problem: impl Into<String>) -> Error {
    Error::new(cause, problem)
        .doing("write", &object.kind, Some(object.name.to_string()))
        .in_cluster(&object.cluster)
}
