//! Members that are tainted, down or full.

use std::time::Duration;

use fleetwatch_propagation::Options;
use fleetwatch_testenv::{Fault, Match, eventually, wait_until_at_rest};
use serde_json::{Value, json};

use crate::world::*;

fn taint(effect: &str) -> Value {
    json!({"spec": {"taints": [{"key": "drain", "effect": effect}]}})
}

#[tokio::test]
async fn taints_stop_growth_or_evict_but_the_last_member_keeps_its_copy() {
    let world = World::new(&["eu", "us"]).await;
    let running = world.run([divide(&[]), web(4)]).await;
    world
        .change(&running, &cluster("eu"), taint("NoSchedule"))
        .await;
    world.store(&running, web(8)).await;
    assert_eq!(world.copies(WEB).await, "eu=2 us=6");
    world
        .change(&running, &cluster("eu"), taint("NoExecute"))
        .await;
    assert_eq!(world.copies(WEB).await, "us=8");
    world
        .change(&running, &cluster("us"), taint("NoExecute"))
        .await;
    assert_eq!(world.copies(WEB).await, "us=8");
    assert_eq!(
        world.verdict().await,
        "NoMemberFits: No member fits: 2 tainted or migrated from"
    );
}

#[tokio::test]
async fn a_toleration_and_a_migration_by_hand_run_out() {
    let (world, mut tolerant) = (World::new(&["eu", "us"]).await, duplicate(&[]));
    tolerant["spec"]["tolerations"] =
        json!([{"key": "drain", "operator": "Exists", "tolerationSeconds": 60}]);
    let running = world.run([tolerant, web(1)]).await;
    let mut timed = taint("NoExecute");
    timed["spec"]["taints"][0]["timeAdded"] = format!("{:.0}", world.now()).into();
    world.change(&running, &cluster("eu"), timed).await;
    assert_eq!(world.copies(WEB).await, "eu=1 us=1");
    pass(70).await;
    assert_eq!(world.copies(WEB).await, "us=1");

    let until = format!("{:.0}", world.now() + Duration::from_secs(60));
    let migration =
        json!({"workloadMigrations": [{"cluster": "us", "validUntil": until}]}).to_string();
    world
        .patch(&cluster("eu"), json!({"spec": {"taints": null}}))
        .await;
    world
        .change(
            &running,
            WEB,
            annotations(json!({"kubeadmiral.io/migration-configuration": migration})),
        )
        .await;
    assert_eq!(world.copies(WEB).await, "eu=1");
    pass(70).await;
    assert_eq!(world.copies(WEB).await, "eu=1 us=1");
}

#[tokio::test]
async fn a_member_that_is_down_keeps_its_share_unless_failover_is_asked_for() {
    let world = World::new(&["eu", "us"]).await;
    let running = world.run([divide(&[]), settings("1"), web(6)]).await;
    world.set_ready(&running, "us", false).await;
    pass(600).await;
    assert_eq!(
        [world.copies(WEB).await, world.verdict().await],
        ["eu=3 us=3", "CheckClusters: us: ClusterNotReady"]
    );
    let mut options = Options::default();
    options.failover_after = Some(Duration::from_secs(900));
    let running = world.restart(running, options.clone()).await;
    pass(300).await;
    assert_eq!(world.copies(WEB).await, "eu=6 us=3");

    world.set_ready(&running, "us", true).await;
    assert_eq!(
        [world.copies(WEB).await, world.copies(SETTINGS).await],
        ["eu=6 us=3", "eu us"]
    );
    assert_eq!(
        world.verdict().await,
        "In eu (6), us (replaced), by PropagationPolicy p"
    );
    let running = world.restart(running, options).await;
    world.member("eu").kubelet().roll_out("shop").await;
    wait_until_at_rest(&running).await;
    assert_eq!(
        [world.copies(WEB).await, world.copies(SETTINGS).await],
        ["eu=6", "eu"]
    );
}

