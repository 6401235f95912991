//! Objects nested as deeply as the server allows, which is far deeper than a value can be decoded.

use fleetwatch::{Cause, Kind, Labels, ObjectName, Query, kube::api::DynamicObject};
use fleetwatch_testenv::{ControlPlane, eventually};
use serde::Deserialize;
use serde_json::json;

use super::crd;
use crate::support::{is_oldest, manager};

#[derive(Deserialize, PartialEq)]
struct Shallow {
    note: Option<String>,
}

/// Creates an object of this many levels, counting its own.
async fn create(
    plane: &ControlPlane,
    namespace: &str,
    name: &str,
    depth: usize,
) -> Result<(), String> {
    let deep = "[".repeat(depth - 1) + &"]".repeat(depth - 1);
    let body = format!(
        r#"{{"apiVersion":"example.com/v1","kind":"Nest","metadata":{{"name":"{name}"}},"deep":{deep}}}"#
    );
    let request = http::Request::post(format!("/apis/example.com/v1/namespaces/{namespace}/nests"))
        .header("content-type", "application/json")
        .body(body.into_bytes());
    plane
        .client()
        .request_text(request.unwrap())
        .await
        .map(drop)
        .map_err(|error| error.to_string())
}

#[tokio::test]
async fn a_very_deep_object_fails_only_the_reads_that_decode_that_deep() {
    let plane = ControlPlane::shared().await;
    let namespace = plane.namespace("depth").await;
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    plane.install_crds([crd("Nest", schema, &[])]).await;
    let create = |name, depth| create(plane, &namespace, name, depth);
    let kind = Kind::new("example.com/v1", "Nest");
    let name = |name| ObjectName::namespaced(&namespace, name);
    create("decodable", 127).await.unwrap();
    create("just-too-deep", 128).await.unwrap();
    // 1.30 stores an object of the greatest depth, and then cannot put it into a list or an event.
    let deepest = if is_oldest(plane).await {
        9_990
    } else {
        10_000
    };
    create("listed", deepest).await.unwrap();
    let running = manager(plane.config(), &namespace).0.start().await.unwrap();
    let whole = running
        .home()
        .informer(Query::<DynamicObject>::dynamic(&kind))
        .unwrap();
    whole.synced().await.unwrap();
    let shallow = running
        .home()
        .informer(Query::<Shallow>::dynamic(&kind))
        .unwrap();
    let labels = running
        .home()
        .informer(Query::<Labels>::dynamic(&kind).fields("note!=x"))
        .unwrap();

    create("watched", deepest).await.unwrap();
    eventually("the watched object", async || {
        shallow.list().unwrap().len() == 4
    })
    .await;
    assert_eq!(labels.list().unwrap().len(), 4);
    assert!(whole.get(&name("decodable")).unwrap().is_some());
    for deep in ["just-too-deep", "listed", "watched"] {
        let error = whole.get(&name(deep)).unwrap_err();
        assert_eq!(
            (error.cause(), error.object()),
            (Cause::Undecodable, Some(&*format!("{namespace}/{deep}")))
        );
        assert!(
            error.to_string().contains("nested 128 levels deep or more"),
            "{error}"
        );
    }

    // Such an object can still be written, and a field too deep to decode is not taken for absent.
    let target = shallow.get(&name("listed")).unwrap().unwrap();
    assert!(
        running
            .context("test")
            .patch(&target, json!({"deep": null}))
            .await
            .unwrap()
            .changed()
    );
    eventually("the repaired object", async || {
        whole.get(&name("listed")).is_ok()
    })
    .await;

    let refusal = create("refused", 10_001).await.unwrap_err();
    assert!(refusal.contains("exceeded max depth"), "{refusal}");
    running.shutdown().await.unwrap();
}
