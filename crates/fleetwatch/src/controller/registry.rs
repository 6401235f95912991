//! The controllers that one manager is running now.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::{dispatcher::handle::ControllerHandle, spec::Plan, trace::Witness};
use crate::{Cause, Error, Result, context::runtime::Installation, util::tasks::Tasks};

/// Shared with the probes, the metrics and the inspector, which look at it afresh each time.
#[derive(Clone, Default)]
pub(crate) struct Controllers {
    running: Arc<Mutex<Vec<ControllerHandle>>>,
    /// Set, if at all, before the first controller starts.
    pub witness: Arc<OnceLock<Witness>>,
}

impl Controllers {
    pub fn all(&self) -> Vec<ControllerHandle> {
        self.running.lock().clone()
    }

    /// Starts a controller, after its companions, and returns them all.
    pub fn start(
        &self,
        plan: Plan,
        installation: &Arc<Installation>,
        tasks: &Tasks,
    ) -> Result<Vec<ControllerHandle>> {
        let mut running = self.running.lock();
        let others = running.iter().map(|other| &*other.plan);
        check_compatible(&plan, others.filter(|other| !other.is_companion))?;
        let plans = plan.extension.as_ref().map(|it| it.companions(&plan, installation.seats.is_sharded()));
        let plans = plans.into_iter().flatten().chain([plan]);
        let started: Vec<_> = plans
            .map(|plan| ControllerHandle::start(plan, installation, self.witness.get().cloned(), tasks))
            .collect();
        running.extend_from_slice(&started);
        Ok(started)
    }

    pub fn remove(&self, controller: &ControllerHandle) {
        self.running.lock().retain(|other| !Arc::ptr_eq(&other.plan, &controller.plan));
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
