//! Who depends on what within one kind, indexed so that a change costs what it wakes.

use std::{any::TypeId, cell::Cell, sync::Arc};

use foldhash::{HashMap, HashSet};
use hashbrown::HashTable;
use slab::Slab;
use smallvec::{SmallVec, smallvec};

use super::{
    filter::ChangeFilter,
    index::{Entry, IndexTerm, TermHash},
    selection::{AnyOf, Match, Selection},
};
use crate::{
    ClusterName, Kind,
    object::Record,
    util::{digest::digest, ordered::OrderedMap},
};

pub(crate) type InformerId = u32;
pub(crate) type GroupId = u32;

#[derive(Clone, PartialEq)]
pub(crate) struct Interest {
    pub selection: Selection,
    pub filter: ChangeFilter,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// A run read these objects. The first load is no change to it, since the read waits for that.
    Read,
    /// A run wrote them.
    Write,
    /// A subscriber wants all of them: what exists, then every change.
    Stream,
    /// A stream of a controller's own objects, which also follows finalizers and deletion timestamps.
    Primary,
    /// A read failed, and wants to know when trying again could end differently.
    Recovery,
    /// Only keeps the informer running.
    Hold,
    /// The same, and its reads only wait as any other would. They return nothing.
    Wait,
}

impl Role {
    pub fn streams(self) -> bool {
        matches!(self, Self::Stream | Self::Primary)
    }
}

pub(crate) enum Notice<'a> {
    /// An object changed, entered the selection (no `old`) or left it (no `new`).
    Changed {
        old: Option<&'a Arc<Record>>,
        new: Option<&'a Arc<Record>>,
        via: ChangeSource,
        interest: &'a Interest,
    },
    /// A stream has been given all that exists.
    Synced,
    /// The kind became readable or unreadable, or fails for another cause.
    Availability(&'a ClusterName, &'a Kind),
    /// The cache has stopped for good.
    Closed,
}

/// How a change became known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ChangeSource {
    FirstLoad,
    /// A diff, which can fold several changes into one and so is never a mere echo.
    Diff,
    /// A diff passed over a write. The old state is what that left, which only writers have seen.
    UnseenWrite,
    /// One watch event, with its id.
    Event(u64),
}

/// Called with the kind's lock held, so it must only take note.
pub(crate) trait Watcher: Send + Sync {
    fn notify(&self, notice: Notice<'_>);
}

pub(crate) fn address_of(watcher: &Arc<dyn Watcher>) -> usize {
    Arc::as_ptr(watcher).addr()
}

/// One interest, shared by all who have it.
pub(crate) struct Group {
    pub interest: Interest,
    informer: InformerId,
    /// Stands for the tags under which changes find this group.
    anchor: TermHash,
    watchers: Watchers,
}

/// Each watcher with its number of subscriptions.
enum Watchers {
    One(Arc<dyn Watcher>, u32),
    Many(Box<WatcherMap>),
}

type WatcherMap = OrderedMap<usize, (Arc<dyn Watcher>, u32)>;

impl Group {
    pub fn informer(&self) -> InformerId {
        self.informer
    }

    pub fn notify<'a>(&self, notice: impl Fn() -> Notice<'a>) {
        match &self.watchers {
            Watchers::One(watcher, _) => watcher.notify(notice()),
            Watchers::Many(watchers) => {
                for (watcher, _) in watchers.values() {
                    watcher.notify(notice());
                }
            }
        }
    }

    pub fn watcher_count(&self) -> usize {
        match &self.watchers {
            Watchers::One(..) => 1,
            Watchers::Many(watchers) => watchers.len(),
        }
    }

    pub fn join(&mut self, watcher: &Arc<dyn Watcher>) {
        match &mut self.watchers {
            Watchers::One(only, count) if address_of(only) == address_of(watcher) => *count += 1,
            Watchers::One(only, count) => {
                let both = [(only.clone(), *count), (watcher.clone(), 1)];
                self.watchers = Watchers::Many(Box::new(
                    both.into_iter()
                        .map(|one| (address_of(&one.0), one))
                        .collect(),
                ));
            }
            Watchers::Many(watchers) => {
                watchers
                    .entry(address_of(watcher))
                    .or_insert_with(|| (watcher.clone(), 0))
                    .1 += 1
            }
        }
    }

    /// Returns whether nobody is left.
    fn leave(&mut self, watcher: usize) -> bool {
        match &mut self.watchers {
            Watchers::One(_, count) => {
                *count -= 1;
                *count == 0
            }
            Watchers::Many(watchers) => {
                if let Some((_, count)) = watchers.get_mut(&watcher) {
                    *count -= 1;
                    if *count == 0 {
                        watchers.swap_remove(&watcher);
                    }
                }
                watchers.is_empty()
            }
        }
    }

