//! A checksum of objects that does not depend on their order, or on the language that read them.
//!
//! It covers the path and the value of every string, number and boolean, apart from `apiVersion`, `kind`,
//! `managedFields` and empty strings. `controller-runtime/checksum.go` is the same in Go.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

const FNV_OFFSET: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x0100_0000_01b3;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Checksum {
    objects: usize,
    sum: u64,
}

impl Checksum {
    pub fn add(&mut self, object: &impl Serialize) -> serde_json::Result<()> {
        self.add_value(serde_json::to_value(object)?);
        Ok(())
    }

    pub fn add_value(&mut self, mut object: Value) {
        object["apiVersion"] = Value::Null;
        object["kind"] = Value::Null;
        object["metadata"]["managedFields"] = Value::Null;
        self.objects += 1;
        // Hashing each object's sum again ties its values to each other.
        self.sum = self
            .sum
            .wrapping_add(hash(FNV_OFFSET, &leaves(&object, FNV_OFFSET).to_string()));
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:016x}", self.objects, self.sum)
    }
}

fn leaves(value: &Value, path: u64) -> u64 {
    match value {
        Value::Null => 0,
        Value::String(text) if text.is_empty() => 0,
        Value::String(text) => hash(path, text),
        Value::Bool(_) | Value::Number(_) => hash(path, &value.to_string()),
        Value::Array(items) => (items.iter().enumerate())
            .map(|(position, item)| leaves(item, hash(path, &position.to_string())))
            .fold(0, u64::wrapping_add),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| leaves(field, hash(path, name)))
            .fold(0, u64::wrapping_add),
    }
}

fn hash(state: u64, text: &str) -> u64 {
    text.bytes().chain([0]).fold(state, |state, byte| {
        (state ^ u64::from(byte)).wrapping_mul(FNV_PRIME)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn of(objects: [Value; 2]) -> Checksum {
        let mut checksum = Checksum::default();
        objects
            .into_iter()
            .for_each(|object| checksum.add_value(object));
        checksum
    }

    #[test]
    fn it_ignores_order_and_notices_values_that_trade_places() {
        let (a, b) = (json!({"x": 1, "y": 2}), json!({"x": 3, "y": 4}));
        assert_eq!(of([a.clone(), b.clone()]), of([b.clone(), a.clone()]));
        assert_ne!(
            of([a, b]),
            of([json!({"x": 1, "y": 4}), json!({"x": 3, "y": 2})])
        );
    }
}
