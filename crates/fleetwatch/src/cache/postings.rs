//! The slots of a store's objects, by the tags that they have.

use std::collections::{BTreeSet, hash_map};

use foldhash::HashMap;

use super::index::{Entry, TermHash};

#[derive(Default)]
pub(super) struct Postings {
    by_tag: HashMap<TermHash, Slots>,
    /// Entries that any selection may include.
    damaged: BTreeSet<u32>,
    /// Labels are indexed only once somebody selects by them.
    pub with_labels: bool,
}

/// Most tags belong to one object, and a set would take ten times the room for that.
enum Slots {
    One(u32),
    #[expect(clippy::box_collection, reason = "it keeps the usual case small")]
    Many(Box<BTreeSet<u32>>),
}

impl Postings {
    pub fn new(with_labels: bool) -> Self {
        Self {
            with_labels,
            ..Self::default()
        }
    }

    pub fn add(&mut self, slot: u32, entry: &Entry) {
        for tag in entry.lookup_tags(self.with_labels) {
            match self.by_tag.entry(tag).or_insert(Slots::One(slot)) {
                Slots::One(only) if *only == slot => {}
                slots @ &mut Slots::One(only) => {
                    *slots = Slots::Many(Box::new([only, slot].into()))
                }
                Slots::Many(slots) => drop(slots.insert(slot)),
            }
        }
        if entry.fault.is_some() {
            self.damaged.insert(slot);
        }
    }

    pub fn remove(&mut self, slot: u32, entry: &Entry) {
        for tag in entry.lookup_tags(self.with_labels) {
            let hash_map::Entry::Occupied(mut tagged) = self.by_tag.entry(tag) else {
                continue;
            };
            let is_last = match tagged.get_mut() {
                Slots::One(only) => *only == slot,
                Slots::Many(slots) => slots.remove(&slot) && slots.is_empty(),
            };
            if is_last {
                tagged.remove();
            }
        }
        self.damaged.remove(&slot);
    }

    /// How many entries have one of the tags.
    pub fn count(&self, tags: &[TermHash]) -> usize {
        let count = |slots: &Slots| match slots {
            Slots::One(_) => 1,
            Slots::Many(slots) => slots.len(),
        };
        tags.iter()
            .filter_map(|tag| self.by_tag.get(tag))
            .map(count)
            .sum()
    }

    /// The entries that have one of the tags, or may have. An object has one value for a label, so none comes twice.
    pub fn candidates(&self, tags: &[TermHash]) -> impl Iterator<Item = u32> {
        let each = |slots| {
            let (one, many) = match slots {
                &Slots::One(only) => (Some(only), None),
                Slots::Many(slots) => (None, Some(slots.iter().copied())),
            };
            one.into_iter().chain(many.into_iter().flatten())
        };
        let tagged = tags
            .iter()
            .filter_map(|tag| self.by_tag.get(tag))
            .flat_map(each);
        tagged
            .filter(|slot| !self.damaged.contains(slot))
            .chain(self.damaged.iter().copied())
    }
}
