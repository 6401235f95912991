//! Reading and writing a status.

use std::{sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    executor::Executor,
    plan::{
        conditions::items,
        edit_options::EditOptions,
        gone,
        merge::field_of,
        same_object,
        status::{self, CONDITIONS, StatusPlan},
        step::Step,
    },
    receipt::Receipt,
    steps,
};
use crate::{
    Conditions, Result,
    cache::ChangeFilter,
    context::{memory::steps::Terms, reader::Live},
    object::Record,
};

pub(super) async fn apply_status(
    executor: Executor<'_>,
    target: &Arc<Record>,
    status: Value,
    options: EditOptions,
) -> Result<Receipt> {
    let (author, object, dry_run) = (executor.author(), target.reference(), options.dry_run);
    let live = executor
        .reader()
        .latest(target, ChangeFilter::Status, false)
        .await?;
    let step = if dry_run {
        Step::new(author.names, &object, "status", 0)
    } else {
        steps::begin(executor, &object, "status", &status, &Terms::default())?
    };
    let receipt = send(
        executor,
        StatusPlan::new(author, target, &step, status, options),
        live,
    )
    .await?;
    if !dry_run {
        steps::end(executor.run, &object, "status", &receipt.record);
    }
    Ok(receipt)
}

pub(super) async fn send(
    executor: Executor<'_>,
    mut plan: StatusPlan<'_>,
    live: Live,
) -> Result<Receipt> {
    let object = plan.target.reference();
    plan.options.precondition.check(&object, live.as_deref())?;
    let before = live
        .filter(|live| live.uid() == plan.target.uid())
        .ok_or_else(|| gone(&object))?;
    if plan.skip(&before) {
        return Ok(Receipt::unchanged(before));
    }
    let mut live = before.clone();
    if plan.needs_managed_fields(&live) {
        live = executor.with_managed_fields(&live).await?;
        plan.options.precondition.check(&object, Some(&live))?;
        let taken = executor
            .rewrite_managed_fields(&live, |entries, _| plan.take_over(entries))
            .await?;
        // The caller's precondition held, and our own rewrite must not break it.
        if taken.digests == live.digests {
            plan.options.precondition.move_to(&taken);
        }
        live = taken;
    }
    let mut receipt = loop {
        match executor
            .converge(&object, Some(live.clone()), |live| plan.plan(live))
            .await
        {
            Err(error) if plan.drop_refused_nulls(&error) => {}
            outcome => break outcome?,
        }
    };
    if !plan.options.dry_run {
        plan.forget_dropped_conditions(&before);
        let record = |live: Option<&Record>| plan.record_our_conditions(live);
        let recorded = executor
            .converge(&object, Some(receipt.record.clone()), record)
            .await?;
        plan.remember(receipt.as_cached(&Some(live)));
        receipt.record = recorded.record;
    }
    Ok(receipt)
}

/// The stored conditions, to be followed by those for the generation that the run has seen.
pub(crate) async fn conditions(executor: Executor<'_>, target: &Arc<Record>) -> Result<Conditions> {
    let [conditions, generation] =
        [CONDITIONS, ["metadata", "generation"]].map(|path| path.map(String::from).to_vec());
    let filter = ChangeFilter::Fields(Arc::new(vec![conditions.clone(), generation.clone()]));
    let live = executor.reader().latest(target, filter, false).await?;
    let live = match same_object(live.as_deref(), target) {
        Err(_) if executor.author().is_cleaning_up_after(target) => target.json(),
        live => live?.json(),
    };
    let seen = field_of(&target.json(), &generation);
    // A change outside the run's view that came before this dependency would wake nobody.
    if field_of(&live, &generation) != seen {
        executor.run.requeue_after(Duration::from_millis(100));
    }
    // Others may write conditions of another shape, which cannot be ours.
    let stored = field_of(&live, &conditions);
    let stored: Vec<_> = items(&stored)
        .iter()
        .filter_map(|one| Condition::deserialize(one).ok())
        .collect();
    Ok(Conditions::after(&stored, seen.as_i64()).at(executor.run.runtime.env.now()))
}

/// Makes a map in the status what `wanted` makes of it, and returns the object as that leaves it.
pub(crate) async fn replace_status_map(
    executor: Executor<'_>,
    target: &Arc<Record>,
    field: &str,
    mut wanted: impl FnMut(Map<String, Value>) -> Result<Map<String, Value>>,
) -> Result<Arc<Record>> {
    let filter = ChangeFilter::Fields(Arc::new(vec![vec!["status".into(), field.into()]]));
    let live = executor.reader().latest(target, filter, false).await?;
    let plan = |live: Option<&Record>| {
        status::replace_map(
            executor.author(),
            same_object(live, target)?,
            field,
            &mut wanted,
        )
    };
    Ok(executor
        .converge(&target.reference(), live, plan)
        .await?
        .record)
}
