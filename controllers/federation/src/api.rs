//! The names and the shared parts of KubeAdmiral's two kinds.

use std::time::Duration;

use fleetwatch::{Kind, Query, Readable, ServedKind};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::{Deserialize, Serialize};

pub const GROUP: &str = "core.kubeadmiral.io";
pub const VERSION: &str = "v1alpha1";

pub const JOINED: &str = "Joined";
pub const READY: &str = "Ready";
pub const OFFLINE: &str = "Offline";

pub const UNAUTHORIZED: &str = "ClusterUnauthorized";
pub const COLLECTION_FAILED: &str = "ClusterResourceCollectionFailed";

/// A member chooses the text of its errors, so their length is bounded here.
const LONGEST_MESSAGE: usize = 1024;

pub fn cluster_kind() -> Kind {
    Kind::new(format!("{GROUP}/{VERSION}"), "FederatedCluster")
}

pub fn clusters<V: Readable>() -> Query<V> {
    Query::dynamic(&cluster_kind())
}

pub fn type_config_kind() -> Kind {
    Kind::new(format!("{GROUP}/{VERSION}"), "FederatedTypeConfig")
}

pub fn type_configs<V: Readable>() -> Query<V> {
    Query::dynamic(&type_config_kind())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Truth {
    True,
    False,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub type_: String,
    pub status: Truth,
    pub reason: String,
    pub message: String,
    pub last_probe_time: Option<Time>,
    pub last_transition_time: Option<Time>,
}

impl Condition {
    pub fn new(type_: &str, status: Truth, reason: &str, message: &str) -> Self {
        let message = message[..message.floor_char_boundary(LONGEST_MESSAGE)].into();
        Self {
            type_: type_.into(),
            status,
            reason: reason.into(),
            message,
            ..Self::default()
        }
    }

    /// Sets the times. The transition time moves only when the status does.
    pub fn following(self, stored: Option<&Self>, now: Timestamp) -> Self {
        // Whole seconds, as they are stored, so that it compares equal once it is read back.
        let now = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
        let unchanged = stored.filter(|stored| stored.status == self.status);
        let since = unchanged.and_then(|stored| stored.last_transition_time.clone());
        Self {
            last_transition_time: since.or(Some(now.clone())),
            last_probe_time: Some(now),
            ..self
        }
    }
}

pub fn find<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

pub fn is_joined(conditions: &[Condition]) -> bool {
    find(conditions, JOINED).is_some_and(|joined| joined.status == Truth::True)
}

/// What remains at `now` of a span that began at `start`. A start in the future counts as now.
pub fn remaining(span: Duration, start: &Time, now: Timestamp) -> Duration {
    span.saturating_sub(now.duration_since(start.0).try_into().unwrap_or_default())
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiResource {
    // First, because lists of these are sorted by kind.
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
    pub version: String,
    pub plural_name: String,
    pub scope: String,
}

impl ApiResource {
    pub fn to_kind(&self) -> Kind {
        match self.group.as_str() {
            "" => Kind::new(&self.version, &self.kind),
            group => Kind::new(format!("{group}/{}", self.version), &self.kind),
        }
    }
}

impl From<ServedKind> for ApiResource {
    fn from(served: ServedKind) -> Self {
        Self {
            kind: served.kind.name().into(),
            group: served.kind.group().into(),
            version: served.kind.version().into(),
            plural_name: served.plural,
            scope: if served.namespaced {
                "Namespaced"
            } else {
                "Cluster"
            }
            .into(),
        }
    }
}
