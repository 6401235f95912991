//! The kubelet's rules, on pods as the API server stores them.

use serde_json::{Value, json};

use crate::world::*;

const CONTAINER: &str = "cannot align container";

/// A Guaranteed pod from a list such as `init=1 sidecar=4 app=500m`, which gives each container's CPUs.
async fn store(world: &World, name: &str, containers: &str) -> Value {
    let mut pod = pod(name, &[]);
    pod["spec"]["initContainers"] = json!([]);
    for (number, container) in containers.split(' ').enumerate() {
        let (role, cpu) = container.split_once('=').unwrap();
        let resources = json!({"limits": {"cpu": cpu, "memory": "1Gi"}});
        let mut container =
            json!({"name": format!("c{number}"), "image": "app", "resources": resources});
        if role == "sidecar" {
            container["restartPolicy"] = json!("Always");
        }
        let list = if role == "app" {
            "containers"
        } else {
            "initContainers"
        };
        pod["spec"][list].as_array_mut().unwrap().push(container);
    }
    world.apply(pod).await
}

/// Each case has a policy, a scope, the free CPUs of two zones of 8, a pod's containers and the verdict.
async fn check(cases: &[(&str, &str, [u32; 2], &str, &str)]) {
    let world = World::new().await;
    for (number, &(policy, scope, free, ..)) in cases.iter().enumerate() {
        let mut report = nrt_of_size(&format!("case-{number}"), [8, 8], free, NO_PODS);
        report["attributes"][0]["value"] = json!(policy);
        report["attributes"][1]["value"] = json!(scope);
        // A pod that needs two zones for its CPUs and one for its memory is never admitted.
        if policy == "restricted" {
            report = without_memory(report);
        }
        world.apply(report).await;
    }
    let service = world.start("").await;
    for (number, case @ &(.., containers, verdict)) in cases.iter().enumerate() {
        let name = format!("case-{number}");
        assert_eq!(
            service
                .filter(&store(&world, &name, containers).await, &name)
                .await,
            verdict,
            "{case:?}"
        );
    }
}

#[tokio::test]
async fn a_sidecar_keeps_its_cpus_beside_the_containers_that_follow() {
    check(&[
        (
            "single-numa-node",
            "pod",
            [8, 8],
            "sidecar=4 app=6",
            UNALIGNED,
        ),
        (
            "single-numa-node",
            "pod",
            [8, 8],
            "sidecar=4 init=6 app=1",
            UNALIGNED,
        ),
        (
            "single-numa-node",
            "pod",
            [8, 8],
            "init=6 sidecar=4 app=4",
            PASSES,
        ),
        (
            "single-numa-node",
            "container",
            [8, 2],
            "sidecar=4 app=6",
            CONTAINER,
        ),
        (
            "single-numa-node",
            "container",
            [8, 6],
            "sidecar=4 app=6",
            PASSES,
        ),
    ])
    .await;
}

#[tokio::test]
async fn an_init_containers_cpus_tie_the_next_container_to_their_zone() {
    check(&[
        (
            "single-numa-node",
            "container",
            [2, 8],
            "init=1 app=6",
            CONTAINER,
        ),
        (
            "single-numa-node",
            "container",
            [2, 8],
            "init=3 app=8",
            PASSES,
        ),
        (
            "single-numa-node",
            "container",
            [2, 8],
            "init=500m app=6",
            PASSES,
        ),
        (
            "single-numa-node",
            "container",
            [2, 8],
            "init=1 app=2 app=8",
            PASSES,
        ),
    ])
    .await;
}

#[tokio::test]
async fn only_containers_with_whole_cpus_need_them_in_one_zone() {
    check(&[
        ("single-numa-node", "pod", [8, 8], "app=8500m", PASSES),
        ("single-numa-node", "pod", [8, 8], "app=8 app=500m", PASSES),
        (
            "single-numa-node",
            "pod",
            [8, 8],
            "app=8 app=500m app=500m",
            PASSES,
        ),
        (
            "single-numa-node",
            "pod",
            [8, 8],
            "app=8 app=1000m",
            UNALIGNED,
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_restricted_node_takes_a_pod_only_on_as_few_zones_as_it_would_when_empty() {
    check(&[
        ("restricted", "pod", [3, 3], "app=4", UNALIGNED),
        ("restricted", "pod", [3, 4], "app=4", PASSES),
        ("restricted", "pod", [5, 5], "app=10", PASSES),
        ("restricted", "container", [5, 4], "app=10", CONTAINER),
        ("best-effort", "pod", [3, 3], "app=4", PASSES),
    ])
    .await;
}

#[tokio::test]
async fn overhead_and_pod_level_resources_take_no_cpus_of_a_zone() {
    let world = World::new().await;
    let service = world.start("").await;
    let mut sandboxed = pod("sandboxed", &[8]);
    sandboxed["spec"]["overhead"] = json!({"cpu": "250m"});
    assert_eq!(service.filter(&sandboxed, NODE).await, PASSES);

    let mut pooled = pod("pooled", &[9]);
    pooled["spec"]["resources"] = pooled["spec"]["containers"][0]["resources"].clone();
    let pooled = world.apply(pooled).await;
    assert_eq!(pooled["status"]["qosClass"], "Guaranteed");
    assert_eq!(service.filter(&pooled, NODE).await, PASSES);
}

#[tokio::test]
async fn zones_that_list_no_memory_place_and_score_a_pod_by_its_cpus() {
    let world = World::new().await;
    world
        .apply(without_memory(nrt(NODE, [8, 8], NO_PODS)))
        .await;
    let service = world.start("--scoring-strategy LeastNUMANodes").await;
    let burstable = pod_with(
        "burstable",
        [json!({"requests": {"cpu": "100m", "memory": "10Mi"}})],
    );
    assert_eq!(service.filter(&burstable, NODE).await, PASSES);
    assert_eq!(service.filter(&pod("fits", &[8]), NODE).await, PASSES);
    assert_eq!(service.filter(&pod("wide", &[9]), NODE).await, UNALIGNED);
    assert_eq!(service.score(&pod("fits", &[8]), NODE).await, 9);
}
