//! The CRDs, for a host without KubeAdmiral's. Fields that they do not describe are kept.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use crate::api::{GROUP, VERSION};

/// The CRDs of `FederatedCluster` and `FederatedTypeConfig`.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let column = |name: &str, type_: &str, path: &str| json!({"name": name, "type": type_, "jsonPath": path});
    let condition = |name: &str| {
        column(
            name,
            "string",
            &format!(".status.conditions[?(@.type=='{name}')].status"),
        )
    };
    let age = column("Age", "date", ".metadata.creationTimestamp");
    let nodes = column("Nodes", "integer", ".status.resources.schedulableNodes");
    let kind = column("Kind", "string", ".spec.sourceType.kind");
    vec![
        crd(
            "FederatedCluster",
            "fcluster",
            cluster(),
            json!([condition("Ready"), condition("Joined"), nodes, age]),
        ),
        crd(
            "FederatedTypeConfig",
            "ftc",
            type_config(),
            json!([kind, age]),
        ),
    ]
}

fn crd(
    kind: &str,
    short_name: &str,
    properties: Value,
    columns: Value,
) -> CustomResourceDefinition {
    let singular = kind.to_lowercase();
    let crd = json!({
        "metadata": {"name": format!("{singular}s.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": {"kind": kind, "singular": singular, "plural": format!("{singular}s"), "shortNames": [short_name]},
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": {"type": "object", "required": ["spec"], "properties": properties}},
            }],
        },
    });
    serde_json::from_value(crd).expect("the literal above is a CRD")
}

fn cluster() -> Value {
    let time = json!({"type": "string", "format": "date-time"});
    let condition = object(
        &[
            "type",
            "status",
            "reason",
            "message",
            "lastProbeTime",
            "lastTransitionTime",
        ],
        json!({
            "type": text("Joined, Ready or Offline."),
            "status": text("True, False or Unknown."),
            "reason": text("The cause, in one word."),
            "message": text("The cause, for people."),
            "lastProbeTime": time,
            "lastTransitionTime": time,
        }),
    );
    let taint = json!({
        "key": {"type": "string"}, "value": {"type": "string"}, "effect": {"type": "string"}, "timeAdded": time,
    });
    let spec = json!({
        "apiEndpoint": text("The member's API server: an https URL, a host, or host:port."),
        "secretRef": object(&["name"], json!({"name": text("The credentials, in the system namespace.")})),
        "insecure": flag("Do not check the server's certificate."),
        "useServiceAccount": flag("After joining, use the token of an account that the join creates."),
        "taints": list(object(&["key", "effect"], taint)),
    });
    let amounts =
        json!({"type": "object", "additionalProperties": {"x-kubernetes-int-or-string": true}});
    let status = json!({
        "conditions": {
            "type": "array",
            "items": condition,
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
        },
        "resources": object(&[], json!({
            "schedulableNodes": {"type": "integer", "format": "int64"},
            "allocatable": amounts,
            "available": amounts,
        })),
        "apiResourceTypes": list(api_resource()),
        "joinPerformed": flag("The member has to be cleaned up when this object is deleted."),
    });
    json!({"spec": object(&["apiEndpoint", "secretRef"], spec), "status": object(&[], status)})
}

fn type_config() -> Value {
    // KubeAdmiral's other controllers expect this default.
    let mut aggregation = object(
        &[],
        json!({"enabled": {"type": "boolean", "default": true}}),
    );
    aggregation["default"] = json!({"enabled": true});
    let spec = json!({"sourceType": api_resource(), "statusAggregation": aggregation});
    json!({"spec": object(&["sourceType"], spec), "status": object(&[], Value::Null)})
}

fn api_resource() -> Value {
    object(
        &["version", "kind", "pluralName", "scope"],
        json!({
            "group": text("Absent for the core group."),
            "version": text("Such as v1."),
            "kind": text("Such as ConfigMap."),
            "pluralName": text("Such as configmaps."),
            "scope": text("Namespaced or Cluster."),
        }),
    )
}

fn object(required: &[&str], properties: Value) -> Value {
    let required = Some(required).filter(|required| !required.is_empty());
    json!({
        "type": "object",
        "required": required,
        "properties": properties,
        "x-kubernetes-preserve-unknown-fields": true,
    })
}

fn list(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

fn text(description: &str) -> Value {
    json!({"type": "string", "description": description})
}

fn flag(description: &str) -> Value {
    json!({"type": "boolean", "description": description})
}
