//! The informer, cache, tracker and queue against a naive server, in random orders and under faults.
//!
//! Those four are the real ones. What joins them in production needs a runtime, so [`informer`] stands in
//! for the driver, [`controller`] for the dispatcher, and [`run`] for a run's reads and writes. [`replicas`] does the same
//! for the machine that holds Leases.
//!
//! `FLEETWATCH_SEEDS=1000000` sets the number of seeds. `FLEETWATCH_SEED=7` replays one, step by step.

/// Prints a step of a replay.
macro_rules! trace {
    ($stage:expr, $($message:tt)*) => {
        if $stage.verbose {
            println!($($message)*);
        }
    };
}

mod controller;
mod informer;
mod observer;
mod query;
mod replicas;
mod run;
mod server;
mod stage;
mod world;

use std::{
    collections::BTreeMap,
    panic::{RefUnwindSafe, catch_unwind},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;

use self::{
    stage::{Flaw, Milestone},
    world::World,
};
use crate::types::error::describe_panic;

const DEFAULT_SEEDS: u64 = 2000;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")),
    )
}

/// Runs seeds on all cores. Returns how many reached each milestone, or the lowest that fails and why.
fn explore<M: Ord + Send, Story: IntoIterator<Item = M>>(
    seeds: u64,
    live: impl Fn(u64) -> Story + Sync + RefUnwindSafe,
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
                Ok(story) => {
                    let mut reached = reached.lock();
                    story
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
fn the_guarantees_hold_in_every_order_and_under_every_fault() {
    if let Some(seed) = setting("FLEETWATCH_SEED") {
        World::new(seed, None, true).live();
        return;
    }
    let seeds = setting("FLEETWATCH_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let reached = explore(seeds, |seed| {
        World::new(seed, None, false).live().milestones
    })
    .unwrap_or_else(|(seed, why)| {
        panic!("seed {seed} {why}\nReplay it with FLEETWATCH_SEED={seed}")
    });
    println!("of {seeds} seeds, so many reached each milestone: {reached:?}");
    if seeds >= DEFAULT_SEEDS {
        let missed: Vec<_> = Milestone::ALL
            .iter()
            .filter(|one| !reached.contains_key(one))
            .collect();
        assert!(missed.is_empty(), "no seed reached {missed:?}");
    }
}

/// Too rare for the default seeds: an object that went in one merge must not come back with the next.
#[test]
fn two_merges_in_a_row_bring_no_deleted_object_back() {
    assert!(
        World::new(19388, None, false)
            .live()
            .milestones
            .contains(&Milestone::Merged)
    );
}

#[test]
fn a_seed_always_tells_the_same_story() {
    for seed in 0..50 {
        assert_eq!(
            World::new(seed, None, false).live(),
            World::new(seed, None, false).live(),
            "seed {seed}"
        );
    }
}

fn assert_caught(flaw: Flaw, complaints: &[&str]) {
    let (seed, why) = explore(DEFAULT_SEEDS, |seed| {
        World::new(seed, Some(flaw), false).live().milestones
    })
    .expect_err("no seed noticed the flaw");
    println!("{flaw:?}: seed {seed} {why}");
    assert!(
        complaints.iter().any(|complaint| why.contains(complaint)),
        "seed {seed} {why}"
    );
}

#[test]
fn a_relist_that_keeps_vanished_objects_is_caught() {
    assert_caught(
        Flaw::RelistKeepsVanished,
        &["differs from the server", "own write"],
    );
}

#[test]
fn reading_before_registering_is_caught() {
    assert_caught(Flaw::ReadBeforeRegistering, &["missed a change"]);
}

#[test]
fn a_write_that_leaves_no_floor_is_caught() {
    assert_caught(Flaw::NoFloors, &["own write"]);
}
