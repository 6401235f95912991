//! How well a pod fits a node, from 0 to 100.

use fleetwatch::Quantity;

use super::{Room, span::SpanFinder};
use crate::{
    ResourceWeight, Strategy,
    model::{Demand, Qos, Request, Row, Scope, Settings, Zones},
};

/// Scores one pod on any number of nodes.
pub struct Scorer<'a> {
    demand: &'a Demand,
    strategy: Strategy,
    weights: &'a [ResourceWeight],
    terms: Vec<Term>,
    spans: SpanFinder,
    scratch: Zones,
}

/// One requested resource that the zones of the node in hand list.
struct Term {
    row: Row,
    requested: Quantity,
    weight: u128,
}

impl<'a> Scorer<'a> {
    pub fn new(demand: &'a Demand, strategy: Strategy, weights: &'a [ResourceWeight]) -> Self {
        let (terms, spans, scratch) = (Vec::new(), SpanFinder::new(), Zones::default());
        Self {
            demand,
            strategy,
            weights,
            terms,
            spans,
            scratch,
        }
    }

    pub fn score(&mut self, room: Room<'_>) -> u8 {
        let demand = self.demand;
        let (settings, zones) = match room {
            _ if demand.qos != Qos::Guaranteed => return 100,
            Room::Unreported | Room::Malformed | Room::Stale(..) => return 0,
            Room::Known {
                settings, least, ..
            } => (settings, least),
        };
        match settings.scope {
            Scope::Pod => self.score_requests([&demand.effective].into_iter(), settings, zones),
            Scope::Container => self.score_requests(
                demand.containers.iter().map(|container| &container.request),
                settings,
                zones,
            ),
        }
    }

    fn score_requests(
        &mut self,
        requests: impl Iterator<Item = &'a Request>,
        settings: Settings,
        zones: &Zones,
    ) -> u8 {
        let zone_score: fn(&[Term], &Zones, usize) -> u8 = match self.strategy {
            Strategy::LeastNumaNodes => return self.score_spans(requests, settings, zones),
            _ if !settings.insists_on_one_zone() => return 0,
            Strategy::LeastAllocated => {
                |terms, zones, zone| weighted_share(terms, zones, zone, |r, a| a - r)
            }
            Strategy::MostAllocated => {
                |terms, zones, zone| weighted_share(terms, zones, zone, |r, _| r)
            }
            Strategy::BalancedAllocation => balance,
        };
        let (mut sum, mut count) = (0, 0);
        for request in requests {
            self.look_up(request, zones);
            let scores = zones
                .all()
                .iter()
                .map(|zone| zone_score(&self.terms, zones, zone));
            // The kubelet chooses the zone, so the worst one that holds the request is assumed.
            sum += usize::from(scores.filter(|&score| score > 0).min().unwrap_or(0));
            count += 1;
        }
        (sum / count.max(1)) as u8
    }

    fn look_up(&mut self, request: &Request, zones: &Zones) {
        self.terms.clear();
        self.terms
            .extend(request.amounts().iter().filter_map(|amount| {
                let configured = self
                    .weights
                    .iter()
                    .rfind(|weight| *weight.resource == *amount.resource);
                Some(Term {
                    row: zones.find(&amount.resource)?,
                    requested: amount.quantity,
                    weight: configured.map_or(1, |configured| configured.weight.into()),
                })
            }));
    }

    fn score_spans(
        &mut self,
        requests: impl Iterator<Item = &'a Request>,
        settings: Settings,
        zones: &Zones,
    ) -> u8 {
        self.scratch.clone_from(zones);
        let (mut widest, mut all_closest) = (0, true);
        for request in requests {
            if request
                .amounts()
                .iter()
                .all(|amount| zones.find(&amount.resource).is_none())
            {
                continue;
            }
            let Some(span) = self.spans.place(request, &mut self.scratch) else {
                return 0;
            };
            widest = widest.max(span.zones.size());
            all_closest &= span.is_closest;
        }
        let step = usize::from(100 / settings.most_zones);
        let bonus = if all_closest { step / 2 } else { 0 };
        (100 + bonus).saturating_sub(widest * step).min(100) as u8
    }
}

/// Rounded up. Unlike [`Quantity::units`], it does not stop at the range of `i64`.
fn whole_units(quantity: Quantity) -> u128 {
    quantity.nanos().unsigned_abs().div_ceil(1_000_000_000)
}

/// The weighted mean percentage that `part(requested, available)` is of what is available.
fn weighted_share(terms: &[Term], zones: &Zones, zone: usize, part: fn(u128, u128) -> u128) -> u8 {
    let (mut sum, mut weights) = (0, 0);
    for term in terms {
        let available = zones.available(term.row, zone);
        if !available.is_zero() && term.requested <= available {
            let available = whole_units(available);
            sum += term.weight * (part(whole_units(term.requested), available) * 100 / available);
        }
        weights += term.weight;
    }
    (sum / weights.max(1)) as u8
}

