//! What a pod of high priority costs, behind the real kube-scheduler.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::collections::BTreeSet;

use fleetwatch_testenv::{PodPhase, eventually, wait_until_at_rest};
use serde_json::{Value, json};

use crate::{
    scheduler::{FLAGS, SCHEDULER, start_scheduler, wait_for_node},
    world::*,
};

const NODES: [&str; 3] = ["full-0", "full-1", "full-2"];
const ZONE_CPUS: u32 = 4;

/// Three nodes with two zones of 4 CPUs, which pods of low priority fill.
struct Cluster {
    world: World,
    service: Service,
    /// The name, node, zone and CPUs of each.
    residents: Vec<(String, &'static str, usize, u32)>,
}

fn without_preempt_verb() -> Value {
    json!({"preemptVerb": ""})
}

impl Cluster {
    /// With no `grace_seconds`, a victim is gone before kube-scheduler has recorded the nomination.
    async fn full_of(cpus: u32, grace_seconds: u32, settings: Value) -> Self {
        let world = World::new().await;
        world.delete(&format!("/api/v1/nodes/{NODE}")).await;
        let class = json!({
            "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass",
            "metadata": {"name": "high"}, "value": 1000,
        });
        world.apply(class).await;
        let mut residents = Vec::new();
        for name in NODES {
            world
                .kubelet()
                .register_node(node(name).allocatable("cpu", "8"))
                .await;
            for number in 0..2 * ZONE_CPUS / cpus {
                let resident = format!("{name}-{number}");
                let mut low = pod(&resident, &[cpus]);
                low["spec"]["nodeName"] = json!(name);
                low["spec"]["terminationGracePeriodSeconds"] = json!(grace_seconds);
                world.apply(low).await;
                world.set_phase(&resident, PodPhase::Running).await;
                residents.push((resident, name, number as usize % 2, cpus));
            }
        }
        let service = world.start(FLAGS).await;
        start_scheduler(&world, &service, settings).await;
        let cluster = Self {
            world,
            service,
            residents,
        };
        cluster.report().await;
        cluster
    }

    /// Plays the exporters.
    async fn report(&self) {
        let victims = self.victims().await;
        for node in NODES {
            let (mut free, mut names) = ([ZONE_CPUS; 2], Vec::new());
            for (name, on, zone, cpus) in &self.residents {
                if *on == node && !victims.contains(name) {
                    free[*zone] -= cpus;
                    names.push(name);
                }
            }
            let report = nrt_of_size(node, [ZONE_CPUS; 2], free, &fingerprint(names));
            self.world.apply(without_memory(report)).await;
        }
        wait_until_at_rest(&self.service.running).await;
    }

    async fn submit(&self, name: &str, cpus: u32, class: &str) {
        let mut pod = pod(name, &[cpus]);
        pod["spec"]["schedulerName"] = json!(SCHEDULER);
        pod["spec"]["priorityClassName"] = json!(class);
        self.world.apply(pod).await;
    }

    /// The residents that are gone or terminating.
    async fn victims(&self) -> BTreeSet<String> {
        let mut victims: BTreeSet<String> = self
            .residents
            .iter()
            .map(|(name, ..)| name.clone())
            .collect();
        for pod in self.world.list(PODS).await {
            if pod["metadata"]["deletionTimestamp"].is_null() {
                victims.remove(pod["metadata"]["name"].as_str().unwrap());
            }
        }
        victims
    }

    /// Plays the kubelet for the victims, once there are this many.
    async fn let_victims_end(&self, count: usize) {
        eventually("the victims", async || self.victims().await.len() >= count).await;
        for pod in self.world.list(PODS).await {
            if !pod["metadata"]["deletionTimestamp"].is_null() {
                let path = format!(
                    "{PODS}/{}?gracePeriodSeconds=0",
                    pod["metadata"]["name"].as_str().unwrap()
                );
                // One without a grace period goes by itself.
                drop(self.world.request("DELETE", &path, None).await);
            }
        }
    }

