//! Merge patches of objects that belong to someone else.

use std::{borrow::Cow, sync::Arc};

use serde_json::{Value, json};

use super::{
    Planned,
    author::Author,
    conditions::{self, items},
    desired::fold_string_data,
    edit_options::EditOptions,
    merge::{agrees, field_of, leaves},
    precondition::{Precondition, guarded},
    refuse, same_object,
};
use crate::{
    Cause, Result,
    cache::{ChangeFilter, FieldPath},
    client::Verb,
    object::Record,
    util::digest::digest,
};

/// A caller's merge patch of one object, checked and without its preconditions.
pub(crate) struct MergePatch {
    pub target: Arc<Record>,
    pub body: Value,
    pub precondition: Precondition,
    options: EditOptions,
    merges_conditions: bool,
    /// The changes that run the key again.
    pub filter: ChangeFilter,
    /// Whether metadata alone shows those changes.
    pub metadata_only: bool,
}

impl MergePatch {
    pub fn new(target: &Arc<Record>, mut body: Value, options: EditOptions) -> Result<Self> {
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
        let paths = paths_of(&body);
        options.check_reaches(target, &paths)?;
        let (filter, metadata_only) = filter_for(paths, &options);
        let target = target.clone();
        Ok(Self {
            target,
            body,
            precondition,
            options,
            merges_conditions: false,
            filter,
            metadata_only,
        })
    }

    pub fn merging_conditions(self) -> Self {
        Self {
            merges_conditions: true,
            ..self
        }
    }

    pub fn also_watching(self, paths: Vec<FieldPath>) -> Self {
        let (filter, metadata_only) =
            filter_for([paths_of(&self.body), paths].concat(), &self.options);
        Self {
            filter,
            metadata_only,
            ..self
        }
    }

    /// `extend` may turn the patch into a larger one, which is then sent in any case.
    pub fn plan(
        &self,
        author: Author,
        live: Option<&Record>,
        extend: impl FnOnce(&Record) -> Result<Option<Value>>,
    ) -> Planned {
        let object = self.target.reference();
        self.precondition.check(&object, live)?;
        self.options.precondition.check(&object, live)?;
        let live = same_object(live, &self.target)?;
        let is_done =
            || self.is_stored(live) || author.memory.is_settled(self.write(), self.state(live));
        let body = match extend(live)? {
            Some(extended) => guarded(extended, live),
            None if !self.options.dry_run && is_done() => return Ok(None),
            None => guarded(self.body_for(live).into_owned(), live),
        };
        Ok(Some(
            self.options.request(author, Verb::Patch, live).body(&body),
        ))
    }

    /// The server may store a value in another form, and the object would then never seem to agree.
    pub fn remember(&self, author: Author, after: &Record) -> Result<()> {
        if !self.is_stored(after) {
            check_was_stored(&self.body, after, &self.options)?;
            if !self.options.dry_run {
                author.memory.settle(self.write(), self.state(after));
            }
        }
        Ok(())
    }

    fn write(&self) -> u64 {
        digest((
            "patch",
            self.target.reference(),
            &self.options.subresource,
            &self.body,
        ))
    }

    fn state(&self, record: &Record) -> u64 {
        digest((record.uid(), self.filter.digest(record)))
    }

    fn is_stored(&self, record: &Record) -> bool {
        !self.options.is_scale() && agrees(&record.json(), &self.body_for(record))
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
}

/// The fields that a merge patch sets or removes.
pub(crate) fn paths_of(patch: &Value) -> Vec<FieldPath> {
    let paths = leaves(patch).into_iter().map(|(path, _)| path);
    // Taking out the preconditions may leave the metadata empty, which patches nothing.
    paths.filter(|path| path != &["metadata"]).collect()
}

/// What to depend on for a write to these paths, and whether metadata alone shows it.
pub(crate) fn filter_for(paths: Vec<FieldPath>, options: &EditOptions) -> (ChangeFilter, bool) {
    if options.is_scale() {
        return (ChangeFilter::OutsideStatus, false);
    }
    let metadata_only = paths
        .iter()
        .all(|path| path.first().is_some_and(|field| field == "metadata"));
    (ChangeFilter::Fields(Arc::new(paths)), metadata_only)
}

/// Where a kind keeps its status apart, the server ignores what is sent to the wrong side, and says nothing (G11).
pub(crate) fn check_was_stored(patch: &Value, after: &Record, options: &EditOptions) -> Result<()> {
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
        Some(part) if !agrees(&after.json(), &json!({field: part})) => {
            Err(refuse(&after.reference(), Cause::Invalid, problem))
        }
        _ => Ok(()),
    }
}
