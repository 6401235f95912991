//! Holding objects compactly, choosing the informer for a read, and telling dependents of changes.

mod activity;
mod changes;
mod expectation;
mod filter;
mod group;
mod handle;
mod index;
mod informer_state;
mod interest;
mod interests;
mod kind_cache;
mod mailbox;
mod postings;
mod query;
mod routing;
mod scopes;
mod selection;
mod size;
mod state;
mod store;
mod summary;

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::DropGuard;

pub use self::{
    changes::{Change, Changes},
    handle::Informer,
    index::Index,
    informer_state::InformerStatus,
    query::Query,
};
pub(crate) use self::{
    expectation::{WriterId, Written},
    filter::{ChangeFilter, FieldPath},
    index::{Entry, UserIndex},
    informer_state::{InformerHandle, ReadState},
    interest::{ChangeSource, Interest, Notice, Role, Watcher},
    kind_cache::{KindCache, StoreWriter, Subscription},
    query::{ReadSpec, narrowing_methods},
    selection::Selection,
    store::Found,
    summary::{DependencySummary, without_modules},
};
use crate::{
    Kind, Object, Readable, Result,
    client::Client,
    informer::{ListLimits, Reflector, list_once},
    object::{Compressors, Origin, Reading, Record, RecordPools, Scope},
    util::{
        ordered::OrderedMap,
        tasks::{Tasks, YieldBudget},
    },
};

/// What the caches of all clusters share.
pub(crate) struct SharedCacheState {
    pub compressors: Compressors,
    pub pools: Arc<RecordPools>,
    pub list_limits: ListLimits,
}

/// The informers of one cluster.
pub(crate) struct Cache {
    client: Arc<Client>,
    shared: Arc<SharedCacheState>,
    tasks: Tasks,
    kinds: RwLock<Kinds>,
}

#[derive(Default)]
struct Kinds {
    open: OrderedMap<Kind, Arc<KindCache>>,
    closed: bool,
}

struct RunningInformer {
    relist: Arc<Notify>,
    _stop: DropGuard,
}

impl InformerHandle for RunningInformer {
    fn relist(&self) {
        self.relist.notify_one();
    }
}

impl Cache {
    pub fn new(client: Arc<Client>, shared: Arc<SharedCacheState>, tasks: Tasks) -> Self {
        Self {
            client,
            shared,
            tasks,
            kinds: RwLock::default(),
        }
    }

    pub fn kind(&self, kind: &Kind) -> Arc<KindCache> {
        if let Some(cache) = self.kinds.read().open.get(kind) {
            return cache.clone();
        }
        let mut kinds = self.kinds.write();
        if kinds.closed {
            let cache = self.new_kind(kind);
            cache.close();
            return cache;
        }
        kinds
            .open
            .entry(kind.clone())
            .or_insert_with(|| self.new_kind(kind))
            .clone()
    }

    fn new_kind(&self, kind: &Kind) -> Arc<KindCache> {
        let (client, shared, tasks, watched) = (
            self.client.clone(),
            self.shared.clone(),
            self.tasks.clone(),
            kind.clone(),
        );
        let cache = KindCache::new(
            self.client.cluster.clone(),
            kind.clone(),
            self.client.env.log.clone(),
            self.client.env.names.clone(),
            move |feed: StoreWriter, scope: &Scope| {
                let (tasks, relist) = (tasks.child(), Arc::new(Notify::new()));
                let origin = origin(&client, &shared, &watched, scope.clone());
                let turn = shared.list_limits.turn_for(&watched);
                tasks.spawn(
                    Reflector::new(client.clone(), origin, feed, relist.clone(), turn).run(),
                );
                Box::new(RunningInformer {
                    relist,
                    _stop: tasks.stop_on_drop(),
                })
            },
        );
        if let Some(namespaces) = &self.client.env.confined_to {
            cache.confine(kind, namespaces, &self.client, &self.tasks);
        }
        cache
    }

    /// Tasks that end with this cache.
    pub fn tasks(&self) -> Tasks {
        self.tasks.child()
    }

    /// The origin for records that reach us outside an informer.
    pub fn origin(&self, kind: &Kind, scope: Scope) -> Arc<Origin> {
        origin(&self.client, &self.shared, kind, scope)
    }

    pub fn note_write(&self, kind: &Kind, writer: WriterId, written: &Written) {
        let cache = self.kinds.read().open.get(kind).cloned();
        cache.inspect(|cache| cache.note_write(writer, written));
    }

    fn all(&self) -> Vec<(Kind, Arc<KindCache>)> {
        self.kinds
            .read()
            .open
            .iter()
            .map(|(kind, cache)| (kind.clone(), cache.clone()))
            .collect()
    }

    /// Stops idle informers, and forgets the kinds that have none left.
    pub fn tick(&self, now: Instant) {
        for (_, cache) in self.all() {
            let views = cache.tick(self.client.tuning.idle_grace, now);
            self.shared.pools.keep_views(views.into_iter());
        }
        self.kinds.write().open.retain(|kind, cache| {
            let in_use = Arc::strong_count(cache) > 1 || !cache.state.lock().informers.is_empty();
            if !in_use {
                self.client.forget_route(kind);
                self.client.unstreamable.lock().remove(kind);
            }
            in_use
        });
    }

