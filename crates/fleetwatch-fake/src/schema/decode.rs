//! Gives JSON the form that it has after Go has read it into a struct and written it again.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value};

use super::{Field, Object, Scalar, Type};
use crate::{
    clock,
    json::{Json, quote, type_name},
    quantity::Quantity,
};

/// Decodes in place. Returns the paths of the unknown fields, which it drops.
pub(crate) fn decode(ty: &Type, value: &mut Value) -> Result<Vec<String>, String> {
    let mut unknown = Vec::new();
    match visit(ty, value, &mut unknown) {
        Ok(()) => Ok(unknown
            .iter()
            .map(|path| path.trim_start_matches('.').to_owned())
            .collect()),
        Err(Problem::Other(message)) => Err(message),
        Err(Problem::Mismatch {
            found,
            wanted,
            owner: None,
            ..
        }) => Err(format!(
            "json: cannot unmarshal {found} into Go value of type {wanted}"
        )),
        Err(Problem::Mismatch {
            found,
            wanted,
            owner: Some(owner),
            path,
        }) => {
            let owner = owner.rsplit('.').next().unwrap_or_default();
            Err(format!(
                "json: cannot unmarshal {found} into Go struct field {owner}{path} of type {wanted}"
            ))
        }
    }
}

/// The value of a type that nothing has set.
pub(crate) fn zero(ty: &Type) -> Value {
    let mut value = Value::Null;
    // Null is valid for every type.
    drop(visit(ty, &mut value, &mut Vec::new()));
    value
}

enum Problem {
    Mismatch {
        found: String,
        wanted: String,
        owner: Option<&'static str>,
        path: String,
    },
    Other(String),
}

fn mismatch(ty: &Type, value: &Value) -> Problem {
    let found = match (ty, value) {
        (
            Type::Scalar(Scalar::Int32 | Scalar::Int64 | Scalar::IntOrString),
            Value::Number(number),
        ) => format!("number {number}"),
        _ => type_name(value).to_owned(),
    };
    Problem::Mismatch {
        found,
        wanted: go_name(ty),
        owner: None,
        path: String::new(),
    }
}

fn go_name(ty: &Type) -> String {
    match ty {
        Type::Scalar(Scalar::Bool) => "bool".into(),
        Type::Scalar(Scalar::Int32 | Scalar::IntOrString) => "int32".into(),
        Type::Scalar(Scalar::Int64) => "int64".into(),
        Type::Scalar(Scalar::Bytes) => "[]uint8".into(),
        Type::Scalar(_) | Type::Any => "string".into(),
        Type::List(list) => format!("[]{}", go_name(&list.item)),
        Type::Object(Object {
            rest: Some(rest), ..
        }) => format!("map[string]{}", go_name(rest)),
        Type::Object(object) => {
            format!("v1.{}", object.name.rsplit('.').next().unwrap_or_default())
        }
    }
}

/// Visits a child, and puts `step` before the paths of the unknown fields in it.
fn visit_child(
    ty: &Type,
    value: &mut Value,
    unknown: &mut Vec<String>,
    step: impl Fn() -> String,
) -> Result<(), Problem> {
    let known = unknown.len();
    visit(ty, value, unknown)?;
    for path in &mut unknown[known..] {
        path.insert_str(0, &step());
    }
    Ok(())
}

fn visit(ty: &Type, value: &mut Value, unknown: &mut Vec<String>) -> Result<(), Problem> {
    match (ty, &mut *value) {
        (Type::Any, _)
        | (Type::List(_) | Type::Object(Object { rest: Some(_), .. }), Value::Null) => {}
        (Type::Scalar(scalar), _) => visit_scalar(ty, *scalar, value)?,
        (Type::List(list), Value::Array(items)) => {
            for (index, item) in items.iter_mut().enumerate() {
                visit_child(&list.item, item, unknown, || format!("[{index}]"))?;
            }
        }
        (
            Type::Object(Object {
                rest: Some(rest), ..
            }),
            Value::Object(map),
        ) => {
            for (key, entry) in map {
                visit_child(rest, entry, unknown, || format!(".{key}"))?;
            }
        }
        (Type::Object(object), Value::Object(map)) => visit_struct(object, map, unknown)?,
        (Type::Object(object), Value::Null) => {
            let mut map = Map::new();
            visit_struct(object, &mut map, unknown)?;
            *value = Value::Object(map);
        }
        _ => return Err(mismatch(ty, value)),
    }
    Ok(())
}

