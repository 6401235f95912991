//! One seed's life: storms of random steps, each followed by a calm in which everything must come right,
//! then an end that must leave nothing behind.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    controller::Controller,
    informer::{Informer, Launch, RELIST_PERIOD},
    observer::Observer,
    query::Query,
    run::Task,
    server::{Access, NAMESPACES, PLACES, Place, Server},
    stage::{Flaw, Milestone, Stage},
};
use crate::{
    ClusterName, Kind,
    cache::{KindCache, Role, Selection, Subscription},
    k8s_openapi::api::core::v1::ConfigMap,
    object::Scope,
};

const STORMS: usize = 4;
const IDLE_GRACE: Duration = Duration::from_secs(60);
/// Enough that one informer for all namespaces replaces theirs.
const CROWD: usize = 9;

#[derive(Clone, Copy, Debug)]
enum Move {
    Inform,
    Run,
    Dispatch,
    Write,
    PassTime,
    Disturb,
    Outage,
    Compact,
    ChangeAccess,
    Restore,
    AddKey,
    TriggerKey,
    Observe,
    WatcherMap,
}

/// Each move's usual weight, and one seed in how many makes it at all. Rare interleavings show up sooner
/// when each seed has its own few kinds of trouble.
const MOVES: [(Move, usize, u8); 14] = [
    (Move::Inform, 30, 1),
    (Move::Run, 30, 1),
    (Move::Dispatch, 10, 1),
    (Move::Write, 8, 1),
    (Move::PassTime, 4, 1),
    (Move::Disturb, 5, 1),
    (Move::Outage, 2, 2),
    (Move::Compact, 3, 2),
    (Move::ChangeAccess, 2, 2),
    (Move::Restore, 1, 6),
    (Move::AddKey, 1, 2),
    (Move::TriggerKey, 4, 1),
    (Move::Observe, 1, 2),
    (Move::WatcherMap, 1, 6),
];

/// How a seed went.
#[derive(Debug, PartialEq)]
pub struct Story {
    pub milestones: BTreeSet<Milestone>,
    /// Any step that goes differently changes this.
    last_roll: u64,
}

pub struct World {
    stage: Stage,
    controller: Controller,
    launches: Arc<Mutex<Vec<Launch>>>,
    informers: Vec<Informer>,
    observers: Vec<Observer>,
    crowd: Vec<Subscription>,
    reads_all_namespaces: bool,
    /// Fewer objects make for more races on each.
    places: usize,
}

impl World {
    pub fn new(seed: u64, flaw: Option<Flaw>, verbose: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let launches = Arc::<Mutex<Vec<Launch>>>::default();
        let launched = launches.clone();
        let cache = KindCache::new(
            ClusterName::home(),
            Kind::of::<ConfigMap>(),
            Default::default(),
            move |feed, scope| {
                let (launch, handle) = Launch::new(feed, scope);
                launched.lock().push(launch);
                handle
            },
        );
        Self {
            controller: Controller::new(random.usize(1..4)),
            launches,
            informers: Vec::new(),
            observers: Vec::new(),
            crowd: Vec::new(),
            reads_all_namespaces: random.u8(..4) > 0,
            places: [1, 2, 3, PLACES][random.usize(..4)],
            stage: Stage {
                server: Server::new(random.bool()),
                cache,
                now: Instant::now(),
                random,
                calm: false,
                flaw,
                milestones: BTreeSet::new(),
                verbose,
            },
        }
    }

    pub fn live(mut self) -> Story {
        let random = &mut self.stage.random;
        let mut moves = Vec::new();
        for (one, weight, seeds) in MOVES {
            let weight = if random.u8(..seeds) == 0 {
                random.usize(weight..=3 * weight)
            } else {
                0
            };
            moves.extend(std::iter::repeat_n(one, weight));
        }
        for one in [
            Move::Write,
            Move::AddKey,
            Move::AddKey,
            Move::Observe,
            Move::Observe,
        ] {
            self.make(one);
        }
        // A later run would hide a missed change, so storms are short and each is checked.
        for _ in 0..STORMS {
            self.stage.calm = false;
            for _ in 0..self.stage.random.usize(10..90) {
                let one = moves[self.stage.random.usize(..moves.len())];
                self.make(one);
            }
            self.calm_down();
            self.check_at_rest();
        }
        self.end()
    }

