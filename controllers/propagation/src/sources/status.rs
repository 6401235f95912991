//! Writing the sum of the members' statuses, and what is wrong, into the source's own status.

use fleetwatch::prelude::*;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Subject;
use crate::{
    api::{
        self, Json, digest, items,
        outcome::PROPAGATED,
        record::{Problem, Record, Role},
        source::Source,
    },
    content::{pod_spec_pointer, status},
    records,
    reports::Cx,
};

/// The field managers that write no status of their own accord: this controller, the one that it succeeds, and people.
const NOT_RIVALS: [&str; 3] = [crate::kinds::CONTROLLER_PREFIX, "kubeadmiral", "kubectl"];

/// Those of the condition on a source. A custom resource may have a `Propagated` of its own.
const REASONS: [&str; 7] = [
    "BadAnnotation",
    "BadOverridePolicy",
    "BadPolicy",
    "BadTypeConfig",
    "CheckClusters",
    "NoMemberFits",
    "ReplicasNotPlaced",
];

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct WithStatus {
    status: Json,
}

/// A digest of a status' plain fields, or 0 if it has none. The server may leave out a zero.
fn fingerprint(status: &Value) -> u64 {
    let fields = status.as_object().into_iter().flatten();
    let plain: Vec<_> = fields
        .filter(|(_, value)| value.is_string() || value.as_i64().is_some_and(|it| it != 0))
        .collect();
    if plain.is_empty() { 0 } else { digest(&plain) }
}

/// Takes the condition `Propagated` off a source that is no longer propagated. Returns whether it wrote, which runs the
/// key again.
pub async fn remove_condition(source: &Object<Source>, cx: &Cx) -> Result<bool> {
    let read = api::get::<WithStatus, _>(cx, source.kind(), &source.object_name()).await?;
    let Some(read) = read.filter(|_| !source.is_deleted) else {
        return Ok(false);
    };
    match remove_condition_from(&read, &read.status.value(), cx).await {
        // A stale condition is better than a finalizer that stays for good.
        Err(error) if matches!(error.cause(), Cause::Forbidden | Cause::Invalid) => {
            tracing::warn!("the condition {PROPAGATED} stays: {error}");
            Ok(false)
        }
        outcome => outcome,
    }
}

/// Returns whether the status had it.
async fn remove_condition_from(
    source: &Object<WithStatus>,
    status: &Value,
    cx: &Cx,
) -> Result<bool> {
    let (ours, others): (Vec<_>, Vec<_>) = items(&status["conditions"]).iter().partition(|it| {
        it["type"] == PROPAGATED && REASONS.iter().any(|ours| it["reason"] == *ours)
    });
    if !ours.is_empty() {
        let patch = json!({"status": {"conditions": (!others.is_empty()).then_some(others)}});
        cx.patch(source, patch)
            .subresource("status")
            .if_unchanged()
            .await?;
    }
    Ok(!ours.is_empty())
}

