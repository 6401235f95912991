//! The objects of one informer, by name and by tag.

use std::{cell::OnceCell, collections::VecDeque, sync::Arc};

use hashbrown::HashTable;
use slab::Slab;

use super::{
    index::{Entry, IndexValues, Indexer},
    postings::Postings,
    selection::{AnyOf, Match, Selection},
    size::Size,
};
use crate::{
    Error, Object, Readable, Result,
    object::{Reading, Record},
    util::digest::digest,
};

/// A read of more than one object in this many goes through all of them, which are in order, and needs no sort.
const SORTED_SHARE: usize = 4;

/// Told the old and the new state of each object that changes. Both always have the same uid.
pub(crate) type OnChange<'a> = &'a mut dyn FnMut(Option<&Entry>, Option<&Entry>);

/// An object that a read selected, or may have: `decode_error` says why that is unknown.
pub(crate) struct Found {
    pub record: Arc<Record>,
    pub decode_error: Option<Error>,
}

impl Found {
    pub fn sorted(mut all: Vec<Self>) -> Vec<Self> {
        // This sort takes one pass over what is nearly in order, as a store's objects are.
        all.sort_by(|a, b| a.record.path().cmp(b.record.path()));
        all
    }

    pub fn decode<V: Readable>(self, reading: Reading) -> Result<Object<V>> {
        self.decode_error
            .map_or_else(|| Object::decode(self.record, reading), Err)
    }

    pub fn among(entry: &Entry, selection: &Selection) -> Option<Self> {
        match selection.matches(entry) {
            Match::No => None,
            Match::Unknown => Some(Self {
                record: entry.record.clone(),
                decode_error: entry.fault.clone(),
            }),
            Match::Yes => Some(Self {
                record: entry.record.clone(),
                decode_error: None,
            }),
        }
    }
}

#[derive(Default)]
pub(crate) struct Store {
    entries: Slab<Entry>,
    by_path: HashTable<u32>,
    postings: Postings,
    /// The slots in the order of their paths, from the first read of many objects on. It saves each a sort.
    sorted: OnceCell<Vec<u32>>,
    pub(super) size: Size,
    /// The new objects of the list under way, in its order, each with the number of indexers that have seen it.
    pub(super) staged: VecDeque<(Entry, usize)>,
}

