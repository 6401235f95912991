//! Noticing that a view misspells a field, which would otherwise read as absent in every object (G11).
//!
//! No schema is needed: a field is misspelt if an object lacks it and has one of nearly the same name.
//! So a field that only a newer or an older server has is simply absent.

use std::fmt;

use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, SeqAccess,
    Visitor,
};

use crate::{Kind, wire::json};

/// Opens each message. The message holds only names of fields, so it can be shown for a Secret too.
pub(super) const MISSPELT: &str = "it has no field";
/// What `derive(View)` calls a struct whose fields are the keys of a map, which may well resemble each other.
const KEYS_OF_A_MAP: &str = "fleetwatch::Keys";
const MIN_LENGTH_FOR_SWAPS: usize = 4;
const MIN_LENGTH_FOR_TYPOS: usize = 6;

/// Which differences between two names count as a misspelling.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spelling {
    /// Case, dashes and underscores. A custom resource may well have `readReplicas` and `readyReplicas`.
    Case,
    /// Those, two swapped letters, and one letter too few or too many.
    Typos,
}

impl Spelling {
    pub fn of(kind: &Kind) -> Self {
        if kind.is_built_in() {
            Self::Typos
        } else {
            Self::Case
        }
    }

    pub fn decode<'de, V: DeserializeOwned, D: Deserializer<'de>>(
        self,
        from: D,
    ) -> Result<V, D::Error> {
        // Generated types cannot be wrong.
        if std::any::type_name::<V>().starts_with("k8s_openapi::") {
            return V::deserialize(from);
        }
        V::deserialize(Checked::new(from, self))
    }

    /// Says so if `path` leads nowhere in `object` because one of its steps is misspelt.
    pub fn check_path(self, mut object: &[u8], path: &str) -> Result<(), String> {
        for step in path.split('.') {
            // The keys of these maps are not fields.
            if ["labels", "annotations", "data"].contains(&step) {
                break;
            }
            let Some(inner) = json::value_at(object, [step]) else {
                let mut outcome = Ok(());
                let _ = json::each_member(object, |member| {
                    let present = String::from_utf8_lossy(member.key);
                    if self.confuses(step, &present) {
                        outcome = Err(format!("{MISSPELT} `{step}`, but has `{present}`"));
                    }
                });
                return outcome;
            };
            object = inner;
        }
        Ok(())
    }

    fn confuses(self, written: &str, present: &str) -> bool {
        fn letters(name: &str) -> impl Iterator<Item = u8> {
            name.bytes()
                .filter(|byte| !b"_-".contains(byte))
                .map(|byte| byte.to_ascii_lowercase())
        }
        letters(written).eq(letters(present))
            || (self == Self::Typos
                && (is_typo(written.as_bytes(), present.as_bytes())
                    || lacks_plural(written, present)))
    }
}

/// A built-in type has both forms of a name only after an abbreviation, as in `hostIP`, and in a device's attributes.
fn lacks_plural(written: &str, present: &str) -> bool {
    present.strip_suffix('s') == Some(written)
        && written.ends_with(|last: char| last.is_ascii_lowercase())
        && !["bool", "int", "string", "version"].contains(&written)
}

/// Real fields differ by an `s`, a capital or a last letter, as in `hostIP`, `hostIPs` and `hostIPC`.
fn is_typo(one: &[u8], other: &[u8]) -> bool {
    let (short, long) = if one.len() <= other.len() {
        (one, other)
    } else {
        (other, one)
    };
    if long.len() < MIN_LENGTH_FOR_SWAPS || long.len() - short.len() > 1 {
        return false;
    }
    let same = short.iter().zip(long).take_while(|(a, b)| a == b).count();
    match (&short[same..], &long[same..]) {
        ([a, b, rest @ ..], [c, d, others @ ..]) if short.len() == long.len() => {
            a == d && b == c && rest == others
        }
        (rest, [extra, others @ ..]) => {
            same > 0
                && long.len() >= MIN_LENGTH_FOR_TYPOS
                && !rest.is_empty()
                && extra.is_ascii_lowercase()
                && *extra != b's'
                && rest == others
        }
        _ => false,
    }
}

/// Wraps each part of a deserialization, so that structs are checked at any depth.
struct Checked<T> {
    inner: T,
    spelling: Spelling,
    /// The fields of the struct that `inner` visits. Empty for anything else.
    fields: &'static [&'static str],
}

impl<T> Checked<T> {
    fn new(inner: T, spelling: Spelling) -> Self {
        Self {
            inner,
            spelling,
            fields: &[],
        }
    }
}

