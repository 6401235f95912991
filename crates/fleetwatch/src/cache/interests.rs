//! Who depends on what within one kind, indexed so that a change costs what it wakes.

use std::{any::TypeId, cell::Cell, sync::Arc};

use foldhash::{HashMap, HashSet};
use hashbrown::HashTable;
use slab::Slab;
use smallvec::{SmallVec, smallvec};

use super::{
    filter::Judged,
    group::{CommonInterests, Group},
    index::{Entry, IndexTerm, TermHash},
    interest::{ChangeSource, GroupId, InformerId, Interest, Role, Watcher},
    selection::AnyOf,
};
use crate::{ObjectName, util::digest::digest};

#[derive(Default)]
pub(super) struct Interests {
    groups: Slab<Group>,
    by_anchor: HashMap<TermHash, SmallVec<[GroupId; 4]>>,
    /// The groups that select one name. There are many, and few for each name.
    by_name: HashTable<GroupId>,
    common: CommonInterests,
    by_informer: HashMap<InformerId, HashSet<GroupId>>,
    /// How many groups there are for each view.
    views: HashMap<TypeId, usize>,
    /// Until some interest has selected by labels, a change need not look under those of its object.
    any_by_labels: bool,
    /// How often a watcher has been told of a change, first loads aside.
    pub wakes: Cell<u64>,
}

impl Interests {
    fn named(&self, path: &str) -> impl Iterator<Item = GroupId> {
        let has_it =
            move |id: &GroupId| self.get(*id).name().is_some_and(|name| name.path() == path);
        self.by_name.iter_hash(digest(path)).copied().filter(has_it)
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
        let from = self.get_mut(id).move_to(informer);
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
                .named(name.path())
                .find(|id| self.get(*id).is_for(interest));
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
            .find(|group| self.get(**group).is_for(interest))
            .copied()
    }

    pub fn insert(
        &mut self,
        interest: Interest,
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
        let anchors = anchors_of(&interest).into_iter().enumerate();
        let (anchor, tags) = anchors
            .min_by_key(|(_, tags)| crowding(tags))
            .unwrap_or_default();
        if let Some(view) = interest.filter.view_type() {
            *self.views.entry(view).or_default() += 1;
        }
        let group = Group::new(interest, informer, anchor as u32, watcher, &mut self.common);
        let id = self.groups.insert(group) as GroupId;
        if self.get(id).name().is_some() {
            let hash = |id: &GroupId| hash_of_name(&self.groups[*id as usize]);
            self.by_name.insert_unique(hash(&id), id, hash);
        }
        for tag in tags {
            self.by_anchor.entry(tag).or_default().push(id);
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
        self.remove_from(group.informer(), id);
        self.common.release(&group);
        if let Some(view) = group.filter().view_type() {
            match self.views.get_mut(&view) {
                Some(groups @ 2..) => *groups -= 1,
                _ => drop(self.views.remove(&view)),
            }
        }
        if let Ok(named) = self
            .by_name
            .find_entry(hash_of_name(&group), |other| *other == id)
        {
            named.remove();
            return Some(group);
        }
        let mut anchors = anchors_of(&group.interest()).into_iter();
        for tag in anchors.nth(group.anchor()).unwrap_or_default() {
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
                .shrink_to_fit(|id| hash_of_name(&self.groups[*id as usize]));
            self.common.shrink_to_fit();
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
        let mut judged = Judged::default();
        let mut tell = |id: GroupId| {
            let group = self.get(id);
            if group.handle_change(old, new, via, &mut judged) && via != ChangeSource::FirstLoad {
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
            return self.on(informer).for_each(|(id, _)| tell(id));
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
            .flat_map(|entry| self.named(entry.record.path()));
        let anchored = anchors
            .iter()
            .filter_map(|anchor| self.by_anchor.get(anchor))
            .flatten()
            .copied();
        let mut groups: SmallVec<[GroupId; 16]> = named.chain(anchored).collect();
        // The order of the hashes differs from one process to the next.
        groups.sort_unstable();
        groups.dedup();
        groups
            .into_iter()
            .filter(|id| self.get(*id).informer() == informer)
            .for_each(tell);
    }
}

fn hash_of_name(group: &Group) -> u64 {
    digest(group.name().map_or("", ObjectName::path))
}

/// The sets of tags under which an interest may be filed. Every object that it selects has one tag of each.
/// An interest in one name is filed under that instead.
fn anchors_of(
    Interest {
        selection, role, ..
    }: &Interest,
) -> SmallVec<[AnyOf; 4]> {
    if selection.name.is_some() {
        return SmallVec::new();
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
