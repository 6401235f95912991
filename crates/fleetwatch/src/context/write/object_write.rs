//! Carrying out the apply of one object: whose it is, what to send, and what to do about a refusal.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    Live, MAX_ATTEMPTS,
    delete::{DeleteOptions, Propagation},
    desired::{Claim, Desired, Lifecycle},
    exclusive,
    field_digests::FieldDigests,
    managed_fields::Entry,
    merge::{contains, field_of, merge},
    nulls,
    ownership::{Right, check_claim, check_sharing, names_our_owner, was_made_by},
    precondition::{guarded, only_if_absent},
    receipt::Receipt,
    refuse, same_object,
    steps::Step,
    take_over::{self, Wanted},
};
use crate::{
    Cause, Error, Kind, ObjectName, Result,
    client::{ApiRequest, Verb},
    context::{memory::steps::Terms, names::SET_LABEL, run_context::RunContext},
    object::{KEY_LABEL, OBJECT_LABEL, Record, WireObject},
    util::digest::digest,
};

#[derive(Clone, Default)]
pub(super) struct ApplyOptions {
    pub adopt: bool,
    pub exclusive: Vec<String>,
    pub replace: Option<Propagation>,
    pub dry_run: bool,
}

struct ObjectWrite<'a> {
    run_cx: &'a RunContext,
    desired: Desired,
    options: &'a ApplyOptions,
    step: Step,
    /// A digest of what the caller asked for.
    intent: u64,
    /// The latest known state, which each request of this write moves on.
    live: Live,
    /// What the last attempt found. `None` if it would have created the object.
    right: Option<Right>,
}

impl RunContext {
    pub(super) async fn apply(
        &self,
        mut desired: Desired,
        live: Live,
        options: &ApplyOptions,
    ) -> Result<Receipt> {
        desired.adopt = options.adopt;
        let alone = !options.exclusive.is_empty() || options.replace.is_some();
        let terms = Terms {
            alone,
            set: desired.label(SET_LABEL),
        };
        let step = if options.dry_run {
            self.step(&desired.object, "", 0)
        } else {
            self.begin_step(&desired.object, "", &desired.body, &terms)?
        };
        let live = self
            .catch_up(&desired.object, live, &desired.precondition)
            .await?;
        desired.check_copy(live.as_deref())?;
        let intent = digest((&desired.body, &options.exclusive));
        if !desired.object.kind.is_built_in() {
            nulls::drop_refused_before(&mut desired.body, &self.run, step.write);
        }
        let mut write = ObjectWrite {
            run_cx: self,
            desired,
            options,
            step,
            intent,
            live,
            right: None,
        };
        let receipt = match write.skip()? {
            Some(receipt) => receipt,
            None => Box::pin(write.send()).await?,
        };
        if !receipt.is_terminating() && !options.dry_run {
            write.remember(&receipt);
        }
        Ok(receipt)
    }

    /// Whether the owner that a reference names is deleted or being deleted, as the server has it now.
    async fn has_left(&self, reference: &Value, desired: &Desired) -> Result<bool> {
        let text = |key: &str| reference[key].as_str().unwrap_or_default();
        let known = desired
            .owner
            .as_ref()
            .filter(|owner| owner.uid() == text("uid"));
        let kind = known.map_or_else(
            || Kind::new(text("apiVersion"), text("kind")),
            |it| it.origin.kind.clone(),
        );
        let find = async {
            let namespaced = self.cluster.client().route(&kind).await?.namespaced;
            let namespace = desired.object.name.namespace().filter(|_| namespaced);
            let name = ObjectName::from_path(&crate::types::name::path_of(namespace, text("name")));
            match self.fetch(&kind, &name).await {
                // The owner may have been read with only the right to `get`.
                Err(error) if error.cause() == Cause::Forbidden => {
                    let call = ApiRequest::new(Verb::Get, &kind, namespace, Some(name.name()));
                    let reply = self.cluster.client().call(&call, &|| Ok(())).await?;
                    let origin = self
                        .cluster
                        .cache()
                        .origin(&kind, super::namespace_of(&name));
                    Ok(Some(WireObject::parse(&reply.body)?.into_record(&origin)))
                }
                found => found,
            }
        };
        match find.await {
            Ok(found) => Ok(found.is_none_or(|owner| owner.deleting || owner.uid() != text("uid"))),
            Err(error) if error.cause() == Cause::Gone => Ok(true),
            Err(error) if error.is_transient() => Err(error),
            // The caller wrote a reference to something that it cannot read, so there is no telling.
            Err(_) => Ok(false),
        }
    }
}

