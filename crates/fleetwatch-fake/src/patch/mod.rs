//! JSON, merge and strategic merge patches.

mod strategic;

use json_patch::PatchOperation;
use serde_json::{Value, json};

use crate::{
    json::{Json, type_name},
    schema::Type,
    status::{Result, Status},
};

const MOST_OPERATIONS: usize = 10_000;
/// Each copy can double the object, so their sum has a limit.
const MOST_COPIED_BYTES: usize = 3 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PatchKind {
    Json,
    Merge,
    Strategic,
}

pub(crate) fn patch(kind: PatchKind, ty: &Type, mut object: Value, body: &[u8]) -> Result<Value> {
    let undecodable = |why: String| Status::bad_request(format!("error decoding patch: {why}"));
    let patch: Value = serde_json::from_slice(body).map_err(|why| undecodable(why.to_string()))?;
    match (kind, patch) {
        (PatchKind::Json, Value::Array(operations)) => apply_operations(&mut object, operations)?,
        (PatchKind::Merge, mut patch @ Value::Object(_)) => {
            drop_nulls_in_lists(&mut patch, false);
            json_patch::merge(&mut object, &patch);
        }
        (PatchKind::Strategic, Value::Object(patch)) => {
            object = strategic::merge_map(ty, object, patch)?
        }
        (kind, other) => {
            let wanted = if kind == PatchKind::Json {
                "[]handlers.jsonPatchOp"
            } else {
                "map[string]interface {}"
            };
            return Err(undecodable(format!(
                "json: cannot unmarshal {} into Go value of type {wanted}",
                type_name(&other)
            )));
        }
    }
    Ok(object)
}

/// The server's library drops these, where the RFC keeps them.
fn drop_nulls_in_lists(patch: &mut Value, is_in_list: bool) {
    match patch {
        Value::Object(map) => map.retain(|_, child| {
            drop_nulls_in_lists(child, is_in_list);
            !(is_in_list && child.is_null())
        }),
        Value::Array(items) => {
            for item in items {
                drop_nulls_in_lists(item, true);
            }
        }
        _ => {}
    }
}

fn apply_operations(object: &mut Value, operations: Vec<Value>) -> Result<()> {
    if operations.len() > MOST_OPERATIONS {
        let message = format!(
            "Request entity too large: The allowed maximum operations in a JSON patch is {MOST_OPERATIONS}, got {}",
            operations.len()
        );
        return Err(Status::new(413, "RequestEntityTooLarge", message));
    }
    let rejected = || {
        let message = "the server rejected our request due to an error in our request";
        Status::new(422, "Invalid", message).with_details(json!({}))
    };
    let mut copied = 0;
    for mut operation in operations {
        if operation.is_object() {
            // An operation without a value has null.
            operation.slot("value");
        }
        // The server's library reads a key that a map lacks as null, where the RFC has an error.
        let lacks = |field: &str| {
            let path = operation[field].text();
            let parent = path
                .rsplit_once('/')
                .and_then(|(parent, _)| object.pointer(parent));
            parent.is_some_and(Value::is_object) && object.pointer(path).is_none()
        };
        match operation["op"].text() {
            "test" if lacks("path") && operation["value"].is_null() => continue,
            "replace" if lacks("path") => operation.set("op", "add"),
            "copy" | "move" if lacks("from") => {
                if operation["op"] == "move" {
                    return Err(rejected());
                }
                operation = json!({ "op": "add", "path": operation["path"], "value": null });
            }
            "copy" => {
                copied += object
                    .pointer(operation["from"].text())
                    .map_or(0, |it| it.to_string().len())
            }
            _ => {}
        }
        let operation: PatchOperation =
            serde_json::from_value(operation).map_err(|_| rejected())?;
        if copied > MOST_COPIED_BYTES
            || json_patch::patch_unsafe(object, &[operation]).is_err()
            || is_too_deep(object, 128)
        {
            return Err(rejected());
        }
    }
    Ok(())
}

/// Operations can nest values deeper than a body can, and the server walks values by recursion.
fn is_too_deep(value: &Value, limit: usize) -> bool {
    let mut children = value
        .items()
        .iter()
        .chain(value.entries().map(|(_, child)| child));
    limit == 0 || children.any(|child| is_too_deep(child, limit - 1))
}
