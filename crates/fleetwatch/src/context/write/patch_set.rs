//! Patch sets: patch these targets, and undo the patch on former ones.
//!
//! A target carries a marker label, by which it is found again, and an annotation of the same name
//! with a merge patch that restores what the patched fields held before.

use std::sync::Arc;

use foldhash::HashSet;
use serde_json::{Value, json};

use super::{
    edit::merge_patch_with,
    executor::{Executor, unless_gone, write_all},
    inventory,
    plan::{
        edit_options::EditOptions,
        gone,
        merge::merge,
        merge_patch::{MergePatch, paths_of},
        patch_set::Patcher,
        refuse, same_object,
        undo::{self, Marked, Marks},
    },
    receipt::{Receipt, SetReceipt},
    set::{labelled, note_set},
};
use crate::{
    Cause, Kind, LabelSelector, Object, ObjectName, Result,
    cache::{ChangeFilter, FieldPath, Interest, Role},
    context::{memory::inventory::Place, reader::Objects, run_context::RunContext},
    object::Record,
    types::namespace::check_namespace,
    util::digest::digest,
};

/// A named set of patches, from [`Context::patch_set`](crate::Context::patch_set).
#[must_use = "a patch set does nothing unless it is applied"]
pub struct PatchSet {
    run_cx: RunContext,
    kind: Kind,
    name: String,
    marks: Marks,
    namespace: Option<Arc<str>>,
}

impl PatchSet {
    pub(crate) fn new(run_cx: RunContext, kind: Kind, name: &str) -> Self {
        Self {
            marks: Marks::new(&run_cx.run.names().set_hash(&kind, name)),
            name: name.into(),
            run_cx,
            kind,
            namespace: None,
        }
    }

    /// Keeps the set within one namespace. Without this, the kind is watched in all of them.
    /// `None` changes nothing.
    pub fn namespace<Form>(self, namespace: impl crate::IntoNamespace<Form>) -> Self {
        Self {
            namespace: namespace.into_namespace().or(self.namespace),
            ..self
        }
    }

    /// Patches each target as [`Context::patch`](crate::Context::patch) does. Fields that an earlier run
    /// patched and this one does not, on these targets or on former ones, get back the values that
    /// they had before. A target that has vanished is skipped. It fails with [`Cause::NotOurs`] if the
    /// patch set of another key keeps one of the fields at another value.
    pub fn apply<'a, V: 'a, I>(
        self,
        targets: I,
    ) -> futures::future::BoxFuture<'static, Result<SetReceipt>>
    where
        I: IntoIterator<Item = (&'a Object<V>, Value)>,
    {
        Box::pin(
            self.converge(
                targets
                    .into_iter()
                    .map(|(target, patch)| (target.record.clone(), patch))
                    .collect(),
            ),
        )
    }

    /// Undoes the patch on every target.
    pub async fn clear(self) -> Result<SetReceipt> {
        self.converge(Vec::new()).await
    }

    async fn converge(self, targets: Vec<(Arc<Record>, Value)>) -> Result<SetReceipt> {
        check_namespace(self.namespace.as_deref())
            .map_err(|error| error.doing("write", &self.kind, None))?;
        let (mut wanted, mut patches) = (HashSet::default(), Vec::new());
        for (target, patch) in &targets {
            let patch = MergePatch::new(target, patch.clone(), EditOptions::default())?;
            self.check(target, &patch, wanted.insert(target.uid()))?;
            patches.push(patch.also_watching(self.marks.paths()));
        }
        note_set(
            &self.run_cx,
            (&self.kind, &self.name, true),
            &self.namespace,
            wanted.iter().copied(),
        )?;
        let objects = Objects::all(&self.kind, self.namespace.as_deref());
        self.run_cx.reader().need(objects, &["patch"]);
        let selection = labelled(
            self.namespace.clone(),
            true,
            LabelSelector::equals(&self.marks.marker, ""),
        );
        let interest = Interest {
            selection,
            filter: ChangeFilter::Fields(Arc::default()),
            role: Role::Write,
        };
        let mut former = self.run_cx.reader().read(&self.kind, interest).await?;
        if !targets.is_empty() {
            let place = Place::of(&self.run_cx, &self.kind, self.namespace.as_deref());
            inventory::add(&self.run_cx, place.patched_by(&self.name)).await?;
        }
        let marked: HashSet<_> = former.iter().map(|found| found.record.uid()).collect();
        self.with_memory(|memory| {
            memory.retain(|uid, _| wanted.contains(&**uid) || marked.contains(&**uid))
        });
        let has_lost_its_marks = |patch: &MergePatch| {
            !marked.contains(patch.target.uid()) && self.remembered_undo(&patch.target).is_some()
        };
        if patches.iter().any(has_lost_its_marks) {
            self.executor().check_primary_exists().await?;
        }
        let patched = write_all(patches.iter().map(|patch| self.patch(patch)).collect()).await;

        former.retain(|found| found.decode_error.is_none() && !wanted.contains(found.record.uid()));
        let undone = write_all(
            former
                .iter()
                .map(|found| self.undo(&found.record))
                .collect(),
        )
        .await;
        let members = patched
            .into_iter()
            .filter_map(|it| unless_gone(it).transpose())
            .collect::<Result<_>>()?;
        let mut removed = Vec::new();
        for (found, outcome) in former.iter().zip(undone) {
            if unless_gone(outcome)? != Some(false) {
                removed.push(ObjectName::from_path(found.record.path()));
            }
        }
        removed.sort();
        Ok(SetReceipt { members, removed })
    }

    fn check(&self, target: &Record, patch: &MergePatch, is_first: bool) -> Result<()> {
        if self.namespace.is_none() {
            self.run_cx
                .cluster
                .cache()
                .kind(&self.kind)
                .check_watched(target.namespace())?;
        }
        let in_namespace = self
            .namespace
            .as_deref()
            .is_none_or(|own| target.namespace() == Some(own));
        let problem = if target.origin.kind != self.kind
            || target.origin.cluster != *self.run_cx.cluster.name()
            || !in_namespace
        {
            "it is outside the patch set's cluster, kind or namespace"
        } else if !is_first {
            "it is in the patch set twice"
        } else if self.kind.is_secret()
            && paths_of(&patch.body)
                .iter()
                .any(|path| path[0] != "metadata")
        {
            "a patch set may change only the metadata of a Secret, since it keeps former values in an annotation"
        } else {
            return Ok(());
        };
        Err(refuse(&target.reference(), Cause::Invalid, problem))
    }

    /// The undo of each target, by uid, as this key last stored it.
    fn with_memory<T>(
        &self,
        access: impl FnOnce(&mut foldhash::HashMap<Box<str>, Box<str>>) -> T,
    ) -> Option<T> {
        let set = digest((
            self.run_cx.cluster.name(),
            &self.marks.marker,
            &self.namespace,
        ));
        self.run_cx.run.with_state(|run_state| {
            let all = run_state.memory.undo.get_or_insert_default();
            let outcome = access(all.entry(set).or_default());
            if all.get(&set).is_some_and(|targets| targets.is_empty()) {
                all.remove(&set);
            }
            outcome
        })
    }

    fn remembered_undo(&self, target: &Record) -> Option<Value> {
        self.with_memory(|memory| memory.get(target.uid()).map(|text| undo::parse(text)))?
    }

    /// What the set has to restore on a target so far. It may declare `paths`, so those need no proof.
    async fn undo_so_far(&self, target: &Arc<Record>, paths: &[FieldPath]) -> Result<Value> {
        if let Some(remembered) = self.remembered_undo(target) {
            return Ok(remembered);
        }
        // The caller's copy of the target may be older than the key's last write.
        let live = self
            .run_cx
            .reader()
            .latest(target, ChangeFilter::Fields(Arc::default()), true)
            .await?;
        let live = live
            .filter(|live| live.uid() == target.uid())
            .ok_or_else(|| gone(&target.reference()))?;
        let claimed = self.marks.claimed_undo(&live);
        let mut believed = undo::only(&claimed, |path| {
            paths.iter().any(|declared| path.starts_with(declared))
        });
        if believed != claimed {
            let live = self.executor().with_managed_fields(&live).await?;
            merge(
                &mut believed,
                &self
                    .marks
                    .proven_undo(self.run_cx.run.names(), &live)
                    .unwrap_or(json!({})),
            );
        }
        Ok(believed)
    }

    fn patcher(&self) -> Patcher<'_> {
        Patcher {
            author: self.executor().author(),
            marks: &self.marks,
        }
    }

