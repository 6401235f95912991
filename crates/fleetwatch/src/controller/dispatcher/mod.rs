//! One controller's event loop: it feeds messages to the trackers and the queue, and starts runs.

pub(crate) mod handle;
pub(crate) mod snapshot;

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, sleep_until},
};
use tracing::Instrument;

use self::handle::Health;
use super::{
    cluster_state::ClusterState,
    execute::execute,
    inbox::{Finished, Inbox, Message},
    key_data::{Auditor, KeyData},
    ownership::KeyOwnership,
    spec::ControllerSpec,
    trace::{Trace, TraceObserver},
};
use crate::{
    Cluster, ClusterName, ControllerStatus, FailingKey, Key, Reason, RunRecord,
    context::{
        key_handle::KeyHandle,
        run::{Run, RunSettings, RunState},
        run_context::RunContext,
        runtime::Runtime,
    },
    fleet::FleetSubscription,
    lease::{LeaseEvent, LeaseScope, LeaseSubscription, Term},
    scheduler::{End, Scheduler, outcome::Outcome, queue::Action, wake::Wake},
    util::{ordered::OrderedMap, tasks::Tasks},
};

const MESSAGES_PER_BATCH: usize = 256;
const MAX_WAKES_OF_ALL: usize = 4;

/// Carries out what the scheduler decides. Its task holds the lock around it while it handles a batch of messages.
struct Dispatcher {
    spec: Arc<ControllerSpec>,
    runtime: Arc<Runtime>,
    settings: Arc<RunSettings>,
    trace_observer: Option<TraceObserver>,
    inbox: Arc<Inbox>,
    tasks: Tasks,
    scheduler: Scheduler<KeyData>,
    /// There are keys only for the Leases that this replica holds.
    ownership: KeyOwnership,
    clusters: OrderedMap<ClusterName, ClusterState>,
    /// The keys that belong to each member, so that its coming and going costs only those.
    keys_of_members: HashMap<ClusterName, OrderedMap<Key, ()>>,
    /// For the keys whose next run is to be audited.
    auditors: HashMap<Key, Auditor>,
    runs: u64,
    draining: bool,
    /// Present if it runs in the members.
    following: Option<FleetSubscription>,
    _leases: Option<LeaseSubscription>,
    /// How often all keys of each cluster have been woken by this batch of messages.
    wakes_of_all: HashMap<ClusterName, usize>,
    health: Arc<Mutex<Health>>,
}

impl Dispatcher {
    async fn run(this: Arc<Mutex<Self>>, mut messages: mpsc::UnboundedReceiver<Message>) {
        let mut batch = Vec::new();
        loop {
            let now = Instant::now();
            let timer = {
                let mut this = this.lock();
                this.process_batch(&mut batch, now);
                if this.draining && this.scheduler.queue.running() == 0 {
                    return;
                }
                this.scheduler.queue.next_timer()
            };
            tokio::select! {
                biased;
                _ = messages.recv_many(&mut batch, MESSAGES_PER_BATCH) => {}
                () = sleep_until(timer.unwrap_or(now + Duration::from_secs(3600))), if timer.is_some() => {}
            }
        }
    }

    fn process_batch(&mut self, batch: &mut Vec<Message>, now: Instant) {
        self.wakes_of_all.clear();
        for message in batch.drain(..) {
            self.handle(message, now);
        }
        while let Some(action) = self.scheduler.poll(now) {
            match action {
                Action::Start(key) => self.start(&key, now),
                Action::Resume(key) => self.await_worker(&key, None),
            }
        }
        self.publish_health();
    }

    fn publish_health(&self) {
        let home = self.clusters.get(&ClusterName::home());
        *self.health.lock() = Health {
            waiting: home
                .into_iter()
                .flat_map(ClusterState::waits)
                .cloned()
                .collect(),
            // A member's keys take only its share of the workers, and its trouble is no reason to restart.
            saturated_since: self
                .scheduler
                .saturated_since
                .filter(|_| self.following.is_none()),
        };
    }

