//! The handle on a running manager.

use std::{net::SocketAddr, sync::Arc};

use futures::future::join_all;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::watchdog::Watchdog;
use crate::{
    Cluster, Context, ControllerStatus, Fleet, FleetSync, ReadinessHold, RunRecord,
    context::{derived, runtime::Runtime},
    controller::{dispatcher::handle::ControllerHandle, registry::Controllers},
    lease::LeaseScope,
    observe::probes::Holds,
    util::tasks::Tasks,
};

/// Access to a running [`Manager`](crate::Manager), for tasks and tests. It is cheap to clone.
#[derive(Clone)]
pub struct Handle(pub(super) Arc<Started>);

pub(super) struct Started {
    pub runtime: Arc<Runtime>,
    pub controllers: Controllers,
    /// The parent of the controllers' tasks.
    pub tasks: Tasks,
    /// Whether a controller that does not choose runs in the members.
    pub on_members: bool,
    pub watchdog: Arc<Watchdog>,
    pub stopping: CancellationToken,
    pub registry: prometheus::Registry,
    pub holds: Holds,
    pub webhooks: Option<crate::webhook::Served>,
    pub address: Option<SocketAddr>,
    pub inspect_address: Option<SocketAddr>,
}

impl Handle {
    /// The home cluster.
    pub fn home(&self) -> &Cluster {
        &self.0.runtime.home
    }

    /// The members of the fleet. There are none unless the manager has a provider.
    pub fn fleet(&self) -> &Fleet {
        &self.0.runtime.fleet
    }

    /// The barrier over the initial fleet. It waits until each member of the providers' first lists has
    /// synced its caches or has failed with a cause, and says which. Those caches are the controllers' own
    /// objects and warm reads, and any other informer started by then. No member holds it up for longer
    /// than its attempt to connect and the sync timeout, after a shard has got its Lease. Controllers do not wait
    /// for it.
    pub async fn fleet_synced(&self) -> FleetSync {
        self.fleet().barrier(|| self.controllers()).await
    }

    /// Whether this replica holds the leader's Lease now. A manager without replicas always leads.
    pub fn is_leader(&self) -> bool {
        self.0
            .runtime
            .leases
            .term(&LeaseScope::Leader)
            .check()
            .is_ok()
    }

    /// The manager's own namespace.
    pub fn own_namespace(&self) -> &str {
        &self.0.runtime.namespace
    }

    /// A context on the home cluster for code that is no reconciler. `name` takes the place of a
    /// controller's name in field managers and Events.
    ///
    /// Nothing is woken by what it reads, but those informers run, and its writes are remembered, for
    /// as long as it exists. So make one for each request or round of work. With replicas, it can write only
    /// during the leader's term in which it was made.
    pub fn context(&self, name: &str) -> Context {
        Context::detached(&self.0.runtime, name)
    }

    /// The registry behind `/metrics`. It has the built-in metrics, and takes your own.
    pub fn metrics(&self) -> &prometheus::Registry {
        &self.0.registry
    }

    /// Keeps the process unready until the hold is dropped, as while a task loads what it serves from.
    /// `/readyz` shows it under `name`. If a task calls this before it first waits, no probe can pass earlier.
    pub fn hold_readiness(&self, name: &str) -> ReadinessHold {
        self.0.holds.add(name)
    }

    /// The address that probes and metrics are served on, if any.
    pub fn listen_address(&self) -> Option<SocketAddr> {
        self.0.address
    }

    /// The address that the inspector is served on, if any.
    pub fn inspect_address(&self) -> Option<SocketAddr> {
        self.0.inspect_address
    }

    /// Completes when a shutdown has begun. A task should then finish what it is doing and return.
    pub async fn stopping(&self) {
        self.0.stopping.cancelled().await;
    }

    /// The state of each controller that is still running.
    pub async fn controllers(&self) -> Vec<ControllerStatus> {
        join_all(
            self.0
                .controllers
                .all()
                .iter()
                .map(ControllerHandle::status),
        )
        .await
        .into_iter()
        .flatten()
        .collect()
    }

    /// Compares every cache with a fresh list from its server, and describes the first that differs.
    /// This is for tests: it costs a list for each informer.
    pub async fn find_stale_cache(&self) -> Option<String> {
        let clusters = self.0.runtime.clusters();
        join_all(
            clusters
                .iter()
                .map(|cluster| cluster.cache().first_difference()),
        )
        .await
        .into_iter()
        .flatten()
        .next()
        .or_else(|| {
            derived::find_outdated(&self.0.runtime)
                .map(|name| format!("{name} is being computed, or waits for a retry"))
        })
    }

    /// Runs every key once more, as after a restart, and returns the records of those runs. If one of
    /// them changes anything while all is at rest, it depends on something that it does not read.
    pub async fn rerun_all(&self) -> Vec<RunRecord> {
        derived::recompute_all(&self.0.runtime);
        let (sender, mut receiver) = mpsc::unbounded_channel();
        self.0
            .controllers
            .all()
            .iter()
            .for_each(|controller| controller.audit(sender.clone()));
        drop(sender);
        let mut records = Vec::new();
        while receiver.recv_many(&mut records, usize::MAX).await > 0 {}
        records
    }
}
