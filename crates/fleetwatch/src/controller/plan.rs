//! A controller with its types erased: all that the runtime needs to run it.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};

use super::{
    Cleanup,
    fan_out::{FanOut, Part},
    link::Link,
    names::inventory_annotation,
    source::NamedSource,
};
use crate::{
    BoxError, Cause, Error, Result,
    backoff::Backoff,
    cache::{Lens, ReadSpec},
    name::is_dns_label,
    object::Record,
    tuning::LONGEST_WAIT,
};

pub(super) type Hook<T> =
    Box<dyn Fn(Option<Arc<Record>>, Link) -> BoxFuture<'static, Result<T, BoxError>> + Send + Sync>;

type Decodes = Arc<dyn Fn(&Arc<Record>) -> Result<()> + Send + Sync>;

pub(crate) struct Plan {
    pub name: Arc<str>,
    /// Absent for a controller that runs per cluster.
    pub(super) primary: Option<ReadSpec>,
    pub(super) duty: Duty,
    /// Whether it runs in the members in place of the home cluster, unless that is left to the manager.
    pub on_members: Option<bool>,
    pub(super) sharded_by_name: bool,
    pub(super) reconcile: Hook<()>,
    /// Each clean-up hook, with the name of its finalizer.
    pub(super) hooks: Vec<(String, Hook<Cleanup>)>,
    /// Those names, each once. The hub side of a fan-out has them, and no hooks.
    pub(super) finalizers: Vec<String>,
    /// Whether the controller's view can decode one of its objects.
    pub(super) decodes: Decodes,
    pub(super) former_managers: Vec<String>,
    pub(super) include_terminating: bool,
    pub workers: usize,
    pub timeout: Duration,
    /// Its kind may not be installed, so readiness does not wait for it.
    pub optional: bool,
    pub(super) backoff: Backoff,
    pub(super) warm: Vec<ReadSpec>,
    /// The queries of explicit watches, so that a mistake in one stops the start.
    pub(super) watched: Vec<ReadSpec>,
    pub(super) sources: Vec<Arc<NamedSource>>,
}

pub(super) enum Duty {
    Reconcile,
    /// Runs for each hub object and member.
    Member(FanOut),
    /// Gathers the members' reports on the hub, and keeps the finalizers.
    Hub(FanOut),
}

impl Plan {
    pub(super) fn new(name: &str, primary: Option<ReadSpec>) -> Self {
        Self {
            name: name.into(),
            primary,
            duty: Duty::Reconcile,
            on_members: None,
            sharded_by_name: false,
            reconcile: Box::new(|_, _| std::future::ready(Ok(())).boxed()),
            hooks: Vec::new(),
            finalizers: Vec::new(),
            decodes: Arc::new(|_| Ok(())),
            former_managers: Vec::new(),
            include_terminating: false,
            workers: 16,
            optional: false,
            timeout: Duration::from_secs(300),
            backoff: Backoff { first: Duration::from_millis(10), longest: Duration::from_secs(60) },
            warm: Vec::new(),
            watched: Vec::new(),
            sources: Vec::new(),
        }
    }

    /// The companions that a fan-out has on the hub. No user's controller can have their names.
    pub fn hub_sides(&self, sharded: bool) -> Vec<Self> {
        let Duty::Member(fan_out) = &self.duty else { return Vec::new() };
        let side = |suffix: &str, part| {
            let plan = Self::new(&format!("{}.{suffix}", self.name), self.primary.clone());
            Self {
                duty: Duty::Hub(FanOut { part, ..fan_out.clone() }),
                finalizers: self.finalizers.clone(),
                decodes: self.decodes.clone(),
                on_members: Some(false),
                optional: self.optional,
                ..plan
            }
        };
        if sharded {
            vec![side("hub", Part::Lead), side("reports", Part::Report)]
        } else {
            vec![side("hub", Part::Both)]
        }
    }

    /// The field of the status in which two fan-outs would overwrite each other's reports.
    pub fn shares_reports_with(&self, other: &Self) -> Option<&str> {
        let (Duty::Member(one), Duty::Member(another)) = (&self.duty, &other.duty) else { return None };
        one.field.as_deref().filter(|_| one.field == another.field && self.may_share_objects_with(other))
    }

