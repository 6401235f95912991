//! Which key runs next. It is told what happened and the time, and does no I/O.
//!
//! A key is queued at most once and never runs twice at once. Each cluster has a queue; the clusters take
//! turns, and each may always use its share of the workers, however long the others hold theirs.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use foldhash::HashMap;
use tokio::time::Instant;

use crate::{ClusterName, Key};

/// One start in this many goes to the backlog, so that fresh changes cannot starve it.
const LOW_PRIORITY_TURN: u32 = 8;
/// Runs that wait for a cache hold no worker, but they do hold memory.
const MAX_PARKED_PER_CLUSTER: usize = 1024;
/// Once a cluster has this many, the rest of its backlog is likely to wait for the same caches. It then starts one key
/// for each run that ends and each [`BACKLOG_PAUSE`], so that only a cache that hangs comes to the limit above.
const MANY_PARKED: usize = 64;
const BACKLOG_PAUSE: Duration = Duration::from_millis(10);
/// Past this many in all, as when a large fleet starts, only a cluster that has few may start more.
const MAX_PARKED: usize = 4096;
const FEW_PARKED: usize = 8;
/// A table for this many is not worth shrinking.
const FEW_SLOTS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// The initial list, and retries.
    Low,
    Normal,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    Start(Key),
    /// A parked run has a worker again.
    Resume(Key),
}

/// What is to become of a key whose run has ended.
#[derive(Default)]
pub(crate) struct Next {
    /// Something changed during the run.
    pub dirty: bool,
    pub timer: Option<(Duration, Priority)>,
    /// Nothing starts the key for this long.
    pub hold: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Idle,
    /// Woken while on hold. Its timer is the end of the hold.
    Held,
    Queued(Priority),
    Working,
    Parked,
    Resuming,
}

/// A key's place in the queue, as an observer sees it.
#[derive(Clone, Copy)]
pub(crate) enum Activity {
    Idle,
    Scheduled,
    Queued,
    Working,
    Parked,
}

struct Slot {
    phase: Phase,
    timer: Option<(Instant, Priority)>,
    /// The earliest that it may start: the end of a hold, or the time at which it was queued.
    due: Option<Instant>,
}

/// The deques may hold stale keys; a key's phase is the truth.
#[derive(Default)]
struct ClusterQueue {
    open: bool,
    normal: VecDeque<Key>,
    low: VecDeque<Key>,
    resuming: VecDeque<Key>,
    working: usize,
    parked: usize,
    starts: u32,
    /// Whether it counts when the workers are shared out.
    is_active: bool,
    has_turn: bool,
    is_at_share: bool,
    awaits_parking: bool,
    is_backlog_paused: bool,
}

pub(crate) struct Queue {
    workers: usize,
    working: usize,
    parked: usize,
    draining: bool,
    adds: u64,
    /// A key that is idle, with no timer and no hold, has none.
    slots: HashMap<Key, Slot>,
    clusters: HashMap<ClusterName, ClusterQueue>,
    /// How many clusters have keys waiting or working.
    active: usize,
    /// The workers that each of them could use at the last poll.
    share: usize,
    /// The clusters that may have a key to start.
    turns: VecDeque<ClusterName>,
    /// Those that have one, and have used their share. They wait here, so that a poll need not visit them.
    at_share: VecDeque<ClusterName>,
    /// Those that may start a key once fewer than [`MAX_PARKED`] runs are parked.
    awaiting_parking: VecDeque<ClusterName>,
    /// Those whose backlog is paused, each with the end of that, the earliest first.
    paused: VecDeque<(Instant, ClusterName)>,
    timers: BTreeSet<(Instant, Key)>,
}

impl Queue {
    pub fn new(workers: usize) -> Self {
        Self {
            workers,
            working: 0,
            parked: 0,
            draining: false,
            adds: 0,
            slots: HashMap::default(),
            clusters: HashMap::default(),
            active: 0,
            share: workers,
            turns: VecDeque::new(),
            at_share: VecDeque::new(),
            awaiting_parking: VecDeque::new(),
            paused: VecDeque::new(),
            timers: BTreeSet::new(),
        }
    }

