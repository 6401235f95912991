//! Every covered kind, as a real server writes it in both encodings.

use std::collections::BTreeSet;

use fleetwatch_testenv::ControlPlane;
use serde_json::{Value, json};

use super::fill::{
    Filler,
    Filling::{self, *},
};
use crate::{
    Kind,
    informer::framing,
    object::{Origin, WireObject},
    protobuf::{self, MEDIA_TYPE, tables::KINDS},
    wire::frame::WatchEvent,
};

const FILLINGS: [Filling; 8] = [Full, Full, Zero, Hollow, Empty, Mixed, Mixed, Mixed];
const JSON: &str = "application/json";

async fn get(plane: &ControlPlane, path: &str, accept: &str) -> Vec<u8> {
    let request = http::Request::get(path)
        .header("accept", accept)
        .body(Vec::new().into())
        .unwrap();
    plane
        .client()
        .send(request)
        .await
        .unwrap()
        .into_body()
        .collect_bytes()
        .await
        .unwrap()
        .into()
}

/// Stores one object for each filling, past validation. Returns the path of their collection.
async fn store_filled(plane: &ControlPlane, root: &str, schemas: &Value, kind: &Kind) -> String {
    let resources = plane.get(root).await;
    let resource = resources["resources"]
        .as_array()
        .unwrap()
        .iter()
        .find(|found| found["kind"] == kind.name());
    let (plural, namespaced) = (
        resource.unwrap()["name"].as_str().unwrap(),
        resource.unwrap()["namespaced"] == true,
    );
    let folder = match plural {
        "nodes" => "minions",
        "services" => "services/specs",
        "endpoints" => "services/endpoints",
        "replicationcontrollers" => "controllers",
        "ingresses" => "ingress",
        plural => plural,
    };
    let names = json!({"group": kind.group(), "version": kind.version(), "kind": kind.name()});
    let mut all = schemas.as_object().unwrap().values();
    let schema = all
        .find(|schema| schema["x-kubernetes-group-version-kind"][0] == names)
        .unwrap();
    for (seed, filling) in (0..).zip(FILLINGS) {
        let mut object = Filler {
            schemas,
            filling,
            random: fastrand::Rng::with_seed(seed),
        }
        .fill(schema);
        let name = format!("filled-{seed}");
        (object["apiVersion"], object["kind"]) = (kind.api_version().into(), kind.name().into());
        object["metadata"]["name"] = name.as_str().into();
        object["metadata"]["namespace"] = if namespaced { "default" } else { "" }.into();
        object["metadata"]["labels"]["filled"] = "yes".into();
        object["metadata"]["managedFields"] =
            json!([{"manager": "test", "fieldsV1": {"f:spec": {}}}]);
        let key = format!(
            "/registry/{folder}/{}{name}",
            if namespaced { "default/" } else { "" }
        );
        plane.store_unchecked(&key, &object).await.unwrap();
    }
    format!("{root}/{plural}?labelSelector=filled")
}

/// What the cache would hold of each object of a list, or of a watch.
async fn stored(
    plane: &ControlPlane,
    kind: &Kind,
    path: &str,
    media: &str,
    form: &str,
) -> Vec<String> {
    let body = get(plane, path, &format!("{media}{form}")).await;
    let mut objects = Vec::new();
    let mut on_item = |item: &[u8]| {
        objects.push(
            String::from_utf8(
                WireObject::parse(item)?
                    .into_record(&Origin::detached(kind.clone()))
                    .json(),
            )
            .unwrap(),
        );
        Ok(())
    };
    let outcome = if path.contains("watch") {
        let mut on_event = |event: WatchEvent| match event {
            WatchEvent::Stored(object) => on_item(object),
            other => panic!("{path}: {other:?}"),
        };
        match media {
            JSON => framing::WatchFramer::default().push(&body, &mut on_event),
            _ => protobuf::WatchFramer::default().push(&body, &mut on_event),
        }
    } else {
        match media {
            JSON => framing::ListFramer::default().push(&body, &mut on_item),
            _ => protobuf::ListFramer::default().push(&body, &mut on_item),
        }
    };
    outcome.unwrap_or_else(|error| panic!("{path} as {media}: {error}"));
    assert_eq!(
        objects.len(),
        FILLINGS.len(),
        "{path}: {:.500}",
        String::from_utf8_lossy(&body)
    );
    objects
}

async fn differences(plane: &ControlPlane, kind: &Kind, path: &str, form: &str) -> Vec<String> {
    let (json, transcoded) = (
        stored(plane, kind, path, JSON, form).await,
        stored(plane, kind, path, MEDIA_TYPE, form).await,
    );
    let describe = |(json, transcoded): (&String, &String)| {
        let at = json
            .bytes()
            .zip(transcoded.bytes())
            .take_while(|(a, b)| a == b)
            .count();
        let around = |text: &str| {
            format!(
                "{:.160}",
                &text[text.floor_char_boundary(at.saturating_sub(80))..]
            )
        };
        format!(
            "{path}\n  server: {}\n  ours:   {}\n",
            around(json),
            around(transcoded)
        )
    };
    json.iter()
        .zip(&transcoded)
        .filter(|(json, transcoded)| json != transcoded)
        .map(describe)
        .collect()
}

#[tokio::test]
async fn every_covered_kind_transcodes_to_the_servers_json_byte_for_byte() {
    // Without its cache, the server shows at once what was put into etcd.
    let plane = ControlPlane::builder()
        .api_server_flag("--watch-cache=false")
        .start()
        .await
        .unwrap();
    let mut found = Vec::new();
    for api_version in KINDS.iter().map(|known| known.0).collect::<BTreeSet<_>>() {
        let root = format!(
            "/{}/{api_version}",
            if api_version == "v1" { "api" } else { "apis" }
        );
        let document = plane.get(&format!("/openapi/v3{root}")).await;
        for (_, name, _) in KINDS.iter().filter(|known| known.0 == api_version) {
            let kind = Kind::new(api_version, *name);
            let path = store_filled(&plane, &root, &document["components"]["schemas"], &kind).await;
            found.extend(differences(&plane, &kind, &path, "").await);
            if *name == "Pod" {
                let watch = format!("{path}&watch=true&timeoutSeconds=3");
                let as_form = |name: &str| format!(";as={name};g=meta.k8s.io;v=v1");
                let (list, single) = (
                    as_form("PartialObjectMetadataList"),
                    as_form("PartialObjectMetadata"),
                );
                let forms = [(&path, &*list), (&watch, ""), (&watch, &*single)];
                let checks = forms.map(|(path, form)| differences(&plane, &kind, path, form));
                found.extend(futures::future::join_all(checks).await.concat());
            }
        }
    }
    assert!(found.is_empty(), "{}", found.concat());

    let missing = "/api/v1/namespaces/default/pods/missing";
    let parse = |json: &[u8]| serde_json::from_slice::<Value>(json).unwrap();
    let status = parse(&protobuf::to_json(&get(&plane, missing, MEDIA_TYPE).await).unwrap());
    let expected = parse(&get(&plane, missing, JSON).await);
    for field in ["code", "reason", "message", "details"] {
        assert_eq!(status[field], expected[field]);
    }
}
