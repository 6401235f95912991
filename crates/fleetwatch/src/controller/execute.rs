//! Carrying out one run: read the key's object, see to the finalizer, call the user's code.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::time::timeout;

use super::{
    inbox::{Finished, Inbox, Message},
    primary::Primary,
    spec::Plan,
};
use crate::{
    BoxError,
    context::{cleanup::Cleanup, run::Run, run_context::Link},
    scheduler::outcome::{Abort, Failure, Outcome},
    types::error::{describe, describe_panic, is_lost_race, is_terminal, retry_after},
};

pub(crate) async fn execute(plan: Arc<Plan>, primary: Option<Arc<Primary>>, link: Link, inbox: Arc<Inbox>) {
    let ending = Ending(link.run.clone());
    let work = async {
        let outcome = work(&plan, primary.as_deref(), &link).await?;
        link.give_up_other_steps().await?;
        Ok::<_, BoxError>(outcome)
    };
    let work = AssertUnwindSafe(work).catch_unwind();
    let failed = |abort, message| {
        Outcome::Failed(Failure {
            message,
            terminal: false,
            routine: false,
            retry_after: Duration::ZERO,
            abort: Some(abort),
        })
    };
    let outcome = match timeout(plan.timeout, work).await {
        Ok(Ok(Ok(outcome))) => outcome,
        Ok(Ok(Err(error))) => Outcome::Failed(Failure {
            message: describe(&*error),
            terminal: is_terminal(&*error),
            routine: is_lost_race(&*error),
            retry_after: retry_after(&*error).unwrap_or_default(),
            abort: None,
        }),
        Ok(Err(panic)) => failed(Abort::Panic, describe_panic(&*panic)),
        Err(_) => failed(Abort::Timeout, format!("the run took longer than {:?}", plan.timeout)),
    };
    let run = &ending.0;
    let mut progress = run.end(!matches!(outcome, Outcome::Failed(_)));
    if let Some(extension) = &plan.extension {
        extension.handle_run_ended(&run.handle.key, &outcome, &mut progress);
    }
    inbox.send(Message::Finish(run.handle.clone(), Box::new(Finished { outcome, progress })));
}

/// Ends a run that is cancelled, so that a context which outlives it neither writes nor holds watches.
struct Ending(Arc<Run>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.end(false);
    }
}

async fn work(plan: &Plan, primary: Option<&Primary>, link: &Link) -> Result<Outcome, BoxError> {
    let (Some(primary), Some(name)) = (primary, &link.run.handle.key.object) else {
        return (plan.reconcile)(None, link.clone()).await.map(|()| Outcome::Succeeded);
    };
    let found = primary.read(link, name).await?;
    if let Some(extension) = &plan.extension {
        return extension.run(plan, primary, name, found, link).await;
    }
    let Some((record, selected)) = found else { return Ok(Outcome::Absent) };
    link.run.primary.get_or_init(|| record.clone());
    if record.deleting && link.run.holds_finalizer(&record)? {
        if plan.clean_up(&record, link).await? == Cleanup::Pending {
            return Ok(Outcome::Succeeded);
        }
        link.remove_finalizers(&record, &plan.finalizers).await?;
        return Ok(Outcome::Released);
    }
    if !selected || (record.deleting && !plan.include_terminating) {
        return Ok(Outcome::Absent);
    }
    // Before the finalizer, which no hook could remove from an object that does not decode.
    plan.check_decodes(&record, link)?;
    if plan.has_finalizer() && !record.deleting && !link.add_finalizers(&record, &plan.finalizers).await? {
        return Ok(Outcome::Succeeded);
    }
    plan.reconcile_object(&record, record.clone(), link).await.map(|()| Outcome::Succeeded)
}
