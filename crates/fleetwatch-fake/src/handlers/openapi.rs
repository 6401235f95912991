//! As much OpenAPI as kubectl needs to leave validation to the server, and to compute its patches.

use serde_json::{Value, json};

use super::discovery::api_version;
use crate::{
    cluster::Cluster,
    json::Json,
    resource::Resource,
    schema::{Scalar, Type},
};

impl Cluster {
    /// `segments` follow `/openapi/v3`.
    pub(super) fn openapi(&self, segments: &[&str]) -> Option<Value> {
        let (group, version) = match segments {
            [] => return Some(self.openapi_index()),
            ["api", version] => ("", *version),
            ["apis", group, version] => (*group, *version),
            _ => return None,
        };
        let mut document = json!({ "openapi": "3.0.0", "info": { "title": "Kubernetes", "version": "unversioned" } });
        for resource in self
            .resources()
            .filter(|it| it.group == group && it.version == version)
        {
            let kind = json!({ "group": group, "version": version, "kind": resource.kind });
            let scope = if resource.is_namespaced {
                "/namespaces/{namespace}"
            } else {
                ""
            };
            let path = format!(
                "/{}{scope}/{}/{{name}}",
                segments.join("/"),
                resource.plural
            );
            document
                .slot("paths")
                .set(&path, json!({ "patch": patch_operation(resource, &kind) }));
            let mut schema = schema_of(&resource.ty);
            schema.set("x-kubernetes-group-version-kind", json!([kind]));
            let name = format!(
                "{}.{}",
                api_version(group, version).replace('/', "."),
                resource.kind
            );
            document
                .slot("components")
                .slot("schemas")
                .set(&name, schema);
        }
        document.get("paths").is_some().then_some(document)
    }

    fn openapi_index(&self) -> Value {
        let mut paths = json!({});
        for resource in self.resources() {
            let root = if resource.group.is_empty() {
                "api"
            } else {
                "apis"
            };
            let path = format!("{root}/{}", resource.api_version);
            paths.set(
                &path,
                json!({ "serverRelativeURL": format!("/openapi/v3/{path}") }),
            );
        }
        json!({ "paths": paths })
    }
}

fn patch_operation(resource: &Resource, kind: &Value) -> Value {
    let mut content = json!({ "application/apply-patch+yaml": {}, "application/json-patch+json": {}, "application/merge-patch+json": {} });
    if !resource.is_custom {
        content.set("application/strategic-merge-patch+json", json!({}));
    }
    let parameters = ["dryRun", "fieldManager", "fieldValidation"]
        .map(|name| json!({ "name": name, "in": "query", "schema": { "type": "string" } }));
    json!({
        "parameters": parameters,
        "requestBody": { "content": content },
        "responses": { "200": { "description": "OK" } },
        "x-kubernetes-action": "patch",
        "x-kubernetes-group-version-kind": kind,
    })
}

fn schema_of(ty: &Type) -> Value {
    match ty {
        Type::Any => json!({ "x-kubernetes-preserve-unknown-fields": true }),
        Type::Scalar(Scalar::Bool) => json!({ "type": "boolean" }),
        Type::Scalar(Scalar::Int32 | Scalar::Int64) => json!({ "type": "integer" }),
        Type::Scalar(Scalar::Number) => json!({ "type": "number" }),
        Type::Scalar(Scalar::IntOrString | Scalar::Quantity) => {
            json!({ "x-kubernetes-int-or-string": true })
        }
        Type::Scalar(_) => json!({ "type": "string" }),
        Type::List(list) => json!({ "type": "array", "items": schema_of(&list.item) }),
        Type::Object(object) => {
            let mut schema = json!({ "type": "object" });
            schema.set(
                "additionalProperties",
                object.rest.as_deref().map(schema_of),
            );
            for (name, field) in &object.fields {
                let mut property = schema_of(&field.ty);
                property.set(
                    "x-kubernetes-patch-strategy",
                    Some(field.patch_strategy).filter(|it| !it.is_empty()),
                );
                property.set("x-kubernetes-patch-merge-key", field.merge_key);
                schema.slot("properties").set(name, property);
            }
            schema
        }
    }
}
