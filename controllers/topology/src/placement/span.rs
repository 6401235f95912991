//! The fewest and closest zones that together hold a request.
//!
//! The problem is NP-hard and a node may have 64 zones. So sets are tried one by one only while there are
//! few of them, which is always the case up to 13 zones. Past that, a greedy choice stands in.

use std::cmp::Reverse;

use fleetwatch::Quantity;

use crate::model::{Request, Row, ZoneSet, Zones};

/// Of one size. 64 zones have 2,016 pairs.
const MOST_SETS: u64 = 2048;
/// For all the nodes and containers of one call, counted once for each requested resource.
const MOST_SETS_PER_CALL: u64 = 4_000_000;

pub struct Span {
    pub zones: ZoneSet,
    /// No set of as many zones is closer together, whether or not it holds the request.
    pub is_closest: bool,
}

pub struct SpanFinder {
    needs: Vec<(Row, Quantity)>,
    sets_left: u64,
}

impl SpanFinder {
    pub fn new() -> Self {
        Self {
            needs: Vec::new(),
            sets_left: MOST_SETS_PER_CALL,
        }
    }

    /// Finds the span of a request, and drains the request from it in the order of ids.
    pub fn place(&mut self, request: &Request, zones: &mut Zones) -> Option<Span> {
        self.needs.clear();
        for amount in request.amounts() {
            if let Some(row) = zones.find(&amount.resource) {
                self.needs.push((row, amount.quantity));
            }
        }
        let span = self.find(zones)?;
        for &(row, mut wanted) in &self.needs {
            span.zones
                .iter()
                .for_each(|zone| wanted -= zones.take(row, zone, wanted));
        }
        Some(span)
    }

    fn find(&mut self, zones: &Zones) -> Option<Span> {
        let candidates = self
            .needs
            .iter()
            .fold(zones.all(), |set, (row, _)| set.and(row.listed_by));
        if !self.holds(zones, candidates) {
            return None;
        }
        for size in self.fewest_conceivable(zones, candidates)..=candidates.size() {
            let sets = count_sets(candidates, size).map(|sets| sets * self.needs.len() as u64);
            let Some(sets_left) = sets.and_then(|sets| self.sets_left.checked_sub(sets)) else {
                return self.find_greedily(zones, candidates);
            };
            self.sets_left = sets_left;
            let least = least_distance(zones, size);
            // Unless `least` is only an estimate, nothing can beat a set that reaches it.
            let unbeatable = count_sets(zones.all(), size).map(|_| least);
            let mut search = Search {
                zones,
                accepts: |set| self.holds(zones, set),
                unbeatable,
                best: None,
            };
            search.extend(ZoneSet::EMPTY, 0, candidates, size);
            if let Some((distance, set)) = search.best {
                return Some(Span {
                    zones: set,
                    is_closest: distance <= least,
                });
            }
        }
        None
    }

    fn holds(&self, zones: &Zones, set: ZoneSet) -> bool {
        self.needs
            .iter()
            .all(|&(row, wanted)| total(zones, row, set) >= wanted)
    }

    /// How many zones it would take if each were as rich as the richest.
    fn fewest_conceivable(&self, zones: &Zones, candidates: ZoneSet) -> usize {
        let fewest = |&(row, wanted): &(Row, Quantity)| {
            let richest = candidates
                .iter()
                .map(|zone| zones.available(row, zone))
                .max()
                .unwrap_or_default();
            wanted
                .nanos()
                .unsigned_abs()
                .div_ceil(richest.nanos().unsigned_abs().max(1)) as usize
        };
        self.needs.iter().map(fewest).fold(1, usize::max)
    }

    /// Takes the zones that have most of the scarcest resource, until they are enough.
    fn find_greedily(&self, zones: &Zones, candidates: ZoneSet) -> Option<Span> {
        let scarcity = |&(row, wanted): &(Row, Quantity)| {
            wanted.nanos() as f64 / total(zones, row, candidates).nanos().max(1) as f64
        };
        let (scarcest, _) = *self
            .needs
            .iter()
            .max_by(|a, b| scarcity(a).total_cmp(&scarcity(b)))?;
        let mut order = [0; 64];
        let order = &mut order[..candidates.size()];
        order
            .iter_mut()
            .zip(candidates.iter())
            .for_each(|(slot, zone)| *slot = zone);
        order.sort_unstable_by_key(|&zone| (Reverse(zones.available(scarcest, zone)), zone));
        let enough = |&(row, mut wanted): &(Row, Quantity)| {
            order.iter().position(|&zone| {
                wanted -= zones.available(row, zone);
                wanted <= Quantity::ZERO
            })
        };
        let last = self.needs.iter().filter_map(enough).max()?;
        let set: ZoneSet = order[..=last].iter().copied().collect();
        Some(Span {
            zones: set,
            is_closest: distance(zones, set) <= least_distance(zones, set.size()),
        })
    }
}

fn total(zones: &Zones, row: Row, set: ZoneSet) -> Quantity {
    set.iter().map(|zone| zones.available(row, zone)).sum()
}

/// The sum of the costs of all ordered pairs. Only sets of one size are compared, so it serves as their mean.
fn distance(zones: &Zones, set: ZoneSet) -> i128 {
    set.iter()
        .flat_map(|from| set.iter().map(move |to| zones.cost(from, to)))
        .sum()
}

