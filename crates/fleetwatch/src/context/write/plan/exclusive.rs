//! Removing what others have added to a top-level field, which an apply alone would leave.

use serde_json::Value;

use super::merge::field_of;

/// The merge patch that turns the live values of `fields` into those of `body`.
pub(crate) fn replacing(live: &[u8], body: &Value, fields: &[String]) -> Value {
    fields
        .iter()
        .map(|field| {
            (
                field.clone(),
                replace(&field_of(live, &[field]), &body[field]),
            )
        })
        .collect()
}

fn replace(live: &Value, wanted: &Value) -> Value {
    let (Some(present), Some(kept)) = (live.as_object(), wanted.as_object()) else {
        return wanted.clone();
    };
    present
        .keys()
        .chain(kept.keys())
        .map(|key| (key.clone(), replace(&live[key], &wanted[key])))
        .collect()
}
