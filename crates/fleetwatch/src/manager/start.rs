//! Connecting, and wiring the parts together.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{net::TcpListener, task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{Handle, Manager, Running, handle};
use crate::{
    Cause, ClusterName, Error, Fleet, Result,
    cache::Commons,
    client::{Client, ConfigSource},
    controller::{ControllerHandle, Installation, Plan},
    fleet::Connector,
    flood,
    informer::ListLimits,
    lease::{Coordinator, Seats, Setting, Term},
    object::{Packers, forget_dropped_records},
    observe::{
        Endpoint,
        inspector::{History, Inspector},
        metrics,
    },
    tasks::Tasks,
};

impl Manager {
    /// Starts everything in the background. It fails if a setting is wrong, or if the home cluster
    /// cannot be reached, rejects the credentials, or denies a right that replicas need. It waits neither for
    /// a cache nor for leadership.
    pub async fn start(mut self) -> Result<Running> {
        self.plans.iter_mut().for_each(|plan| plan.on_members = plan.on_members.or(Some(self.on_members)));
        let seats = Arc::new(Seats::new(&self.name, self.replicas.as_ref()));
        self.validate(seats.is_sharded())?;
        // Each hub side comes first, so that it is there to take the first report.
        let plans: Vec<Plan> = self
            .plans
            .into_iter()
            .flat_map(|plan| plan.hub_sides(seats.is_sharded()).into_iter().chain([plan]))
            .collect();
        let source = match self.config {
            Some(config) => ConfigSource::Given(Box::new(config.into())),
            None => ConfigSource::Found { file: self.kubeconfig, context: self.context },
        };
        self.tuning.rights = self.inspect.map(|_| Arc::default());
        let client = Client::new(ClusterName::home(), source, &self.name, Arc::new(self.tuning)).await?;
        check_reachable(&client).await?;
        let listener = bind(self.listen).await?;
        let inspector_listener = bind(self.inspect).await?;

        let tasks = Tasks::default();
        let unless_started = tasks.stop_on_drop();
        let commons =
            Arc::new(Commons { packers: Packers::default(), list_limits: ListLimits::new(&client.tuning) });
        let namespace = self.namespace.unwrap_or_else(|| client.default_namespace());
        let (program, tuning) = (self.name.clone(), client.tuning.clone());
        let connector = Connector { program, tuning, commons, tasks: tasks.clone() };
        let home = connector.cluster(client, Term::Unlimited);
        let fleet = Fleet::new(connector, self.providers.len());
        let mut coordinator = None;
        if let Some(replicas) = &self.replicas {
            let listing = fleet.follow_seats(&seats);
            let (program, home, seats) = (&self.name, home.client(), seats.clone());
            let setting = Setting { replicas, program, namespace: &namespace, home, seats, listing };
            coordinator = Some(Coordinator::start(setting, &tasks).await?);
        }
        unless_started.disarm();
        let installation =
            Arc::new(Installation::new(self.name, namespace, home, fleet, seats, self.observers));
        let inspected = inspector_listener.map(|listener| (listener, History::begin(&installation)));
        let controllers: Vec<_> =
            plans.into_iter().map(|plan| ControllerHandle::start(plan, &installation, &tasks)).collect();
        let handle = Handle(Arc::new(handle::Started {
            registry: metrics::registry(&installation, &controllers),
            holds: Default::default(),
            controllers,
            installation: installation.clone(),
            stopping: CancellationToken::new(),
            address: listener.as_ref().and_then(|listener| listener.local_addr().ok()),
            inspect_address: inspected.as_ref().and_then(|(listener, _)| listener.local_addr().ok()),
        }));
        if let Some((listener, history)) = inspected {
            let inspector = Inspector::new(installation.clone(), handle.0.controllers.clone(), history);
            tasks.spawn(inspector.serve(listener, tasks.clone()));
        }
        for (position, provider) in self.providers.into_iter().enumerate() {
            tasks.spawn(provider.keep_running(installation.clone(), position));
        }
        tasks.spawn(keep_house(installation));
        tasks.spawn(flood::keep_summarising());
        let user_tasks: JoinSet<_> =
            self.tasks.into_iter().map(|task| handle.unready_until_begun(task(handle.clone()))).collect();
        if let Some(listener) = listener {
            let (registry, handle) = (handle.metrics().clone(), handle.clone());
            let endpoint = Endpoint::new(registry, move |probe| handle.clone().checks(probe).boxed());
            tasks.spawn(endpoint.serve(listener, tasks.clone()));
        }
        Ok(Running { handle, tasks, user_tasks, coordinator })
    }
}

/// A server that is busy, or that hides its version, is there all the same.
async fn check_reachable(client: &Client) -> Result<()> {
    match client.get_path("/version", "application/json").await {
        Err(error) if matches!(error.cause(), Cause::Unreachable | Cause::Unauthorized) => Err(error),
        _ => Ok(()),
    }
}

async fn bind(address: Option<SocketAddr>) -> Result<Option<TcpListener>> {
    let Some(address) = address else { return Ok(None) };
    let listener = TcpListener::bind(address).await;
    listener
        .map(Some)
        .map_err(|error| Error::caused_by(Cause::Config, &format!("cannot listen on {address}"), error))
}

/// Stops idle informers, and frees what only departed objects were using (G8).
async fn keep_house(installation: Arc<Installation>) {
    let period =
        (installation.tuning.idle_grace / 4).clamp(Duration::from_millis(10), Duration::from_secs(15));
    loop {
        tokio::time::sleep(period).await;
        for cluster in installation.clusters() {
            cluster.cache().tick(Instant::now());
            cluster.client().forget_old_failures();
        }
        installation.events.forget_closed_series();
        forget_dropped_records();
        installation.fleet.connector().commons.packers.drop_unused();
    }
}