    /// Lets the keys of a cluster start. Until then they only queue.
    pub fn open_cluster(&mut self, cluster: &ClusterName) {
        self.cluster_with_turn(cluster).open = true;
    }

    /// Its keys must have been [forgotten](Self::forget).
    pub fn remove_cluster(&mut self, cluster: &ClusterName) {
        let Some(queue) = self.clusters.remove(cluster) else {
            return;
        };
        self.active -= usize::from(queue.is_active);
        if queue.has_turn {
            self.turns.retain(|other| other != cluster);
        }
        if queue.is_at_share {
            self.at_share.retain(|other| other != cluster);
        }
        if queue.awaits_parking {
            self.awaiting_parking.retain(|other| other != cluster);
        }
        self.paused.retain(|(_, other)| other != cluster);
    }

    /// From now on, only runs that have begun go on.
    pub fn drain(&mut self) {
        self.draining = true;
    }

    /// A wake during a run is for the caller to remember, and to pass as [`Next::dirty`].
    pub fn handle_wake(&mut self, key: &Key, priority: Priority, now: Instant) {
        let slot = self.slots.entry(key.clone()).or_insert(Slot {
            phase: Phase::Idle,
            timer: None,
            due: None,
        });
        match (slot.phase, slot.due.filter(|until| *until > now)) {
            (Phase::Idle, Some(until)) => {
                slot.phase = Phase::Held;
                self.set_timer(key, Some((until, priority)));
            }
            (Phase::Idle, None) => self.enqueue(key, priority, now),
            (Phase::Queued(queued), _) if queued < priority => self.enqueue(key, priority, now),
            _ => {}
        }
    }

    pub fn handle_park(&mut self, key: &Key) {
        if matches!(self.phase(key), Some(Phase::Working | Phase::Resuming)) {
            self.set_phase(key, Phase::Parked);
        }
    }

    pub fn handle_unpark(&mut self, key: &Key) {
        if self.phase(key) == Some(Phase::Parked) {
            self.set_phase(key, Phase::Resuming);
            self.cluster_with_turn(&key.cluster)
                .resuming
                .push_back(key.clone());
        }
    }

    pub fn handle_finish(&mut self, key: &Key, next: Next, now: Instant) {
        self.set_phase(key, Phase::Idle);
        if let Some(queue) = self.clusters.get_mut(&key.cluster) {
            queue.is_backlog_paused = false;
        }
        let Some(slot) = self.slots.get_mut(key) else {
            return;
        };
        slot.due = next.hold.map(|hold| now + hold);
        let not_before = next.hold.unwrap_or_default();
        self.set_timer(
            key,
            next.timer
                .map(|(delay, priority)| (now + delay.max(not_before), priority)),
        );
        if next.dirty {
            self.handle_wake(key, Priority::Normal, now);
        } else if next.timer.is_none() && next.hold.is_none() {
            self.remove_slot(key);
        }
    }

    pub fn forget(&mut self, key: &Key) {
        self.set_phase(key, Phase::Idle);
        self.set_timer(key, None);
        self.remove_slot(key);
    }

