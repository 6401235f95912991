//! The controller's finalizers on the object that a run is for.

use std::sync::Arc;

use super::{
    executor::{Executor, unless_gone},
    plan::{finalizers, same_object},
};
use crate::{Result, context::run_context::RunContext, object::Record};

/// Whether any of them is on the object.
pub(crate) fn are_on(run_cx: &RunContext, record: &Record) -> Result<bool> {
    finalizers::holds_any(Executor::of(run_cx).author(), record)
}

/// Returns false if the object is going or gone, so that nothing may be done on its behalf.
pub(crate) async fn add(run_cx: &RunContext, target: &Arc<Record>) -> Result<bool> {
    let executor = Executor::of(run_cx);
    let plan =
        |live: Option<&Record>| finalizers::add(executor.author(), same_object(live, target)?);
    let receipt = unless_gone(
        executor
            .converge(&target.reference(), Some(target.clone()), plan)
            .await,
    )?;
    Ok(receipt.is_some_and(|receipt| !receipt.is_terminating()))
}

pub(crate) async fn remove(run_cx: &RunContext, target: &Arc<Record>) -> Result<()> {
    let executor = Executor::of(run_cx);
    let plan =
        |live: Option<&Record>| finalizers::remove(executor.author(), same_object(live, target)?);
    unless_gone(
        executor
            .converge(&target.reference(), Some(target.clone()), plan)
            .await,
    )
    .map(drop)
}
