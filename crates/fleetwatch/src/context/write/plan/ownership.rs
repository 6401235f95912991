//! Whose object is it? A key overwrites or deletes only what it made, what its object owns, or what it was
//! told to adopt (G10).

use std::cell::LazyCell;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use super::{
    author::Author,
    desired::Desired,
    managed_fields::Entry,
    merge::{contains, field_of},
    refuse,
};
use crate::{
    Cause, Result,
    context::names::{SET_LABEL, StoredNames, object_hash},
    object::{KEY_LABEL, OBJECT_LABEL, Record},
};

/// Why a key may apply an object that exists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Right {
    /// It is the key's own, or that of an owner or an operator that the key succeeds.
    Ours,
    /// It is someone else's, and the call says to take it.
    Adopted,
    /// It is someone else's, and the key may add fields of its own.
    Shared,
}

fn label<'a>(record: &'a Record, key: &str) -> Option<&'a str> {
    record.labels()?.get(key)
}

/// Whether the key made this very object, and not one that it is a copy of.
pub(crate) fn was_made_by(names: &StoredNames, record: &Record) -> bool {
    match label(record, OBJECT_LABEL) {
        Some(mark) => mark == object_hash(&names.key_hash, &record.origin.kind, record.path()),
        // In stored format 1, the proof is that the key itself wrote its label.
        None => Entry::all_of(record).iter().any(|entry| {
            entry.manager == names.field_manager
                && (entry.owns_label(KEY_LABEL) || entry.owns_label(SET_LABEL))
        }),
    }
}

/// The hash of another key that made the object.
fn other_maker<'a>(names: &StoredNames, record: &'a Record) -> Option<&'a str> {
    let key = label(record, KEY_LABEL).filter(|key| *key != names.key_hash)?;
    let is_copy = label(record, OBJECT_LABEL)
        .is_some_and(|mark| mark != object_hash(key, &record.origin.kind, record.path()));
    (!is_copy).then_some(key)
}

/// For an object that the key takes for its own. `remembered` says that it has applied this uid before.
pub(crate) fn check_claim(
    author: Author,
    desired: &Desired,
    (live, references): (&Record, &[OwnerReference]),
    remembered: bool,
) -> Result<Right> {
    // The usual case needs no `managedFields`, which are costly to parse.
    let (names, entries) = (author.names, LazyCell::new(|| Entry::all_of(live)));
    let made = was_made_by(names, live);
    let controller = references
        .iter()
        .find(|reference| reference.controller == Some(true));
    let is_ours =
        |it: &OwnerReference| names_our_owner(desired, it) || (made && we_set(names, &entries, it));
    if let Some(other) = controller.filter(|it| !is_ours(it)) {
        let problem = format!("{} {} controls it", other.kind, other.name);
        return Err(refuse(&desired.object, Cause::Conflict, problem)
            .with(|details| details.lasting = true));
    }
    let maker = other_maker(names, live);
    let problem = match maker {
        _ if made && maker.is_none() => return Ok(Right::Ours),
        Some(key) if author.live_keys.contains(key) => {
            format!("another key made it{}, and keeps it", under(&entries, key))
        }
        _ if is_inherited(author, desired, references, &entries) => return Ok(Right::Ours),
        None if label(live, OBJECT_LABEL).is_none()
            && (remembered || lost_its_marks(author, desired, live, &entries)) =>
        {
            return Ok(Right::Ours);
        }
        _ if desired.adopt => return Ok(Right::Adopted),
        Some(key) => format!(
            "another key made it{}; delete it, or use `adopt`",
            under(&entries, key)
        ),
        None => "it exists, and this key did not make it; delete it, or use `adopt`".into(),
    };
    Err(refuse(&desired.object, Cause::NotOurs, problem))
}

/// For an `unowned` object, which keys share.
pub(crate) fn check_sharing(author: Author, desired: &Desired, live: &Record) -> Right {
    let entries = Entry::all_of(live);
    if label(live, &author.shared_label(&desired.object)).is_some()
        || we_applied(author, live, &entries)
        || has_former_manager(author, &entries)
    {
        Right::Ours
    } else if desired.adopt {
        Right::Adopted
    } else {
        Right::Shared
    }
}

fn is_inherited(
    author: Author,
    desired: &Desired,
    references: &[OwnerReference],
    entries: &[Entry],
) -> bool {
    references
        .iter()
        .any(|reference| names_our_owner(desired, reference))
        || has_former_manager(author, entries)
}

fn has_former_manager(author: Author, entries: &[Entry]) -> bool {
    entries.iter().any(|entry| {
        entry.subresource.is_empty() && author.former_managers.contains(&entry.manager)
    })
}

/// By name, since a successor inherits what an earlier owner of its name left behind.
pub(crate) fn names_our_owner(desired: &Desired, reference: &OwnerReference) -> bool {
    fn group(api_version: &str) -> &str {
        api_version.rsplit_once('/').map_or("", |(group, _)| group)
    }
    let mut ours = desired.body["metadata"]["ownerReferences"]
        .as_array()
        .into_iter()
        .flatten();
    ours.any(|ours| {
        ours["controller"] == true
            && ours["kind"] == reference.kind
            && ours["name"] == reference.name
            && ours["apiVersion"].as_str().map(group) == Some(group(&reference.api_version))
    })
}

fn we_set(names: &StoredNames, entries: &[Entry], reference: &OwnerReference) -> bool {
    let step = format!("k:{}", json!({"uid": reference.uid}));
    let ours = entries
        .iter()
        .find(|entry| entry.is_apply_by(&names.field_manager, ""));
    ours.and_then(|entry| entry.below(&["metadata", "ownerReferences"])?.get(step))
        .is_some()
}

/// Someone removed the labels, the object was `unowned` until now, or it is a restored one in format 1.
fn lost_its_marks(author: Author, desired: &Desired, live: &Record, entries: &[Entry]) -> bool {
    let is_unchanged = || {
        let mut content = desired.body.clone();
        content["metadata"] = json!({});
        live.decode::<Value>()
            .is_ok_and(|live| contains(&live, &content))
    };
    we_applied(author, live, entries)
        || label(live, &author.shared_label(&desired.object)).is_some()
        // The label alone could be a copy's, so it counts only where nothing would be overwritten.
        || (label(live, KEY_LABEL) == Some(&author.names.key_hash) && is_unchanged())
}

/// Whether the key has applied the object as its own, and not just added fields to someone else's.
fn we_applied(author: Author, live: &Record, entries: &[Entry]) -> bool {
    let annotation = author.names.shared_fields_annotation(0);
    entries
        .iter()
        .any(|entry| entry.is_apply_by(&author.names.field_manager, ""))
        && field_of(&live.json(), &["metadata", "annotations", &annotation]).is_null()
}

/// Names another key's field manager, which tells its controller.
fn under(entries: &[Entry], key_hash: &str) -> String {
    let entry = entries
        .iter()
        .find(|entry| entry.manager.ends_with(key_hash));
    entry
        .map(|entry| format!(" under the field manager {}", entry.manager))
        .unwrap_or_default()
}