    fn remove_slot(&mut self, key: &Key) {
        self.slots.remove(key);
        if self.slots.len().max(FEW_SLOTS) * 8 < self.slots.capacity() {
            self.slots.shrink_to(self.slots.len() * 2);
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        let timer = self.timers.first().map(|(due, _)| *due);
        timer
            .into_iter()
            .chain(self.paused.front().map(|(end, _)| *end))
            .min()
    }

    /// The number of keys that are due but not started, and the number running.
    pub fn load(&self) -> (usize, usize) {
        let queued = self
            .slots
            .values()
            .filter(|slot| matches!(slot.phase, Phase::Queued(_) | Phase::Held))
            .count();
        (queued, self.running())
    }

    pub fn depth(&self, priority: Priority) -> usize {
        self.slots
            .values()
            .filter(|slot| slot.phase == Phase::Queued(priority))
            .count()
    }

    /// How often a key has entered the queue.
    pub fn adds(&self) -> u64 {
        self.adds
    }

    /// How long a key that starts now has been queued.
    pub fn waited(&self, key: &Key, now: Instant) -> Duration {
        self.slots
            .get(key)
            .and_then(|slot| slot.due)
            .map_or(Duration::ZERO, |due| now.duration_since(due))
    }

    pub fn working(&self) -> usize {
        self.working
    }

    /// What a key is doing, and when its timer ends.
    pub fn activity(&self, key: &Key) -> (Activity, Option<Instant>) {
        let Some(slot) = self.slots.get(key) else {
            return (Activity::Idle, None);
        };
        let activity = match slot.phase {
            Phase::Idle if slot.timer.is_some() => Activity::Scheduled,
            Phase::Idle => Activity::Idle,
            Phase::Held | Phase::Queued(_) => Activity::Queued,
            Phase::Working => Activity::Working,
            Phase::Parked | Phase::Resuming => Activity::Parked,
        };
        (activity, slot.timer.map(|(due, _)| due))
    }

    pub fn running(&self) -> usize {
        self.working + self.parked
    }

    pub fn poll(&mut self, now: Instant) -> Option<Action> {
        while let Some((_, key)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            let priority = self
                .slots
                .get(&key)
                .and_then(|slot| slot.timer)
                .map_or(Priority::Normal, |timer| timer.1);
            self.enqueue(&key, priority, now);
        }
        while let Some((_, cluster)) = self.paused.pop_front_if(|(end, _)| *end <= now) {
            self.cluster_with_turn(&cluster).is_backlog_paused = false;
        }
        loop {
            let share = (self.workers / self.active.max(1)).max(1);
            let cluster = self.next_turn(share)?;
            let action = self.take_from(&cluster, share, now);
            let queue = self.clusters.get_mut(&cluster)?;
            let waiting =
                !(queue.normal.is_empty() && queue.low.is_empty() && queue.resuming.is_empty());
            if action.is_some() {
                self.cluster_with_turn(&cluster);
                return action;
            }
            if !queue.open || !(waiting || queue.working > 0) {
                self.active -= usize::from(std::mem::take(&mut queue.is_active));
                if queue.open {
                    for keys in [&mut queue.normal, &mut queue.low, &mut queue.resuming] {
                        keys.shrink_to(4);
                    }
                }
            } else if waiting
                && self.working >= self.workers
                && queue.working >= share
                && !std::mem::replace(&mut queue.is_at_share, true)
            {
                self.at_share.push_back(cluster);
            }
        }
    }

    fn next_turn(&mut self, share: usize) -> Option<ClusterName> {
        // A share is above one only while there are fewer active clusters than workers.
        if std::mem::replace(&mut self.share, share) < share {
            for cluster in std::mem::take(&mut self.at_share) {
                self.cluster_with_turn(&cluster).is_at_share = false;
            }
        }
        // They have waited longest for a free worker.
        if let Some(cluster) = self.at_share.pop_front_if(|_| self.working < self.workers) {
            self.clusters.get_mut(&cluster)?.is_at_share = false;
            return Some(cluster);
        }
        let has_room = self.turns.is_empty() && self.parked < MAX_PARKED;
        if let Some(cluster) = self.awaiting_parking.pop_front_if(|_| has_room) {
            self.clusters.get_mut(&cluster)?.awaits_parking = false;
            self.cluster_with_turn(&cluster);
        }
        let cluster = self.turns.pop_front()?;
        self.clusters.get_mut(&cluster)?.has_turn = false;
        Some(cluster)
    }

    fn take_from(&mut self, cluster: &ClusterName, share: usize, now: Instant) -> Option<Action> {
        let queue = self.clusters.get_mut(cluster)?;
        if !queue.open || (self.working >= self.workers && queue.working >= share) {
            return None;
        }
        let pop = |keys: &mut VecDeque<Key>, phase: Phase| {
            std::iter::from_fn(|| keys.pop_front())
                .find(|key| self.slots.get(key).is_some_and(|slot| slot.phase == phase))
        };
        if let Some(key) = pop(&mut queue.resuming, Phase::Resuming) {
            self.set_phase(&key, Phase::Working);
            return Some(Action::Resume(key));
        }
        if self.draining || queue.parked >= MAX_PARKED_PER_CLUSTER {
            return None;
        }
        if self.parked >= MAX_PARKED && queue.parked >= FEW_PARKED {
            if !std::mem::replace(&mut queue.awaits_parking, true) {
                self.awaiting_parking.push_back(cluster.clone());
            }
            return None;
        }
        let mut order = [
            (&mut queue.normal, Priority::Normal),
            (&mut queue.low, Priority::Low),
        ];
        if queue.starts % LOW_PRIORITY_TURN == LOW_PRIORITY_TURN - 1 {
            order.reverse();
        }
        let has_many_parked = queue.parked >= MANY_PARKED;
        let skips_backlog = has_many_parked && queue.is_backlog_paused;
        let (key, priority) = order
            .into_iter()
            .filter(|(_, priority)| *priority != Priority::Low || !skips_backlog)
            .find_map(|(keys, priority)| Some((pop(keys, Phase::Queued(priority))?, priority)))?;
        if has_many_parked && priority == Priority::Low {
            queue.is_backlog_paused = true;
            self.paused
                .push_back((now + BACKLOG_PAUSE, cluster.clone()));
        }
        queue.starts = queue.starts.wrapping_add(1);
        self.set_phase(&key, Phase::Working);
        Some(Action::Start(key))
    }

    fn enqueue(&mut self, key: &Key, priority: Priority, now: Instant) {
        if let Some(slot) = self
            .slots
            .get_mut(key)
            .filter(|slot| !matches!(slot.phase, Phase::Queued(_)))
        {
            slot.due = Some(now);
            self.adds += 1;
        }
        self.set_timer(key, None);
        self.set_phase(key, Phase::Queued(priority));
        let queue = self.cluster_with_turn(&key.cluster);
        if priority == Priority::Normal {
            &mut queue.normal
        } else {
            &mut queue.low
        }
        .push_back(key.clone());
    }

    fn cluster_with_turn(&mut self, cluster: &ClusterName) -> &mut ClusterQueue {
        let queue = self.clusters.entry(cluster.clone()).or_default();
        self.active += usize::from(!std::mem::replace(&mut queue.is_active, true));
        if !std::mem::replace(&mut queue.has_turn, true) {
            self.turns.push_back(cluster.clone());
        }
        queue
    }

    fn phase(&self, key: &Key) -> Option<Phase> {
        self.slots.get(key).map(|slot| slot.phase)
    }

    /// The only place where a phase, and with it the counts of workers, changes during a run.
    fn set_phase(&mut self, key: &Key, phase: Phase) {
        let Some(slot) = self.slots.get_mut(key) else {
            return;
        };
        let before = std::mem::replace(&mut slot.phase, phase);
        let Some(queue) = self.clusters.get_mut(&key.cluster) else {
            return;
        };
        let working = |phase| usize::from(phase == Phase::Working);
        let parked = |phase| usize::from(matches!(phase, Phase::Parked | Phase::Resuming));
        self.working = self.working + working(phase) - working(before);
        queue.working = queue.working + working(phase) - working(before);
        self.parked = self.parked + parked(phase) - parked(before);
        queue.parked = queue.parked + parked(phase) - parked(before);
        // What it held may have kept another of the cluster's keys from starting.
        if working(before) + parked(before) > 0 {
            self.cluster_with_turn(&key.cluster);
        }
    }

    fn set_timer(&mut self, key: &Key, timer: Option<(Instant, Priority)>) {
        let Some(slot) = self.slots.get_mut(key) else {
            return;
        };
        if let Some((due, _)) = std::mem::replace(&mut slot.timer, timer) {
            self.timers.remove(&(due, key.clone()));
        }
        self.timers.extend(timer.map(|(due, _)| (due, key.clone())));
    }
}

#[cfg(test)]
mod tests;
