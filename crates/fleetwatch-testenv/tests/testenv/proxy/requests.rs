//! Faults on single requests, and the log.

use std::time::{Duration, Instant};

use fleetwatch_testenv::{
    Failure, Fault, Grant, Match,
    Verb::{self, Apply, Create, Delete, Get, List, Update, Watch},
};
use futures::future::join_all;
use http::Version;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{Scene, VERSIONS, client::Client};
use crate::fixtures::config_map;

#[tokio::test]
async fn the_log_classifies_every_verb() {
    let scene = Scene::new(Version::HTTP_2).await;
    let api: Api<ConfigMap> = Api::namespaced(scene.proxy.client(), &scene.namespace);
    let object = config_map(&scene.namespace, "a", "1");
    scene.create("a").await.unwrap();
    api.replace("a", &Default::default(), &api.get("a").await.unwrap())
        .await
        .unwrap();
    api.patch("a", &Default::default(), &Patch::Merge(&object))
        .await
        .unwrap();
    api.patch("a", &PatchParams::apply("test"), &Patch::Apply(&object))
        .await
        .unwrap();
    api.delete("a", &Default::default()).await.unwrap();
    scene.get("?labelSelector=a%3Db").await.json().await;
    let _watch = scene.watch().await;

    let requests = scene.proxy.requests();
    let verbs: Vec<_> = requests.iter().map(|request| request.verb()).collect();
    assert_eq!(
        verbs,
        [Create, Get, Update, Verb::Patch, Apply, Delete, List, Watch]
    );
    let create = &requests[0];
    assert_eq!(
        (create.name(), create.namespace(), create.status()),
        ("a", &*scene.namespace, Some(201))
    );
    assert_eq!(
        (create.token(), create.is_http2()),
        (scene.cp.token(), true)
    );
    assert_eq!(requests[4].json(), object);
    assert_eq!(
        scene
            .proxy
            .count(Match::write("configmaps").name("a").subresource("")),
        5
    );
    assert_eq!(
        scene
            .proxy
            .count(Match::any().query_contains("labelSelector=a=b")),
        1
    );

    scene.proxy.clear_requests();
    assert_eq!(
        (
            scene.proxy.count(Match::any()),
            scene.proxy.open_watches(Match::any())
        ),
        (0, 1)
    );
}

#[tokio::test]
async fn a_status_is_injected_between_skip_and_times() {
    let scene = Scene::new(Version::HTTP_2).await;
    let overload = Failure::new(429).retry_after(3).plain_text("slow down");
    let first = scene.proxy.inject(
        Match::list("configmaps").skip(1).times(1),
        Fault::status(overload),
    );
    assert_eq!(scene.get("").await.status, 200);
    let second = scene.proxy.inject(
        Match::any(),
        Fault::status(Failure::resource_version_too_large()),
    );

    let reply = scene.get("").await;
    assert_eq!(
        (reply.status, reply.headers["retry-after"].as_bytes()),
        (429, &b"3"[..])
    );
    assert_eq!(reply.rest().await.unwrap(), "slow down");
    assert_eq!(
        scene.get("").await.json().await["details"]["causes"][0]["reason"],
        "ResourceVersionTooLarge"
    );
    assert_eq!((first.hits(), second.hits()), (1, 1));
    drop(second);
    assert_eq!(scene.get("").await.status, 200);
}

#[tokio::test]
async fn a_dropped_reply_commits_and_a_reset_does_not() {
    for version in VERSIONS {
        let scene = Scene::new(version).await;
        let _dropped = scene
            .proxy
            .inject(Match::create("configmaps").name("a"), Fault::drop_reply());
        let _reset = scene
            .proxy
            .inject(Match::create("configmaps").name("b"), Fault::reset());
        assert!(scene.create("a").await.is_err() && scene.create("b").await.is_err());
        let stored = scene.cp.list(&scene.maps).await;
        assert!(
            stored.len() == 1 && stored[0]["metadata"]["name"] == "a",
            "{stored:?}"
        );

        let _cut = scene
            .proxy
            .inject(Match::list("configmaps"), Fault::cut_after_bytes(9));
        assert_eq!(
            scene.get("").await.rest().await.unwrap_err(),
            r#"{"kind":""#
        );
    }
}

