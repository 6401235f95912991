//! One kind in one cluster: the stores of its informers and the interests in them. No I/O happens here.

use std::{borrow::Cow, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    ReadState,
    expectation::{Expectation, Expectations, WriterId, Written},
    index::{Entry, IndexValues, Indexer},
    informer_state::{InformerHandle, InformerState, InformerStatus},
    interest::{ChangeSource, GroupId, InformerId, Interest, Notice, Role, Watcher},
    interests::Interests,
    scopes::Scopes,
    selection::Selection,
    store::Store,
};
use crate::{
    Cause, ClusterName, Error, Kind,
    object::{Record, Scope, version},
    util::{
        log_limit::{LogLimit, log_limited},
        ordered::OrderedMap,
        shared_names::SharedNames,
    },
};

pub(super) type Launcher = Box<dyn Fn(InformerId, &Scope) -> Box<dyn InformerHandle> + Send>;

/// All that the cache knows of one kind in one cluster. It is behind one lock, the kind's lock.
pub(super) struct KindState {
    pub cluster: ClusterName,
    pub kind: Kind,
    pub informers: OrderedMap<InformerId, InformerState>,
    pub by_scope: Scopes,
    pub interests: Interests,
    pub indexers: Vec<Indexer>,
    pub labels_indexed: bool,
    /// The informers that a wider one is to take over, once it has caught up with them.
    pub merging: Vec<InformerId>,
    pub widening_refused: Option<Instant>,
    pub launcher: Launcher,
    pub next_id: InformerId,
    pub closed: bool,
    /// The manager must never watch all namespaces.
    pub is_confined: bool,
    pub relists: u64,
    log: Arc<LogLimit>,
    names: Arc<SharedNames>,
}

impl KindState {
    pub fn new(
        cluster: ClusterName,
        kind: Kind,
        log: Arc<LogLimit>,
        names: Arc<SharedNames>,
        launcher: Launcher,
    ) -> Self {
        Self {
            cluster,
            kind,
            informers: OrderedMap::default(),
            by_scope: Scopes::default(),
            interests: Interests::default(),
            indexers: Vec::new(),
            labels_indexed: false,
            merging: Vec::new(),
            widening_refused: None,
            launcher,
            next_id: 0,
            closed: false,
            is_confined: false,
            relists: 0,
            log,
            names,
        }
    }

    pub fn subscribe(&mut self, mut interest: Interest, watcher: &Arc<dyn Watcher>) -> GroupId {
        let role = interest.role;
        let group = match self.interests.find(&interest) {
            Some(group) => {
                self.interests.get_mut(group).join(watcher);
                group
            }
            None => {
                self.index_for(&interest.selection);
                let informer = self.informer_for(&interest.selection.scope);
                if let Some(informer_state) = self.informers.get_mut(&informer) {
                    informer_state.add_group(&interest.selection.scope);
                }
                if let Some(name) = &mut interest.selection.name {
                    self.names.share(name);
                }
                self.interests.insert(interest, informer, watcher)
            }
        };
        if self.closed {
            watcher.notify(Notice::Closed);
        } else if role.streams()
            && let ReadState::Ready(mut existing) = self.read(group, None, None)
        {
            existing.sort_unstable_by(|a, b| a.record.path().cmp(b.record.path()));
            let interest = &self.interests.get(group).interest();
            for found in &existing {
                watcher.notify(Notice::Changed {
                    old: None,
                    new: Some(&found.record),
                    via: ChangeSource::FirstLoad,
                    interest,
                });
            }
            watcher.notify(Notice::Synced);
        }
        group
    }

    pub fn unsubscribe(&mut self, group: GroupId, watcher: usize) {
        if let Some(group) = self.interests.leave(group, watcher)
            && let Some(informer_state) = self.informers.get_mut(&group.informer())
        {
            informer_state.remove_group(group.scope());
        }
    }

    /// Builds the indexes that a selection relies on.
    pub fn index_for(&mut self, selection: &Selection) {
        let Some(criteria) = &selection.criteria else {
            return;
        };
        for indexer in selection.indexers() {
            self.add_index(indexer, &IndexValues::default());
        }
        if !criteria.labels.is_empty() && !std::mem::replace(&mut self.labels_indexed, true) {
            self.informers
                .values_mut()
                .for_each(|informer_state| informer_state.store.index_labels());
        }
    }

