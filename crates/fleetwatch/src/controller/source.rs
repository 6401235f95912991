//! Sources: triggers that no read can discover.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};

use super::inbox::{ClusterId, Inbox, Message};
use crate::{
    BoxError, Cluster, Error, Key, ObjectName, Reason,
    context::runtime::Runtime,
    scheduler::wake::Wake,
    util::{log_limit::log_limited, tasks::keep_running},
};

/// Something outside the caches that wakes keys, such as a message queue or a timer.
///
/// It is run once for each cluster that the controller runs in, and dropped when that cluster leaves.
/// If it fails or panics it is run again, with backoff. An async function of [`Triggers`] is a source.
///
/// ```no_run
/// use fleetwatch::{Triggers, prelude::*};
///
/// async fn hourly(triggers: Triggers) -> Result<(), BoxError> {
///     loop {
///         tokio::time::sleep(std::time::Duration::from_secs(3600)).await;
///         triggers.wake_all();
///     }
/// }
///
/// # async fn reconcile(_: Context) -> Result<()> { Ok(()) }
/// let controller = Controller::per_cluster("billing", reconcile).source("hourly", hourly);
/// ```
pub trait Source: Send + Sync + 'static {
    /// Wakes keys through `triggers` for as long as it likes.
    fn run(&self, triggers: Triggers) -> impl Future<Output = Result<(), BoxError>> + Send;
}

impl<F, Fut> Source for F
where
    F: Fn(Triggers) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), BoxError>> + Send,
{
    fn run(&self, triggers: Triggers) -> impl Future<Output = Result<(), BoxError>> + Send {
        self(triggers)
    }
}

/// A source's hold on one controller in one cluster.
#[derive(Clone)]
pub struct Triggers {
    pub(crate) source: Arc<str>,
    pub(crate) cluster: Cluster,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) cluster_state: ClusterId,
    pub(crate) gate: usize,
}

impl Triggers {
    /// The cluster whose keys this wakes.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The home cluster.
    pub fn hub(&self) -> &Cluster {
        &self.runtime.home
    }

    /// The members of the fleet, for a source that reads another cluster's cache.
    pub fn fleet(&self) -> &crate::Fleet {
        &self.runtime.fleet
    }

    /// Runs the key of this object, if the controller has such an object. For a controller that runs
    /// per cluster, it runs the cluster's key.
    pub fn wake(&self, object: ObjectName) {
        self.trigger(
            Some(object),
            Wake::because(Reason::Source(self.source.clone())),
        );
    }

    /// Runs every key in the cluster.
    pub fn wake_all(&self) {
        self.trigger(None, Wake::because(Reason::Source(self.source.clone())));
    }

    /// Says that a syncing source has delivered its initial state. Returning `Ok` says so too.
    pub fn synced(&self) {
        self.report(Ok(()));
    }

    pub(crate) fn trigger(&self, object: Option<ObjectName>, wake: Wake) {
        self.inbox.send(Message::Trigger(
            Key {
                cluster: self.cluster_state.0.clone(),
                object,
            },
            wake,
        ));
    }

    pub(crate) fn report(&self, state: Result<(), Error>) {
        self.inbox.send(Message::Gate {
            cluster_state: self.cluster_state.clone(),
            gate: self.gate,
            state,
        });
    }
}

/// A source of any type.
pub(crate) struct NamedSource {
    pub name: Arc<str>,
    pub syncing: bool,
    run: Box<dyn Fn(Triggers) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>,
}

impl NamedSource {
    pub fn new(name: &str, syncing: bool, source: impl Source) -> Arc<Self> {
        let source = Arc::new(source);
        let run = Box::new(move |triggers| {
            let source = source.clone();
            async move { source.run(triggers).await }.boxed()
        });
        Arc::new(Self {
            name: name.into(),
            syncing,
            run,
        })
    }

    pub async fn keep_running(self: Arc<Self>, controller: Arc<str>, triggers: Triggers) {
        let failed = |error: Error, failures: u32| {
            if failures.is_power_of_two() {
                let cluster = &triggers.cluster_state.0;
                log_limited!(triggers.runtime.env.log, WARN, &controller, cluster, error, %controller, %cluster, source = %self.name, failures);
            }
            triggers.report(Err(error));
        };
        keep_running(
            || (self.run)(triggers.clone()),
            failed,
            triggers.runtime.env.random(),
        )
        .await;
        triggers.synced();
    }
}
