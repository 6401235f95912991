//! A host and its members in memory. The test plays the federation controller, and so decides who is ready.

use std::{collections::BTreeMap, ops::Deref};

use fleetwatch::{Manager, Running, providers::Secrets};
use fleetwatch_propagation::{Options, crds, install, rights};
use fleetwatch_testenv::{
    ControlPlane, FaultProxy, Grant, Identity, Match, eventually, wait_until_at_rest,
};
use serde_json::{Value, json};

pub const API: &str = "/apis/core.kubeadmiral.io/v1alpha1";
pub const SYSTEM: &str = "kube-admiral-system";
pub const POLICY: &str = "kubeadmiral.io/propagation-policy-name";
pub const OVERRIDES: &str = "kubeadmiral.io/override-policy-name";
pub const WEB: &str = "/apis/apps/v1/namespaces/shop/deployments/web";
pub const RECORD: &str =
    "/apis/core.kubeadmiral.io/v1alpha1/namespaces/shop/federatedobjects/web-deployments.apps";
pub const JOB: &str = "/apis/batch/v1/namespaces/shop/jobs/once";
pub const CLAIM: &str = "/api/v1/namespaces/shop/persistentvolumeclaims/data";
pub const SETTINGS: &str = "/api/v1/namespaces/shop/configmaps/settings";

pub struct World {
    pub host: ControlPlane,
    pub proxy: FaultProxy,
    /// It has exactly the rights that the controller declares, and those for Leases.
    pub account: Identity,
    pub members: BTreeMap<&'static str, (ControlPlane, FaultProxy)>,
}

impl Deref for World {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.host
    }
}

pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    let namespace =
        (!kind.starts_with("Cluster") && !kind.starts_with("Federated")).then_some("shop");
    json!({"apiVersion": "core.kubeadmiral.io/v1alpha1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

pub fn type_config(group: &str, kind: &str, mut spec: Value) -> Value {
    let (plural, scope) = (
        kind.to_lowercase() + "s",
        if ["Namespace", "ClusterRole"].contains(&kind) {
            "Cluster"
        } else {
            "Namespaced"
        },
    );
    spec["sourceType"] = json!({"group": group, "version": "v1", "kind": kind, "pluralName": plural, "scope": scope});
    object(
        "FederatedTypeConfig",
        format!("{plural}.{group}").trim_end_matches('.'),
        spec,
    )
}

pub fn deployments() -> Value {
    let paths = json!({"labelSelector": "spec.selector", "replicasSpec": "spec.replicas", "readyReplicasStatus": "status.readyReplicas"});
    type_config(
        "apps",
        "Deployment",
        json!({"pathDefinition": paths, "autoMigration": {"enabled": true}}),
    )
}

/// The policy `p`.
pub fn policy(spec: Value) -> Value {
    object("PropagationPolicy", "p", spec)
}

pub fn duplicate(members: &[&str]) -> Value {
    let placement: Vec<_> = members
        .iter()
        .map(|name| json!({"cluster": name}))
        .collect();
    policy(json!({"schedulingMode": "Duplicate", "placement": placement}))
}

pub fn divide(weights: &[(&str, u32)]) -> Value {
    let placement: Vec<_> = weights
        .iter()
        .map(|(name, weight)| json!({"cluster": name, "preferences": {"weight": weight}}))
        .collect();
    policy(json!({"schedulingMode": "Divide", "placement": placement}))
}

/// A Deployment that names the policy `p`, and uses the ConfigMap `settings`.
pub fn web(replicas: u32) -> Value {
    let container = json!({"name": "app", "image": "shop/web:1", "envFrom": [{"configMapRef": {"name": "settings"}}]});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"namespace": "shop", "name": "web", "labels": {POLICY: "p", "team": "a"}},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": "web"}},
            "template": {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}},
        },
    })
}

/// All that it takes to place the Deployment with the claim `data`.
pub fn web_with_claim(policy: Value) -> [Value; 4] {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"namespace": "shop", "name": "data"}, "spec": spec});
    let mut source = web(1);
    source["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "a", "persistentVolumeClaim": {"claimName": "data"}}]);
    [
        type_config("", "PersistentVolumeClaim", json!({})),
        policy,
        claim,
        source,
    ]
}

pub fn job() -> Value {
    let pod =
        json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}});
    let metadata = json!({"namespace": "shop", "name": "once", "labels": {POLICY: "p"}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": pod}})
}

pub fn settings(value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "shop", "name": "settings"}, "data": {"value": value}})
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

pub fn cluster(name: &str) -> String {
    format!("{API}/federatedclusters/{name}")
}

pub fn annotations(all: Value) -> Value {
    json!({"metadata": {"annotations": all}})
}

pub fn condition_in(object: &Value) -> Value {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions
        .find(|it| it["type"] == "Propagated")
        .cloned()
        .unwrap_or_default()
}

pub async fn set_ready(host: &ControlPlane, member: &str, is_ready: bool) {
    let time = format!("{:.0}", host.now());
    let condition = |name, holds| {
        let status = if holds { "True" } else { "False" };
        json!({"type": name, "status": status, "reason": "Test", "message": "", "lastProbeTime": time, "lastTransitionTime": time})
    };
    let status = json!({"status": {"conditions": [condition("Joined", true), condition("Ready", is_ready)]}});
    host.patch(&format!("{}/status", cluster(member)), status)
        .await;
}

