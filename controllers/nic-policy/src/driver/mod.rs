//! Keeps a driver DaemonSet for each pool.

mod daemon_set;
mod mounts;
mod names;
mod settings;

use std::collections::BTreeSet;

use fleetwatch::prelude::*;
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::ServiceAccount};

pub use self::{
    daemon_set::{DRIVER_LABEL, OWNER},
    names::hash,
};
use self::{
    daemon_set::{daemon_set, service_account},
    mounts::Files,
    settings::Driver,
};
use crate::{
    component::DRIVER,
    policy::Spec,
    pools::Pool,
    reconcile::Cx,
    status::{Outcome, Problem},
    views::Policy,
};

/// Adds to `unsupported` what some pool cannot have.
pub async fn run(
    cx: &Cx,
    policy: &Object<Policy>,
    spec: &Spec,
    pools: &[Pool],
    unsupported: &mut BTreeSet<String>,
) -> Result<Outcome, Problem> {
    let driver = Driver::from_spec(spec)?;
    let files = Files::read_all(cx, &driver).await?;
    let existing = DRIVER.daemon_sets(cx, Some(policy)).await?;
    let existing: Vec<_> = existing.iter().map(|set| (set.name(), &**set)).collect();
    let named = names::name_pools(pools, &existing);

    let mut bodies = Vec::new();
    for named in &named {
        let mut volumes = mounts::subscription(&driver, named.pool);
        for files in &files {
            match files.volume_for(named.pool) {
                Ok(volume) => volumes.push(volume),
                Err(field) => drop(unsupported.insert(field)),
            }
        }
        bodies.push(daemon_set(&driver, named, volumes));
    }
    DRIVER
        .set::<ServiceAccount>(cx)
        .owner(policy)
        .apply((!named.is_empty()).then(service_account))
        .await?;
    DRIVER
        .set::<DaemonSet>(cx)
        .owner(policy)
        .apply(bodies)
        .await?;

    // What network-operator made is in no set. Deleting one that has pods would take their network down.
    let mut rollouts = DRIVER.daemon_sets(cx, Some(policy)).await?;
    let leftovers: Vec<_> = rollouts
        .extract_if(.., |set| {
            named.iter().all(|named| named.name() != set.name())
        })
        .collect();
    for leftover in leftovers.iter().filter(|set| !set.has_pods()) {
        cx.delete(leftover).await?;
    }
    if let Some(busy) = leftovers
        .iter()
        .find(|set| set.has_pods() && !set.is_terminating())
    {
        let name = busy.name();
        return Ok(Outcome::not_ready(format!(
            "{name} belongs to no pool and still runs drivers; delete it to replace them"
        )));
    }
    Ok(Outcome::of_rollouts(
        &DRIVER.daemon_sets(cx, Some(policy)).await?,
    ))
}

pub async fn remove(cx: &Cx, policy: Option<&Object<Policy>>) -> Result<Outcome, Problem> {
    let outcome = DRIVER.remove(cx, policy).await?;
    DRIVER.set::<ServiceAccount>(cx).clear().await?;
    Ok(outcome)
}
