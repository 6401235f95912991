//! The context: everything that a run may do.

use std::{collections::BTreeMap, hash::Hash, sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::{
    conditions::Conditions,
    derived,
    events::Event,
    key_handle::{KeyHandle, KeyRunner},
    read::{Get, List},
    run::{KeyMemory, Run},
    run_context::RunContext,
    runtime::Runtime,
    write::{
        Apply, Change, Create, Delete, Edit, Executor, Migrate, PatchSet, Set, remove_all, status,
        subresources, to_json,
    },
};
use crate::{
    Cleanup, Cluster, ClusterName, Connection, Key, Kind, Member, Object, Readable, Result,
    StaticKind, View,
    cache::ReadSpec,
    lease::{LeaseScope, Term},
    scheduler::hot_loop::WakeCauses,
};

/// A run's access to its cluster. Whatever it reads or writes through this, it is woken by.
///
/// A read waits for its cache to load and to show the key's own writes, or fails with a
/// [`Cause`](crate::Cause); the key runs again when that cause clears. A write to an [`Object`] goes
/// to the cluster that it was read from, and never reaches a successor of the same name. Tracking a
/// read or a write needs the rights to `list` and `watch` its kind.
///
/// ```no_run
/// # use fleetwatch::{k8s_openapi::api::core::v1::ConfigMap, prelude::*, serde_json::json};
/// async fn reconcile(cx: Context) -> Result<()> {
///     // Runs again when `source` appears, changes or goes, and when someone edits the copy.
///     let Some(source) = cx.get::<ConfigMap>("source").await? else { return Ok(()) };
///     let copy = json!({"metadata": {"name": "copy"}, "data": source.data});
///     cx.apply_json::<ConfigMap>(&copy).await.map(drop)
/// }
/// ```
pub struct Context<S = ()> {
    run_cx: RunContext,
    state: Arc<S>,
}

impl<S> Clone for Context<S> {
    fn clone(&self) -> Self {
        Self {
            run_cx: self.run_cx.clone(),
            state: self.state.clone(),
        }
    }
}

impl<S> std::fmt::Debug for Context<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Context")
            .field("key", self.key())
            .finish_non_exhaustive()
    }
}

/// Runs no key, for a context that nothing should wake.
struct Nobody;

impl KeyRunner for Nobody {
    fn wake(&self, _: Arc<KeyHandle>) {}
}

impl Context {
    /// A context that belongs to no controller, so that nothing is woken.
    pub(crate) fn detached(runtime: &Arc<Runtime>, name: &str) -> Self {
        let key = Key {
            cluster: ClusterName::home(),
            object: None,
        };
        let handle = KeyHandle::new(runtime, name, key, Arc::new(Nobody));
        Self::at_home(
            runtime,
            name,
            handle,
            runtime.leases.term(&LeaseScope::Leader),
        )
    }

    /// A new run in the home cluster, for a key that belongs to no controller.
    pub(crate) fn at_home(
        runtime: &Arc<Runtime>,
        name: &str,
        handle: Arc<KeyHandle>,
        term: Term,
    ) -> Self {
        let run = Run::new(
            runtime.clone(),
            name.into(),
            None,
            handle,
            KeyMemory::default(),
            WakeCauses::default(),
            term,
        );
        Self::new(RunContext::new(run, runtime.home.clone()), Arc::new(()))
    }
}

impl<S> Context<S> {
    pub(crate) fn new(run_cx: RunContext, state: Arc<S>) -> Self {
        Self { run_cx, state }
    }

    /// What this run is for.
    pub fn key(&self) -> &Key {
        &self.run_cx.run.handle.key
    }

    /// The state given to [`Manager::add_with_state`](crate::Manager::add_with_state).
    pub fn state(&self) -> &S {
        &self.state
    }