/// Prepares a host with the type configs of Deployments and ConfigMaps.
pub async fn furnish(host: &ControlPlane) {
    let filter = tracing_subscriber::EnvFilter::from_default_env();
    let _ = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_test_writer()
        .try_init();
    host.install_crds(fleetwatch_federation::crds().into_iter().chain(crds()))
        .await;
    for object in [
        namespace(SYSTEM),
        namespace("shop"),
        deployments(),
        type_config("", "ConfigMap", json!({})),
    ] {
        host.apply(object).await;
    }
}

pub async fn join(host: &ControlPlane, name: &str, kubeconfig: String) {
    let metadata = json!({"namespace": SYSTEM, "name": name, "labels": {"sigs.k8s.io/multicluster-runtime-kubeconfig": "true"}});
    host.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"kubeconfig": kubeconfig}})).await;
    host.apply(object(
        "FederatedCluster",
        name,
        json!({"apiEndpoint": "127.0.0.1:1", "secretRef": {"name": name}}),
    ))
    .await;
    set_ready(host, name, true).await;
}

pub fn manager(base: Manager, options: Options) -> Manager {
    install(base.namespace(SYSTEM).members(Secrets::default()), options).unwrap()
}

/// Waits for an Event of this reason in the namespace, and returns its note.
pub async fn event(host: &ControlPlane, namespace: &str, reason: &str) -> String {
    let path = format!("/api/v1/namespaces/{namespace}/events?fieldSelector=reason={reason}");
    let event = eventually(format!("an Event {reason}"), async || {
        host.list(&path).await.pop()
    })
    .await;
    event["message"].as_str().unwrap().to_owned()
}

impl World {
    pub async fn new(names: &[&'static str]) -> Self {
        let host = ControlPlane::in_memory().await;
        furnish(&host).await;
        let leases = Grant::new(
            "coordination.k8s.io",
            &["leases"],
            &["get", "list", "watch", "create", "update", "delete"],
        );
        let account = host
            .identity(SYSTEM, "propagation", rights().into_iter().chain([leases]))
            .await;
        let mut members = BTreeMap::new();
        for name in names {
            let plane = ControlPlane::in_memory().await;
            let proxy = FaultProxy::start(&plane).unwrap();
            join(&host, name, proxy.kubeconfig()).await;
            members.insert(*name, (plane, proxy));
        }
        Self {
            proxy: FaultProxy::start(&host).unwrap(),
            host,
            account,
            members,
        }
    }

    pub fn base(&self) -> Manager {
        self.proxy
            .connect(Manager::new("test"))
            .config(self.account.sign_in(self.proxy.config()))
    }

    pub async fn start_with(&self, options: Options) -> Running {
        let running = manager(self.base(), options).start().await.unwrap();
        wait_until_at_rest(&running).await;
        running
    }

    /// Stores the objects, and starts a manager.
    pub async fn run(&self, objects: impl IntoIterator<Item = Value>) -> Running {
        for object in objects {
            self.apply(object).await;
        }
        self.start_with(Options::default()).await
    }

    pub async fn store(&self, running: &Running, object: Value) {
        self.apply(object).await;
        wait_until_at_rest(running).await;
    }

    pub async fn change(&self, running: &Running, path: &str, patch: Value) {
        self.patch(path, patch).await;
        wait_until_at_rest(running).await;
    }

    pub async fn remove(&self, running: &Running, path: &str) {
        self.delete(path).await;
        wait_until_at_rest(running).await;
    }

    pub async fn set_ready(&self, running: &Running, member: &str, is_ready: bool) {
        set_ready(self, member, is_ready).await;
        wait_until_at_rest(running).await;
    }

    pub async fn rejoin(&self, running: &Running, member: &str) {
        join(self, member, self.members[member].1.kubeconfig()).await;
        wait_until_at_rest(running).await;
    }

    pub fn member(&self, name: &str) -> &ControlPlane {
        &self.members[name].0
    }

    /// The members that have an object, such as `eu us`, each with its replicas if it has any: `eu=2 us=1`.
    pub async fn copies(&self, path: &str) -> String {
        let mut found = Vec::new();
        for (name, (plane, _)) in &self.members {
            found.extend(
                plane
                    .get_opt(path)
                    .await
                    .map(|copy| match &copy["spec"]["replicas"] {
                        Value::Null => name.to_string(),
                        replicas => format!("{name}={replicas}"),
                    }),
            );
        }
        found.join(" ")
    }

    /// The reason and the message of the Deployment's record.
    pub async fn verdict(&self) -> String {
        let condition = condition_in(&self.get(RECORD).await);
        let text = |field: &str| condition[field].as_str().unwrap_or_default().to_owned();
        format!("{}: {}", text("reason"), text("message"))
            .trim_start_matches(": ")
            .into()
    }

    /// Those that any cluster has been sent, Events included.
    pub fn writes(&self) -> Vec<String> {
        let proxies = self
            .members
            .values()
            .map(|(_, proxy)| proxy)
            .chain([&self.proxy]);
        let requests = proxies.flat_map(|proxy| proxy.requests_matching(Match::any().writes()));
        requests
            .map(|request| format!("{:?} {}", request.verb(), request.path()))
            .collect()
    }

    /// Asserts that a new manager writes nothing, within a minute.
    pub async fn restart(&self, running: Running, options: Options) -> Running {
        running.shutdown().await.unwrap();
        self.members
            .values()
            .map(|(_, proxy)| proxy)
            .chain([&self.proxy])
            .for_each(FaultProxy::clear_requests);
        let running = self.start_with(options).await;
        pass(60).await;
        assert_eq!(self.writes(), [""; 0]);
        running
    }
}

/// Moves the virtual clock.
pub async fn pass(seconds: u64) {
    tokio::time::sleep(std::time::Duration::from_secs(seconds)).await;
}
