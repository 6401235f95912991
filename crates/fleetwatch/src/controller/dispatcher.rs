//! One controller's event loop: it feeds messages to the trackers and the queue, and starts runs.

pub(super) mod census;
mod handle;

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};
use tracing::Instrument;

pub(crate) use self::handle::ControllerHandle;
use self::handle::Health;
use super::{
    Installation,
    execute::{Abort, Finished, Outcome, execute},
    inbox::{Inbox, KeyHandle, Message},
    key_state::KeyState,
    lane::Lane,
    link::Link,
    plan::{Duty, Plan},
    queue::{Action, Queue, Urgency},
    run::Run,
    scene::Scene,
    seating::Seating,
    tally::Tally,
    tracker::Wake,
};
use crate::{
    Cluster, ClusterName, ControllerStatus, FailingKey, Key, Reason,
    fleet::FleetSubscription,
    lease::{News, Seat, SeatsSubscription, Term},
    tasks::Tasks,
};

const MESSAGES_PER_TURN: usize = 256;
const MAX_WAKES_OF_ALL: usize = 4;

struct Dispatcher {
    plan: Arc<Plan>,
    installation: Arc<Installation>,
    inbox: Inbox,
    tasks: Tasks,
    queue: Queue,
    /// There are keys only for the seats that this replica holds.
    seating: Seating,
    lanes: HashMap<ClusterName, Lane>,
    keys: HashMap<Key, KeyState>,
    runs: u64,
    tally: Tally,
    draining: bool,
    /// Present if it runs in the members.
    following: Option<FleetSubscription>,
    _seats: Option<SeatsSubscription>,
    random: fastrand::Rng,
    /// How often all keys of each cluster have been woken by this batch of messages.
    wakes_of_all: HashMap<ClusterName, usize>,
    /// Since when every worker has been busy, with no run ending other than by its timeout.
    saturated_since: Option<Instant>,
    health: Arc<Mutex<Health>>,
}

impl Dispatcher {
    async fn run(this: Arc<Mutex<Self>>, mut messages: mpsc::UnboundedReceiver<Message>) {
        let mut batch = Vec::new();
        loop {
            let now = Instant::now();
            let timer = {
                let mut this = this.lock();
                this.take_turn(&mut batch, now);
                if this.draining && this.queue.running() == 0 {
                    return;
                }
                this.queue.next_timer()
            };
            tokio::select! {
                _ = messages.recv_many(&mut batch, MESSAGES_PER_TURN) => {}
                () = sleep_until(timer.unwrap_or(now + Duration::from_secs(3600))), if timer.is_some() => {}
            }
        }
    }

    fn take_turn(&mut self, batch: &mut Vec<Message>, now: Instant) {
        self.wakes_of_all.clear();
        for message in batch.drain(..) {
            self.handle(message, now);
        }
        while let Some(action) = self.queue.poll(now) {
            match action {
                Action::Start(key) => self.start(&key, now),
                Action::Resume(key) => self.keys.get_mut(&key).into_iter().for_each(KeyState::resume),
            }
        }
        // A member's keys take only its share of the workers, and its trouble is no reason to restart.
        let is_saturated = self.following.is_none() && self.queue.working() >= self.plan.workers;
        self.saturated_since = is_saturated.then(|| self.saturated_since.unwrap_or(now));
        self.publish_health();
    }

    fn publish_health(&self) {
        let home = self.lanes.get(&ClusterName::home());
        *self.health.lock() = Health {
            waiting: home.into_iter().flat_map(Lane::waits).cloned().collect(),
            saturated_since: self.saturated_since,
        };
    }