    fn handle(&mut self, message: Message, now: Instant) {
        match message {
            Message::Wake(handle) if self.is_current(&handle) => {
                for wake in handle.take_wakes() {
                    self.scheduler.handle_wake(&handle.key, wake, now);
                }
            }
            Message::Trigger(key, wake) => self.trigger(key, wake, now),
            Message::Park(handle) if self.is_current(&handle) => {
                self.scheduler.handle_park(&handle.key);
                self.await_worker(&handle.key, None);
            }
            Message::Unpark(handle, granted) if self.is_current(&handle) => {
                self.scheduler.queue.handle_unpark(&handle.key);
                self.await_worker(&handle.key, Some(granted));
            }
            Message::Finish(handle, finished) if self.is_current(&handle) => {
                self.finish(&handle.key, *finished, now)
            }
            Message::Wake(..) | Message::Park(_) | Message::Unpark(..) | Message::Finish(..) => {}
            Message::Gate {
                cluster_state: id,
                gate,
                state,
            } => {
                if let Some(cluster_state) = self
                    .clusters
                    .get_mut(&id.0)
                    .filter(|cluster_state| cluster_state.id == id)
                {
                    cluster_state.handle_gate(gate, state);
                    self.open_if_ready(&id.0);
                }
            }
            Message::SyncTimeout(id) => {
                if let Some(cluster_state) = self
                    .clusters
                    .get_mut(&id.0)
                    .filter(|cluster_state| cluster_state.id == id)
                {
                    cluster_state.handle_sync_timeout(&self.spec, self.runtime.tuning.sync_timeout);
                }
            }
            Message::HeldLeases(LeaseEvent::Began(lease_scope, term)) => {
                self.begin_term(&lease_scope, term, now)
            }
            Message::HeldLeases(LeaseEvent::Ended(lease_scope)) => self.end_term(&lease_scope),
            Message::HeldLeases(LeaseEvent::Elsewhere(_)) => {}
            Message::Join(cluster) => self.join(cluster),
            Message::Leave(cluster) => self.leave(&cluster),
            Message::Flush(reply) => {
                let _ = reply.send(());
            }
            Message::Audit(records) => {
                let keys = self.scheduler.keys.keys();
                self.auditors
                    .extend(keys.map(|key| (key.clone(), records.clone())));
                self.wake_each(
                    self.scheduler.keys_where(|_| true),
                    &Wake::because(Reason::Audit),
                    now,
                );
            }
            Message::Drain => {
                self.draining = true;
                self.scheduler.queue.drain();
            }
        }
    }

    /// A key that went and came back is another key.
    fn is_current(&self, handle: &KeyHandle) -> bool {
        self.scheduler
            .keys
            .get(&handle.key)
            .is_some_and(|state| state.data.handle.id == handle.id)
    }

    /// A run that was waiting for a worker goes on when its sender is dropped here.
    fn await_worker(&mut self, key: &Key, granted: Option<oneshot::Sender<()>>) {
        if let Some(run) = self
            .scheduler
            .keys
            .get_mut(key)
            .and_then(|state| state.data.running.as_mut())
        {
            run.awaits_worker = granted;
        }
    }

    fn join(&mut self, cluster: Cluster) {
        let name = cluster.name().clone();
        let cluster_state = match ClusterState::open(
            &self.spec,
            &self.runtime,
            cluster,
            &self.inbox,
            self.tasks.child(),
        ) {
            Ok(cluster_state) => cluster_state,
            Err(error) => return tracing::error!(controller = %self.spec.name, "{error}"),
        };
        let (inbox, id, max_wait) = (
            self.inbox.clone(),
            cluster_state.id.clone(),
            self.runtime.tuning.sync_timeout,
        );
        cluster_state.tasks.spawn(async move {
            sleep(max_wait).await;
            inbox.send(Message::SyncTimeout(id));
        });
        self.clusters.insert(name.clone(), cluster_state);
        self.open_if_ready(&name);
        if self.spec.primary.is_none() {
            self.trigger(
                Key {
                    cluster: name,
                    object: None,
                },
                Wake::because(Reason::Started),
                Instant::now(),
            );
        }
    }

    /// Drops the runs under way there. Nothing is cleaned up: a member that leaves keeps its objects.
    fn leave(&mut self, cluster: &ClusterName) {
        self.clusters.swap_remove(cluster);
        for key in self.keys_of(cluster) {
            self.forget(&key);
        }
        self.scheduler.queue.remove_cluster(cluster);
    }

