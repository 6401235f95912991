//! Carries out an informer's steps as the driver does, but in pieces that anything can come between.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::{
    server::{Access, Objects, Place},
    stage::{Flaw, Milestone, Stage},
};
use crate::{
    Cause, Error,
    cache::{InformerHandle, StoreWriter},
    client::status_error,
    informer::{
        Sink,
        state::{ReflectorState, Step},
    },
    object::Scope,
};

pub const RELIST_PERIOD: Duration = Duration::from_secs(3600);
const WATCH_TIMEOUT: Duration = Duration::from_secs(300);

/// The cache's hold on an informer. The flag asks for a relist.
struct Leash(Arc<AtomicBool>);

impl InformerHandle for Leash {
    fn relist(&self) {
        self.0.store(true, Relaxed);
    }
}

/// An informer that the cache has asked for.
pub struct Launch {
    pub scope: Scope,
    feed: StoreWriter,
    relist: Weak<AtomicBool>,
}

impl Launch {
    pub fn new(feed: StoreWriter, scope: &Scope) -> (Self, Box<dyn InformerHandle>) {
        let relist = Arc::default();
        (
            Self {
                scope: scope.clone(),
                feed,
                relist: Arc::downgrade(&relist),
            },
            Box::new(Leash(relist)),
        )
    }
}

enum Phase {
    Idle,
    Requested(Step),
    /// The server has taken a snapshot, which is on its way.
    Loading {
        step: Step,
        objects: Box<Objects>,
        version: u64,
    },
    Watching {
        proven: bool,
    },
}

pub struct Informer {
    pub scope: Scope,
    feed: StoreWriter,
    relist: Weak<AtomicBool>,
    machine: ReflectorState,
    phase: Phase,
    /// How often the server had been restored at the last snapshot, and at the last request.
    restores_at_snapshot: u32,
    restores_at_request: u32,
}