    fn handle(&mut self, message: Message, now: Instant) {
        match message {
            Message::Wake(handle) if self.is_current(&handle) => {
                for wake in handle.take_wakes() {
                    self.wake(&handle.key, wake, now);
                }
            }
            Message::Trigger(key, wake) => self.trigger(key, wake, now),
            Message::Park(handle) if self.is_current(&handle) => {
                self.queue.handle_park(&handle.key);
                self.saturated_since = None;
                self.keys.get_mut(&handle.key).into_iter().for_each(KeyState::resume);
            }
            Message::Unpark(handle, granted) if self.is_current(&handle) => {
                self.queue.handle_unpark(&handle.key);
                if let Some(state) = self.keys.get_mut(&handle.key) {
                    state.await_worker(granted);
                }
            }
            Message::Finish(handle, finished) if self.is_current(&handle) => {
                self.finish(&handle.key, *finished, now)
            }
            Message::Wake(..) | Message::Park(_) | Message::Unpark(..) | Message::Finish(..) => {}
            Message::Gate { lane: id, gate, state } => {
                if let Some(lane) = self.lanes.get_mut(&id.0).filter(|lane| lane.id == id) {
                    lane.handle_gate(gate, state);
                    self.open_if_ready(&id.0);
                }
            }
            Message::SyncTimeout(id) => {
                if let Some(lane) = self.lanes.get_mut(&id.0).filter(|lane| lane.id == id) {
                    lane.handle_sync_timeout(&self.plan, self.installation.tuning.sync_timeout);
                }
            }
            Message::Seats(News::Began(seat, term)) => self.begin_term(&seat, term, now),
            Message::Seats(News::Ended(seat)) => self.end_term(&seat),
            Message::Seats(News::Elsewhere(_)) => {}
            Message::Join(cluster) => self.join(cluster),
            Message::Leave(cluster) => self.leave(&cluster),
            Message::Status(reply) => drop(reply.send(self.status())),
            Message::Look(look) => look(&Scene { plan: &self.plan, keys: &self.keys, queue: &self.queue }),
            Message::Audit(records) => {
                self.keys.values_mut().for_each(|state| state.audit(records.clone()));
                self.wake_where(|_| true, &Wake::because(Reason::Audit), now);
            }
            Message::Drain => {
                self.draining = true;
                self.queue.drain();
            }
        }
    }

    /// A key that went and came back is another key.
    fn is_current(&self, handle: &KeyHandle) -> bool {
        self.keys.get(&handle.key).is_some_and(|state| state.handle.id == handle.id)
    }

    fn join(&mut self, cluster: Cluster) {
        let name = cluster.name().clone();
        let lane = match Lane::open(&self.plan, &self.installation, cluster, &self.inbox, self.tasks.child())
        {
            Ok(lane) => lane,
            Err(error) => return tracing::error!(controller = %self.plan.name, "{error}"),
        };
        let (inbox, id, patience) =
            (self.inbox.clone(), lane.id.clone(), self.installation.tuning.sync_timeout);
        lane.tasks.spawn(async move {
            sleep(patience).await;
            inbox.send(Message::SyncTimeout(id));
        });
        self.lanes.insert(name.clone(), lane);
        self.open_if_ready(&name);
        if self.plan.primary.is_none() {
            self.trigger(Key { cluster: name, object: None }, Wake::because(Reason::Started), Instant::now());
        }
    }

    /// Drops the runs under way there. Nothing is cleaned up: a member that leaves keeps its objects.
    fn leave(&mut self, cluster: &ClusterName) {
        self.lanes.remove(cluster);
        self.queue.remove_lane(cluster);
        self.keys.retain(|key, _| key.cluster != *cluster);
    }

    /// Every key of the seat runs, as at a start. What is not cached yet triggers its key when it is.
    fn begin_term(&mut self, seat: &Seat, term: Term, now: Instant) {
        if !self.seating.begin(seat, term) {
            return;
        }
        let lanes: Vec<_> = match seat {
            Seat::Member(member) if self.following.is_some() => self.lanes.get(member).into_iter().collect(),
            _ => self.lanes.values().collect(),
        };
        let keys: Vec<_> =
            lanes.into_iter().flat_map(Lane::keys).filter(|key| self.seating.seat_of(key) == *seat).collect();
        keys.into_iter().for_each(|key| self.trigger(key, Wake::because(Reason::Started), now));
    }

    /// The term has dropped its runs. Nothing is cleaned up, since another replica carries on.
    fn end_term(&mut self, seat: &Seat) {
        if !self.seating.end(seat) {
            return;
        }
        let keys: Vec<_> =
            self.keys.keys().filter(|key| self.seating.seat_of(key) == *seat).cloned().collect();
        keys.iter().for_each(|key| self.forget(key));
        if let Duty::Hub(fan_out) = &self.plan.duty {
            fan_out.handle_term_ended();
        }
    }

    fn forget(&mut self, key: &Key) {
        self.queue.forget(key);
        self.keys.remove(key);
        if self.keys.len() * 8 < self.keys.capacity() {
            self.keys.shrink_to(self.keys.len() * 2);
        }
    }

    fn open_if_ready(&mut self, cluster: &ClusterName) {
        if self.lanes.get(cluster).is_some_and(|lane| lane.waits().next().is_none()) {
            self.queue.open_lane(cluster);
        }
    }