    /// Does nothing if the index exists. Objects that are not in `known` are decoded now.
    pub fn add_index(&mut self, indexer: &Indexer, known: &IndexValues) {
        if self.indexers.contains(indexer) {
            return;
        }
        for informer_state in self.informers.values_mut() {
            informer_state.store.add_index(indexer, known);
        }
        self.indexers.push(indexer.clone());
    }

    pub fn records(&self) -> Vec<Arc<Record>> {
        let entries = self
            .informers
            .values()
            .flat_map(|informer_state| informer_state.store.entries());
        entries.map(|entry| entry.record.clone()).collect()
    }

    pub fn informer_of(&self, group: GroupId) -> Option<&InformerState> {
        self.informers.get(&self.interests.get(group).informer())
    }

    /// Reads the group's selection, or a `narrower` one, from the informer that serves the group.
    pub fn read(
        &self,
        group: GroupId,
        narrower: Option<&Selection>,
        writer: Option<WriterId>,
    ) -> ReadState {
        let held = self.interests.get(group);
        let selection = &*narrower.map_or_else(|| Cow::Owned(held.selection()), Cow::Borrowed);
        let Some(informer_state) = self.informer_of(group) else {
            return ReadState::Failed(self.error(
                Cause::Stopped,
                &selection.scope,
                "its caches have stopped",
            ));
        };
        if !informer_state.synced {
            return informer_state.while_loading();
        }
        if writer.is_some_and(|writer| informer_state.expectations.blocks(writer, selection)) {
            if informer_state.polled {
                informer_state.handle.relist();
            }
            ReadState::Behind
        } else if held.role() == Role::Wait {
            ReadState::Ready(Vec::new())
        } else {
            ReadState::Ready(informer_state.store.select(selection))
        }
    }

    pub fn error(&self, cause: Cause, scope: &Scope, message: &str) -> Error {
        Error::new(cause, message)
            .doing("read", &self.kind, scope.objects())
            .in_cluster(&self.cluster)
    }

    pub fn handle_write(&mut self, writer: WriterId, written: &Written) {
        for id in self.by_scope.that_may_hold(written.path()) {
            let Some(informer_state) = self.informers.get_mut(&id) else {
                continue;
            };
            let Some(expectation) = Expectation::new(
                writer,
                written,
                &informer_state.scope,
                informer_state.lists_begun,
            ) else {
                continue;
            };
            informer_state.expectations.add(expectation);
            if !informer_state.synced {
                // An informer that never loads must not collect expectations for ever.
                informer_state
                    .expectations
                    .take_listed(informer_state.lists_begun);
                continue;
            }
            // A diff may have overtaken the reply.
            let mut met = informer_state.expectations.take_met_after(
                Some(written.path()),
                &informer_state.store,
                &informer_state.cursor,
            );
            met.retain(|expectation| {
                expectation.left().is_some_and(|left| {
                    version::has_reached(&informer_state.diffed_at, left.version())
                })
            });
            report_unseen_writes(
                &met,
                &informer_state.store,
                id,
                &self.interests,
                &self.indexers,
            );
        }
    }

    pub fn handle_snapshot(&mut self, id: InformerId, records: Vec<Arc<Record>>, cursor: &str) {
        let Some(informer_state) = self.informers.get_mut(&id) else {
            return;
        };
        self.relists += u64::from(informer_state.lists_done > 0);
        informer_state.lists_done += 1;
        let listed = informer_state
            .expectations
            .take_listed(informer_state.lists_begun);
        self.install(id, records, cursor, listed);
        self.handle_watching(id);
        self.merge(Some(id));
    }

    /// Replaces an informer's content, and tells those who were waiting for it. The expectations in `met`
    /// are those of writes that it is known to reflect.
    pub fn install(
        &mut self,
        id: InformerId,
        records: Vec<Arc<Record>>,
        cursor: &str,
        mut met: Vec<Expectation>,
    ) {
        let Some(informer_state) = self.informers.get_mut(&id) else {
            return;
        };
        let first = !std::mem::replace(&mut informer_state.synced, true);
        let via = if first {
            ChangeSource::FirstLoad
        } else {
            ChangeSource::Diff
        };
        informer_state
            .store
            .replace(records, &self.indexers, &mut |old, new| {
                if let (Some(old), None) = (old, new) {
                    informer_state.removed.raise_to(old.record.version());
                }
                self.interests.handle_change(id, old, new, via)
            });
        cursor.clone_into(&mut informer_state.cursor);
        cursor.clone_into(&mut informer_state.diffed_at);
        met.extend(
            informer_state
                .expectations
                .take_met(&informer_state.store, cursor),
        );
        if !first {
            report_unseen_writes(
                &met,
                &informer_state.store,
                id,
                &self.interests,
                &self.indexers,
            );
        }
        self.announce_readable(id, first);
    }

