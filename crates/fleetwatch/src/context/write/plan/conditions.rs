//! Sharing `status.conditions` with other writers, where the kind does not declare the list a map.
//!
//! The server then knows only one owner of the whole list. So the others' conditions are sent along with ours,
//! and a second field manager, whose name lists our types, records which are ours for a later process.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::Value;
use twox_hash::XxHash64;

use super::managed_fields::{Entry, steps};
use crate::{Kind, context::names::StoredNames};

const PATH: [&str; 2] = ["status", "conditions"];
/// As many as fit in the 128 characters of a field manager's name.
const MAX_RECORDED_TYPES: usize = 21;
const DIGEST_LENGTH: usize = 4;

pub(crate) fn type_of(condition: &Value) -> &str {
    condition["type"].as_str().unwrap_or_default()
}

pub(crate) fn items(conditions: &Value) -> &[Value] {
    conditions.as_array().map_or(&[], Vec::as_slice)
}

/// Whether the server replaces the list whole.
pub(crate) fn is_atomic(kind: &Kind, entries: &[Entry]) -> bool {
    let mut owned = entries
        .iter()
        .filter_map(|entry| entry.below(&PATH))
        .peekable();
    if owned.peek().is_none() {
        return !kind.is_built_in();
    }
    owned.all(|set| steps(set).next().is_none())
}

pub(crate) fn owns_list(entries: &[Entry], manager: &str) -> bool {
    entries
        .iter()
        .any(|entry| entry.is_apply_by(manager, "status") && entry.below(&PATH).is_some())
}

fn digest_of(type_: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(&XxHash64::oneshot(0, type_.as_bytes()).to_be_bytes()[..3])
}

/// The name of the field manager that records these conditions as a step's own. It is a stored format.
pub(crate) fn record_name(names: &StoredNames, step: usize, ours: &[Value]) -> String {
    let mut digests: Vec<_> = ours
        .iter()
        .take(MAX_RECORDED_TYPES)
        .map(|it| digest_of(type_of(it)))
        .collect();
    digests.sort();
    format!(
        "conditions.{}.{}-{}",
        step + 1,
        digests.concat(),
        names.key_hash
    )
}

/// The types that a step has recorded. The server drops the record when anyone changes the list.
pub(crate) struct Recorded<'a>(Vec<&'a str>);

impl<'a> Recorded<'a> {
    pub fn find(entries: &'a [Entry], names: &StoredNames, step: usize) -> Option<Self> {
        let lead = format!("conditions.{}.", step + 1);
        let digests = |entry: &'a Entry| {
            entry
                .manager
                .strip_prefix(&lead)?
                .strip_suffix(&names.key_hash)?
                .strip_suffix('-')
        };
        let all: Vec<_> = entries.iter().filter_map(digests).collect();
        (!all.is_empty()).then_some(Self(all))
    }

    pub fn contains(&self, type_: &str) -> bool {
        let digest = digest_of(type_);
        self.0.iter().any(|all| {
            all.as_bytes()
                .chunks(DIGEST_LENGTH)
                .any(|one| one == digest.as_bytes())
        })
    }
}

/// Ours and the others'. Each keeps its place, so that two writers agree on the order.
pub(crate) fn merged(
    stored: &[Value],
    ours: &[Value],
    was_ours: impl Fn(&str) -> bool,
) -> Vec<Value> {
    let find =
        |among: &'_ [Value], like: &Value| among.iter().position(|it| type_of(it) == type_of(like));
    // Items with no type cannot be told apart, so ours replace them all.
    let has_type = |condition: &Value| !type_of(condition).is_empty();
    let kept = stored
        .iter()
        .filter_map(|condition| match find(ours, condition) {
            Some(position) => has_type(condition).then_some(&ours[position]),
            None => (!was_ours(type_of(condition))).then_some(condition),
        });
    let added = ours
        .iter()
        .filter(|condition| !has_type(condition) || find(stored, condition).is_none());
    kept.chain(added).cloned().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{ClusterName, Key};

    #[test]
    fn the_names_that_record_conditions_never_change() {
        let names = StoredNames::new(
            "operator",
            "c",
            &Key {
                cluster: ClusterName::home(),
                object: None,
            },
        );
        let name = |count: usize| {
            record_name(
                &names,
                15,
                &(0..count)
                    .map(|n| json!({"type": format!("T{n}")}))
                    .collect::<Vec<_>>(),
            )
        };
        assert_eq!(name(2), "conditions.16.dgk0lrzZ-b6a5500d8468f4a7a2018c89");
        assert!(name(100).len() <= 128);
    }
}