impl Store {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().map(|(_, entry)| entry)
    }

    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.slot_of(path).map(|slot| &self.entries[slot as usize])
    }

    fn slot_of(&self, path: &str) -> Option<u32> {
        self.by_path
            .find(digest(path), |slot| {
                self.entries[*slot as usize].record.path() == path
            })
            .copied()
    }

    /// Tags that only a small share of the objects have, and every selected one.
    fn telling_tags(&self, selection: &Selection) -> Option<AnyOf> {
        let size = |tags: &AnyOf| self.postings.count(tags);
        selection
            .lookup_tags()
            .min_by_key(size)
            .filter(|tags| size(tags) * SORTED_SHARE < self.len())
    }

    /// Whether [`Self::select`] gives them sorted by namespace and name. If not, the caller sorts once it has let go of the lock.
    pub fn selects_in_order(&self, selection: &Selection) -> bool {
        selection.name.is_some() || self.telling_tags(selection).is_none()
    }

    pub fn select(&self, selection: &Selection) -> Vec<Found> {
        let found = |entry: &Entry| Found::among(entry, selection);
        let found_in = |slot: &u32| found(&self.entries[*slot as usize]);
        if let Some(name) = &selection.name {
            return self.get(name.path()).and_then(found).into_iter().collect();
        }
        match self.telling_tags(selection) {
            Some(tags) => self
                .postings
                .candidates(&tags)
                .filter_map(|slot| found_in(&slot))
                .collect(),
            None if selection.criteria.is_none() && selection.scope.namespace.is_none() => {
                let all = self.sorted().iter().map(|slot| Found {
                    record: self.entries[*slot as usize].record.clone(),
                    decode_error: None,
                });
                all.collect()
            }
            _ => self.sorted().iter().filter_map(found_in).collect(),
        }
    }

    fn path_in(&self, slot: u32) -> &str {
        self.entries[slot as usize].record.path()
    }

    fn sorted(&self) -> &[u32] {
        self.sorted.get_or_init(|| {
            let mut slots: Vec<_> = self.entries.iter().map(|(slot, _)| slot as u32).collect();
            slots.sort_by_key(|slot| self.path_in(*slot));
            slots
        })
    }

    /// Where the path is, or belongs, among the sorted slots, if those are kept.
    fn position_of(&self, path: &str) -> Option<usize> {
        Some(
            self.sorted
                .get()?
                .partition_point(|slot| self.path_in(*slot) < path),
        )
    }

    pub fn put(&mut self, record: Arc<Record>, indexers: &[Indexer], on_change: OnChange) {
        if let Some(stored) = self.get(record.path()) {
            if Arc::ptr_eq(&stored.record, &record) {
                return;
            }
            if stored.record.uid() != record.uid() {
                self.remove(record.path(), on_change);
            }
        }
        let new = match self
            .staged
            .pop_front_if(|(entry, _)| Arc::ptr_eq(&entry.record, &record))
        {
            Some((mut entry, done)) => {
                entry.index(indexers.get(done..).unwrap_or_default());
                entry
            }
            None => Entry::new(record, indexers),
        };
        let Some(slot) = self.slot_of(new.record.path()) else {
            on_change(None, Some(&new));
            return self.insert(new);
        };
        let old = &mut self.entries[slot as usize];
        new.record.succeed(&old.record);
        on_change(Some(old), Some(&new));
        if old.tags != new.tags || old.record.labels() != new.record.labels() {
            self.postings.remove(slot, old);
            self.postings.add(slot, &new);
        }
        self.size.remove(&old.record);
        self.size.add(&new.record);
        *old = new;
    }

    pub fn remove(&mut self, path: &str, on_change: OnChange) {
        let is_it = |slot: &u32| self.entries[*slot as usize].record.path() == path;
        let Ok(occupied) = self.by_path.find_entry(digest(path), is_it) else {
            return;
        };
        let slot = occupied.remove().0;
        if let (Some(position), Some(sorted)) = (self.position_of(path), self.sorted.get_mut()) {
            sorted.remove(position);
        }
        let old = self.entries.remove(slot as usize);
        self.postings.remove(slot, &old);
        self.size.remove(&old.record);
        on_change(Some(&old), None);
        if self.entries.len() * 8 < self.entries.capacity() {
            self.compact();
        }
    }

    /// Gives back the room of objects that have gone (G8). The rest move to new slots.
    fn compact(&mut self) {
        let postings = Postings::new(self.postings.with_labels);
        let entries = Slab::with_capacity(self.len());
        let sparse = std::mem::replace(
            self,
            Self {
                entries,
                postings,
                ..Self::default()
            },
        );
        self.staged = sparse.staged;
        sparse
            .entries
            .into_iter()
            .for_each(|(_, entry)| self.insert(entry));
    }

    fn insert(&mut self, entry: Entry) {
        let hash = digest(entry.record.path());
        self.postings.add(self.entries.vacant_key() as u32, &entry);
        self.size.add(&entry.record);
        let position = self.position_of(entry.record.path());
        let slot = self.entries.insert(entry) as u32;
        if let (Some(position), Some(sorted)) = (position, self.sorted.get_mut()) {
            sorted.insert(position, slot);
        }
        self.by_path.insert_unique(hash, slot, |slot| {
            digest(self.entries[*slot as usize].record.path())
        });
    }

    /// Turns a new snapshot into the deletes, updates and adds that lead to it.
    pub fn replace(
        &mut self,
        records: Vec<Arc<Record>>,
        indexers: &[Indexer],
        on_change: OnChange,
    ) {
        // Sorting anew is cheaper than many single changes.
        self.sorted.take();
        let mut listed = vec![false; self.entries.capacity()];
        for slot in records
            .iter()
            .filter_map(|record| self.slot_of(record.path()))
        {
            listed[slot as usize] = true;
        }
        let vanished = self.entries.iter().filter(|(slot, _)| !listed[*slot]);
        for record in vanished
            .map(|(_, entry)| entry.record.clone())
            .collect::<Vec<_>>()
        {
            self.remove(record.path(), on_change);
        }
        self.entries
            .reserve_exact(records.len().saturating_sub(self.entries.len()));
        for record in records {
            self.put(record, indexers, on_change);
        }
        self.staged = VecDeque::new();
    }

    /// Indexes what is stored by one more indexer.
    pub fn add_index(&mut self, indexer: &Indexer, known: &IndexValues) {
        for (slot, entry) in &mut self.entries {
            known.extend(entry, indexer);
            self.postings.add(slot as u32, entry);
        }
    }

    pub fn index_labels(&mut self) {
        if !std::mem::replace(&mut self.postings.with_labels, true) {
            self.entries
                .iter()
                .for_each(|(slot, entry)| self.postings.add(slot as u32, entry));
        }
    }
}
