//! Adding webhooks to a manager, and running them.

use futures::future::join_all;
use tokio::task::JoinSet;

use super::Handle;
use crate::{
    Result,
    controller::{dispatcher::handle::ControllerHandle, spec::ControllerSpec},
    webhook::{Parts, Served},
};

impl Handle {
    /// The manager's webhooks, if it has any.
    pub fn webhooks(&self) -> Option<&Served> {
        self.0.webhooks.as_ref()
    }

    pub(super) fn start_webhooks(
        &self,
        parts: Parts,
        tasks: &mut JoinSet<Result<()>>,
    ) -> Result<()> {
        let Parts {
            served,
            listener,
            registrar,
            warm,
        } = parts;
        let started = &self.0;
        if let Some(spec) = registrar {
            started
                .controllers
                .start(spec, &started.runtime, &started.tasks)?;
        }
        started.tasks.spawn(async move {
            let _held = warm;
            std::future::pending().await
        });
        if let Some(listener) = listener {
            let (hold, controllers) =
                (self.hold_readiness("webhooks"), started.controllers.clone());
            let idle = async move {
                drop(join_all(controllers.all().iter().map(ControllerHandle::drain)).await)
            };
            let unready = move |problem: &str| hold.explain(problem);
            tasks.spawn(listener.serve(
                served,
                started.runtime.clone(),
                unready,
                started.stopping.clone(),
                idle,
            ));
        }
        Ok(())
    }

    /// Whether a controller's caches, or with `None` any cache, may be unable to load before the replica is ready: the Service
    /// sends conversions only to ready replicas.
    pub(super) fn needs_own_conversion(&self, controller: Option<&ControllerSpec>) -> bool {
        let converted = self
            .0
            .runtime
            .converted
            .get()
            .map_or(&[][..], Vec::as_slice);
        converted.iter().any(|kind| {
            controller.is_none_or(|spec| {
                spec.primary
                    .iter()
                    .chain(&spec.warm)
                    .chain(&spec.watched)
                    .any(|it| it.kind.is_version_of(kind))
            })
        })
    }
}
