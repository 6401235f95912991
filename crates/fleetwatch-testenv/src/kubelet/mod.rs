//! Plays the kubelet, and the reports of the workload controllers, on a control plane that has neither.

mod workloads;

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

pub use self::workloads::Rollout;
use crate::{ControlPlane, error::or_fail, rest::elements};

const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";

/// A node to register. It starts as Linux on amd64 with 8 CPUs, 32 GiB and room for 110 pods.
#[derive(Clone, Debug)]
#[must_use]
pub struct NodeTemplate {
    name: String,
    labels: BTreeMap<String, String>,
    allocatable: BTreeMap<String, String>,
}

impl NodeTemplate {
    /// A node with this name.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            labels: BTreeMap::new(),
            allocatable: BTreeMap::new(),
        }
        .label("kubernetes.io/hostname", name)
        .label("kubernetes.io/os", "linux")
        .label("kubernetes.io/arch", "amd64")
        .allocatable("cpu", "8")
        .allocatable("memory", "32Gi")
        .allocatable("pods", "110")
    }

    /// Sets a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Sets the capacity and the allocatable amount of a resource.
    pub fn allocatable(mut self, resource: &str, quantity: &str) -> Self {
        self.allocatable
            .insert(resource.to_owned(), quantity.to_owned());
        self
    }
}

impl From<&str> for NodeTemplate {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

/// A pod's `status.phase`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub enum PodPhase {
    /// Its containers are waiting.
    Pending,
    /// Its containers run and are ready.
    Running,
    /// Its containers exited with 0.
    Succeeded,
    /// Its containers exited with 1.
    Failed,
}

/// Makes the writes that the kubelets of a cluster would. Its methods panic when the server refuses.
#[derive(Clone, Copy, Debug)]
pub struct Kubelet<'a> {
    plane: &'a ControlPlane,
}

/// Nodes and pods.
impl ControlPlane {
    /// A stand-in for the kubelet of every node.
    pub fn kubelet(&self) -> Kubelet<'_> {
        Kubelet { plane: self }
    }
}

impl Kubelet<'_> {
    /// Creates a ready node, and removes the not-ready taint that admission puts on it.
    pub async fn register_node(self, node: impl Into<NodeTemplate>) -> Value {
        let NodeTemplate {
            name,
            labels,
            allocatable,
        } = node.into();
        let node = json!({
            "metadata": { "name": name, "labels": labels },
            "status": { "capacity": allocatable, "allocatable": allocatable, "conditions": [node_ready(&self.now())] },
        });
        self.plane.create("/api/v1/nodes", node).await;
        self.update(&format!("/api/v1/nodes/{name}"), |node| {
            let taints =
                elements(&node["spec"]["taints"]).filter(|taint| taint["key"] != NOT_READY_TAINT);
            json!({ "spec": { "taints": taints.collect::<Vec<_>>() } })
        })
        .await
    }

    /// Renews a node's Lease and the heartbeat time of its conditions. The node always changes.
    pub async fn heartbeat(self, node: &str) -> Value {
        self.plane
            .apply(json!({
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "metadata": { "namespace": "kube-node-lease", "name": node },
                "spec": {
                    "holderIdentity": node,
                    "leaseDurationSeconds": 40,
                    "renewTime": format!("{:.6}", self.plane.now()),
                },
            }))
            .await;
        self.update(&format!("/api/v1/nodes/{node}/status"), |node| {
            let mut conditions: Vec<_> = elements(&node["status"]["conditions"]).cloned().collect();
            if conditions.is_empty() {
                conditions.push(node_ready(&self.now()));
            }
            for condition in &mut conditions {
                condition["lastHeartbeatTime"] =
                    after(&condition["lastHeartbeatTime"], self.plane.now()).into();
            }
            json!({ "status": { "conditions": conditions } })
        })
        .await
    }

    /// Assigns a pod to a node, as the scheduler would.
    pub async fn bind_pod(self, namespace: &str, pod: &str, node: &str) {
        let binding =
            json!({ "metadata": { "name": pod }, "target": { "kind": "Node", "name": node } });
        self.plane
            .create(&format!("{}/binding", pod_path(namespace, pod)), binding)
            .await;
    }

    /// Sets a pod's phase, with container statuses and conditions to match.
    pub async fn set_pod_phase(self, namespace: &str, pod: &str, phase: PodPhase) -> Value {
        self.update(&format!("{}/status", pod_path(namespace, pod)), |pod| {
            pod_status(pod, phase, &self.now(), |_| phase == PodPhase::Running)
        })
        .await
    }

    /// Makes a pod `Running` and sets one container's readiness. The others keep theirs, at first unready.
    pub async fn set_container_ready(
        self,
        namespace: &str,
        pod: &str,
        container: &str,
        ready: bool,
    ) -> Value {
        self.update(&format!("{}/status", pod_path(namespace, pod)), |current| {
            let exists =
                elements(&current["spec"]["containers"]).any(|spec| spec["name"] == container);
            assert!(
                exists,
                "the pod {namespace}/{pod} has no container {container:?}"
            );
            pod_status(current, PodPhase::Running, &self.now(), |name| {
                let mut statuses = elements(&current["status"]["containerStatuses"]);
                if name == container {
                    ready
                } else {
                    statuses.any(|status| status["name"] == *name && status["ready"] == true)
                }
            })
        })
        .await
    }

    /// Ends a pod's grace period, as a kubelet does once the containers are gone. Finalizers still hold it.
    pub async fn finish_pod_deletion(self, namespace: &str, pod: &str) {
        self.plane
            .delete(&format!(
                "{}?gracePeriodSeconds=0",
                pod_path(namespace, pod)
            ))
            .await;
    }

    fn now(self) -> String {
        format!("{:.0}", self.plane.now())
    }

    /// Patches an object based on its current state, starting over if someone else writes in between.
    async fn update(self, path: &str, patch_for: impl Fn(&Value) -> Value) -> Value {
        let mut conflicts_left = 100;
        loop {
            let current = self.plane.get(path).await;
            let mut patch = patch_for(&current);
            patch["metadata"] =
                json!({ "resourceVersion": current["metadata"]["resourceVersion"] });
            match self.plane.rest.patch(path, &patch).await {
                Err(error) if error.code() == Some(409) && conflicts_left > 0 => {
                    conflicts_left -= 1
                }
                result => return or_fail(result),
            }
        }
    }
}

