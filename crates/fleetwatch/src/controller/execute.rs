//! Carrying out one run: read the key's object, see to the finalizer, call the user's code.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::time::timeout;

use super::{
    Cleanup,
    inbox::Message,
    lane::Primary,
    link::Link,
    plan::{Duty, Plan},
    run::{Progress, Run},
};
use crate::{
    BoxError,
    error::{describe, describe_panic, is_lost_race, is_terminal, retry_after},
};

pub(crate) struct Finished {
    pub outcome: Outcome,
    pub progress: Progress,
}

pub(crate) enum Outcome {
    Succeeded,
    /// The clean-up is done and the finalizer removed, which ends the key.
    Released,
    /// There is no object to run for, and so no key.
    Absent,
    Failed(Failure),
}

pub(crate) struct Failure {
    pub message: String,
    pub terminal: bool,
    /// It lost a race with another writer, and the next run will know better.
    pub routine: bool,
    /// How long an overloaded server has asked to be left alone.
    pub retry_after: Duration,
    pub abort: Option<Abort>,
}

/// How a run ended that did not return.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Abort {
    Panic,
    Timeout,
}

pub(super) async fn execute(plan: Arc<Plan>, primary: Option<Arc<Primary>>, link: Link) {
    let ending = Ending(link.run.clone());
    link.run.plan.get_or_init(|| plan.clone());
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
    if let (Duty::Member(fan_out), Some(object)) = (&plan.duty, progress.reports_on.take()) {
        fan_out.post(&run.handle.key.cluster, &object, &outcome, progress.result.take());
    }
    run.handle.inbox.send(Message::Finish(run.handle.clone(), Box::new(Finished { outcome, progress })));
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
    let found = primary.read(plan, link, name).await?;
    match &plan.duty {
        Duty::Hub(fan_out) => {
            return Ok(fan_out.run_hub(plan, name, found.map(|(record, _)| record), link).await?);
        }
        Duty::Member(fan_out) => return fan_out.run_member(plan, primary, name, found, link).await,
        Duty::Reconcile => {}
    }
    let Some((record, selected)) = found else { return Ok(Outcome::Absent) };
    link.run.primary.get_or_init(|| record.clone());
    if record.deleting && plan.holds_finalizer(&record)? {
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
