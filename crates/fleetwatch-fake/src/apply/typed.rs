//! A value seen through its type: its paths, and whether it fits.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::field_set::{FieldSet, show};
use crate::{
    json::{Json, quote, type_name},
    schema::{List, ListKind, Scalar, Type},
};

/// How a value is divided among managers.
#[derive(Clone, Copy)]
pub(super) enum Shape<'a> {
    Whole,
    Map,
    List(&'a List),
}

pub(super) fn shape<'a>(ty: &'a Type, value: &Value) -> Shape<'a> {
    match ty {
        Type::Object(object) if !object.is_atomic => Shape::Map,
        Type::Any if value.is_object() => Shape::Map,
        Type::List(list) if !matches!(list.kind, ListKind::Atomic) => Shape::List(list),
        _ => Shape::Whole,
    }
}

pub(super) fn child<'a>(ty: &'a Type, key: &str) -> &'a Type {
    ty.child(key).unwrap_or(&Type::Any)
}

pub(super) fn field_element(name: &str) -> String {
    ["f:", name].concat()
}

fn keys_of(list: &List, keys: &[String], item: &Value) -> Map<String, Value> {
    let value_of = |key: &str| {
        item.get(key)
            .or_else(|| list.item.field(key)?.default.as_ref())
    };
    keys.iter()
        .filter_map(|key| Some((key.clone(), value_of(key)?.clone())))
        .collect()
}

/// The path element of a list's item.
pub(super) fn item_element(list: &List, item: &Value) -> String {
    match &list.kind {
        ListKind::Map(keys) => format!("k:{}", Value::Object(keys_of(list, keys, item))),
        _ => format!("v:{item}"),
    }
}

/// The items of a list by their path elements. An update may have stored several under one.
pub(super) fn grouped<'a>(list: &List, value: &'a Value) -> BTreeMap<String, Vec<&'a Value>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for item in value.items() {
        groups
            .entry(item_element(list, item))
            .or_default()
            .push(item);
    }
    groups
}

/// The paths that a manager owns by applying this value.
pub(super) fn fields_of(ty: &Type, value: &Value) -> FieldSet {
    let mut set = FieldSet::default();
    match shape(ty, value) {
        Shape::Whole => set.is_member = true,
        Shape::Map => {
            for (key, entry) in value.entries() {
                let mut below = fields_of(child(ty, key), entry);
                let is_empty = entry.is_null() || entry.as_object().is_some_and(Map::is_empty);
                below.is_member |= is_empty || ty.field(key).is_none();
                set.attach(|| field_element(key), below);
            }
        }
        Shape::List(list) => {
            for (element, items) in grouped(list, value) {
                let mut below = match items.as_slice() {
                    [only] => fields_of(&list.item, only),
                    _ => FieldSet::default(),
                };
                below.is_member = true;
                set.attach(|| element, below);
            }
        }
    }
    set
}

/// Makes a member of every struct field that has members below it.
pub(super) fn with_parents(ty: &Type, mut set: FieldSet) -> FieldSet {
    for (element, below) in &mut set.children {
        let name = element.strip_prefix("f:");
        let child_type = name.map_or(ty.item(), |name| child(ty, name));
        *below = with_parents(child_type, std::mem::take(below));
        below.is_member |= name.is_some_and(|name| ty.field(name).is_some());
    }
    set
}

/// Says where the value does not fit the type.
pub(super) fn check(ty: &Type, value: &Value, allow_duplicates: bool) -> Result<(), String> {
    match problems(ty, value, allow_duplicates).as_slice() {
        [] => Ok(()),
        [only] => Err(only.clone()),
        several => Err(format!("errors:\n  {}", several.join("\n  "))),
    }
}

fn problems(ty: &Type, value: &Value, allow_duplicates: bool) -> Vec<String> {
    let expected = |what: &str| vec![format!(": expected {what}, got {}", type_name(value))];
    let mut found = Vec::new();
    match (ty, value) {
        (Type::Any | Type::Scalar(Scalar::Quantity | Scalar::IntOrString), _)
        | (_, Value::Null)
        | (Type::Scalar(Scalar::Bool), Value::Bool(_))
        | (Type::Scalar(Scalar::Int32 | Scalar::Int64 | Scalar::Number), Value::Number(_))
        | (Type::Scalar(Scalar::String | Scalar::Bytes), Value::String(_))
        | (
            Type::Scalar(Scalar::Time | Scalar::MicroTime),
            Value::String(_) | Value::Number(_) | Value::Bool(_),
        ) => {}
        (Type::Scalar(Scalar::Bool), _) => return expected("boolean"),
        (Type::Scalar(Scalar::Int32 | Scalar::Int64 | Scalar::Number), _) => {
            return expected("numeric (int or float)");
        }
        (Type::Scalar(_), _) => return expected("string"),
        (Type::Object(_), Value::Object(map)) => {
            for (key, entry) in map {
                let below = match ty.child(key) {
                    Some(ty) => problems(ty, entry, allow_duplicates),
                    None => vec![": field not declared in schema".into()],
                };
                found.extend(below.iter().map(|problem| format!(".{key}{problem}")));
            }
        }
        (Type::Object(_), _) => return expected("map"),
        (Type::List(list), Value::Array(items)) => {
            let mut seen = std::collections::BTreeSet::new();
            for (index, item) in items.iter().enumerate() {
                let mut element = format!("{index}");
                if !matches!(list.kind, ListKind::Atomic) {
                    if let Some(why) = why_without_element(list, item) {
                        found.push(format!(": element {index}: associative list {why}"));
                        break;
                    }
                    element = item_element(list, item);
                    if !allow_duplicates && !seen.insert(element.clone()) {
                        found.push(format!(": duplicate entries for key {}", show(&element)));
                    }
                }
                let below = problems(&list.item, item, allow_duplicates);
                found.extend(below.iter().map(|problem| show(&element) + problem));
            }
        }
        (Type::List(_), _) => return expected("list"),
    }
    found
}

fn why_without_element(list: &List, item: &Value) -> Option<String> {
    Some(match (&list.kind, item) {
        (ListKind::Map(_), Value::Null) => "with keys may not have a null element".into(),
        (ListKind::Map(keys), Value::Object(_)) if keys_of(list, keys, item).is_empty() => {
            let keys: Vec<_> = keys.iter().map(|key| quote(key)).collect();
            format!(
                "with keys has an element that omits all key fields [{}] (and doesn't have default values for any key fields)",
                keys.join(" ")
            )
        }
        (ListKind::Map(_), Value::Object(_)) => return None,
        (ListKind::Map(_), _) => "with keys may not have non-map elements".into(),
        (_, Value::Null) => "without keys has an element that's an explicit null".into(),
        (_, Value::Object(_)) => "without keys has an element that's a map type".into(),
        _ => return None,
    })
}
