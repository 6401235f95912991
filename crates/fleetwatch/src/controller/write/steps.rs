//! Several applies of one object, or of its status, in one run.
//!
//! An apply removes what its field manager wrote before and now leaves out. So each apply with other fields
//! is a step with a field manager of its own, and a run that takes fewer steps gives up the rest at its end.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use serde_json::{Value, json};

use super::{
    Link,
    conditions::{items, type_of},
    field_digests::FieldDigests,
    managed_fields::Entry,
    precondition::guarded,
    refuse, same_object,
    status::StatusWrite,
    unless_gone,
};
use crate::{Cause, Cluster, ObjectRef, Result, client::Verb, digest::digest, object::Record};

const MAX_STEPS: usize = 16;

/// The applies of one run so far, by object and subresource.
#[derive(Default)]
pub(crate) struct Steps(HashMap<(ObjectRef, &'static str), Taken>);

struct Taken {
    cluster: Cluster,
    /// For each step, a digest of which fields it sets.
    shapes: Vec<u64>,
    alone: bool,
    set: Option<String>,
    /// The types of the conditions that the steps have set, each with the number of its step.
    conditions: Vec<(usize, String)>,
    last: Option<Arc<Record>>,
}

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

/// What an apply has to agree on with the others of its object.
#[derive(Default)]
pub(super) struct Terms<'a> {
    /// It removes or replaces what it does not set, and so cannot be one step of several.
    pub alone: bool,
    pub set: Option<&'a str>,
}

impl Link {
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
        if self.run.plan.get().is_none() {
            return Ok(self.step(object, subresource, 0));
        }
        let shape = digest(FieldDigests::of(body));
        let number = self.run.with_progress(|progress| {
            let taken = progress.steps.0.entry((object.clone(), subresource)).or_insert_with(|| Taken {
                cluster: self.cluster.clone(),
                shapes: Vec::new(),
                alone: false,
                set: None,
                conditions: Vec::new(),
                last: None,
            });
            let number = taken.admit(shape, terms)?;
            taken.conditions.retain(|(step, _)| *step != number);
            let others = taken.conditions.iter().map(|(_, type_)| type_.clone()).collect();
            taken.conditions.extend(items(&body["conditions"]).iter().map(|it| (number, type_of(it).into())));
            Ok((number, others))
        });
        let (number, others_conditions) = number
            .unwrap_or(Ok(Default::default()))
            .map_err(|problem: String| refuse(object, Cause::Invalid, problem))?;
        Ok(Step { others_conditions, ..self.step(object, subresource, number) })
    }

    pub(super) fn end_step(&self, object: &ObjectRef, subresource: &'static str, left: &Arc<Record>) {
        if !self.run.remembered(digest((object, subresource, 0_usize))) && self.run.plan.get().is_some() {
            self.run.settle(unchecked(object, subresource), 1);
        }
        self.run.with_progress(|progress| {
            if let Some(taken) = progress.steps.0.get_mut(&(object.clone(), subresource)) {
                taken.last = Some(left.clone());
            }
        });
    }

    /// At the end of a successful run, removes the fields of the steps that only earlier runs took.
    pub async fn give_up_other_steps(&self) -> Result<()> {
        let all = self.run.with_progress(|progress| std::mem::take(&mut progress.steps)).unwrap_or_default();
        for ((object, subresource), Taken { cluster, shapes, conditions, last, .. }) in all.0 {
            let may_have_others = self.run.remembers(unchecked(&object, subresource))
                || self.run.remembered(digest((&object, subresource, shapes.len())));
            let Some(mut live) = last.filter(|_| may_have_others) else { continue };
            let (link, entries) = (self.on(cluster), Entry::all_of(&live));
            let names = self.run.names();
            let later =
                entries.iter().filter(|entry| entry.operation == "Apply" && entry.subresource == subresource);
            let numbers = later.filter_map(|entry| names.step_of(&entry.manager));
            let numbers: std::collections::BTreeSet<_> =
                numbers.filter(|number| *number >= shapes.len()).collect();
            for number in numbers {
                let others_conditions = conditions.iter().map(|(_, type_)| type_.clone()).collect();
                let step = Step { others_conditions, ..link.step(&object, subresource, number) };
                let Some(left) = unless_gone(Box::pin(link.give_up(&live, subresource, &step)).await)? else {
                    break;
                };
                self.run.forget(step.write);
                // It may have held a field of a step that this run skipped, and our own write wakes nobody.
                if left.digests != live.digests {
                    self.run.requeue_after(Duration::ZERO);
                }
                live = left;
            }
            self.run.forget(unchecked(&object, subresource));
        }
        Ok(())
    }

    async fn give_up(&self, target: &Arc<Record>, subresource: &str, step: &Step) -> Result<Arc<Record>> {
        let object = target.reference();
        if subresource == "status" {
            return Ok(StatusWrite::new(self, target, step, Value::Null)
                .send(Some(target.clone()))
                .await?
                .record);
        }
        let plan = |live: Option<&Record>| {
            let body = guarded(&identity_of(target), same_object(live, target)?);
            Ok(Some(self.call_as(&step.manager, Verb::Apply, &object).param("force", "true").body(&body)))
        };
        Ok(self.converge(&object, Some(target.clone()), plan).await?.record)
    }
}

/// Says in the key's memory that no run has yet looked for the steps of an earlier process.
fn unchecked(object: &ObjectRef, subresource: &str) -> u64 {
    digest(("unchecked", object, subresource))
}

/// The body of an apply that sets nothing.
pub(super) fn identity_of(target: &Record) -> Value {
    let kind = &target.origin.kind;
    let mut body =
        json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"name": target.name()}});
    if let Some(namespace) = target.namespace() {
        body["metadata"]["namespace"] = namespace.into();
    }
    body
}

impl Taken {
    /// Returns the number of the step. An apply of the same fields as an earlier one repeats that step.
    fn admit(&mut self, shape: u64, terms: &Terms) -> Result<usize, String> {
        if let Some(set) = terms.set
            && self.set.get_or_insert_with(|| set.into()) != set
        {
            return Err("this run has put it in another set".into());
        }
        let repeated = self.shapes.iter().position(|earlier| *earlier == shape);
        let steps = self.shapes.len() + usize::from(repeated.is_none());
        if steps > 1 && (self.alone || terms.alone) {
            return Err(
                "this run has applied it with other fields, which `exclusive` and `replace_if_immutable` \
                        would remove; build one body"
                    .into(),
            );
        }
        if steps > MAX_STEPS {
            return Err(format!(
                "this run has applied it with {MAX_STEPS} different sets of fields; build one body"
            ));
        }
        self.alone |= terms.alone;
        Ok(repeated.unwrap_or_else(|| {
            self.shapes.push(shape);
            steps - 1
        }))
    }
}
