//! Several managers that share their work through Leases.

mod leader;
mod lease_faults;
mod rival;
mod shards;
mod stalls;

use std::time::Duration;

use fleetwatch::{Handle, PerObject, Replicas, prelude::*};
use fleetwatch_testenv::{FaultProxy, Match, eventually};
use serde_json::Value;

use crate::fixture::{Fixture, Valued, child, config_maps};

/// No Lease expires within a test, so a handover can only come from a release.
pub fn patient(replicas: Replicas) -> Replicas {
    let hours = |hours: u64| Duration::from_secs(hours * 3600);
    replicas
        .lease_duration(hours(2))
        .renew_deadline(hours(1))
        .retry_period(Duration::from_millis(300))
}

const BRISK_LEASE: Duration = Duration::from_secs(4);

fn brisk(replicas: Replicas) -> Replicas {
    patient(replicas)
        .lease_duration(BRISK_LEASE)
        .renew_deadline(Duration::from_secs(3))
}

/// The same namespace through a proxy of its own, for another replica.
fn beside(fixture: &Fixture) -> Fixture {
    let proxy = FaultProxy::start(fixture.plane).unwrap();
    Fixture {
        plane: fixture.plane,
        namespace: fixture.namespace.clone(),
        proxy,
    }
}

fn leases_path(fixture: &Fixture) -> String {
    format!(
        "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
        fixture.namespace
    )
}

fn lease_path(fixture: &Fixture) -> String {
    format!("{}/test", leases_path(fixture))
}

async fn lease(fixture: &Fixture) -> Value {
    fixture.plane.get(&lease_path(fixture)).await["spec"].clone()
}

/// Copies each parent's value to `<name>-copy`.
fn copier(fixture: &Fixture) -> Controller<PerObject<Valued>> {
    Controller::per_object_in(
        "copier",
        fixture.parents(),
        async |parent: Object<Valued>, cx: Context| {
            let copy = child(&format!("{}-copy", parent.name()), &parent.data.value);
            cx.apply_dynamic(&config_maps(), &copy).await.map(drop)
        },
    )
}

async fn copied(fixture: &Fixture, name: &str, value: &str) {
    let copy = format!("{name}-copy");
    eventually(format!("{copy} to be {value}"), async || {
        fixture.get(&copy).await["data"]["value"] == value
    })
    .await;
}

async fn leads(replica: &Handle, expected: bool) {
    eventually(format!("is_leader to be {expected}"), async || {
        replica.is_leader() == expected
    })
    .await;
}

/// Lets this many more renewals be sent, which is how these tests let time pass.
async fn renewals(fixture: &Fixture, count: usize) {
    let sent = || fixture.proxy.count(Match::update("leases"));
    let wanted = sent() + count;
    eventually(format!("{count} renewals"), async || sent() >= wanted).await;
}
