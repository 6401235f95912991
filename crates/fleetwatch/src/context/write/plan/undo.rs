//! What a patch set stores on a target so that it can restore it, and how far that can be believed.
//!
//! Whoever can edit the target can edit its annotation, and the set would write that with its own rights. So
//! a key goes by its memory, and a new process by what `managedFields` say the key wrote.

use serde_json::{Map, Value, json};

use super::{
    managed_fields::Entry,
    merge::{field_of, leaves, merge, nested},
};
use crate::{
    cache::FieldPath,
    context::names::{PATCH_PREFIX, StoredNames, TARGET_PREFIX},
    object::{Record, is_our_manager},
    types::name::stored_hash,
};

/// The labels and the annotation of one patch set.
pub(crate) struct Marks {
    /// Names a label, by which targets are found, and the annotation with the undo.
    pub marker: String,
    /// Names a label whose value has the key's hash, and digests of the target's uid and of the undo.
    target: String,
}

/// Whether an object that has the marker is a target, or only looks like one.
#[derive(PartialEq)]
pub(crate) enum Marked {
    Target,
    /// A copy of a target, or a target that was restored from a dump.
    Copy,
    /// In stored format 1 only `managedFields` can tell.
    Unknown,
}

impl Marks {
    pub fn new(set_hash: &str) -> Self {
        Self {
            marker: format!("{PATCH_PREFIX}{set_hash}"),
            target: format!("{TARGET_PREFIX}{set_hash}"),
        }
    }

    /// The marks of other patch sets that have this very object as a target.
    pub fn others_on(&self, record: &Record) -> Vec<Self> {
        let labels = record.labels().into_iter().flat_map(|labels| labels.iter());
        let all = labels
            .filter_map(|(key, _)| key.strip_prefix(PATCH_PREFIX))
            .map(Self::new);
        all.filter(|other| other.marker != self.marker && other.marked(record) != Marked::Copy)
            .collect()
    }

    fn target_value(names: &StoredNames, record: &Record, undo: &str) -> String {
        format!(
            "{}.{}.{}",
            names.key_hash,
            &stored_hash(&[record.uid()])[..16],
            &stored_hash(&[undo])[..16]
        )
    }

    /// The hash of the key whose set this is.
    pub fn key_hash<'a>(&self, record: &'a Record) -> Option<&'a str> {
        record.labels()?.get(&self.target)?.split('.').next()
    }

    pub fn marked(&self, record: &Record) -> Marked {
        match record.labels().and_then(|labels| labels.get(&self.target)) {
            Some(value) if value.split('.').nth(1) == Some(&stored_hash(&[record.uid()])[..16]) => {
                Marked::Target
            }
            Some(_) => Marked::Copy,
            None => Marked::Unknown,
        }
    }

    /// The patch that stores `undo` on a target.
    pub fn storing(&self, names: &StoredNames, record: &Record, undo: &str) -> Value {
        self.patch([
            "".into(),
            Self::target_value(names, record, undo).into(),
            undo.into(),
        ])
    }

    pub fn removing(&self) -> Value {
        self.patch(Default::default())
    }

    fn patch(&self, [marker, target, undo]: [Value; 3]) -> Value {
        let labels = json!({&self.marker: marker, &self.target: target});
        json!({"metadata": {"labels": labels, "annotations": {&self.marker: undo}}})
    }

    pub fn paths(&self) -> Vec<FieldPath> {
        leaves(&self.removing())
            .into_iter()
            .map(|(path, _)| path)
            .collect()
    }

    /// The annotation as it stands, whoever wrote it.
    pub fn claimed_undo(&self, record: &Record) -> Value {
        let annotation = field_of(&record.json(), &["metadata", "annotations", &self.marker]);
        parse(annotation.as_str().unwrap_or_default())
    }

    /// An undo without the fields that a person or another program has set since they were patched.
    pub fn unless_overwritten(&self, record: &Record, undo: &Value) -> Value {
        // Whoever restored the target from a dump owns the marker too, and stands in for the set.
        let is_a_patcher = |entry: &Entry| {
            entry.owns_label(&self.marker)
                || (entry.operation == "Update" && is_our_manager(entry.manager.as_bytes()))
        };
        let (patchers, others): (Vec<_>, Vec<_>) =
            Entry::all_of(record).into_iter().partition(is_a_patcher);
        let owns = |entries: &[Entry], path: &FieldPath| {
            entries.iter().any(|entry| entry.below(path).is_some())
        };
        only(undo, |path| owns(&patchers, path) || !owns(&others, path))
    }

    /// The part of the annotation that the key is known to have written, or `None` if it never patched this
    /// object. The record has to have its `managedFields`.
    pub fn proven_undo(&self, names: &StoredNames, record: &Record) -> Option<Value> {
        let mut entries = Entry::all_of(record);
        entries.retain(|entry| entry.manager == names.field_manager && entry.operation == "Update");
        let owns = |path: &[&str]| entries.iter().any(|entry| entry.below(path).is_some());
        let claimed = self.claimed_undo(record);
        let is_intact = match self.marked(record) {
            Marked::Copy => return None,
            Marked::Unknown if !owns(&["metadata", "labels", &self.marker]) => return None,
            Marked::Unknown => owns(&["metadata", "annotations", &self.marker]),
            Marked::Target => {
                let expected = Self::target_value(names, record, &claimed.to_string());
                // The server merges the oldest entries into one when an object has more than ten.
                let is_merged = |entry: &Entry| {
                    entry.manager == "ancient-changes" && entry.owns_label(&self.target)
                };
                (owns(&["metadata", "labels", &self.target])
                    || Entry::all_of(record).iter().any(is_merged))
                    && record.labels()?.get(&self.target) == Some(&expected)
            }
        };
        if is_intact {
            return Some(claimed);
        }
        let json = record.json();
        // A map is never ours whole, so restoring one could remove the keys of others.
        let is_ours = |path: &FieldPath| {
            entries.iter().any(|entry| entry.below(path).is_some())
                && !field_of(&json, path).is_object()
        };
        Some(only(&claimed, is_ours))
    }
}

pub(crate) fn parse(undo: &str) -> Value {
    serde_json::from_str::<Map<_, _>>(undo)
        .unwrap_or_default()
        .into()
}

/// The part of a patch that is at these paths.
pub(crate) fn only(patch: &Value, keep: impl Fn(&FieldPath) -> bool) -> Value {
    let mut kept = json!({});
    for (path, value) in leaves(patch).into_iter().filter(|(path, _)| keep(path)) {
        merge(&mut kept, &nested(&path, value.clone()));
    }
    kept
}

/// What `undo` restores at a path. Null if it removes the field.
pub(crate) fn restored_at<'a>(undo: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(undo, |value, key| value.get(key))
}
