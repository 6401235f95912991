//! What one key depends on, and which wakes it still owes a run. No I/O happens here.

use std::sync::Arc;

use super::wake::{Transition, Wake};
use crate::{
    ClusterName,
    cache::{DependencySummary, Role, Subscription, WriterId},
    fleet::{Aspect, FleetSubscription},
    util::{ordered::OrderedMap, room::exact_slice},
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
    Derived(&'a dyn DerivedValue),
}

/// A derived value, as its readers hold it.
pub(crate) trait DerivedValue: Send + Sync {
    fn name(&self) -> &str;
    /// The first few things that its function read.
    fn reads(&self, most: usize) -> Vec<DependencySummary>;
    fn remove_reader(&self, reader: WriterId);

    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

/// A key's subscription to a derived value. Dropping it ends the wakes.
pub(crate) struct DerivedSubscription {
    pub value: Arc<dyn DerivedValue>,
    pub reader: WriterId,
}

impl Drop for DerivedSubscription {
    fn drop(&mut self) {
        self.value.remove_reader(self.reader);
    }
}

/// The subscriptions that a run has made, each once.
#[derive(Default)]
pub(crate) struct Dependencies {
    caches: OrderedMap<(usize, u32), Subscription>,
    fleet: OrderedMap<(Aspect, Option<ClusterName>), FleetSubscription>,
    derived: OrderedMap<usize, DerivedSubscription>,
}

/// Each method returns a repeated subscription, for the caller to drop outside any lock.
impl Dependencies {
    pub fn add(&mut self, subscription: Subscription) -> Option<Subscription> {
        self.caches.insert(subscription.identity(), subscription)
    }

    pub fn add_derived(
        &mut self,
        subscription: DerivedSubscription,
    ) -> Option<DerivedSubscription> {
        self.derived
            .insert(subscription.value.identity(), subscription)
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
        let derived = self
            .derived
            .values()
            .map(|it| Dependency::Derived(&*it.value));
        fleet
            .chain(derived)
            .chain(self.caches.values().map(Dependency::Objects))
    }
}

/// The dependencies of a run that has ended, without the room for more.
#[derive(Default)]
struct Subscriptions {
    caches: Box<[Subscription]>,
    others: Box<[OtherSubscription]>,
}

enum OtherSubscription {
    Fleet(Box<FleetSubscription>),
    Derived(DerivedSubscription),
}

impl From<Dependencies> for Subscriptions {
    fn from(
        Dependencies {
            caches,
            fleet,
            derived,
        }: Dependencies,
    ) -> Self {
        let fleet = fleet
            .into_values()
            .map(|it| OtherSubscription::Fleet(it.into()));
        Self {
            caches: exact_slice(caches.into_values()),
            others: exact_slice(fleet.chain(derived.into_values().map(OtherSubscription::Derived))),
        }
    }
}

#[derive(Default)]
pub(crate) struct Tracker {
    of_last_success: Subscriptions,
    /// The event ids of the last run's writes, and then those of the run before, each sorted. An echo can outlast
    /// the run after its own.
    echoes: Box<[u64]>,
    last_run_echoes: usize,
    /// Absent for a key at rest, which most are.
    unsettled: Option<Box<Unsettled>>,
}

#[derive(Default)]
struct Unsettled {
    wakes: Vec<Wake>,
    /// Present during a run: wakes that may be echoes of writes whose replies are still on the way.
    possible_echoes: Option<Vec<Wake>>,
    of_failed_attempt: Option<Box<Subscriptions>>,
}

impl Tracker {
    /// Returns whether the key must be queued now. During a run, [`Self::finish`] tells instead.
    pub fn handle_wake(&mut self, wake: Wake) -> bool {
        if self.is_echo(&wake) {
            return false;
        }
        let unsettled = self.unsettled.get_or_insert_default();
        match &mut unsettled.possible_echoes {
            Some(possible_echoes)
                if wake.possible_echo().is_some()
                    && possible_echoes.len() < MAX_POSSIBLE_ECHOES =>
            {
                possible_echoes.push(wake)
            }
            _ => unsettled.remember(wake),
        }
        unsettled.possible_echoes.is_none()
    }

    /// Returns the wakes that this run answers.
    pub fn start(&mut self) -> Vec<Wake> {
        let unsettled = self.unsettled.get_or_insert_default();
        unsettled.possible_echoes = Some(Vec::new());
        std::mem::take(&mut unsettled.wakes)
    }

    /// Returns whether the key must run again. A failed run may have stopped before it reached what
    /// the last success read, so both sets are kept.
    pub fn finish(
        &mut self,
        succeeded: bool,
        dependencies: Dependencies,
        mut echoes: Vec<u64>,
    ) -> bool {
        let mut unsettled = self.unsettled.take().unwrap_or_default();
        if succeeded {
            (self.of_last_success, unsettled.of_failed_attempt) = (dependencies.into(), None);
        } else {
            unsettled.of_failed_attempt = Some(Box::new(dependencies.into()));
        }
        echoes.sort_unstable();
        self.echoes = [&echoes, &self.echoes[..self.last_run_echoes]]
            .concat()
            .into();
        self.last_run_echoes = echoes.len();
        for wake in unsettled.possible_echoes.take().unwrap_or_default() {
            if !self.is_echo(&wake) {
                unsettled.remember(wake);
            }
        }
        let must_run = !unsettled.wakes.is_empty();
        self.unsettled = (must_run || !succeeded).then_some(unsettled);
        must_run
    }

    pub fn dependency_count(&self) -> usize {
        self.held()
            .map(|held| held.caches.len() + held.others.len())
            .sum()
    }

    pub fn dependencies(&self) -> impl Iterator<Item = Dependency<'_>> {
        self.held().flat_map(|Subscriptions { caches, others }| {
            let others = others.iter().map(|other| match other {
                OtherSubscription::Fleet(it) => Dependency::Fleet(it.aspect, it.about()),
                OtherSubscription::Derived(it) => Dependency::Derived(&*it.value),
            });
            caches.iter().map(Dependency::Objects).chain(others)
        })
    }

    fn held(&self) -> impl Iterator<Item = &Subscriptions> {
        let failed = self
            .unsettled
            .as_ref()
            .and_then(|it| it.of_failed_attempt.as_deref());
        std::iter::once(&self.of_last_success).chain(failed)
    }

    fn is_echo(&self, wake: &Wake) -> bool {
        let (last, earlier) = self.echoes.split_at(self.last_run_echoes);
        wake.possible_echo().is_some_and(|event_id| {
            [last, earlier]
                .iter()
                .any(|echoes| echoes.binary_search(&event_id).is_ok())
        })
    }
}

impl Unsettled {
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
            None => {
                // At a start every key waits with one wake, and a `Vec` would make room for four.
                self.wakes.reserve_exact(1);
                self.wakes.push(wake);
            }
        }
    }
}
