//! The life of nodes, pods and policies. Each test ends with an audit for missed dependencies.

use fleetwatch_nic_policy::{NIC_LABEL, WAIT_LABEL};
use fleetwatch_testenv::{Match, Rollout, audit};
use serde_json::{Value, json};

use crate::world::*;

#[tokio::test]
async fn a_node_that_gets_its_nic_label_late_gets_the_wait_label() {
    let world = World::start().await;
    world.apply(policy(json!({}))).await;
    assert_eq!(world.states().await, ["ready", "ignore"]);

    world.kubelet().register_node(node("n2")).await;
    assert_eq!(world.waits("n2").await, Value::Null);
    label(&world, "n2", json!({NIC_LABEL: "true"})).await;
    assert_eq!(world.waits("n2").await, "false");
    label(&world, "n2", json!({NIC_LABEL: "false"})).await;
    assert_eq!(world.waits("n2").await, Value::Null);
    audit(&world.manager).await;
}

#[tokio::test]
async fn without_a_policy_the_wait_label_follows_the_nic_label() {
    let world = World::start().await;
    world.kubelet().register_node(nic_node("n3")).await;
    assert_eq!(world.waits("n3").await, "false");
    label(&world, "n3", json!({WAIT_LABEL: "true"})).await;
    assert_eq!(world.waits("n3").await, "false");

    label(&world, "n3", json!({NIC_LABEL: null})).await;
    assert_eq!(world.waits("n3").await, Value::Null);
    label(&world, "n3", json!({WAIT_LABEL: "false"})).await;
    assert_eq!(world.waits("n3").await, Value::Null);
    audit(&world.manager).await;
}

#[tokio::test]
async fn heartbeats_and_unrelated_changes_cause_no_run() {
    let world = World::with_ready_driver().await;
    world
        .kubelet()
        .set_daemon_set_rollout(NAMESPACE, DAEMON_SET, Rollout::complete(1))
        .await;
    world.kubelet().register_node(node("no-nic")).await;
    assert_eq!(world.states().await, ["ready", "ready"]);
    let before = (world.runs().await, world.proxy.count(Match::any().writes()));

    for _ in 0..100 {
        world.kubelet().heartbeat("n1").await;
    }
    label(&world, "n1", json!({"team": "a"})).await;
    label(&world, "no-nic", json!({KERNEL_LABEL: NEWER_KERNEL})).await;
    for path in [POLICY, &format!("{PODS}/driver-n1")] {
        world
            .patch(path, json!({"metadata": {"labels": {"team": "a"}}}))
            .await;
    }
    world.rest().await;
    assert_eq!(
        (world.runs().await, world.proxy.count(Match::any().writes())),
        before
    );
    audit(&world.manager).await;
}

#[tokio::test]
async fn its_own_wait_label_and_status_cause_no_run() {
    let world = World::with_ready_driver().await;
    let before = world.runs().await;
    world
        .kubelet()
        .set_container_ready(NAMESPACE, "driver-n1", "mofed-container", false)
        .await;
    assert_eq!(world.waits("n1").await, "true");
    assert_eq!(world.runs().await, before + 1);

    world
        .kubelet()
        .set_daemon_set_rollout(NAMESPACE, DAEMON_SET, Rollout::complete(1))
        .await;
    assert_eq!(world.states().await, ["ready", "ready"]);
    assert_eq!(world.runs().await, before + 2);
    audit(&world.manager).await;
}

#[tokio::test]
async fn each_pool_has_a_daemon_set_while_it_has_a_node() {
    let world = World::start().await;
    let n3 = nic_node("n3").label(KERNEL_LABEL, NEWER_KERNEL);
    for node in [
        nic_node("n1"),
        nic_node("n2"),
        n3,
        node_without_kernel("n4").label(NIC_LABEL, "true"),
    ] {
        world.kubelet().register_node(node).await;
    }
    world.apply(policy(with_driver())).await;
    assert_eq!(world.daemon_sets().await, [DAEMON_SET, NEWER_DAEMON_SET]);
    assert_eq!(
        world
            .list(DAEMON_SETS)
            .await
            .iter()
            .map(image_of)
            .collect::<Vec<_>>(),
        [IMAGE, IMAGE]
    );

    label(&world, "n3", json!({KERNEL_LABEL: KERNEL})).await;
    assert_eq!(world.daemon_sets().await, [DAEMON_SET]);
    world.delete("/api/v1/nodes").await;
    assert_eq!(world.daemon_sets().await, [""; 0]);
    await_driver_state(&world, "notReady", "no NIC node").await;
    audit(&world.manager).await;
}

#[tokio::test]
async fn the_wait_label_follows_the_driver_container_and_the_state_the_rollout() {
    let world = World::start().await;
    let kubelet = world.kubelet();
    world.apply(policy(with_driver())).await;
    world.rest().await;
    kubelet.register_node(nic_node("n1")).await;
    let mut unbound = driver_pod("n1");
    unbound["spec"]["nodeName"] = Value::Null;
    world.create(PODS, unbound).await;
    assert_eq!(world.waits("n1").await, Value::Null);

    kubelet.bind_pod(NAMESPACE, "driver-n1", "n1").await;
    assert_eq!(world.waits("n1").await, "true");
    for (ready, waits) in [(true, "false"), (false, "true"), (true, "false")] {
        kubelet
            .set_container_ready(NAMESPACE, "driver-n1", "mofed-container", ready)
            .await;
        assert_eq!(world.waits("n1").await, waits);
    }
    assert_eq!(world.states().await, ["notReady", "notReady"]);
    kubelet
        .set_daemon_set_rollout(NAMESPACE, DAEMON_SET, Rollout::complete(1))
        .await;
    assert_eq!(world.states().await, ["ready", "ready"]);

    kubelet.finish_pod_deletion(NAMESPACE, "driver-n1").await;
    assert_eq!(
        world.waits("n1").await,
        "true",
        "a pod that vanishes takes its driver along"
    );
    label(&world, "n1", json!({NIC_LABEL: null})).await;
    assert_eq!(world.waits("n1").await, Value::Null);
    audit(&world.manager).await;
}

