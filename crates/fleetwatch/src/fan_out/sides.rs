//! The two controllers of a fan-out: one in the members, and its companion on the hub.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};

use super::{FanOut, HubRole, deferred};
use crate::{
    BoxError, Cluster, ClusterName, Key, ObjectName,
    cache::ChangeFilter,
    context::{
        names::inventory_annotation, run::RunState, run_context::RunContext, runtime::Runtime,
    },
    controller::{
        inbox::Inbox,
        primary::{ExtraKeys, Primary},
        spec::{ControllerSpec, Extension},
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
        spec: &'a ControllerSpec,
        primary: &'a Primary,
        name: &'a ObjectName,
        found: Option<(Arc<Record>, bool)>,
        run_cx: &'a RunContext,
    ) -> BoxFuture<'a, Result<Outcome, BoxError>> {
        self.0
            .run_member(spec, primary, name, found, run_cx)
            .boxed()
    }

    /// What the fan-out itself writes to the hub object must not wake its members.
    fn primary_filter(&self, spec: &ControllerSpec, manager: &str) -> ChangeFilter {
        ChangeFilter::OutsideStatusAnd(inventory_annotation(manager, &spec.name).into())
    }

    fn problem(&self, spec: &ControllerSpec, sharded: bool) -> Option<String> {
        if let Some(mistake) = &self.0.mistake {
            return Some(mistake.to_string());
        }
        if spec.on_members != Some(true) || self.status_field() == Some("") {
            return Some(
                "a fan-out runs in the members, and its reports need a field with a name".into(),
            );
        }
        let needs_reports = spec.has_finalizer() || !self.0.summarizers.is_empty();
        (sharded && needs_reports && self.0.field.is_none()).then(|| {
            "shards learn of each other's clean-ups and results from the reports, so it cannot be `without_reports`".into()
        })
    }

    fn status_field(&self) -> Option<&str> {
        self.0.field.as_deref()
    }

    /// No user's controller can have their names.
    fn companions(&self, spec: &ControllerSpec, sharded: bool) -> Vec<ControllerSpec> {
        let side = |suffix: &str, role: HubRole| ControllerSpec {
            extension: Some(Box::new(HubSide(FanOut {
                role,
                ..self.0.clone()
            }))),
            finalizers: spec.finalizers.clone(),
            decodes: spec.decodes.clone(),
            on_members: Some(false),
            optional: spec.optional,
            hides_status: true,
            on_each_replica: role.reports(),
            is_companion: true,
            pause_after_write: Some(REPORT_BATCH),
            ..ControllerSpec::new(&format!("{}.{suffix}", spec.name), spec.primary.clone())
        };
        if sharded {
            vec![side("hub", HubRole::Lead), side("reports", HubRole::Report)]
        } else {
            vec![side("hub", HubRole::Both)]
        }
    }

    /// The Secrets that keep deleted objects for this member.
    fn extra_keys(
        &self,
        spec: &ControllerSpec,
        runtime: &Runtime,
        member: &ClusterName,
    ) -> Option<ExtraKeys> {
        spec.has_finalizer().then(|| ExtraKeys {
            kind: deferred::kind(),
            selection: self.0.deferred_in(runtime, member),
            name_of: deferred::object_name,
        })
    }

    fn task_in(&self, member: &Cluster) -> Option<BoxFuture<'static, ()>> {
        self.0
            .field
            .is_some()
            .then(|| self.0.clone().follow_reachability(member.clone()).boxed())
    }

    fn handle_run_ended(&self, key: &Key, outcome: &Outcome, run_state: &mut RunState) {
        if let Some(object) = run_state.reports_on.take() {
            self.0
                .post(&key.cluster, &object, outcome, run_state.result.take());
        }
    }
}

impl Extension for HubSide {
    fn run<'a>(
        &'a self,
        spec: &'a ControllerSpec,
        _: &'a Primary,
        name: &'a ObjectName,
        found: Option<(Arc<Record>, bool)>,
        run_cx: &'a RunContext,
    ) -> BoxFuture<'a, Result<Outcome, BoxError>> {
        self.0
            .run_hub(spec, name, found.map(|(record, _)| record), run_cx)
            .boxed()
    }

    fn handle_start(&self, inbox: &Arc<Inbox>) {
        if self.0.role.reports() {
            self.0.store.hub.get_or_init(|| inbox.clone());
        }
    }

    fn handle_term_ended(&self) {
        self.0.handle_term_ended();
    }
}
