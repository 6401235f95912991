//! One key for each object of a federated kind. It decides where a source goes, and keeps that in its record.

mod leaders;
mod placing;
mod roles;
mod status;

use std::{collections::BTreeMap, sync::Arc};

use fleetwatch::prelude::*;
use serde_json::json;

pub use self::status::remove_condition;
use crate::{
    api::{
        self,
        member::{self, Members},
        names,
        outcome::{Outcomes, Status},
        record::{self, Plan, Record},
        source::{Head, Source},
        type_config::{self, TypeConfig},
    },
    content::followers,
    records::{self, collected},
    reports::{Cx, Summary, pause_for},
};

/// What one run has read.
struct Subject<'a> {
    cx: &'a Cx,
    config: &'a TypeConfig,
    source: Object<Source>,
    /// The records of the workloads that it follows.
    leaders: Vec<Object<Record>>,
    record: Option<&'a Object<Record>>,
    previous: &'a Plan,
    outcomes: &'a Status,
    summaries: BTreeMap<String, Summary>,
    members: Arc<Members>,
    /// Whether its followers have noted each copy that it leaves behind.
    may_leave_behind: bool,
}

pub async fn reconcile(head: Object<Head>, cx: Cx) -> Result<()> {
    let kinds = cx.derived(type_config::kinds).await?;
    let Some(config) = kinds.find(head.kind()) else {
        return Ok(());
    };
    let name = head.object_name();
    let mut leaders = Vec::new();
    if let Some(namespace) = name
        .namespace()
        .filter(|_| followers::can_follow(&config.source_type))
    {
        let key = record::follower_key(
            namespace,
            &format!("{}/{}", head.kind().name(), name.name()),
        );
        leaders = record::having::<Record, _>(&cx, true, &key).await?;
    }
    let record = record::of_source(&cx, head.kind(), &name).await?;
    if !head.is_involved && leaders.is_empty() && record.is_none() {
        return Ok(());
    }
    let Some(source) = api::get::<Source, _>(&cx, head.kind(), &name).await? else {
        return Ok(());
    };
    if let Some(record) = record.as_ref().filter(|_| !source.is_deleted)
        && leaders::awaits_record(record, &leaders, &kinds, &cx).await?
    {
        return Ok(());
    }
    let is_exempt = source.annotation(names::NOT_FEDERATED).is_some();
    leaders.retain(|leader| {
        !leader.plan.state.is_dry_run && !is_exempt && !source.is_set(names::NO_FOLLOWING)
    });
    if source.is_deleted {
        leaders = leaders::holding(&source, config, leaders, &kinds, &cx).await?;
    }
    let is_wanted =
        !source.is_deleted && !is_exempt && (source.policy().is_some() || !leaders.is_empty());
    let (mut outcomes, mut may_leave_behind) = (None, true);
    if let Some(record) = &record {
        outcomes = api::get::<Outcomes, _>(&cx, record.kind(), &record.object_name())
            .await?
            .filter(|it| it.uid() == record.uid());
        may_leave_behind = records::followers_know(record, &cx).await?;
    }
    let (no_plan, no_outcomes) = Default::default();
    let subject = Subject {
        cx: &cx,
        config,
        source,
        leaders,
        record: record.as_ref(),
        previous: record.as_ref().map_or(&no_plan, |record| &record.plan),
        outcomes: outcomes.as_ref().map_or(&no_outcomes, |it| &it.status),
        summaries: match record.as_ref().filter(|_| collected::has_summaries(config)) {
            Some(record) => collected::summaries(record, &cx).await?,
            None => BTreeMap::new(),
        },
        members: cx.derived(member::members).await?,
        may_leave_behind,
    };
    let (plan, source) = (subject.plan().await?, &subject.source);
    if !is_wanted && plan.members().next().is_none() {
        if remove_condition(source, &cx).await? {
            return Ok(());
        }
        if let Some(record) = &record {
            records::delete(record, &cx).await?;
        }
        return api::set_finalizer(
            &cx,
            source,
            &source.finalizers,
            names::SOURCE_FINALIZER,
            false,
        )
        .await;
    }
    if !source.is_deleted {
        api::set_finalizer(
            &cx,
            source,
            &source.finalizers,
            names::SOURCE_FINALIZER,
            true,
        )
        .await?;
    }
    // A write to the record runs this key again.
    if !subject.store(&plan).await? && !source.is_deleted {
        subject.write_status().await?;
    }
    pause_for(plan.roles.iter().len(), &cx).await;
    Ok(())
}

impl Subject<'_> {
    /// Returns whether the record had to be written.
    async fn store(&self, plan: &Plan) -> Result<bool> {
        let (cx, source) = (self.cx, &self.source);
        let spec = || {
            plan.spec(
                source.kind(),
                &source.object_name(),
                &self.config.path_definition.replicas_spec,
            )
        };
        let owners = || json!([api::owner_reference(source)]);
        if let Some(record) = self.record {
            let mut changes = Vec::new();
            let mut set = |path: &str, value| {
                changes.push(json!({"op": "add", "path": path, "value": value}))
            };
            if *plan != record.plan || !record.has_state || record.kind != *source.kind() {
                set("/spec", spec());
                let (path, value) = plan.annotation_patch(record.has_state);
                set(&path, value);
            }
            if record.owner_uid.as_deref() != Some(source.uid()) && self.is_surely_alive().await? {
                set("/metadata/ownerReferences", owners());
            }
            if changes.is_empty() {
                let is_held = !record.is_deleted
                    || record
                        .finalizers
                        .iter()
                        .any(|it| it == names::RECORD_FINALIZER);
                return api::set_finalizer(
                    cx,
                    record,
                    &record.finalizers,
                    names::RECORD_FINALIZER,
                    is_held,
                )
                .await
                .map(|()| false);
            }
            let patch = cx.json_patch(record, changes.into());
            // The garbage collector may just have orphaned the record, which decides how the copies go.
            if plan.state.is_ending && !record.plan.state.is_ending {
                patch.if_unchanged().await?
            } else {
                patch.await?
            };
        } else {
            let metadata = json!({
                "name": record::name_for(&source.object_name(), &self.config.source_type).name(),
                "annotations": {names::STATE: plan.annotation()},
                "finalizers": [names::RECORD_FINALIZER],
                "ownerReferences": owners(),
            });
            let kind = record::kind(source.namespace().is_some());
            cx.create_dynamic(&kind, &json!({"metadata": metadata, "spec": spec()}))
                .unowned()
                .untracked()
                .await?;
        }
        if plan.state.notices != self.previous.state.notices && !plan.state.notices.is_empty() {
            cx.publish(
                source,
                Event::warning("Ignored", plan.state.notices.join("; ")).action("Propagate"),
            );
        }
        Ok(true)
    }

    /// The cache may not show yet that the source was deleted with `--cascade=orphan`.
    async fn is_surely_alive(&self) -> Result<bool> {
        if self.source.is_deleted {
            return Ok(false);
        }
        let live = self
            .cx
            .get_dynamic::<Source>(self.source.kind(), self.source.name())
            .live_untracked()
            .await?;
        Ok(live.is_some_and(|live| live.uid() == self.source.uid() && !live.is_deleted))
    }

    /// A member's summary, if it is about the record as that is now.
    fn fresh_summary(&self, member: &str) -> Option<&Summary> {
        self.summaries.get(member).filter(|summary| {
            self.record
                .is_some_and(|record| record.generation == summary.generation)
        })
    }
}
