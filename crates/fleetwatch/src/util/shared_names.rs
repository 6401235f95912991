//! One copy of each name that keys and dependencies hold. An object, its children and its copies mostly share theirs.

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{digest::digest, room::prune};
use crate::ObjectName;

/// A part is locked under a kind's lock, so pruning must hold each only for a moment.
const PARTS: usize = 32;

#[derive(Default)]
pub(crate) struct SharedNames([Mutex<HashMap<ObjectName, ()>>; PARTS]);

impl SharedNames {
    /// For a name that is about to be kept.
    pub fn share(&self, name: &mut ObjectName) {
        let mut part = self.0[digest(&name) as usize % PARTS].lock();
        match part.get_key_value(name) {
            Some((shared, ())) => name.clone_from(shared),
            None => drop(part.insert(name.clone(), ())),
        }
    }

    pub fn drop_unused(&self) {
        for part in &self.0 {
            prune(&mut part.lock(), |name, ()| name.is_shared());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_names_become_one_that_lasts_as_long_as_its_holders() {
        let names = SharedNames::default();
        let mut both = [(); 2].map(|()| ObjectName::namespaced("a", "b"));
        for name in &mut both {
            names.share(name);
        }
        assert!(std::ptr::eq(both[0].path(), both[1].path()));
        names.drop_unused();
        let room = || {
            names
                .0
                .iter()
                .map(|part| part.lock().capacity())
                .sum::<usize>()
        };
        assert_ne!(room(), 0);
        drop(both);
        names.drop_unused();
        assert_eq!(room(), 0);
    }
}
