//! The limit on calls in flight. Each kind has its own, so that one behind a hanging webhook holds
//! up no other (G6).

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Kind;

/// Watches and informers' lists do not count.
const CONCURRENT_CALLS_PER_KIND: usize = 64;

/// A kind's limit exists only while a call holds or awaits it.
#[derive(Default)]
pub(super) struct ConcurrencyLimit(Mutex<HashMap<Kind, Weak<Semaphore>>>);

impl ConcurrencyLimit {
    /// The turn lasts until the result is dropped.
    pub async fn take(&self, kind: &Kind) -> Option<OwnedSemaphorePermit> {
        self.limit_of(kind).acquire_owned().await.ok()
    }

    fn limit_of(&self, kind: &Kind) -> Arc<Semaphore> {
        let mut limits = self.0.lock();
        limits.get(kind).and_then(Weak::upgrade).unwrap_or_else(|| {
            limits.retain(|_, limit| limit.strong_count() > 0);
            let limit = Arc::new(Semaphore::new(CONCURRENT_CALLS_PER_KIND));
            limits.insert(kind.clone(), Arc::downgrade(&limit));
            limit
        })
    }
}
