//! The device plugins, through which a pod asks for a NIC.

use fleetwatch_nic_policy::{NIC_LABEL, WAIT_LABEL};
use fleetwatch_testenv::audit;
use serde_json::{Value, json};

use crate::world::*;

const SRIOV_PLUGIN: &str = "network-operator-sriov-device-plugin";

async fn config(world: &World, name: &str) -> Value {
    world.rest().await;
    world
        .get_opt(&format!("{CONFIG_MAPS}/{name}"))
        .await
        .unwrap_or_default()["data"]["config.json"]
        .take()
}

#[tokio::test]
async fn each_plugin_runs_where_the_driver_is_ready_and_goes_with_its_field() {
    let world = World::start().await;
    world.kubelet().register_node(nic_node("n1")).await;
    let affinity = requiring(json!({"key": "rack", "operator": "DoesNotExist"}));
    let sriov = json!({
        "image": "sriov", "config": "{\"resourceList\": [], \"note\": \"it's\"}", "useCdi": true,
        "containerResources": [{"name": "kube-sriovdp", "limits": {"memory": "200Mi"}}],
    });
    let spec = json!({
        "global": {"repository": "global.example", "version": "sha256:abc", "imagePullSecrets": ["registry"]},
        "rdmaSharedDevicePlugin": plugin("{}"), "sriovDevicePlugin": sriov,
        "nodeAffinity": affinity, "tolerations": [{"key": "dedicated", "operator": "Exists"}],
    });
    world.apply(policy(spec)).await;
    assert_eq!(world.daemon_sets().await, [SRIOV_PLUGIN, RDMA_PLUGIN]);
    assert_eq!(config(&world, "rdma-devices").await, "{}");
    assert_eq!(
        config(&world, "network-operator-sriovdp-config").await,
        sriov["config"]
    );

    let (rdma, sriov) = (
        world.daemon_set(RDMA_PLUGIN).await,
        world.daemon_set(SRIOV_PLUGIN).await,
    );
    for pod in [pod_of(&rdma), pod_of(&sriov)] {
        assert_eq!(
            pod["nodeSelector"],
            json!({NIC_LABEL: "true", WAIT_LABEL: "false"})
        );
        assert_eq!(pod["affinity"]["nodeAffinity"], affinity);
        assert_eq!(
            [&pod["tolerations"][0]["key"], &pod["tolerations"][1]["key"]],
            ["dedicated", "nvidia.com/gpu"]
        );
        assert_eq!(pod["imagePullSecrets"], json!([{"name": "registry"}]));
        assert_eq!(
            [
                &pod["hostNetwork"],
                &pod["containers"][0]["securityContext"]["privileged"]
            ],
            [true, true]
        );
    }
    assert_eq!(
        [image_of(&rdma), image_of(&sriov)],
        [
            "registry.example/plugin:1",
            "global.example/sriov@sha256:abc"
        ]
    );
    let container = &pod_of(&sriov)["containers"][0];
    assert_eq!(
        container["args"],
        json!(["--log-dir=sriovdp", "--log-level=10", "--use-cdi"])
    );
    assert_eq!(
        container["resources"],
        json!({"limits": {"memory": "200Mi"}})
    );
    let kubelet = ["device-plugins", "plugins_registry"]
        .map(|it| format!("/var/lib/kubelet/{it} /var/lib/kubelet/{it}"));
    assert_eq!(
        mounts(&rdma),
        [
            &kubelet[0],
            &kubelet[1],
            "/dev/ /dev/",
            "rdma-devices /k8s-rdma-shared-dev-plugin"
        ]
    );
    assert_eq!(
        mounts(&sriov),
        [
            &kubelet[0],
            &kubelet[1],
            "/var/log /var/log",
            "/var/run/k8s.cni.cncf.io/devinfo/dp /var/run/k8s.cni.cncf.io/devinfo/dp DirectoryOrCreate",
            "/var/run/cdi /var/run/cdi DirectoryOrCreate",
            "/etc/pcidp /host/etc/pcidp/ DirectoryOrCreate",
            "network-operator-sriovdp-config /etc/pcidp",
        ]
    );

    world.roll_out(RDMA_PLUGIN, 1).await;
    assert_eq!(world.states().await, ["notReady", "ignore"]);
    assert_eq!(
        world.condition("RDMASharedDevicePluginReady").await["status"],
        "True"
    );
    assert_eq!(
        world.condition("SRIOVDevicePluginReady").await["status"],
        "False"
    );
    world
        .patch(POLICY, json!({"spec": {"sriovDevicePlugin": null}}))
        .await;
    assert_eq!(world.states().await, ["ready", "ignore"]);
    assert_eq!(world.daemon_sets().await, [RDMA_PLUGIN]);
    assert_eq!(
        config(&world, "network-operator-sriovdp-config").await,
        Value::Null
    );
    audit(&world.manager).await;
}

#[tokio::test]
async fn a_new_config_restarts_the_plugin_and_a_broken_one_holds_up_nothing() {
    let world = World::with_ready_driver().await;
    let configure = async |config: &str| {
        world
            .patch(
                POLICY,
                json!({"spec": {"rdmaSharedDevicePlugin": plugin(config)}}),
            )
            .await;
        world.daemon_set(RDMA_PLUGIN).await["spec"]["template"].take()
    };
    let (first, second) = (
        configure("{}").await,
        configure("{\"configList\": []}").await,
    );
    assert_ne!(first, second);
    assert_eq!(configure("{\"configList\": [],}").await, second);
    assert_eq!(config(&world, "rdma-devices").await, "{\"configList\": []}");
    let condition = world.condition("RDMASharedDevicePluginReady").await;
    assert_eq!(condition["reason"], "ComponentError");
    assert!(
        condition["message"]
            .to_string()
            .contains("spec.rdmaSharedDevicePlugin.config is not JSON")
    );

    world
        .kubelet()
        .register_node(nic_node("n2").label(KERNEL_LABEL, NEWER_KERNEL))
        .await;
    assert_eq!(
        world.daemon_sets().await,
        [DAEMON_SET, NEWER_DAEMON_SET, RDMA_PLUGIN]
    );
}

#[tokio::test]
async fn a_plugin_without_a_config_uses_the_users_own_config_map() {
    let world = World::start().await;
    world
        .apply(policy(json!({"rdmaSharedDevicePlugin": plugin("")})))
        .await;
    let message = world.condition("RDMASharedDevicePluginReady").await["message"].to_string();
    assert!(
        message.contains("config is not set") && message.contains("rdma-devices"),
        "{message}"
    );

    world
        .create(
            CONFIG_MAPS,
            json!({"metadata": {"name": "rdma-devices"}, "data": {"config.json": "{}"}}),
        )
        .await;
    assert_eq!(world.daemon_sets().await, [RDMA_PLUGIN]);
    world.delete(POLICY).await;
    assert_eq!(config(&world, "rdma-devices").await, "{}");
}
