//! The keys that this process has now, by their stored hashes. What one of them made is never another's to adopt.

use std::sync::Arc;

use hashbrown::HashTable;
use parking_lot::Mutex;

use crate::util::digest::digest;

/// A digest may be there twice, since a key's next life may begin before the last one's handle is dropped.
#[derive(Clone, Default)]
pub(crate) struct LiveKeys(Arc<Mutex<HashTable<u64>>>);

/// Keeps a key among the live ones until it is dropped.
pub(crate) struct Registration(LiveKeys, u64);

impl LiveKeys {
    pub fn register(&self, key_hash: &str) -> Registration {
        let id = digest(key_hash);
        self.0.lock().insert_unique(id, id, |id| *id);
        Registration(self.clone(), id)
    }

    pub fn contains(&self, key_hash: &str) -> bool {
        let id = digest(key_hash);
        self.0.lock().find(id, |other| *other == id).is_some()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut keys = self.0.0.lock();
        if let Ok(key) = keys.find_entry(self.1, |id| *id == self.1) {
            key.remove();
        }
        if keys.len() * 8 < keys.capacity() {
            let room = keys.len() * 2;
            keys.shrink_to(room, |id| *id);
        }
    }
}
