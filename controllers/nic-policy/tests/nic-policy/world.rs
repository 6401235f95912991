//! A clean cluster with the controller running in it, and the objects that tests put there.

use std::ops::Deref;

use fleetwatch::{Manager, Running};
use fleetwatch_nic_policy::{
    DEFAULT_NAMESPACE, NIC_LABEL, POLICY_NAME, WAIT_LABEL, crds, install, rights,
};
use fleetwatch_testenv::{
    ControlPlane, FaultProxy, Identity, NodeTemplate, Rollout, eventually, wait_until_at_rest,
};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

pub const NAMESPACE: &str = DEFAULT_NAMESPACE;
pub const POLICIES: &str = "/apis/mellanox.com/v1alpha1/nicclusterpolicies";
pub const POLICY: &str = "/apis/mellanox.com/v1alpha1/nicclusterpolicies/nic-cluster-policy";
pub const DAEMON_SETS: &str = "/apis/apps/v1/namespaces/nvidia-network-operator/daemonsets";
pub const PODS: &str = "/api/v1/namespaces/nvidia-network-operator/pods";
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/nvidia-network-operator/configmaps";
pub const ACCOUNTS: &str = "/api/v1/namespaces/nvidia-network-operator/serviceaccounts";

pub const OS_LABEL: &str = "feature.node.kubernetes.io/system-os_release.ID";
pub const KERNEL_LABEL: &str = "feature.node.kubernetes.io/kernel-version.full";
pub const ARCH_LABEL: &str = "kubernetes.io/arch";
pub const KERNEL: &str = "5.15.0-78-generic";
pub const NEWER_KERNEL: &str = "6.8.0-31-generic";
pub const DAEMON_SET: &str = "mofed-ubuntu22.04-54669c9886-ds";
pub const NEWER_DAEMON_SET: &str = "mofed-ubuntu22.04-d57dd4984-ds";
pub const RDMA_PLUGIN: &str = "rdma-shared-dp-ds";
pub const IMAGE: &str = "nvcr.io/nvidia/mellanox/doca-driver:24.10-0.7.0.0-0-ubuntu22.04-amd64";

const MANUAL: &str = include_str!("../../../../docs/controllers/nic-policy.md");

/// The YAML example in the manual that has this text.
pub fn example_with(text: &str) -> &'static str {
    let mut blocks = MANUAL
        .split("```")
        .filter_map(|block| block.strip_prefix("yaml\n"));
    blocks.find(|block| block.contains(text)).unwrap()
}

/// Nodes and policies have no namespace, so tests take turns at the shared control plane.
pub struct Turn {
    pub plane: &'static ControlPlane,
    account: MutexGuard<'static, Option<Identity>>,
}

impl Turn {
    pub async fn take() -> Self {
        static ACCOUNT: Mutex<Option<Identity>> = Mutex::const_new(None);
        let mut account = ACCOUNT.lock().await;
        let plane = ControlPlane::shared().await;
        if account.is_none() {
            *account = Some(prepare(plane).await);
        }
        // At the start, because a test that fails does not reach its end.
        for collection in [POLICIES, "/api/v1/nodes", DAEMON_SETS, CONFIG_MAPS] {
            plane.delete(collection).await;
        }
        plane
            .delete(&format!(
                "{ACCOUNTS}?fieldSelector=metadata.name=ofed-driver"
            ))
            .await;
        for pod in plane.list(PODS).await {
            plane
                .kubelet()
                .finish_pod_deletion(NAMESPACE, name_of(&pod))
                .await;
        }
        Self { plane, account }
    }

    pub fn manager(&self, config: kube::Config) -> Manager {
        manager(self.account.as_ref().unwrap(), config)
    }
}

/// Returns an account with exactly the rights that the controller declares.
pub async fn prepare(plane: &ControlPlane) -> Identity {
    plane.install_crds(crds()).await;
    plane
        .create(
            "/api/v1/namespaces",
            json!({"metadata": {"name": NAMESPACE}}),
        )
        .await;
    plane
        .identity(NAMESPACE, "nic-policy", rights(NAMESPACE))
        .await
}

pub fn manager(account: &Identity, config: kube::Config) -> Manager {
    install(
        Manager::new("test")
            .config(account.sign_in(config))
            .namespace(NAMESPACE),
    )
    .unwrap()
}

pub struct World {
    pub manager: Running,
    pub proxy: FaultProxy,
    turn: Turn,
}

impl World {
    pub async fn start() -> Self {
        Self::start_in(Turn::take().await).await
    }

    pub async fn start_in(turn: Turn) -> Self {
        let proxy = FaultProxy::start(turn.plane).unwrap();
        let manager = turn.manager(proxy.config()).start().await.unwrap();
        wait_until_at_rest(&manager).await;
        Self {
            manager,
            proxy,
            turn,
        }
    }

    /// The driver is set, and `n1` has its ready pod, `driver-n1`.
    pub async fn with_ready_driver() -> Self {
        let world = Self::start().await;
        world.apply(policy(with_driver())).await;
        world.kubelet().register_node(nic_node("n1")).await;
        world.create(PODS, driver_pod("n1")).await;
        world
            .kubelet()
            .set_container_ready(NAMESPACE, "driver-n1", "mofed-container", true)
            .await;
        world.rest().await;
        assert_eq!(wait_label(&world, "n1").await, "false");
        world
    }

    /// Stops the controller, and leaves the cluster as it is.
    pub fn stop(self) -> Turn {
        self.turn
    }

    pub async fn rest(&self) {
        wait_until_at_rest(&self.manager).await;
    }

