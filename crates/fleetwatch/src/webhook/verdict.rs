//! What an admission webhook answers.

use std::fmt::Display;

use serde_json::{Value, json};

use crate::Kind;

/// Whether a request may go on, and what its sender is told.
///
/// ```
/// use fleetwatch::webhook::Verdict;
///
/// let verdict = Verdict::allow().warn("spec.legacy is deprecated").invalid("spec.size", "must not shrink");
/// assert!(!verdict.is_allowed());
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Verdict {
    refusal: Option<String>,
    /// Paths of fields, each with its problem.
    invalid: Vec<(String, String)>,
    pub(super) warnings: Vec<String>,
}

/// What a mutator returns, if not just its value. It comes from [`Verdict::with`].
#[must_use]
pub struct Mutated<V> {
    pub(super) object: V,
    pub(super) verdict: Verdict,
}

impl<V> From<V> for Mutated<V> {
    fn from(object: V) -> Self {
        Verdict::allow().with(object)
    }
}

impl Verdict {
    /// Lets the request go on.
    pub fn allow() -> Self {
        Self::default()
    }

    /// Refuses the request with `403 Forbidden`.
    pub fn refuse(reason: impl Display) -> Self {
        Self {
            refusal: Some(reason.to_string()),
            ..Self::default()
        }
    }

    /// Refuses the request with `422 Invalid`, for a field such as `spec.ports[0].port`. Several calls add up.
    pub fn invalid(mut self, field: impl Display, problem: impl Display) -> Self {
        self.invalid.push((field.to_string(), problem.to_string()));
        self
    }

    /// Adds a warning, which kubectl prints whether or not the request is allowed. Keep it within 120 characters.
    pub fn warn(mut self, warning: impl Display) -> Self {
        // The server drops a warning that has a control character.
        self.warnings
            .push(warning.to_string().replace(char::is_control, " "));
        self
    }

    /// For a mutator that also warns or refuses: this verdict with the changed object.
    pub fn with<V>(self, object: V) -> Mutated<V> {
        Mutated {
            object,
            verdict: self,
        }
    }

    /// Whether the request may go on.
    pub fn is_allowed(&self) -> bool {
        self.refusal.is_none() && self.invalid.is_empty()
    }

    pub(super) fn message(&self) -> String {
        let fields = self
            .invalid
            .iter()
            .map(|(field, problem)| format!("{field}: {problem}"));
        self.refusal
            .iter()
            .cloned()
            .chain(fields)
            .collect::<Vec<_>>()
            .join("; ")
    }

    /// The `Status` of a refusal.
    pub(super) fn status(&self, kind: &Kind, name: &str) -> Value {
        if self.invalid.is_empty() {
            return json!({"code": 403, "reason": "Forbidden", "message": self.message()});
        }
        // For `Invalid`, kubectl prints only the causes.
        let general = self.refusal.iter().map(|reason| ("", reason));
        let causes = general.chain(
            self.invalid
                .iter()
                .map(|(field, problem)| (field.as_str(), problem)),
        );
        let causes: Vec<_> =
            causes.map(|(field, message)| json!({"reason": "FieldValueInvalid", "field": field, "message": message})).collect();
        let details =
            json!({"group": kind.group(), "kind": kind.name(), "name": name, "causes": causes});
        json!({"code": 422, "reason": "Invalid", "message": self.message(), "details": details})
    }
}
