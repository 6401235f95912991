//! Converting generated objects to every other version and back.

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
};

use fleetwatch::webhook::Conversion;
use serde_json::{Value, json};

use crate::{error::or_fail, memory::world::choose_seed};

const OBJECTS: usize = 200;
const KEPT: &str = "fleetwatch.dev/kept-";

/// Generates objects from each version's schema, by the test's seed, and converts each to every other version and back. Returns
/// the fields that came back only through the annotation, such as `v1: spec.instances`.
///
/// Assert on that list. A field in it that both versions have shows a mistake in a `From`.
///
/// # Panics
///
/// With the object, if a conversion fails, panics, or does not give the object back. Also if no generated object of a
/// version decodes, since nothing was then checked.
#[must_use = "assert which fields are kept in the annotation"]
pub fn check_round_trips<Hub>(conversion: &Conversion<Hub>) -> Vec<String> {
    let (mut random, mut kept) = (
        fastrand::Rng::with_seed(or_fail(choose_seed())),
        BTreeSet::new(),
    );
    for (from, schema) in conversion.schemas() {
        let (mut checked, mut undecodable) = (0, String::new());
        for _ in 0..OBJECTS {
            let mut object = generate(schema, &mut random);
            (object["apiVersion"], object["kind"]) = (from.into(), conversion.kind().name().into());
            object["metadata"] = json!({"name": "a", "uid": "1", "labels": {"a": "b"}});
            for (to, _) in conversion.schemas().filter(|(to, _)| *to != from) {
                let convert = |object: &Value, to: &str| {
                    let outcome =
                        catch_unwind(AssertUnwindSafe(|| conversion.convert(object.clone(), to)));
                    outcome
                        .unwrap_or_else(|_| panic!("the conversion to {to} panicked on {object}"))
                };
                let converted = match convert(&object, to) {
                    // A type may be stricter than its schema.
                    Err(error) if error.to_string().contains(&format!("({from})")) => {
                        undecodable = error.to_string();
                        continue;
                    }
                    outcome => outcome
                        .unwrap_or_else(|error| panic!("cannot convert {object} to {to}: {error}")),
                };
                let returned = convert(&converted, from).unwrap_or_else(|error| {
                    panic!("cannot convert {converted} to {from}: {error}")
                });
                assert!(
                    is_same(&object, &returned),
                    "by way of {to},\n{object}\ncame back as\n{returned}"
                );
                let version = from.rsplit('/').next().unwrap_or_default();
                let note = converted["metadata"]["annotations"][format!("{KEPT}{version}")]
                    .as_str()
                    .unwrap_or("[]");
                for field in serde_json::from_str::<Vec<Value>>(note).unwrap_or_default() {
                    kept.insert(format!(
                        "{version}: {}",
                        declared_part(schema, &field["path"])
                    ));
                }
                checked += 1;
            }
        }
        assert!(
            checked > 0,
            "no object of {from} was converted: {undecodable}"
        );
    }
    kept.into_iter().collect()
}

/// A path without the generated keys of maps.
fn declared_part(mut schema: &Value, path: &Value) -> String {
    let keys = path
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    let declared = keys.take_while(|key| {
        schema["properties"]
            .get(key)
            .map(|inner| schema = inner)
            .is_some()
    });
    declared.collect::<Vec<_>>().join(".")
}

/// An empty list is as good as none, and the annotations are the conversion's own.
fn is_same(sent: &Value, returned: &Value) -> bool {
    match (sent, returned) {
        (Value::Object(ours), Value::Object(theirs)) => {
            ours.keys().chain(theirs.keys()).all(|key| {
                (key == "annotations" && sent["uid"] == "1") || is_same(&sent[key], &returned[key])
            })
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| is_same(a, b))
        }
        (Value::Null, Value::Array(items)) => items.is_empty(),
        (Value::Number(ours), Value::Number(theirs)) => {
            ours == theirs || ours.is_f64() != theirs.is_f64() && ours.as_f64() == theirs.as_f64()
        }
        _ => sent == returned,
    }
}

/// As the server would store it: with every required field, and with its defaults.
fn generate(schema: &Value, random: &mut fastrand::Rng) -> Value {
    let choices: Vec<_> = schema["enum"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|it| !it.is_null())
        .collect();
    if let Some(choice) = random.choice(choices) {
        return choice.clone();
    }
    let count = |name: &str, random: &mut fastrand::Rng| {
        schema[name].as_u64().unwrap_or(0) + random.u64(..3)
    };
    match (schema["type"].as_str(), schema["format"].as_str()) {
        (Some("object"), _) => {
            let lists = |schema: &Value, key: &str| {
                schema["required"]
                    .as_array()
                    .is_some_and(|all| all.iter().any(|it| it == key))
            };
            let alternatives = schema["oneOf"].as_array().map_or(&[][..], Vec::as_slice);
            let (chosen, mut fields) = (random.choice(alternatives), serde_json::Map::new());
            for (key, field) in schema["properties"].as_object().into_iter().flatten() {
                let is_present = if alternatives.iter().any(|it| lists(it, key)) {
                    chosen.is_some_and(|it| lists(it, key))
                } else {
                    lists(schema, key) || !field["default"].is_null() || random.u8(..4) > 0
                };
                if is_present {
                    fields.insert(key.clone(), generate(field, random));
                }
            }
            if schema["additionalProperties"].is_object() {
                for number in 0..count("minProperties", random) {
                    fields.insert(
                        format!("key-{number}"),
                        generate(&schema["additionalProperties"], random),
                    );
                }
            }
            fields.into()
        }
        (Some("array"), _) => (0..count("minItems", random))
            .map(|_| generate(&schema["items"], random))
            .collect(),
        (Some("boolean"), _) => random.bool().into(),
        (Some("integer" | "number"), _) => {
            let low = schema["minimum"].as_f64().map_or(-3, |it| it.ceil() as i64);
            let high = schema["maximum"]
                .as_f64()
                .map_or(low.max(0).saturating_add(100), |it| it as i64);
            let (low, high) = (low.min(high), high.max(low.min(high)));
            [low, high, random.i64(low..=high), random.i64(low..=high)][random.usize(..4)].into()
        }
        (_, Some("date-time")) => format!("20{}-01-01T00:00:00Z", random.u8(10..100)).into(),
        (_, Some("byte")) => ["", "AA==", "YWJj"][random.usize(..3)].into(),
        _ => {
            let number = random.u16(1..1000);
            [
                format!("{number}Gi"),
                number.to_string(),
                format!("name-{number}"),
                "ü \"/~".into(),
                String::new(),
            ][random.usize(..5)]
            .clone()
            .into()
        }
    }
}
