//! The metrics of leader election and shards.

use super::samples::{Samples, families};
use crate::{context::runtime::Runtime, lease::LeaseScope};

families! {
    LEADER: GAUGE "leader_election_master_status" [name] "1 if this replica holds the leader's Lease.";
    LISTED: GAUGE "fleetwatch_listed_members" [] "Members of the whole fleet. Absent until they are known.";
    OWNED: GAUGE "fleetwatch_owned_members" [] "Those of them in which this replica has the right to act.";
}

pub(super) fn measure(Runtime { fleet, leases, .. }: &Runtime, samples: &mut Samples) {
    let holds = |lease_scope: LeaseScope| leases.term(&lease_scope).check().is_ok();
    if let Some(lease) = &leases.lease_name {
        samples.put(LEADER, &[lease], holds(LeaseScope::Leader).into());
    }
    let Ok(members) = fleet.all() else { return };
    samples.put(LISTED, &[], members.len() as f64);
    let leases = members.into_keys().map(|name| {
        if leases.is_sharded() {
            LeaseScope::Member(name)
        } else {
            LeaseScope::Leader
        }
    });
    samples.put(
        OWNED,
        &[],
        leases.map(holds).filter(|held| *held).count() as f64,
    );
}
