//! A read-only view of a dispatcher's keys, lent between two of its messages.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use tokio::time::Instant;

use super::{key_data::KeyData, spec::Plan};
use crate::{
    Key, Kind,
    scheduler::{
        key_state::KeyState,
        queue::{Activity, Queue},
        tracker::Dependency,
    },
};

pub(crate) struct Scene<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) keys: &'a HashMap<Key, KeyState<KeyData>>,
    pub(crate) queue: &'a Queue,
}

impl Scene<'_> {
    pub fn controller(&self) -> &Arc<str> {
        &self.plan.name
    }

    /// The kind of the controller's own objects, unless it runs per cluster.
    pub fn kind(&self) -> Option<&Kind> {
        self.plan.primary.as_ref().map(|spec| &spec.kind)
    }

    pub fn workers(&self) -> usize {
        self.plan.workers
    }

    pub fn keys(&self) -> impl Iterator<Item = KeyScene<'_>> {
        self.keys.iter().map(|(key, state)| KeyScene { key, state, scene: self })
    }

    pub fn key(&self, key: &Key) -> Option<KeyScene<'_>> {
        self.keys.get_key_value(key).map(|(key, state)| KeyScene { key, state, scene: self })
    }
}

pub(crate) struct KeyScene<'a> {
    pub key: &'a Key,
    state: &'a KeyState<KeyData>,
    scene: &'a Scene<'a>,
}

impl<'a> KeyScene<'a> {
    pub fn activity(&self) -> Activity {
        self.scene.queue.activity(self.key).0
    }

    /// The time until its timer or retry.
    pub fn due_in(&self) -> Option<Duration> {
        Some(self.scene.queue.activity(self.key).1?.duration_since(Instant::now()))
    }

    /// The error of its last run.
    pub fn error(&self) -> Option<&'a str> {
        self.state.failure.as_ref().map(|failure| failure.message.as_str())
    }

    pub fn is_slowed(&self) -> bool {
        self.state.heat.is_slowed()
    }

    /// All that would wake it now.
    pub fn dependencies(&self) -> impl Iterator<Item = Dependency<'a>> {
        let sources = self.scene.plan.sources.iter().map(|source| Dependency::Source(&source.name));
        let own = Dependency::own(self.scene.plan, self.key);
        own.into_iter().chain(self.state.tracker.dependencies()).chain(sources)
    }
}
