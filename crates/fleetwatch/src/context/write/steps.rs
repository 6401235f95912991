//! Counting the [steps](Step) that a run takes on each object.

use std::sync::Arc;

use serde_json::Value;

use super::{
    executor::Executor,
    plan::{
        conditions::{items, type_of},
        field_digests::FieldDigests,
        refuse,
        step::Step,
    },
};
use crate::{
    Cause, ObjectRef, Result,
    context::{
        memory::steps::{Taken, Terms},
        run::Run,
    },
    object::Record,
    util::digest::digest,
};

pub(super) fn begin(
    executor: Executor<'_>,
    object: &ObjectRef,
    subresource: &'static str,
    body: &Value,
    terms: &Terms,
) -> Result<Step> {
    let run = executor.run;
    // A context outside a controller has no runs, so each of its applies replaces the one before.
    if run.settings.is_none() {
        return Ok(Step::new(run.names(), object, subresource, 0));
    }
    let shape = digest(FieldDigests::of(body));
    let number = run.with_state(|run_state| {
        let taken = run_state
            .steps
            .0
            .entry((object.clone(), subresource))
            .or_insert_with(|| Taken {
                cluster: executor.cluster.clone(),
                shapes: Vec::new(),
                alone: false,
                set: None,
                conditions: Vec::new(),
                last: None,
            });
        let number = taken.admit(shape, terms)?;
        taken.conditions.retain(|(step, _)| *step != number);
        let others = taken
            .conditions
            .iter()
            .map(|(_, type_)| type_.clone())
            .collect();
        taken.conditions.extend(
            items(&body["conditions"])
                .iter()
                .map(|it| (number, type_of(it).into())),
        );
        Ok((number, others))
    });
    let (number, others_conditions) = number
        .unwrap_or(Ok(Default::default()))
        .map_err(|problem: String| refuse(object, Cause::Invalid, problem))?;
    Ok(Step {
        others_conditions,
        ..Step::new(run.names(), object, subresource, number)
    })
}

pub(super) fn end(run: &Run, object: &ObjectRef, subresource: &'static str, left: &Arc<Record>) {
    if !run
        .write_memory
        .remembered(digest((object, subresource, 0_usize)))
        && run.settings.is_some()
    {
        run.write_memory.settle(unchecked(object, subresource), 1);
    }
    run.with_state(|run_state| {
        if let Some(taken) = run_state.steps.0.get_mut(&(object.clone(), subresource)) {
            taken.last = Some(left.clone());
        }
    });
}

/// Says in the key's memory that no run has yet looked for the steps of an earlier process.
pub(super) fn unchecked(object: &ObjectRef, subresource: &str) -> u64 {
    digest(("unchecked", object, subresource))
}