    pub fn close(&self) {
        let kinds = std::mem::replace(
            &mut *self.kinds.write(),
            Kinds {
                closed: true,
                ..Kinds::default()
            },
        );
        kinds.open.values().for_each(|cache| cache.close());
    }

    pub fn statuses(&self) -> Vec<InformerStatus> {
        let mut statuses: Vec<_> = self
            .all()
            .iter()
            .flat_map(|(_, cache)| cache.statuses())
            .collect();
        statuses.sort_by(|a, b| (a.kind.name(), &a.scope).cmp(&(b.kind.name(), &b.scope)));
        statuses
    }

    /// Waits until each informer running now has synced or met trouble, for at most the sync timeout.
    pub async fn settled(&self) -> Result<()> {
        let (deadline, mut first_failure) =
            (Instant::now() + self.client.tuning.sync_timeout, Ok(()));
        for held in self.hold_all() {
            let outcome = tokio::time::timeout_at(deadline, held.synced(true)).await;
            first_failure = first_failure.and(outcome.unwrap_or_else(|_| held.sync_state()));
        }
        first_failure
    }

    /// Waits until each informer running now has every write from before `since`, or cannot be read at all.
    pub async fn caught_up(&self, since: Option<Instant>) {
        let Some(since) = since else { return };
        futures::future::join_all(self.hold_all().iter().map(|held| held.caught_up(since))).await;
    }

    fn hold_all(&self) -> Vec<Subscription> {
        let hold_each = |(_, cache): (Kind, Arc<KindCache>)| {
            let scopes = cache.state.lock().by_scope.all();
            scopes.into_iter().map(move |scope| {
                cache.hold(Selection {
                    scope,
                    ..Selection::default()
                })
            })
        };
        self.all().into_iter().flat_map(hold_each).collect()
    }

    /// Lists each informer's scope afresh, and describes the first that the cache does not equal.
    /// An informer whose list fails in the way that it already reports counts as current.
    pub async fn first_difference(&self) -> Option<String> {
        for (kind, cache) in self.all() {
            let scopes = cache.state.lock().by_scope.all();
            for scope in scopes {
                let mut listed = HashMap::default();
                let mut note = |object: crate::object::WireObject| {
                    listed.insert(object.path.clone(), object.event_id());
                };
                let outcome = list_once(
                    &self.client,
                    &kind,
                    &Scope {
                        metadata_only: true,
                        ..scope.clone()
                    },
                    &mut note,
                )
                .await;
                let state = cache.state.lock();
                let Some(informer_state) = state
                    .by_scope
                    .get(&scope)
                    .and_then(|id| state.informers.get(&id))
                else {
                    continue;
                };
                let is_listed = |entry: &Entry| {
                    listed.get(entry.record.path()) == Some(&entry.record.event_id())
                };
                let current = match &outcome {
                    Ok(_) => {
                        informer_state.synced
                            && informer_state.store.len() == listed.len()
                            && informer_state.store.entries().all(is_listed)
                    }
                    Err(error) => informer_state
                        .failure
                        .as_ref()
                        .is_some_and(|failure| failure.cause() == error.cause()),
                };
                if !current {
                    return Some(format!(
                        "the cache of {kind} ({scope}) in {} is not current",
                        self.client.cluster
                    ));
                }
            }
        }
        None
    }
}

fn origin(client: &Client, shared: &SharedCacheState, kind: &Kind, scope: Scope) -> Arc<Origin> {
    Arc::new(Origin {
        cluster: client.cluster.clone(),
        client: client.id,
        kind: kind.clone(),
        scope,
        compressor: shared.compressors.of(kind),
        pools: shared.pools.clone(),
    })
}

/// Decodes what a read found, and lets other tasks use the thread meanwhile.
pub(crate) async fn decode_in_slices<V: Readable>(
    found: Vec<Found>,
    whole: bool,
) -> Vec<Result<Object<V>>> {
    /// Taking a value that is ready costs about as much as decoding this many bytes.
    const READY_COST: usize = 8;
    let (mut objects, mut budget) = (Vec::with_capacity(found.len()), YieldBudget::default());
    let reading = Reading {
        whole,
        objects: found.len(),
    };
    for Found {
        record,
        decode_error,
    } in found
    {
        let (cost, object) = match (decode_error, Object::ready(record)) {
            (Some(error), _) => (0, Err(error)),
            (None, Ok(object)) => (READY_COST, Ok(object)),
            (None, Err(record)) => (record.json_len(), Object::decode(record, reading)),
        };
        objects.push(object);
        budget.spend(cost).await;
    }
    objects
}

/// Filters records that no informer holds.
pub(crate) fn select_among(records: Vec<Arc<Record>>, selection: &Selection) -> Vec<Found> {
    let indexers: Vec<_> = selection.indexers().cloned().collect();
    let found = |record| Found::among(&Entry::new(record, &indexers), selection);
    Found::sorted(records.into_iter().filter_map(found).collect())
}
