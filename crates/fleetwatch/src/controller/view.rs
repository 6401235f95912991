//! A read-only view of a dispatcher's keys, lent between two of its messages.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{cluster_state::ClusterState, key_data::KeyData, spec::ControllerSpec};
use crate::{
    ClusterName, Key, Kind,
    scheduler::{
        key_state::KeyState,
        queue::{Activity, Queue},
        tracker::Dependency,
    },
    util::ordered::OrderedMap,
};

pub(crate) struct DispatcherView<'a> {
    pub(crate) spec: &'a ControllerSpec,
    pub(crate) clusters: &'a OrderedMap<ClusterName, ClusterState>,
    pub(crate) keys: &'a OrderedMap<Key, KeyState<KeyData>>,
    pub(crate) queue: &'a Queue,
}

impl DispatcherView<'_> {
    pub fn controller(&self) -> &Arc<str> {
        &self.spec.name
    }

    /// The kind of the controller's own objects, unless it runs per cluster.
    pub fn kind(&self) -> Option<&Kind> {
        self.spec.primary.as_ref().map(|query| &query.kind)
    }

    pub fn workers(&self) -> usize {
        self.spec.workers
    }

    pub fn keys(&self) -> impl Iterator<Item = KeyView<'_>> {
        self.keys.iter().map(|(key, state)| KeyView {
            key,
            state,
            view: self,
        })
    }

    pub fn key(&self, key: &Key) -> Option<KeyView<'_>> {
        self.keys.get_key_value(key).map(|(key, state)| KeyView {
            key,
            state,
            view: self,
        })
    }
}

pub(crate) struct KeyView<'a> {
    pub key: &'a Key,
    state: &'a KeyState<KeyData>,
    view: &'a DispatcherView<'a>,
}

impl<'a> KeyView<'a> {
    pub fn activity(&self) -> Activity {
        self.view.queue.activity(self.key).0
    }

    /// The time until its timer or retry.
    pub fn due_in(&self) -> Option<Duration> {
        Some(
            self.view
                .queue
                .activity(self.key)
                .1?
                .duration_since(Instant::now()),
        )
    }

    /// The error of its last run.
    pub fn error(&self) -> Option<&'a str> {
        self.state.failure().map(|failure| failure.message.as_str())
    }

    pub fn is_slowed(&self) -> bool {
        self.state.is_slowed(Instant::now())
    }

    /// All that would wake it now, and the caches that its run waits for.
    pub fn dependencies(&self) -> impl Iterator<Item = Dependency<'a>> {
        let sources = self
            .view
            .spec
            .sources
            .iter()
            .map(|source| Dependency::Source(&source.name));
        let mut own = Dependency::own(self.view.spec, self.key);
        let cluster_state = self.view.clusters.get(&self.key.cluster);
        if let Some(Dependency::Own(own)) = &mut own
            && let Some(primary) = cluster_state.and_then(|it| it.primary.as_ref())
        {
            own.informers = primary.subscription().summary().informers;
        }
        let run = self
            .state
            .data
            .running
            .as_ref()
            .and_then(|it| it.run.upgrade());
        let awaited = run.map(|run| run.awaited()).unwrap_or_default().into_iter();
        own.into_iter()
            .chain(awaited.map(|it| Dependency::Awaited(it.into())))
            .chain(self.state.tracker.dependencies())
            .chain(sources)
    }
}
