//! What a driver DaemonSet holds once the server has stored it, and how it is kept that way.

use fleetwatch_testenv::audit;
use serde_json::{Value, json};

use crate::world::*;

#[tokio::test]
async fn the_daemon_set_has_what_the_driver_needs() {
    let world = World::start().await;
    world
        .kubelet()
        .register_node(nic_node("n1").label("rack", "a"))
        .await;
    let owner = world.apply(policy(with_driver())).await;
    let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
        {"matchExpressions": [{"key": "rack", "operator": "Exists"}]},
    ]}});
    let toleration = json!({"key": "dedicated", "operator": "Exists"});
    let global = json!({"imagePullSecrets": ["registry"]});
    let more = json!({"global": global, "nodeAffinity": affinity, "tolerations": [toleration]});
    world.patch(POLICY, json!({"spec": more})).await;
    world.rest().await;

    let set = world.get(&format!("{DAEMON_SETS}/{DAEMON_SET}")).await;
    let account = world.get(&format!("{ACCOUNTS}/ofed-driver")).await;
    for child in [&set, &account] {
        let reference = &child["metadata"]["ownerReferences"][0];
        assert_eq!(
            (&reference["uid"], &reference["controller"]),
            (&owner["metadata"]["uid"], &json!(true))
        );
    }
    assert_eq!(
        set["metadata"]["labels"]["fleetwatch.dev/set"],
        "171693562235866266f1d9cf"
    );
    let app = "mofed-ubuntu22.04-54669c9886";
    let probe = |script: &str, [delay, period, failures]: [u32; 3]| {
        json!({
            "exec": {"command": ["sh", "-c", script]}, "initialDelaySeconds": delay, "periodSeconds": period,
            "failureThreshold": failures, "timeoutSeconds": 10,
        })
    };
    let container = json!({
        "name": "mofed-container", "image": IMAGE, "imagePullPolicy": "IfNotPresent",
        "securityContext": {"privileged": true, "seLinuxOptions": {"level": "s0"}},
        "env": [
            {"name": "CREATE_IFNAMES_UDEV", "value": "true"},
            {"name": "NVIDIA_NIC_DRIVERS_INVENTORY_PATH", "value": "/mnt/drivers-inventory"},
        ],
        "startupProbe": probe("ls /run/mellanox/drivers/.driver-ready", [30, 10, 120]),
        "livenessProbe": probe("lsmod | grep mlx5_core", [10, 30, 1]),
        "readinessProbe": probe("lsmod | grep mlx5_core", [10, 30, 1]),
    });
    let pod = json!({
        "hostNetwork": true, "priorityClassName": "system-node-critical", "serviceAccountName": "ofed-driver",
        "terminationGracePeriodSeconds": 300, "imagePullSecrets": [{"name": "registry"}],
        "nodeSelector": {
            "feature.node.kubernetes.io/pci-15b3.present": "true", OS_LABEL: "ubuntu", KERNEL_LABEL: KERNEL,
            "feature.node.kubernetes.io/system-os_release.VERSION_ID": "22.04", ARCH_LABEL: "amd64",
        },
        "tolerations": [toleration, {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
        "affinity": {"nodeAffinity": affinity, "podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [{
                "topologyKey": "kubernetes.io/hostname",
                "labelSelector": {"matchExpressions": [{"key": "nvidia.com/ofed-driver", "operator": "Exists"}]},
            }],
        }},
        "containers": [container],
    });
    let expected = json!({
        "metadata": {"labels": {
            "app": app, "nvidia.com/ofed-driver": "", "ds-owner": "NicClusterPolicy",
            "mofed-ds-format-version": "1", "nvidia.network-operator.state": "state-OFED",
        }},
        "spec": {
            "selector": {"matchLabels": {"app": app}},
            "updateStrategy": {"type": "OnDelete"},
            "template": {"spec": pod, "metadata": {"labels": {
                "app": app, "nvidia.com/ofed-driver": "", "ds-owner": "NicClusterPolicy", "kernel": KERNEL,
            }}},
        },
    });
    assert_includes(&set, &expected, "");
    assert_eq!(
        mounts(&set),
        [
            "/run/mellanox/drivers /run/mellanox/drivers Bidirectional",
            "/etc/network /etc/network",
            "/run/udev /run/udev read-only",
            "/etc/modprobe.d/ib_core.conf /etc/modprobe.d/ib_core.conf FileOrCreate",
            "/dev/infiniband /dev/infiniband DirectoryOrCreate",
            "/etc /host/etc",
            "/usr /host/usr",
            "/lib/udev /host/lib/udev",
            "/lib/modules /host/lib/modules",
            "/var/opt/mofed-container/inventory /mnt/drivers-inventory DirectoryOrCreate",
        ]
    );
}

