//! The definition of `NodeResourceTopology`, for clusters whose exporter does not bring one.

use fleetwatch::Kind;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

const GROUP: &str = "topology.node.k8s.io";
const VERSION: &str = "v1alpha2";
const KIND: &str = "NodeResourceTopology";

pub(crate) fn nrt_kind() -> Kind {
    Kind::new(format!("{GROUP}/{VERSION}"), KIND)
}

/// The CRD that the extender reads.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let crd = json!({
        "metadata": {
            "name": format!("noderesourcetopologies.{GROUP}"),
            // The server refuses a CRD under k8s.io that does not link to the review of its API.
            "annotations": {"api-approved.kubernetes.io": "https://github.com/kubernetes/enhancements/pull/1870"},
        },
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": {"kind": KIND, "plural": "noderesourcetopologies", "shortNames": ["node-res-topo"]},
            "versions": [
                {"name": VERSION, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema()}},
            ],
        },
    });
    vec![serde_json::from_value(crd).expect("the literal above is a CRD")]
}

fn schema() -> Value {
    let list = |required: &[&str], properties: Value| {
        let items = json!({"type": "object", "required": required, "properties": properties});
        json!({"type": "array", "items": items})
    };
    let text = json!({"type": "string"});
    let quantity = json!({"x-kubernetes-int-or-string": true});
    let attributes = list(&["name", "value"], json!({"name": text, "value": text}));
    let costs = list(
        &["name", "value"],
        json!({"name": text, "value": {"type": "integer", "format": "int64"}}),
    );
    let resources = list(
        &["name", "available"],
        json!({"name": text, "capacity": quantity, "allocatable": quantity, "available": quantity}),
    );
    let zone = json!({
        "name": text, "type": text, "parent": text,
        "attributes": attributes, "costs": costs, "resources": resources,
    });
    json!({
        "type": "object",
        "description": "What is free in each NUMA zone of the node of the same name.",
        "required": ["zones"],
        "properties": {
            "zones": list(&["name", "type"], zone),
            "attributes": attributes,
            "topologyPolicies": {"type": "array", "items": text},
        },
    })
}
