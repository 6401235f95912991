//! Applying the status subresource.

use std::{sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    Live,
    conditions::{self, Recorded, items, type_of},
    edit_options::EditOptions,
    managed_fields::Entry,
    merge::{difference, field_of, merge},
    nulls,
    precondition::guarded,
    receipt::Receipt,
    same_object,
    steps::{Step, identity_of},
    take_over,
};
use crate::{
    Conditions, Result,
    cache::ChangeFilter,
    client::Verb,
    context::{memory::steps::Terms, run_context::RunContext},
    object::Record,
    util::digest::digest,
};

const CONDITIONS: [&str; 2] = ["status", "conditions"];

/// One apply of a status. The guard matters most here: for a custom resource, the server ignores the uid.
pub(super) struct StatusWrite<'a> {
    run_cx: &'a RunContext,
    target: &'a Arc<Record>,
    step: &'a Step,
    body: Value,
    intent: u64,
    options: EditOptions,
}

impl<'a> StatusWrite<'a> {
    pub fn new(
        run_cx: &'a RunContext,
        target: &'a Arc<Record>,
        step: &'a Step,
        status: Value,
    ) -> Self {
        let mut body = identity_of(target);
        body["status"] = status;
        nulls::strip_unstorable(&target.origin.kind, &mut body);
        let intent = digest(&body);
        nulls::drop_refused_before(&mut body, &run_cx.run, step.write);
        Self {
            run_cx,
            target,
            step,
            body,
            intent,
            options: EditOptions::default(),
        }
    }

    pub async fn send(mut self, live: Live) -> Result<Receipt> {
        let (run_cx, object) = (self.run_cx, self.target.reference());
        self.options.precondition.check(&object, live.as_deref())?;
        let mut live = live
            .filter(|live| live.uid() == self.target.uid())
            .ok_or_else(|| super::gone(&object))?;
        if self.is_settled(&live) {
            self.remember_conditions(items(&self.body["status"]["conditions"]));
            return Ok(Receipt::unchanged(live));
        }
        let former = run_cx.run.former_managers();
        let stored = field_of(&live.json(), &CONDITIONS);
        if !former.is_empty() || self.others_among(items(&stored)).next().is_some() {
            live = run_cx.with_managed_fields(&live).await?;
            self.options.precondition.check(&object, Some(&live))?;
        }
        if !former.is_empty() && !self.options.dry_run {
            let take = |entries: &mut _, _: &Record| {
                take_over::from_former_managers(entries, (&self.step.manager, "status"), former)
            };
            let taken = run_cx.rewrite_managed_fields(&live, take).await?;
            // The caller's precondition held, and our own rewrite must not break it.
            if taken.digests == live.digests {
                self.options.precondition.move_to(&taken);
            }
            live = taken;
        }
        let mut receipt = loop {
            match run_cx
                .converge(&object, Some(live.clone()), |live| self.plan(live))
                .await
            {
                Ok(receipt) => break receipt,
                Err(error)
                    if nulls::drop_refused(
                        &mut self.body,
                        &error,
                        &run_cx.run,
                        self.step.write,
                    ) => {}
                Err(error) => return Err(error),
            }
        };
        if !self.options.dry_run {
            for dropped in self.others_among(items(&stored)) {
                run_cx
                    .run
                    .forget(self.condition_key(Some(type_of(dropped))));
            }
            let state = self.state(receipt.as_cached(&Some(live)));
            receipt.record = self.record_our_conditions(receipt.record).await?;
            run_cx.run.settle(self.step.write, state);
        }
        Ok(receipt)
    }

    fn state(&self, record: &Record) -> u64 {
        digest((self.intent, record.uid(), record.digests.status))
    }

    fn is_settled(&self, live: &Record) -> bool {
        !self.options.dry_run
            && self
                .run_cx
                .run
                .is_settled(self.step.write, self.state(live))
    }

