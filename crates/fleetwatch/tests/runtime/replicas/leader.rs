//! Leader election when nothing is broken.

use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use fleetwatch::{
    BoxError, Handle, Replicas, Triggers, k8s_openapi::api::core::v1::Secret, prelude::*,
};
use fleetwatch_testenv::{Fault, Grant, Match, eventually, wait_until_at_rest};
use serde_json::json;

use super::{beside, copied, copier, leads, lease, lease_path, patient, renewals};
use crate::{
    fixture::{Fixture, Gate, Valued, child, config_maps},
    support::manager,
};

fn electing(manager: Manager) -> Manager {
    manager.replicas(patient(Replicas::leader_elect()))
}

#[tokio::test]
async fn a_standby_is_warm_and_writes_nothing_until_the_leader_releases() {
    static SOURCES_STARTED: AtomicUsize = AtomicUsize::new(0);
    let first = Fixture::new().await;
    let second = beside(&first);
    first.put_parent("a", "1").await;
    let leader = first
        .start_with(|manager| electing(manager).add(copier(&first)))
        .await;
    let source = async |_: Triggers| {
        SOURCES_STARTED.fetch_add(1, SeqCst);
        Ok::<_, BoxError>(())
    };
    let controller = copier(&second)
        .warm(second.query::<Secret>())
        .syncing_source("counted", source);
    let standby = second
        .start_with(|manager| electing(manager).add(controller))
        .await;
    first.put_parent("b", "1").await;
    copied(&first, "b", "1").await;
    renewals(&first, 3).await;

    assert!(standby.new_runs().await.is_empty() && leader.is_leader() && !standby.is_leader());
    let informers = standby.home().informers();
    assert_eq!(
        informers
            .iter()
            .map(|it| (it.kind.name(), it.synced))
            .collect::<Vec<_>>(),
        [("ConfigMap", true), ("Secret", true)]
    );
    let refused = standby
        .context("task")
        .create_dynamic(&config_maps(), &child("c", "1"))
        .await
        .unwrap_err();
    assert_eq!(refused.cause(), Cause::NotOwner, "{refused}");
    assert_eq!(
        second.proxy.count(Match::write("configmaps"))
            + second.proxy.count(Match::update("leases")),
        0
    );

    // What others keep on the Lease stays there.
    first
        .plane
        .patch(
            &lease_path(&first),
            json!({"metadata": {"annotations": {"team": "shop"}}}),
        )
        .await;
    leader.running.shutdown().await.unwrap();
    leads(&standby, true).await;
    assert_eq!(standby.new_keys().await, ["a", "b"]);
    assert_eq!(SOURCES_STARTED.load(SeqCst), 1);
    let taken = first.plane.get(&lease_path(&first)).await;
    assert_eq!(
        (
            &taken["spec"]["leaseTransitions"],
            &taken["metadata"]["annotations"]["team"]
        ),
        (&json!(1), &json!("shop"))
    );

    standby.running.shutdown().await.unwrap();
    let released = lease(&first).await;
    assert_eq!(
        (
            &released["holderIdentity"],
            &released["leaseDurationSeconds"]
        ),
        (&json!(""), &json!(1))
    );
}

