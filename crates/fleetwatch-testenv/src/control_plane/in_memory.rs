//! Starting a control plane in memory.

use std::sync::Arc;

use fleetwatch_fake::ApiServer;
use k8s_openapi::jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;

use super::{Backend, ControlPlane, ControlPlaneBuilder};
use crate::{
    Error, Result,
    endpoint::{Address, Endpoint},
    error::{Context, or_fail},
    memory::{cluster::MemoryCluster, loopback, world::World},
    pki::{self, Pki},
    rest::Rest,
};

const STARTING: &str = "start an in-memory cluster";
/// Those of kube-controller-manager's that the in-memory server has.
pub(super) const CONTROLLERS: [&str; 2] = ["garbagecollector", "namespace"];

/// Stops the cluster when it is dropped, even if a client still has a watch open.
pub(super) struct Running {
    cluster: Arc<MemoryCluster>,
    _listener: Option<AbortOnDropHandle<()>>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.cluster.stop();
        // A controller retries these in silence, so a test that fails may not say why.
        for refusal in self.cluster.server.refusals() {
            eprintln!("the in-memory cluster refused a request: {refusal}");
        }
    }
}

/// In memory.
impl ControlPlane {
    /// Starts a cluster in this process, which downloads nothing and opens no socket. It collects garbage and
    /// deletes namespaces. Hand managers to [`connect`](Self::connect).
    ///
    /// In a `#[tokio::test]` it pauses Tokio's clock, which then jumps to the next timer whenever all tasks wait.
    /// The clusters of one test share that clock and one seed, and a manager that is connected to one can reach
    /// the others by their [`config`](Self::config) or [`kubeconfig`](Self::kubeconfig).
    ///
    /// # Panics
    ///
    /// If `FLEETWATCH_SEED` is set to something other than a number.
    pub async fn in_memory() -> Self {
        or_fail(
            Self::builder()
                .in_memory()
                .controller_manager(CONTROLLERS)
                .start()
                .await,
        )
    }
}

impl ControlPlaneBuilder {
    /// Runs the cluster [in memory](ControlPlane::in_memory). Its controller manager has `garbagecollector` and
    /// `namespace`, and either turns on both. It refuses options that need a real process.
    pub fn in_memory(mut self) -> Self {
        self.in_memory = true;
        self
    }

    /// The seed of the test's first in-memory cluster, in place of `FLEETWATCH_SEED` or a random one.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Serves an in-memory cluster on a loopback port and by the real clock, so that other processes can use it.
    pub fn on_loopback(mut self) -> Self {
        self.on_loopback = true;
        self
    }

    pub(super) async fn start_in_memory(self) -> Result<ControlPlane> {
        self.check_in_memory()?;
        let server = ApiServer::builder().garbage_collector(!self.controllers.is_empty());
        let (cluster, address, token, listener);
        if self.on_loopback {
            token = pki::random_token()?;
            let server = server
                .seed(self.seed.unwrap_or_else(|| fastrand::u64(..)))
                .start_time(Timestamp::now());
            cluster = MemoryCluster::new(server.admin_token(token.clone()).build(), None);
            let pki = Arc::new(Pki::generate().context("generate certificates")?);
            let (socket, serving) = loopback::serve(cluster.clone(), &pki)?;
            (address, listener) = (Address::Loopback(socket, pki), Some(serving));
        } else {
            let world = World::join(self.seed).await?;
            token = "admin".to_owned();
            let server = server.seed(world.random().u64(..)).start_time(world.now());
            let latency = world.is_virtual().then(|| world.random());
            cluster = MemoryCluster::new(server.admin_token(token.clone()).build(), latency);
            (address, listener) = (Address::Memory(world.host(cluster.clone())), None);
        }
        Ok(ControlPlane {
            rest: Rest::new(Endpoint {
                address,
                master_token: token.clone(),
                token,
            })?,
            options: self,
            backend: Backend::Memory {
                _running: Arc::new(Running {
                    cluster: cluster.clone(),
                    _listener: listener,
                }),
                cluster,
            },
        })
    }

    fn check_in_memory(&self) -> Result<()> {
        check_controllers(&self.controllers)?;
        let needs_process = [
            ("audit_log", self.audit_log),
            ("api_server_flag", !self.api_server_flags.is_empty()),
            (
                "controller_manager_flag",
                !self.controller_manager_flags.is_empty(),
            ),
            ("saved_data", self.saved_data.is_some()),
        ];
        match needs_process.iter().find(|(_, is_set)| *is_set) {
            Some((option, _)) => Err(Error::failed(
                STARTING,
                format!("`{option}` needs a real control plane"),
            )),
            None => Ok(()),
        }
    }
}

fn check_controllers(controllers: &[String]) -> Result<()> {
    match controllers
        .iter()
        .find(|name| !CONTROLLERS.contains(&name.as_str()))
    {
        Some(name) => {
            let cause =
                format!("it has no controller {name:?}; use `kubelet()`, or a real control plane");
            Err(Error::failed(STARTING, cause))
        }
        None => Ok(()),
    }
}
