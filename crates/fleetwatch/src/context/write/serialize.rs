//! Turning a caller's value into JSON. A struct's field that is `None` is left out, and a null stays a null.
//!
//! `serde_json` writes null for both, and a write has to tell "not mine to set" from "store null" (G11).

use serde::{
    Serialize, Serializer,
    ser::{
        SerializeMap, SerializeSeq, SerializeStruct, SerializeStructVariant, SerializeTuple,
        SerializeTupleStruct, SerializeTupleVariant,
    },
};
use serde_json::{Error as JsonError, Value};

use crate::{Cause, Error, Result};

pub(crate) fn to_json(value: &impl Serialize) -> Result<Value> {
    let convert = || {
        let mut json = serde_json::to_value(value)?;
        if has_null(&json) {
            value.serialize(OmitNone(&mut json))?;
        }
        Ok(json)
    };
    convert().map_err(|error: JsonError| {
        Error::caused_by(Cause::Invalid, "cannot serialise the body", error)
    })
}

fn has_null(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(has_null),
        Value::Array(items) => items.iter().any(has_null),
        other => other.is_null(),
    }
}

/// Walks a value beside its JSON. Serialising returns whether the value is `None`.
struct OmitNone<'a>(&'a mut Value);

/// The JSON of a struct, map or sequence whose parts are being walked.
struct Parts<'a> {
    json: Option<&'a mut Value>,
    /// Whether its keys are a struct's fields. In a map, `None` is a value that the caller put there.
    is_struct: bool,
    key: String,
    position: usize,
}

impl<'a> Parts<'a> {
    fn new(json: Option<&'a mut Value>, is_struct: bool) -> Result<Self, JsonError> {
        Ok(Self {
            json,
            is_struct,
            key: String::new(),
            position: 0,
        })
    }

    fn member<T: Serialize + ?Sized>(&mut self, key: &str, value: &T) -> Result<(), JsonError> {
        if let Some(Value::Object(fields)) = &mut self.json
            && let Some(json) = fields.get_mut(key)
            && value.serialize(OmitNone(json))?
            && self.is_struct
        {
            fields.remove(key);
        }
        Ok(())
    }

    fn item<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), JsonError> {
        if let Some(json) = self
            .json
            .as_mut()
            .and_then(|items| items.get_mut(self.position))
        {
            value.serialize(OmitNone(json))?;
        }
        self.position += 1;
        Ok(())
    }
}

macro_rules! scalars {
    ($($method:ident($($type:ty),*))*) => {$(
        fn $method(self, $(_: $type),*) -> Result<bool, JsonError> {
            Ok(false)
        }
    )*};
}

type Name = &'static str;

impl<'a> Serializer for OmitNone<'a> {
    type Ok = bool;
    type Error = JsonError;
    type SerializeSeq = Parts<'a>;
    type SerializeTuple = Parts<'a>;
    type SerializeTupleStruct = Parts<'a>;
    type SerializeTupleVariant = Parts<'a>;
    type SerializeMap = Parts<'a>;
    type SerializeStruct = Parts<'a>;
    type SerializeStructVariant = Parts<'a>;

    scalars! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_f32(f32) serialize_f64(f64)
        serialize_unit() serialize_unit_struct(Name) serialize_unit_variant(Name, u32, Name)
    }

    fn serialize_none(self) -> Result<bool, JsonError> {
        Ok(true)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<bool, JsonError> {
        value.serialize(self).map(|_| false)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: Name,
        value: &T,
    ) -> Result<bool, JsonError> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        variant: Name,
        value: &T,
    ) -> Result<bool, JsonError> {
        Parts::new(Some(self.0), false)?
            .member(variant, value)
            .map(|()| false)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Parts<'a>, JsonError> {
        Parts::new(Some(self.0), false)
    }

    fn serialize_tuple(self, _: usize) -> Result<Parts<'a>, JsonError> {
        Parts::new(Some(self.0), false)
    }

    fn serialize_tuple_struct(self, _: Name, _: usize) -> Result<Parts<'a>, JsonError> {
        Parts::new(Some(self.0), false)
    }

    fn serialize_tuple_variant(
        self,
        _: Name,
        _: u32,
        variant: Name,
        _: usize,
    ) -> Result<Parts<'a>, JsonError> {
        Parts::new(self.0.get_mut(variant), false)
    }

    /// A struct with a flattened field comes as a map of unknown length.
    fn serialize_map(self, length: Option<usize>) -> Result<Parts<'a>, JsonError> {
        Parts::new(Some(self.0), length.is_none())
    }

    fn serialize_struct(self, _: Name, _: usize) -> Result<Parts<'a>, JsonError> {
        Parts::new(Some(self.0), true)
    }

    fn serialize_struct_variant(
        self,
        _: Name,
        _: u32,
        variant: Name,
        _: usize,
    ) -> Result<Parts<'a>, JsonError> {
        Parts::new(self.0.get_mut(variant), true)
    }
}

macro_rules! parts {
    ($($trait:ident::$method:ident($($key:ident)?) => $walk:ident;)*) => {$(
        impl $trait for Parts<'_> {
            type Ok = bool;
            type Error = JsonError;

            fn $method<T: Serialize + ?Sized>(&mut self, $($key: Name,)? value: &T) -> Result<(), JsonError> {
                self.$walk($($key,)? value)
            }

            fn end(self) -> Result<bool, JsonError> {
                Ok(false)
            }
        }
    )*};
}

parts! {
    SerializeSeq::serialize_element() => item;
    SerializeTuple::serialize_element() => item;
    SerializeTupleStruct::serialize_field() => item;
    SerializeTupleVariant::serialize_field() => item;
    SerializeStruct::serialize_field(key) => member;
    SerializeStructVariant::serialize_field(key) => member;
}

impl SerializeMap for Parts<'_> {
    type Ok = bool;
    type Error = JsonError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), JsonError> {
        self.key = match serde_json::to_value(key)? {
            Value::String(key) => key,
            number => number.to_string(),
        };
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), JsonError> {
        let key = std::mem::take(&mut self.key);
        self.member(&key, value)
    }

    fn end(self) -> Result<bool, JsonError> {
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;

    #[derive(Serialize)]
    struct Outer {
        unset: Option<u8>,
        null: Option<Value>,
        items: Vec<Inner>,
        map: BTreeMap<u8, Option<Inner>>,
        #[serde(flatten)]
        flat: Inner,
    }

    #[derive(Serialize)]
    struct Inner {
        inner: Option<u8>,
    }

    #[test]
    fn only_the_unset_fields_of_structs_are_left_out() {
        let inner = || Inner { inner: None };
        let map = BTreeMap::from([(1, None), (2, Some(inner()))]);
        let outer = Outer {
            unset: None,
            null: Some(Value::Null),
            items: vec![inner()],
            map,
            flat: inner(),
        };
        assert_eq!(
            to_json(&outer).unwrap(),
            json!({"null": null, "items": [{}], "map": {"1": null, "2": {}}})
        );
    }
}
