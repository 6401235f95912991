//! Whether a preemption is sure to make room. An NRT does not say which pod is in which zone.

use std::cmp::Reverse;

use fleetwatch::Quantity;

use super::hints::{Need, needs_of};
use crate::model::{Demand, Role, Scope, Zones};

/// For each of the two searches on one node.
const MOST_STEPS: u32 = 2048;

/// What a pod or a container holds in one zone.
type Holding = Vec<Need>;

/// Whether `fits` accepts the zones once `leaving` are gone, wherever the pods can have been, given that
/// `reported` counts `leaving` and `staying`.
pub fn fits_wherever_they_were(
    reported: &Zones,
    scope: Scope,
    leaving: &[&Demand],
    staying: &[&Demand],
    fits: &mut dyn FnMut(&Zones) -> bool,
) -> bool {
    let (leaving, staying) = (
        holdings(leaving, scope, reported),
        holdings(staying, scope, reported),
    );
    // The pods that stay narrow down the zones, unless the report does not account for them all.
    for staying in [&staying[..], &[]] {
        let mut search = Search {
            zones: reported.clone(),
            staying,
            fits,
            found_any: false,
            steps_left: MOST_STEPS,
            packing_steps_left: MOST_STEPS,
        };
        let fits_always = search.fits_always(&leaving, 0);
        if search.steps_left == 0 {
            break;
        }
        if !fits_always || search.found_any {
            return fits_always;
        }
    }
    fits(&least_after(reported, &leaving))
}

/// Largest first, and equal ones together, which lets a search end early.
fn holdings(pods: &[&Demand], scope: Scope, zones: &Zones) -> Vec<Holding> {
    let mut holdings: Vec<Holding> = Vec::new();
    for pod in pods {
        match scope {
            Scope::Pod => holdings.push(needs_of(&pod.lasting, zones).collect()),
            Scope::Container => {
                let lasting = pod
                    .containers
                    .iter()
                    .filter(|container| container.role != Role::Init);
                holdings
                    .extend(lasting.map(|container| needs_of(&container.aligned, zones).collect()));
            }
        }
    }
    holdings.retain(|holding| !holding.is_empty());
    holdings.sort_by_cached_key(|holding| {
        Reverse(holding.iter().map(|need| need.wanted).collect::<Vec<_>>())
    });
    holdings
}

/// Each zone gets back what the other zones cannot have held. This also holds for pods that span zones.
fn least_after(reported: &Zones, leaving: &[Holding]) -> Zones {
    let mut zones = reported.clone();
    for (_, row) in reported.rows() {
        let freed: Quantity = leaving
            .iter()
            .flatten()
            .filter(|need| need.row == row)
            .map(|need| need.wanted)
            .sum();
        let in_use: Quantity = reported
            .all()
            .iter()
            .map(|zone| reported.in_use(row, zone))
            .sum();
        for zone in reported.all().iter() {
            let elsewhere = in_use - reported.in_use(row, zone);
            zones.release(row, zone, (freed - elsewhere).max(Quantity::ZERO));
        }
    }
    zones
}

struct Search<'a> {
    /// With the holdings that have been given a zone so far released.
    zones: Zones,
    staying: &'a [Holding],
    fits: &'a mut dyn FnMut(&Zones) -> bool,
    /// Some placement agrees with the report.
    found_any: bool,
    steps_left: u32,
    packing_steps_left: u32,
}