    fn executor(&self) -> Executor<'_> {
        Executor::of(&self.run_cx)
    }

    async fn patch(&self, patch: &MergePatch) -> Result<Receipt> {
        let (target, patcher, memory) =
            (&patch.target, self.patcher(), &self.run_cx.run.write_memory);
        let stored = self.undo_so_far(target, &paths_of(&patch.body)).await?;
        let contest = digest(("contest", &self.marks.marker, target.uid(), &patch.body));
        let contested_before = memory.is_settled(contest, 1);
        let (mut sent, mut contested) = (String::new(), false);
        let extend = |live: &Record| {
            let extension = patcher.extend(live, &patch.body, &stored, contested_before)?;
            (sent, contested) = (extension.undo, extension.contested);
            Ok(extension.patch)
        };
        let needs_managed_fields =
            |live: &Record| patcher.needs_managed_fields(live, &patch.body, &stored);
        let outcome = merge_patch_with(self.executor(), patch, needs_managed_fields, extend).await;
        if contested && outcome.is_ok() {
            memory.settle(contest, 1);
        }
        self.with_memory(|memory| match &outcome {
            Ok(_) => memory.insert(target.uid().into(), sent.into()),
            Err(error) if error.may_have_committed() => memory.remove(target.uid()),
            Err(_) => None,
        });
        outcome
    }

    /// Returns false for an object that only looks like a former target, and is left as it is.
    async fn undo(&self, former: &Arc<Record>) -> Result<bool> {
        let (memory, remembered) = (&self.run_cx.run.write_memory, self.remembered_undo(former));
        let not_ours = digest(("copy", &self.marks.marker, former.uid()));
        if remembered.is_none()
            && (self.marks.marked(former) == Marked::Copy || memory.is_settled(not_ours, 1))
        {
            return Ok(false);
        }
        let live = self.executor().reader().fetch_again(former).await?;
        let mut is_ours = true;
        let plan = |live: Option<&Record>| {
            let request = self
                .patcher()
                .restore(same_object(live, former)?, remembered.clone());
            is_ours = request.is_some();
            Ok(request)
        };
        self.executor()
            .converge(&former.reference(), Some(live), plan)
            .await?;
        self.with_memory(|memory| memory.remove(former.uid()));
        if !is_ours {
            memory.settle(not_ours, 1);
        }
        Ok(is_ours)
    }
}
