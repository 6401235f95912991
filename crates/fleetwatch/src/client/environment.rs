//! What one manager takes from outside: randomness, the time of day, threads and the network.
//!
//! None of it is process-wide, so that managers in one process are independent, and a test can replace all of it.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use http::Uri;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::task::JoinError;

use super::service::ApiService;
use crate::{
    Tuning,
    rbac::Recorder,
    types::{permission_log::RightsLog, tuning::VirtualTime},
    util::{log_limit::LogLimit, shared_names::SharedNames},
};

/// For a server's address, the service that stands in for the network.
pub(crate) type Routing = Arc<dyn Fn(&Uri) -> Option<ApiService> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Environment {
    random: Mutex<fastrand::Rng>,
    virtual_time: Option<VirtualTime>,
    next_id: AtomicU64,
    pub log: Arc<LogLimit>,
    pub names: Arc<SharedNames>,
    pub routing: Option<Routing>,
    /// The rights that requests have needed. It is kept only for the inspector.
    pub rights: Option<RightsLog>,
    /// The namespaces that the manager is confined to, in the order of their objects' paths.
    pub confined_to: Option<Arc<[Arc<str>]>>,
    /// For a test of the operator's RBAC file: the recorder, and the manager's own namespace.
    pub recording: Option<(Recorder, String)>,
}

impl Environment {
    pub fn new(tuning: &Tuning, routing: Option<Routing>, logs_rights: bool) -> Self {
        let random = tuning
            .seed
            .map(fastrand::Rng::with_seed)
            .unwrap_or_default();
        Self {
            random: Mutex::new(random),
            virtual_time: tuning.virtual_time,
            routing,
            rights: logs_rights.then(RightsLog::default),
            ..Self::default()
        }
    }

    /// A generator for one user, derived from the seed.
    pub fn random(&self) -> fastrand::Rng {
        self.random.lock().fork()
    }

    pub fn unique_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    pub fn now(&self) -> Timestamp {
        self.virtual_time
            .map_or_else(Timestamp::now, VirtualTime::now)
    }

    /// Another thread would not follow a paused clock, and would make the order of events a matter of chance.
    pub fn may_use_threads(&self) -> bool {
        self.virtual_time.is_none()
    }

    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        if self.may_use_threads() {
            tokio::task::spawn_blocking(work).await
        } else {
            Ok(work())
        }
    }
}
