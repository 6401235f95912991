//! The extender behind the real kube-scheduler.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::collections::BTreeMap;

use fleetwatch_testenv::{PodPhase, audit, eventually};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::{certificates::Certificates, world::*};

/// The scheduler outlives its test, so it must not answer to the name that other tests use.
pub const SCHEDULER: &str = "real";
pub const FLAGS: &str = "--scheduler-name real";

pub async fn start_scheduler(world: &World, service: &Service, settings: Value) {
    let mut extender = json!({
        "urlPrefix": format!("http://{}", service.0),
        "filterVerb": "filter", "prioritizeVerb": "prioritize", "bindVerb": "bind",
        "preemptVerb": "preempt",
        "weight": 100, "nodeCacheCapable": true, "httpTimeout": "60s",
    });
    extender
        .as_object_mut()
        .unwrap()
        .extend(settings.as_object().unwrap().clone());
    let config = json!({
        "percentageOfNodesToScore": 100, "podMaxBackoffSeconds": 1,
        "clientConnection": {"qps": 500, "burst": 500},
        "profiles": [{"schedulerName": SCHEDULER}], "extenders": [extender],
    });
    world.start_scheduler(&config.to_string()).await.unwrap();
}

async fn submit(world: &World, name: &str, cpu: u32) {
    let mut pod = pod(name, &[cpu]);
    pod["spec"]["schedulerName"] = json!(SCHEDULER);
    world.apply(pod).await;
}

pub async fn wait_for_node(world: &World, pod: &str) -> String {
    eventually(format_args!("{pod} to be bound"), async || {
        let pod = stored(world, pod).await;
        pod["spec"]["nodeName"]
            .as_str()
            .map(str::to_owned)
            .ok_or_else(|| pod["status"].to_string())
    })
    .await
}

fn is_turned_away(pod: &Value) -> bool {
    let condition = &pod["status"]["conditions"][0];
    condition["reason"] == "Unschedulable" && condition["message"].to_string().contains(UNALIGNED)
}

async fn wait_until_turned_away(world: &World, pod: &str) {
    eventually(format_args!("{pod} to be turned away"), async || {
        is_turned_away(&stored(world, pod).await)
    })
    .await;
}

#[tokio::test]
async fn pods_land_only_where_a_zone_holds_them_with_whole_nodes_over_tls() {
    let (world, files) = (World::new().await, Certificates::new());
    for (name, cpus) in [("worker-1", [4, 12]), ("worker-2", [2, 2])] {
        world.kubelet().register_node(node(name)).await;
        world.apply(nrt(name, cpus, NO_PODS)).await;
    }
    let service = world
        .start(&format!(
            "{FLAGS} --scoring-strategy MostAllocated {}",
            files.flags()
        ))
        .await;
    let tls = json!({
        "urlPrefix": format!("https://{}", service.0), "nodeCacheCapable": false, "enableHTTPS": true,
        "tlsConfig": {
            "caFile": files.path("ca.crt"), "certFile": files.path("client.crt"), "keyFile": files.path("client.key"),
        },
    });
    start_scheduler(&world, &service, tls).await;

    // The first fits everywhere, and goes by its score.
    for (name, cpu, node) in [
        ("snug", 2, "worker-2"),
        ("large", 10, "worker-1"),
        ("medium", 8, NODE),
    ] {
        submit(&world, name, cpu).await;
        assert_eq!(wait_for_node(&world, name).await, node);
    }
    submit(&world, "wide", 13).await;
    wait_until_turned_away(&world, "wide").await;
}

