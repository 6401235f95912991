//! Bad policies and failing writes are reported, and hold up nothing else.

use fleetwatch_nic_policy::rights;
use fleetwatch_testenv::{Failure, Fault, FaultProxy, Grant, Match, Rollout, audit, eventually};
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn a_bad_policy_is_reported_while_drivers_and_labels_are_kept() {
    let world = World::with_ready_driver().await;
    let too_large = json!({"startupProbe": {"periodSeconds": 1_u64 << 40}});
    world
        .patch(POLICY, json!({"spec": {"ofedDriver": {"version": null}}}))
        .await;
    await_driver_state(&world, "error", "spec.ofedDriver.version").await;

    // The server would refuse this policy, but one with another CRD, or an older one, need not.
    let _corruption = world.proxy.inject(
        Match::any().resource("nicclusterpolicies"),
        Fault::rewrite_objects(move |policy| policy["spec"]["ofedDriver"] = too_large.clone()),
    );
    world.patch(POLICY, json!({"spec": with_driver()})).await;
    await_driver_state(&world, "error", "the spec is malformed").await;

    world
        .kubelet()
        .set_container_ready(NAMESPACE, "driver-n1", "mofed-container", false)
        .await;
    assert_eq!(world.waits("n1").await, "true");
    assert_eq!(world.states().await, ["notReady", "error"]);
    assert_eq!(world.daemon_sets().await, [DAEMON_SET]);
}

#[tokio::test]
async fn a_daemon_set_that_the_server_finds_invalid_is_reported_and_not_retried() {
    let world = World::with_ready_driver().await;
    world
        .patch(
            POLICY,
            json!({"spec": {"tolerations": [{"key": "a", "operator": "Sometimes"}]}}),
        )
        .await;
    await_driver_state(&world, "notReady", "Sometimes").await;
    world.rest().await;

    world
        .patch(POLICY, json!({"spec": {"tolerations": null}}))
        .await;
    await_driver_state(&world, "notReady", "has no pod scheduled").await;
    audit(&world.manager).await;
}

#[tokio::test]
async fn status_and_labels_are_written_while_daemon_sets_cannot_be() {
    let world = World::start().await;
    let refusal = Fault::status(Failure::new(403).message("the webhook says no"));
    let refusing = world.proxy.inject(Match::write("daemonsets"), refusal);
    world.apply(policy(with_driver())).await;
    world.rest().await;
    world.kubelet().register_node(nic_node("n1")).await;
    await_driver_state(&world, "notReady", "the webhook says no").await;
    world.create(PODS, driver_pod("n1")).await;
    eventually("the wait label", async || {
        wait_label(&world, "n1").await == "true"
    })
    .await;

    drop(refusing);
    assert_eq!(world.daemon_sets().await, [DAEMON_SET]);
    audit(&world.manager).await;
}

#[tokio::test]
async fn a_node_that_cannot_be_patched_holds_up_no_other() {
    let world = World::start().await;
    let refusing = world
        .proxy
        .inject(Match::patch("nodes").name("a"), Fault::status(403));
    for name in ["a", "b"] {
        world.kubelet().register_node(nic_node(name)).await;
    }
    eventually("the label of b", async || {
        wait_label(&world, "b").await == "false"
    })
    .await;
    drop(refusing);
    assert_eq!(world.waits("a").await, "false");
}

#[tokio::test]
async fn a_node_that_is_missing_or_vanishes_is_no_error() {
    let world = World::with_ready_driver().await;
    world.create(PODS, driver_pod("never-registered")).await;
    world.rest().await;

    let _blind = world.proxy.hold_watches(Match::watch("nodes"));
    world.delete("/api/v1/nodes/n1").await;
    let before = world.runs().await;
    world
        .kubelet()
        .set_container_ready(NAMESPACE, "driver-n1", "mofed-container", false)
        .await;
    eventually("a run", async || world.runs().await > before).await;
    assert!(
        world
            .proxy
            .requests_matching(Match::patch("nodes"))
            .iter()
            .any(|it| it.status() == Some(404))
    );
    assert!(
        world
            .manager
            .controllers()
            .await
            .iter()
            .all(|controller| controller.failing.is_empty())
    );
}

#[tokio::test]
async fn a_missing_namespace_is_reported_and_used_once_it_exists() {
    let turn = Turn::take().await;
    let plane = turn.plane;
    plane.kubelet().register_node(nic_node("n1")).await;
    plane.apply(policy(with_driver())).await;
    // No Role can exist before its namespace, so here the same rules hold across the cluster.
    let everywhere = rights("made-later")
        .into_iter()
        .map(|grant| Grant::from(grant.rule().clone()));
    let account = plane.identity("default", "early", everywhere).await;
    let _manager = manager(&account, plane.config())
        .namespace("made-later")
        .start()
        .await
        .unwrap();
    await_driver_state(plane, "notReady", "made-later").await;

    plane
        .create(
            "/api/v1/namespaces",
            json!({"metadata": {"name": "made-later"}}),
        )
        .await;
    let path = format!("/apis/apps/v1/namespaces/made-later/daemonsets/{DAEMON_SET}");
    eventually("the DaemonSet", async || plane.get_opt(&path).await).await;
}

#[tokio::test]
async fn a_driver_is_ready_under_the_rights_that_suffice_for_it() {
    let world = World::with_ready_driver().await;
    let turn = world.stop();
    let proxy = FaultProxy::start(turn.plane).unwrap();
    let _forbidden = proxy.inject(Match::any().resource("configmaps"), Fault::status(403));
    let _manager = turn.manager(proxy.config()).start().await.unwrap();
    turn.plane
        .kubelet()
        .set_daemon_set_rollout(NAMESPACE, DAEMON_SET, Rollout::complete(1))
        .await;
    eventually("readiness", async || {
        turn.plane.get(POLICY).await["status"]["state"] == "ready"
    })
    .await;
}
