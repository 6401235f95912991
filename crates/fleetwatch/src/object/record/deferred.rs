//! Records that have yet to be compressed.
//!
//! A changed object is usually read at once, and often changes again. And compressing one object now and
//! then costs several times what it does in a batch, which finds the dictionary in the processor's cache.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;

use crate::object::Record;

const MAX_RECORDS: usize = 64;
const MAX_BYTES: usize = 256 << 10;
/// The replies to a few hundred writes, by when the run that made the first has usually ended.
const MAX_PASSING_BYTES: usize = 1 << 20;

/// The records of one manager that wait for their batch.
#[derive(Default)]
pub(super) struct Uncompressed(Mutex<Batch>);

#[derive(Default)]
struct Batch {
    records: Vec<Weak<Record>>,
    /// What is left of the one buffer that their bodies share. Each batch uses it again.
    room: BytesMut,
}

/// Whether a body is small enough to wait for a batch.
pub(super) fn admits(body: &[u8]) -> bool {
    body.len() <= MAX_BYTES / 4
}

impl Uncompressed {
    /// Makes a record around a copy of the body. It is compressed with its batch, if it lives that long.
    pub fn add(&self, body: &[u8], make: impl FnOnce(Bytes) -> Arc<Record>) -> Arc<Record> {
        let mut batch = self.0.lock();
        if batch.records.len() >= MAX_RECORDS || batch.room.capacity() < body.len() {
            drop(batch);
            self.compress_all();
            batch = self.0.lock();
            // Unless the records of another thread still use it, this is the same buffer.
            if batch.records.is_empty() || batch.room.capacity() < body.len() {
                batch.room.reserve(MAX_BYTES);
            }
        }
        batch.room.extend_from_slice(body);
        let record = make(batch.room.split().freeze());
        batch.records.push(Arc::downgrade(&record));
        record
    }

    pub fn compress_all(&self) {
        let batch: Vec<_> = self.0.lock().records.drain(..).collect();
        for record in batch.iter().filter_map(Weak::upgrade) {
            record.compress();
            record.origin.pools.counterparts.offer(&record);
        }
    }
}

/// The latest of the records that no cache holds, with the sum of their sizes. Most are dropped before their turn comes.
#[derive(Default)]
pub(super) struct Passing(Mutex<(VecDeque<Waiting>, usize)>);

type Waiting = (Weak<Record>, usize);

impl Passing {
    pub fn add(&self, record: &Arc<Record>, size: usize) {
        let mut passing = self.0.lock();
        passing.0.push_back((Arc::downgrade(record), size));
        passing.1 += size;
        drop(passing);
        self.compress_beyond(MAX_PASSING_BYTES);
    }

    /// Compresses the oldest until the rest take at most this many bytes.
    pub fn compress_beyond(&self, most: usize) {
        let oldest = || {
            let (records, bytes) = &mut *self.0.lock();
            let (record, size) = records.pop_front_if(|_| *bytes > most)?;
            *bytes -= size;
            Some(record)
        };
        std::iter::from_fn(oldest)
            .filter_map(|record| record.upgrade())
            .for_each(|record| record.compress());
    }
}

#[cfg(test)]
mod tests {
    use crate::object::Origin;
    use serde_json::json;

    use super::*;
    use crate::{Kind, object::WireObject};

    #[test]
    fn only_the_latest_records_stay_uncompressed_and_all_read_the_same() {
        let origin = Origin::detached(Kind::new("v1", "Secret"));
        let object =
            json!({"metadata": {"name": "a", "uid": "u"}, "data": "x".repeat(2_000)}).to_string();
        let parse = || WireObject::parse(object.as_bytes()).unwrap();
        let records: Vec<_> = (0..10 * MAX_RECORDS)
            .map(|_| parse().into_deferred_record(&origin))
            .collect();
        let plain = records
            .iter()
            .filter(|record| record.stored_len() > 2_000)
            .count();
        assert!(plain <= MAX_RECORDS, "{plain} are not compressed");
        let expected = parse().into_record(&origin).json();
        assert!(records.iter().all(|record| record.json() == expected));
    }

    #[test]
    fn passing_records_are_compressed_once_later_ones_fill_their_room_or_at_a_sweep() {
        let origin = Origin::detached(Kind::new("v1", "ConfigMap"));
        let object = json!({"metadata": {"name": "a"}, "data": "x".repeat(MAX_PASSING_BYTES / 3)})
            .to_string();
        let records = [(); 3].map(|()| {
            WireObject::parse(object.as_bytes())
                .unwrap()
                .into_passing_record(&origin)
        });
        let packed = || records.each_ref().map(|record| record.is_packed());
        assert_eq!(packed(), [true, false, false]);
        assert_eq!(records[0].json(), records[2].json());
        origin.pools.sweep(tokio::time::Instant::now());
        assert_eq!(packed(), [true; 3]);
    }
}