    /// The same run as a plain `Context`, so that one helper serves controllers with any state.
    #[must_use = "this returns another context, and does not change this one"]
    pub fn without_state(&self) -> Context {
        Context::new(self.run_cx.clone(), Arc::new(()))
    }

    /// The manager's own namespace.
    pub fn own_namespace(&self) -> &str {
        &self.run_cx.run.runtime.namespace
    }

    /// Whether the members are spread over [shards](crate::Replicas::shard), so that other processes run some keys.
    pub fn is_sharded(&self) -> bool {
        self.run_cx.run.runtime.leases.is_sharded()
    }

    /// The time of day. In a test on an in-memory cluster it is virtual, and keeps step with
    /// [`requeue_after`](Self::requeue_after). Nothing runs the key when it changes.
    pub fn now(&self) -> Timestamp {
        self.run_cx.run.runtime.env.now()
    }

    /// The cluster behind this context, for discovery and the raw client. Nothing done through it is tracked.
    pub fn connection(&self) -> &Cluster {
        &self.run_cx.cluster
    }

    /// The same run, reading and writing the home cluster.
    #[must_use = "this returns another context, and does not change this one"]
    pub fn hub(&self) -> Self {
        self.through(self.run_cx.on(self.run_cx.run.runtime.home.clone()))
    }

    /// The same run, reading and writing a member of the fleet. It waits for one that is still
    /// connecting, and fails with the cause if it cannot connect or is not listed. The key runs again when
    /// that member connects, leaves, or fails for another cause.
    ///
    /// An empty name is an error. The home cluster is [`hub`](Self::hub), or [`ClusterName::home`].
    pub async fn cluster(&self, name: impl Into<ClusterName>) -> Result<Self> {
        Ok(self.through(self.run_cx.member(&name.into()).await?))
    }

    /// The same run in each listed member, or the reason why that member is not connected. The key runs
    /// again when any of them connects or leaves. Reads through these contexts wait at most 2 s for a cache.
    ///
    /// It fails as a whole while a provider has not listed its members.
    pub async fn members(&self) -> Result<BTreeMap<ClusterName, Result<Self>>> {
        let members = self.run_cx.members().await?.into_iter();
        Ok(members
            .map(|(name, run_cx)| (name, run_cx.map(|run_cx| self.through(run_cx))))
            .collect())
    }

    /// The labels of a listed member, whether or not it is connected. The key runs again when they change, and
    /// when the member is listed or leaves. It fails with [`Cause::UnknownCluster`](crate::Cause::UnknownCluster)
    /// if there is no such member.
    pub async fn member(&self, name: impl Into<ClusterName>) -> Result<Member> {
        self.run_cx.labelled_member(&name.into()).await
    }

    /// Every listed member with its labels, by name, and whether or not it is connected. The key runs again when
    /// one is listed, leaves, or changes its labels. One whose provider has never been able to read its object is left out.
    ///
    /// It fails while a provider has not listed its members.
    pub async fn listed_members(&self) -> Result<Vec<Member>> {
        let members = self.run_cx.labelled_members().await?;
        Ok(members.into_values().flatten().collect())
    }

    /// The same run in a cluster that is no member, such as one that is about to join. `name` stands for
    /// it in errors. Each call opens a connection, with caches of its own that last as long as the key
    /// depends on them.
    pub async fn connect(
        &self,
        name: impl Into<ClusterName>,
        connection: &Connection,
    ) -> Result<Self> {
        let (name, connector) = (name.into(), self.run_cx.run.runtime.fleet.connector());
        let cluster = self
            .run_cx
            .run
            .parked(connector.connect(&name, connection))
            .await?;
        // A context outside a controller has no end at which to let go of them, so it keeps the latest of a name.
        let has_end = self.run_cx.run.settings.is_some();
        self.run_cx.run.with_state(|run_state| {
            run_state
                .connected
                .retain(|earlier| has_end || *earlier.name() != name);
            run_state.connected.push(cluster.clone());
        });
        Ok(self.through(self.run_cx.on(cluster)))
    }

