//! Paged and streaming lists: only a whole snapshot is ever published.

use std::time::Duration;

use fleetwatch::{
    k8s_openapi::api::core::v1::{ConfigMap, Event as CoreEvent},
    prelude::*,
};
use fleetwatch_testenv::{Failure, Fault, Match, eventually};
use serde_json::json;

use super::rig::{Follower, Rig, assert_gaps, config_maps, pages, sorted, watches};

const ALL: [&str; 5] = ["add a=1", "add b=1", "add c=1", "add d=1", "add e=1"];

async fn fill(rig: &Rig<'_>) {
    futures::future::join_all(["a", "b", "c", "d", "e"].map(|name| rig.put(name, 1))).await;
}

fn streams() -> Match {
    Match::watch("configmaps").streaming_list(true)
}

fn assert_unreadable(follower: &Follower) {
    assert!(
        follower.informer.list().is_err(),
        "{:?}",
        follower.content()
    );
    assert_eq!(follower.status().objects, 0);
}

#[tokio::test]
async fn an_expired_continue_token_drops_the_pages_read_so_far() {
    let rig = Rig::new().await;
    fill(&rig).await;
    let _small_pages = rig.proxy.inject(
        pages().query_contains("limit"),
        Fault::set_param("limit", "2"),
    );
    let expired = rig
        .proxy
        .inject(pages().query_contains("continue"), Fault::status(410));
    let unpaged = rig.proxy.inject(
        pages().filter(|page| page.param("limit").is_none()),
        Fault::hang(),
    );
    let running = rig.start().await;
    let mut follower = rig.subscribe(&running);

    unpaged.wait_for_hits(1).await;
    assert_unreadable(&follower);
    assert_eq!(expired.hits(), 2);
    // It was on every first page.
    rig.remove("a").await;
    drop(unpaged);
    assert_eq!(sorted(follower.until("synced").await), ALL[1..]);
    rig.assert_recovered(&running).await;
}

#[tokio::test]
async fn only_the_token_ends_a_list_and_an_empty_token_is_none() {
    let rig = Rig::new().await;
    fill(&rig).await;
    let empty_page =
        json!({"kind": "ConfigMapList", "metadata": {"continue": "start"}, "items": []});
    let empty = rig
        .proxy
        .inject(pages().times(1), Fault::ok(empty_page.to_string()));
    let restart =
        Fault::rewrite_query(|query| query.replace("continue=start", "").replace("=500", "=2"));
    let _small_pages = rig.proxy.inject(pages(), restart);
    let _empty_token = rig.proxy.inject(
        pages(),
        Fault::rewrite(|page| {
            if page["metadata"]["continue"].is_null() {
                page["metadata"]["continue"] = "".into();
            }
            true
        }),
    );
    let running = rig.start().await;

    assert_eq!(sorted(rig.subscribe(&running).until("synced").await), ALL);
    assert_eq!((empty.hits(), rig.proxy.count(pages())), (1, 4));
    rig.assert_recovered(&running).await;
}

#[tokio::test]
async fn a_page_that_is_cut_short_is_not_published() {
    let rig = Rig::new().await;
    fill(&rig).await;
    let _cut = rig
        .proxy
        .inject(pages().times(1), Fault::cut_after_bytes(1000));
    let retry = rig.proxy.inject(pages().skip(1), Fault::hang());
    let running = rig.start().await;
    let mut follower = rig.subscribe(&running);

    retry.wait_for_hits(1).await;
    assert_unreadable(&follower);
    drop(retry);
    assert_eq!(sorted(follower.until("synced").await), ALL);
    rig.assert_recovered(&running).await;
}

#[tokio::test]
async fn a_streaming_list_that_fails_falls_back_and_is_not_synced_early() {
    let variant = async |fault: Fault, remembered: bool| {
        let rig = Rig::streaming().await;
        fill(&rig).await;
        let _fault = rig.proxy.inject(streams(), fault);
        let _emulated = rig
            .proxy
            .inject(streams(), Fault::emulate_streaming_lists());
        let fallback = rig.proxy.inject(pages(), Fault::hang());
        let manager = rig
            .manager()
            .0
            .tune(|tuning| tuning.request_timeout(Duration::from_secs(3)));
        let running = manager.start().await.unwrap();
        let mut follower = rig.subscribe(&running);

        fallback.wait_for_hits(1).await;
        assert_unreadable(&follower);
        drop(fallback);
        assert_eq!(sorted(follower.until("synced").await), ALL);
        if remembered {
            let asked = rig.proxy.count(streams());
            let other = Query::<Labels>::dynamic(&config_maps()).namespace("default");
            running
                .home()
                .informer(other)
                .unwrap()
                .synced()
                .await
                .unwrap();
            assert_eq!(rig.proxy.count(streams()), asked);
        }
        rig.assert_recovered(&running).await;
    };
    tokio::join!(
        variant(Fault::status(422), true),
        variant(
            Fault::watch_error(Failure::new(500).message("RequestWatchProgress is disabled")),
            true
        ),
        variant(Fault::rewrite(|event| event["type"] != "BOOKMARK"), true),
        variant(Fault::cut_after_events(2), false),
        variant(
            Fault::watch_error(Failure::resource_version_too_large()),
            false
        ),
        variant(Fault::ok("no watch event\n"), false),
    );
}

