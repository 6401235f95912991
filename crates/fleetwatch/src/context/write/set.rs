//! Sets: apply these objects, and delete the ones that were applied before and are no longer wanted.

use std::{marker::PhantomData, sync::Arc};

use foldhash::HashSet;
use serde::Serialize;
use serde_json::Value;

use super::{
    builder_methods::{apply_methods, ownership_methods},
    executor::{Executor, write_all},
    inventory, object_write,
    plan::{
        apply::ApplyOptions,
        desired::{Desired, Ownership},
        inventory::is_needed_for,
        refuse,
        set::{is_labelled, is_member, unwanted},
    },
    receipt::{Receipt, SetReceipt},
    serialize::to_json,
};
use crate::{
    Cause, Error, Kind, LabelSelector, ObjectName, Result,
    cache::{ChangeFilter, Interest, Role, Selection, Subscription},
    context::{
        memory::inventory::Place, names::SET_LABEL, reader::Objects, run_context::RunContext,
    },
    object::{Record, Scope},
    types::namespace::check_namespace,
    util::digest::digest,
};

/// A named set of objects of one kind, from [`Context::set`](crate::Context::set).
///
/// ```no_run
/// # use fleetwatch::{k8s_openapi::api::core::v1::{ConfigMap, Node}, prelude::*, serde_json::json};
/// # async fn reconcile(cx: Context) -> Result<()> {
/// let nodes = cx.list::<Labels<Node>>().await?;
/// let maps = nodes.iter().map(|node| json!({"metadata": {"name": node.name()}}));
/// // The ConfigMap of a node that has gone is deleted.
/// cx.set_json::<ConfigMap>("per-node").namespace(cx.own_namespace()).apply(maps).await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "a set does nothing unless it is applied"]
pub struct Set<K> {
    run_cx: RunContext,
    kind: Kind,
    name: String,
    namespace: Option<Arc<str>>,
    ownership: Ownership,
    options: ApplyOptions,
    member: PhantomData<fn(K)>,
}

impl<K: Serialize> Set<K> {
    pub(crate) fn new(run_cx: RunContext, kind: Kind, name: &str) -> Self {
        Self {
            run_cx,
            kind,
            name: name.into(),
            namespace: None,
            ownership: Ownership::default(),
            options: ApplyOptions::default(),
            member: PhantomData,
        }
    }

    /// Keeps the set within one namespace, which is also the default for its members. Without this,
    /// the kind is watched in all namespaces, and members default to the key's or the manager's.
    /// `None` changes nothing.
    pub fn namespace<Form>(self, namespace: impl crate::IntoNamespace<Form>) -> Self {
        Self {
            namespace: namespace.into_namespace().or(self.namespace),
            ..self
        }
    }

    ownership_methods!();

    apply_methods!();

    /// Applies each member as [`Context::apply`](crate::Context::apply) does, and then deletes the
    /// set's other members. If one fails, the others are still applied. Nothing is then deleted in its
    /// namespace, where a former member may be what it was to replace.
    ///
    /// It fails if the run has already applied the set with other members.
    pub fn apply<I>(self, members: I) -> impl Future<Output = Result<SetReceipt>> + Send + use<I, K>
    where
        I: IntoIterator<Item = K>,
    {
        let bodies: Result<Vec<Value>> =
            members.into_iter().map(|member| to_json(&member)).collect();
        async move { self.converge(bodies?).await }
    }

    /// Deletes every member.
    pub fn clear(self) -> impl Future<Output = Result<SetReceipt>> + Send + use<K> {
        self.apply([])
    }

    async fn converge(self, bodies: Vec<Value>) -> Result<SetReceipt> {
        let (run_cx, kind) = (&self.run_cx, &self.kind);
        let executor = Executor::of(run_cx);
        let (reader, author) = (executor.reader(), executor.author());
        let hash = author.names.set_hash(kind, &self.name);
        let (desired, wanted) = self.prepare(bodies, &hash).await?;
        note_set(
            run_cx,
            (kind, &self.name, false),
            &self.namespace,
            wanted.iter().map(ObjectName::path),
        )?;
        self.note_needs().await?;
        let selection = labelled(
            self.namespace.clone(),
            false,
            LabelSelector::equals(SET_LABEL, &hash),
        );
        let tracked = reader.track(
            kind,
            Interest {
                selection,
                filter: ChangeFilter::OutsideStatus,
                role: Role::Write,
            },
        );
        // A complete read, with this key's earlier writes in it, is the only evidence for pruning.
        let former = reader.read_through(kind, &tracked, None).await?;
        if desired.iter().any(|one| is_needed_for(author, one)) {
            inventory::add(run_cx, Place::of(run_cx, kind, self.namespace.as_deref())).await?;
        }
        let names: Vec<_> = desired.iter().map(|one| one.object.name.clone()).collect();
        let apply = |one| apply_member(executor, one, &tracked, &hash, &self.options);
        let members = write_all(desired.into_iter().map(apply).collect()).await;

        let failed = names
            .iter()
            .zip(&members)
            .filter(|(_, outcome)| outcome.is_err());
        let is_ours = |record: &Record| is_member(author.names, record, &hash);
        let deletes = unwanted(former, &wanted, failed.map(|(name, _)| name))
            .into_iter()
            .map(|record| executor.delete_if(record, is_ours));
        let pruned = write_all(deletes.collect()).await;
        let members = members.into_iter().collect::<Result<_>>()?;
        let pruned = pruned
            .into_iter()
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten();
        let mut removed: Vec<_> = pruned
            .map(|receipt| ObjectName::from_path(receipt.record.path()))
            .collect();
        removed.sort();
        Ok(SetReceipt { members, removed })
    }

