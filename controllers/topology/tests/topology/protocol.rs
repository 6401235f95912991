//! The shape of calls and replies, bad calls, and calls that come too early.

use fleetwatch_testenv::{Fault, Match, eventually, wait_until_at_rest};
use serde_json::{Value, json};

use crate::{
    client::{Client, binding, request},
    world::*,
};

#[tokio::test]
async fn a_reply_has_the_form_of_its_request() {
    let world = World::new().await;
    let service = world.start("").await;
    let call = json!({"Pod": pod("p", &[9]), "Nodes": null, "NodeNames": ["unknown", NODE]});
    let expected = json!({
        "Nodes": null, "NodeNames": ["unknown"], "FailedNodes": {NODE: UNALIGNED},
        "FailedAndUnresolvableNodes": {}, "Error": "",
    });
    assert_eq!(service.try_call("filter", &call).await, Ok(expected));

    // The Node in the call counts, and the stored one lacks this resource.
    let licensed = pod_with("p", [json!({"requests": {"example.com/license": "1"}})]);
    for (allocatable, passes) in [
        (json!({"example.com/license": "1"}), true),
        (Value::Null, false),
    ] {
        let node = json!({"metadata": {"name": NODE, "labels": {"a": "b"}}, "status": {"allocatable": allocatable}});
        let call =
            json!({"Pod": licensed, "Nodes": {"metadata": {}, "items": [node]}, "NodeNames": null});
        let reply = service.try_call("filter", &call).await.unwrap();
        let items = if passes { json!([node]) } else { json!([]) };
        assert_eq!(
            (&reply["Nodes"], &reply["NodeNames"]),
            (&json!({"metadata": {}, "items": items}), &Value::Null)
        );
        assert_eq!(
            service.try_call("prioritize", &call).await,
            Ok(json!([{"Host": NODE, "Score": 10}]))
        );
    }
}

#[tokio::test]
async fn preempt_returns_the_candidates_that_help_with_their_victims_and_budget_violations() {
    let world = World::new().await;
    let service = world.start("").await;
    let by_uid = json!({"Pods": [{"UID": "b"}, {"UID": "a"}], "NumPDBViolations": 1});
    let whole = json!({"Pods": [{"metadata": {"uid": "b"}}, {"metadata": {"uid": "a"}}], "NumPDBViolations": 1});
    for (field, victims) in [
        ("NodeNameToMetaVictims", &by_uid),
        ("NodeNameToVictims", &whole),
    ] {
        let mut wide = pod("wide", &[9]);
        wide["metadata"]["uid"] = json!(field);
        let call = json!({"Pod": wide, field: {NODE: victims, "unknown": victims}});
        let expected = json!({"NodeNameToMetaVictims": {"unknown": by_uid}});
        assert_eq!(service.try_call("preempt", &call).await, Ok(expected));
    }
}

#[tokio::test]
async fn a_bad_call_gets_a_4xx_with_the_cause() {
    let world = World::new().await;
    let service = world.start("").await;
    let post = |verb: &str, body: Value| request("POST", verb, &body.to_string());
    let filter =
        |pod: Value, names: Value| post("/filter", json!({"Pod": pod, "NodeNames": names}));
    let asking = |cpu: &str| pod_with("p", [json!({"requests": {"cpu": cpu}})]);
    let head = "POST /filter HTTP/1.1\r\nHost: test\r\nConnection: close\r\n";
    let chunk = format!("100000\r\n{}\r\n", " ".repeat(1 << 20));
    let escape = json!({"PodName": "../x", "PodNamespace": "default", "PodUID": "u", "Node": NODE});
    for (call, status, cause) in [
        (request("POST", "/score", ""), 404, "try /filter"),
        (
            post("/preempt", json!({"Pod": {}})),
            400,
            "neither NodeNameToMetaVictims nor NodeNameToVictims",
        ),
        (
            post(
                "/preempt",
                json!({"Pod": {}, "NodeNameToMetaVictims": {NODE: {"Pods": [{}]}}}),
            ),
            400,
            "`UID`",
        ),
        (request("GET", "/filter", ""), 405, "only POST"),
        (request("POST", "/filter", "{\"Pod\":"), 400, "EOF"),
        (
            post("/prioritize", json!({"pod": {}, "NodeNames": []})),
            400,
            "missing field `Pod`",
        ),
        (filter(Value::Null, json!([])), 400, "expected a Pod"),
        (
            filter(asking("1"), Value::Null),
            400,
            "neither NodeNames nor Nodes",
        ),
        (
            filter(asking("1"), json!([NODE, NODE])),
            400,
            "worker-0 is offered twice",
        ),
        (
            filter(asking("1"), (0..=100_000).map(|n| n.to_string()).collect()),
            400,
            "more than 100000 nodes",
        ),
        (filter(asking("lots"), json!([])), 400, "lots"),
        (filter(asking("-1"), json!([])), 400, "cpu is negative"),
        (
            filter(pod("p", &[1; 513]), json!([])),
            400,
            "more than 1024 requests",
        ),
        (
            post("/filter", json!({"Pod": {}, "Nodes": {"items": [{}]}})),
            400,
            "no Node",
        ),
        (
            post("/bind", json!({"PodName": "p"})),
            400,
            "missing field `PodNamespace`",
        ),
        (post("/bind", escape), 400, "PodName is not valid"),
        (
            format!("{head}Content-Length: 99999999999\r\n\r\n"),
            413,
            "over 64 MiB",
        ),
        (
            format!(
                "{head}Transfer-Encoding: chunked\r\n\r\n{}1\r\n ",
                chunk.repeat(64)
            ),
            413,
            "over 64 MiB",
        ),
    ] {
        let (actual, body) = service.send(&call).await.unwrap();
        assert!(
            actual == status && body.contains(cause),
            "expected {status} {cause}, got {actual} {body}"
        );
    }
    let huge = json!({"cpu": "1e2000000000", "memory": "9".repeat(5000)});
    let huge = pod_with(
        "p",
        [0; 3].map(|_| json!({"requests": huge, "limits": huge})),
    );
    assert_eq!(
        (
            service.filter(&huge, NODE).await,
            service.score(&huge, NODE).await
        ),
        (UNALIGNED.into(), json!(0))
    );
}

