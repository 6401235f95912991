//! Strategic merge patches: lists merge by the keys in the types, and directives start with `$`.

use serde_json::{Map, Value};

use crate::{
    json::{Json, quote},
    schema::{Field, Type},
    status::{Result, Status},
};

const DIRECTIVE: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const ORDER: &str = "$setElementOrder/";
const DELETE_VALUES: &str = "$deleteFromPrimitiveList/";

pub(super) fn merge_map(
    ty: &Type,
    mut object: Value,
    mut patch: Map<String, Value>,
) -> Result<Value> {
    if let Some(directive) = patch.remove(DIRECTIVE) {
        return match directive.text() {
            "replace" => Ok(patch.into()),
            "delete" => Ok(Map::new().into()),
            _ => Err(unknown_directive(&directive)),
        };
    }
    if let Some(retained) = patch.remove(RETAIN_KEYS) {
        let is_listed = |(key, value): (&String, &Value)| {
            value.is_null() || key.starts_with('$') || retained.has(key)
        };
        if !retained.is_array() || !patch.iter().all(is_listed) {
            return Err(Status::bad_request("invalid patch format of retainKeys"));
        }
        if let Some(map) = object.as_object_mut() {
            map.retain(|key, _| retained.has(key));
        }
    }
    let ordered: Vec<_> = patch
        .keys()
        .filter_map(|key| key.strip_prefix(ORDER))
        .map(String::from)
        .collect();
    for key in ordered {
        let order = patch.remove(&format!("{ORDER}{key}")).unwrap_or_default();
        merge_in_order(ty, &mut object, &key, patch.remove(&key), &order)?;
    }
    // Deletions come last, so that they also count for what the patch adds.
    let (deletions, changes): (Vec<_>, Vec<_>) = patch
        .into_iter()
        .partition(|(key, _)| key.starts_with(DELETE_VALUES));
    for (key, change) in changes {
        let merged = match (object.unset(&key), change) {
            (_, Value::Null) => continue,
            (old @ Value::Object(_), Value::Object(change)) => match field_of(ty, &key)? {
                Some(field) if field.patch_strategy == "replace" => change.into(),
                _ => merge_map(ty.child(&key).unwrap_or(&Type::Any), old, change)?,
            },
            (Value::Array(old), Value::Array(change)) => match field_of(ty, &key)? {
                Some(field) if merges(field) => merge_list(field, old, change)?.into(),
                _ => change.into(),
            },
            (_, change) => without_directives(change).unwrap_or_default(),
        };
        object.set(&key, merged);
    }
    for (key, values) in deletions {
        if let Some(Value::Array(items)) = object.get_mut(&key[DELETE_VALUES.len()..]) {
            check_alike(items, values.items())?;
            items.retain(|item| !values.items().contains(item));
        }
    }
    Ok(object)
}

fn unknown_directive(directive: &Value) -> Status {
    Status::unclassified(format!("unknown patch type: {} in map", directive.text()))
}

fn field_of<'a>(ty: &'a Type, key: &str) -> Result<Option<&'a Field>> {
    match ty.child(key) {
        Some(_) => Ok(ty.field(key)),
        None => Err(Status::unclassified(format!(
            "unable to find api field in struct for the json field {}",
            quote(key)
        ))),
    }
}

fn merges(field: &Field) -> bool {
    field.patch_strategy.split(',').any(|it| it == "merge")
}

/// What a patch leaves where there is nothing to merge it with.
fn without_directives(value: Value) -> Option<Value> {
    Some(match value {
        Value::Object(map) if map.contains_key(DIRECTIVE) => return None,
        Value::Object(map) => {
            let set = map.into_iter().filter(|(_, value)| !value.is_null());
            Value::Object(
                set.filter_map(|(key, value)| Some((key, without_directives(value)?)))
                    .collect(),
            )
        }
        Value::Array(items) => items.into_iter().filter_map(without_directives).collect(),
        scalar => scalar,
    })
}

/// What tells an item from the others.
fn identity<'a>(field: &Field, item: &'a Value) -> Result<&'a Value> {
    let Some(key) = field.merge_key else {
        return Ok(item);
    };
    item.get(key).ok_or_else(|| {
        let pairs: Vec<_> = item
            .entries()
            .map(|(key, value)| format!("{key}:{value}"))
            .collect();
        Status::unclassified(format!(
            "map: map[{}] does not contain declared merge key: {key}",
            pairs.join(" ")
        ))
    })
}

fn position(field: &Field, items: &[Value], item: &Value) -> Option<usize> {
    let wanted = identity(field, item).ok()?;
    items
        .iter()
        .position(|other| identity(field, other).is_ok_and(|other| other == wanted))
}

