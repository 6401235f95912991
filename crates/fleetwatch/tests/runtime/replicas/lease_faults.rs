//! A leader whose Lease is out of reach, or is changed behind its back.

use std::time::Duration;

use fleetwatch::{Handle, Replicas, prelude::*};
use fleetwatch_testenv::{Fault, Match, eventually, wait_until_at_rest};
use serde_json::json;
use tokio::sync::watch;

use super::{
    BRISK_LEASE, brisk, copied, copier, leads, lease, lease_path, leases_path, patient, renewals,
};
use crate::fixture::{Fixture, Started, Valued, child, config_maps};
use tokio::time::Instant;

/// A copier, and the number of terms that it has begun.
async fn start(fixture: &Fixture, replicas: Replicas) -> (Started, watch::Receiver<u32>) {
    let (terms, counted) = watch::channel(0);
    let count = move |_: Handle| {
        terms.send_modify(|terms| *terms += 1);
        std::future::ready(Ok::<_, Error>(()))
    };
    let arrange = |manager: Manager| {
        manager
            .replicas(replicas)
            .add(copier(fixture))
            .leader_task("count", count)
    };
    (fixture.start_with(arrange).await, counted)
}

#[tokio::test]
async fn a_leader_knows_its_own_record_after_a_lost_reply() {
    let fixture = Fixture::new().await;
    let (leader, terms) = start(&fixture, patient(Replicas::leader_elect())).await;
    let _blind = fixture.proxy.hold_watches(Match::watch("leases"));
    fixture
        .proxy
        .inject(Match::update("leases").times(2), Fault::drop_reply())
        .wait_for_hits(2)
        .await;
    renewals(&fixture, 3).await;
    assert!(leader.is_leader());
    assert_eq!(
        (*terms.borrow(), &lease(&fixture).await["leaseTransitions"]),
        (1, &json!(0))
    );
}

#[tokio::test]
async fn a_throttled_leader_stops_writing_and_does_all_again_in_its_next_term() {
    let fixture = Fixture::new().await;
    fixture.put_parent("a", "1").await;
    let (leader, _) = start(&fixture, brisk(Replicas::leader_elect())).await;
    copied(&fixture, "a", "1").await;
    let from_first_term = leader.context("task");

    let throttle = fixture
        .proxy
        .inject(Match::any().resource("leases"), Fault::status(429));
    leads(&leader, false).await;
    eventually("no keys", async || leader.controllers().await[0].keys == 0).await;
    fixture.put_parent("a", "2").await;
    fixture.put_parent("b", "2").await;
    wait_until_at_rest(&leader).await;
    assert_eq!(fixture.existing().await, ["a", "a-copy", "b"]);
    assert_eq!(fixture.get("a-copy").await["data"]["value"], "1");

    drop(throttle);
    copied(&fixture, "a", "2").await;
    copied(&fixture, "b", "2").await;
    let refused = from_first_term
        .create_dynamic(&config_maps(), &child("late", "1"))
        .await
        .unwrap_err();
    assert_eq!(refused.cause(), Cause::NotOwner, "{refused}");
    let parent = from_first_term.get::<Valued>("a").await.unwrap().unwrap();
    from_first_term.publish(&parent, Event::normal("Late", "from a term that is over"));
    leader.running.shutdown().await.unwrap();
    assert_eq!(fixture.proxy.count(Match::write("events")), 0);
}

#[tokio::test]
async fn the_times_in_a_lease_neither_hasten_nor_delay_a_takeover() {
    let take_over = async |renewed: &str| {
        let (fixture, seconds) = (Fixture::new().await, BRISK_LEASE.as_secs());
        let spec = json!({"holderIdentity": "skewed", "leaseDurationSeconds": seconds, "renewTime": renewed});
        fixture
            .plane
            .create(
                &leases_path(&fixture),
                json!({"metadata": {"name": "test"}, "spec": spec}),
            )
            .await;
        let began = Instant::now().into_std();
        // Its own duration is hours, so it must be going by the record's.
        let (candidate, _) = start(&fixture, patient(Replicas::leader_elect())).await;
        leads(&candidate, true).await;
        assert!(
            fixture.proxy.requests_matching(Match::update("leases"))[0].received_at()
                >= began + BRISK_LEASE
        );
    };
    tokio::join!(
        take_over("2001-01-01T00:00:00.000000Z"),
        take_over("2999-01-01T00:00:00.000000Z")
    );
}

#[tokio::test]
async fn an_overwritten_leader_stops_even_without_its_watch_and_never_clears_its_successor() {
    let fixture = Fixture::new().await;
    let (leader, _) = start(&fixture, patient(Replicas::leader_elect())).await;
    leads(&leader, true).await;
    let _blind = fixture.proxy.hold_watches(Match::watch("leases"));
    fixture
        .plane
        .patch(
            &lease_path(&fixture),
            json!({"spec": {"holderIdentity": "successor"}}),
        )
        .await;
    leads(&leader, false).await;
    leader.running.shutdown().await.unwrap();
    assert_eq!(lease(&fixture).await["holderIdentity"], "successor");
}

#[tokio::test]
async fn a_leader_that_has_not_noticed_its_successor_does_not_clear_it_either() {
    let fixture = Fixture::new().await;
    let seldom = patient(Replicas::leader_elect()).retry_period(Duration::from_secs(600));
    let (leader, _) = start(&fixture, seldom).await;
    let _blind = fixture.proxy.hold_watches(Match::watch("leases"));
    fixture
        .plane
        .patch(
            &lease_path(&fixture),
            json!({"spec": {"holderIdentity": "successor"}}),
        )
        .await;
    assert!(leader.is_leader());
    leader.running.shutdown().await.unwrap();
    assert_eq!(lease(&fixture).await["holderIdentity"], "successor");
}

#[tokio::test]
async fn a_deleted_lease_ends_the_term() {
    let fixture = Fixture::new().await;
    let (leader, terms) = start(&fixture, patient(Replicas::leader_elect())).await;
    eventually("the first term", async || *terms.borrow() == 1).await;
    let blind = fixture.proxy.hold_watches(Match::watch("leases"));
    let no_return = fixture
        .proxy
        .inject(Match::create("leases"), Fault::status(503));
    fixture.plane.delete(&lease_path(&fixture)).await;
    leads(&leader, false).await;
    assert_eq!(
        fixture.plane.get_opt(&lease_path(&fixture)).await,
        None,
        "a renewal brought it back"
    );
    drop((blind, no_return));
    eventually("the second term", async || *terms.borrow() == 2).await;
}

#[tokio::test]
async fn a_leader_starts_although_each_renewal_takes_longer_than_the_retry_period() {
    let fixture = Fixture::new().await;
    fixture.put_parent("a", "1").await;
    let _slow = fixture.proxy.inject(
        Match::write("leases"),
        Fault::delay(Duration::from_millis(400)),
    );
    let starting = start(&fixture, patient(Replicas::leader_elect()));
    let (leader, _) = tokio::time::timeout(Duration::from_secs(60), starting)
        .await
        .unwrap();
    assert!(leader.is_leader());
    copied(&fixture, "a", "1").await;
}
