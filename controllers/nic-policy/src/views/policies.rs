//! Views of a policy.

use fleetwatch::View;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{component::Component, policy::NicClusterPolicy};

/// A policy without its status.
#[derive(Deserialize, PartialEq)]
pub struct Policy {
    pub metadata: Version,
    /// Left as JSON, so that a malformed spec is reported in the status and does not fail the read.
    #[serde(default = "empty_spec")]
    pub spec: Value,
}

fn empty_spec() -> Value {
    Value::Object(Default::default())
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    #[serde(default)]
    pub generation: i64,
    #[serde(default)]
    pub finalizers: Vec<String>,
    pub deletion_timestamp: Option<Time>,
}

impl Policy {
    pub fn wants(&self, component: &Component) -> bool {
        !self.spec[component.field].is_null()
    }
}

/// Whether a policy asks for the driver, and where.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct DriverWish {
    metadata: Lifetime,
    spec: Wish,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct Lifetime {
    deletion_timestamp: Option<Time>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Wish {
    ofed_driver: Option<IgnoredAny>,
    node_affinity: Value,
}

impl DriverWish {
    pub fn wants_driver(&self) -> bool {
        self.spec.ofed_driver.is_some() && self.metadata.deletion_timestamp.is_none()
    }

    pub fn node_affinity(&self) -> &Value {
        &self.spec.node_affinity
    }
}

/// That a policy exists, and nothing more.
#[derive(Deserialize, PartialEq)]
pub struct AnyPolicy {}

impl View for Policy {
    type Kind = NicClusterPolicy;
}

impl View for DriverWish {
    type Kind = NicClusterPolicy;
}

impl View for AnyPolicy {
    type Kind = NicClusterPolicy;
}
