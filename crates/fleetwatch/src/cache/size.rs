//! A running total of the bytes that a store's records take, so that a scrape need not visit each.

use std::sync::Arc;

use crate::object::Record;

/// More than the records that can be waiting for compression at one time.
const MAX_UNPACKED: usize = 128;

#[derive(Default)]
pub(super) struct Size {
    packed: usize,
    /// A record shrinks once, when it is compressed. These were added before that, so they are asked each time.
    unpacked: Vec<Arc<Record>>,
}

impl Size {
    pub fn bytes(&self) -> usize {
        self.packed
            + self
                .unpacked
                .iter()
                .map(|record| record.stored_len())
                .sum::<usize>()
    }

    pub fn add(&mut self, record: &Arc<Record>) {
        if record.is_packed() {
            self.packed += record.stored_len();
            return;
        }
        if self.unpacked.len() >= MAX_UNPACKED {
            self.count_packed();
        }
        self.unpacked.push(record.clone());
    }

    pub fn remove(&mut self, record: &Arc<Record>) {
        match self
            .unpacked
            .iter()
            .rposition(|other| Arc::ptr_eq(other, record))
        {
            Some(position) => drop(self.unpacked.swap_remove(position)),
            None => self.packed -= record.stored_len(),
        }
    }

    pub fn release_memory(&mut self) {
        self.count_packed();
        self.unpacked.shrink_to_fit();
    }

    fn count_packed(&mut self) {
        for record in self.unpacked.extract_if(.., |record| record.is_packed()) {
            self.packed += record.stored_len();
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::object::Origin;
    use serde_json::json;

    use crate::{Kind, cache::store::Store, object::WireObject};

    #[test]
    fn the_total_equals_the_sum_through_updates_removals_relists_and_compression() {
        let (origin, mut random) = (
            Origin::detached(Kind::new("v1", "Secret")),
            fastrand::Rng::with_seed(1),
        );
        let mut store = Store::default();
        for step in 1..=3000 {
            let name = random.u16(..400).to_string();
            let metadata = json!({"name": name, "uid": random.u8(..2).to_string()});
            let object =
                json!({"metadata": metadata, "data": "x".repeat(random.usize(..2000))}).to_string();
            let object = WireObject::parse(object.as_bytes()).unwrap();
            match random.u16(..1000) {
                0 => store.replace(vec![object.into_record(&origin)], &[], &mut |_, _| {}),
                1..200 => store.remove(&name, &mut |_, _| {}),
                200..300 => store.put(object.into_record(&origin), &[], &mut |_, _| {}),
                _ => store.put(object.into_deferred_record(&origin), &[], &mut |_, _| {}),
            }
            if step % 100 == 0 {
                // Another test's thread may compress a batch at any moment, which only lowers the sum.
                let sum = || {
                    store
                        .entries()
                        .map(|entry| entry.record.stored_len())
                        .sum::<usize>()
                };
                let (before, total, after) = (sum(), store.size.bytes(), sum());
                assert!(
                    (after..=before).contains(&total),
                    "{total} is not within {after}..={before}"
                );
                assert!(store.size.unpacked.len() <= 2 * super::MAX_UNPACKED);
            }
        }
        store.replace(Vec::new(), &[], &mut |_, _| {});
        assert_eq!(store.size.bytes(), 0);
    }
}
