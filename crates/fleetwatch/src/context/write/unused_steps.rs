//! Removing the fields of the steps that earlier runs took and this run did not.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    executor::{Executor, unless_gone},
    plan::{
        edit_options::EditOptions,
        status::StatusPlan,
        step::{Step, later_steps_on},
    },
    status,
    steps::unchecked,
};
use crate::{Result, context::run_context::RunContext, object::Record, util::digest::digest};

/// For the end of a successful run.
pub(crate) async fn give_up_unused_steps(run_cx: &RunContext) -> Result<()> {
    let (run, memory) = (&run_cx.run, &run_cx.run.write_memory);
    let steps = run
        .with_state(|run_state| std::mem::take(&mut run_state.steps))
        .unwrap_or_default();
    for ((object, subresource), taken) in steps.0 {
        let used = taken.shapes.len();
        let may_have_others = memory.remembers(unchecked(&object, subresource))
            || memory.remembered(digest((&object, subresource, used)));
        let (true, Some(mut live)) = (may_have_others, taken.last) else {
            continue;
        };
        let there = run_cx.on(taken.cluster);
        for &number in later_steps_on(run.names(), &live, subresource).range(used..) {
            let mut step = Step::new(run.names(), &object, subresource, number);
            step.others_conditions = taken
                .conditions
                .iter()
                .map(|(_, type_)| type_.clone())
                .collect();
            let outcome = Box::pin(give_up(Executor::of(&there), &live, subresource, &step)).await;
            let Some(left) = unless_gone(outcome)? else {
                break;
            };
            memory.forget(step.write);
            // It may have held a field of a step that this run skipped, and our own write wakes nobody.
            if left.digests != live.digests {
                run.requeue_after(Duration::ZERO);
            }
            live = left;
        }
        memory.forget(unchecked(&object, subresource));
    }
    Ok(())
}

async fn give_up(
    executor: Executor<'_>,
    target: &Arc<Record>,
    subresource: &str,
    step: &Step,
) -> Result<Arc<Record>> {
    let live = Some(target.clone());
    let receipt = if subresource == "status" {
        let plan = StatusPlan::new(
            executor.author(),
            target,
            step,
            Value::Null,
            EditOptions::default(),
        );
        status::send(executor, plan, live).await?
    } else {
        executor
            .converge(&target.reference(), live, |live| step.give_up(target, live))
            .await?
    };
    Ok(receipt.record)
}
