//! Deleting an object.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;

use super::{
    executor::Executor,
    plan::delete::{DeleteOptions, Propagation},
    receipt::Receipt,
};
use crate::{
    Result,
    context::{reader::Objects, run_context::RunContext},
    object::Record,
};

/// A delete, from [`Context::delete`](crate::Context::delete). Await it for the [`Receipt`].
#[must_use = "a write does nothing unless it is awaited"]
pub struct Delete {
    run_cx: Result<RunContext>,
    target: Arc<Record>,
    options: DeleteOptions,
}

impl Delete {
    pub(crate) fn new(run_cx: Result<RunContext>, target: Arc<Record>) -> Self {
        Self {
            run_cx,
            target,
            options: DeleteOptions::default(),
        }
    }

    /// What becomes of the object's dependents.
    pub fn propagation(mut self, propagation: Propagation) -> Self {
        self.options.propagation = propagation;
        self
    }

    /// How long a pod has to stop, rounded up to whole seconds. It can shorten a deletion under way.
    pub fn grace_period(mut self, grace_period: Duration) -> Self {
        self.options.grace_period = Some(grace_period);
        self
    }

    /// Fails with [`Cause::Conflict`](crate::Cause::Conflict) if the object has changed in any way since it was read.
    pub fn if_unchanged(mut self) -> Self {
        self.options.if_unchanged = true;
        self
    }

    /// Has the server check the deletion, and delete nothing.
    pub fn dry_run(mut self) -> Self {
        self.options.dry_run = true;
        self
    }
}

impl IntoFuture for Delete {
    type Output = Result<Receipt>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let run_cx = self.run_cx?;
            run_cx.reader().need(Objects::of(&self.target), &["delete"]);
            Executor::of(&run_cx)
                .delete(&self.target, &self.options)
                .await
        })
    }
}
