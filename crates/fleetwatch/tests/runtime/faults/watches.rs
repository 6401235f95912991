//! Watches that break, expire, end at once, or have a subscriber that does not keep up.

use std::time::Duration;

use fleetwatch::{k8s_openapi::api::core::v1::ConfigMap, prelude::*};
use fleetwatch_testenv::{Failure, Fault, Match};

use super::rig::{Rig, assert_gaps, child, config_maps, copy, pages, sorted, watches};

#[tokio::test]
async fn a_cut_watch_resumes_with_every_event_once_and_no_relist() {
    let rig = Rig::new().await;
    let running = rig.start().await;
    let mut follower = rig.follow(&running).await;
    let cuts: [(&str, &dyn Fn() -> usize); 4] = [
        ("between", &|| rig.proxy.cut_watches(watches())),
        ("inside", &|| rig.proxy.cut_watches_inside_event(watches())),
        ("clean", &|| rig.proxy.end_watches(watches())),
        ("error", &|| rig.proxy.fail_watches(watches(), 500)),
    ];
    for (name, cut) in cuts {
        // A replay of these would show, since adds and deletes never fold.
        rig.put("before", 1).await;
        rig.remove("before").await;
        assert_eq!(
            rig.changes(&mut follower).await,
            ["add before=1", "delete before=1"]
        );
        let held = rig.proxy.hold_watches(watches());
        rig.put(name, 1).await;
        rig.remove(name).await;
        assert_eq!(cut(), 1);
        drop(held);
        assert_eq!(
            rig.changes(&mut follower).await,
            [format!("add {name}=1"), format!("delete {name}=1")]
        );
    }
    assert_eq!(
        (rig.proxy.count(watches()), rig.proxy.count(pages())),
        (5, 1)
    );
    rig.assert_recovered(&running).await;
}

#[tokio::test]
async fn an_expired_cursor_gives_one_delete_per_vanished_object_and_never_a_partial_cache() {
    let gone = || Failure::new(410).reason("Gone");
    for expiry in [
        Fault::watch_error(410),
        Fault::watch_error(gone()),
        Fault::status(410),
        Fault::status(gone()),
    ] {
        let rig = Rig::new().await;
        for name in ["a", "b", "c", "d"] {
            rig.put(name, 1).await;
        }
        let running = rig.start().await;
        let mut follower = rig.follow(&running).await;
        let held = rig.proxy.hold_watches(watches().times(1));
        tokio::join!(
            rig.remove("a"),
            rig.put("b", 2),
            rig.remove("d"),
            rig.put("e", 1)
        );

        let _expiry = rig.proxy.inject(watches().times(1), expiry);
        let _small_pages = rig.proxy.inject(pages(), Fault::set_param("limit", "2"));
        let last_page = rig
            .proxy
            .inject(pages().query_contains("continue"), Fault::hang());
        rig.proxy.cut_watches(watches());
        last_page.wait_for_hits(1).await;
        assert_eq!(follower.content(), ["a=1", "b=1", "c=1", "d=1"]);
        assert!(follower.status().stale_for.is_some());

        drop((held, last_page));
        let first = follower.next().await;
        let changes = [vec![first], rig.changes(&mut follower).await].concat();
        assert_eq!(
            sorted(changes),
            ["add e=1", "delete a=1", "delete d=1", "update b=2"]
        );
        rig.assert_recovered(&running).await;
    }
}

#[tokio::test]
async fn a_name_reused_during_a_gap_leaves_before_it_arrives() {
    let rig = Rig::new().await;
    rig.put_parent("a", "same").await;
    let (running, _) = rig
        .run(Controller::per_object_in("copy", rig.parents(), copy))
        .await;
    rig.wait_for_value("a-copy", "same").await;
    rig.assert_recovered(&running).await;
    let mut follower = rig.follow(&running).await;

    let gap = rig.proxy.miss_events(watches());
    rig.remove("a").await;
    let successor = rig.put_parent("a", "same").await;
    drop(gap);
    assert_eq!(
        [follower.next().await, follower.next().await],
        ["delete a=same", "add a=same"]
    );
    rig.assert_recovered(&running).await;
    let copy = rig.plane.get(&rig.path("a-copy")).await;
    assert_eq!(
        copy["metadata"]["ownerReferences"][0]["uid"],
        successor["metadata"]["uid"]
    );
}

