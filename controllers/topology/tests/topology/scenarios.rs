//! What the extender decides, from the kubelet's and the exporter's point of view.

use fleetwatch::Query;
use fleetwatch_testenv::{Fault, Match, PodPhase, audit, eventually, wait_until_at_rest};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::world::*;

/// `web` runs and `job` has finished. Both are reserved, so a pod of 6 CPUs fails. Then a report arrives.
async fn after_a_job(world: &World, flags: &str, fingerprint: &str) -> (Service, Value) {
    let service = world.start(flags).await;
    for name in ["web", "job"] {
        assert_eq!(
            service
                .bind(&world.apply(pod(name, &[4])).await, NODE)
                .await,
            ""
        );
        world.set_phase(name, PodPhase::Running).await;
    }
    world.set_phase("job", PodPhase::Succeeded).await;
    service.resync().await;
    let next = world.apply(pod("next", &[6])).await;
    assert_eq!(service.filter(&next, NODE).await, UNALIGNED);
    world.apply(nrt(NODE, [4, 8], fingerprint)).await;
    service.resync().await;
    (service, next)
}

#[tokio::test]
async fn a_finished_pod_does_not_block_a_dedicated_resync() {
    let world = World::new().await;
    let (service, next) = after_a_job(&world, "", WEB_AND_JOB).await;
    assert_eq!(service.filter(&next, NODE).await, PASSES);
    assert_eq!(world.proxy.open_watches(Match::watch("pods")), 1);
    assert_eq!(
        world
            .proxy
            .count(Match::watch("pods").query_contains("status.phase")),
        0
    );
}

#[tokio::test]
async fn a_finished_pod_blocks_a_shared_resync_even_beside_an_unfiltered_watch() {
    let world = World::new().await;
    let (service, next) = after_a_job(&world, "--informer-mode Shared", WEB_AND_JOB).await;
    let watches = || Match::watch("pods");
    assert_eq!(
        world
            .proxy
            .count(watches().query_contains("status.phase!=Succeeded")),
        world.proxy.count(watches())
    );

    let all_pods = service
        .running
        .home()
        .informer(Query::<Pod>::all())
        .unwrap();
    all_pods.synced().await.unwrap();
    assert_eq!(all_pods.list().unwrap().len(), 3);
    service.resync().await;
    assert_eq!(service.filter(&next, NODE).await, UNALIGNED);

    world.apply(nrt(NODE, [4, 8], WEB)).await;
    eventually("the retry", async || {
        retry_mark(&stored(&world, "next").await).is_some()
    })
    .await;
    assert_eq!(service.filter(&next, NODE).await, PASSES);
    audit(&service.running).await;
}

#[tokio::test]
async fn a_kubelet_that_leaves_out_finished_pods_also_resyncs() {
    let world = World::new().await;
    let (service, next) = after_a_job(&world, "", WEB).await;
    assert_eq!(service.filter(&next, NODE).await, PASSES);
}

#[tokio::test]
async fn of_two_binds_that_race_for_one_zone_exactly_one_wins() {
    let world = World::new().await;
    let service = world.start("").await;
    let (a, b) = (
        world.apply(pod("a", &[6])).await,
        world.apply(pod("b", &[6])).await,
    );
    assert_eq!(
        [
            service.filter(&a, NODE).await,
            service.filter(&b, NODE).await
        ],
        [PASSES; 2]
    );
    let mut errors =
        <[String; 2]>::from(tokio::join!(service.bind(&a, NODE), service.bind(&b, NODE)));
    errors.sort();
    assert_eq!(errors, ["", UNALIGNED]);
    assert_eq!(world.proxy.count(bindings()), 1);
    assert_eq!(
        world
            .list(&format!("{PODS}?fieldSelector=spec.nodeName={NODE}"))
            .await
            .len(),
        1
    );
}

#[tokio::test]
async fn a_refused_binding_frees_its_reservation() {
    let world = World::new().await;
    let service = world.start("").await;
    let _refusal = world.proxy.inject(bindings(), Fault::status(403));
    let error = service.bind(&world.apply(pod("a", &[6])).await, NODE).await;
    assert!(error.contains("403"), "{error}");
    assert_eq!(service.filter(&pod("b", &[6]), NODE).await, PASSES);
}