    fn plan(&self, live: Option<&Record>) -> Result<Option<crate::client::ApiRequest>> {
        let object = self.target.reference();
        self.options.precondition.check(&object, live)?;
        let live = same_object(live, self.target)?;
        let mut body = self.body.clone();
        if let Some(shared) = self.shared_conditions(live) {
            merge(&mut body, &json!({"status": {"conditions": shared}}));
        }
        let done = !self.options.dry_run
            && (field_of(&live.json(), &["status"]) == body["status"]
                && !self.has_other_steps(live)
                || self
                    .run_cx
                    .was_applied_before(self.step, "status", &body, live));
        let call = || {
            self.call(&self.step.manager)
                .dry_run(self.options.dry_run)
                .body(&guarded(&body, live))
        };
        Ok((!done).then(call))
    }

    /// Another step may be about to give up a field that this one has to own first.
    fn has_other_steps(&self, live: &Record) -> bool {
        let step_of = |entry: &Entry| self.run_cx.run.names().step_of(&entry.manager);
        let entries = Entry::all_of(live);
        let mut steps = entries
            .iter()
            .filter(|entry| entry.subresource == "status")
            .filter_map(step_of);
        steps.any(|number| number != self.step.number)
    }

    fn call(&self, manager: &str) -> crate::client::ApiRequest {
        self.run_cx
            .call_as(manager, Verb::Apply, &self.target.reference())
            .param("force", "true")
            .subresource("status")
    }

    fn our_conditions(&self) -> &[Value] {
        items(&self.body["status"]["conditions"])
    }

    /// The conditions that this write does not set.
    fn others_among<'c>(&self, stored: &'c [Value]) -> impl Iterator<Item = &'c Value> {
        stored.iter().filter(|other| {
            self.our_conditions()
                .iter()
                .all(|ours| type_of(ours) != type_of(other))
        })
    }

    /// Names a type of condition in the key's memory. With no type, it says that the key remembers them at all.
    fn condition_key(&self, type_: Option<&str>) -> u64 {
        digest((self.step.write, self.target.uid(), type_))
    }

    fn remember_conditions<'c>(&self, conditions: impl IntoIterator<Item = &'c Value>) {
        for type_ in conditions
            .into_iter()
            .map(type_of)
            .map(Some)
            .chain([None])
            .filter(|_| !self.options.dry_run)
        {
            self.run_cx.run.settle(self.condition_key(type_), 1);
        }
    }

    /// The list to send in place of ours, if ours alone would erase the conditions of others.
    fn shared_conditions(&self, live: &Record) -> Option<Vec<Value>> {
        let (run, stored) = (&self.run_cx.run, field_of(&live.json(), &CONDITIONS));
        let stored = items(&stored);
        let entries = if self.others_among(stored).next().is_some() {
            Entry::all_of(live)
        } else {
            Vec::new()
        };
        let recorded = Recorded::find(&entries, run.names(), self.step.number);
        let owns_list = conditions::owns_list(&entries, &self.step.manager);
        // A list that we wrote with no record beside it had nobody else's conditions in it.
        let all_were_ours =
            owns_list && recorded.is_none() && !run.remembers(self.condition_key(None));
        let was_ours = |type_: &str| {
            if self
                .step
                .others_conditions
                .iter()
                .any(|other| other == type_)
            {
                return false;
            }
            all_were_ours
                || run.remembers(self.condition_key(Some(type_)))
                || recorded
                    .as_ref()
                    .is_some_and(|recorded| recorded.contains(type_))
        };
        let (dropped, foreign): (Vec<_>, Vec<_>) = self
            .others_among(stored)
            .partition(|it| was_ours(type_of(it)));
        let merged = conditions::merged(stored, self.our_conditions(), was_ours);
        // Before the write, whose reply may be lost.
        self.remember_conditions(dropped.iter().copied().chain(self.our_conditions()));

        let has_list = self.body["status"]["conditions"].is_array();
        let is_needed = match (has_list, foreign.is_empty()) {
            (true, alone) => !alone,
            // Leaving the list out removes it whole if it is ours alone, and otherwise removes nothing.
            (false, true) => !dropped.is_empty() && (!owns_list || recorded.is_some()),
            (false, false) => owns_list || !dropped.is_empty(),
        };
        (is_needed && conditions::is_atomic(&live.origin.kind, &entries)).then_some(merged)
    }

    /// Applies the same list again under the name that tells a later process which conditions are ours.
    async fn record_our_conditions(&self, live: Arc<Record>) -> Result<Arc<Record>> {
        let name = conditions::record_name(
            self.run_cx.run.names(),
            self.step.number,
            self.our_conditions(),
        );
        let plan = |live: Option<&Record>| {
            let live = same_object(live, self.target)?;
            let stored = field_of(&live.json(), &CONDITIONS);
            if self.others_among(items(&stored)).next().is_none() {
                return Ok(None);
            }
            let entries = Entry::all_of(live);
            let is_needed = conditions::is_atomic(&live.origin.kind, &entries)
                && (!self.our_conditions().is_empty()
                    || conditions::owns_list(&entries, &self.step.manager))
                && !conditions::owns_list(&entries, &name);
            let mut body = identity_of(live);
            body["status"] = json!({"conditions": stored});
            Ok(is_needed.then(|| self.call(&name).body(&guarded(&body, live))))
        };
        Ok(self
            .run_cx
            .converge(&self.target.reference(), Some(live), plan)
            .await?
            .record)
    }
}