    fn make(&mut self, one: Move) {
        let stage = &mut self.stage;
        let place = Place(stage.random.usize(..self.places));
        let key = stage.random.choice(self.controller.ids());
        // The crowd's own namespaces are empty, so their informers mostly wait for the calm.
        let is_empty = |informer: &Informer| {
            informer
                .scope
                .namespace
                .as_deref()
                .is_some_and(|name| name > "n2")
        };
        let informer = (0..4)
            .filter_map(|_| stage.random.choice(0..self.informers.len()))
            .min_by_key(|position| is_empty(&self.informers[*position]));
        match (one, informer, key) {
            (Move::Inform, Some(informer), _) => drop(self.inform(informer)),
            (Move::Outage, Some(informer), _) => self.informers[informer].lose_connection(stage),
            (Move::Disturb, Some(informer), _) => self.informers[informer].disturb(stage),
            (Move::Run, _, Some(key)) => drop(self.controller.advance(key, stage.mishap(8), stage)),
            (Move::TriggerKey, _, Some(key)) => self.controller.trigger(key, stage.mishap(8)),
            (Move::Inform | Move::Outage | Move::Disturb | Move::Run | Move::TriggerKey, ..) => {}
            (Move::Dispatch, ..) => drop(self.controller.dispatch(stage)),
            (Move::Write, ..) => self.write(place),
            (Move::PassTime, ..) => {
                let longest = stage
                    .random
                    .choice([1, 1, 10, 10, 10, 10, 100, 4000])
                    .unwrap();
                let millis = stage.random.u64(..longest * 1000);
                self.pass(Duration::from_millis(millis));
            }
            (Move::Compact, ..) => stage.server.compacted = stage.server.version,
            (Move::ChangeAccess, ..) => self.change_access(),
            (Move::Restore, ..) => {
                stage
                    .server
                    .restore(stage.server.version - stage.random.u64(..6));
                trace!(stage, "server: restored to {}", stage.server.version);
            }
            (Move::AddKey, ..) => {
                let tasks = (0..stage.random.usize(1..5)).map(|_| self.task()).collect();
                self.controller.add_key(tasks, &mut self.stage);
            }
            (Move::Observe, ..) => self.observe(),
            (Move::WatcherMap, ..) => self.toggle_crowd(),
        }
        self.take_stock();
    }

    fn query(&mut self) -> Query {
        Query::random(
            self.places,
            self.reads_all_namespaces,
            &mut self.stage.random,
        )
    }

    fn task(&mut self) -> Task {
        if self.stage.random.u8(..5) < 2 {
            Task::Write(Place(self.stage.random.usize(..self.places)))
        } else {
            Task::Read(self.query())
        }
    }

    fn write(&mut self, place: Place) {
        let Stage { server, random, .. } = &mut self.stage;
        if server.access == Access::NotServed || random.u8(..8) == 0 {
            // Some other kind is written.
            server.version += 1;
            return;
        }
        let live = server.objects[place.0];
        let content = live
            .map(|live| live.content)
            .unwrap_or_default()
            .changed(random);
        let change = server.write(
            place,
            (live.is_none() || random.u8(..3) > 0).then_some(content),
        );
        trace!(self.stage, "server: {change:?}");
    }

    fn change_access(&mut self) {
        let Stage { server, random, .. } = &mut self.stage;
        server.access = match random.u8(..10) {
            0..4 => Access::Full,
            4..8 => Access::NamespacesOnly,
            8 => Access::Forbidden,
            _ => Access::NotServed,
        };
        for state in server.objects.into_iter().flatten() {
            if server.access == Access::NotServed {
                server.write(state.place, None);
            }
        }
        trace!(
            self.stage,
            "server: access is {:?}", self.stage.server.access
        );
    }

    fn observe(&mut self) {
        if self.observers.len() > 3 {
            self.observers
                .remove(self.stage.random.usize(..self.observers.len()));
        }
        let (query, role) = (
            self.query(),
            if self.stage.random.bool() {
                Role::Read
            } else {
                Role::Stream
            },
        );
        trace!(self.stage, "observer: {role:?} {query:?}");
        let mut observer = Observer::new(query, role, &self.stage);
        observer.check(&self.stage);
        self.observers.push(observer);
    }

    fn toggle_crowd(&mut self) {
        let metadata_only = self.stage.random.bool();
        trace!(
            self.stage,
            "crowd: comes or goes; metadata only {metadata_only}"
        );
        if std::mem::take(&mut self.crowd).is_empty() {
            for number in NAMESPACES..NAMESPACES + CROWD {
                let namespace = Some(format!("n{number:x}").into());
                let scope = Scope {
                    namespace,
                    dedicated: None,
                    metadata_only,
                };
                self.crowd.push(self.stage.cache.hold(Selection {
                    scope,
                    ..Selection::default()
                }));
            }
            if self
                .launches
                .lock()
                .iter()
                .any(|launch| launch.scope.namespace.is_none())
            {
                self.stage.reach(Milestone::Widened);
            }
        }
    }

