//! Nulls in an apply: stored where the kind can hold one, and otherwise the same as leaving the field out.

use serde_json::{Map, Value};

use crate::{Error, Kind, context::memory::writes::WriteMemory, util::digest::digest};

/// Removes the nulls that no server would store. Those in a custom resource stay, since only its server knows.
pub(crate) fn strip_unstorable(kind: &Kind, body: &mut Value) {
    // The fields in which a built-in kind keeps any JSON.
    let free_form: &[&str] = match (kind.group(), kind.name()) {
        ("apps", "ControllerRevision") => &["data"],
        ("apiextensions.k8s.io", _) => &["default", "example"],
        ("resource.k8s.io", _) => &["parameters", "data"],
        _ => &[],
    };
    if kind.is_built_in() {
        strip_outside(body, free_form);
    } else if let Some(fields) = body.as_object_mut() {
        fields.retain(|key, field| key != "status" || !field.is_null());
        if let Some(metadata) = fields.get_mut("metadata") {
            strip_nulls(metadata);
        }
    }
}

pub(crate) fn strip_nulls(value: &mut Value) {
    strip_outside(value, &[]);
}

fn strip_outside(value: &mut Value, kept: &[&str]) {
    match value {
        Value::Object(fields) => fields.retain(|key, field| {
            if !kept.contains(&key.as_str()) {
                strip_outside(field, kept);
            }
            !field.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| strip_outside(item, kept)),
        _ => {}
    }
}

/// Leaves out each null that the server has just refused, and returns whether there was one. `write` names
/// the write in the key's memory, which spares it the refusal next time.
///
/// A map whose last key an apply removes also turns into null. Leaving the map out works, but only the
/// refusal tells such a map from a `{}` that has a meaning, such as `emptyDir`.
pub(crate) fn drop_refused(
    body: &mut Value,
    error: &Error,
    memory: &WriteMemory,
    write: u64,
) -> bool {
    let is_status = body.get("spec").is_none();
    let is_refused = |path: &str| {
        // Kubernetes 1.30 names a field of the status without `status.` in front, and the status itself `<nil>`.
        let names = [
            Some(path),
            path.strip_prefix("status.").filter(|_| is_status),
            (is_status && path == "status").then_some("<nil>"),
        ];
        error
            .field_errors()
            .iter()
            .any(|it| it.is_about_null() && names.contains(&Some(it.field())))
    };
    drop_where(body, &mut String::new(), &|path, value| {
        if value.is_null() && is_refused(path) {
            memory.settle(digest((write, "null", path)), 1);
            return true;
        }
        value.as_object().is_some_and(Map::is_empty) && is_refused(path)
    })
}

/// Leaves out the nulls that the server refused in the key's last run.
pub(crate) fn drop_refused_before(body: &mut Value, memory: &WriteMemory, write: u64) {
    drop_where(body, &mut String::new(), &|path, value| {
        value.is_null() && memory.is_settled(digest((write, "null", path)), 1)
    });
}

/// Paths are written as the server's validation writes them.
fn drop_where(
    value: &mut Value,
    path: &mut String,
    unwanted: &impl Fn(&str, &Value) -> bool,
) -> bool {
    let (mut dropped, length) = (false, path.len());
    match value {
        Value::Object(fields) => fields.retain(|key, field| {
            path.truncate(length);
            path.extend([if length == 0 { "" } else { "." }, key]);
            let drop = unwanted(path, field);
            dropped |= drop || drop_where(field, path, unwanted);
            !drop
        }),
        Value::Array(items) => {
            for (position, item) in items.iter_mut().enumerate() {
                path.truncate(length);
                path.push_str(&format!("[{position}]"));
                dropped |= drop_where(item, path, unwanted);
            }
        }
        _ => {}
    }
    dropped
}
