//! Declaring a controller.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};

use super::{
    source::{NamedSource, Source},
    spec::{ControllerSpec, Hook},
    watch::Watch,
};
use crate::{
    BoxError, Cleanup, Error, Index, Object, Query, Readable, View,
    cache::ReadSpec,
    context::api::Context,
    object::{Reading, Record},
};

type TypedHook<S, T> = Arc<
    dyn Fn(Option<Arc<Record>>, Context<S>) -> BoxFuture<'static, Result<T, BoxError>>
        + Send
        + Sync,
>;

/// A reconciler and the way it is run. Give it to [`Manager::add`](crate::Manager::add).
///
/// Its name is a DNS label, unique within the manager. The name is part of the field managers and
/// labels that it leaves in clusters, so it has to stay the same from one release to the next.
///
/// ```no_run
/// use fleetwatch::{k8s_openapi::api::core::v1::{ConfigMap, Node}, prelude::*, serde_json::json};
///
/// async fn label(node: Object<Labels<Node>>, cx: Context) -> Result<()> {
///     cx.patch(&node, json!({"metadata": {"labels": {"seen": "true"}}})).await.map(drop)
/// }
/// async fn census(cx: Context) -> Result<()> {
///     println!("{} nodes", cx.list::<Labels<Node>>().await?.len());
///     Ok(())
/// }
/// async fn count(_: Object<ConfigMap>, member: Context) -> Result<usize> {
///     Ok(member.list::<Labels<Node>>().await?.len())
/// }
///
/// let label = Controller::per_object("label", label).workers(4);
/// let census = Controller::per_cluster("census", census);
/// // A ConfigMap has no status to hold reports.
/// let count = Controller::per_member("count", count).without_reports();
/// ```
#[must_use = "a controller does nothing unless it is added to a manager"]
pub struct Controller<Per, S = ()> {
    pub(crate) spec: ControllerSpec,
    reconcile: TypedHook<S, ()>,
    hooks: Vec<(String, TypedHook<S, Cleanup>)>,
    per: PhantomData<fn() -> Per>,
}

/// Marks a [`Controller`] that runs once for each object, seen as a `V`.
pub struct PerObject<V>(PhantomData<V>);

/// Marks a [`Controller`] that runs once for each cluster.
#[non_exhaustive]
pub struct PerCluster;