    /// Reads one object. The key runs again when it appears, goes, or its view changes.
    pub fn get<V: View>(&self, name: impl AsRef<str>) -> Get<V> {
        Get::new(self.run_cx.clone(), ReadSpec::typed::<V>(), name.as_ref())
    }

    /// Reads all objects of a kind, or those that the builder selects. The key runs again when one
    /// enters or leaves the selection, or its view changes.
    pub fn list<V: View>(&self) -> List<V> {
        List::new(self.run_cx.clone(), ReadSpec::typed::<V>())
    }

    /// Like [`get`](Self::get), for a kind chosen at run time.
    pub fn get_dynamic<V: Readable>(&self, kind: &Kind, name: impl AsRef<str>) -> Get<V> {
        Get::new(
            self.run_cx.clone(),
            ReadSpec::dynamic::<V>(kind),
            name.as_ref(),
        )
    }

    /// Like [`list`](Self::list), for a kind chosen at run time.
    pub fn list_dynamic<V: Readable>(&self, kind: &Kind) -> List<V> {
        List::new(self.run_cx.clone(), ReadSpec::dynamic::<V>(kind))
    }

    /// Reads the result of an async function of tracked reads. It is computed once for all the keys that read it
    /// in this cluster, and again when what it read changes. The key runs again only if the result differs.
    ///
    /// The function is what names the value, so it must capture nothing. Its context belongs to no key: it cannot
    /// write, and a `get` has to name its namespace. The result shows the reader's own writes.
    ///
    /// ```no_run
    /// # use fleetwatch::{k8s_openapi::api::core::v1::Node, prelude::*};
    /// async fn gpu_nodes(cx: Context) -> Result<usize> {
    ///     Ok(cx.list::<Labels<Node>>().matching("example.com/gpu=true").await?.len())
    /// }
    ///
    /// # async fn reconcile(cx: Context) -> Result<()> {
    /// let count = cx.derived(gpu_nodes).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// A closure that captures does not compile, since all its callers would get the first one's value:
    ///
    /// ```compile_fail,E0080
    /// # use fleetwatch::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<()> {
    /// # Manager::new("a").add(Controller::per_cluster("a", |cx: Context| async move {
    /// let length = cx.own_namespace().len();
    /// cx.derived(move |_| async move { Ok(length) }).await?;
    /// # Ok::<_, Error>(()) })).run().await }
    /// ```
    pub fn derived<F, R, T>(
        &self,
        function: F,
    ) -> impl Future<Output = Result<Arc<T>>> + Send + use<F, R, T, S>
    where
        F: Fn(Context) -> R + Send + Sync + 'static,
        R: Future<Output = Result<T>> + Send + 'static,
        T: PartialEq + Send + Sync + 'static,
    {
        derived::read::<F, (), T>(
            self.run_cx.clone(),
            (),
            Box::new(move |run_cx, ()| Box::pin(function(Context::new(run_cx, Arc::new(()))))),
        )
    }

    /// Like [`derived`](Self::derived), with one value for each argument.
    pub fn derived_with<F, A, R, T>(
        &self,
        function: F,
        argument: A,
    ) -> impl Future<Output = Result<Arc<T>>> + Send + use<F, A, R, T, S>
    where
        F: Fn(Context, A) -> R + Send + Sync + 'static,
        A: Clone + Eq + Hash + Send + Sync + 'static,
        R: Future<Output = Result<T>> + Send + 'static,
        T: PartialEq + Send + Sync + 'static,
    {
        derived::read::<F, A, T>(
            self.run_cx.clone(),
            argument,
            Box::new(move |run_cx, argument| {
                Box::pin(function(Context::new(run_cx, Arc::new(())), argument))
            }),
        )
    }

