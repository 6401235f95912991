//! An object's counterparts are those of its kind and name in other members, and its metadata in another informer.
//!
//! What is copied to a fleet differs in a few short values, so all but the first are kept as deltas.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Body, Origin, Record};
use crate::{
    object::{
        PooledBuffer,
        compression::{Compressed, Reference, Unpack},
    },
    util::{digest::digest, room::prune},
};

/// By the digest of the kind and the path.
#[derive(Default)]
pub(super) struct Counterparts(Mutex<HashMap<u64, Base>>);

/// The record to compare with, and the reference that its deltas share.
type Base = (Weak<Record>, Weak<Reference>);

/// A single cluster would pay for the table in vain. No Secret's content may be part of another object.
fn id_of(origin: &Origin, path: &str) -> Option<u64> {
    (!origin.cluster.is_home() && !origin.kind.is_secret()).then(|| digest((&origin.kind, path)))
}

impl Counterparts {
    pub fn delta(&self, origin: &Origin, path: &str, json: &[u8]) -> Option<Compressed> {
        let id = id_of(origin, path)?;
        let mut all = self.0.lock();
        let (record, in_use) = all.get_mut(&id)?;
        let reference = in_use.upgrade().or_else(|| {
            // An earlier state of the same object would be kept for this delta alone.
            let is_other = |other: &Origin| {
                (other.client, other.scope.metadata_only)
                    != (origin.client, origin.scope.metadata_only)
            };
            let record = record.upgrade().filter(|it| is_other(&it.origin))?;
            let reference = Arc::new(Reference::Counterpart(record));
            *in_use = Arc::downgrade(&reference);
            Some(reference)
        })?;
        drop(all);
        Compressed::delta(json, reference)
    }

    /// Makes a record the one to compare with, if it is compressed and no delta itself.
    pub fn offer(&self, record: &Arc<Record>) {
        let is_base = || matches!(&*record.body.lock(), Body::Compressed(it) if !it.is_delta());
        let Some(id) = id_of(&record.origin, record.path()).filter(|_| is_base()) else {
            return;
        };
        let mut all = self.0.lock();
        let known = all.entry(id).or_default();
        // A whole object serves for metadata too, but not the other way round.
        let is_whole = |record: &Record| !record.origin.scope.metadata_only;
        if is_whole(record) || !known.0.upgrade().is_some_and(|known| is_whole(&known)) {
            *known = (Arc::downgrade(record), Weak::new());
        }
    }

    pub fn drop_unused(&self) {
        prune(&mut self.0.lock(), |_, (record, _)| {
            record.strong_count() > 0
        });
    }
}

impl Unpack for Record {
    fn unpacked(&self) -> PooledBuffer {
        let mut body = PooledBuffer::take();
        match &*self.body.lock() {
            Body::Plain(plain) => body.extend_from_slice(plain),
            Body::Compressed(packed) => packed.unpack_into(&mut body, 0),
        }
        body
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{Kind, object::WireObject};

    fn origins(kind: &str) -> [Arc<Origin>; 2] {
        let first = Origin::detached(Kind::new("v1", kind));
        [0, 1].map(|client| {
            Arc::new(Origin {
                cluster: format!("member-{client}").into(),
                client,
                kind: first.kind.clone(),
                scope: first.scope.clone(),
                compressor: first.compressor.clone(),
                pools: first.pools.clone(),
            })
        })
    }

    /// Returns the record, and whether it is a delta. Objects of one seed differ only in their versions.
    fn store(origin: &Arc<Origin>, seed: u64, version: u32) -> (Arc<Record>, bool) {
        let mut random = fastrand::Rng::with_seed(seed);
        let data: String = (0..1000).map(|_| random.alphanumeric()).collect();
        let metadata = json!({"name": "a", "uid": origin.cluster.as_str(), "resourceVersion": version.to_string()});
        let object = json!({"apiVersion": "v1", "kind": origin.kind.name(), "metadata": metadata, "data": data});
        let record = WireObject::parse(object.to_string().as_bytes())
            .unwrap()
            .into_record(origin);
        assert_eq!(record.decode::<Value>().unwrap(), object);
        let is_delta = matches!(&*record.body.lock(), Body::Compressed(it) if it.is_delta());
        (record, is_delta)
    }

    #[test]
    fn a_copy_in_another_member_is_a_delta_that_outlasts_the_first() {
        let [east, west] = origins("ConfigMap");
        let (first, _) = store(&east, 1, 1);
        let (copy, is_delta) = store(&west, 1, 2);
        assert!(is_delta && copy.stored_len() * 3 < first.stored_len());
        let (json, base) = (copy.json(), Arc::downgrade(&first));
        drop(first);
        assert_eq!(copy.json(), json);
        drop(copy);
        east.pools.counterparts.drop_unused();
        assert_eq!(base.strong_count(), 0);
        assert!(east.pools.counterparts.0.lock().is_empty());
    }

    #[test]
    fn no_delta_is_made_of_a_secret_another_object_or_a_later_state() {
        for (kind, member, seed) in [("Secret", 1, 1), ("ConfigMap", 1, 2), ("ConfigMap", 0, 1)] {
            let origins = origins(kind);
            let _first = store(&origins[0], 1, 1);
            assert!(
                !store(&origins[member], seed, 2).1,
                "{kind} {member} {seed}"
            );
        }
    }
}
