//! What must hold of each parser for any input. Each check panics if it does not.
//!
//! The targets in `fuzz/` feed these checks, and so do the seeded tests beside them.

mod framing;
#[cfg(test)]
mod generate;
#[cfg(test)]
mod limits;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, value::RawValue};

pub use self::framing::{list, watch};
pub use crate::protobuf::invariants::protobuf;
use crate::{
    ClusterName, Kind, LabelSelector, Quantity,
    object::{Compressors, Origin, Record, Scope, WireObject},
    selector::FieldSelector,
    wire::json::{self as scan, ScanError},
};

/// Random choices that depend on the input alone, so that a finding can be replayed.
fn random_for(input: &[u8]) -> fastrand::Rng {
    fastrand::Rng::with_seed(input.iter().fold(0, |seed: u64, byte| {
        seed.wrapping_mul(31) ^ u64::from(*byte)
    }))
}

/// The scanner finds the values that serde_json finds, and knows when one is cut short.
pub fn json(input: &[u8]) {
    let _ = (
        scan::value_end(input, 0),
        scan::each_member(input, |_| {}),
        scan::text(input),
    );
    let Ok(raw) = serde_json::from_slice::<&RawValue>(input) else {
        return;
    };
    let value = raw.get().as_bytes();
    match scan::value_end(&[value, b","].concat(), 0) {
        Err(ScanError::TooDeep) => return assert!(value.len() > 2 * scan::MAX_DEPTH),
        end => assert_eq!(end, Ok(value.len())),
    }
    let cut = &value[..random_for(input).usize(..value.len())];
    assert_eq!(scan::value_end(cut, 0), Err(ScanError::Incomplete));
    assert!(scan::each_member(cut, |_| {}).is_err());
    assert_eq!(
        scan::text(value).as_deref(),
        serde_json::from_slice::<String>(value).ok().as_deref()
    );
    if let Ok(members) = serde_json::from_slice::<BTreeMap<String, &RawValue>>(input) {
        let mut count = 0;
        assert_eq!(scan::each_member(input, |_| count += 1), Ok(()));
        // Of a repeated key, which no server sends, serde_json takes the last value and the scanner the first.
        for (key, member) in members.iter().filter(|_| count == members.len()) {
            assert_eq!(
                scan::value_at(input, [key.as_str()]),
                Some(member.get().as_bytes())
            );
        }
        assert_eq!(
            scan::value_at(input, ["a"]).is_some(),
            members.contains_key("a")
        );
    }
}

/// An object is stored whole, but for `managedFields`, under the identity that it states.
pub fn object(input: &[u8]) {
    if let Some(record) = stored(input) {
        let again = record.json();
        assert!(WireObject::parse(&again).is_ok_and(|again| again.is_stored_as(&record)));
    }
    // No server repeats a key or escapes its letters, so the rest is asked of the input written anew.
    let Ok(text) = serde_json::from_slice::<Value>(input).map(|value| format!("{value:#}")) else {
        return;
    };
    let Ok(mut expected) = serde_json::from_str::<Value>(&text) else {
        return;
    };
    let metadata = expected["metadata"].clone();
    let field = |key: &str| metadata[key].as_str().unwrap_or_default();
    let Some(record) = stored(text.as_bytes()) else {
        return assert_eq!(field("name"), "");
    };
    let namespace = Some(field("namespace")).filter(|namespace| !namespace.is_empty());
    assert_eq!(
        record.path(),
        crate::types::name::path_of(namespace, field("name"))
    );
    assert_eq!(
        (record.uid(), record.version()),
        (field("uid"), field("resourceVersion"))
    );
    assert_eq!(record.deleting, !field("deletionTimestamp").is_empty());
    if let Some(labels) = record.labels() {
        let given = metadata["labels"].as_object().into_iter().flatten();
        let given: BTreeMap<_, _> = given
            .map(|(key, value)| (key.as_str(), value.as_str()))
            .collect();
        assert_eq!(
            given,
            labels
                .iter()
                .map(|(key, value)| (key, Some(value)))
                .collect()
        );
    }
    (expected["apiVersion"], expected["kind"]) = ("v1".into(), "Pod".into());
    if let Some(metadata) = expected["metadata"].as_object_mut() {
        metadata.remove("managedFields");
    }
    assert_eq!(
        serde_json::from_slice::<Value>(&record.json()).ok(),
        Some(expected)
    );
}

fn stored(wire: &[u8]) -> Option<Arc<Record>> {
    let kind = Kind::new("v1", "Pod");
    let compressor = Compressors::default().of(&kind);
    let origin = Origin {
        cluster: ClusterName::home(),
        client: 0,
        kind,
        scope: Scope::default(),
        compressor,
        pools: Default::default(),
    };
    Some(WireObject::parse(wire).ok()?.into_record(&Arc::new(origin)))
}

/// A selector reads back from the text that is sent to the server for it.
pub fn selectors(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Ok(labels) = text.parse::<LabelSelector>() {
        assert_eq!(labels.to_string().parse().ok(), Some(labels));
    }
    if let Ok(fields) = FieldSelector::parse(&text) {
        assert_eq!(FieldSelector::parse(&fields.to_string()).ok(), Some(fields));
    }
}

/// A quantity reads back from its text, and is as large as floating point takes it to be.
pub fn quantity(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let Ok(quantity) = text.parse::<Quantity>() else {
        return;
    };
    for value in [
        quantity,
        -quantity,
        quantity + quantity,
        quantity - Quantity::from_millis(1),
    ] {
        assert_eq!(value.to_string().parse(), Ok(value));
        assert_eq!(i128::from(value.units().signum()), value.nanos().signum());
    }
    if let Ok(float) = text.parse::<f64>() {
        let nanos = (float * 1e9).clamp(-1e38, 1e38);
        assert!(
            (quantity.nanos() as f64 - nanos).abs() <= 1.0 + nanos.abs() * 1e-12,
            "{text}"
        );
    }
}
