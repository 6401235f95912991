//! The apply of one object: whose it is, what to send, and what to make of a refusal.

use std::{borrow::Cow, cell::LazyCell, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use super::{
    Planned,
    applied::was_applied_before,
    author::{Author, request_as},
    delete::Propagation,
    desired::{Claim, Desired, Lifecycle},
    exclusive,
    field_digests::FieldDigests,
    gone, inventory,
    managed_fields::Entry,
    merge::{Merged, contains, field_of, merge, set_field},
    nulls,
    ownership::{Right, check_claim, check_sharing, names_our_owner, was_made_by},
    precondition::{guarded, only_if_absent},
    refuse, same_object,
    step::Step,
    take_over::{self, Wanted},
};
use crate::{
    Cause, Error, Result,
    client::{ApiRequest, Verb},
    context::names::fields_annotation,
    object::{KEY_LABEL, OBJECT_LABEL, Record, is_our_manager},
    util::digest::digest,
};

#[derive(Clone, Default)]
pub(crate) struct ApplyOptions {
    pub adopt: bool,
    pub exclusive: Vec<String>,
    pub replace: Option<Propagation>,
    pub dry_run: bool,
}

/// An apply may take several requests. An object that is absent gets [`create`](Self::create). For one that
/// exists the order is [`judge`](Self::judge), [`take_over`](Self::take_over),
/// [`remove_additions`](Self::remove_additions) and [`apply`](Self::apply).
pub(crate) struct ApplyPlan<'a> {
    author: Author<'a>,
    pub desired: Desired,
    options: &'a ApplyOptions,
    step: Step,
    /// A digest of what the caller asked for.
    intent: u64,
    /// What the last attempt found. `None` if it would have created the object.
    right: Option<Right>,
    /// The owner references of the state that it judged, with that state's event id.
    judged_owners: Option<(u64, Vec<OwnerReference>)>,
}

impl<'a> ApplyPlan<'a> {
    pub fn new(
        author: Author<'a>,
        mut desired: Desired,
        options: &'a ApplyOptions,
        step: Step,
    ) -> Self {
        desired.adopt = options.adopt;
        let intent = digest((&desired.body, &options.exclusive));
        if !desired.object.kind.is_built_in() {
            nulls::drop_refused_before(&mut desired.body, author.memory, step.write);
        }
        Self {
            author,
            desired,
            options,
            step,
            intent,
            right: None,
            judged_owners: None,
        }
    }

    /// The object to report as unchanged, if nothing has to be sent.
    pub fn skip(&self, live: Option<&Arc<Record>>) -> Result<Option<Arc<Record>>> {
        let (object, record) = (&self.desired.object, live.map(Arc::as_ref));
        self.desired.precondition.check(object, record)?;
        // Applying the run's own object must not bring it back from the dead.
        if let Some(primary) = self.author.primary.filter(|own| own.reference() == *object) {
            match same_object(record, primary) {
                Err(_) if primary.deleting => return Ok(Some(primary.clone())),
                outcome => outcome?,
            };
        }
        let is_settled = |live: &Record| {
            !self.options.dry_run
                && self
                    .author
                    .memory
                    .is_settled(self.step.write, self.state(live))
        };
        Ok(live
            .filter(|live| live.deleting || is_settled(live))
            .cloned())
    }

    pub fn remember(&self, after: &Record) {
        self.author
            .memory
            .settle(self.step.write, self.state(after));
        // With no owner reference, an edit can remove every other sign that the object is ours.
        if self.desired.claim == Claim::Whole && self.desired.owner.is_none() {
            self.author.memory.settle(digest(("made", after.uid())), 1);
        }
    }

    /// Defaults and normal forms make the body useless for comparing; the last reply is not.
    fn state(&self, record: &Record) -> u64 {
        digest((self.intent, record.uid(), record.digests.outside_status))
    }

    /// Whether it puts back an object that only a clean-up hook would remove.
    pub fn would_outlive_its_key(&self) -> bool {
        self.author.memory.remembered(self.step.write)
            && inventory::is_needed_for(self.author, &self.desired)
    }

    pub fn create(&mut self) -> ApiRequest {
        self.right = None;
        let marks = only_if_absent(self.marks_for(None));
        self.request(true).body(&Merged(&self.desired.body, &marks))
    }

    /// Whether only `managedFields` that the cache lacks can show that a former operator made the object.
    pub fn needs_managed_fields(&self, live: &Record) -> bool {
        !self.author.former_managers.is_empty() && !was_made_by(self.author.names, live)
    }

    /// Decides whose the object is, and fails if the key may not write to it.
    pub fn judge(&mut self, live: &Record) -> Result<()> {
        let remembered = self.author.memory.remembers(digest(("made", live.uid())));
        self.right = Some(match self.desired.claim {
            Claim::Whole => {
                let owners = Lifecycle::of(live)?.owner_references;
                let owners = &self.judged_owners.insert((live.event_id(), owners)).1;
                check_claim(self.author, &self.desired, (live, owners), remembered)?
            }
            Claim::Fields => check_sharing(self.author, &self.desired, live),
            Claim::Primary => Right::Ours,
        });
        Ok(())
    }

