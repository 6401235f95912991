//! Dividing replicas among members.

use std::cmp::Reverse;

use crate::api::fnv32;

/// One chosen member.
#[derive(Clone, Debug, Default)]
pub struct Bidder<'a> {
    pub name: &'a str,
    pub weight: u64,
    pub min: u64,
    pub max: Option<u64>,
    /// How many of its pods it can schedule, if it has failed to schedule more.
    pub room: Option<u64>,
    pub current: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Rules<'a> {
    /// Breaks ties, so that single replicas do not all go to one member.
    pub key: &'a str,
    /// Fills the members in the order given, whatever their weights.
    pub binpack: bool,
    pub avoid_disruption: bool,
    pub keep_unschedulable: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Share {
    pub planned: u64,
    /// Replicas that are expected to stay unschedulable there.
    pub overflow: u64,
}

impl Bidder<'_> {
    fn limited(&self, count: u64) -> u64 {
        self.max.map_or(count, |most| count.min(most))
    }

    fn fitted(&self, count: u64) -> u64 {
        self.room.map_or(count, |room| count.min(room))
    }

    /// Offers it more, and returns how many it took.
    fn offer(&self, share: &mut Share, more: u64) -> u64 {
        let allowed = self.limited(share.planned + more);
        let taken = self.fitted(allowed) - share.planned;
        share.planned += taken;
        share.overflow = share.overflow.max(allowed - share.planned);
        taken
    }
}

/// A share for each bidder, in their order. Replicas that no member can take are left out.
pub fn plan(total: u64, bidders: &[Bidder], rules: Rules) -> Vec<Share> {
    let (mut shares, floors) = ideal(total, bidders, rules);
    if rules.avoid_disruption {
        approach(&mut shares, &floors, bidders, rules.key);
    }
    // Without `avoid_disruption`, the next plan would send the replicas back as soon as they had been moved.
    if rules.avoid_disruption && !rules.keep_unschedulable {
        let left = total - shares.iter().map(|share| share.planned).sum::<u64>();
        for share in &mut shares {
            share.overflow = share.overflow.min(left);
        }
    }
    for (share, bidder) in shares.iter_mut().zip(bidders) {
        share.overflow = bidder.limited(share.planned + share.overflow) - share.planned;
    }
    shares
}

/// The plan for a fresh start, and the minimum that it grants to each.
fn ideal(total: u64, bidders: &[Bidder], rules: Rules) -> (Vec<Share>, Vec<u64>) {
    let mut open: Vec<_> = (0..bidders.len()).collect();
    if !rules.binpack {
        open.sort_by_cached_key(|&at| {
            (
                Reverse(bidders[at].weight),
                fnv32(&[bidders[at].name, rules.key]),
            )
        });
    }
    let (mut shares, mut left) = (vec![Share::default(); bidders.len()], total);
    for &at in &open {
        left -= bidders[at].offer(&mut shares[at], bidders[at].min.min(left));
    }
    let floors = shares.iter().map(|share| share.planned).collect();
    if rules.binpack {
        for &at in &open {
            left -= bidders[at].offer(&mut shares[at], left);
        }
        return (shares, floors);
    }
    open.retain(|&at| bidders[at].weight > 0);
    // Each round gives out all that is left, or closes a member.
    while left > 0 && !open.is_empty() {
        let weights: u128 = open.iter().map(|&at| u128::from(bidders[at].weight)).sum();
        let round = u128::from(left);
        open.retain(|&at| {
            let due = (round * u128::from(bidders[at].weight))
                .div_ceil(weights)
                .min(left.into()) as u64;
            let taken = bidders[at].offer(&mut shares[at], due);
            left -= taken;
            taken == due
        });
    }
    (shares, floors)
}

/// Starts from what runs, within its limits, and goes towards the ideal only as far as the total requires.
fn approach(shares: &mut [Share], floors: &[u64], bidders: &[Bidder], key: &str) {
    let start = |(bidder, floor): (&Bidder, &u64)| {
        bidder.fitted(bidder.limited(bidder.current)).max(*floor)
    };
    let starts: Vec<_> = bidders.iter().zip(floors).map(start).collect();
    let (running, wanted) = (
        starts.iter().sum::<u64>(),
        shares.iter().map(|share| share.planned).sum::<u64>(),
    );
    let grows = wanted > running;
    let gap = |at: usize| {
        let (ideal, start) = (shares[at].planned, starts[at]);
        let gap = if grows {
            ideal.saturating_sub(start)
        } else {
            start.saturating_sub(ideal)
        };
        Bidder {
            name: bidders[at].name,
            weight: gap,
            max: Some(gap),
            ..Bidder::default()
        }
    };
    let gaps: Vec<_> = (0..bidders.len()).map(gap).collect();
    let (steps, _) = ideal(
        wanted.abs_diff(running),
        &gaps,
        Rules {
            key,
            ..Rules::default()
        },
    );
    for ((share, start), step) in shares.iter_mut().zip(starts).zip(steps) {
        share.planned = if grows {
            start + step.planned
        } else {
            start - step.planned
        };
    }
}