    /// Creates an object, or brings the fields given back to these values, by server-side apply.
    ///
    /// The key runs again when the object is deleted or changes outside its status. Nothing is sent
    /// while the body and the live object are as they were after the last apply. The applies of one object
    /// in one run add up. An object that exists and is not this key's is left alone: see [`Apply`].
    pub fn apply<K: StaticKind + Serialize>(&self, object: &K) -> Apply {
        self.apply_dynamic(&Kind::of::<K>(), object)
    }

    /// Like [`apply`](Self::apply), for JSON or anything else that serializes as a part of a `K`.
    pub fn apply_json<K: StaticKind>(&self, object: impl Serialize) -> Apply {
        self.apply_dynamic(&Kind::of::<K>(), &object)
    }

    /// Like [`apply`](Self::apply), for a kind chosen at run time.
    pub fn apply_dynamic(&self, kind: &Kind, object: &impl Serialize) -> Apply {
        Apply::new(self.run_cx.clone(), kind, to_json(object))
    }

    /// A named set of objects of one kind. Applying it deletes the members that an earlier run put
    /// there and this run does not. A set that a run does not apply is left alone.
    pub fn set<K: StaticKind + Serialize>(&self, name: &str) -> Set<K> {
        Set::new(self.run_cx.clone(), Kind::of::<K>(), name)
    }

    /// Like [`set`](Self::set), for members that are given as JSON.
    pub fn set_json<K: StaticKind>(&self, name: &str) -> Set<Value> {
        self.set_dynamic(&Kind::of::<K>(), name)
    }

    /// Like [`set`](Self::set), for a kind chosen at run time.
    pub fn set_dynamic<K: Serialize>(&self, kind: &Kind, name: &str) -> Set<K> {
        Set::new(self.run_cx.clone(), kind.clone(), name)
    }

    /// Merges a patch into someone else's object. `null` removes a field, and a list is replaced whole.
    ///
    /// The key runs again when a patched field changes. Nothing is sent if the object already agrees.
    /// A `resourceVersion` or `uid` in the patch is a precondition.
    pub fn patch<V>(&self, target: &Object<V>, patch: Value) -> Edit {
        self.edit(target, Ok(Change::MergePatch(patch)))
    }

    /// Merges these fields into an object's status, and leaves the rest of it as it is. It is a
    /// [`patch`](Self::patch) of the `status` subresource, except that `conditions` are merged by their type.
    pub fn patch_status<V>(&self, target: &Object<V>, status: impl Serialize) -> Edit {
        let patch = to_json(&status)
            .map(|status| Change::PatchStatus(serde_json::json!({"status": status})));
        self.edit(target, patch).subresource("status")
    }

    /// Sends a list of JSON patch operations. Every call is sent, and the key runs again when a field that
    /// they name changes.
    ///
    /// A leading `test` that fails gives [`Cause::Conflict`](crate::Cause::Conflict). A patch that names an item
    /// by its position, and has no `test`, holds only [if the object is unchanged](Edit::if_unchanged).
    pub fn json_patch<V>(&self, target: &Object<V>, operations: Value) -> Edit {
        self.edit(target, Ok(Change::JsonPatch(operations)))
    }

    /// Replaces an object that was read with a changed copy of its value. It fails with
    /// [`Cause::Conflict`](crate::Cause::Conflict) if the object has changed since. Fields that `V` does not
    /// have stay as they are, and nothing is sent if the copy is no different.
    pub fn update<V: Serialize>(&self, target: &Object<V>, changed: &V) -> Edit {
        let change = || {
            Ok(Change::Update {
                before: to_json(&**target)?,
                after: to_json(changed)?,
            })
        };
        self.edit(target, change())
    }

    /// Gets a subresource of an object, such as `scale`, from the server. The key runs again when the object changes.
    pub fn get_subresource<V>(
        &self,
        target: &Object<V>,
        subresource: &str,
    ) -> impl Future<Output = Result<Value>> + Send + use<V, S> {
        let (run_cx, target, subresource) = (
            self.context_for(target),
            target.record.clone(),
            subresource.to_owned(),
        );
        async move { subresources::get(&run_cx?, &target, &subresource).await }
    }

