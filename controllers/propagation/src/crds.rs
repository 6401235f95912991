//! The CRDs, for a host without KubeAdmiral's.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

use crate::{
    api::{GROUP, VERSION, outcome::Status, override_policy, policy},
    records::collected,
};

/// The CRDs of the policies, the records and the collected statuses, each with its cluster-scoped twin.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let column = |name: &str, type_: &str, path: &str| json!({"name": name, "type": type_, "jsonPath": path});
    let condition = |name, field: &str| {
        column(
            name,
            "string",
            &format!(".status.conditions[?(@.type=='Propagated')].{field}"),
        )
    };
    let (age, sources) = (
        column("Age", "date", ".metadata.creationTimestamp"),
        column("Sources", "integer", ".status.refCount"),
    );
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
    let counts = object(
        json!({"refCount": number, "typedRefCount": list(json!({"group": text, "resource": text, "count": number}))}),
    );
    let patches = list(
        json!({"op": text, "path": text, "value": {"x-kubernetes-preserve-unknown-fields": true}}),
    );
    let record = object(json!({
        "template": {"type": "object", "x-kubernetes-preserve-unknown-fields": true, "description": "Names the source."},
        "placements": list(json!({"controller": text, "placement": list(json!({"cluster": text}))})),
        "overrides": list(json!({"controller": text, "clusters": list(json!({"cluster": text, "patches": patches}))})),
        "follows": list(json!({"group": text, "kind": text, "namespace": text, "name": text})),
    }));
    let fields = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let mut placing = schema::<policy::Policy>();
    // So that a policy with a profile is stored, and told that it has no effect.
    placing["properties"]["schedulingProfile"] =
        json!({"type": "string", "description": "Has no effect."});
    let kinds = [
        (
            (policy::KIND, "propagationpolicies", "pp"),
            json!({"spec": placing, "status": counts}),
            json!([
                column("Mode", "string", ".spec.schedulingMode"),
                sources,
                age
            ]),
        ),
        (
            (override_policy::KIND, "overridepolicies", "op"),
            json!({"spec": schema::<override_policy::OverridePolicy>(), "status": counts}),
            json!([sources, age]),
        ),
        (
            ("FederatedObject", "federatedobjects", "fo"),
            json!({"spec": record, "status": schema::<Status>()}),
            json!([
                condition("Propagated", "status"),
                condition("Reason", "reason"),
                age,
                condition("Message", "message")
            ]),
        ),
        (
            (collected::KIND, "collectedstatuses", "cs"),
            json!({"clusters": list(json!({"cluster": text, "collectedFields": fields, "error": text})), "lastUpdateTime": text}),
            json!([column("Updated", "date", ".lastUpdateTime")]),
        ),
    ];
    let twins = |(names, properties, columns): (_, Value, Value)| {
        [true, false].map(|it| crd(names, it, &properties, &columns))
    };
    kinds.into_iter().flat_map(twins).collect()
}

fn crd(
    (kind, plural, short): (&str, &str, &str),
    namespaced: bool,
    properties: &Value,
    columns: &Value,
) -> CustomResourceDefinition {
    let (scope, prefix, initial) = if namespaced {
        ("Namespaced", "", "")
    } else {
        ("Cluster", "Cluster", "c")
    };
    let plural = format!("{prefix}{plural}").to_lowercase();
    let has_spec = properties["spec"].is_object();
    let crd = json!({
        "metadata": {"name": format!("{plural}.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": scope,
            "names": {"kind": format!("{prefix}{kind}"), "plural": plural, "shortNames": [format!("{initial}{short}")]},
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": has_spec.then(|| json!({"status": {}})),
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": {"type": "object", "required": has_spec.then_some(["spec"]), "properties": properties}},
            }],
        },
    });
    serde_json::from_value(crd).expect("the literal above is a CRD")
}

fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

fn list(properties: Value) -> Value {
    json!({"type": "array", "items": object(properties)})
}

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    structural(
        settings
            .into_generator()
            .into_root_schema_for::<T>()
            .as_value(),
    )
}

/// The part of a JSON schema that a CRD can have. Defaults are left to the controller, so that what is stored is
/// what the user wrote.
fn structural(schema: &Value) -> Value {
    let Some(type_) = schema["type"].as_str().or(schema["type"][0].as_str()) else {
        return json!({"x-kubernetes-preserve-unknown-fields": true});
    };
    let mut kept = json!({"type": type_});
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        kept[keyword] = match (keyword.as_str(), value) {
            ("description" | "enum" | "minimum" | "required", _) => value.clone(),
            ("items" | "additionalProperties", _) => structural(value),
            ("properties", Value::Object(all)) => all
                .iter()
                .map(|(name, it)| (name.clone(), structural(it)))
                .collect(),
            _ => continue,
        };
    }
    kept
}