    /// Returns whether its watchers were told.
    fn handle_change(&self, old: Option<&Entry>, new: Option<&Entry>, via: ChangeSource) -> bool {
        let Interest {
            selection,
            filter,
            role,
        } = &self.interest;
        let concerned = match via {
            ChangeSource::FirstLoad => role.streams(),
            ChangeSource::UnseenWrite => *role == Role::Write,
            ChangeSource::Diff | ChangeSource::Event(_) => {
                !matches!(role, Role::Recovery | Role::Hold | Role::Wait)
            }
        };
        if !concerned {
            return false;
        }
        let [was, is] =
            [old, new].map(|entry| entry.map_or(Match::No, |entry| selection.matches(entry)));
        let old = old.filter(|_| was != Match::No).map(|entry| &entry.record);
        let new = new.filter(|_| is != Match::No).map(|entry| &entry.record);
        let matters = match (old, new) {
            (Some(old), Some(new)) if was == is => {
                (*role == Role::Primary && old.digests.lifecycle != new.digests.lifecycle)
                    || filter.sees_change(old, new)
            }
            _ => was != is,
        };
        if matters {
            self.notify(|| Notice::Changed {
                old,
                new,
                via,
                interest: &self.interest,
            });
        }
        matters
    }
}

#[derive(Default)]
pub(crate) struct Interests {
    groups: Slab<Group>,
    by_anchor: HashMap<TermHash, SmallVec<[GroupId; 4]>>,
    /// The groups that select one name, with their anchors as hashes. There are many, and few for each name.
    by_name: HashTable<GroupId>,
    by_informer: HashMap<InformerId, HashSet<GroupId>>,
    /// How many groups there are for each view.
    views: HashMap<TypeId, usize>,
    /// Until some interest has selected by labels, a change need not look under those of its object.
    any_by_labels: bool,
    /// How often a watcher has been told of a change, first loads aside.
    pub wakes: Cell<u64>,
}

impl Interests {
    fn named(&self, anchor: TermHash) -> impl Iterator<Item = GroupId> {
        self.by_name
            .iter_hash(anchor)
            .copied()
            .filter(move |id| self.get(*id).anchor == anchor)
    }

    pub fn get(&self, group: GroupId) -> &Group {
        &self.groups[group as usize]
    }

    pub fn get_mut(&mut self, group: GroupId) -> &mut Group {
        &mut self.groups[group as usize]
    }

    pub fn all(&self) -> impl Iterator<Item = (GroupId, &Group)> {
        self.groups.iter().map(|(id, group)| (id as GroupId, group))
    }

    pub fn on(&self, informer: InformerId) -> impl Iterator<Item = (GroupId, &Group)> {
        let mut ids: Vec<_> = self
            .by_informer
            .get(&informer)
            .into_iter()
            .flatten()
            .copied()
            .collect();
        // The order of the hashes differs from one process to the next.
        ids.sort_unstable();
        ids.into_iter().map(|id| (id, self.get(id)))
    }

    pub fn move_to(&mut self, id: GroupId, informer: InformerId) {
        let from = std::mem::replace(&mut self.get_mut(id).informer, informer);
        self.remove_from(from, id);
        self.by_informer.entry(informer).or_default().insert(id);
    }

    fn remove_from(&mut self, informer: InformerId, id: GroupId) {
        if self
            .by_informer
            .get_mut(&informer)
            .is_some_and(|ids| ids.remove(&id) && ids.is_empty())
        {
            self.by_informer.remove(&informer);
        }
    }

    /// The views that something depends on.
    pub fn views(&self) -> impl Iterator<Item = TypeId> {
        self.views.keys().copied()
    }

    pub fn find(&self, interest: &Interest) -> Option<GroupId> {
        if let Some(name) = &interest.selection.name {
            return self
                .named(IndexTerm::Named(name.path()).tag())
                .find(|id| self.get(*id).interest == *interest);
        }
        // A group is under each tag of its anchor, so the shortest list will do.
        let shortest = |tags: AnyOf| {
            let lists = tags.iter().map(|tag| self.by_anchor.get(tag));
            lists.min_by_key(|list| list.map(SmallVec::len))?
        };
        let mut candidates = anchors_of(interest)
            .into_iter()
            .filter_map(shortest)
            .flatten();
        candidates
            .find(|group| self.get(**group).interest == *interest)
            .copied()
    }

    pub fn insert(
        &mut self,
        mut interest: Interest,
        informer: InformerId,
        watcher: &Arc<dyn Watcher>,
    ) -> GroupId {
        self.any_by_labels |= interest
            .selection
            .criteria
            .as_ref()
            .is_some_and(|it| !it.labels.is_empty());
        // The least crowded anchor is likely the most telling one: an instance label, not `managed-by`.
        let crowding = |tags: &AnyOf| -> usize {
            tags.iter()
                .filter_map(|tag| self.by_anchor.get(tag))
                .map(SmallVec::len)
                .sum()
        };
        let tags = anchors_of(&interest)
            .into_iter()
            .min_by_key(crowding)
            .unwrap_or_default();
        let anchor = anchor_of(&tags);
        // An object is often both read and written, and one copy of its name will do.
        let same_object = self
            .named(anchor)
            .map(|id| &self.get(id).interest.selection)
            .find(|it| **it == interest.selection);
        if let Some(selection) = same_object {
            interest.selection = selection.clone();
        }
        if let Some(view) = interest.filter.view_type() {
            *self.views.entry(view).or_default() += 1;
        }
        let (watchers, is_named) = (
            Watchers::One(watcher.clone(), 1),
            interest.selection.name.is_some(),
        );
        let id = self.groups.insert(Group {
            interest,
            informer,
            anchor,
            watchers,
        }) as GroupId;
        if is_named {
            self.by_name
                .insert_unique(anchor, id, |id| self.groups[*id as usize].anchor);
        } else {
            for tag in tags {
                self.by_anchor.entry(tag).or_default().push(id);
            }
        }
        self.by_informer.entry(informer).or_default().insert(id);
        id
    }

