//! The conditions `Ready` and `Offline`, their Events, and discovery.

use std::time::Duration;

use fleetwatch_testenv::{Fault, Grant, Match, audit, eventually};
use serde_json::{Value, json};

use crate::world::{World, condition_in, eager, message_in, quiet};

pub fn healthz() -> Match {
    Match::any().path_prefix("/healthz")
}

fn offline(status: &Value) -> Value {
    let offline = condition_in(status, "Offline");
    json!([offline["status"], offline["reason"]])
}

#[tokio::test]
async fn a_new_member_takes_its_first_probe_at_once() {
    let world = World::new().await;
    let _running = world.start(quiet()).await;
    let (well, degraded, failing, refusing) = tokio::join!(
        world.member(),
        world.member(),
        world.member(),
        world.member()
    );
    let _faults = [
        well.proxy.inject(healthz(), Fault::ok("OK")),
        degraded.proxy.inject(healthz(), Fault::ok("degraded")),
        failing.proxy.inject(healthz(), Fault::status(500)),
    ];
    let _outage = refusing.proxy.refuse_connections();
    for member in [&well, &degraded, &failing, &refusing] {
        world.register_as_joined(member).await;
    }

    let reachable = json!(["False", "ClusterReachable"]);
    assert_eq!(offline(&world.ready(&well).await), reachable);
    for member in [&degraded, &failing] {
        assert_eq!(
            offline(
                &world
                    .condition(member, "Ready", "False", "HealthzNotOK")
                    .await
            ),
            reachable
        );
    }
    let status = world
        .condition(&refusing, "Ready", "Unknown", "ClusterNotReachable")
        .await;
    assert_eq!(offline(&status), json!(["True", "ClusterNotReachable"]));
    assert!(
        status["resources"].is_null() && status["apiResourceTypes"].is_null(),
        "{status}"
    );
    world.event(&well, "Normal", "ClusterReady").await;
    world.event(&degraded, "Warning", "HealthzNotOK").await;
}

#[tokio::test]
async fn failures_within_the_threshold_change_nothing_stored() {
    let world = World::new().await;
    let member = world.joined_member().await;
    let mut options = eager();
    options.cluster_status_threshold = Duration::from_secs(3600);
    let _running = world.start(options).await;
    world.ready(&member).await;

    let failing = member.proxy.inject(healthz(), Fault::ok("degraded"));
    world.event(&member, "Warning", "HealthzNotOK").await;
    let before = world.status(&member).await;
    failing.wait_for_hits(failing.hits() + 3).await;
    assert_eq!(condition_in(&before, "Ready")["status"], "True");
    assert_eq!(world.status(&member).await, before);
}

#[tokio::test]
async fn a_lasting_outage_is_written_keeps_the_resources_and_ends_with_the_next_probe() {
    let world = World::new().await;
    let member = world.joined_member().await;
    let mut options = eager();
    options.cluster_status_threshold = Duration::from_secs(2);
    let _running = world.start(options).await;
    let before = world.ready(&member).await;

    let outage = member.proxy.blackhole();
    let during = world
        .condition(&member, "Ready", "Unknown", "ClusterNotReachable")
        .await;
    assert_eq!(
        (&during["resources"], &during["apiResourceTypes"]),
        (&before["resources"], &before["apiResourceTypes"])
    );
    let since = |status: &Value| condition_in(status, "Ready")["lastTransitionTime"].take();
    assert_ne!(since(&during), since(&before));
    drop(outage);
    assert_eq!(offline(&world.ready(&member).await)[0], "False");
}

#[tokio::test]
async fn a_member_whose_probe_hangs_delays_no_other() {
    let world = World::new().await;
    let (hanging, healthy) = (world.joined_member().await, world.member().await);
    let hang = hanging.proxy.inject(healthz(), Fault::hang());
    let _running = world.start(quiet()).await;
    hang.wait_for_hits(1).await;

    world.register_as_joined(&healthy).await;
    world.ready(&healthy).await;
    assert_eq!(hanging.proxy.in_flight(healthz()), 1);
}

