//! Connecting, and wiring the parts together.

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use tokio::{task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{Handle, Manager, Running, handle, watchdog::Watchdog};
use crate::{
    Cause, ClusterName, Error, Fleet, Result,
    cache::Commons,
    client::{Client, ConfigSource},
    context::runtime::Installation,
    controller::registry::Controllers,
    fleet::Connector,
    informer::ListLimits,
    lease::{Coordinator, Seats, Setting, Term},
    object::{Packers, RecordPools},
    observe::{
        Endpoint,
        inspector::{History, Inspector},
        metrics,
    },
    util::{log_limit, tasks::Tasks},
};

impl Manager {
    /// Starts everything in the background. It fails if a setting is wrong, or if the home cluster
    /// cannot be reached, rejects the credentials, or denies a right that replicas need. It waits neither for
    /// a cache nor for leadership.
    pub async fn start(mut self) -> Result<Running> {
        self.plans.iter_mut().for_each(|plan| plan.on_members = plan.on_members.or(Some(self.on_members)));
        let seats = Arc::new(Seats::new(&self.name, self.replicas.as_ref()));
        self.validate(seats.is_sharded())?;
        let source = match self.connection {
            Some(connection) => connection.into_source(&ClusterName::home()).await?,
            None => ConfigSource::Found { file: self.kubeconfig, context: self.context },
        };
        self.tuning.rights = self.inspect.map(|_| Arc::default());
        let tuning = Arc::new(self.tuning);
        let client = Client::new(ClusterName::home(), source, &self.name, tuning.clone()).await?;
        check_reachable(&client).await?;
        let listener = bind(self.listen)?;
        let inspector_listener = bind(self.inspect)?;

        let tasks = Tasks::new();
        let unless_started = tasks.stop_on_drop();
        let control = if tuning.control_thread && (listener.is_some() || self.replicas.is_some()) {
            let thread = tasks.child_on_thread("fleetwatch-control");
            thread.map_err(|error| Error::caused_by(Cause::Config, "cannot start a thread", error))?
        } else {
            tasks.child()
        };
        let controllers = Controllers::default();
        let (watchdog, stalled) =
            Watchdog::start(controllers.clone(), tuning.stall_timeout, &tasks, &control);
        let pools = Arc::<RecordPools>::default();
        let commons = Arc::new(Commons {
            packers: Packers::default(),
            pools: pools.clone(),
            list_limits: ListLimits::new(&tuning),
        });
        let namespace = self.namespace.unwrap_or_else(|| client.default_namespace());
        let connector = Connector { program: self.name.clone(), tuning, commons, tasks: tasks.clone() };
        let home = connector.cluster(client, Term::Unlimited);
        let fleet = Fleet::new(connector, self.providers.len());
        let (mut coordinator, (listing, _share)) = (None, fleet.follow_seats(&seats));
        if let Some(replicas) = &self.replicas {
            let (program, home, seats) = (&self.name, home.client(), seats.clone());
            let setting =
                Setting { replicas, program, namespace: &namespace, home, seats, listing, pools, stalled };
            coordinator = Some(Coordinator::start(setting, &control).await?);
        }
        let installation =
            Arc::new(Installation::new(self.name, namespace, home, fleet, seats, self.observers));
        let inspected =
            inspector_listener.map(|listener| (listener, History::begin(&installation, &controllers)));
        for plan in self.plans {
            controllers.start(plan, &installation, &tasks)?;
        }
        unless_started.disarm();
        let blocked_for = {
            let watchdog = watchdog.clone();
            move || watchdog.blocked_for()
        };
        let handle = Handle(Arc::new(handle::Started {
            registry: metrics::registry(&installation, &controllers, blocked_for),
            holds: Default::default(),
            controllers,
            tasks: tasks.clone(),
            on_members: self.on_members,
            watchdog,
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
        tasks.spawn(log_limit::keep_summarising());
        let user_tasks: JoinSet<_> =
            self.tasks.into_iter().map(|task| handle.unready_until_begun(task(handle.clone()))).collect();
        if let Some(listener) = listener {
            let (registry, handle) = (handle.metrics().clone(), handle.clone());
            let endpoint = Endpoint::new(registry, move |probe| handle.checks(probe));
            control.spawn(endpoint.serve(listener, control.clone()));
        }
        Ok(Running { handle, tasks, user_tasks, coordinator, _share })
    }
}

/// A server that is busy, or that hides its version, is there all the same.
async fn check_reachable(client: &Client) -> Result<()> {
    match client.get_path("/version", "application/json").await {
        Err(error) if matches!(error.cause(), Cause::Unreachable | Cause::Unauthorized) => Err(error),
        _ => Ok(()),
    }
}

/// It belongs to no runtime yet, since another thread may serve it.
fn bind(address: Option<SocketAddr>) -> Result<Option<TcpListener>> {
    let Some(address) = address else { return Ok(None) };
    let listener =
        TcpListener::bind(address).and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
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
        let commons = &installation.fleet.connector().commons;
        commons.pools.sweep();
        commons.packers.drop_unused();
    }
}
