//! The built-in kinds that are modelled.

mod claim;
mod cluster_scoped;
mod config;
mod container;
mod cron;
mod defaults;
pub(crate) mod definition;
mod event;
mod job;
mod pod;
mod pod_spec;
mod rbac;
mod service;
mod service_addresses;
mod workloads;

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

pub(crate) use self::defaults::apply_defaults;
use crate::{
    json::Json,
    resource::{BUILT_IN_FORM, Resource, ScalePaths, Strategy},
    schema::builtin,
};

pub(crate) const BUDGETS: &str = "poddisruptionbudgets";
pub(crate) const CLAIMS: &str = "persistentvolumeclaims";
pub(crate) const DEFINITIONS: &str = "apiextensions.k8s.io/customresourcedefinitions";
pub(crate) const NAMESPACES: &str = "namespaces";
pub(crate) const PODS: &str = "pods";
const SERVICES: &str = "services/specs";
pub(crate) const CLAIM_PROTECTION: &str = "kubernetes.io/pvc-protection";

/// The groups that a real server has without any CRD.
const GROUPS: [&str; 23] = [
    "",
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "apps",
    "authentication.k8s.io",
    "authorization.k8s.io",
    "autoscaling",
    "batch",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "internal.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
    "storagemigration.k8s.io",
];

pub(crate) fn is_built_in_group(group: &str) -> bool {
    GROUPS.contains(&group)
}

pub(crate) fn built_in() -> &'static [Arc<Resource>] {
    static RESOURCES: LazyLock<Vec<Arc<Resource>>> =
        LazyLock::new(|| table().into_iter().map(Arc::new).collect());
    &RESOURCES
}

fn table() -> Vec<Resource> {
    use self::{cluster_scoped::*, config::*, rbac::*, workloads::*};
    let (status, scalable) = (&["status"], &["scale", "status"]);
    let rbac = "rbac.authorization.k8s.io";
    let mut new_events = kind(
        "events.k8s.io",
        "Event",
        "ev",
        &[],
        event::Event { is_core: false },
    );
    new_events.form = None;
    let mut definitions = kind(
        "apiextensions.k8s.io",
        "CustomResourceDefinition",
        "crd crds",
        status,
        definition::Definition,
    );
    definitions.categories = vec!["api-extensions".into()];
    vec![
        kind("", "ConfigMap", "cm", &[], ConfigMap),
        kind("", "Event", "ev", &[], event::Event { is_core: true }),
        kind("", "Namespace", "ns", &["finalize", "status"], Namespace).cluster_scoped(),
        kind("", "Node", "no", status, Node)
            .cluster_scoped()
            .stored_in("minions"),
        kind("", "PersistentVolumeClaim", "pvc", status, claim::Claim),
        kind(
            "",
            "Pod",
            "po",
            &["binding", "eviction", "status"],
            pod::Pod,
        )
        .in_all(),
        kind("", "Secret", "", &[], Secret),
        kind("", "ServiceAccount", "sa", &["token"], ServiceAccount),
        kind("", "Service", "svc", status, service::Service)
            .stored_in(SERVICES)
            .in_all(),
        kind("apps", "DaemonSet", "ds", status, DaemonSet).in_all(),
        kind("apps", "Deployment", "deploy", scalable, Deployment).in_all(),
        kind("apps", "ReplicaSet", "rs", scalable, ReplicaSet).in_all(),
        kind("apps", "StatefulSet", "sts", scalable, StatefulSet).in_all(),
        new_events,
        kind("batch", "CronJob", "cj", status, cron::CronJob).in_all(),
        kind("batch", "Job", "", status, job::Job).in_all(),
        kind("policy", "PodDisruptionBudget", "pdb", status, Budget),
        kind(rbac, "ClusterRoleBinding", "", &[], Binding).cluster_scoped(),
        kind(rbac, "ClusterRole", "", &[], Role).cluster_scoped(),
        kind(rbac, "RoleBinding", "", &[], Binding),
        kind(rbac, "Role", "", &[], Role),
        definitions.cluster_scoped().stored_in(DEFINITIONS),
        kind("coordination.k8s.io", "Lease", "", &[], Lease),
    ]
}

fn kind(
    group: &str,
    kind: &str,
    short_names: &str,
    subresources: &[&'static str],
    strategy: impl Strategy + 'static,
) -> Resource {
    let singular = kind.to_lowercase();
    let plural = format!("{singular}s");
    let package = group
        .split('.')
        .next()
        .filter(|it| !it.is_empty())
        .unwrap_or("core");
    Resource {
        group: group.into(),
        version: "v1".into(),
        api_version: format!("{group}/v1").trim_start_matches('/').into(),
        kind: kind.into(),
        list_kind: format!("{kind}List"),
        collection: plural.as_str().into(),
        plural,
        singular,
        short_names: short_names.split_whitespace().map(String::from).collect(),
        categories: Vec::new(),
        is_namespaced: true,
        is_custom: false,
        form: Some(BUILT_IN_FORM),
        ty: builtin::named(&format!("{package}.{kind}")),
        subresources: subresources.to_vec(),
        scale: subresources.contains(&"scale").then(|| ScalePaths {
            wanted: "spec.replicas".into(),
            current: "status.replicas".into(),
            selector: Some("spec.selector".into()),
        }),
        columns: Value::Null,
        warning: None,
        strategy: Arc::new(strategy),
    }
}

impl Resource {
    fn cluster_scoped(self) -> Self {
        Self {
            is_namespaced: false,
            ..self
        }
    }

    fn stored_in(self, collection: &str) -> Self {
        Self {
            collection: collection.into(),
            ..self
        }
    }

    fn in_all(self) -> Self {
        Self {
            categories: vec!["all".into()],
            ..self
        }
    }
}

pub(crate) fn condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({ "type": kind, "status": status, "reason": reason, "message": message })
}

pub(crate) fn has_condition(object: &Value, kind: &str) -> bool {
    let conditions = object["status"]["conditions"].items();
    conditions
        .iter()
        .any(|it| it["type"] == kind && it["status"] == "True")
}

/// Adds or replaces a condition. Its time moves only when its status does.
pub(crate) fn set_condition(object: &mut Value, mut condition: Value, now: &str) {
    condition.set("lastTransitionTime", now);
    let status = object.slot("status");
    match status
        .items_mut("conditions")
        .iter_mut()
        .find(|it| it["type"] == condition["type"])
    {
        Some(existing) => {
            if existing["status"] == condition["status"] {
                condition.copy("lastTransitionTime", existing);
            }
            *existing = condition;
        }
        None => status.push("conditions", condition),
    }
}

/// A field as a selector compares it. `absent` is Go's zero value.
pub(crate) fn selected(object: &Value, path: &str, absent: &str) -> String {
    match object.dig(path) {
        Value::Null => absent.to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
