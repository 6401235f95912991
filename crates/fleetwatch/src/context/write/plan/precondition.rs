//! What a caller requires of the live object, and the guard that every write to one carries.

use serde_json::{Value, json};

use super::{gone, merge::set_field, refuse};
use crate::{
    Cause, ObjectRef, Result,
    object::{Record, version},
};

#[derive(Clone, Default)]
pub(crate) struct Precondition {
    uid: Option<String>,
    version: Option<String>,
    /// It came with a copy of a live object, and so is meant only for the object that was copied.
    copied: bool,
}

impl Precondition {
    pub fn unchanged(read: &Record) -> Self {
        Self {
            uid: Some(read.uid().into()),
            version: Some(read.version().into()),
            copied: false,
        }
    }

    pub fn at_version(version: &Value) -> Self {
        Self::take_from(&mut json!({"metadata": {"resourceVersion": version}}))
    }

    /// Follows a write of our own that left the content as it was.
    pub fn move_to(&mut self, later: &Record) {
        if self.version.is_some() {
            self.version = Some(later.version().into());
        }
    }

    /// Moves the uid and the resource version out of a body.
    pub fn take_from(body: &mut Value) -> Self {
        let Some(metadata) = body.get_mut("metadata").and_then(Value::as_object_mut) else {
            return Self::default();
        };
        let copied = metadata
            .get("creationTimestamp")
            .is_some_and(Value::is_string);
        let mut take = |key| match metadata.remove(key)? {
            Value::Null => None,
            Value::String(text) => Some(text).filter(|text| !text.is_empty()),
            other => Some(other.to_string()),
        };
        Self {
            uid: take("uid"),
            version: take("resourceVersion"),
            copied,
        }
    }

    pub fn is_from_a_copy(&self) -> bool {
        self.copied
    }

    /// Whether the caller has seen a later state than this one.
    pub fn is_ahead_of(&self, live: Option<&Record>) -> bool {
        let ahead =
            |wanted: &String| live.is_none_or(|live| version::is_before(live.version(), wanted));
        !self.is_about_another(live) && self.version.as_ref().is_some_and(ahead)
    }

    pub fn check(&self, object: &ObjectRef, live: Option<&Record>) -> Result<()> {
        if self.is_about_another(live) || (self.uid.is_none() && self.version.is_none()) {
            return Ok(());
        }
        let live = live.filter(|live| self.uid.as_ref().is_none_or(|uid| uid == live.uid()));
        match (live.ok_or_else(|| gone(object))?, &self.version) {
            (live, Some(version)) if live.version() != version => Err(refuse(
                object,
                Cause::Conflict,
                format!("it has changed since resourceVersion {version}"),
            )),
            _ => Ok(()),
        }
    }

    /// Whether the body is a copy of some other object.
    pub fn is_about_another(&self, live: Option<&Record>) -> bool {
        self.copied && live.is_none_or(|live| self.uid.as_deref() != Some(live.uid()))
    }
}

/// The body with preconditions: this very object, in this very state.
pub(crate) fn guarded(mut body: Value, live: &Record) -> Value {
    set_field(&mut body, &["metadata", "uid"], live.uid().into());
    set_field(
        &mut body,
        &["metadata", "resourceVersion"],
        live.version().into(),
    );
    body
}

/// The body of an apply that may only create. The server ignores the version if the name is free, and
/// otherwise answers with a conflict, since no object is stored at version 1.
pub(crate) fn only_if_absent(mut body: Value) -> Value {
    set_field(&mut body, &["metadata", "resourceVersion"], "1".into());
    body
}
