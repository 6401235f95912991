//! The real lease machine in several replicas, whose clocks disagree and which are paused, cut off and killed.
//!
//! `FLEETWATCH_SEEDS=100000` sets the number of seeds. `FLEETWATCH_SEED=7` replays one, step by step.

/// Prints a step of a replay.
macro_rules! trace {
    ($stage:expr, $($message:tt)*) => {
        if $stage.verbose {
            println!($($message)*);
        }
    };
}

mod replica;
mod server;
mod world;

use std::{
    collections::BTreeMap,
    panic::{RefUnwindSafe, catch_unwind},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;

use self::world::{Flaw, Milestone, World};
use crate::types::error::describe_panic;

const DEFAULT_SEEDS: u64 = 200;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")),
    )
}

/// Runs seeds on all cores. Returns how many reached each milestone, or the lowest that fails and why.
fn explore<M: Ord + Send, History: IntoIterator<Item = M>>(
    seeds: u64,
    live: impl Fn(u64) -> History + Sync + RefUnwindSafe,
) -> Result<BTreeMap<M, u64>, (u64, String)> {
    let (next, reached, failures) = (
        AtomicU64::new(0),
        Mutex::new(BTreeMap::new()),
        Mutex::new(Vec::new()),
    );
    let work = || {
        while failures.lock().is_empty()
            && let seed = next.fetch_add(1, Relaxed)
            && seed < seeds
        {
            match catch_unwind(|| live(seed)) {
                Ok(history) => {
                    let mut reached = reached.lock();
                    history
                        .into_iter()
                        .for_each(|one| *reached.entry(one).or_default() += 1);
                }
                Err(panic) => failures.lock().push((seed, describe_panic(&*panic))),
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    failures
        .into_inner()
        .into_iter()
        .min()
        .map_or(Ok(reached.into_inner()), Err)
}

#[test]
fn no_lease_has_two_holders_and_each_finds_one() {
    if let Some(seed) = setting("FLEETWATCH_SEED") {
        World::new(seed, None, true).live();
        return;
    }
    let seeds = setting("FLEETWATCH_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let reached = explore(seeds, |seed| World::new(seed, None, false).live()).unwrap_or_else(
        |(seed, why)| panic!("seed {seed} {why}\nReplay it with FLEETWATCH_SEED={seed}"),
    );
    println!("of {seeds} seeds, so many reached each milestone: {reached:?}");
    if seeds >= DEFAULT_SEEDS {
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
        let explored = explore(10 * DEFAULT_SEEDS, |seed| {
            World::new(seed, Some(flaw), false).live()
        });
        let (seed, why) = explored.expect_err("no seed noticed the flaw");
        println!("{flaw:?}: seed {seed} {why}");
        assert!(why.contains("two holders"), "{flaw:?}: seed {seed} {why}");
    }
}
