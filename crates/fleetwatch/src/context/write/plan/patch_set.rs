//! What a patch set sends to one target, beside other sets that may patch the same fields.

use serde_json::{Value, json};

use super::{
    author::Author,
    managed_fields::Entry,
    merge::{agrees, field_of, leaves, merge, nested},
    precondition::guarded,
    refuse,
    undo::{self, Marks},
};
use crate::{
    Cause, Result,
    client::{ApiRequest, Verb},
    object::Record,
};

pub(crate) struct Patcher<'a> {
    pub author: Author<'a>,
    pub marks: &'a Marks,
}

/// A patch together with what keeps it reversible.
pub(crate) struct Extension {
    /// `None` if the target already has the right marks, so that the caller's patch is enough.
    pub patch: Option<Value>,
    /// The undo that the target has afterwards.
    pub undo: String,
    /// Whether it overwrites the value of a set outside this process.
    pub contested: bool,
}

impl Patcher<'_> {
    /// `stored` is what the set has to restore on the target so far.
    pub fn needs_managed_fields(&self, live: &Record, patch: &Value, stored: &Value) -> bool {
        let drops_a_field = leaves(stored)
            .iter()
            .any(|(path, _)| undo::restored_at(patch, path).is_none());
        drops_a_field || (!self.marks.others_on(live).is_empty() && !agrees(&live.json(), patch))
    }

    pub fn extend(
        &self,
        live: &Record,
        patch: &Value,
        stored: &Value,
        contested_before: bool,
    ) -> Result<Extension> {
        let contested = self.check_others(live, patch, stored, contested_before)?;
        let undo = self.undo_for(live, patch, stored);
        let mut extension = Extension {
            patch: None,
            undo: undo.to_string(),
            contested,
        };
        let marks = self.marks.storing(self.author.names, live, &extension.undo);
        if undo != *stored || !agrees(&live.json(), &marks) {
            // Everything is restored first, and the patch then overrides what it still sets.
            let extended = extension.patch.insert(self.restorable(live, stored));
            merge(extended, patch);
            merge(extended, &marks);
        }
        Ok(extension)
    }

    /// Restores a former target. `None` for an object that only looks like one.
    pub fn restore(&self, live: &Record, remembered: Option<Value>) -> Option<ApiRequest> {
        let undo = remembered.or_else(|| self.marks.proven_undo(self.author.names, live))?;
        let mut patch = self.restorable(live, &undo);
        merge(&mut patch, &self.marks.removing());
        Some(
            self.author
                .request(Verb::Patch, &live.reference())
                .body(&guarded(patch, live)),
        )
    }

    /// Fails if another set keeps one of the fields at another value. A set from outside this process may be a
    /// leftover, so its value is overwritten once, for which this returns true. If it comes back, that set is alive.
    fn check_others(
        &self,
        live: &Record,
        patch: &Value,
        stored: &Value,
        contested_before: bool,
    ) -> Result<bool> {
        let mut contested = false;
        for other in self.marks.others_on(live) {
            let (json, theirs, entries) =
                (live.json(), other.claimed_undo(live), Entry::all_of(live));
            for (path, value) in leaves(patch) {
                if value.is_object()
                    || undo::restored_at(&theirs, &path).is_none()
                    || field_of(&json, &path) == *value
                {
                    continue;
                }
                let wrote_it = entries
                    .iter()
                    .any(|entry| entry.owns_label(&other.marker) && entry.below(&path).is_some());
                let is_theirs = if self.is_live(&other, live) {
                    wrote_it || undo::restored_at(stored, &path).is_none()
                } else {
                    wrote_it && contested_before
                };
                if is_theirs {
                    let problem = format!(
                        "another patch set keeps {} at another value",
                        path.join(".")
                    );
                    return Err(refuse(&live.reference(), Cause::NotOurs, problem));
                }
                contested |= wrote_it;
            }
        }
        Ok(contested)
    }

    /// The values that the patched fields had before any patch set changed them.
    fn undo_for(&self, live: &Record, patch: &Value, stored: &Value) -> Value {
        let (json, others) = (live.json(), self.marks.others_on(live));
        let others: Vec<_> = others
            .iter()
            .map(|other| other.claimed_undo(live))
            .collect();
        let mut undo = json!({});
        for (path, _) in leaves(patch)
            .into_iter()
            .filter(|(_, value)| !value.is_object())
        {
            let recorded = [stored]
                .into_iter()
                .chain(&others)
                .find_map(|undo| undo::restored_at(undo, &path));
            merge(
                &mut undo,
                &nested(
                    &path,
                    recorded.cloned().unwrap_or_else(|| field_of(&json, &path)),
                ),
            );
        }
        undo
    }

    /// Whether another key of this process has the other set.
    fn is_live(&self, other: &Marks, target: &Record) -> bool {
        other.key_hash(target).is_some_and(|key| {
            key != self.author.names.key_hash && self.author.live_keys.contains(key)
        })
    }

    /// An undo without the fields that someone has set since, and those that another key still patches. The last
    /// set to leave restores the latter.
    fn restorable(&self, live: &Record, undo: &Value) -> Value {
        let undo = &self.marks.unless_overwritten(live, undo);
        let others = self.marks.others_on(live);
        let held: Vec<_> = others
            .iter()
            .filter(|it| self.is_live(it, live))
            .map(|it| it.claimed_undo(live))
            .collect();
        undo::only(undo, |path| {
            held.iter()
                .all(|other| undo::restored_at(other, path).is_none())
        })
    }
}
