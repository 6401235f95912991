//! What a chapter plays on: a control plane, running managers, and steps that have to converge.

use std::{
    cell::{Cell, OnceCell, RefCell},
    net::Ipv4Addr,
    panic::AssertUnwindSafe,
    path::Path,
    time::Duration,
};

use fleetwatch::{BoxError, Handle, Manager, Running};
use fleetwatch_testenv::{ControlPlane, try_wait_until_at_rest};
use futures::FutureExt;
use tokio::time::{Instant, sleep, timeout};

use super::narrator;
use crate::run::INSTALLATION;

const STEP_DEADLINE: Duration = Duration::from_secs(60);
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(20);

pub struct Stage {
    // Declared first, so that the managers stop before their server does.
    managers: RefCell<Vec<Running>>,
    pub plane: ControlPlane,
    members: OnceCell<[ControlPlane; 2]>,
    steps: Cell<usize>,
    suggestions: RefCell<Vec<String>>,
}

impl Stage {
    pub async fn set_up() -> Result<Self, BoxError> {
        narrator::aside("Starting etcd and kube-apiserver. The first time, they are downloaded.");
        let began = Instant::now();
        let plane = ControlPlane::start().await?;
        let version = plane.request("GET", "/version", None).await?;
        let version = version["gitVersion"].as_str().unwrap_or_default();
        narrator::aside(format_args!(
            "Kubernetes {version} is up at {} after {:.1?}.",
            plane.url(),
            began.elapsed()
        ));
        Ok(Self {
            managers: RefCell::default(),
            plane,
            members: OnceCell::new(),
            steps: Cell::new(0),
            suggestions: RefCell::default(),
        })
    }

    /// Two more control planes, which run from the first call until the demo ends.
    pub async fn start_members(&self) -> Result<&[ControlPlane; 2], BoxError> {
        if let Some(members) = self.members.get() {
            return Ok(members);
        }
        let started = tokio::try_join!(ControlPlane::start(), ControlPlane::start())?;
        Ok(self.members.get_or_init(|| started.into()))
    }

    /// A manager for this control plane, to install a controller in.
    pub fn manager(&self, namespace: &str) -> Manager {
        Manager::new(INSTALLATION)
            .config(self.plane.config())
            .namespace(namespace)
    }

    /// Runs a manager until the demo ends, and shows each of its runs that changes something.
    pub async fn start(&self, manager: Manager) -> Result<Handle, BoxError> {
        let any_port = (Ipv4Addr::LOCALHOST, 0).into();
        let running = manager
            .on_run(narrator::run)
            .inspect(any_port)
            .start()
            .await?;
        let handle = Handle::clone(&running);
        self.managers.borrow_mut().push(running);
        try_wait_until_at_rest(&handle, STEP_DEADLINE).await?;
        Ok(handle)
    }

    /// Makes a change, and waits until `observe` is content while every manager is at rest.
    ///
    /// `observe` says whether the cluster is as it should be, and describes what it found there.
    pub async fn step(
        &self,
        title: &str,
        change: impl AsyncFnOnce(),
        observe: impl AsyncFn() -> (bool, String),
    ) -> Result<(), BoxError> {
        let observe_at_rest = async || match self.rest().await {
            Ok(()) => observe().await,
            Err(error) => (false, error.to_string()),
        };
        self.restless_step(title, change, observe_at_rest).await
    }

    /// A step during which some key goes on failing, so that there is no rest to wait for.
    pub async fn restless_step(
        &self,
        title: &str,
        change: impl AsyncFnOnce(),
        observe: impl AsyncFn() -> (bool, String),
    ) -> Result<(), BoxError> {
        self.steps.set(self.steps() + 1);
        narrator::step(self.steps(), title);
        let outcome = converge(STEP_DEADLINE, change, observe).await;
        let failed = |problem| {
            format!(
                "step {} ({title}) did not converge: {problem}",
                self.steps()
            )
        };
        narrator::converged(&outcome.map_err(failed)?);
        Ok(())
    }

    fn handles(&self) -> Vec<Handle> {
        self.managers
            .borrow()
            .iter()
            .map(|running| Handle::clone(running))
            .collect()
    }

    async fn rest(&self) -> fleetwatch_testenv::Result<()> {
        for manager in &self.handles() {
            // Well within the step's deadline, so that a failure can say what is not at rest.
            try_wait_until_at_rest(manager, STEP_DEADLINE / 4).await?;
        }
        Ok(())
    }

    pub fn steps(&self) -> usize {
        self.steps.get()
    }

    /// Adds a command for the user to try at the end.
    pub fn suggest(&self, command: impl Into<String>) {
        self.suggestions.borrow_mut().push(command.into());
    }

    pub async fn invite(&self) {
        // If the download fails, the user's own kubectl will do.
        let kubectl = self.plane.kubectl().await.ok();
        narrator::chapter(
            "Your turn",
            "The cluster and the controllers are still running. In another terminal:\n",
        );
        narrator::command(&format!(
            "export KUBECONFIG=\"{}\"",
            self.plane.kubeconfig_path().display()
        ));
        if let Some(folder) = kubectl.as_deref().and_then(Path::parent) {
            narrator::command(&format!("export PATH=\"{}:$PATH\"", folder.display()));
        }
        self.suggestions
            .borrow()
            .iter()
            .for_each(|command| narrator::command(command));
        narrator::paragraph(
            "In a browser, each inspector shows why its controllers ran and what would wake them:\n",
        );
        for manager in self.handles() {
            let names: Vec<_> = manager
                .controllers()
                .await
                .into_iter()
                .map(|it| it.name)
                .collect();
            if let Some(address) = manager.inspect_address().filter(|_| !names.is_empty()) {
                narrator::command(&format!("http://{address}/  {}", names.join(", ")));
            }
        }
        narrator::paragraph("Repairs appear below. Ctrl-C stops everything and cleans up.\n");
    }
}

/// Returns the observation that ended the wait, or else the last one.
async fn converge(
    deadline: Duration,
    change: impl AsyncFnOnce(),
    observe: impl AsyncFn() -> (bool, String),
) -> Result<String, String> {
    let mut last = "the cluster has not answered".to_owned();
    let attempts = async {
        change().await;
        loop {
            match observe().await {
                (true, observation) => return observation,
                (false, observation) => last = observation,
            }
            sleep(PAUSE_BETWEEN_LOOKS).await;
        }
    };
    // The control plane's helpers panic when the server refuses.
    match timeout(deadline, AssertUnwindSafe(attempts).catch_unwind()).await {
        Ok(Ok(observation)) => Ok(observation),
        Ok(Err(panic)) => Err(panic
            .downcast_ref::<String>()
            .cloned()
            .unwrap_or_else(|| "it panicked".into())),
        Err(_) => Err(format!("after {deadline:?}, {last}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_step_that_never_converges_fails_with_its_last_observation() {
        let outcome = converge(
            Duration::from_millis(1),
            async || {},
            async || (false, "it is blue".into()),
        );
        assert_eq!(outcome.await, Err("after 1ms, it is blue".into()));
    }

    #[tokio::test]
    async fn a_refused_change_fails_the_step() {
        let change = async || std::panic::resume_unwind(Box::new("403 Forbidden".to_owned()));
        let outcome = converge(STEP_DEADLINE, change, async || (true, String::new()));
        assert_eq!(outcome.await, Err("403 Forbidden".into()));
    }
}
