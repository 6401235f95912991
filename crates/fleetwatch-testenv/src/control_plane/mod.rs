//! A running control plane: how to get one, and how to reach it.

mod administrator;
mod etcd;
mod in_memory;
mod servers;
mod webhooks;

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use fleetwatch::Manager;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::sync::OnceCell;

pub use self::etcd::Snapshot;
use crate::{
    Error, FaultProxy, Result,
    binaries::{self, Program},
    endpoint::{Address, Endpoint},
    error::{Context, or_fail},
    memory::cluster::MemoryCluster,
    pki::{self, Pki},
    port::Port,
    rest::Rest,
    sandbox::Sandbox,
};

const KUBECONFIG: &str = "kubeconfig";
const AUDIT_LOG: &str = "audit.log";
const PORT_RACE_ATTEMPTS: u32 = 5;

/// An etcd and a kube-apiserver on loopback, and optionally a controller manager and a scheduler. Or the same
/// [in memory](Self::in_memory).
///
/// RBAC is on, also for the administrator whose credentials it hands out. That user is bound to `cluster-admin`
/// and is not in `system:masters`, so it meets authorization and priority and fairness as a deployed controller does.
///
/// Pods need no service account and may be privileged. Nothing runs them, though: see [`kubelet`](Self::kubelet).
/// Without a controller manager nothing collects garbage or finishes deleting a namespace.
///
/// Dropping it kills the processes and removes their folder. So does the end of this process, by any means.
///
/// ```no_run
/// # use fleetwatch_testenv::ControlPlane;
/// # async fn example() -> fleetwatch_testenv::Result<()> {
/// let cp = ControlPlane::builder().controller_manager(["garbagecollector"]).start().await?;
/// let manager = cp.connect(fleetwatch::Manager::new("test")).namespace(cp.namespace("test").await);
/// # Ok(())
/// # }
/// ```
pub struct ControlPlane {
    pub(crate) rest: Rest,
    options: ControlPlaneBuilder,
    backend: Backend,
}

#[derive(Clone)]
enum Backend {
    Processes(Arc<Processes>),
    Memory {
        cluster: Arc<MemoryCluster>,
        _running: Arc<in_memory::Running>,
    },
}

struct Processes {
    sandbox: Sandbox,
    pki: Arc<Pki>,
    api_server_port: Port,
}

/// The options of a [`ControlPlane`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ControlPlaneBuilder {
    controllers: Vec<String>,
    audit_log: bool,
    system_masters: bool,
    api_server_flags: Vec<String>,
    controller_manager_flags: Vec<String>,
    saved_data: Option<PathBuf>,
    in_memory: bool,
    on_loopback: bool,
    seed: Option<u64>,
}

impl ControlPlaneBuilder {
    /// Also runs kube-controller-manager with these controllers, such as `daemonset` or `garbagecollector`.
    pub fn controller_manager(
        mut self,
        controllers: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.controllers
            .extend(controllers.into_iter().map(Into::into));
        self
    }

    /// Records every request, for [`ControlPlane::audit_events`].
    pub fn audit_log(mut self) -> Self {
        self.audit_log = true;
        self
    }

    /// Puts the administrator in `system:masters`, which the server neither authorizes nor throttles.
    pub fn system_masters(mut self) -> Self {
        self.system_masters = true;
        self
    }

    /// Adds a kube-apiserver flag, as `--name=value`, after the default ones.
    pub fn api_server_flag(mut self, flag: impl Into<String>) -> Self {
        self.api_server_flags.push(flag.into());
        self
    }

    /// Adds a kube-controller-manager flag, as `--name=value`, after the default ones.
    pub fn controller_manager_flag(mut self, flag: impl Into<String>) -> Self {
        self.controller_manager_flags.push(flag.into());
        self
    }

    /// Starts from a copy of what [`ControlPlane::save_data`] left in `folder`, which is not changed.
    pub fn saved_data(mut self, folder: impl Into<PathBuf>) -> Self {
        self.saved_data = Some(folder.into());
        self
    }

    /// Starts the processes, downloading them if need be, and waits until they are ready.
    pub async fn start(self) -> Result<ControlPlane> {
        if self.in_memory {
            return self.start_in_memory().await;
        }
        for _ in 1..PORT_RACE_ATTEMPTS {
            match self.clone().start_once().await {
                Err(Error::Start { log_tail, .. })
                    if log_tail.contains("address already in use") => {}
                result => return result,
            }
        }
        self.start_once().await
    }

