//! The metrics of leader election and shards.

use super::sheet::{Sheet, families};
use crate::{context::runtime::Installation, lease::Seat};

families! {
    LEADER: GAUGE "leader_election_master_status" [name] "1 if this replica holds the leader's Lease.";
    LISTED: GAUGE "fleetwatch_listed_members" [] "Members of the whole fleet. Absent until they are known.";
    OWNED: GAUGE "fleetwatch_owned_members" [] "Those of them in which this replica has the right to act.";
}

pub(super) fn measure(Installation { fleet, seats, .. }: &Installation, sheet: &mut Sheet) {
    let holds = |seat: Seat| seats.term(&seat).check().is_ok();
    if let Some(lease) = &seats.lease_name {
        sheet.put(LEADER, &[lease], holds(Seat::Leader).into());
    }
    let Ok(members) = fleet.all() else { return };
    sheet.put(LISTED, &[], members.len() as f64);
    let seats =
        members.into_keys().map(|name| if seats.is_sharded() { Seat::Member(name) } else { Seat::Leader });
    sheet.put(OWNED, &[], seats.map(holds).filter(|held| *held).count() as f64);
}
