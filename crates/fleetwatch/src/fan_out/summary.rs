//! Summing the members' reports into the rest of a hub object's status.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Report, ReportState, generation_of};
use crate::{
    BoxError, Cause, ClusterName, Result, context::run_context::RunContext, object::Record,
};

/// For each member its entry, or `None` while there is nothing to say of it.
pub(super) type Entries = BTreeMap<ClusterName, Option<Value>>;

/// It is given the object without its status, and the field that holds the reports.
pub(super) type Summarizer = Arc<
    dyn Fn(
            Arc<Record>,
            Entries,
            Option<String>,
            RunContext,
        ) -> BoxFuture<'static, Result<(), BoxError>>
        + Send
        + Sync,
>;

/// The reports of a hub object's members, for [`Controller::summarize`](crate::Controller::summarize).
///
/// It has every member that is chosen, also one that has yet to report, so that a part never passes for the whole.
#[derive(Clone, Debug)]
pub struct Reports<R> {
    members: BTreeMap<ClusterName, Option<Report<R>>>,
    generation: Option<i64>,
}

impl<R: DeserializeOwned> Reports<R> {
    pub(super) fn decode(object: &Record, entries: Entries) -> Result<Self> {
        let decode = |(member, entry): (ClusterName, Option<Value>)| {
            let report = entry
                .map(serde_json::from_value)
                .transpose()
                .map_err(|error| {
                    let problem = format!(
                        "the entry of {member} is not the report that `summarize` takes: {error}"
                    );
                    object.error(Cause::Undecodable, "summarize", problem)
                })?;
            Ok((member, report))
        };
        Ok(Self {
            members: entries.into_iter().map(decode).collect::<Result<_>>()?,
            generation: generation_of(object),
        })
    }
}

impl<R> Reports<R> {
    /// How many members are chosen.
    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// Whether no member is chosen.
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Each chosen member, by name, with its latest report. That may be of an earlier generation.
    pub fn iter(&self) -> impl Iterator<Item = (&ClusterName, Option<&Report<R>>)> {
        self.members
            .iter()
            .map(|(member, report)| (member, report.as_ref()))
    }

    /// What the reconciler returned in the members that have reconciled the object's present generation.
    pub fn results(&self) -> impl Iterator<Item = &R> {
        self.current().filter_map(|report| report.result.as_ref())
    }

    /// How many members have reconciled the object's present generation.
    pub fn reconciled(&self) -> usize {
        self.current().count()
    }

    /// Whether every chosen member has. That is so if none is chosen.
    pub fn all_reconciled(&self) -> bool {
        self.reconciled() == self.len()
    }

    fn current(&self) -> impl Iterator<Item = &Report<R>> {
        self.members.values().flatten().filter(|report| {
            report.state == ReportState::Reconciled && report.observed_generation == self.generation
        })
    }
}

/// A summary may be the kind's whole status struct, with no reports in it.
pub(super) fn without_reports(
    object: &Record,
    mut status: Value,
    field: Option<&str>,
) -> Result<Value> {
    let reports = field.and_then(|field| status.as_object_mut()?.remove(field));
    if reports.is_some_and(|it| !it.is_null() && it != serde_json::json!({})) {
        let problem = format!(
            "a summary cannot set status.{}, which holds the reports",
            field.unwrap_or_default()
        );
        return Err(object.error(Cause::Invalid, "write the status of", problem));
    }
    Ok(status)
}
