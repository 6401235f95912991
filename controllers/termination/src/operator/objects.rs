//! The objects that the operator manages.

use std::time::Duration;

use fleetwatch::{Grant, Kind};
use k8s_openapi::api::{
    core::v1::{ResourceQuota, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding},
};
use serde_json::{Value, json};

use super::images::PlatformImages;
use crate::{handler_rights, options::Labels, platform::Cloud, settings::Settings};

/// The name of the Deployment and of its service account.
pub(crate) const CONTROLLERS: &str = "machine-api-controllers";
/// The name of the DaemonSet and of its service account.
pub(crate) const HANDLER: &str = "machine-api-termination-handler";

/// The command of OpenShift's own handler.
pub(super) const OPENSHIFT_COMMAND: &str = "/termination-handler";

const MASTER: &str = "node-role.kubernetes.io/master";
const KUBECONFIG: &str = "/var/lib/kubelet/kubeconfig";
const PKI: &str = "/var/lib/kubelet/pki";

pub(super) fn controllers(images: &PlatformImages) -> Value {
    let pod = json!({
        "serviceAccountName": CONTROLLERS,
        "priorityClassName": "system-node-critical",
        "nodeSelector": {MASTER: ""},
        "tolerations": [{"key": MASTER, "operator": "Exists", "effect": "NoSchedule"}],
        "containers": [
            {"name": "machine-controller", "image": images.platform},
            {"name": "machineset-controller", "image": images.operator},
            {"name": "nodelink-controller", "image": images.operator},
            {"name": "machine-healthcheck-controller", "image": images.operator},
        ],
    });
    let mut deployment = workload(CONTROLLERS, "controller", pod);
    deployment["spec"]["replicas"] = 1.into();
    deployment
}

/// OpenShift's own handler, which acts with its kubelet's identity.
pub(super) fn openshift_handler(
    namespace: &str,
    image: &str,
    poll_interval: Duration,
    mut env: Vec<Value>,
) -> Value {
    // It takes whole seconds.
    let poll_seconds = poll_interval.as_secs_f64().ceil();
    env.extend([
        json!({"name": "KUBECONFIG", "value": KUBECONFIG}),
        node_name_variable(),
    ]);
    let mut daemon_set = handler(json!({
        "serviceAccountName": HANDLER,
        "automountServiceAccountToken": false,
        "priorityClassName": "system-node-critical",
        "hostNetwork": true,
        "nodeSelector": {"machine.openshift.io/interruptible-instance": "", "kubernetes.io/os": "linux"},
        "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
        "containers": [{
            "name": "termination-handler",
            "image": image,
            "command": [OPENSHIFT_COMMAND],
            "args": [
                "--logtostderr=true",
                "--v=3",
                "--node-name=$(NODE_NAME)",
                format!("--namespace={namespace}"),
                format!("--poll-interval-seconds={poll_seconds}"),
            ],
            "env": env,
            "resources": {"requests": {"cpu": "10m", "memory": "20Mi"}},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [
                {"name": "kubeconfig", "mountPath": KUBECONFIG, "readOnly": true},
                {"name": "pki", "mountPath": PKI, "readOnly": true},
            ],
        }],
        "volumes": [
            {"name": "kubeconfig", "hostPath": {"path": KUBECONFIG}},
            {"name": "pki", "hostPath": {"path": PKI}},
        ],
    }));
    daemon_set["spec"]["template"]["metadata"]["annotations"] = json!({
        "openshift.io/required-scc": HANDLER,
        "target.workload.openshift.io/management": r#"{"effect": "PreferredDuringScheduling"}"#,
    });
    daemon_set
}

/// The nodes that get a handler: those with all of `labels`, and with all labels of one of the `terms`.
pub(super) struct Nodes {
    pub labels: Labels,
    pub terms: Vec<Labels>,
}

