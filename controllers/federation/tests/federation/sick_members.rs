//! Members that are slow or broken, beside healthy ones.

use std::time::Duration;

use fleetwatch::Cause;
use fleetwatch_testenv::{Fault, Match, Verb, eventually};

use crate::world::{Member, World, eager, gauge_is, message_in, quiet};

#[tokio::test]
async fn three_members_list_their_pods_at_once_and_all_watch_together() {
    let world = World::new().await;
    let mut members = Vec::new();
    for _ in 0..10 {
        members.push(world.joined_member().await);
    }
    let delay = Duration::from_millis(500);
    let slow = |member: &Member| {
        member
            .proxy
            .inject(Match::list("pods"), Fault::delay(delay))
    };
    let _slow: Vec<_> = members.iter().map(slow).collect();
    let _running = world.start(quiet()).await;
    for member in &members {
        member.proxy.wait_for_completion(Match::list("pods")).await;
        member
            .proxy
            .wait_for_watches(Match::watch("pods").streaming_list(false), 1)
            .await;
    }

    // A list is in flight for at least its delay, so four cannot arrive within one.
    let lists = members
        .iter()
        .flat_map(|member| member.proxy.requests_matching(Match::list("pods")));
    let mut arrivals: Vec<_> = lists.map(|list| list.received_at()).collect();
    arrivals.sort();
    assert_eq!(arrivals.len(), 10);
    assert!(
        arrivals.windows(4).all(|four| four[3] - four[0] >= delay),
        "{arrivals:#?}"
    );
    assert!(
        members
            .iter()
            .all(|member| member.proxy.open_watches(Match::watch("pods")) == 1)
    );
}

#[tokio::test]
async fn each_sick_member_reports_its_own_cause_and_recovers_alone() {
    let world = World::new().await;
    let (healthy, refusing, forbidding, secretless) = tokio::join!(
        world.joined_member(),
        world.joined_member(),
        world.joined_member(),
        world.joined_member()
    );
    let all = [&healthy, &refusing, &forbidding, &secretless];
    world.federate("ConfigMap").await;
    for member in all {
        member.managed("ConfigMap", "cm-1").await;
    }
    let outage = refusing.proxy.refuse_connections();
    let forbidden = forbidding.proxy.inject(
        Match::any().verbs([Verb::List, Verb::Watch]),
        Fault::status(403),
    );
    world.host.delete(&world.secret_path(&secretless)).await;
    let running = world.start(eager()).await;

    world.ready(&healthy).await;
    for (member, status, reason, word) in [
        (&refusing, "Unknown", "ClusterNotReachable", "refused"),
        (
            &forbidding,
            "False",
            "ClusterResourceCollectionFailed",
            "cannot ",
        ),
        (
            &secretless,
            "False",
            "ClusterConfigInvalid",
            "does not exist",
        ),
    ] {
        let status = world.condition(member, "Ready", status, reason).await;
        assert!(
            message_in(&status, "Ready").contains(word) && status["resources"].is_null(),
            "{status}"
        );
    }
    gauge_is(&running, &[(&healthy, "ConfigMap", 1)]).await;
    let barrier = running.fleet_synced().await.members;
    assert_eq!(
        all.map(|member| barrier[&member.name.as_str().into()]
            .as_ref()
            .err()
            .map(|error| error.cause())),
        [
            None,
            Some(Cause::Unreachable),
            Some(Cause::Forbidden),
            Some(Cause::Config)
        ]
    );

    drop((outage, forbidden));
    world.set_token(&secretless, world.bootstrap.token()).await;
    for member in all {
        world.ready(member).await;
    }
    gauge_is(&running, &all.map(|member| (member, "ConfigMap", 1))).await;
}

#[tokio::test]
async fn hanging_pod_lists_do_not_keep_a_healthy_member_from_syncing() {
    let world = World::new().await;
    let hanging = [
        world.joined_member().await,
        world.joined_member().await,
        world.joined_member().await,
    ];
    let hangs = hanging.each_ref().map(|member| {
        member
            .proxy
            .inject(Match::any().resource("pods"), Fault::hang())
    });
    let _running = world.start(eager()).await;
    for hang in &hangs {
        hang.wait_for_hits(1).await;
    }

    world.ready(&world.joined_member().await).await;
    let status = world
        .condition(
            &hanging[0],
            "Ready",
            "False",
            "ClusterResourceCollectionFailed",
        )
        .await;
    assert!(status["resources"].is_null());
}

#[tokio::test]
async fn a_member_that_takes_away_the_right_to_watch_pods_is_no_longer_ready() {
    let world = World::new().await;
    let member = world.joined_member().await;
    let _running = world.start(eager()).await;
    world.ready(&member).await;

    let _forbidden = member
        .proxy
        .inject(Match::any().resource("pods"), Fault::status(403));
    eventually("the watch to end", async || {
        member.proxy.end_watches(Match::watch("pods")) > 0
    })
    .await;
    let status = world
        .condition(&member, "Ready", "False", "ClusterResourceCollectionFailed")
        .await;
    assert!(message_in(&status, "Ready").contains("Pod"), "{status}");
}