impl RunContext {
    pub(super) async fn apply_status(
        &self,
        target: &Arc<Record>,
        status: Value,
        options: EditOptions,
    ) -> Result<Receipt> {
        let object = target.reference();
        let live = self.latest(target, ChangeFilter::Status, false).await?;
        let step = if options.dry_run {
            self.step(&object, "status", 0)
        } else {
            self.begin_step(&object, "status", &status, &Terms::default())?
        };
        let dry_run = options.dry_run;
        let receipt = StatusWrite {
            options,
            ..StatusWrite::new(self, target, &step, status)
        }
        .send(live)
        .await?;
        if !dry_run {
            self.end_step(&object, "status", &receipt.record);
        }
        Ok(receipt)
    }

    /// The stored conditions, to be followed by those for the generation that the run has seen.
    pub async fn conditions(&self, target: &Arc<Record>) -> Result<Conditions> {
        let [conditions, generation] =
            [CONDITIONS, ["metadata", "generation"]].map(|path| path.map(String::from).to_vec());
        let filter = ChangeFilter::Fields(Arc::new(vec![conditions.clone(), generation.clone()]));
        let live = self.latest(target, filter, false).await?;
        let live = match same_object(live.as_deref(), target) {
            Err(_) if self.is_cleaning_up_after(target) => target.json(),
            live => live?.json(),
        };
        let seen = field_of(&target.json(), &generation);
        // A change outside the run's view that came before this dependency would wake nobody.
        if field_of(&live, &generation) != seen {
            self.run.requeue_after(Duration::from_millis(100));
        }
        // Others may write conditions of another shape, which cannot be ours.
        let stored = field_of(&live, &conditions);
        let stored = items(&stored)
            .iter()
            .filter_map(|one| Condition::deserialize(one).ok());
        Ok(Conditions::after(
            &stored.collect::<Vec<_>>(),
            seen.as_i64(),
        ))
    }

    /// Makes a map in the status what `wanted` makes of it, sending only the entries that differ.
    /// Returns the result.
    pub async fn replace_status_map(
        &self,
        target: &Arc<Record>,
        field: &str,
        mut wanted: impl FnMut(Map<String, Value>) -> Result<Map<String, Value>>,
    ) -> Result<Arc<Record>> {
        let (object, path) = (target.reference(), vec!["status".into(), field.into()]);
        let live = self
            .latest(
                target,
                ChangeFilter::Fields(Arc::new(vec![path.clone()])),
                false,
            )
            .await?;
        let plan = |live: Option<&Record>| {
            let live = same_object(live, target)?;
            let stored = field_of(&live.json(), &path)
                .as_object()
                .cloned()
                .unwrap_or_default();
            let changes = difference(&stored, &wanted(stored.clone())?);
            let patch =
                (!changes.is_empty()).then(|| guarded(&json!({"status": {field: changes}}), live));
            Ok(patch.map(|patch| {
                self.call(Verb::Patch, &object)
                    .subresource("status")
                    .body(&patch)
            }))
        };
        Ok(self.converge(&object, live, plan).await?.record)
    }
}