#[tokio::test]
async fn a_new_leader_acts_only_on_caches_as_recent_as_its_term() {
    let first = Fixture::new().await;
    let second = beside(&first);
    first.put_parent("a", "old").await;
    let leader = first
        .start_with(|manager| electing(manager).add(copier(&first)))
        .await;
    let (saw, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let parents = second.parents();
    let look = move |handle: Handle| {
        let listed = handle
            .home()
            .informer(parents.clone())
            .and_then(|parents| parents.list());
        std::future::ready(listed.map(|parents| saw.send(parents[0].data.value.clone()).unwrap()))
    };
    let standby = second
        .start_with(|manager| {
            electing(manager)
                .add(copier(&second))
                .leader_task("look", look)
        })
        .await;
    wait_until_at_rest(&standby).await;

    let _stale = second.proxy.miss_events(Match::watch("configmaps"));
    first.put_parent("a", "new").await;
    copied(&first, "a", "new").await;
    leader.running.shutdown().await.unwrap();
    standby.wait_for_runs(1).await;
    assert_eq!(seen.recv().await.unwrap(), "new");
    let sent = second.proxy.requests_matching(Match::write("configmaps"));
    assert!(
        sent.iter()
            .all(|write| write.json()["data"]["value"] == "new"),
        "{sent:?}"
    );
    assert_eq!(first.get("a-copy").await["data"]["value"], "new");
}

#[tokio::test]
async fn a_leader_that_shuts_down_keeps_its_lease_until_its_runs_have_ended() {
    static GATE: Gate = Gate::new();
    let fixture = Fixture::new().await;
    fixture.put_parent("a", "1").await;
    let slow = Controller::per_object_in(
        "slow",
        fixture.parents(),
        async |_: Object<Valued>, cx: Context| {
            GATE.pass().await;
            cx.apply_dynamic(&config_maps(), &child("a-copy", "1"))
                .await
                .map(drop)
        },
    );
    let leader = fixture
        .start_with(|manager| electing(manager).add(slow))
        .await;
    GATE.wait_for_arrivals(1).await;
    let shutdown = tokio::spawn(leader.running.shutdown());
    renewals(&fixture, 3).await;
    assert_ne!(lease(&fixture).await["holderIdentity"], "");
    GATE.open();
    shutdown.await.unwrap().unwrap();
    assert_eq!(fixture.get("a-copy").await["data"]["value"], "1");
    assert_eq!(lease(&fixture).await["holderIdentity"], "");
}

#[tokio::test]
async fn renewals_go_on_while_other_calls_have_used_up_their_connection() {
    let mut fixture = Fixture::new().await;
    fixture.proxy = fleetwatch_testenv::FaultProxy::builder()
        .max_concurrent_streams(8)
        .start(fixture.plane)
        .unwrap();
    let hanging = fixture
        .proxy
        .inject(Match::write("configmaps"), Fault::hang());
    for name in 0..16 {
        fixture.put_parent(&format!("p{name}"), "1").await;
    }
    let _leader = fixture
        .start_with(|manager| electing(manager).add(copier(&fixture)))
        .await;
    hanging.wait_for_hits(4).await;
    renewals(&fixture, 3).await;
    let connections = |matching| {
        fixture
            .proxy
            .requests_matching(matching)
            .into_iter()
            .map(|it| it.connection())
    };
    let busy: Vec<_> = connections(Match::any().resource("configmaps")).collect();
    assert!(connections(Match::update("leases")).all(|connection| !busy.contains(&connection)));
}

#[tokio::test]
async fn settings_that_cannot_work_stop_the_start() {
    let (fixture, seconds) = (Fixture::new().await, Duration::from_secs);
    let elect = Replicas::leader_elect;
    for (replicas, complaint) in [
        (
            elect().renew_deadline(seconds(15)),
            "renew deadline (15s) must be shorter than the lease duration (15s)",
        ),
        (
            elect().retry_period(seconds(9)),
            "more than 1.2 times the retry period (9s)",
        ),
        (
            elect().retry_period(Duration::MAX),
            "more than 1.2 times the retry period",
        ),
        (
            elect().retry_period(Duration::ZERO),
            "retry period must be above zero",
        ),
        (
            elect().lease_duration(Duration::from_millis(15_500)),
            "whole seconds",
        ),
        (elect().lease_name("Shop"), "the Lease's name \"Shop\""),
        (Replicas::shard(), "no provider of members"),
    ] {
        let error = manager(fixture.proxy.config(), &fixture.namespace)
            .0
            .replicas(replicas)
            .start()
            .await
            .err()
            .unwrap();
        assert!(
            error.cause() == Cause::Config && error.to_string().contains(complaint),
            "{error}"
        );
    }
    let error = electing(manager(fixture.proxy.config(), "absent").0)
        .start()
        .await
        .unwrap_err();
    assert!(
        error.cause() == Cause::NoNamespace && error.to_string().contains("absent"),
        "{error}"
    );
}

#[tokio::test]
async fn a_missing_right_is_named_at_the_start_and_a_role_may_name_the_lease() {
    let Fixture {
        plane, namespace, ..
    } = Fixture::new().await;
    let leases =
        |verbs| Grant::new("coordination.k8s.io", &["leases"], verbs).in_namespace(&namespace);
    let identity = plane
        .identity(
            &namespace,
            "operator",
            [leases(&["get", "list"]).named(&["test"])],
        )
        .await;
    let start = async || {
        electing(manager(identity.config(), &namespace).0)
            .start()
            .await
    };
    let error = start().await.unwrap_err();
    let expected = format!(
        "the right to watch, create, update leases (coordination.k8s.io) in namespace {namespace}"
    );
    assert!(
        error.cause() == Cause::Forbidden && error.to_string().contains(&expected),
        "{error}"
    );

    identity
        .grant([
            leases(&["create"]),
            leases(&["watch", "update"]).named(&["test"]),
        ])
        .await;
    let running = start().await.unwrap();
    eventually("leadership", async || running.is_leader()).await;
}
