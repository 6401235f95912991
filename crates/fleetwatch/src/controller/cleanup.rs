//! Running the clean-up hooks of an object, and what to do about one that its view cannot decode.

use std::sync::Arc;

use super::spec::ControllerSpec;
use crate::{
    BoxError, Error, Result,
    context::write::{finalizers, inventory},
    context::{
        cleanup::Cleanup, events::Event, run_context::RunContext, write::plan::desired::Lifecycle,
    },
    object::Record,
};

impl ControllerSpec {
    /// Fails for good if the view does not decode the object, and says why in an Event on it. Without that,
    /// the person who wrote the object would never learn why nothing happens.
    pub(crate) fn check_decodes(&self, record: &Arc<Record>, run_cx: &RunContext) -> Result<()> {
        let Err(error) = (self.decodes)(record) else {
            return Ok(());
        };
        let mut note = error
            .clone()
            .without_subject()
            .with(|details| details.cluster = None)
            .to_string();
        if record.deleting && finalizers::are_on(run_cx, record)? {
            note.insert_str(0, "Its clean-up waits until it is corrected: ");
        }
        run_cx.publish(record, &Event::warning("Undecodable", note));
        Err(Error::terminal(error))
    }

    /// The object as the controller's code is given it.
    pub(crate) fn as_given(&self, record: &Arc<Record>) -> Result<Arc<Record>> {
        if self.hides_status {
            record.without_status()
        } else {
            Ok(record.clone())
        }
    }

    /// Runs each hook whose finalizer is on the object, whatever becomes of the others.
    pub(crate) async fn clean_up(
        &self,
        record: &Arc<Record>,
        run_cx: &RunContext,
    ) -> Result<Cleanup, BoxError> {
        let mut given = self.as_given(record)?;
        if (self.decodes)(&given).is_err() {
            // An edit may have broken it since its last run, whose state then says what there is to clean up.
            let last = run_cx
                .run
                .with_state(|run_state| run_state.memory.last_decoded.clone())
                .flatten();
            match last.filter(|last| last.uid() == record.uid()) {
                Some(last) => given = self.as_given(&last)?,
                None => self.check_decodes(&given, run_cx)?,
            }
        }
        inventory::restore(run_cx).await?;
        let present = Lifecycle::of(record)?.finalizers;
        let mut outcome = Ok(Cleanup::Done);
        for (_, hook) in self
            .hooks
            .iter()
            .filter(|(finalizer, _)| present.contains(finalizer))
        {
            let result = hook(Some(given.clone()), run_cx.clone()).await;
            if outcome.is_ok() && !matches!(result, Ok(Cleanup::Done)) {
                outcome = result;
            }
        }
        outcome
    }

    /// Calls the reconciler for an object that is known to decode as `given`.
    pub(crate) async fn reconcile_object(
        &self,
        record: &Arc<Record>,
        given: Arc<Record>,
        run_cx: &RunContext,
    ) -> Result<(), BoxError> {
        if self.has_finalizer() {
            run_cx
                .run
                .with_state(|run_state| run_state.memory.last_decoded = Some(record.clone()));
            inventory::restore(run_cx).await?;
        }
        (self.reconcile)(Some(given), run_cx.clone()).await
    }
}