    /// Returns the group if that was its last subscription.
    pub fn leave(&mut self, id: GroupId, watcher: usize) -> Option<Group> {
        if !self.get_mut(id).leave(watcher) {
            return None;
        }
        let group = self.groups.remove(id as usize);
        self.remove_from(group.informer, id);
        if let Some(view) = group.interest.filter.view_type() {
            match self.views.get_mut(&view) {
                Some(groups @ 2..) => *groups -= 1,
                _ => drop(self.views.remove(&view)),
            }
        }
        if let Ok(named) = self.by_name.find_entry(group.anchor, |other| *other == id) {
            named.remove();
            return Some(group);
        }
        let mut anchors = anchors_of(&group.interest).into_iter();
        for tag in anchors
            .find(|tags| anchor_of(tags) == group.anchor)
            .unwrap_or_default()
        {
            if let Some(anchored) = self.by_anchor.get_mut(&tag) {
                anchored.retain(|other| *other != id);
                if anchored.is_empty() {
                    self.by_anchor.remove(&tag);
                }
            }
        }
        Some(group)
    }

    pub fn release_memory(&mut self) {
        if self.groups.len() * 4 < self.groups.capacity() {
            self.groups.shrink_to_fit();
            self.by_anchor.shrink_to_fit();
            self.by_informer.shrink_to_fit();
            self.by_informer
                .values_mut()
                .for_each(HashSet::shrink_to_fit);
            self.by_name
                .shrink_to_fit(|id| self.groups[*id as usize].anchor);
        }
    }

    pub fn handle_change(
        &self,
        informer: InformerId,
        old: Option<&Entry>,
        new: Option<&Entry>,
        via: ChangeSource,
    ) {
        let entries = || old.into_iter().chain(new);
        let tell = |group: &Group| {
            if group.handle_change(old, new, via) && via != ChangeSource::FirstLoad {
                self.wakes
                    .update(|wakes| wakes + group.watcher_count() as u64);
            }
        };
        // The groups of other informers may crowd the tags, as when each has a dedicated one.
        let is_alone = self
            .by_informer
            .get(&informer)
            .is_none_or(|ids| ids.len() == 1);
        if is_alone || entries().any(|entry| entry.fault.is_some()) {
            return self.on(informer).for_each(|(_, group)| tell(group));
        }
        let mut anchors: SmallVec<[TermHash; 64]> = smallvec::smallvec![IndexTerm::Exists.tag()];
        for entry in entries() {
            anchors.extend(entry.lookup_tags(self.any_by_labels));
            if self.any_by_labels {
                anchors.extend(
                    entry
                        .labels()
                        .map(|(key, _)| IndexTerm::HasLabel(key).tag()),
                );
            }
        }
        anchors.sort_unstable();
        anchors.dedup();
        // The old state and the new have one name.
        let named = entries()
            .take(1)
            .flat_map(|entry| self.named(IndexTerm::Named(entry.record.path()).tag()));
        let anchored = anchors
            .iter()
            .filter_map(|anchor| self.by_anchor.get(anchor))
            .flatten()
            .copied();
        let mut groups: SmallVec<[GroupId; 16]> = named.chain(anchored).collect();
        // The order of the hashes differs from one process to the next.
        groups.sort_unstable();
        groups.dedup();
        for group in groups.into_iter().map(|id| self.get(id)) {
            if group.informer == informer {
                tell(group);
            }
        }
    }
}

fn anchor_of(tags: &[TermHash]) -> TermHash {
    match tags {
        [only] => *only,
        _ => digest(tags),
    }
}

/// The sets of tags under which an interest may be filed. Every object that it selects has one tag of each.
fn anchors_of(
    Interest {
        selection, role, ..
    }: &Interest,
) -> SmallVec<[AnyOf; 4]> {
    if let Some(name) = &selection.name {
        return smallvec![smallvec![IndexTerm::Named(name.path()).tag()]];
    }
    let keys = selection
        .required_label_keys()
        .map(|key| smallvec![IndexTerm::HasLabel(key).tag()]);
    let mut anchors: SmallVec<[AnyOf; 4]> = selection.lookup_tags().chain(keys).collect();
    if anchors.is_empty() {
        let term = if matches!(role, Role::Recovery | Role::Hold | Role::Wait) {
            IndexTerm::Never
        } else {
            IndexTerm::Exists
        };
        anchors.push(smallvec![term.tag()]);
    }
    anchors
}
