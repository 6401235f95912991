//! Decoding with two things that serde_json does not do: a struct's [spelling](super::spelling) is checked, and a
//! field that is a list is given its length beforehand. A `Vec` would otherwise have room for at least four items, and a pod's one
//! container takes kilobytes.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize,
    de::{
        self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess,
        SeqAccess, Visitor,
    },
};

use super::{Spelling, spelling::Keys};
use crate::{Kind, wire::json};

/// What `derive(View)` calls a struct whose fields are the keys of a map, which may well resemble each other.
const KEYS_OF_A_MAP: &str = "fleetwatch::Keys";

/// Decodes all of `json`, which is an object of this kind or a part of one.
pub(crate) fn decode<V: DeserializeOwned>(kind: &Kind, json: &[u8]) -> serde_json::Result<V> {
    // Checked at once, which is much faster than for each string.
    let text = std::str::from_utf8(json).map_err(de::Error::custom)?;
    let mut parser = serde_json::Deserializer::from_str(text);
    let value = decode_with(&mut parser, kind, json)?;
    parser.end().map(|()| value)
}

/// `parser` reads `json`.
pub(super) fn decode_with<'de, V: DeserializeOwned, D: Deserializer<'de>>(
    parser: D,
    kind: &Kind,
    json: &[u8],
) -> Result<V, D::Error> {
    // Generated types cannot be wrong.
    let is_generated = std::any::type_name::<V>().starts_with("k8s_openapi::");
    let guide = Guide {
        json,
        spelling: (!is_generated).then(|| Spelling::of(kind)),
    };
    V::deserialize(guide.wrap(parser, None))
}

struct Guide<'a> {
    json: &'a [u8],
    spelling: Option<Spelling>,
}

impl Guide<'_> {
    fn wrap<T>(&self, inner: T, key_end: Option<usize>) -> Guided<'_, T> {
        Guided {
            inner,
            guide: self,
            key_end,
        }
    }

    /// A parser does not tell its position, but a key without escapes is a slice of the JSON.
    fn end_of(&self, key: &str) -> Option<usize> {
        let end = key.as_bytes().as_ptr_range().end;
        let is_slice = self.json.as_ptr_range().contains(&end);
        is_slice.then(|| end.addr() - self.json.as_ptr().addr())
    }

    fn length_of_list(&self, key_end: usize) -> Option<usize> {
        let (colon, _) = json::next_token(self.json, key_end + 1).ok()?;
        json::count_items(self.json, colon + 1).ok()
    }
}

/// Wraps each part of a deserialization, so that it is guided at any depth.
struct Guided<'a, T> {
    inner: T,
    guide: &'a Guide<'a>,
    /// Where the key of the value in hand ends, if that is a struct's field.
    key_end: Option<usize>,
}

macro_rules! forward {
    (|$this:ident, $visitor:ident| $wrap:expr; $($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* $visitor: V) -> Result<V::Value, D::Error> {
            let $this = self;
            $this.inner.$method($($argument,)* $wrap)
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Guided<'_, D> {
    type Error = D::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        let spelling = self.guide.spelling.filter(|_| name != KEYS_OF_A_MAP);
        let visitor = Struct {
            inner: visitor,
            guide: self.guide,
            keys: spelling.map(|it| Keys::new(it, fields)),
        };
        self.inner.deserialize_struct(name, fields, visitor)
    }

    forward! {
        |this, visitor| this.guide.wrap(visitor, this.key_end);
        deserialize_option() deserialize_seq() deserialize_map() deserialize_tuple(length: usize)
        deserialize_newtype_struct(name: &'static str) deserialize_tuple_struct(name: &'static str, length: usize)
    }

    forward! {
        |this, visitor| visitor;
        deserialize_any() deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_unit() deserialize_identifier() deserialize_ignored_any()
        deserialize_unit_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Guided<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.inner
            .deserialize(self.guide.wrap(deserializer, self.key_end))
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Guided<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    fn visit_none<E: de::Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(self.guide.wrap(value, self.key_end))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.inner
            .visit_newtype_struct(self.guide.wrap(value, self.key_end))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(self.guide.wrap(items, self.key_end))
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(self.guide.wrap(members, None))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Guided<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.key_end = None;
        self.inner.next_element_seed(self.guide.wrap(seed, None))
    }

    /// It is known only before the first item, which is when a collection asks.
    fn size_hint(&self) -> Option<usize> {
        self.guide.length_of_list(self.key_end?)
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Guided<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_key_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.next_value_seed(self.guide.wrap(seed, None))
    }
}

/// The visitor of a struct.
struct Struct<'a, V> {
    inner: V,
    guide: &'a Guide<'a>,
    keys: Option<Keys>,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Struct<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(self.guide.wrap(items, None))
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(Fields {
            members: self.guide.wrap(members, None),
            keys: self.keys,
        })
    }
}

struct Fields<'a, A> {
    members: Guided<'a, A>,
    keys: Option<Keys>,
}

impl<'de, A: MapAccess<'de>> Fields<'_, A> {
    /// One copy of this serves all structs.
    #[inline(never)]
    fn next_name(&mut self) -> Result<Option<Cow<'de, str>>, A::Error> {
        let name = self.members.inner.next_key()?.map(|Name(name)| name);
        match (&name, &mut self.keys) {
            (Some(name), Some(keys)) => keys.note(name),
            (None, Some(keys)) => keys.finish()?,
            (_, None) => {}
        }
        self.members.key_end = name
            .as_ref()
            .and_then(|name| self.members.guide.end_of(name));
        Ok(name)
    }
}

#[derive(Deserialize)]
#[serde(transparent)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Fields<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let name = self.next_name()?;
        name.map(|name| seed.deserialize(name.as_ref().into_deserializer()))
            .transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        let Guided {
            inner,
            guide,
            key_end,
        } = &mut self.members;
        inner.next_value_seed(guide.wrap(seed, *key_end))
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::json;

    use crate::Kind;

    #[test]
    fn lists_have_no_spare_room() {
        let env = json!([{"name": "a", "value": "],["}, {"name": "b"}]);
        let args = ["1", "2", "3", "4", "5"];
        let pod = json!({"spec": {"containers": [{"name": "a", "env": env, "args": args}], "volumes": []}});
        for json in [format!("{pod}"), format!("{pod:#}")] {
            let decoded: Pod = super::decode(&Kind::of::<Pod>(), json.as_bytes()).unwrap();
            assert_eq!(decoded, serde_json::from_str(&json).unwrap());
            let spec = decoded.spec.unwrap();
            let container = &spec.containers[0];
            assert_eq!(spec.containers.capacity(), 1);
            assert_eq!(container.env.as_ref().unwrap().capacity(), 2);
            assert_eq!(container.args.as_ref().unwrap().capacity(), 5);
            assert_eq!(spec.volumes.unwrap().capacity(), 0);
        }
    }

    #[test]
    fn a_list_under_a_key_with_an_escape_decodes_too() {
        let json = br#"{"spec":{"cont\u0061iners":[{"name":"a"}]}}"#;
        let pod: Pod = super::decode(&Kind::of::<Pod>(), json).unwrap();
        assert_eq!(pod.spec.unwrap().containers[0].name, "a");
    }
}
