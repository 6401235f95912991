//! When keys run: deduplication, workers, retries, timers and deadlines.

use std::{
    future::pending,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use fleetwatch::{Reason, prelude::*};
use fleetwatch_testenv::{Fault, Match};
use k8s_openapi::api::core::v1::Secret;

use crate::fixture::{Fixture, Gate, NOTHING, Valued, caught_up, read};
use tokio::time::Instant;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn changes_to_a_running_key_fold_into_one_later_run_while_other_keys_go_on() {
    static GATE: Gate = Gate::new();
    let f = Fixture::new().await;
    f.put_parent("busy", "0").await;
    let reconcile = |object: Object<Valued>, _| async move {
        if object.name() == "busy" {
            GATE.pass().await;
        }
        Ok::<_, Error>(())
    };
    let started = f
        .start(Controller::per_object_in("c", f.parents(), reconcile))
        .await;
    GATE.wait_for_arrivals(1).await;
    for value in 1..=5 {
        f.put_parent("busy", &value.to_string()).await;
    }
    f.put_parent("marker", "0").await;
    started.wait_for_runs(1).await;
    assert_eq!(GATE.arrivals(), 1);
    GATE.open();
    assert_eq!(started.new_keys().await, ["busy", "busy", "marker"]);
}

#[tokio::test]
async fn workers_limit_the_runs_and_a_fresh_change_overtakes_the_initial_list() {
    static GATE: Gate = Gate::new();
    let f = Fixture::new().await;
    for name in ["a", "b", "c"] {
        f.put_parent(name, "1").await;
    }
    let reconcile = |_, _| async {
        GATE.pass().await;
        Ok::<_, Error>(())
    };
    let started = f
        .start(Controller::per_object_in("c", f.parents(), reconcile).workers(1))
        .await;
    GATE.wait_for_arrivals(1).await;
    f.put_parent("fresh", "1").await;
    caught_up(&started).await;
    let status = started.controllers().await.remove(0);
    assert_eq!((status.running, status.queued), (1, 3));
    GATE.open();
    assert_eq!(
        started.new_runs().await[1].key.object().unwrap().name(),
        "fresh"
    );
}

#[tokio::test]
async fn a_run_that_waits_for_a_cache_holds_no_worker() {
    let f = Fixture::new().await;
    f.put_parent("waits", "1").await;
    let hang = f
        .proxy
        .inject(Match::any().resource("secrets"), Fault::hang());
    let reconcile = |object: Object<Valued>, cx: Context| async move {
        if object.name() == "waits" {
            cx.get::<Secret>("any").await?;
        }
        Ok::<_, Error>(())
    };
    let controller = Controller::per_object_in("c", f.parents(), reconcile).workers(1);
    let started = f
        .start_with(|manager| {
            manager
                .tune(|tuning| tuning.sync_timeout(HOUR).request_timeout(HOUR))
                .add(controller)
        })
        .await;
    hang.wait_for_hits(1).await;
    f.put_parent("other", "1").await;
    started.wait_for_runs(1).await;
    drop(hang);
    assert_eq!(started.new_keys().await, ["other", "waits"]);
}

#[tokio::test]
async fn a_failing_key_is_retried_with_growing_delays_until_it_succeeds() {
    static ATTEMPTS: AtomicUsize = AtomicUsize::new(0);
    let f = Fixture::new().await;
    let reconcile = |_| async {
        if ATTEMPTS.fetch_add(1, SeqCst) < 4 {
            Err("not yet")
        } else {
            Ok(())
        }
    };
    let began = Instant::now();
    let started = f
        .start(Controller::per_cluster("c", reconcile).backoff(Duration::from_millis(80), HOUR))
        .await;
    let runs = started.new_runs().await;
    // Jitter takes at most half off each delay.
    assert!(began.elapsed() >= Duration::from_millis((80 + 160 + 320 + 640) / 2));
    assert_eq!(
        runs.iter()
            .map(|run| run.error.is_some())
            .collect::<Vec<_>>(),
        [true, true, true, true, false]
    );
    assert!(runs[1..].iter().all(|run| run.reasons == [Reason::Retry]));
}

#[tokio::test]
async fn a_terminal_error_is_retried_only_by_a_change() {
    #[derive(Debug, thiserror::Error)]
    #[error("wrapped")]
    struct Own(#[from] Error);

    let f = Fixture::new().await;
    let reconcile = |cx: Context| async move {
        if read(&cx, "spec").await? == "-" {
            Err(Own(Error::terminal("no spec")))
        } else {
            Ok(())
        }
    };
    let started = f.start(Controller::per_cluster("c", reconcile)).await;
    assert_eq!(started.new_runs().await.len(), 1);
    let failing = started.controllers().await.remove(0).failing.remove(0);
    assert!(
        !failing.will_retry && failing.error.contains("wrapped: no spec"),
        "{failing:?}"
    );
    f.put("spec", "1").await;
    assert_eq!(started.new_writes().await, NOTHING);
    assert!(started.controllers().await[0].failing.is_empty());
}

#[tokio::test]
async fn the_shortest_timer_of_a_run_wins() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let f = Fixture::new().await;
    let reconcile = |cx: Context| async move {
        cx.requeue_after(Duration::MAX);
        if RUNS.fetch_add(1, SeqCst) == 0 {
            cx.requeue_after(Duration::from_millis(20));
        }
        cx.requeue_after(HOUR);
        Ok::<_, Error>(())
    };
    let started = f.start(Controller::per_cluster("c", reconcile)).await;
    assert_eq!(started.wait_for_runs(2).await[1].reasons, [Reason::Timer]);
    assert_eq!(started.new_runs().await.len(), 2);
}

#[tokio::test]
async fn a_panic_an_overrun_or_an_undecodable_object_fails_one_key_and_frees_its_worker() {
    let f = Fixture::new().await;
    for name in ["hangs", "panics", "undecodable", "works"] {
        f.put_parent(name, "1").await;
    }
    f.patch("undecodable", serde_json::json!({"data": null}))
        .await;
    let reconcile = |object: Object<Valued>, _| {
        assert_ne!(object.name(), "panics", "before the future exists");
        async move {
            if object.name() == "hangs" {
                pending().await
            } else {
                Ok::<_, Error>(())
            }
        }
    };
    let controller = Controller::per_object_in("c", f.parents(), reconcile);
    let started = f
        .start(
            controller
                .workers(1)
                .timeout(Duration::from_millis(100))
                .backoff(HOUR, HOUR),
        )
        .await;
    let mut runs = started.wait_for_runs(4).await;
    runs.sort_by(|a, b| a.key.cmp(&b.key));
    for (run, problem) in runs
        .iter()
        .zip(["longer than 100ms", "before the future exists", "data"])
    {
        assert!(run.error.as_ref().unwrap().contains(problem), "{run:?}");
    }
    assert_eq!(runs[3].error, None);
}

#[tokio::test]
async fn state_is_shared_by_all_keys_and_a_deleted_key_is_forgotten_without_a_run() {
    let f = Fixture::new().await;
    f.put_parent("a", "1").await;
    f.put_parent("b", "1").await;
    let count = std::sync::Arc::new(AtomicUsize::new(0));
    let reconcile = |_, cx: Context<std::sync::Arc<AtomicUsize>>| async move {
        cx.state().fetch_add(1, SeqCst);
        cx.get::<Valued>("input").await.map(drop)
    };
    let controller = Controller::per_object_in("c", f.parents(), reconcile);
    let started = f
        .start_with(|manager| manager.add_with_state(controller, count.clone()))
        .await;
    assert_eq!(started.new_keys().await, ["a", "b"]);
    f.delete("a").await;
    assert_eq!(started.new_keys().await, NOTHING);
    f.put("input", "1").await;
    assert_eq!(started.new_keys().await, ["b"]);
    assert_eq!(
        (count.load(SeqCst), started.controllers().await[0].keys),
        (3, 1)
    );
}
