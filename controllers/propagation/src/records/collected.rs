//! CollectedStatus: chosen fields of each copy. Under shards it also takes the summaries to the leader.

use std::collections::BTreeMap;

use fleetwatch::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::{self, Json, items, member::Members, names, record::Record, type_config::TypeConfig},
    content::{pod_spec_pointer, status},
    reports::{self, Cx, Reports, Summary},
};

pub const KIND: &str = "CollectedStatus";

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Collected {
    clusters: Json,
}

/// Whether the key of a source of this kind reads summaries.
pub fn has_summaries(config: &TypeConfig) -> bool {
    status::has_sum(config)
        || !config.path_definition.replicas_spec.is_empty()
        || pod_spec_pointer(&config.source_type).is_some()
}

fn kind_for(record: &Object<Record>) -> Kind {
    api::twin(KIND, record.namespace().is_some())
}

async fn read(record: &Object<Record>, cx: &Cx) -> Result<Option<Object<Collected>>> {
    api::get(cx, &kind_for(record), &record.object_name()).await
}

fn by_member(clusters: &Value) -> BTreeMap<&str, &Value> {
    items(clusters)
        .iter()
        .filter_map(|entry| Some((entry["cluster"].as_str()?, entry)))
        .collect()
}

/// The latest summary of each member that has given one.
pub async fn summaries(record: &Object<Record>, cx: &Cx) -> Result<BTreeMap<String, Summary>> {
    if !cx.is_sharded() {
        let reports = cx.state().with(record, |memory| memory.reports.clone());
        return Ok(reports
            .iter()
            .map(|(name, report)| (name.as_str().into(), report.summary.clone()))
            .collect());
    }
    let clusters = read(record, cx)
        .await?
        .map(|stored| stored.clusters.value())
        .unwrap_or_default();
    let summary =
        |entry: &Value| Summary::deserialize(&entry["collectedFields"][names::SUMMARY]).ok();
    Ok(by_member(&clusters)
        .into_iter()
        .filter_map(|(name, entry)| Some((name.into(), summary(entry)?)))
        .collect())
}

pub async fn publish(
    record: &Object<Record>,
    config: &TypeConfig,
    reports: &Reports,
    members: &Members,
    cx: &Cx,
) -> Result<()> {
    let carries_summaries = cx.is_sharded() && has_summaries(config);
    let stored = read(record, cx).await?;
    if !config.status_collection.enabled && !carries_summaries {
        if let Some(stored) = stored {
            cx.delete(&stored).await?;
        }
        return Ok(());
    }
    let before = stored
        .as_ref()
        .map(|stored| stored.clusters.value())
        .unwrap_or_default();
    let earlier = by_member(&before);
    let entry = |name: &str| {
        let mut entry = match reports::find(reports, name) {
            Some(report) => {
                let mut fields = if report.collected.is_null() {
                    json!({})
                } else {
                    report.collected.value()
                };
                if carries_summaries {
                    fields[names::SUMMARY] = json!(report.summary);
                }
                json!({"cluster": name, "collectedFields": fields})
            }
            None => (*earlier.get(name)?).clone(),
        };
        if !members.is_ready(name) {
            entry["error"] = "The member is not ready, so these fields may be out of date".into();
        }
        Some(entry)
    };
    let staying = record.plan.members().filter(|(_, role)| !role.is_leaving());
    let clusters: Vec<_> = staying.filter_map(|(name, _)| entry(name)).collect();
    if clusters == items(&before) {
        return Ok(());
    }
    let mut body = json!({"clusters": clusters, "lastUpdateTime": api::now(cx)});
    match stored {
        Some(stored) => cx.patch(&stored, body).if_unchanged().await.map(drop),
        None => {
            body["metadata"] =
                json!({"name": record.name(), "ownerReferences": [api::owner_reference(record)]});
            cx.create_dynamic(&kind_for(record), &body)
                .unowned()
                .untracked()
                .await
                .map(drop)
        }
    }
}
