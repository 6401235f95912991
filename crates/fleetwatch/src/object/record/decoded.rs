//! Which decoded values stay with their records.
//!
//! A view is kept from its first read, though not for a change stream, and equal views are one value. A whole object
//! is kept from its second decoding in a short time. A read of little costs less than the run that makes it, so its
//! values are kept only if they are decoded often.
//!
//! Once the budget is spent, nothing is evicted to make room: a scan that is too large would otherwise evict each
//! value just before its next use. Values leave when they are no longer read.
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

use super::{
    counterparts::Counterparts,
    decodings::OFTEN,
    deferred::{Passing, Uncompressed},
};
use crate::{Readable, Result, object::Record, util::digest::digest};

/// The most that the recent values take, beside the budget.
const RECENT_BYTES: usize = 2 << 20;
/// Structs take up to about this many times their JSON.
const BYTES_PER_JSON_BYTE: usize = 8;
/// What it costs to attach any value to a record.
const LINK_BYTES: usize = 64;
/// A value leaves after one whole period without a read.
const PERIOD: Duration = Duration::from_secs(60);
/// A read of this much JSON decodes in about a tenth of the time of one write.
const SMALL_READ_BYTES: usize = 16 << 10;
const MIN_PRUNE_LENGTH: usize = 256;

type AnyValue = dyn Any + Send + Sync;

/// What the records of one manager share, whatever their kind and cluster.
#[derive(Default)]
pub(crate) struct RecordPools {
    pub(super) uncompressed: Uncompressed,
    pub(super) passing: Passing,
    pub(super) counterparts: Counterparts,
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

/// The read that a record is decoded for.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    /// Whether the type is that of the whole object, and no view.
    pub whole: bool,
    /// How many objects it selects.
    pub objects: usize,
}

impl Reading {
    pub fn of_one(whole: bool) -> Self {
        Self { whole, objects: 1 }
    }

