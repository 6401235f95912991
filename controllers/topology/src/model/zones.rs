//! A node's NUMA zones, as a table that decisions can walk without allocating.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use fleetwatch::Quantity;

use super::{Class, Request};

const MISSING_COST: i64 = 255;
/// The table has a cell for each zone and resource, so a small object could otherwise fill memory.
const MOST_RESOURCES: usize = 256;

/// Some of a node's zones. A zone is known by its position among them, in the order of their ids.
///
/// Sets are ordered as the kubelet orders its masks: by their highest zone, then by their next highest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ZoneSet(u64);

impl ZoneSet {
    pub const EMPTY: Self = Self(0);

    pub fn with(self, zone: usize) -> Self {
        Self(self.0 | 1 << zone)
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn size(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn pop_lowest(&mut self) -> Option<usize> {
        let zone = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(zone)
    }

    pub fn iter(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || self.pop_lowest())
    }
}

impl FromIterator<usize> for ZoneSet {
    fn from_iter<I: IntoIterator<Item = usize>>(zones: I) -> Self {
        zones.into_iter().fold(Self::EMPTY, Self::with)
    }
}

/// One resource's row of the table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    start: usize,
    pub listed_by: ZoneSet,
}

/// What an NRT says of one zone.
#[derive(Default)]
pub(super) struct Zone {
    pub resources: BTreeMap<String, Stock>,
    /// By the other zone's id.
    pub costs: BTreeMap<u8, i64>,
}

/// One resource in one zone. No amount is less than the one before it.
#[derive(Clone, Copy, Default)]
pub(super) struct Stock {
    pub available: Quantity,
    pub allocatable: Quantity,
    pub capacity: Quantity,
}

#[derive(Debug, Default, PartialEq)]
pub struct Zones {
    layout: Arc<Layout>,
    available: Vec<Quantity>,
}

#[derive(Debug, Default)]
struct Layout {
    all: ZoneSet,
    rows: Vec<(Box<str>, Row)>,
    allocatable: Vec<Quantity>,
    capacity: Vec<Quantity>,
    costs: Vec<i64>,
    /// By the number of zones, less one.
    least_distances: Vec<OnceLock<i128>>,
}

impl PartialEq for Layout {
    fn eq(&self, other: &Self) -> bool {
        self.rows == other.rows
            && self.allocatable == other.allocatable
            && self.capacity == other.capacity
            && self.costs == other.costs
    }
}

impl Zones {
    /// Ids are below 64.
    pub(super) fn new(zones: &BTreeMap<u8, Zone>) -> Result<Self, String> {
        let mut listed_by = BTreeMap::<&str, ZoneSet>::new();
        for (position, zone) in zones.values().enumerate() {
            for resource in zone.resources.keys() {
                let set = listed_by.entry(resource).or_default();
                *set = set.with(position);
            }
        }
        if listed_by.len() > MOST_RESOURCES {
            return Err(format!(
                "the zones list more than {MOST_RESOURCES} resources"
            ));
        }
        let (mut rows, mut cells) = (Vec::new(), Vec::new());
        for (resource, listed_by) in listed_by {
            let stocks = zones
                .values()
                .map(|zone| zone.resources.get(resource).copied().unwrap_or_default());
            // Exporters list CPUs that exist but are not allocatable where the CPU manager is off.
            if resource == "cpu"
                && stocks.clone().all(|stock| stock.allocatable.is_zero())
                && stocks.clone().any(|stock| !stock.capacity.is_zero())
            {
                continue;
            }
            rows.push((
                resource.into(),
                Row {
                    start: cells.len(),
                    listed_by,
                },
            ));
            cells.extend(stocks);
        }
        let available = cells.iter().map(|stock| stock.available).collect();
        let allocatable = cells.iter().map(|stock| stock.allocatable).collect();
        let capacity = cells.iter().map(|stock| stock.capacity).collect();
        let costs = zones
            .values()
            .flat_map(|from| {
                zones
                    .keys()
                    .map(|to| from.costs.get(to).copied().unwrap_or(MISSING_COST))
            })
            .collect();
        let least_distances = vec![OnceLock::new(); zones.len()];
        let layout = Layout {
            all: (0..zones.len()).collect(),
            rows,
            allocatable,
            capacity,
            costs,
            least_distances,
        };
        Ok(Self {
            layout: Arc::new(layout),
            available,
        })
    }

    pub fn all(&self) -> ZoneSet {
        self.layout.all
    }

    /// The row of a resource that some zone lists.
    pub fn find(&self, resource: &str) -> Option<Row> {
        let rows = &self.layout.rows;
        rows.binary_search_by(|(name, _)| (**name).cmp(resource))
            .ok()
            .map(|index| rows[index].1)
    }

