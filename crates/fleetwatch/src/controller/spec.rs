//! A controller with its types erased: all that the runtime needs to run it.

use std::{any::Any, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};

use super::{
    inbox::Inbox,
    primary::{ExtraKeys, Primary},
    source::NamedSource,
};
use crate::{
    BoxError, Cause, Cluster, ClusterName, Error, Key, ObjectName, Result,
    cache::{ChangeFilter, ReadSpec, UserIndex},
    context::{cleanup::Cleanup, run::RunState, run_context::RunContext, runtime::Runtime},
    object::Record,
    scheduler::outcome::Outcome,
    types::{name::is_dns_label, tuning::MAX_WAIT},
    util::backoff::Backoff,
};

pub(crate) type Hook<T> = Box<
    dyn Fn(Option<Arc<Record>>, RunContext) -> BoxFuture<'static, Result<T, BoxError>>
        + Send
        + Sync,
>;

type Decodes = Arc<dyn Fn(&Arc<Record>) -> Result<()> + Send + Sync>;

/// What [`Controller`](crate::Controller) builds.
pub(crate) struct ControllerSpec {
    pub name: Arc<str>,
    /// Absent for a controller that runs per cluster.
    pub(crate) primary: Option<ReadSpec>,
    pub(crate) extension: Option<Box<dyn Extension>>,
    /// Its own objects are in the home cluster, wherever its keys run.
    pub(crate) objects_are_at_home: bool,
    /// A member has keys only for the objects that have its name in this index.
    pub(crate) member_index: Option<&'static dyn UserIndex>,
    /// The reconciler gets its object without the status.
    pub(crate) hides_status: bool,
    /// Under shards, every replica runs every key.
    pub(crate) on_each_replica: bool,
    /// Another controller has brought it along, and stands for it when two are compared.
    pub(crate) is_companion: bool,
    pub(crate) pause_after_write: Option<Duration>,
    /// Whether it runs in the members in place of the home cluster, unless that is left to the manager.
    pub on_members: Option<bool>,
    pub(crate) sharded_by_name: bool,
    pub(crate) reconcile: Hook<()>,
    /// Each clean-up hook, with the name of its finalizer.
    pub(crate) hooks: Vec<(String, Hook<Cleanup>)>,
    /// Those names, each once. The hub side of a fan-out has them, and no hooks.
    pub(crate) finalizers: Vec<String>,
    /// Whether the controller's view can decode one of its objects.
    pub(crate) decodes: Decodes,
    pub(crate) former_managers: Vec<String>,
    pub(crate) include_terminating: bool,
    pub workers: usize,
    pub timeout: Duration,
    /// Its kind may not be installed, so readiness does not wait for it.
    pub optional: bool,
    pub(crate) backoff: Backoff,
    pub(crate) warm: Vec<ReadSpec>,
    /// The queries of explicit watches, so that a mistake in one stops the start.
    pub(crate) watched: Vec<ReadSpec>,
    pub(crate) sources: Vec<Arc<NamedSource>>,
}

/// Takes the place of the usual run, in which a key sees to its finalizer and calls the reconciler. Fan-out is built
/// on this.
pub(crate) trait Extension: Any + Send + Sync {
    /// `found` is the key's object, with whether the controller's query still selects it.
    fn run<'a>(
        &'a self,
        spec: &'a ControllerSpec,
        primary: &'a Primary,
        name: &'a ObjectName,
        found: Option<(Arc<Record>, bool)>,
        run_cx: &'a RunContext,
    ) -> BoxFuture<'a, Result<Outcome, BoxError>>;

    /// Which changes to its own object run a key.
    fn primary_filter(&self, _plan: &ControllerSpec, _manager: &str) -> ChangeFilter {
        ChangeFilter::OutsideStatus
    }

    /// Says what is wrong with the controller's settings, if anything is.
    fn problem(&self, _plan: &ControllerSpec, _sharded: bool) -> Option<String> {
        None
    }

    /// The field of the status that no other controller of these objects may write.
    fn status_field(&self) -> Option<&str> {
        None
    }

    /// Further controllers, which start before this one and end with it.
    fn companions(&self, _plan: &ControllerSpec, _sharded: bool) -> Vec<ControllerSpec> {
        Vec::new()
    }

    fn extra_keys(
        &self,
        _plan: &ControllerSpec,
        _runtime: &Runtime,
        _cluster: &ClusterName,
    ) -> Option<ExtraKeys> {
        None
    }

    /// A task that lasts for as long as the controller runs in the cluster.
    fn task_in(&self, _cluster: &Cluster) -> Option<BoxFuture<'static, ()>> {
        None
    }

    fn handle_start(&self, _inbox: &Arc<Inbox>) {}

    /// Also called after a panic or a timeout.
    fn handle_run_ended(&self, _key: &Key, _outcome: &Outcome, _progress: &mut RunState) {}

    fn handle_term_ended(&self) {}
}

