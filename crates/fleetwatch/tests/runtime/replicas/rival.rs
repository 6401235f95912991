//! Leader election with client-go as the rival: kube-controller-manager, on its own Lease.

use std::collections::BTreeSet;

use fleetwatch::Replicas;
use fleetwatch_testenv::{ControlPlane, eventually};

use super::{brisk, leads};
use crate::support::manager;

const LEASE: &str =
    "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager";

/// Watches the Lease until it has been renewed for longer than it lasts. Returns its holder.
async fn steady_holder(plane: &ControlPlane, renewals: usize) -> String {
    let seen = std::sync::Mutex::new((BTreeSet::new(), BTreeSet::new()));
    eventually(format!("{renewals} renewals"), async || {
        let spec = plane.get(LEASE).await["spec"].clone();
        let (holders, times) = &mut *seen.lock().unwrap();
        holders.insert(spec["holderIdentity"].as_str().unwrap().to_owned());
        // In whole seconds, so that each stands for one at least.
        times.insert(spec["renewTime"].as_str().unwrap()[..19].to_owned());
        times.len() > renewals
    })
    .await;
    let mut holders = seen.into_inner().unwrap().0;
    assert_eq!(holders.len(), 1, "{holders:?}");
    holders.pop_first().unwrap()
}

#[tokio::test]
async fn leadership_passes_to_client_go_and_back() {
    let flags = [
        "elect=true",
        "elect-lease-duration=7s",
        "elect-renew-deadline=6s",
        "elect-retry-period=500ms",
    ];
    let builder = flags.iter().fold(ControlPlane::builder(), |it, flag| {
        it.controller_manager_flag(format!("--leader-{flag}"))
    });
    let plane = builder.start().await.unwrap();
    let start = async || {
        let replicas = brisk(Replicas::leader_elect()).lease_name("kube-controller-manager");
        let replicas = replicas.lease_duration(std::time::Duration::from_secs(7));
        manager(plane.config(), "kube-system")
            .0
            .replicas(replicas)
            .start()
            .await
            .unwrap()
    };
    let first = start().await;
    leads(&first, true).await;
    let ours = steady_holder(&plane, 0).await;
    plane.start_controller_manager(["ttl"]).await.unwrap();
    assert_eq!(steady_holder(&plane, 9).await, ours);

    first.shutdown().await.unwrap();
    eventually("client-go to lead", async || {
        plane.get(LEASE).await["spec"]["holderIdentity"] != ""
    })
    .await;
    let second = start().await;
    assert_ne!(steady_holder(&plane, 9).await, ours);
    assert!(!second.is_leader());

    plane.stop_controller_manager();
    leads(&second, true).await;
    assert_eq!(plane.get(LEASE).await["spec"]["leaseTransitions"], 2);
}
