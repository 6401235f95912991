//! One kind in one cluster: its informers' mirrors and the interests in them. No I/O happens here.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use tokio::time::Instant;

use super::{
    Readout,
    floor::{Floor, Floors, WriterId, Written},
    index::{Entry, IndexValues, Indexer},
    interests::{GroupId, InformerId, Interest, Interests, Notice, Role, Via, Watcher},
    mirror::{InformerStatus, Mirror, Remote},
    selection::Selection,
    store::Store,
};
use crate::{
    Cause, ClusterName, Error, Kind,
    object::{Record, Scope, version},
    util::log_limit::sparingly,
};

pub(super) type Launcher = Box<dyn Fn(InformerId, &Scope) -> Box<dyn Remote> + Send>;

pub(super) struct KindState {
    pub cluster: ClusterName,
    pub kind: Kind,
    pub mirrors: HashMap<InformerId, Mirror>,
    pub by_scope: HashMap<Scope, InformerId>,
    pub interests: Interests,
    pub indexers: Vec<Indexer>,
    pub labels_indexed: bool,
    /// A wider informer is synced but has not yet caught up with a narrower one.
    pub merging: bool,
    pub widening_refused: Option<Instant>,
    pub launcher: Launcher,
    pub next_id: InformerId,
    pub closed: bool,
    pub relists: u64,
}

