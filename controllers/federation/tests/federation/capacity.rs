//! `status.resources`. No test here probes twice, so every change arrives through a watch.

use fleetwatch_testenv::{
    Fault, Match, NodeTemplate, PodPhase, audit, eventually, wait_until_at_rest,
};
use serde_json::{Value, json};

use crate::world::{Member, SLICE, World, condition_in, eager, message_in, old_condition, quiet};

fn node(member: &Member, name: &str, cpu: &str, memory: &str) -> NodeTemplate {
    let node = NodeTemplate::new(&format!("{}-{name}", member.name)).label(SLICE, &member.name);
    node.allocatable("cpu", cpu).allocatable("memory", memory)
}

fn asking(name: &str, cpu: &str, memory: &str) -> Value {
    json!({"name": name, "image": "a", "resources": {"requests": {"cpu": cpu, "memory": memory}}})
}

async fn pod(member: &Member, name: &str, spec: Value) -> String {
    let metadata = json!({"namespace": member.name, "name": name, "labels": {SLICE: member.name}});
    member
        .server
        .apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
        .await;
    format!("/api/v1/namespaces/{}/pods/{name}", member.name)
}

async fn available(world: &World, member: &Member, cpu: &str, memory: &str) -> Value {
    eventually(format!("{cpu} and {memory} to be available"), async || {
        let resources = world.status(member).await["resources"].take();
        let left = &resources["available"];
        if left["cpu"] == cpu && left["memory"] == memory {
            Ok(resources)
        } else {
            Err(resources)
        }
    })
    .await
}

#[tokio::test]
async fn available_is_allocatable_less_containers_overhead_and_init_containers() {
    let world = World::new().await;
    let (member, server) = (world.joined_member().await, world.members);
    server
        .kubelet()
        .register_node(node(&member, "a", "2", "1Gi"))
        .await;
    server
        .kubelet()
        .register_node(node(&member, "b", "1", "2Gi"))
        .await;
    server
        .apply(json!({
            "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": member.name},
            "handler": "a", "overhead": {"podFixed": {"cpu": "500m", "memory": "1Gi"}},
        }))
        .await;
    let running = world.start(quiet()).await;
    let allocatable = &world.ready(&member).await["resources"]["allocatable"];
    assert_eq!(
        (&allocatable["cpu"], &allocatable["memory"]),
        (&json!("3"), &json!("3Gi"))
    );
    assert!(allocatable.get("pods").is_none());

    let [one, two] = ["one", "two"].map(|name| asking(name, "500m", "1Gi"));
    let init = json!([asking("small", "200m", "500Mi"), two]);
    for (specs, cpu, memory) in [
        (vec![json!({"containers": [one]}); 2], "2", "1Gi"),
        (vec![json!({"containers": [one, two]})], "2", "1Gi"),
        (
            vec![json!({"containers": [one], "runtimeClassName": member.name})],
            "2",
            "1Gi",
        ),
        (
            vec![json!({"containers": [one], "initContainers": init})],
            "2500m",
            "2Gi",
        ),
    ] {
        for (number, spec) in specs.into_iter().enumerate() {
            pod(&member, &format!("pod-{number}"), spec).await;
        }
        available(&world, &member, cpu, memory).await;
        server
            .delete(&format!("/api/v1/namespaces/{}/pods", member.name))
            .await;
        available(&world, &member, "3", "3Gi").await;
    }
    audit(&running).await;
}

#[tokio::test]
async fn a_filtered_node_does_not_count_and_unbound_pods_do() {
    let world = World::new().await;
    let (member, kubelet) = (world.joined_member().await, world.members.kubelet());
    kubelet
        .register_node(node(&member, "real", "1", "2Gi"))
        .await;
    kubelet
        .register_node(node(&member, "virtual", "1", "2Gi").label("type", "virtual-kubelet"))
        .await;
    for name in ["one", "two", "done"] {
        pod(
            &member,
            name,
            json!({"containers": [asking("a", "500m", "1Gi")]}),
        )
        .await;
    }
    kubelet
        .set_pod_phase(&member.name, "done", PodPhase::Succeeded)
        .await;
    let mut options = quiet();
    options
        .resource_aggregation_node_filter
        .push("type=virtual-kubelet".parse().unwrap());
    let _running = world.start(options).await;

    let resources = &world.ready(&member).await["resources"];
    assert_eq!(resources["schedulableNodes"], 1);
    let amounts = |field: &str| json!([resources[field]["cpu"], resources[field]["memory"]]);
    assert_eq!(
        (amounts("allocatable"), amounts("available")),
        (json!(["1", "2Gi"]), json!(["0", "0"]))
    );

    pod(
        &member,
        "too-many",
        json!({"containers": [asking("a", "1m", "1Gi")]}),
    )
    .await;
    available(&world, &member, "-1m", "-1Gi").await;
}

