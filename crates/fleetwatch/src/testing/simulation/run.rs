//! One run of one key. It reads and writes as a context does, in pieces that anything can come between.

use std::sync::Arc;

use super::{
    query::Query,
    server::{Access, Change, Objects, PLACES, Place, State},
    stage::{Flaw, Milestone, Stage},
};
use crate::{
    cache::{
        ChangeFilter, Interest, ReadState, Role, Selection, Subscription, Watcher, WriterId,
        Written,
    },
    scheduler::tracker::Dependencies,
};

#[derive(Clone, Copy, Debug)]
pub enum Task {
    Read(Query),
    /// Applies or deletes an object, or finds it as it should be.
    Write(Place),
}

impl Task {
    fn query(self) -> (Query, Role) {
        match self {
            Self::Read(query) => (query, Role::Read),
            Self::Write(place) => (Query::child(place), Role::Write),
        }
    }
}

/// What a run took to be true. It must run again unless all of it still is.
#[derive(Debug)]
pub struct Belief {
    pub query: Query,
    /// Absent if the read failed.
    pub objects: Option<Objects>,
    pub from_write: bool,
}

/// What outlasts a run.
#[derive(Default)]
pub struct Memory {
    /// The key's last write to each object.
    written: [Option<Change>; PLACES],
    in_doubt: [bool; PLACES],
}

enum Phase {
    Begin,
    Registered(Subscription),
    Parked(Subscription),
    /// The read has failed, and has yet to ask to be told when that may change.
    Failing(Subscription),
    /// Only with [`Flaw::ReadBeforeRegistering`].
    ReadUnregistered(Subscription, Objects),
    Planned {
        place: Place,
        cached: Option<State>,
    },
    Committed {
        change: Change,
        surely_ours: bool,
    },
}

pub enum Progress {
    Went,
    Blocked,
    Park,
    Unpark,
    Done,
}

pub struct Run {
    pub dependencies: Dependencies,
    pub echoes: Vec<u64>,
    pub beliefs: Vec<Belief>,
    pub memory: Memory,
    writer: WriterId,
    watcher: Arc<dyn Watcher>,
    /// The last is the current one.
    tasks: Vec<Task>,
    phase: Phase,
}

impl Run {
    pub fn new(
        writer: WriterId,
        watcher: Arc<dyn Watcher>,
        tasks: Vec<Task>,
        memory: Memory,
    ) -> Self {
        let (dependencies, echoes, beliefs) = Default::default();
        Self {
            dependencies,
            echoes,
            beliefs,
            memory,
            writer,
            watcher,
            tasks,
            phase: Phase::Begin,
        }
    }

    /// With `out_of_time`, a read that is waiting gives up.
    pub fn step(&mut self, out_of_time: bool, stage: &mut Stage) -> Progress {
        let Some(&task) = self.tasks.last() else {
            return Progress::Done;
        };
        let (query, role) = task.query();
        match std::mem::replace(&mut self.phase, Phase::Begin) {
            Phase::Begin => {
                trace!(stage, "key {}: begins {task:?}", self.writer);
                let role = if stage.flaw == Some(Flaw::ReadBeforeRegistering) {
                    Role::Hold
                } else {
                    role
                };
                self.phase =
                    Phase::Registered(stage.cache.subscribe(query.interest(role), &self.watcher));
                self.confirm_writes(&query, stage);
            }
            Phase::Registered(held) => match held.read(None, Some(self.writer)) {
                read_state @ (ReadState::Loading(_) | ReadState::Behind) => {
                    if matches!(read_state, ReadState::Behind) {
                        stage.reach(Milestone::WaitedForOwnWrite);
                    }
                    self.phase = Phase::Parked(held);
                    return Progress::Park;
                }
                read_state => self.conclude(task, held, read_state, stage),
            },
            Phase::Parked(held) => match held.read(None, Some(self.writer)) {
                ReadState::Loading(_) | ReadState::Behind if !out_of_time => {
                    self.phase = Phase::Parked(held);
                    return Progress::Blocked;
                }
                read_state => {
                    self.conclude(task, held, read_state, stage);
                    return Progress::Unpark;
                }
            },
            Phase::Failing(held) => self.await_recovery(task, held, stage),
            Phase::ReadUnregistered(_held, objects) => {
                self.believe(
                    task,
                    stage.cache.subscribe(query.interest(role), &self.watcher),
                    objects,
                );
            }
            Phase::Planned { place, cached } => self.commit(place, cached, stage),
            Phase::Committed {
                change,
                surely_ours,
            } => self.take_reply(change, surely_ours, stage),
        }
        Progress::Went
    }

    /// Ends the run wherever it is, as a timeout does.
    pub fn cancel(&mut self) {
        self.tasks.clear();
        match std::mem::replace(&mut self.phase, Phase::Begin) {
            Phase::Registered(held) | Phase::Parked(held) | Phase::Failing(held) => {
                self.dependencies.add(held);
            }
            Phase::Committed { change, .. } => self.memory.in_doubt[change.place.0] = true,
            Phase::Begin | Phase::ReadUnregistered(..) | Phase::Planned { .. } => {}
        }
    }

    fn conclude(
        &mut self,
        task: Task,
        held: Subscription,
        read_state: ReadState,
        stage: &mut Stage,
    ) {
        let Ok(found) = held.finish_read(read_state) else {
            self.phase = Phase::Failing(held);
            return;
        };
        let objects = stage
            .server
            .states_of(found.iter().map(|found| &found.record));
        trace!(
            stage,
            "key {}: reads {:?}",
            self.writer,
            objects.map(|state| state.map(|state| state.version))
        );
        self.check_own_writes(&task.query().0, &objects, stage);
        if stage.flaw == Some(Flaw::ReadBeforeRegistering) {
            self.phase = Phase::ReadUnregistered(held, objects);
        } else {
            self.believe(task, held, objects);
        }
    }