impl Search<'_> {
    fn fits_always(&mut self, leaving: &[Holding], from: usize) -> bool {
        if self.steps_left == 0 {
            return false;
        }
        self.steps_left -= 1;
        if !leaving.is_empty() {
            return !self.any_zone(leaving, from, |search, rest, from| {
                !search.fits_always(rest, from)
            });
        }
        if !(self.fits)(&self.zones) {
            return !self.can_place(self.staying, 0);
        }
        self.found_any = self.found_any || self.can_place(self.staying, 0);
        true
    }

    /// A placement that takes too long to rule out counts as possible.
    fn can_place(&mut self, staying: &[Holding], from: usize) -> bool {
        if staying.is_empty() || self.packing_steps_left == 0 {
            return true;
        }
        self.packing_steps_left -= 1;
        self.any_zone(staying, from, Self::can_place)
    }

    /// Releases the first holding in each zone that can have it, until `then` is true for the others.
    fn any_zone(
        &mut self,
        holdings: &[Holding],
        from: usize,
        then: fn(&mut Self, &[Holding], usize) -> bool,
    ) -> bool {
        let Some((holding, rest)) = holdings.split_first() else {
            return false;
        };
        for zone in from..self.zones.all().size() {
            if holding
                .iter()
                .any(|need| self.zones.in_use(need.row, zone) < need.wanted)
            {
                continue;
            }
            for need in holding.iter() {
                self.zones.release(need.row, zone, need.wanted);
            }
            // Swapping two equal holdings changes nothing.
            let found = then(
                self,
                rest,
                if rest.first() == Some(holding) {
                    zone
                } else {
                    0
                },
            );
            for need in holding {
                self.zones.take(need.row, zone, need.wanted);
            }
            if found {
                return true;
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::*;

    /// Whether `wanted` CPUs are sure to be free in one zone. The zones have 8, of which `free` are free.
    fn is_sure(free: &[u32], leaving: &[u32], staying: &[u32], wanted: u32) -> bool {
        let zones: Vec<String> = free.iter().map(|free| format!("cpu={free}/8")).collect();
        let zones = nrt("pod", &zones.iter().map(String::as_str).collect::<Vec<_>>()).zones;
        let pods = |cpus: &[u32]| -> Vec<_> {
            cpus.iter()
                .map(|cpu| demand(&[&format!("cpu={cpu} memory=1")]))
                .collect()
        };
        let (leaving, staying, cpu) = (pods(leaving), pods(staying), zones.find("cpu").unwrap());
        let [leaving, staying] =
            [&leaving, &staying].map(|pods| pods.iter().map(|pod| &**pod).collect::<Vec<_>>());
        fits_wherever_they_were(&zones, Scope::Pod, &leaving, &staying, &mut |zones| {
            zones
                .all()
                .iter()
                .any(|zone| zones.available(cpu, zone).units() >= wanted.into())
        })
    }

    #[test]
    fn the_pods_that_stay_narrow_down_where_a_victim_is() {
        assert!(is_sure(&[2, 0], &[6], &[8], 8));
        assert!(!is_sure(&[2, 0], &[6], &[6, 2], 8));
    }

    #[test]
    fn a_report_that_leaves_out_pods_and_a_victim_that_spans_zones_still_give_an_answer() {
        assert!(is_sure(&[0, 0], &[4], &[8, 8], 4));
        assert!(is_sure(&[0, 4], &[12], &[], 8));
        assert!(!is_sure(&[0, 0], &[12], &[4], 8));
    }

    #[test]
    fn many_pods_on_many_zones_end_the_search_on_the_safe_side() {
        assert!(!is_sure(&[0; 64], &[1; 400], &[1; 112], 8));
        assert!(is_sure(&[0; 64], &[1; 512], &[], 8));
    }

    #[test]
    fn the_search_agrees_with_trying_every_placement() {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut sure = 0;
        for _ in 0..500 {
            let (mut free, mut pods) = (vec![8; rng.usize(2..=3)], Vec::new());
            for _ in 0..7 {
                let (zone, cpus) = (rng.usize(..free.len()), rng.u32(1..=6));
                if free[zone] >= cpus {
                    free[zone] -= cpus;
                    pods.push(cpus);
                }
            }
            let (victims, wanted) = (rng.usize(1..=pods.len().min(3)), rng.u32(4..=8));
            let expected = (0..free.len().pow(pods.len() as u32)).all(|mut placement| {
                let (mut total, mut after) = (free.clone(), free.clone());
                for (number, cpus) in pods.iter().enumerate() {
                    total[placement % free.len()] += cpus;
                    after[placement % free.len()] += if number < victims { *cpus } else { 0 };
                    placement /= free.len();
                }
                total.iter().any(|&cpus| cpus != 8) || after.iter().any(|&cpus| cpus >= wanted)
            });
            let found = is_sure(&free, &pods[..victims], &pods[victims..], wanted);
            assert_eq!(
                found, expected,
                "{victims} of {pods:?} with {free:?} free, for {wanted}"
            );
            sure += usize::from(found);
        }
        assert!((100..450).contains(&sure), "{sure}");
    }
}
