//! The controllers that one manager is running now.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{ControllerHandle, Installation, Plan};
use crate::{Cause, Error, Result, tasks::Tasks};

/// Shared with the probes, the metrics and the inspector, which look at it afresh each time.
#[derive(Clone, Default)]
pub(crate) struct Controllers(Arc<Mutex<Vec<ControllerHandle>>>);

impl Controllers {
    pub fn all(&self) -> Vec<ControllerHandle> {
        self.0.lock().clone()
    }

    /// Starts a controller, after the companions that a fan-out has on the hub, and returns them all.
    pub fn start(
        &self,
        plan: Plan,
        installation: &Arc<Installation>,
        tasks: &Tasks,
    ) -> Result<Vec<ControllerHandle>> {
        let mut running = self.0.lock();
        let others = running.iter().map(|other| &*other.plan);
        check_compatible(&plan, others.filter(|other| !other.is_hub_side()))?;
        let plans = plan.hub_sides(installation.seats.is_sharded()).into_iter().chain([plan]);
        let started: Vec<_> = plans.map(|plan| ControllerHandle::start(plan, installation, tasks)).collect();
        running.extend_from_slice(&started);
        Ok(started)
    }

    pub fn remove(&self, controller: &ControllerHandle) {
        self.0.lock().retain(|other| !Arc::ptr_eq(&other.plan, &controller.plan));
        controller.stop();
    }
}

/// Fails if a controller cannot run beside the others.
pub(crate) fn check_compatible<'a>(plan: &Plan, others: impl IntoIterator<Item = &'a Plan>) -> Result<()> {
    let name = &plan.name;
    for other in others {
        let problem = if let Some(field) = plan.shares_reports_with(other) {
            format!("controller {name:?} shares status.{field} with another; choose a field with reports_in")
        } else if let Some(finalizer) = plan.shares_finalizer_with(other) {
            format!("controller {name:?} shares the finalizer {finalizer} with another; give each its own")
        } else if other.name == *name {
            format!("two controllers are named {name:?}")
        } else {
            continue;
        };
        return Err(Error::new(Cause::Config, problem));
    }
    Ok(())
}
