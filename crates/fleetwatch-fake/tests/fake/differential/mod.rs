//! Sends the same seeded sequences of requests to a real API server and to the in-memory one.
//!
//! `FLEETWATCH_REQUESTS=100000` sets the length of a run, and `FLEETWATCH_FIRST_SEED` where it starts.
//! `FLEETWATCH_SEED=7` replays one sequence.

pub mod case;
mod compare;
mod generate;
mod normalize;
pub mod objects;
mod pair;
pub mod patches;
mod shrink;
pub mod side;
mod template;

use std::collections::BTreeMap;

use fleetwatch_testenv::ControlPlane;
use serde_json::Value;
use tokio::sync::Mutex;

use self::{
    case::{Case, Mode, Step},
    pair::Pair,
};

const MOST_DIFFERENCES: usize = 25;

/// The sequences use fixed names, so one test at a time has the shared control plane.
static SHARED: Mutex<()> = Mutex::const_new(());

fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().expect("a number"))
}

/// `share` is the percentage of a run's requests that this mode gets.
async fn run(pair: &mut Pair, mode: Mode, share: u64) {
    let (replayed, wanted) = (
        setting("FLEETWATCH_SEED"),
        setting("FLEETWATCH_REQUESTS").unwrap_or(1500) * share / 100,
    );
    let first = replayed.or(setting("FLEETWATCH_FIRST_SEED")).unwrap_or(0);

    let (mut requests, mut passing, mut differences) = (0, 0, BTreeMap::new());
    for seed in first.. {
        let case = Case::new(mode, seed);
        requests += case.steps.len() as u64;
        if let Some(difference) = pair.run(&case).await {
            // Both servers read a clock, and the real one reads caches, so a difference counts if it recurs.
            if pair.run(&case).await.is_none() || pair.run(&case).await.is_none() {
                println!("seed {seed} differed once, at {}", difference.place);
                passing += 1;
            } else if let std::collections::btree_map::Entry::Vacant(slot) =
                differences.entry(difference.signature())
            {
                let (case, difference) = shrink::shrink(pair, case, difference).await;
                println!("\n{case}{difference}\nReplay it with FLEETWATCH_SEED={seed}");
                slot.insert(seed);
            }
        }
        if replayed.is_some() || requests >= wanted || differences.len() == MOST_DIFFERENCES {
            println!(
                "{mode:?}: {requests} requests, seeds {first} to {seed}; {passing} differences did not recur"
            );
            println!("replies by code: {:?}", pair.codes);
            break;
        }
    }
    assert!(
        differences.is_empty(),
        "the servers differ, with the seeds {:?}",
        differences.values()
    );
}

#[tokio::test]
async fn requests_get_the_same_replies_and_events() {
    let _turn = SHARED.lock().await;
    run(
        &mut Pair::new(ControlPlane::shared().await).await,
        Mode::Requests,
        94,
    )
    .await;
}

#[tokio::test]
async fn definitions_are_accepted_and_served_alike() {
    let _turn = SHARED.lock().await;
    run(
        &mut Pair::new(ControlPlane::shared().await).await,
        Mode::Definitions,
        2,
    )
    .await;
}

#[tokio::test]
async fn the_same_garbage_is_collected() {
    let cp = ControlPlane::start().await.unwrap();
    let mut pair = Pair::new(&cp).await;
    pair.start_controllers(&cp).await;
    run(&mut pair, Mode::Garbage, 4).await;
}

#[tokio::test]
async fn discovery_says_the_same_of_what_is_modelled() {
    let _turn = SHARED.lock().await;
    let mut pair = Pair::new(ControlPlane::shared().await).await;
    let get = |path: &str| Step::new("GET", path, Value::Null);
    let groups = pair.fake.send(&get("/apis")).await.body;
    let versions = groups["groups"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["versions"].as_array().unwrap());
    let paths = versions.map(|it| format!("/apis/{}", it["groupVersion"].as_str().unwrap()));
    let mut compared = 0;
    for path in paths.chain(["/api/v1".into()]) {
        let (real, fake) = (
            pair.real.send(&get(&path)).await.body,
            pair.fake.send(&get(&path)).await.body,
        );
        for resource in fake["resources"].as_array().unwrap() {
            let mut wanted = real["resources"]
                .as_array()
                .unwrap()
                .iter()
                .find(|it| it["name"] == resource["name"])
                .unwrap()
                .clone();
            wanted.as_object_mut().unwrap().remove("storageVersionHash");
            wanted["verbs"]
                .as_array_mut()
                .unwrap()
                .sort_by_key(Value::to_string);
            assert_eq!(*resource, wanted);
            compared += 1;
        }
    }
    assert!(compared > 50, "only {compared} resources");
    let group = get("/apis/example.com");
    assert_eq!(
        pair.real.send(&group).await.body,
        pair.fake.send(&group).await.body
    );
}

#[tokio::test]
async fn a_planted_difference_is_found_and_shrunk() {
    let _turn = SHARED.lock().await;
    let mut pair = Pair::new(ControlPlane::shared().await).await;
    pair.fake.rewrite = |path| path.replace("force=true", "force=false");
    for case in (0..)
        .map(|seed| Case::new(Mode::Requests, seed))
        .filter(|case| case.kinds[0].kind == "ConfigMap")
        .take(50)
    {
        if let Some(difference) = pair.run(&case).await {
            let length = case.steps.len();
            let (case, difference) = shrink::shrink(&mut pair, case, difference).await;
            assert!(length > 20 && case.steps.len() <= 3, "{case}{difference}");
            assert!(
                case.steps.last().unwrap().path.contains("force=true"),
                "{case}{difference}"
            );
            return;
        }
    }
    panic!("a server that ignores force passed for a real one");
}
