//! Which Lease each key of a controller needs, and the terms that the controller has been told of.

use super::spec::ControllerSpec;
use crate::{
    ClusterName, Key,
    lease::{HeldLeases, LeaseScope, Term},
    util::ordered::OrderedMap,
};

#[derive(Clone, Copy)]
enum Rule {
    Leader,
    EachReplica,
    MemberOfKey,
    MemberNamedLikeObject,
}

pub(crate) struct KeyOwnership {
    rule: Rule,
    terms: OrderedMap<LeaseScope, Term>,
}

impl KeyOwnership {
    pub fn new(spec: &ControllerSpec, leases: &HeldLeases) -> Self {
        let rule = if !leases.is_sharded() {
            Rule::Leader
        } else if spec.on_members == Some(true) {
            Rule::MemberOfKey
        } else if spec.sharded_by_name {
            Rule::MemberNamedLikeObject
        } else if spec.on_each_replica {
            Rule::EachReplica
        } else {
            Rule::Leader
        };
        let alone = leases
            .lease_name
            .is_none()
            .then_some((LeaseScope::Leader, Term::Unlimited));
        Self {
            rule,
            terms: alone.into_iter().collect(),
        }
    }

    pub fn scope_of(&self, key: &Key) -> LeaseScope {
        match (self.rule, &key.object) {
            (Rule::EachReplica, _) => LeaseScope::Replica,
            (Rule::MemberOfKey, _) => LeaseScope::Member(key.cluster.clone()),
            (Rule::MemberNamedLikeObject, Some(object)) => LeaseScope::Member(object.name().into()),
            (Rule::Leader | Rule::MemberNamedLikeObject, _) => LeaseScope::Leader,
        }
    }

    /// The member that a key runs in, or whose Lease it needs.
    pub fn member_of(&self, key: &Key) -> Option<ClusterName> {
        match self.scope_of(key) {
            _ if !key.cluster.is_home() => Some(key.cluster.clone()),
            LeaseScope::Member(member) => Some(member),
            LeaseScope::Leader | LeaseScope::Replica => None,
        }
    }

    pub fn term_of(&self, key: &Key) -> Option<&Term> {
        self.terms.get(&self.scope_of(key))
    }

    /// Returns whether any key can need this Lease.
    pub fn begin(&mut self, lease_scope: &LeaseScope, term: Term) -> bool {
        let concerns = matches!(
            (self.rule, lease_scope),
            (Rule::Leader, LeaseScope::Leader)
                | (Rule::EachReplica, LeaseScope::Replica)
                | (
                    Rule::MemberOfKey | Rule::MemberNamedLikeObject,
                    LeaseScope::Member(_)
                )
        );
        self.terms
            .extend(concerns.then(|| (lease_scope.clone(), term)));
        concerns
    }

    /// Returns whether any key can have needed this Lease.
    pub fn end(&mut self, lease_scope: &LeaseScope) -> bool {
        self.terms.swap_remove(lease_scope).is_some()
    }
}
