//! FederatedCluster: what placing needs to know of a member.

use std::collections::BTreeMap;

use fleetwatch::{Quantity, prelude::*};
use k8s_openapi::{api::core::v1::Taint, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::Deserialize;

use super::{API_VERSION, Strings, digest, type_config::SourceType};

pub fn kind() -> Kind {
    Kind::new(API_VERSION, "FederatedCluster")
}

/// Probes and capacity do not change it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Stored")]
pub struct Member {
    pub labels: Strings,
    pub taints: Vec<Taint>,
    pub is_ready: bool,
    /// Since when its `Ready` condition has been anything but true.
    pub down_since: Option<Timestamp>,
    pub is_deleted: bool,
    /// Whether its copies go when it does.
    pub cascades: bool,
    /// The digests of the kinds that it serves. It is empty until they are known.
    pub served: Vec<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    labels: Strings,
    annotations: Strings,
    deletion_timestamp: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    api_resource_types: Vec<SourceType>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    last_transition_time: Option<Time>,
}

impl From<Stored> for Member {
    fn from(
        Stored {
            metadata,
            spec,
            status,
        }: Stored,
    ) -> Self {
        let find = |name| status.conditions.iter().find(|it| it.r#type == name);
        let is_true = |name| find(name).is_some_and(|it| it.status == "True");
        let down = find("Ready").filter(|it| it.status != "True");
        let noted = metadata
            .annotations
            .get(super::names::DOWN_SINCE)
            .and_then(|time| time.parse().ok());
        Self {
            labels: metadata.labels,
            taints: spec.taints,
            is_ready: is_true("Joined") && is_true("Ready"),
            down_since: down.and_then(|it| noted.or(Some(it.last_transition_time.as_ref()?.0))),
            is_deleted: metadata.deletion_timestamp.is_some(),
            cascades: metadata.annotations.contains_key(super::names::CASCADE),
            served: status.api_resource_types.iter().map(served_as).collect(),
        }
    }
}

/// Without the version, since a member may list only the one that it prefers.
pub fn served_as(kind: &SourceType) -> u64 {
    digest(&kind.id())
}

/// Every FederatedCluster, by name.
pub struct Members(BTreeMap<String, Object<Member>>);

impl Members {
    pub fn get(&self, name: &str) -> Option<&Member> {
        self.0.get(name).map(|member| &**member)
    }

    pub fn entry(&self, name: &str) -> Option<(&str, &Member)> {
        self.0
            .get_key_value(name)
            .map(|(name, member)| (name.as_str(), &**member))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Member)> {
        self.0
            .iter()
            .map(|(name, member)| (name.as_str(), &**member))
    }

    pub fn is_ready(&self, name: &str) -> bool {
        self.get(name).is_some_and(|member| member.is_ready)
    }
}

impl PartialEq for Members {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl FromIterator<Object<Member>> for Members {
    fn from_iter<I: IntoIterator<Item = Object<Member>>>(all: I) -> Self {
        Self(all.into_iter().map(|it| (it.name().into(), it)).collect())
    }
}

/// A derived value. It fails for a member that does not decode, which must not be taken for one that has left.
pub async fn members(cx: Context) -> Result<Members> {
    Ok(cx.list_dynamic(&kind()).await?.into_iter().collect())
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Capacity {
    status: CapacityStatus,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct CapacityStatus {
    resources: Resources,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub allocatable: BTreeMap<String, Quantity>,
    pub available: BTreeMap<String, Quantity>,
}

/// Untracked, since a change of capacity is no reason to place anything anew.
pub async fn resources<S>(cx: &Context<S>) -> Result<BTreeMap<String, Resources>> {
    let all = cx
        .list_dynamic::<Capacity>(&kind())
        .untracked()
        .each()
        .await?;
    Ok(all
        .into_iter()
        .flatten()
        .map(|it| (it.name().into(), it.status.resources.clone()))
        .collect())
}
