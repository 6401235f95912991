//! Connecting, and wiring the parts together.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tokio::{task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{Handle, Manager, Running, handle, watchdog::Watchdog};
use crate::{
    Cause, ClusterName, Error, Fleet, Result,
    cache::SharedCacheState,
    client::{Client, ConfigSource, Environment},
    context::runtime::Runtime,
    controller::registry::Controllers,
    fleet::Connector,
    informer::ListLimits,
    lease::{Coordinator, CoordinatorConfig, HeldLeases, Term},
    object::{Compressors, RecordPools},
    observe::{Endpoint, metrics},
    server::Server,
    util::{memory_limit::memory_limit, tasks::Tasks},
    webhook::Surroundings,
};

const BUDGET_WITHOUT_LIMIT: usize = 2 << 30;

impl Manager {
    /// Starts everything in the background. It fails if a setting is wrong, or if the home cluster
    /// cannot be reached, rejects the credentials, or denies a right that replicas need. It waits neither for
    /// a cache nor for leadership.
    pub async fn start(self) -> Result<Running> {
        self.start_boxed().await
    }

    /// Otherwise all that it awaits would be compiled again in each crate that starts a manager.
    #[inline(never)]
    fn start_boxed(self) -> BoxFuture<'static, Result<Running>> {
        Box::pin(self.start_parts())
    }

    async fn start_parts(mut self) -> Result<Running> {
        for spec in &mut self.specs {
            spec.on_members = spec.on_members.or(Some(self.on_members));
        }
        let leases = Arc::new(HeldLeases::new(&self.name, self.replicas.as_ref()));
        self.validate(leases.is_sharded())?;
        let recording = self.recorder.take().map(|recorder| {
            let own = self.deployed_namespace(None);
            (recorder, self.namespace.insert(own).clone())
        });
        let mut env = Environment::new(&self.tuning, self.routing, self.inspect.is_some());
        env.recording = recording;
        env.confined_to = self.watch_namespaces.map(|mut namespaces| {
            namespaces.sort_by_cached_key(|name| format!("{name}/"));
            namespaces.dedup();
            namespaces.into_iter().map(Arc::from).collect()
        });
        let env = Arc::new(env);
        let source = match self.connection {
            Some(connection) => connection.into_source(&ClusterName::home(), &env).await?,
            None => ConfigSource::Found {
                file: self.kubeconfig,
                context: self.context,
            },
        };
        let around = Surroundings {
            is_in_pod: source.is_of_pod(),
            is_inspected: self.inspect.is_some(),
            confined_to: env
                .confined_to
                .iter()
                .flat_map(|all| all.iter())
                .map(ToString::to_string)
                .collect(),
        };
        let tuning = Arc::new(self.tuning);
        let client = Client::new(
            ClusterName::home(),
            source,
            &self.name,
            tuning.clone(),
            env.clone(),
        )
        .await?;
        check_reachable(&client).await?;
        let server = self.listen.map(Server::bind).transpose()?;
        let inspector_server = self.inspect.map(Server::bind).transpose()?;

        let tasks = Tasks::new();
        let unless_started = tasks.stop_on_drop();
        let control = if env.may_use_threads() && (server.is_some() || self.replicas.is_some()) {
            let thread = tasks.child_on_thread("fleetwatch-control");
            thread
                .map_err(|error| Error::caused_by(Cause::Config, "cannot start a thread", error))?
        } else {
            tasks.child()
        };
        let controllers = Controllers::default();
        let (watchdog, stalled) =
            Watchdog::start(controllers.clone(), tuning.stall_timeout, &tasks, &control);
        let pools = RecordPools::new(
            tuning
                .decoded_budget
                .unwrap_or_else(|| memory_limit().map_or(BUDGET_WITHOUT_LIMIT, |limit| limit / 4)),
        );
        let shared = Arc::new(SharedCacheState {
            compressors: Compressors::default(),
            pools: pools.clone(),
            list_limits: ListLimits::new(&tuning),
        });
        let namespace = self.namespace.unwrap_or_else(|| client.default_namespace());
        let connector = Connector {
            program: self.name.clone(),
            tuning,
            env: env.clone(),
            shared,
            tasks: tasks.clone(),
        };
        let home = connector.cluster(client, Term::Unlimited);
        let fleet = Fleet::new(connector, self.providers.len());
        let (mut coordinator, (listing, _share)) = (None, fleet.follow_leases(&leases));
        if let Some(replicas) = &self.replicas {
            let (program, home, leases) = (&self.name, home.client(), leases.clone());
            let config = CoordinatorConfig {
                replicas,
                program,
                namespace: &namespace,
                home,
                leases,
                listing,
                pools,
                stalled,
            };
            coordinator = Some(Coordinator::start(config, &control).await?);
        }
        let runtime = Arc::new(Runtime::new(
            self.name,
            namespace,
            home,
            fleet,
            leases,
            self.observers,
        ));
        runtime.converted.get_or_init(|| {
            self.webhooks
                .conversions()
                .iter()
                .map(|it| it.kind().clone())
                .collect()
        });
        let inspect_address = inspector_server.as_ref().map(Server::address);
        // Before the controllers start, so that it sees their first runs.
        #[cfg(feature = "inspector")]
        if let Some(server) = inspector_server {
            use crate::observe::inspector::{History, Inspector};
            let history = History::begin(&runtime, &controllers);
            let decisions = (!self.webhooks.is_empty()).then(|| self.webhooks.decisions.clone());
            let inspector =
                Inspector::new(runtime.clone(), controllers.clone(), history, decisions);
            tasks.spawn(inspector.serve(server));
        }
        for spec in self.specs {
            controllers.start(spec, &runtime, &tasks)?;
        }
        let blocked_for = {
            let watchdog = watchdog.clone();
            move || watchdog.blocked_for()
        };
        let registry = metrics::registry(&runtime, &controllers, blocked_for);
        let webhooks = self.webhooks.open(&runtime, &registry, around)?;
        let handle = Handle(Arc::new(handle::Started {
            registry,
            webhooks: webhooks.as_ref().map(|parts| parts.served.clone()),
            holds: Default::default(),
            controllers,
            tasks: tasks.clone(),
            on_members: self.on_members,
            watchdog,
            runtime: runtime.clone(),
            stopping: CancellationToken::new(),
            address: server.as_ref().map(Server::address),
            inspect_address,
        }));
        for (position, provider) in self.providers.into_iter().enumerate() {
            tasks.spawn(provider.keep_running(runtime.clone(), position));
        }
        tasks.spawn(sweep(runtime));
        tasks.spawn(env.log.clone().keep_summarising());
        let mut user_tasks: JoinSet<_> = self
            .tasks
            .into_iter()
            .map(|task| handle.unready_until_begun(task(handle.clone())))
            .collect();
        if let Some(parts) = webhooks {
            handle.start_webhooks(parts, &mut user_tasks)?;
        }
        unless_started.disarm();
        if let Some(server) = server {
            let (registry, handle) = (handle.metrics().clone(), handle.clone());
            let endpoint = Endpoint::new(registry, move |probe| handle.checks(probe));
            control.spawn(endpoint.serve(server));
        }
        Ok(Running {
            handle,
            tasks,
            user_tasks,
            coordinator,
            _share,
        })
    }
}

/// A server that is busy, or that hides its version, is there all the same.
async fn check_reachable(client: &Client) -> Result<()> {
    match client.get_path("/version", "application/json").await {
        Err(error) if matches!(error.cause(), Cause::Unreachable | Cause::Unauthorized) => {
            Err(error)
        }
        _ => Ok(()),
    }
}

/// Stops idle informers, and frees what only departed objects were using (G8).
async fn sweep(runtime: Arc<Runtime>) {
    let period =
        (runtime.tuning.idle_grace / 4).clamp(Duration::from_millis(10), Duration::from_secs(15));
    loop {
        tokio::time::sleep(period).await;
        for cluster in runtime.clusters() {
            cluster.cache().tick(Instant::now());
            cluster.client().forget_old_failures();
        }
        runtime.events.forget_closed_series();
        runtime.env.names.drop_unused();
        let shared = &runtime.fleet.connector().shared;
        shared.pools.sweep(Instant::now());
        shared.compressors.drop_unused();
    }
}
