//! The cluster that the tests take turns on, the objects that they put there, and the running extender.

use std::{collections::BTreeSet, ops::Deref};

use clap::Parser;
use fleetwatch::{Manager, Running, kube::Config, prometheus::TextEncoder};
use fleetwatch_testenv::{
    ControlPlane, FaultProxy, Identity, Match, NodeTemplate, PodPhase, eventually,
    wait_until_at_rest,
};
use fleetwatch_topology::{Extender, Options, RETRY_ANNOTATION, crds, rights};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};
use twox_hash::XxHash64;

use crate::client::Client;

pub const NODE: &str = "worker-0";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const NRTS: &str = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies";

pub const NO_PODS: &str = "pfp0v001ef46db3751d8e999";
pub const WEB: &str = "pfp0v001e2494ad8715b4de9";
pub const WEB_AND_JOB: &str = "pfp0v0019c08a0d34b4577eb";

pub const PASSES: &str = "";
pub const UNALIGNED: &str = "cannot align pod";
pub const INVALID: &str = "invalid node topology data";

pub fn options(flags: &str) -> Options {
    #[derive(Parser)]
    #[command(args_override_self = true)]
    struct Command {
        #[command(flatten)]
        options: Options,
    }
    let flags = format!("topology --extender-listen 127.0.0.1:0 --resync-period 0.05 {flags}");
    Command::parse_from(flags.split_whitespace()).options
}

/// Installs the CRD, and returns an account with exactly the rights that the extender declares.
pub async fn prepare(plane: &ControlPlane) -> Identity {
    plane.install_crds(crds()).await;
    plane
        .identity("default", "topology", rights("default", &options("")))
        .await
}

pub fn build(config: Config, flags: &str) -> (Manager, Client) {
    let extender = Extender::listen(options(flags)).unwrap();
    let client = Client(extender.address());
    (
        extender.install(Manager::new("test").config(config)),
        client,
    )
}

pub fn node(name: &str) -> NodeTemplate {
    NodeTemplate::new(name)
        .allocatable("cpu", "1000")
        .allocatable("memory", "1Ti")
        .allocatable("example.com/nic", "2")
}

/// Policy `single-numa-node`, pod scope, and 16Gi and a NIC in each zone.
pub fn nrt(node: &str, cpus: [u32; 2], fingerprint: &str) -> Value {
    nrt_of_size(node, cpus, cpus, fingerprint)
}

/// The same, with `free` of each zone's `size` CPUs not in use.
pub fn nrt_of_size(node: &str, size: [u32; 2], free: [u32; 2], fingerprint: &str) -> Value {
    let resource = |name: &str, size: Value, free: Value| json!({"name": name, "capacity": size, "allocatable": size, "available": free});
    let zone = |id: usize| {
        let resources = [
            resource("cpu", json!(size[id]), json!(free[id])),
            resource("example.com/nic", json!("1"), json!("1")),
            resource("memory", json!("16Gi"), json!("16Gi")),
        ];
        json!({"name": format!("node-{id}"), "type": "Node", "resources": resources})
    };
    json!({
        "apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology",
        "metadata": {"name": node},
        "zones": [zone(0), zone(1)],
        "attributes": [
            {"name": "topologyManagerPolicy", "value": "single-numa-node"},
            {"name": "topologyManagerScope", "value": "pod"},
            {"name": "nodeTopologyPodsFingerprint", "value": fingerprint},
        ],
    })
}

/// As on a node whose memory manager is off, which is the kubelet's default.
pub fn without_memory(mut nrt: Value) -> Value {
    for zone in nrt["zones"].as_array_mut().unwrap() {
        zone["resources"]
            .as_array_mut()
            .unwrap()
            .retain(|resource| resource["name"] != "memory");
    }
    nrt
}

/// Of these pods in the namespace `default`.
pub fn fingerprint(pods: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let seed = XxHash64::oneshot(0, b"default");
    let hashes: BTreeSet<u64> = pods
        .into_iter()
        .map(|pod| XxHash64::oneshot(seed, pod.as_ref().as_bytes()))
        .collect();
    let bytes: Vec<u8> = hashes.into_iter().flat_map(u64::to_le_bytes).collect();
    format!("pfp0v001{:016x}", XxHash64::oneshot(0, &bytes))
}

/// A Guaranteed pod, with a container for each number of CPUs.
pub fn pod(name: &str, cpus: &[u32]) -> Value {
    let amounts = cpus.iter().map(|cpu| json!({"cpu": cpu, "memory": "1Gi"}));
    pod_with(
        name,
        amounts.map(|amounts| json!({"requests": amounts, "limits": amounts})),
    )
}