    fn owners_of(&self, live: &Record) -> Result<Cow<'_, [OwnerReference]>> {
        Ok(match &self.judged_owners {
            Some((state, owners)) if *state == live.event_id() => owners.into(),
            _ => Lifecycle::of(live)?.owner_references.into(),
        })
    }

    fn is_shared(&self) -> bool {
        self.right == Some(Right::Shared)
    }

    /// Whether the apply may take fields from others, or delete the object.
    pub fn may_take_over(&self) -> bool {
        !self.is_shared() && self.desired.claim != Claim::Primary && !self.options.dry_run
    }

    /// The owner references of the body that the object lacks. It may have been orphaned, by a deletion that
    /// the cache has yet to see. Putting the reference back would then have it collected.
    pub fn missing_owners(&self, live: &Record) -> Result<Vec<Value>> {
        let Some(wanted) = self.desired.body["metadata"]["ownerReferences"].as_array() else {
            return Ok(Vec::new());
        };
        let present = self.owners_of(live)?;
        let is_missing = |reference: &&Value| present.iter().all(|it| reference["uid"] != it.uid);
        Ok(wanted.iter().filter(is_missing).cloned().collect())
    }

    /// Fails if the object belongs to another owner of the same name, since the apply would orphan it for good.
    pub fn leave_out_owner(&mut self, reference: &Value, live: &Record) -> Result<()> {
        let present = Lifecycle::of(live)?.owner_references;
        if let Some(owner) = self
            .desired
            .owner
            .as_ref()
            .filter(|it| reference["uid"] == it.uid())
            && present.iter().any(|it| names_our_owner(&self.desired, it))
        {
            return Err(gone(&owner.reference()));
        }
        if let Some(metadata) = self.desired.body["metadata"].as_object_mut()
            && let Some(Value::Array(references)) = metadata.get_mut("ownerReferences")
        {
            references.retain(|it| it != reference);
            if references.is_empty() {
                metadata.remove("ownerReferences");
            }
        }
        Ok(())
    }

    /// For exclusive fields. This goes before the apply, because an addition can make that invalid.
    pub fn remove_additions(&self, live: &Record) -> Planned {
        let (object, fields) = (&self.desired.object, &self.options.exclusive);
        if !fields.is_empty() && self.is_shared() {
            let problem = "it exists, and no field of it can be exclusive since this controller did not make it";
            return Err(refuse(
                object,
                Cause::NotOurs,
                format!("{problem}; delete it, or use `adopt`"),
            ));
        }
        if fields.is_empty() || self.options.dry_run {
            return Ok(None);
        }
        let patch = exclusive::replacing(&live.pooled_json(), &self.desired.body, fields);
        Ok(Some(
            self.author
                .request(Verb::Patch, object)
                .body(&guarded(patch, live)),
        ))
    }

    /// `judged` is the object before [`remove_additions`](Self::remove_additions), and `live` after it.
    pub fn apply(&self, judged: &Record, live: &Record) -> Option<ApiRequest> {
        let marks = self.marks_for(Some(judged));
        let body = || self.body_with(&marks);
        // What others add is not among our fields, so those cannot vouch for an exclusive one.
        if self.options.exclusive.is_empty()
            && !self.options.dry_run
            && was_applied_before(
                self.author.memory,
                &self.step,
                "",
                LazyCell::new(body),
                live,
            )
        {
            return None;
        }
        // In someone else's object only fields that we had before are forced. The server judges the others.
        let force = !self.is_shared()
            || FieldDigests::of(&self.desired.body).is_subset(&self.recorded_fields(live));
        Some(
            self.request(force)
                .body(&Merged(&self.desired.body, &guarded(marks, live))),
        )
    }

    fn request(&self, force: bool) -> ApiRequest {
        request_as(&self.step.manager, Verb::Apply, &self.desired.object)
            .param("force", if force { "true" } else { "" })
            .dry_run(self.options.dry_run)
    }

    /// Returns whether the server refused a null, which the next attempt leaves out.
    pub fn drop_refused_nulls(&mut self, error: &Error) -> bool {
        nulls::drop_refused(
            &mut self.desired.body,
            error,
            self.author.memory,
            self.step.write,
        )
    }

    /// A default can contradict the body, as `rollingUpdate` does `Recreate`. Once it is ours, the apply removes it.
    pub fn take_refused_defaults(
        &self,
        error: &Error,
        entries: &mut Vec<Entry>,
        live: &Record,
    ) -> bool {
        if error.cause() != Cause::Invalid || self.options.dry_run || self.is_shared() {
            return false;
        }
        let Ok(object) = live.decode() else {
            return false;
        };
        let (ours, mark) = ((self.step.manager.as_str(), ""), self.mark());
        let stands_in = |entry: &Entry| entry.owns_label(&mark) && self.stands_in(entry, &mark);
        let mut changed = false;
        for refused in error.field_errors().iter().filter(|it| !it.is_immutable()) {
            let states = (&object, &self.desired.body);
            changed |=
                take_over::refused_default(entries, ours, states, refused.field(), stands_in);
        }
        changed
    }

    /// How to delete the object, if the caller asked for that and `error` calls for it. With it comes a dry
    /// run of the new object, which the server validates before it finds the name taken.
    pub fn replacement(&self, error: &Error) -> Option<(Propagation, ApiRequest)> {
        if !error.is_immutable() || !self.may_take_over() {
            return None;
        }
        let trial = self
            .author
            .request(Verb::Create, &self.desired.object)
            .dry_run(true);
        Some((self.options.replace?, trial.body(&self.desired.body)))
    }

    /// The label that shows the object to be ours.
    fn mark(&self) -> String {
        match self.desired.claim {
            Claim::Fields => self.author.shared_label(&self.desired.object),
            Claim::Whole | Claim::Primary => OBJECT_LABEL.into(),
        }
    }

    fn fields_annotation(&self) -> String {
        match self.right {
            Some(Right::Shared) => self.author.names.shared_fields_annotation(self.step.number),
            _ => fields_annotation(self.step.number),
        }
    }

    fn recorded_fields(&self, live: &Record) -> FieldDigests {
        FieldDigests::parse(&field_of(
            &live.pooled_json(),
            &["metadata", "annotations", &self.fields_annotation()],
        ))
    }

    fn body_with(&self, marks: &Value) -> Value {
        let mut body = self.desired.body.clone();
        merge(&mut body, marks);
        body
    }

    /// What is added to the body, depending on whose the object is.
    fn marks_for(&self, live: Option<&Record>) -> Value {
        let (mut marks, annotation) = (json!({}), self.fields_annotation());
        match (self.desired.claim, self.right) {
            (Claim::Primary, _) => {}
            (Claim::Fields, None | Some(Right::Ours | Right::Adopted)) => {
                set_field(&mut marks, &["metadata", "labels", &self.mark()], "".into());
            }
            (Claim::Whole, _)
                if live.is_some_and(|live| self.only_marks_a_deployment(live, &annotation)) => {}
            _ => {
                let fields = FieldDigests::annotation_for(&self.desired.body);
                set_field(
                    &mut marks,
                    &["metadata", "annotations", &annotation],
                    fields.into(),
                );
            }
        }
        marks
    }

    /// A Deployment counts a new annotation as a new generation, so that waits for a change to its spec.
    fn only_marks_a_deployment(&self, live: &Record, annotation: &str) -> bool {
        let (kind, json) = (
            &self.desired.object.kind,
            LazyCell::new(|| live.pooled_json()),
        );
        (kind.group(), kind.name()) == ("apps", "Deployment")
            && field_of(&json, &["metadata", "annotations", annotation]).is_null()
            && contains(&field_of(&json, &["spec"]), &self.desired.body["spec"])
    }

    /// Whether a manager wrote the object in our stead: by restoring it, creating it, or before a renaming.
    fn stands_in(&self, entry: &Entry, mark: &str) -> bool {
        let is_another_apply_of_ours = entry.operation == "Apply"
            && match self.desired.claim {
                Claim::Fields => is_our_manager(entry.manager.as_bytes()),
                Claim::Whole | Claim::Primary => {
                    self.author.names.step_of(&entry.manager).is_some()
                }
            };
        entry.subresource.is_empty()
            && !is_another_apply_of_ours
            && (self.right == Some(Right::Adopted)
                || entry.owns_label(mark)
                || entry.owns_label(KEY_LABEL))
    }

    pub fn take_over(&self, entries: &mut Vec<Entry>, live: &Record) -> bool {
        let (ours, mark) = ((self.step.manager.as_str(), ""), self.mark());
        let mut changed = self.desired.claim == Claim::Whole
            && take_over::from_former_managers(entries, ours, self.author.former_managers);
        if entries.iter().any(|entry| self.stands_in(entry, &mark))
            && let Ok(object) = live.decode()
        {
            let (now, before) = (
                FieldDigests::of(&self.body_with(&self.marks_for(Some(live)))),
                self.recorded_fields(live),
            );
            let wanted = Wanted {
                now: &now,
                before: &before,
                mark: &mark,
            };
            changed |= take_over::from_stand_ins(entries, ours, &object, &wanted, |it| {
                self.stands_in(it, &mark)
            });
        }
        let wanted = self.desired.body["metadata"]["ownerReferences"].as_array();
        for earlier in self.owners_of(live).unwrap_or_default().iter() {
            let is_kept = wanted
                .into_iter()
                .flatten()
                .any(|reference| reference["uid"] == earlier.uid);
            if !is_kept && names_our_owner(&self.desired, earlier) {
                changed |= take_over::owner_reference(
                    entries,
                    ours,
                    live.origin.kind.api_version(),
                    &earlier.uid,
                );
            }
        }
        changed
    }
}
