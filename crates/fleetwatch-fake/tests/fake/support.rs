//! Requests and watches on the in-memory server, without a client.

use fleetwatch_fake::{ApiServer, Body};
use futures::FutureExt;
use http::{Request, Response};
use http_body_util::BodyExt;
use serde_json::{Value, json};

pub const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// `method` may also be `APPLY` or `MERGE`.
pub fn request(method: &str, path: &str, body: &Value) -> Request<bytes::Bytes> {
    let (method, content_type) = match method {
        "APPLY" => ("PATCH", "application/apply-patch+yaml"),
        "MERGE" => ("PATCH", "application/merge-patch+json"),
        other => (other, "application/json"),
    };
    let body = if body.is_null() {
        String::new()
    } else {
        body.to_string()
    };
    let builder = Request::builder()
        .method(method)
        .uri(path)
        .header("content-type", content_type);
    builder.body(body.into()).expect("a valid request")
}

pub fn parse(response: &Response<Body>) -> (u16, Value) {
    let bytes = response.body().as_bytes().expect("a whole body");
    (
        response.status().as_u16(),
        serde_json::from_slice(bytes).unwrap_or_default(),
    )
}

pub fn send(server: &ApiServer, method: &str, path: &str, body: Value) -> (u16, Value) {
    parse(&server.handle(request(method, path, &body)))
}

#[track_caller]
pub fn ok(server: &ApiServer, method: &str, path: &str, body: Value) -> Value {
    let (code, reply) = send(server, method, path, body);
    assert!(code < 300, "{method} {path}: {reply}");
    reply
}

pub fn get(server: &ApiServer, path: &str) -> (u16, Value) {
    send(server, "GET", path, Value::Null)
}

#[track_caller]
pub fn create_config_map(server: &ApiServer, name: &str) -> Value {
    ok(
        server,
        "POST",
        CONFIG_MAPS,
        json!({ "metadata": { "name": name } }),
    )
}

pub fn watch(server: &ApiServer, path_and_query: &str) -> Body {
    server
        .handle(request("GET", path_and_query, &Value::Null))
        .into_body()
}

/// `None` once the watch has ended.
pub async fn next_event(watch: &mut Body) -> Option<Value> {
    let data = watch.frame().await?.ok()?.into_data().ok()?;
    Some(serde_json::from_slice(&data).expect("one event in a frame"))
}

/// The events that have arrived.
pub fn ready_events(watch: &mut Body) -> Vec<Value> {
    std::iter::from_fn(|| tokio::task::unconstrained(next_event(watch)).now_or_never()?).collect()
}

/// A namespaced kind of `example.com/v1` with a status.
pub fn definition(kind: &str, spec: Value) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let status = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.example.com") },
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": { "kind": kind, "plural": plural },
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "subresources": { "status": {} },
                "schema": { "openAPIV3Schema": { "type": "object", "properties": { "spec": spec, "status": status } } },
            }],
        },
    })
}
