//! Servers that lag, fall silent, restart or turn requests away.

use std::time::Duration;

use fleetwatch::{k8s_openapi::api::core::v1::ConfigMap, prelude::*};
use fleetwatch_testenv::{Failure, Fault, FaultProxy, Match, eventually};
use futures::future::join_all;
use serde_json::{Value, json};

use super::rig::{Rig, assert_gaps, child, config_maps, copy, crd, pages, watches, widgets};
use crate::in_memory::{own_plane, shared_plane};

#[tokio::test]
async fn a_lagging_replica_takes_no_object_back() {
    let rig = Rig::new().await;
    let long_ago = rig.put("a", 1).await["metadata"]["resourceVersion"]
        .as_str()
        .unwrap()
        .to_owned();
    // A real replica answers from the past only when the request names a version.
    let lag = rig
        .proxy
        .lag(pages().query_contains("resourceVersion"))
        .await;
    rig.put("b", 1).await;
    rig.put("a", 2).await;
    rig.remove("b").await;
    rig.put("a", 3).await;
    let running = rig.start().await;
    let mut follower = rig.follow(&running).await;
    assert_eq!(follower.content(), ["a=3"]);

    let replay = rig.proxy.inject(
        watches().times(1),
        Fault::set_param("resourceVersion", &long_ago),
    );
    rig.proxy.cut_watches(watches());
    assert_eq!(rig.changes(&mut follower).await, [""; 0]);

    rig.proxy.expire_watches(watches());
    eventually("a relist", async || follower.status().lists == 2).await;
    assert_eq!(rig.changes(&mut follower).await, [""; 0]);
    assert_eq!((replay.hits(), lag.hits()), (1, 0));
    rig.assert_recovered(&running).await;
}

#[tokio::test]
async fn a_version_that_is_too_large_is_not_asked_for_again() {
    let variant = async |fault: Fault| {
        let rig = Rig::new().await;
        let running = rig.start().await;
        let mut follower = rig.follow(&running).await;
        let cursor = rig
            .proxy
            .wait_for_request(watches())
            .await
            .param("resourceVersion")
            .map(String::from);
        let from_cursor =
            watches().filter(move |watch| watch.param("resourceVersion") == cursor.as_deref());
        let refusal = rig.proxy.inject(from_cursor, fault);
        let held = rig.proxy.hold_watches(watches());
        rig.put("a", 1).await;
        rig.proxy.cut_watches(watches());
        drop(held);

        assert_eq!(follower.next().await, "add a=1");
        assert_eq!(refusal.hits(), 1);
        rig.assert_recovered(&running).await;
    };
    let too_large = Failure::resource_version_too_large;
    tokio::join!(
        variant(Fault::status(too_large())),
        variant(Fault::watch_error(too_large()))
    );
}

#[tokio::test]
async fn every_watch_and_call_in_a_blackhole_ends_by_its_deadline() {
    let plane = shared_plane().await;
    let variant = async |proxy: FaultProxy, watch_timeout: Duration| {
        let rig = Rig::behind(plane, proxy).await;
        let manager = rig.manager().0.tune(|tuning| {
            let tuning = tuning
                .request_timeout(Duration::from_secs(3))
                .watch_timeout(watch_timeout);
            tuning.ping_interval(Duration::from_secs(1))
        });
        let running = manager.start().await.unwrap();
        let mut follower = rig.subscribe(&running);
        follower.until("synced").await;
        rig.proxy.wait_for_request(watches()).await;

        let outage = rig.proxy.blackhole();
        rig.put("a", 1).await;
        let cx = running.context("caller");
        let (get, list, create, _) = tokio::join!(
            cx.get::<ConfigMap>("a").live_untracked(),
            cx.list::<ConfigMap>()
                .namespace(&rig.namespace)
                .live_untracked(),
            cx.create_dynamic(&config_maps(), &child("a", 2))
                .untracked(),
            follower.wait_for_error(Cause::Unreachable),
        );
        let errors = [get.unwrap_err(), list.unwrap_err(), create.unwrap_err()];
        assert_eq!(errors.map(|error| error.cause()), [Cause::Unreachable; 3]);
        assert_eq!(follower.content(), [""; 0]);
        assert!(follower.status().stale_for.is_some());

        // The old connections stay dead.
        let _dead = rig.proxy.blackhole_open_connections();
        drop(outage);
        assert_eq!(follower.next().await, "add a=1");
        rig.assert_recovered(&running).await;
    };
    tokio::join!(
        // Only a ping can end this watch in time, and only its deadline the other.
        variant(FaultProxy::start(plane).unwrap(), Duration::from_secs(600)),
        variant(
            FaultProxy::builder().http1_only().start(plane).unwrap(),
            Duration::from_secs(1)
        ),
    );
}

