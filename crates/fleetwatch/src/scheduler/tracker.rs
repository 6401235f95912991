//! What one key depends on, and which wakes it still owes a run. No I/O happens here.

use foldhash::HashMap;

use super::wake::{Transition, Wake};
use crate::{
    ClusterName,
    cache::{Outline, Role, Subscription},
    fleet::FleetSubscription,
};

const MOST_REASONS: usize = 8;
/// Past this many possible echoes during one run, the key simply runs again.
const MOST_SUSPECTS: usize = 1 << 16;

/// One thing that can wake a key.
pub(crate) enum Dependency<'a> {
    /// The object that the key is for.
    Own(Box<Outline>),
    Objects(&'a Subscription),
    /// The state of one member, or which members there are.
    Fleet(Option<&'a ClusterName>),
    Source(&'a str),
}

/// The subscriptions that a run has made, each once.
#[derive(Default)]
pub(crate) struct Dependencies {
    caches: HashMap<(usize, u32), Subscription>,
    fleet: HashMap<Option<ClusterName>, FleetSubscription>,
}

/// Each method returns a repeated subscription, for the caller to drop outside any lock.
impl Dependencies {
    pub fn add(&mut self, subscription: Subscription) -> Option<Subscription> {
        self.caches.insert(subscription.identity(), subscription)
    }

    pub fn add_fleet(&mut self, subscription: FleetSubscription) -> Option<FleetSubscription> {
        self.fleet.insert(subscription.about().cloned(), subscription)
    }
}

impl Dependencies {
    pub fn iter(&self) -> impl Iterator<Item = Dependency<'_>> {
        let fleet = self.fleet.values().map(|it| Dependency::Fleet(it.about()));
        fleet.chain(self.caches.values().map(Dependency::Objects))
    }
}

/// The dependencies of a run that has ended, without the room for more.
#[derive(Default)]
struct Held(Box<[Subscription]>, Box<[FleetSubscription]>);

#[derive(Default)]
pub(crate) struct Tracker {
    of_last_success: Held,
    of_failed_attempt: Held,
    /// The stamps of the last two runs' writes, sorted. An echo can outlast the run after its own.
    echoes: [Vec<u64>; 2],
    wakes: Vec<Wake>,
    /// Present during a run: wakes that may be echoes of writes whose replies are still on the way.
    suspects: Option<Vec<Wake>>,
}

impl Tracker {
    /// Returns whether the key must be queued now. During a run, [`Self::finish`] tells instead.
    pub fn handle_wake(&mut self, wake: Wake) -> bool {
        if self.is_echo(&wake) {
            return false;
        }
        match &mut self.suspects {
            Some(suspects) if wake.possible_echo().is_some() && suspects.len() < MOST_SUSPECTS => {
                suspects.push(wake)
            }
            _ => self.remember(wake),
        }
        self.suspects.is_none()
    }

    /// Returns the wakes that this run answers.
    pub fn start(&mut self) -> Vec<Wake> {
        self.suspects = Some(Vec::new());
        std::mem::take(&mut self.wakes)
    }

    /// Returns whether the key must run again. A failed run may have stopped before it reached what
    /// the last success read, so both sets are kept.
    pub fn finish(&mut self, succeeded: bool, dependencies: Dependencies, mut echoes: Vec<u64>) -> bool {
        let dependencies =
            Held(dependencies.caches.into_values().collect(), dependencies.fleet.into_values().collect());
        if succeeded {
            (self.of_last_success, self.of_failed_attempt) = (dependencies, Held::default());
        } else {
            self.of_failed_attempt = dependencies;
        }
        echoes.sort_unstable();
        self.echoes = [echoes, std::mem::take(&mut self.echoes[0])];
        for wake in self.suspects.take().unwrap_or_default() {
            if !self.is_echo(&wake) {
                self.remember(wake);
            }
        }
        !self.wakes.is_empty()
    }

    pub fn dependency_count(&self) -> usize {
        [&self.of_last_success, &self.of_failed_attempt].iter().map(|held| held.0.len() + held.1.len()).sum()
    }

    pub fn dependencies(&self) -> impl Iterator<Item = Dependency<'_>> {
        [&self.of_last_success, &self.of_failed_attempt].into_iter().flat_map(|Held(caches, fleet)| {
            caches.iter().map(Dependency::Objects).chain(fleet.iter().map(|it| Dependency::Fleet(it.about())))
        })
    }

    fn is_echo(&self, wake: &Wake) -> bool {
        wake.possible_echo()
            .is_some_and(|stamp| self.echoes.iter().any(|echoes| echoes.binary_search(&stamp).is_ok()))
    }

    fn remember(&mut self, mut wake: Wake) {
        let full = self.wakes.len() == MOST_REASONS;
        let mut earlier = self.wakes.iter_mut().find(|earlier| earlier.reason == wake.reason);
        if let Some(earlier) = &mut earlier {
            wake.transition = Transition::span(earlier.transition.take(), wake.transition);
            earlier.transition.clone_from(&wake.transition);
        }
        match earlier {
            // One event can wake a key in several roles, and only this one tells of a fight.
            Some(earlier) if earlier.stamp == wake.stamp && earlier.role == Some(Role::Write) => {}
            Some(earlier) => *earlier = wake,
            None if full => {}
            None => self.wakes.push(wake),
        }
    }
}