    pub fn announce_readable(&self, id: InformerId, first: bool) {
        if first {
            let streams = self
                .interests
                .on(id)
                .filter(|(_, group)| group.role().streams());
            streams.for_each(|(_, group)| group.notify(|| Notice::Synced));
        }
        self.announce(id, &[Role::Recovery]);
    }

    fn announce(&self, id: InformerId, roles: &[Role]) {
        for (_, group) in self
            .interests
            .on(id)
            .filter(|(_, group)| roles.contains(&group.role()))
        {
            group.notify(|| Notice::Availability(&self.cluster, &self.kind));
        }
    }

    /// Applies a watch event. Returns whether a waiting read may now be able to go on.
    pub fn handle_event(&mut self, id: InformerId, event: Event, cursor: &str) -> bool {
        let Some(informer_state) = self.informers.get_mut(&id) else {
            return false;
        };
        let interests = &self.interests;
        informer_state.polled = false;
        match &event {
            Event::Stored(record) => {
                let via = ChangeSource::Event(record.event_id());
                informer_state.expectations.reconsider(record.path());
                informer_state
                    .store
                    .put(record.clone(), &self.indexers, &mut |old, new| {
                        interests.handle_change(id, old, new, via)
                    });
            }
            Event::Removed(path) => informer_state.store.remove(path, &mut |old, new| {
                let Some(Entry { record, .. }) = old else {
                    return;
                };
                informer_state.removed.raise_to(record.version());
                interests.handle_change(
                    id,
                    old,
                    new,
                    ChangeSource::Event(record.deletion_event_id()),
                );
            }),
            Event::Bookmark => {}
        }
        cursor.clone_into(&mut informer_state.cursor);
        let path = match &event {
            Event::Stored(record) => Some(record.path()),
            Event::Removed(path) => Some(*path),
            Event::Bookmark => None,
        };
        let unblocked = !informer_state
            .expectations
            .take_met_after(path, &informer_state.store, cursor)
            .is_empty();
        if informer_state.stale_since.is_some() {
            self.handle_watching(id);
        } else if !self.merging.is_empty() {
            self.merge(None);
        }
        unblocked
    }

    pub fn handle_watching(&mut self, id: InformerId) {
        let Some(informer_state) = self.informers.get_mut(&id) else {
            return;
        };
        if let Some(failure) = informer_state.failure.take() {
            let (cluster, kind) = (&self.cluster, &self.kind);
            let message = format!("the informer of {kind} has recovered");
            log_limited!(self.log, INFO, "recoveries", cluster, message, %cluster, scope = %informer_state.scope, cause = ?failure.cause());
        }
        if informer_state.stale_since.take().is_some() {
            self.merge(Some(id));
        }
    }

    pub fn handle_polling(&mut self, id: InformerId) {
        let Some(informer_state) = self.informers.get_mut(&id) else {
            return;
        };
        if !std::mem::replace(&mut informer_state.polled, true) {
            let (cluster, kind) = (&self.cluster, &self.kind);
            let message = format!("the server has no watch for {kind}, so it is polled");
            log_limited!(self.log, INFO, "polling", cluster, message, %cluster, scope = %informer_state.scope);
        }
    }

    pub fn handle_interruption(&mut self, id: InformerId, error: Option<Error>, now: Instant) {
        let Some(informer_state) = self.informers.get_mut(&id) else {
            return;
        };
        if informer_state.synced {
            informer_state.stale_since.get_or_insert(now);
        }
        let Some(error) = error else { return };
        let is_news = informer_state
            .failure
            .replace(error.clone())
            .is_none_or(|last| last.cause() != error.cause());
        if is_news {
            informer_state.failing_since = now;
        }
        if self.split_if_failing(id, now) {
            return;
        }
        if is_news {
            log_limited!(self.log, WARN, "informers", &error, error, cluster = %self.cluster, kind = %self.kind);
            self.announce(id, &[Role::Recovery]);
        }
    }

