//! What all controllers of one manager share.

use std::{
    any::{Any, TypeId},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{events::Recorder, live_keys::LiveKeys, memory::inventory::InventoryLocks};
use crate::{
    Cluster, ClusterName, Fleet, Result, RunRecord, Tuning, client::Environment, lease::HeldLeases,
    scheduler::hot_loop::WriteDepths, util::ordered::OrderedMap,
};

pub(crate) type RunObserver = Box<dyn Fn(&RunRecord) + Send + Sync>;

/// A derived value's connection and function, and a digest of its argument.
pub(crate) type DerivedId = (u64, TypeId, u64);
type AnyDerived = Weak<dyn Any + Send + Sync>;

/// The part of a manager that every run can reach: its names, its clusters and its tables.
pub(crate) struct Runtime {
    pub name: String,
    pub namespace: String,
    pub home: Cluster,
    pub fleet: Fleet,
    pub leases: Arc<HeldLeases>,
    pub tuning: Arc<Tuning>,
    pub env: Arc<Environment>,
    pub write_depths: Arc<WriteDepths>,
    pub events: Recorder,
    pub live_keys: LiveKeys,
    pub inventory_locks: InventoryLocks,
    pub derived: Mutex<OrderedMap<DerivedId, SmallVec<[AnyDerived; 1]>>>,
    pub observers: Vec<RunObserver>,
    /// The kinds that the manager's own webhooks convert. Set before any controller starts.
    pub converted: std::sync::OnceLock<Vec<crate::Kind>>,
}

impl Runtime {
    pub fn new(
        name: String,
        namespace: String,
        home: Cluster,
        fleet: Fleet,
        leases: Arc<HeldLeases>,
        observers: Vec<RunObserver>,
    ) -> Self {
        let (tuning, events) = (home.client().tuning.clone(), Recorder::new(&name));
        Self {
            env: home.client().env.clone(),
            name,
            namespace,
            home,
            fleet,
            leases,
            tuning,
            write_depths: Arc::default(),
            events,
            live_keys: LiveKeys::default(),
            inventory_locks: InventoryLocks::default(),
            derived: Mutex::default(),
            observers,
            converted: Default::default(),
        }
    }

    pub fn observe(&self, record: &RunRecord) {
        for observer in &self.observers {
            // The panic hook has reported it, and the controller must go on.
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| observer(record)));
        }
    }

    pub fn cluster(&self, name: &ClusterName) -> Result<Cluster> {
        if name.is_home() {
            Ok(self.home.clone())
        } else {
            self.fleet.get(name)
        }
    }

    /// The home cluster and every connected member.
    pub fn clusters(&self) -> Vec<Cluster> {
        std::iter::once(self.home.clone())
            .chain(self.fleet.connected())
            .collect()
    }
}