#[tokio::test]
async fn replicas_that_stay_unschedulable_move_and_a_minimum_does_not_bring_them_back() {
    let (world, mut migrating) = (
        World::new(&["eu", "us"]).await,
        divide(&[("eu", 1), ("us", 1)]),
    );
    migrating["spec"]["autoMigration"] = json!({"when": {"podUnschedulableFor": "90s"}});
    for position in 0..2 {
        migrating["spec"]["placement"][position]["preferences"]["minReplicas"] = 3.into();
    }
    let running = world.run([migrating, web(6)]).await;
    let (eu, pods) = (world.member("eu"), "/api/v1/namespaces/shop/pods");
    for name in ["a", "b", "running"] {
        let metadata = json!({"name": name, "labels": {"app": "web"}});
        eu.create(
            pods,
            json!({"metadata": metadata, "spec": {"containers": [{"name": "a", "image": "a"}]}}),
        )
        .await;
        if name == "running" {
            continue;
        }
        let stuck = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": format!("{:.0}", eu.now())});
        eu.patch(
            &format!("{pods}/{name}/status"),
            json!({"status": {"conditions": [stuck]}}),
        )
        .await;
    }
    pass(60).await;
    assert_eq!(world.copies(WEB).await, "eu=3 us=3");
    pass(40).await;
    assert_eq!(world.copies(WEB).await, "eu=1 us=5");
    for name in ["a", "b"] {
        eu.delete(&format!("{pods}/{name}")).await;
    }
    eu.kubelet().roll_out("shop").await;
    wait_until_at_rest(&running).await;
    assert_eq!(world.copies(WEB).await, "eu=1 us=5");
}

#[tokio::test]
async fn a_member_that_refuses_writes_is_named_and_holds_up_no_other() {
    let world = World::new(&["eu", "us"]).await;
    let running = world.run([duplicate(&[])]).await;
    let refusal = world.members["us"]
        .1
        .inject(Match::apply("deployments"), Fault::status(403));
    world.apply(web(1)).await;
    assert!(
        event(&world, "shop", "CheckClusters")
            .await
            .starts_with("us: CreationFailed (cannot apply")
    );
    eventually("the other copy", async || world.copies(WEB).await == "eu=1").await;
    drop(refusal);
    wait_until_at_rest(&running).await;
    assert_eq!(world.verdict().await, "In eu, us, by PropagationPolicy p");
}

#[tokio::test]
async fn a_member_that_fails_in_changing_ways_is_down_from_the_first() {
    let (world, mut options) = (World::new(&["eu", "us"]).await, Options::default());
    options.failover_after = Some(Duration::from_secs(100));
    world.apply(divide(&[])).await;
    world.apply(web(6)).await;
    let running = world.start_with(options).await;

    // A recovery starts the count anew. Each call gives the condition a new time of transition.
    for (is_ready, copies) in [
        (false, "eu=3 us=3"),
        (true, "eu=3 us=3"),
        (false, "eu=3 us=3"),
        (false, "eu=6 us=3"),
    ] {
        world.set_ready(&running, "us", is_ready).await;
        pass(60).await;
        assert_eq!(world.copies(WEB).await, copies);
    }
}

#[tokio::test]
async fn a_copy_that_a_member_finds_invalid_is_tried_again_now_and_then() {
    let world = World::new(&["eu"]).await;
    let running = world.run([duplicate(&[])]).await;
    let refusal = world.members["eu"]
        .1
        .inject(Match::apply("deployments"), Fault::status(422));
    world.store(&running, web(1)).await;
    pass(60).await;
    assert_eq!(world.members["eu"].1.count(Match::apply("deployments")), 1);
    drop(refusal);
    pass(90).await;
    assert_eq!(world.copies(WEB).await, "eu=1");
}

#[tokio::test]
async fn a_member_that_is_added_again_takes_up_its_former_share() {
    let world = World::new(&["eu", "us"]).await;
    let running = world.run([divide(&[]), settings("1"), web(6)]).await;
    world.remove(&running, &cluster("eu")).await;
    assert_eq!(world.copies(WEB).await, "eu=3 us=6");
    world.rejoin(&running, "eu").await;
    assert_eq!(world.copies(WEB).await, "eu=3 us=3");
    let running = world.restart(running, Default::default()).await;

    world.remove(&running, &cluster("eu")).await;
    world.store(&running, duplicate(&["us"])).await;
    world.rejoin(&running, "eu").await;
    assert_eq!(
        [world.copies(WEB).await, world.copies(SETTINGS).await],
        ["us=6", "us"]
    );
}

#[tokio::test]
async fn a_member_that_the_policy_names_is_used_once_it_joins() {
    let world = World::new(&["eu", "us"]).await;
    world.delete(&cluster("eu")).await;
    let running = world.run([duplicate(&["eu", "us"]), web(1)]).await;
    world.rejoin(&running, "eu").await;
    assert_eq!(world.copies(WEB).await, "eu=1 us=1");
}
