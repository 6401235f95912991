//! The manager: what it is told to run, and how it starts and stops.

mod checks;
mod guard;
mod handle;
mod running;
mod start;
mod task;
mod validate;
mod watchdog;
mod webhooks;

use std::{net::SocketAddr, path::PathBuf, pin::pin, sync::Arc};

use bytes::Bytes;
use http::{Request, Response, Uri};
use kube::client::Body;
use tower::Service;

use self::task::Task;
pub use self::{
    guard::ControllerGuard,
    handle::Handle,
    running::{Running, termination_signal},
};
use crate::{
    BoxError, Connection, Controller, Replicas, Result, RunRecord, Tuning,
    client::{ApiService, Routing},
    context::runtime::RunObserver,
    controller::spec::ControllerSpec,
    providers::{AnyProvider, Provider},
    rbac::Recorder,
    webhook::{Conversion, Serving, Webhook, Webhooks},
};

/// Runs controllers and tasks on shared connections and caches.
///
/// Unless told otherwise it connects as kubectl would, or as the pod's service account.
///
/// ```no_run
/// # use fleetwatch::prelude::*;
/// # async fn reconcile(_: Context) -> Result<()> { Ok(()) }
/// # async fn example() -> Result<()> {
/// let manager = Manager::new("shop").listen(([0, 0, 0, 0], 8080).into());
/// manager.add(Controller::per_cluster("census", reconcile)).run().await
/// # }
/// ```
#[must_use = "a manager does nothing unless it is run"]
pub struct Manager {
    name: String,
    connection: Option<Connection>,
    routing: Option<Routing>,
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) watch_namespaces: Option<Vec<String>>,
    tuning: Tuning,
    listen: Option<SocketAddr>,
    inspect: Option<SocketAddr>,
    specs: Vec<ControllerSpec>,
    pub(crate) providers: Vec<AnyProvider>,
    on_members: bool,
    pub(crate) replicas: Option<Replicas>,
    tasks: Vec<Task>,
    observers: Vec<RunObserver>,
    recorder: Option<Recorder>,
    webhooks: Webhooks,
}

