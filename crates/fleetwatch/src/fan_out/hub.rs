//! The hub's key for a fanned-out object: its finalizer, and the batch of reports in its status.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Map, Value};
use tokio::time::Instant;

use super::{FanOut, failed, placement::Placement, report::ReportState, summary::Entries};
use crate::{
    BoxError, Cause, ClusterName, ObjectName, Result,
    context::write::{Executor, finalizers, status::replace_status_map},
    context::{run_context::RunContext, write::to_json},
    controller::spec::ControllerSpec,
    object::Record,
    scheduler::outcome::Outcome,
    wire::json,
};

impl FanOut {
    pub async fn run_hub(
        &self,
        spec: &ControllerSpec,
        name: &ObjectName,
        found: Option<Arc<Record>>,
        run_cx: &RunContext,
    ) -> Result<Outcome, BoxError> {
        let Some(mut record) = found else {
            self.store.objects.lock().swap_remove(name);
            return Ok(Outcome::Absent);
        };
        let leads = self.role.leads();
        let decodes = if leads {
            spec.check_decodes(&spec.as_given(&record)?, run_cx)
        } else {
            Ok(())
        };
        let mut judged = Ok(());
        if leads && decodes.is_ok() && !record.deleting {
            (record, judged) = self.choose(spec, &record, run_cx).await?;
            if !finalizers::add(run_cx, &record).await? {
                return Ok(Outcome::Succeeded);
            }
        }
        if self.role.reports() {
            record = self.release(name, &record, run_cx).await?;
        }
        if self.role.reports()
            && let Some(reports) = self.store.objects.lock().get_mut(name)
        {
            reports.recent.clear();
        }
        let members = run_cx.members().await?;
        let placement = self.placement(&record, run_cx);
        let entries = |stored: Map<String, Value>| {
            let mut entries = self.entries(name, &record, stored.clone(), &members)?;
            self.keep_placed(&mut entries, &stored, placement.as_ref(), &record);
            Ok(entries)
        };
        let published = self.publish(&record, entries, run_cx).await;
        if leads && record.deleting && finalizers::are_on(run_cx, &record)? {
            let cleaned_up = to_json(&ReportState::CleanedUp)?;
            let entries: Entries = entries(self.stored(published.as_ref().unwrap_or(&record)))?;
            let is_pending = |entry: &Option<Value>| {
                entry
                    .as_ref()
                    .is_none_or(|entry| entry["state"] != cleaned_up)
            };
            let pending: Vec<_> = entries
                .iter()
                .filter(|(_, entry)| is_pending(entry))
                .map(|(name, _)| name)
                .collect();
            let left = self
                .cleanup_timeout
                .saturating_sub(self.cleaning_for(name, &record));
            if !pending.is_empty() && left.is_zero() {
                // Once it is in a Secret, nobody would correct it.
                decodes.clone()?;
                self.defer(&record, &pending, run_cx).await?;
                let members: Vec<_> = pending.iter().map(|member| member.as_str()).collect();
                tracing::warn!(object = %record.reference(), ?members, "these members will clean up when they can");
            }
            if pending.is_empty() || left.is_zero() {
                finalizers::remove(run_cx, &record).await?;
                return Ok(Outcome::Succeeded);
            }
            run_cx.run.requeue_after(left);
        }
        let (published, ()) = (published?, decodes?);
        // A summary of a choice that could not be made would call too few members all of them.
        judged?;
        if leads && !self.summarizers.is_empty() {
            let mut entries = entries(self.stored(&published))?;
            if let Some(placement) = &placement {
                entries.retain(|member, _| placement.chosen.contains(member.as_str()));
            }
            let given = spec.as_given(&record)?;
            for summarizer in &self.summarizers {
                summarizer(
                    given.clone(),
                    entries.clone(),
                    self.field.clone(),
                    run_cx.clone(),
                )
                .await?;
            }
        }
        Ok(Outcome::Succeeded)
    }

    /// Leaves out the members that have nothing to do with the object.
    fn keep_placed(
        &self,
        entries: &mut Entries,
        stored: &Map<String, Value>,
        placement: Option<&Placement>,
        record: &Record,
    ) {
        // With no placement, every member cleans up after a deleted object.
        if self.choosers.is_empty() || (placement.is_none() && record.deleting) {
            return;
        }
        entries.retain(|member, entry| {
            if placement.is_some_and(|it| it.holds(member.as_str())) {
                return true;
            }
            // Only the leader is sure to have seen the latest choice, and so only it drops an entry.
            *entry = stored.get(member.as_str()).cloned();
            entry.is_some() && (placement.is_none() || !self.role.leads())
        });
    }