#[tokio::test]
async fn a_streaming_list_loads_follows_and_reloads_without_a_plain_list() {
    let rig = Rig::streaming().await;
    fill(&rig).await;
    let _emulated = rig
        .proxy
        .inject(streams(), Fault::emulate_streaming_lists());
    let running = rig.start().await;
    let mut follower = rig.subscribe(&running);
    assert_eq!(sorted(follower.until("synced").await), ALL);
    rig.put("a", 2).await;
    assert_eq!(rig.changes(&mut follower).await, ["update a=2"]);

    let gap = rig.proxy.miss_events(streams());
    rig.remove("b").await;
    drop(gap);
    assert_eq!(follower.next().await, "delete b=1");
    assert_eq!(
        [streams(), pages(), watches()].map(|requests| rig.proxy.count(requests)),
        [2, 0, 0]
    );

    // The end marker's version is the cursor.
    assert_eq!(rig.proxy.cut_watches(streams()), 1);
    rig.put("c", 2).await;
    assert_eq!(rig.changes(&mut follower).await, ["update c=2"]);
    assert_eq!(follower.status().lists, 2);
    rig.assert_recovered(&running).await;
}

#[tokio::test]
async fn events_load_through_the_servers_own_streaming_list() {
    let rig = Rig::streaming().await;
    let record = async |name: &str| {
        let event =
            json!({"metadata": {"name": name}, "involvedObject": {"namespace": rig.namespace}});
        rig.plane
            .create(
                &format!("/api/v1/namespaces/{}/events", rig.namespace),
                event,
            )
            .await;
    };
    record("first").await;
    let running = rig.start().await;
    let events = running
        .home()
        .informer(Query::<CoreEvent>::all().namespace(&rig.namespace))
        .unwrap();
    events.synced().await.unwrap();
    assert_eq!(events.list().unwrap().len(), 1);

    record("second").await;
    eventually("the second Event", async || {
        events.list().unwrap().len() == 2
    })
    .await;
    let requests = rig.proxy.requests_matching(Match::any().resource("events"));
    // 1.30 refuses the stream, so a list and a watch follow.
    let expected = if crate::support::is_oldest(rig.plane).await {
        3
    } else {
        1
    };
    assert!(
        requests.len() == expected && requests[0].is_streaming_list(),
        "{requests:?}"
    );
    rig.assert_recovered(&running).await;
}

#[tokio::test]
async fn a_page_that_is_turned_away_is_asked_for_again_and_the_earlier_ones_are_kept() {
    let variant = async |failure: Failure| {
        let rig = Rig::new().await;
        fill(&rig).await;
        let later_pages = pages().query_contains("continue");
        let _refusal = rig
            .proxy
            .inject(later_pages.skip(1).times(2), Fault::status(failure));
        let _small_pages = rig.proxy.inject(pages(), Fault::set_param("limit", "2"));
        let running = rig.start().await;

        assert_eq!(sorted(rig.subscribe(&running).until("synced").await), ALL);
        assert_eq!(
            rig.proxy
                .count(pages().filter(|page| page.param("continue").is_none())),
            1
        );
        assert_eq!(rig.proxy.count(pages()), 5);
    };
    tokio::join!(
        variant(Failure::new(429).retry_after(1)),
        variant(429.into()),
        variant(503.into())
    );
}

#[tokio::test]
async fn a_live_list_waits_out_retry_after_within_its_deadline() {
    let rig = Rig::new().await;
    fill(&rig).await;
    let running = rig.start().await;
    let cx = running.context("reader");
    let list = || {
        cx.list::<ConfigMap>()
            .namespace(&rig.namespace)
            .live_untracked()
    };

    let _brief = rig.proxy.inject(
        pages().times(1),
        Fault::status(Failure::new(429).retry_after(1)),
    );
    assert_eq!(list().await.unwrap().len(), 5);
    assert_gaps(&rig.proxy.requests_matching(pages()), |_| {
        Duration::from_secs(1)
    });
    let _long = rig
        .proxy
        .inject(pages(), Fault::status(Failure::new(429).retry_after(200)));
    assert_eq!(list().await.unwrap_err().code(), Some(429));
}

#[tokio::test]
async fn a_streaming_list_may_come_compressed_and_a_plain_watch_then_follows_it() {
    let rig = Rig::streaming().await;
    fill(&rig).await;
    let _emulated = rig
        .proxy
        .inject(streams(), Fault::emulate_streaming_lists());
    let compressed = rig.proxy.inject(Match::watch("configmaps"), Fault::gzip());
    // Nothing is compressed for a loopback address, but a name is not looked into.
    let mut config = rig.proxy.config();
    config.cluster_url = rig
        .proxy
        .url()
        .replace("127.0.0.1", "localhost")
        .parse()
        .unwrap();
    let running = rig.manager().0.config(config).start().await.unwrap();
    let mut follower = rig.subscribe(&running);

    assert_eq!(sorted(follower.until("synced").await), ALL);
    rig.put("a", 2).await;
    assert_eq!(rig.changes(&mut follower).await, ["update a=2"]);
    rig.proxy.wait_for_watches(streams(), 0).await;
    assert_eq!(
        [streams(), pages(), watches()].map(|requests| rig.proxy.count(requests)),
        [1, 0, 1]
    );
    assert_eq!(compressed.hits(), 1);
}
