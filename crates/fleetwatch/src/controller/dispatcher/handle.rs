//! Starting a dispatcher, and asking it things from outside.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::Dispatcher;
use crate::{
    ControllerStatus, RunRecord, Wait,
    context::{run::RunSettings, runtime::Runtime},
    controller::{
        inbox::{Inbox, Message},
        ownership::KeyOwnership,
        spec::ControllerSpec,
        trace::TraceObserver,
        view::DispatcherView,
    },
    fleet::FleetEvent,
    scheduler::{Policy, Scheduler},
    util::{ordered::OrderedMap, tasks::Tasks},
};

/// The way to a running controller.
#[derive(Clone)]
pub(crate) struct ControllerHandle {
    pub spec: Arc<ControllerSpec>,
    tasks: Tasks,
    pub(crate) is_draining: Arc<AtomicBool>,
    health: Arc<Mutex<Health>>,
    pub(crate) inbox: Arc<Inbox>,
    pub(super) dispatcher: Weak<Mutex<Dispatcher>>,
}

/// What the probes need to know. The dispatcher publishes it after each batch, so that they never wait for it.
#[derive(Default)]
pub(crate) struct Health {
    /// What holds back the first run in the home cluster.
    pub waiting: Vec<Wait>,
    pub saturated_since: Option<Instant>,
}

impl ControllerHandle {
    pub fn start(
        spec: ControllerSpec,
        runtime: &Arc<Runtime>,
        trace_observer: Option<TraceObserver>,
        tasks: &Tasks,
    ) -> Self {
        let (inbox, messages) = Inbox::new(trace_observer.is_some());
        if let Some(extension) = &spec.extension {
            extension.handle_start(&inbox);
        }
        let policy = Policy {
            workers: spec.workers,
            backoff: spec.backoff,
            pause_after_write: spec.pause_after_write,
        };
        let settings = RunSettings {
            former_managers: spec.former_managers.clone(),
            finalizers: spec.finalizers.clone(),
        };
        let (tasks, sender) = (tasks.child(), inbox.clone());
        let has_replicas = runtime.leases.lease_name.is_some();
        let _leases = has_replicas.then(|| {
            runtime
                .leases
                .subscribe(move |event| sender.send(Message::HeldLeases(event)))
        });
        let sender = inbox.clone();
        let following = (spec.on_members == Some(true)).then(|| {
            runtime
                .fleet
                .subscribe(None, true, move |event| match event {
                    FleetEvent::Connected(cluster) => sender.send(Message::Join(cluster.clone())),
                    FleetEvent::Disconnected(name) => sender.send(Message::Leave(name.clone())),
                    FleetEvent::Changed(_) | FleetEvent::Labelled(_) | FleetEvent::Providers => {}
                })
        });
        let mut dispatcher = Dispatcher {
            scheduler: Scheduler::new(policy, runtime.write_depths.clone(), runtime.env.random()),
            settings: Arc::new(settings),
            trace_observer,
            ownership: KeyOwnership::new(&spec, &runtime.leases),
            spec: Arc::new(spec),
            runtime: runtime.clone(),
            inbox: inbox.clone(),
            tasks: tasks.clone(),
            clusters: OrderedMap::default(),
            keys_of_members: HashMap::default(),
            auditors: Default::default(),
            runs: 0,
            draining: false,
            following,
            _leases,
            wakes_of_all: HashMap::default(),
            health: Arc::default(),
        };
        if dispatcher.following.is_none() {
            dispatcher.join(runtime.home.clone());
        }
        dispatcher.publish_health();
        let (spec, health) = (dispatcher.spec.clone(), dispatcher.health.clone());
        let dispatcher = Arc::new(Mutex::new(dispatcher));
        let handle = Self {
            spec,
            tasks,
            is_draining: Arc::default(),
            health,
            inbox,
            dispatcher: Arc::downgrade(&dispatcher),
        };
        handle.tasks.spawn(Dispatcher::run(dispatcher, messages));
        handle
    }

    pub fn waiting_at_home(&self) -> Vec<Wait> {
        self.health.lock().waiting.clone()
    }

    /// How long every worker has been busy with no run ending other than by its timeout.
    pub fn saturated_for(&self) -> Duration {
        self.health
            .lock()
            .saturated_since
            .map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Drops the dispatcher, with its runs and sources.
    pub fn stop(&self) {
        self.tasks.stop();
    }

    /// The state once every earlier message has been handled, or `None` if the controller has stopped.
    pub async fn status(&self) -> Option<ControllerStatus> {
        self.flushed()
            .await
            .map(|dispatcher| dispatcher.lock().status())
    }

    /// What `look` makes of the keys, or `None` if the controller has stopped. No run starts meanwhile.
    pub async fn look<T>(&self, look: impl FnOnce(&DispatcherView) -> T) -> Option<T> {
        let dispatcher = self.flushed().await?;
        let Dispatcher {
            spec,
            scheduler,
            clusters,
            ..
        } = &*dispatcher.lock();
        Some(look(&DispatcherView {
            spec,
            clusters,
            keys: &scheduler.keys,
            queue: &scheduler.queue,
        }))
    }

    async fn flushed(&self) -> Option<Arc<Mutex<Dispatcher>>> {
        let (reply, flushed) = oneshot::channel();
        self.inbox.send(Message::Flush(reply));
        flushed.await.ok()?;
        self.dispatcher.upgrade()
    }

    pub fn audit(&self, records: mpsc::UnboundedSender<RunRecord>) {
        self.inbox.send(Message::Audit(records));
    }

    /// Starts no more runs, and waits for those under way.
    pub async fn drain(&self) {
        self.is_draining.store(true, Relaxed);
        self.inbox.send(Message::Drain);
        self.inbox.closed().await;
    }
}
