//! PropagationPolicy: which members an object goes to, and with how many replicas.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Spec, Strings, check_each, require};

pub const KIND: &str = "PropagationPolicy";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    /// Duplicate gives each member the whole object, and Divide a share of its replicas.
    pub scheduling_mode: Mode,
    /// Spread divides by weight. Binpack fills one member after the other.
    #[serde(default)]
    pub replicas_strategy: Strategy,
    /// The members that may be chosen. Empty means all.
    #[serde(default)]
    pub placement: Vec<Placement>,
    /// The labels that a member must have.
    #[serde(default)]
    pub cluster_selector: Strings,
    /// A member must match one of these terms.
    #[serde(default)]
    pub cluster_affinity: Vec<Term>,
    /// The taints of members that are tolerated, as for a pod.
    #[serde(default)]
    pub tolerations: Vec<Toleration>,
    /// The most members to choose.
    pub max_clusters: Option<u64>,
    /// Do not send along what a workload's pods use.
    #[serde(default)]
    pub disable_follower_scheduling: bool,
    /// Moves replicas that a member cannot schedule.
    pub auto_migration: Option<AutoMigration>,
    /// When an object is placed anew.
    #[serde(default)]
    pub reschedule_policy: Rescheduling,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    Duplicate,
    Divide,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    #[default]
    Spread,
    Binpack,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Placement {
    /// The name of a FederatedCluster.
    pub cluster: String,
    #[serde(default)]
    pub preferences: Preferences,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Preferences {
    pub min_replicas: u64,
    pub max_replicas: Option<u64>,
    /// Its share of what the minimums leave. If no member has one, free capacity decides.
    pub weight: Option<u64>,
    /// Members with a higher one are chosen and filled first.
    pub priority: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Term {
    /// Requirements on the member's labels.
    pub match_expressions: Vec<Requirement>,
    /// Requirements on its metadata.name.
    pub match_fields: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    pub key: String,
    /// Equal, the default, or Exists.
    pub operator: String,
    pub value: String,
    pub effect: String,
    /// For how long after its timeAdded a NoExecute taint is tolerated.
    pub toleration_seconds: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AutoMigration {
    pub when: MigrationTrigger,
    /// Leave the unschedulable replicas where they are too, in case room appears.
    pub keep_unschedulable_replicas: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MigrationTrigger {
    /// Such as 90s. The default is 1m.
    pub pod_unschedulable_for: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Rescheduling {
    /// Keep the first placement for good.
    pub disable_rescheduling: bool,
    pub reschedule_when: Triggers,
    pub replica_rescheduling: ReplicaRescheduling,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Triggers {
    /// True by default.
    pub policy_content_changed: Option<bool>,
    pub cluster_joined: bool,
    pub cluster_labels_changed: bool,
    #[serde(rename = "clusterAPIResourcesChanged")]
    pub cluster_api_resources_changed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaRescheduling {
    /// Do not move running replicas just to match the weights. True by default.
    pub avoid_disruption: Option<bool>,
}

impl AutoMigration {
    pub fn threshold(&self) -> Option<Duration> {
        parse_duration(self.when.pod_unschedulable_for.as_deref().unwrap_or("1m"))
    }
}

/// As Go writes one, and at most a year.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let signed = if text == "0" {
        SignedDuration::ZERO
    } else {
        text.parse().ok()?
    };
    Duration::try_from(signed)
        .ok()
        .filter(|duration| duration.as_secs() <= 365 * 86_400)
}

impl Spec for Policy {
    fn validate(&self) -> Result<(), String> {
        check_each(
            "spec.placement",
            &self.placement,
            |Placement {
                 cluster,
                 preferences,
             }| {
                require(!cluster.is_empty(), "cluster is empty")?;
                let is_ordered = preferences
                    .max_replicas
                    .is_none_or(|most| preferences.min_replicas <= most);
                require(is_ordered, "preferences.minReplicas is above maxReplicas")
            },
        )?;
        let mut seen = BTreeSet::new();
        if let Some(twice) = self.placement.iter().find(|it| !seen.insert(&it.cluster)) {
            return Err(format!("spec.placement names {} twice", twice.cluster));
        }
        check_each(
            "spec.clusterAffinity",
            &self.cluster_affinity,
            Term::validate,
        )?;
        check_each("spec.tolerations", &self.tolerations, Toleration::validate)?;
        require(
            self.max_clusters != Some(0),
            "spec.maxClusters is 0, so no member could be chosen",
        )?;
        require(
            self.auto_migration
                .as_ref()
                .is_none_or(|it| it.threshold().is_some()),
            "spec.autoMigration.when.podUnschedulableFor is no duration such as 90s or 2m",
        )
    }
}

impl Toleration {
    fn validate(&self) -> Result<(), String> {
        let effects = ["", "NoSchedule", "PreferNoSchedule", "NoExecute"];
        require(
            effects.contains(&&*self.effect),
            "effect must be NoSchedule, PreferNoSchedule or NoExecute",
        )?;
        match &*self.operator {
            "Exists" => require(self.value.is_empty(), "value must be empty with Exists"),
            "" | "Equal" => require(!self.key.is_empty(), "key may be empty only with Exists"),
            _ => Err("operator must be Equal or Exists".into()),
        }
    }
}

impl Term {
    pub fn validate(&self) -> Result<(), String> {
        check_each(
            "matchExpressions",
            &self.match_expressions,
            Requirement::validate,
        )?;
        check_each("matchFields", &self.match_fields, |requirement| {
            require(
                requirement.key == "metadata.name",
                "key must be metadata.name",
            )?;
            requirement.validate()
        })
    }

    /// As for nodes, an empty term matches nothing.
    pub fn matches(&self, name: &str, labels: &Strings) -> bool {
        *self != Self::default()
            && self
                .match_expressions
                .iter()
                .all(|it| it.matches(labels.get(&it.key).map(String::as_str)))
            && self.match_fields.iter().all(|it| it.matches(Some(name)))
    }
}

/// Whether a member has all the labels of `selector`, and matches a term of `affinity` if there is any.
pub fn selects(selector: &Strings, affinity: &[Term], name: &str, labels: &Strings) -> bool {
    selector
        .iter()
        .all(|(key, value)| labels.get(key) == Some(value))
        && (affinity.is_empty() || affinity.iter().any(|term| term.matches(name, labels)))
}

impl Requirement {
    fn bound(&self) -> Option<i64> {
        self.values
            .first()
            .filter(|_| self.values.len() == 1)?
            .parse()
            .ok()
    }

    fn validate(&self) -> Result<(), String> {
        match self.operator {
            Operator::In | Operator::NotIn => require(!self.values.is_empty(), "values is empty"),
            Operator::Exists | Operator::DoesNotExist => {
                require(self.values.is_empty(), "values must be empty")
            }
            Operator::Gt | Operator::Lt => {
                require(self.bound().is_some(), "values must be one whole number")
            }
        }
    }

    fn matches(&self, value: Option<&str>) -> bool {
        let is_listed = || {
            self.values
                .iter()
                .any(|listed| Some(listed.as_str()) == value)
        };
        let numbers = || value?.parse::<i64>().ok().zip(self.bound());
        match self.operator {
            Operator::In => is_listed(),
            Operator::NotIn => !is_listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
        }
    }
}