#[tokio::test]
async fn a_pod_counts_by_list_and_by_watch_and_its_other_fields_wake_nothing() {
    let world = World::new().await;
    let (member, kubelet) = (world.joined_member().await, world.members.kubelet());
    kubelet.register_node(node(&member, "n1", "4", "4Gi")).await;
    let spec = json!({"nodeName": format!("{}-n1", member.name), "containers": [asking("a", "500m", "1Gi")]});
    let listed = pod(&member, "listed", spec.clone()).await;
    let running = world.start(quiet()).await;
    world.ready(&member).await;
    available(&world, &member, "3500m", "3Gi").await;
    wait_until_at_rest(&running).await;

    world.proxy.clear_requests();
    kubelet
        .set_pod_phase(&member.name, "listed", PodPhase::Running)
        .await;
    kubelet.heartbeat(&format!("{}-n1", member.name)).await;
    world
        .members
        .patch(&listed, json!({"metadata": {"labels": {"other": "label"}}}))
        .await;
    pod(&member, "watched", spec).await;
    available(&world, &member, "3", "2Gi").await;
    wait_until_at_rest(&running).await;
    assert_eq!(world.proxy.count(Match::write("federatedclusters")), 1);
}

#[tokio::test]
async fn a_cordoned_node_takes_its_pods_with_it() {
    let world = World::new().await;
    let (member, kubelet) = (world.joined_member().await, world.members.kubelet());
    kubelet.register_node(node(&member, "a", "2", "2Gi")).await;
    kubelet.register_node(node(&member, "b", "4", "4Gi")).await;
    let b = format!("{}-b", member.name);
    pod(
        &member,
        "moving",
        json!({"containers": [asking("a", "1", "1Gi")]}),
    )
    .await;
    let running = world.start(quiet()).await;
    available(&world, &member, "5", "5Gi").await;

    let cordon = async |cordoned: bool| {
        world
            .members
            .patch(
                &format!("/api/v1/nodes/{b}"),
                json!({"spec": {"unschedulable": cordoned}}),
            )
            .await
    };
    cordon(true).await;
    assert_eq!(
        available(&world, &member, "1", "1Gi").await["schedulableNodes"],
        1
    );
    kubelet.bind_pod(&member.name, "moving", &b).await;
    available(&world, &member, "2", "2Gi").await;
    cordon(false).await;
    available(&world, &member, "5", "5Gi").await;
    world
        .members
        .delete(&format!(
            "/api/v1/nodes?labelSelector={SLICE}={}",
            member.name
        ))
        .await;
    eventually("no nodes", async || {
        world.status(&member).await["resources"] == json!({"schedulableNodes": 0})
    })
    .await;
    audit(&running).await;
}

#[tokio::test]
async fn an_earlier_writers_amounts_are_replaced_and_the_fields_of_others_stay() {
    let world = World::new().await;
    let member = world.joined_member().await;
    world
        .members
        .kubelet()
        .register_node(node(&member, "a", "2", "2Gi"))
        .await;
    let amounts = json!({"cpu": "2", "example.com/gpu": 8});
    let conditions = ["Joined", "Ready", "Audited"].map(|type_| old_condition(type_, "True"));
    let resources = json!({"allocatable": amounts, "available": amounts});
    world
        .patch_status(
            &member,
            json!({"conditions": conditions, "resources": resources, "region": "eu"}),
        )
        .await;
    let running = world.start(quiet()).await;

    world.ready(&member).await;
    audit(&running).await;
    let status = world.status(&member).await;
    assert!(!status["resources"].to_string().contains("gpu"), "{status}");
    assert_eq!(
        (
            &status["region"],
            &status["resources"]["available"]["memory"]
        ),
        (&json!("eu"), &json!("2Gi"))
    );
    assert_eq!(
        [
            condition_in(&status, "Joined"),
            condition_in(&status, "Audited")
        ],
        [0, 2].map(|n| conditions[n].clone())
    );
    assert_eq!(
        condition_in(&status, "Ready")["lastTransitionTime"],
        conditions[1]["lastTransitionTime"]
    );
}

