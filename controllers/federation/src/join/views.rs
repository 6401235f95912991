//! What joining and removal read.

use std::collections::BTreeMap;

use fleetwatch::View;
use k8s_openapi::{ByteString, api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::Time};
use serde::{Deserialize, Serialize};

use crate::api::{self, COLLECTION_FAILED, Condition, JOINED, READY, UNAUTHORIZED};

/// The view of a FederatedCluster. Probes and capacity do not change it.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Candidate {
    pub metadata: Lifecycle,
    pub spec: Spec,
    pub status: Progress,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lifecycle {
    pub finalizers: Vec<String>,
    pub annotations: Annotations,
    pub deletion_timestamp: Option<Time>,
}

#[derive(Default, PartialEq, Deserialize)]
pub struct Annotations {
    #[serde(rename = "federation.fleetwatch.dev/joined-as")]
    pub joined_as: Option<String>,
    #[serde(rename = "federation.fleetwatch.dev/writes")]
    pub writes: Option<String>,
    #[serde(rename = "kubeadmiral.io/cascading-delete")]
    pub cascading_delete: Option<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub api_endpoint: String,
    pub secret_ref: SecretRef,
    pub insecure: bool,
    pub use_service_account: bool,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct SecretRef {
    pub name: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct SecretData {
    pub data: BTreeMap<String, ByteString>,
}

impl View for SecretData {
    type Kind = Secret;
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(from = "Status")]
pub struct Progress {
    /// This controller's part of the status.
    pub own: Status,
    /// Whether the probes fail in a way that a lost token or binding would explain.
    pub is_refused: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    pub join_performed: bool,
}

impl From<Status> for Progress {
    fn from(mut status: Status) -> Self {
        let ready = api::find(&status.conditions, READY);
        let is_refused =
            ready.is_some_and(|it| [UNAUTHORIZED, COLLECTION_FAILED].contains(&&*it.reason));
        status
            .conditions
            .retain(|condition| condition.type_ == JOINED);
        Self {
            own: status,
            is_refused,
        }
    }
}