#[tokio::test]
async fn a_pending_pod_stays_reserved_through_a_resync_and_a_restart() {
    let world = World::new().await;
    let (mut service, b) = (world.start("").await, pod("b", &[6]));
    assert_eq!(
        service.bind(&world.apply(pod("a", &[6])).await, NODE).await,
        ""
    );
    assert_eq!(service.filter(&b, NODE).await, UNALIGNED);
    service.resync().await;
    world.apply(nrt(NODE, [8, 9], NO_PODS)).await;
    service
        .wait_for_verdict(&pod("c", &[3]), NODE, PASSES)
        .await;
    assert_eq!(service.filter(&b, NODE).await, UNALIGNED);

    drop(service);
    service = world.start("").await;
    assert_eq!(service.filter(&b, NODE).await, UNALIGNED);
    service.resync().await;
    assert_eq!(service.filter(&b, NODE).await, UNALIGNED);
    assert_eq!(service.filter(&pod("c", &[2]), NODE).await, PASSES);
}

#[tokio::test]
async fn a_foreign_pod_is_reserved_until_the_exporter_has_seen_it() {
    let world = World::new().await;
    // No periodic resync falls within the test.
    let (service, small, full) = (
        world.start("--resync-period 3600").await,
        pod("small", &[1]),
        pod("full", &[8]),
    );
    world.place_foreign("web", 1, PodPhase::Running).await;
    wait_until_at_rest(&service.running).await;
    assert_eq!(
        [
            service.filter(&small, NODE).await,
            service.filter(&full, NODE).await
        ],
        [PASSES, UNALIGNED]
    );
    assert_eq!(service.metric(r#"nodes{state="dirty"}"#), 1);

    world.apply(nrt(NODE, [7, 8], WEB)).await;
    service.wait_for_verdict(&full, NODE, PASSES).await;
}

#[tokio::test]
async fn a_node_that_starts_stale_refuses_only_what_its_kubelet_might() {
    let world = World::new().await;
    world.place_foreign("web", 1, PodPhase::Running).await;
    let (service, small) = (
        world.start("--resync-scope OnlyResources").await,
        pod("small", &[1]),
    );
    assert_eq!(service.filter(&small, NODE).await, INVALID);
    assert_eq!(service.metric(r#"nodes{state="stale"}"#), 1);
    let burstable = pod_with("burstable", [json!({"requests": {"cpu": "100m"}})]);
    assert_eq!(service.filter(&burstable, NODE).await, PASSES);
    for policy in ["none", "best-effort"] {
        let mut lenient = nrt(NODE, [8, 8], NO_PODS);
        lenient["attributes"][0]["value"] = json!(policy);
        world.apply(lenient).await;
        assert_eq!(
            world.start("").await.filter(&small, NODE).await,
            PASSES,
            "{policy}"
        );
    }

    world.apply(nrt(NODE, [7, 8], WEB)).await;
    service.wait_for_verdict(&small, NODE, PASSES).await;
}

#[tokio::test]
async fn a_pod_that_is_stuck_pending_holds_its_own_cpus_and_no_more() {
    let world = World::new().await;
    let service = world.start("").await;
    world.place_foreign("stuck", 8, PodPhase::Pending).await;
    world.place_foreign("web", 1, PodPhase::Running).await;
    world
        .apply(nrt(NODE, [0, 7], &fingerprint(["stuck", "web"])))
        .await;
    service.resync().await;
    for service in [service, world.start("").await] {
        assert_eq!(service.filter(&pod("fits", &[7]), NODE).await, PASSES);
        assert_eq!(service.filter(&pod("wide", &[8]), NODE).await, UNALIGNED);
    }
}

#[tokio::test]
async fn a_node_without_a_fingerprint_stays_open_and_follows_its_reports() {
    let world = World::new().await;
    let report = |free| without_memory(nrt_of_size(NODE, [8, 8], free, ""));
    world.apply(report([8, 8])).await;
    let (service, full) = (world.start("").await, pod("full", &[8]));
    world.place_foreign("web", 6, PodPhase::Running).await;
    service.resync().await;
    assert_eq!(service.filter(&pod("small", &[2]), NODE).await, PASSES);
    assert_eq!(service.filter(&full, NODE).await, UNALIGNED);
    world.apply(report([2, 8])).await;
    service.resync().await;
    assert_eq!(service.filter(&full, NODE).await, PASSES);
}

#[tokio::test]
async fn a_device_that_leaves_a_report_is_not_given_out_whatever_the_fingerprint() {
    let world = World::new().await;
    let amounts = json!({"cpu": 6, "memory": "1Gi", "example.com/nic": 1});
    let needs_nic = world
        .apply(pod_with("nic", [json!({"limits": amounts})]))
        .await;
    for fingerprint in [NO_PODS, WEB] {
        world.apply(nrt(NODE, [8, 2], NO_PODS)).await;
        let service = world.start("").await;
        assert_eq!(service.filter(&needs_nic, NODE).await, PASSES);
        let mut unhealthy = nrt(NODE, [8, 2], fingerprint);
        unhealthy["zones"][0]["resources"][1]["available"] = json!("0");
        world.apply(unhealthy).await;
        service.resync().await;
        assert_eq!(service.bind(&needs_nic, NODE).await, UNALIGNED);
    }
}

#[tokio::test]
async fn container_scope_spreads_what_pod_scope_refuses() {
    let world = World::new().await;
    let (service, two) = (world.start("").await, pod("two", &[5, 5]));
    assert_eq!(service.filter(&two, NODE).await, UNALIGNED);
    let mut by_container = nrt(NODE, [8, 8], NO_PODS);
    by_container["attributes"][1]["value"] = json!("container");
    world.apply(by_container).await;
    service.wait_for_verdict(&two, NODE, PASSES).await;
    assert_eq!(
        service.filter(&pod("three", &[5, 5, 5]), NODE).await,
        "cannot align container"
    );
}

#[tokio::test]
async fn a_burstable_pod_is_aligned_by_its_devices_alone() {
    let world = World::new().await;
    let service = world.start("").await;
    for (nics, verdict) in [(1, PASSES), (2, UNALIGNED)] {
        let resources = json!({"requests": {"cpu": 12}, "limits": {"example.com/nic": nics}});
        let pod = world
            .apply(pod_with(&format!("nics-{nics}"), [resources]))
            .await;
        assert_eq!(service.filter(&pod, NODE).await, verdict);
    }
}

#[tokio::test]
async fn each_strategy_sends_a_tenth_of_its_score() {
    let world = World::new().await;
    world.apply(nrt(NODE, [8, 16], NO_PODS)).await;
    for (strategy, cpu, sent) in [
        ("LeastAllocated", 4, 6),
        ("leastallocated --resource-weight cpu=3", 4, 5),
        ("MostAllocated", 4, 1),
        ("BalancedAllocation", 4, 9),
        ("LeastNUMANodes", 4, 9),
        ("LeastNUMANodes", 20, 8),
    ] {
        let service = world.start(&format!("--scoring-strategy {strategy}")).await;
        let amounts = json!({"cpu": cpu, "memory": "2Gi"});
        let pod = pod_with("scored", [json!({"requests": amounts, "limits": amounts})]);
        assert_eq!(service.score(&pod, NODE).await, sent, "{strategy}");
    }
}

#[tokio::test]
async fn an_nrt_takes_effect_when_it_is_created_and_ends_when_it_is_deleted() {
    let world = World::new().await;
    world.kubelet().register_node(node("worker-1")).await;
    let (service, wide) = (world.start("").await, pod("wide", &[9]));
    assert_eq!(service.filter(&wide, "worker-1").await, PASSES);
    world.apply(nrt("worker-1", [8, 8], NO_PODS)).await;
    service.wait_for_verdict(&wide, "worker-1", UNALIGNED).await;
    world.delete(&format!("{NRTS}/worker-1")).await;
    service.wait_for_verdict(&wide, "worker-1", PASSES).await;
}

#[tokio::test]
async fn a_malformed_nrt_spoils_only_its_own_node() {
    let world = World::new().await;
    let mut malformed = nrt("worker-1", [8, 8], NO_PODS);
    malformed["zones"][1]["resources"][0]["available"] = json!("lots");
    world.apply(&malformed).await;
    let (service, small) = (world.start("").await, pod("small", &[1]));
    assert_eq!(service.filter(&small, "worker-1").await, INVALID);
    assert_eq!(service.filter(&small, NODE).await, PASSES);
    assert_eq!(service.metric(r#"nodes{state="malformed"}"#), 1);

    world.apply(nrt("worker-1", [8, 8], NO_PODS)).await;
    service.wait_for_verdict(&small, "worker-1", PASSES).await;
    world.apply(&malformed).await;
    service.wait_for_verdict(&small, "worker-1", INVALID).await;
    world.delete(&format!("{NRTS}/worker-1")).await;
    service.wait_for_verdict(&small, "worker-1", PASSES).await;
}

#[tokio::test]
async fn a_pod_that_is_replaced_during_a_watch_gap_gives_up_its_reservation() {
    let world = World::new().await;
    let (service, b) = (world.start("").await, pod("b", &[6]));
    assert_eq!(
        service.bind(&world.apply(pod("a", &[6])).await, NODE).await,
        ""
    );
    service.resync().await;
    let gap = world.proxy.miss_events(Match::watch("pods"));
    world.kubelet().finish_pod_deletion("default", "a").await;
    world.apply(pod("a", &[6])).await;
    assert_eq!(service.filter(&b, NODE).await, UNALIGNED);
    drop(gap);
    service.wait_for_verdict(&b, NODE, PASSES).await;
}
