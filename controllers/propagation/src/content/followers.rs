//! Finding what a workload's pods use.

use std::collections::BTreeSet;

use fleetwatch::Kind;
use serde::Deserialize;
use serde_json::Value;

use crate::api::{items, names, source::Source, type_config::SourceType};

const KINDS: [(&str, &str); 6] = [
    ("", "ConfigMap"),
    ("", "Secret"),
    ("", "PersistentVolumeClaim"),
    ("", "ServiceAccount"),
    ("", "Service"),
    ("networking.k8s.io", "Ingress"),
];

/// Every namespace of every cluster has its own.
const BUILT_IN: [&str; 2] = ["ConfigMap/kube-root-ca.crt", "ServiceAccount/default"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listed {
    #[serde(default)]
    group: String,
    kind: String,
    name: String,
}

pub fn can_follow(kind: &SourceType) -> bool {
    KINDS.contains(&kind.id())
}

/// The kind and the name of what [`of`] gives.
pub fn parse(follower: &str) -> Option<(Kind, &str)> {
    let (kind, name) = follower.split_once('/')?;
    let (group, _) = KINDS.iter().find(|(_, known)| *known == kind)?;
    Some((
        Kind::new(format!("{group}/v1").trim_start_matches('/'), kind),
        name,
    ))
}

/// Each as `Kind/name`, sorted.
pub fn of(source: &Source, pod: &Value) -> Result<Vec<String>, String> {
    let mut found = BTreeSet::new();
    let mut add = |kind: &str, name: &Value| {
        found.extend(
            name.as_str()
                .filter(|name| !name.is_empty())
                .map(|name| format!("{kind}/{name}")),
        );
    };
    add("ServiceAccount", &pod["serviceAccountName"]);
    for secret in items(&pod["imagePullSecrets"]) {
        add("Secret", &secret["name"]);
    }
    for container in items(&pod["initContainers"])
        .iter()
        .chain(items(&pod["containers"]))
    {
        for from in items(&container["envFrom"]) {
            add("ConfigMap", &from["configMapRef"]["name"]);
            add("Secret", &from["secretRef"]["name"]);
        }
        for variable in items(&container["env"]) {
            add(
                "ConfigMap",
                &variable["valueFrom"]["configMapKeyRef"]["name"],
            );
            add("Secret", &variable["valueFrom"]["secretKeyRef"]["name"]);
        }
    }
    for volume in items(&pod["volumes"]) {
        add(
            "PersistentVolumeClaim",
            &volume["persistentVolumeClaim"]["claimName"],
        );
        for part in items(&volume["projected"]["sources"])
            .iter()
            .chain([volume])
        {
            add("ConfigMap", &part["configMap"]["name"]);
            add("Secret", &part["secret"]["name"]);
        }
        // Each kind of volume names its credentials in one of these ways.
        for driver in volume
            .as_object()
            .into_iter()
            .flat_map(|fields| fields.values())
        {
            add("Secret", &driver["secretName"]);
            add("Secret", &driver["secretRef"]["name"]);
            add("Secret", &driver["nodePublishSecretRef"]["name"]);
        }
    }
    found.retain(|follower| !BUILT_IN.contains(&follower.as_str()));
    for Listed { group, kind, name } in source
        .parsed::<Vec<_>>(names::FOLLOWERS)?
        .unwrap_or_default()
    {
        if !KINDS.contains(&(&group, &kind)) {
            return Err(format!(
                "the annotation {}: no {kind} of the group {group:?} can follow",
                names::FOLLOWERS
            ));
        }
        found.insert(format!("{kind}/{name}"));
    }
    Ok(found.into_iter().collect())
}
