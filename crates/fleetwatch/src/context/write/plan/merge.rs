//! JSON merge patches. Nulls are kept when patches are combined, so that one patch can do the work of two.

use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::{Map, Value, json};

use crate::{cache::FieldPath, wire::json};

/// Merges objects key by key, and replaces anything else.
pub(crate) fn merge(into: &mut Value, addition: &Value) {
    match (into, addition) {
        (Value::Object(into), Value::Object(addition)) => {
            for (key, value) in addition {
                merge(into.entry(key).or_insert(Value::Null), value);
            }
        }
        (into, addition) => *into = addition.clone(),
    }
}

/// Serialises as the result of a [`merge`] would, and copies nothing for that.
pub(crate) struct Merged<'a>(pub &'a Value, pub &'a Value);

impl Serialize for Merged<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(Value::Object(base), Value::Object(addition)) = self else {
            return self.1.serialize(serializer);
        };
        let mut members = serializer.serialize_map(None)?;
        for (key, value) in base.iter().filter(|(key, _)| !addition.contains_key(*key)) {
            members.serialize_entry(key, value)?;
        }
        for (key, value) in addition {
            members.serialize_entry(key, &Merged(base.get(key).unwrap_or(&Value::Null), value))?;
        }
        members.end()
    }
}

/// Replaces whatever is in the way, as [`merge`] does.
pub(crate) fn set_field(object: &mut Value, path: &[&str], value: Value) {
    let field = path.iter().fold(object, |parent, key| {
        if !parent.is_object() {
            *parent = Map::new().into();
        }
        &mut parent[*key]
    });
    *field = value;
}

/// The values that a patch sets or removes, each with its path.
pub(crate) fn leaves(patch: &Value) -> Vec<(FieldPath, &Value)> {
    fn collect<'a>(value: &'a Value, path: &mut FieldPath, into: &mut Vec<(FieldPath, &'a Value)>) {
        match value.as_object().filter(|fields| !fields.is_empty()) {
            Some(fields) => {
                for (key, field) in fields {
                    path.push(key.clone());
                    collect(field, path, into);
                    path.pop();
                }
            }
            None if path.is_empty() => {}
            None => into.push((path.clone(), value)),
        }
    }
    let mut all = Vec::new();
    collect(patch, &mut Vec::new(), &mut all);
    all
}

/// The patch that sets one field.
pub(crate) fn nested(path: &[String], value: Value) -> Value {
    path.iter()
        .rev()
        .fold(value, |inner, key| json!({key: inner}))
}

/// The value of a field, or null if it is absent. One too deep to decode comes as its text, so that it
/// is not taken for absent.
pub(crate) fn field_of(object: &[u8], path: &[impl AsRef<str>]) -> Value {
    let written = json::value_at(object, path.iter().map(AsRef::as_ref));
    written.map_or(Value::Null, |written| {
        serde_json::from_slice(written).unwrap_or_else(|_| String::from_utf8_lossy(written).into())
    })
}

/// Whether the patch would change nothing.
pub(crate) fn agrees(object: &[u8], patch: &Value) -> bool {
    leaves(patch)
        .iter()
        .all(|(path, wanted)| match (field_of(object, path), wanted) {
            // `{}` adds no key, and the server drops an empty map of labels or annotations.
            (live, Value::Object(_)) => live.is_object() || path[0] == "metadata",
            (live, wanted) => live == **wanted,
        })
}

/// The patch that turns one object into another.
pub(crate) fn difference(from: &Map<String, Value>, to: &Map<String, Value>) -> Map<String, Value> {
    let removed = from
        .keys()
        .filter(|key| !to.contains_key(*key))
        .map(|key| (key.clone(), Value::Null));
    let changed = to
        .iter()
        .filter(|(key, value)| from.get(*key) != Some(value))
        .map(|(key, value)| match (from.get(key), value) {
            (Some(Value::Object(from)), Value::Object(to)) => {
                (key.clone(), difference(from, to).into())
            }
            _ => (key.clone(), value.clone()),
        });
    removed.chain(changed).collect()
}

/// Whether `live` has every value of `wanted`, beside any defaults and additions.
pub(crate) fn contains(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Object(wanted)) => wanted
            .iter()
            .all(|(key, wanted)| contains(&live[key], wanted)),
        (Value::Array(live), Value::Array(wanted)) => {
            // In order, as an apply leaves them, which also keeps this linear.
            let mut live = live.iter();
            wanted
                .iter()
                .all(|wanted| live.any(|item| contains(item, wanted)))
        }
        _ => live == wanted,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merged_view_serialises_as_the_merge_itself() {
        let base = json!({"a": {"b": 1, "c": [1], "d": "text"}, "e": null});
        for addition in [
            json!({}),
            json!({"a": {"c": [2], "d": {"x": 1}, "f": null}, "e": {"g": {}}}),
            json!(1),
        ] {
            let mut merged = base.clone();
            merge(&mut merged, &addition);
            assert_eq!(json!(Merged(&base, &addition)), merged);
        }
    }
}