    fn trigger(&mut self, mut key: Key, wake: Wake, now: Instant) {
        if !self.lanes.contains_key(&key.cluster) {
            return;
        }
        if self.plan.primary.is_none() {
            key.object = None;
        } else if key.object.is_none() {
            // No run starts within a batch, so a repeat adds nothing but a reason.
            let count = self.wakes_of_all.entry(key.cluster.clone()).or_default();
            *count += 1;
            if *count <= MAX_WAKES_OF_ALL {
                self.wake_where(|other| other.cluster == key.cluster, &wake, now);
            }
            return;
        }
        if self.seating.term_of(&key).is_none() {
            return;
        }
        self.keys.entry(key.clone()).or_insert_with(|| {
            KeyState::new(KeyHandle::new(
                &self.installation,
                &self.plan.name,
                key.clone(),
                self.inbox.clone(),
            ))
        });
        self.wake(&key, wake, now);
    }

    fn wake_where(&mut self, chosen: impl Fn(&Key) -> bool, wake: &Wake, now: Instant) {
        for key in self.keys.keys().filter(|key| chosen(key)).cloned().collect::<Vec<_>>() {
            self.wake(&key, wake.clone(), now);
        }
    }

    fn wake(&mut self, key: &Key, wake: Wake, now: Instant) {
        let urgency = if matches!(wake.reason, Reason::Started | Reason::Audit) {
            Urgency::Backlog
        } else {
            Urgency::Fresh
        };
        if self.keys.get_mut(key).is_some_and(|state| state.handle_wake(wake, &self.installation.ledger)) {
            self.queue.handle_wake(key, urgency, now);
        }
    }

    fn start(&mut self, key: &Key, now: Instant) {
        let admitted = self.seating.term_of(key).and_then(|term| Some((term.attend()?, term.clone())));
        let Some((attendance, term)) = admitted else { return self.forget(key) };
        let (Some(state), Some(lane)) = (self.keys.get_mut(key), self.lanes.get(&key.cluster)) else {
            return;
        };
        self.tally.handle_start(self.queue.waited(key, now));
        let (memory, lineage, reason) = state.start(now);
        let span = tracing::info_span!("run", controller = %self.plan.name, %key, %reason);
        let run = Run::new(
            self.installation.clone(),
            self.plan.name.clone(),
            state.handle.clone(),
            memory,
            lineage,
            term.clone(),
        );
        let link = Link::new(run, lane.cluster.clone());
        let running = execute(self.plan.clone(), lane.primary.clone(), link).instrument(span);
        term.spawn(&lane.tasks, running.map(move |()| drop(attendance)));
    }

    fn finish(&mut self, key: &Key, finished: Finished, now: Instant) {
        let Some(state) = self.keys.get_mut(key) else { return };
        let (absent, released) =
            (matches!(finished.outcome, Outcome::Absent), matches!(finished.outcome, Outcome::Released));
        if !matches!(&finished.outcome, Outcome::Failed(failure) if failure.abort == Some(Abort::Timeout)) {
            self.saturated_since = None;
        }
        self.tally.handle_outcome(&finished);
        let (next, record) = state.finish(&self.plan, finished, &mut self.random, now);
        self.tally.handle_record(&record, absent);
        if !absent {
            self.runs += 1;
            self.installation.observe(&record);
        }
        if (absent || released) && !next.dirty {
            self.forget(key);
        } else {
            self.queue.handle_finish(key, next, now);
        }
    }

    fn status(&self) -> ControllerStatus {
        let (queued, running) = self.queue.load();
        let failing = self.keys.iter().filter_map(|(key, state)| {
            let failure = state.failure.as_ref()?;
            Some(FailingKey {
                key: key.clone(),
                error: failure.message.clone(),
                will_retry: !failure.terminal,
            })
        });
        let mut status = ControllerStatus {
            name: self.plan.name.clone(),
            keys: self.keys.len(),
            queued,
            running,
            runs: self.runs,
            dependencies: self.keys.values().map(|state| state.tracker.dependency_count()).sum(),
            failing: failing.collect(),
            slowed: self
                .keys
                .iter()
                .filter(|(_, state)| state.heat.is_slowed())
                .map(|(key, _)| key.clone())
                .collect(),
            waiting: self.lanes.values().flat_map(Lane::waits).cloned().collect(),
        };
        status.failing.sort_by(|a, b| a.key.cmp(&b.key));
        status.slowed.sort();
        status.waiting.sort_by(|a, b| a.cluster.cmp(&b.cluster));
        status
    }
}
