//! Faults on watches.

use std::time::{Duration, Instant};

use fleetwatch_testenv::{Fault, Match};
use http::Version;

use super::{Scene, VERSIONS};

const STREAMING_LIST: &str =
    "?watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";

fn watches() -> Match {
    Match::watch("configmaps")
}

#[tokio::test]
async fn open_watches_are_cut_ended_and_expired() {
    for version in VERSIONS {
        let scene = Scene::new(version).await;
        let mut watch = scene.watch().await;
        scene.put("a", "").await;
        assert_eq!(watch.next_name().await, "a");
        assert_eq!(scene.proxy.cut_watches(Match::watch("pods")), 0);
        assert_eq!(scene.proxy.cut_watches(watches()), 1);
        assert_eq!(watch.rest().await, Err(String::new()));

        let watch = scene.watch().await;
        scene.proxy.cut_watches_inside_event(watches());
        scene.put("b", "").await;
        let half = watch.rest().await.unwrap_err();
        assert!(
            half.starts_with(r#"{"type":"ADDED""#) && !half.ends_with('\n'),
            "{half}"
        );

        let watch = scene.watch().await;
        scene.proxy.end_watches(watches());
        assert_eq!(watch.rest().await, Ok(String::new()));

        let watch = scene.watch().await;
        scene.proxy.expire_watches(watches());
        assert_eq!(watch.json().await["object"]["reason"], "Expired");

        drop(scene.watch().await);
        scene.proxy.wait_for_watches(watches(), 0).await;
    }
}

#[tokio::test]
async fn new_watches_fail_in_stream_or_end_early() {
    let scene = Scene::new(Version::HTTP_2).await;
    let _faults = [
        Fault::watch_error(504),
        Fault::empty_watch(),
        Fault::cut_after_events(1),
    ]
    .map(|fault| scene.proxy.inject(watches().times(1), fault));
    let failed = scene.watch().await;
    assert_eq!(
        (
            failed.status,
            failed.json().await["object"]["code"].as_u64()
        ),
        (200, Some(504))
    );
    assert_eq!(scene.watch().await.rest().await, Ok(String::new()));
    let watch = scene.watch().await;
    scene.put("a", "").await;
    scene.put("b", "").await;
    assert_eq!(watch.rest().await.unwrap_err().lines().count(), 1);
}

#[tokio::test]
async fn held_events_arrive_in_order_and_missed_ones_never() {
    let scene = Scene::new(Version::HTTP_2).await;
    let mut open = scene.watch().await;
    let hold = scene.proxy.hold_watches(watches());
    let mut new = scene.watch().await;
    scene.put("a", "").await;
    scene.put("b", "").await;
    assert!(open.is_silent().await && new.is_silent().await);
    drop(hold);
    for watch in [&mut open, &mut new] {
        assert_eq!(
            [watch.next_name().await, watch.next_name().await],
            ["a", "b"]
        );
    }

    let miss = scene.proxy.miss_events(watches());
    scene.put("c", "").await;
    assert!(open.is_silent().await);
    drop(miss);
    assert_eq!(open.json().await["object"]["code"], 410);
}

#[tokio::test]
async fn rewrites_and_delays_reach_an_open_watch_while_in_force() {
    let scene = Scene::new(Version::HTTP_2).await;
    let mut watch = scene.watch().await;
    let pause = Duration::from_millis(150);
    let faults = [
        Fault::rewrite(|event| event["object"]["metadata"]["name"] != "hidden"),
        Fault::corrupt_metadata("a"),
        Fault::delay_events(pause),
    ]
    .map(|fault| scene.proxy.inject(watches(), fault));
    scene.put("hidden", "").await;
    let started = Instant::now();
    scene.put("a", "1").await;
    assert!(watch.event().await["object"]["metadata"]["labels"].is_number());
    assert!(started.elapsed() >= pause);

    drop(faults);
    let stored = scene.put("a", "2").await;
    assert_eq!(watch.event().await["object"], stored);
}

#[tokio::test]
async fn a_streaming_list_is_emulated_for_objects_and_for_metadata() {
    let metadata = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
    for (accept, kind) in [
        ("application/json", "ConfigMap"),
        (metadata, "PartialObjectMetadata"),
    ] {
        let mut scene = Scene::new(Version::HTTP_2).await;
        scene.client.accept = accept;
        let _emulation = scene
            .proxy
            .inject(Match::any(), Fault::emulate_streaming_lists());
        scene.put("before", "").await;
        let mut watch = scene.get(STREAMING_LIST).await;
        scene.put("after", "").await;

        let events = [
            watch.event().await,
            watch.event().await,
            watch.event().await,
        ];
        assert!(
            events.iter().all(|event| event["object"]["kind"] == kind),
            "{events:?}"
        );
        let [before, end, after] = events.map(|mut event| event["object"]["metadata"].take());
        assert_eq!([&before["name"], &after["name"]], ["before", "after"]);
        assert_eq!(end["annotations"]["k8s.io/initial-events-end"], "true");
    }
}
