//! Deleting an object.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use serde_json::json;

use super::{MAX_ATTEMPTS, desired::Lifecycle, receipt::Receipt, unless_gone};
use crate::{
    Cause, Result, cache::Written, client::Verb, context::run_context::RunContext, object::Record,
    wire::json,
};

/// What becomes of the dependents of a deleted object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub enum Propagation {
    /// The object goes at once, and its dependents afterwards.
    #[default]
    Background,
    /// The object stays until its dependents have gone.
    Foreground,
    /// The dependents stay.
    Orphan,
}

#[derive(Default)]
pub(super) struct DeleteOptions {
    propagation: Propagation,
    grace_period: Option<Duration>,
    if_unchanged: bool,
    dry_run: bool,
}

impl DeleteOptions {
    pub(super) fn if_unchanged(propagation: Propagation) -> Self {
        Self {
            propagation,
            if_unchanged: true,
            ..Self::default()
        }
    }
}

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

    /// Fails with [`Cause::Conflict`] if the object has changed in any way since it was read.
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
        Box::pin(async move { self.run_cx?.delete(&self.target, &self.options).await })
    }
}

impl RunContext {
    pub(super) async fn delete(
        &self,
        target: &Arc<Record>,
        options: &DeleteOptions,
    ) -> Result<Receipt> {
        if target.deleting && options.grace_period.is_none() {
            return Ok(Receipt::unchanged(target.clone()));
        }
        let object = target.reference();
        // Rounded up, because zero removes a pod without waiting for it to stop.
        let seconds = options
            .grace_period
            .map(|period| period.as_secs() + u64::from(period.subsec_nanos() > 0));
        // With a body, the server reads no option from the query.
        let call = self.call(Verb::Delete, &object).dry_run(options.dry_run).body(&json!({
            "preconditions": {"uid": target.uid(), "resourceVersion": options.if_unchanged.then(|| target.version())},
            "propagationPolicy": options.propagation,
            "gracePeriodSeconds": seconds,
            "dryRun": options.dry_run.then_some(["All"]),
        }));
        let reply = unless_gone(self.send_raw(&call, &object).await)?;
        if options.dry_run {
            return Ok(Receipt::new(target.clone(), reply.is_some()));
        }
        // The reply is a Status, or the object: sometimes also when it is gone.
        let is_object = |body: &[u8]| json::value_at(body, ["metadata", "uid"]).is_some();
        let left = reply.as_ref().filter(|reply| is_object(&reply.body));
        let left = left
            .map(|reply| self.record_of(&call, &object, reply))
            .transpose()?;
        let held = left
            .filter(|left| left.deleting && Lifecycle::of(left).is_ok_and(|life| !life.is_over()));
        if let Some(record) = held {
            let changed = record.version() != target.version();
            self.note_write(&object.kind, &Written::Stored(record.clone()));
            self.account("delete", &object, changed.then(|| record.event_id()), false);
            return Ok(Receipt::new(record, changed));
        }
        self.note_write(&object.kind, &Written::Removed(target.clone()));
        if reply.is_some() {
            self.account("delete", &object, Some(target.deletion_event_id()), true);
        }
        Ok(Receipt::new(target.clone(), reply.is_some()))
    }

    /// Deletes an object if it is `unwanted` as the server has it, which the cache may have yet to see.
    pub(crate) async fn delete_if(
        &self,
        mut target: Arc<Record>,
        unwanted: impl Fn(&Record) -> bool,
    ) -> Result<Option<Receipt>> {
        let object = target.reference();
        let mut attempts = 1;
        while unwanted(&target) {
            match self
                .delete(
                    &target,
                    &DeleteOptions::if_unchanged(Propagation::Background),
                )
                .await
            {
                Err(error) if error.cause() == Cause::Conflict && attempts < MAX_ATTEMPTS => {
                    attempts += 1
                }
                outcome => return outcome.map(Some),
            }
            match self.fetch(&object.kind, &object.name).await? {
                Some(fresh) if fresh.uid() == target.uid() => target = fresh,
                _ => break,
            }
        }
        Ok(None)
    }
}
