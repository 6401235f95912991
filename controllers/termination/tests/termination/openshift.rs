//! A control plane that serves OpenShift's kinds, and the objects that the operator makes there.

use std::ops::Deref;

use fleetwatch::{Manager, kube::Config};
use fleetwatch_testenv::{ControlPlane, FaultProxy, Identity, Rollout, audit, wait_until_at_rest};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use crate::support::{
    HANDLER, Program, condition, daemon_set_path, operator_account, operator_as, seconds_ago,
};

pub const CLUSTER_OPERATOR: &str = "/apis/config.openshift.io/v1/clusteroperators/machine-api";
const INFRASTRUCTURE: &str = "/apis/config.openshift.io/v1/infrastructures/cluster";
const PROXIES: &str = "/apis/config.openshift.io/v1/proxies";

pub fn crd(kind: &str, plural: &str) -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.config.openshift.io")},
        "spec": {
            "group": "config.openshift.io",
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {
                    "type": "object", "required": ["spec"], "x-kubernetes-preserve-unknown-fields": true,
                }},
            }],
        },
    })
}

/// One test's turn on the control plane, whose configuration objects have fixed names.
pub struct OpenShift {
    plane: &'static ControlPlane,
    pub namespace: String,
    pub images: NamedTempFile,
    account: Identity,
    _turn: MutexGuard<'static, ()>,
}

impl OpenShift {
    pub async fn on(platform: &str) -> Self {
        static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
        static TURN: Mutex<()> = Mutex::const_new(());
        let turn = TURN.lock().await;
        let start = async || {
            let plane = ControlPlane::start().await.unwrap();
            let kinds = [
                ("Infrastructure", "infrastructures"),
                ("Proxy", "proxies"),
                ("ClusterOperator", "clusteroperators"),
            ];
            plane
                .install_crds(kinds.map(|(kind, plural)| crd(kind, plural)))
                .await;
            plane
                .apply(config_object("Infrastructure", json!({})))
                .await;
            plane
        };
        let plane = PLANE.get_or_init(start).await;
        plane
            .delete("/apis/config.openshift.io/v1/clusteroperators")
            .await;
        plane.delete(PROXIES).await;
        let (namespace, images) = (
            plane.namespace("machine-api").await,
            NamedTempFile::new().unwrap(),
        );
        let account = operator_account(plane, &namespace, &["--images-json=images.json"]).await;
        let cluster = Self {
            plane,
            namespace,
            images,
            account,
            _turn: turn,
        };
        cluster.set_platform(platform).await;
        cluster.set_image_tag("1");
        cluster
    }

    pub async fn set_platform(&self, platform: &str) {
        let status = json!({"status": {"platformStatus": {"type": platform}}});
        self.patch(&format!("{INFRASTRUCTURE}/status"), status)
            .await;
    }

    pub fn set_image_tag(&self, tag: &str) {
        let mut images = json!({"machineAPIOperator": format!("example.com/operator:{tag}")});
        for platform in ["AWS", "GCP", "Azure", "VSphere"] {
            images[format!("clusterAPIController{platform}")] =
                format!("example.com/{}:{tag}", platform.to_lowercase()).into();
        }
        std::fs::write(&self.images, images.to_string()).unwrap();
    }

    pub fn operator(&self, config: Config, release: &str) -> Manager {
        let images = self.images.path().to_str().unwrap();
        operator_as(
            &self.account,
            config,
            &self.namespace,
            &["--images-json", images, "--release-version", release],
        )
    }

    /// Release 4.20.0, rolled out and at rest.
    pub async fn install(&self, config: Config) -> Program {
        let program = Program::start(self.operator(config, "4.20.0")).await;
        wait_until_at_rest(&program).await;
        self.roll_out(self).await;
        wait_until_at_rest(&program).await;
        assert_eq!(self.state().await, "Available 4.20.0");
        program
    }

    /// Plays the workload controllers, through `plane`.
    pub async fn roll_out(&self, plane: &ControlPlane) {
        self.set_deployment_available(plane, 3600).await;
        plane
            .kubelet()
            .set_daemon_set_rollout(&self.namespace, HANDLER, Rollout::complete(3))
            .await;
    }

