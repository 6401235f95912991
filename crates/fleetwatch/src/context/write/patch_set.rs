//! Patch sets: patch these targets, and undo the patch on former ones.
//!
//! A target carries a marker label, by which it is found again, and an annotation of the same name
//! with a merge patch that restores what the patched fields held before.

use std::sync::Arc;

use foldhash::HashSet;
use serde_json::{Value, json};

use super::{
    edit_options::EditOptions,
    managed_fields::Entry,
    merge::{agrees, field_of, leaves, merge, nested},
    patch::MergePatch,
    precondition::guarded,
    receipt::{Receipt, SetReceipt},
    refuse, same_object,
    set::labelled,
    undo::{self, Marked, Marks},
    unless_gone, write_all,
};
use crate::{
    Cause, Kind, LabelSelector, Object, ObjectName, Result,
    cache::{ChangeFilter, FieldPath, Interest, Role},
    client::Verb,
    context::{memory::inventory::Place, run_context::RunContext},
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
    pub fn namespace(self, namespace: impl AsRef<str>) -> Self {
        Self {
            namespace: Some(namespace.as_ref().into()),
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
            let patch = MergePatch::new(target, patch.clone())?;
            self.check(target, &patch, wanted.insert(target.uid()))?;
            patches.push((target, patch));
        }
        self.run_cx.note_set(
            (&self.kind, &self.name, true),
            &self.namespace,
            wanted.iter().copied(),
        )?;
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
        let mut former = self.run_cx.read(&self.kind, interest).await?;
        if !targets.is_empty() {
            let place = Place::of(&self.run_cx, &self.kind, self.namespace.as_deref());
            self.run_cx
                .add_to_inventory(place.patched_by(&self.name))
                .await?;
        }
        let marked: HashSet<_> = former.iter().map(|found| found.record.uid()).collect();
        self.with_memory(|memory| {
            memory.retain(|uid, _| wanted.contains(&**uid) || marked.contains(&**uid))
        });
        let patched = write_all(
            patches
                .iter()
                .map(|(target, patch)| self.patch(target, patch))
                .collect(),
        )
        .await;

        former.retain(|found| found.doubt.is_none() && !wanted.contains(found.record.uid()));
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
        } else if self.kind.is_secret() && patch.paths().iter().any(|path| path[0] != "metadata") {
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
            let all = &mut run_state.memory.undo;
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
            .latest(target, ChangeFilter::Fields(Arc::default()), true)
            .await?;
        let live = live
            .filter(|live| live.uid() == target.uid())
            .ok_or_else(|| super::gone(&target.reference()))?;
        let claimed = self.marks.claimed_undo(&live);
        let mut believed = undo::only(&claimed, |path| {
            paths.iter().any(|declared| path.starts_with(declared))
        });
        if believed != claimed {
            let live = self.run_cx.with_managed_fields(&live).await?;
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

    async fn patch(&self, target: &Arc<Record>, patch: &MergePatch) -> Result<Receipt> {
        let paths = patch.paths();
        let stored = self.undo_so_far(target, &paths).await?;
        let drops_a_field = leaves(&stored)
            .iter()
            .any(|(path, _)| undo::restored_at(&patch.body, path).is_none());
        let mut sent = String::new();
        let contest = digest(("contest", &self.marks.marker, target.uid(), &patch.body));
        let (contested_before, mut contested) = (self.run_cx.run.is_settled(contest, 1), false);
        let is_shared = |live: &Record| {
            !self.marks.others_on(live).is_empty() && !agrees(&live.json(), &patch.body)
        };
        let extend = |live: &Record| {
            contested = self.check_others(live, &patch.body, &stored, contested_before)?;
            let undo = self.undo_for(live, &patch.body, &stored);
            sent = undo.to_string();
            let marks = self.marks.storing(self.run_cx.run.names(), live, &sent);
            if undo == stored && agrees(&live.json(), &marks) {
                return Ok(None);
            }
            // Everything is restored first, and the patch then overrides what it still sets.
            let mut extended = self.restorable(live, &stored);
            merge(&mut extended, &patch.body);
            merge(&mut extended, &marks);
            Ok(Some(extended))
        };
        let watched = [paths.clone(), self.marks.paths()].concat();
        let outcome = self
            .run_cx
            .patch_with(
                target,
                patch,
                watched,
                &EditOptions::default(),
                |live| drops_a_field || is_shared(live),
                extend,
            )
            .await;
        if contested && outcome.is_ok() {
            self.run_cx.run.settle(contest, 1);
        }
        self.with_memory(|memory| match &outcome {
            Ok(_) => memory.insert(target.uid().into(), sent.into()),
            Err(error) if error.may_have_committed() => memory.remove(target.uid()),
            Err(_) => None,
        });
        outcome
    }

    /// Fails if another set keeps one of the fields at another value. A set from outside this process may be a
    /// leftover, so its value is overwritten once, for which this returns true. If it comes back, that set is alive.
    fn check_others(
        &self,
        live: &Record,
        patch: &Value,
        stored: &Value,
        contested_before: bool,
    ) -> Result<bool> {
        let mut contested = false;
        for other in self.marks.others_on(live) {
            let (json, theirs, entries) =
                (live.json(), other.claimed_undo(live), Entry::all_of(live));
            for (path, value) in leaves(patch) {
                if value.is_object()
                    || undo::restored_at(&theirs, &path).is_none()
                    || field_of(&json, &path) == *value
                {
                    continue;
                }
                let wrote_it = entries
                    .iter()
                    .any(|entry| entry.owns_label(&other.marker) && entry.below(&path).is_some());
                let is_theirs = if self.is_live(&other, live) {
                    wrote_it || undo::restored_at(stored, &path).is_none()
                } else {
                    wrote_it && contested_before
                };
                if is_theirs {
                    let problem = format!(
                        "another patch set keeps {} at another value",
                        path.join(".")
                    );
                    return Err(refuse(&live.reference(), Cause::NotOurs, problem));
                }
                contested |= wrote_it;
            }
        }
        Ok(contested)
    }

    /// The values that the patched fields had before any patch set changed them.
    fn undo_for(&self, live: &Record, patch: &Value, stored: &Value) -> Value {
        let (json, others) = (live.json(), self.marks.others_on(live));
        let others: Vec<_> = others
            .iter()
            .map(|other| other.claimed_undo(live))
            .collect();
        let mut undo = json!({});
        for (path, _) in leaves(patch)
            .into_iter()
            .filter(|(_, value)| !value.is_object())
        {
            let recorded = [stored]
                .into_iter()
                .chain(&others)
                .find_map(|undo| undo::restored_at(undo, &path));
            merge(
                &mut undo,
                &nested(
                    &path,
                    recorded.cloned().unwrap_or_else(|| field_of(&json, &path)),
                ),
            );
        }
        undo
    }

    /// Whether another key of this process has the other set.
    fn is_live(&self, other: &Marks, target: &Record) -> bool {
        let run = &self.run_cx.run;
        other
            .key_hash(target)
            .is_some_and(|key| key != run.names().key_hash && run.runtime.live_keys.contains(key))
    }

    /// An undo without the fields that someone has set since, and those that another key still patches. The last
    /// set to leave restores the latter.
    fn restorable(&self, live: &Record, undo: &Value) -> Value {
        let undo = &self.marks.unless_overwritten(live, undo);
        let others = self.marks.others_on(live);
        let held: Vec<_> = others
            .iter()
            .filter(|it| self.is_live(it, live))
            .map(|it| it.claimed_undo(live))
            .collect();
        undo::only(undo, |path| {
            held.iter()
                .all(|other| undo::restored_at(other, path).is_none())
        })
    }

    /// Returns false for an object that only looks like a former target, and is left as it is.
    async fn undo(&self, former: &Arc<Record>) -> Result<bool> {
        let (object, run) = (former.reference(), &self.run_cx.run);
        let (remembered, not_ours) = (
            self.remembered_undo(former),
            digest(("copy", &self.marks.marker, former.uid())),
        );
        if remembered.is_none()
            && (self.marks.marked(former) == Marked::Copy || run.is_settled(not_ours, 1))
        {
            return Ok(false);
        }
        let live = self.run_cx.fetch_again(former).await?;
        let mut is_ours = true;
        let plan = |live: Option<&Record>| {
            let live = same_object(live, former)?;
            let undo = remembered
                .clone()
                .or_else(|| self.marks.proven_undo(run.names(), live));
            is_ours = undo.is_some();
            Ok(undo.map(|undo| {
                let mut patch = self.restorable(live, &undo);
                merge(&mut patch, &self.marks.removing());
                self.run_cx
                    .call(Verb::Patch, &object)
                    .body(&guarded(&patch, live))
            }))
        };
        self.run_cx.converge(&object, Some(live), plan).await?;
        self.with_memory(|memory| memory.remove(former.uid()));
        if !is_ours {
            run.settle(not_ours, 1);
        }
        Ok(is_ours)
    }
}
