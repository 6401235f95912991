//! The lock around one kind's state, and the two ends that use it: informers feed, readers subscribe.

mod confinement;
mod subscription;

use std::{
    any::TypeId,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use self::confinement::Confinement;
pub(crate) use self::subscription::Subscription;
use super::{
    ReadState,
    expectation::{WriterId, Written},
    filter::ChangeFilter,
    index::{Entry, IndexValues, Indexer},
    informer_state::{InformerHandle, InformerState, InformerStatus},
    interest::{GroupId, InformerId, Interest, Notice, Role, Watcher, address_of},
    selection::Selection,
    state::{Event, KindState},
    store::Found,
};
use crate::{
    Cause, ClusterName, Error, Kind, Result,
    informer::Sink,
    object::{Record, Scope},
    util::{log_limit::LogLimit, shared_names::SharedNames, tasks::YieldBudget},
};

pub(crate) struct KindCache {
    pub(super) state: Mutex<KindState>,
    /// Held while an index is built, so that the other keys which need it wait and do not build it too.
    indexing: tokio::sync::Mutex<()>,
    /// Present if the manager is confined to some namespaces.
    confinement: OnceLock<Confinement>,
}

impl KindCache {
    pub fn new(
        cluster: ClusterName,
        kind: Kind,
        log: Arc<LogLimit>,
        names: Arc<SharedNames>,
        launch: impl Fn(StoreWriter, &Scope) -> Box<dyn InformerHandle> + Send + 'static,
    ) -> Arc<Self> {
        Arc::new_cyclic(|cache: &Weak<Self>| {
            let cache = cache.clone();
            let launcher = Box::new(move |id, scope: &Scope| {
                launch(
                    StoreWriter {
                        cache: cache.clone(),
                        id,
                    },
                    scope,
                )
            });
            Self {
                state: Mutex::new(KindState::new(cluster, kind, log, names, launcher)),
                indexing: tokio::sync::Mutex::new(()),
                confinement: OnceLock::new(),
            }
        })
    }

    /// Registers an interest, starting an informer if none can serve it.
    pub fn subscribe(
        self: &Arc<Self>,
        interest: Interest,
        watcher: &Arc<dyn Watcher>,
    ) -> Subscription {
        match self
            .confinement
            .get()
            .filter(|it| it.splits(&interest.selection.scope))
        {
            Some(confinement) => {
                Subscription::Confined(confinement.subscribe(self, interest, watcher))
            }
            None => Subscription::One(self.join(interest, watcher)),
        }
    }

    fn join(self: &Arc<Self>, interest: Interest, watcher: &Arc<dyn Watcher>) -> Part {
        for indexer in self.missing_indexers(&interest.selection) {
            let (records, mut values) = (self.state.lock().records(), IndexValues::default());
            for record in records {
                values.add(record, &indexer);
            }
            self.state.lock().add_index(&indexer, &values);
        }
        let group = self.state.lock().subscribe(interest, watcher);
        Part {
            cache: self.clone(),
            group,
            watcher: address_of(watcher),
        }
    }

    pub fn missing_indexers(&self, selection: &Selection) -> Vec<Indexer> {
        let is_missing = |indexer: &&Indexer| !self.state.lock().indexers.contains(indexer);
        selection.indexers().filter(is_missing).cloned().collect()
    }

    /// Builds the indexes that [`subscribe`](Self::subscribe) would, but lets other tasks use the thread.
    pub async fn build_indexes(&self, selection: &Selection) {
        let _indexing = self.indexing.lock().await;
        for indexer in self.missing_indexers(selection) {
            let records = self.state.lock().records();
            let (mut values, mut budget) = (IndexValues::default(), YieldBudget::default());
            for record in records {
                budget.spend(record.json_len()).await;
                values.add(record, &indexer);
            }
            self.state.lock().add_index(&indexer, &values);
        }
    }

    /// Keeps a selection readable without being told of its changes.
    pub fn hold(self: &Arc<Self>, selection: Selection) -> Subscription {
        self.hold_as(Role::Hold, selection)
    }

    pub fn hold_as(self: &Arc<Self>, role: Role, selection: Selection) -> Subscription {
        struct Nobody;
        impl Watcher for Nobody {
            fn notify(&self, _: Notice<'_>) {}
        }
        self.subscribe(
            Interest {
                selection,
                filter: ChangeFilter::Whole,
                role,
            },
            &(Arc::new(Nobody) as _),
        )
    }

    pub fn note_write(&self, writer: WriterId, written: &Written) {
        self.state.lock().handle_write(writer, written);
    }

    /// Returns the views that something depends on.
    pub fn tick(&self, grace: Duration, now: Instant) -> Vec<TypeId> {
        let mut state = self.state.lock();
        state.handle_tick(grace, now);
        state.interests.views().collect()
    }

    pub fn close(&self) {
        self.state.lock().close();
        // Those who wait for discovery learn of the end through their parts.
        self.confinement.get().inspect(|it| it.resolve(true));
    }

    pub fn statuses(&self) -> Vec<InformerStatus> {
        let state = self.state.lock();
        state
            .informers
            .keys()
            .filter_map(|id| state.status(*id, Instant::now()))
            .collect()
    }
}

/// One watcher's interest, on one informer. Dropping it ends the notices, and in time the informer.
pub(crate) struct Part {
    cache: Arc<KindCache>,
    group: GroupId,
    watcher: usize,
}

impl Part {
    /// The same for two subscriptions of one watcher to one interest.
    pub fn identity(&self) -> (usize, GroupId) {
        (Arc::as_ptr(&self.cache).addr(), self.group)
    }

    pub fn interest(&self) -> Interest {
        self.cache.state.lock().interests.get(self.group).interest()
    }

    /// Reads the subscribed selection, or a `narrower` one within the same scope.
    pub fn read(&self, narrower: Option<&Selection>, writer: Option<WriterId>) -> ReadState {
        let mut state = self.cache.state.lock();
        if let Some(selection) = narrower {
            state.index_for(selection);
        }
        let read_state = state.read(self.group, narrower, writer);
        if !matches!(&read_state, ReadState::Ready(found) if found.len() > 1) {
            return read_state;
        }
        let own = state.interests.get(self.group).selection();
        let selection = narrower.unwrap_or(&own);
        let informer_state = state.informer_of(self.group);
        let is_in_order = informer_state.is_none_or(|it| it.store.selects_in_order(selection));
        drop(state);
        match read_state {
            ReadState::Ready(found) if !is_in_order => ReadState::Ready(Found::sorted(found)),
            other => other,
        }
    }

    /// Like [`Self::read`], from a cache that has every write from before `since`.
    pub fn read_since(
        &self,
        since: Option<Instant>,
        narrower: Option<&Selection>,
        writer: Option<WriterId>,
    ) -> ReadState {
        since
            .and_then(|since| self.catch_up(since))
            .unwrap_or_else(|| self.read(narrower, writer))
    }

    /// Sees to it that the cache gets every write from before `since`. Returns what a read gets until then.
    pub fn catch_up(&self, since: Instant) -> Option<ReadState> {
        let state = self.cache.state.lock();
        state
            .informer_of(self.group)
            .filter(|informer_state| informer_state.must_catch_up(since))
            .map(InformerState::while_loading)
    }

    /// Turns a `ReadState` into the result of a read that will not wait.
    pub fn finish_read(&self, read_state: ReadState) -> Result<Vec<Found>> {
        if let ReadState::Ready(found) = read_state {
            return Ok(found);
        }
        let state = self.cache.state.lock();
        let scope = state.interests.get(self.group).scope();
        match read_state {
            ReadState::Ready(found) => Ok(found),
            ReadState::Failed(error) | ReadState::Loading(Some(error)) => Err(error),
            ReadState::Loading(None) => {
                Err(state.error(Cause::NotSynced, scope, "the cache has not loaded yet"))
            }
            ReadState::Behind => {
                // The event may never come: the watch is stuck, or etcd was restored.
                state
                    .informer_of(self.group)
                    .inspect(|informer_state| informer_state.handle.relist());
                Err(state.error(
                    Cause::Lagging,
                    scope,
                    "the cache does not yet show this key's own write",
                ))
            }
        }
    }

    /// Completes when a read after this call could get another answer. Without an informer, none ever could.
    pub fn progress(&self) -> impl Future<Output = ()> + use<> {
        let state = self.cache.state.lock();
        let informer_state = state.informer_of(self.group);
        let progress = informer_state.map(|it| it.progress.clone().notified_owned());
        async move {
            match progress {
                Some(progress) => progress.await,
                None => std::future::pending().await,
            }
        }
    }

    pub fn probe(&self) -> ReadState {
        let state = self.cache.state.lock();
        let synced = state
            .informer_of(self.group)
            .is_some_and(|informer_state| informer_state.synced);
        if synced {
            ReadState::Ready(Vec::new())
        } else {
            state.read(self.group, None, None)
        }
    }

    pub fn status(&self) -> Option<InformerStatus> {
        let state = self.cache.state.lock();
        state.status(state.interests.get(self.group).informer(), Instant::now())
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.cache
            .state
            .lock()
            .unsubscribe(self.group, self.watcher);
    }
}

/// Writes what one reflector receives into its informer's store.
pub(crate) struct StoreWriter {
    cache: Weak<KindCache>,
    id: InformerId,
}

impl StoreWriter {
    /// Gives the default once the informer has been stopped.
    fn look<T: Default>(&self, at: impl FnOnce(&InformerState) -> T) -> T {
        let Some(cache) = self.cache.upgrade() else {
            return T::default();
        };
        cache
            .state
            .lock()
            .informers
            .get(&self.id)
            .map(at)
            .unwrap_or_default()
    }

    fn update(&self, change: impl FnOnce(&mut KindState)) {
        self.update_if(|state| {
            change(state);
            true
        });
    }

    /// `change` says whether a waiting read may now be able to go on.
    fn update_if(&self, change: impl FnOnce(&mut KindState) -> bool) {
        let Some(cache) = self.cache.upgrade() else {
            return;
        };
        let mut state = cache.state.lock();
        if change(&mut state)
            && let Some(informer_state) = state.informers.get(&self.id)
        {
            informer_state.progress.notify_waiters();
        }
    }

    fn event(&self, event: Event, cursor: &str) {
        self.update_if(|state| state.handle_event(self.id, event, cursor));
    }
}

impl Sink for StoreWriter {
    fn begin_list(&self) {
        self.update(|state| {
            if let Some(informer_state) = state.informers.get_mut(&self.id) {
                (informer_state.lists_begun, informer_state.listing_since) =
                    (informer_state.lists_begun + 1, Some(Instant::now()));
                informer_state.store.staged.clear();
            }
        });
    }

    /// Indexing decodes the object. For a whole list at once, that would hold the kind's lock for seconds.
    fn stage(&self, record: &Arc<Record>) {
        let Some(cache) = self.cache.upgrade() else {
            return;
        };
        let indexers = cache.state.lock().indexers.clone();
        if indexers.is_empty() {
            return;
        }
        let entry = Entry::new(record.clone(), &indexers);
        if let Some(informer_state) = cache.state.lock().informers.get_mut(&self.id) {
            informer_state
                .store
                .staged
                .push_back((entry, indexers.len()));
        }
    }

    fn current(&self, path: &str) -> Option<Arc<Record>> {
        self.look(|informer_state| {
            informer_state
                .store
                .get(path)
                .map(|entry| entry.record.clone())
        })
    }

    fn records(&self) -> Vec<Arc<Record>> {
        self.look(|informer_state| {
            informer_state
                .store
                .entries()
                .map(|entry| entry.record.clone())
                .collect()
        })
    }

    fn object_count(&self) -> usize {
        self.look(|informer_state| informer_state.store.len())
    }

    fn is_synced(&self) -> bool {
        self.look(|informer_state| informer_state.synced)
    }

    fn publish(&self, records: Vec<Arc<Record>>, cursor: &str) {
        self.update(|state| {
            if let Some(informer_state) = state.informers.get_mut(&self.id) {
                informer_state.listed_as_of = informer_state.listing_since;
            }
            state.handle_snapshot(self.id, records, cursor);
        });
    }

    fn store(&self, record: Arc<Record>, cursor: &str) {
        self.event(Event::Stored(record), cursor);
    }

    fn remove(&self, path: &str, cursor: &str) {
        self.event(Event::Removed(path), cursor);
    }

    fn advance(&self, cursor: &str) {
        self.event(Event::Bookmark, cursor);
    }

    fn watching(&self) {
        self.update(|state| state.handle_watching(self.id));
    }

    fn polling(&self) {
        self.update(|state| state.handle_polling(self.id));
    }

    fn interrupted(&self, error: Option<Error>) {
        self.update(|state| state.handle_interruption(self.id, error, Instant::now()));
    }

    fn mismatched(&self, error: Option<Error>) {
        self.update(|state| state.handle_mismatch(self.id, error, Instant::now()));
    }

    fn kind_gone(&self, error: Error) {
        self.update(|state| state.handle_kind_gone(self.id, error));
    }
}
