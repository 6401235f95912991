//! Reading and rewriting `managedFields`, the server's record of which field manager wrote what.

use std::{
    ops::{Deref, DerefMut},
    sync::OnceLock,
};

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value, json, value::RawValue};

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
    pub fields_v1: FieldSet,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Parsed when it is first looked at, since the names of the managers answer most questions.
#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct FieldSet {
    written: Option<Box<RawValue>>,
    #[serde(skip)]
    parsed: OnceLock<Value>,
}

impl FieldSet {
    /// One that is nested too deep reads as null.
    fn is_readable(&self) -> bool {
        self.written.is_none() || !self.is_null()
    }
}

impl Deref for FieldSet {
    type Target = Value;

    fn deref(&self) -> &Value {
        let parse = |written: &RawValue| serde_json::from_str(written.get()).ok();
        self.parsed
            .get_or_init(|| self.written.as_deref().and_then(parse).unwrap_or_default())
    }
}

impl DerefMut for FieldSet {
    fn deref_mut(&mut self) -> &mut Value {
        let _parsed: &Value = self;
        self.parsed.get_mut().expect("it has just been parsed")
    }
}

impl Serialize for FieldSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (**self).serialize(serializer)
    }
}

impl Entry {
    /// None, if the record does not keep them.
    pub fn all_of(record: &Record) -> Vec<Self> {
        let (json, end) = record.unpack();
        serde_json::from_slice(&json[end..]).unwrap_or_default()
    }

    pub fn is_apply_by(&self, manager: &str, subresource: &str) -> bool {
        self.manager == manager && self.operation == "Apply" && self.subresource == subresource
    }

    /// What it owns from this field down.
    pub fn below(&self, path: &[impl AsRef<str>]) -> Option<&Value> {
        path.iter().try_fold(&*self.fields_v1, |set, key| {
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
            fields_v1: FieldSet {
                written: None,
                parsed: fields.clone().into(),
            },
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
    // Storing them would erase an entry that cannot be read.
    if !entries.iter().all(|entry| entry.fields_v1.is_readable()) || !edit(&mut entries, live) {
        return None;
    }
    let patch = guarded(json!({"metadata": {"managedFields": entries}}), live);
    Some(author.request(Verb::Patch, &live.reference()).body(&patch))
}