fn visit_struct(
    object: &Object,
    map: &mut Map<String, Value>,
    unknown: &mut Vec<String>,
) -> Result<(), Problem> {
    let mut failure = None;
    map.retain(|key, value| {
        let Some(field) = object.fields.get(key) else {
            unknown.push(format!(".{key}"));
            return false;
        };
        if !(field.is_pointer && value.is_null())
            && let Err(mut problem) = visit_child(&field.ty, value, unknown, || format!(".{key}"))
        {
            if let Problem::Mismatch { owner, path, .. } = &mut problem {
                owner.get_or_insert(object.name);
                path.insert_str(0, &format!(".{key}"));
            }
            failure.get_or_insert(problem);
        }
        !is_omitted(field, value)
    });
    for (key, field) in &object.fields {
        if is_always_written(field) && !map.contains_key(key) {
            let value = if field.is_pointer {
                Value::Null
            } else {
                zero(&field.ty)
            };
            map.insert(key.clone(), value);
        }
    }
    failure.map_or(Ok(()), Err)
}

/// Go's `omitempty` keeps a struct, and so the types that are structs there.
fn is_always_written(field: &Field) -> bool {
    if !field.omit_empty {
        return true;
    }
    !field.is_pointer
        && !field.omit_zero
        && matches!(
            &*field.ty,
            Type::Object(Object { rest: None, .. })
                | Type::Scalar(
                    Scalar::Time | Scalar::MicroTime | Scalar::Quantity | Scalar::IntOrString
                )
        )
}

fn is_omitted(field: &Field, value: &Value) -> bool {
    if field.is_pointer {
        return field.omit_empty && value.is_null();
    }
    let is_zero =
        value.is_blank() || matches!(value, Value::Bool(false)) || value.as_i64() == Some(0);
    is_zero && !is_always_written(field)
}

fn visit_scalar(ty: &Type, scalar: Scalar, value: &mut Value) -> Result<(), Problem> {
    let fits_32 =
        |number: &serde_json::Number| number.as_i64().is_some_and(|it| i32::try_from(it).is_ok());
    *value = match (scalar, &*value) {
        (Scalar::String | Scalar::IntOrString, Value::String(_))
        | (Scalar::Bool, Value::Bool(_))
        | (Scalar::Number, Value::Number(_))
        | (Scalar::Time | Scalar::MicroTime, Value::Null) => return Ok(()),
        (Scalar::Int32 | Scalar::IntOrString, Value::Number(number)) if fits_32(number) => {
            return Ok(());
        }
        (Scalar::Int64, Value::Number(number)) if number.is_i64() => return Ok(()),
        (Scalar::String | Scalar::Bytes, Value::Null) => "".into(),
        (Scalar::Bool, Value::Null) => false.into(),
        (Scalar::Quantity, Value::Null) => "0".into(),
        (_, Value::Null) => 0.into(),
        (Scalar::Bytes, Value::String(text)) => STANDARD.encode(bytes(text)?).into(),
        (Scalar::Time | Scalar::MicroTime, Value::String(text)) => {
            time(text, scalar == Scalar::MicroTime)?
        }
        (Scalar::Quantity, written) => {
            let text = written
                .as_str()
                .map_or_else(|| written.to_string(), |it| it.trim().to_owned());
            let quantity = Quantity::parse(&text).map_err(|why| Problem::Other(why.into()))?;
            quantity.to_string().into()
        }
        _ => return Err(mismatch(ty, value)),
    };
    Ok(())
}

fn bytes(text: &str) -> Result<Vec<u8>, Problem> {
    use base64::{DecodeError::*, alphabet, engine::*};
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
    );
    LENIENT
        .decode(text.replace(['\r', '\n'], ""))
        .map_err(|error| {
            let offset = match error {
                InvalidByte(offset, _) | InvalidLastSymbol(offset, _) => offset,
                InvalidLength(_) | InvalidPadding => text.len() / 4 * 4,
            };
            Problem::Other(format!("illegal base64 data at input byte {offset}"))
        })
}

fn time(text: &str, is_micro: bool) -> Result<Value, Problem> {
    let fraction = text
        .split_once('.')
        .map(|(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
    let Some(time) = clock::parse(text).filter(|_| !is_micro || fraction == Some(6)) else {
        let layout = if is_micro {
            "2006-01-02T15:04:05.000000Z07:00"
        } else {
            "2006-01-02T15:04:05Z07:00"
        };
        return Err(Problem::Other(format!(
            "parsing time {} as {}: cannot parse it",
            quote(text),
            quote(layout)
        )));
    };
    Ok(match is_micro {
        _ if text.starts_with("0001-01-01T00:00:00") => Value::Null,
        true => format!("{time:.6}").into(),
        false => format!("{time:.0}").into(),
    })
}