    /// The keys in a cluster or, for a member, also those that are sharded by its name.
    fn keys_of(&self, cluster: &ClusterName) -> Vec<Key> {
        if cluster.is_home() {
            return self.scheduler.keys_where(|key| key.cluster.is_home());
        }
        let keys = self.keys_of_members.get(cluster);
        keys.into_iter()
            .flat_map(OrderedMap::keys)
            .cloned()
            .collect()
    }

    fn forget(&mut self, key: &Key) {
        self.scheduler.forget(key);
        self.auditors.remove(key);
        if let Some(member) = self.ownership.member_of(key)
            && let Some(keys) = self.keys_of_members.get_mut(&member)
        {
            keys.swap_remove(key);
            if keys.is_empty() {
                self.keys_of_members.remove(&member);
            }
        }
    }

    /// Every key under the Lease runs, as at a start. What is not cached yet triggers its key when it is.
    fn begin_term(&mut self, lease_scope: &LeaseScope, term: Term, now: Instant) {
        if !self.ownership.begin(lease_scope, term) {
            return;
        }
        let mut keys: Vec<_> = match lease_scope {
            LeaseScope::Member(member) if self.following.is_some() => self
                .clusters
                .get(member)
                .into_iter()
                .flat_map(|it| it.keys(None))
                .collect(),
            LeaseScope::Member(member) => self
                .clusters
                .values()
                .flat_map(|it| it.keys(Some(member.as_str())))
                .collect(),
            _ => self
                .clusters
                .values()
                .flat_map(|it| it.keys(None))
                .collect(),
        };
        keys.retain(|key| self.ownership.scope_of(key) == *lease_scope);
        for key in keys {
            self.trigger(key, Wake::because(Reason::Started), now);
        }
    }

    /// The term has dropped its runs. Nothing is cleaned up, since another replica carries on.
    fn end_term(&mut self, lease_scope: &LeaseScope) {
        if !self.ownership.end(lease_scope) {
            return;
        }
        let keys = match lease_scope {
            LeaseScope::Member(member) => self.keys_of(member),
            _ => self
                .scheduler
                .keys_where(|key| self.ownership.scope_of(key) == *lease_scope),
        };
        for key in keys {
            self.forget(&key);
        }
        if let Some(extension) = &self.spec.extension {
            extension.handle_term_ended();
        }
    }

    fn open_if_ready(&mut self, cluster: &ClusterName) {
        if self
            .clusters
            .get(cluster)
            .is_some_and(|cluster_state| cluster_state.waits().next().is_none())
        {
            self.scheduler.queue.open_cluster(cluster);
        }
    }

    fn trigger(&mut self, mut key: Key, wake: Wake, now: Instant) {
        if !self.clusters.contains_key(&key.cluster) {
            return;
        }
        if self.spec.primary.is_none() {
            key.object = None;
        } else if key.object.is_none() {
            // No run starts within a batch, so a repeat adds nothing but a reason.
            let count = self.wakes_of_all.entry(key.cluster.clone()).or_default();
            *count += 1;
            if *count <= MAX_WAKES_OF_ALL {
                self.wake_each(self.keys_of(&key.cluster), &wake, now);
            }
            return;
        }
        if self.ownership.term_of(&key).is_none() {
            return;
        }
        if !self.scheduler.keys.contains_key(&key)
            && let Some(name) = &mut key.object
        {
            self.runtime.env.names.share(name);
        }
        self.scheduler.insert(&key, || {
            if let Some(member) = self.ownership.member_of(&key) {
                self.keys_of_members
                    .entry(member)
                    .or_default()
                    .insert(key.clone(), ());
            }
            let handle = KeyHandle::new(
                &self.runtime,
                &self.spec.name,
                key.clone(),
                self.inbox.clone(),
            );
            KeyData::new(handle)
        });
        self.scheduler.handle_wake(&key, wake, now);
    }

    fn wake_each(&mut self, keys: Vec<Key>, wake: &Wake, now: Instant) {
        for key in keys {
            self.scheduler.handle_wake(&key, wake.clone(), now);
        }
    }