/// Nothing else happens in the cluster, so kube-scheduler on its own would wait for five minutes.
#[tokio::test]
async fn a_pod_that_was_turned_away_is_scheduled_once_a_resync_frees_room_even_after_a_restart() {
    let world = World::new().await;
    world.apply(nrt(NODE, [2, 2], NO_PODS)).await;
    let service = world.start(FLAGS).await;
    start_scheduler(&world, &service, json!({})).await;
    for (name, cpu) in [("first", 6), ("second", 9)] {
        submit(&world, name, cpu).await;
        wait_until_turned_away(&world, name).await;
    }
    world.apply(nrt(NODE, [2, 8], NO_PODS)).await;
    assert_eq!(wait_for_node(&world, "first").await, NODE);
    assert!(retry_mark(&stored(&world, "first").await).is_some());
    audit(&service.running).await;
    assert_eq!(retry_mark(&stored(&world, "second").await), None);

    // Only a pod that the cache lacks is read from the server.
    let mut unknown = pod("unknown", &[1]);
    unknown["metadata"]["uid"] = "1".into();
    assert_eq!(
        service.bind(&unknown, NODE).await,
        "pod default/unknown does not exist"
    );
    assert_eq!(
        world.account().unused_rights(&world.proxy.requests()),
        [""; 0]
    );

    let address = service.0;
    service.running.shutdown().await.unwrap();
    world.apply(nrt(NODE, [2, 16], NO_PODS)).await;
    let _service = world
        .start(&format!("{FLAGS} --extender-listen {address}"))
        .await;
    assert_eq!(wait_for_node(&world, "second").await, NODE);
}

const BURST: usize = 50;
const BURST_CPU: u32 = 5;
const ZONE_CPUS: u32 = 16;

/// A kubelet and its exporter: the zone of each running pod.
#[derive(Default)]
struct Machine(BTreeMap<String, usize>);

impl Machine {
    fn free(&self) -> [u32; 2] {
        [0, 1].map(|zone| {
            ZONE_CPUS - BURST_CPU * self.0.values().filter(|&&used| used == zone).count() as u32
        })
    }

    fn report(&self, node: &str) -> Value {
        nrt(node, self.free(), &fingerprint(self.0.keys()))
    }
}

#[tokio::test]
async fn a_burst_of_fifty_never_over_commits_a_zone_and_fills_them_all() {
    let world = World::new().await;
    let mut machines: BTreeMap<String, Machine> = (0..5)
        .map(|n| (format!("worker-{n}"), Machine::default()))
        .collect();
    for (name, machine) in &machines {
        if name != NODE {
            world.kubelet().register_node(node(name)).await;
        }
        world.apply(machine.report(name)).await;
    }
    let service = world.start(FLAGS).await;
    start_scheduler(&world, &service, json!({})).await;
    let names: Vec<String> = (0..BURST).map(|n| format!("burst-{n}")).collect();
    join_all(names.iter().map(|name| submit(&world, name, BURST_CPU))).await;

    let capacity = machines.len() * 2 * (ZONE_CPUS / BURST_CPU) as usize;
    let (mut rng, mut admitted) = (fastrand::Rng::with_seed(5), 0);
    for goal in [capacity, BURST] {
        eventually(
            format_args!("{goal} pods to have run, and the rest to be turned away"),
            async || {
                let pods = world.list(PODS).await;
                for pod in pods
                    .iter()
                    .filter(|pod| pod["status"]["phase"] == "Pending")
                {
                    let Some(node) = pod["spec"]["nodeName"].as_str() else {
                        continue;
                    };
                    let (name, machine) = (
                        pod["metadata"]["name"].as_str().unwrap(),
                        machines.get_mut(node).unwrap(),
                    );
                    let fitting: Vec<usize> = (0..2)
                        .filter(|&zone| machine.free()[zone] >= BURST_CPU)
                        .collect();
                    let zone = rng
                        .choice(fitting)
                        .unwrap_or_else(|| panic!("no zone of {node} holds {name}"));
                    machine.0.insert(name.to_owned(), zone);
                    admitted += 1;
                    world.set_phase(name, PodPhase::Running).await;
                    world.apply(machine.report(node)).await;
                }
                let settled = pods
                    .iter()
                    .all(|pod| pod["status"]["phase"] == "Running" || is_turned_away(pod));
                (settled && admitted == goal)
                    .then_some(())
                    .ok_or(format!("{admitted} have run"))
            },
        )
        .await;
        for (node, machine) in &mut machines {
            for pod in std::mem::take(&mut machine.0).keys() {
                world.kubelet().finish_pod_deletion("default", pod).await;
            }
            world.apply(machine.report(node)).await;
        }
    }
    audit(&service.running).await;
}