/// Where there are too many sets, the zones of lowest id are taken to be the closest.
fn least_distance(zones: &Zones, size: usize) -> i128 {
    zones.least_distance(size, || {
        let mut search = Search {
            zones,
            accepts: |_| true,
            unbeatable: None,
            best: None,
        };
        if count_sets(zones.all(), size).is_some() {
            search.extend(ZoneSet::EMPTY, 0, zones.all(), size);
        }
        search
            .best
            .map_or_else(|| distance(zones, (0..size).collect()), |(least, _)| least)
    })
}

/// The number of subsets of this size, unless there are too many to try.
fn count_sets(of: ZoneSet, size: usize) -> Option<u64> {
    let (n, k) = (of.size() as u64, size.min(of.size() - size) as u64);
    (0..k).try_fold(1, |sets, i| {
        Some(sets * (n - i) / (i + 1)).filter(|&sets| sets <= MOST_SETS)
    })
}

/// Walks the sets of one size, lowest ids first, and keeps the first closest one that it accepts.
struct Search<'a, F> {
    zones: &'a Zones,
    accepts: F,
    unbeatable: Option<i128>,
    best: Option<(i128, ZoneSet)>,
}

impl<F: Fn(ZoneSet) -> bool> Search<'_, F> {
    fn extend(&mut self, chosen: ZoneSet, distance: i128, mut rest: ZoneSet, missing: usize) {
        if missing == 0 {
            if self.best.is_none_or(|(best, _)| distance < best) && (self.accepts)(chosen) {
                self.best = Some((distance, chosen));
            }
            return;
        }
        while rest.size() >= missing
            && self
                .best
                .is_none_or(|(best, _)| Some(best) != self.unbeatable)
            && let Some(zone) = rest.pop_lowest()
        {
            let both_ways = |other| self.zones.cost(zone, other) + self.zones.cost(other, zone);
            let added = self.zones.cost(zone, zone) + chosen.iter().map(both_ways).sum::<i128>();
            self.extend(chosen.with(zone), distance + added, rest, missing - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::*;

    #[test]
    fn the_search_agrees_with_trying_every_set() {
        let mut rng = fastrand::Rng::with_seed(7);
        let mut placed = 0;
        for _ in 0..300 {
            let count = rng.usize(1..=8);
            let free: Vec<[u32; 2]> = (0..count).map(|_| [rng.u32(0..8), rng.u32(0..8)]).collect();
            let costs: Vec<Option<i64>> = (0..count * count)
                .map(|_| (rng.u8(..10) > 0).then(|| rng.i64(10..13)))
                .collect();
            let wanted = [rng.u32(1..20), rng.u32(1..20)];

            let members = |set: u32| {
                (0..count)
                    .filter(|zone| set >> zone & 1 == 1)
                    .collect::<Vec<_>>()
            };
            let sum = |set: &[usize]| -> i64 {
                set.iter()
                    .flat_map(|a| {
                        set.iter()
                            .map(|b| costs[*a * count + *b].unwrap_or(255))
                            .collect::<Vec<_>>()
                    })
                    .sum()
            };
            let sets: Vec<Vec<usize>> = (1..1 << count).map(members).collect();
            let holds = |set: &[usize]| {
                (0..2).all(|r| set.iter().map(|&z| free[z][r]).sum::<u32>() >= wanted[r])
            };
            let best = sets
                .iter()
                .filter(|set| holds(set))
                .min_by_key(|set| (set.len(), sum(set), *set));
            let expected = best.map(|best| {
                (
                    best.clone(),
                    sets.iter()
                        .all(|set| set.len() != best.len() || sum(set) >= sum(best)),
                )
            });

            let text = |[cpu, memory]: [u32; 2]| format!("cpu={cpu} memory={memory}");
            let texts: Vec<String> = free.iter().copied().map(text).collect();
            let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
            let mut node = nrt_with("none", "pod", &texts, |from, to| costs[from * count + to]);
            let found =
                SpanFinder::new().place(&demand(&[&text(wanted)]).effective, &mut node.zones);
            assert_eq!(
                found.map(|span| (span.zones.iter().collect(), span.is_closest)),
                expected
            );
            placed += usize::from(expected.is_some());
        }
        assert!(placed > 100, "{placed}");
    }

    #[test]
    fn the_greedy_choice_takes_the_richest_zones() {
        let texts: Vec<String> = (1..=64)
            .map(|cpu| format!("cpu={cpu} memory=1Gi"))
            .collect();
        let mut node = nrt("pod", &texts.iter().map(String::as_str).collect::<Vec<_>>());
        let span =
            SpanFinder::new().place(&demand(&["cpu=300 memory=1Gi"]).effective, &mut node.zones);
        assert_eq!(span.unwrap().zones, (59..64).collect());
    }

    #[test]
    fn a_call_that_has_used_up_its_sets_still_places() {
        let mut finder = SpanFinder {
            sets_left: 0,
            ..SpanFinder::new()
        };
        let span = finder.place(
            &demand(&["cpu=6"]).effective,
            &mut nrt("pod", &["cpu=1", "cpu=4", "cpu=4"]).zones,
        );
        assert_eq!(span.unwrap().zones, (1..3).collect());
    }
}
