//! Several applies of one object, or of its status, in one run.
//!
//! An apply removes what its field manager wrote before and now leaves out. So each apply with other fields
//! is a step with a field manager of its own, and a run that takes fewer steps gives up the rest at its end.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    conditions::{items, type_of},
    field_digests::FieldDigests,
    refuse,
};
use crate::{
    Cause, ObjectRef, Result,
    context::{
        memory::steps::{Taken, Terms},
        run_context::RunContext,
    },
    object::Record,
    util::digest::digest,
};

/// One apply among those of its object.
pub(super) struct Step {
    pub number: usize,
    pub manager: String,
    /// Names the step in the key's memory.
    pub write: u64,
    /// The same for the step after it.
    pub next: u64,
    /// The types of the conditions that this run's other steps have set, which this one must not drop.
    pub others_conditions: Vec<String>,
}

impl RunContext {
    pub(super) fn step(&self, object: &ObjectRef, subresource: &str, number: usize) -> Step {
        Step {
            number,
            manager: self.run.names().step_manager(number),
            write: digest((object, subresource, number)),
            next: digest((object, subresource, number + 1)),
            others_conditions: Vec::new(),
        }
    }

    pub(super) fn begin_step(
        &self,
        object: &ObjectRef,
        subresource: &'static str,
        body: &Value,
        terms: &Terms,
    ) -> Result<Step> {
        // A context outside a controller has no runs, so each of its applies replaces the one before.
        if self.run.settings.is_none() {
            return Ok(self.step(object, subresource, 0));
        }
        let shape = digest(FieldDigests::of(body));
        let number = self.run.with_state(|run_state| {
            let taken = run_state
                .steps
                .0
                .entry((object.clone(), subresource))
                .or_insert_with(|| Taken {
                    cluster: self.cluster.clone(),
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
            ..self.step(object, subresource, number)
        })
    }

    pub(super) fn end_step(
        &self,
        object: &ObjectRef,
        subresource: &'static str,
        left: &Arc<Record>,
    ) {
        if !self.run.remembered(digest((object, subresource, 0_usize)))
            && self.run.settings.is_some()
        {
            self.run.settle(unchecked(object, subresource), 1);
        }
        self.run.with_state(|run_state| {
            if let Some(taken) = run_state.steps.0.get_mut(&(object.clone(), subresource)) {
                taken.last = Some(left.clone());
            }
        });
    }
}

/// Says in the key's memory that no run has yet looked for the steps of an earlier process.
pub(super) fn unchecked(object: &ObjectRef, subresource: &str) -> u64 {
    digest(("unchecked", object, subresource))
}

/// The body of an apply that sets nothing.
pub(super) fn identity_of(target: &Record) -> Value {
    let kind = &target.origin.kind;
    let mut body = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"name": target.name()}});
    if let Some(namespace) = target.namespace() {
        body["metadata"]["namespace"] = namespace.into();
    }
    body
}
