//! Applying the status subresource.

use serde_json::{Map, Value, json};

use super::{
    Planned,
    applied::was_applied_before,
    author::{Author, request_as},
    conditions::{self, Recorded, items, type_of},
    edit_options::EditOptions,
    managed_fields::Entry,
    merge::{difference, field_of, merge},
    nulls,
    precondition::guarded,
    same_object,
    step::{Step, identity_of},
    take_over,
};
use crate::{
    Error,
    client::{ApiRequest, Verb},
    object::Record,
    util::digest::digest,
};

pub(crate) const CONDITIONS: [&str; 2] = ["status", "conditions"];

/// One apply of a status. The guard matters most here: for a custom resource, the server ignores the uid.
pub(crate) struct StatusPlan<'a> {
    author: Author<'a>,
    pub target: &'a Record,
    step: &'a Step,
    body: Value,
    /// A digest of what the caller asked for.
    intent: u64,
    pub options: EditOptions,
}

impl<'a> StatusPlan<'a> {
    pub fn new(
        author: Author<'a>,
        target: &'a Record,
        step: &'a Step,
        status: Value,
        options: EditOptions,
    ) -> Self {
        let mut body = identity_of(target);
        body["status"] = status;
        nulls::strip_unstorable(&target.origin.kind, &mut body);
        let intent = digest(&body);
        nulls::drop_refused_before(&mut body, author.memory, step.write);
        Self {
            author,
            target,
            step,
            body,
            intent,
            options,
        }
    }

    /// Whether the key's memory shows that nothing has to be sent.
    pub fn skip(&self, live: &Record) -> bool {
        let is_settled = !self.options.dry_run
            && self
                .author
                .memory
                .is_settled(self.step.write, self.state(live));
        if is_settled {
            self.remember_conditions(self.our_conditions());
        }
        is_settled
    }

    pub fn needs_managed_fields(&self, live: &Record) -> bool {
        !self.author.former_managers.is_empty() || self.has_other_conditions(live)
    }

    fn has_other_conditions(&self, live: &Record) -> bool {
        self.others_among(items(&field_of(&live.pooled_json(), &CONDITIONS)))
            .next()
            .is_some()
    }

    pub fn take_over(&self, entries: &mut Vec<Entry>) -> bool {
        let ours = (self.step.manager.as_str(), "status");
        !self.options.dry_run
            && take_over::from_former_managers(entries, ours, self.author.former_managers)
    }

    pub fn plan(&self, live: Option<&Record>) -> Planned {
        self.options
            .precondition
            .check(&self.target.reference(), live)?;
        let live = same_object(live, self.target)?;
        let mut body = self.body.clone();
        if let Some(shared) = self.shared_conditions(live) {
            merge(&mut body, &json!({"status": {"conditions": shared}}));
        }
        let is_stored = || {
            field_of(&live.pooled_json(), &["status"]) == body["status"]
                && !self.has_other_steps(live)
        };
        if !self.options.dry_run
            && (is_stored()
                || was_applied_before(self.author.memory, self.step, "status", &body, live))
        {
            return Ok(None);
        }
        Ok(Some(
            self.request(&self.step.manager)
                .dry_run(self.options.dry_run)
                .body(&guarded(body, live)),
        ))
    }

    /// Returns whether the server refused a null, which the next attempt leaves out.
    pub fn drop_refused_nulls(&mut self, error: &Error) -> bool {
        nulls::drop_refused(&mut self.body, error, self.author.memory, self.step.write)
    }

    /// Applies the same list again under the name that tells a later process which conditions are ours.
    pub fn record_our_conditions(&self, live: Option<&Record>) -> Planned {
        let live = same_object(live, self.target)?;
        if !self.has_other_conditions(live) {
            return Ok(None);
        }
        let name =
            conditions::record_name(self.author.names, self.step.number, self.our_conditions());
        let entries = Entry::all_of(live);
        let is_needed = conditions::is_atomic(&live.origin.kind, &entries)
            && (!self.our_conditions().is_empty()
                || conditions::owns_list(&entries, &self.step.manager))
            && !conditions::owns_list(&entries, &name);
        if !is_needed {
            return Ok(None);
        }
        let mut body = identity_of(live);
        body["status"] = json!({"conditions": field_of(&live.pooled_json(), &CONDITIONS)});
        Ok(Some(self.request(&name).body(&guarded(body, live))))
    }

    /// The conditions that the write has dropped from `before` are no longer the key's.
    pub fn forget_dropped_conditions(&self, before: &Record) {
        for dropped in self.others_among(items(&field_of(&before.pooled_json(), &CONDITIONS))) {
            self.author
                .memory
                .forget(self.condition_key(Some(type_of(dropped))));
        }
    }

    pub fn remember(&self, after: &Record) {
        self.author
            .memory
            .settle(self.step.write, self.state(after));
    }

    fn state(&self, record: &Record) -> u64 {
        digest((self.intent, record.uid(), record.digests.status))
    }

    /// Another step may be about to give up a field that this one has to own first.
    fn has_other_steps(&self, live: &Record) -> bool {
        let step_of = |entry: &Entry| self.author.names.step_of(&entry.manager);
        let entries = Entry::all_of(live);
        let mut steps = entries
            .iter()
            .filter(|entry| entry.subresource == "status")
            .filter_map(step_of);
        steps.any(|number| number != self.step.number)
    }

    fn request(&self, manager: &str) -> ApiRequest {
        request_as(manager, Verb::Apply, &self.target.reference())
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
        if self.options.dry_run {
            return;
        }
        for type_ in conditions.into_iter().map(type_of).map(Some).chain([None]) {
            self.author.memory.settle(self.condition_key(type_), 1);
        }
    }

    /// The list to send in place of ours, if ours alone would erase the conditions of others.
    fn shared_conditions(&self, live: &Record) -> Option<Vec<Value>> {
        let (memory, stored) = (
            self.author.memory,
            field_of(&live.pooled_json(), &CONDITIONS),
        );
        let stored = items(&stored);
        let entries = if self.others_among(stored).next().is_some() {
            Entry::all_of(live)
        } else {
            Vec::new()
        };
        let recorded = Recorded::find(&entries, self.author.names, self.step.number);
        let owns_list = conditions::owns_list(&entries, &self.step.manager);
        // A list that we wrote with no record beside it had nobody else's conditions in it.
        let all_were_ours =
            owns_list && recorded.is_none() && !memory.remembers(self.condition_key(None));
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
                || memory.remembers(self.condition_key(Some(type_)))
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
}

/// Makes a map in the status what `wanted` makes of it, sending only the entries that differ.
pub(crate) fn replace_map(
    author: Author,
    live: &Record,
    field: &str,
    wanted: impl FnOnce(Map<String, Value>) -> crate::Result<Map<String, Value>>,
) -> Planned {
    let stored = field_of(&live.pooled_json(), &["status", field])
        .as_object()
        .cloned()
        .unwrap_or_default();
    let changes = difference(&stored, &wanted(stored.clone())?);
    if changes.is_empty() {
        return Ok(None);
    }
    let patch = guarded(json!({"status": {field: changes}}), live);
    Ok(Some(
        author
            .request(Verb::Patch, &live.reference())
            .subresource("status")
            .body(&patch),
    ))
}