/// Weights from each member's allocatable and available amounts. A member gets its share of what is available,
/// but at most 1.4 times its share of what is allocatable.
pub fn dynamic_weights(amounts: &[(i64, i64)]) -> Vec<u64> {
    let shares_of = |whole: f64, parts: Vec<f64>| -> Option<Vec<f64>> {
        let sum: f64 = parts.iter().sum();
        (sum > 0.0).then(|| {
            parts
                .iter()
                .map(|part| (whole * part / sum).round())
                .collect()
        })
    };
    let (allocatable, available) = amounts
        .iter()
        .map(|(all, free)| (*all.max(&0) as f64, *free.max(&0) as f64))
        .unzip();
    let even = vec![(1000.0 / amounts.len() as f64).ceil(); amounts.len()];
    let caps = shares_of(1400.0, allocatable).unwrap_or(even);
    let capped = shares_of(1000.0, available).map(|raw| {
        raw.iter()
            .zip(caps)
            .map(|(raw, cap)| raw.min(cap))
            .collect()
    });
    let Some(scaled) = capped.and_then(|capped| shares_of(1000.0, capped)) else {
        return vec![1; amounts.len()];
    };
    let mut weights: Vec<_> = scaled.into_iter().map(|weight| weight as u64).collect();
    let remainder = 1000 - weights.iter().sum::<u64>() as i64;
    // Among hundreds of members, the remainder of rounding would outweigh any of them.
    if let Some(heaviest) = weights
        .iter_mut()
        .max()
        .filter(|it| remainder.unsigned_abs() * 10 <= **it)
    {
        *heaviest = heaviest.saturating_add_signed(remainder);
    }
    weights
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 6] = ["A", "B", "C", "D", "E", "F"];
    const FRESH: Rules = Rules {
        key: "",
        binpack: false,
        avoid_disruption: false,
        keep_unschedulable: false,
    };
    const GENTLE: Rules = Rules {
        avoid_disruption: true,
        ..FRESH
    };

    fn weighing(weights: &[u64]) -> Vec<Bidder<'static>> {
        weights
            .iter()
            .zip(NAMES)
            .map(|(&weight, name)| Bidder {
                name,
                weight,
                ..Bidder::default()
            })
            .collect()
    }

    fn running(mut bidders: Vec<Bidder<'static>>, counts: &[u64]) -> Vec<Bidder<'static>> {
        bidders
            .iter_mut()
            .zip(counts)
            .for_each(|(bidder, count)| bidder.current = *count);
        bidders
    }

    fn counts(total: u64, bidders: &[Bidder], rules: Rules) -> Vec<u64> {
        plan(total, bidders, rules)
            .iter()
            .map(|share| share.planned + share.overflow)
            .collect()
    }

    #[test]
    fn weights_divide_what_the_minimums_leave_up_to_the_maximums() {
        assert_eq!(counts(50, &weighing(&[1, 1, 1]), FRESH), [16, 17, 17]);
        assert_eq!(counts(5, &weighing(&[1, 1, 1, 1]), FRESH), [0, 1, 2, 2]);
        let mut bidders = weighing(&[1, 1]);
        bidders[0].min = 10;
        assert_eq!(counts(50, &bidders, FRESH), [30, 20]);
        let mut bidders = weighing(&[10000, 1, 1, 1]);
        (bidders[0].max, bidders[2].max, bidders[3].max) = (Some(10), Some(21), Some(10));
        assert_eq!(counts(71, &bidders, FRESH), [10, 30, 21, 10]);
        let mut bidders = weighing(&[1, 1, 1]);
        for bidder in &mut bidders {
            bidder.max = Some(2);
        }
        assert_eq!(counts(50, &bidders, FRESH), [2, 2, 2]);
        let mut bidders = weighing(&[1, 1]);
        (bidders[0].name, bidders[1].name) = ("eu", "us");
        assert_eq!(
            counts(
                3,
                &bidders,
                Rules {
                    key: "default/web",
                    ..FRESH
                }
            ),
            [1, 2]
        );
    }

    #[test]
    fn running_replicas_move_only_if_disruption_is_allowed() {
        let both = |total, bidders: Vec<Bidder>| {
            [GENTLE, FRESH].map(|rules| counts(total, &bidders, rules))
        };
        assert_eq!(
            both(50, running(weighing(&[1, 1, 1]), &[0, 0, 30])),
            [[9, 11, 30], [16, 17, 17]]
        );
        assert_eq!(
            both(50, running(weighing(&[1, 1]), &[10, 70])),
            [[10, 40], [25, 25]]
        );
        assert_eq!(
            both(18, running(weighing(&[0, 1, 1]), &[10, 1, 7])),
            [[10, 1, 7], [0, 9, 9]]
        );
    }

    #[test]
    fn unschedulable_replicas_go_where_there_is_room() {
        let mut bidders = running(weighing(&[1, 5]), &[20, 40]);
        bidders[1].room = Some(10);
        assert_eq!(counts(60, &bidders, GENTLE), [50, 10]);
        assert_eq!(
            counts(
                60,
                &bidders,
                Rules {
                    keep_unschedulable: true,
                    ..GENTLE
                }
            ),
            [50, 50]
        );
    }

    #[test]
    fn binpack_fills_members_in_order() {
        let (mut bidders, rules) = (
            weighing(&[0, 0, 9]),
            Rules {
                binpack: true,
                ..FRESH
            },
        );
        assert_eq!(counts(10, &bidders, rules), [10, 0, 0]);
        (bidders[0].room, bidders[1].room) = (Some(5), Some(3));
        let shares: Vec<_> = plan(10, &bidders, rules)
            .iter()
            .map(|it| (it.planned, it.overflow))
            .collect();
        assert_eq!(shares, [(5, 5), (3, 2), (2, 0)]);
    }

    #[test]
    fn free_capacity_gives_the_weights() {
        assert_eq!(dynamic_weights(&[(100, 40), (100, 10)]), [778, 222]);
        assert_eq!(counts(10, &weighing(&[778, 222]), FRESH), [8, 2]);
        assert_eq!(dynamic_weights(&[(100, -5), (0, 0)]), [1, 1]);
        assert_eq!(dynamic_weights(&[(8, 8), (8, -1)]), [1000, 0]);
        assert_eq!(dynamic_weights(&[(8, 8); 700]), [1; 700]);
        assert_eq!(dynamic_weights(&[(8, 8); 3000]), [1; 3000]);
    }

    #[test]
    fn the_total_is_kept_limits_hold_and_nothing_moves_needlessly() {
        let mut random = fastrand::Rng::with_seed(20);
        for _ in 0..20_000 {
            let mut bidders = weighing(&[0; 6][..random.usize(1..=6)]);
            for bidder in &mut bidders {
                bidder.weight = [0, 1, 1, 2, 7, u64::MAX][random.usize(..6)];
                bidder.min = random.u64(..5) * random.u64(..2);
                bidder.max = random.bool().then(|| bidder.min + random.u64(..20));
                bidder.room = (random.u8(..4) == 0).then(|| random.u64(..15));
                bidder.current = random.u64(..20);
            }
            let (binpack, keep_unschedulable) = (random.bool(), random.bool());
            let rules = Rules {
                key: "a/b",
                binpack,
                avoid_disruption: random.bool(),
                keep_unschedulable,
            };
            let total = random.u64(..70);
            let shares = plan(total, &bidders, rules);
            let case = format!("{total} {bidders:?} {rules:?} {shares:?}");

            let most = |it: &Bidder| {
                it.fitted(it.limited(if it.weight > 0 || binpack {
                    total
                } else {
                    it.min
                }))
            };
            let placed: u64 = shares.iter().map(|share| share.planned).sum();
            assert_eq!(placed, total.min(bidders.iter().map(most).sum()), "{case}");
            let has_enough = total >= bidders.iter().map(|bidder| bidder.min).sum();
            for (bidder, share) in bidders.iter().zip(&shares) {
                assert!(
                    bidder
                        .max
                        .is_none_or(|most| share.planned + share.overflow <= most),
                    "{case}"
                );
                assert!(
                    bidder.room.is_none_or(|room| share.planned <= room),
                    "{case}"
                );
                assert!(
                    !has_enough || share.planned >= bidder.fitted(bidder.min),
                    "{case}"
                );
            }

            let before = counts(total, &bidders, rules);
            let settled = running(bidders, &before);
            let is_exact = shares.iter().all(|share| share.overflow == 0);
            let again = counts(total, &settled, rules);
            assert!(again == before || !is_exact, "{case} {again:?}");
            if rules.avoid_disruption && is_exact && has_enough {
                let grown = plan(total + random.u64(..9), &settled, rules);
                assert!(
                    grown
                        .iter()
                        .zip(&before)
                        .all(|(new, old)| new.planned >= *old),
                    "{case}"
                );
            }
        }
    }
}
