//! A read-only view of a dispatcher's keys, lent between two of its messages.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{key_data::KeyData, spec::ControllerSpec};
use crate::{
    Key, Kind,
    scheduler::{
        key_state::KeyState,
        queue::{Activity, Queue},
        tracker::Dependency,
    },
    util::ordered::OrderedMap,
};

pub(crate) struct DispatcherView<'a> {
    pub(crate) spec: &'a ControllerSpec,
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
        self.state
            .failure
            .as_ref()
            .map(|failure| failure.message.as_str())
    }

    pub fn is_slowed(&self) -> bool {
        self.state.loop_detector.is_slowed()
    }

    /// All that would wake it now.
    pub fn dependencies(&self) -> impl Iterator<Item = Dependency<'a>> {
        let sources = self
            .view
            .spec
            .sources
            .iter()
            .map(|source| Dependency::Source(&source.name));
        let own = Dependency::own(self.view.spec, self.key);
        own.into_iter()
            .chain(self.state.tracker.dependencies())
            .chain(sources)
    }
}
