//! What the pods of all components have in common.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{NodeAffinity, Toleration};
use serde_json::{Value, json};

use crate::{
    component::Component,
    policy::{ContainerResources, ContainerSpec, Spec},
};

/// What a policy says of a component's pods, checked and with its defaults filled in.
pub struct PodSettings {
    container: &'static str,
    /// The repository and the image's name.
    image: String,
    version: String,
    pub pull_secrets: Vec<String>,
    resources: Option<ContainerResources>,
    tolerations: Vec<Toleration>,
    node_affinity: Option<NodeAffinity>,
}

impl PodSettings {
    /// The error is a message for the policy's author.
    pub fn new(component: &Component, own: ContainerSpec, spec: &Spec) -> Result<Self, String> {
        let (path, global) = (
            format!("spec.{}", component.field),
            spec.global.clone().unwrap_or_default(),
        );
        let given = |part: Option<String>| part.filter(|part| !part.is_empty());
        let inherited = |field: &str, own, global| {
            let missing = || format!("neither {path}.{field} nor spec.global.{field} is set");
            given(own).or(given(global)).ok_or_else(missing)
        };
        let repository = inherited("repository", own.source.repository, global.repository)?;
        let image = given(own.image).ok_or_else(|| format!("{path}.image is not set"))?;
        let version = inherited("version", own.source.version, global.version)?;
        let own_secrets = own
            .source
            .image_pull_secrets
            .filter(|secrets| !secrets.is_empty());
        let pull_secrets = own_secrets
            .or(global.image_pull_secrets)
            .unwrap_or_default();

        let mut resources = own.container_resources.unwrap_or_default();
        resources.retain(|resources| resources.name == component.container);
        if resources.len() > 1 {
            return Err(format!(
                "{path}.containerResources names {} more than once",
                component.container
            ));
        }
        let mut tolerations = spec.tolerations.clone().unwrap_or_default();
        tolerations.push(Toleration {
            key: Some("nvidia.com/gpu".into()),
            operator: Some("Exists".into()),
            effect: Some("NoSchedule".into()),
            ..Toleration::default()
        });
        Ok(Self {
            container: component.container,
            image: format!("{repository}/{image}"),
            version,
            pull_secrets: last_of_each(pull_secrets, |name| name),
            resources: resources.pop(),
            tolerations,
            node_affinity: spec.node_affinity.clone(),
        })
    }

    /// `suffix` ends the tag, unless the version is a digest.
    pub fn image(&self, suffix: &str) -> String {
        let Self { image, version, .. } = self;
        if version.starts_with("sha256") {
            format!("{image}@{version}")
        } else {
            format!("{image}:{version}{suffix}")
        }
    }
}

/// The spec of a pod on the host's network, around its only container.
pub fn pod_with(
    settings: &PodSettings,
    mut container: Value,
    volumes: impl IntoIterator<Item = Volume>,
) -> Value {
    let (volumes, mounts): (Vec<_>, Vec<_>) =
        volumes.into_iter().map(|it| (it.volume, it.mounts)).unzip();
    container["name"] = settings.container.into();
    container["imagePullPolicy"] = "IfNotPresent".into();
    container["volumeMounts"] = mounts.concat().into();
    if let Some(ContainerResources {
        requests, limits, ..
    }) = &settings.resources
    {
        container["resources"] = json!({"requests": requests, "limits": limits});
    }
    let mut pod = json!({
        "hostNetwork": true,
        "priorityClassName": "system-node-critical",
        "tolerations": settings.tolerations,
        "containers": [container],
        "volumes": volumes,
    });
    if let Some(affinity) = &settings.node_affinity {
        pod["affinity"] = json!({"nodeAffinity": affinity});
    }
    if !settings.pull_secrets.is_empty() {
        pod["imagePullSecrets"] = settings
            .pull_secrets
            .iter()
            .map(|name| json!({"name": name}))
            .collect();
    }
    pod
}

/// A volume with its mounts.
pub struct Volume {
    volume: Value,
    mounts: Vec<Value>,
}

impl Volume {
    /// A path of the host, at the same path.
    pub fn host(name: &str, path: &str) -> Self {
        let volume = json!({"name": name, "hostPath": {"path": path}});
        Self {
            volume,
            mounts: vec![json!({"name": name, "mountPath": path})],
        }
    }

    /// A ConfigMap in place of a folder.
    pub fn config_map(name: &str, config_map: &str, folder: &str) -> Self {
        let volume = json!({"name": name, "configMap": {"name": config_map}});
        Self {
            volume,
            mounts: vec![json!({"name": name, "mountPath": folder})],
        }
    }

    /// These keys of a ConfigMap, beside the files that the image has in a folder.
    pub fn files(name: &str, config_map: &str, folder: &str, keys: &[String]) -> Self {
        let mount =
            |key| json!({"name": name, "mountPath": format!("{folder}/{key}"), "subPath": key});
        Self {
            mounts: keys.iter().map(mount).collect(),
            ..Self::config_map(name, config_map, folder)
        }
        .read_only()
    }

    pub fn of_type(mut self, type_: &str) -> Self {
        self.volume["hostPath"]["type"] = type_.into();
        self
    }

    pub fn at(self, path: &str) -> Self {
        self.mounted_with("mountPath", path.into())
    }

    pub fn read_only(self) -> Self {
        self.mounted_with("readOnly", true.into())
    }

    pub fn bidirectional(self) -> Self {
        self.mounted_with("mountPropagation", "Bidirectional".into())
    }

    fn mounted_with(mut self, field: &str, value: Value) -> Self {
        for mount in &mut self.mounts {
            mount[field] = value.clone();
        }
        self
    }
}

/// Server-side apply refuses a repeated name, where a kubelet would use the last.
pub fn last_of_each<T>(items: Vec<T>, name: impl Fn(&T) -> &String) -> Vec<T> {
    let mut seen = HashSet::new();
    let mut kept: Vec<T> = items
        .into_iter()
        .rev()
        .filter(|item| seen.insert(name(item).clone()))
        .collect();
    kept.reverse();
    kept
}
