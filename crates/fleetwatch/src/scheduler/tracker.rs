//! What one key depends on, and which wakes it still owes a run. No I/O happens here.

use super::wake::{Transition, Wake};
use crate::{
    ClusterName,
    cache::{DependencySummary, Role, Subscription},
    fleet::{Aspect, FleetSubscription},
    util::ordered::OrderedMap,
};

const MAX_REASONS: usize = 8;
/// Past this many possible echoes during one run, the key simply runs again.
const MAX_POSSIBLE_ECHOES: usize = 1 << 16;

/// One thing that can wake a key.
pub(crate) enum Dependency<'a> {
    /// The object that the key is for.
    Own(Box<DependencySummary>),
    Objects(&'a Subscription),
    /// A cache that its run waits for now.
    Awaited(Box<DependencySummary>),
    /// The state or the labels of one member, or of all.
    Fleet(Aspect, Option<&'a ClusterName>),
    Source(&'a str),
    Derived(&'a dyn DerivedSubscription),
}

/// A key's subscription to a derived value. Dropping it ends the wakes.
pub(crate) trait DerivedSubscription: Send + Sync {
    /// The same for two subscriptions to one value.
    fn identity(&self) -> usize;
    fn name(&self) -> &str;
    /// The first few things that its function read.
    fn reads(&self, most: usize) -> Vec<DependencySummary>;
}

type Derived = Box<dyn DerivedSubscription>;

/// The subscriptions that a run has made, each once.
#[derive(Default)]
pub(crate) struct Dependencies {
    caches: OrderedMap<(usize, u32), Subscription>,
    fleet: OrderedMap<(Aspect, Option<ClusterName>), FleetSubscription>,
    derived: OrderedMap<usize, Derived>,
}

/// Each method returns a repeated subscription, for the caller to drop outside any lock.
impl Dependencies {
    pub fn add(&mut self, subscription: Subscription) -> Option<Subscription> {
        self.caches.insert(subscription.identity(), subscription)
    }

    pub fn add_derived(&mut self, subscription: Derived) -> Option<Derived> {
        self.derived.insert(subscription.identity(), subscription)
    }

    pub fn add_fleet(&mut self, subscription: FleetSubscription) -> Option<FleetSubscription> {
        self.fleet.insert(
            (subscription.aspect, subscription.about().cloned()),
            subscription,
        )
    }
}

impl Dependencies {
    pub fn iter(&self) -> impl Iterator<Item = Dependency<'_>> {
        let fleet = self
            .fleet
            .values()
            .map(|it| Dependency::Fleet(it.aspect, it.about()));
        let derived = self.derived.values().map(|it| Dependency::Derived(&**it));
        fleet
            .chain(derived)
            .chain(self.caches.values().map(Dependency::Objects))
    }
}

/// The dependencies of a run that has ended, without the room for more.
#[derive(Default)]
struct Subscriptions(
    Box<[Subscription]>,
    Box<[FleetSubscription]>,
    Box<[Derived]>,
);

#[derive(Default)]
pub(crate) struct Tracker {
    of_last_success: Subscriptions,
    of_failed_attempt: Option<Box<Subscriptions>>,
    /// The event ids of the last two runs' writes, sorted. An echo can outlast the run after its own.
    echoes: [Vec<u64>; 2],
    wakes: Vec<Wake>,
    /// Present during a run: wakes that may be echoes of writes whose replies are still on the way.
    possible_echoes: Option<Vec<Wake>>,
}

impl Tracker {
    /// Returns whether the key must be queued now. During a run, [`Self::finish`] tells instead.
    pub fn handle_wake(&mut self, wake: Wake) -> bool {
        if self.is_echo(&wake) {
            return false;
        }
        match &mut self.possible_echoes {
            Some(possible_echoes)
                if wake.possible_echo().is_some()
                    && possible_echoes.len() < MAX_POSSIBLE_ECHOES =>
            {
                possible_echoes.push(wake)
            }
            _ => self.remember(wake),
        }
        self.possible_echoes.is_none()
    }

    /// Returns the wakes that this run answers.
    pub fn start(&mut self) -> Vec<Wake> {
        self.possible_echoes = Some(Vec::new());
        std::mem::take(&mut self.wakes)
    }

    /// Returns whether the key must run again. A failed run may have stopped before it reached what
    /// the last success read, so both sets are kept.
    pub fn finish(
        &mut self,
        succeeded: bool,
        dependencies: Dependencies,
        mut echoes: Vec<u64>,
    ) -> bool {
        let dependencies = Subscriptions(
            dependencies.caches.into_values().collect(),
            dependencies.fleet.into_values().collect(),
            dependencies.derived.into_values().collect(),
        );
        if succeeded {
            (self.of_last_success, self.of_failed_attempt) = (dependencies, None);
        } else {
            self.of_failed_attempt = Some(Box::new(dependencies));
        }
        echoes.sort_unstable();
        self.echoes = [echoes, std::mem::take(&mut self.echoes[0])];
        for wake in self.possible_echoes.take().unwrap_or_default() {
            if !self.is_echo(&wake) {
                self.remember(wake);
            }
        }
        !self.wakes.is_empty()
    }

    pub fn dependency_count(&self) -> usize {
        self.held()
            .map(|held| held.0.len() + held.1.len() + held.2.len())
            .sum()
    }

    pub fn dependencies(&self) -> impl Iterator<Item = Dependency<'_>> {
        self.held()
            .flat_map(|Subscriptions(caches, fleet, derived)| {
                caches
                    .iter()
                    .map(Dependency::Objects)
                    .chain(
                        fleet
                            .iter()
                            .map(|it| Dependency::Fleet(it.aspect, it.about())),
                    )
                    .chain(derived.iter().map(|it| Dependency::Derived(&**it)))
            })
    }

    fn held(&self) -> impl Iterator<Item = &Subscriptions> {
        std::iter::once(&self.of_last_success).chain(self.of_failed_attempt.as_deref())
    }

    fn is_echo(&self, wake: &Wake) -> bool {
        wake.possible_echo().is_some_and(|event_id| {
            self.echoes
                .iter()
                .any(|echoes| echoes.binary_search(&event_id).is_ok())
        })
    }

    fn remember(&mut self, mut wake: Wake) {
        let full = self.wakes.len() == MAX_REASONS;
        let mut earlier = self
            .wakes
            .iter_mut()
            .find(|earlier| earlier.reason == wake.reason);
        if let Some(earlier) = &mut earlier {
            wake.transition = Transition::span(earlier.transition.take(), wake.transition);
            earlier.transition.clone_from(&wake.transition);
            if let Some(trail) = wake.trail.take() {
                earlier.trail.get_or_insert_default().extend(Some(trail));
            }
        }
        match earlier {
            // One event can wake a key as a reader and as a writer. The loop detector needs the writer's wake.
            Some(earlier)
                if earlier.event_id == wake.event_id && earlier.role == Some(Role::Write) => {}
            Some(earlier) => {
                *earlier = Wake {
                    trail: earlier.trail.take(),
                    ..wake
                }
            }
            None if full => self.wakes[0].trail.get_or_insert_default().fold(wake),
            None => self.wakes.push(wake),
        }
    }
}
