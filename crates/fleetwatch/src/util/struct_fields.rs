//! The paths of the fields that a type decodes, found by asking its `Deserialize`.
//!
//! Each question follows one path, and is answered through an error. So no value has to be made up.

use std::{any::type_name, panic::catch_unwind};

use serde::{
    Deserializer,
    de::{
        self, DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor,
        value::BorrowedStrDeserializer,
    },
};

/// These also end the walk of a type that contains itself.
const MAX_DEPTH: usize = 8;
const MAX_QUESTIONS: usize = 512;

#[derive(Clone, Copy)]
enum Step {
    Field(&'static str),
    Item,
}

/// What a type has at the end of a path.
#[derive(Debug, thiserror::Error)]
#[error("only the fields were asked for")]
enum Answer {
    Struct(&'static [&'static str]),
    List,
    Whole,
}

impl de::Error for Answer {
    fn custom<T>(_: T) -> Self {
        Self::Whole
    }
}

/// Paths such as `spec.taints[].key`. It is `None` unless `T` is a struct that names its fields.
pub(crate) fn of<T: DeserializeOwned>() -> Option<Vec<String>> {
    walk(|path| T::deserialize(Question(path)).err())
}

fn walk(ask: fn(&[Step]) -> Option<Answer>) -> Option<Vec<String>> {
    let (mut open, mut paths, mut questions) = (vec![Vec::new()], Vec::new(), 0);
    while let Some(path) = open.pop() {
        questions += 1;
        let may_ask = path.len() < MAX_DEPTH && questions <= MAX_QUESTIONS;
        let below = |step| [&path[..], &[step]].concat();
        match may_ask.then(|| catch_unwind(|| ask(&path)).ok()?).flatten() {
            Some(Answer::Struct(fields)) => {
                open.extend(fields.iter().rev().map(|it| below(Step::Field(it))))
            }
            _ if path.is_empty() => return None,
            Some(Answer::List) => open.push(below(Step::Item)),
            _ => paths.push(in_words(&path)),
        }
    }
    Some(paths)
}

fn in_words(path: &[Step]) -> String {
    let text = path.iter().fold(String::new(), |text, step| match step {
        Step::Field(name) => member_path(&text, name),
        Step::Item => text + "[]",
    });
    text.trim_end_matches("[]").into()
}

/// A name that is no plain word goes in brackets.
pub(crate) fn member_path(parent: &str, name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    if name.is_empty() || !name.chars().all(is_plain) {
        format!("{parent}[{name:?}]")
    } else if parent.is_empty() {
        name.to_owned()
    } else {
        format!("{parent}.{name}")
    }
}

/// The rest of the path.
#[derive(Clone, Copy)]
struct Question<'a>(&'a [Step]);

impl<'de> Deserializer<'de> for Question<'_> {
    type Error = Answer;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Answer> {
        Err(Answer::Whole)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Answer> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Answer> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Answer> {
        let (_, rest) = self.0.split_first().ok_or(Answer::List)?;
        visitor.visit_seq(Question(rest))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Answer> {
        // Such a type has every field of its part of the object.
        if type_name::<V>()
            .trim_start_matches('<')
            .starts_with("k8s_openapi::")
        {
            return Err(Answer::Whole);
        }
        match self.0 {
            [] => Err(Answer::Struct(fields)),
            _ => visitor.visit_map(self),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for Question<'_> {
    type Error = Answer;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Answer> {
        let [Step::Field(name), rest @ ..] = self.0 else {
            return Err(Answer::Whole);
        };
        self.0 = rest;
        seed.deserialize(BorrowedStrDeserializer::new(name))
            .map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Answer> {
        seed.deserialize(*self).and(Err(Answer::Whole))
    }
}

impl<'de> SeqAccess<'de> for Question<'_> {
    type Error = Answer;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Answer> {
        seed.deserialize(*self).and(Err(Answer::Whole))
    }
}