#[tokio::test]
async fn reconnects_back_off_while_each_watch_ends_at_once() {
    let variant = async |fault: Fault| {
        let rig = Rig::new().await;
        let broken = rig.proxy.inject(watches().times(4), fault);
        let running = rig.start().await;
        let mut follower = rig.subscribe(&running);
        follower.until("synced").await;
        follower.wait_for_error(Cause::Unavailable).await;
        broken.wait_for_hits(4).await;
        rig.put("a", 1).await;
        assert_eq!(rig.changes(&mut follower).await, ["add a=1"]);
        let attempts = rig.proxy.requests_matching(watches());
        assert_gaps(&attempts[..5], |failures| {
            Duration::from_millis(100 << failures)
        });
        assert!(follower.status().error.is_none());
        rig.assert_recovered(&running).await;
    };
    tokio::join!(
        variant(Fault::empty_watch()),
        variant(Fault::watch_error(500))
    );
}

#[tokio::test]
async fn a_blocked_subscriber_delays_no_other_and_its_backlog_folds() {
    let rig = Rig::new().await;
    rig.put("a", 0).await;
    let stuck = Controller::per_cluster("stuck", async |cx: Context| {
        cx.list::<ConfigMap>().namespace(cx.own_namespace()).await?;
        std::future::pending::<Result<()>>().await
    });
    let (running, _) = rig.run(stuck).await;
    let (mut blocked, mut reading) = (rig.follow(&running).await, rig.follow(&running).await);

    for value in 1..=60 {
        rig.put("a", value).await;
        assert_eq!(reading.next().await, format!("update a={value}"));
    }
    assert_eq!(rig.changes(&mut blocked).await, ["update a=60"]);
    let stuck = &running.controllers().await[0];
    assert_eq!((stuck.running, stuck.queued), (1, 0));
    assert_eq!(
        (rig.proxy.count(watches()), running.find_stale_cache().await),
        (1, None)
    );
}

#[tokio::test]
async fn a_lagging_read_gets_its_relist_while_no_watch_opens() {
    let variant = async |rig: Rig<'static>, fault: Fault| {
        let any_watch = Match::watch("configmaps");
        let manager = rig.manager().0.tune(|tuning| {
            tuning
                .own_write_timeout(Duration::from_millis(200))
                .request_timeout(Duration::from_secs(3600))
        });
        let running = manager.start().await.unwrap();
        let mut follower = rig.subscribe(&running);
        follower.until("synced").await;
        rig.put("seen", 1).await;
        follower.until("add seen=1").await;
        let broken = rig.proxy.inject(&any_watch, fault);
        rig.proxy.cut_watches(&any_watch);
        broken.wait_for_hits(1).await;

        let cx = running.context("writer");
        cx.apply_dynamic(&config_maps(), &child("a", 1))
            .await
            .unwrap();
        assert_eq!(
            cx.get::<ConfigMap>("a").await.unwrap_err().cause(),
            Cause::Lagging
        );
        assert_eq!(follower.next().await, "add a=1");
    };
    let streaming = Rig::streaming().await;
    // The first list is streamed, so the informer will try to stream the next one too.
    let first = Match::watch("configmaps").times(1);
    let _emulated = streaming
        .proxy
        .inject(first, Fault::emulate_streaming_lists());
    tokio::join!(
        variant(Rig::new().await, Fault::status(403)),
        variant(Rig::new().await, Fault::hang()),
        variant(streaming, Fault::status(403)),
    );
}