macro_rules! forward {
    ($wrap:expr; $($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            self.inner.$method($($argument,)* $wrap(visitor, self.spelling))
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Checked<D> {
    type Error = D::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        let checked = if name == KEYS_OF_A_MAP { &[] } else { fields };
        let visitor = Checked {
            inner: visitor,
            spelling: self.spelling,
            fields: checked,
        };
        self.inner.deserialize_struct(name, fields, visitor)
    }

    forward! {
        Checked::new;
        deserialize_option() deserialize_seq() deserialize_map() deserialize_tuple(length: usize)
        deserialize_newtype_struct(name: &'static str) deserialize_tuple_struct(name: &'static str, length: usize)
    }

    forward! {
        |visitor, _| visitor;
        deserialize_any() deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_unit() deserialize_identifier() deserialize_ignored_any()
        deserialize_unit_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Checked<S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.inner
            .deserialize(Checked::new(deserializer, self.spelling))
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Checked<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    fn visit_none<E: de::Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(Checked::new(value, self.spelling))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.inner
            .visit_newtype_struct(Checked::new(value, self.spelling))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(Checked::new(items, self.spelling))
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<V::Value, A::Error> {
        let keys = Keys {
            spelling: self.spelling,
            fields: self.fields,
            seen: 0,
            lookalikes: Vec::new(),
        };
        self.inner.visit_map(Members {
            inner: members,
            keys,
        })
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Checked<A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.inner
            .next_element_seed(Checked::new(seed, self.spelling))
    }
}

/// The keys of one JSON object, beside the fields of the struct that reads it.
struct Keys {
    spelling: Spelling,
    fields: &'static [&'static str],
    /// One bit for each of the first 128 fields.
    seen: u128,
    /// The positions of fields, each with a key that resembles it.
    lookalikes: Vec<(usize, String)>,
}

impl Keys {
    fn note(&mut self, key: &str) {
        match self.fields.iter().position(|field| *field == key) {
            Some(position) if position < 128 => self.seen |= 1 << position,
            Some(_) => {}
            None => {
                let mut fields = self.fields.iter().take(128);
                if let Some(position) = fields.position(|field| self.spelling.confuses(field, key))
                {
                    self.lookalikes.push((position, key.into()));
                }
            }
        }
    }

    fn finish<E: de::Error>(&self) -> Result<(), E> {
        let Some((position, key)) = self
            .lookalikes
            .iter()
            .find(|(position, _)| self.seen >> position & 1 == 0)
        else {
            return Ok(());
        };
        let field = self.fields[*position];
        let cure = if field.contains('_') {
            "rename_all = \"camelCase\""
        } else {
            "rename"
        };
        Err(E::custom(format!(
            "{MISSPELT} `{field}`, but has `{key}`; correct the name or, in a `Deserialize` struct, use serde's `{cure}`"
        )))
    }
}

struct Members<A> {
    inner: A,
    keys: Keys,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Members<A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        if self.keys.fields.is_empty() {
            return self.inner.next_key_seed(seed);
        }
        let key = self.inner.next_key_seed(NotedKey {
            seed,
            keys: &mut self.keys,
        })?;
        if key.is_none() {
            self.keys.finish()?;
        }
        Ok(key)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.inner
            .next_value_seed(Checked::new(seed, self.keys.spelling))
    }
}

struct NotedKey<'a, S> {
    seed: S,
    keys: &'a mut Keys,
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for NotedKey<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, key: D) -> Result<S::Value, D::Error> {
        key.deserialize_identifier(self)
    }
}

impl<'de, S: DeserializeSeed<'de>> Visitor<'de> for NotedKey<'_, S> {
    type Value = S::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the name of a field")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<S::Value, E> {
        self.keys.note(key);
        self.seed.deserialize(key.into_deserializer())
    }
}

#[cfg(test)]
mod tests {
    use super::Spelling::{Case, Typos};

    #[test]
    fn slips_are_told_from_real_fields_with_similar_names() {
        for written in [
            "node_name",
            "nodename",
            "node-name",
            "nodeNmae",
            "nodName",
            "nodeNamme",
        ] {
            assert!(Typos.confuses(written, "nodeName"), "{written}");
        }
        assert!(Typos.confuses("container", "containers") && Typos.confuses("spce", "spec"));
        for (one, other) in [
            ("hostIP", "hostIPs"),
            ("hostIP", "hostIPC"),
            ("httpProxy", "httpsProxy"),
            ("uid", "id"),
        ] {
            assert!(
                !Typos.confuses(one, other) && !Typos.confuses(other, one),
                "{one}"
            );
        }
        assert!(
            Case.confuses("read_replicas", "readReplicas")
                && !Case.confuses("readReplicas", "readyReplicas")
        );
    }
}
