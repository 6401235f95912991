//! Choosing the informer for a read, and moving readers when informers merge or split.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    informer_state::InformerState,
    interest::{ChangeSource, GroupId, InformerId},
    selection::Selection,
    state::{KindState, report_unseen_writes},
};
use crate::{
    Cause,
    object::{Scope, version},
    util::ordered::OrderedMap,
};

/// With more namespaces than this, one informer for all of them is cheaper for the server.
const MAX_NAMESPACES: usize = 8;
const RETRY_WIDENING_AFTER: Duration = Duration::from_secs(600);
/// An API server that has just started answers 403 until it has loaded its roles, which takes less than this.
const SPLIT_AFTER: Duration = Duration::from_secs(3);
/// The informer of groups on the move, and of all groups once the cache has closed.
const NOWHERE: InformerId = InformerId::MAX;

impl KindState {
    /// A synced informer that contains the scope, else a loading one of the same namespace, else a
    /// new one. A wider one that is still loading may turn out to be forbidden, so it is awaited only if it is
    /// to replace many narrow ones anyway.
    pub(super) fn informer_for(&mut self, scope: &Scope) -> InformerId {
        let candidates = || {
            scope
                .with_wider()
                .filter_map(|wider| self.informer_with(&wider))
        };
        // All reads of a scope share an informer, or one would wait for the recovery of another's.
        if let Some((id, _)) = candidates().find(|(_, informer_state)| informer_state.serves(scope))
        {
            return id;
        }
        let same_namespace =
            |informer_state: &InformerState| informer_state.scope.namespace == scope.namespace;
        let synced = candidates().find(|(_, informer_state)| {
            informer_state.synced
                && (same_namespace(informer_state) || !informer_state.is_forbidden())
        });
        if let Some((id, _)) = synced
            .or_else(|| candidates().find(|(_, informer_state)| same_namespace(informer_state)))
        {
            return id;
        }
        if let Some((id, _)) = candidates()
            .find(|(_, informer_state)| !informer_state.has_split && informer_state.lists_done == 0)
            && self.widening() == Some(id)
        {
            return id;
        }
        let id = self.launch(scope);
        self.widen(Instant::now());
        id
    }

    fn informer_with(&self, scope: &Scope) -> Option<(InformerId, &InformerState)> {
        let id = self.by_scope.get(scope)?;
        Some((id, self.informers.get(&id)?))
    }

    fn launch(&mut self, scope: &Scope) -> InformerId {
        if self.closed {
            return NOWHERE;
        }
        if let Some(id) = self.by_scope.get(scope) {
            return id;
        }
        let id = self.next_id;
        self.next_id = (id + 1) % NOWHERE;
        let mut informer_state = InformerState::new(scope.clone(), (self.launcher)(id, scope));
        if self.labels_indexed {
            informer_state.store.index_labels();
        }
        self.informers.insert(id, informer_state);
        self.by_scope.insert(scope, id);
        id
    }

    /// The scope that would replace this kind's namespaced informers, if there are too many.
    fn wanted_wide_scope(&self) -> Option<Scope> {
        let (namespaces, metadata_only) = self.by_scope.namespaced();
        // Reading a few Secrets must never cache them all.
        (namespaces > MAX_NAMESPACES && !self.kind.is_secret() && !self.is_confined).then(|| {
            Scope {
                metadata_only,
                ..Scope::default()
            }
        })
    }

    /// The informer that is loading in order to replace the namespaced ones.
    pub(super) fn widening(&self) -> Option<InformerId> {
        self.wanted_wide_scope()?
            .with_wider()
            .find_map(|scope| self.by_scope.get(&scope))
    }

    pub(super) fn widen(&mut self, now: Instant) {
        let refused = self
            .widening_refused
            .is_some_and(|at| now.duration_since(at) < RETRY_WIDENING_AFTER);
        if !refused
            && self.widening().is_none()
            && let Some(scope) = self.wanted_wide_scope()
        {
            self.launch(&scope);
        }
    }

    /// Lets each healthy informer take over from the narrower ones that it has caught up with. `recovered` has just
    /// become current.
    pub(super) fn merge(&mut self, recovered: Option<InformerId>) {
        let mut ids = std::mem::take(&mut self.merging);
        if let Some(recovered) = recovered.and_then(|id| self.informers.get(&id)) {
            ids.extend(self.by_scope.within(&recovered.scope));
        }
        // Narrowest first, and not in the map's order, so that the same events always end the same way.
        let width = |id| {
            let scope = &self.informers.get(&id)?.scope;
            Some((scope.namespace.is_none(), !scope.metadata_only, id))
        };
        let mut ids: Vec<_> = ids.into_iter().filter_map(width).collect();
        ids.sort_unstable();
        ids.dedup();
        for (.., id) in ids {
            let Some(narrow) = self.informers.get(&id) else {
                continue;
            };
            let mut wider = narrow
                .scope
                .with_wider()
                .skip(1)
                .filter_map(|scope| self.informer_with(&scope));
            let Some((to, wide)) = wider.find(|(_, wide)| wide.is_current()) else {
                continue;
            };
            drop(wider);
            if narrow.synced && !has_caught_up(wide, narrow) {
                self.merging.push(id);
                continue;
            }
            let groups = self.interests.on(id).map(|(group, _)| group).collect();
            self.hand_over(groups, id, to);
            self.stop(id);
        }
    }