impl Informer {
    pub fn new(
        Launch {
            scope,
            feed,
            relist,
        }: Launch,
        stage: &mut Stage,
    ) -> Self {
        let machine = ReflectorState::new(
            stage.random.bool(),
            RELIST_PERIOD,
            stage.random.fork(),
            stage.now,
        );
        Self {
            scope,
            feed,
            relist,
            machine,
            phase: Phase::Idle,
            restores_at_snapshot: 0,
            restores_at_request: 0,
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.relist.strong_count() == 0
    }

    pub fn backs_off_until(&self) -> Option<Instant> {
        matches!(self.phase, Phase::Idle).then(|| self.machine.next())
    }

    pub fn content(&self, stage: &Stage) -> Option<Objects> {
        let records: Vec<_> = Place::all()
            .filter_map(|place| self.feed.current(place.path()))
            .collect();
        self.feed
            .is_synced()
            .then(|| stage.server.states_of(&records))
    }

    /// Returns whether there was anything to do.
    pub fn step(&mut self, stage: &mut Stage) -> bool {
        let outcome = match std::mem::replace(&mut self.phase, Phase::Idle) {
            Phase::Idle if self.machine.next() > stage.now => return false,
            Phase::Idle => {
                self.request(stage);
                Ok(())
            }
            Phase::Requested(step) => self.answer(step, stage),
            Phase::Loading {
                step,
                objects,
                version,
            } => {
                self.publish(step, *objects, version, stage);
                Ok(())
            }
            Phase::Watching { proven } => return self.follow(proven, stage),
        };
        outcome.unwrap_or_else(|error| self.fail(error, stage));
        true
    }

    /// Ends whatever is under way, in one of the ways that a server or a network can.
    pub fn disturb(&mut self, stage: &mut Stage) {
        trace!(stage, "{}: disturbed", self.scope);
        match (
            std::mem::replace(&mut self.phase, Phase::Idle),
            stage.random.u8(..6),
        ) {
            (Phase::Idle, _) => {}
            (Phase::Watching { .. }, 0) => self.machine.handle_end(WATCH_TIMEOUT, stage.now),
            (
                Phase::Loading {
                    step: Step::Stream, ..
                },
                _,
            ) => {
                self.machine.handle_unfinished_stream(stage.random.bool());
            }
            (_, 1) => self.fail(status(429), stage),
            (_, 2) => self.fail(status(503), stage),
            (_, 3) => self.fail(status(410), stage),
            _ => self.fail(cut(), stage),
        }
    }

    /// Cuts the informer off for long enough that much can happen without it.
    pub fn lose_connection(&mut self, stage: &mut Stage) {
        self.phase = Phase::Idle;
        self.fail(status_error(None, Some(503), Some(30), b"{}"), stage);
    }

    fn cursor(&self) -> u64 {
        self.machine.cursor().parse().unwrap()
    }

    fn take_relist_request(&self) -> bool {
        self.relist
            .upgrade()
            .is_some_and(|asked| asked.swap(false, Relaxed))
    }

    fn request(&mut self, stage: &Stage) {
        if self.take_relist_request() {
            self.machine.request_relist();
        }
        let step = self.machine.start(stage.now);
        trace!(stage, "{}: requests {step:?}", self.scope);
        if matches!(step, Step::Stream | Step::List { .. }) {
            self.feed.begin_list();
        }
        self.phase = Phase::Requested(step);
    }

    fn answer(&mut self, step: Step, stage: &mut Stage) -> Result<(), Error> {
        let server = &stage.server;
        server
            .refuses(&self.scope)
            .map_or(Ok(()), |code| Err(status(code)))?;
        trace!(
            stage,
            "{}: {step:?} reaches the server at {}", self.scope, server.version
        );
        self.restores_at_request = server.restores;
        match step {
            Step::Stream if !server.can_stream => return Err(status(422)),
            Step::Stream | Step::List { .. } => {
                let objects = Box::new(server.list(&self.scope));
                self.phase = Phase::Loading {
                    step,
                    objects,
                    version: server.version,
                };
            }
            Step::CheckVersion => {
                self.machine.handle_version(&server.version.to_string());
                if server.version < self.cursor() {
                    stage.reach(Milestone::RestoreDetected);
                    self.request(stage);
                    assert!(
                        !matches!(self.phase, Phase::Requested(Step::Watch)),
                        "a restore was ignored"
                    );
                }
            }
            Step::Watch if self.cursor() < server.compacted => {
                stage.reach(Milestone::CursorExpired);
                return Err(status(410));
            }
            Step::Watch => {
                if self.restores_at_snapshot != server.restores {
                    stage.reach(Milestone::RestoreUnnoticed);
                }
                self.phase = Phase::Watching { proven: false };
            }
        }
        Ok(())
    }

    fn publish(&mut self, step: Step, objects: Objects, version: u64, stage: &Stage) {
        trace!(stage, "{}: publishes its list at {version}", self.scope);
        let records = Place::all().filter_map(|place| match objects[place.0] {
            Some(state) => Some(stage.server.record(&state, self.scope.metadata_only)),
            None if stage.flaw == Some(Flaw::RelistKeepsVanished) => {
                self.feed.current(place.path())
            }
            None => None,
        });
        let records = records.collect();
        self.restores_at_snapshot = self.restores_at_request;
        self.machine
            .handle_snapshot(&version.to_string(), stage.now);
        self.feed.publish(records, &version.to_string());
        if step == Step::Stream {
            self.phase = Phase::Watching { proven: false };
        }
    }

    fn follow(&mut self, proven: bool, stage: &mut Stage) -> bool {
        if self.restores_at_request != stage.server.restores {
            self.fail(cut(), stage);
            return true;
        }
        if self.take_relist_request() {
            self.machine.request_relist();
            return true;
        }
        if stage.now >= self.machine.relist_at() {
            return true;
        }
        self.phase = Phase::Watching { proven };
        if let Some(change) = stage.server.next_change(&self.scope, self.cursor()) {
            trace!(stage, "{}: gets event {}", self.scope, change.version);
            assert!(
                self.machine.handle_event(&change.version.to_string()),
                "a new event was ignored"
            );
            let cursor = self.machine.cursor();
            match change.new {
                Some(state) => self.feed.store(
                    stage.server.record(&state, self.scope.metadata_only),
                    cursor,
                ),
                None => self.feed.remove(change.place.path(), cursor),
            }
        } else if stage.server.access == Access::NotServed {
            self.phase = Phase::Idle;
            self.machine.handle_end(WATCH_TIMEOUT, stage.now);
        } else if !proven {
            trace!(stage, "{}: is watching", self.scope);
            self.phase = Phase::Watching { proven: true };
            self.feed.watching();
        } else if stage.mishap(4) {
            // Never in a calm: some servers send no bookmarks, so nothing may depend on one.
            trace!(
                stage,
                "{}: gets bookmark {}", self.scope, stage.server.version
            );
            self.machine.handle_event(&stage.server.version.to_string());
            self.feed.advance(self.machine.cursor());
        } else {
            return false;
        }
        true
    }

    fn fail(&mut self, error: Error, stage: &mut Stage) {
        trace!(stage, "{}: fails: {error}", self.scope);
        let notable = self.machine.handle_failure(&error, stage.now);
        if error.cause() == Cause::NotServed && self.feed.is_synced() {
            stage.reach(Milestone::KindGone);
            return self.feed.kind_gone(error);
        }
        self.feed.interrupted(notable.then_some(error));
    }
}

fn status(code: u16) -> Error {
    status_error(None, Some(code), None, b"{}")
}

fn cut() -> Error {
    Error::new(Cause::Unreachable, "the connection broke")
}
