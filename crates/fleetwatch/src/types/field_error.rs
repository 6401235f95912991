//! What the server found wrong with one field of a write.

use std::fmt;

/// The phrases in which the server's validation says that a field cannot change. It has no reason code for that.
const IMMUTABLE: [&str; 7] = [
    "immutable",
    "may not change once set",
    "updates to statefulset spec",
    "pod updates may not",
    "cannot change roleRef",
    "are forbidden",
    "may not be changed in an update",
];

/// One cause of a refusal, from [`Error::field_errors`](crate::Error::field_errors).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldError {
    field: String,
    reason: String,
    message: String,
    immutable: bool,
    about_null: bool,
}

impl FieldError {
    /// The message about a Secret is withheld, since the server quotes what it rejects (G9).
    pub(crate) fn new(field: &str, reason: &str, message: &str, of_secret: bool) -> Self {
        // The quoted value comes first and is the user's text, so only the explanation after it counts.
        let explanation = match reason {
            "FieldValueInvalid" => message.rsplit(": ").next().unwrap_or(message),
            _ => message,
        };
        Self {
            field: field.into(),
            reason: reason.into(),
            message: if of_secret {
                String::new()
            } else {
                message.into()
            },
            immutable: IMMUTABLE.iter().any(|phrase| explanation.contains(phrase)),
            about_null: message.contains("null"),
        }
    }

    /// The path of the field, such as `spec.ports[0].port`. It may be empty.
    pub fn field(&self) -> &str {
        &self.field
    }

    /// The server's code for the problem, such as `FieldValueRequired` or `FieldValueForbidden`.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// The server's explanation. It is empty for a Secret.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Whether the field cannot be changed on an existing object. For a custom resource, the message of
    /// the validation rule has to say "immutable".
    pub fn is_immutable(&self) -> bool {
        self.immutable
    }

    pub(crate) fn is_about_null(&self) -> bool {
        self.about_null
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: {}",
            self.field,
            if self.message.is_empty() {
                &self.reason
            } else {
                &self.message
            }
        )
    }
}
