//! Adding a controller to a running manager, and removing it again.

use futures::future::join_all;
use tokio::time::timeout;

use super::Handle;
use crate::{Cause, Controller, Error, Result, controller::dispatcher::handle::ControllerHandle};

/// A controller that was added with [`Handle::add`]. Dropping this stops it at once, as a crash would.
#[must_use = "dropping the guard removes the controller"]
pub struct ControllerGuard {
    manager: Handle,
    /// A fan-out has companions on the hub.
    parts: Vec<ControllerHandle>,
}

impl Handle {
    /// Starts a controller, which runs until its guard is dropped. It fails for what would have failed
    /// [`Manager::start`](crate::Manager::start), such as a name that is taken, and once a shutdown has begun.
    pub fn add<Per>(&self, controller: Controller<Per>) -> Result<ControllerGuard> {
        self.add_with_state(controller, ())
    }

    /// Like [`add`](Self::add), for a controller whose reconciler takes a `Context<S>`.
    pub fn add_with_state<Per, S: Send + Sync + 'static>(
        &self,
        controller: Controller<Per, S>,
        state: S,
    ) -> Result<ControllerGuard> {
        let (started, mut spec) = (&self.0, controller.into_spec(state));
        if started.stopping.is_cancelled() {
            return Err(Error::new(Cause::Stopped, "the manager is shutting down"));
        }
        spec.on_members.get_or_insert(started.on_members);
        spec.validate(
            started.runtime.leases.is_sharded(),
            self.fleet().has_providers(),
        )?;
        let parts = started
            .controllers
            .start(spec, &started.runtime, &started.tasks)?;
        Ok(ControllerGuard {
            manager: self.clone(),
            parts,
        })
    }
}

impl ControllerGuard {
    /// Starts no more runs, lets those under way finish within the shutdown grace, and removes the controller.
    /// What it made in clusters stays, and so do its finalizers.
    pub async fn remove(self) {
        let grace = self.manager.0.runtime.tuning.shutdown_grace;
        if timeout(
            grace,
            join_all(self.parts.iter().map(ControllerHandle::drain)),
        )
        .await
        .is_err()
        {
            tracing::warn!("the shutdown grace is over; dropping the runs of a removed controller");
        }
    }

    /// Leaves the controller running for as long as the manager does.
    pub fn detach(mut self) {
        self.parts.clear();
    }
}

impl Drop for ControllerGuard {
    fn drop(&mut self) {
        for part in &self.parts {
            self.manager.0.controllers.remove(part);
        }
    }
}