    /// An empty set needs what a full one does.
    async fn note_needs(&self) -> Result<()> {
        let (reader, namespace) = (self.run_cx.reader(), self.namespace.as_deref());
        reader.need(
            Objects::all(&self.kind, namespace),
            &["create", "patch", "delete"],
        );
        let owner = match &self.ownership {
            Ownership::Key => self.run_cx.run.primary.get(),
            Ownership::Object(owner) => Some(owner),
            Ownership::Nobody => None,
        };
        let namespaced = reader.is_namespaced(&self.kind).await?;
        let could_own = |own: &str| namespaced && namespace.is_none_or(|it| it == own);
        reader.need_to_be_owned_by(owner.filter(|it| it.namespace().is_none_or(could_own)));
        Ok(())
    }

    async fn prepare(
        &self,
        bodies: Vec<Value>,
        hash: &str,
    ) -> Result<(Vec<Desired>, HashSet<ObjectName>)> {
        check_namespace(self.namespace.as_deref())
            .map_err(|error| error.doing("write", &self.kind, None))?;
        let namespaced = self.run_cx.reader().is_namespaced(&self.kind).await?;
        if self.namespace.is_some() && !namespaced {
            return Err(Error::new(Cause::Invalid, "this kind has no namespaces")
                .doing("write", &self.kind, None));
        }
        let default = namespaced.then(|| {
            self.namespace
                .as_deref()
                .unwrap_or(self.run_cx.default_namespace())
        });
        let (mut all, mut names) = (Vec::with_capacity(bodies.len()), HashSet::default());
        for body in bodies {
            let mut desired = Executor::of(&self.run_cx).author().desired(
                self.run_cx.cluster.name(),
                &self.kind,
                default,
                body,
                &self.ownership,
            )?;
            if let Some(own) = self
                .namespace
                .as_deref()
                .filter(|own| desired.object.name.namespace() != Some(own))
            {
                return Err(refuse(
                    &desired.object,
                    Cause::Invalid,
                    format!("set {:?} is kept in namespace {own}", self.name),
                ));
            }
            if self.namespace.is_none() {
                self.run_cx
                    .cluster
                    .cache()
                    .kind(&self.kind)
                    .check_watched(desired.object.name.namespace())?;
            }
            if !names.insert(desired.object.name.clone()) {
                return Err(refuse(
                    &desired.object,
                    Cause::Invalid,
                    format!("it is in set {:?} twice", self.name),
                ));
            }
            desired.join_set(&self.run_cx.run.names().key_hash, hash);
            all.push(desired);
        }
        Ok((all, names))
    }
}

/// Fails if the run has applied this set with other members. Emptying a set is never taken for a mistake.
pub(super) fn note_set<'a>(
    run_cx: &RunContext,
    (kind, name, is_patch_set): (&Kind, &str, bool),
    namespace: &Option<Arc<str>>,
    members: impl Iterator<Item = &'a str>,
) -> Result<()> {
    let Some(members) = members.map(digest).reduce(u64::wrapping_add) else {
        return Ok(());
    };
    let set = digest((run_cx.cluster.name(), kind, name, is_patch_set));
    // A context outside a controller has no runs, so each of its calls replaces the one before.
    if run_cx.run.settings.is_none()
        || run_cx
            .run
            .with_state(|run_state| run_state.sets.admit(set, namespace, members))
            != Some(false)
    {
        return Ok(());
    }
    let problem = format!(
        "this run has applied the set {name:?} with other members; give them all in one call, or use two names"
    );
    Err(Error::new(Cause::Invalid, problem).doing("write", kind, None))
}

async fn apply_member(
    executor: Executor<'_>,
    desired: Desired,
    set: &Subscription,
    hash: &str,
    options: &ApplyOptions,
) -> Result<Receipt> {
    let object = desired.object.clone();
    let by_name = Selection {
        name: Some(object.name.clone()),
        ..Selection::default()
    };
    let live = match executor
        .reader()
        .read_through(&object.kind, set, Some(&by_name))
        .await?
        .pop()
    {
        // The set's dependency does not cover an object that is not, or not yet, a member.
        Some(found) if !is_labelled(&found.record, hash) => {
            executor.reader().watch_child(&object).await?
        }
        found => found.map(|found| found.record),
    };
    let was_absent = live.is_none();
    let outcome = object_write::apply(executor, desired, live, options).await;
    // The name was taken after all, by an object that the cache has yet to see.
    if was_absent
        && outcome
            .as_ref()
            .map_or_else(|error| error.code().is_none(), Receipt::is_terminating)
    {
        executor.reader().watch_child(&object).await?;
    }
    outcome
}

pub(super) fn labelled(
    namespace: Option<Arc<str>>,
    metadata_only: bool,
    labels: LabelSelector,
) -> Selection {
    let scope = Scope {
        namespace,
        metadata_only,
        dedicated: None,
    };
    Selection {
        scope,
        ..Selection::default()
    }
    .narrowed(|criteria| criteria.labels = labels)
}
