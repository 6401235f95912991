//! The keys that this process has now, by their stored hashes. What one of them made is never another's to adopt.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::util::digest::digest;

/// Counted, since a key's next life may begin before the last one's handle is dropped.
#[derive(Clone, Default)]
pub(crate) struct LiveKeys(Arc<Mutex<HashMap<u64, u32>>>);

/// Keeps a key among the live ones until it is dropped.
pub(crate) struct Registration(LiveKeys, u64);

impl LiveKeys {
    pub fn register(&self, key_hash: &str) -> Registration {
        let id = digest(key_hash);
        *self.0.lock().entry(id).or_default() += 1;
        Registration(self.clone(), id)
    }

    pub fn contains(&self, key_hash: &str) -> bool {
        self.0.lock().contains_key(&digest(key_hash))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut keys = self.0.0.lock();
        match keys.get_mut(&self.1) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(keys.remove(&self.1)),
        }
        if keys.len() * 8 < keys.capacity() {
            let room = keys.len() * 2;
            keys.shrink_to(room);
        }
    }
}