    pub async fn set_deployment_available(&self, plane: &ControlPlane, for_seconds: i64) {
        let status = json!({
            "observedGeneration": plane.get(&self.deployment()).await["metadata"]["generation"],
            "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1, "unavailableReplicas": 0,
            "conditions": [{"type": "Available", "status": "True", "lastTransitionTime": seconds_ago(for_seconds)}],
        });
        plane
            .patch(
                &format!("{}/status", self.deployment()),
                json!({"status": status}),
            )
            .await;
    }

    /// The true conditions other than `Upgradeable`, and the version.
    pub async fn state(&self) -> String {
        let Some(operator) = self.get_opt(CLUSTER_OPERATOR).await else {
            return "absent".into();
        };
        let mut words = vec!["Available", "Progressing", "Degraded"];
        words.retain(|kind| condition(&operator, kind)["status"] == "True");
        words.extend(operator["status"]["versions"][0]["version"].as_str());
        words.join(" ")
    }

    pub fn deployment(&self) -> String {
        format!(
            "/apis/apps/v1/namespaces/{}/deployments/machine-api-controllers",
            self.namespace
        )
    }

    pub fn daemon_set(&self) -> String {
        daemon_set_path(&self.namespace)
    }

    /// Compares the live DaemonSet with the one that OpenShift has on AWS, server defaults included.
    pub async fn assert_daemon_set_shape(&self) {
        let live = self.get(&self.daemon_set()).await;
        let expected =
            include_str!("openshift-daemon-set.yaml").replace("NAMESPACE", &self.namespace);
        assert_eq!(
            live["spec"],
            serde_saphyr::from_str::<Value>(&expected).unwrap()
        );
        assert_eq!(
            live["metadata"]["annotations"]["machine.openshift.io/owned"],
            ""
        );
        assert!(live["metadata"]["ownerReferences"].is_null());
    }
}

impl Deref for OpenShift {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.plane
    }
}

fn config_object(kind: &str, spec: Value) -> Value {
    json!({"apiVersion": "config.openshift.io/v1", "kind": kind, "metadata": {"name": "cluster"}, "spec": spec})
}

