//! Taking over the objects that network-operator made for the same policy.

use fleetwatch_testenv::{ControlPlane, Rollout, audit};
use serde_json::{Value, json};

use crate::world::*;

/// Creates a driver's DaemonSet as network-operator does, whose field manager is its program's name.
async fn upstream_daemon_set(plane: &ControlPlane, name: &str, owner: Option<&Value>) {
    let app = name.trim_end_matches("-ds");
    let labels = json!({"app": app, "nvidia.com/ofed-driver": ""});
    let owners = owner.map(|owner| {
        json!([{
            "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name_of(owner),
            "uid": owner["metadata"]["uid"], "controller": true,
        }])
    });
    let mount = json!({"name": "drivers-inventory", "mountPath": "/mnt/drivers-inventory"});
    let pod = json!({
        "initContainers": [{"name": "network-operator-init-container", "image": "init"}],
        "containers": [{"name": "mofed-container", "image": IMAGE, "volumeMounts": [mount]}],
        "volumes": [{"name": "drivers-inventory", "hostPath": {"path": "/var/opt/mofed-container/inventory"}}],
    });
    let set = json!({
        "metadata": {"name": name, "labels": labels, "ownerReferences": owners},
        "spec": {
            "selector": {"matchLabels": {"app": app}},
            "updateStrategy": {"type": "OnDelete"},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    });
    plane
        .create(&format!("{DAEMON_SETS}?fieldManager=manager"), set)
        .await;
}

#[tokio::test]
async fn a_daemon_set_of_the_same_name_keeps_its_pods_and_loses_what_only_network_operator_needs() {
    let turn = Turn::take().await;
    turn.plane.kubelet().register_node(nic_node("n1")).await;
    let owner = turn.plane.apply(policy(with_driver())).await;
    let status = json!({"status": {"state": "error", "reason": "of network-operator"}});
    turn.plane
        .patch(&format!("{POLICY}/status?fieldManager=manager"), status)
        .await;
    upstream_daemon_set(turn.plane, DAEMON_SET, Some(&owner)).await;
    let before = turn.plane.get(&format!("{DAEMON_SETS}/{DAEMON_SET}")).await;

    let world = World::start_in(turn).await;
    let set = world.daemon_set(DAEMON_SET).await;
    assert_eq!(set["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(pod_of(&set)["initContainers"], Value::Null);
    assert_eq!(
        pod_of(&set)["volumes"].as_array().unwrap().len(),
        mounts(&set).len()
    );
    assert_eq!(world.get(POLICY).await["status"]["reason"], Value::Null);
    audit(&world.manager).await;
}

#[tokio::test]
async fn the_policys_other_daemon_sets_go_when_they_run_no_pod_or_no_driver_is_wanted() {
    let turn = Turn::take().await;
    turn.plane.kubelet().register_node(nic_node("n1")).await;
    let owner = turn.plane.apply(policy(with_driver())).await;
    for (name, owner) in [
        ("busy-ds", Some(&owner)),
        ("idle-ds", Some(&owner)),
        ("unrelated-ds", None),
    ] {
        upstream_daemon_set(turn.plane, name, owner).await;
    }
    turn.plane
        .kubelet()
        .set_daemon_set_rollout(NAMESPACE, "busy-ds", Rollout::complete(1))
        .await;

    let world = World::start_in(turn).await;
    assert_eq!(
        world.daemon_sets().await,
        ["busy-ds", DAEMON_SET, "unrelated-ds"]
    );
    await_driver_state(&world, "notReady", "busy-ds").await;
    world
        .patch(POLICY, json!({"spec": {"ofedDriver": null}}))
        .await;
    assert_eq!(world.daemon_sets().await, ["unrelated-ds"]);
    assert_eq!(world.states().await, ["ready", "ignore"]);
    audit(&world.manager).await;
}
