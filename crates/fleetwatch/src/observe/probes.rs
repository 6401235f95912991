//! The checks behind `/healthz` and `/readyz`, and their answers in the format of Kubernetes' own.

use std::{fmt, sync::Arc};

use http::StatusCode;
use parking_lot::Mutex;
use slab::Slab;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Probe {
    Liveness,
    Readiness,
}

#[derive(Clone)]
pub(crate) struct Check {
    name: String,
    /// None if it passes.
    problems: Vec<String>,
}

impl Check {
    pub fn new(name: impl Into<String>, problems: impl IntoIterator<Item = impl ToString>) -> Self {
        Self {
            name: name.into(),
            problems: problems.into_iter().map(|it| it.to_string()).collect(),
        }
    }
}

/// A failure always lists the checks, because the kubelet puts the answer into an Event.
pub(super) fn answer(probe: Probe, checks: &[Check], query: &str) -> (StatusCode, String) {
    let passed = checks.iter().all(|check| check.problems.is_empty());
    if passed
        && !query
            .split('&')
            .any(|parameter| parameter.split('=').next() == Some("verbose"))
    {
        return (StatusCode::OK, "ok\n".into());
    }
    let lines = checks
        .iter()
        .map(|Check { name, problems }| match problems.as_slice() {
            [] => format!("[+]{name} ok"),
            problems => format!("[-]{name} failed: {}", problems.join("; ")),
        });
    let lines: String = lines
        .map(|line| line.replace(char::is_control, " ") + "\n")
        .collect();
    let probe = if probe == Probe::Liveness {
        "healthz"
    } else {
        "readyz"
    };
    let (status, verdict) = if passed {
        (StatusCode::OK, "passed")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "failed")
    };
    (status, format!("{lines}{probe} check {verdict}\n"))
}

/// The holds on one manager's readiness.
#[derive(Clone, Default)]
pub(crate) struct Holds(Arc<Mutex<Slab<Check>>>);

impl Holds {
    pub fn add(&self, name: &str) -> ReadinessHold {
        let slot = self.0.lock().insert(Check::new(name, ["not ready yet"]));
        ReadinessHold {
            holds: self.clone(),
            slot,
        }
    }

    pub fn checks(&self) -> Vec<Check> {
        self.0
            .lock()
            .iter()
            .map(|(_, check)| check.clone())
            .collect()
    }
}

/// Keeps `/readyz` failing until it is dropped. It comes from
/// [`Handle::hold_readiness`](crate::Handle::hold_readiness).
#[must_use = "readiness is held only until this is dropped"]
pub struct ReadinessHold {
    holds: Holds,
    slot: usize,
}

impl ReadinessHold {
    /// Replaces the reason that `/readyz` gives. Anyone who can reach the port can read it.
    pub fn explain(&self, reason: impl fmt::Display) {
        let problems = vec![reason.to_string()];
        self.holds.0.lock()[self.slot].problems = problems;
    }
}

impl Drop for ReadinessHold {
    fn drop(&mut self) {
        self.holds.0.lock().remove(self.slot);
    }
}