    /// A finalizer that one controller would remove before the other has cleaned up.
    pub fn shares_finalizer_with(&self, other: &Self) -> Option<&str> {
        let shared = self.finalizers.iter().find(|finalizer| other.finalizers.contains(finalizer))?;
        self.may_share_objects_with(other).then_some(shared)
    }

    /// Selectors do not keep them apart, since an object can move from one to the other.
    fn may_share_objects_with(&self, other: &Self) -> bool {
        let (Some(ours), Some(theirs)) = (&self.primary, &other.primary) else { return false };
        let in_members = |plan: &Self| plan.on_members == Some(true) && !plan.is_fan_out();
        let apart =
            ours.namespace.is_some() && theirs.namespace.is_some() && ours.namespace != theirs.namespace;
        ours.kind == theirs.kind && in_members(self) == in_members(other) && !apart
    }

    pub(super) fn is_hub_side(&self) -> bool {
        matches!(self.duty, Duty::Hub(_))
    }

    pub(super) fn is_fan_out(&self) -> bool {
        !matches!(self.duty, Duty::Reconcile)
    }

    /// Which changes to its own object run a key. What a fan-out writes there must not wake its members.
    pub(super) fn primary_lens(&self, spec: &ReadSpec, manager: &str) -> Lens {
        match &self.duty {
            Duty::Reconcile => spec.lens.clone(),
            Duty::Member(_) => Lens::OutsideStatusAnd(inventory_annotation(manager, &self.name).into()),
            Duty::Hub(_) => Lens::OutsideStatus,
        }
    }

    pub(super) fn has_finalizer(&self) -> bool {
        !self.finalizers.is_empty()
    }

    pub fn validate(&self, sharded: bool, has_providers: bool) -> Result<()> {
        let fail = |problem: String| {
            Err(Error::new(Cause::Config, format!("controller {:?}: {problem}", self.name)))
        };
        let Backoff { first, longest } = self.backoff;
        if !is_dns_label(&self.name) {
            return fail("a name has at most 63 lower-case letters, digits and inner dashes".into());
        }
        if let Duty::Member(fan_out) = &self.duty
            && (self.on_members != Some(true) || fan_out.field.as_deref() == Some(""))
        {
            return fail("a fan-out runs in the members, and its reports need a field with a name".into());
        }
        if sharded
            && self.has_finalizer()
            && matches!(&self.duty, Duty::Member(fan_out) if fan_out.field.is_none())
        {
            return fail(
                "shards learn of each other's clean-ups from the reports, so it cannot be `without_reports`"
                    .into(),
            );
        }
        if sharded && self.sharded_by_name && self.has_finalizer() {
            return fail(
                "no shard would clean up after a member that has left, so it cannot be `sharded_by_name`"
                    .into(),
            );
        }
        if self.on_members == Some(true) && !has_providers {
            let problem = format!(
                "controller {:?} runs in the members, but the manager has no provider of members",
                self.name
            );
            return Err(Error::new(Cause::Config, problem));
        }
        if self.optional && self.primary.is_none() {
            return fail("it runs per cluster, and so has no kind that could be optional".into());
        }
        if self.workers == 0 || self.timeout.is_zero() {
            return fail("it needs at least one worker and a timeout above zero".into());
        }
        if first.is_zero() || first > longest || longest > LONGEST_WAIT {
            return fail(format!("a backoff from {first:?} to {longest:?} cannot work"));
        }
        let is_valid = |name: &str| name.contains(['/', '.']) && crate::selector::is_label_key(name);
        if let Some(name) = self.finalizers.iter().find(|name| !is_valid(name)) {
            return fail(format!("the finalizer {name:?} is not of the form example.com/name"));
        }
        let mut queries = self.primary.iter().chain(&self.warm).chain(&self.watched);
        queries.try_for_each(|query| query.selection().map(drop)).or_else(|error| fail(error.to_string()))
    }
}
