//! The Leases of a sharded fleet: one for each replica, which it renews, and one for each member.
//!
//! A member's Lease is never renewed. It is good for as long as its holder's own Lease is, so a replica sends as
//! little for a thousand members as for one. Three rules make that safe:
//!
//! 1. A member is taken from another replica only once that replica's Lease is gone. Deleting it takes the
//!    resource version that was seen to expire, so a replica with a stale watch cannot.
//! 2. The member's Lease must also have been unchanged for a lease duration, in case the watch showed it before
//!    the Lease of a new holder.
//! 3. When a replica's own term ends, so do those of its members. Each begins again only with a write, which
//!    races any takeover on the resource version.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use tokio::time::Instant;

use super::{
    LeaseScope,
    action::{Action, LeaseSlot, Phase, send},
    agenda::Agenda,
    claim::{Answer, Candidate, Claim, Clocks},
    names::{self, GROUP_LABEL, LeaseName},
};
use crate::ClusterName;

/// Well under the client's limit for a kind, so that a renewal never waits behind a handover.
const CONCURRENT_MEMBER_CALLS: usize = 16;
/// Of the pause after a failed call for a member. A quota may refuse a thousand of them for good.
const MAX_DOUBLINGS: u32 = 4;

/// The members of the fleet.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Listing {
    pub members: BTreeSet<ClusterName>,
    /// Every provider has listed its members, so any other member's Lease is left over.
    pub complete: bool,
}

#[derive(Default)]
struct Member {
    slot: LeaseSlot,
    /// Known once it has been listed.
    name: Option<ClusterName>,
    listed: bool,
    /// Whether the hash gives it to this replica, once that is worked out.
    ours: Option<bool>,
    draining: bool,
    /// Of the calls for its Lease, in a row.
    failures: u32,
}

impl Member {
    fn is_ours(&mut self, lease: &LeaseName, live: &[LeaseName], own: &LeaseName) -> bool {
        *self
            .ours
            .get_or_insert_with(|| names::owner(lease, live) == Some(own))
    }
}

/// All that decides what to do with a member's Lease, beside that Lease and the time.
#[derive(Clone, Copy, Default, PartialEq)]
struct Terms {
    overruled: bool,
    may_take: bool,
    complete: bool,
}

pub(super) struct Shards {
    group: String,
    own_name: LeaseName,
    own: LeaseSlot,
    /// Until then it waits for replicas that start with it, so as not to load their members first.
    alone_until: Option<Instant>,
    others: BTreeMap<LeaseName, Claim>,
    /// The replicas that members are spread over, this one among them.
    live: Vec<LeaseName>,
    members: BTreeMap<LeaseName, Member>,
    complete: bool,
    elsewhere: Vec<ClusterName>,
    has_new_listing: bool,
    agenda: Agenda,
    /// As of the last poll, with the other replicas that had a Lease.
    terms: (Terms, Vec<LeaseName>),
    /// The members' Leases that may need a call, and those that have one under way.
    waiting: BTreeSet<LeaseName>,
    calling: Vec<LeaseName>,
}

impl Shards {
    pub fn new(group: &str, identity: &str) -> Self {
        Self {
            group: group.into(),
            own_name: names::replica_lease(group, identity),
            own: LeaseSlot::default(),
            alone_until: None,
            others: BTreeMap::new(),
            live: Vec::new(),
            members: BTreeMap::new(),
            complete: false,
            elsewhere: Vec::new(),
            has_new_listing: false,
            agenda: Agenda::default(),
            terms: Default::default(),
            waiting: BTreeSet::new(),
            calling: Vec::new(),
        }
    }

    pub fn handle_watched(
        &mut self,
        name: &str,
        lease: Option<Arc<Lease>>,
        me: &Candidate,
        now: Instant,
    ) {
        let member_deleted = lease.is_none() && names::is_member_lease(&self.group, name);
        let claim = self.claim(name);
        claim.handle_watched(lease, me, now);
        // Its holder stops only once it sees that.
        if member_deleted {
            claim.guard_for(me.timings.lease_duration, now);
        }
        self.follow_own_term();
    }

    pub fn handle_answer(&mut self, name: &str, answer: Answer, me: &Candidate, now: Instant) {
        let failed = matches!(answer, Answer::Failed);
        self.claim(name).handle_answer(answer, me, now);
        if let Some(member) = self.members.get_mut(name) {
            member.failures = if failed {
                (member.failures + 1).min(MAX_DOUBLINGS + 1)
            } else {
                0
            };
            if failed {
                member
                    .slot
                    .claim
                    .rest_until(now + me.timings.retry_period * (1 << (member.failures - 1)));
            }
        }
        self.follow_own_term();
    }

