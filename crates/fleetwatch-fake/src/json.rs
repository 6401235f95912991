//! Reading and changing JSON as Go's zero values allow: what is absent reads as empty, and nothing panics.

use serde_json::{Map, Value};

pub(crate) trait Json {
    fn text(&self) -> &str;
    fn int(&self) -> i64;
    fn is_true(&self) -> bool;
    fn items(&self) -> &[Value];
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// Whether this list has the string.
    fn has(&self, text: &str) -> bool;
    /// Null, or an empty string, list or map.
    fn is_blank(&self) -> bool;
    /// A field of `metadata`.
    fn meta(&self, key: &str) -> &Value;
    /// The value at a path such as `spec.replicas`.
    fn dig(&self, path: &str) -> &Value;
    /// The value of a key. Both it and the map are made if they are absent.
    fn slot(&mut self, key: &str) -> &mut Value;
    /// Null removes the key.
    fn set(&mut self, key: &str, value: impl Into<Value>);
    fn set_meta(&mut self, key: &str, value: impl Into<Value>);
    fn unset(&mut self, key: &str) -> Value;
    fn or_set(&mut self, key: &str, value: impl Into<Value>);
    /// Takes `other`'s value of a key, or its absence.
    fn copy(&mut self, key: &str, other: &Value);
    fn push(&mut self, key: &str, item: impl Into<Value>);
    /// Filters a list, and removes it when it becomes empty.
    fn retain(&mut self, key: &str, keep: impl FnMut(&Value) -> bool);
    fn items_mut(&mut self, key: &str) -> &mut [Value];
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn int(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn is_true(&self) -> bool {
        matches!(self, Value::Bool(true))
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn has(&self, text: &str) -> bool {
        self.items().iter().any(|item| item == text)
    }

    fn is_blank(&self) -> bool {
        match self {
            Value::Null => true,
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(map) => map.is_empty(),
            _ => false,
        }
    }

    fn meta(&self, key: &str) -> &Value {
        &self["metadata"][key]
    }

    fn dig(&self, path: &str) -> &Value {
        path.split('.').fold(self, |value, key| &value[key])
    }

    fn slot(&mut self, key: &str) -> &mut Value {
        if !self.is_object() {
            *self = Value::Object(Map::new());
        }
        &mut self[key]
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        match value.into() {
            Value::Null => drop(self.unset(key)),
            value => *self.slot(key) = value,
        }
    }

    fn set_meta(&mut self, key: &str, value: impl Into<Value>) {
        self.slot("metadata").set(key, value);
    }

    fn unset(&mut self, key: &str) -> Value {
        let removed = self.as_object_mut().and_then(|map| map.remove(key));
        removed.unwrap_or_default()
    }

    fn or_set(&mut self, key: &str, value: impl Into<Value>) {
        if self[key].is_null() {
            self.set(key, value);
        }
    }

    fn copy(&mut self, key: &str, other: &Value) {
        match other.get(key) {
            Some(value) => *self.slot(key) = value.clone(),
            None => drop(self.unset(key)),
        }
    }

    fn push(&mut self, key: &str, item: impl Into<Value>) {
        match self.slot(key) {
            Value::Array(items) => items.push(item.into()),
            other => *other = Value::Array(vec![item.into()]),
        }
    }

    fn retain(&mut self, key: &str, keep: impl FnMut(&Value) -> bool) {
        if let Some(Value::Array(items)) = self.get_mut(key) {
            items.retain(keep);
            if items.is_empty() {
                self.unset(key);
            }
        }
    }

    fn items_mut(&mut self, key: &str) -> &mut [Value] {
        match self.get_mut(key) {
            Some(Value::Array(items)) => items,
            _ => &mut [],
        }
    }
}

/// A string as Go's `%q` writes it.
pub(crate) fn quote(text: &str) -> String {
    Value::from(text).to_string()
}

pub(crate) fn to_bytes(value: &impl serde::Serialize) -> Vec<u8> {
    // Only a map with keys that are not strings could fail.
    serde_json::to_vec(value).unwrap_or_default()
}

/// What Go's decoder calls a value in its errors.
pub(crate) fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "bool",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// Go writes a number that has no fraction as an integer.
pub(crate) fn normalize_numbers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number
                .as_f64()
                .filter(|it| it.fract() == 0.0 && it.abs() < 9e18)
            {
                *value = (whole as i64).into();
            }
        }
        Value::Array(items) => {
            for item in items {
                normalize_numbers(item);
            }
        }
        Value::Object(map) => {
            for child in map.values_mut() {
                normalize_numbers(child);
            }
        }
        _ => {}
    }
}
