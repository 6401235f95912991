//! A federation of a test's own, on two API servers that all tests share.
//!
//! The host and each member are proxies that add a label selector to lists and watches, so each shows only
//! its own slice of a server.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetwatch::{Manager, Running, prometheus::TextEncoder};
use fleetwatch_federation::{Options, member_rights, rights};
use fleetwatch_testenv::{
    ControlPlane, Fault, FaultProxy, Grant, Identity, Injection, Match, Verb, eventually,
};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

pub const API: &str = "/apis/core.kubeadmiral.io/v1alpha1";
pub const SLICE: &str = "slice";

pub struct World {
    pub host: &'static ControlPlane,
    /// The server behind every member.
    pub members: &'static ControlPlane,
    /// The system namespace. It also makes the names of cluster-scoped objects unique.
    pub namespace: String,
    pub proxy: FaultProxy,
    /// The controller's account in the host, with exactly the rights that it declares.
    pub account: Identity,
    /// Its account in the members: likewise, and it may read the kinds that the tests federate.
    pub bootstrap: Identity,
    _slice: Injection,
}

pub struct Member {
    /// Of its FederatedCluster, its Secret, and a namespace for its objects.
    pub name: String,
    pub proxy: FaultProxy,
    pub server: &'static ControlPlane,
    _slice: Injection,
}

/// Probes every second and damps nothing.
pub fn eager() -> Options {
    let mut options = Options::default();
    options.cluster_health_check_period = Duration::from_secs(1);
    options.cluster_status_threshold = Duration::ZERO;
    options
}

/// Probes once.
pub fn quiet() -> Options {
    let mut options = Options::default();
    options.cluster_health_check_period = Duration::from_secs(3600);
    options
}

fn slice(proxy: &FaultProxy, name: &str, resources: &'static [&str]) -> Injection {
    let reads = Match::any().verbs([Verb::List, Verb::Watch]);
    let selector = format!("labelSelector={SLICE}%3D{name}");
    let narrow = move |query: &str| match query.contains("labelSelector=") {
        true => query.replace("labelSelector=", &format!("{selector}%2C")),
        false => format!("{selector}&{query}"),
    };
    proxy.inject(
        reads.filter(|request| resources.contains(&request.resource())),
        Fault::rewrite_query(narrow),
    )
}

impl World {
    pub async fn new() -> Self {
        static MEMBERS: OnceCell<ControlPlane> = OnceCell::const_new();
        let filter = tracing_subscriber::EnvFilter::from_default_env();
        let _ = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_test_writer()
            .try_init();
        let host = ControlPlane::shared().await;
        let start = async || {
            host.install_crds(fleetwatch_federation::crds()).await;
            let plane = ControlPlane::builder().controller_manager(["serviceaccount-token"]);
            plane
                .api_server_flag("--enable-admission-plugins=OwnerReferencesPermissionEnforcement")
                .start()
                .await
                .unwrap()
        };
        let members = MEMBERS.get_or_init(start).await;
        let (namespace, proxy) = (
            host.namespace("system").await,
            FaultProxy::start(host).unwrap(),
        );
        let _slice = slice(
            &proxy,
            &namespace,
            &["federatedclusters", "federatedtypeconfigs"],
        );
        let account = host
            .identity(&namespace, "federation", rights(&namespace))
            .await;
        let federated = [
            Grant::new("", &["configmaps", "secrets"], &["list", "watch"]),
            Grant::new("apps", &["deployments", "daemonsets"], &["list", "watch"]),
        ];
        let grants = member_rights(&namespace).into_iter().chain(federated);
        let bootstrap = members.identity("default", &namespace, grants).await;
        Self {
            host,
            members,
            namespace,
            proxy,
            account,
            bootstrap,
            _slice,
        }
    }

    pub async fn start(&self, options: Options) -> Running {
        let config = self.account.sign_in(self.proxy.config());
        let manager = Manager::new("test")
            .config(config)
            .namespace(&self.namespace);
        fleetwatch_federation::install(manager, options)
            .unwrap()
            .start()
            .await
            .unwrap()
    }

    /// A cluster and its Secret, but no FederatedCluster yet.
    pub async fn member(&self) -> Member {
        let (name, proxy) = (
            self.members.namespace("member").await,
            FaultProxy::start(self.members).unwrap(),
        );
        let _slice = slice(
            &proxy,
            &name,
            &[
                "pods",
                "nodes",
                "configmaps",
                "secrets",
                "deployments",
                "daemonsets",
            ],
        );
        let member = Member {
            name,
            proxy,
            server: self.members,
            _slice,
        };
        self.set_token(&member, self.bootstrap.token()).await;
        member
    }

    pub async fn joined_member(&self) -> Member {
        let member = self.member().await;
        self.register_as_joined(&member).await;
        member
    }

    pub async fn set_token(&self, member: &Member, token: &str) {
        let kubeconfig = self.members.kubeconfig();
        let authority = kubeconfig
            .split_once("certificate-authority-data: ")
            .unwrap()
            .1
            .lines()
            .next();
        self.host
            .apply(json!({
                "apiVersion": "v1", "kind": "Secret",
                "metadata": {"namespace": self.namespace, "name": member.name},
                "data": {
                    "certificate-authority-data": authority,
                    "bootstrap-token-data": BASE64_STANDARD.encode(token),
                },
            }))
            .await;
    }

    pub fn secret_path(&self, member: &Member) -> String {
        format!(
            "/api/v1/namespaces/{}/secrets/{}",
            self.namespace, member.name
        )
    }

