//! One story: replicas come, go and suffer for a while, and are then left in peace.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;

use super::{
    replica::{GROUP, Replica, TIMINGS},
    server::Server,
};
use crate::lease::{
    LeaseScope, Listing,
    action::{Action, Phase},
    claim::{Answer, Request},
    names::{self, LeaseName},
    record,
};

const TICK: Duration = Duration::from_millis(250);
const TROUBLE: Duration = Duration::from_secs(90);
const MAX_FAULT: Duration = Duration::from_secs(30);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest fault, and then a Lease that expires, twice over, on the slowest clock.
const RECOVERY: Duration = Duration::from_secs(85);
/// The fastest clock then runs 1.44 times as fast as the slowest, and the timings allow 1.5.
const DRIFT: f64 = 0.18;

/// Something taken away on purpose, to show that the story notices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    DeleteWithoutPreconditions,
    WritesIgnoreTheClock,
    ClocksDriftApart,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    TookFromSilentLeader,
    TookFromSilentShard,
    HandedOver,
    LapsedAndResumed,
    Resigned,
    Relisted,
    LandedAfterTimeout,
}

impl Milestone {
    pub const ALL: [Self; 7] = [
        Self::TookFromSilentLeader,
        Self::TookFromSilentShard,
        Self::HandedOver,
        Self::LapsedAndResumed,
        Self::Resigned,
        Self::Relisted,
        Self::LandedAfterTimeout,
    ];
}

struct InFlight {
    arrives: Duration,
    /// Who waits for the answer, unless it has been given up on.
    sender: Option<String>,
    name: LeaseName,
    request: Request,
}

pub struct World {
    random: Rng,
    flaw: Option<Flaw>,
    verbose: bool,
    sharded: bool,
    time: Duration,
    server: Server,
    replicas: Vec<Replica>,
    listing: Listing,
    in_flight: Vec<InFlight>,
    milestones: BTreeSet<Milestone>,
}

impl World {
    pub fn new(seed: u64, flaw: Option<Flaw>, verbose: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let members = (0..4).map(|number| format!("m{number}").into()).collect();
        Self {
            sharded: random.u8(..4) > 0,
            random,
            flaw,
            verbose,
            time: Duration::ZERO,
            server: Server {
                careless_deletes: flaw == Some(Flaw::DeleteWithoutPreconditions),
                ..Server::default()
            },
            replicas: Vec::new(),
            listing: Listing {
                members,
                complete: true,
            },
            in_flight: Vec::new(),
            milestones: BTreeSet::new(),
        }
    }

    pub fn live(mut self) -> BTreeSet<Milestone> {
        (0..self.random.u8(1..=3)).for_each(|_| self.start_replica());
        while self.time < TROUBLE {
            if self.random.u8(..25) == 0 {
                self.make_trouble();
            }
            self.tick();
        }
        if self
            .replicas
            .iter()
            .all(|replica| replica.phase != Phase::Serving)
        {
            self.start_replica();
        }
        while self.time < TROUBLE + RECOVERY {
            self.tick();
        }
        self.check_rest();
        self.milestones
    }

    fn start_replica(&mut self) {
        let drift = if self.flaw == Some(Flaw::ClocksDriftApart) {
            0.8
        } else {
            DRIFT
        };
        let mut replica = Replica::start(self.sharded, drift, &mut self.random);
        replica.watch(
            &self.server,
            replica.clocks(self.time).now,
            &mut self.random,
        );
        replica.list(&self.listing);
        trace!(self, "{:?} {} starts", self.time, replica.identity);
        self.replicas.push(replica);
    }

    fn make_trouble(&mut self) {
        let (kind, until) = (
            self.random.u8(..9),
            self.time + MAX_FAULT.mul_f64(self.random.f64()),
        );
        if self.replicas.is_empty() || (kind < 2 && self.replicas.len() < 4) {
            return self.start_replica();
        }
        let victim = self.random.usize(..self.replicas.len());
        let replica = &mut self.replicas[victim];
        trace!(
            self,
            "{:?} {} gets trouble {kind} until {until:?}", self.time, replica.identity
        );
        match kind {
            2 => drop(self.replicas.remove(victim)),
            3 if replica.phase == Phase::Serving => replica.enter(Phase::Stopping),
            4 => replica.paused_until = until,
            5 => replica.cut_off_until = until,
            6 => replica.blind_until = until,
            7 => self
                .replicas
                .iter_mut()
                .for_each(|replica| replica.cut_off_until = until),
            _ => {
                let member = format!("m{}", self.random.u8(..6)).into();
                if !self.listing.members.remove(&member) {
                    self.listing.members.insert(member);
                }
                self.replicas
                    .iter_mut()
                    .for_each(|replica| replica.list(&self.listing));
            }
        }
    }

    fn tick(&mut self) {
        self.time += TICK;
        for position in 0..self.replicas.len() {
            let replica = &mut self.replicas[position];
            if replica.phase == Phase::Stopping && self.random.u8(..8) == 0 {
                replica.enter(Phase::Resigning);
            }
            for action in replica.step(&self.server, self.time, &mut self.random) {
                self.act(position, action);
            }
        }
        if self
            .replicas
            .extract_if(.., |replica| replica.has_resigned())
            .count()
            > 0
        {
            self.milestones.insert(Milestone::Resigned);
        }
        self.check_exclusion();
        for flight in self
            .in_flight
            .extract_if(.., |flight| flight.arrives <= self.time)
            .collect::<Vec<_>>()
        {
            self.serve(flight);
        }
    }

