//! The `NicClusterPolicy` resource.

use std::collections::BTreeMap;

use fleetwatch::Quantity;
use k8s_openapi::{
    api::core::v1::{EnvVar, NodeAffinity, Toleration},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, transform::RecursiveTransform};
use serde::{Deserialize, Serialize};

/// How the nodes with an NVIDIA NIC get their driver and device plugins.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "mellanox.com",
    version = "v1alpha1",
    kind = "NicClusterPolicy",
    plural = "nicclusterpolicies",
    shortname = "ncp",
    status = "Status",
    doc = "The NIC driver and device plugins of a cluster. Only the policy named nic-cluster-policy acts.",
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.state"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = RecursiveTransform(keep_unknown_fields))]
pub struct Spec {
    /// The driver to run. Without it, the hosts bring their own.
    pub ofed_driver: Option<OfedDriver>,
    /// The device plugin that shares each RDMA device among pods.
    pub rdma_shared_device_plugin: Option<DevicePlugin>,
    /// The device plugin that gives a pod a function of its own.
    pub sriov_device_plugin: Option<DevicePlugin>,
    /// Defaults for each component's image.
    pub global: Option<ImageSource>,
    /// Tolerations of all pods.
    pub tolerations: Option<Vec<Toleration>>,
    /// Node affinity of all pods.
    pub node_affinity: Option<NodeAffinity>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageSource {
    /// The registry and path, such as nvcr.io/nvidia/mellanox.
    pub repository: Option<String>,
    /// The tag, which for the driver is its first part, or a sha256 digest.
    pub version: Option<String>,
    /// The names of Secrets in the pods' namespace.
    pub image_pull_secrets: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerSpec {
    /// The image's name within the repository.
    pub image: Option<String>,
    #[serde(flatten)]
    pub source: ImageSource,
    /// Requests and limits, by the container's name.
    pub container_resources: Option<Vec<ContainerResources>>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct ContainerResources {
    pub name: String,
    pub requests: Option<BTreeMap<String, Quantity>>,
    pub limits: Option<BTreeMap<String, Quantity>>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DevicePlugin {
    #[serde(flatten)]
    pub container: ContainerSpec,
    /// The plugin's own configuration, as JSON text.
    pub config: Option<String>,
    /// Offer devices through the Container Device Interface.
    pub use_cdi: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OfedDriver {
    #[serde(flatten)]
    pub container: ContainerSpec,
    /// The driver container's environment.
    pub env: Option<Vec<EnvVar>>,
    pub startup_probe: Option<ProbeTiming>,
    pub liveness_probe: Option<ProbeTiming>,
    pub readiness_probe: Option<ProbeTiming>,
    /// How long a driver pod may take to stop. The default is 300.
    pub termination_grace_period_seconds: Option<i64>,
    /// Use the image that was built for each pool's kernel.
    pub force_precompiled: Option<bool>,
    /// A ConfigMap with the files of package repositories.
    pub repo_config: Option<ConfigMapName>,
    /// A ConfigMap with certificates to trust.
    pub cert_config: Option<ConfigMapName>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct ConfigMapName {
    pub name: Option<String>,
}

/// The timing of a probe. A value that is missing or under 1 gets its default.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProbeTiming {
    pub initial_delay_seconds: Option<i32>,
    pub period_seconds: Option<i32>,
    pub failure_threshold: Option<i32>,
    pub timeout_seconds: Option<i32>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = RecursiveTransform(keep_unknown_fields))]
pub struct Status {
    pub state: State,
    /// Why the policy, or a part of it, is ignored.
    pub reason: Option<String>,
    /// The state of each component.
    pub applied_states: Option<Vec<AppliedState>>,
    pub conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct AppliedState {
    pub name: String,
    pub state: State,
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Ready,
    NotReady,
    Ignore,
    Error,
}

/// A policy written for network-operator has many more fields, and is stored as it is.
fn keep_unknown_fields(schema: &mut Schema) {
    if schema.get("properties").is_some() {
        schema.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
    }
}
