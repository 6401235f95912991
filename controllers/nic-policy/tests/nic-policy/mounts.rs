//! What the driver's container gets besides the usual: subscriptions, repositories, certificates and resources.

use fleetwatch_testenv::audit;
use serde_json::{Value, json};

use crate::world::*;

const USUAL_MOUNTS: usize = 10;

async fn more_mounts(world: &World, os: &str) -> Vec<String> {
    mounts(&world.daemon_set(&DAEMON_SET.replace("ubuntu", os)).await).split_off(USUAL_MOUNTS)
}

#[tokio::test]
async fn a_driver_that_is_built_on_rhel_or_sles_gets_the_hosts_subscription() {
    let world = World::start().await;
    for os in ["rhel", "sles", "ubuntu"] {
        world
            .kubelet()
            .register_node(nic_node(os).label(OS_LABEL, os))
            .await;
    }
    world.apply(policy(with_driver())).await;
    assert_eq!(
        more_mounts(&world, "rhel").await,
        [
            "/etc/pki/entitlement /run/secrets/etc-pki-entitlement DirectoryOrCreate read-only",
            "/etc/yum.repos.d/redhat.repo /run/secrets/redhat.repo FileOrCreate read-only",
            "/etc/rhsm /run/secrets/rhsm DirectoryOrCreate read-only",
        ]
    );
    assert_eq!(
        more_mounts(&world, "sles").await,
        [
            "/etc/SUSEConnect /etc/SUSEConnect FileOrCreate read-only",
            "/etc/zypp/credentials.d /etc/zypp/credentials.d DirectoryOrCreate read-only",
        ]
    );
    assert_eq!(more_mounts(&world, "ubuntu").await, [""; 0]);

    let runtime = json!({"status": {"nodeInfo": {"containerRuntimeVersion": "cri-o://1.31.0"}}});
    world.patch("/api/v1/nodes/rhel/status", runtime).await;
    assert_eq!(more_mounts(&world, "rhel").await, [""; 0]);
    world
        .patch(
            POLICY,
            json!({"spec": {"ofedDriver": {"forcePrecompiled": true}}}),
        )
        .await;
    assert_eq!(more_mounts(&world, "sles").await, [""; 0]);
    audit(&world.manager).await;
}

#[tokio::test]
async fn each_file_of_the_repository_and_certificate_config_maps_is_mounted_where_the_os_looks() {
    let world = World::with_ready_driver().await;
    let named = json!({"repoConfig": {"name": "mirror"}, "certConfig": {"name": "ca.example"}});
    world
        .create(
            CONFIG_MAPS,
            json!({"metadata": {"name": "mirror"}, "data": {"a.list": "deb"}}),
        )
        .await;
    world
        .patch(POLICY, json!({"spec": {"ofedDriver": named}}))
        .await;
    await_driver_state(&world, "error", "ca.example").await;
    assert_eq!(more_mounts(&world, "ubuntu").await, [""; 0]);

    let certificates = json!({"metadata": {"name": "ca.example"}, "data": {"b.crt": ""}, "binaryData": {"a.crt": "AA=="}});
    world.create(CONFIG_MAPS, certificates).await;
    world
        .kubelet()
        .register_node(nic_node("n2").label(OS_LABEL, "rhcos"))
        .await;
    assert_eq!(
        more_mounts(&world, "ubuntu").await,
        [
            "ca.example a.crt /usr/local/share/ca-certificates/a.crt read-only",
            "ca.example b.crt /usr/local/share/ca-certificates/b.crt read-only",
            "mirror a.list /etc/apt/sources.list.d/a.list read-only",
        ]
    );
    world
        .patch(
            &format!("{CONFIG_MAPS}/ca.example"),
            json!({"binaryData": null}),
        )
        .await;
    assert_eq!(
        more_mounts(&world, "rhcos").await,
        [
            "ca.example b.crt /etc/pki/ca-trust/extracted/pem/b.crt read-only",
            "mirror a.list /etc/yum.repos.d/a.list read-only"
        ]
    );
    assert_eq!(world.condition("Supported").await, Value::Null);

    world
        .kubelet()
        .register_node(nic_node("n3").label(OS_LABEL, "debian"))
        .await;
    assert_eq!(more_mounts(&world, "debian").await, [""; 0]);
    let message = world.condition("Supported").await["message"].to_string();
    assert!(
        message.contains("spec.ofedDriver.certConfig on debian"),
        "{message}"
    );
    audit(&world.manager).await;
}

#[tokio::test]
async fn container_resources_go_to_the_container_that_they_name() {
    let world = World::with_ready_driver().await;
    let resources = json!([{"name": "mofed-container", "requests": {"cpu": "0.5"}, "limits": {"cpu": 2, "memory": "1Gi"}}]);
    world
        .patch(
            POLICY,
            json!({"spec": {"ofedDriver": {"containerResources": resources}}}),
        )
        .await;
    assert_eq!(
        pod_of(&world.daemon_set(DAEMON_SET).await)["containers"][0]["resources"],
        json!({"requests": {"cpu": "500m"}, "limits": {"cpu": "2", "memory": "1Gi"}})
    );
    assert_eq!(world.condition("Supported").await, Value::Null);
}
