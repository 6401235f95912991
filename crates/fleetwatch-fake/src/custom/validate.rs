//! Checks a value against the OpenAPI keywords of its schema.

use serde_json::Value;

use super::{
    formats,
    schema::{INT_OR_STRING, LIST_TYPE, Schema},
};
use crate::{
    json::{Json, quote},
    validation::{At, Errors},
};

pub(super) fn openapi_type(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.as_f64().is_some_and(|it| it.fract() != 0.0) => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// One walk over a value.
pub(super) struct Validator<'a> {
    /// The start of the paths that the messages leave out.
    pub root: &'a str,
    pub errors: &'a mut Errors,
}

impl Validator<'_> {
    /// A value that an update leaves as it was passes, even if the schema has become stricter.
    pub fn check(&mut self, schema: &Schema, at: &At, old: Option<&Value>) {
        let keywords = &schema.keywords;
        if old == Some(at.value) || at.is_null() && keywords["nullable"].is_true() {
            return;
        }
        let (wanted, actual) = (
            if keywords[INT_OR_STRING].is_true() {
                "integer,string"
            } else {
                keywords["type"].text()
            },
            openapi_type(at),
        );
        if !wanted.is_empty()
            && !wanted.contains(actual)
            && (wanted, actual) != ("number", "integer")
        {
            let format = keywords["format"].text();
            match actual {
                "null" | "string" => self.wrong_type(at, wanted, actual),
                _ if wanted != "string" || !formats::is_known(format) => {
                    self.wrong_type(at, wanted, actual)
                }
                // Beside a format, the real server names Go's types, and lets a list through.
                "array" => {}
                "integer" => self.wrong_type(at, format, "int64"),
                "number" => self.wrong_type(at, format, "float64"),
                _ => self.wrong_type(at, format, ""),
            }
        }
        if let Some(allowed) = keywords["enum"]
            .as_array()
            .filter(|allowed| !allowed.contains(at))
        {
            let listed: Vec<_> = allowed
                .iter()
                .map(|it| it.as_str().map_or_else(|| it.to_string(), String::from))
                .collect();
            self.errors
                .unsupported(at, &listed.iter().map(String::as_str).collect::<Vec<_>>());
        }
        match at.value {
            Value::Null => return,
            Value::Bool(_) => {}
            Value::String(text) => self.check_text(schema, at, text),
            Value::Number(number) => {
                self.check_number(keywords, at, number.as_f64().unwrap_or_default())
            }
            Value::Array(items) => {
                self.check_count(
                    at,
                    items.len(),
                    &keywords["minItems"],
                    &keywords["maxItems"],
                    "items",
                );
                for (index, item) in items.iter().enumerate() {
                    if let Some(of_items) = &schema.items {
                        self.check(
                            of_items,
                            &At::new(item, format!("{}[{index}]", at.path)),
                            schema.old_item(item, old),
                        );
                    }
                }
            }
            Value::Object(map) => {
                self.check_count(
                    at,
                    map.len(),
                    &keywords["minProperties"],
                    &keywords["maxProperties"],
                    "properties",
                );
                for name in keywords["required"]
                    .items()
                    .iter()
                    .map(Json::text)
                    .filter(|name| !map.contains_key(*name))
                {
                    self.errors.required(&at.child(name), "");
                }
                for key in map.keys() {
                    if let Some(child) = schema.child(key) {
                        self.check(child, &at.field(key), old.and_then(|old| old.get(key)));
                    }
                }
            }
        }
        self.check_combinations(schema, at);
    }

    fn name<'p>(&self, at: &'p At) -> &'p str {
        at.path
            .strip_prefix(self.root)
            .unwrap_or(&at.path)
            .trim_start_matches('.')
    }

    fn should(&mut self, at: &At, what: String) {
        self.errors
            .invalid(at, format!("{} in body should {what}", self.name(at)));
    }

    fn wrong_type(&mut self, at: &At, wanted: &str, actual: &str) {
        let actual = quote(actual);
        let detail = format!(
            "{} in body must be of type {wanted}: {actual}",
            self.name(at)
        );
        self.errors.add(
            "FieldValueTypeInvalid",
            &at.path,
            format!("Invalid value: {actual}"),
            detail,
        );
    }

    fn check_text(&mut self, schema: &Schema, at: &At, text: &str) {
        let (keywords, length) = (&schema.keywords, text.chars().count() as i64);
        if let Some(limit) = keywords["maxLength"]
            .as_i64()
            .filter(|limit| length > *limit)
        {
            self.errors.too_long(&at.path, limit as usize);
        } else if length < keywords["minLength"].int() {
            self.should(
                at,
                format!("be at least {} chars long", keywords["minLength"]),
            );
        } else if schema
            .pattern
            .as_ref()
            .is_some_and(|pattern| !pattern.is_match(text))
        {
            self.should(at, format!("match '{}'", keywords["pattern"].text()));
        }
        if let Some(format) = keywords["format"]
            .as_str()
            .filter(|format| !formats::fits(format, text))
        {
            self.wrong_type(at, format, text);
        }
    }

    fn check_number(&mut self, keywords: &Value, at: &At, number: f64) {
        for (bound, exclusive, sign, relation) in [
            ("minimum", "exclusiveMinimum", -1.0, "greater"),
            ("maximum", "exclusiveMaximum", 1.0, "less"),
        ] {
            let Some(limit) = keywords[bound].as_f64() else {
                continue;
            };
            let is_exclusive = keywords[exclusive].is_true();
            if number * sign > limit * sign || is_exclusive && number == limit {
                self.should(
                    at,
                    format!(
                        "be {relation} than {}{limit}",
                        if is_exclusive { "" } else { "or equal to " }
                    ),
                );
            }
        }
        if let Some(factor) = keywords["multipleOf"]
            .as_f64()
            .filter(|factor| (number / factor - (number / factor).round()).abs() > 1e-9)
        {
            self.should(at, format!("be a multiple of {factor}"));
        }
    }

    fn check_count(&mut self, at: &At, count: usize, least: &Value, most: &Value, what: &str) {
        if (count as i64) < least.int() {
            let detail = format!(
                "{} in body should have at least {least} {what}",
                self.name(at)
            );
            self.errors.invalid_value(&at.path, count, detail);
        }
        if let Some(most) = most.as_i64().filter(|most| count as i64 > *most) {
            let detail = format!(
                "must have at most {most} {}",
                if most == 1 { "item" } else { "items" }
            );
            self.errors.add(
                "FieldValueTooMany",
                &at.path,
                format!("Too many: {count}"),
                detail,
            );
        }
    }

    fn check_combinations(&mut self, schema: &Schema, at: &At) {
        let root = self.root;
        let try_one = |schema: &Schema| {
            Errors::of(|errors| Validator { root, errors }.check(schema, at, None))
        };
        let name = quote(self.name(at));
        let mut fail = |what: &str, causes: Option<Errors>| {
            self.errors
                .invalid_text(root, "", format!("{name} must {what}"));
            self.errors.0.extend(causes.unwrap_or_default().0);
        };
        let passed = |outcomes: &[Errors]| outcomes.iter().filter(|it| it.is_empty()).count();
        let [any, one, all] = [&schema.any_of, &schema.one_of, &schema.all_of]
            .map(|it| it.iter().map(try_one).collect::<Vec<_>>());
        if !any.is_empty() && passed(&any) == 0 {
            fail(
                "validate at least one schema (anyOf)",
                any.into_iter().min_by_key(|it| it.0.len()),
            );
        }
        match passed(&one) {
            0 if !one.is_empty() => fail(
                "validate one and only one schema (oneOf). Found none valid",
                one.into_iter().min_by_key(|it| it.0.len()),
            ),
            count @ 2.. => fail(
                &format!(
                    "validate one and only one schema (oneOf). Found {count} valid alternatives"
                ),
                None,
            ),
            _ => {}
        }
        if passed(&all) < all.len() {
            let what = if passed(&all) == 0 {
                "validate all the schemas (allOf). None validated"
            } else {
                "validate all the schemas (allOf)"
            };
            fail(
                what,
                Some(Errors(all.into_iter().flat_map(|it| it.0).collect())),
            );
        }
        if schema
            .not
            .as_deref()
            .is_some_and(|not| try_one(not).is_empty())
        {
            fail("not validate the schema (not)", None);
        }
    }
}