fn balance(terms: &[Term], zones: &Zones, zone: usize) -> u8 {
    let fractions = terms
        .iter()
        .map(|term| match whole_units(zones.available(term.row, zone)) {
            0 => 1.0,
            available => whole_units(term.requested) as f64 / available as f64,
        });
    if fractions.clone().any(|fraction| fraction > 1.0) {
        return 0;
    }
    if terms.len() < 2 {
        return 100;
    }
    let count = terms.len() as f64;
    let mean = fractions.clone().sum::<f64>() / count;
    let variance = fractions
        .map(|fraction| (fraction - mean).powi(2))
        .sum::<f64>()
        / (count - 1.0);
    ((1.0 - variance) * 100.0) as u8
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        Strategy::*,
        model::{Nrt, fixtures::*},
    };

    const UNEVEN: &[&str] = &["cpu=8 memory=16Gi", "cpu=16 memory=16Gi"];

    fn scores<'a>(pod: &Demand, room: impl Into<Room<'a>>) -> [u8; 4] {
        let room = room.into();
        [
            LeastAllocated,
            MostAllocated,
            BalancedAllocation,
            LeastNumaNodes,
        ]
        .map(|strategy| Scorer::new(pod, strategy, &[]).score(room))
    }

    fn span_score(containers: &[&str], node: &Nrt) -> u8 {
        Scorer::new(&demand(containers), LeastNumaNodes, &[]).score(node.into())
    }

    #[test]
    fn a_request_scores_its_worst_zone_among_those_above_zero() {
        let node = nrt("pod", UNEVEN);
        assert_eq!(
            scores(&demand(&["cpu=4 memory=2Gi"]), &node),
            [68, 18, 92, 94]
        );
        assert_eq!(
            scores(&demand(&["cpu=3500m memory=2Gi"]), &node),
            [68, 18, 92, 94]
        );
        assert_eq!(
            scores(&demand(&["cpu=12 memory=2Gi"]), &node),
            [43, 6, 80, 94]
        );
        assert_eq!(
            scores(&demand(&["cpu=20 memory=2Gi"]), &node),
            [43, 6, 0, 82]
        );
        assert_eq!(scores(&demand(&["cpu=25 memory=33Gi"]), &node), [0; 4]);
    }

    #[test]
    fn qos_missing_data_and_policy_come_before_the_strategy() {
        let pod = demand(&["cpu=4 memory=2Gi"]);
        assert_eq!(scores(&demand(&["cpu=4"]), Room::Malformed), [100; 4]);
        assert_eq!(scores(&pod, Room::Malformed), [0; 4]);
        assert_eq!(scores(&pod, Room::Unreported), [0; 4]);
        assert_eq!(
            scores(&pod, &nrt_with("restricted", "pod", UNEVEN, |_, _| None)),
            [0, 0, 0, 94]
        );
    }

    #[test]
    fn a_resource_that_no_zone_lists_has_no_part_in_a_score() {
        assert_eq!(
            scores(&demand(&["cpu=4 memory=2Gi"]), &nrt("pod", &["cpu=8"])),
            [50, 50, 100, 94]
        );
    }

    #[test]
    fn weights_below_one_count_as_one() {
        let (pod, node) = (demand(&["cpu=4 memory=2Gi"]), nrt("pod", UNEVEN));
        let score = |weights: [&str; 2]| {
            Scorer::new(
                &pod,
                LeastAllocated,
                &weights.map(|weight| weight.parse().unwrap()),
            )
            .score((&node).into())
        };
        assert_eq!(score(["cpu=3", "memory=0"]), 59);
        assert_eq!(score(["cpu=-3", "memory=1"]), 68);
        assert_eq!(
            score(["cpu=9223372036854775807", "memory=9223372036854775807"]),
            68
        );
    }

    #[test]
    fn container_scope_takes_the_mean_of_init_and_app_containers() {
        let pod = demand_with(json!({
            "initContainers": [container("cpu=4 memory=2Gi")],
            "containers": [container("cpu=8 memory=8Gi")],
        }));
        assert_eq!(scores(&pod, &nrt("container", UNEVEN)), [46, 34, 89, 94]);
    }

    #[test]
    fn huge_quantities_score_exactly() {
        let node = nrt("pod", &["cpu=1e29 memory=8e28"]);
        assert_eq!(
            scores(&demand(&["cpu=25e27 memory=2e28"]), &node),
            [75, 25, 100, 94]
        );
    }

    #[test]
    fn the_bonus_goes_only_to_the_closest_zones_of_the_node() {
        let cost = |from: usize, to: usize| Some(10 + 10 * from.abs_diff(to) as i64);
        let node = |zones| nrt_with("none", "pod", zones, cost);
        let (full, free) = ("cpu=0 memory=1Gi", "cpu=4 memory=1Gi");
        let (adjacent, apart) = ([full, free, free], [free, full, free]);
        assert_eq!(span_score(&["cpu=8 memory=1Gi"], &node(&adjacent)), 82);
        assert_eq!(span_score(&["cpu=8 memory=1Gi"], &node(&apart)), 76);
    }

    #[test]
    fn containers_drain_their_zones_and_the_widest_counts() {
        let node = nrt("container", &["cpu=4 memory=8Gi"; 3]);
        let three = "cpu=3 memory=1Gi";
        assert_eq!(span_score(&[three; 3], &node), 94);
        assert_eq!(span_score(&[three; 4], &node), 70);
        assert_eq!(span_score(&[three; 5], &node), 0);
    }

    #[test]
    fn a_span_needs_zones_that_each_list_all_that_is_listed() {
        assert_eq!(
            span_score(&["cpu=1 memory=1Gi"], &nrt("pod", &["a/nic=1"])),
            100
        );
        assert_eq!(
            span_score(&["cpu=1 memory=1Gi"], &nrt("pod", &["cpu=8", "memory=8Gi"])),
            0
        );
    }

    #[test]
    fn sixty_four_zones_are_scored_without_trying_every_set() {
        let cost = |from, to| Some(if from == to { i64::MIN } else { i64::MAX });
        let mut node = nrt_with("none", "pod", &["cpu=2 memory=1Gi"; 64], cost);
        assert_eq!(span_score(&["cpu=64 memory=1Gi"], &node), 0);
        node.settings.most_zones = 64;
        assert_eq!(span_score(&["cpu=64 memory=1Gi"], &node), 68);
        assert_eq!(span_score(&["cpu=128 memory=64Gi"], &node), 36);
        assert_eq!(span_score(&["cpu=129 memory=1Gi"], &node), 0);
    }
}
