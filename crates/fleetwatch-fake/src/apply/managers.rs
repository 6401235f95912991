//! The entries of `managedFields`.

use serde_json::{Value, json};

use super::field_set::FieldSet;
use crate::json::{Json, quote};

const MOST_UPDATERS: usize = 10;
const OLD_UPDATES: &str = "ancient-changes";

#[derive(Clone)]
pub(crate) struct Manager {
    pub name: String,
    pub is_applier: bool,
    pub api_version: String,
    pub subresource: String,
    pub time: Option<String>,
    pub fields: FieldSet,
}

impl Manager {
    /// An applier stays the same manager when it moves to another version of the API.
    pub fn is(&self, other: &Manager) -> bool {
        self.name == other.name
            && self.is_applier == other.is_applier
            && self.subresource == other.subresource
            && (self.is_applier || self.api_version == other.api_version)
    }

    /// How a conflict names it.
    pub fn show(&self) -> String {
        let mut shown = quote(&self.name);
        if !self.subresource.is_empty() {
            shown += &format!(" with subresource {}", quote(&self.subresource));
        }
        if !self.is_applier {
            shown += &format!(" using {}", self.api_version);
        }
        shown
    }

    fn from_value(entry: &Value) -> Option<Self> {
        let is_applier = match entry["operation"].text() {
            "Apply" => true,
            "Update" => false,
            _ => return None,
        };
        if entry["apiVersion"].is_blank() || entry["fieldsType"] != "FieldsV1" {
            return None;
        }
        Some(Self {
            name: entry["manager"].text().to_owned(),
            is_applier,
            api_version: entry["apiVersion"].text().to_owned(),
            subresource: entry["subresource"].text().to_owned(),
            time: entry["time"].as_str().map(String::from),
            fields: entry
                .get("fieldsV1")
                .map_or(Some(FieldSet::default()), FieldSet::from_value)?,
        })
    }

    fn into_value(self) -> Value {
        let operation = if self.is_applier { "Apply" } else { "Update" };
        let mut entry = json!({ "operation": operation, "fieldsType": "FieldsV1" });
        entry.set("apiVersion", self.api_version);
        entry.set("manager", Some(self.name).filter(|it| !it.is_empty()));
        entry.set(
            "subresource",
            Some(self.subresource).filter(|it| !it.is_empty()),
        );
        entry.set("time", self.time);
        entry.set("fieldsV1", self.fields.into_value());
        entry
    }
}

#[derive(Clone, Default)]
pub(crate) struct Managers(pub Vec<Manager>);

impl Managers {
    /// `None` if an entry is invalid.
    pub fn from_value(entries: &Value) -> Option<Self> {
        let mut managers = Self::default();
        for entry in entries.items() {
            let manager = Manager::from_value(entry)?;
            managers.take(&manager);
            managers.0.push(manager);
        }
        Some(managers)
    }

    pub fn of(object: &Value) -> Self {
        Self::from_value(object.meta("managedFields")).unwrap_or_default()
    }

    pub fn take(&mut self, manager: &Manager) -> Option<Manager> {
        let index = self.0.iter().position(|other| other.is(manager))?;
        Some(self.0.remove(index))
    }

    fn sort(&mut self) {
        fn key(it: &Manager) -> impl Ord {
            (
                !it.is_applier,
                &it.time,
                &it.name,
                &it.api_version,
                &it.subresource,
            )
        }
        self.0.retain(|manager| !manager.fields.is_empty());
        self.0.sort_by(|left, right| key(left).cmp(&key(right)));
    }

    /// Joins the oldest updaters into one for each version, until few enough are left.
    pub fn cap_updaters(&mut self) {
        self.sort();
        let first = self
            .0
            .iter()
            .take_while(|manager| manager.is_applier)
            .count();
        let mut next = first;
        while self.0.len() - first > MOST_UPDATERS && next < self.0.len() {
            let version = &self.0[next].api_version;
            let Some(older) = (first..next).find(|index| self.0[*index].api_version == *version)
            else {
                next += 1;
                continue;
            };
            let joined = self.0.remove(next);
            let bucket = &mut self.0[older];
            bucket.name = OLD_UPDATES.into();
            bucket.subresource.clear();
            bucket.time = joined.time;
            bucket.fields.add(joined.fields);
        }
    }

    pub fn write_to(mut self, object: &mut Value) {
        self.sort();
        let entries: Vec<_> = self.0.into_iter().map(Manager::into_value).collect();
        object.set_meta("managedFields", Some(entries).filter(|it| !it.is_empty()));
    }
}

/// Keeps the old entries if only their times would change, so that such a write changes nothing.
pub(crate) fn ignore_new_times(object: &mut Value, old: &Value) {
    let (new_entries, old_entries) = (
        object.meta("managedFields").items(),
        old.meta("managedFields").items(),
    );
    let is_same = |(left, right): (&Value, &Value)| are_equal_but(left, right, "time");
    if are_equal_but(object, old, "metadata")
        && are_equal_but(&object["metadata"], &old["metadata"], "managedFields")
        && new_entries.len() == old_entries.len()
        && new_entries.iter().zip(old_entries).all(is_same)
    {
        object
            .slot("metadata")
            .copy("managedFields", &old["metadata"]);
    }
}

/// Compares two maps without one key.
pub(crate) fn are_equal_but(left: &Value, right: &Value, ignored: &str) -> bool {
    let is_kept = |(key, _): &(&String, &Value)| *key != ignored;
    left.entries()
        .filter(is_kept)
        .eq(right.entries().filter(is_kept))
}
