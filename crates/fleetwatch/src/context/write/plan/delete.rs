//! Deleting an object.

use std::time::Duration;

use serde_json::json;

use super::author::request_as;
use crate::{
    client::{ApiRequest, Verb},
    object::Record,
};

/// What becomes of the dependents of a deleted object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub enum Propagation {
    /// The object goes at once, and its dependents afterwards.
    #[default]
    Background,
    /// The object stays until its dependents have gone.
    Foreground,
    /// The dependents stay.
    Orphan,
}

#[derive(Default)]
pub(crate) struct DeleteOptions {
    pub propagation: Propagation,
    pub grace_period: Option<Duration>,
    pub if_unchanged: bool,
    pub dry_run: bool,
}

impl DeleteOptions {
    pub fn if_unchanged(propagation: Propagation) -> Self {
        Self {
            propagation,
            if_unchanged: true,
            ..Self::default()
        }
    }

    pub fn plan(&self, target: &Record) -> Option<ApiRequest> {
        if target.deleting && self.grace_period.is_none() {
            return None;
        }
        // Rounded up, because zero removes a pod without waiting for it to stop.
        let seconds = self
            .grace_period
            .map(|period| period.as_secs() + u64::from(period.subsec_nanos() > 0));
        // With a body, the server reads no option from the query.
        let body = json!({
            "preconditions": {"uid": target.uid(), "resourceVersion": self.if_unchanged.then(|| target.version())},
            "propagationPolicy": self.propagation,
            "gracePeriodSeconds": seconds,
            "dryRun": self.dry_run.then_some(["All"]),
        });
        Some(
            request_as("", Verb::Delete, &target.reference())
                .dry_run(self.dry_run)
                .body(&body),
        )
    }
}
