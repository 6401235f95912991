//! What the replicas of a workload share.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{push, random::Random};
use crate::api::text;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    ReplicaSet,
    StatefulSet,
    DaemonSet,
    Job,
}

pub fn sidecars(random: &mut Random) -> Vec<Value> {
    let names = [
        "envoy",
        "fluent-bit",
        "otel-agent",
        "sql-proxy",
        "config-reloader",
    ];
    names
        .iter()
        .map(|name| container(random, name, true))
        .collect()
}

/// A pod with labels, annotations and a spec.
pub fn template(random: &mut Random, name: &str, owner: Owner, sidecars: &[Value]) -> Value {
    let mut main = container(random, name.split('-').nth(1).unwrap_or(name), false);
    let volumes = vec![
        json!({"name": "config", "configMap": {"name": format!("{name}-{}", random.suffix(10))}}),
        json!({"name": "tls", "secret": {"secretName": format!("{name}-tls")}}),
        json!({"name": "tmp", "emptyDir": {}}),
    ];
    let count = random.number(0..=3);
    let volumes = random.some_of(volumes, count);
    for volume in volumes.iter().map(|volume| text(&volume["name"])) {
        push(
            &mut main["volumeMounts"],
            json!({"name": volume, "mountPath": format!("/mnt/{volume}")}),
        );
    }
    let mut metadata = json!({
        "labels": {
            "app.kubernetes.io/name": name,
            "app.kubernetes.io/version": text(&main["image"]).split(':').nth(1),
            "app.kubernetes.io/managed-by": random.one_of(&["Helm", "argocd", "kustomize"]),
            "team": random.word(),
        },
        "annotations": {
            "prometheus.io/scrape": "true",
            "prometheus.io/port": main["ports"][0]["containerPort"].to_string(),
        },
    });
    if random.percent(50) {
        metadata["annotations"]["checksum/config"] = random.hex(64).into();
    }
    let roll = random.number(0..=99);
    let mut containers = vec![main];
    containers.extend(random.some_of(
        sidecars.to_vec(),
        [50, 82, 95].iter().filter(|&&it| roll >= it).count(),
    ));
    let mut spec = json!({
        "containers": containers,
        "volumes": volumes,
        "serviceAccountName": name,
        "restartPolicy": if owner == Owner::Job { "Never" } else { "Always" },
    });
    if random.percent(20) {
        spec["initContainers"] =
            json!([{"name": "init", "image": random.image("init"), "args": ["migrate"]}]);
    }
    if random.percent(50) {
        spec["securityContext"] = json!({"runAsNonRoot": true, "runAsUser": random.number(1000..=65534), "fsGroup": 2000});
    }
    add_scheduling(random, name, owner, &mut spec);
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

fn add_scheduling(random: &mut Random, name: &str, owner: Owner, spec: &mut Value) {
    if owner == Owner::DaemonSet {
        for taint in [
            "disk-pressure",
            "memory-pressure",
            "pid-pressure",
            "unschedulable",
        ] {
            let key = format!("node.kubernetes.io/{taint}");
            push(
                &mut spec["tolerations"],
                json!({"key": key, "operator": "Exists", "effect": "NoSchedule"}),
            );
        }
    } else if random.percent(40) {
        let pool = random.one_of(&["general", "highmem", "spot"]);
        spec["nodeSelector"] = json!({"example.com/pool": pool});
        spec["tolerations"] =
            json!([{"key": "example.com/pool", "value": pool, "effect": "NoSchedule"}]);
    }
    if owner == Owner::ReplicaSet && random.percent(30) {
        spec["topologySpreadConstraints"] = json!([{
            "maxSkew": 1,
            "topologyKey": "topology.kubernetes.io/zone",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": {"app.kubernetes.io/name": name}},
        }]);
    }
}

fn container(random: &mut Random, name: &str, sidecar: bool) -> Value {
    let (port, port_name) = (
        random.number(3000..=9999),
        if sidecar { "admin" } else { "http" },
    );
    let (cpu, memory) = (
        random.one_of(&[10, 50, 100, 250, 500, 1500]),
        64 << random.number(0..=5),
    );
    let arguments: Vec<_> = (0..random.number(0..=4))
        .map(|_| format!("--{}-limit={}", random.word(), random.number(1..=500)))
        .collect();
    let variables = random.number(if sidecar { 0..=4 } else { 3..=16 });
    let mut container = json!({
        "name": name,
        "image": random.image(name),
        "args": arguments,
        "env": env(random, variables),
        "ports": [{"name": port_name, "containerPort": port}],
        "resources": {
            "requests": {"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")},
            "limits": {"memory": format!("{}Mi", 2 * memory)},
        },
    });
    for (probe, path) in [("readinessProbe", "/readyz"), ("livenessProbe", "/healthz")] {
        if random.percent(if sidecar { 30 } else { 80 }) {
            let port: Value = if random.percent(50) {
                port.into()
            } else {
                port_name.into()
            };
            let delay = random.one_of(&[0, 5, 10, 30]);
            container[probe] =
                json!({"httpGet": {"path": path, "port": port}, "initialDelaySeconds": delay});
        }
    }
    if random.percent(50) {
        container["securityContext"] = json!({
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": random.percent(50),
            "capabilities": {"drop": ["ALL"]},
        });
    }
    container
}

fn env(random: &mut Random, count: usize) -> Vec<Value> {
    let fields = [("POD_NAME", "metadata.name"), ("POD_IP", "status.podIP")];
    let mut env: Vec<_> = (fields[..random.number(0..=2)].iter())
        .map(|(name, path)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}))
        .collect();
    let variables: BTreeMap<_, _> = (0..count).map(|_| random.variable()).collect();
    let variables = variables.into_iter().map(|(name, value)| match name.strip_suffix("_TOKEN") {
        Some(word) => {
            let secret = format!("{}-credentials", word.to_lowercase());
            json!({"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": "token"}}})
        }
        None => json!({"name": name, "value": value}),
    });
    env.extend(random.some_of(variables.collect(), count));
    env
}
