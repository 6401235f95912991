//! Declaring a write to an object that was read.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::future::BoxFuture;
use serde_json::Value;

use super::{
    edit_options::EditOptions, patch::MergePatch, precondition::Precondition, receipt::Receipt,
    refuse,
};
use crate::{Cause, Result, context::run_context::RunContext, object::Record};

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
    let outcome = match change {
        Change::MergePatch(patch) => {
            run_cx
                .patch(&target, MergePatch::new(&target, patch)?, &options)
                .await
        }
        Change::PatchStatus(patch) => {
            run_cx
                .patch(
                    &target,
                    MergePatch::new(&target, patch)?.merging_conditions(),
                    &options,
                )
                .await
        }
        Change::JsonPatch(operations) => run_cx.json_patch(&target, operations, options).await,
        Change::Update { before, after } => run_cx.update(&target, &before, &after, &options).await,
        Change::ApplyStatus(_)
            if options
                .subresource
                .as_deref()
                .is_some_and(|name| name != "status") =>
        {
            Err(refuse(
                &target.reference(),
                Cause::Invalid,
                "a status can be applied only to the subresource `status`",
            ))
        }
        Change::ApplyStatus(status) => run_cx.apply_status(&target, status, options).await,
    };
    match outcome {
        Err(error) if error.cause() == Cause::Gone && run_cx.is_cleaning_up_after(&target) => {
            Ok(Receipt::unchanged(target))
        }
        outcome => outcome,
    }
}

impl RunContext {
    /// A member that was down cleans up after an object that has gone. A hook that writes to it must not fail for ever.
    pub(super) fn is_cleaning_up_after(&self, target: &Record) -> bool {
        self.run
            .primary
            .get()
            .is_some_and(|own| own.deleting && own.uid() == target.uid())
    }
}