    /// Not counted from the deletion, or a process that was down meanwhile would give up without trying.
    fn cleaning_for(&self, name: &ObjectName, record: &Record) -> Duration {
        let mut store = self.store.objects.lock();
        let since = &mut store.entry(name.clone()).or_default().cleaning_since;
        since.take_if(|(uid, _)| uid != record.uid());
        since
            .get_or_insert_with(|| (record.uid().into(), Instant::now()))
            .1
            .elapsed()
    }

    /// A member that has not run in this term, or is another's to report, keeps the entry that it has.
    fn entries(
        &self,
        name: &ObjectName,
        record: &Record,
        mut stored: Map<String, Value>,
        members: &BTreeMap<ClusterName, Result<RunContext>>,
    ) -> Result<Entries> {
        let is_elsewhere = |run_cx: &Result<RunContext>| match run_cx {
            Ok(run_cx) => run_cx.cluster.term().check().is_err(),
            Err(error) => error.cause() == Cause::NotOwner,
        };
        let unreachable = self.store.unreachable.lock();
        let mut store = self.store.objects.lock();
        let reports = store.entry(name.clone()).or_default();
        if self.role.reports() {
            reports.retain_members(|member| {
                members
                    .get(member)
                    .is_some_and(|run_cx| !is_elsewhere(run_cx))
            });
        }
        let entry = |(member, run_cx): (&ClusterName, &Result<RunContext>)| {
            let stored = stored.remove(member.as_str());
            let cleaned_up = stored.as_ref().is_some_and(|entry| {
                to_json(&ReportState::CleanedUp).is_ok_and(|done| entry["state"] == done)
            });
            let posted = reports
                .posted
                .get(member)
                .filter(|posted| posted.uid == record.uid());
            let is_done = posted.map_or(cleaned_up, |posted| {
                posted.report.state == ReportState::CleanedUp
            });
            let outage = unreachable.get(member).filter(|_| !is_done);
            let entry = match (posted, run_cx) {
                _ if !self.role.reports() || is_elsewhere(run_cx) => stored,
                (_, Err(error)) if error.cause() != Cause::NotSynced && !cleaned_up => {
                    Some(to_json(&failed(&error.to_string()))?)
                }
                _ if outage.is_some() => {
                    outage.map(|outage| to_json(&failed(outage))).transpose()?
                }
                (Some(posted), Ok(_)) => Some(to_json(&posted.report)?),
                // An object restored from a backup may bring a clean-up with it that never happened here.
                _ => stored.filter(|_| record.deleting || !cleaned_up),
            };
            Ok((member.clone(), entry))
        };
        let mut entries: Entries = members.iter().map(entry).collect::<Result<_>>()?;
        let unlisted = stored.into_iter().filter(|_| !self.role.leads());
        entries.extend(unlisted.map(|(member, entry)| (member.into(), Some(entry))));
        Ok(entries)
    }

    pub(super) fn stored(&self, record: &Record) -> Map<String, Value> {
        let Some(field) = &self.field else {
            return Map::new();
        };
        let stored = json::value_at(&record.json(), ["status", field]).map(serde_json::from_slice);
        stored.and_then(Result::ok).unwrap_or_default()
    }

    /// Returns the object as that leaves it.
    async fn publish(
        &self,
        record: &Arc<Record>,
        entries: impl Fn(Map<String, Value>) -> Result<Entries>,
        run_cx: &RunContext,
    ) -> Result<Arc<Record>> {
        let Some(field) = &self.field else {
            return Ok(record.clone());
        };
        let wanted = |stored| {
            let present = entries(stored)?
                .into_iter()
                .filter_map(|(name, entry)| Some((name.as_str().into(), entry?)));
            Ok(present.collect())
        };
        match replace_status_map(Executor::of(run_cx), record, field, wanted).await {
            Err(error) if error.cause() == Cause::NotServed => {
                let problem =
                    "its kind has no status subresource; add one, or use `without_reports`";
                Err(record.error(Cause::NotServed, "write the status of", problem))
            }
            Err(error)
                if error
                    .to_string()
                    .contains(&format!("unknown field \"status.{field}\"")) =>
            {
                let problem =
                    format!("the kind has no status.{field}; add it to the kind's schema");
                Err(record.error(Cause::Invalid, "write the status of", problem))
            }
            written => written,
        }
    }
}