#[tokio::test]
async fn nothing_is_answered_before_each_cache_is_synced() {
    let world = World::new().await;
    let wide = world.apply(pod("wide", &[9])).await;
    let placement = json!({"Pod": wide, "NodeNames": [NODE]});
    for resource in ["pods", "nodes", "noderesourcetopologies"] {
        let stuck = world
            .proxy
            .inject(Match::any().resource(resource), Fault::hang());
        let service = world.launch("").await;
        let synced = || {
            service
                .running
                .home()
                .informers()
                .iter()
                .filter(|informer| informer.synced)
                .count()
        };
        eventually("the other caches", async || synced() == 2).await;
        for (verb, call) in [
            ("filter", &placement),
            ("prioritize", &placement),
            ("bind", &binding(&wide, NODE)),
        ] {
            let error = service.try_call(verb, call).await.unwrap_err();
            assert!(
                error.contains("503") && error.contains("not synced"),
                "{error}"
            );
        }
        drop(stuck);
        wait_until_at_rest(&service.running).await;
        assert_eq!(service.filter(&wide, NODE).await, UNALIGNED);
    }
}

#[tokio::test]
async fn a_missing_crd_is_named_by_calls_and_by_the_readiness_probe() {
    let world = World::new().await;
    let missing = [
        world.proxy.inject(
            Match::any().path_prefix("/apis/topology.node.k8s.io"),
            Fault::status(404),
        ),
        world.proxy.inject(
            Match::any().filter(|request| request.path() == "/apis"),
            Fault::ok(r#"{"groups": []}"#),
        ),
    ];
    let service = world.launch("").await;
    let (probes, readyz) = (
        Client(service.running.listen_address().unwrap()),
        request("GET", "/readyz", ""),
    );
    let names_it = |text: &str| text.contains("is its CRD installed?");
    let held = |text: &str| {
        text.lines()
            .any(|line| line.starts_with("[-]topology failed") && names_it(line))
    };
    eventually(
        "the cause",
        async || matches!(probes.send(&readyz).await, Ok((503, text)) if held(&text)),
    )
    .await;
    assert!(names_it(
        &service.try_filter(&pod("p", &[1]), NODE).await.unwrap_err()
    ));
    drop(missing);
    eventually("readiness", async || {
        probes.send(&readyz).await.unwrap().0 == 200
    })
    .await;
    assert_eq!(service.filter(&pod("p", &[9]), NODE).await, UNALIGNED);
}

#[test]
fn a_port_in_use_is_an_error_that_names_the_flag() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let options = options(&format!(
        "--extender-listen {}",
        taken.local_addr().unwrap()
    ));
    let error = fleetwatch_topology::Extender::listen(options)
        .err()
        .unwrap()
        .to_string();
    assert!(
        error.contains("--extender-listen: cannot listen on"),
        "{error}"
    );
}
