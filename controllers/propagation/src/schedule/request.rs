//! What a source asks of the scheduler: its policy, as its annotations change it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;

use crate::api::{
    Spec, check_each, names,
    policy::{Mode, Policy, Term},
    source::Source,
};

pub struct Request {
    pub policy: Policy,
    pub preferred: Vec<Preferred>,
    pub migration: Migration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preferred {
    pub weight: i32,
    pub preference: Term,
}

/// Moves by hand.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Migration {
    pub replicas_migrations: Vec<Limit>,
    pub workload_migrations: Vec<Eviction>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Limit {
    pub cluster: String,
    pub limited_capacity: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Eviction {
    pub cluster: String,
    pub valid_until: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Affinity {
    cluster_affinity: ClusterAffinity,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ClusterAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Terms,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<Preferred>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Terms {
    cluster_selector_terms: Vec<Term>,
}

impl Request {
    pub fn new(policy: &Policy, source: &Source) -> Result<Self, String> {
        let (mut policy, mut preferred) = (policy.clone(), Vec::new());
        policy.scheduling_mode = match source.annotation(names::MODE) {
            None => policy.scheduling_mode,
            Some("Duplicate") => Mode::Duplicate,
            Some("Divide") => Mode::Divide,
            Some(_) => {
                return Err(format!(
                    "the annotation {} must be Duplicate or Divide",
                    names::MODE
                ));
            }
        };
        if source.annotation(names::STICKY).is_some() {
            policy.reschedule_policy.disable_rescheduling = source.is_set(names::STICKY);
        }
        policy.placement = source
            .parsed(names::PLACEMENTS)?
            .unwrap_or(policy.placement);
        policy.cluster_selector = source
            .parsed(names::SELECTOR)?
            .unwrap_or(policy.cluster_selector);
        policy.tolerations = source
            .parsed(names::TOLERATIONS)?
            .unwrap_or(policy.tolerations);
        policy.max_clusters = source.parsed(names::MAX_CLUSTERS)?.or(policy.max_clusters);
        if let Some(Affinity { cluster_affinity }) = source.parsed(names::AFFINITY)? {
            policy.cluster_affinity = cluster_affinity.required.cluster_selector_terms;
            preferred = cluster_affinity.preferred;
        }
        let checked = policy
            .validate()
            .and_then(|()| check_each("preferred", &preferred, |it| it.preference.validate()));
        checked.map_err(|problem| {
            format!("with the annotations in place of the policy's fields, {problem}")
        })?;
        Ok(Self {
            policy,
            preferred,
            migration: source.parsed(names::MIGRATION)?.unwrap_or_default(),
        })
    }
}