impl<V: Readable, S: Send + Sync + 'static> Controller<PerObject<V>, S> {
    /// Runs `reconcile` for each object of the view's kind, and again whenever that view, or anything
    /// that the run read or wrote, changes. It does not run for an object that is being deleted.
    pub fn per_object<Fut, E>(
        name: &str,
        reconcile: impl Fn(Object<V>, Context<S>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        V: View,
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self::per_object_in(name, Query::all(), reconcile)
    }

    /// Like [`per_object`](Self::per_object), for only the objects that a query selects. One that leaves
    /// the selection is forgotten without clean-up, which still runs if it is deleted later.
    pub fn per_object_in<Fut, E>(
        name: &str,
        objects: Query<V>,
        reconcile: impl Fn(Object<V>, Context<S>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self::for_objects(name, objects, reconcile)
    }

    /// Keeps a finalizer, such as `example.com/cleanup`, on each object from before its first run. When
    /// the object is deleted, `hook` runs at least once, and the finalizer goes when it returns
    /// [`Cleanup::Done`]. Children with an owner reference need no hook, and [`Context::remove_all`]
    /// removes the others. Several calls add up: every hook runs, and the finalizers go together.
    pub fn cleanup<Fut, E>(
        self,
        finalizer: &str,
        hook: impl Fn(Object<V>, Context<S>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<Cleanup, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.with_cleanup(finalizer, hook)
    }

    /// For hub objects that stand for members: under [`Replicas::shard`](crate::Replicas::shard), each runs on
    /// the replica that holds the member of the same name, in place of the leader. One that names no listed
    /// member then does not run, so it cannot have a clean-up. Without shards this changes nothing.
    pub fn sharded_by_name(mut self) -> Self {
        self.spec.sharded_by_name = true;
        self.on_home()
    }

    /// Runs for each object of the home cluster in each member whose name the index gives for it. The context is the
    /// member's. An object costs nothing in the other members, and one that no longer names a member is forgotten
    /// there. Unlike a [fan-out](Controller::per_member), it keeps no finalizer and publishes no reports.
    pub fn in_members_by<I: View>(mut self, index: &'static Index<I>) -> Self {
        self.spec.member_index = Some(index);
        self.spec.objects_are_at_home = true;
        self.on_members()
    }

    /// Under [`Replicas::shard`](crate::Replicas::shard), every replica runs every key, in place of the leader alone.
    /// This is for publishing what a replica knows of its own members. Their writes must not undo each other's, and
    /// the controller cannot have a clean-up. Without shards this changes nothing.
    pub fn on_each_replica(mut self) -> Self {
        self.spec.on_each_replica = true;
        self.on_home()
    }

    /// Also runs for objects that are being deleted, such as pods in their grace period.
    pub fn include_terminating(mut self) -> Self {
        self.spec.include_terminating = true;
        self
    }
}

impl<S: Send + Sync + 'static> Controller<PerCluster, S> {
    /// Runs `reconcile` once at the start, and again whenever anything that it read or wrote changes.
    /// This suits work with no object, or with one that may be absent.
    pub fn per_cluster<Fut, E>(
        name: &str,
        reconcile: impl Fn(Context<S>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self::new(
            name,
            Arc::new(move |_, cx| reconcile(cx).map_err(|error| error.into()).boxed()),
            None,
        )
    }
}

impl<Per, S: Send + Sync + 'static> Controller<Per, S> {
    fn new(name: &str, reconcile: TypedHook<S, ()>, primary: Option<ReadSpec>) -> Self {
        Self {
            spec: ControllerSpec::new(name, primary),
            reconcile,
            hooks: Vec::new(),
            per: PhantomData,
        }
    }

    pub(crate) fn for_objects<V: Readable, Fut, E>(
        name: &str,
        objects: Query<V>,
        reconcile: impl Fn(Object<V>, Context<S>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let whole = objects.spec.is_whole();
        let mut controller = Self::new(name, with_object(whole, reconcile), Some(objects.spec));
        controller.spec.decodes =
            Arc::new(move |record| record.value::<V>(Reading::of_one(whole)).map(drop));
        controller
    }

    pub(crate) fn with_cleanup<V: Readable, Fut, E>(
        mut self,
        finalizer: &str,
        hook: impl Fn(Object<V>, Context<S>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<Cleanup, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let whole = self.spec.primary.as_ref().is_some_and(ReadSpec::is_whole);
        self.hooks
            .push((finalizer.into(), with_object(whole, hook)));
        if self
            .spec
            .finalizers
            .iter()
            .all(|earlier| earlier != finalizer)
        {
            self.spec.finalizers.push(finalizer.into());
        }
        self
    }

    /// Runs in every member of the fleet, in place of the home cluster.
    pub fn on_members(mut self) -> Self {
        self.spec.on_members = Some(true);
        self
    }

    /// Runs in the home cluster, even under [`Manager::run_on_members`](crate::Manager::run_on_members).
    pub fn on_home(mut self) -> Self {
        self.spec.on_members = Some(false);
        self
    }

    /// For a kind whose CRD may not be installed. The controller runs while it is, and the process is ready
    /// without it.
    pub fn optional(mut self) -> Self {
        self.spec.optional = true;
        self
    }

    /// How many keys run at once. Default 16. A run that waits for a cache does not count, and each
    /// cluster may always use its share, and at least one.
    pub fn workers(mut self, workers: usize) -> Self {
        self.spec.workers = workers;
        self
    }

    /// The time after which a run is dropped and counts as failed. Default 5 min.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.spec.timeout = timeout;
        self
    }

    /// The delays before a failed key is retried, which double from `first` to `longest`, with jitter.
    /// Default 10 ms to 60 s.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        (self.spec.backoff.first, self.spec.backoff.longest) = (first, longest);
        self
    }

    /// Takes over from an earlier operator that wrote under this field manager. Objects that it wrote are
    /// adopted. What it wrote to a child, or to a status, then counts as written by the key that applies it, and so **is removed if the
    /// apply leaves it out**. Finalizers, `unowned` objects and the fields of other managers stay.
    ///
    /// It needs the right to `patch` the object itself, also for a status. Several calls add up.
    pub fn take_over_from(mut self, field_manager: impl Into<String>) -> Self {
        self.spec.former_managers.push(field_manager.into());
        self
    }

    /// Loads these objects from the start and keeps them cached, so that no run has to wait for them.
    pub fn warm<V>(mut self, query: Query<V>) -> Self {
        self.spec.warm.push(query.spec);
        self
    }

    /// Adds an explicit watch. What a run reads needs none.
    pub fn watch<V: Readable>(mut self, watch: Watch<V>) -> Self {
        self.spec.watched.push(watch.query.spec.clone());
        let name = format!("the watch of {}", watch.query.spec.kind);
        let watch = Arc::new(watch);
        self.syncing_source(&name, move |triggers| watch.clone().run(triggers))
    }

    /// Adds a source of outside triggers. Its name appears as the reason for the runs that it causes.
    pub fn source(mut self, name: &str, source: impl Source) -> Self {
        self.spec
            .sources
            .push(NamedSource::new(name, false, source));
        self
    }

    /// Adds a source that the first run in each cluster waits for, until it calls
    /// [`Triggers::synced`](crate::Triggers::synced) there.
    pub fn syncing_source(mut self, name: &str, source: impl Source) -> Self {
        self.spec.sources.push(NamedSource::new(name, true, source));
        self
    }

    pub(crate) fn into_spec(self, state: S) -> ControllerSpec {
        let state = Arc::new(state);
        ControllerSpec {
            reconcile: with_context(self.reconcile, &state),
            hooks: self
                .hooks
                .into_iter()
                .map(|(name, hook)| (name, with_context(hook, &state)))
                .collect(),
            ..self.spec
        }
    }
}

fn with_context<S: Send + Sync + 'static, T: 'static>(
    hook: TypedHook<S, T>,
    state: &Arc<S>,
) -> Hook<T> {
    let state = state.clone();
    Box::new(move |record, run_cx| hook(record, Context::new(run_cx, state.clone())))
}

fn with_object<V: Readable, S, T: Send + 'static, Fut, E>(
    whole: bool,
    hook: impl Fn(Object<V>, Context<S>) -> Fut + Send + Sync + 'static,
) -> TypedHook<S, T>
where
    Fut: Future<Output = Result<T, E>> + Send + 'static,
    E: Into<BoxError>,
{
    Arc::new(move |record, cx| {
        match record.map(|record| Object::decode(record, Reading::of_one(whole))) {
            Some(Ok(object)) => hook(object, cx).map_err(|error| error.into()).boxed(),
            Some(Err(error)) => std::future::ready(Err(Error::terminal(error).into())).boxed(),
            None => unreachable!("a controller with objects runs only for one that exists"),
        }
    })
}
