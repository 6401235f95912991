//! Error answers, in the forms that an API server gives them.

use bytes::Bytes;
use http::StatusCode;
use serde_json::{Value, json};

use super::fault::Answer;

/// An error for the proxy to report. A bare status code converts into one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Failure {
    code: StatusCode,
    status: Value,
    retry_after: Option<u32>,
    plain_text: bool,
}

impl Failure {
    /// A `Status` with this code and the reason that the API server usually gives with it.
    ///
    /// # Panics
    ///
    /// If `code` does not have three digits.
    pub fn new(code: u16) -> Self {
        let reason = match code {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            406 => "NotAcceptable",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            422 => "Invalid",
            429 => "TooManyRequests",
            500 => "InternalError",
            503 => "ServiceUnavailable",
            504 => "Timeout",
            _ => "",
        };
        let status = json!({
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": format!("the fault proxy injected a {code}"),
            "reason": reason,
            "code": code,
        });
        let code = StatusCode::from_u16(code).expect("an HTTP status code has three digits");
        Self {
            code,
            status,
            retry_after: None,
            plain_text: false,
        }
    }

    /// The 504 of a server that is asked for a resource version that it has not reached.
    pub fn resource_version_too_large() -> Self {
        let message = "Too large resource version";
        Self::new(504)
            .message(message)
            .cause("ResourceVersionTooLarge", message)
            .retry_after(1)
    }

    /// Replaces the reason.
    pub fn reason(mut self, reason: &str) -> Self {
        self.status["reason"] = reason.into();
        self
    }

    /// Replaces the message.
    pub fn message(mut self, message: &str) -> Self {
        self.status["message"] = message.into();
        self
    }

    /// Names the object in `details`, which tells a missing object from a missing kind.
    pub fn object(mut self, resource: &str, name: &str) -> Self {
        self.status["details"]["kind"] = resource.into();
        self.status["details"]["name"] = name.into();
        self
    }

    /// Adds to `details.causes`.
    pub fn cause(mut self, reason: &str, message: &str) -> Self {
        let cause = json!({ "reason": reason, "message": message });
        match &mut self.status["details"]["causes"] {
            Value::Array(causes) => causes.push(cause),
            absent => *absent = json!([cause]),
        }
        self
    }

    /// Sets the `Retry-After` header and `details.retryAfterSeconds`.
    pub fn retry_after(mut self, seconds: u32) -> Self {
        self.retry_after = Some(seconds);
        self.status["details"]["retryAfterSeconds"] = seconds.into();
        self
    }

    /// Answers with this text in place of a `Status`. Inside a watch, it is the message.
    pub fn plain_text(mut self, text: &str) -> Self {
        self.plain_text = true;
        self.message(text)
    }

    pub(super) fn to_answer(&self) -> Answer {
        let (content_type, body) = match self.status["message"].as_str() {
            Some(text) if self.plain_text => ("text/plain; charset=utf-8", text.to_owned()),
            _ => ("application/json", self.status.to_string()),
        };
        Answer {
            code: self.code,
            content_type,
            retry_after: self.retry_after,
            body: body.into(),
        }
    }

    pub(super) fn to_event(&self) -> Bytes {
        super::watch::event_line("ERROR", &self.status)
    }
}

impl From<u16> for Failure {
    fn from(code: u16) -> Self {
        Self::new(code)
    }
}