/// The server adds defaults, so an object may have more fields than expected.
fn assert_includes(actual: &Value, expected: &Value, path: &str) {
    match expected {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| {
                assert_includes(&actual[key], field, &format!("{path}.{key}"))
            });
        }
        Value::Array(items) => {
            assert_eq!(actual.as_array().map(Vec::len), Some(items.len()), "{path}");
            items
                .iter()
                .enumerate()
                .for_each(|(nth, item)| assert_includes(&actual[nth], item, path));
        }
        _ => assert_eq!(actual, expected, "{path}"),
    }
}

#[tokio::test]
async fn a_deleted_or_edited_daemon_set_and_an_edited_status_are_repaired() {
    let world = World::with_ready_driver().await;
    let path = format!("{DAEMON_SETS}/{DAEMON_SET}");
    world.delete(&path).await;
    assert_eq!(world.daemon_sets().await, [DAEMON_SET]);

    let mut edited = world.get(&path).await;
    edited["spec"]["template"]["spec"]["containers"][0]["image"] = "by-hand".into();
    world.patch(&path, json!({"spec": edited["spec"]})).await;
    world.rest().await;
    assert_eq!(image_of(&world.get(&path).await), IMAGE);

    world
        .patch(
            &format!("{POLICY}/status"),
            json!({"status": {"state": "ready"}}),
        )
        .await;
    assert_eq!(world.states().await, ["notReady", "notReady"]);
    audit(&world.manager).await;
}

#[tokio::test]
async fn os_labels_that_no_name_may_contain_still_get_their_driver() {
    let world = World::with_ready_driver().await;
    let systems = ["SLES_SAP", "a..b", &"x".repeat(63)];
    for (nth, os) in systems.iter().enumerate() {
        world
            .kubelet()
            .register_node(nic_node(&format!("odd-{nth}")).label(OS_LABEL, os))
            .await;
    }
    assert_eq!(world.daemon_sets().await.len(), 4);
    let sets = world.list(DAEMON_SETS).await;
    for os in systems {
        assert!(
            sets.iter()
                .any(|set| set["spec"]["template"]["spec"]["nodeSelector"][OS_LABEL] == os),
            "{os}"
        );
    }
    audit(&world.manager).await;
}

#[tokio::test]
async fn the_state_is_not_ready_until_an_old_daemon_set_has_gone() {
    let world = World::with_ready_driver().await;
    let path = format!("{DAEMON_SETS}/{DAEMON_SET}");
    world
        .patch(
            &path,
            json!({"metadata": {"finalizers": ["example.com/hold"]}}),
        )
        .await;
    world
        .patch(POLICY, json!({"spec": {"ofedDriver": null}}))
        .await;
    let while_held = world.states().await;
    world
        .patch(&path, json!({"metadata": {"finalizers": null}}))
        .await;

    assert_eq!(while_held, ["notReady", "notReady"]);
    assert_eq!(world.states().await, ["ready", "ignore"]);
    audit(&world.manager).await;
}
