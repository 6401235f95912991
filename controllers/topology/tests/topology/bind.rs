//! Binds that go wrong.

use fleetwatch_testenv::{Fault, Match, eventually};
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn a_missing_replaced_or_placed_pod_is_an_error_and_a_repeat_is_not() {
    let world = World::new().await;
    let service = world.start("").await;
    // The extender has to ask the API server for all of this.
    let _blind = world.proxy.hold_watches(Match::watch("pods"));
    let a = world.apply(pod("a", &[6])).await;
    let altered = |field: &str| {
        let mut pod = a.clone();
        pod["metadata"][field] = json!("other");
        pod
    };
    assert_eq!(
        service.bind(&altered("name"), NODE).await,
        "pod default/other does not exist"
    );
    assert!(
        service
            .bind(&altered("uid"), NODE)
            .await
            .ends_with("not other")
    );
    assert_eq!(
        [service.bind(&a, NODE).await, service.bind(&a, NODE).await],
        ["", ""]
    );
    assert_eq!(
        service.bind(&a, "worker-1").await,
        "pod default/a is already on node worker-0"
    );

    let sent: Vec<_> = world
        .proxy
        .requests_matching(bindings())
        .iter()
        .map(|request| request.json())
        .collect();
    let metadata = json!({"name": "a", "uid": a["metadata"]["uid"]});
    let target = json!({"kind": "Node", "name": NODE});
    assert_eq!(
        sent,
        [json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target})]
    );
}

#[tokio::test]
async fn a_lost_reply_and_a_conflict_are_success_if_the_pod_is_on_the_node() {
    let world = World::new().await;
    let a = world.apply(pod("a", &[6])).await;
    let service = world.start("").await;
    let _blind = world.proxy.hold_watches(Match::watch("pods"));
    let _lost = world.proxy.inject(bindings().times(1), Fault::drop_reply());
    assert_eq!(
        [service.bind(&a, NODE).await, service.bind(&a, NODE).await],
        ["", ""]
    );
    assert_eq!(
        world.proxy.requests_matching(bindings())[1].status(),
        Some(409)
    );
    assert_eq!(service.filter(&pod("b", &[6]), NODE).await, UNALIGNED);
}

#[tokio::test]
async fn a_bind_in_doubt_stays_reserved_until_a_read_shows_that_it_failed() {
    let world = World::new().await;
    let (a, b) = (
        world.apply(pod("a", &[6])).await,
        world.apply(pod("b", &[6])).await,
    );
    let service = world.start("").await;
    let _failure = world.proxy.inject(bindings(), Fault::status(500));
    let unreadable = world.proxy.inject(Match::get("pods"), Fault::status(500));
    assert!(service.bind(&a, NODE).await.contains("500"));
    unreadable.wait_for_hits(2).await;
    assert_eq!(service.filter(&b, NODE).await, UNALIGNED);

    drop(unreadable);
    eventually("the retry", async || {
        retry_mark(&stored(&world, "b").await).is_some()
    })
    .await;
    assert_eq!(service.filter(&b, NODE).await, PASSES);
}

#[tokio::test]
async fn a_bind_is_seen_through_when_the_caller_hangs_up() {
    let world = World::new().await;
    let (service, a) = (world.start("").await, world.apply(pod("a", &[6])).await);
    let stuck = world.proxy.inject(bindings(), Fault::hang());
    tokio::select! {
        error = service.bind(&a, NODE) => panic!("answered early: {error}"),
        () = stuck.wait_for_hits(1) => {}
    }
    assert_eq!(service.filter(&pod("b", &[6]), NODE).await, UNALIGNED);
    service.resync().await;
    assert_eq!(service.filter(&pod("b", &[6]), NODE).await, UNALIGNED);
    drop(stuck);
    eventually("the bind to end", async || {
        service.metric(r#"binds_total{result="bound"}"#) == 1
    })
    .await;
    assert_eq!(stored(&world, "a").await["spec"]["nodeName"], NODE);
}

#[tokio::test]
async fn a_shutdown_finishes_the_bind_under_way_and_takes_no_more_calls() {
    let world = World::new().await;
    let (service, a) = (world.start("").await, world.apply(pod("a", &[6])).await);
    let (client, stuck) = (*service, world.proxy.inject(bindings(), Fault::hang()));
    let stop = async {
        stuck.wait_for_hits(1).await;
        let release = async {
            eventually("the port to close", async || {
                client.try_filter(&a, NODE).await.is_err()
            })
            .await;
            drop(stuck);
        };
        tokio::join!(service.running.shutdown(), release).0.unwrap();
    };
    assert_eq!(tokio::join!(client.bind(&a, NODE), stop).0, "");
}
