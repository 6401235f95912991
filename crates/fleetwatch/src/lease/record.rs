//! What a Lease says, and the next record to write in it, in the way of client-go.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::{SignedDuration, Timestamp},
};

/// Empty if it is free.
pub(crate) fn holder(lease: &Lease) -> &str {
    lease
        .spec
        .as_ref()
        .and_then(|spec| spec.holder_identity.as_deref())
        .unwrap_or_default()
}

pub(crate) fn version(lease: &Lease) -> &str {
    lease
        .metadata
        .resource_version
        .as_deref()
        .unwrap_or_default()
}

pub(crate) fn uid(lease: &Lease) -> &str {
    lease.metadata.uid.as_deref().unwrap_or_default()
}

pub(crate) fn duration(lease: &Lease) -> Option<Duration> {
    Some(Duration::from_secs(
        lease
            .spec
            .as_ref()?
            .lease_duration_seconds?
            .try_into()
            .ok()?,
    ))
}

pub(super) fn taken(lease: &Lease, identity: &str, duration: Duration, wall: Timestamp) -> Lease {
    let is_transition = !uid(lease).is_empty() && holder(lease) != identity;
    let transitions = transitions(lease).saturating_add(is_transition.into());
    with_spec(
        lease,
        identity,
        duration.as_secs().try_into().unwrap_or(i32::MAX),
        transitions,
        wall,
    )
}

pub(super) fn renewed(lease: &Lease, wall: Timestamp) -> Lease {
    let spec = LeaseSpec {
        renew_time: event_id(lease, wall),
        ..lease.spec.clone().unwrap_or_default()
    };
    Lease {
        metadata: lease.metadata.clone(),
        spec: Some(spec),
    }
}

pub(super) fn released(lease: &Lease, wall: Timestamp) -> Lease {
    with_spec(lease, "", 1, transitions(lease), wall)
}

fn transitions(lease: &Lease) -> i32 {
    lease
        .spec
        .as_ref()
        .and_then(|spec| spec.lease_transitions)
        .unwrap_or(0)
}

/// The metadata stays, so the write carries the uid and the resource version as preconditions.
fn with_spec(
    lease: &Lease,
    holder: &str,
    seconds: i32,
    transitions: i32,
    wall: Timestamp,
) -> Lease {
    let spec = LeaseSpec {
        holder_identity: Some(holder.into()),
        lease_duration_seconds: Some(seconds),
        acquire_time: event_id(lease, wall),
        renew_time: event_id(lease, wall),
        lease_transitions: Some(transitions),
        ..LeaseSpec::default()
    };
    Lease {
        metadata: lease.metadata.clone(),
        spec: Some(spec),
    }
}

/// A time that the Lease has not had, even if the wall clock stands still. A write that changes nothing keeps
/// the resource version, and a record that comes back looks to a rival like one that was never renewed.
fn event_id(lease: &Lease, wall: Timestamp) -> Option<MicroTime> {
    let stored = lease
        .spec
        .as_ref()
        .and_then(|spec| spec.renew_time.as_ref())
        .map(|stored| stored.0);
    let not_passed = |stored: &Timestamp| {
        (0..1_000_000).contains(&(stored.as_microsecond() - wall.as_microsecond()))
    };
    let next = stored
        .filter(not_passed)
        .and_then(|stored| stored.checked_add(SignedDuration::from_micros(1)).ok());
    Some(MicroTime(next.unwrap_or(wall)))
}
