//! Removing the fields of the steps that earlier runs took and this run did not.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    managed_fields::Entry,
    precondition::guarded,
    same_object,
    status::StatusWrite,
    steps::{Step, identity_of, unchecked},
    unless_gone,
};
use crate::{
    Result,
    client::Verb,
    context::{memory::steps::Taken, run_context::RunContext},
    object::Record,
    util::digest::digest,
};

impl RunContext {
    /// At the end of a successful run, removes the fields of the steps that only earlier runs took.
    pub async fn give_up_other_steps(&self) -> Result<()> {
        let all = self
            .run
            .with_state(|run_state| std::mem::take(&mut run_state.steps))
            .unwrap_or_default();
        for (
            (object, subresource),
            Taken {
                cluster,
                shapes,
                conditions,
                last,
                ..
            },
        ) in all.0
        {
            let may_have_others = self.run.remembers(unchecked(&object, subresource))
                || self
                    .run
                    .remembered(digest((&object, subresource, shapes.len())));
            let Some(mut live) = last.filter(|_| may_have_others) else {
                continue;
            };
            let (run_cx, entries) = (self.on(cluster), Entry::all_of(&live));
            let names = self.run.names();
            let later = entries
                .iter()
                .filter(|entry| entry.operation == "Apply" && entry.subresource == subresource);
            let numbers = later.filter_map(|entry| names.step_of(&entry.manager));
            let numbers: std::collections::BTreeSet<_> =
                numbers.filter(|number| *number >= shapes.len()).collect();
            for number in numbers {
                let others_conditions = conditions.iter().map(|(_, type_)| type_.clone()).collect();
                let step = Step {
                    others_conditions,
                    ..run_cx.step(&object, subresource, number)
                };
                let Some(left) =
                    unless_gone(Box::pin(run_cx.give_up(&live, subresource, &step)).await)?
                else {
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

    async fn give_up(
        &self,
        target: &Arc<Record>,
        subresource: &str,
        step: &Step,
    ) -> Result<Arc<Record>> {
        let object = target.reference();
        if subresource == "status" {
            return Ok(StatusWrite::new(self, target, step, Value::Null)
                .send(Some(target.clone()))
                .await?
                .record);
        }
        let plan = |live: Option<&Record>| {
            let body = guarded(&identity_of(target), same_object(live, target)?);
            Ok(Some(
                self.call_as(&step.manager, Verb::Apply, &object)
                    .param("force", "true")
                    .body(&body),
            ))
        };
        Ok(self
            .converge(&object, Some(target.clone()), plan)
            .await?
            .record)
    }
}
