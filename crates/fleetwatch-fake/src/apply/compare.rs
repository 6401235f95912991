//! The paths at which two values differ.

use serde_json::Value;

use super::{
    field_set::FieldSet,
    typed::{Shape, child, field_element, grouped, shape},
};
use crate::{
    json::{Json, normalize_numbers},
    schema::Type,
};

#[derive(Default)]
pub(super) struct Comparison {
    /// Added or modified.
    pub changed: FieldSet,
    pub removed: FieldSet,
}

impl Comparison {
    fn attach(&mut self, element: impl Fn() -> String, below: Comparison) {
        self.changed.attach(&element, below.changed);
        self.removed.attach(&element, below.removed);
    }
}

pub(super) fn compare(ty: &Type, old: Option<&Value>, new: Option<&Value>) -> Comparison {
    let mut found = Comparison::default();
    if old == new {
        return found;
    }
    found.changed.is_member = old.is_none();
    found.removed.is_member = new.is_none();
    let is_modified = old.is_some() && new.is_some();
    let (before, after) = (old.unwrap_or(&Value::Null), new.unwrap_or(&Value::Null));
    let are_empty = before.is_blank() && after.is_blank();
    // An untyped value can be a map on one side only.
    let is_replaced = matches!(ty, Type::Any) && before.is_object() != after.is_object();
    match shape(ty, if before.is_object() { before } else { after }) {
        Shape::Map if !are_empty => {
            let is_null = before.is_null() || after.is_null();
            found.changed.is_member |= is_modified && is_replaced && !is_null;
            for (key, entry) in before.entries() {
                found.attach(
                    || field_element(key),
                    compare(child(ty, key), Some(entry), after.get(key)),
                );
            }
            for (key, entry) in after.entries().filter(|(key, _)| before.get(key).is_none()) {
                found.attach(
                    || field_element(key),
                    compare(child(ty, key), None, Some(entry)),
                );
            }
        }
        Shape::List(list) if !are_empty => {
            let (before, mut after) = (grouped(list, before), grouped(list, after));
            for (element, items) in before {
                let below = compare_items(
                    &list.item,
                    &items,
                    &after.remove(&element).unwrap_or_default(),
                );
                found.attach(|| element.clone(), below);
            }
            for (element, items) in after {
                found.attach(|| element.clone(), compare_items(&list.item, &[], &items));
            }
        }
        _ => found.changed.is_member |= is_modified && normalized(before) != normalized(after),
    }
    found
}

/// Items that share a key count as one value without parts.
fn compare_items(ty: &Type, old: &[&Value], new: &[&Value]) -> Comparison {
    let whole = |is_member| {
        if is_member {
            FieldSet::member()
        } else {
            FieldSet::default()
        }
    };
    match (old.len() > 1, new.len() > 1) {
        (false, false) => compare(ty, old.first().copied(), new.first().copied()),
        (true, true) => Comparison {
            changed: whole(old != new),
            removed: whole(false),
        },
        (true, false) => Comparison {
            removed: whole(true),
            ..compare(ty, None, new.first().copied())
        },
        (false, true) => Comparison {
            changed: whole(true),
            ..compare(ty, old.first().copied(), None)
        },
    }
}

fn normalized(value: &Value) -> Value {
    let mut value = value.clone();
    normalize_numbers(&mut value);
    value
}