fn check_alike(old: &[Value], patch: &[Value]) -> Result<()> {
    let mut all = old.iter().chain(patch).map(std::mem::discriminant);
    if all
        .next()
        .is_some_and(|first| all.any(|other| other != first))
    {
        return Err(Status::unclassified("list element types are not identical"));
    }
    Ok(())
}

fn merge_list(field: &Field, mut old: Vec<Value>, patch: Vec<Value>) -> Result<Vec<Value>> {
    check_alike(&old, &patch)?;
    let (directives, patch): (Vec<_>, Vec<_>) = patch
        .into_iter()
        .partition(|item| item.get(DIRECTIVE).is_some());
    for item in &directives {
        match item[DIRECTIVE].text() {
            "delete" => {
                let doomed = identity(field, item)?;
                old.retain(|other| !identity(field, other).is_ok_and(|other| other == doomed));
            }
            "replace" => {}
            "merge" => {
                return Err(Status::unclassified(
                    "merging lists cannot yet be specified in the patch",
                ));
            }
            _ => return Err(unknown_directive(&item[DIRECTIVE])),
        }
    }
    if directives.iter().any(|item| item[DIRECTIVE] == "replace") {
        return Ok(patch);
    }
    let mut merged = Vec::new();
    for item in &old {
        if field.merge_key.is_some() || !merged.contains(item) {
            merged.push(item.clone());
        }
    }
    for item in &patch {
        identity(field, item)?;
        match (position(field, &merged, item), item) {
            (Some(index), Value::Object(change)) => {
                merged[index] = merge_map(field.ty.item(), merged[index].take(), change.clone())?
            }
            (Some(_), _) => {}
            (None, _) => merged.push(item.clone()),
        }
    }
    arrange(field, merged, &patch, &old)
}

/// The items in `order` follow it. Each of the others goes before the first of those that it preceded in `old`.
fn arrange(
    field: &Field,
    merged: Vec<Value>,
    order: &[Value],
    old: &[Value],
) -> Result<Vec<Value>> {
    for item in &merged {
        identity(field, item)?;
    }
    let (mut ordered, mut others): (Vec<_>, Vec<_>) = merged
        .into_iter()
        .partition(|item| position(field, order, item).is_some());
    ordered.sort_by_key(|item| position(field, order, item));
    others.sort_by_key(|item| position(field, old, item).unwrap_or(usize::MAX));
    let (mut others, mut arranged) = (others.into_iter().peekable(), Vec::new());
    for item in ordered {
        let place = position(field, old, &item);
        let precedes = |other: &Value| {
            position(field, old, other)
                .zip(place)
                .is_some_and(|(other, place)| other < place)
        };
        arranged.extend(std::iter::from_fn(|| others.next_if(precedes)));
        arranged.push(item);
    }
    arranged.extend(others);
    Ok(arranged)
}

fn merge_in_order(
    ty: &Type,
    object: &mut Value,
    key: &str,
    change: Option<Value>,
    order: &Value,
) -> Result<()> {
    let old = object.get(key).cloned();
    if !order.is_array()
        || [&old, &change]
            .into_iter()
            .flatten()
            .any(|list| !list.is_array())
    {
        return Err(Status::bad_request(
            "invalid patch format of setElementOrder",
        ));
    }
    let Some(field) = field_of(ty, key)? else {
        return Ok(());
    };
    let changed = change
        .iter()
        .flat_map(Json::items)
        .filter(|item| item.get(DIRECTIVE).is_none());
    let mut rest = order.items();
    for item in changed.filter(|_| !order.is_blank()) {
        let index = position(field, rest, item).ok_or_else(|| {
            Status::unclassified("The order in patch list doesn't match setElementOrder list")
        })?;
        rest = &rest[index + 1..];
    }
    let has_changes = change.as_ref().is_some_and(|it| !it.is_blank());
    let merged = match (&old, change) {
        (None, None) => return Ok(()),
        (Some(old), None) => old.items().to_vec(),
        (Some(old), Some(Value::Array(change))) if merges(field) => {
            merge_list(field, old.items().to_vec(), change)?
        }
        (_, Some(change)) => without_directives(change)
            .unwrap_or_default()
            .items()
            .to_vec(),
    };
    let old = old.unwrap_or_default();
    if merged.is_empty() && old.is_blank() && !has_changes {
        return Err(Status::unclassified(
            "no elements in any of the given slices",
        ));
    }
    object.set(key, arrange(field, merged, order.items(), old.items())?);
    Ok(())
}
