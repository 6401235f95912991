//! The defaults of the built-in types, and the fields that the server derives from others.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{service, workloads::TEMPLATE_GENERATION};
use crate::{
    json::Json,
    quantity::Quantity,
    schema::{Scalar, Type},
};

const FILE_MODE: u32 = 0o644;

/// Takes a decoded value.
pub(crate) fn apply_defaults(ty: &Type, value: &mut Value) {
    match (ty, value) {
        (Type::List(list), Value::Array(items)) => {
            for item in items {
                apply_defaults(&list.item, item);
            }
        }
        (Type::Object(object), Value::Object(map))
            if matches!(object.rest.as_deref(), Some(Type::Scalar(Scalar::Quantity))) =>
        {
            for amount in map.values_mut() {
                if let Ok(quantity) = Quantity::parse(amount.text()) {
                    *amount = quantity.round_up_to_milli().to_string().into();
                }
            }
        }
        (Type::Object(object), value @ Value::Object(_))
            if object.rest.is_none() && object.name != "meta.ObjectMeta" =>
        {
            default_struct(object.name, value);
            for (key, child) in value.as_object_mut().into_iter().flatten() {
                if let Some(field) = object.fields.get(key) {
                    apply_defaults(&field.ty, child);
                }
            }
        }
        _ => {}
    }
}

fn default_struct(name: &str, it: &mut Value) {
    match name.split_once('.') {
        Some(("core", name)) => default_core(name, it),
        Some(("apps", name)) => default_apps(name, it),
        Some(("batch", "Job")) => default_job(it),
        Some(("batch", "CronJobSpec")) => fill(
            it,
            json!({ "concurrencyPolicy": "Allow", "suspend": false, "successfulJobsHistoryLimit": 3, "failedJobsHistoryLimit": 1 }),
        ),
        Some(("batch", "PodFailurePolicyOnPodConditionsPattern")) if it["status"].is_blank() => {
            it.set("status", "True")
        }
        Some(("rbac", "RoleRef")) if it["apiGroup"].is_blank() => {
            it.set("apiGroup", "rbac.authorization.k8s.io")
        }
        Some(("rbac", "Subject")) if it["kind"] == "User" || it["kind"] == "Group" => {
            it.or_set("apiGroup", "rbac.authorization.k8s.io")
        }
        _ => {}
    }
}

fn fill(it: &mut Value, defaults: Value) {
    if let Value::Object(defaults) = defaults {
        for (key, value) in defaults {
            it.or_set(&key, value);
        }
    }
}