    fn start(&mut self, key: &Key, now: Instant) {
        let admitted = self
            .ownership
            .term_of(key)
            .and_then(|term| Some((term.attend()?, term.clone())));
        let Some((guard, term)) = admitted else {
            return self.forget(key);
        };
        let (Some((data, start)), Some(cluster_state)) = (
            self.scheduler.start(key, now),
            self.clusters.get(&key.cluster),
        ) else {
            return;
        };
        let span = tracing::info_span!("run", controller = %self.spec.name, %key, reason = %start.reasons[0]);
        let auditor = self.auditors.remove(key);
        let memory = data.begin_run(start.reasons, start.transitions, start.trail, auditor);
        let (name, settings) = (self.spec.name.clone(), Some(self.settings.clone()));
        let run = Run::new(
            self.runtime.clone(),
            name,
            settings,
            data.handle.clone(),
            memory,
            start.wake_causes,
            term.clone(),
        );
        if let Some(under_way) = &mut data.running {
            under_way.run = Arc::downgrade(&run);
        }
        let run_cx = RunContext::new(run, cluster_state.cluster.clone());
        let running = execute(
            self.spec.clone(),
            cluster_state.primary.clone(),
            run_cx,
            self.inbox.clone(),
        )
        .instrument(span);
        term.spawn(&cluster_state.tasks, running.map(move |()| drop(guard)));
    }

    fn finish(&mut self, key: &Key, Finished { outcome, run_state }: Finished, now: Instant) {
        let Some(state) = self.scheduler.keys.get_mut(key) else {
            return;
        };
        let RunState {
            dependencies,
            memory,
            echoes,
            writes,
            depth,
            requeue_after,
            ..
        } = run_state;
        let (run, was_slowed) = (state.data.end_run(memory), state.loop_detector.is_slowed());

        let record = RunRecord {
            controller: self.spec.name.clone(),
            key: key.clone(),
            reasons: run.reasons,
            writes,
            error: if let Outcome::Failed(failure) = &outcome {
                Some(failure.message.clone())
            } else {
                None
            },
            duration: now.duration_since(state.running_since().unwrap_or(now)),
        };
        if let Some(auditor) = run.auditor {
            let _ = auditor.send(record.clone());
        }
        let is_absent = matches!(outcome, Outcome::Absent);
        if !is_absent && let Some(trace_observer) = &self.trace_observer {
            trace_observer(&Trace {
                record: &record,
                transitions: &run.transitions,
                trail: &run.trail,
                spec: &self.spec,
                dependencies: &dependencies,
            });
        }

        let was_retry = record.reasons == [Reason::Retry];
        let is_over = self.scheduler.finish(
            key,
            End {
                outcome,
                was_retry,
                dependencies,
                echoes,
                depth,
                requeue_after,
            },
            now,
        );
        self.scheduler.counters.handle_record(&record, is_absent);
        self.scheduler.keys[key].log(&record, was_slowed, &self.runtime.env.log);
        if !is_absent {
            self.runs += 1;
            self.runtime.observe(&record);
        }
        if is_over {
            self.forget(key);
        }
    }

    fn status(&self) -> ControllerStatus {
        let (queued, running) = self.scheduler.queue.load();
        let failing = self.scheduler.keys.iter().filter_map(|(key, state)| {
            let failure = state.failure()?;
            Some(FailingKey {
                key: key.clone(),
                error: failure.message.clone(),
                will_retry: !failure.terminal,
            })
        });
        let mut status = ControllerStatus {
            name: self.spec.name.clone(),
            keys: self.scheduler.keys.len(),
            queued,
            running,
            runs: self.runs,
            dependencies: self
                .scheduler
                .keys
                .values()
                .map(|state| state.tracker.dependency_count())
                .sum(),
            failing: failing.collect(),
            slowed: self
                .scheduler
                .keys
                .iter()
                .filter(|(_, state)| state.is_slowed(Instant::now()))
                .map(|(key, _)| key.clone())
                .collect(),
            waiting: self
                .clusters
                .values()
                .flat_map(ClusterState::waits)
                .cloned()
                .collect(),
        };
        status.failing.sort_by(|a, b| a.key.cmp(&b.key));
        status.slowed.sort();
        status.waiting.sort_by(|a, b| a.cluster.cmp(&b.cluster));
        status
    }
}