impl Manager {
    /// `name` is a DNS label that names this installation. It is part of the labels by which sets are
    /// pruned, so it must stay the same across releases, and differ between installations that
    /// reconcile the same objects.
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        Self {
            webhooks: Webhooks::new(&name),
            name,
            connection: None,
            routing: None,
            kubeconfig: None,
            context: None,
            namespace: None,
            watch_namespaces: None,
            tuning: Tuning::default(),
            listen: None,
            inspect: None,
            specs: Vec::new(),
            providers: Vec::new(),
            on_members: false,
            replicas: None,
            tasks: Vec::new(),
            observers: Vec::new(),
            recorder: None,
        }
    }

    /// The name that it was made with.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where `manifests` deploys it, unless it is given a namespace. Each `installation` has its own, since deleting one's
    /// manifests deletes that.
    pub(crate) fn deployed_namespace(&self, installation: Option<&str>) -> String {
        let usual = || format!("{}-system", installation.unwrap_or(&self.name));
        self.namespace.clone().unwrap_or_else(usual)
    }

    /// Adds a controller.
    #[expect(
        clippy::should_implement_trait,
        reason = "this is no arithmetic, and controller-runtime's word"
    )]
    pub fn add<Per>(self, controller: Controller<Per>) -> Self {
        self.add_with_state(controller, ())
    }

    /// Adds a controller whose reconciler takes a `Context<S>`, and the state that it finds there.
    pub fn add_with_state<Per, S: Send + Sync + 'static>(
        mut self,
        controller: Controller<Per, S>,
        state: S,
    ) -> Self {
        self.specs.push(controller.into_spec(state));
        self
    }

    /// Adds a task that runs beside the controllers, such as an HTTP server, on every replica. If it fails,
    /// the manager shuts down. It should return soon after [`Handle::stopping`] completes.
    pub fn task<Fut, E>(
        mut self,
        name: &str,
        task: impl FnOnce(Handle) -> Fut + Send + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.tasks.push(task::named(name, task));
        self
    }

    /// Adds a task that runs only while this replica leads. It starts anew with each term, once the home
    /// cluster's caches have caught up, and is dropped when the term ends. Otherwise it is like
    /// [`task`](Self::task), and without [`replicas`](Self::replicas) it is the same.
    pub fn leader_task<Fut, E>(
        self,
        name: &str,
        task: impl FnMut(Handle) -> Fut + Send + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        self.task(name, |handle| task::in_each_term(handle, task))
    }

    /// Adds a validator or a mutator. Every replica serves it, and the leader registers it.
    pub fn webhook(mut self, webhook: Webhook) -> Self {
        self.webhooks.add(webhook);
        self
    }

    /// Adds the conversion webhook of a custom resource.
    pub fn conversion<Hub>(mut self, conversion: Conversion<Hub>) -> Self {
        self.webhooks.add_conversion(&conversion);
        self
    }

    /// Adjusts where the webhooks are served, and with which certificates.
    pub fn serve_webhooks(mut self, adjust: impl FnOnce(Serving) -> Serving) -> Self {
        self.webhooks.serving = adjust(self.webhooks.serving);
        self
    }

    /// The webhooks that have been added, and what has to be installed for them.
    pub fn webhooks(&self) -> &Webhooks {
        &self.webhooks
    }

    /// Shares the work with the other processes of this manager. Without it, only one may run at a time.
    pub fn replicas(self, replicas: Replicas) -> Self {
        Self {
            replicas: Some(replicas),
            ..self
        }
    }

    /// Adds the clusters that a provider lists to the fleet.
    pub fn members(mut self, provider: impl Provider) -> Self {
        self.providers.push(AnyProvider::new(None, provider));
        self
    }

    /// Adds a further provider, whose members are named `<prefix>#<name>` so that no two can clash.
    pub fn members_as(mut self, prefix: &str, provider: impl Provider) -> Self {
        self.providers
            .push(AnyProvider::new(Some(prefix.into()), provider));
        self
    }

    /// Runs each controller that does not choose for itself in every member, in place of the home cluster.
    pub fn run_on_members(self) -> Self {
        Self {
            on_members: true,
            ..self
        }
    }

    /// Connects with this configuration, and reads no kubeconfig.
    pub fn config(self, config: kube::Config) -> Self {
        self.connection(Connection::trusted(config))
    }

    /// Reaches the home cluster through this connection, such as one [to a service](Connection::service), and reads
    /// no kubeconfig.
    pub fn connection(self, connection: Connection) -> Self {
        Self {
            connection: Some(connection),
            ..self
        }
    }

    /// Asks `route` about the address of each cluster, the home cluster and members alike. If it returns a
    /// service, that takes the requests as in [`Connection::service`], but with the connection's credentials.
    pub fn transport<S, B>(self, route: impl Fn(&Uri) -> Option<S> + Send + Sync + 'static) -> Self
    where
        S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + Sync
            + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let routing: Routing = Arc::new(move |address| route(address).map(ApiService::new));
        Self {
            routing: Some(routing),
            ..self
        }
    }

    /// Reads this kubeconfig file, in place of those that `KUBECONFIG` lists.
    pub fn kubeconfig(self, file: impl Into<PathBuf>) -> Self {
        Self {
            kubeconfig: Some(file.into()),
            ..self
        }
    }

    /// Uses this context of the kubeconfig, in place of the current one.
    pub fn context(self, context: impl Into<String>) -> Self {
        Self {
            context: Some(context.into()),
            ..self
        }
    }

    /// The manager's own namespace: the default for objects whose key has none. It limits no read.
    /// The default is the namespace of the pod or of the kubeconfig's context.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self {
            namespace: Some(namespace.into()),
            ..self
        }
    }

    /// Confines the manager to these namespaces, in every cluster. A controller, a read or a set that names no
    /// namespace then covers just these, with a watch for each, and needs no right outside them. Kinds without
    /// namespaces, and reads that name one, are as before.
    pub fn watch_namespaces(self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            watch_namespaces: Some(namespaces.into_iter().map(Into::into).collect()),
            ..self
        }
    }

    /// Adjusts deadlines and limits.
    pub fn tune(self, adjust: impl FnOnce(Tuning) -> Tuning) -> Self {
        Self {
            tuning: adjust(self.tuning),
            ..self
        }
    }

    /// Serves `/healthz`, `/readyz` and `/metrics` on this address.
    pub fn listen(self, address: SocketAddr) -> Self {
        Self {
            listen: Some(address),
            ..self
        }
    }

    /// Serves the inspector on this address: a read-only page and JSON API that show what is watched, and
    /// why each key ran. It asks for no credentials, so give it a loopback address. Only with it does the
    /// manager keep a history of runs, of at most [`Tuning::inspector_history`].
    #[cfg(feature = "inspector")]
    pub fn inspect(self, address: SocketAddr) -> Self {
        Self {
            inspect: Some(address),
            ..self
        }
    }

    /// Calls `observer` after every run. It holds up that controller, so it must be quick.
    pub fn on_run(mut self, observer: impl Fn(&RunRecord) + Send + Sync + 'static) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Notes the rights that its controllers need, for a test of the operator's RBAC file. Unless the manager is given
    /// a [`namespace`](Self::namespace), its own is then `NAME-system`, so that it is not taken for a test's.
    pub fn record_rights(self, recorder: &Recorder) -> Self {
        Self {
            recorder: Some(recorder.clone()),
            ..self
        }
    }

    /// Starts, runs until SIGTERM or Ctrl-C, and shuts down gracefully.
    /// It fails as [`start`](Self::start) does, or with the error of a task.
    pub async fn run(self) -> Result<()> {
        let mut signal = pin!(termination_signal()?);
        tokio::select! {
            started = self.start() => started?.run_until(signal).await,
            () = &mut signal => Ok(()),
        }
    }
}