impl Nodes {
    fn affinity(&self, cloud: Cloud) -> Option<Value> {
        let mut terms = self.terms.clone();
        if terms.is_empty() && self.labels.is_empty() {
            terms.extend(
                cloud
                    .spot_labels()
                    .iter()
                    .map(|&(key, value)| Labels::from([(key.into(), value.into())])),
            );
        }
        let is = |(key, value)| json!({"key": key, "operator": "In", "values": [value]});
        let terms: Vec<_> = terms
            .into_iter()
            .map(|term| json!({"matchExpressions": term.into_iter().map(is).collect::<Value>()}))
            .collect();
        if terms.is_empty() {
            return None;
        }
        Some(
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}),
        )
    }
}

/// This program's handler, with the rights of [`handler_access`].
pub(super) fn plain_handler(
    cloud: Cloud,
    image: &str,
    nodes: &Nodes,
    settings: &Settings,
    mut env: Vec<Value>,
) -> Value {
    let mut selector = Labels::from([("kubernetes.io/os".into(), "linux".into())]);
    selector.extend(nodes.labels.clone());
    let mut args = Vec::from(
        [
            "run",
            "termination-handler",
            &format!("--platform={cloud}"),
            "--node-name=$(NODE_NAME)",
        ]
        .map(String::from),
    );
    args.extend(settings.to_arguments(cloud));
    env.push(node_name_variable());
    let mut pod = json!({
        "serviceAccountName": HANDLER,
        "automountServiceAccountToken": true,
        "priorityClassName": "system-node-critical",
        // Clusters often keep the pod network from the metadata service, as AWS's hop limit of 1 does.
        "hostNetwork": true,
        "nodeSelector": selector,
        "tolerations": [{"operator": "Exists"}],
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": 65532,
            "runAsGroup": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [{
            "name": "termination-handler",
            "image": image,
            "args": args,
            "env": env,
            "resources": {"requests": {"cpu": "10m", "memory": "20Mi"}},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        }],
    });
    if let Some(affinity) = nodes.affinity(cloud) {
        pod["affinity"] = affinity;
    }
    handler(pod)
}

/// With the namespace in the name, two installations do not fight over one binding.
pub(crate) fn handler_role(namespace: &str) -> String {
    format!("{HANDLER}:{namespace}")
}

/// The plain handler's service account, its role and their binding. Each needs those before it.
pub(super) fn handler_access(namespace: &str) -> Vec<(Kind, Value)> {
    let (role, rights) = (handler_role(namespace), handler_rights());
    let metadata = |name| metadata(name, "termination-handler");
    let rules: Vec<_> = rights.iter().map(Grant::rule).collect();
    let binding = json!({
        "metadata": metadata(&role),
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": HANDLER}],
    });
    vec![
        (
            Kind::of::<ServiceAccount>(),
            json!({"metadata": metadata(HANDLER)}),
        ),
        (
            Kind::of::<ClusterRole>(),
            json!({"metadata": metadata(&role), "rules": rules}),
        ),
        (Kind::of::<ClusterRoleBinding>(), binding),
    ]
}

/// Outside `kube-system`, GKE admits a pod of a system priority class only if a quota covers that class.
pub(super) fn priority_quota() -> (Kind, Value) {
    let scope =
        json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical"]});
    let spec = json!({"hard": {"pods": "1M"}, "scopeSelector": {"matchExpressions": [scope]}});
    (
        Kind::of::<ResourceQuota>(),
        json!({"metadata": metadata(HANDLER, "termination-handler"), "spec": spec}),
    )
}

fn handler(pod: Value) -> Value {
    let mut daemon_set = workload(HANDLER, "termination-handler", pod);
    daemon_set["spec"]["updateStrategy"] =
        json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "10%"}});
    daemon_set
}

fn workload(name: &str, app: &str, pod: Value) -> Value {
    let metadata = metadata(name, app);
    let labels = &metadata["labels"];
    json!({
        "metadata": metadata,
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

fn metadata(name: &str, app: &str) -> Value {
    json!({
        "name": name,
        "labels": {"api": "clusterapi", "k8s-app": app},
        "annotations": {"machine.openshift.io/owned": ""},
    })
}

fn node_name_variable() -> Value {
    json!({"name": "NODE_NAME", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "spec.nodeName"}}})
}
