//! The built-in types, read once from the generated table.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use serde_json::Value;

use super::{Field, List, ListKind, Object, Scalar, Type};

type Types = BTreeMap<&'static str, Arc<Type>>;

static TYPES: LazyLock<Types> = LazyLock::new(|| parse(include_str!("builtin.txt")));

/// A struct by its name in the table, such as `apps.Deployment`.
pub(crate) fn named(name: &str) -> Arc<Type> {
    type_of(name, &TYPES)
}

fn parse(table: &'static str) -> Types {
    let mut types = Types::new();
    let mut lines = table
        .lines()
        .filter(|line| !line.starts_with('#'))
        .peekable();
    while let Some(header) = lines.next() {
        let (name, relationship) = header.split_once(' ').unwrap_or((header, ""));
        let is_atomic = relationship == "atomic";
        let mut object = Object {
            name,
            is_atomic,
            ..Object::default()
        };
        while let Some(line) = lines.next_if(|line| line.starts_with(' ')) {
            if let [key, ty, flags @ ..] =
                line.split_ascii_whitespace().collect::<Vec<_>>().as_slice()
            {
                object
                    .fields
                    .insert((*key).to_owned(), field(ty, flags, &types));
            }
        }
        types.insert(name, Arc::new(Type::Object(object)));
    }
    types
}

fn field(ty: &str, flags: &[&'static str], types: &Types) -> Field {
    let flag = |name: &str| flags.iter().find_map(|flag| flag.strip_prefix(name));
    let (patch_strategy, merge_key) = (flag("patch=").unwrap_or_default(), flag("mergekey="));
    let mut ty = type_of(ty, types);
    match (&*ty, flag("map=")) {
        (Type::List(list), _) => {
            let kind = match (flag("list="), flag("keys=")) {
                (Some("set"), _) => ListKind::Set,
                (Some("map"), Some(keys)) => {
                    ListKind::Map(keys.split(',').map(String::from).collect())
                }
                _ => ListKind::Atomic,
            };
            let item = list.item.clone();
            ty = Arc::new(Type::List(List { item, kind }));
        }
        (Type::Object(object), Some(relationship)) => {
            let is_atomic = relationship == "atomic";
            ty = Arc::new(Type::Object(Object {
                is_atomic,
                ..object.clone()
            }));
        }
        _ => {}
    }
    let (is_pointer, omit_empty) = (flags.contains(&"pointer"), flags.contains(&"omitempty"));
    let default = match (flag("default="), &*ty) {
        (Some(text), _) => Some(Value::from(text)),
        _ if is_pointer || omit_empty => None,
        (_, Type::Scalar(Scalar::String)) => Some("".into()),
        (_, Type::Scalar(Scalar::Int32 | Scalar::Int64)) => Some(0.into()),
        _ => None,
    };
    let omit_zero = flags.contains(&"omitzero");
    Field {
        ty,
        is_pointer,
        omit_empty,
        omit_zero,
        default,
        patch_strategy,
        merge_key,
    }
}

fn type_of(name: &str, types: &Types) -> Arc<Type> {
    if let Some(item) = name.strip_prefix("[]") {
        let (item, kind) = (type_of(item, types), ListKind::Atomic);
        return Arc::new(Type::List(List { item, kind }));
    }
    if let Some(value) = name.strip_prefix("{}") {
        let rest = Some(type_of(value, types));
        return Arc::new(Type::Object(Object {
            rest,
            ..Object::default()
        }));
    }
    let scalar = match name {
        "string" => Scalar::String,
        "bool" => Scalar::Bool,
        "int32" => Scalar::Int32,
        "int64" => Scalar::Int64,
        "bytes" => Scalar::Bytes,
        "time" => Scalar::Time,
        "microtime" => Scalar::MicroTime,
        "quantity" => Scalar::Quantity,
        "intorstring" => Scalar::IntOrString,
        _ => {
            return types
                .get(name)
                .cloned()
                .unwrap_or_else(|| Arc::new(Type::Any));
        }
    };
    Arc::new(Type::Scalar(scalar))
}
