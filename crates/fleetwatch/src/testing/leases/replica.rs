//! A stand-in for the driver: one machine with its own clocks, its watch, and the answers on their way to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::server::{Leases, Server};
use crate::{
    ClusterName,
    lease::{
        LeaseScope, Listing, Timings,
        action::{Action, Phase},
        claim::{Answer, Candidate, Clocks},
        machine::Machine,
        names::{self, LeaseName},
    },
};

pub const GROUP: &str = "sim";
pub const TIMINGS: Timings = Timings {
    lease_duration: Duration::from_secs(15),
    renew_deadline: Duration::from_secs(10),
    retry_period: Duration::from_secs(2),
};

/// All durations here are true time since the story began, which no machine knows.
pub struct Replica {
    pub identity: String,
    machine: Machine,
    epoch: Instant,
    /// How fast its monotonic clock runs.
    rate: f64,
    /// Absent if its wall clock stands still.
    wall_skew: Option<SignedDuration>,
    pub phase: Phase,
    pub leases: BTreeSet<LeaseScope>,
    drains: BTreeMap<ClusterName, Duration>,
    pub answers: Vec<(Duration, LeaseName, Answer)>,
    /// How much of the server's history its watch has shown, and the result.
    cursor: usize,
    view: Leases,
    pub must_relist: bool,
    pub paused_until: Duration,
    pub cut_off_until: Duration,
    /// Its watch shows nothing until then, not even after a relist.
    pub blind_until: Duration,
    has_news: bool,
    timer: Option<Instant>,
}

impl Replica {
    pub fn start(sharded: bool, drift: f64, random: &mut Rng) -> Self {
        let identity = names::identity("host", random.u64(..), sharded);
        let hours = SignedDuration::from_hours(random.i64(-48..=48));
        Self {
            machine: Machine::new(
                GROUP,
                Candidate {
                    identity: identity.clone(),
                    timings: TIMINGS,
                },
                sharded,
            ),
            identity,
            epoch: Instant::now(),
            rate: 1.0 + drift * (random.f64() * 2.0 - 1.0),
            wall_skew: (random.u8(..5) > 0).then_some(hours),
            phase: Phase::Serving,
            leases: BTreeSet::new(),
            drains: BTreeMap::new(),
            answers: Vec::new(),
            cursor: 0,
            view: Leases::new(),
            must_relist: true,
            paused_until: Duration::ZERO,
            cut_off_until: Duration::ZERO,
            blind_until: Duration::ZERO,
            has_news: true,
            timer: None,
        }
    }

    /// Whether a write under this Lease would pass the fence now.
    pub fn may_write(&self, lease_scope: &LeaseScope, time: Duration) -> bool {
        self.machine
            .held_until(lease_scope)
            .is_some_and(|until| self.clocks(time).now < until)
    }

    pub fn has_resigned(&self) -> bool {
        self.machine.has_resigned()
    }

    pub fn enter(&mut self, phase: Phase) {
        (self.phase, self.has_news) = (phase, true);
        self.machine.handle_phase(phase);
    }

    pub fn list(&mut self, listing: &Listing) {
        self.machine.handle_listing(listing);
        self.has_news = true;
    }

    /// Polls only when the driver would, so a timer that is missing shows as a Lease that stays free.
    pub fn step(&mut self, server: &Server, time: Duration, random: &mut Rng) -> Vec<Action> {
        if time < self.paused_until {
            return Vec::new();
        }
        let clocks = self.clocks(time);
        if time >= self.blind_until.max(self.cut_off_until)
            && (self.must_relist || random.u8(..4) > 0)
        {
            self.watch(server, clocks.now, random);
        }
        for (_, name, answer) in self.answers.extract_if(.., |(due, ..)| *due <= time) {
            self.machine.handle_answer(&name, answer, clocks.now);
            self.has_news = true;
        }
        for (member, _) in self.drains.extract_if(.., |_, due| *due <= time) {
            self.machine.handle_drained(&member);
            self.has_news = true;
        }
        if !std::mem::take(&mut self.has_news) && self.timer.is_none_or(|timer| clocks.now < timer)
        {
            return Vec::new();
        }
        let actions = self.machine.poll(clocks);
        self.timer = self.machine.next_timer(clocks.now);
        for action in &actions {
            self.note(action, time, random);
        }
        actions
    }

    fn note(&mut self, action: &Action, time: Duration, random: &mut Rng) {
        match action {
            Action::Begin(lease_scope) => {
                assert!(
                    self.leases.insert(lease_scope.clone()),
                    "{lease_scope:?} began twice"
                )
            }
            Action::End(lease_scope) => {
                assert!(
                    self.leases.remove(lease_scope),
                    "{lease_scope:?} ended without beginning"
                );
                self.drains
                    .retain(|member, _| LeaseScope::Member(member.clone()) != *lease_scope);
            }
            Action::Drain(member) => {
                assert!(
                    self.leases.contains(&LeaseScope::Member(member.clone())),
                    "{member} is not held"
                );
                self.drains.insert(
                    member.clone(),
                    time + Duration::from_millis(random.u64(..4000)),
                );
            }
            Action::Relist => self.must_relist = true,
            Action::Send(..) | Action::Elsewhere(_) => {}
        }
    }

    pub fn watch(&mut self, server: &Server, now: Instant, random: &mut Rng) {
        let changes = if std::mem::take(&mut self.must_relist) {
            let names: BTreeSet<_> = self.view.keys().chain(server.leases.keys()).collect();
            let differing = names
                .into_iter()
                .filter(|name| self.view.get(*name) != server.leases.get(*name));
            let mut diff: Vec<_> = differing
                .map(|name| (name.clone(), server.leases.get(name).cloned()))
                .collect();
            random.shuffle(&mut diff);
            self.cursor = server.history.len();
            diff
        } else {
            let behind = &server.history[self.cursor..];
            let shown = if random.bool() {
                behind.len()
            } else {
                random.usize(..=behind.len())
            };
            self.cursor += shown;
            behind[..shown].to_vec()
        };
        for (name, lease) in changes {
            self.view.remove(&name);
            self.view
                .extend(lease.clone().map(|lease| (name.clone(), lease)));
            self.machine.handle_watched(&name, lease, now);
            self.has_news = true;
        }
    }

    pub fn clocks(&self, time: Duration) -> Clocks {
        let start = Timestamp::constant(1_800_000_000, 0);
        let wall = self.wall_skew.map_or(start, |skew| start + skew + time);
        Clocks {
            now: self.epoch + time.mul_f64(self.rate),
            wall,
        }
    }
}
