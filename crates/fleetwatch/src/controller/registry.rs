//! The controllers that one manager is running now.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::{dispatcher::handle::ControllerHandle, spec::ControllerSpec, trace::TraceObserver};
use crate::{Cause, Error, Result, context::runtime::Runtime, util::tasks::Tasks};

/// Shared with the probes, the metrics and the inspector, which look at it afresh each time.
#[derive(Clone, Default)]
pub(crate) struct Controllers {
    running: Arc<Mutex<Vec<ControllerHandle>>>,
    /// Set, if at all, before the first controller starts.
    pub trace_observer: Arc<OnceLock<TraceObserver>>,
}

impl Controllers {
    pub fn all(&self) -> Vec<ControllerHandle> {
        self.running.lock().clone()
    }

    /// Starts a controller, after its companions, and returns them all.
    pub fn start(
        &self,
        spec: ControllerSpec,
        runtime: &Arc<Runtime>,
        tasks: &Tasks,
    ) -> Result<Vec<ControllerHandle>> {
        let mut running = self.running.lock();
        let others = running.iter().map(|other| &*other.spec);
        check_compatible(&spec, others.filter(|other| !other.is_companion))?;
        let specs = spec
            .extension
            .as_ref()
            .map(|it| it.companions(&spec, runtime.leases.is_sharded()));
        let specs = specs.into_iter().flatten().chain([spec]);
        let started: Vec<_> = specs
            .map(|spec| {
                ControllerHandle::start(spec, runtime, self.trace_observer.get().cloned(), tasks)
            })
            .collect();
        running.extend_from_slice(&started);
        Ok(started)
    }

    pub fn remove(&self, controller: &ControllerHandle) {
        self.running
            .lock()
            .retain(|other| !Arc::ptr_eq(&other.spec, &controller.spec));
        controller.stop();
    }
}

/// Fails if a controller cannot run beside the others.
pub(crate) fn check_compatible<'a>(
    spec: &ControllerSpec,
    others: impl IntoIterator<Item = &'a ControllerSpec>,
) -> Result<()> {
    let name = &spec.name;
    for other in others {
        let problem = if let Some(field) = spec.shares_reports_with(other) {
            format!(
                "controller {name:?} shares status.{field} with another; choose a field with reports_in"
            )
        } else if let Some(finalizer) = spec.shares_finalizer_with(other) {
            format!(
                "controller {name:?} shares the finalizer {finalizer} with another; give each its own"
            )
        } else if other.name == *name {
            format!("two controllers are named {name:?}")
        } else {
            continue;
        };
        return Err(Error::new(Cause::Config, problem));
    }
    Ok(())
}