    /// For whoever follows a set of objects, however it reads them.
    pub fn of_all(whole: bool) -> Self {
        Self {
            whole,
            objects: usize::MAX,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Retention {
    Recent,
    WhileRead,
    Lasting,
}

/// The values decoded from one record, one per type.
pub(super) type DecodedValues = Mutex<Option<Box<Decoded>>>;

pub(super) struct Decoded {
    value: Arc<AnyValue>,
    /// Its part of the budget. A recent value has none.
    cost: u32,
    /// Whether it was read during this period.
    is_used: bool,
    /// It is a view that stays unread for as long as something depends on its type.
    is_lasting: bool,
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
    // A write would cost a scan of many objects more than the look.
    if !decoded.is_used {
        decoded.is_used = true;
    }
    decoded.value.clone().downcast().ok()
}

impl Record {
    /// The record as a `V`, shared with other readers.
    #[inline]
    pub fn value<V: Readable>(self: &Arc<Self>, reading: Reading) -> Result<Arc<V>> {
        self.ready_value()
            .map_or_else(|| self.decode_for(reading), Ok)
    }

    #[inline(never)]
    fn decode_for<V: Readable>(self: &Arc<Self>, reading: Reading) -> Result<Arc<V>> {
        let json = self.pooled_json();
        let retention = self.retention_for(reading, json.len());
        if reading.whole {
            let (value, cost) = (self.decode_part(&json)?, cost_of::<V>(json.len()));
            return Ok(self.attach(Arc::new(value), cost, retention));
        }
        self.decode_as_view(&json, retention)
    }

    fn retention_for(&self, reading: Reading, json_len: usize) -> Retention {
        let needed = match reading.objects.saturating_mul(json_len) {
            ..=SMALL_READ_BYTES => OFTEN,
            _ if reading.whole => 2,
            _ => return Retention::Lasting,
        };
        if self.decodings.add(self.origin.pools.period.load(Relaxed)) < needed {
            Retention::Recent
        } else {
            Retention::WhileRead
        }
    }

    /// The record as a view, which stays only among the recent values unless another reader has it kept.
    pub fn unkept_view<V: Readable>(self: &Arc<Self>) -> Result<Arc<V>> {
        let decode = || self.decode_as_view(&self.pooled_json(), Retention::Recent);
        self.ready_value().map_or_else(decode, Ok)
    }

    pub fn has_lasting<V: Readable>(&self) -> bool {
        each(&self.decoded.lock()).any(|decoded| decoded.is_lasting && decoded.value.is::<V>())
    }

    /// The value, if that takes no decoding.
    pub fn ready_value<V: Readable>(&self) -> Option<Arc<V>> {
        find(&mut self.decoded.lock())
    }

    /// Takes the place of an earlier state of the object. If that was being read, so will this be.
    pub fn succeed(&self, old: &Self) {
        if each(&old.decoded.lock()).any(|decoded| decoded.cost > 0) {
            self.decodings
                .resume(&old.decodings, self.origin.pools.period.load(Relaxed));
        }
    }

    fn decode_as_view<V: Readable>(
        self: &Arc<Self>,
        json: &[u8],
        retention: Retention,
    ) -> Result<Arc<V>> {
        let (value, input) = self.decode_view::<V>(json)?;
        let cost = cost_of::<V>(input.len);
        // A Secret's content must go with it, and so belongs to no other object.
        let is_shared = retention != Retention::Recent && !self.origin.kind.is_secret();
        let Some(input) = input.digest.filter(|_| is_shared) else {
            return Ok(self.attach(Arc::new(value), cost, retention));
        };
        Ok(
            match self
                .origin
                .pools
                .share(digest((TypeId::of::<V>(), input)), value, cost)
            {
                Ok(shared) => self.attach(shared, LINK_BYTES, retention),
                Err(own) => self.attach(own, cost, Retention::Recent),
            },
        )
    }

    /// Returns the value that readers share, which is another thread's if that was quicker.
    fn attach<V: Readable>(
        self: &Arc<Self>,
        value: Arc<V>,
        cost: usize,
        retention: Retention,
    ) -> Arc<V> {
        let earlier = self.attach_any(value.clone(), cost, retention);
        earlier
            .and_then(|earlier| earlier.downcast().ok())
            .unwrap_or(value)
    }

    /// Returns the value of this type that it has already, if any.
    fn attach_any(
        self: &Arc<Self>,
        value: Arc<AnyValue>,
        cost: usize,
        retention: Retention,
    ) -> Option<Arc<AnyValue>> {
        let (pools, mut first) = (&self.origin.pools, self.decoded.lock());
        let type_id = |value: &Arc<AnyValue>| Any::type_id(&**value);
        if let Some(earlier) = each(&first).find(|it| type_id(&it.value) == type_id(&value)) {
            return Some(earlier.value.clone());
        }
        let is_paid = retention != Retention::Recent && pools.spend(cost);
        let is_listed = each(&first).any(|decoded| decoded.cost > 0);
        *first = Some(Box::new(Decoded {
            value,
            // The framing bounds an object far below 4 GiB.
            cost: if is_paid { cost as u32 } else { 0 },
            is_used: true,
            is_lasting: is_paid && retention == Retention::Lasting,
            next: first.take(),
        }));
        drop(first);
        if !is_paid {
            pools.add_recent(self, cost);
        } else if !is_listed {
            pools.kept.lock().add(self);
        }
        None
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
        self.passing.compress_beyond(0);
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
            self.counterparts.drop_unused();
            let stays = |decoded: &mut Decoded| {
                std::mem::take(&mut decoded.is_used)
                    || (decoded.is_lasting && needed.contains(&Any::type_id(&*decoded.value)))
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
            record.value::<V>(Reading::of_all(whole)).unwrap();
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
    fn a_small_read_is_kept_only_if_it_is_decoded_often_and_only_while_it_is_read() {
        let (records, pools) = records("ConfigMap", 1, 100, usize::MAX);
        let get = || {
            records[0].value::<Labels>(Reading::of_one(false)).unwrap();
            pools.sweep(Instant::now());
            records[0].ready_value::<Labels>().is_some()
        };
        assert_eq!((1..).find(|_| get()), Some(OFTEN));
        pass_periods(&pools, 3, || {
            pools.keep_views([TypeId::of::<Labels>()].into_iter())
        });
        assert_eq!((pools.spent(), get()), (0, false));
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
        let [first, second] = [(); 2].map(|()| {
            records[0]
                .decode_for::<Value>(Reading::of_one(true))
                .unwrap()
        });
        assert!(Arc::ptr_eq(&first, &second));
        assert!(Arc::ptr_eq(&first, &records[0].ready_value().unwrap()));
    }

    #[test]
    fn equal_views_are_one_value_except_for_secrets() {
        for (kind, values) in [("ConfigMap", 2), ("Secret", 10)] {
            let (records, _) = records(kind, 10, 10, usize::MAX);
            let address = |record: &Arc<Record>| {
                Arc::as_ptr(&record.value::<Labels>(Reading::of_all(false)).unwrap())
            };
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