#[tokio::test]
async fn installing_openshifts_objects_takes_every_declared_right() {
    let cluster = OpenShift::on("AWS").await;
    let proxy = FaultProxy::start(&cluster).unwrap();
    let program = cluster.install(proxy.config()).await;
    assert_eq!(cluster.account.unused_rights(&proxy.requests()), [""; 0]);
    cluster.assert_daemon_set_shape().await;
    let labels = |app| json!({"api": "clusterapi", "k8s-app": app});
    let without_marks = |labels: &Value| {
        let mut labels = labels.as_object().unwrap().clone();
        labels.retain(|key, _| !key.starts_with("fleetwatch.dev/"));
        Value::from(labels)
    };
    let daemon_set = cluster.get(&cluster.daemon_set()).await;
    assert_eq!(
        without_marks(&daemon_set["metadata"]["labels"]),
        labels("termination-handler")
    );

    let deployment = cluster.get(&cluster.deployment()).await;
    let (metadata, spec) = (&deployment["metadata"], &deployment["spec"]);
    for found in [
        &metadata["labels"],
        &spec["selector"]["matchLabels"],
        &spec["template"]["metadata"]["labels"],
    ] {
        assert_eq!(without_marks(found), labels("controller"));
    }
    assert_eq!(
        metadata["annotations"],
        json!({"machine.openshift.io/owned": ""})
    );
    assert!(metadata["ownerReferences"].is_null());
    assert_eq!(spec["replicas"], 1);
    let (pod, master) = (&spec["template"]["spec"], "node-role.kubernetes.io/master");
    assert_eq!(pod["serviceAccountName"], "machine-api-controllers");
    assert_eq!(pod["priorityClassName"], "system-node-critical");
    assert_eq!(pod["nodeSelector"], json!({master: ""}));
    assert_eq!(
        pod["tolerations"],
        json!([{"key": master, "operator": "Exists", "effect": "NoSchedule"}])
    );
    let containers: Value = pod["containers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|c| json!([c["name"], c["image"]]))
        .collect();
    let expected = json!([
        ["machine-controller", "example.com/aws:1"],
        ["machineset-controller", "example.com/operator:1"],
        ["nodelink-controller", "example.com/operator:1"],
        ["machine-healthcheck-controller", "example.com/operator:1"],
    ]);
    assert_eq!(containers, expected);
    audit(&program).await;
    assert_eq!(program.errors(), [""; 0]);
}

#[tokio::test]
async fn each_platform_gets_only_its_objects() {
    let cluster = OpenShift::on("None").await;
    let program = Program::start(cluster.operator(cluster.config(), "4.20.0")).await;
    let images_on = async |platform| {
        cluster.set_platform(platform).await;
        wait_until_at_rest(&program).await;
        let image = async |path: String| {
            cluster.get_opt(&path).await.unwrap_or_default()["spec"]["template"]["spec"]["containers"][0]["image"].clone()
        };
        json!([
            image(cluster.deployment()).await,
            image(cluster.daemon_set()).await
        ])
    };
    for platform in ["None", "External", "SomethingNew"] {
        assert_eq!(images_on(platform).await, json!([null, null]));
        assert_eq!(cluster.state().await, "Available 4.20.0");
        let available = condition(&cluster.get(CLUSTER_OPERATOR).await, "Available");
        assert_eq!(
            available["message"],
            "Cluster Machine API Operator is in NoOp mode"
        );
    }
    assert_eq!(
        images_on("VSphere").await,
        json!(["example.com/vsphere:1", null])
    );
    assert_eq!(
        images_on("GCP").await,
        json!(["example.com/gcp:1", "example.com/gcp:1"])
    );
    assert_eq!(
        images_on("Azure").await,
        json!(["example.com/azure:1", "example.com/azure:1"])
    );
    let daemon_set = cluster.get(&cluster.daemon_set()).await;
    assert_eq!(
        daemon_set["spec"]["template"]["spec"]["containers"][0]["args"][4],
        "--poll-interval-seconds=1"
    );
    assert_eq!(
        images_on("VSphere").await,
        json!(["example.com/vsphere:1", "example.com/azure:1"])
    );
}

#[tokio::test]
async fn an_empty_platform_or_a_bad_images_file_fails_before_any_write() {
    let cluster = OpenShift::on("").await;
    let program = Program::start(cluster.operator(cluster.config(), "4.20.0")).await;
    program
        .fails_with("has no status.platformStatus.type; name it with --platform")
        .await;
    cluster.set_platform("Nutanix").await;
    program
        .fails_with(r#"has no key "clusterAPIControllerNutanix""#)
        .await;
    std::fs::remove_file(&cluster.images).unwrap();
    cluster.set_platform("AWS").await;
    program.fails_with("cannot read the images file").await;
    assert!(program.runs().iter().all(|run| run.writes.is_empty()));

    cluster.set_image_tag("1");
    wait_until_at_rest(&program).await;
    cluster.assert_daemon_set_shape().await;
}

#[tokio::test]
async fn the_handler_follows_the_clusters_proxy() {
    let cluster = OpenShift::on("AWS").await;
    let program = cluster.install(cluster.config()).await;
    let variables = async || {
        wait_until_at_rest(&program).await;
        let live = cluster.get(&cluster.daemon_set()).await;
        let env = live["spec"]["template"]["spec"]["containers"][0]["env"]
            .as_array()
            .unwrap();
        env.iter()
            .map(|variable| json!([variable["name"], variable["value"]]))
            .collect::<Value>()
    };
    let own = variables().await;
    let spec = json!({"httpProxy": "http://127.0.0.1:1", "httpsProxy": "http://127.0.0.1:2", "noProxy": "a"});
    cluster.apply(config_object("Proxy", spec)).await;
    assert_eq!(
        variables().await,
        own,
        "the cluster has not accepted the proxy yet"
    );

    let accept = async |status| {
        cluster
            .patch(
                &format!("{PROXIES}/cluster/status"),
                json!({"status": status}),
            )
            .await
    };
    accept(json!({"httpsProxy": "old", "noProxy": "a,.svc"})).await;
    let (https, none) = (
        json!(["HTTPS_PROXY", "http://127.0.0.1:2"]),
        json!(["NO_PROXY", "a,.svc"]),
    );
    assert_eq!(variables().await, json!([https, none, own[0], own[1]]));
    accept(json!({"httpProxy": "old"})).await;
    assert_eq!(
        variables().await,
        json!([
            ["HTTP_PROXY", "http://127.0.0.1:1"],
            https,
            none,
            own[0],
            own[1]
        ])
    );
    cluster.delete(PROXIES).await;
    assert_eq!(variables().await, own);
}