    pub fn handle_mismatch(&mut self, id: InformerId, error: Option<Error>, now: Instant) {
        let Some(informer_state) = self.informers.get_mut(&id) else {
            return;
        };
        let earlier = informer_state.mismatch.take();
        let Some(error) = error else {
            let (cluster, kind) = (&self.cluster, &self.kind);
            let message = format!("the cache of {kind} agrees with the server again");
            log_limited!(self.log, INFO, "recoveries", cluster, message, %cluster, scope = %informer_state.scope);
            return self.merge(Some(id));
        };
        if earlier
            .as_ref()
            .is_none_or(|(earlier, _)| earlier.to_string() != error.to_string())
        {
            log_limited!(self.log, WARN, "informers", &error, error, cluster = %self.cluster, kind = %self.kind);
        }
        informer_state.mismatch = Some((error, earlier.map_or(now, |(_, since)| since)));
    }

    pub fn handle_kind_gone(&mut self, id: InformerId, error: Error) {
        let Some(informer_state) = self.informers.get_mut(&id) else {
            return;
        };
        log_limited!(self.log, WARN, "informers", &error, error, cluster = %self.cluster, kind = %self.kind);
        informer_state
            .store
            .replace(Vec::new(), &[], &mut |old, new| {
                old.inspect(|old| informer_state.removed.raise_to(old.record.version()));
                self.interests
                    .handle_change(id, old, new, ChangeSource::Diff)
            });
        (
            informer_state.synced,
            informer_state.stale_since,
            informer_state.failure,
        ) = (false, None, Some(error));
        informer_state.expectations = Expectations::default();
        self.announce(id, &[Role::Read, Role::Write, Role::Recovery]);
    }

    /// Stops the informers that have had no reader for `grace`.
    pub fn handle_tick(&mut self, grace: Duration, now: Instant) {
        let mut expired = Vec::new();
        let widening = self.widening();
        for (id, informer_state) in self
            .informers
            .iter_mut()
            .filter(|(id, informer_state)| informer_state.is_idle() && Some(**id) != widening)
        {
            if now.duration_since(*informer_state.idle_since.get_or_insert(now)) >= grace {
                expired.push(*id);
            }
        }
        for id in expired {
            self.stop(id);
        }
        self.widen(now);
        self.interests.release_memory();
        for informer_state in self.informers.values_mut() {
            informer_state
                .expectations
                .release_memory(&informer_state.store, &informer_state.cursor);
            informer_state.store.size.release_memory();
        }
    }

    pub fn stop(&mut self, id: InformerId) {
        if let Some(informer_state) = self.informers.swap_remove(&id) {
            self.by_scope.remove(&informer_state.scope);
        }
    }

    /// Ends everything. Objects are not reported as deleted, because they were not.
    pub fn close(&mut self) {
        self.closed = true;
        (self.informers, self.by_scope) = Default::default();
        self.interests
            .all()
            .for_each(|(_, group)| group.notify(|| Notice::Closed));
    }

    pub fn status(&self, id: InformerId, now: Instant) -> Option<InformerStatus> {
        let dependents = self
            .interests
            .on(id)
            .map(|(_, group)| group.watcher_count())
            .sum();
        Some(
            self.informers
                .get(&id)?
                .status(&self.cluster, &self.kind, dependents, now),
        )
    }
}

/// If someone undoes a key's write between two lists, comparing the lists shows no change. So the store is also
/// compared with the object as the write left it, and the writer is woken if the two differ (G1).
pub(super) fn report_unseen_writes(
    expectations: &[Expectation],
    store: &Store,
    informer: InformerId,
    interests: &Interests,
    indexers: &[Indexer],
) {
    for expectation in expectations {
        let left = expectation
            .left()
            .map(|record| Entry::new(record.clone(), indexers));
        interests.handle_change(
            informer,
            left.as_ref(),
            store.get(expectation.name.path()),
            ChangeSource::UnseenWrite,
        );
    }
}

pub(super) enum Event<'a> {
    Stored(Arc<Record>),
    Removed(&'a str),
    Bookmark,
}
