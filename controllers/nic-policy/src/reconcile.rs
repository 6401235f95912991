//! The policy's reconciler: the rule for Node Feature Discovery, each component, and then the status.

use std::sync::Arc;

use fleetwatch::prelude::*;
use serde::Deserialize;
use serde_json::json;

use crate::{
    POLICY_NAME,
    component::DRIVER,
    device_plugin::PLUGINS,
    driver, feature_rule,
    policy::{Spec, State},
    pool_store::PoolStore,
    status::{Problem, Report},
    unsupported::unsupported_fields,
    views::{AnyPolicy, Policy},
};

pub type Cx = Context<Arc<PoolStore>>;

/// Each part is attempted whatever became of the others.
pub async fn reconcile(cx: Cx) -> Result<()> {
    let policy = &match cx.get::<Policy>(POLICY_NAME).await? {
        Some(policy) if policy.metadata.deletion_timestamp.is_none() => policy,
        Some(policy)
            if policy
                .metadata
                .finalizers
                .iter()
                .any(|finalizer| finalizer == "orphan") =>
        {
            return Ok(());
        }
        // Applying the children of a policy that is being deleted would fight the garbage collector.
        _ => return remove_all(&cx).await,
    };
    let mut report = Report::default();
    let mut pools = None;
    if policy.wants(&DRIVER) {
        pools = cx.state().get(policy);
        // The store wakes this key when it has them.
        if pools.is_none() {
            return Ok(());
        }
    }

    report.rule_error = feature_rule::apply(&cx, policy).await.err();
    // What is running stays: a slip in the policy must not take the network down.
    let spec = Spec::deserialize(&policy.spec)
        .map_err(|error| Problem::from(format!("the spec is malformed: {error}")));
    if let Ok(spec) = &spec {
        report.unsupported = unsupported_fields(&policy.spec, spec);
    }
    let outcome = match (pools, &spec) {
        (None, _) => driver::remove(&cx, Some(policy)).await,
        (_, Err(problem)) => Err(problem.clone()),
        (Some(Err(error)), _) => Err(error.into()),
        (Some(Ok(pools)), Ok(spec)) => {
            driver::run(&cx, policy, spec, &pools, &mut report.unsupported).await
        }
    };
    report.add(&DRIVER, outcome);
    for plugin in &PLUGINS {
        let outcome = match &spec {
            _ if !policy.wants(&plugin.component) => plugin.remove(&cx, Some(policy)).await,
            Err(problem) => Err(problem.clone()),
            Ok(spec) => plugin.run(&cx, policy, spec).await,
        };
        report.add(&plugin.component, outcome);
    }
    cx.apply_status(policy, report.status(cx.conditions(policy).await?))
        .await?;
    report.into_result()
}

/// What a deletion with `--cascade=orphan` has left goes on running.
async fn remove_all(cx: &Cx) -> Result<()> {
    let mut report = Report::default();
    if !DRIVER.is_orphaned(cx).await? {
        report.add(&DRIVER, driver::remove(cx, None).await);
    }
    for plugin in &PLUGINS {
        if !plugin.component.is_orphaned(cx).await? {
            report.add(&plugin.component, plugin.remove(cx, None).await);
        }
    }
    report.into_result()
}

/// Tells a policy of any other name that it has no effect.
pub async fn ignore(policy: Object<AnyPolicy>, cx: Context) -> Result<()> {
    let reason = format!("only the NicClusterPolicy named {POLICY_NAME} is supported");
    cx.apply_status(&policy, json!({"state": State::Ignore, "reason": reason}))
        .await
        .map(drop)
}