    pub fn handle_listing(&mut self, listing: &Listing) {
        (self.complete, self.has_new_listing) = (listing.complete, true);
        let mut new = listing.members.clone();
        for (lease, member) in &mut self.members {
            let listed = member.name.as_ref().is_some_and(|name| new.remove(name));
            if std::mem::replace(&mut member.listed, listed) != listed {
                self.agenda.add([lease]);
            }
        }
        for name in new {
            let lease = names::member_lease(&self.group, &name);
            self.agenda.add([&lease]);
            let member = self.members.entry(lease).or_default();
            (member.name, member.listed) = (Some(name), true);
        }
    }

    pub fn handle_drained(&mut self, name: &ClusterName) {
        let lease = names::member_lease(&self.group, name);
        if let Some(member) = self
            .members
            .get_mut(&lease)
            .filter(|member| member.draining)
        {
            member.slot.claim.stop();
            self.agenda.add([&lease]);
        }
    }

    pub fn expire(&mut self, me: &Candidate, now: Instant) {
        self.own.claim.expire(me, now);
        self.follow_own_term();
    }

    pub fn held_until(&self, me: &Candidate) -> Option<Instant> {
        self.own.claim.held_until(me)
    }

    pub fn is_owed(&self, me: &Candidate) -> bool {
        self.own.claim.is_owed(me) || self.owes_a_member(me)
    }

    pub fn timers(&self, me: &Candidate) -> impl Iterator<Item = Instant> {
        let claims = self.others.values().chain([&self.own.claim]);
        claims
            .flat_map(Claim::timers)
            .chain(self.agenda.next_timer())
            .chain(self.held_until(me))
            .chain(self.alone_until)
    }

    /// While it is `overruled` by a leader that does not shard, no replica may have a member.
    pub fn poll(
        &mut self,
        phase: Phase,
        overruled: bool,
        me: &Candidate,
        clocks: Clocks,
        actions: &mut Vec<Action>,
    ) {
        let now = clocks.now;
        if phase == Phase::Resigning && self.own.claim.is_held() {
            self.own.claim.stop();
            self.follow_own_term();
        }
        if self.own.claim.is_held() && !self.own.is_announced() {
            // Whatever kept this replica from the hub may have kept the others from it too.
            self.others
                .values_mut()
                .for_each(|other| other.guard_for(me.timings.lease_duration, now));
            self.alone_until = Some(now + me.timings.retry_period);
        }
        self.own.announce(|| LeaseScope::Replica, actions);
        self.spread(now, actions);
        self.poll_members(phase, overruled, me, clocks, actions);
        self.poll_own(phase, me, clocks, actions);

        self.others.retain(|_, other| !other.is_blank(now));
        let may_delete = phase == Phase::Serving && self.own.claim.is_held();
        for (name, other) in self
            .others
            .iter_mut()
            .filter(|(_, other)| may_delete && other.has_expired(now))
        {
            actions.extend(other.take_outdated(now).then_some(Action::Relist));
            send(name, other.delete(now), actions);
        }
    }

    fn poll_own(
        &mut self,
        phase: Phase,
        me: &Candidate,
        clocks: Clocks,
        actions: &mut Vec<Action>,
    ) {
        // Its members are released first, so that the others find them free when it goes.
        let may_go = phase == Phase::Resigning && !self.owes_a_member(me);
        let claim = &mut self.own.claim;
        actions.extend(claim.take_outdated(clocks.now).then_some(Action::Relist));
        let request = if claim.is_held() {
            claim.renew(clocks)
        } else if phase == Phase::Serving && claim.has_expired(clocks.now) {
            claim.take(|| blank(&self.group, &self.own_name), me, clocks)
        } else {
            (may_go && claim.is_owed(me))
                .then(|| claim.delete(clocks.now))
                .flatten()
        };
        send(&self.own_name, request, actions);
    }

    fn poll_members(
        &mut self,
        phase: Phase,
        overruled: bool,
        me: &Candidate,
        clocks: Clocks,
        actions: &mut Vec<Action>,
    ) {
        let now = clocks.now;
        let settled = self.live.len() > 1 || self.alone_until.is_some_and(|until| until <= now);
        let terms = Terms {
            overruled,
            may_take: phase == Phase::Serving && settled,
            complete: self.complete,
        };
        if terms != self.terms.0 || !self.others.keys().eq(&self.terms.1) {
            self.terms = (terms, self.others.keys().cloned().collect());
            self.agenda.add(self.members.keys());
        }
        for lease in self.agenda.take_due(now) {
            self.follow_member(lease, now, actions);
        }
        let is_busy = |member: &Member| member.slot.claim.is_busy();
        self.calling
            .retain(|lease| self.members.get(lease).is_some_and(is_busy));
        // A server that does not answer for one Lease is spared the calls for all the others.
        let cut_off = phase == Phase::Serving && !self.own.claim.is_held();
        while !cut_off
            && self.calling.len() < CONCURRENT_MEMBER_CALLS
            && let Some(lease) = self.waiting.pop_first()
        {
            self.call_for_member(lease, me, clocks, actions);
        }
    }

