//! Turns an object into patches and into malformed objects.

use fastrand::Rng;
use serde_json::{Value, json};

/// The JSON pointers of everything in a value.
pub fn pointers(value: &Value) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(map) => map
            .iter()
            .map(|(key, it)| (key.replace('~', "~0").replace('/', "~1"), it))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, it)| (index.to_string(), it))
            .collect(),
        _ => Vec::new(),
    };
    let below = |(key, child): (String, &Value)| {
        let all = [String::new()].into_iter().chain(pointers(child));
        all.map(|rest| format!("/{key}{rest}")).collect::<Vec<_>>()
    };
    children.into_iter().flat_map(below).collect()
}

/// Keeps some of the fields, and makes some of those null if `nulls` is set. Items keep their keys.
pub fn thin(value: &mut Value, nulls: bool, random: &mut Rng) {
    const KEYS: [&str; 11] = [
        "apiVersion",
        "kind",
        "name",
        "uid",
        "type",
        "port",
        "containerPort",
        "protocol",
        "mountPath",
        "ip",
        "case",
    ];
    match value {
        Value::Object(map) => map.retain(|key, child| {
            if KEYS.contains(&key.as_str()) {
                return true;
            }
            let is_part = ["metadata", "spec", "status", "template"].contains(&key.as_str());
            if nulls && !is_part && random.u8(..8) == 0 {
                *child = Value::Null;
            }
            thin(child, nulls, random);
            is_part || random.bool()
        }),
        Value::Array(items) => {
            for item in items {
                thin(item, nulls, random);
            }
        }
        _ => {}
    }
}

/// Adds directives of a strategic merge patch.
pub fn add_directives(value: &mut Value, random: &mut Rng) {
    let Value::Object(map) = value else {
        return;
    };
    for (key, mut child) in std::mem::take(map) {
        let merge_key = match key.as_str() {
            "containers" | "initContainers" | "env" | "volumes" | "secrets"
            | "imagePullSecrets" => "name",
            "conditions" | "addresses" => "type",
            "ownerReferences" => "uid",
            _ => "",
        };
        match (&mut child, random.u8(..10)) {
            (Value::Array(_), 0..3) if key == "finalizers" => {
                map.insert(format!("$deleteFromPrimitiveList/{key}"), child);
                continue;
            }
            (Value::Array(items), 3) if key == "finalizers" => {
                drop(map.insert(format!("$setElementOrder/{key}"), json!(items)))
            }
            (Value::Array(items), 0 | 1) if !merge_key.is_empty() && !items.is_empty() => {
                items[0] = json!({ merge_key: items[0][merge_key], "$patch": "delete" })
            }
            (Value::Array(items), 2) if !merge_key.is_empty() => {
                items.push(json!({ "$patch": "replace" }))
            }
            (Value::Array(items), 3 | 4) if !merge_key.is_empty() => {
                map.insert(
                    format!("$setElementOrder/{key}"),
                    items
                        .iter()
                        .map(|it| json!({ merge_key: it[merge_key] }))
                        .collect(),
                );
                items.retain(|_| random.bool());
            }
            (Value::Array(items), _) if !merge_key.is_empty() => {
                for item in items {
                    add_directives(item, random);
                }
            }
            (Value::Object(fields), 0..4) if key == "strategy" => {
                fields.insert("$retainKeys".into(), fields.keys().cloned().collect());
            }
            (Value::Object(fields), 0)
                if ["labels", "annotations", "data", "nodeSelector", "resources"]
                    .contains(&key.as_str()) =>
            {
                fields.insert(
                    "$patch".into(),
                    if random.bool() { "replace" } else { "delete" }.into(),
                );
            }
            _ => add_directives(&mut child, random),
        }
        map.insert(key, child);
    }
}

pub fn json_patch(object: &Value, random: &mut Rng) -> Value {
    let mut paths = pointers(object);
    paths.retain(|path| !["/apiVersion", "/kind", "/metadata"].contains(&path.as_str()));
    let operation = |random: &mut Rng| {
        let path = random.choice(&paths).expect("a field");
        let (value, other) = (object.pointer(path), random.choice(&paths));
        match random.u8(..20) {
            0..7 => json!({ "op": "add", "path": path, "value": value }),
            7..11 => json!({ "op": "replace", "path": path, "value": value }),
            11..15 => json!({ "op": "remove", "path": path }),
            15 | 16 => {
                json!({ "op": "test", "path": path, "value": if random.u8(..4) == 0 { None } else { value } })
            }
            17 => {
                json!({ "op": "add", "path": "/metadata/finalizers/-", "value": "example.com/c" })
            }
            18 => json!({ "op": "copy", "from": path, "path": other }),
            _ => {
                json!({ "op": "move", "from": "/metadata/labels", "path": "/metadata/annotations" })
            }
        }
    };
    (0..random.u8(1..3)).map(|_| operation(random)).collect()
}

/// Adds an unknown field, or makes one value null, empty or of another type.
pub fn spoil(object: &mut Value, random: &mut Rng) {
    let mut paths = pointers(object);
    paths.retain(|path| !["/apiVersion", "/kind", "/metadata"].contains(&path.as_str()));
    let Some(value) = random
        .choice(paths)
        .and_then(|path| object.pointer_mut(&path))
    else {
        return;
    };
    match (random.u8(..5), &mut *value) {
        (0..3, Value::Object(map)) => drop(map.insert("unknown".into(), "x".into())),
        (0, _) => object["unknown"] = "x".into(),
        (1 | 3, Value::String(text)) => text.clear(),
        (1 | 3, Value::Array(items)) => items.clear(),
        (3, Value::Object(map)) => map.clear(),
        (2, _) => *value = Value::Null,
        (_, Value::Number(_)) => *value = "seven".into(),
        _ => *value = 7.into(),
    }
}
