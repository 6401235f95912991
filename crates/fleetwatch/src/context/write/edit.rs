//! Writes to an object that was read.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::future::BoxFuture;
use serde_json::Value;

use super::{
    executor::Executor,
    plan::{
        edit_options::EditOptions,
        json_patch::JsonPatch,
        merge_patch::{MergePatch, check_was_stored, filter_for, paths_of},
        precondition::Precondition,
        refuse,
        update::Update,
    },
    receipt::Receipt,
    status::apply_status,
};
use crate::{
    Cause, Result,
    context::{reader::Objects, run_context::RunContext},
    object::Record,
};

pub(crate) enum Change {
    MergePatch(Value),
    /// A merge patch whose conditions are merged by type.
    PatchStatus(Value),
    JsonPatch(Value),
    Update {
        before: Value,
        after: Value,
    },
    ApplyStatus(Value),
}

/// A patch, an update or a status write. Await it for the [`Receipt`].
///
/// It never creates: a target that has vanished, or has been replaced, gives [`Cause::Gone`].
#[must_use = "a write does nothing unless it is awaited"]
pub struct Edit {
    target: Arc<Record>,
    options: EditOptions,
    state: State,
}

enum State {
    Declared(Result<(RunContext, Change)>),
    Started(BoxFuture<'static, Result<Receipt>>),
}

impl Edit {
    pub(crate) fn new(
        run_cx: Result<RunContext>,
        target: &Arc<Record>,
        change: Result<Change>,
    ) -> Self {
        let declared = run_cx.and_then(|run_cx| Ok((run_cx, change?)));
        Self {
            target: target.clone(),
            options: EditOptions::default(),
            state: State::Declared(declared),
        }
    }

    /// Fails with [`Cause::Conflict`] if the object has changed in any way since it was read.
    pub fn if_unchanged(mut self) -> Self {
        self.options.precondition = Precondition::unchanged(&self.target);
        self
    }

    /// Writes to a subresource of the object, such as `scale`, `status` or `resize`.
    pub fn subresource(mut self, name: impl Into<String>) -> Self {
        self.options.subresource = Some(name.into());
        self
    }

    /// Has the server check the write, and store nothing. See [`Receipt::dry_run_result`].
    pub fn dry_run(mut self) -> Self {
        self.options.dry_run = true;
        self
    }
}

impl Future for Edit {
    type Output = Result<Receipt>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        loop {
            if let State::Started(write) = &mut this.state {
                return write.as_mut().poll(cx);
            }
            let placeholder = State::Started(Box::pin(std::future::pending()));
            if let State::Declared(declared) = std::mem::replace(&mut this.state, placeholder) {
                let (target, options) = (this.target.clone(), std::mem::take(&mut this.options));
                this.state = State::Started(Box::pin(carry_out(declared, target, options)));
            }
        }
    }
}

async fn carry_out(
    declared: Result<(RunContext, Change)>,
    target: Arc<Record>,
    options: EditOptions,
) -> Result<Receipt> {
    let (run_cx, change) = declared?;
    let executor = Executor::of(&run_cx);
    note_needs(&run_cx, &change, &target, &options);
    let outcome = match change {
        Change::MergePatch(patch) => {
            merge_patch(executor, MergePatch::new(&target, patch, options)?).await
        }
        Change::PatchStatus(patch) => {
            merge_patch(
                executor,
                MergePatch::new(&target, patch, options)?.merging_conditions(),
            )
            .await
        }
        Change::JsonPatch(operations) => json_patch(executor, &target, operations, options).await,
        Change::Update { before, after } => {
            update(executor, &target, before, after, &options).await
        }
        Change::ApplyStatus(status) => {
            if options
                .subresource
                .as_deref()
                .is_some_and(|name| name != "status")
            {
                let problem = "a status can be applied only to the subresource `status`";
                return Err(refuse(&target.reference(), Cause::Invalid, problem));
            }
            apply_status(executor, &target, status, options).await
        }
    };
    match outcome {
        Err(error)
            if error.cause() == Cause::Gone && executor.author().is_cleaning_up_after(&target) =>
        {
            Ok(Receipt::unchanged(target))
        }
        outcome => outcome,
    }
}

fn note_needs(run_cx: &RunContext, change: &Change, target: &Record, options: &EditOptions) {
    let need = |subresource, verbs| {
        run_cx
            .reader()
            .need(Objects::of(target).subresource(subresource), verbs)
    };
    match change {
        Change::Update { .. } => need(options.subresource.as_deref(), &["update"]),
        Change::ApplyStatus(_) => {
            need(Some("status"), &["patch"]);
            if !run_cx.run.former_managers().is_empty() {
                need(None, &["patch"]);
            }
        }
        _ => need(options.subresource.as_deref(), &["patch"]),
    }
}

async fn merge_patch(executor: Executor<'_>, patch: MergePatch) -> Result<Receipt> {
    merge_patch_with(executor, &patch, |_| false, |_| Ok(None)).await
}

/// `extend` may turn the patch into a larger one, given the live object, which has its `managedFields` if
/// `needs_managed_fields` says so.
pub(super) async fn merge_patch_with(
    executor: Executor<'_>,
    patch: &MergePatch,
    needs_managed_fields: impl FnOnce(&Record) -> bool,
    mut extend: impl FnMut(&Record) -> Result<Option<Value>>,
) -> Result<Receipt> {
    let (reader, author, object) = (
        executor.reader(),
        executor.author(),
        patch.target.reference(),
    );
    let live = reader
        .latest(&patch.target, patch.filter.clone(), patch.metadata_only)
        .await?;
    let mut live = executor
        .catch_up(&object, live, &patch.precondition)
        .await?;
    if live.as_deref().is_some_and(needs_managed_fields) {
        live = reader.fetch(&object.kind, &object.name).await?;
    }
    let receipt = executor
        .converge(&object, live, |live| patch.plan(author, live, &mut extend))
        .await?;
    patch.remember(author, &receipt.record)?;
    Ok(receipt)
}

async fn json_patch(
    executor: Executor<'_>,
    target: &Arc<Record>,
    operations: Value,
    options: EditOptions,
) -> Result<Receipt> {
    let (object, patch) = (
        target.reference(),
        JsonPatch::new(target, operations, options)?,
    );
    let (filter, metadata_only) = filter_for(patch.paths(), &patch.options);
    let live = executor
        .reader()
        .latest(target, filter, metadata_only)
        .await?;
    let live = executor.catch_up(&object, live, &patch.required).await?;
    let mut status_before = 0;
    let plan = |live: Option<&Record>| {
        status_before = live.map_or(0, |live| live.digests.status);
        patch.plan(executor.author(), live)
    };
    let receipt = executor.converge(&object, live, plan).await?;
    patch.check_was_stored(status_before, &receipt.record)?;
    Ok(receipt)
}

async fn update(
    executor: Executor<'_>,
    target: &Arc<Record>,
    before: Value,
    after: Value,
    options: &EditOptions,
) -> Result<Receipt> {
    let update = Update::new(target, before, after, options)?;
    let (filter, _) = filter_for(paths_of(&update.changes), options);
    // Never from metadata alone, since all the rest is sent too.
    let live = executor.reader().latest(target, filter, false).await?;
    let receipt = executor
        .converge(&target.reference(), live, |live| {
            update.plan(executor.author(), live)
        })
        .await?;
    check_was_stored(&update.changes, &receipt.record, options)?;
    Ok(receipt)
}
