//! Whole managers on in-memory clusters, under seeded changes and faults, checked against a naive model.
//!
//! `FLEETWATCH_SEED=7` replays one history step by step. `FLEETWATCH_MINUTES=30` tries new ones for that long,
//! starting at `FLEETWATCH_FIRST_SEED`.

mod checks;
mod faults;
mod model;
mod operator;
mod replica;
mod users;
mod world;

use std::{
    collections::BTreeSet,
    panic::catch_unwind,
    time::{Duration, Instant},
};

use self::world::{History, World};

const QUICK_SEEDS: u64 = 24;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")),
    )
}

fn play(seed: u64, verbose: bool) -> History {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    runtime.block_on(Box::pin(async {
        World::new(seed, verbose).await.play().await
    }))
}

#[test]
fn the_guarantees_hold_in_every_history() {
    if let Some(seed) = setting("FLEETWATCH_SEED") {
        play(seed, true);
        return;
    }
    let (began, first) = (
        Instant::now(),
        setting("FLEETWATCH_FIRST_SEED").unwrap_or(0),
    );
    let (minutes, mut failed, mut played) = (setting("FLEETWATCH_MINUTES"), Vec::new(), 0);
    let mut happened = BTreeSet::new();
    while match minutes {
        Some(minutes) => began.elapsed() < Duration::from_secs(60 * minutes),
        None => played < QUICK_SEEDS && failed.is_empty(),
    } {
        let seed = first + played;
        match catch_unwind(|| play(seed, false)) {
            Ok(history) => happened.extend(history.happened),
            Err(_) => {
                eprintln!("FLEETWATCH_SEED={seed} replays this history");
                failed.push(seed);
            }
        }
        played += 1;
    }
    println!("played {played} histories");
    assert!(
        failed.is_empty(),
        "the histories of these seeds failed: {failed:?}"
    );
    for rare in [
        "crash",
        "crash after a write",
        "lost replies",
        "restore",
        "hand-made summary",
        "copy of a part",
    ] {
        assert!(happened.contains(rare), "no history had a {rare}");
    }
}

#[test]
fn one_seed_gives_one_history() {
    let mut all = BTreeSet::new();
    for seed in 100..100 + setting("FLEETWATCH_REPLAYS").unwrap_or(4) {
        let (first, second) = (play(seed, false).requests, play(seed, false).requests);
        for (position, (one, other)) in first.iter().zip(&second).enumerate() {
            assert_eq!(one, other, "request {position} of seed {seed}");
        }
        assert_eq!(first.len(), second.len(), "seed {seed}");
        assert!(all.insert(first), "seed {seed} has the history of another");
    }
}