    async fn start_once(self) -> Result<ControlPlane> {
        let (etcd, api_server) = tokio::join!(
            binaries::locate(Program::Etcd),
            binaries::locate(Program::ApiServer)
        );
        etcd.and(api_server)?;

        let api_server_port = Port::reserve()?;
        let pki = Arc::new(Pki::generate().context("generate certificates")?);
        let endpoint = Endpoint {
            address: Address::Loopback(api_server_port.address(), pki.clone()),
            token: pki::random_token()?,
            master_token: pki::random_token()?,
        };
        let plane = ControlPlane {
            rest: Rest::new(endpoint)?,
            options: self,
            backend: Backend::Processes(Arc::new(Processes {
                sandbox: Sandbox::new()?,
                pki,
                api_server_port,
            })),
        };
        plane.write_configuration()?;
        plane.copy_saved_data()?;
        plane.start_etcd().await?;
        plane.start_api_server().await?;
        plane.bind_administrator().await?;
        if !plane.options.controllers.is_empty() {
            plane
                .start_controller_manager(&plane.options.controllers)
                .await?;
        }
        Ok(plane)
    }
}

impl ControlPlane {
    /// Starts a control plane with the default options.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Chooses options for a new control plane.
    pub fn builder() -> ControlPlaneBuilder {
        ControlPlaneBuilder::default()
    }

    /// The one control plane that all tests of this process share, whichever runtime they run on.
    ///
    /// Keep to a [`namespace`](Self::namespace) of your own, and do not stop or restore it.
    ///
    /// # Panics
    ///
    /// If it cannot be started.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Result<ControlPlane>> = OnceCell::const_new();
        SHARED
            .get_or_init(Self::start)
            .await
            .as_ref()
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// The same control plane, with its helpers and clients going through `proxy`.
    pub(crate) fn behind(&self, proxy: &FaultProxy) -> Result<Self> {
        Ok(Self {
            rest: Rest::new(proxy.endpoint.clone())?,
            options: self.options.clone(),
            backend: self.backend.clone(),
        })
    }

    fn processes(&self) -> Result<&Processes> {
        match &self.backend {
            Backend::Processes(processes) => Ok(processes),
            Backend::Memory { .. } => Err(Error::failed(
                "do that in memory",
                "it needs the processes and files of a real control plane",
            )),
        }
    }

    fn memory(&self) -> Option<&MemoryCluster> {
        match &self.backend {
            Backend::Processes(_) => None,
            Backend::Memory { cluster, .. } => Some(cluster),
        }
    }

    /// Makes this the manager's home cluster, as the administrator. A later `Manager::config` can name another
    /// [identity](Self::identity). In memory, the manager also takes the test's seed and its virtual time.
    pub fn connect(&self, manager: Manager) -> Manager {
        self.rest
            .endpoint
            .admit(manager, Vec::new())
            .config(self.config())
    }

    /// The time of day in the cluster, which is virtual in memory.
    pub fn now(&self) -> Timestamp {
        self.rest.endpoint.now()
    }

    /// The API server's address, as `https://127.0.0.1:port`.
    pub fn url(&self) -> String {
        self.rest.endpoint.url()
    }

    /// The administrator's bearer token.
    pub fn token(&self) -> &str {
        &self.rest.endpoint.token
    }

    /// The administrator's client configuration.
    pub fn config(&self) -> kube::Config {
        self.rest.endpoint.config()
    }

    /// A new administrator's client, which lives on the calling runtime.
    pub fn client(&self) -> kube::Client {
        self.rest.endpoint.client()
    }

    /// The administrator's kubeconfig as YAML, with the authority and the token inline.
    pub fn kubeconfig(&self) -> String {
        self.rest.endpoint.kubeconfig()
    }

    /// A file that holds [`kubeconfig`](Self::kubeconfig).
    ///
    /// # Panics
    ///
    /// In memory.
    pub fn kubeconfig_path(&self) -> PathBuf {
        self.folder().join(KUBECONFIG)
    }

    /// The temporary folder with the configuration, the data and each program's log.
    ///
    /// # Panics
    ///
    /// In memory.
    pub fn folder(&self) -> &Path {
        or_fail(self.processes()).sandbox.folder()
    }

    /// The path of kubectl, which is downloaded on first use.
    pub async fn kubectl(&self) -> Result<PathBuf> {
        binaries::locate(Program::Kubectl).await
    }

    /// The `audit.k8s.io/v1` events so far, at the `Metadata` level and oldest first.
    ///
    /// An event is written just after its response, so wait for one that you expect. A watch has one for
    /// its start and one for its end. The API server's requests to itself are left out.
    ///
    /// # Panics
    ///
    /// Without [`ControlPlaneBuilder::audit_log`].
    pub fn audit_events(&self) -> Vec<Value> {
        assert!(
            self.options.audit_log,
            "the control plane was started without `audit_log()`"
        );
        let log = or_fail(fs::read(self.folder().join(AUDIT_LOG)).context("read the audit log"));
        // The last line may be half written.
        log.split(|&byte| byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect()
    }
}

impl fmt::Debug for ControlPlane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ControlPlane")
            .field("url", &self.url())
            .field(
                "folder",
                &self.processes().ok().map(|it| it.sandbox.folder()),
            )
            .finish()
    }
}
