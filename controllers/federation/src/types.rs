//! Keeps an informer in every member for each FederatedTypeConfig, and reports how the fleet started.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use fleetwatch::{BoxError, Change, FleetInformer, Handle, prelude::*};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::oneshot;

use crate::{
    MANAGED,
    api::{self, ApiResource},
    capacity::{Demand, Supply},
    gauge::ObjectGauge,
};

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct TypeConfig {
    metadata: Age,
    spec: Spec,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Age {
    creation_timestamp: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    source_type: ApiResource,
}

/// A kind that is being followed across the fleet.
pub struct Followed {
    /// Its `kind` in the gauge.
    pub label: String,
    pub informer: FleetInformer<Labels>,
}

pub type Kinds = Mutex<HashMap<Kind, Followed>>;

pub async fn follow(handle: Handle) -> Result<(), BoxError> {
    let kinds = Arc::<Kinds>::default();
    handle.metrics().register(Box::new(ObjectGauge::new(
        handle.fleet().clone(),
        Arc::downgrade(&kinds),
    )?))?;
    let (started, has_started) = oneshot::channel();
    let work = async {
        tokio::try_join!(
            follow_configs(&handle, &kinds, started),
            report(&handle, has_started)
        )
    };
    tokio::select! {
        outcome = work => Ok(outcome.map(drop)?),
        () = handle.stopping() => Ok(()),
    }
}

async fn follow_configs(
    handle: &Handle,
    kinds: &Kinds,
    started: oneshot::Sender<()>,
) -> Result<()> {
    let mut changes = handle
        .home()
        .informer(api::type_configs::<TypeConfig>())?
        .changes();
    let (mut configs, mut started) = (BTreeMap::new(), Some(started));
    while let Some(change) = changes.next().await {
        let synced = matches!(change, Change::Synced);
        match change {
            Change::Added(config) | Change::Updated { new: config, .. } => {
                let kind = config.spec.source_type.to_kind();
                configs.insert(config.name().to_owned(), config.clone());
                let mut rivals = configs
                    .values()
                    .filter(|other| other.spec.source_type.to_kind() == kind);
                if let Some(rival) = rivals.find(|other| other.name() != config.name()) {
                    let (one, other) = (rival.name(), config.name());
                    tracing::warn!(
                        "FederatedTypeConfigs {one} and {other} both name {kind:?}; they share one cache"
                    );
                }
            }
            Change::Deleted(config) => drop(configs.remove(config.name())),
            Change::Undecodable { error, .. } => tracing::warn!("{error}"),
            _ => {}
        }
        if synced || started.is_none() {
            align(
                handle,
                &mut kinds.lock(),
                labelled_kinds(configs.values().map(|config| &**config)),
            )?;
            started.take().map(|started| started.send(()));
        }
    }
    Ok(())
}

/// Each kind once, with its label. Of kinds that share a name, the oldest has the plain one.
fn labelled_kinds<'a>(configs: impl Iterator<Item = &'a TypeConfig>) -> HashMap<Kind, String> {
    let mut configs: Vec<_> = configs.collect();
    configs.sort_by_key(|config| &config.metadata.creation_timestamp);
    let mut labels = HashMap::<Kind, String>::new();
    for source in configs.into_iter().map(|config| &config.spec.source_type) {
        let taken = labels.values().any(|label| *label == source.kind);
        let qualified = format!("{}.{}.{}", source.kind, source.version, source.group);
        let label = if taken {
            qualified.trim_end_matches('.')
        } else {
            &source.kind
        };
        labels
            .entry(source.to_kind())
            .or_insert_with(|| label.into());
    }
    labels
}

fn align(
    handle: &Handle,
    kinds: &mut HashMap<Kind, Followed>,
    wanted: HashMap<Kind, String>,
) -> Result<()> {
    for (kind, followed) in kinds.extract_if(|kind, _| !wanted.contains_key(kind)) {
        tracing::info!("no longer following {kind:?}");
        followed.informer.stop();
    }
    for (kind, label) in wanted {
        if let Some(followed) = kinds.get_mut(&kind) {
            followed.label = label;
            continue;
        }
        tracing::info!("following {kind:?} in every member");
        let informer = handle
            .fleet()
            .informer(Query::dynamic(&kind).matching(MANAGED).dedicated())?;
        kinds.insert(kind, Followed { label, informer });
    }
    Ok(())
}

/// Logs the outcome of the barrier. Nothing waits for it.
async fn report(handle: &Handle, types_started: oneshot::Receiver<()>) -> Result<()> {
    // The barrier covers only the informers that have started.
    let fleet = handle.fleet();
    let _capacity = (
        fleet.informer(Query::<Supply>::all())?,
        fleet.informer(Query::<Demand>::all())?,
    );
    let Ok(()) = types_started.await else {
        return Ok(());
    };
    let outcome = handle.fleet_synced().await;
    let failures: Vec<_> = outcome
        .members
        .values()
        .filter_map(|synced| synced.as_ref().err())
        .collect();
    for error in failures.iter().copied().chain(&outcome.provider_errors) {
        tracing::warn!("not synced at the start, and still trying: {error}");
    }
    let members = outcome.members.len();
    tracing::info!(
        "{} of the {members} initial members have synced",
        members - failures.len()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn kinds_of_one_name_get_distinct_labels_and_the_oldest_keeps_the_plain_one() {
        let configs = [("2026", "serving.knative.dev"), ("2024", ""), ("2025", "")].map(|(year, group)| {
            let source = json!({"group": group, "version": "v1", "kind": "Service"});
            let config = json!({"metadata": {"creationTimestamp": year}, "spec": {"sourceType": source}});
            serde_json::from_value::<TypeConfig>(config).unwrap()
        });
        let expected = [
            ("v1", "Service"),
            ("serving.knative.dev/v1", "Service.v1.serving.knative.dev"),
        ];
        let expected =
            expected.map(|(version, label)| (Kind::new(version, "Service"), label.to_owned()));
        assert_eq!(labelled_kinds(configs.iter()), expected.into());
    }
}
