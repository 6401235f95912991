//! What the differential test cannot compare: time, history, seeds and refusals.

use std::time::Duration;

use fleetwatch_fake::ApiServer;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use serde_json::{Value, json};
use tokio::time::{Instant, advance};

use crate::support::*;

const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";

fn names(list: &Value) -> Vec<&str> {
    let items = list["items"].as_array().into_iter().flatten();
    items
        .filter_map(|item| item["metadata"]["name"].as_str())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn one_seed_gives_the_same_bytes() {
    let history = |seed| {
        let server = ApiServer::builder().seed(seed).build();
        let service = json!({ "metadata": { "generateName": "web-" }, "spec": { "type": "NodePort", "ports": [{ "port": 80 }] } });
        let reply = server.handle(request(
            "POST",
            "/api/v1/namespaces/default/services",
            &service,
        ));
        assert_eq!(reply.status(), 201);
        reply.body().as_bytes().cloned()
    };
    assert_eq!(history(1), history(1));
    assert_ne!(history(1), history(2));
}

#[tokio::test(start_paused = true)]
async fn timestamps_follow_the_paused_clock() {
    let server = ApiServer::new();
    advance(Duration::from_secs(3600)).await;
    assert_eq!(
        create_config_map(&server, "a")["metadata"]["creationTimestamp"],
        "2030-01-01T01:00:00Z"
    );
}

#[tokio::test(start_paused = true)]
async fn a_watch_has_bookmarks_until_its_timeout() {
    let (server, start) = (ApiServer::new(), Instant::now());
    create_config_map(&server, "a");
    let query = "watch=true&allowWatchBookmarks=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&timeoutSeconds=100";
    let mut events = watch(&server, &format!("{CONFIG_MAPS}?{query}"));
    let initial = ready_events(&mut events);
    assert_eq!(
        [&initial[0]["type"], &initial[1]["type"]],
        ["ADDED", "BOOKMARK"]
    );
    assert_eq!(
        initial[1]["object"]["metadata"]["annotations"]["k8s.io/initial-events-end"],
        "true"
    );
    ok(
        &server,
        "POST",
        "/api/v1/namespaces/default/secrets",
        json!({ "metadata": { "name": "other" } }),
    );
    let mut times = Vec::new();
    while let Some(event) = next_event(&mut events).await {
        assert_eq!(
            event["object"]["metadata"],
            json!({ "resourceVersion": server.revision().to_string() })
        );
        times.push(start.elapsed().as_secs());
    }
    assert_eq!((times, start.elapsed().as_secs()), (vec![60, 98], 100));
}

#[test]
fn the_history_serves_older_states_until_it_is_compacted() {
    let server = ApiServer::new();
    for name in ["a", "b"] {
        create_config_map(&server, name);
    }
    let (before, first_page) = (
        server.revision(),
        get(&server, &format!("{CONFIG_MAPS}?limit=1")).1,
    );
    ok(&server, "DELETE", &format!("{CONFIG_MAPS}/b"), Value::Null);
    create_config_map(&server, "c");
    let exact = format!("{CONFIG_MAPS}?resourceVersion={before}&resourceVersionMatch=Exact");
    let second_page = format!(
        "{CONFIG_MAPS}?limit=1&continue={}",
        first_page["metadata"]["continue"].as_str().unwrap()
    );
    let resumed = format!("{CONFIG_MAPS}?watch=true&resourceVersion={before}");
    assert_eq!(names(&get(&server, &exact).1), ["a", "b"]);
    assert_eq!(names(&get(&server, &second_page).1), ["b"]);
    assert_eq!(ready_events(&mut watch(&server, &resumed)).len(), 2);

    server.compact();
    assert_eq!(
        [get(&server, &exact).0, get(&server, &second_page).0],
        [410, 410]
    );
    let expired = ready_events(&mut watch(&server, &resumed));
    assert_eq!(
        (&expired[0]["type"], &expired[0]["object"]["code"]),
        (&json!("ERROR"), &json!(410))
    );
}

#[tokio::test(start_paused = true)]
async fn a_restore_takes_versions_and_kinds_back() {
    let (server, start) = (ApiServer::new(), Instant::now());
    ok(
        &server,
        "POST",
        DEFINITIONS,
        definition("Widget", json!({ "type": "object" })),
    );
    let (snapshot, revision) = (server.snapshot(), server.revision());
    let mut open = watch(&server, &format!("{WIDGETS}?watch=true"));
    ok(
        &server,
        "DELETE",
        &format!("{DEFINITIONS}/widgets.example.com"),
        Value::Null,
    );
    assert_eq!(
        (next_event(&mut open).await, get(&server, WIDGETS).0),
        (None, 404)
    );
    let lost = server.revision();
    let mut open = watch(&server, &format!("{CONFIG_MAPS}?watch=true"));

    server.restore(&snapshot);
    assert_eq!(
        (server.revision(), get(&server, WIDGETS).0),
        (revision, 200)
    );
    assert_eq!(next_event(&mut open).await, None);
    // A watch from a version that was lost misses the writes that use the versions again.
    let mut ahead = watch(
        &server,
        &format!("{CONFIG_MAPS}?watch=true&resourceVersion={lost}"),
    );
    for version in revision..=lost {
        create_config_map(&server, &format!("v{version}"));
    }
    assert_eq!(ready_events(&mut ahead).len(), 1);
    server.restart();
    assert_eq!(
        (next_event(&mut ahead).await, start.elapsed()),
        (None, Duration::ZERO)
    );
}

#[tokio::test(start_paused = true)]
async fn a_later_apply_writes_again_only_with_empty_labels() {
    let server = ApiServer::new();
    ok(
        &server,
        "POST",
        DEFINITIONS,
        definition("Widget", json!({ "type": "object" })),
    );
    for (name, metadata, writes) in [
        ("plain", json!({ "name": "plain" }), 0),
        ("empty", json!({ "name": "empty", "labels": {} }), 1),
    ] {
        let widget = json!({ "apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": {} });
        let path = format!("{WIDGETS}/{name}?fieldManager=test");
        ok(&server, "APPLY", &path, widget.clone());
        let before = server.revision();
        advance(Duration::from_secs(1)).await;
        ok(&server, "APPLY", &path, widget);
        assert_eq!(server.revision() - before, writes, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_works_until_it_expires() {
    let server = ApiServer::builder().admin_token("secret").build();
    let accounts = "/api/v1/namespaces/default/serviceaccounts";
    ok(
        &server,
        "POST",
        accounts,
        json!({ "metadata": { "name": "app" } }),
    );
    let issued = ok(
        &server,
        "POST",
        &format!("{accounts}/app/token"),
        json!({ "spec": { "expirationSeconds": 600 } }),
    );
    let token = issued["status"]["token"].as_str().unwrap();
    let code = |token: &str| {
        let mut request = request("GET", CONFIG_MAPS, &Value::Null);
        request
            .headers_mut()
            .insert(AUTHORIZATION, format!("Bearer {token}").parse().unwrap());
        server.handle(request).status().as_u16()
    };
    assert_eq!(
        [code("secret"), code(token), code("unknown")],
        [200, 403, 401]
    );
    advance(Duration::from_secs(601)).await;
    assert_eq!(code(token), 401);
}

#[test]
fn dependents_stay_without_the_garbage_collector() {
    for (collects, left) in [(true, 404), (false, 200)] {
        let server = ApiServer::builder().garbage_collector(collects).build();
        let uid = &create_config_map(&server, "owner")["metadata"]["uid"];
        let owner = json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid });
        ok(
            &server,
            "POST",
            CONFIG_MAPS,
            json!({ "metadata": { "name": "child", "ownerReferences": [owner] } }),
        );
        ok(
            &server,
            "DELETE",
            &format!("{CONFIG_MAPS}/owner"),
            Value::Null,
        );
        assert_eq!(get(&server, &format!("{CONFIG_MAPS}/child")).0, left);
    }
}

#[test]
fn what_is_not_modelled_is_refused_aloud() {
    let server = ApiServer::new();
    let with_spec = |spec: Value| request("POST", DEFINITIONS, &definition("Widget", spec));
    let mut scaled = definition("Widget", json!({ "type": "object" }));
    scaled["spec"]["versions"][0]["subresources"]["scale"] = json!({
        "specReplicasPath": format!(".spec{}", ".a".repeat(200_000)),
        "statusReplicasPath": ".status.replicas",
    });
    let mut protobuf = request("POST", CONFIG_MAPS, &Value::Null);
    protobuf.headers_mut().insert(
        CONTENT_TYPE,
        "application/vnd.kubernetes.protobuf".parse().unwrap(),
    );
    let view = json!({ "metadata": { "name": "a" }, "roleRef": { "kind": "ClusterRole", "name": "view" } });
    let cases = [
        (
            request("GET", "/apis/networking.k8s.io/v1/ingresses", &Value::Null),
            "ingresses",
        ),
        (
            request(
                "POST",
                "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
                &json!({}),
            ),
            "webhookconfigurations",
        ),
        (
            request("GET", "/api/v1/namespaces/default/pods/a/log", &Value::Null),
            "pods/log",
        ),
        (
            request(
                "GET",
                &format!("{CONFIG_MAPS}?shardSelector=a"),
                &Value::Null,
            ),
            "shardSelector",
        ),
        (
            request(
                "POST",
                "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
                &view,
            ),
            "view",
        ),
        (
            with_spec(json!({ "type": "object", "patternProperties": { "a": {} } })),
            "patternProperties",
        ),
        (
            with_spec(json!({ "type": "string", "format": "isbn" })),
            "isbn",
        ),
        (
            with_spec(
                json!({ "type": "string", "x-kubernetes-validations": [{ "rule": "isSemver(self)" }] }),
            ),
            "isSemver",
        ),
        (
            with_spec(json!({ "type": "string", "anyOf": [{ "format": "isbn-10" }] })),
            "isbn-10",
        ),
        (
            with_spec(json!({ "type": "string", "pattern": r"\Qa.b\E" })),
            "pattern",
        ),
        (request("POST", DEFINITIONS, &scaled), "scale paths"),
        (
            request("GET", "/apis/example.com/v1/watch/widgets", &Value::Null),
            "watch/",
        ),
        (protobuf, "protobuf"),
    ];
    for (request, word) in cases {
        let (code, status) = parse(&server.handle(request));
        let message = status["message"].as_str().unwrap_or_default().to_owned();
        assert!(code == 501 && message.contains(word), "{word}: {status}");
        assert_eq!(server.refusals().last(), Some(&message));
    }
    assert_eq!(get(&server, WIDGETS).0, 404);
}

#[test]
fn the_dependents_of_a_deleted_definitions_objects_are_collected() {
    let server = ApiServer::new();
    ok(
        &server,
        "POST",
        DEFINITIONS,
        definition("Widget", json!({ "type": "object" })),
    );
    let mut owner =
        json!({ "apiVersion": "example.com/v1", "kind": "Widget", "metadata": { "name": "w" } });
    let created = ok(&server, "POST", WIDGETS, owner.clone());
    owner = json!({ "apiVersion": "example.com/v1", "kind": "Widget", "name": "w", "uid": created["metadata"]["uid"] });
    let child = json!({ "metadata": { "name": "child", "ownerReferences": [owner] } });
    ok(&server, "POST", CONFIG_MAPS, child);
    let path = format!("{DEFINITIONS}/widgets.example.com");
    ok(&server, "DELETE", &path, Value::Null);
    assert_eq!(get(&server, &path).0, 404);
    assert_eq!(get(&server, &format!("{CONFIG_MAPS}/child")).0, 404);
}

#[test]
fn patterns_mean_what_they_mean_in_go() {
    let cases = [
        (r"^\S+$", "a\u{a0}b", 201),
        (r"^\D\W$", "٣é", 201),
        (r"^\w$", "é", 422),
        (r"a\b", "aé", 201),
        (r"^{.*}$", "{a}", 201),
        (r"^a{2,3}\p{Lu}$", "aaÉ", 201),
        (r"^a{2,3}$", "a", 422),
    ];
    for (pattern, text, code) in cases {
        let (server, spec) = (
            ApiServer::new(),
            json!({ "type": "string", "pattern": pattern }),
        );
        ok(&server, "POST", DEFINITIONS, definition("Widget", spec));
        let widget = json!({ "apiVersion": "example.com/v1", "kind": "Widget", "metadata": { "name": "w" }, "spec": text });
        assert_eq!(send(&server, "POST", WIDGETS, widget).0, code, "{pattern}");
    }
}

#[test]
fn a_long_quantity_is_stored_exactly_or_refused() {
    let long_one = format!("1.{}", "0".repeat(40));
    for (quantity, stored) in [(&*long_one, json!("1")), ("1e30", Value::Null)] {
        let node =
            json!({ "metadata": { "name": "a" }, "status": { "capacity": { "cpu": quantity } } });
        let (_, reply) = send(&ApiServer::new(), "POST", "/api/v1/nodes", node);
        assert_eq!(reply["status"]["capacity"]["cpu"], stored, "{reply}");
    }
}