    fn believe(&mut self, task: Task, held: Subscription, objects: Objects) {
        self.dependencies.add(held);
        self.beliefs.push(Belief {
            query: task.query().0,
            objects: Some(objects),
            from_write: false,
        });
        match task {
            Task::Read(_) => drop(self.tasks.pop()),
            Task::Write(place) => {
                self.phase = Phase::Planned {
                    place,
                    cached: objects[place.0],
                }
            }
        }
    }

    /// The run goes on without the result, so only the cache can bring it back.
    fn await_recovery(&mut self, task: Task, held: Subscription, stage: &mut Stage) {
        let selection = Selection {
            scope: held.selection().scope,
            ..Selection::default()
        };
        let interest = Interest {
            selection,
            filter: ChangeFilter::Whole,
            role: Role::Recovery,
        };
        let recovery = stage.cache.subscribe(interest, &self.watcher);
        if let read_state @ ReadState::Ready(_) = held.read(None, Some(self.writer)) {
            return self.conclude(task, held, read_state, stage);
        }
        trace!(stage, "key {}: its read fails", self.writer);
        stage.reach(Milestone::ReadFailed);
        self.dependencies.add(recovery);
        self.dependencies.add(held);
        self.beliefs.push(Belief {
            query: task.query().0,
            objects: None,
            from_write: false,
        });
        self.tasks.pop();
    }

    /// Each object must be found as it was at, or after, the key's last write to it.
    fn check_own_writes(&self, query: &Query, objects: &Objects, stage: &Stage) {
        for place in
            Place::all().filter(|place| query.may_include(*place) && stage.server.restores == 0)
        {
            let Some(Change {
                version: written,
                old,
                new,
                ..
            }) = self.memory.written[place.0]
            else {
                continue;
            };
            // The reply to a delete has no version. So if the object entered a dedicated informer's
            // selector after the key last saw it, that informer can show it once more.
            let entered_later = |state: State| {
                query.dedicated
                    && new.is_none()
                    && old.is_some_and(|old| old.version < state.version)
            };
            let mut since = stage
                .server
                .log
                .iter()
                .filter(|change| change.place == place && change.version >= written);
            let current = match objects[place.0] {
                Some(state) => state.version >= written || entered_later(state),
                None => since.any(|change| query.sees(change.new).is_none()),
            };
            assert!(
                current,
                "{query:?} does not show the key's own write of {place:?} at {written}"
            );
        }
    }

    fn commit(&mut self, place: Place, cached: Option<State>, stage: &mut Stage) {
        if stage.calm || stage.server.access == Access::NotServed || stage.random.u8(..4) == 0 {
            self.tasks.pop();
            return;
        }
        // A write to an existing object is guarded, and after a conflict is planned again on the live one.
        let live = stage.server.objects[place.0];
        let deletes = cached
            .zip(live)
            .is_some_and(|(cached, live)| cached.uid == live.uid)
            && stage.mishap(3);
        let content = live
            .map(|live| live.content)
            .unwrap_or_default()
            .changed(&mut stage.random);
        let change = stage.server.write(place, (!deletes).then_some(content));
        trace!(stage, "key {}: commits {change:?}", self.writer);
        // A delete is guarded by the uid alone, so the key knows of no later state than the cached one.
        let change = if deletes {
            Change {
                old: cached,
                ..change
            }
        } else {
            change
        };
        self.memory.written[place.0] = Some(change);
        self.phase = Phase::Committed {
            change,
            surely_ours: cached.is_some() || live.is_none(),
        };
    }

    fn take_reply(&mut self, change: Change, surely_ours: bool, stage: &mut Stage) {
        trace!(
            stage,
            "key {}: gets the reply to {}", self.writer, change.version
        );
        self.tasks.pop();
        let query = Query::child(change.place);
        self.beliefs
            .retain(|belief| belief.query != query || belief.objects.is_none());
        if stage.mishap(8) {
            stage.reach(Milestone::ReplyLost);
            self.memory.in_doubt[change.place.0] = true;
            return;
        }
        let record = stage.server.record(
            &change.new.or(change.old).expect("a write has an object"),
            false,
        );
        let event_id = if change.new.is_some() {
            record.event_id()
        } else {
            record.deletion_event_id()
        };
        self.echoes.extend(surely_ours.then_some(event_id));
        let written = if change.new.is_some() {
            Written::Stored
        } else {
            Written::Removed
        };
        self.note(&written(record), stage);
        let mut objects = Objects::default();
        objects[change.place.0] = change.new;
        self.beliefs.push(Belief {
            query,
            objects: Some(objects),
            from_write: true,
        });
    }

    fn confirm_writes(&mut self, query: &Query, stage: &Stage) {
        for place in Place::all().filter(|place| query.may_include(*place)) {
            if std::mem::take(&mut self.memory.in_doubt[place.0]) {
                let version = stage.server.version.to_string().into();
                let written = match stage.server.objects[place.0] {
                    Some(state) => Written::Stored(stage.server.record(&state, false)),
                    None => Written::Missing {
                        name: place.object_name(),
                        version,
                    },
                };
                self.note(&written, stage);
            }
        }
    }

    fn note(&self, written: &Written, stage: &Stage) {
        if stage.flaw != Some(Flaw::NoFloors) {
            stage.cache.note_write(self.writer, written);
        }
    }
}
