//! Decoding a small view of a large object. Members that it does not name are leapt over, and nothing after the
//! last one that it names is looked at.

use std::{
    hash::{Hash, Hasher},
    panic::catch_unwind,
};

use foldhash::quality::FoldHasher;
use serde::{
    Deserializer,
    de::{
        DeserializeOwned, DeserializeSeed, Error as _, MapAccess, SeqAccess, Visitor,
        value::BorrowedStrDeserializer,
    },
};
use serde_json::Error;

use super::{Record, guided};
use crate::{util::digest::hasher, wire::json};

/// A struct with more fields is likely to read most of its input, which serde_json does faster.
const MAX_FIELDS: usize = 16;
/// Below this, serde_json and its limit on nesting take over.
const MAX_LEVELS: u8 = 8;

/// The part of an object's JSON that a view was decoded from.
pub(super) struct Input {
    pub digest: Option<u64>,
    pub len: usize,
}

impl Record {
    /// Like [`Self::decode_part`], except that what `V` ignores is not checked.
    pub fn decode_partly<V: DeserializeOwned>(&self, json: &[u8]) -> crate::Result<V> {
        Ok(self.decode_view(json)?.0)
    }

    pub(super) fn decode_view<V: DeserializeOwned>(
        &self,
        json: &[u8],
    ) -> crate::Result<(V, Input)> {
        let kind = &self.origin.kind;
        let decode = || {
            let mut cursor = Cursor {
                json,
                at: 0,
                level: 0,
                unfinished: 0,
                is_ignored: false,
                digest: hasher(),
                len: 0,
            };
            let value = guided::decode_with(&mut cursor, kind, json).ok()?;
            Some((
                value,
                Input {
                    digest: Some(cursor.digest.finish()),
                    len: cursor.len,
                },
            ))
        };
        match catch_unwind(decode) {
            Ok(Some(decoded)) if self.labels().is_some() => Ok(decoded),
            // serde_json has the last word, and the better messages.
            _ => Ok((
                self.decode_part(json)?,
                Input {
                    digest: None,
                    len: json.len(),
                },
            )),
        }
    }
}

/// Walks structs and lists itself, and hands each other value to serde_json.
struct Cursor<'a> {
    json: &'a [u8],
    at: usize,
    level: u8,
    /// How many objects around `at` were left before their end. That is only looked for if more is needed.
    unfinished: usize,
    /// The value at `at` is unwanted. Its end is looked for as late.
    is_ignored: bool,
    digest: FoldHasher<'static>,
    len: usize,
}

impl<'a> Cursor<'a> {
    /// Moves to the next byte that matters, and returns it.
    fn peek(&mut self) -> Result<u8, Error> {
        let is_ignored = std::mem::take(&mut self.is_ignored);
        let end = match std::mem::take(&mut self.unfinished) {
            0 if is_ignored => json::value_end(self.json, self.at),
            0 => Ok(self.at),
            depth => json::containers_end(self.json, self.at, depth),
        };
        let (at, byte) = end
            .and_then(|end| json::next_token(self.json, end))
            .map_err(Error::custom)?;
        self.at = at;
        Ok(byte)
    }

    /// Steps over the comma before an item, or over the bracket that ends the items.
    fn has_next(&mut self, is_first: &mut bool, close: u8) -> Result<bool, Error> {
        let byte = self.peek()?;
        if byte == close {
            self.at += 1;
            return Ok(false);
        }
        if !std::mem::take(is_first) {
            if byte != b',' {
                return Err(Error::custom("a comma is missing"));
            }
            self.at += 1;
            self.peek()?;
        }
        Ok(true)
    }

    fn take_value(&mut self) -> Result<&'a [u8], Error> {
        self.peek()?;
        let end = json::value_end(self.json, self.at).map_err(Error::custom)?;
        let value = &self.json[std::mem::replace(&mut self.at, end)..end];
        value.hash(&mut self.digest);
        self.len += value.len();
        Ok(value)
    }

    /// Visits the container that begins here. `visit` also says whether it came to the last item.
    fn enter<T>(
        &mut self,
        visit: impl FnOnce(&mut Self) -> Result<(T, bool), Error>,
    ) -> Result<T, Error> {
        self.digest.write_u8(b'(');
        (self.at, self.level, self.len) = (self.at + 1, self.level + 1, self.len + 2);
        let (value, is_done) = visit(self)?;
        self.digest.write_u8(b')');
        self.level -= 1;
        is_done
            .then_some(value)
            .ok_or_else(|| Error::custom("items are left over"))
    }
}

macro_rules! with_serde_json {
    ($cursor:ident.$method:ident($($argument:expr),*)) => {{
        let mut parser = serde_json::Deserializer::from_slice($cursor.take_value()?);
        let value = parser.$method($($argument),*)?;
        parser.end().map(|()| value)
    }};
}

macro_rules! leave_to_serde_json {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'a>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Error> {
            with_serde_json!(self.$method($($argument,)* visitor))
        }
    )*};
}

