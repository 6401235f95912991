//! The checks of metadata, selectors, conditions and percentages.

use serde_json::Value;

use super::{At, Errors, names};
use crate::json::{Json, quote};

const ANNOTATIONS_LIMIT: usize = 256 * 1024;
pub(crate) const ORPHAN: &str = "orphan";
pub(crate) const FOREGROUND: &str = "foregroundDeletion";

impl Errors {
    pub fn labels(&mut self, labels: &At) {
        for (key, value) in labels.entries() {
            self.text(&labels.path, key, names::qualified);
            self.text(&labels.path, value.text(), names::label_value);
        }
    }

    pub fn annotations(&mut self, annotations: &At) {
        let mut size = 0;
        for (key, value) in annotations.entries() {
            for problem in names::qualified(&key.to_lowercase()) {
                self.invalid_text(&annotations.path, key, problem);
            }
            size += key.len() + value.text().len();
        }
        if size > ANNOTATIONS_LIMIT {
            self.too_long(&annotations.path, ANNOTATIONS_LIMIT);
        }
    }

    pub fn object_name(&mut self, metadata: &At, rule: names::Rule) {
        if let Some(prefix) = metadata.find("generateName") {
            // A prefix may end in a dash, since more follows.
            let masked = match prefix.text().strip_suffix('-') {
                Some(start) if !start.is_empty() => format!("{start}a"),
                _ => prefix.text().to_owned(),
            };
            for problem in rule(&masked) {
                self.invalid(&prefix, problem);
            }
        }
        match metadata.find("name") {
            Some(name) => self.name(&name, rule),
            None => self.required(&metadata.child("name"), "name or generateName is required"),
        }
    }

    /// All of the metadata but its name.
    pub fn metadata(&mut self, metadata: &At) {
        self.not_negative(metadata, &["generation"]);
        if let Some(labels) = metadata.find("labels") {
            self.labels(&labels);
        }
        if let Some(annotations) = metadata.find("annotations") {
            self.annotations(&annotations);
        }
        if let Some(owners) = metadata.find("ownerReferences") {
            self.owners(&owners);
        }
        if let Some(finalizers) = metadata.find("finalizers") {
            for finalizer in finalizers.items() {
                self.text(&finalizers.path, finalizer.text(), names::qualified);
            }
            if finalizers.has(ORPHAN) && finalizers.has(FOREGROUND) {
                let detail = format!("finalizer {ORPHAN} and {FOREGROUND} cannot be both set");
                self.invalid(&finalizers, detail);
            }
        }
    }

    /// Most built-in kinds only take finalizers with a domain.
    pub fn standard_finalizers(&mut self, parent: &At) {
        for finalizer in parent.each("finalizers") {
            if !is_standard_finalizer(finalizer.text()) {
                let detail = "name is neither a standard finalizer name nor is it fully qualified";
                self.invalid(&finalizer, detail);
            }
        }
    }

    fn owners(&mut self, owners: &At) {
        let mut controller = None;
        for owner in owners.items() {
            let api_version = owner["apiVersion"].text();
            if api_version.is_empty()
                || api_version.ends_with('/')
                || api_version.matches('/').count() > 1
            {
                self.invalid_text(
                    &owners.child("apiVersion"),
                    api_version,
                    "version must not be empty",
                );
            }
            for field in ["kind", "name", "uid"] {
                if owner[field].is_blank() {
                    self.invalid_text(&owners.child(field), "", "must not be empty");
                }
            }
            if api_version == "v1" && owner["kind"] == "Event" {
                self.invalid(
                    &owners.showing(owner),
                    "/v1, Kind=Event is disallowed from being an owner",
                );
            }
            if owner["controller"].is_true() {
                let this = format!("{}/{}", owner["kind"].text(), owner["name"].text());
                match &controller {
                    None => controller = Some(this),
                    Some(first) => self.invalid(owners, format!("Only one reference can have Controller set to true. Found \"true\" in references for {first} and {this}")),
                }
            }
        }
    }

    pub fn metadata_update(&mut self, metadata: &At, old: &Value) {
        if !old["deletionTimestamp"].is_null() {
            let finalizers = metadata["finalizers"].items().iter().map(Json::text);
            let mut added: Vec<_> = finalizers
                .filter(|it| !old["finalizers"].has(it))
                .map(quote)
                .collect();
            added.sort();
            added.dedup();
            if !added.is_empty() {
                let detail = format!(
                    "no new finalizers can be added if the object is being deleted, found new finalizers []string{{{}}}",
                    added.join(", ")
                );
                self.forbidden(&metadata.child("finalizers"), detail);
            }
        }
        for field in ["uid", "deletionTimestamp", "deletionGracePeriodSeconds"] {
            if metadata[field] != old[field] {
                self.immutable(&metadata.at(field), &old[field]);
            }
        }
    }

    pub fn label_selector(&mut self, selector: &At) {
        self.labels(&selector.at("matchLabels"));
        for expression in selector.each("matchExpressions") {
            let values = expression.at("values");
            match expression["operator"].text() {
                "In" | "NotIn" if values.is_blank() => self.required(
                    &values.path,
                    "must be specified when `operator` is 'In' or 'NotIn'",
                ),
                "Exists" | "DoesNotExist" if !values.is_blank() => self.forbidden(
                    &values.path,
                    "may not be specified when `operator` is 'Exists' or 'DoesNotExist'",
                ),
                "In" | "NotIn" | "Exists" | "DoesNotExist" => {}
                _ => self.invalid(&expression.at("operator"), "not a valid selector operator"),
            }
            self.name(&expression.at("key"), names::qualified);
            for value in expression.each("values") {
                self.name(&value, names::label_value);
            }
        }
    }

    /// Checks a list of the standard `Condition`.
    pub fn conditions(&mut self, status: &At) {
        let mut seen = Vec::new();
        for condition in status.each("conditions") {
            let kind = condition.at("type");
            if seen.contains(&kind.value) {
                self.duplicate(&kind);
            }
            seen.push(kind.value);
            self.name(&kind, names::qualified);
            self.one_of(&condition.at("status"), &["False", "True", "Unknown"]);
            if condition["observedGeneration"].int() < 0 {
                self.invalid(
                    &condition.at("observedGeneration"),
                    "must be greater than or equal to zero",
                );
            }
            for field in ["lastTransitionTime", "reason"] {
                if condition[field].is_blank() {
                    self.required(&condition.child(field), "");
                }
            }
        }
    }

    /// Checks a number or a percentage, and returns its digits' value.
    pub fn count_or_percent(&mut self, at: &At, is_capped: bool) -> i64 {
        let Some(text) = at.as_str() else {
            if at.int() < 0 {
                self.invalid(at, "must be greater than or equal to 0");
            }
            return at.int();
        };
        let digits = text
            .strip_suffix('%')
            .filter(|it| it.bytes().all(|byte| byte.is_ascii_digit()));
        let Some(percent) = digits.and_then(|digits| digits.parse().ok()) else {
            self.invalid(at, "a valid percent string must be a numeric string followed by an ending '%' (e.g. '1%',  or '93%', regex used for validation is '[0-9]+%')");
            return text.parse().unwrap_or(0);
        };
        if is_capped && percent > 100 {
            self.invalid(at, "must not be greater than 100%");
        }
        percent
    }
}

pub(crate) fn is_standard_finalizer(name: &str) -> bool {
    name.contains('/') || ["kubernetes", ORPHAN, FOREGROUND].contains(&name)
}
