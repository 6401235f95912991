//! Which decoded values stay with their records.
//!
//! A view is kept from its first read, though not for a change stream, and equal views are one value. A whole object is kept from its second
//! decoding in a short time. Once the budget is spent, nothing is evicted to make room: a scan that is too large
//! would otherwise evict each value just before its next use. Values leave when they are no longer read.
//!
//! Whatever is not kept stays for a moment among the recent values.

use std::{
    any::{Any, TypeId},
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Weak,
        atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::deferred::Uncompressed;
use crate::{Readable, Result, object::Record, util::digest::digest};

/// The most that the recent values take, beside the budget.
const RECENT_BYTES: usize = 2 << 20;
/// Structs take up to about this many times their JSON.
const BYTES_PER_JSON_BYTE: usize = 8;
/// What it costs to attach any value to a record.
const LINK_BYTES: usize = 64;
/// A value leaves after one whole period without a read.
const PERIOD: Duration = Duration::from_secs(60);
const MIN_PRUNE_LENGTH: usize = 256;

type AnyValue = dyn Any + Send + Sync;

/// What the records of one manager share, whatever their kind and cluster.
#[derive(Default)]
pub(crate) struct RecordPools {
    pub(super) uncompressed: Uncompressed,
    budget: usize,
    spent: AtomicUsize,
    /// Counts the periods, and wraps.
    period: AtomicU8,
    recent: Mutex<Recent>,
    kept: Mutex<Kept>,
    /// The views that can be shared, by the digest of their type and input, each with its cost.
    views: Mutex<HashMap<u64, (Weak<AnyValue>, usize)>>,
}

#[derive(Default)]
struct Recent {
    records: VecDeque<(Weak<Record>, usize)>,
    cost: usize,
}

#[derive(Default)]
struct Kept {
    records: Vec<Weak<Record>>,
    /// The length at which the records that have gone are next taken out.
    prune_at: usize,
    /// The views that something has depended on during this period.
    needed: HashSet<TypeId>,
    period_began: Option<Instant>,
}

/// The values decoded from one record, one per type.
pub(super) type DecodedValues = Mutex<Option<Box<Decoded>>>;

pub(super) struct Decoded {
    value: Arc<AnyValue>,
    /// Its part of the budget. A recent value has none.
    cost: u32,
    /// Whether it was read during this period.
    is_used: bool,
    next: Option<Box<Decoded>>,
}

fn each(first: &Option<Box<Decoded>>) -> impl Iterator<Item = &Decoded> {
    std::iter::successors(first.as_deref(), |decoded| decoded.next.as_deref())
}

fn find<V: Readable>(first: &mut Option<Box<Decoded>>) -> Option<Arc<V>> {
    let mut decoded = first.as_deref_mut()?;
    while !decoded.value.is::<V>() {
        decoded = decoded.next.as_deref_mut()?;
    }
    decoded.is_used = true;
    decoded.value.clone().downcast().ok()
}

impl Record {
    /// The record as a `V`, shared with other readers.
    #[inline]
    pub fn value<V: Readable>(self: &Arc<Self>, whole: bool) -> Result<Arc<V>> {
        match self.ready_value() {
            Some(value) => Ok(value),
            None if whole => self.decode_whole(),
            None => self.decode_shared(),
        }
    }

    /// The record as a view, which stays only among the recent values unless another reader has it kept.
    pub fn unkept_view<V: Readable>(self: &Arc<Self>) -> Result<Arc<V>> {
        if let Some(value) = self.ready_value() {
            return Ok(value);
        }
        let (value, input) = self.decode_view::<V>(&self.pooled_json())?;
        Ok(self.attach(Arc::new(value), cost_of::<V>(input.len), false))
    }

    pub fn keeps<V: Readable>(&self) -> bool {
        each(&self.decoded.lock()).any(|decoded| decoded.cost > 0 && decoded.value.is::<V>())
    }

    /// The value, if that takes no decoding.
    pub fn ready_value<V: Readable>(&self) -> Option<Arc<V>> {
        find(&mut self.decoded.lock())
    }

    /// Takes the place of an earlier state of the object. If that was being read, so will this be.
    pub fn succeed(&self, old: &Self) {
        if each(&old.decoded.lock()).any(|decoded| decoded.cost > 0)
            && old.decoded_in.load(Relaxed) != 0
        {
            self.decoded_in
                .store(self.origin.pools.period_marks()[0], Relaxed);
        }
    }

    #[inline(never)]
    fn decode_whole<V: Readable>(self: &Arc<Self>) -> Result<Arc<V>> {
        let (json, pools) = (self.pooled_json(), &self.origin.pools);
        let (value, cost) = (Arc::new(self.decode_part(&json)?), cost_of::<V>(json.len()));
        let marks = pools.period_marks();
        let is_repeat = marks.contains(&self.decoded_in.swap(marks[0], Relaxed));
        Ok(self.attach(value, cost, is_repeat && pools.spend(cost)))
    }

    #[inline(never)]
    fn decode_shared<V: Readable>(self: &Arc<Self>) -> Result<Arc<V>> {
        let (value, input) = self.decode_view::<V>(&self.pooled_json())?;
        let (cost, pools) = (cost_of::<V>(input.len), &self.origin.pools);
        // A Secret's content must go with it, and so belongs to no other object.
        let Some(input) = input.digest.filter(|_| !self.origin.kind.is_secret()) else {
            return Ok(self.attach(Arc::new(value), cost, pools.spend(cost)));
        };
        Ok(
            match pools.share(digest((TypeId::of::<V>(), input)), value, cost) {
                Ok(shared) => self.attach(shared, LINK_BYTES, pools.spend(LINK_BYTES)),
                Err(own) => self.attach(own, cost, false),
            },
        )
    }

    /// Returns the value that readers share, which is another thread's if that was quicker.
    fn attach<V: Readable>(self: &Arc<Self>, value: Arc<V>, cost: usize, is_paid: bool) -> Arc<V> {
        let (pools, paid) = (&self.origin.pools, if is_paid { cost } else { 0 });
        let mut first = self.decoded.lock();
        if let Some(earlier) = find(&mut first) {
            pools.refund(paid);
            return earlier;
        }
        let is_listed = each(&first).any(|decoded| decoded.cost > 0);
        // The framing bounds an object far below 4 GiB.
        *first = Some(Box::new(Decoded {
            value: value.clone(),
            cost: paid as u32,
            is_used: true,
            next: first.take(),
        }));
        drop(first);
        if !is_paid {
            pools.add_recent(self, cost);
        } else if !is_listed {
            pools.kept.lock().add(self);
        }
        value
    }

    /// Returns whether any kept value is left.
    fn retain_values(&self, mut stays: impl FnMut(&mut Decoded) -> bool) -> bool {
        // Declared first, so that the user's values are dropped after the lock.
        let mut evicted = smallvec::SmallVec::<[_; 2]>::new();
        let mut first = self.decoded.lock();
        let mut rest = first.take();
        while let Some(mut decoded) = rest {
            rest = decoded.next.take();
            if stays(&mut decoded) {
                decoded.next = first.take();
                *first = Some(decoded);
            } else {
                self.origin.pools.refund(decoded.cost as usize);
                evicted.push(decoded);
            }
        }
        each(&first).any(|decoded| decoded.cost > 0)
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        for decoded in each(self.decoded.get_mut()) {
            self.origin.pools.refund(decoded.cost as usize);
        }
    }
}

fn cost_of<V>(json_len: usize) -> usize {
    2 * LINK_BYTES + size_of::<V>() + json_len * BYTES_PER_JSON_BYTE
}

impl Kept {
    fn add(&mut self, record: &Arc<Record>) {
        if self.records.len() >= self.prune_at {
            self.prune();
        }
        self.records.push(Arc::downgrade(record));
    }

    fn prune(&mut self) {
        self.records.retain(|record| record.strong_count() > 0);
        self.prune_at = MIN_PRUNE_LENGTH.max(self.records.len() * 5 / 4);
        self.records.shrink_to(self.records.len() * 2);
    }
}

impl RecordPools {
    pub fn new(budget: usize) -> Arc<Self> {
        Arc::new(Self {
            budget,
            ..Self::default()
        })
    }

    /// The estimated bytes of the values that are kept.
    pub fn spent(&self) -> usize {
        self.spent.load(Relaxed)
    }

    fn spend(&self, cost: usize) -> bool {
        let add = |spent: usize| spent.checked_add(cost).filter(|sum| *sum <= self.budget);
        self.spent.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    fn refund(&self, cost: usize) {
        self.spent.fetch_sub(cost, Relaxed);
    }

    /// Of this period and the last. Neither is zero, which stands for never.
    fn period_marks(&self) -> [u8; 2] {
        let period = self.period.load(Relaxed);
        [period, period.wrapping_sub(1)].map(|period| period | 0x80)
    }

    /// The value that stands for all equal ones. `Err` has the given one, if there is none and no room for it.
    fn share<V: Readable>(&self, key: u64, value: V, cost: usize) -> Result<Arc<V>, Arc<V>> {
        let known = self
            .views
            .lock()
            .get(&key)
            .and_then(|(known, _)| known.upgrade());
        if let Some(known) = known.and_then(|known| known.downcast::<V>().ok())
            && catch_unwind(AssertUnwindSafe(|| *known == value)).unwrap_or(false)
        {
            return Ok(known);
        }
        let value = Arc::new(value);
        if !self.spend(cost) {
            return Err(value);
        }
        let mut views = self.views.lock();
        if views.len() == views.capacity() && views.len() >= MIN_PRUNE_LENGTH {
            self.prune_views(&mut views);
        }
        if let Some((_, cost)) = views.insert(key, (Arc::downgrade(&value) as _, cost)) {
            self.refund(cost);
        }
        Ok(value)
    }

    fn prune_views(&self, views: &mut HashMap<u64, (Weak<AnyValue>, usize)>) {
        for (_, (_, cost)) in views.extract_if(|_, (value, _)| value.strong_count() == 0) {
            self.refund(cost);
        }
        // Room for half as many again, so that the next pruning is paid for by as many additions.
        views.shrink_to(views.len() * 2);
        views.reserve(views.len() / 2);
    }

    fn add_recent(&self, record: &Arc<Record>, cost: usize) {
        let (mut recent, mut evicted) = (self.recent.lock(), smallvec::SmallVec::<[_; 2]>::new());
        while recent.cost + cost > RECENT_BYTES
            && let Some((oldest, its_cost)) = recent.records.pop_front()
        {
            recent.cost -= its_cost;
            evicted.extend(
                oldest
                    .upgrade()
                    .filter(|oldest| !Arc::ptr_eq(oldest, record)),
            );
        }
        recent.records.push_back((Arc::downgrade(record), cost));
        recent.cost += cost;
        drop(recent);
        for record in evicted {
            record.retain_values(|decoded| decoded.cost > 0);
        }
    }

    /// Keeps these views through this period, read or not.
    pub fn keep_views(&self, views: impl Iterator<Item = TypeId>) {
        self.kept.lock().needed.extend(views);
    }

    /// Frees what is held of records that no longer exist, and the values that are no longer read. It also
    /// compresses the records that wait for a batch.
    pub fn sweep(&self, now: Instant) {
        self.uncompressed.compress_all();
        let recent = std::mem::take(&mut *self.recent.lock());
        for record in recent
            .records
            .iter()
            .filter_map(|(record, _)| record.upgrade())
        {
            record.retain_values(|decoded| decoded.cost > 0);
        }
        let mut kept = self.kept.lock();
        kept.prune();
        if now.duration_since(*kept.period_began.get_or_insert(now)) >= PERIOD {
            kept.period_began = Some(now);
            let (mut records, needed) = (
                std::mem::take(&mut kept.records),
                std::mem::take(&mut kept.needed),
            );
            drop(kept);
            self.period.fetch_add(1, Relaxed);
            let stays = |decoded: &mut Decoded| {
                std::mem::take(&mut decoded.is_used)
                    || needed.contains(&Any::type_id(&*decoded.value))
            };
            records.retain(|record| {
                record
                    .upgrade()
                    .is_some_and(|record| record.retain_values(stays))
            });
            kept = self.kept.lock();
            kept.records.append(&mut records);
        }
        drop(kept);
        self.prune_views(&mut self.views.lock());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        Kind, Labels,
        object::{Origin, WireObject},
    };

    fn records(
        kind: &str,
        count: usize,
        size: usize,
        budget: usize,
    ) -> (Vec<Arc<Record>>, Arc<RecordPools>) {
        let mut origin = Origin::detached(Kind::new("v1", kind));
        let pools = RecordPools::new(budget);
        Arc::get_mut(&mut origin).unwrap().pools = pools.clone();
        let record = |number: usize| {
            let metadata =
                json!({"name": number.to_string(), "labels": {"odd": (number % 2).to_string()}});
            let json = json!({"metadata": metadata, "data": "x".repeat(size)}).to_string();
            WireObject::parse(json.as_bytes())
                .unwrap()
                .into_record(&origin)
        };
        ((0..count).map(record).collect(), pools)
    }

    /// Returns how many were ready.
    fn scan<V: Readable>(records: &[Arc<Record>], whole: bool) -> usize {
        let read = |record: &&Arc<Record>| {
            let was_ready = record.ready_value::<V>().is_some();
            record.value::<V>(whole).unwrap();
            was_ready
        };
        records.iter().filter(read).count()
    }

    fn pass_periods(pools: &RecordPools, count: u32, during_each: impl Fn()) {
        let began = pools.kept.lock().period_began.unwrap_or_else(Instant::now);
        for period in 0..=count {
            during_each();
            pools.sweep(began + PERIOD * period);
        }
    }

    #[test]
    fn whole_objects_are_kept_from_their_second_decoding_until_they_are_no_longer_read() {
        let (records, pools) = records("ConfigMap", 100, 10_000, usize::MAX);
        assert_eq!((scan::<Value>(&records, true), pools.spent()), (0, 0));
        pools.sweep(Instant::now());
        assert_eq!(scan::<Value>(&records, true), 0);
        pass_periods(&pools, 3, || assert_eq!(scan::<Value>(&records, true), 100));
        pass_periods(&pools, 3, || {});
        assert_eq!((scan::<Value>(&records, true), pools.spent()), (0, 0));
    }

    #[test]
    fn a_scan_beyond_the_budget_keeps_what_fits() {
        let (records, pools) = records("ConfigMap", 200, 10_000, 8_100_000);
        let ready = [(); 4].map(|()| scan::<Value>(&records, true));
        assert!(ready[2] >= 99 && ready[3] >= 99, "{ready:?}");
        assert!(pools.spent() <= 8_100_000);
        drop(records);
        assert_eq!(pools.spent(), 0);
    }

    #[test]
    fn two_decodings_of_one_large_object_end_as_one_value() {
        let (records, _) = records("ConfigMap", 1, 1 << 20, 0);
        let [first, second] = [(); 2].map(|()| records[0].decode_whole::<Value>().unwrap());
        assert!(Arc::ptr_eq(&first, &second));
        assert!(Arc::ptr_eq(&first, &records[0].ready_value().unwrap()));
    }

    #[test]
    fn equal_views_are_one_value_except_for_secrets() {
        for (kind, values) in [("ConfigMap", 2), ("Secret", 10)] {
            let (records, _) = records(kind, 10, 10, usize::MAX);
            let address =
                |record: &Arc<Record>| Arc::as_ptr(&record.value::<Labels>(false).unwrap());
            assert_eq!(
                records.iter().map(address).collect::<HashSet<_>>().len(),
                values
            );
        }
    }

    #[test]
    fn a_view_stays_for_as_long_as_something_depends_on_it() {
        let (records, pools) = records("ConfigMap", 10, 10, usize::MAX);
        scan::<Labels>(&records, false);
        pass_periods(&pools, 5, || {
            pools.keep_views([TypeId::of::<Labels>()].into_iter())
        });
        assert_eq!(scan::<Labels>(&records, false), 10);
        pass_periods(&pools, 3, || {});
        assert_eq!(pools.spent(), 0);
        assert_eq!(scan::<Labels>(&records, false), 0);
    }
}
