//! Starting a dispatcher, and asking it things from outside.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::Dispatcher;
use crate::{
    ControllerStatus, RunRecord,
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
    pub(super) name: Arc<str>,
    pub(super) inbox: Inbox,
    /// Its task holds the lock during each turn. Only a census takes it otherwise.
    pub(super) dispatcher: Weak<Mutex<Dispatcher>>,
}

impl ControllerHandle {
    pub fn start(plan: Plan, installation: &Arc<Installation>, tasks: &Tasks) -> Self {
        let (inbox, messages) = Inbox::with_witness(installation.witness.get().cloned());
        if let Duty::Hub(fan_out) = &plan.duty
            && fan_out.part.reports()
        {
            fan_out.board.hub.get_or_init(|| inbox.clone());
        }
        if installation.seats.lease_name.is_some() {
            let sender = inbox.clone();
            installation.seats.subscribe(move |news| sender.send(Message::Seats(news)));
        }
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
        };
        if dispatcher.following.is_none() {
            dispatcher.join(installation.home.clone());
        }
        let (name, dispatcher) = (dispatcher.plan.name.clone(), Arc::new(Mutex::new(dispatcher)));
        let handle = Self { name, inbox, dispatcher: Arc::downgrade(&dispatcher) };
        tasks.spawn(Dispatcher::run(dispatcher, messages));
        handle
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
        self.inbox.send(Message::Drain);
        self.inbox.closed().await;
    }
}
