//! This replica's share of a sharded fleet: it connects to a member only during its term for it.

use std::sync::Arc;

use tokio::sync::watch;

use super::{Fleet, FleetEvent, Registry, registry::Share};
use crate::{
    Cause, ClusterName, Error,
    lease::{HeldLeases, LeaseEvent, LeaseScope, LeaseSubscription, Listing, Term},
};

impl Registry {
    /// Absent while this replica may not connect to the member.
    pub fn term_for(&self, name: &ClusterName) -> Option<Term> {
        self.share.as_ref().map_or(Some(Term::Unlimited), |share| {
            share.terms.get(name).cloned()
        })
    }

    pub fn is_elsewhere(&self, name: &ClusterName) -> bool {
        self.share
            .as_ref()
            .is_some_and(|share| share.elsewhere.contains(name) && !share.terms.contains_key(name))
    }

    /// Whether this replica should have the member, and has not got it yet.
    pub fn awaits_lease(&self, name: &ClusterName) -> bool {
        self.members.contains_key(name) && self.term_for(name).is_none() && !self.is_elsewhere(name)
    }

    /// Why a listed member is not connected, when it has met no failure.
    pub fn why_unconnected(&self, name: &ClusterName) -> Error {
        let (cause, why) = match self.term_for(name) {
            Some(_) => (Cause::NotSynced, "still connecting"),
            None if self.is_elsewhere(name) => (Cause::NotOwner, "it belongs to another replica"),
            None => (Cause::NotOwner, "this replica does not hold its Lease yet"),
        };
        Error::new(cause, why).in_cluster(name)
    }

    pub fn publish_listing(&self) {
        let Some(share) = &self.share else { return };
        let listing = Listing {
            members: self.members.keys().cloned().collect(),
            complete: self.check_known().is_ok(),
        };
        if *share.listing.borrow() != listing {
            share.listing.send_replace(listing);
        }
    }

    fn handle_elsewhere(&mut self, members: &Arc<[ClusterName]>) {
        let Some(share) = &mut self.share else { return };
        let before = std::mem::replace(&mut share.elsewhere, members.iter().cloned().collect());
        let moved: Vec<_> = before
            .symmetric_difference(&share.elsewhere)
            .cloned()
            .collect();
        for name in moved.into_iter().filter(|name| {
            self.members
                .get(name)
                .is_some_and(|it| it.cluster.is_none())
        }) {
            self.tell(&FleetEvent::Changed(name));
        }
    }

    fn handle_term_ended(&mut self, name: &ClusterName) {
        self.share
            .as_mut()
            .map(|share| share.terms.swap_remove(name));
        let serial = self.serial();
        let Some(member) = self.members.get_mut(name) else {
            return;
        };
        (member.serial, member.error) = (serial, None);
        match member.cluster.take() {
            Some(cluster) => self.disconnect(&cluster),
            None => self.tell(&FleetEvent::Changed(name.clone())),
        }
    }
}

impl Fleet {
    /// With shards, it connects from now on only to the members that this replica holds. Returns who is listed.
    pub(crate) fn follow_leases(
        &self,
        leases: &Arc<HeldLeases>,
    ) -> (watch::Receiver<Listing>, Option<LeaseSubscription>) {
        let share = Share::default();
        let (listing, fleet) = (share.listing.subscribe(), self.clone());
        if !leases.is_sharded() {
            return (listing, None);
        }
        self.0.registry.lock().share = Some(share);
        (
            listing,
            Some(leases.subscribe(move |event| fleet.handle_lease_event(event))),
        )
    }

    fn handle_lease_event(&self, event: LeaseEvent) {
        self.update(|registry| match event {
            LeaseEvent::Began(LeaseScope::Member(name), term) => {
                registry
                    .share
                    .as_mut()
                    .map(|share| share.terms.insert(name.clone(), term));
                self.connect_to(registry, &name);
            }
            LeaseEvent::Ended(LeaseScope::Member(name)) => registry.handle_term_ended(&name),
            LeaseEvent::Elsewhere(members) => registry.handle_elsewhere(&members),
            LeaseEvent::Began(..) | LeaseEvent::Ended(_) => {}
        });
    }
}