#[tokio::test]
async fn hung_requests_are_in_flight_until_released() {
    let scene = Scene::new(Version::HTTP_2).await;
    let creates = Match::create("configmaps");
    let hang = scene.proxy.inject(&creates, Fault::hang());
    let hang_reply = scene
        .proxy
        .inject(creates.clone().name("a"), Fault::hang_reply());
    let release = async {
        hang.wait_for_hits(3).await;
        assert_eq!(
            (
                scene.proxy.in_flight(&creates),
                scene.cp.list(&scene.maps).await.len()
            ),
            (3, 0)
        );
        drop(hang);
        scene
            .proxy
            .wait_for_completion(creates.clone().skip(1))
            .await;
        let held = scene
            .proxy
            .wait_for_request(creates.clone().name("a").filter(|a| a.status().is_some()))
            .await;
        assert_eq!(held.finished_at(), None);
        drop(hang_reply);
    };
    tokio::join!(
        join_all(["a", "b", "c"].map(|name| scene.create(name))),
        release
    );
    scene.create("d").await.unwrap().json().await;
    assert_eq!(scene.proxy.peak_in_flight(&creates), 3);

    let pause = Duration::from_millis(100);
    let _delays = [Fault::delay(pause), Fault::delay_reply(pause)]
        .map(|fault| scene.proxy.inject(Match::any(), fault));
    let started = Instant::now();
    assert_eq!(scene.get("/a").await.status, 200);
    assert!(started.elapsed() >= pause * 2);
}

#[tokio::test]
async fn queries_and_replies_are_rewritten() {
    let scene = Scene::new(Version::HTTP_2).await;
    for name in ["a", "b", "c"] {
        scene.put(name, "").await;
    }
    let _faults = [
        Fault::set_param("limit", "1"),
        Fault::rewrite_query(|query| query.replace("limit=1", "limit=2")),
        Fault::corrupt("a"),
    ]
    .map(|fault| scene.proxy.inject(Match::any(), fault));
    let page = scene.get("").await.json().await;
    let decodes =
        |object: &serde_json::Value| serde_json::from_value::<ConfigMap>(object.clone()).is_ok();
    assert_eq!(
        page["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(decodes)
            .collect::<Vec<_>>(),
        [false, true]
    );
    assert!(!decodes(&scene.get("/a").await.json().await));
}

#[tokio::test]
async fn a_lagging_view_serves_the_past() {
    let scene = Scene::new(Version::HTTP_2).await;
    let old = scene.put("changed", "old").await;
    scene.put("deleted", "").await;
    let only_get = Grant::new("", &["configmaps"], &["get"]).named(&["changed"]);
    let reader = scene
        .cp
        .identity(&scene.namespace, "reader", [only_get])
        .await;
    let reader = Client::new(&scene.proxy.config(), reader.token(), Version::HTTP_2);
    let mut watch = scene.watch().await;

    let lag = scene.proxy.lag(Match::any()).await;
    let new = scene.put("changed", "new").await;
    scene.put("added", "").await;
    scene.cp.delete(&format!("{}/deleted", scene.maps)).await;

    assert_eq!(
        reader
            .get(&format!("{}/changed", scene.maps))
            .await
            .unwrap()
            .json()
            .await,
        old
    );
    assert_eq!(
        reader
            .get(&format!("{}/deleted", scene.maps))
            .await
            .unwrap()
            .status,
        403
    );
    assert_eq!(
        scene.get("/added").await.json().await["details"]["name"],
        "added"
    );
    let first = scene.get("?limit=1").await.json().await;
    assert_eq!(first["items"][0]["data"], json!({ "value": "old" }));
    let second = scene
        .get(&format!(
            "?continue={}",
            first["metadata"]["continue"].as_str().unwrap()
        ))
        .await;
    assert_eq!(
        second.json().await["items"][0]["metadata"]["name"],
        "deleted"
    );
    let ahead = new["metadata"]["resourceVersion"].as_str().unwrap();
    assert_eq!(
        scene.get(&format!("?resourceVersion={ahead}")).await.status,
        504
    );
    assert!(watch.is_silent().await);

    drop(lag);
    assert_eq!(watch.event().await["object"], new);
    assert_eq!(scene.get("/added").await.status, 200);
}