fn pod_path(namespace: &str, pod: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods/{pod}")
}

/// The present, or a second after `previous` if that is later: these times have no finer resolution.
fn after(previous: &Value, now: Timestamp) -> String {
    let previous = previous
        .as_str()
        .and_then(|time| time.parse::<Timestamp>().ok());
    let next = previous.and_then(|time| Timestamp::from_second(time.as_second() + 1).ok());
    format!("{:.0}", next.unwrap_or_default().max(now))
}

fn node_ready(time: &str) -> Value {
    json!({
        "type": "Ready",
        "status": "True",
        "reason": "KubeletReady",
        "lastHeartbeatTime": time,
        "lastTransitionTime": time,
    })
}

fn pod_status(pod: &Value, phase: PodPhase, now: &str, is_ready: impl Fn(&Value) -> bool) -> Value {
    let started = pod["status"]["startTime"].as_str().unwrap_or(now);
    let exited = |code: u8, reason: &str| json!({ "terminated": { "exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now } });
    let state = match phase {
        PodPhase::Pending => json!({ "waiting": { "reason": "ContainerCreating" } }),
        PodPhase::Running => json!({ "running": { "startedAt": started } }),
        PodPhase::Succeeded => exited(0, "Completed"),
        PodPhase::Failed => exited(1, "Error"),
    };
    let containers: Vec<_> = elements(&pod["spec"]["containers"])
        .map(|container| {
            json!({
                "name": container["name"],
                "image": container["image"],
                "imageID": "",
                "restartCount": 0,
                "started": phase == PodPhase::Running,
                "ready": is_ready(&container["name"]),
                "state": state,
            })
        })
        .collect();

    let ready = containers
        .iter()
        .all(|container| container["ready"] == true);
    let mut conditions: Vec<_> = elements(&pod["status"]["conditions"]).cloned().collect();
    let gates_are_open = elements(&pod["spec"]["readinessGates"]).all(|gate| {
        conditions
            .iter()
            .any(|it| it["type"] == gate["conditionType"] && it["status"] == "True")
    });
    for (kind, holds) in [
        ("Initialized", true),
        ("ContainersReady", ready),
        ("Ready", ready && gates_are_open),
    ] {
        let status = if holds { "True" } else { "False" };
        // One that is already right keeps its transition time.
        conditions.retain(|condition| condition["type"] != kind || condition["status"] == status);
        if !conditions.iter().any(|condition| condition["type"] == kind) {
            conditions.push(json!({ "type": kind, "status": status, "lastTransitionTime": now }));
        }
    }
    json!({ "status": {
        "phase": phase,
        "startTime": started,
        "conditions": conditions,
        "containerStatuses": containers,
    }})
}
