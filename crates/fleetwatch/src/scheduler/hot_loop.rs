//! Noticing keys that keep waking themselves or each other.
//!
//! A write has a depth: one more than that of the write which woke its run. Ordinary work ends after
//! a few steps, or waits for the outside world and so starts from zero. Only a loop goes ever deeper.
//! A run that was also given new input from outside starts from zero too, or a busy key that reads
//! what it writes would look like a loop.
//!
//! A key that asks time after time to run again at once is a loop too, whether or not it writes.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::wake::Wake;
use crate::{ObjectRef, Reason, cache::Role};

const MAX_UNSLOWED_DEPTH: u32 = 20;
/// Keys that are less deep keep no note of outside changes, which saves most keys the memory.
const MIN_SUSPECT_DEPTH: u32 = 4;
const MAX_OUTSIDE_WAKES: usize = 16;
const FIRST_HOLD: Duration = Duration::from_millis(100);
const MAX_HOLD: Duration = Duration::from_secs(30);
/// A rival that undoes a repair within this time is taken for a program, not a person.
const RIVAL_REACTION: Duration = Duration::from_secs(1);
/// A timer this short is a request to run again at once.
const SHORT_TIMER: Duration = Duration::from_millis(100);
const MAX_SHORT_TIMERS: u32 = 20;
/// Less than the longest hold, since such a key may be working through a long job step by step.
const MAX_STRETCHED_TIMER: Duration = Duration::from_secs(1);
const WRITES_PER_GENERATION: usize = 3000;

/// The depths of this process's recent writes, by the ids of their events.
#[derive(Default)]
pub(crate) struct WriteDepths(Mutex<[HashMap<u64, u32>; 2]>);

impl WriteDepths {
    fn depth_of(&self, event_id: u64) -> Option<u32> {
        self.0
            .lock()
            .iter()
            .find_map(|writes| writes.get(&event_id))
            .copied()
    }

    fn depth_behind(&self, wake: &Wake) -> Option<u32> {
        self.depth_of(wake.event_id?)
    }

    fn note(&self, event_id: u64, depth: u32) {
        let mut generations = self.0.lock();
        if generations[0].len() == WRITES_PER_GENERATION {
            generations.swap(0, 1);
            generations[0].clear();
        }
        generations[0].insert(event_id, depth);
    }
}

/// How deep in a loop one key is.
#[derive(Default)]
pub(crate) struct LoopDetector {
    depth: u32,
    /// A repair before this time continues a fight with a writer outside this process.
    fight_until: Option<Instant>,
    suspect: Option<Box<SuspectWakes>>,
    /// How many runs in a row have asked for a short timer.
    short_timers: u32,
}

/// What has woken a key that is deep enough to be in a loop.
#[derive(Default)]
struct SuspectWakes {
    /// The deepest write known to have woken the key. A long hold outlasts the table of recent writes.
    depth: u32,
    /// Wakes that no write of this process is known to have caused.
    outside: Vec<Wake>,
}

impl LoopDetector {
    pub fn handle_wake(&mut self, wake: &Wake, write_depths: &WriteDepths) {
        if self.depth < MIN_SUSPECT_DEPTH {
            return;
        }
        let (is_held, suspect) = (self.is_held(), self.suspect.get_or_insert_default());
        match write_depths.depth_behind(wake) {
            Some(depth) if is_held => suspect.depth = suspect.depth.max(depth),
            Some(_) => {}
            None => {
                suspect
                    .outside
                    .retain(|earlier| write_depths.depth_behind(earlier).is_none());
                if suspect.outside.len() < MAX_OUTSIDE_WAKES {
                    suspect.outside.push(wake.clone());
                }
            }
        }
    }

    pub fn start(&mut self, wakes: &[Wake], now: Instant) -> WakeCauses {
        let fighting = self.fight_until.is_some_and(|until| now < until);
        let disturbed = wakes
            .iter()
            .filter(|wake| fighting && wake.role == Some(Role::Write));
        let suspect = self.suspect.take().map(|it| *it).unwrap_or_default();
        WakeCauses {
            event_ids: wakes.iter().filter_map(|wake| wake.event_id).collect(),
            disturbed: disturbed.map(|wake| wake.reason.clone()).collect(),
            outside: suspect.outside,
            previous: self.depth,
            inherited: suspect.depth,
        }
    }

