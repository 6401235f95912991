//! Which Leases one replica takes, renews and gives up. It is told what happened and the time, and does no I/O.
//!
//! After any `handle_` call, and when [`Machine::next_timer`] comes, [`Machine::poll`] says what to do.

use std::sync::Arc;

use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use tokio::time::Instant;

use super::{
    LeaseScope,
    action::{Action, LeaseSlot, Phase, send},
    claim::{Answer, Candidate, Clocks},
    names::{self, LeaseName},
    shards::{Listing, Shards},
};
use crate::ClusterName;

pub(crate) struct Machine {
    me: Candidate,
    name: LeaseName,
    leader: LeaseSlot,
    shards: Option<Shards>,
    phase: Phase,
    /// About the leader's Lease.
    has_been_answered: bool,
    /// Whether the last holder of the leader's Lease that was seen is of the other sort: a shard where this
    /// replica is none, or the reverse. That happens in a rolling update from one to the other.
    other_sort_led: bool,
    /// A leader that does not shard acts in every member, so it lets any shard that is left go first.
    defers_until: Option<Instant>,
}

impl Machine {
    /// The watch's first state must be handed in before the first poll.
    pub fn new(name: &str, me: Candidate, sharded: bool) -> Self {
        let shards = sharded.then(|| Shards::new(name, &me.identity));
        Self {
            me,
            name: name.into(),
            leader: LeaseSlot::default(),
            shards,
            phase: Phase::Serving,
            has_been_answered: false,
            other_sort_led: false,
            defers_until: None,
        }
    }

    pub fn handle_watched(&mut self, name: &str, lease: Option<Arc<Lease>>, now: Instant) {
        if name == &*self.name {
            self.leader.claim.handle_watched(lease, &self.me, now);
            self.note_sort_of_leader(now);
        } else if let Some(shards) = &mut self.shards {
            shards.handle_watched(name, lease, &self.me, now);
        }
    }

    pub fn handle_answer(&mut self, name: &str, answer: Answer, now: Instant) {
        // A late renewal does not bring a term back.
        self.expire(now);
        if name == &*self.name {
            self.has_been_answered = true;
            self.leader.claim.handle_answer(answer, &self.me, now);
            self.note_sort_of_leader(now);
        } else if let Some(shards) = &mut self.shards {
            shards.handle_answer(name, answer, &self.me, now);
        }
    }

    pub fn handle_listing(&mut self, listing: &Listing) {
        self.shards
            .iter_mut()
            .for_each(|shards| shards.handle_listing(listing));
    }

    pub fn handle_drained(&mut self, member: &ClusterName) {
        self.shards
            .iter_mut()
            .for_each(|shards| shards.handle_drained(member));
    }

    pub fn handle_phase(&mut self, phase: Phase) {
        self.phase = phase;
    }

    pub fn poll(&mut self, clocks: Clocks) -> Vec<Action> {
        let (mut actions, now) = (Vec::new(), clocks.now);
        self.expire(now);
        if self.phase == Phase::Resigning && self.leader.claim.is_held() {
            self.leader.claim.stop();
        }
        self.leader.announce(|| LeaseScope::Leader, &mut actions);
        let (claim, me) = (&mut self.leader.claim, &self.me);
        if claim.take_outdated(now) {
            actions.push(Action::Relist);
        }
        let blank = || Lease {
            metadata: ObjectMeta {
                name: Some(self.name.to_string()),
                ..ObjectMeta::default()
            },
            spec: None,
        };
        let request = match self.phase {
            _ if claim.is_held() => claim.renew(clocks),
            Phase::Serving
                if claim.has_expired(now) && self.defers_until.is_none_or(|until| until <= now) =>
            {
                claim.take(blank, me, clocks)
            }
            Phase::Serving => None,
            Phase::Stopping | Phase::Resigning => claim.release(me, clocks),
        };
        send(&self.name, request, &mut actions);
        if let Some(shards) = &mut self.shards {
            shards.poll(self.phase, self.other_sort_led, me, clocks, &mut actions);
        }
        actions
    }

    pub fn next_timer(&self, now: Instant) -> Option<Instant> {
        let of_shards = self
            .shards
            .iter()
            .flat_map(|shards| shards.timers(&self.me));
        let of_leader = self
            .leader
            .claim
            .timers()
            .chain(self.leader.claim.held_until(&self.me));
        of_leader
            .chain(self.defers_until)
            .chain(of_shards)
            .filter(|timer| *timer > now)
            .min()
    }

    /// The moment after which no write may start under this Lease's term, unless it is renewed.
    pub fn held_until(&self, lease_scope: &LeaseScope) -> Option<Instant> {
        match lease_scope {
            LeaseScope::Leader => self.leader.claim.held_until(&self.me),
            LeaseScope::Replica | LeaseScope::Member(_) => {
                self.shards.as_ref()?.held_until(&self.me)
            }
        }
    }

    pub fn leader(&self) -> &str {
        self.leader.claim.holder()
    }

    /// Whether the first request for the leader's Lease is under way. Later ones can follow each other with no
    /// pause, so nothing may wait for their end.
    pub fn is_campaigning(&self) -> bool {
        self.leader.claim.is_busy() && !self.has_been_answered
    }

    /// Whether it has resigned, and no Lease is known to name it.
    pub fn has_resigned(&self) -> bool {
        self.phase == Phase::Resigning
            && !self.leader.claim.is_owed(&self.me)
            && self
                .shards
                .as_ref()
                .is_none_or(|shards| !shards.is_owed(&self.me))
    }

    fn note_sort_of_leader(&mut self, now: Instant) {
        let claim = &self.leader.claim;
        if !claim.holder().is_empty() {
            self.other_sort_led = names::is_shard(claim.holder()) != self.shards.is_some();
        }
        let free_at = claim.free_at().map_or(now, |free_at| free_at.max(now));
        let defers = self.other_sort_led && self.shards.is_none();
        self.defers_until = defers.then(|| free_at + self.me.timings.lease_duration);
    }

    fn expire(&mut self, now: Instant) {
        self.leader.claim.expire(&self.me, now);
        self.shards
            .iter_mut()
            .for_each(|shards| shards.expire(&self.me, now));
    }
}
