//! Merge patches of objects that belong to someone else.

use std::{borrow::Cow, sync::Arc};

use serde_json::{Value, json};

use super::{
    conditions::{self, items},
    desired::fold_string_data,
    edit_options::EditOptions,
    merge::{agrees, field_of, leaves},
    precondition::{Precondition, guarded},
    receipt::Receipt,
    refuse, same_object,
};
use crate::{
    Cause, Result,
    cache::{ChangeFilter, FieldPath},
    client::Verb,
    context::run_context::RunContext,
    object::Record,
    util::digest::digest,
};

/// A caller's merge patch, checked and without its preconditions.
pub(super) struct MergePatch {
    pub body: Value,
    precondition: Precondition,
    merges_conditions: bool,
}

impl MergePatch {
    pub fn new(target: &Record, mut body: Value) -> Result<Self> {
        if !body.is_object() {
            return Err(refuse(
                &target.reference(),
                Cause::Invalid,
                "a merge patch must be a JSON object",
            ));
        }
        let precondition = Precondition::take_from(&mut body);
        if target.origin.kind.is_secret() {
            fold_string_data(&mut body);
        }
        Ok(Self {
            body,
            precondition,
            merges_conditions: false,
        })
    }

    pub fn merging_conditions(self) -> Self {
        Self {
            merges_conditions: true,
            ..self
        }
    }

    /// A merge patch replaces a list whole, so the conditions of others have to be sent along.
    fn body_for(&self, live: &Record) -> Cow<'_, Value> {
        let ours = &self.body["status"]["conditions"];
        if !self.merges_conditions || !ours.is_array() {
            return Cow::Borrowed(&self.body);
        }
        let (mut body, stored) = (
            self.body.clone(),
            field_of(&live.json(), &["status", "conditions"]),
        );
        body["status"]["conditions"] =
            conditions::merged(items(&stored), items(ours), |_| false).into();
        Cow::Owned(body)
    }

    pub fn paths(&self) -> Vec<FieldPath> {
        let paths = leaves(&self.body).into_iter().map(|(path, _)| path);
        // Taking out the preconditions may leave it empty, which patches nothing.
        paths.filter(|path| path != &["metadata"]).collect()
    }
}

/// What to depend on for a write to these paths, and whether metadata alone shows it.
pub(super) fn filter_for(paths: Vec<FieldPath>, options: &EditOptions) -> (ChangeFilter, bool) {
    if options.is_scale() {
        return (ChangeFilter::OutsideStatus, false);
    }
    let metadata_only = paths
        .iter()
        .all(|path| path.first().is_some_and(|field| field == "metadata"));
    (ChangeFilter::Fields(Arc::new(paths)), metadata_only)
}

/// Where a kind keeps its status apart, the server ignores what is sent to the wrong side, and says nothing (G11).
pub(super) fn check_was_stored(
    patch: &Value,
    receipt: &Receipt,
    options: &EditOptions,
) -> Result<()> {
    let (field, problem) = match options.subresource.as_deref() {
        None => (
            "status",
            "the server ignored the status in this write, since the kind keeps it apart; use `patch_status`",
        ),
        Some("status") => (
            "metadata",
            "the server ignored the metadata in this write to the status",
        ),
        Some(_) => return Ok(()),
    };
    match patch.get(field) {
        Some(part) if !agrees(&receipt.record.json(), &json!({field: part})) => {
            Err(refuse(&receipt.record.reference(), Cause::Invalid, problem))
        }
        _ => Ok(()),
    }
}

impl RunContext {
    pub(super) async fn patch(
        &self,
        target: &Arc<Record>,
        patch: MergePatch,
        options: &EditOptions,
    ) -> Result<Receipt> {
        options.check_reaches(target, &patch.paths())?;
        self.patch_with(
            target,
            &patch,
            patch.paths(),
            options,
            |_| false,
            |_| Ok(None),
        )
        .await
    }

    /// Depends on `paths`. `extend` may turn the patch into a larger one, given the live object, which
    /// has its `managedFields` if `needs_managed_fields` says so.
    pub(super) async fn patch_with(
        &self,
        target: &Arc<Record>,
        patch: &MergePatch,
        paths: Vec<FieldPath>,
        options: &EditOptions,
        needs_managed_fields: impl FnOnce(&Record) -> bool,
        mut extend: impl FnMut(&Record) -> Result<Option<Value>>,
    ) -> Result<Receipt> {
        let (object, (filter, metadata_only)) = (target.reference(), filter_for(paths, options));
        let live = self.latest(target, filter.clone(), metadata_only).await?;
        let mut live = self.catch_up(&object, live, &patch.precondition).await?;
        if live.as_deref().is_some_and(needs_managed_fields) {
            live = self.fetch(&object.kind, &object.name).await?;
        }
        // The server may store a value in another form, and then the object never seems to agree.
        let write = digest(("patch", &object, &options.subresource, &patch.body));
        let state = |record: &Record| digest((record.uid(), filter.digest(record)));
        let is_stored = |record: &Record| {
            !options.is_scale() && agrees(&record.json(), &patch.body_for(record))
        };
        let plan = |live: Option<&Record>| {
            patch.precondition.check(&object, live)?;
            options.precondition.check(&object, live)?;
            let live = same_object(live, target)?;
            let extended = extend(live)?;
            if extended.is_none()
                && !options.dry_run
                && (is_stored(live) || self.run.is_settled(write, state(live)))
            {
                return Ok(None);
            }
            let body = guarded(extended.as_ref().unwrap_or(&patch.body_for(live)), live);
            Ok(Some(options.call(self, Verb::Patch, target).body(&body)))
        };
        let receipt = self.converge(&object, live, plan).await?;
        if !is_stored(&receipt.record) {
            check_was_stored(&patch.body, &receipt, options)?;
            if !options.dry_run {
                self.run.settle(write, state(&receipt.record));
            }
        }
        Ok(receipt)
    }
}
