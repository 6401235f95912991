//! What a copy consists of. Nothing here reads a cluster, and no message quotes a value, which may be a Secret's.

pub mod followers;
mod image;
pub mod node_ports;
pub mod overrides;
pub mod render;
pub mod status;

use serde_json::Value;

use crate::api::type_config::SourceType;

/// Where a built-in kind has the spec of its pods.
pub fn pod_spec_pointer(kind: &SourceType) -> Option<&'static str> {
    match kind.id() {
        ("", "Pod") => Some("/spec"),
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet") | ("batch", "Job") => {
            Some("/spec/template/spec")
        }
        ("batch", "CronJob") => Some("/spec/jobTemplate/spec/template/spec"),
        _ => None,
    }
}

/// What kubectl and the host's own controllers write, by how their annotations begin.
const HOST_ANNOTATIONS: [&str; 10] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/",
    "deprecated.daemonset.template.generation",
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/storage-provisioner",
    "kubernetes.io/service-account.uid",
    "batch.kubernetes.io/job-tracking",
    "endpoints.kubernetes.io/",
    "control-plane.alpha.kubernetes.io/",
];

fn remove(object: &mut Value, parent: &str, keys: &[&str]) {
    if let Some(Value::Object(fields)) = object.pointer_mut(parent) {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// Removes what the host assigned, and each member assigns for itself.
pub fn drop_host_fields(object: &mut Value, kind: &SourceType) {
    match kind.id() {
        ("", "Service") if object["spec"]["clusterIP"] != "None" => {
            remove(object, "/spec", &["clusterIP", "clusterIPs"])
        }
        ("", "Pod") => remove(
            object,
            "/spec",
            &[
                "ephemeralContainers",
                "priority",
                "preemptionPolicy",
                "nodeName",
            ],
        ),
        ("", "Namespace") => remove(object, "", &["spec"]),
        ("", "PersistentVolume") => remove(object, "/spec/claimRef", &["uid", "resourceVersion"]),
        ("", "PersistentVolumeClaim")
            if object["metadata"]["annotations"]["pv.kubernetes.io/bound-by-controller"]
                .is_string() =>
        {
            remove(object, "/spec", &["volumeName"]);
        }
        ("", "Secret") if object["type"] == "kubernetes.io/service-account-token" => {
            remove(object, "", &["data"])
        }
        ("rbac.authorization.k8s.io", "ClusterRole") if object["aggregationRule"].is_object() => {
            remove(object, "", &["rules"])
        }
        ("batch", "Job") if object["spec"]["manualSelector"] != true => {
            let generated = ["controller-uid", "batch.kubernetes.io/controller-uid"];
            remove(object, "/spec", &["selector"]);
            remove(object, "/metadata/labels", &generated);
            remove(object, "/spec/template/metadata/labels", &generated);
        }
        _ => {}
    }
    if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
        annotations.retain(|key, _| !HOST_ANNOTATIONS.iter().any(|start| key.starts_with(start)));
    }
    // Servers before 1.34 write this null into every template.
    for template in [
        "/spec/template",
        "/spec/jobTemplate",
        "/spec/jobTemplate/spec/template",
    ] {
        if pod_spec_pointer(kind).is_some() {
            remove(
                object,
                &format!("{template}/metadata"),
                &["creationTimestamp"],
            );
        }
    }
}