    /// Gets an object's `managedFields`, which say who has set which of its fields. Caches do not keep them, so this
    /// asks the server, and a change to them does not run the key again.
    pub fn managed_fields_untracked<V>(
        &self,
        target: &Object<V>,
    ) -> impl Future<Output = Result<Vec<ManagedFieldsEntry>>> + Send + use<V, S> {
        let (run_cx, target) = (self.context_for(target), target.record.clone());
        async move { run_cx?.reader().managed_fields(&target).await }
    }

    /// A named set of patches to objects of one kind. Applying it undoes the patch on former targets.
    pub fn patch_set<K: StaticKind>(&self, name: &str) -> PatchSet {
        self.patch_set_dynamic(&Kind::of::<K>(), name)
    }

    /// Like [`patch_set`](Self::patch_set), for a kind chosen at run time.
    pub fn patch_set_dynamic(&self, kind: &Kind, name: &str) -> PatchSet {
        PatchSet::new(self.run_cx.clone(), kind.clone(), name)
    }

    /// Writes this key's part of an object's status, by server-side apply: fields that it wrote before
    /// and now leaves out are removed, and other writers' fields and conditions stay. The calls of one run add up.
    ///
    /// The key runs again when that status changes. Nothing is sent if it already agrees.
    pub fn apply_status<V, T: Serialize>(&self, target: &Object<V>, status: T) -> Edit {
        self.edit(target, to_json(&status).map(Change::ApplyStatus))
    }

    /// Starts the [`Conditions`] for [`apply_status`](Self::apply_status) from those in the object's
    /// `status.conditions`, which its view need not include. They observe the generation of `target`.
    ///
    /// The key runs again when the generation changes, or someone else changes the conditions. It waits
    /// and fails as a read does, and with [`Cause::Gone`](crate::Cause::Gone) if the object has vanished.
    pub fn conditions<V>(
        &self,
        target: &Object<V>,
    ) -> impl Future<Output = Result<Conditions>> + Send + use<V, S> {
        let (run_cx, target) = (self.context_for(target), target.record.clone());
        async move { status::conditions(Executor::of(&run_cx?), &target).await }
    }

    /// Creates an object, and fails with [`Cause::AlreadyExists`](crate::Cause::AlreadyExists) if the
    /// name is taken. The key runs again when the object is deleted or changes outside its status.
    pub fn create<K: StaticKind + Serialize>(&self, object: &K) -> Create {
        self.create_dynamic(&Kind::of::<K>(), object)
    }

    /// Like [`create`](Self::create), for JSON or anything else that serializes as a `K`.
    pub fn create_json<K: StaticKind>(&self, object: impl Serialize) -> Create {
        self.create_dynamic(&Kind::of::<K>(), &object)
    }

    /// Like [`create`](Self::create), for a kind chosen at run time.
    pub fn create_dynamic(&self, kind: &Kind, object: &impl Serialize) -> Create {
        Create::new(self.run_cx.clone(), kind, to_json(object))
    }

    /// Deletes an object, and its dependents in the background. One that is already gone is no error.
    /// To learn when it has finished going, depend on it through the read that found it.
    pub fn delete<V>(&self, target: &Object<V>) -> Delete {
        Delete::new(self.context_for(target), target.record.clone())
    }

    /// Evicts a pod. While a budget refuses, it fails with
    /// [`Cause::DisruptionBudget`](crate::Cause::DisruptionBudget). A pod that is already gone is no error.
    pub fn evict<V>(&self, pod: &Object<V>) -> impl Future<Output = Result<()>> + Send + use<V, S> {
        let (run_cx, pod) = (self.context_for(pod), pod.record.clone());
        async move { subresources::evict(&run_cx?, &pod).await }
    }

