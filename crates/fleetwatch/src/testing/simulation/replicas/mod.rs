//! The real lease machine in several replicas, whose clocks disagree and which are paused, cut off and killed.

mod replica;
mod server;
mod world;

use self::world::{Flaw, Milestone, World};
use super::{DEFAULT_SEEDS, explore, setting};

/// A story here is about ten times as long as one of the cache.
const SEEDS_PER_STORY: u64 = 10;

#[test]
fn no_seat_has_two_holders_and_each_finds_one() {
    if let Some(seed) = setting("FLEETWATCH_SEED") {
        World::new(seed, None, true).live();
        return;
    }
    let seeds = setting("FLEETWATCH_SEEDS")
        .unwrap_or(DEFAULT_SEEDS)
        .div_ceil(SEEDS_PER_STORY);
    let reached = explore(seeds, |seed| World::new(seed, None, false).live()).unwrap_or_else(
        |(seed, why)| panic!("seed {seed} {why}\nReplay it with FLEETWATCH_SEED={seed}"),
    );
    println!("of {seeds} seeds, so many reached each milestone: {reached:?}");
    if seeds >= DEFAULT_SEEDS / SEEDS_PER_STORY {
        let missed: Vec<_> = Milestone::ALL
            .iter()
            .filter(|one| !reached.contains_key(one))
            .collect();
        assert!(missed.is_empty(), "no seed reached {missed:?}");
    }
}

#[test]
fn each_thing_that_safety_rests_on_is_missed_when_it_is_taken_away() {
    for flaw in [
        Flaw::DeleteWithoutPreconditions,
        Flaw::WritesIgnoreTheClock,
        Flaw::ClocksDriftApart,
    ] {
        let explored = explore(DEFAULT_SEEDS, |seed| {
            World::new(seed, Some(flaw), false).live()
        });
        let (seed, why) = explored.expect_err("no seed noticed the flaw");
        println!("{flaw:?}: seed {seed} {why}");
        assert!(why.contains("two holders"), "{flaw:?}: seed {seed} {why}");
    }
}