    /// Single namespaces may work where all of them together do not, as when RBAC allows only some. So their
    /// readers get informers of their own. Returns whether the informer was only a forbidden attempt at
    /// widening, and is now gone.
    pub(super) fn split_if_failing(&mut self, id: InformerId, now: Instant) -> bool {
        let Some(wide) = self
            .informers
            .get_mut(&id)
            .filter(|wide| should_split(wide, now))
        else {
            return false;
        };
        wide.has_split = true;
        let is_forbidden = wide.is_forbidden();
        if is_forbidden {
            self.widening_refused = Some(now);
        }
        let mut by_scope = OrderedMap::<Scope, Vec<GroupId>>::default();
        for (group, held) in self
            .interests
            .on(id)
            .filter(|(_, held)| held.scope().namespace.is_some())
        {
            by_scope
                .entry(held.scope().clone())
                .or_default()
                .push(group);
        }
        for (scope, groups) in by_scope {
            let to = self.launch(&scope);
            self.seed(id, to, now);
            self.hand_over(groups, id, to);
        }
        let is_unused = self.informers.get(&id).is_some_and(InformerState::is_idle)
            && self.widening() == Some(id);
        if is_forbidden && is_unused {
            self.stop(id);
            return true;
        }
        false
    }

    /// Fills a loading informer from a wider one, so that its first list becomes a diff.
    fn seed(&mut self, from: InformerId, to: InformerId, now: Instant) {
        let [Some(wide), Some(narrow)] = self.informers.get_disjoint_mut([&from, &to]) else {
            return;
        };
        if narrow.synced || !wide.synced {
            return;
        }
        let selection = Selection {
            scope: narrow.scope.clone(),
            ..Selection::default()
        };
        let records = wide
            .store
            .select(&selection)
            .into_iter()
            .map(|found| found.record)
            .collect();
        narrow.expectations = wide.expectations.within(&selection, narrow.lists_begun);
        narrow.stale_since = wide.stale_since.or(Some(now));
        let cursor = wide.cursor.clone();
        self.install(to, records, &cursor, Vec::new());
    }

    /// Moves groups, telling them how the two informers differ within the narrower one's namespace.
    fn hand_over(&mut self, groups: Vec<GroupId>, from: InformerId, to: InformerId) {
        let [Some(source), Some(target)] = self.informers.get_disjoint_mut([&from, &to]) else {
            return;
        };
        for group in &groups {
            let scope = self.interests.get(*group).scope();
            source.remove_group(scope);
            target.add_group(scope);
            self.interests.move_to(*group, NOWHERE);
        }
        source.progress.notify_waiters();
        target.removed.raise_to(source.removed.get());
        target.diffed_at.clone_from(&target.cursor);
        let namespace = source
            .scope
            .namespace
            .clone()
            .or(target.scope.namespace.clone());
        let shared = Selection {
            scope: Scope {
                namespace,
                ..Scope::default()
            },
            ..Selection::default()
        };
        let (first, readable) = (!source.synced, target.synced);
        let via = if first {
            ChangeSource::FirstLoad
        } else {
            ChangeSource::Diff
        };
        let same = |informer_state: &InformerState, path: &str, uid: &str| {
            informer_state
                .store
                .get(path)
                .filter(|entry| entry.record.uid() == uid)
                .cloned()
        };
        for old in source.store.select(&shared) {
            if same(target, old.record.path(), old.record.uid()).is_none() {
                target.removed.raise_to(old.record.version());
                self.interests.handle_change(
                    NOWHERE,
                    source.store.get(old.record.path()),
                    None,
                    via,
                );
            }
        }
        for new in target.store.select(&shared) {
            let old = same(source, new.record.path(), new.record.uid());
            self.interests.handle_change(
                NOWHERE,
                old.as_ref(),
                target.store.get(new.record.path()),
                via,
            );
        }
        if !first {
            let unseen = source.expectations.unknown_to(&target.expectations);
            report_unseen_writes(
                &unseen,
                &target.store,
                NOWHERE,
                &self.interests,
                &self.indexers,
            );
        }
        if readable {
            self.announce_readable(NOWHERE, first);
        }
        for group in groups.iter() {
            self.interests.move_to(*group, to);
        }
    }
}

fn should_split(wide: &InformerState, now: Instant) -> bool {
    let Some(failure) = &wide.failure else {
        return false;
    };
    if wide.scope.namespace.is_some() || wide.scope.dedicated.is_some() {
        return false;
    }
    let has_lasted = now.duration_since(wide.failing_since) >= SPLIT_AFTER;
    match failure.cause() {
        Cause::Forbidden if wide.lists_done > 0 => has_lasted,
        _ if wide.lists_done > 0 => false,
        // No namespace would fare better.
        Cause::NotServed | Cause::Unauthorized => false,
        Cause::Unavailable => has_lasted,
        _ => true,
    }
}

/// Whether switching would take no object back to an older state (G4). Cursors alone cannot tell:
/// on a quiet kind they stay wherever each list left them.
fn has_caught_up(wide: &InformerState, narrow: &InformerState) -> bool {
    if !version::is_before(&wide.cursor, &narrow.cursor) {
        return true;
    }
    // An object that both lack may still have to appear in the wide one, and go again.
    if version::is_before(&wide.cursor, narrow.removed.get()) {
        return false;
    }
    let nothing_older = narrow.store.entries().all(|entry| {
        let there = wide
            .store
            .get(entry.record.path())
            .map_or(wide.cursor.as_str(), |other| other.record.version());
        !version::is_before(there, entry.record.version())
    });
    // The narrow one is ahead, so whatever it lacks has been deleted.
    let shared = Selection {
        scope: narrow.scope.clone(),
        ..Selection::default()
    };
    nothing_older
        && wide
            .store
            .select(&shared)
            .iter()
            .all(|found| narrow.store.get(found.record.path()).is_some())
}