    pub fn rows(&self) -> impl Iterator<Item = (&str, Row)> {
        self.layout
            .rows
            .iter()
            .map(|(resource, row)| (&**resource, *row))
    }

    /// Whether some zone lists something that is requested.
    pub fn lists_any(&self, request: &Request) -> bool {
        request
            .positive()
            .any(|amount| self.find(&amount.resource).is_some())
    }

    /// Zero in a zone that does not list the resource.
    pub fn available(&self, row: Row, zone: usize) -> Quantity {
        self.available[row.start + zone]
    }

    pub fn allocatable(&self, row: Row, zone: usize) -> Quantity {
        self.layout.allocatable[row.start + zone]
    }

    pub fn capacity(&self, row: Row, zone: usize) -> Quantity {
        self.layout.capacity[row.start + zone]
    }

    pub fn in_use(&self, row: Row, zone: usize) -> Quantity {
        self.allocatable(row, zone) - self.available(row, zone)
    }

    /// The zones that have given out memory or huge pages.
    pub fn with_memory_in_use(&self) -> ZoneSet {
        let mut zones = ZoneSet::EMPTY;
        for (_, row) in self
            .rows()
            .filter(|(resource, _)| Class::of(resource) == Class::Memory)
        {
            zones = zones.or(self
                .all()
                .iter()
                .filter(|&zone| !self.in_use(row, zone).is_zero())
                .collect());
        }
        zones
    }

    /// Leaves no memory or huge pages available in the zones that have given out some.
    pub fn exhaust_memory_in_use(&mut self) {
        let (zones, layout) = (self.with_memory_in_use(), self.layout.clone());
        for (_, row) in layout
            .rows
            .iter()
            .filter(|(resource, _)| Class::of(resource) == Class::Memory)
        {
            zones
                .iter()
                .for_each(|zone| self.available[row.start + zone] = Quantity::ZERO);
        }
    }

    /// Whether it has more of anything than `other`, or is about other zones.
    pub fn has_more_than(&self, other: &Self) -> bool {
        self.layout != other.layout
            || self
                .available
                .iter()
                .zip(&other.available)
                .any(|(ours, theirs)| ours > theirs)
    }

    /// The same zones with nothing in use.
    pub fn emptied(&self) -> Self {
        Self {
            layout: self.layout.clone(),
            available: self.layout.allocatable.clone(),
        }
    }

    /// Gives back no more than is in use.
    pub fn release(&mut self, row: Row, zone: usize, amount: Quantity) {
        let released = amount.min(self.in_use(row, zone));
        self.available[row.start + zone] += released;
    }

    /// The most that can be free once a pod has left whose zone is unknown.
    pub fn release_in_every_zone(&mut self, request: &Request) {
        for amount in request.positive() {
            let Some(row) = self.find(&amount.resource) else {
                continue;
            };
            for zone in row.listed_by.iter() {
                self.release(row, zone, amount.quantity);
            }
        }
    }

    /// Lowers each amount to what another report on the same zones has available.
    pub fn limit_to(&mut self, other: &Self) {
        if self.all() != other.all() {
            return;
        }
        for (resource, theirs) in other.rows() {
            let Some(ours) = self.find(resource) else {
                continue;
            };
            for zone in self.all().iter() {
                let available = &mut self.available[ours.start + zone];
                *available = other.available(theirs, zone).min(*available);
            }
        }
    }

    /// Takes as much of `wanted` as the zone has, and returns how much that was.
    pub fn take(&mut self, row: Row, zone: usize, wanted: Quantity) -> Quantity {
        let available = &mut self.available[row.start + zone];
        let taken = wanted.min(*available);
        *available -= taken;
        taken
    }

    /// For a pod whose zone is unknown.
    pub fn take_from_every_zone(&mut self, request: &Request) {
        for amount in request.positive() {
            let Some(row) = self.find(&amount.resource) else {
                continue;
            };
            for zone in row.listed_by.iter() {
                self.take(row, zone, amount.quantity);
            }
        }
    }

    pub fn cost(&self, from: usize, to: usize) -> i128 {
        self.layout.costs[from * self.all().size() + to].into()
    }

    /// The least distance of any `size` zones, which `search` is asked for once per NRT.
    pub fn least_distance(&self, size: usize, search: impl FnOnce() -> i128) -> i128 {
        *self.layout.least_distances[size - 1].get_or_init(search)
    }
}

impl Clone for Zones {
    fn clone(&self) -> Self {
        Self {
            layout: self.layout.clone(),
            available: self.available.clone(),
        }
    }

    /// Keeps its buffer, so that one scratch table serves all the nodes of a call.
    fn clone_from(&mut self, source: &Self) {
        self.layout = source.layout.clone();
        self.available.clone_from(&source.available);
    }
}