    fn act(&mut self, position: usize, action: Action) {
        let (replica, time) = (&mut self.replicas[position], self.time);
        let (name, request) = match action {
            Action::Send(name, request) => (name, *request),
            other => {
                trace!(self, "{time:?} {} {other:?}", replica.identity);
                self.milestones
                    .extend(matches!(other, Action::Relist).then_some(Milestone::Relisted));
                return self
                    .milestones
                    .extend(matches!(other, Action::Drain(_)).then_some(Milestone::HandedOver));
            }
        };
        let luck = if time < TROUBLE {
            self.random.u8(..30)
        } else {
            u8::MAX
        };
        let mut flight = InFlight {
            arrives: time,
            sender: Some(replica.identity.clone()),
            name,
            request,
        };
        if luck < 2 || time < replica.cut_off_until {
            replica.answers.push((
                time + REQUEST_TIMEOUT.mul_f64(self.random.f64()),
                flight.name.clone(),
                Answer::Failed,
            ));
            if luck > 0 {
                return;
            }
            (flight.sender, flight.arrives) =
                (None, time + MAX_FAULT.mul_f64(self.random.f64().powi(3)));
        } else if luck < 5 {
            flight.arrives += (REQUEST_TIMEOUT / 2).mul_f64(self.random.f64());
        }
        self.in_flight.push(flight);
    }

    fn serve(
        &mut self,
        InFlight {
            sender,
            name,
            request,
            ..
        }: InFlight,
    ) {
        let (before, is_write) = (
            self.server.holder(&name).to_owned(),
            matches!(request, Request::Update(_)),
        );
        let answer = self.server.serve(&name, request);
        trace!(
            self,
            "{:?} {sender:?} asks about {name}, now held by {:?}",
            self.time,
            self.server.holder(&name)
        );
        if let (Answer::Stored(lease), true) = (&answer, is_write) {
            let (holder, is_member) = (record::holder(lease), name.contains("member"));
            let taken = !before.is_empty() && !holder.is_empty() && before != holder;
            let reached = [
                (sender.is_none(), Milestone::LandedAfterTimeout),
                (taken && !is_member, Milestone::TookFromSilentLeader),
                (taken && is_member, Milestone::TookFromSilentShard),
                (is_member && before == holder, Milestone::LapsedAndResumed),
            ];
            self.milestones.extend(
                reached
                    .into_iter()
                    .filter(|(yes, _)| *yes)
                    .map(|(_, milestone)| milestone),
            );
        }
        let is_slow = self.time < TROUBLE && self.random.u8(..10) == 0;
        let delay = if is_slow {
            (REQUEST_TIMEOUT / 2).mul_f64(self.random.f64())
        } else {
            Duration::ZERO
        };
        let waiting = self
            .replicas
            .iter_mut()
            .find(|replica| Some(&replica.identity) == sender.as_ref());
        if let Some(replica) = waiting {
            replica
                .answers
                .push((self.time + delay, name.clone(), answer.clone()));
        }
    }

    /// A paused replica counts, since a write may be the first thing that it does on waking.
    fn check_exclusion(&self) {
        let mut taken = BTreeSet::new();
        for replica in &self.replicas {
            for lease_scope in replica
                .leases
                .iter()
                .filter(|lease_scope| **lease_scope != LeaseScope::Replica)
            {
                let writes = replica.may_write(lease_scope, self.time)
                    || self.flaw == Some(Flaw::WritesIgnoreTheClock);
                assert!(
                    !writes || taken.insert(lease_scope),
                    "{lease_scope:?} has two holders at {:?}",
                    self.time
                );
            }
        }
    }

    /// Each Lease is held by whom it should be, no Lease is left over, and only renewals are sent.
    fn check_rest(&mut self) {
        let changes = self.server.history.len();
        (0..TIMINGS.lease_duration.div_duration_f64(TICK) as u32).for_each(|_| self.tick());
        let written: BTreeSet<_> = self.server.history[changes..]
            .iter()
            .map(|(name, _)| name.clone())
            .collect();

        let holders = |lease_scope: LeaseScope| -> Vec<_> {
            let holding = self.replicas.iter().filter(|it| {
                it.leases.contains(&lease_scope) && it.may_write(&lease_scope, self.time)
            });
            holding.map(|replica| replica.identity.as_str()).collect()
        };
        assert_eq!(
            holders(LeaseScope::Leader),
            [self.server.holder(GROUP)],
            "the leader"
        );
        let shards = self.replicas.iter().filter(|_| self.sharded);
        let shards: Vec<_> = shards
            .map(|replica| names::replica_lease(GROUP, &replica.identity))
            .collect();
        let mut expected: BTreeSet<LeaseName> =
            shards.iter().cloned().chain([GROUP.into()]).collect();
        assert_eq!(written, expected, "the Leases written at rest");
        for member in self.listing.members.iter().filter(|_| self.sharded) {
            let lease = names::member_lease(GROUP, member);
            let owner = names::owner(&lease, &shards).map(|owner| self.server.holder(owner));
            assert_eq!(
                holders(LeaseScope::Member(member.clone())),
                Vec::from_iter(owner),
                "the holder of {member}"
            );
            expected.insert(lease);
        }
        assert_eq!(
            self.server.leases.keys().cloned().collect::<BTreeSet<_>>(),
            expected,
            "the Leases left"
        );
    }
}
