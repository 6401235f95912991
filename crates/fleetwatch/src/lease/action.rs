//! What the election and the shards ask their driver to do, and what both keep for each Lease.

use super::{
    LeaseScope,
    claim::{Claim, Request},
    names::LeaseName,
};
use crate::ClusterName;

#[derive(Debug)]
pub(crate) enum Action {
    /// Each is answered once, through [`Machine::handle_answer`].
    Send(LeaseName, Box<Request>),
    /// The watch has missed something.
    Relist,
    Begin(LeaseScope),
    /// Start no run for this member, and call [`Machine::handle_drained`] once none is left.
    Drain(ClusterName),
    /// It comes before any request that lets another replica have the Lease.
    End(LeaseScope),
    /// The listed members that belong to other replicas.
    Elsewhere(Vec<ClusterName>),
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Phase {
    Serving,
    /// It keeps what it has and takes nothing more.
    Stopping,
    Resigning,
}

/// A claim, and whether its term has been announced.
#[derive(Default)]
pub(super) struct LeaseSlot {
    pub claim: Claim,
    announced: bool,
}

impl LeaseSlot {
    pub fn is_announced(&self) -> bool {
        self.announced
    }

    pub fn announce(
        &mut self,
        lease_scope: impl FnOnce() -> LeaseScope,
        actions: &mut Vec<Action>,
    ) {
        if self.announced != self.claim.is_held() {
            self.announced = self.claim.is_held();
            actions.push(if self.announced {
                Action::Begin(lease_scope())
            } else {
                Action::End(lease_scope())
            });
        }
    }
}

/// Queues a request, if there is one.
pub(super) fn send(name: &LeaseName, request: Option<Request>, actions: &mut Vec<Action>) {
    actions.extend(request.map(|request| Action::Send(name.clone(), Box::new(request))));
}