impl Subject<'_> {
    pub(super) async fn write_status(&self) -> Result<()> {
        let (Some(record), kind) = (self.record, &self.config.source_type) else {
            return Ok(());
        };
        let has_conditions = pod_spec_pointer(kind).is_some() && kind.kind != "CronJob"
            || kind.id() == ("", "Service");
        if !has_conditions && !status::has_sum(self.config) {
            return Ok(());
        }
        let read = api::get::<WithStatus, _>(self.cx, self.source.kind(), &record.source).await?;
        let Some(source) = read.filter(|it| it.uid() == self.source.uid()) else {
            return Ok(());
        };
        let mut stored = source.status.value();
        let problem = records::problem_of(record, &self.outcomes.clusters);
        if problem.is_none() && remove_condition_from(&source, &stored, self.cx).await? {
            // The change runs this key again.
            return Ok(());
        }
        let mut patch = self.sum(record, &stored);
        if !patch.is_empty() && self.has_other_writer(record, &stored).await? {
            patch.clear();
        }
        let is_sum = !patch.is_empty();
        if let Some(condition) = problem
            .and_then(|problem| self.condition(problem, &stored))
            .filter(|_| has_conditions || stored["conditions"].is_array())
        {
            let earlier = patch.get("conditions").map_or(&[][..], items);
            patch.insert(
                "conditions".into(),
                earlier.iter().cloned().chain([condition]).collect(),
            );
        }
        if !patch.is_empty() {
            self.cx.patch_status(&source, &patch).await?;
        }
        if is_sum {
            json_patch::merge(&mut stored, &patch.into());
            self.cx.state().with(record, |memory| {
                memory.written_status = fingerprint(&stored)
            });
        }
        Ok(())
    }

    /// Members that are away, replaced or being left do not count.
    fn sum(&self, record: &Record, stored: &Value) -> Map<String, Value> {
        let scheduled: Vec<_> = record
            .plan
            .members()
            .filter(|(_, role)| matches!(role, Role::Scheduled(_)))
            .collect();
        let mut statuses = Vec::new();
        let mut is_observed = !record.plan.state.inputs.is_empty();
        for (name, _) in scheduled.iter().filter(|_| status::has_sum(self.config)) {
            let summary = self
                .summaries
                .get(*name)
                .filter(|_| self.members.is_ready(name));
            // After a start, a sum of the first few would look like an outage.
            if summary.is_none() && self.members.is_ready(name) {
                return Map::new();
            }
            is_observed &= summary.is_some()
                && self
                    .fresh_summary(name)
                    .is_some_and(|it| it.observed == Some(self.source.generation));
            statuses.push(
                summary
                    .map(|summary| summary.status.value())
                    .unwrap_or_default(),
            );
        }
        match status::has_sum(self.config) {
            true => status::sum(
                stored,
                &statuses,
                is_observed.then_some(self.source.generation),
                self.config,
            ),
            false => Map::new(),
        }
    }

    /// The condition for a problem, unless the source has it already.
    fn condition(&self, Problem { reason, message }: Problem, stored: &Value) -> Option<Value> {
        debug_assert!(REASONS.contains(&reason.as_str()), "{reason}");
        let before = items(&stored["conditions"])
            .iter()
            .find(|it| it["type"] == PROPAGATED);
        if before.is_some_and(|it| it["reason"] == reason && it["message"] == message) {
            return None;
        }
        let since = before.map_or_else(
            || api::now(self.cx).into(),
            |it| it["lastTransitionTime"].clone(),
        );
        Some(
            json!({"type": PROPAGATED, "status": "False", "reason": reason, "message": message, "lastTransitionTime": since}),
        )
    }

    /// Asks the server, since caches have no `managedFields`, but only about a status that this process did not write.
    async fn has_other_writer(&self, record: &Object<Record>, stored: &Value) -> Result<bool> {
        let (is_known, written) = self
            .cx
            .state()
            .with(record, |it| (it.has_other_status_writer, it.written_status));
        if is_known || [0, written].contains(&fingerprint(stored)) {
            return Ok(is_known);
        }
        let is_rival = |entry: &&ManagedFieldsEntry| {
            let fields = entry
                .fields_v1
                .as_ref()
                .and_then(|it| it.0["f:status"].as_object());
            let is_plain = |field: &String| !["f:conditions", "."].contains(&field.as_str());
            let manager = entry.manager.as_deref().unwrap_or_default();
            entry.subresource.as_deref() == Some("status")
                && fields.into_iter().flat_map(Map::keys).any(is_plain)
                && !NOT_RIVALS.iter().any(|start| manager.starts_with(start))
        };
        let managed = self.cx.managed_fields_untracked(&self.source).await?;
        let Some(rival) = managed.iter().find(is_rival) else {
            return Ok(false);
        };
        if self
            .cx
            .state()
            .is_first_with_other_writer(self.source.kind())
        {
            tracing::warn!(
                "{} writes the status of {} {} in the host, so the members' statuses are not added up on it or on others like it",
                rival.manager.as_deref().unwrap_or_default(),
                self.source.kind().name(),
                record.source,
            );
        }
        self.cx
            .state()
            .with(record, |memory| memory.has_other_status_writer = true);
        Ok(true)
    }
}