impl<'a> Deserializer<'a> for &mut Cursor<'a> {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if fields.len() > MAX_FIELDS || self.level == MAX_LEVELS || self.peek()? != b'{' {
            return with_serde_json!(self.deserialize_struct(name, fields, visitor));
        }
        self.enter(|cursor| {
            let mut members = Members {
                cursor,
                fields,
                missing: (1 << fields.len()) - 1,
                is_first: true,
                ignores_others: false,
                is_done: false,
            };
            Ok((visitor.visit_map(&mut members)?, members.is_done))
        })
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.level == MAX_LEVELS || self.peek()? != b'[' {
            return with_serde_json!(self.deserialize_seq(visitor));
        }
        self.enter(|cursor| {
            let mut items = Items {
                cursor,
                is_first: true,
                is_done: false,
            };
            Ok((visitor.visit_seq(&mut items)?, items.is_done))
        })
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.peek()? == b'n' {
            with_serde_json!(self.deserialize_option(visitor))
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.is_ignored = true;
        visitor.visit_unit()
    }

    leave_to_serde_json! {
        deserialize_any() deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_unit() deserialize_map() deserialize_identifier()
        deserialize_unit_struct(name: &'static str) deserialize_newtype_struct(name: &'static str)
        deserialize_tuple(length: usize) deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

struct Members<'c, 'a> {
    cursor: &'c mut Cursor<'a>,
    fields: &'static [&'static str],
    /// One bit for each field that has not come yet.
    missing: u32,
    is_first: bool,
    /// Known once it has ignored one, since a struct may deny unknown fields.
    ignores_others: bool,
    is_done: bool,
}

impl<'a> MapAccess<'a> for Members<'_, 'a> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let cursor = &mut *self.cursor;
        if !self.is_done && self.missing == 0 && self.ignores_others && !self.fields.is_empty() {
            cursor.unfinished += 1;
            self.is_done = true;
        }
        self.is_done = self.is_done || !cursor.has_next(&mut self.is_first, b'}')?;
        if self.is_done {
            return Ok(None);
        }
        let (key, value_start) = json::key_at(cursor.json, cursor.at).map_err(Error::custom)?;
        let key = std::str::from_utf8(key)
            .ok()
            .filter(|key| !key.contains('\\'));
        let key = key.ok_or_else(|| Error::custom("a key has an escape"))?;
        cursor.at = value_start;
        if let Some(position) = self.fields.iter().position(|field| *field == key) {
            self.missing &= !(1 << position);
            cursor.digest.write_usize(position);
        }
        seed.deserialize(BorrowedStrDeserializer::new(key))
            .map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let start = self.cursor.at;
        let value = seed.deserialize(&mut *self.cursor)?;
        self.ignores_others |= self.cursor.is_ignored && self.cursor.at == start;
        Ok(value)
    }
}

struct Items<'c, 'a> {
    cursor: &'c mut Cursor<'a>,
    is_first: bool,
    is_done: bool,
}

impl<'a> SeqAccess<'a> for Items<'_, 'a> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        self.is_done = self.is_done || !self.cursor.has_next(&mut self.is_first, b']')?;
        if self.is_done {
            return Ok(None);
        }
        self.cursor.digest.write_u8(b',');
        seed.deserialize(&mut *self.cursor).map(Some)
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

    #[derive(Debug, Deserialize, PartialEq)]
    struct Tree {
        a: Option<Box<Tree>>,
        b: Option<Vec<Tree>>,
        c: Option<serde_json::Value>,
    }

    fn random_tree(random: &mut fastrand::Rng, depth: u8) -> String {
        let mut keys = ["a", "b", "c", "x", "y"];
        random.shuffle(&mut keys);
        let members: Vec<_> = keys[..random.usize(..=5)]
            .iter()
            .map(|&key| {
                let value = match key {
                    "a" | "x" if depth > 0 => random_tree(random, depth - 1),
                    "b" if depth > 0 => {
                        let items: Vec<_> = (0..random.u8(..3))
                            .map(|_| random_tree(random, depth - 1))
                            .collect();
                        format!("[{}]", items.join(" ,"))
                    }
                    "a" | "b" => "null".into(),
                    _ => ["1", r#""}]\"""#, "[{}]"][random.usize(..3)].into(),
                };
                format!(r#""{key}": {value}"#)
            })
            .collect();
        format!("{{{}}}", members.join(", "))
    }

    #[test]
    fn random_objects_decode_as_with_serde_json_and_one_digest_means_one_value() {
        let record =
            crate::object::fixtures::record("Pod", &serde_json::json!({"metadata": {"name": "a"}}));
        let (mut random, mut by_digest) = (fastrand::Rng::with_seed(1), BTreeMap::new());
        for _ in 0..3000 {
            let json = random_tree(&mut random, 4);
            let (tree, input) = record.decode_view::<Tree>(json.as_bytes()).unwrap();
            assert_eq!(tree, serde_json::from_str(&json).unwrap(), "{json}");
            let digest = input.digest.expect("no need for serde_json");
            if let Some(earlier) = by_digest.insert(digest, tree) {
                assert_eq!(earlier, by_digest[&digest], "{json}");
            }
        }
        assert!((500..2900).contains(&by_digest.len()));
    }

    #[test]
    fn nothing_after_the_last_named_field_is_read() {
        let record =
            crate::object::fixtures::record("Pod", &serde_json::json!({"metadata": {"name": "a"}}));
        let json = br#"{"x":1,"c":2,"b":null,"a":null,"y":[[[["#;
        assert_eq!(
            record.decode_partly::<Tree>(json).unwrap().c,
            Some(2.into())
        );
    }
}
