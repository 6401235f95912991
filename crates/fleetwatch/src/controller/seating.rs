//! Which seat each key of a controller needs, and the terms that the controller has been told of.

use foldhash::HashMap;

use super::spec::Plan;
use crate::{
    Key,
    lease::{Seat, Seats, Term},
};

#[derive(Clone, Copy)]
enum Rule {
    Leader,
    EachReplica,
    MemberOfKey,
    MemberNamedLikeObject,
}

pub(crate) struct Seating {
    rule: Rule,
    terms: HashMap<Seat, Term>,
}

impl Seating {
    pub fn new(plan: &Plan, seats: &Seats) -> Self {
        let rule = if !seats.is_sharded() {
            Rule::Leader
        } else if plan.on_members == Some(true) {
            Rule::MemberOfKey
        } else if plan.sharded_by_name {
            Rule::MemberNamedLikeObject
        } else if plan.on_each_replica {
            Rule::EachReplica
        } else {
            Rule::Leader
        };
        let alone = seats.lease_name.is_none().then_some((Seat::Leader, Term::Unlimited));
        Self { rule, terms: alone.into_iter().collect() }
    }

    pub fn seat_of(&self, key: &Key) -> Seat {
        match (self.rule, &key.object) {
            (Rule::EachReplica, _) => Seat::Replica,
            (Rule::MemberOfKey, _) => Seat::Member(key.cluster.clone()),
            (Rule::MemberNamedLikeObject, Some(object)) => Seat::Member(object.name().into()),
            (Rule::Leader | Rule::MemberNamedLikeObject, _) => Seat::Leader,
        }
    }

    pub fn term_of(&self, key: &Key) -> Option<&Term> {
        self.terms.get(&self.seat_of(key))
    }

    /// Returns whether any key can need this seat.
    pub fn begin(&mut self, seat: &Seat, term: Term) -> bool {
        let concerns = matches!(
            (self.rule, seat),
            (Rule::Leader, Seat::Leader)
                | (Rule::EachReplica, Seat::Replica)
                | (Rule::MemberOfKey | Rule::MemberNamedLikeObject, Seat::Member(_))
        );
        self.terms.extend(concerns.then(|| (seat.clone(), term)));
        concerns
    }

    /// Returns whether any key can have needed this seat.
    pub fn end(&mut self, seat: &Seat) -> bool {
        self.terms.remove(seat).is_some()
    }
}
