//! The server's errors, with its own codes, reasons and messages.

use std::fmt::Display;

use serde_json::{Value, json};

use crate::{
    json::{Json, quote},
    validation::Errors,
};

pub(crate) type Result<T, E = Status> = std::result::Result<T, E>;

pub(crate) const NOT_MODELLED: u16 = 501;

#[derive(Clone, Debug)]
pub(crate) struct Status {
    pub code: u16,
    pub reason: &'static str,
    pub message: String,
    pub details: Value,
}

/// What an error is about: a group, a resource or a kind, and a name.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub group: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
}

impl<'a> Subject<'a> {
    pub fn new(group: &'a str, kind: &'a str, name: &'a str) -> Self {
        Self { group, kind, name }
    }

    pub fn details(self) -> Value {
        let fields = [
            ("name", self.name),
            ("group", self.group),
            ("kind", self.kind),
        ];
        let present = fields.into_iter().filter(|(_, value)| !value.is_empty());
        present.collect()
    }

    fn qualified(self) -> String {
        match self.group {
            "" => self.kind.to_owned(),
            group => format!("{}.{group}", self.kind),
        }
    }

    fn status(self, code: u16, reason: &'static str, before: &str, after: &str) -> Status {
        let message = format!("{before}{} {}{after}", self.qualified(), quote(self.name));
        Status::new(code, reason, message).with_details(self.details())
    }

    pub fn not_found(self) -> Status {
        self.status(404, "NotFound", "", " not found")
    }

    pub fn already_exists(self, before: &str) -> Status {
        self.status(409, "AlreadyExists", before, " already exists")
    }

    pub fn conflict(self, why: impl Display) -> Status {
        let before = "Operation cannot be fulfilled on ";
        self.status(409, "Conflict", before, &format!(": {why}"))
    }

    pub fn forbidden(self, why: impl Display) -> Status {
        let mut status = self.status(403, "Forbidden", "", &format!(" is forbidden: {why}"));
        if self.kind.is_empty() {
            status.message = format!("forbidden: {why}");
        } else if self.name.is_empty() {
            status.message = format!("{} is forbidden: {why}", self.qualified());
        }
        status
    }

    /// Fails with 422 if there are errors.
    pub fn check(self, errors: Errors) -> Result<()> {
        if errors.is_empty() {
            Ok(())
        } else {
            Err(self.invalid(&errors))
        }
    }

    pub fn invalid(self, errors: &Errors) -> Status {
        let after = format!(" is invalid: {}", errors.summary());
        let mut status = self.status(422, "Invalid", "", &after);
        status.details.set("causes", errors.causes());
        status
    }
}

impl Status {
    pub fn new(code: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            code,
            reason,
            message: message.into(),
            details: Value::Null,
        }
    }

    pub fn with_details(mut self, details: Value) -> Self {
        self.details = details;
        self
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(400, "BadRequest", message)
    }

    /// An error that the real server does not classify.
    pub fn unclassified(message: impl Into<String>) -> Self {
        Self::new(500, "", message)
    }

    pub fn internal(why: impl Display) -> Self {
        Self::new(
            500,
            "InternalError",
            format!("Internal error occurred: {why}"),
        )
        .with_details(json!({ "causes": [{ "message": why.to_string() }] }))
    }

    pub fn expired(message: impl Into<String>) -> Self {
        Self::new(410, "Expired", message)
    }

    pub fn no_route() -> Self {
        let message = "the server could not find the requested resource";
        Self::new(404, "NotFound", message).with_details(json!({}))
    }

    pub fn method_not_allowed() -> Self {
        let message = "the server does not allow this method on the requested resource";
        Self::new(405, "MethodNotAllowed", message).with_details(json!({}))
    }

    pub fn too_large_version(wanted: u64, current: u64) -> Self {
        let message = format!("Timeout: Too large resource version: {wanted}, current: {current}");
        let cause =
            json!({ "reason": "ResourceVersionTooLarge", "message": "Too large resource version" });
        Self::new(504, "Timeout", message)
            .with_details(json!({ "causes": [cause], "retryAfterSeconds": 1 }))
    }

    /// The refusal of something that a real server does and this one does not.
    pub fn not_modelled(what: impl Display) -> Self {
        let message = format!("the in-memory API server does not model {what}");
        Self::new(NOT_MODELLED, "NotImplemented", message)
    }

    pub fn to_value(&self) -> Value {
        let mut value = success(self.details.clone());
        value.set("status", "Failure");
        value.set("message", self.message.as_str());
        value.set("reason", Some(self.reason).filter(|it| !it.is_empty()));
        value.set("code", self.code);
        value
    }
}

pub(crate) fn success(details: Value) -> Value {
    let mut value =
        json!({ "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success" });
    value.set("details", details);
    value
}
