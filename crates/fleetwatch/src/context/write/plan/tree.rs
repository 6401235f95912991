//! JSON that is only looked at. It borrows its text, and so takes a fraction of the allocations of a `Value`.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub(super) enum Tree<'a> {
    /// Sorted by key.
    Object(Vec<(Cow<'a, str>, Self)>),
    Array(Vec<Self>),
    Text(Cow<'a, str>),
    /// A number, a boolean or null.
    Scalar(Value),
}

impl<'a> Tree<'a> {
    pub fn parse(json: &'a [u8]) -> Option<Self> {
        serde_json::from_str(std::str::from_utf8(json).ok()?).ok()
    }

    pub fn members(&self) -> &[(Cow<'a, str>, Self)] {
        match self {
            Self::Object(members) => members,
            _ => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        let members = self.members();
        let place = members.binary_search_by(|(other, _)| (**other).cmp(key));
        Some(&members[place.ok()?].1)
    }

    /// Empty if the member is absent or no string.
    pub fn text_of(&self, key: &str) -> &str {
        match self.get(key) {
            Some(Self::Text(text)) => text,
            _ => "",
        }
    }
}

impl PartialEq<Value> for Tree<'_> {
    fn eq(&self, other: &Value) -> bool {
        match (self, other) {
            (Self::Object(members), Value::Object(other)) => {
                members.len() == other.len()
                    && other
                        .iter()
                        .all(|(key, other)| self.get(key).is_some_and(|own| own == other))
            }
            (Self::Array(items), Value::Array(other)) => items == other,
            (Self::Text(text), Value::String(other)) => text == other,
            (Self::Scalar(scalar), other) => scalar == other,
            _ => false,
        }
    }
}

impl<'a> Deserialize<'a> for Tree<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyJson)
    }
}

struct AnyJson;

macro_rules! scalars {
    ($($method:ident($type:ty))*) => {$(
        fn $method<E>(self, scalar: $type) -> Result<Tree<'a>, E> {
            Ok(Tree::Scalar(scalar.into()))
        }
    )*};
}

impl<'a> Visitor<'a> for AnyJson {
    type Value = Tree<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars! { visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) }

    fn visit_unit<E>(self) -> Result<Tree<'a>, E> {
        Ok(Tree::Scalar(Value::Null))
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Tree<'a>, E> {
        Ok(Tree::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Tree<'a>, E> {
        Ok(Tree::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Tree<'a>, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Tree::Array)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut access: A) -> Result<Tree<'a>, A::Error> {
        let mut members = Vec::new();
        while let Some((key, value)) = access.next_entry()? {
            let Tree::Text(key) = key else {
                return Err(A::Error::custom("a key is no string"));
            };
            members.push((key, value));
        }
        members.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        Ok(Tree::Object(members))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_equals_the_value_of_the_same_json_and_no_other() {
        let texts = [
            "null",
            "true",
            "1",
            "-1",
            "1.0",
            r#""1""#,
            r#""a\n""#,
            "[]",
            "{}",
            "[1,2]",
            "[2,1]",
            r#"{"a":1}"#,
            r#"{"\u0061":1}"#,
            r#"{"a":1,"b":[{}]}"#,
            r#"{"b":[{}],"a":1}"#,
            r#"{"a":1,"b":null}"#,
        ];
        let value = |text| serde_json::from_str::<Value>(text).unwrap();
        for (one, other) in texts
            .iter()
            .flat_map(|one| texts.map(|other| (*one, other)))
        {
            let (tree, same) = (
                Tree::parse(one.as_bytes()).unwrap(),
                value(one) == value(other),
            );
            assert_eq!(tree == value(other), same, "{one} and {other}");
            assert_eq!(
                tree == Tree::parse(other.as_bytes()).unwrap(),
                same,
                "{one} and {other}"
            );
        }
    }
}
