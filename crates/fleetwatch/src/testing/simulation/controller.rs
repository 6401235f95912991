//! Feeds the trackers and the queue as the dispatcher does, with messages that may arrive late.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    run::{Belief, Memory, Progress, Run, Task},
    stage::{Milestone, Stage},
};
use crate::{
    ClusterName, Key, ObjectName, Reason,
    cache::{Notice, Watcher, WriterId},
    scheduler::{
        queue::{Action, Next, Priority, Queue},
        tracker::Tracker,
        wake::Wake,
    },
};

const LANES: [&str; 2] = ["east", "west"];

enum Message {
    Wake(Wake),
    Park,
    Unpark,
    Finish { run: Box<Run>, cancelled: bool },
}

type Outbox = Arc<Mutex<Vec<(WriterId, Message)>>>;

struct Handle(WriterId, Outbox);

impl Watcher for Handle {
    fn notify(&self, notice: Notice<'_>) {
        self.1
            .lock()
            .extend(Wake::from_notice(&notice, false).map(|wake| (self.0, Message::Wake(wake))));
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Claim {
    Idle,
    Working,
    Parked,
}

struct KeyState {
    key: Key,
    tasks: Vec<Task>,
    handle: Arc<Handle>,
    tracker: Tracker,
    /// What the dispatcher has heard of the key's run.
    claim: Claim,
    run: Option<Run>,
    awaits_worker: bool,
    memory: Memory,
    /// Those of the last run. Absent while a run is owed whatever happens.
    beliefs: Option<Vec<Belief>>,
    retiring: bool,
}

pub struct Controller {
    queue: Queue,
    workers: usize,
    keys: BTreeMap<WriterId, KeyState>,
    next_id: WriterId,
    outbox: Outbox,
    inbox: VecDeque<(WriterId, Message)>,
}

impl Controller {
    pub fn new(workers: usize) -> Self {
        let mut queue = Queue::new(workers);
        for lane in LANES {
            queue.open_cluster(&ClusterName::from(lane));
        }
        let (keys, outbox, inbox) = Default::default();
        Self {
            queue,
            workers,
            keys,
            next_id: 0,
            outbox,
            inbox,
        }
    }

    pub fn ids(&self) -> Vec<WriterId> {
        self.keys.keys().copied().collect()
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.queue.next_timer()
    }

    pub fn add_key(&mut self, tasks: Vec<Task>, stage: &mut Stage) {
        let id = self.next_id;
        self.next_id += 1;
        let cluster = LANES[stage.random.usize(..LANES.len())].into();
        let state = KeyState {
            key: Key {
                cluster,
                object: Some(ObjectName::cluster_scoped(&id.to_string())),
            },
            tasks,
            handle: Arc::new(Handle(id, self.outbox.clone())),
            tracker: Tracker::default(),
            claim: Claim::Idle,
            run: None,
            awaits_worker: false,
            memory: Memory::default(),
            beliefs: None,
            retiring: false,
        };
        self.keys.insert(id, state);
        self.trigger(id, false);
    }

    /// Wakes a key from outside. A `retiring` one will find that its object has gone.
    pub fn trigger(&mut self, id: WriterId, retiring: bool) {
        self.keys
            .get_mut(&id)
            .into_iter()
            .for_each(|state| state.retiring |= retiring);
        self.send(id, Message::Wake(Wake::because(Reason::Started)));
    }

    fn send(&mut self, id: WriterId, message: Message) {
        self.outbox.lock().push((id, message));
        self.collect_messages();
    }

    /// One change wakes keys in the order of a hash map, which a replay must not depend on.
    pub fn collect_messages(&mut self) {
        let mut sent = self.outbox.lock();
        sent.sort_by_key(|(id, _)| *id);
        self.inbox.extend(sent.drain(..));
    }

    /// Handles some messages and starts what is due. Returns whether there was anything to do.
    pub fn dispatch(&mut self, stage: &mut Stage) -> bool {
        let mut busy = !self.inbox.is_empty();
        while let Some((id, message)) = self.inbox.pop_front() {
            self.handle(id, message, stage);
            // Nor on the order of one key's wakes, so a batch never ends between two of them.
            if self
                .inbox
                .front()
                .is_some_and(|next| next.0 != id || !matches!(next.1, Message::Wake(_)))
                && stage.mishap(4)
            {
                break;
            }
        }
        while let Some(action) = self.queue.poll(stage.now) {
            self.act(action, stage);
            busy = true;
        }
        busy
    }

    fn handle(&mut self, id: WriterId, message: Message, stage: &mut Stage) {
        let Some(state) = self.keys.get_mut(&id) else {
            return;
        };
        match message {
            Message::Wake(wake) => {
                trace!(stage, "key {id}: is told {}", wake.reason);
                let priority = if wake.role.is_none() {
                    Priority::Low
                } else {
                    Priority::Normal
                };
                if state.tracker.handle_wake(wake) {
                    self.queue.handle_wake(&state.key, priority, stage.now);
                } else if state.claim == Claim::Idle {
                    stage.reach(Milestone::EchoIgnored);
                }
            }
            Message::Park => {
                state.claim = Claim::Parked;
                self.queue.handle_park(&state.key);
            }
            Message::Unpark => self.queue.handle_unpark(&state.key),
            Message::Finish { run, cancelled } => self.finish(id, *run, cancelled, stage),
        }
    }

    fn finish(&mut self, id: WriterId, run: Run, cancelled: bool, stage: &mut Stage) {
        let state = self.keys.get_mut(&id).expect("the caller found it");
        let failed = cancelled || stage.mishap(8);
        let retried = cancelled || (failed && stage.random.bool());
        let dirty = state.tracker.finish(!failed, run.dependencies, run.echoes);
        trace!(
            stage,
            "key {id}: finishes; failed {failed}, retried {retried}, dirty {dirty}"
        );
        if dirty {
            stage.reach(Milestone::WokenDuringRun);
        }
        (state.claim, state.memory, state.beliefs) =
            (Claim::Idle, run.memory, (!retried).then_some(run.beliefs));
        if state.retiring && !failed && !dirty {
            self.queue.forget(&state.key);
            let handle = self.keys.remove(&id).expect("it is there").handle;
            // The run still has its own reference.
            assert_eq!(
                Arc::strong_count(&handle),
                2,
                "a key that has gone left a dependency behind"
            );
            return;
        }
        let timer = retried.then(|| {
            (
                Duration::from_millis(stage.random.u64(..2000)),
                Priority::Low,
            )
        });
        let hold = stage.mishap(8).then_some(Duration::from_secs(1));
        self.queue
            .handle_finish(&state.key, Next { dirty, timer, hold }, stage.now);
    }

    fn act(&mut self, action: Action, stage: &mut Stage) {
        let (Action::Start(key) | Action::Resume(key)) = &action;
        let working = || {
            self.keys
                .values()
                .filter(|state| state.claim == Claim::Working)
        };
        let in_lane = working()
            .filter(|state| state.key.cluster == key.cluster)
            .count();
        assert!(
            working().count() < self.workers || in_lane < self.workers,
            "{key} got a worker too many"
        );
        let (id, state) = self
            .keys
            .iter_mut()
            .find(|(_, state)| state.key == *key)
            .expect("a key that has gone ran");
        trace!(stage, "key {id}: {action:?}");
        let before = std::mem::replace(&mut state.claim, Claim::Working);
        state.awaits_worker = false;
        if matches!(action, Action::Resume(_)) {
            return assert_eq!(
                before,
                Claim::Parked,
                "{key} was resumed without having parked"
            );
        }
        assert_eq!(before, Claim::Idle, "{key} runs twice at once");
        state.tracker.start();
        // What a reconciler reads depends on what it finds, so no two runs need be alike.
        let tasks = state
            .tasks
            .iter()
            .copied()
            .filter(|_| !state.retiring && !stage.mishap(6))
            .collect();
        state.run = Some(Run::new(
            *id,
            state.handle.clone(),
            tasks,
            std::mem::take(&mut state.memory),
        ));
    }

    /// Takes a key's run one piece further. Returns whether it could go on.
    pub fn advance(&mut self, id: WriterId, out_of_time: bool, stage: &mut Stage) -> bool {
        let Some(state) = self.keys.get_mut(&id).filter(|state| !state.awaits_worker) else {
            return false;
        };
        let Some(run) = &mut state.run else {
            return false;
        };
        let cancelled = stage.mishap(60);
        if cancelled {
            run.cancel();
        }
        let message = match run.step(out_of_time, stage) {
            Progress::Went => return true,
            Progress::Blocked => return false,
            Progress::Park => Message::Park,
            Progress::Unpark => {
                state.awaits_worker = true;
                Message::Unpark
            }
            Progress::Done => Message::Finish {
                run: Box::new(state.run.take().expect("it ran")),
                cancelled,
            },
        };
        self.send(id, message);
        true
    }

    pub fn check_at_rest(&self, stage: &Stage) {
        assert_eq!(
            self.queue.load(),
            (0, 0),
            "a key is stuck in the queue, or a read waits for ever"
        );
        for (id, state) in &self.keys {
            let beliefs = state
                .beliefs
                .as_ref()
                .unwrap_or_else(|| panic!("key {id} is still owed a run"));
            for Belief {
                query,
                objects,
                from_write,
            } in beliefs
            {
                let objects =
                    objects.unwrap_or_else(|| panic!("key {id} missed the recovery of {query:?}"));
                // A restore can take back a write and put another in its place, under the same version.
                if !(*from_write && stage.server.restores > 0) {
                    let now = query.sees_all(&stage.server.objects);
                    assert_eq!(
                        query.sees_all(&objects),
                        now,
                        "key {id} missed a change to {query:?}"
                    );
                }
            }
        }
    }
}
