//! Carries each cluster's pools from the key that works them out to the key that keeps the DaemonSets.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use fleetwatch::{ClusterName, Triggers, prelude::*};
use parking_lot::Mutex;

use crate::{pools::Pool, views::Policy};

/// A cluster's entry is held by the two controllers' sources, and so goes when the cluster leaves.
#[derive(Default)]
pub struct PoolStore(Mutex<HashMap<ClusterName, Weak<Mutex<Entry>>>>);

#[derive(Default)]
struct Entry {
    reader: Option<Triggers>,
    /// The uid and the generation of the policy that the pools are for.
    policy: (String, i64),
    pools: Option<Result<Vec<Pool>>>,
}

impl PoolStore {
    pub async fn serve_writer(self: Arc<Self>, triggers: Triggers) -> Result<(), BoxError> {
        let _entry = self.entry(triggers.cluster().name());
        triggers.synced();
        std::future::pending().await
    }

    pub async fn serve_reader(self: Arc<Self>, triggers: Triggers) -> Result<(), BoxError> {
        let entry = self.entry(triggers.cluster().name());
        entry.lock().reader = Some(triggers.clone());
        triggers.synced();
        std::future::pending().await
    }

    /// Wakes the reader, unless it is no news.
    pub fn post(&self, policy: &Object<Policy>, pools: Result<Vec<Pool>>) {
        let entry = self.entry(policy.cluster());
        let mut entry = entry.lock();
        let same_pools = matches!((&entry.pools, &pools), (Some(Ok(old)), Ok(new)) if old == new);
        if same_pools && entry.policy == version_of(policy) {
            return;
        }
        (entry.policy, entry.pools) = (version_of(policy), Some(pools));
        if let Some(reader) = &entry.reader {
            reader.wake_all();
        }
    }

    /// Nothing until they have been posted for this version of the policy.
    pub fn get(&self, policy: &Object<Policy>) -> Option<Result<Vec<Pool>>> {
        let entry = self.entry(policy.cluster());
        let entry = entry.lock();
        if entry.policy == version_of(policy) {
            entry.pools.clone()
        } else {
            None
        }
    }

    fn entry(&self, cluster: &ClusterName) -> Arc<Mutex<Entry>> {
        let mut all = self.0.lock();
        if let Some(entry) = all.get(cluster).and_then(Weak::upgrade) {
            return entry;
        }
        let entry = Arc::default();
        all.retain(|_, entry| entry.strong_count() > 0);
        all.insert(cluster.clone(), Arc::downgrade(&entry));
        entry
    }
}

fn version_of(policy: &Object<Policy>) -> (String, i64) {
    (policy.uid().into(), policy.metadata.generation)
}
