//! The annotation that carries what a version cannot hold.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Cause, Error, Result, context::write::plan::update::overlay};

const PREFIX: &str = "fleetwatch.dev/kept-";
/// What the server allows for all annotations of an object.
const LIMIT: usize = 256 << 10;
const NOT_CONVERTED: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// A field that a round trip would change. Null stands for absent.
#[derive(Deserialize, Serialize)]
pub(super) struct Field {
    path: Vec<String>,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    was: Value,
    /// What converting back gives, for as long as nobody edits the field's counterpart.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    becomes: Value,
}

/// Removes the annotation for a version, and returns its content if that is well-formed.
pub(super) fn take(object: &mut Value, version: &str) -> Option<Vec<Field>> {
    let annotations = object
        .pointer_mut("/metadata/annotations")?
        .as_object_mut()?;
    serde_json::from_str(
        annotations
            .remove(&format!("{PREFIX}{version}"))?
            .as_str()?,
    )
    .ok()
}

/// Notes in `converted` where `returned`, which it converts back into, differs from the `original` in `version`.
pub(super) fn keep(
    converted: &mut Value,
    version: &str,
    original: &Value,
    returned: &Value,
) -> Result<()> {
    let mut fields = Vec::new();
    compare(&mut Vec::new(), original, returned, &mut fields);
    if fields.is_empty() {
        return Ok(());
    }
    let text = serde_json::to_string(&fields)?;
    let others = converted["metadata"]["annotations"]
        .as_object()
        .into_iter()
        .flatten();
    let others: usize = others
        .map(|(key, value)| key.len() + value.as_str().map_or(0, str::len))
        .sum();
    let size = others + PREFIX.len() + version.len() + text.len();
    if size > LIMIT {
        let problem = format!(
            "with the fields that only {version} has, its annotations would take {size} bytes, and the limit is {LIMIT}"
        );
        return Err(Error::new(Cause::Invalid, problem));
    }
    converted["metadata"]["annotations"][format!("{PREFIX}{version}")] = text.into();
    Ok(())
}

fn compare(path: &mut Vec<String>, was: &Value, becomes: &Value, fields: &mut Vec<Field>) {
    match (was, becomes) {
        _ if was == becomes || is_outside(path) => {}
        // Only the spelling of a number, or of nothing.
        (Value::Number(was), Value::Number(becomes))
            if was.is_f64() != becomes.is_f64() && was.as_f64() == becomes.as_f64() => {}
        (Value::Null, Value::Array(items)) if items.is_empty() => {}
        (Value::Object(ours), Value::Object(theirs)) => {
            for key in ours
                .keys()
                .chain(theirs.keys().filter(|key| !ours.contains_key(*key)))
            {
                path.push(key.clone());
                compare(path, &was[key], &becomes[key], fields);
                path.pop();
            }
        }
        _ => fields.push(Field {
            path: path.clone(),
            was: was.clone(),
            becomes: becomes.clone(),
        }),
    }
}

fn is_outside(path: &[String]) -> bool {
    path.first()
        .is_some_and(|first| NOT_CONVERTED.contains(&first.as_str()))
}

/// Puts the kept fields back. Where the object was edited in the other version, the edit wins.
pub(super) fn restore(mut object: Value, fields: &[Field]) -> Value {
    for Field { path, was, becomes } in fields.iter().filter(|field| !is_outside(&field.path)) {
        let Some((key, parents)) = path.split_last() else {
            continue;
        };
        let parent = parents
            .iter()
            .try_fold(&mut object, |parent, key| parent.get_mut(key));
        let Some(parent) = parent.and_then(Value::as_object_mut) else {
            continue;
        };
        match overlay(was, becomes, parent.get(key).unwrap_or(&Value::Null)) {
            Value::Null => parent.remove(key),
            value => parent.insert(key.clone(), value),
        };
    }
    object
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_annotations_name_and_form_never_change() {
        let mut converted = json!({"metadata": {}});
        keep(
            &mut converted,
            "v1",
            &json!({"spec": {"a": 1, "b": 2}}),
            &json!({"spec": {"b": 0}}),
        )
        .unwrap();
        let text = r#"[{"path":["spec","a"],"was":1},{"path":["spec","b"],"was":2,"becomes":0}]"#;
        assert_eq!(
            converted["metadata"]["annotations"],
            json!({"fleetwatch.dev/kept-v1": text})
        );
    }

    #[test]
    fn an_edit_wins_and_the_other_items_of_a_list_get_their_fields_back() {
        let original = json!({"mode": "new", "users": [{"name": "a", "role": "x"}, {"name": "b", "role": "y"}]});
        let returned = json!({"mode": "old", "users": [{"name": "a"}, {"name": "b"}]});
        let mut converted = json!({"metadata": {}});
        keep(&mut converted, "v1", &original, &returned).unwrap();
        let kept = take(&mut converted, "v1").unwrap();
        assert_eq!(restore(returned, &kept), original);
        let edited = json!({"mode": "other", "users": [{"name": "b"}, {"name": "c"}]});
        let expected =
            json!({"mode": "other", "users": [{"name": "b", "role": "y"}, {"name": "c"}]});
        assert_eq!(restore(edited, &kept), expected);
    }
}
