//! The objects that run a pool's driver.

use serde_json::{Value, json};

use super::{
    names::Named,
    settings::{Driver, INVENTORY_PATH},
};
use crate::{
    NIC_LABEL,
    component::{DRIVER, STATE_LABEL},
    pod::{Volume, pod_with},
    policy::ProbeTiming,
    pools::ARCH_LABEL,
};

/// Marks driver pods, with an empty value.
pub const DRIVER_LABEL: &str = "nvidia.com/ofed-driver";
pub const OWNER: &str = "NicClusterPolicy";
const SERVICE_ACCOUNT: &str = "ofed-driver";

pub fn service_account() -> Value {
    json!({"metadata": {"name": SERVICE_ACCOUNT}})
}

pub fn daemon_set(driver: &Driver, named: &Named, more_volumes: Vec<Volume>) -> Value {
    let (app, kernel) = (&named.app, &named.pool.system.kernel);
    json!({
        "metadata": {
            "name": named.name(),
            "labels": {
                "app": app,
                DRIVER_LABEL: "",
                "ds-owner": OWNER,
                "mofed-ds-format-version": "1",
                STATE_LABEL: DRIVER.state,
            },
        },
        "spec": {
            "selector": {"matchLabels": {"app": app}},
            // Restarting a driver takes the node's network down, so a new version waits for a person.
            "updateStrategy": {"type": "OnDelete"},
            "template": {
                "metadata": {"labels": {"app": app, DRIVER_LABEL: "", "ds-owner": OWNER, "kernel": kernel}},
                "spec": pod_spec(driver, named, more_volumes),
            },
        },
    })
}

fn pod_spec(driver: &Driver, named: &Named, more_volumes: Vec<Volume>) -> Value {
    let module_is_loaded = "lsmod | grep mlx5_core";
    let container = json!({
        "image": driver.image_for(named.pool),
        "securityContext": {"privileged": true, "seLinuxOptions": {"level": "s0"}},
        "env": driver.env,
        "startupProbe": probe(driver.startup_probe, "ls /run/mellanox/drivers/.driver-ready"),
        "livenessProbe": probe(driver.liveness_probe, module_is_loaded),
        "readinessProbe": probe(driver.readiness_probe, module_is_loaded),
    });
    let mut pod = pod_with(
        &driver.pod,
        container,
        host_paths().into_iter().chain(more_volumes),
    );
    let system = &named.pool.system;
    pod["nodeSelector"] = json!({
        NIC_LABEL: "true",
        "feature.node.kubernetes.io/system-os_release.ID": system.os,
        "feature.node.kubernetes.io/system-os_release.VERSION_ID": system.os_version,
        "feature.node.kubernetes.io/kernel-version.full": system.kernel,
    });
    if named.selects_arch {
        pod["nodeSelector"][ARCH_LABEL] = json!(named.pool.arch);
    }
    pod["affinity"]["podAntiAffinity"] = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchExpressions": [{"key": DRIVER_LABEL, "operator": "Exists"}]},
    }]});
    pod["serviceAccountName"] = SERVICE_ACCOUNT.into();
    pod["terminationGracePeriodSeconds"] = driver.grace_period_seconds.into();
    pod
}

fn probe(timing: ProbeTiming, script: &str) -> Value {
    let mut probe = json!(timing);
    probe["exec"] = json!({"command": ["sh", "-c", script]});
    probe
}

fn host_paths() -> [Volume; 10] {
    [
        Volume::host("run-mlnx-ofed", "/run/mellanox/drivers").bidirectional(),
        Volume::host("etc-network", "/etc/network"),
        Volume::host("host-run-udev", "/run/udev").read_only(),
        Volume::host("host-ib-core-conf", "/etc/modprobe.d/ib_core.conf").of_type("FileOrCreate"),
        Volume::host("dev-infiniband", "/dev/infiniband").of_type("DirectoryOrCreate"),
        Volume::host("host-etc", "/etc").at("/host/etc"),
        Volume::host("host-usr", "/usr").at("/host/usr"),
        Volume::host("host-udev", "/lib/udev").at("/host/lib/udev"),
        Volume::host("host-lib-modules", "/lib/modules").at("/host/lib/modules"),
        Volume::host("inventory", "/var/opt/mofed-container/inventory")
            .of_type("DirectoryOrCreate")
            .at(INVENTORY_PATH),
    ]
}