#[tokio::test]
async fn a_restart_under_many_informers_deletes_nothing_and_declares_no_kind_absent() {
    let plane = own_plane().await.unwrap();
    plane.install_crds([crd("faults.test", &["v1"])]).await;
    let rig = Rig::on(&plane).await;
    tokio::join!(rig.put("a", 1), rig.put_widget("w", json!({})));
    let reader = Controller::per_cluster("reader", async |cx: Context| {
        cx.list_dynamic::<Value>(&widgets())
            .namespace(cx.own_namespace())
            .await
            .map(drop)
    });
    let (running, runs) = rig.run(reader).await;
    let mut follower = rig.follow(&running).await;
    let query = |number| {
        Query::<ConfigMap>::all()
            .namespace("default")
            .matching(format!("n={number}"))
    };
    let informers: Vec<_> = (0..40)
        .map(|number| running.home().informer(query(number).dedicated()).unwrap())
        .collect();
    rig.proxy
        .wait_for_watches(Match::any(), informers.len() + 2)
        .await;
    rig.assert_recovered(&running).await;

    plane.restart_api_server().await.unwrap();
    rig.put("a", 2).await;
    rig.proxy
        .wait_for_watches(Match::any(), informers.len() + 2)
        .await;
    assert_eq!(rig.changes(&mut follower).await, ["update a=2"]);
    rig.assert_recovered(&running).await;
    assert_eq!(runs.all().len(), 1, "{:#?}", runs.all());
}

#[tokio::test]
async fn no_retry_comes_before_retry_after() {
    let variant = async |requests: Match, code: u16| {
        let rig = Rig::with_widgets().await;
        rig.put_parent("a", 1).await;
        let failure = Failure::new(code)
            .retry_after(1)
            .plain_text("Too many requests, please try again later.");
        let _refusals = rig
            .proxy
            .inject(requests.clone().times(2), Fault::status(failure));
        let reconcile = async |parent, cx: Context| {
            cx.list_dynamic::<Value>(&widgets())
                .namespace(cx.own_namespace())
                .await?;
            copy(parent, cx).await
        };
        let (running, runs) = rig
            .run(Controller::per_object_in("copy", rig.parents(), reconcile))
            .await;

        rig.wait_for_value("a-copy", "1").await;
        rig.proxy.wait_for_request(requests.clone().skip(2)).await;
        assert_gaps(&rig.proxy.requests_matching(requests)[..3], |_| {
            Duration::from_secs(1)
        });
        rig.assert_recovered(&running).await;
        assert!(
            runs.all().iter().all(|run| run.error.is_none()),
            "{:#?}",
            runs.all()
        );
    };
    let discovery = Match::any().resource("").path_prefix("/apis/faults.test");
    let requests = [pages(), watches(), Match::apply("configmaps"), discovery];
    join_all(
        requests
            .iter()
            .flat_map(|requests| [429, 503].map(|code| variant(requests.clone(), code))),
    )
    .await;
}

#[tokio::test]
async fn a_retry_after_beyond_the_calls_deadline_delays_the_keys_retry() {
    let rig = Rig::new().await;
    rig.put_parent("a", 1).await;
    let applies = Match::apply("configmaps");
    let _refusal = rig.proxy.inject(
        applies.clone().times(1),
        Fault::status(Failure::new(429).retry_after(3)),
    );
    let manager = rig
        .manager()
        .0
        .tune(|tuning| tuning.request_timeout(Duration::from_secs(3)));
    let running = manager
        .add(Controller::per_object_in("copy", rig.parents(), copy))
        .start()
        .await
        .unwrap();

    rig.wait_for_value("a-copy", "1").await;
    assert_gaps(&rig.proxy.requests_matching(applies)[..2], |_| {
        Duration::from_secs(3)
    });
    rig.assert_recovered(&running).await;
}