impl KindState {
    pub fn new(cluster: ClusterName, kind: Kind, launcher: Launcher) -> Self {
        Self {
            cluster,
            kind,
            mirrors: HashMap::default(),
            by_scope: HashMap::default(),
            interests: Interests::default(),
            indexers: Vec::new(),
            labels_indexed: false,
            merging: false,
            widening_refused: None,
            launcher,
            next_id: 0,
            closed: false,
            relists: 0,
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
                if let Some(mirror) = self.mirrors.get_mut(&informer) {
                    if let Some(shared) = mirror.shared_scope(&interest.selection.scope) {
                        interest.selection.scope = shared;
                    }
                    mirror.add_group(&interest.selection.scope);
                }
                self.interests.insert(interest, informer, watcher)
            }
        };
        if self.closed {
            watcher.notify(Notice::Closed);
        } else if role.streams()
            && let Readout::Ready(mut existing) = self.read(group, None, None)
        {
            existing.sort_unstable_by(|a, b| a.record.path().cmp(b.record.path()));
            for found in &existing {
                watcher.notify(Notice::Changed {
                    old: None,
                    new: Some(&found.record),
                    via: Via::FirstLoad,
                    role,
                });
            }
            watcher.notify(Notice::Synced);
        }
        group
    }

    pub fn unsubscribe(&mut self, group: GroupId, watcher: usize) {
        if let Some(group) = self.interests.leave(group, watcher)
            && let Some(mirror) = self.mirrors.get_mut(&group.informer)
        {
            mirror.remove_group(&group.interest.selection.scope);
        }
    }

    /// Builds the indexes that a selection relies on.
    pub fn index_for(&mut self, selection: &Selection) {
        let Some(criteria) = &selection.criteria else { return };
        for indexer in selection.indexers() {
            self.add_index(indexer, &IndexValues::default());
        }
        if !criteria.labels.is_empty() && !std::mem::replace(&mut self.labels_indexed, true) {
            self.mirrors.values_mut().for_each(|mirror| mirror.store.index_labels());
        }
    }

    /// Does nothing if the index exists. Objects that are not in `known` are decoded now.
    pub fn add_index(&mut self, indexer: &Indexer, known: &IndexValues) {
        if self.indexers.contains(indexer) {
            return;
        }
        for mirror in self.mirrors.values_mut() {
            mirror.store.add_index(indexer, known);
        }
        self.indexers.push(indexer.clone());
    }

    pub fn records(&self) -> Vec<Arc<Record>> {
        let entries = self.mirrors.values().flat_map(|mirror| mirror.store.entries());
        entries.map(|entry| entry.record.clone()).collect()
    }

    pub fn mirror_of(&self, group: GroupId) -> Option<&Mirror> {
        self.mirrors.get(&self.interests.get(group).informer)
    }

    /// Reads the group's selection, or a `narrower` one, from the informer that serves the group.
    pub fn read(&self, group: GroupId, narrower: Option<&Selection>, writer: Option<WriterId>) -> Readout {
        let selection = narrower.unwrap_or(&self.interests.get(group).interest.selection);
        let Some(mirror) = self.mirror_of(group) else {
            return Readout::Failed(self.error(Cause::Stopped, &selection.scope, "its caches have stopped"));
        };
        if !mirror.synced {
            return mirror.while_loading();
        }
        if writer.is_some_and(|writer| mirror.floors.blocks(writer, selection)) {
            if mirror.polled {
                mirror.remote.relist();
            }
            Readout::Behind
        } else {
            Readout::Ready(mirror.store.select(selection))
        }
    }

    pub fn error(&self, cause: Cause, scope: &Scope, message: &str) -> Error {
        Error::new(cause, message).doing("read", &self.kind, scope.objects()).in_cluster(&self.cluster)
    }

    pub fn handle_write(&mut self, writer: WriterId, written: &Written) {
        for (id, mirror) in &mut self.mirrors {
            let Some(floor) = Floor::new(writer, written, &mirror.scope, mirror.lists_begun) else {
                continue;
            };
            mirror.floors.add(floor);
            if !mirror.synced {
                // An informer that never loads must not collect floors for ever.
                mirror.floors.take_listed(mirror.lists_begun);
                continue;
            }
            // A diff may have overtaken the reply.
            let mut met = mirror.floors.take_met(&mirror.store, &mirror.cursor);
            met.retain(|floor| {
                floor.left().is_some_and(|left| version::has_reached(&mirror.diffed_at, left.version()))
            });
            report_unseen_writes(&met, &mirror.store, *id, &self.interests, &self.indexers);
        }
    }

    pub fn handle_snapshot(&mut self, id: InformerId, records: Vec<Arc<Record>>, cursor: &str) {
        let Some(mirror) = self.mirrors.get_mut(&id) else { return };
        self.relists += u64::from(mirror.lists_done > 0);
        mirror.lists_done += 1;
        let listed = mirror.floors.take_listed(mirror.lists_begun);
        self.install(id, records, cursor, listed);
        self.handle_watching(id);
        self.merge();
    }

    /// Replaces a mirror's content, and tells those who were waiting for it. The floors in `met`
    /// are those of writes that it is known to reflect.
    pub fn install(&mut self, id: InformerId, records: Vec<Arc<Record>>, cursor: &str, mut met: Vec<Floor>) {
        let Some(mirror) = self.mirrors.get_mut(&id) else { return };
        let first = !std::mem::replace(&mut mirror.synced, true);
        let via = if first { Via::FirstLoad } else { Via::Diff };
        mirror.store.replace(records, &self.indexers, &mut |old, new| {
            if let (Some(old), None) = (old, new) {
                mirror.removed.raise_to(old.record.version());
            }
            self.interests.handle_change(id, old, new, via)
        });
        cursor.clone_into(&mut mirror.cursor);
        cursor.clone_into(&mut mirror.diffed_at);
        met.extend(mirror.floors.take_met(&mirror.store, cursor));
        if !first {
            report_unseen_writes(&met, &mirror.store, id, &self.interests, &self.indexers);
        }
        self.announce_readable(id, first);
    }

    pub fn announce_readable(&self, id: InformerId, first: bool) {
        if first {
            let streams = self.interests.on(id).filter(|(_, group)| group.interest.role.streams());
            streams.for_each(|(_, group)| group.notify(|| Notice::Synced));
        }
        self.announce(id, &[Role::Recovery]);
    }

    fn announce(&self, id: InformerId, roles: &[Role]) {
        for (_, group) in self.interests.on(id).filter(|(_, group)| roles.contains(&group.interest.role)) {
            group.notify(|| Notice::Availability(&self.cluster, &self.kind));
        }
    }

    /// Applies a watch event. Returns whether a waiting read may now be able to go on.
    pub fn handle_event(&mut self, id: InformerId, event: Event, cursor: &str) -> bool {
        let Some(mirror) = self.mirrors.get_mut(&id) else { return false };
        let interests = &self.interests;
        mirror.polled = false;
        match event {
            Event::Stored(record) => {
                let via = Via::Event(record.stamp());
                mirror.floors.reconsider(record.path());
                mirror
                    .store
                    .put(record, &self.indexers, &mut |old, new| interests.handle_change(id, old, new, via));
            }
            Event::Removed(path) => mirror.store.remove(path, &mut |old, new| {
                let Some(Entry { record, .. }) = old else { return };
                mirror.removed.raise_to(record.version());
                interests.handle_change(id, old, new, Via::Event(record.deletion_stamp()));
            }),
            Event::Bookmark => {}
        }
        cursor.clone_into(&mut mirror.cursor);
        let unblocked = !mirror.floors.take_met(&mirror.store, cursor).is_empty() || self.merging;
        if mirror.stale_since.is_some() {
            self.handle_watching(id);
        } else if self.merging {
            self.merge();
        }
        unblocked
    }

    pub fn handle_watching(&mut self, id: InformerId) {
        let Some(mirror) = self.mirrors.get_mut(&id) else { return };
        if let Some(failure) = mirror.failure.take() {
            let (cluster, kind) = (&self.cluster, &self.kind);
            let message = format!("the informer of {kind} has recovered");
            sparingly!(INFO, "recoveries", cluster, message, %cluster, scope = %mirror.scope, cause = ?failure.cause());
        }
        if mirror.stale_since.take().is_some() {
            self.merge();
        }
    }

    pub fn handle_polling(&mut self, id: InformerId) {
        let Some(mirror) = self.mirrors.get_mut(&id) else { return };
        if !std::mem::replace(&mut mirror.polled, true) {
            let (cluster, kind) = (&self.cluster, &self.kind);
            let message = format!("the server has no watch for {kind}, so it is polled");
            sparingly!(INFO, "polling", cluster, message, %cluster, scope = %mirror.scope);
        }
    }

    pub fn handle_interruption(&mut self, id: InformerId, error: Option<Error>, now: Instant) {
        let Some(mirror) = self.mirrors.get_mut(&id) else { return };
        if mirror.synced {
            mirror.stale_since.get_or_insert(now);
        }
        let Some(error) = error else { return };
        let is_news = mirror.failure.replace(error.clone()).is_none_or(|last| last.cause() != error.cause());
        if is_news {
            mirror.failing_since = now;
        }
        if self.split_if_failing(id, now) {
            return;
        }
        if is_news {
            sparingly!(WARN, "informers", &error, error, cluster = %self.cluster, kind = %self.kind);
            self.announce(id, &[Role::Recovery]);
        }
    }

    pub fn handle_doubt(&mut self, id: InformerId, error: Option<Error>, now: Instant) {
        let Some(mirror) = self.mirrors.get_mut(&id) else { return };
        let earlier = mirror.doubt.take();
        let Some(error) = error else {
            let (cluster, kind) = (&self.cluster, &self.kind);
            let message = format!("the cache of {kind} agrees with the server again");
            sparingly!(INFO, "recoveries", cluster, message, %cluster, scope = %mirror.scope);
            return self.merge();
        };
        if earlier.as_ref().is_none_or(|(earlier, _)| earlier.to_string() != error.to_string()) {
            sparingly!(WARN, "informers", &error, error, cluster = %self.cluster, kind = %self.kind);
        }
        mirror.doubt = Some((error, earlier.map_or(now, |(_, since)| since)));
    }

    pub fn handle_kind_gone(&mut self, id: InformerId, error: Error) {
        let Some(mirror) = self.mirrors.get_mut(&id) else { return };
        sparingly!(WARN, "informers", &error, error, cluster = %self.cluster, kind = %self.kind);
        mirror.store.replace(Vec::new(), &[], &mut |old, new| {
            old.inspect(|old| mirror.removed.raise_to(old.record.version()));
            self.interests.handle_change(id, old, new, Via::Diff)
        });
        (mirror.synced, mirror.stale_since, mirror.failure) = (false, None, Some(error));
        mirror.floors = Floors::default();
        self.announce(id, &[Role::Read, Role::Write, Role::Recovery]);
    }

    /// Stops the informers that have had no reader for `grace`.
    pub fn handle_tick(&mut self, grace: Duration, now: Instant) {
        let mut expired = Vec::new();
        let widening = self.widening();
        for (id, mirror) in
            self.mirrors.iter_mut().filter(|(id, mirror)| mirror.is_idle() && Some(**id) != widening)
        {
            if now.duration_since(*mirror.idle_since.get_or_insert(now)) >= grace {
                expired.push(*id);
            }
        }
        expired.into_iter().for_each(|id| self.stop(id));
        self.widen(now);
        self.interests.release_memory();
        for mirror in self.mirrors.values_mut() {
            mirror.floors.release_memory(&mirror.store, &mirror.cursor);
            mirror.store.size.release_memory();
        }
    }

    pub fn stop(&mut self, id: InformerId) {
        if let Some(mirror) = self.mirrors.remove(&id) {
            self.by_scope.remove(&mirror.scope);
        }
    }

    /// Ends everything. Objects are not reported as deleted, because they were not.
    pub fn close(&mut self) {
        self.closed = true;
        (self.mirrors, self.by_scope) = Default::default();
        self.interests.all().for_each(|(_, group)| group.notify(|| Notice::Closed));
    }

    pub fn status(&self, id: InformerId, now: Instant) -> Option<InformerStatus> {
        let dependents = self.interests.on(id).map(|(_, group)| group.watcher_count()).sum();
        Some(self.mirrors.get(&id)?.status(&self.cluster, &self.kind, dependents, now))
    }
}

/// A diff shows nothing of a write that someone else has already undone. So those who depend on their
/// writes are also told how the store differs from what these left (G1).
pub(super) fn report_unseen_writes(
    floors: &[Floor],
    store: &Store,
    informer: InformerId,
    interests: &Interests,
    indexers: &[Indexer],
) {
    for floor in floors {
        let left = floor.left().map(|record| Entry::new(record.clone(), indexers));
        interests.handle_change(informer, left.as_ref(), store.get(floor.name.path()), Via::UnseenWrite);
    }
}

pub(super) enum Event<'a> {
    Stored(Arc<Record>),
    Removed(&'a str),
    Bookmark,
}
