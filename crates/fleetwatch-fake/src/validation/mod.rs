//! Errors in an object's fields, and the checks that many kinds share.

pub(crate) mod metadata;
pub(crate) mod names;

use std::{collections::BTreeSet, fmt::Display, ops::Deref};

use serde_json::{Value, json};

use crate::json::{Json, quote};

/// A value, and the path by which errors name it.
#[derive(Clone)]
pub(crate) struct At<'a> {
    pub value: &'a Value,
    pub path: String,
}

impl<'a> At<'a> {
    pub fn new(value: &'a Value, path: impl Into<String>) -> Self {
        let path = path.into();
        Self { value, path }
    }

    /// A field, whose name may have dots.
    pub fn field(&self, name: &str) -> Self {
        Self::new(&self.value[name], self.child(name))
    }

    /// A field, or a path of fields such as `spec.replicas`.
    pub fn at(&self, path: &str) -> Self {
        Self::new(self.value.dig(path), self.child(path))
    }

    /// Like [`At::at`], if there is a value.
    pub fn find(&self, path: &str) -> Option<Self> {
        let value = self.value.dig(path);
        (!value.is_null()).then(|| Self::new(value, self.child(path)))
    }

    pub fn key(&self, key: &str) -> Self {
        Self::new(&self.value[key], format!("{}[{key}]", self.path))
    }

    /// The items of the list in a field.
    pub fn each(&self, field: &str) -> impl Iterator<Item = At<'a>> + use<'a> {
        let items = self.value.dig(field).items();
        let path = if items.is_empty() {
            String::new()
        } else {
            self.child(field)
        };
        let indexed = items.iter().enumerate();
        indexed.map(move |(index, item)| At::new(item, format!("{path}[{index}]")))
    }

    /// The same path with another value, for an error to show.
    pub fn showing<'b>(&self, value: &'b Value) -> At<'b> {
        At::new(value, self.path.clone())
    }

    pub fn child(&self, name: &str) -> String {
        match self.path.as_str() {
            "" => name.to_owned(),
            path => [path, ".", name].concat(),
        }
    }
}

impl Deref for At<'_> {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.value
    }
}

pub(crate) struct FieldError {
    pub reason: &'static str,
    pub field: String,
    pub message: String,
}

#[derive(Default)]
pub(crate) struct Errors(pub Vec<FieldError>);

impl Errors {
    /// The errors that a closure adds.
    pub fn of(add: impl FnOnce(&mut Self)) -> Self {
        let mut errors = Self::default();
        add(&mut errors);
        errors
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(
        &mut self,
        reason: &'static str,
        field: &str,
        lead: impl Display,
        detail: impl Display,
    ) {
        let message = match detail.to_string().as_str() {
            "" => lead.to_string(),
            detail => format!("{lead}: {detail}"),
        };
        let field = if field.is_empty() { "<nil>" } else { field }.to_owned();
        self.0.push(FieldError {
            reason,
            field,
            message,
        });
    }

    pub fn required(&mut self, path: &str, detail: impl Display) {
        self.add("FieldValueRequired", path, "Required value", detail);
    }

    pub fn forbidden(&mut self, path: &str, detail: impl Display) {
        self.add("FieldValueForbidden", path, "Forbidden", detail);
    }

    pub fn invalid(&mut self, at: &At, detail: impl Display) {
        self.invalid_value(&at.path, at.value, detail);
    }

    pub fn invalid_text(&mut self, path: &str, text: &str, detail: impl Display) {
        self.invalid_value(path, quote(text), detail);
    }

    pub fn invalid_value(&mut self, path: &str, shown: impl Display, detail: impl Display) {
        self.add(
            "FieldValueInvalid",
            path,
            format!("Invalid value: {shown}"),
            detail,
        );
    }

    pub fn duplicate(&mut self, at: &At) {
        let lead = format!("Duplicate value: {}", at.value);
        self.add("FieldValueDuplicate", &at.path, lead, "");
    }

    pub fn too_long(&mut self, path: &str, limit: usize) {
        let unit = if limit == 1 { "byte" } else { "bytes" };
        let detail = format!("may not be more than {limit} {unit}");
        self.add("FieldValueTooLong", path, "Too long", detail);
    }

    pub fn unsupported(&mut self, at: &At, supported: &[&str]) {
        let listed: Vec<_> = supported.iter().map(|value| quote(value)).collect();
        let lead = format!("Unsupported value: {}", at.value);
        let detail = format!("supported values: {}", listed.join(", "));
        self.add("FieldValueNotSupported", &at.path, lead, detail);
    }

    /// Passes what is absent.
    pub fn one_of(&mut self, at: &At, supported: &[&str]) {
        if !at.is_null() && !supported.contains(&at.text()) {
            self.unsupported(at, supported);
        }
    }

    /// Returns whether the value is there.
    pub fn present(&mut self, at: &At) -> bool {
        if at.is_blank() {
            self.required(&at.path, "");
        }
        !at.is_blank()
    }

    /// Checks a string by one of the rules in [`names`].
    pub fn name(&mut self, at: &At, rule: names::Rule) {
        self.text(&at.path, at.text(), rule);
    }

    pub fn text(&mut self, path: &str, text: &str, rule: names::Rule) {
        for problem in rule(text) {
            self.invalid_text(path, text, problem);
        }
    }

    pub fn not_negative(&mut self, parent: &At, fields: &[&str]) {
        for field in fields.iter().filter(|field| parent.dig(field).int() < 0) {
            self.invalid(&parent.at(field), "must be greater than or equal to 0");
        }
    }

    pub fn between(&mut self, at: &At, low: i64, high: i64) {
        if !(low..=high).contains(&at.int()) {
            let detail = format!("must be between {low} and {high}, inclusive");
            self.invalid_value(&at.path, at.int(), detail);
        }
    }

    pub fn immutable(&mut self, at: &At, old: &Value) {
        if at.value == old {
            return;
        }
        // Go has no absent string or number, but an empty one.
        let shown = match (at.value, old) {
            (Value::Null, Value::String(text)) if crate::clock::parse(text).is_none() => &json!(""),
            (value, _) => value,
        };
        self.invalid(&at.showing(shown), "field is immutable");
    }

    pub fn causes(&self) -> Value {
        let cause = |it: &FieldError| json!({ "reason": it.reason, "message": it.message, "field": it.field });
        self.0.iter().map(cause).collect()
    }

    pub fn summary(&self) -> String {
        let mut seen = BTreeSet::new();
        let lines = self
            .0
            .iter()
            .map(|it| format!("{}: {}", it.field, it.message));
        let lines: Vec<_> = lines.filter(|line| seen.insert(line.clone())).collect();
        match lines.as_slice() {
            [only] => only.clone(),
            lines => format!("[{}]", lines.join(", ")),
        }
    }
}
