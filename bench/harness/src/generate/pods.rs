//! Pods of Deployments, StatefulSets, DaemonSets and Jobs, whose replicas differ the way real ones do.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{
    push,
    random::Random,
    status::status,
    template::{Owner, sidecars, template},
};
use crate::api::text;

const NODES: usize = 500;

/// `count` pods with their status. A few of the workloads have most of them.
pub fn pods(count: usize, workloads: usize) -> impl Iterator<Item = Value> {
    let mut random = Random::new(1);
    let sidecars = sidecars(&mut random);
    (replica_counts(count, workloads).into_iter().enumerate())
        .flat_map(move |(number, replicas)| workload(&mut random, number, replicas, &sidecars))
}

pub fn node_names() -> impl Iterator<Item = String> {
    (0..NODES).map(node_name)
}

fn node_name(number: usize) -> String {
    format!(
        "ip-{}.eu-west-1.compute.internal",
        node_ip(number).replace('.', "-")
    )
}

fn node_ip(number: usize) -> String {
    format!("10.0.{}.{}", number / 200, number % 200 + 10)
}

fn replica_counts(count: usize, workloads: usize) -> Vec<usize> {
    let weights = (0..workloads).map(|rank| 1.0 / (rank + 4) as f64);
    let share = (count - workloads) as f64 / weights.clone().sum::<f64>();
    let mut counts: Vec<_> = weights
        .map(|weight| 1 + (share * weight) as usize)
        .collect();
    counts[0] += count - counts.iter().sum::<usize>();
    counts
}

fn workload(random: &mut Random, number: usize, replicas: usize, sidecars: &[Value]) -> Vec<Value> {
    let owner = match random.number(0..=99) {
        0..12 => Owner::StatefulSet,
        12..20 if replicas <= NODES => Owner::DaemonSet,
        20..35 => Owner::Job,
        _ => Owner::ReplicaSet,
    };
    let name = random.workload_name(number);
    let mut template = template(random, &name, owner, sidecars);
    template["metadata"]["namespace"] = random.namespace().into();
    let (mut revision, mut uid) = (random.suffix(10), random.uid());
    let rollout_at =
        (owner == Owner::ReplicaSet && random.percent(33)).then(|| random.number(1..=replicas));
    let nodes = match owner {
        Owner::DaemonSet => random.some_of((0..NODES).collect(), replicas),
        _ => (0..replicas)
            .map(|_| random.number(0..=NODES - 1))
            .collect(),
    };
    let mut taken = HashSet::new();
    let replica = |(ordinal, node): (usize, usize)| {
        if rollout_at == Some(ordinal) {
            (revision, uid) = (random.suffix(10), random.uid());
            let main = &mut template["spec"]["containers"][0];
            main["image"] = random.image(text(&main["name"])).into();
        }
        let owner_name = if owner == Owner::ReplicaSet {
            format!("{name}-{revision}")
        } else {
            name.clone()
        };
        let mut suffix = if owner == Owner::StatefulSet {
            ordinal.to_string()
        } else {
            random.suffix(5)
        };
        while !taken.insert(suffix.clone()) {
            suffix = random.suffix(5);
        }
        let mut pod = template.clone();
        pod["spec"]["nodeName"] = node_name(node).into();
        pod["metadata"]["name"] = format!("{owner_name}-{suffix}").into();
        pod["metadata"]["generateName"] = format!("{owner_name}-").into();
        pod["metadata"]["ownerReferences"] = json!([{
            "apiVersion": if owner == Owner::Job { "batch/v1" } else { "apps/v1" },
            "kind": format!("{owner:?}"),
            "name": owner_name,
            "uid": uid,
            "controller": true,
            "blockOwnerDeletion": true,
        }]);
        add_marks_of(owner, &mut pod, &revision, ordinal);
        add_token_volume(random, &mut pod["spec"]);

        let ip = format!(
            "10.{}.{}.{}",
            random.number(64..=127),
            random.number(0..=255),
            random.number(2..=254)
        );
        pod["metadata"]["annotations"]["cni.projectcalico.org/containerID"] = random.hex(64).into();
        pod["metadata"]["annotations"]["cni.projectcalico.org/podIP"] = format!("{ip}/32").into();
        let finished = owner == Owner::Job && random.percent(70);
        pod["status"] = status(random, &pod["spec"], &node_ip(node), &ip, finished);
        pod
    };
    nodes.into_iter().enumerate().map(replica).collect()
}

/// What each kind of controller adds to its pods.
fn add_marks_of(owner: Owner, pod: &mut Value, revision: &str, ordinal: usize) {
    let metadata = pod["metadata"].clone();
    let (name, reference) = (text(&metadata["name"]), &metadata["ownerReferences"][0]);
    let (owner_name, owner_uid) = (text(&reference["name"]), text(&reference["uid"]));
    let spec = &mut pod["spec"];
    let labels = match owner {
        Owner::ReplicaSet => vec![("pod-template-hash", revision.to_owned())],
        Owner::StatefulSet => {
            (spec["hostname"], spec["subdomain"]) = (name.into(), owner_name.into());
            let claim = json!({"claimName": format!("data-{name}")});
            push(
                &mut spec["volumes"],
                json!({"name": "data", "persistentVolumeClaim": claim}),
            );
            push(
                &mut spec["containers"][0]["volumeMounts"],
                json!({"name": "data", "mountPath": "/data"}),
            );
            vec![
                (
                    "controller-revision-hash",
                    format!("{owner_name}-{revision}"),
                ),
                ("apps.kubernetes.io/pod-index", ordinal.to_string()),
                ("statefulset.kubernetes.io/pod-name", name.into()),
            ]
        }
        Owner::DaemonSet => {
            let on_its_node =
                json!({"key": "metadata.name", "operator": "In", "values": [spec["nodeName"]]});
            spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                json!({"nodeSelectorTerms": [{"matchFields": [on_its_node]}]});
            vec![
                ("controller-revision-hash", revision.into()),
                ("pod-template-generation", "3".into()),
            ]
        }
        Owner::Job => vec![
            ("batch.kubernetes.io/controller-uid", owner_uid.into()),
            ("batch.kubernetes.io/job-name", owner_name.into()),
            ("controller-uid", owner_uid.into()),
            ("job-name", owner_name.into()),
        ],
    };
    for (key, value) in labels {
        pod["metadata"]["labels"][key] = value.into();
    }
}

fn add_token_volume(random: &mut Random, spec: &mut Value) {
    let name = format!("kube-api-access-{}", random.suffix(5));
    let sources = json!([
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
    ]);
    push(
        &mut spec["volumes"],
        json!({"name": name, "projected": {"defaultMode": 420, "sources": sources}}),
    );
    let mount = json!({"name": name, "readOnly": true, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"});
    for list in ["containers", "initContainers"] {
        for container in spec
            .get_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            push(&mut container["volumeMounts"], mount.clone());
        }
    }
}
