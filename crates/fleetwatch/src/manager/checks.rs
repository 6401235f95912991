//! What the probes check. No member's health is among it.

use std::{pin::pin, task::Poll};

use super::Handle;
use crate::{
    Wait,
    observe::probes::{Check, Probe},
};

impl Handle {
    /// It waits for nothing, so that a probe is answered however busy the runtime is.
    pub(super) fn checks(&self, probe: Probe) -> Vec<Check> {
        let mut checks = match probe {
            Probe::Liveness => self.liveness(),
            Probe::Readiness => self.readiness(),
        };
        checks.push(Check::new("workers", self.0.watchdog.stalls()));
        checks
    }

    /// Fails only for what a restart would cure.
    fn liveness(&self) -> Vec<Check> {
        let controllers = self.0.controllers.all();
        let lost = controllers
            .iter()
            .filter(|it| it.has_failed() && !self.0.stopping.is_cancelled());
        vec![Check::new(
            "controllers",
            lost.map(|controller| format!("{} has stopped", controller.name())),
        )]
    }

    fn readiness(&self) -> Vec<Check> {
        let mut checks = vec![
            Check::new(
                "shutdown",
                self.0
                    .stopping
                    .is_cancelled()
                    .then_some("the process is shutting down"),
            ),
            Check::new(
                "members-listed",
                self.fleet()
                    .check_listed()
                    .err()
                    .filter(|_| !self.needs_own_conversion(None)),
            ),
        ];
        let describe = |wait: &Wait| match &wait.error {
            Some(error) => format!("waits for {}: {error}", wait.source),
            None => format!("waits for {}", wait.source),
        };
        for controller in self
            .0
            .controllers
            .all()
            .iter()
            .filter(|it| !it.spec.optional && !self.needs_own_conversion(Some(&it.spec)))
        {
            let waits = controller.waiting_at_home();
            checks.push(Check::new(
                format!("controller/{}", controller.name()),
                waits.iter().map(describe),
            ));
        }
        checks.extend(self.0.holds.checks());
        checks
    }

    /// Holds readiness until `task` first waits, so that no probe can pass before the task takes its own hold.
    pub(super) fn unready_until_begun<F: Future>(
        &self,
        task: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let starting = self.hold_readiness("task");
        async move {
            let mut task = pin!(task);
            let first = futures::poll!(&mut task);
            drop(starting);
            match first {
                Poll::Ready(outcome) => outcome,
                Poll::Pending => task.await,
            }
        }
    }
}