    pub fn cluster_object(&self, member: &Member) -> Value {
        json!({
            "apiVersion": "core.kubeadmiral.io/v1alpha1", "kind": "FederatedCluster",
            "metadata": {"name": member.name, "labels": {SLICE: self.namespace}},
            "spec": {"apiEndpoint": member.proxy.url(), "secretRef": {"name": member.name}},
        })
    }

    /// The members share a server, where only one could create the system namespace. So this plays a
    /// federation that has joined the member before.
    pub async fn register_as_joined(&self, member: &Member) {
        let mut object = self.cluster_object(member);
        let labels = object["metadata"]["labels"].take();
        self.host
            .create(&format!("{API}/federatedclusters"), object)
            .await;
        self.patch_status(
            member,
            json!({"conditions": [old_condition("Joined", "True")]}),
        )
        .await;
        self.host
            .patch(&member.path(), json!({"metadata": {"labels": labels}}))
            .await;
    }

    pub async fn patch_status(&self, member: &Member, status: Value) {
        self.host
            .patch(
                &format!("{}/status", member.path()),
                json!({"status": status}),
            )
            .await;
    }

    pub async fn status(&self, member: &Member) -> Value {
        self.host.get(&member.path()).await["status"].take()
    }

    /// Waits for a condition to have this status and reason, and returns the whole status.
    pub async fn condition(
        &self,
        member: &Member,
        type_: &str,
        status: &str,
        reason: &str,
    ) -> Value {
        eventually(format!("{type_}={status} ({reason})"), async || {
            let all = self.status(member).await;
            let found = condition_in(&all, type_);
            if found["status"] == status && found["reason"] == reason {
                Ok(all)
            } else {
                Err(found)
            }
        })
        .await
    }

    pub async fn ready(&self, member: &Member) -> Value {
        self.condition(member, "Ready", "True", "ClusterReady")
            .await
    }

    pub async fn gone(&self, member: &Member) {
        eventually("the cluster to go", async || {
            self.host.get_opt(&member.path()).await.is_none()
        })
        .await;
    }

    pub async fn event(&self, member: &Member, type_: &str, reason: &str) -> Value {
        let path = format!(
            "/api/v1/events?fieldSelector=involvedObject.name={},reason={reason}",
            member.name
        );
        let event = eventually(format!("an Event {reason}"), async || {
            self.host.list(&path).await.pop()
        })
        .await;
        assert_eq!(event["type"], type_);
        event
    }

    /// Creates a FederatedTypeConfig, and returns its path.
    pub async fn federate(&self, kind: &str) -> String {
        self.federate_as(&kind.to_lowercase(), kind).await
    }

    pub async fn federate_as(&self, name: &str, kind: &str) -> String {
        let name = format!("{name}.{}", self.namespace);
        let mut source = json!({
            "version": "v1", "kind": kind, "pluralName": kind.to_lowercase() + "s", "scope": "Namespaced",
        });
        if matches!(kind, "Deployment" | "DaemonSet") {
            source["group"] = "apps".into();
        }
        self.host
            .apply(json!({
                "apiVersion": "core.kubeadmiral.io/v1alpha1", "kind": "FederatedTypeConfig",
                "metadata": {"name": name, "labels": {SLICE: self.namespace}},
                "spec": {"sourceType": source},
            }))
            .await;
        format!("{API}/federatedtypeconfigs/{name}")
    }
}

impl Member {
    pub fn path(&self) -> String {
        format!("{API}/federatedclusters/{}", self.name)
    }

    /// Creates an object with the managed label, and returns its path.
    pub async fn managed(&self, kind: &str, name: &str) -> String {
        let labels = json!({SLICE: self.name, "kubeadmiral.io/managed": "true"});
        let metadata = json!({"namespace": self.name, "name": name, "labels": labels});
        let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
        if matches!(kind, "Deployment" | "DaemonSet") {
            object["apiVersion"] = "apps/v1".into();
            object["spec"] = json!({
                "selector": {"matchLabels": {"app": name}},
                "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "a", "image": "a"}]}},
            });
        }
        self.server.path_of(self.server.apply(object).await).await
    }
}

pub fn old_condition(type_: &str, status: &str) -> Value {
    let time = "2020-01-01T00:00:00Z";
    json!({"type": type_, "status": status, "reason": "Earlier", "message": "", "lastProbeTime": time, "lastTransitionTime": time})
}

pub fn condition_in(status: &Value, type_: &str) -> Value {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions
        .find(|condition| condition["type"] == type_)
        .cloned()
        .unwrap_or_default()
}

pub fn message_in(status: &Value, type_: &str) -> String {
    condition_in(status, type_)["message"]
        .as_str()
        .unwrap()
        .to_owned()
}

/// Waits until the gauge has exactly these series.
pub async fn gauge_is(running: &Running, expected: &[(&Member, &str, usize)]) {
    let line = |(member, kind, count): &(&Member, &str, usize)| {
        format!(
            "fleetwatch_federated_objects{{cluster=\"{}\",kind=\"{kind}\"}} {count}",
            member.name
        )
    };
    let mut expected: Vec<_> = expected.iter().map(line).collect();
    expected.sort();
    eventually(format!("{expected:#?}"), async || {
        let text = TextEncoder::new()
            .encode_to_string(&running.metrics().gather())
            .unwrap();
        let mut found: Vec<_> = text
            .lines()
            .filter(|line| line.starts_with("fleetwatch_federated"))
            .collect();
        found.sort();
        if found == expected {
            Ok(())
        } else {
            Err(format!("{found:#?}"))
        }
    })
    .await;
}
