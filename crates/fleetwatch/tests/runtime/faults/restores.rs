//! A cache that is wrong does not call itself healthy for long: etcd is restored, or a watch falls silent.

use fleetwatch::{Running, k8s_openapi::api::core::v1::ConfigMap, prelude::*};
use fleetwatch_testenv::{ControlPlane, Fault, Match, Verb, eventually};
use futures::future::join_all;
use serde_json::json;

use super::rig::{Follower, Rig, checks, child, config_maps, pages, watches};
use crate::{in_memory::own_plane, support::config_map};

/// More objects than an informer at rest compares one by one.
const MANY: usize = 70;

/// Uses up more revisions than an API server's start does.
async fn raise_revision(plane: &ControlPlane) {
    let filler = || {
        config_map(
            "default",
            "filler",
            json!({}),
            json!({"a": fastrand::u64(..).to_string()}),
        )
    };
    for _ in 0..100 {
        plane.apply(filler()).await;
    }
}

async fn fill(rig: &Rig<'_>, count: usize) {
    join_all(
        (0..count).map(|number| async move { rig.put(&format!("kept-{number:02}"), "old").await }),
    )
    .await;
}

/// What [`fill`] stored.
fn filled(count: usize) -> Vec<String> {
    (0..count)
        .map(|number| format!("kept-{number:02}=old"))
        .collect()
}

async fn follow(rig: &Rig<'_>, running: Running) -> (Running, Follower) {
    let mut follower = rig.subscribe(&running);
    follower.until("synced").await;
    rig.proxy
        .wait_for_watches(Match::watch("configmaps"), 1)
        .await;
    (running, follower)
}

#[tokio::test]
async fn a_restore_is_noticed_on_reconnecting_whether_or_not_it_has_passed_the_cursor() {
    let plane = own_plane().await.unwrap();
    // The first three reconnect while the revision is below their cursors, and the rest once it has passed.
    // The large one loses nothing to the restore, so only the write that it skips can tell.
    let rigs = join_all([(); 6].map(|()| async { Rig::on(&plane).await.allowing_streams() })).await;
    let [direct, early, refused, late, emptied, large] = &rigs[..] else {
        unreachable!()
    };
    tokio::join!(
        join_all(rigs[..5].iter().map(|rig| fill(rig, 1))),
        fill(large, MANY)
    );
    let snapshot = plane.snapshot().await.unwrap();
    raise_revision(&plane).await;
    for rig in [direct, early, refused, late] {
        tokio::join!(rig.put("kept-00", "new"), rig.put("lost", "new"));
    }
    emptied.remove("kept-00").await;
    let mut followers = join_all(
        rigs.iter()
            .map(async |rig| follow(rig, rig.start().await).await),
    )
    .await;
    let cursor = plane.revision().await.unwrap();

    // A write whose event never arrives, at a version that is about to vanish.
    let held = early.proxy.hold_watches(Match::watch("configmaps"));
    let writer = followers[1].0.context("writer");
    writer
        .apply_dynamic(&config_maps(), &child("written", 1))
        .await
        .unwrap();
    // A server that has just started answers 403 until it has loaded its roles.
    let starting = refused.proxy.inject(checks().times(2), Fault::status(403));
    let mut outages: Vec<_> = rigs[1..]
        .iter()
        .map(|rig| rig.proxy.refuse_connections())
        .collect();
    plane.restore(&snapshot).await.unwrap();
    large.put("skipped", "new").await;
    drop((held, outages.drain(..2)));
    assert!(writer.get::<ConfigMap>("written").await.unwrap().is_none());
    for (_, follower) in &followers[..3] {
        follower.wait_for_content(&filled(1)).await;
    }
    assert_eq!(starting.hits(), 2);
    assert!(plane.revision().await.unwrap() < cursor);

    while plane.revision().await.unwrap() <= cursor + 2 {
        raise_revision(&plane).await;
    }
    drop(outages);
    followers[3].1.wait_for_content(&filled(1)).await;
    followers[4].1.wait_for_content(&filled(1)).await;
    followers[5]
        .1
        .wait_for_content(&[filled(MANY), vec!["skipped=new".into()]].concat())
        .await;
    for (rig, (running, follower)) in rigs.iter().zip(&mut followers) {
        rig.put("after", 1).await;
        follower.until("add after=1").await;
        rig.assert_recovered(running).await;
    }
}

