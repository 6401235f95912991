//! Decoding a small view of a large object, by leaping over the members that it does not name.

use std::panic::catch_unwind;

use serde::{
    Deserializer,
    de::{DeserializeOwned, Error as _, IntoDeserializer, Visitor, value::MapDeserializer},
};
use serde_json::Error;
use smallvec::SmallVec;

use super::{Record, Spelling};
use crate::wire::json::{self, Member};

/// A struct with more fields is likely to read most of its input, which leaping would scan twice.
const MAX_FIELDS: usize = 4;
const MAX_LEVELS: u8 = 2;

impl Record {
    /// Like [`Self::decode_part`], except that only the structure of what `V` ignores is checked.
    pub fn decode_partly<V: DeserializeOwned>(&self, json: &[u8]) -> crate::Result<V> {
        let spelling = Spelling::of(&self.origin.kind);
        match catch_unwind(|| spelling.decode(PartialDecoder { json, level: 0 })) {
            Ok(Ok(value)) if self.labels().is_some() => Ok(value),
            _ => self.decode_part(json),
        }
    }
}

/// Exactly one JSON value.
struct PartialDecoder<'a> {
    json: &'a [u8],
    level: u8,
}

macro_rules! leave_to_serde_json {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'a>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Error> {
            let mut parser = serde_json::Deserializer::from_slice(self.json);
            let value = parser.$method($($argument,)* visitor)?;
            parser.end().map(|()| value)
        }
    )*};
}

impl<'a> Deserializer<'a> for PartialDecoder<'a> {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if fields.len() > MAX_FIELDS || self.level == MAX_LEVELS {
            let mut parser = serde_json::Deserializer::from_slice(self.json);
            let value = parser.deserialize_struct(name, fields, visitor)?;
            return parser.end().map(|()| value);
        }
        let mut members = SmallVec::<[(&str, PartialDecoder); 24]>::new();
        let mut plain_keys = true;
        json::each_member(
            self.json,
            |Member { key, value }| match std::str::from_utf8(key) {
                Ok(key) if !key.contains('\\') => members.push((
                    key,
                    PartialDecoder {
                        json: value,
                        level: self.level + 1,
                    },
                )),
                _ => plain_keys = false,
            },
        )
        .map_err(Error::custom)?;
        if !plain_keys {
            return Err(Error::custom("a key has an escape"));
        }
        MapDeserializer::new(members.into_iter()).deserialize_map(visitor)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.json == b"null" {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    leave_to_serde_json! {
        deserialize_any() deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_unit() deserialize_seq() deserialize_map() deserialize_identifier()
        deserialize_unit_struct(name: &'static str) deserialize_newtype_struct(name: &'static str)
        deserialize_tuple(length: usize) deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

impl<'a> IntoDeserializer<'a, Error> for PartialDecoder<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Deserialize;

    #[derive(Debug, Deserialize, PartialEq)]
    struct View {
        spec: Option<Spec>,
        #[serde(default)]
        status: BTreeMap<u8, Phase>,
    }

    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(deny_unknown_fields)]
    struct Spec {
        node: Option<String>,
        inner: Option<Box<Spec>>,
    }

    #[derive(Debug, Deserialize, PartialEq)]
    enum Phase {
        Up,
    }

    #[test]
    fn values_and_errors_are_those_of_serde_json() {
        let record =
            crate::object::fixtures::record("Pod", &serde_json::json!({"metadata": {"name": "a"}}));
        for json in [
            r#"{"other":{"spec":["}\""]},"spec":{"node":"a\n","inner":{"inner":{}}},"status":{"7":"Up"}}"#,
            r#" { "spec" : null } "#,
            r#"{"sp\u0065c":{"node":"a"}}"#,
            r#"{"spec":["a",null]}"#,
            r#"{"spec":{"node":1}}"#,
            r#"{"spec":{"unknown":1}}"#,
            r#"{"spec":null,"spec":null}"#,
            r#"{"spec":nul}"#,
            r#"{"spec":{}"#,
        ] {
            let text = |error: crate::Error| error.to_string();
            let json = json.as_bytes();
            assert_eq!(
                record.decode_partly::<View>(json).map_err(text),
                record.decode_part(json).map_err(text)
            );
        }
    }
}