    /// Binds a pod to a node.
    /// It watches and fails as [`post`](Self::post) does.
    pub fn bind<V>(
        &self,
        pod: &Object<V>,
        node: &str,
    ) -> impl Future<Output = Result<()>> + Send + use<V, S> {
        let binding = serde_json::json!({"apiVersion": "v1", "kind": "Binding", "target": {"kind": "Node", "name": node}});
        let posted = self.post(pod, "binding", binding);
        async move { posted.await.map(drop) }
    }

    /// Posts to a subresource of an object, such as a service account's `token`, and returns the
    /// reply. The object's name and uid are added to the body's metadata.
    ///
    /// Nothing is watched, and every call is sent. It fails with [`Cause::Gone`](crate::Cause::Gone) if the
    /// object has vanished.
    pub fn post<V>(
        &self,
        target: &Object<V>,
        subresource: &str,
        body: Value,
    ) -> impl Future<Output = Result<Value>> + Send + use<V, S> {
        let (run_cx, target, subresource) = (
            self.context_for(target),
            target.record.clone(),
            subresource.to_owned(),
        );
        async move {
            Executor::of(&run_cx?)
                .post(&target, &subresource, body)
                .await
        }
    }

    /// Has the server store every object of a custom resource in the version of `K`, which has to be the CRD's storage
    /// version, and then makes that the only one of its `storedVersions`. The other versions can then leave the CRD.
    ///
    /// Nothing is watched, and it is safe to repeat. It needs `list` and `patch` on the kind, `list` on the CRD and
    /// `patch` on its status. If an object cannot be written, the others still are, and `storedVersions` stays. So it
    /// does in a manager that covers only some namespaces.
    pub fn migrate<K: StaticKind>(&self) -> Migrate {
        Migrate::new(self.run_cx.clone(), Kind::of::<K>())
    }

    /// Records an Event about an object, in the background. Repeats become a series, and a failure to
    /// record never fails the run.
    pub fn publish<V>(&self, about: &Object<V>, event: Event) {
        self.run_cx.publish(&about.record, &event);
    }

    /// For a clean-up hook: deletes all that this key has applied or created, in any cluster, and undoes its
    /// patch sets. It returns [`Cleanup::Pending`] while any of that is terminating, and fails while a member
    /// that has some cannot be reached. If the key has made objects through [`connect`](Self::connect), the hook
    /// has to connect under the same name first.
    ///
    /// Children that the key's object owns are left to the garbage collector, which honours `--cascade`.
    /// `unowned` objects and plain patches stay.
    pub fn remove_all(&self) -> impl Future<Output = Result<Cleanup>> + Send + use<S> {
        let run_cx = self.run_cx.clone();
        async move { remove_all(&run_cx).await }
    }

    /// Runs the key again after this long, unless something runs it sooner. The shortest call wins.
    /// This is for deadlines and outside systems: no change in a cluster needs it. A key that asks for less
    /// than 0.1 s more than 20 times in a row is slowed.
    pub fn requeue_after(&self, delay: Duration) {
        self.run_cx.run.requeue_after(delay);
    }

    /// Awaits something that may be slow, such as calls to another cluster, and lets another key use this
    /// run's worker meanwhile. The run's timeout still applies.
    pub async fn without_worker<T>(&self, wait: impl Future<Output = T>) -> T {
        self.run_cx.run.parked(wait).await
    }

    pub(crate) fn run_cx(&self) -> &RunContext {
        &self.run_cx
    }

    fn through(&self, run_cx: RunContext) -> Self {
        Self::new(run_cx, self.state.clone())
    }

    fn context_for<V>(&self, object: &Object<V>) -> Result<RunContext> {
        self.run_cx.to_origin_of(&object.record)
    }

    fn edit<V>(&self, target: &Object<V>, change: Result<Change>) -> Edit {
        Edit::new(self.context_for(target), &target.record, change)
    }
}
