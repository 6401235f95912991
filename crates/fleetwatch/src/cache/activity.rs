//! The counters of each kind, for the metrics. They outlast its informers, which come and go in merges.

use super::Cache;
use crate::Kind;

pub(crate) struct Activity {
    pub kind: Kind,
    pub relists: u64,
    pub wakes: u64,
}

impl Cache {
    pub fn activity(&self) -> Vec<Activity> {
        let kinds = self.all().into_iter().map(|(kind, cache)| {
            let state = cache.state.lock();
            Activity {
                kind,
                relists: state.relists,
                wakes: state.interests.wakes.get(),
            }
        });
        kinds.collect()
    }
}