/// Checks that sets and lists of type `map` have no duplicates, and that embedded objects have a type.
pub(super) fn check_structure(schema: &Schema, at: &At, errors: &mut Errors) {
    if schema.is_resource && at.is_object() && !at.path.is_empty() {
        for field in ["apiVersion", "kind"]
            .into_iter()
            .filter(|field| at.get(field).is_none())
        {
            errors.required(&at.child(field), "");
        }
    }
    for (key, child) in at
        .entries()
        .filter(|(_, child)| child.is_object() || child.is_array())
    {
        match (schema.properties.get(key), &schema.additional) {
            (Some(property), _) => {
                check_structure(property, &At::new(child, at.child(key)), errors)
            }
            (None, Some(additional)) => check_structure(additional, &at.key(key), errors),
            (None, None) => {}
        }
    }
    let items = at.items().iter().enumerate();
    let items: Vec<_> = items
        .map(|(index, item)| At::new(item, format!("{}[{index}]", at.path)))
        .collect();
    if let Some(of_items) = &schema.items {
        for item in &items {
            check_structure(of_items, item, errors);
        }
    }
    let list_type = schema.keywords[LIST_TYPE].text();
    if list_type == "map"
        && let Some(scalar) = items.iter().find(|it| !it.is_object() && !it.is_null())
    {
        return errors.invalid(scalar, "must be an object for an array of list-type map");
    }
    let mut seen = Vec::new();
    for item in items {
        let identity = match list_type {
            "set" => item.value.clone(),
            "map" => schema.key_of(&item),
            _ => continue,
        };
        // Only the first repeat is reported.
        if seen.iter().filter(|other| **other == identity).count() == 1 {
            errors.duplicate(&item.showing(&identity));
        }
        seen.push(identity);
    }
}
