//! A sequence of requests.
//!
//! In a body, `$uid:Kind/name` stands for the uid that a server last gave for that object, `$version:` for
//! its latest version and `$stale:` for its first.

use std::fmt;

use serde_json::Value;

use super::template::Kind;

pub const NAMESPACE: &str = "test";
/// A sequence deletes this one, where it runs with the garbage collector.
pub const DOOMED: &str = "x-doomed";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Requests,
    /// The real server's controllers change these after the reply, so the states are compared once they agree.
    Definitions,
    Garbage,
}

#[derive(Clone)]
pub struct Step {
    /// A method, a type of patch, `EDIT` to get and put an object, or `PAGES` to follow a list's tokens.
    pub method: &'static str,
    pub path: String,
    pub body: Value,
    pub wants_metadata: bool,
    /// Whether a service account with few rights sends it.
    pub is_limited: bool,
}

impl Step {
    pub fn new(method: &'static str, path: impl Into<String>, body: Value) -> Self {
        Self {
            method,
            path: path.into(),
            body,
            wants_metadata: false,
            is_limited: false,
        }
    }
}

#[derive(Clone)]
pub struct Case {
    pub mode: Mode,
    pub kinds: Vec<&'static Kind>,
    pub steps: Vec<Step>,
    pub watches_selector: bool,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().try_for_each(|step| {
            let notes = [
                (step.wants_metadata, " (metadata)"),
                (step.is_limited, " (limited)"),
            ];
            let notes: String = notes.iter().filter(|it| it.0).map(|it| it.1).collect();
            writeln!(f, "{} {}{notes} {}", step.method, step.path, step.body)
        })
    }
}

impl Case {
    pub fn namespace(&self) -> &'static str {
        if self.steps.iter().any(|step| step.path.contains(DOOMED)) {
            DOOMED
        } else {
            NAMESPACE
        }
    }
}
