//! The device plugins, which offer a node's NICs to the kubelet once the driver may be used.

use fleetwatch::prelude::*;
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::ConfigMap};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{
    NIC_LABEL, WAIT_LABEL,
    component::{Component, RDMA_PLUGIN, SRIOV_PLUGIN, STATE_LABEL, config_map_keys},
    driver::hash,
    pod::{PodSettings, Volume, pod_with},
    policy::{DevicePlugin, Spec},
    reconcile::Cx,
    status::{Outcome, Problem},
    views::Policy,
};

const CONFIG_KEY: &str = "config.json";
/// A plugin reads its configuration only when it starts, so a new one has to change the pod's template.
const CONFIG_HASH: &str = "nic-policy.fleetwatch.dev/config-hash";

/// The names and the labels are those of network-operator, whose objects can then be taken over.
pub struct Plugin {
    pub component: Component,
    settings: fn(&Spec) -> &Option<DevicePlugin>,
    /// The first one is the DaemonSet's selector.
    labels: &'static [(&'static str, &'static str)],
    config_map: &'static str,
    config_folder: &'static str,
    command: Option<&'static str>,
    args: &'static [&'static str],
    host_paths: fn() -> Vec<Volume>,
}

pub static PLUGINS: [Plugin; 2] = [
    Plugin {
        component: RDMA_PLUGIN,
        settings: |spec| &spec.rdma_shared_device_plugin,
        labels: &[("app", "rdma-shared-dp")],
        config_map: "rdma-devices",
        config_folder: "/k8s-rdma-shared-dev-plugin",
        command: Some("/bin/k8s-rdma-shared-dp"),
        args: &[],
        host_paths: || vec![Volume::host("devs", "/dev/")],
    },
    Plugin {
        component: SRIOV_PLUGIN,
        settings: |spec| &spec.sriov_device_plugin,
        labels: &[
            ("name", "network-operator-sriov-device-plugin"),
            ("app", "sriovdp"),
            ("tier", "node"),
        ],
        config_map: "network-operator-sriovdp-config",
        config_folder: "/etc/pcidp",
        command: None,
        args: &["--log-dir=sriovdp", "--log-level=10"],
        host_paths: || {
            let device_info = Volume::host("device-info", "/var/run/k8s.cni.cncf.io/devinfo/dp");
            vec![
                Volume::host("log", "/var/log"),
                device_info.of_type("DirectoryOrCreate"),
            ]
        },
    },
];

impl Plugin {
    pub async fn run(
        &self,
        cx: &Cx,
        policy: &Object<Policy>,
        spec: &Spec,
    ) -> Result<Outcome, Problem> {
        let (component, name) = (&self.component, self.config_map);
        let DevicePlugin {
            container,
            config,
            use_cdi,
        } = (self.settings)(spec).clone().unwrap_or_default();
        let settings = PodSettings::new(component, container, spec)?;
        let (config, field) = (
            config.filter(|it| !it.trim().is_empty()),
            format!("spec.{}.config", component.field),
        );
        if let Some(config) = &config
            && let Err(error) = serde_json::from_str::<IgnoredAny>(config)
        {
            return Err(format!("{field} is not JSON: {error}").into());
        }

        let config_map = config
            .as_ref()
            .map(|it| json!({"metadata": {"name": name}, "data": {CONFIG_KEY: it}}));
        component
            .set::<ConfigMap>(cx)
            .owner(policy)
            .apply(config_map)
            .await?;
        if config.is_none()
            && !config_map_keys(cx, name)
                .await?
                .unwrap_or_default()
                .contains(&CONFIG_KEY.into())
        {
            let namespace = cx.own_namespace();
            return Err(format!(
                "{field} is not set, and there is no {CONFIG_KEY} in ConfigMap {namespace}/{name}"
            )
            .into());
        }
        let daemon_set = self.daemon_set(&settings, config.as_deref(), use_cdi.unwrap_or(false));
        component
            .set::<DaemonSet>(cx)
            .owner(policy)
            .apply([daemon_set])
            .await?;
        Ok(Outcome::of_rollouts(
            &component.daemon_sets(cx, Some(policy)).await?,
        ))
    }

    pub async fn remove(
        &self,
        cx: &Cx,
        policy: Option<&Object<Policy>>,
    ) -> Result<Outcome, Problem> {
        let mut outcome = self.component.remove(cx, policy).await?;
        // The plugin has stopped, so a ConfigMap that cannot be reached is retried without changing the state.
        outcome.error = self.component.set::<ConfigMap>(cx).clear().await.err();
        Ok(outcome)
    }

    fn daemon_set(&self, settings: &PodSettings, config: Option<&str>, use_cdi: bool) -> Value {
        let mut volumes = vec![
            Volume::host("device-plugins", "/var/lib/kubelet/device-plugins"),
            Volume::host("plugins-registry", "/var/lib/kubelet/plugins_registry"),
        ];
        volumes.extend((self.host_paths)());
        let mut args = self.args.to_vec();
        if use_cdi {
            args.push("--use-cdi");
            volumes.push(Volume::host("cdi", "/var/run/cdi").of_type("DirectoryOrCreate"));
            volumes.push(
                Volume::host("host-config", "/etc/pcidp")
                    .of_type("DirectoryOrCreate")
                    .at("/host/etc/pcidp/"),
            );
        }
        volumes.push(Volume::config_map(
            "config",
            self.config_map,
            self.config_folder,
        ));
        let container = json!({
            "image": settings.image(""),
            "command": self.command.map(|command| [command]),
            "args": (!args.is_empty()).then_some(args),
            "securityContext": {"privileged": true},
        });
        let mut pod = pod_with(settings, container, volumes);
        pod["nodeSelector"] = json!({NIC_LABEL: "true", WAIT_LABEL: "false"});
        pod["automountServiceAccountToken"] = false.into();

        let mut metadata = json!({"labels": Value::from_iter(self.labels.iter().copied())});
        if let Some(config) = config {
            metadata["annotations"] = json!({CONFIG_HASH: hash(config)});
        }
        json!({
            "metadata": {"name": self.component.daemon_set, "labels": {STATE_LABEL: self.component.state}},
            "spec": {
                "selector": {"matchLabels": Value::from_iter(self.labels.iter().copied().take(1))},
                "template": {"metadata": metadata, "spec": pod},
            },
        })
    }
}
