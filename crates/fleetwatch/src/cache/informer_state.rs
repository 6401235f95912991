//! What the cache knows through one informer: its objects, how current they are, and who needs them.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use tokio::{sync::Notify, time::Instant};

use super::{
    expectation::Expectations,
    store::{Found, Store},
};
use crate::{
    Cause, ClusterName, Error, Kind,
    object::{Scope, version},
};

/// What a read gets at this moment.
pub(crate) enum ReadState {
    Ready(Vec<Found>),
    /// The informer is loading. The error is the passing trouble that holds it up.
    Loading(Option<Error>),
    /// The informer has yet to show a write of this reader's.
    Behind,
    Failed(Error),
}

/// The running informer. Dropping this stops it.
pub(crate) trait InformerHandle: Send {
    fn relist(&self);
}

/// The store of one informer, with how current it is and what the keys that wrote expect it to show.
pub(super) struct InformerState {
    pub scope: Scope,
    pub store: Store,
    pub synced: bool,
    pub cursor: String,
    pub failure: Option<Error>,
    /// When the cause of the failure began.
    pub failing_since: Instant,
    /// It has failed the readers of single namespaces, so no more of them wait for its first list.
    pub has_split: bool,
    pub stale_since: Option<Instant>,
    /// Why, and since when, its content is known to differ from the server's.
    pub mismatch: Option<(Error, Instant)>,
    /// The kind has no watch, so only a list can show a write.
    pub polled: bool,
    pub expectations: Expectations,
    /// The cursor after the latest diff. Writes up to it may never have been seen as events.
    pub diffed_at: String,
    /// Of the versions that objects had when they were removed.
    pub removed: HighestVersion,
    pub lists_begun: u64,
    pub lists_done: u64,
    /// When the latest list began, and when the latest one that it holds did.
    pub listing_since: Option<Instant>,
    pub listed_as_of: Option<Instant>,
    /// How many interest groups it serves, by their scope.
    served: HashMap<Scope, usize>,
    pub idle_since: Option<Instant>,
    pub handle: Box<dyn InformerHandle>,
    /// Signalled when a read that had to wait may now get another answer, here or from another informer.
    pub progress: Arc<Notify>,
}

impl Drop for InformerState {
    fn drop(&mut self) {
        self.progress.notify_waiters();
    }
}

#[derive(Default)]
pub(super) struct HighestVersion(String);

impl HighestVersion {
    pub fn get(&self) -> &str {
        &self.0
    }

    pub fn raise_to(&mut self, other: &str) {
        if self.0.is_empty() || version::is_before(&self.0, other) {
            other.clone_into(&mut self.0);
        }
    }
}

/// The state of one informer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InformerStatus {
    /// The cluster that it watches.
    pub cluster: ClusterName,
    /// The kind that it watches.
    pub kind: Kind,
    /// The namespace that it watches, if not all.
    pub namespace: Option<String>,
    /// Its whole scope, in words.
    pub scope: String,
    /// Whether it holds a complete snapshot, and so can be read.
    pub synced: bool,
    /// How long it has been without a working watch, or known to differ from the server.
    pub stale_for: Option<Duration>,
    /// Why it is not synced, or is stale.
    pub error: Option<Error>,
    /// The number of objects.
    pub objects: usize,
    /// The bytes that they take as stored.
    pub bytes: usize,
    /// How many complete lists it has loaded.
    pub lists: u64,
    /// The reads, writes and subscribers that depend on it.
    pub dependents: usize,
}

impl InformerState {
    pub fn new(scope: Scope, handle: Box<dyn InformerHandle>) -> Self {
        Self {
            scope,
            store: Store::default(),
            synced: false,
            cursor: String::new(),
            failure: None,
            failing_since: Instant::now(),
            has_split: false,
            stale_since: None,
            mismatch: None,
            polled: false,
            expectations: Expectations::default(),
            diffed_at: String::new(),
            removed: HighestVersion::default(),
            lists_begun: 0,
            lists_done: 0,
            listing_since: None,
            listed_as_of: None,
            served: HashMap::default(),
            idle_since: None,
            handle,
            progress: Arc::default(),
        }
    }

    pub fn add_group(&mut self, scope: &Scope) {
        *self.served.entry(scope.clone()).or_default() += 1;
        self.idle_since = None;
    }

    pub fn remove_group(&mut self, scope: &Scope) {
        match self.served.get_mut(scope) {
            Some(groups @ 2..) => *groups -= 1,
            _ => drop(self.served.remove(scope)),
        }
    }

    pub fn serves(&self, scope: &Scope) -> bool {
        self.served.contains_key(scope)
    }

    /// What a read gets that has to wait for a list.
    pub fn while_loading(&self) -> ReadState {
        match &self.failure {
            Some(error) if error.cause() != Cause::Unavailable => ReadState::Failed(error.clone()),
            passing => ReadState::Loading(passing.clone()),
        }
    }

    /// Whether it may lack a write from before `since`, in which case it has a list on its way. Only a list
    /// can tell: on a quiet kind the cursor stands still.
    pub fn must_catch_up(&self, since: Instant) -> bool {
        if self.listing_since.is_some_and(|began| began < since) {
            self.handle.relist();
        }
        self.listed_as_of < Some(since)
    }

    pub fn is_current(&self) -> bool {
        self.synced && self.stale_since.is_none() && self.mismatch.is_none()
    }

    pub fn is_idle(&self) -> bool {
        self.served.is_empty()
    }

    pub fn is_forbidden(&self) -> bool {
        self.failure
            .as_ref()
            .is_some_and(|error| error.cause() == Cause::Forbidden)
    }

    pub fn status(
        &self,
        cluster: &ClusterName,
        kind: &Kind,
        dependents: usize,
        now: Instant,
    ) -> InformerStatus {
        let (mismatch, mismatch_since) = self.mismatch.clone().unzip();
        InformerStatus {
            cluster: cluster.clone(),
            kind: kind.clone(),
            namespace: self.scope.namespace.as_deref().map(String::from),
            scope: self.scope.to_string(),
            synced: self.synced,
            stale_for: mismatch_since
                .or(self.stale_since)
                .map(|since| now.duration_since(since)),
            error: self.failure.clone().or(mismatch),
            objects: self.store.len(),
            bytes: self.store.size.bytes(),
            lists: self.lists_done,
            dependents,
        }
    }
}