    pub async fn runs(&self) -> u64 {
        self.manager
            .controllers()
            .await
            .iter()
            .map(|controller| controller.runs)
            .sum()
    }

    /// The policy's state and the driver's, at rest.
    pub async fn states(&self) -> [Value; 2] {
        self.rest().await;
        let status = self.get(POLICY).await["status"].take();
        assert_eq!(status["appliedStates"][0]["name"], "state-OFED");
        [
            status["state"].clone(),
            status["appliedStates"][0]["state"].clone(),
        ]
    }

    /// The names of the DaemonSets, at rest.
    pub async fn daemon_sets(&self) -> Vec<String> {
        self.rest().await;
        self.list(DAEMON_SETS)
            .await
            .iter()
            .map(|set| name_of(set).to_owned())
            .collect()
    }

    /// A DaemonSet, at rest.
    pub async fn daemon_set(&self, name: &str) -> Value {
        self.rest().await;
        self.get(&format!("{DAEMON_SETS}/{name}")).await
    }

    /// A condition of the policy at rest, or null.
    pub async fn condition(&self, type_: &str) -> Value {
        self.rest().await;
        let policy = self.get(POLICY).await;
        let mut conditions = policy["status"]["conditions"].as_array().unwrap().iter();
        conditions
            .find(|condition| condition["type"] == type_)
            .cloned()
            .unwrap_or_default()
    }

    /// Reports that a DaemonSet has all of this many pods.
    pub async fn roll_out(&self, name: &str, pods: u32) {
        self.rest().await;
        self.kubelet()
            .set_daemon_set_rollout(NAMESPACE, name, Rollout::complete(pods))
            .await;
    }

    /// A node's wait label, at rest.
    pub async fn waits(&self, node: &str) -> Value {
        self.rest().await;
        wait_label(self, node).await
    }
}

impl Deref for World {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.turn.plane
    }
}

pub async fn wait_label(plane: &ControlPlane, node: &str) -> Value {
    plane.get(&format!("/api/v1/nodes/{node}")).await["metadata"]["labels"][WAIT_LABEL].clone()
}

pub async fn label(plane: &ControlPlane, node: &str, labels: Value) {
    plane
        .patch(
            &format!("/api/v1/nodes/{node}"),
            json!({"metadata": {"labels": labels}}),
        )
        .await;
}

/// Waits until the driver has this state, with this text in its message.
pub async fn await_driver_state(plane: &ControlPlane, state: &str, text: &str) {
    eventually(format!("the state {state} with {text:?}"), async || {
        let entry = plane.get(POLICY).await["status"]["appliedStates"][0].clone();
        let found = entry["state"] == state
            && entry["message"]
                .as_str()
                .is_some_and(|it| it.contains(text));
        found.then_some(()).ok_or(entry)
    })
    .await;
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub fn image_of(daemon_set: &Value) -> &Value {
    &daemon_set["spec"]["template"]["spec"]["containers"][0]["image"]
}

/// Each mount of the first container: its source, its path and its options.
pub fn mounts(daemon_set: &Value) -> Vec<String> {
    let pod = pod_of(daemon_set);
    let describe = |mount: &Value| {
        let volume = pod["volumes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|volume| volume["name"] == mount["name"]);
        let (host, config_map) = (
            &volume.unwrap()["hostPath"],
            &volume.unwrap()["configMap"]["name"],
        );
        let words = [
            &host["path"],
            config_map,
            &mount["subPath"],
            &mount["mountPath"],
            &host["type"],
            &mount["mountPropagation"],
        ];
        let words = words
            .into_iter()
            .filter_map(Value::as_str)
            .filter(|word| !word.is_empty());
        words
            .chain((mount["readOnly"] == true).then_some("read-only"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    pod["containers"][0]["volumeMounts"]
        .as_array()
        .unwrap()
        .iter()
        .map(describe)
        .collect()
}

pub fn pod_of(daemon_set: &Value) -> &Value {
    &daemon_set["spec"]["template"]["spec"]
}

pub fn requiring(expression: Value) -> Value {
    json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}})
}

pub fn plugin(config: &str) -> Value {
    json!({"repository": "registry.example", "image": "plugin", "version": "1", "config": config})
}

pub fn with_driver() -> Value {
    json!({"ofedDriver": {
        "repository": "nvcr.io/nvidia/mellanox", "image": "doca-driver", "version": "24.10-0.7.0.0-0",
    }})
}

pub fn policy(spec: Value) -> Value {
    policy_named(POLICY_NAME, spec)
}

pub fn policy_named(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "mellanox.com/v1alpha1", "kind": "NicClusterPolicy", "metadata": {"name": name}, "spec": spec})
}

pub fn node_without_kernel(name: &str) -> NodeTemplate {
    NodeTemplate::new(name).label(OS_LABEL, "ubuntu").label(
        "feature.node.kubernetes.io/system-os_release.VERSION_ID",
        "22.04",
    )
}

pub fn node(name: &str) -> NodeTemplate {
    node_without_kernel(name).label(KERNEL_LABEL, KERNEL)
}

pub fn nic_node(name: &str) -> NodeTemplate {
    node(name).label(NIC_LABEL, "true")
}

pub fn driver_pod(node: &str) -> Value {
    json!({
        "metadata": {
            "name": format!("driver-{node}"),
            "labels": {"nvidia.com/ofed-driver": "", "ds-owner": "NicClusterPolicy"},
        },
        "spec": {"nodeName": node, "containers": [{"name": "mofed-container", "image": IMAGE}]},
    })
}
