//! The types of objects, as far as decoding, merging and patching need them.

pub(crate) mod builtin;
pub(crate) mod decode;

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

pub(crate) enum Type {
    /// Any JSON. Its maps merge by key, and its lists are atomic.
    Any,
    Scalar(Scalar),
    Object(Object),
    List(List),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scalar {
    String,
    Bool,
    Int32,
    Int64,
    Number,
    Bytes,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
}

/// A struct, a map, or both.
#[derive(Clone, Default)]
pub(crate) struct Object {
    /// The name of a built-in struct, such as `core.PodSpec`.
    pub name: &'static str,
    pub fields: BTreeMap<String, Field>,
    /// The type of the keys that are not fields.
    pub rest: Option<Arc<Type>>,
    pub is_atomic: bool,
}

pub(crate) struct List {
    pub item: Arc<Type>,
    pub kind: ListKind,
}

pub(crate) enum ListKind {
    Atomic,
    Set,
    Map(Vec<String>),
}

#[derive(Clone)]
pub(crate) struct Field {
    pub ty: Arc<Type>,
    pub is_pointer: bool,
    pub omit_empty: bool,
    pub omit_zero: bool,
    /// The value that the field has as a list's key when it is absent.
    pub default: Option<Value>,
    /// How a strategic merge patch treats it.
    pub patch_strategy: &'static str,
    pub merge_key: Option<&'static str>,
}

impl Field {
    pub fn new(ty: Arc<Type>) -> Self {
        Self {
            ty,
            is_pointer: false,
            omit_empty: false,
            omit_zero: false,
            default: None,
            patch_strategy: "",
            merge_key: None,
        }
    }
}

impl Type {
    pub fn field(&self, name: &str) -> Option<&Field> {
        match self {
            Type::Object(object) => object.fields.get(name),
            _ => None,
        }
    }

    /// The type of a field or of a map's value. `None` if the key is not allowed.
    pub fn child(&self, key: &str) -> Option<&Type> {
        match self {
            Type::Object(object) => object
                .fields
                .get(key)
                .map(|it| &*it.ty)
                .or(object.rest.as_deref()),
            Type::Any => Some(self),
            _ => None,
        }
    }

    pub fn item(&self) -> &Type {
        match self {
            Type::List(list) => &list.item,
            _ => &Type::Any,
        }
    }
}
