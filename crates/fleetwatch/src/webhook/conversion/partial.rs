//! Converting an object that lacks required fields.
//!
//! A server-side apply takes the applier's former fields out of the object, and has the rest converted to the version of
//! each other manager. A Rust type does not decode from that. So the gaps are filled twice, with different values, and
//! only what the two results agree on is kept.

use serde_json::{Value, json};

use crate::{Cause, Result};

pub(super) fn convert(
    object: &Value,
    schema: &Value,
    step: &dyn Fn(&Value) -> Result<Value>,
) -> Result<Value> {
    let error = match step(object) {
        Err(error) if error.cause() == Cause::Undecodable => error,
        outcome => return outcome,
    };
    let [first, second] = [0, 1].map(|variant| {
        let mut whole = object.clone();
        fill(&mut whole, schema, variant);
        step(&whole)
    });
    match (first, second) {
        (Ok(first), Ok(second)) => Ok(common(first, &second).unwrap_or_default()),
        _ => Err(error),
    }
}

fn fill(value: &mut Value, schema: &Value, variant: usize) {
    match value {
        Value::Null if schema["nullable"] != true && schema.is_object() => {
            *value = placeholder(schema, variant);
            fill(value, schema, variant);
        }
        Value::Array(items) => {
            for item in items {
                fill(item, &schema["items"], variant);
            }
        }
        Value::Object(fields) => {
            for required in schema["required"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str)
            {
                fields.entry(required).or_insert(Value::Null);
            }
            for (key, field) in fields {
                fill(
                    field,
                    schema["properties"]
                        .get(key)
                        .unwrap_or(&schema["additionalProperties"]),
                    variant,
                );
            }
        }
        _ => {}
    }
}

/// Never null.
fn placeholder(schema: &Value, variant: usize) -> Value {
    let choices: Vec<_> = schema["enum"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|it| !it.is_null())
        .collect();
    if !choices.is_empty() {
        return choices[variant % choices.len()].clone();
    }
    match (schema["type"].as_str(), schema["format"].as_str()) {
        (Some("object"), _) => json!({}),
        (Some("array"), _) => json!([]),
        (Some("boolean"), _) => json!(variant == 1),
        (Some("integer" | "number"), _) => json!(1 + variant),
        (_, Some("date-time")) => json!(format!("200{variant}-01-01T00:00:00Z")),
        (_, Some("byte")) => json!(["AA==", "AQ=="][variant]),
        // Also a valid quantity.
        _ => json!(["1", "2"][variant]),
    }
}

fn common(first: Value, second: &Value) -> Option<Value> {
    match (first, second) {
        (first, _) if first == *second => Some(first),
        (Value::Object(fields), Value::Object(_)) => {
            let shared = |(key, field): (String, Value)| {
                common(field, second.get(&key)?).map(|field| (key, field))
            };
            Some(Value::Object(
                fields.into_iter().filter_map(shared).collect(),
            ))
        }
        (Value::Array(items), Value::Array(others)) => Some(
            items
                .into_iter()
                .zip(others)
                .filter_map(|(item, other)| common(item, other))
                .collect(),
        ),
        _ => None,
    }
}