impl ObjectWrite<'_> {
    /// Defaults and normal forms make the body useless for comparing; the last reply is not.
    fn state(&self, record: &Record) -> u64 {
        digest((self.intent, record.uid(), record.digests.outside_status))
    }

    fn remember(&self, receipt: &Receipt) {
        let run = &self.run_cx.run;
        run.settle(self.step.write, self.state(receipt.as_cached(&self.live)));
        // With no owner reference, an edit can remove every other sign that the object is ours.
        if self.desired.claim == Claim::Whole && self.desired.owner.is_none() {
            run.settle(digest(("made", receipt.uid())), 1);
        }
        self.run_cx
            .end_step(&self.desired.object, "", &receipt.record);
    }

    /// The receipt, if nothing has to be sent.
    fn skip(&self) -> Result<Option<Receipt>> {
        self.desired
            .precondition
            .check(&self.desired.object, self.live.as_deref())?;
        // Applying the run's own object must not bring it back from the dead.
        if let Some(primary) = self
            .run_cx
            .run
            .primary
            .get()
            .filter(|own| own.reference() == self.desired.object)
        {
            match same_object(self.live.as_deref(), primary) {
                Err(_) if primary.deleting => return Ok(Some(Receipt::unchanged(primary.clone()))),
                outcome => outcome?,
            };
        }
        let is_settled = |live: &Record| {
            !self.options.dry_run
                && self
                    .run_cx
                    .run
                    .is_settled(self.step.write, self.state(live))
        };
        Ok(self
            .live
            .clone()
            .filter(|live| live.deleting || is_settled(live))
            .map(Receipt::unchanged))
    }

    async fn send(&mut self) -> Result<Receipt> {
        let mut races = 0;
        loop {
            let error = match self.attempt().await {
                Ok(receipt) => return Ok(receipt),
                Err(error) => error,
            };
            let object = self.desired.object.clone();
            if matches!(error.cause(), Cause::Conflict | Cause::Gone) && !error.details().lasting {
                races += 1;
                let fresh = self.run_cx.fetch(&object.kind, &object.name).await?;
                let event_id = |live: &Live| live.as_ref().map(|record| record.event_id());
                if event_id(&fresh) == event_id(&self.live) || races == MAX_ATTEMPTS {
                    return Err(error);
                }
                self.live = fresh;
            } else if !nulls::drop_refused(
                &mut self.desired.body,
                &error,
                &self.run_cx.run,
                self.step.write,
            ) && !self.take_refused_defaults(&error).await?
            {
                return self.replace(error).await;
            }
            if let Some(receipt) = self.skip()? {
                return Ok(receipt);
            }
        }
    }

    async fn attempt(&mut self) -> Result<Receipt> {
        let (run_cx, object) = (self.run_cx, self.desired.object.clone());
        let Some(mut live) = self.live.clone() else {
            self.right = None;
            return run_cx
                .send(
                    &self.call(true).body(&only_if_absent(&self.body_for(None))),
                    &object,
                    None,
                )
                .await;
        };
        if self.needs_managed_fields(&live) {
            live = self.with_managed_fields(&live).await?;
        }
        let right = self.check(&live)?;
        self.right = Some(right);
        self.leave_out_owners_that_left(&live).await?;
        if right != Right::Shared && self.desired.claim != Claim::Primary && !self.options.dry_run {
            live = self.with_managed_fields(&live).await?;
            let taken = run_cx
                .rewrite_managed_fields(&live, |entries, live| self.take_over(entries, live))
                .await?;
            live = self.advance(&live, taken)?;
            self.desired.precondition.move_to(&live);
        }
        let body = self.body_for(Some(&live));
        // What others add is not among our fields, so those cannot vouch for an exclusive one.
        if self.options.exclusive.is_empty() {
            if !self.options.dry_run && run_cx.was_applied_before(&self.step, "", &body, &live) {
                return Ok(Receipt::unchanged(live));
            }
        } else if right == Right::Shared {
            let problem = "it exists, and no field of it can be exclusive since this controller did not make it";
            return Err(refuse(
                &object,
                Cause::NotOurs,
                format!("{problem}; delete it, or use `adopt`"),
            ));
        } else if !self.options.dry_run {
            // This goes first, because an addition can make the apply invalid.
            let patch = guarded(
                &exclusive::replacing(&live.json(), &body, &self.options.exclusive),
                &live,
            );
            let patched = run_cx
                .send(
                    &run_cx.call(Verb::Patch, &object).body(&patch),
                    &object,
                    Some(&live),
                )
                .await?;
            live = self.live.insert(patched.record).clone();
        }
        // In someone else's object only fields that we had before are forced. The server judges the others.
        let force = right != Right::Shared
            || FieldDigests::of(&self.desired.body).is_subset(&self.recorded_fields(&live));
        run_cx
            .send(
                &self.call(force).body(&guarded(&body, &live)),
                &object,
                Some(&live),
            )
            .await
    }

    async fn with_managed_fields(&mut self, live: &Arc<Record>) -> Result<Arc<Record>> {
        let later = self.run_cx.with_managed_fields(live).await?;
        self.desired
            .precondition
            .check(&self.desired.object, Some(&later))?;
        self.advance(live, later)
    }

    /// Goes on with a later state of the same content. Any other change has to be judged from the start.
    fn advance(&mut self, judged: &Record, later: Arc<Record>) -> Result<Arc<Record>> {
        if later.version() != judged.version() && later.digests != judged.digests {
            return Err(refuse(
                &self.desired.object,
                Cause::Conflict,
                "it changed while it was being applied",
            ));
        }
        Ok(self.live.insert(later).clone())
    }

    fn call(&self, force: bool) -> ApiRequest {
        let call = self
            .run_cx
            .call_as(&self.step.manager, Verb::Apply, &self.desired.object);
        call.param("force", if force { "true" } else { "" })
            .dry_run(self.options.dry_run)
    }

    /// Whether only `managedFields` that the cache lacks can show that a former operator made the object.
    fn needs_managed_fields(&self, live: &Record) -> bool {
        !self.run_cx.run.former_managers().is_empty() && !was_made_by(self.run_cx.run.names(), live)
    }

    fn check(&self, live: &Record) -> Result<Right> {
        let run = &self.run_cx.run;
        match self.desired.claim {
            Claim::Whole => check_claim(
                run,
                &self.desired,
                live,
                run.remembers(digest(("made", live.uid()))),
            ),
            Claim::Fields => Ok(check_sharing(run, &self.desired, live)),
            Claim::Primary => Ok(Right::Ours),
        }
    }

    /// An object that lacks a reference may have been orphaned, by a deletion that the cache has yet to see.
    /// Putting the reference back would have it collected.
    async fn leave_out_owners_that_left(&mut self, live: &Record) -> Result<()> {
        let Some(wanted) = self.desired.body["metadata"]["ownerReferences"].as_array() else {
            return Ok(());
        };
        let (present, mut kept) = (Lifecycle::of(live)?.owner_references, Vec::new());
        for reference in wanted {
            if present.iter().any(|it| reference["uid"] == it.uid)
                || !self.run_cx.has_left(reference, &self.desired).await?
            {
                kept.push(reference.clone());
            }
        }
        if let Some(metadata) = self.desired.body["metadata"].as_object_mut() {
            metadata.remove("ownerReferences");
            if !kept.is_empty() {
                metadata.insert("ownerReferences".into(), kept.into());
            }
        }
        Ok(())
    }

    /// The label that shows the object to be ours.
    fn mark(&self) -> String {
        match self.desired.claim {
            Claim::Fields => self.run_cx.run.shared_label(&self.desired.object),
            Claim::Whole | Claim::Primary => OBJECT_LABEL.into(),
        }
    }

    fn fields_annotation(&self) -> String {
        match self.right {
            Some(Right::Shared) => self
                .run_cx
                .run
                .names()
                .shared_fields_annotation(self.step.number),
            _ => crate::context::names::fields_annotation(self.step.number),
        }
    }

    fn recorded_fields(&self, live: &Record) -> FieldDigests {
        FieldDigests::parse(&field_of(
            &live.json(),
            &["metadata", "annotations", &self.fields_annotation()],
        ))
    }

    /// The body with the marks that depend on whose the object is.
    fn body_for(&self, live: Option<&Record>) -> Value {
        let (mut body, annotation) = (self.desired.body.clone(), self.fields_annotation());
        match (self.desired.claim, self.right) {
            (Claim::Primary, _) => {}
            (Claim::Fields, None | Some(Right::Ours | Right::Adopted)) => {
                merge(
                    &mut body,
                    &json!({"metadata": {"labels": {self.mark(): ""}}}),
                );
            }
            (Claim::Whole, _)
                if live.is_some_and(|live| self.only_marks_a_deployment(live, &annotation)) => {}
            _ => {
                let fields = FieldDigests::annotation_for(&body);
                merge(
                    &mut body,
                    &json!({"metadata": {"annotations": {annotation: fields}}}),
                );
            }
        }
        body
    }

    /// A Deployment counts a new annotation as a new generation, so that waits for a change to its spec.
    fn only_marks_a_deployment(&self, live: &Record, annotation: &str) -> bool {
        let (kind, json) = (&self.desired.object.kind, live.json());
        (kind.group(), kind.name()) == ("apps", "Deployment")
            && field_of(&json, &["metadata", "annotations", annotation]).is_null()
            && contains(&field_of(&json, &["spec"]), &self.desired.body["spec"])
    }

    /// Whether a manager wrote the object in our stead: by restoring it, creating it, or before a renaming.
    fn stands_in(&self, entry: &Entry, mark: &str) -> bool {
        let is_another_apply_of_ours = entry.operation == "Apply"
            && match self.desired.claim {
                Claim::Fields => crate::object::is_our_manager(entry.manager.as_bytes()),
                Claim::Whole | Claim::Primary => {
                    self.run_cx.run.names().step_of(&entry.manager).is_some()
                }
            };
        entry.subresource.is_empty()
            && !is_another_apply_of_ours
            && (self.right == Some(Right::Adopted)
                || entry.owns_label(mark)
                || entry.owns_label(KEY_LABEL))
    }

    fn take_over(&self, entries: &mut Vec<Entry>, live: &Record) -> bool {
        let (ours, mark) = ((self.step.manager.as_str(), ""), self.mark());
        let mut changed = self.desired.claim == Claim::Whole
            && take_over::from_former_managers(entries, ours, self.run_cx.run.former_managers());
        if entries.iter().any(|entry| self.stands_in(entry, &mark))
            && let Ok(object) = live.decode()
        {
            let (now, before) = (
                FieldDigests::of(&self.body_for(Some(live))),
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
        for earlier in Lifecycle::of(live).unwrap_or_default().owner_references {
            let is_kept = wanted
                .into_iter()
                .flatten()
                .any(|reference| reference["uid"] == earlier.uid);
            if !is_kept && names_our_owner(&self.desired, &earlier) {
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

    /// A default can contradict the body, as `rollingUpdate` does `Recreate`. Once it is ours, the apply removes it.
    async fn take_refused_defaults(&mut self, error: &Error) -> Result<bool> {
        let fields = || error.field_errors().iter().filter(|it| !it.is_immutable());
        let may_take =
            error.cause() == Cause::Invalid && !self.options.dry_run && fields().next().is_some();
        let Some(live) = self
            .live
            .clone()
            .filter(|_| may_take && self.right != Some(Right::Shared))
        else {
            return Ok(false);
        };
        let (ours, mark) = ((self.step.manager.as_str(), ""), self.mark());
        let take = |entries: &mut Vec<Entry>, live: &Record| {
            let Ok(object) = live.decode() else {
                return false;
            };
            let mut changed = false;
            for refused in fields() {
                let stands_in =
                    |entry: &Entry| entry.owns_label(&mark) && self.stands_in(entry, &mark);
                changed |= take_over::refused_default(
                    entries,
                    ours,
                    (&object, &self.desired.body),
                    refused.field(),
                    stands_in,
                );
            }
            changed
        };
        if !take(&mut Entry::all_of(&live), &live) {
            return Ok(false);
        }
        let taken = self.run_cx.rewrite_managed_fields(&live, take).await?;
        // The server ignores entries that it cannot parse, and trying again would then never end.
        let succeeded = !take(&mut Entry::all_of(&taken), &taken);
        self.live = Some(taken);
        Ok(succeeded)
    }

    /// Deletes the object and makes it anew, if the caller asked for that and `error` calls for it.
    async fn replace(&mut self, error: Error) -> Result<Receipt> {
        let (run_cx, object) = (self.run_cx, self.desired.object.clone());
        let is_ours = self.desired.claim != Claim::Primary && self.right != Some(Right::Shared);
        let wanted = self
            .options
            .replace
            .filter(|_| error.is_immutable() && is_ours && !self.options.dry_run);
        let (Some(propagation), Some(live)) = (wanted, self.live.clone()) else {
            return Err(error);
        };
        // The server validates a new object before it finds the name taken.
        let trial = run_cx
            .call(Verb::Create, &object)
            .dry_run(true)
            .body(&self.desired.body);
        match run_cx.send_raw(&trial, &object).await {
            Err(error) if error.cause() != Cause::AlreadyExists => return Err(error),
            _ => {}
        }
        let deleted = run_cx
            .delete(&live, &DeleteOptions::if_unchanged(propagation))
            .await?;
        if deleted.is_terminating() {
            return Ok(deleted);
        }
        self.live = None;
        self.attempt().await
    }
}
