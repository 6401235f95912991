//! Reading and rewriting `managedFields`, the server's record of which field manager wrote what.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{author::Author, merge::merge, precondition::guarded};
use crate::{
    client::{ApiRequest, Verb},
    object::Record,
};

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Entry {
    pub manager: String,
    pub operation: String,
    pub api_version: String,
    /// Empty for the object itself.
    pub subresource: String,
    /// A tree whose keys are steps: `f:name` for a field, `k:{..}` or `v:..` for an item, and `.` for itself.
    pub fields_v1: Value,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Entry {
    /// None, if the record does not keep them.
    pub fn all_of(record: &Record) -> Vec<Self> {
        let kept = record.json_and_managed_fields();
        kept.and_then(|(_, entries)| serde_json::from_slice(&entries).ok())
            .unwrap_or_default()
    }

    pub fn is_apply_by(&self, manager: &str, subresource: &str) -> bool {
        self.manager == manager && self.operation == "Apply" && self.subresource == subresource
    }

    /// What it owns from this field down.
    pub fn below(&self, path: &[impl AsRef<str>]) -> Option<&Value> {
        path.iter().try_fold(&self.fields_v1, |set, key| {
            set.get(format!("f:{}", key.as_ref()))
        })
    }

    pub fn owns_label(&self, label: &str) -> bool {
        self.below(&["metadata", "labels", label]).is_some()
    }
}

/// Adds fields to a manager's apply, whose next request then removes those that it leaves out.
pub(crate) fn assign(
    entries: &mut Vec<Entry>,
    (manager, subresource): (&str, &str),
    api_version: &str,
    fields: &Value,
) {
    entries.retain(|entry| steps(&entry.fields_v1).next().is_some());
    match entries
        .iter_mut()
        .find(|entry| entry.is_apply_by(manager, subresource))
    {
        Some(ours) => merge(&mut ours.fields_v1, fields),
        None => entries.push(Entry {
            manager: manager.into(),
            operation: "Apply".into(),
            api_version: api_version.into(),
            subresource: subresource.into(),
            fields_v1: fields.clone(),
            rest: Map::from_iter([("fieldsType".into(), "FieldsV1".into())]),
        }),
    }
}

/// The ways down from a set of fields.
pub(crate) fn steps(set: &Value) -> impl Iterator<Item = &str> {
    set.as_object()
        .into_iter()
        .flat_map(Map::keys)
        .map(String::as_str)
        .filter(|step| *step != ".")
}

/// The position of the one item that a step names, by its keys or by its value.
pub(crate) fn place_of(step: &str, items: &[Value]) -> Option<usize> {
    let (form, name) = step.split_once(':')?;
    let name: Value = serde_json::from_str(name).ok()?;
    let is_named = |item: &Value| match (form, &name) {
        ("k", Value::Object(keys)) => keys.iter().all(|(key, value)| item.get(key) == Some(value)),
        _ => form == "v" && *item == name,
    };
    let mut places = (0..items.len()).filter(|place| is_named(&items[*place]));
    places.next().filter(|_| places.next().is_none())
}

/// Stores the entries as `edit` leaves them, if it returns true.
pub(crate) fn rewrite(
    author: Author,
    live: &Record,
    edit: impl Fn(&mut Vec<Entry>, &Record) -> bool,
) -> Option<ApiRequest> {
    let mut entries = Entry::all_of(live);
    if !edit(&mut entries, live) {
        return None;
    }
    let patch = guarded(&json!({"metadata": {"managedFields": entries}}), live);
    Some(author.request(Verb::Patch, &live.reference()).body(&patch))
}