#[tokio::test]
async fn a_pod_that_cannot_be_counted_is_named_and_no_partial_sum_is_published() {
    let world = World::new().await;
    let member = world.joined_member().await;
    world
        .members
        .kubelet()
        .register_node(node(&member, "a", "2", "2Gi"))
        .await;
    let broken = pod(
        &member,
        "broken",
        json!({"containers": [asking("a", "1", "1Gi")]}),
    )
    .await;
    let _corrupt = member
        .proxy
        .inject(Match::any().resource("pods"), Fault::corrupt("broken"));
    let _running = world.start(eager()).await;

    let status = world
        .condition(&member, "Ready", "False", "ClusterResourceCollectionFailed")
        .await;
    assert!(status["resources"].is_null(), "{status}");
    eventually("the pod's name", async || {
        message_in(&world.status(&member).await, "Ready").contains("/broken")
    })
    .await;
    world.members.delete(&broken).await;
    assert_eq!(
        world.ready(&member).await["resources"]["available"]["cpu"],
        "2"
    );
}

#[tokio::test]
async fn a_tainted_node_offers_its_devices_and_not_the_cpus_that_other_pods_cannot_reach() {
    let world = World::new().await;
    let (member, kubelet) = (world.joined_member().await, world.members.kubelet());
    let taint = async |key: &str| {
        let spec = json!({"taints": [{"key": key, "effect": "NoSchedule"}]});
        world
            .members
            .patch(
                &format!("/api/v1/nodes/{}-gpu", member.name),
                json!({"spec": spec}),
            )
            .await;
    };
    kubelet
        .register_node(node(&member, "plain", "2", "2Gi"))
        .await;
    kubelet
        .register_node(node(&member, "gpu", "64", "64Gi").allocatable("nvidia.com/gpu", "8"))
        .await;
    taint("nvidia.com/gpu").await;
    let mut container = asking("a", "16", "1Gi");
    container["resources"]["limits"] = json!({"nvidia.com/gpu": "3"});
    pod(
        &member,
        "trains",
        json!({"nodeName": format!("{}-gpu", member.name), "containers": [container]}),
    )
    .await;
    let _running = world.start(quiet()).await;

    let resources = available(&world, &member, "2", "2Gi").await;
    assert_eq!(
        ["allocatable", "available"].map(|field| &resources[field]["nvidia.com/gpu"]),
        ["8", "5"]
    );
    assert_eq!(resources["schedulableNodes"], 1);
    taint("ToBeDeletedByClusterAutoscaler").await;
    eventually("no GPU", async || {
        !world.status(&member).await["resources"]
            .to_string()
            .contains("gpu")
    })
    .await;
}

#[tokio::test]
async fn a_pod_that_cannot_be_scheduled_takes_nothing() {
    let world = World::new().await;
    let member = world.joined_member().await;
    world
        .members
        .kubelet()
        .register_node(node(&member, "a", "4", "4Gi"))
        .await;
    let small = json!([asking("a", "1", "1Gi")]);
    pod(
        &member,
        "huge",
        json!({"containers": [asking("a", "1000", "1Gi")]}),
    )
    .await;
    pod(
        &member,
        "gated",
        json!({"containers": small, "schedulingGates": [{"name": "quota"}]}),
    )
    .await;
    let picky = pod(
        &member,
        "picky",
        json!({"containers": small, "nodeSelector": {"no": "such"}}),
    )
    .await;
    let _running = world.start(quiet()).await;
    available(&world, &member, "3", "3Gi").await;

    let refused = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
    world
        .members
        .patch(
            &format!("{picky}/status"),
            json!({"status": {"conditions": refused}}),
        )
        .await;
    available(&world, &member, "4", "4Gi").await;
    world
        .members
        .kubelet()
        .bind_pod(&member.name, "picky", &format!("{}-a", member.name))
        .await;
    available(&world, &member, "3", "3Gi").await;
}
