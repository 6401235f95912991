//! The sets of zones that the kubelet's topology manager accepts for one request.
//!
//! The CPU, memory and device managers each offer hints: the sets that have room. A hint is *preferred* if
//! no smaller set would do on an empty node. The strict policies admit a request only on a set that every
//! manager prefers, and take the lowest such set. `single-numa-node` also wants it to be one zone.

use std::cmp::Reverse;

use fleetwatch::Quantity;

use crate::model::{Class, Demand, Policy, Request, Row, Scope, Settings, ZoneSet, Zones};

/// Enough for every set of 12 zones. A kubelet supports 8 unless it is told otherwise.
const MOST_STEPS: u32 = 4096;

/// One requested resource that the zones of the node in hand list.
#[derive(Clone, Copy, PartialEq)]
pub struct Need {
    pub row: Row,
    pub class: Class,
    pub wanted: Quantity,
}

/// A resource that no zone lists has no manager that aligns it, so it is left out.
pub fn needs_of<'a>(request: &'a Request, zones: &'a Zones) -> impl Iterator<Item = Need> + 'a {
    request.amounts().iter().filter_map(|amount| {
        Some(Need {
            row: zones.find(&amount.resource)?,
            class: amount.class,
            wanted: amount.quantity,
        })
    })
}

/// The number of zones on which the needs are admitted, unless the managers prefer different numbers.
pub fn preferred_size(needs: &[Need], policy: Policy, zones: &Zones) -> Option<usize> {
    if policy == Policy::SingleNumaNode {
        return Some(1);
    }
    let (memory, others): (Vec<Need>, Vec<Need>) =
        needs.iter().partition(|need| need.class == Class::Memory);
    let mut sizes = Vec::new();
    // Reserved CPUs and unhealthy devices count here, and reserved memory does not.
    for need in others {
        sizes.push(fewest(&[need], zones, Zones::capacity)?);
    }
    if !memory.is_empty() {
        sizes.push(fewest(&memory, zones, Zones::allocatable)?);
    }
    sizes.dedup();
    (sizes.len() == 1).then(|| sizes[0])
}

/// Whether the pod has memory in a group of zones, whose other memory then goes to no other request.
pub fn spreads_memory(demand: &Demand, settings: Settings, zones: &Zones) -> bool {
    let spreads = |request| {
        let memory: Vec<Need> = needs_of(request, zones)
            .filter(|need| need.class == Class::Memory)
            .collect();
        fewest(&memory, zones, Zones::allocatable).is_some_and(|size| size > 1)
    };
    settings.policy == Policy::Restricted
        && match settings.scope {
            Scope::Pod => spreads(&demand.aligned),
            Scope::Container => demand
                .containers
                .iter()
                .any(|container| spreads(&container.aligned)),
        }
}

/// The lowest set of `size` zones that has room, is within `allowed` and includes `required`.
pub fn lowest_set(
    needs: &[Need],
    zones: &Zones,
    size: usize,
    required: ZoneSet,
    allowed: ZoneSet,
) -> Option<ZoneSet> {
    if required.without(allowed) != ZoneSet::EMPTY {
        return None;
    }
    let mut search = Search {
        needs,
        zones,
        amount: Zones::available,
        steps_left: MOST_STEPS,
    };
    search.extend(
        required,
        allowed.without(required),
        size.checked_sub(required.size())?,
    )
}

pub fn has_room(needs: &[Need], zones: &Zones, set: ZoneSet) -> bool {
    lowest_set(needs, zones, set.size(), set, set).is_some()
}

type Amount = fn(&Zones, Row, usize) -> Quantity;

fn fewest(needs: &[Need], zones: &Zones, amount: Amount) -> Option<usize> {
    let mut search = Search {
        needs,
        zones,
        amount,
        steps_left: MOST_STEPS,
    };
    (1..=zones.all().size())
        .find(|&size| search.extend(ZoneSet::EMPTY, zones.all(), size).is_some())
}

struct Search<'a> {
    needs: &'a [Need],
    zones: &'a Zones,
    amount: Amount,
    steps_left: u32,
}

impl Search<'_> {
    /// Adds the `missing` lowest zones out of `rest` with which the needs are met.
    fn extend(&mut self, chosen: ZoneSet, rest: ZoneSet, missing: usize) -> Option<ZoneSet> {
        if missing == 0 {
            return self
                .needs
                .iter()
                .all(|need| self.total(need, chosen) >= need.wanted)
                .then_some(chosen);
        }
        if missing > 1 {
            self.steps_left = self.steps_left.checked_sub(1)?;
            if self
                .needs
                .iter()
                .any(|need| self.total(need, chosen) + self.best(need, rest, missing) < need.wanted)
            {
                return None;
            }
        }
        let mut below = ZoneSet::EMPTY;
        for highest in rest.iter() {
            if below.size() + 1 >= missing
                && let Some(set) = self.extend(chosen.with(highest), below, missing - 1)
            {
                return Some(set);
            }
            below = below.with(highest);
        }
        None
    }

    fn total(&self, need: &Need, set: ZoneSet) -> Quantity {
        set.iter()
            .map(|zone| (self.amount)(self.zones, need.row, zone))
            .sum()
    }

    /// The most that `count` zones of the set have together.
    fn best(&self, need: &Need, set: ZoneSet, count: usize) -> Quantity {
        let mut amounts: Vec<Quantity> = set
            .iter()
            .map(|zone| (self.amount)(self.zones, need.row, zone))
            .collect();
        amounts.sort_unstable_by_key(|&amount| Reverse(amount));
        amounts.iter().take(count).sum()
    }
}
