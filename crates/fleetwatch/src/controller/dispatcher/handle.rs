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
    controller::{
        Installation,
        inbox::{Inbox, Message},
        plan::{Duty, Plan},
        queue::Queue,
        scene::Scene,
        seating::Seating,
        tally::Tally,
    },
    fleet::FleetEvent,
    tasks::Tasks,
};

/// The way to a running controller.
#[derive(Clone)]
pub(crate) struct ControllerHandle {
    pub plan: Arc<Plan>,
    tasks: Tasks,
    pub(super) is_draining: Arc<AtomicBool>,
    health: Arc<Mutex<Health>>,
    pub(super) inbox: Inbox,
    /// Its task holds the lock during each turn. Only a census takes it otherwise.
    pub(super) dispatcher: Weak<Mutex<Dispatcher>>,
}

/// What the probes need to know. The dispatcher publishes it after each batch, so that they never wait for it.
#[derive(Default)]
pub(super) struct Health {
    /// What holds back the first run in the home cluster.
    pub waiting: Vec<Wait>,
    pub saturated_since: Option<Instant>,
}

impl ControllerHandle {
    pub fn start(plan: Plan, installation: &Arc<Installation>, tasks: &Tasks) -> Self {
        let (inbox, messages) = Inbox::with_witness(installation.witness.get().cloned());
        if let Duty::Hub(fan_out) = &plan.duty
            && fan_out.part.reports()
        {
            fan_out.board.hub.get_or_init(|| inbox.clone());
        }
        let (tasks, sender) = (tasks.child(), inbox.clone());
        let has_replicas = installation.seats.lease_name.is_some();
        let _seats =
            has_replicas.then(|| installation.seats.subscribe(move |news| sender.send(Message::Seats(news))));
        let sender = inbox.clone();
        let following = (plan.on_members == Some(true)).then(|| {
            installation.fleet.subscribe(None, true, move |event| match event {
                FleetEvent::Connected(cluster) => sender.send(Message::Join(cluster.clone())),
                FleetEvent::Disconnected(name) => sender.send(Message::Leave(name.clone())),
                FleetEvent::Changed(_) | FleetEvent::Providers => {}
            })
        });
        let mut dispatcher = Dispatcher {
            queue: Queue::new(plan.workers),
            seating: Seating::new(&plan, &installation.seats),
            plan: Arc::new(plan),
            installation: installation.clone(),
            inbox: inbox.clone(),
            tasks: tasks.clone(),
            lanes: HashMap::default(),
            keys: HashMap::default(),
            runs: 0,
            tally: Tally::new(),
            draining: false,
            following,
            _seats,
            random: installation.tuning.random(),
            wakes_of_all: HashMap::default(),
            saturated_since: None,
            health: Arc::default(),
        };
        if dispatcher.following.is_none() {
            dispatcher.join(installation.home.clone());
        }
        dispatcher.publish_health();
        let (plan, health) = (dispatcher.plan.clone(), dispatcher.health.clone());
        let dispatcher = Arc::new(Mutex::new(dispatcher));
        let handle = Self {
            plan,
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
        self.health.lock().saturated_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Drops the dispatcher, with its runs and sources.
    pub fn stop(&self) {
        self.tasks.stop();
    }

    /// The state once every earlier message has been handled, or `None` if the controller has stopped.
    pub async fn status(&self) -> Option<ControllerStatus> {
        let (reply, status) = oneshot::channel();
        self.inbox.send(Message::Status(reply));
        status.await.ok()
    }

    /// What `look` makes of the keys, or `None` if the controller has stopped. No run starts meanwhile.
    pub async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Scene) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, seen) = oneshot::channel();
        self.inbox.send(Message::Look(Box::new(move |scene| drop(reply.send(look(scene))))));
        seen.await.ok()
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