    /// Announces what has become of a member's term.
    fn follow_member(&mut self, lease: LeaseName, now: Instant, actions: &mut Vec<Action>) {
        let (Some(member), overruled) = (self.members.get_mut(&lease), self.terms.0.overruled)
        else {
            return;
        };
        let ours = member.is_ours(&lease, &self.live, &self.own_name) && !overruled;
        if overruled && member.slot.claim.is_held() {
            member.slot.claim.stop();
        }
        if let Some(name) = &member.name {
            member
                .slot
                .announce(|| LeaseScope::Member(name.clone()), actions);
            let must_drain =
                member.slot.claim.is_held() && (member.draining || !ours || !member.listed);
            if must_drain && !member.draining {
                actions.push(Action::Drain(name.clone()));
            }
            member.draining = must_drain;
        }
        let claim = &member.slot.claim;
        self.agenda
            .set_timer(&lease, claim.timers().filter(|due| *due > now).min());
        if claim.is_held() {
            self.waiting.remove(&lease);
        } else {
            self.waiting.insert(lease);
        }
    }

    /// Takes, releases or deletes a Lease that this replica does not hold, if it should.
    fn call_for_member(
        &mut self,
        lease: LeaseName,
        me: &Candidate,
        clocks: Clocks,
        actions: &mut Vec<Action>,
    ) {
        let (Some(member), terms, now) = (self.members.get_mut(&lease), self.terms.0, clocks.now)
        else {
            return;
        };
        let ours = member.ours == Some(true) && !terms.overruled;
        let claim = &mut member.slot.claim;
        actions.extend(claim.take_outdated(now).then_some(Action::Relist));
        let has_no_holder = |holder: &str| {
            ["", &me.identity].contains(&holder)
                || !self
                    .others
                    .contains_key(&names::replica_lease(&self.group, holder))
        };
        let is_free =
            terms.may_take && ours && claim.has_expired(now) && has_no_holder(claim.holder());
        let request = if is_free && member.listed {
            claim.take(|| blank(&self.group, &lease), me, clocks)
        } else if is_free && terms.complete {
            claim.delete(now)
        } else {
            claim.release(me, clocks)
        };
        if request.is_some() {
            send(&lease, request, actions);
            self.calling.push(lease);
        } else if !member.listed && claim.is_blank(now) {
            self.agenda.set_timer(&lease, None);
            self.members.remove(&lease);
        }
    }

    /// Works out which members are this replica's.
    fn spread(&mut self, now: Instant, actions: &mut Vec<Action>) {
        let others = self
            .others
            .iter()
            .filter(|(_, other)| other.current().is_some() && !other.has_expired(now));
        let live: Vec<_> = others
            .map(|(name, _)| name.clone())
            .chain([self.own_name.clone()])
            .collect();
        if live != self.live {
            self.members
                .values_mut()
                .for_each(|member| member.ours = None);
            self.live = live;
            self.agenda.add(self.members.keys());
        } else if !self.has_new_listing {
            return;
        }
        self.has_new_listing = false;
        for (lease, member) in &mut self.members {
            member.is_ours(lease, &self.live, &self.own_name);
        }
        let elsewhere = self
            .members
            .values()
            .filter(|member| member.listed && member.ours == Some(false));
        let elsewhere = elsewhere.filter_map(|member| member.name.as_ref());
        if !elsewhere.clone().eq(&self.elsewhere) {
            self.elsewhere = elsewhere.cloned().collect();
            actions.push(Action::Elsewhere(self.elsewhere.clone()));
        }
    }

    /// Rule 3.
    fn follow_own_term(&mut self) {
        if !self.own.claim.is_held() && self.own.is_announced() {
            self.agenda.add(self.members.keys());
            self.members
                .values_mut()
                .for_each(|member| member.slot.claim.stop());
        }
    }

    fn owes_a_member(&self, me: &Candidate) -> bool {
        self.members
            .values()
            .any(|member| member.slot.claim.is_owed(me))
    }

    fn claim(&mut self, name: &str) -> &mut Claim {
        if name == &*self.own_name {
            &mut self.own.claim
        } else if names::is_member_lease(&self.group, name) {
            let lease = name.into();
            self.agenda.add([&lease]);
            &mut self.members.entry(lease).or_default().slot.claim
        } else {
            self.others.entry(name.into()).or_default()
        }
    }
}

fn blank(group: &str, name: &str) -> Lease {
    let labels = Some([(GROUP_LABEL.into(), group.into())].into());
    Lease {
        metadata: ObjectMeta {
            name: Some(name.into()),
            labels,
            ..ObjectMeta::default()
        },
        spec: None,
    }
}