#[tokio::test]
async fn a_driver_pod_that_is_being_deleted_means_waiting_while_it_is_still_ready() {
    let world = World::with_ready_driver().await;
    world.delete(&format!("{PODS}/driver-n1")).await;
    assert_eq!(world.waits("n1").await, "true");
}

#[tokio::test]
async fn a_node_that_the_affinity_excludes_keeps_the_wait_label_that_it_was_given() {
    let world = World::with_ready_driver().await;
    let affinity = requiring(json!({"key": "own-driver", "operator": "DoesNotExist"}));
    world
        .patch(POLICY, json!({"spec": {"nodeAffinity": affinity}}))
        .await;
    world.rest().await;
    world
        .kubelet()
        .register_node(
            nic_node("n2")
                .label("own-driver", "yes")
                .label(WAIT_LABEL, "false"),
        )
        .await;
    assert_eq!(world.waits("n2").await, "false");
    label(&world, "n2", json!({"own-driver": null})).await;
    assert_eq!(world.waits("n2").await, "true");
    audit(&world.manager).await;
}

#[tokio::test]
async fn a_pods_change_runs_only_its_own_node_and_never_the_key_that_reads_all_nodes() {
    let world = World::with_ready_driver().await;
    for name in ["n2", "n3"] {
        world.kubelet().register_node(nic_node(name)).await;
        world.create(PODS, driver_pod(name)).await;
    }
    // An affinity makes the pools depend on the nodes' other labels.
    let affinity = requiring(json!({"key": "own-driver", "operator": "DoesNotExist"}));
    world
        .patch(POLICY, json!({"spec": {"nodeAffinity": affinity}}))
        .await;
    world.roll_out(DAEMON_SET, 3).await;
    world.rest().await;
    let before = world.manager.controllers().await;

    world
        .kubelet()
        .set_container_ready(NAMESPACE, "driver-n1", "mofed-container", false)
        .await;
    world
        .kubelet()
        .set_daemon_set_rollout(NAMESPACE, DAEMON_SET, Rollout::complete(3).ready(2))
        .await;
    world.rest().await;
    let mut ran = Vec::new();
    for (old, new) in before.iter().zip(world.manager.controllers().await) {
        if new.runs > old.runs {
            ran.push(format!("{} {}", new.name, new.runs - old.runs));
        }
    }
    ran.sort();
    assert_eq!(ran, ["nic-policy 1", "nic-policy-wait-label 1"]);
}

#[tokio::test]
async fn a_removed_driver_keeps_its_node_waiting_until_the_pod_is_gone() {
    let world = World::with_ready_driver().await;
    world
        .patch(POLICY, json!({"spec": {"ofedDriver": null}}))
        .await;
    assert_eq!(world.daemon_sets().await, [""; 0]);
    assert_eq!(
        world.get_opt(&format!("{ACCOUNTS}/ofed-driver")).await,
        None
    );
    assert_eq!(world.waits("n1").await, "true");

    world
        .kubelet()
        .finish_pod_deletion(NAMESPACE, "driver-n1")
        .await;
    assert_eq!(world.waits("n1").await, "false");
    assert_eq!(world.states().await, ["ready", "ignore"]);
    let conditions = world.get(POLICY).await["status"]["conditions"].take();
    assert_eq!(
        conditions
            .as_array()
            .unwrap()
            .iter()
            .map(|it| &it["type"])
            .collect::<Vec<_>>(),
        ["Ready"]
    );
    audit(&world.manager).await;
}

#[tokio::test]
async fn deleting_the_policy_removes_the_driver() {
    let world = World::with_ready_driver().await;
    world.delete(POLICY).await;
    assert_eq!(world.daemon_sets().await, [""; 0]);
    assert_eq!(world.waits("n1").await, "true");
    audit(&world.manager).await;
}

#[tokio::test]
async fn a_policy_that_is_being_deleted_counts_as_gone() {
    let world = World::with_ready_driver().await;
    world
        .delete(&format!("{POLICY}?propagationPolicy=Foreground"))
        .await;
    let while_deleting = world.daemon_sets().await;
    world
        .patch(POLICY, json!({"metadata": {"finalizers": null}}))
        .await;
    assert_eq!(while_deleting, [""; 0]);
}

#[tokio::test]
async fn a_policy_of_another_name_is_ignored() {
    let world = World::start().await;
    world.kubelet().register_node(nic_node("n1")).await;
    world.apply(policy_named("other", with_driver())).await;
    assert_eq!(world.daemon_sets().await, [""; 0]);
    let status = world.get(&format!("{POLICIES}/other")).await["status"].take();
    assert_eq!(status["state"], "ignore");
    assert!(
        status["reason"]
            .as_str()
            .unwrap()
            .contains("nic-cluster-policy"),
        "{status}"
    );
    audit(&world.manager).await;
}

#[tokio::test]
async fn deleting_a_policy_of_another_name_writes_nothing() {
    let world = World::with_ready_driver().await;
    world.apply(policy_named("other", with_driver())).await;
    world.rest().await;
    world.proxy.clear_requests();

    world.delete(&format!("{POLICIES}/other")).await;
    assert_eq!(world.waits("n1").await, "false");
    assert_eq!(world.proxy.count(Match::any().writes()), 0);
    audit(&world.manager).await;
}