impl ControllerSpec {
    pub(crate) fn new(name: &str, primary: Option<ReadSpec>) -> Self {
        Self {
            name: name.into(),
            primary,
            extension: None,
            objects_are_at_home: false,
            member_index: None,
            hides_status: false,
            on_each_replica: false,
            is_companion: false,
            pause_after_write: None,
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
            backoff: Backoff {
                first: Duration::from_millis(10),
                longest: Duration::from_secs(60),
            },
            warm: Vec::new(),
            watched: Vec::new(),
            sources: Vec::new(),
        }
    }

    /// The field of the status in which two fan-outs would overwrite each other's reports.
    pub fn shares_reports_with(&self, other: &Self) -> Option<&str> {
        let (ours, theirs) = (
            self.extension.as_ref()?.status_field()?,
            other.extension.as_ref()?.status_field()?,
        );
        (ours == theirs && self.may_share_objects_with(other)).then_some(ours)
    }

    /// A finalizer that one controller would remove before the other has cleaned up.
    pub fn shares_finalizer_with(&self, other: &Self) -> Option<&str> {
        let shared = self
            .finalizers
            .iter()
            .find(|finalizer| other.finalizers.contains(finalizer))?;
        self.may_share_objects_with(other).then_some(shared)
    }

    /// Selectors do not keep them apart, since an object can move from one to the other.
    fn may_share_objects_with(&self, other: &Self) -> bool {
        let (Some(ours), Some(theirs)) = (&self.primary, &other.primary) else {
            return false;
        };
        let in_members = |spec: &Self| spec.on_members == Some(true) && !spec.objects_are_at_home;
        let apart = ours.namespace.is_some()
            && theirs.namespace.is_some()
            && ours.namespace != theirs.namespace;
        ours.kind == theirs.kind && in_members(self) == in_members(other) && !apart
    }

    /// Which changes to its own object run a key.
    pub(crate) fn primary_filter(&self, query: &ReadSpec, manager: &str) -> ChangeFilter {
        self.extension.as_ref().map_or_else(
            || query.filter.clone(),
            |it| it.primary_filter(self, manager),
        )
    }

    pub(crate) fn has_finalizer(&self) -> bool {
        !self.finalizers.is_empty()
    }

    pub fn validate(&self, sharded: bool, has_providers: bool) -> Result<()> {
        let fail = |problem: String| {
            Err(Error::new(
                Cause::Config,
                format!("controller {:?}: {problem}", self.name),
            ))
        };
        let Backoff { first, longest } = self.backoff;
        if !is_dns_label(&self.name) {
            return fail(
                "a name has at most 63 lower-case letters, digits and inner dashes".into(),
            );
        }
        if let Some(problem) = self
            .extension
            .as_ref()
            .and_then(|it| it.problem(self, sharded))
        {
            return fail(problem);
        }
        if self.has_finalizer()
            && (self.member_index.is_some() || self.on_each_replica)
            && self.extension.is_none()
        {
            return fail(
                "several of its keys run for one object, so none of them can keep a finalizer"
                    .into(),
            );
        }
        if let Some((index, query)) = self.member_index.zip(self.primary.as_ref())
            && (index.kind() != query.kind || self.on_members != Some(true))
        {
            return fail(format!(
                "`in_members_by` needs an index of {}, and rules out `on_home`",
                query.kind
            ));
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
        if first.is_zero() || first > longest || longest > MAX_WAIT {
            return fail(format!(
                "a backoff from {first:?} to {longest:?} cannot work"
            ));
        }
        let is_valid =
            |name: &str| name.contains(['/', '.']) && crate::selector::is_label_key(name);
        if let Some(name) = self.finalizers.iter().find(|name| !is_valid(name)) {
            return fail(format!(
                "the finalizer {name:?} is not of the form example.com/name"
            ));
        }
        let mut queries = self.primary.iter().chain(&self.warm).chain(&self.watched);
        queries
            .try_for_each(|query| query.selection().map(drop))
            .or_else(|error| fail(error.to_string()))
    }
}
