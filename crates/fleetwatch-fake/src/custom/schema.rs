//! A CRD's schema, read once for all its objects.

use std::{collections::BTreeMap, sync::Arc};

use regex::Regex;
use serde_json::{Map, Value};

use super::{cel::Rule, formats};
use crate::{
    json::Json,
    schema::{Field, List, ListKind, Object, Scalar, Type, builtin},
};

pub(super) const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
pub(super) const EMBEDDED: &str = "x-kubernetes-embedded-resource";
pub(super) const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
pub(super) const LIST_TYPE: &str = "x-kubernetes-list-type";
pub(super) const LIST_KEYS: &str = "x-kubernetes-list-map-keys";
pub(super) const MAP_TYPE: &str = "x-kubernetes-map-type";
pub(super) const RULES: &str = "x-kubernetes-validations";
const NESTED: [&str; 9] = [
    "properties",
    "additionalProperties",
    "items",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "description",
    RULES,
];

#[derive(Default)]
pub(super) struct Schema {
    /// The keywords that have no schemas in them.
    pub keywords: Value,
    pub properties: BTreeMap<String, Schema>,
    pub additional: Option<Box<Schema>>,
    pub items: Option<Box<Schema>>,
    pub all_of: Vec<Schema>,
    pub any_of: Vec<Schema>,
    pub one_of: Vec<Schema>,
    pub not: Option<Box<Schema>>,
    pub pattern: Option<Regex>,
    pub rules: Vec<Rule>,
    /// Whether it or a schema in it has rules.
    pub has_rules: bool,
    /// Whether its values have `apiVersion`, `kind` and `metadata`.
    pub is_resource: bool,
}

impl Schema {
    pub fn root(source: &Value) -> Self {
        Self {
            is_resource: true,
            ..Self::new(source)
        }
    }

    pub fn new(source: &Value) -> Self {
        let boxed = |keyword: &str| {
            source
                .get(keyword)
                .filter(|it| **it != false)
                .map(|it| Box::new(Self::new(it)))
        };
        let several = |keyword: &str| source[keyword].items().iter().map(Self::new).collect();
        let plain = source
            .entries()
            .filter(|(keyword, _)| !NESTED.contains(&keyword.as_str()));
        let mut schema = Self {
            keywords: plain
                .map(|(keyword, value)| (keyword.clone(), value.clone()))
                .collect::<Map<_, _>>()
                .into(),
            properties: source["properties"]
                .entries()
                .map(|(name, it)| (name.clone(), Self::new(it)))
                .collect(),
            additional: boxed("additionalProperties"),
            items: boxed("items"),
            all_of: several("allOf"),
            any_of: several("anyOf"),
            one_of: several("oneOf"),
            not: boxed("not"),
            pattern: source["pattern"]
                .as_str()
                .and_then(|it| formats::pattern(it).ok()),
            rules: source[RULES].items().iter().filter_map(Rule::new).collect(),
            has_rules: false,
            is_resource: source[EMBEDDED].is_true(),
        };
        let mut children = schema
            .properties
            .values()
            .chain(schema.additional.as_deref())
            .chain(schema.items.as_deref());
        schema.has_rules = !schema.rules.is_empty() || children.any(|child| child.has_rules);
        schema
    }

    pub fn child(&self, key: &str) -> Option<&Schema> {
        self.properties.get(key).or(self.additional.as_deref())
    }

    /// What tells an item of a list of type `map` from the others.
    pub fn key_of(&self, item: &Value) -> Value {
        let keys = self.keywords[LIST_KEYS].items().iter().map(Json::text);
        keys.filter_map(|key| Some((key, item.get(key)?.clone())))
            .collect()
    }

    /// The item of the old list that an item replaces. Only a list of type `map` can tell.
    pub fn old_item<'a>(&self, item: &Value, old: Option<&'a Value>) -> Option<&'a Value> {
        let key = (self.keywords[LIST_TYPE] == "map").then(|| self.key_of(item))?;
        old?.items().iter().find(|other| self.key_of(other) == key)
    }

    /// The type for server-side apply. Below a schema that keeps unknown fields, every object allows them.
    pub fn to_type(&self, is_open: bool) -> Arc<Type> {
        let keywords = &self.keywords;
        let is_open = is_open || keywords[PRESERVE].is_true();
        Arc::new(match keywords["type"].text() {
            "string" if matches!(keywords["format"].text(), "" | "byte") => {
                Type::Scalar(Scalar::String)
            }
            // An apply lets any scalar pass for a string that has a format, as it does for a time.
            "string" => Type::Scalar(Scalar::Time),
            "boolean" => Type::Scalar(Scalar::Bool),
            "integer" => Type::Scalar(Scalar::Int64),
            "number" => Type::Scalar(Scalar::Number),
            "array" => Type::List(List {
                item: self
                    .items
                    .as_ref()
                    .map_or_else(|| Arc::new(Type::Any), |it| it.to_type(is_open)),
                kind: match keywords[LIST_TYPE].text() {
                    "set" => ListKind::Set,
                    "map" => ListKind::Map(
                        keywords[LIST_KEYS]
                            .items()
                            .iter()
                            .map(|it| it.text().to_owned())
                            .collect(),
                    ),
                    _ => ListKind::Atomic,
                },
            }),
            "object" => Type::Object(self.to_object(is_open)),
            _ => Type::Any,
        })
    }

    fn to_object(&self, is_open: bool) -> Object {
        let field = |schema: &Schema| Field {
            default: schema.keywords.get("default").cloned(),
            ..Field::new(schema.to_type(is_open))
        };
        let mut fields: BTreeMap<_, _> = self
            .properties
            .iter()
            .map(|(name, it)| (name.clone(), field(it)))
            .collect();
        if self.is_resource {
            for (name, ty) in [
                ("apiVersion", "string"),
                ("kind", "string"),
                ("metadata", "meta.ObjectMeta"),
            ] {
                fields.insert(name.into(), Field::new(builtin::named(ty)));
            }
        }
        let rest = match &self.additional {
            Some(additional) => Some(additional.to_type(is_open)),
            None => (is_open || fields.is_empty()).then(|| Arc::new(Type::Any)),
        };
        Object {
            name: "",
            fields,
            rest,
            is_atomic: self.keywords[MAP_TYPE] == "atomic",
        }
    }
}