    /// Has kube-scheduler try a pod several times more. Each time is a chance to preempt.
    async fn try_again(&self, pod: &str) {
        let calls = || {
            self.service
                .metric(r#"call_duration_seconds_count{code="200",verb="filter"}"#)
        };
        let (before, mut poke) = (calls(), 0);
        eventually("more attempts", async || {
            poke += 1;
            let change = json!({"metadata": {"annotations": {"poke": poke.to_string()}}});
            self.world.patch(&format!("{PODS}/{pod}"), change).await;
            calls() >= before + 6
        })
        .await;
    }

    /// kube-scheduler records a nomination and this condition in one write.
    async fn wait_until_unschedulable(&self, pod: &str) -> Value {
        eventually(format_args!("{pod} to be unschedulable"), async || {
            let status = stored(&self.world, pod).await["status"].take();
            if status["conditions"][0]["reason"] == "Unschedulable" {
                Ok(status)
            } else {
                Err(status.to_string())
            }
        })
        .await
    }

    async fn check_that_no_candidate_is_left_for(&self, pod: &str) {
        let status = self.wait_until_unschedulable(pod).await;
        assert!(
            status
                .to_string()
                .contains("no candidate node for preemption"),
            "{status}"
        );
        assert_eq!(self.victims().await.len(), 0);
    }

    /// The report comes late, and the victim's replacement is there before it.
    async fn check_that_one_victim_is_enough(&self) {
        self.submit("urgent", 4, "high").await;
        self.let_victims_end(1).await;
        self.try_again("urgent").await;
        self.submit("replacement", 4, "").await;
        self.wait_until_unschedulable("replacement").await;
        assert_eq!(self.victims().await.len(), 1);

        self.report().await;
        let node = wait_for_node(&self.world, "urgent").await;
        let victims = Vec::from_iter(self.victims().await);
        assert!(
            victims.len() == 1 && victims[0].starts_with(&node),
            "{victims:?} made room on {node}"
        );
        assert_eq!(
            stored(&self.world, "replacement").await["spec"]["nodeName"],
            Value::Null
        );
    }
}

#[tokio::test]
async fn a_pod_that_needs_one_victim_costs_one() {
    Cluster::full_of(4, 0, json!({}))
        .await
        .check_that_one_victim_is_enough()
        .await;
}

#[tokio::test]
async fn a_pod_that_needs_one_victim_costs_one_with_whole_pods_in_the_call_and_a_grace_period() {
    Cluster::full_of(4, 30, json!({"nodeCacheCapable": false}))
        .await
        .check_that_one_victim_is_enough()
        .await;
}

#[tokio::test]
async fn a_pod_that_needs_one_victim_costs_one_without_the_preempt_verb() {
    Cluster::full_of(4, 0, without_preempt_verb())
        .await
        .check_that_one_victim_is_enough()
        .await;
}

#[tokio::test]
async fn a_pod_that_fits_no_zone_costs_no_victim() {
    let cluster = Cluster::full_of(4, 0, json!({})).await;
    cluster.submit("wide", 6, "high").await;
    cluster.check_that_no_candidate_is_left_for("wide").await;
}

#[tokio::test]
async fn victims_that_may_be_in_different_zones_are_spared() {
    let cluster = Cluster::full_of(2, 0, json!({})).await;
    cluster.submit("urgent", 4, "high").await;
    cluster.check_that_no_candidate_is_left_for("urgent").await;
}

#[tokio::test]
async fn without_the_preempt_verb_a_pod_that_fits_no_zone_costs_no_victim_if_the_filter_is_called()
{
    let cluster = Cluster::full_of(4, 0, without_preempt_verb()).await;
    for pod in ["full-0-0", "full-0-1"] {
        cluster
            .world
            .kubelet()
            .finish_pod_deletion("default", pod)
            .await;
    }
    cluster.report().await;
    // kube-scheduler has seen the node empty once it offers it.
    cluster.submit("probe", 7, "").await;
    eventually("the probe to be turned away", async || {
        stored(&cluster.world, "probe").await["status"]
            .to_string()
            .contains(UNALIGNED)
    })
    .await;
    cluster.submit("wide", 6, "high").await;
    assert_eq!(
        cluster.wait_until_unschedulable("wide").await["nominatedNodeName"],
        Value::Null
    );
    cluster.try_again("wide").await;
    assert_eq!(
        Vec::from_iter(cluster.victims().await),
        ["full-0-0", "full-0-1"]
    );
}

/// With every node full, kube-scheduler preempts before it makes any call.
#[tokio::test]
async fn without_the_preempt_verb_a_preemption_that_was_in_vain_is_not_repeated() {
    let cluster = Cluster::full_of(4, 0, without_preempt_verb()).await;
    cluster.submit("wide", 6, "high").await;
    cluster.let_victims_end(2).await;
    cluster.try_again("wide").await;
    cluster.report().await;
    // If it took the room, the next attempt would again make no call.
    cluster.submit("replacement", 4, "").await;
    cluster.wait_until_unschedulable("replacement").await;
    cluster.try_again("wide").await;
    assert_eq!(cluster.victims().await.len(), 2);

    cluster
        .world
        .kubelet()
        .finish_pod_deletion("default", "wide")
        .await;
    wait_for_node(&cluster.world, "replacement").await;
}
