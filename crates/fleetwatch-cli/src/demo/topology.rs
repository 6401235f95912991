//! The demo's chapter on NUMA-aware scheduling. It plays the kubelet and the topology exporter.

use std::net::Ipv4Addr;

use fleetwatch::BoxError;
use fleetwatch_testenv::{ControlPlane, NodeTemplate, PodPhase, eventually};
use fleetwatch_topology::{Extender, Options, crds};
use serde_json::{Value, json};

use super::{narrator, stage::Stage};

const NODE: &str = "numa-1";
const SCHEDULER: &str = "topo-aware-scheduler";
/// The fingerprints of no pod, and of `default/web` alone.
const NO_PODS: &str = "pfp0v001ef46db3751d8e999";
const ONLY_WEB: &str = "pfp0v001e2494ad8715b4de9";

pub async fn chapter(stage: &Stage) -> Result<(), BoxError> {
    narrator::chapter(
        "NUMA-aware scheduling",
        "This extender keeps a real kube-scheduler from sending a pod to a node on which no one NUMA zone\n\
         holds it. It answers from the same caches that controllers read.",
    );
    if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        narrator::aside(
            "Left out, since there is no kube-scheduler to download for this platform.",
        );
        return Ok(());
    }
    set_up(stage).await?;
    let plane = &stage.plane;

    let title = "A pod asks for 10 CPUs; numa-1 has 16 free, but in two zones of 8";
    stage
        .step(
            title,
            async || submit(plane, "wide", 10).await,
            async || turned_away(plane, "wide").await,
        )
        .await?;

    let submit_two = async || {
        submit(plane, "web", 6).await;
        eventually("web to be bound", async || placed(plane, "web").await.0).await;
        submit(plane, "batch", 6).await;
    };
    let title =
        "Two pods ask for 6 each; the first is bound, and nobody knows yet which zone it will get";
    stage
        .step(title, submit_two, async || {
            turned_away(plane, "batch").await
        })
        .await?;

    let report_web = async || {
        plane
            .kubelet()
            .set_pod_phase("default", "web", PodPhase::Running)
            .await;
        report(plane, [2, 8], ONLY_WEB).await;
    };
    let title = "The first one starts, and the exporter reports that the other zone is still free";
    stage
        .step(title, report_web, async || placed(plane, "batch").await)
        .await?;

    stage.suggest("kubectl describe pod wide");
    Ok(())
}

async fn set_up(stage: &Stage) -> Result<(), BoxError> {
    let plane = &stage.plane;
    plane.install_crds(crds()).await;
    plane
        .kubelet()
        .register_node(NodeTemplate::new(NODE).allocatable("cpu", "16"))
        .await;
    report(plane, [8, 8], NO_PODS).await;

    let mut options = Options::default();
    options.extender_listen = (Ipv4Addr::LOCALHOST, 0).into();
    let extender = Extender::listen(options)?;
    let config = json!({
        "profiles": [{"schedulerName": SCHEDULER}],
        "extenders": [{
            "urlPrefix": format!("http://{}", extender.address()),
            "filterVerb": "filter", "prioritizeVerb": "prioritize", "bindVerb": "bind",
            "preemptVerb": "preempt", "weight": 1, "nodeCacheCapable": true,
        }],
    });
    stage
        .start(extender.install(stage.manager("default")))
        .await?;
    Ok(plane.start_scheduler(&config.to_string()).await?)
}

async fn report(plane: &ControlPlane, free_cpus: [u32; 2], fingerprint: &str) {
    let zone = |id: usize| {
        let resources = json!([{"name": "cpu", "available": free_cpus[id]}, {"name": "memory", "available": "16Gi"}]);
        json!({"name": format!("node-{id}"), "type": "Node", "resources": resources})
    };
    let topology = json!({
        "apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology",
        "metadata": {"name": NODE},
        "zones": [zone(0), zone(1)],
        "attributes": [
            {"name": "topologyManagerPolicy", "value": "single-numa-node"},
            {"name": "topologyManagerScope", "value": "pod"},
            {"name": "nodeTopologyPodsFingerprint", "value": fingerprint},
        ],
    });
    plane.apply(topology).await;
}

async fn submit(plane: &ControlPlane, name: &str, cpus: u32) {
    let container = json!({"name": "app", "image": "app", "resources": {"limits": {"cpu": cpus, "memory": "1Gi"}}});
    let spec = json!({"schedulerName": SCHEDULER, "nodeSelector": {"kubernetes.io/hostname": NODE}, "containers": [container]});
    plane
        .create(
            "/api/v1/namespaces/default/pods",
            json!({"metadata": {"name": name}, "spec": spec}),
        )
        .await;
}

async fn pod(plane: &ControlPlane, name: &str) -> Value {
    plane
        .get(&format!("/api/v1/namespaces/default/pods/{name}"))
        .await
}

async fn turned_away(plane: &ControlPlane, name: &str) -> (bool, String) {
    const REASON: &str = "cannot align pod";
    match &pod(plane, name).await["status"]["conditions"][0] {
        condition if condition["message"].to_string().contains(REASON) => (
            true,
            format!("{name} waits, and kube-scheduler says \"{REASON}\""),
        ),
        condition => (false, format!("the condition of {name} is {condition}")),
    }
}

async fn placed(plane: &ControlPlane, name: &str) -> (bool, String) {
    let pod = pod(plane, name).await;
    let node = pod["spec"]["nodeName"].as_str().unwrap_or("no node");
    (node == NODE, format!("{name} is bound to {node}"))
}
