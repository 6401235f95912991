//! Writes what the probes and the capacity ledgers have found into each FederatedCluster's status.

use std::{collections::HashMap, sync::Arc};

use fleetwatch::{ClusterName, prelude::*};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{
    Options,
    api::{self, ApiResource, Condition, OFFLINE, READY, Truth},
    capacity::Resources,
    health::{Observation, Probe},
};

type Capacity = Result<Resources, String>;

/// What the sources hand to the reconciler.
pub struct Findings {
    pub options: Options,
    /// Of the members whose nodes and pods have loaded.
    capacities: watch::Sender<HashMap<ClusterName, Capacity>>,
    /// The probes that are not written yet, by uid. Each is written once, so that two processes that
    /// overlap during an upgrade do not keep correcting each other.
    probes: Mutex<HashMap<String, Arc<Probe>>>,
}

impl Findings {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            capacities: watch::Sender::default(),
            probes: Mutex::default(),
        }
    }

    /// Returns whether it is news.
    pub fn set_capacity(&self, member: &ClusterName, capacity: Option<Capacity>) -> bool {
        self.capacities.send_if_modified(|all| match capacity {
            Some(capacity) => all.insert(member.clone(), capacity.clone()) != Some(capacity),
            None => all.remove(member).is_some(),
        })
    }

    /// Waits until the member's nodes and pods have loaded, and says whether they could all be counted.
    pub async fn capacity_known(&self, member: &ClusterName) -> Result<(), String> {
        let mut capacities = self.capacities.subscribe();
        let all = capacities
            .wait_for(|all| all.contains_key(member))
            .await
            .map_err(|error| error.to_string())?;
        all[member].as_ref().map(drop).map_err(Clone::clone)
    }

    pub fn post_probe(&self, probe: Probe) {
        self.probes
            .lock()
            .insert(probe.uid.clone(), Arc::new(probe));
    }

    /// Forgets a cluster's probe, unless it is newer than the one that was `written`.
    pub fn forget_probe(&self, uid: &str, written: Option<&Arc<Probe>>) {
        let mut probes = self.probes.lock();
        if probes
            .get(uid)
            .is_some_and(|latest| written.is_none_or(|written| Arc::ptr_eq(written, latest)))
        {
            probes.remove(uid);
        }
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Stored {
    status: Status,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    conditions: Vec<Condition>,
    resources: Option<Resources>,
    api_resource_types: Option<Vec<ApiResource>>,
}

pub async fn reconcile(cluster: Object<Stored>, cx: Context<Arc<Findings>>) -> Result<()> {
    if !api::is_joined(&cluster.status.conditions) {
        return Ok(());
    }
    let findings = cx.state();
    let mut stored = cluster.status.clone();
    stored
        .conditions
        .retain(|condition| [READY, OFFLINE].contains(&condition.type_.as_str()));

    // Whatever is not known just now keeps its stored value.
    let mut wanted = stored.clone();
    let probe = findings.probes.lock().get(cluster.uid()).cloned();
    if let Some(probe) = probe.as_ref().filter(|probe| probe.admitted) {
        let Observation {
            ready,
            offline,
            kinds,
        } = probe.observation.clone();
        let dated = |new: Condition| {
            let old = api::find(&stored.conditions, &new.type_);
            new.following(old, probe.time)
        };
        wanted.conditions = vec![dated(ready), dated(offline)];
        wanted.api_resource_types = kinds.or(wanted.api_resource_types);
    }
    if let Some(Ok(resources)) = findings.capacities.borrow().get(&cluster.name().into()) {
        wanted.resources = Some(resources.clone());
    }

    if wanted != stored {
        if let Some(removal) = removing_vanished_resources(&stored, &wanted) {
            cx.patch_status(&cluster, removal).await?;
        }
        cx.apply_status(&cluster, &wanted).await?;
    }
    if let Some(probe) = probe {
        let ready = &probe.observation.ready;
        if api::find(&stored.conditions, READY).is_none_or(|stored| stored.status != ready.status) {
            let event = if ready.status == Truth::True {
                Event::normal
            } else {
                Event::warning
            };
            cx.publish(
                &cluster,
                event(&ready.reason, &ready.message).action("Probe"),
            );
        }
        findings.forget_probe(cluster.uid(), Some(&probe));
    }
    Ok(())
}

/// An apply removes only what no other writer owns, and KubeAdmiral may have written these amounts before.
fn removing_vanished_resources(stored: &Status, wanted: &Status) -> Option<Value> {
    let (old, new) = (stored.resources.as_ref()?, wanted.resources.as_ref()?);
    let mut patch = Value::Null;
    for (field, old, new) in [
        ("allocatable", &old.allocatable, &new.allocatable),
        ("available", &old.available, &new.available),
    ] {
        if new.is_empty() && !old.is_empty() {
            patch[field] = Value::Null;
            continue;
        }
        for name in old.keys().filter(|name| !new.contains_key(*name)) {
            patch[field][name] = Value::Null;
        }
    }
    (!patch.is_null()).then(|| json!({"resources": patch}))
}
