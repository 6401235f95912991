//! Digests of the paths that a body sets. An annotation keeps them, because a dump loses `managedFields`.

use std::collections::VecDeque;

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use serde_json::Value;
use twox_hash::XxHash64;

use crate::object::PooledBuffer;

/// Keeps the annotation under 6 KiB. The fields nearest the top come first.
const MAX_STORED_FIELDS: usize = 1024;
/// A body does not say which fields identify a list's items. These do in nearly all kinds.
const ITEM_KEYS: [&str; 8] = [
    "name",
    "type",
    "key",
    "containerPort",
    "port",
    "ip",
    "topologyKey",
    "uid",
];

/// The way to a field or an item. It is a stored format.
#[derive(Clone, Copy, Default)]
pub(crate) struct Path(u64);

impl Path {
    pub fn field(self, name: &str) -> Self {
        Self(XxHash64::oneshot(self.0, name.as_bytes()))
    }

    pub fn item(self, item: &Value) -> Self {
        let mut json = PooledBuffer::take();
        serde_json::to_writer(&mut *json, identity(item)).expect("a value serialises into memory");
        Self(XxHash64::oneshot(self.0, &json))
    }
}

/// What tells an item from the others of its list.
pub(crate) fn identity(item: &Value) -> &Value {
    ITEM_KEYS
        .iter()
        .find_map(|key| item.get(key))
        .unwrap_or(item)
}

/// Sorted, and each once.
#[derive(Default, Hash)]
pub(crate) struct FieldDigests(Vec<u32>);

impl FieldDigests {
    pub fn of(body: &Value) -> Self {
        Self::first(usize::MAX, body)
    }

    fn first(limit: usize, body: &Value) -> Self {
        let (mut digests, mut waiting) = (Vec::with_capacity(64), VecDeque::with_capacity(32));
        waiting.push_back((Path::default(), body));
        while let Some((path, value)) = waiting.pop_front().filter(|_| digests.len() < limit) {
            digests.push(path.0 as u32);
            // Repeats do not count towards the limit.
            if digests.len() == limit {
                digests = Self::sorted(digests).0;
            }
            match value {
                // Owner references come and go with their owners, and are taken over by other means.
                Value::Object(fields) => {
                    let fields = fields.iter().filter(|(key, _)| *key != "ownerReferences");
                    waiting.extend(fields.map(|(key, field)| (path.field(key), field)))
                }
                Value::Array(items) => {
                    waiting.extend(items.iter().map(|item| (path.item(item), item)))
                }
                _ => {}
            }
        }
        Self::sorted(digests)
    }

    fn sorted(mut digests: Vec<u32>) -> Self {
        digests.sort();
        digests.dedup();
        Self(digests)
    }

    /// The value of the annotation for a body.
    pub fn annotation_for(body: &Value) -> String {
        let digests = Self::first(MAX_STORED_FIELDS, body).0;
        BASE64_STANDARD_NO_PAD.encode(
            digests
                .into_iter()
                .flat_map(u32::to_be_bytes)
                .collect::<Vec<_>>(),
        )
    }

    /// An annotation that is absent or damaged has none.
    pub fn parse(annotation: &Value) -> Self {
        let bytes = annotation
            .as_str()
            .and_then(|text| BASE64_STANDARD_NO_PAD.decode(text).ok());
        Self::sorted(
            bytes
                .unwrap_or_default()
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u32::from_be_bytes)
                .collect(),
        )
    }

    pub fn contains(&self, path: Path) -> bool {
        self.0.binary_search(&(path.0 as u32)).is_ok()
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.0
            .iter()
            .all(|digest| other.0.binary_search(digest).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn stored_digests_never_change() {
        let body = json!({"spec": {"env": [{"name": "A", "value": "1"}]}});
        let annotation = FieldDigests::annotation_for(&body);
        assert_eq!(annotation, "AAAAABZgNZQquDsIVu1uuWwU7Iv80upG");
        let item = Path::default()
            .field("spec")
            .field("env")
            .item(&json!({"name": "A", "value": "other"}));
        let stored = FieldDigests::parse(&annotation.into());
        assert!(stored.contains(item.field("value")) && !stored.contains(item.field("valueFrom")));
    }

    #[test]
    fn the_annotation_of_a_large_body_is_bounded() {
        let data: Value = (0..20_000).map(|key| (key.to_string(), "")).collect();
        assert!(FieldDigests::annotation_for(&json!({"data": data})).len() < 6 << 10);
    }
}
