//! Which nodes share a DaemonSet, and when a pool keeps or loses it.

use fleetwatch_testenv::{Match, audit};
use serde_json::{Value, json};

use crate::world::*;

const ARM_DAEMON_SET: &str = "mofed-ubuntu22.04-54669c9886-arm64-ds";
const AMD_DAEMON_SET: &str = "mofed-ubuntu22.04-54669c9886-amd64-ds";

/// The architecture that a DaemonSet selects, and the one that ends its image's tag.
async fn architectures(world: &World, name: &str) -> [Value; 2] {
    let set = world.daemon_set(name).await;
    [
        pod_of(&set)["nodeSelector"][ARCH_LABEL].clone(),
        image_of(&set).as_str().unwrap().rsplit('-').next().into(),
    ]
}

#[tokio::test]
async fn no_taint_costs_a_pool_its_daemon_set() {
    let world = World::with_ready_driver().await;
    for (key, effect) in [
        ("DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule"),
        ("node.kubernetes.io/not-ready", "NoSchedule"),
        ("maintenance", "NoSchedule"),
        ("maintenance", "NoExecute"),
    ] {
        world
            .patch(
                "/api/v1/nodes/n1",
                json!({"spec": {"taints": [{"key": key, "effect": effect}]}}),
            )
            .await;
        assert_eq!(world.daemon_sets().await, [DAEMON_SET], "{key}:{effect}");
    }
}

#[tokio::test]
async fn a_pool_that_kubernetes_gives_no_pod_is_named_and_holds_up_no_other() {
    let world = World::with_ready_driver().await;
    world
        .kubelet()
        .register_node(nic_node("n2").label(KERNEL_LABEL, NEWER_KERNEL))
        .await;
    world.roll_out(DAEMON_SET, 1).await;
    assert_eq!(
        world.states().await,
        ["notReady", "notReady"],
        "Kubernetes has yet to look at the second"
    );
    world.roll_out(NEWER_DAEMON_SET, 0).await;
    await_driver_state(&world, "ready", NEWER_DAEMON_SET).await;
    world.roll_out(DAEMON_SET, 0).await;
    assert_eq!(world.states().await, ["notReady", "notReady"]);
}

#[tokio::test]
async fn a_pool_that_the_affinity_excludes_has_no_daemon_set_once_its_pods_have_gone() {
    let world = World::with_ready_driver().await;
    world
        .kubelet()
        .register_node(nic_node("n2").label(KERNEL_LABEL, NEWER_KERNEL))
        .await;
    world.roll_out(NEWER_DAEMON_SET, 1).await;
    let affinity = requiring(json!({"key": KERNEL_LABEL, "operator": "In", "values": [KERNEL]}));
    world
        .patch(POLICY, json!({"spec": {"nodeAffinity": affinity}}))
        .await;
    assert_eq!(world.daemon_sets().await, [DAEMON_SET, NEWER_DAEMON_SET]);

    world.roll_out(NEWER_DAEMON_SET, 0).await;
    world.roll_out(DAEMON_SET, 1).await;
    assert_eq!(world.daemon_sets().await, [DAEMON_SET]);
    assert_eq!(world.states().await, ["ready", "ready"]);
    audit(&world.manager).await;
}

#[tokio::test]
async fn an_affinity_that_the_server_refuses_deletes_no_running_driver() {
    let world = World::with_ready_driver().await;
    world.roll_out(DAEMON_SET, 1).await;
    let affinity = requiring(json!({"key": "my rack", "operator": "Exists"}));
    world
        .patch(POLICY, json!({"spec": {"nodeAffinity": affinity}}))
        .await;
    await_driver_state(&world, "notReady", "my rack").await;
    assert_eq!(world.daemon_sets().await, [DAEMON_SET]);
}

#[tokio::test]
async fn a_second_architecture_gets_its_own_daemon_set_and_neither_is_ever_renamed() {
    let world = World::with_ready_driver().await;
    let before = world.daemon_set(DAEMON_SET).await;
    world
        .kubelet()
        .register_node(nic_node("a-grace").label(ARCH_LABEL, "arm64"))
        .await;
    assert_eq!(world.daemon_set(DAEMON_SET).await, before);
    assert_eq!(
        architectures(&world, ARM_DAEMON_SET).await,
        ["arm64", "arm64"]
    );

    world.delete("/api/v1/nodes/n1").await;
    assert_eq!(world.daemon_sets().await, [ARM_DAEMON_SET]);
    world.kubelet().register_node(nic_node("n1")).await;
    assert_eq!(architectures(&world, DAEMON_SET).await, ["amd64", "amd64"]);
    audit(&world.manager).await;
}

#[tokio::test]
async fn the_first_architecture_has_the_plain_name_whichever_it_is() {
    let world = World::start().await;
    world.apply(policy(with_driver())).await;
    world
        .kubelet()
        .register_node(nic_node("z-grace").label(ARCH_LABEL, "arm64"))
        .await;
    assert_eq!(world.daemon_sets().await, [DAEMON_SET]);
    world.kubelet().register_node(nic_node("n1")).await;
    assert_eq!(architectures(&world, DAEMON_SET).await, ["arm64", "arm64"]);
    assert_eq!(
        architectures(&world, AMD_DAEMON_SET).await,
        ["amd64", "amd64"]
    );
}

/// A change to its template would make every running driver out of date.
#[tokio::test]
async fn a_daemon_set_that_selects_no_architecture_stays_so_until_a_second_one_comes() {
    let turn = World::with_ready_driver().await.stop();
    let without = json!({"spec": {"template": {"spec": {"nodeSelector": {ARCH_LABEL: null}}}}});
    let stored = turn
        .plane
        .patch(&format!("{DAEMON_SETS}/{DAEMON_SET}"), without)
        .await;
    let world = World::start_in(turn).await;
    assert_eq!(
        world.daemon_set(DAEMON_SET).await["metadata"]["generation"],
        stored["metadata"]["generation"]
    );

    world
        .kubelet()
        .register_node(nic_node("a-grace").label(ARCH_LABEL, "arm64"))
        .await;
    assert_eq!(architectures(&world, DAEMON_SET).await, ["amd64", "amd64"]);
    assert_eq!(
        architectures(&world, ARM_DAEMON_SET).await,
        ["arm64", "arm64"]
    );
    assert_eq!(world.proxy.count(Match::delete("daemonsets")), 0);
}

#[tokio::test]
async fn a_rollout_of_an_earlier_template_does_not_count() {
    let world = World::with_ready_driver().await;
    world.roll_out(DAEMON_SET, 1).await;
    world
        .patch(
            POLICY,
            json!({"spec": {"ofedDriver": {"version": "25.01"}}}),
        )
        .await;
    assert_eq!(world.states().await, ["notReady", "notReady"]);
}
