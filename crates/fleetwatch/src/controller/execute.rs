//! Carrying out one run: read the key's object, see to the finalizer, call the user's code.

use std::{sync::Arc, time::Duration};

use super::{
    inbox::{Finished, Inbox, Message},
    primary::Primary,
    spec::ControllerSpec,
};
use crate::{
    BoxError,
    context::write::{finalizers, give_up_unused_steps, owner_versions::follow_owner},
    context::{cleanup::Cleanup, rerun::contained, run::Run, run_context::RunContext},
    scheduler::outcome::{Failure, Outcome},
    types::error::{describe, is_lost_race, is_terminal, retry_after},
};

pub(crate) async fn execute(
    spec: Arc<ControllerSpec>,
    primary: Option<Arc<Primary>>,
    run_cx: RunContext,
    inbox: Arc<Inbox>,
) {
    let ending = Ending(run_cx.run.clone());
    let work = async {
        let outcome = work(&spec, primary.as_deref(), &run_cx).await?;
        give_up_unused_steps(&run_cx).await?;
        follow_owner(&run_cx).await?;
        Ok::<_, BoxError>(outcome)
    };
    let outcome = match contained(spec.timeout, work).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(error)) => Outcome::Failed(Failure {
            message: describe(&*error),
            terminal: is_terminal(&*error),
            routine: is_lost_race(&*error),
            retry_after: retry_after(&*error).unwrap_or_default(),
            abort: None,
        }),
        Err((abort, message)) => Outcome::Failed(Failure {
            message,
            terminal: false,
            routine: false,
            retry_after: Duration::ZERO,
            abort: Some(abort),
        }),
    };
    let run = &ending.0;
    let mut run_state = run.end(!matches!(outcome, Outcome::Failed(_)));
    if let Some(extension) = &spec.extension {
        extension.handle_run_ended(&run.handle.key, &outcome, &mut run_state);
    }
    inbox.send(Message::Finish(
        run.handle.clone(),
        Box::new(Finished { outcome, run_state }),
    ));
}

/// Ends a run that is cancelled, so that a context which outlives it neither writes nor holds watches.
struct Ending(Arc<Run>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.end(false);
    }
}

async fn work(
    spec: &ControllerSpec,
    primary: Option<&Primary>,
    run_cx: &RunContext,
) -> Result<Outcome, BoxError> {
    let (Some(primary), Some(name)) = (primary, &run_cx.run.handle.key.object) else {
        return (spec.reconcile)(None, run_cx.clone())
            .await
            .map(|()| Outcome::Succeeded);
    };
    let found = primary.read(run_cx, name).await?;
    if let Some(extension) = &spec.extension {
        return extension.run(spec, primary, name, found, run_cx).await;
    }
    let Some((record, selected)) = found else {
        return Ok(Outcome::Absent);
    };
    run_cx.run.primary.get_or_init(|| record.clone());
    if record.deleting && finalizers::are_on(run_cx, &record)? {
        if spec.clean_up(&record, run_cx).await? == Cleanup::Pending {
            return Ok(Outcome::Succeeded);
        }
        finalizers::remove(run_cx, &record).await?;
        return Ok(Outcome::Released);
    }
    if !selected || (record.deleting && !spec.include_terminating) {
        return Ok(Outcome::Absent);
    }
    // Before the finalizer, which no hook could remove from an object that does not decode.
    spec.check_decodes(&record, run_cx)?;
    if spec.has_finalizer() && !record.deleting && !finalizers::add(run_cx, &record).await? {
        return Ok(Outcome::Succeeded);
    }
    spec.reconcile_object(&record, record.clone(), run_cx)
        .await
        .map(|()| Outcome::Succeeded)
}