#[tokio::test]
async fn a_restore_under_a_running_api_server_is_reported_until_that_server_restarts() {
    let plane = own_plane().await.unwrap();
    let rigs = join_all([(); 2].map(|()| async { Rig::on(&plane).await.allowing_streams() })).await;
    let sizes = [1, MANY];
    join_all(rigs.iter().zip(sizes).map(|(rig, size)| fill(rig, size))).await;
    let snapshot = plane.snapshot().await.unwrap();
    raise_revision(&plane).await;
    let mut followers = join_all(
        rigs.iter()
            .map(async |rig| follow(rig, rig.start_watchful().await).await),
    )
    .await;
    for (rig, (_, follower)) in rigs.iter().zip(&mut followers) {
        rig.put("lost", "new").await;
        follower.until("add lost=new").await;
    }

    plane.restore_etcd_only(&snapshot).await.unwrap();
    for (_, follower) in &followers {
        let advice = async || {
            follower
                .status()
                .error
                .filter(|error| error.to_string().contains("restart"))
        };
        eventually("the advice to restart the API server", advice).await;
        assert!(follower.status().stale_for.is_some());
    }

    plane.restart_api_server().await.unwrap();
    for ((_, follower), size) in followers.iter().zip(sizes) {
        follower.wait_for_content(&filled(size)).await;
    }
}

#[tokio::test]
async fn a_silent_watch_is_replaced_without_a_relist() {
    let rig = Rig::new().await;
    let _unchecked = rig.proxy.inject(checks(), Fault::status(403));
    let _silent = rig.proxy.hold_watches(watches().times(1));
    let (_running, mut follower) = follow(&rig, rig.start_watchful().await).await;
    rig.put("a", 1).await;
    assert_eq!(follower.next().await, "add a=1");
    assert_eq!(rig.proxy.count(pages()), 1);
}

#[tokio::test]
async fn a_change_that_no_watch_delivers_is_found() {
    let variant = async |size: usize, dedicated: bool| {
        let rig = Rig::new().await;
        fill(&rig, size).await;
        rig.put("newest", 1).await;
        let running = rig.start_watchful().await;
        let query = Query::<ConfigMap>::all().namespace(&rig.namespace);
        let query = if dedicated {
            query.matching("!other").dedicated()
        } else {
            query
        };
        let informer = running.home().informer(query).unwrap();
        informer.synced().await.unwrap();

        let _lossy = rig.proxy.inject(watches(), Fault::rewrite(|_| false));
        let _no_get = rig
            .proxy
            .inject(Match::get("configmaps"), Fault::status(403));
        rig.remove("newest").await;
        eventually("the deletion", async || {
            informer.list().unwrap().len() == size
        })
        .await;
    };
    tokio::join!(variant(1, false), variant(MANY, false), variant(1, true));
}

#[tokio::test]
async fn checks_of_a_right_cache_are_small_and_disturb_nothing() {
    let variant = async |size: usize| {
        let rig = Rig::new().await;
        fill(&rig, size).await;
        let (_running, mut follower) = follow(&rig, rig.start_watchful().await).await;
        // Changes race with the checks.
        let mut value = 0;
        while rig.proxy.count(checks().verb(Verb::List)) < 3 {
            value += 1;
            assert!(value < 10_000, "the cache is not checked");
            rig.put("busy", value).await;
            rig.remove("busy").await;
            follower.until(&format!("delete busy={value}")).await;
            assert!(
                follower.status().stale_for.is_none(),
                "{:?}",
                follower.status()
            );
        }
        assert_eq!(follower.status().lists, 1);
        rig.proxy.requests_matching(checks().verb(Verb::List))
    };
    let (small, large) = tokio::join!(variant(3), variant(MANY));
    assert!(
        small
            .iter()
            .all(|list| list.accept().contains("PartialObjectMetadataList")),
        "{small:?}"
    );
    assert!(
        large
            .iter()
            .all(|list| list.query().contains("metadata.name=")),
        "{large:?}"
    );
}

#[tokio::test]
async fn a_cache_that_cannot_be_checked_says_so_and_goes_on_following() {
    let rig = Rig::new().await;
    let often =
        |tuning: fleetwatch::Tuning| tuning.check_interval(std::time::Duration::from_secs(1));
    let (running, follower) =
        follow(&rig, rig.manager().0.tune(often).start().await.unwrap()).await;
    let refused = rig.proxy.inject(checks(), Fault::status(403));
    let problem = || running.home().informers().pop().unwrap().error;
    let error = eventually("the status to say so", async || problem()).await;
    assert!(error.to_string().contains("cannot be checked"), "{error}");
    fill(&rig, 1).await;
    eventually("the new object", async || follower.content() == filled(1)).await;
    drop(refused);
    follower.wait_for_content(&filled(1)).await;
}
