//! Turning the server's refusals into errors with a cause.

use std::time::Duration;

use serde::Deserialize;

use super::{ApiRequest, Verb};
use crate::{Cause, Error, FieldError};

const MAX_MESSAGE: usize = 2000;
const MAX_RETRY_AFTER: u64 = 300;

/// The parts of a `Status` that matter here. Many refusals are plain text instead.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
    reason: String,
    message: String,
    details: StatusDetails,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StatusDetails {
    name: String,
    kind: String,
    causes: Vec<StatusCause>,
    retry_after_seconds: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusCause {
    reason: String,
    message: String,
    field: String,
}

/// `code` is absent for an `ERROR` event, which carries its own.
pub(crate) fn status_error(
    call: Option<&ApiRequest>,
    code: Option<u16>,
    retry_after: Option<u64>,
    body: &[u8],
) -> Error {
    let status = serde_json::from_slice(body).unwrap_or_else(|_| Status {
        message: String::from_utf8_lossy(body).into(),
        ..Status::default()
    });
    let code = code.unwrap_or(status.code);
    let cause = cause_of(call, code, &status);
    let retry_after = retry_after.or(status.details.retry_after_seconds);
    let of_secret =
        call.is_some_and(|call| call.kind.is_secret()) || status.details.kind == "Secret";
    let field_error =
        |it: &StatusCause| FieldError::new(&it.field, &it.reason, &it.message, of_secret);
    Error::new(cause, message_of(call, code, cause, &status)).with(|details| {
        details.code = Some(code);
        details.retry_after =
            retry_after.map(|seconds| Duration::from_secs(seconds.min(MAX_RETRY_AFTER)));
        // Admission comes before storage.
        details.in_doubt =
            code >= 500 && cause == Cause::Unavailable && !status.says(&["failed calling webhook"]);
        if matches!(cause, Cause::Invalid | Cause::NotOurs) {
            details.field_errors = status.details.causes.iter().map(field_error).collect();
        }
        details.version_ahead = status.has_cause("ResourceVersionTooLarge");
    })
}

/// A refusal by the server gets its cause, code and field errors, as for a call through a context.
impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                let status = serde_json::to_value(status).unwrap_or_default();
                let call = |kind| {
                    ApiRequest::new(
                        Verb::Update,
                        &kind,
                        None,
                        status["details"]["name"].as_str(),
                    )
                };
                // The call is not known, so the status has to say whether its message may quote a Secret.
                let call = match status["details"]["kind"].as_str() {
                    Some("Secret" | "secrets") => Some(call(crate::Kind::new("v1", "Secret"))),
                    Some("namespaces") | None => None,
                    Some(kind) => Some(call(crate::Kind::new("v1", kind))),
                };
                status_error(call.as_ref(), None, None, status.to_string().as_bytes())
            }
            kube::Error::Service(error) => error.downcast().map_or_else(Self::other, |own| *own),
            other => Self::other(other),
        }
    }
}

impl Status {
    fn has_cause(&self, reason: &str) -> bool {
        self.details
            .causes
            .iter()
            .any(|cause| cause.reason == reason)
    }

    fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.message.contains(phrase))
    }
}

fn cause_of(call: Option<&ApiRequest>, code: u16, status: &Status) -> Cause {
    let details = &status.details;
    let about_namespace =
        call.is_some_and(|call| call.kind.name() != "Namespace") && details.kind == "namespaces";
    let about_collection = call.is_none_or(|call| matches!(call.verb, Verb::List | Verb::Watch));
    match code {
        401 => Cause::Unauthorized,
        403 if status.has_cause("NamespaceTerminating") => Cause::NoNamespace,
        403 => Cause::Forbidden,
        404 if about_namespace => Cause::NoNamespace,
        404 if details.name.is_empty() || about_collection => Cause::NotServed,
        404 if call.is_some_and(|call| misses_another_object(call, details)) => Cause::Invalid,
        404 => Cause::Gone,
        409 if status.has_cause("FieldManagerConflict") => Cause::NotOurs,
        409 if status.reason == "AlreadyExists" => Cause::AlreadyExists,
        // The wording depends on the verb, and on the layer that notices.
        409 if status.says(&[
            "UID in precondition",
            "UID in the precondition",
            "uid mismatch",
        ]) =>
        {
            Cause::Gone
        }
        409 | 410 => Cause::Conflict,
        422 if details
            .causes
            .iter()
            .any(|cause| cause.field == "metadata.uid") =>
        {
            Cause::Gone
        }
        429 if status.has_cause("DisruptionBudget") || status.says(&["disruption budget"]) => {
            Cause::DisruptionBudget
        }
        // The server reports a body that it can never store as its own failure.
        500 if status.says(&[
            "failed to create typed patch object",
            "request is too large",
            "larger than max",
        ]) =>
        {
            Cause::Invalid
        }
        408 | 429 | 500.. => Cause::Unavailable,
        400..500 => Cause::Invalid,
        _ => Cause::Unavailable,
    }
}

/// As when a RoleBinding names a Role that does not exist. A create or an apply cannot miss its own object.
fn misses_another_object(call: &ApiRequest, details: &StatusDetails) -> bool {
    call.subresource.is_none()
        && (matches!(call.verb, Verb::Create | Verb::Apply)
            || call.name.as_ref() != Some(&details.name))
}

fn message_of(call: Option<&ApiRequest>, code: u16, cause: Cause, status: &Status) -> String {
    let writes_secret = call.is_some_and(|call| call.verb.is_write() && call.kind.is_secret());
    // The server and its webhooks quote what they reject. A denial by RBAC does not.
    if writes_secret
        && !(cause == Cause::Forbidden
            && status.says(&["cannot "])
            && status.says(&["in API group"]))
    {
        let fields: Vec<&str> = status
            .details
            .causes
            .iter()
            .map(|cause| cause.field.as_str())
            .collect();
        return format!(
            "{cause:?} (HTTP {code}, fields {fields:?}); the message is withheld for a Secret"
        );
    }
    let text = status
        .message
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    let text = &text[..text.floor_char_boundary(MAX_MESSAGE)];
    match (cause, call) {
        (Cause::NotServed, Some(call)) => not_served(&call.kind),
        (Cause::Unauthorized, _) => "the server rejects the credentials (HTTP 401)".to_owned(),
        _ if text.is_empty() => format!("HTTP {code}"),
        _ => format!("{text} (HTTP {code})"),
    }
}

pub(super) fn not_served(kind: &crate::Kind) -> String {
    format!(
        "the server does not serve {kind} in {}; is its CRD installed?",
        kind.api_version()
    )
}
