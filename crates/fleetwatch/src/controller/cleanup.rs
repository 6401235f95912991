//! Running the clean-up hooks of an object, and what to do about one that its view cannot decode.

use std::sync::Arc;

use super::{Cleanup, Event, link::Link, plan::Plan, write::Lifecycle};
use crate::{BoxError, Error, Result, object::Record};

impl Plan {
    /// Whether any of the controller's finalizers is on the object.
    pub(super) fn holds_finalizer(&self, record: &Record) -> Result<bool> {
        let present = Lifecycle::of(record)?.finalizers;
        Ok(self.finalizers.iter().any(|ours| present.contains(ours)))
    }

    /// Fails for good if the view does not decode the object, and says why in an Event on it. Without that,
    /// the person who wrote the object would never learn why nothing happens.
    pub(super) fn check_decodes(&self, record: &Arc<Record>, link: &Link) -> Result<()> {
        let Err(error) = (self.decodes)(record) else { return Ok(()) };
        let mut note = error.clone().without_subject().with(|details| details.cluster = None).to_string();
        if record.deleting && self.holds_finalizer(record)? {
            note.insert_str(0, "Its clean-up waits until it is corrected: ");
        }
        link.publish(record, &Event::warning("Undecodable", note));
        Err(Error::terminal(error))
    }

    /// The object as the controller's code is given it.
    pub(super) fn as_given(&self, record: &Arc<Record>) -> Result<Arc<Record>> {
        if self.is_fan_out() { record.without_status() } else { Ok(record.clone()) }
    }

    /// Runs each hook whose finalizer is on the object, whatever becomes of the others.
    pub(super) async fn clean_up(&self, record: &Arc<Record>, link: &Link) -> Result<Cleanup, BoxError> {
        let mut given = self.as_given(record)?;
        if (self.decodes)(&given).is_err() {
            // An edit may have broken it since its last run, whose state then says what there is to clean up.
            let last = link.run.with_progress(|progress| progress.memory.last_decoded.clone()).flatten();
            match last.filter(|last| last.uid() == record.uid()) {
                Some(last) => given = self.as_given(&last)?,
                None => self.check_decodes(&given, link)?,
            }
        }
        link.restore_inventory().await?;
        let present = Lifecycle::of(record)?.finalizers;
        let mut outcome = Ok(Cleanup::Done);
        for (_, hook) in self.hooks.iter().filter(|(finalizer, _)| present.contains(finalizer)) {
            let result = hook(Some(given.clone()), link.clone()).await;
            if outcome.is_ok() && !matches!(result, Ok(Cleanup::Done)) {
                outcome = result;
            }
        }
        outcome
    }

    /// Calls the reconciler for an object that is known to decode as `given`.
    pub(super) async fn reconcile_object(
        &self,
        record: &Arc<Record>,
        given: Arc<Record>,
        link: &Link,
    ) -> Result<(), BoxError> {
        if self.has_finalizer() {
            link.run.with_progress(|progress| progress.memory.last_decoded = Some(record.clone()));
            link.restore_inventory().await?;
        }
        (self.reconcile)(Some(given), link.clone()).await
    }
}
