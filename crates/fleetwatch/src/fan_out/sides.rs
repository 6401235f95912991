//! The two controllers of a fan-out: one in the members, and its companion on the hub.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};

use super::{FanOut, Part, deferred};
use crate::{
    BoxError, Cluster, ClusterName, Key, ObjectName,
    cache::Lens,
    context::{names::inventory_annotation, run::Progress, run_context::Link, runtime::Installation},
    controller::{
        inbox::Inbox,
        primary::{ExtraKeys, Primary},
        spec::{Extension, Plan},
    },
    object::Record,
    scheduler::outcome::Outcome,
};

/// The pause after a write to a hub object, in which the reports of many members gather for the next.
const REPORT_BATCH: Duration = Duration::from_millis(250);

/// Runs for each hub object and member.
pub(super) struct MemberSide(pub FanOut);

/// Gathers the members' reports on the hub, and keeps the finalizers.
struct HubSide(FanOut);

impl Extension for MemberSide {
    fn run<'a>(
        &'a self,
        plan: &'a Plan,
        primary: &'a Primary,
        name: &'a ObjectName,
        found: Option<(Arc<Record>, bool)>,
        link: &'a Link,
    ) -> BoxFuture<'a, Result<Outcome, BoxError>> {
        self.0.run_member(plan, primary, name, found, link).boxed()
    }

    /// What the fan-out itself writes to the hub object must not wake its members.
    fn primary_lens(&self, plan: &Plan, manager: &str) -> Lens {
        Lens::OutsideStatusAnd(inventory_annotation(manager, &plan.name).into())
    }

    fn problem(&self, plan: &Plan, sharded: bool) -> Option<&'static str> {
        if plan.on_members != Some(true) || self.status_field() == Some("") {
            return Some("a fan-out runs in the members, and its reports need a field with a name");
        }
        (sharded && plan.has_finalizer() && self.0.field.is_none()).then_some(
            "shards learn of each other's clean-ups from the reports, so it cannot be `without_reports`",
        )
    }

    fn status_field(&self) -> Option<&str> {
        self.0.field.as_deref()
    }

    /// No user's controller can have their names.
    fn companions(&self, plan: &Plan, sharded: bool) -> Vec<Plan> {
        let side = |suffix: &str, part: Part| Plan {
            extension: Some(Box::new(HubSide(FanOut { part, ..self.0.clone() }))),
            finalizers: plan.finalizers.clone(),
            decodes: plan.decodes.clone(),
            on_members: Some(false),
            optional: plan.optional,
            hides_status: true,
            on_each_replica: part.reports(),
            is_companion: true,
            pause_after_write: Some(REPORT_BATCH),
            ..Plan::new(&format!("{}.{suffix}", plan.name), plan.primary.clone())
        };
        if sharded {
            vec![side("hub", Part::Lead), side("reports", Part::Report)]
        } else {
            vec![side("hub", Part::Both)]
        }
    }

    /// The Secrets that keep deleted objects for this member.
    fn extra_keys(
        &self,
        plan: &Plan,
        installation: &Installation,
        member: &ClusterName,
    ) -> Option<ExtraKeys> {
        plan.has_finalizer().then(|| ExtraKeys {
            kind: deferred::kind(),
            selection: self.0.deferred_in(installation, member),
            name_of: deferred::object_name,
        })
    }

    fn task_in(&self, member: &Cluster) -> Option<BoxFuture<'static, ()>> {
        self.0.field.is_some().then(|| self.0.clone().follow_reachability(member.clone()).boxed())
    }

    fn handle_run_ended(&self, key: &Key, outcome: &Outcome, progress: &mut Progress) {
        if let Some(object) = progress.reports_on.take() {
            self.0.post(&key.cluster, &object, outcome, progress.result.take());
        }
    }
}

impl Extension for HubSide {
    fn run<'a>(
        &'a self,
        plan: &'a Plan,
        _: &'a Primary,
        name: &'a ObjectName,
        found: Option<(Arc<Record>, bool)>,
        link: &'a Link,
    ) -> BoxFuture<'a, Result<Outcome, BoxError>> {
        self.0.run_hub(plan, name, found.map(|(record, _)| record), link).err_into().boxed()
    }

    fn handle_start(&self, inbox: &Arc<Inbox>) {
        if self.0.part.reports() {
            self.0.board.hub.get_or_init(|| inbox.clone());
        }
    }

    fn handle_term_ended(&self) {
        self.0.handle_term_ended();
    }
}
