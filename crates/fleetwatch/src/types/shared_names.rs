//! One copy of each name that keys and dependencies hold. An object, its children and its copies mostly share theirs.

use foldhash::HashSet;
use parking_lot::Mutex;

use crate::ObjectName;

#[derive(Default)]
pub(crate) struct SharedNames(Mutex<HashSet<ObjectName>>);

impl SharedNames {
    /// For a name that is about to be kept.
    pub fn share(&self, name: &mut ObjectName) {
        let mut all = self.0.lock();
        match all.get(name) {
            Some(shared) => name.clone_from(shared),
            None => drop(all.insert(name.clone())),
        }
    }

    pub fn drop_unused(&self) {
        let mut all = self.0.lock();
        all.retain(ObjectName::is_shared);
        let room = all.len() * 2;
        all.shrink_to(room);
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
        assert_eq!(names.0.lock().len(), 1);
        drop(both);
        names.drop_unused();
        assert_eq!(names.0.lock().capacity(), 0);
    }
}