pub fn pod_with(name: &str, resources: impl IntoIterator<Item = Value>) -> Value {
    let container =
        |(n, resources)| json!({"name": format!("c{n}"), "image": "app", "resources": resources});
    let containers: Value = resources.into_iter().enumerate().map(container).collect();
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "default", "name": name},
        "spec": {"schedulerName": "topo-aware-scheduler", "containers": containers},
    })
}

pub async fn stored(plane: &ControlPlane, pod: &str) -> Value {
    plane.get(&format!("{PODS}/{pod}")).await
}

pub fn retry_mark(pod: &Value) -> Option<&str> {
    pod["metadata"]["annotations"][RETRY_ANNOTATION].as_str()
}

pub fn bindings() -> Match {
    Match::create("pods").subresource("binding")
}

/// Nodes and NRTs have no namespace and pods are watched everywhere, so one test at a time has the cluster.
pub struct World {
    plane: &'static ControlPlane,
    /// Between the extender and the API server.
    pub proxy: FaultProxy,
    account: MutexGuard<'static, Option<Identity>>,
}

impl World {
    /// No pods, and `worker-0` with 8 CPUs free in each zone.
    pub async fn new() -> Self {
        static TURN: Mutex<Option<Identity>> = Mutex::const_new(None);
        let (plane, mut account) = (ControlPlane::shared().await, TURN.lock().await);
        if account.is_none() {
            *account = Some(prepare(plane).await);
        }
        let at_once = json!({"gracePeriodSeconds": 0});
        for collection in [PODS, NRTS, "/api/v1/nodes"] {
            plane
                .request("DELETE", collection, Some(at_once.clone()))
                .await
                .unwrap();
        }
        plane.kubelet().register_node(node(NODE)).await;
        plane.apply(nrt(NODE, [8, 8], NO_PODS)).await;
        Self {
            plane,
            proxy: FaultProxy::start(plane).unwrap(),
            account,
        }
    }

    pub fn account(&self) -> &Identity {
        self.account.as_ref().unwrap()
    }

    pub async fn launch(&self, flags: &str) -> Service {
        let (manager, client) = build(self.account().sign_in(self.proxy.config()), flags);
        Service {
            running: manager
                .listen(([127, 0, 0, 1], 0).into())
                .start()
                .await
                .unwrap(),
            client,
        }
    }

    /// Launches the extender and waits until it has loaded.
    pub async fn start(&self, flags: &str) -> Service {
        let service = self.launch(flags).await;
        wait_until_at_rest(&service.running).await;
        service
    }

    /// Puts a pod on `worker-0` as another scheduler would, and has the kubelet report this phase.
    pub async fn place_foreign(&self, name: &str, cpus: u32, phase: PodPhase) {
        let mut pod = pod(name, &[cpus]);
        pod["spec"]["schedulerName"] = json!("default-scheduler");
        pod["spec"]["nodeName"] = json!(NODE);
        self.apply(pod).await;
        self.set_phase(name, phase).await;
    }

    pub async fn set_phase(&self, pod: &str, phase: PodPhase) {
        self.kubelet().set_pod_phase("default", pod, phase).await;
    }
}

impl Deref for World {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.plane
    }
}

pub struct Service {
    pub running: Running,
    client: Client,
}

impl Service {
    /// The value of a series, named without `fleetwatch_topology_`.
    pub fn metric(&self, series: &str) -> u64 {
        let text = TextEncoder::new()
            .encode_to_string(&self.running.metrics().gather())
            .unwrap();
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(&format!("fleetwatch_topology_{series} ")));
        value.map_or(0, |value| value.parse().unwrap())
    }

    /// Waits until it has seen every change so far, and has run a whole round of resync after that.
    pub async fn resync(&self) {
        wait_until_at_rest(&self.running).await;
        let before = self.metric("resync_rounds_total");
        eventually("a resync", async || {
            self.metric("resync_rounds_total") >= before + 2
        })
        .await;
    }

    pub async fn wait_for_verdict(&self, pod: &Value, node: &str, expected: &str) {
        eventually(
            format_args!("the verdict {expected:?}"),
            async || match self.filter(pod, node).await {
                verdict if verdict == expected => Ok(()),
                verdict => Err(format!("it is {verdict:?}")),
            },
        )
        .await;
    }
}

impl Deref for Service {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