    fn pass(&mut self, time: Duration) {
        trace!(self.stage, "clock: {time:?} pass");
        self.stage.now += time;
        self.stage.cache.tick(IDLE_GRACE, self.stage.now);
    }

    fn inform(&mut self, informer: usize) -> bool {
        if !self.informers[informer].step(&mut self.stage) {
            return false;
        }
        self.observers
            .iter_mut()
            .for_each(|observer| observer.check(&self.stage));
        if self
            .informers
            .iter()
            .any(|other| other.is_stopped() && other.scope.namespace.is_some())
        {
            self.stage.reach(Milestone::Merged);
        }
        if !self.launches.lock().is_empty() {
            self.stage.reach(Milestone::Split);
        }
        true
    }

    /// Takes up what the last step set going, in an order that depends on the seed alone.
    fn take_stock(&mut self) {
        self.controller.collect_messages();
        let mut launches = std::mem::take(&mut *self.launches.lock());
        launches.sort_by_key(|launch| (launch.scope.namespace.clone(), launch.scope.metadata_only));
        self.informers.extend(
            launches
                .into_iter()
                .map(|launch| Informer::new(launch, &mut self.stage)),
        );
        self.informers.retain(|informer| !informer.is_stopped());
    }

    fn calm_down(&mut self) {
        trace!(self.stage, "calm");
        (self.stage.calm, self.stage.server.access) = (true, Access::Full);
        self.come_to_rest();
        if self.stage.milestones.contains(&Milestone::RestoreUnnoticed) {
            self.pass(2 * RELIST_PERIOD);
            self.take_stock();
            self.come_to_rest();
        }
    }

    fn come_to_rest(&mut self) {
        for _ in 0..1000 {
            let mut busy = self.controller.dispatch(&mut self.stage) | self.advance_runs(false);
            let mut informer = 0;
            while informer < self.informers.len() {
                busy |= self.inform(informer);
                self.take_stock();
                informer += 1;
            }
            if busy {
                continue;
            }
            let timers = self.informers.iter().filter_map(Informer::backs_off_until);
            match timers.chain(self.controller.next_timer()).min() {
                Some(due) => self.stage.now = self.stage.now.max(due),
                // Only a restore can leave a read waiting for an event that will never come.
                None if self.stage.server.restores > 0 && self.advance_runs(true) => {}
                None => return,
            }
        }
        panic!("nothing comes to rest");
    }

    fn advance_runs(&mut self, out_of_time: bool) -> bool {
        let mut busy = false;
        for id in self.controller.ids() {
            busy |= self.controller.advance(id, out_of_time, &mut self.stage);
            self.take_stock();
        }
        busy
    }

    fn check_at_rest(&mut self) {
        for informer in &self.informers {
            let (scope, cached) = (&informer.scope, informer.content(&self.stage));
            assert_eq!(
                cached,
                Some(self.stage.server.list(scope)),
                "{scope} differs from the server"
            );
        }
        for status in self.stage.cache.statuses() {
            assert!(
                status.error.is_none() && status.stale_for.is_none(),
                "{status:?} has not recovered"
            );
        }
        self.observers
            .iter_mut()
            .for_each(|observer| observer.check(&self.stage));
        self.controller.check_at_rest(&self.stage);
    }

    fn end(mut self) -> Story {
        (self.observers, self.crowd) = Default::default();
        self.controller
            .ids()
            .into_iter()
            .for_each(|id| self.controller.trigger(id, true));
        self.come_to_rest();
        self.controller.check_at_rest(&self.stage);
        assert_eq!(
            (self.controller.ids(), self.controller.next_timer()),
            (vec![], None),
            "keys are left"
        );
        // An informer that was to replace others is idle only once they have gone.
        (0..4).for_each(|_| self.pass(IDLE_GRACE));
        self.take_stock();
        assert_eq!(self.informers.len(), 0, "informers are left");
        assert_eq!(
            Arc::strong_count(&self.stage.cache),
            1,
            "subscriptions are left"
        );
        assert_eq!(
            self.stage.server.records_held_elsewhere(),
            0,
            "objects are left"
        );
        Story {
            last_roll: self.stage.random.u64(..),
            milestones: self.stage.milestones,
        }
    }
}
