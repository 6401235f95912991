//! Merges an applied configuration into an object, and removes what its manager no longer applies.

use std::collections::{BTreeMap, VecDeque};

use serde_json::{Map, Value};

use super::{
    field_set::FieldSet,
    typed::{Shape, child, field_element, fields_of, item_element, shape, with_parents},
};
use crate::{
    json::Json,
    schema::{List, Type},
};

pub(super) fn merge(ty: &Type, live: &Value, applied: &Value) -> Value {
    if live.is_blank() {
        return applied.clone();
    }
    match shape(ty, if applied.is_null() { live } else { applied }) {
        Shape::Whole => applied.clone(),
        Shape::List(list) => merge_lists(list, live.items(), applied.items()).into(),
        Shape::Map => {
            let kept = live.entries().filter(|(key, _)| applied.get(key).is_none());
            let kept = kept.map(|(key, value)| (key.clone(), value.clone()));
            let merged = applied
                .entries()
                .map(|(key, value)| (key.clone(), merge(child(ty, key), &live[key], value)));
            Value::Object(kept.chain(merged).collect())
        }
    }
}

/// The applied items come in their own order. The others keep their places among the live ones, as far
/// as that order allows.
fn merge_lists(list: &List, live: &[Value], applied: &[Value]) -> Vec<Value> {
    let keyed = |item| (item_element(list, item), item);
    let mut live: VecDeque<_> = live.iter().map(keyed).collect();
    let applied: Vec<_> = applied.iter().map(keyed).collect();
    let mut bases = BTreeMap::new();
    for (element, item) in &live {
        // Duplicates are replaced as a whole.
        bases
            .entry(element.clone())
            .and_modify(|base| *base = &Value::Null)
            .or_insert(*item);
    }
    let places: BTreeMap<_, _> = applied
        .iter()
        .enumerate()
        .map(|(place, (element, _))| (element, place))
        .collect();
    let mut merged = Vec::new();
    for (place, (element, item)) in applied.iter().enumerate() {
        let next_shared = applied[place..]
            .iter()
            .map(|it| &it.0)
            .find(|it| bases.contains_key(*it));
        while let Some((first, kept)) = live.front() {
            let is_done = places.get(first).map(|other| *other < place);
            if is_done.is_none() {
                merged.push((*kept).clone());
            } else if first == element || next_shared.is_none() && is_done == Some(true) {
                live.pop_front();
                break;
            } else if next_shared.is_none_or(|next| next == first) {
                break;
            }
            live.pop_front();
        }
        let base = bases.get(element).copied().unwrap_or(&Value::Null);
        merged.push(merge(&list.item, base, item));
    }
    let rest = live
        .into_iter()
        .filter(|(element, _)| !places.contains_key(element));
    merged.extend(rest.map(|(_, item)| item.clone()));
    merged
}

/// Removes the paths that were last applied and that nobody owns now.
pub(super) fn prune(ty: &Type, merged: Value, last: FieldSet, owned: FieldSet) -> Value {
    let last = with_parents(ty, last);
    let paths = |value: &Value| with_parents(ty, fields_of(ty, value));
    let all = paths(&merged);
    let mut unowned = all.clone();
    unowned.subtract(&paths(&without(ty, &merged, &last)));
    unowned.subtract(&with_parents(ty, owned));
    if unowned.is_empty() {
        return merged;
    }
    // That would also remove what was never applied, such as defaults beside an applied field.
    let mut gone = all;
    gone.subtract(&paths(&without(ty, &merged, &unowned)));
    without(ty, &merged, &gone.intersection(&last))
}

/// A map or list that loses all its entries becomes null.
fn without(ty: &Type, value: &Value, paths: &FieldSet) -> Value {
    let keep = |element: String, ty: &Type, value: &Value| match paths.children.get(&element) {
        None => Some(value.clone()),
        Some(below) if below.is_member => None,
        Some(below) => Some(without(ty, value, below)),
    };
    let rest: Value = match shape(ty, value) {
        Shape::Whole => return value.clone(),
        Shape::List(list) => {
            let items = value.items().iter();
            items
                .filter_map(|item| keep(item_element(list, item), &list.item, item))
                .collect()
        }
        Shape::Map => {
            let entries = value.entries();
            let kept = entries.filter_map(|(key, entry)| {
                Some((
                    key.clone(),
                    keep(field_element(key), child(ty, key), entry)?,
                ))
            });
            kept.collect::<Map<_, _>>().into()
        }
    };
    if rest.is_blank() { Value::Null } else { rest }
}