fn default_core(name: &str, it: &mut Value) {
    match name {
        "Container" | "EphemeralContainer" => {
            it.or_set("imagePullPolicy", pull_policy(it["image"].text()));
            it.or_set("terminationMessagePath", "/dev/termination-log");
            it.or_set("terminationMessagePolicy", "File");
        }
        "ContainerPort" => it.or_set("protocol", "TCP"),
        "Probe" => fill(
            it,
            json!({ "timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3 }),
        ),
        "HTTPGetAction" => fill(it, json!({ "path": "/", "scheme": "HTTP" })),
        "GRPCAction" => it.or_set("service", ""),
        "ObjectFieldSelector" => it.or_set("apiVersion", "v1"),
        "Volume" => {
            // The feature gate for image volumes is off.
            it.unset("image");
            if it.entries().all(|(key, _)| key == "name") {
                it.set("emptyDir", json!({}));
            }
        }
        "ProjectedVolumeSource" if it["sources"].is_blank() => {
            *it.slot("sources") = Value::Null;
            it.or_set("defaultMode", FILE_MODE);
        }
        "SecretVolumeSource"
        | "ConfigMapVolumeSource"
        | "DownwardAPIVolumeSource"
        | "ProjectedVolumeSource" => it.or_set("defaultMode", FILE_MODE),
        "ServiceAccountTokenProjection" => it.or_set("expirationSeconds", 3600),
        "HostPathVolumeSource" => it.or_set("type", ""),
        "ISCSIVolumeSource" => it.or_set("iscsiInterface", "default"),
        "RBDVolumeSource" => fill(
            it,
            json!({ "pool": "rbd", "user": "admin", "keyring": "/etc/ceph/keyring" }),
        ),
        "ScaleIOVolumeSource" => fill(
            it,
            json!({ "storageMode": "ThinProvisioned", "fsType": "xfs" }),
        ),
        "AzureDiskVolumeSource" => fill(
            it,
            json!({ "cachingMode": "ReadWrite", "fsType": "ext4", "readOnly": false, "kind": "Shared" }),
        ),
        "PodSpec" => {
            fill(
                it,
                json!({
                    "dnsPolicy": "ClusterFirst",
                    "restartPolicy": "Always",
                    "securityContext": {},
                    "terminationGracePeriodSeconds": 30,
                    "schedulerName": "default-scheduler",
                }),
            );
            it.or_set("serviceAccountName", it["serviceAccount"].clone());
            it.set("serviceAccount", it["serviceAccountName"].clone());
        }
        "Pod" => default_pod(it.slot("spec")),
        "PodStatus" => pair_up(
            it,
            "podIP",
            "podIPs",
            |ip| json!({ "ip": ip }),
            |item| &item["ip"],
        ),
        "NodeSpec" => pair_up(it, "podCIDR", "podCIDRs", Value::clone, |item| item),
        "NodeStatus" => it.or_set("allocatable", it["capacity"].clone()),
        "Namespace" => default_namespace(it),
        "PersistentVolumeClaim" => it.slot("status").or_set("phase", "Pending"),
        "PersistentVolumeClaimSpec" => it.or_set("volumeMode", "Filesystem"),
        "Secret" => {
            it.or_set("type", "Opaque");
            for (key, text) in it.unset("stringData").entries() {
                it.slot("data").set(key, STANDARD.encode(text.text()));
            }
        }
        "Service" => service::default(it),
        _ => {}
    }
}

pub(super) fn default_namespace(namespace: &mut Value) {
    if let Some(name) = namespace["metadata"].get("name").cloned() {
        namespace
            .slot("metadata")
            .slot("labels")
            .set("kubernetes.io/metadata.name", name);
    }
    namespace.slot("status").or_set("phase", "Active");
}

/// An older field and the list that has replaced it. The older one wins where they differ.
fn pair_up(
    it: &mut Value,
    single: &str,
    list: &str,
    wrap: fn(&Value) -> Value,
    unwrap: fn(&Value) -> &Value,
) {
    let first = unwrap(&it[list][0]).clone();
    if it[single].is_null() {
        it.set(single, Some(first).filter(|first| !first.is_blank()));
    } else if it[single] != first {
        it.set(list, vec![wrap(&it[single])]);
    }
}

fn pull_policy(image: &str) -> &'static str {
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    let last = name.rsplit('/').next().unwrap_or_default();
    let (repository, tag) = last.split_once(':').unwrap_or((last, ""));
    let is_valid = !repository.is_empty()
        && !repository.contains(|it: char| it.is_uppercase())
        && !image.contains(' ');
    if is_valid && (tag == "latest" || tag.is_empty() && digest.is_empty()) {
        "Always"
    } else {
        "IfNotPresent"
    }
}

fn default_pod(spec: &mut Value) {
    spec.or_set("enableServiceLinks", true);
    if spec["terminationGracePeriodSeconds"].int() < 0 {
        spec.set("terminationGracePeriodSeconds", 1);
    }
    let on_host = spec["hostNetwork"].is_true();
    for list in ["containers", "initContainers"] {
        for container in spec.items_mut(list) {
            let resources = container.slot("resources");
            for (name, limit) in resources["limits"].clone().entries() {
                resources.slot("requests").or_set(name, limit.clone());
            }
            for port in container
                .items_mut("ports")
                .iter_mut()
                .filter(|it| on_host && it["containerPort"] != 0)
            {
                port.or_set("hostPort", port["containerPort"].clone());
            }
        }
    }
}

fn default_apps(name: &str, it: &mut Value) {
    match name {
        "DeploymentSpec" => fill(
            it,
            json!({ "replicas": 1, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600 }),
        ),
        "ReplicaSetSpec" => it.or_set("replicas", 1),
        "DaemonSetSpec" => it.or_set("revisionHistoryLimit", 10),
        "DaemonSet" => it
            .slot("metadata")
            .slot("annotations")
            .or_set(TEMPLATE_GENERATION, "0"),
        "DeploymentStrategy" => {
            default_strategy(it, json!({ "maxUnavailable": "25%", "maxSurge": "25%" }))
        }
        "DaemonSetUpdateStrategy" => {
            default_strategy(it, json!({ "maxUnavailable": 1, "maxSurge": 0 }))
        }
        "RollingUpdateDeployment" | "RollingUpdateDaemonSet" => {
            fill(it, json!({ "maxUnavailable": 0, "maxSurge": 0 }))
        }
        "RollingUpdateStatefulSetStrategy" => it.or_set("partition", 0),
        "StatefulSetUpdateStrategy" if it["type"].is_null() => {
            fill(it, json!({ "type": "RollingUpdate", "rollingUpdate": {} }))
        }
        "StatefulSetSpec" => {
            fill(
                it,
                json!({ "replicas": 1, "revisionHistoryLimit": 10, "podManagementPolicy": "OrderedReady" }),
            );
            fill(
                it.slot("persistentVolumeClaimRetentionPolicy"),
                json!({ "whenDeleted": "Retain", "whenScaled": "Retain" }),
            );
            for claim in it.items_mut("volumeClaimTemplates") {
                claim.set("apiVersion", "v1");
                claim.set("kind", "PersistentVolumeClaim");
            }
        }
        _ => {}
    }
}

fn default_strategy(strategy: &mut Value, rolling: Value) {
    strategy.or_set("type", "RollingUpdate");
    if strategy["type"] == "RollingUpdate" {
        fill(strategy.slot("rollingUpdate"), rolling);
    }
}

pub(super) fn default_job(job: &mut Value) {
    let labels = job["spec"]["template"].meta("labels").clone();
    job.slot("metadata").or_set("labels", labels);
    let spec = job.slot("spec");
    if spec["parallelism"].is_null() {
        fill(spec, json!({ "completions": 1, "parallelism": 1 }));
    }
    spec.or_set(
        "backoffLimit",
        if spec["backoffLimitPerIndex"].is_null() {
            6
        } else {
            i32::MAX
        },
    );
    spec.or_set(
        "podReplacementPolicy",
        if spec["podFailurePolicy"].is_null() {
            "TerminatingOrFailed"
        } else {
            "Failed"
        },
    );
    fill(
        spec,
        json!({ "completionMode": "NonIndexed", "suspend": false, "manualSelector": false }),
    );
}