#[tokio::test]
async fn a_restart_does_not_probe_again_within_the_period() {
    let world = World::new().await;
    let member = world.joined_member().await;
    let running = world.start(quiet()).await;
    let before = world.ready(&member).await;
    running.shutdown().await.unwrap();

    world.proxy.clear_requests();
    let running = world.start(quiet()).await;
    running.fleet_synced().await;
    audit(&running).await;
    assert_eq!(
        (
            member.proxy.count(healthz()),
            world.proxy.count(Match::write("federatedclusters"))
        ),
        (1, 0)
    );
    assert_eq!(world.status(&member).await, before);
}

#[tokio::test]
async fn discovery_lists_every_kind_in_order_and_a_failure_keeps_the_list() {
    let world = World::new().await;
    let member = world.joined_member().await;
    let _running = world.start(eager()).await;
    let types = world.ready(&member).await["apiResourceTypes"].take();
    let list = types.as_array().unwrap();
    assert!(list.is_sorted_by_key(|it| it["kind"].as_str().unwrap()));
    assert!(
        list.iter()
            .all(|it| !it["pluralName"].as_str().unwrap().contains('/'))
    );
    assert!(list.contains(
        &json!({"version": "v1", "kind": "Node", "pluralName": "nodes", "scope": "Cluster"})
    ));
    assert!(list.contains(
        &json!({"group": "apps", "version": "v1", "kind": "Deployment", "pluralName": "deployments", "scope": "Namespaced"})
    ));

    let _broken = member.proxy.inject(
        Match::any().path_prefix("/api").resource(""),
        Fault::status(500),
    );
    let status = world
        .condition(&member, "Ready", "False", "ClusterAPIDiscoveryFailed")
        .await;
    assert_eq!(status["apiResourceTypes"], types);
}

#[tokio::test]
async fn rejected_credentials_are_not_an_outage_and_are_never_quoted() {
    let world = World::new().await;
    let member = world.joined_member().await;
    world.set_token(&member, "not-the-token").await;
    let _running = world.start(eager()).await;
    let status = world
        .condition(&member, "Ready", "False", "ClusterUnauthorized")
        .await;
    assert_eq!(offline(&status), json!(["False", "ClusterReachable"]));
    assert!(!message_in(&status, "Ready").contains("not-the-token"));

    world.set_token(&member, world.bootstrap.token()).await;
    world.ready(&member).await;
    let _revoked = member.proxy.inject(Match::any(), Fault::status(401));
    assert_eq!(
        offline(
            &world
                .condition(&member, "Ready", "False", "ClusterUnauthorized")
                .await
        )[0],
        "False"
    );
}

#[tokio::test]
async fn a_token_replaced_in_the_secret_is_used_without_a_restart_or_a_relist() {
    let world = World::new().await;
    let member = world.joined_member().await;
    let grant = Grant::new(
        "",
        &["pods", "nodes", "namespaces"],
        &["get", "list", "watch"],
    );
    let reader = world
        .members
        .identity(&member.name, "reader", [grant])
        .await;
    let running = world.start(eager()).await;
    world.ready(&member).await;

    world.set_token(&member, reader.token()).await;
    member
        .proxy
        .wait_for_request(healthz().token(reader.token()))
        .await;
    member
        .proxy
        .wait_for_watches(Match::any().token(world.bootstrap.token()), 0)
        .await;
    member
        .proxy
        .wait_for_watches(Match::any().token(reader.token()), 2)
        .await;
    let lists = || {
        running
            .fleet()
            .get(&*member.name)
            .unwrap()
            .informers()
            .iter()
            .map(|it| it.lists)
            .collect::<Vec<_>>()
    };
    assert_eq!(lists(), [1, 1]);
    eventually("health", async || running.fleet().members()[0].is_healthy()).await;
}
