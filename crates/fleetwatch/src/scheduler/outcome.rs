//! How a run ended.

use std::time::Duration;

pub(crate) enum Outcome {
    Succeeded,
    /// The clean-up is done and the finalizer removed, which ends the key.
    Released,
    /// There is no object to run for, and so no key.
    Absent,
    Failed(Failure),
}

pub(crate) struct Failure {
    pub message: String,
    pub terminal: bool,
    /// It lost a race with another writer, and the next run will know better.
    pub routine: bool,
    /// How long an overloaded server has asked to be left alone.
    pub retry_after: Duration,
    pub abort: Option<Abort>,
}

/// How a run ended that did not return.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Abort {
    Panic,
    Timeout,
}