    /// `depth` is that of the run's deepest write, or zero if it changed nothing. Returns how long to hold the key.
    pub fn finish(&mut self, depth: u32, now: Instant) -> Option<Duration> {
        self.depth = depth;
        let hold = depth
            .checked_sub(MAX_UNSLOWED_DEPTH + 1)
            .map(|over| (FIRST_HOLD * (1 << over.min(16))).min(MAX_HOLD));
        self.fight_until = (depth > 0).then(|| now + hold.unwrap_or_default() + RIVAL_REACTION);
        hold
    }

    /// The timer that a run gets for the one that it asked for. Changes still run the key at once.
    pub fn pace(&mut self, requested: Option<Duration>) -> Option<Duration> {
        let is_short = requested.is_some_and(|delay| delay < SHORT_TIMER);
        self.short_timers = if is_short {
            self.short_timers.saturating_add(1)
        } else {
            0
        };
        match self.short_timers.checked_sub(MAX_SHORT_TIMERS + 1) {
            Some(over) => Some((SHORT_TIMER * (1 << over.min(16))).min(MAX_STRETCHED_TIMER)),
            None => requested,
        }
    }

    /// Whether it is slowed for its writes, and not only for its timers.
    pub fn is_held(&self) -> bool {
        self.depth > MAX_UNSLOWED_DEPTH
    }

    /// Like [`Self::is_slowed`], except that a loop is over once its hold has passed and nothing has woken the key.
    pub fn is_slowed_at(&self, time: Instant) -> bool {
        let goes_on = self.fight_until.is_some_and(|until| time < until);
        (self.is_held() && goes_on) || self.short_timers > MAX_SHORT_TIMERS
    }

    pub fn is_slowed(&self) -> bool {
        self.is_held() || self.short_timers > MAX_SHORT_TIMERS
    }
}

/// What woke a run, as far as the depth of its writes goes.
#[derive(Default)]
pub(crate) struct WakeCauses {
    event_ids: Vec<u64>,
    disturbed: Vec<Reason>,
    outside: Vec<Wake>,
    previous: u32,
    inherited: u32,
}

impl WakeCauses {
    /// Records a write that changed `object`, and returns its depth. The lookup happens this late
    /// because a write's event often arrives before its reply.
    pub fn note_write(&self, object: &ObjectRef, event_id: u64, write_depths: &WriteDepths) -> u32 {
        let is_repair = self.disturbed.iter().any(|reason| {
            matches!(reason, Reason::Updated(disturbed) | Reason::Deleted(disturbed) if disturbed == object)
        });
        let causes = self
            .event_ids
            .iter()
            .filter_map(|event_id| write_depths.depth_of(*event_id));
        let deepest = causes
            .chain(is_repair.then_some(self.previous))
            .fold(self.inherited, u32::max);
        let depth = if self.has_new_input(object, write_depths) {
            1
        } else {
            deepest.saturating_add(1)
        };
        write_depths.note(event_id, depth);
        depth
    }

    /// Whether a change from outside may explain a write. One that undoes the key's work does not,
    /// and neither does the world's answer on the written object itself, such as its status.
    fn has_new_input(&self, written: &ObjectRef, write_depths: &WriteDepths) -> bool {
        let undoes_work = |wake: &Wake| {
            let same_change =
                |other: &Wake| other.event_id == wake.event_id && other.reason == wake.reason;
            self.outside
                .iter()
                .any(|other| other.role == Some(Role::Write) && same_change(other))
        };
        let is_input = |wake: &Wake| match &wake.reason {
            Reason::Added(object) | Reason::Updated(object) | Reason::Deleted(object) => {
                object != written || wake.role == Some(Role::Primary)
            }
            reason => matches!(reason, Reason::Source(_)),
        };
        self.outside.iter().any(|wake| {
            is_input(wake) && !undoes_work(wake) && write_depths.depth_behind(wake).is_none()
        })
    }
}
