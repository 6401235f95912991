//! `/healthz` and `/readyz`.

use fleetwatch::{Handle, Triggers, prelude::*};
use fleetwatch_testenv::eventually;

use super::{Scrape, get, listening};
use crate::fixture::{Fixture, Gate};

#[tokio::test]
async fn readiness_says_what_it_waits_for_while_liveness_and_metrics_answer() {
    static GATE: Gate = Gate::new();
    let source = |_: Triggers| async {
        GATE.pass().await;
        Ok(())
    };
    let controller =
        Controller::per_cluster("c", async |_| Ok::<_, Error>(())).syncing_source("queue", source);
    let f = Fixture::new().await;
    let started = f
        .start_with(|manager| listening(manager).add(controller))
        .await;
    assert_eq!(get(&started, "/healthz").await, "200 ok\n");
    assert_eq!(
        get(&started, "/healthz?verbose").await,
        "200 [+]controllers ok\n[+]workers ok\nhealthz check passed\n"
    );
    let others = "[+]shutdown ok\n[+]members-listed ok\n";
    let unready = format!(
        "503 {others}[-]controller/c failed: waits for queue\n[+]workers ok\nreadyz check failed\n"
    );
    assert_eq!(get(&started, "/readyz").await, unready);
    assert_eq!(get(&started, "/readyz?verbose").await, unready);
    Scrape::of(&started)
        .await
        .assert_has("fleetwatch_controller_waiting{controller=c} 1");
    assert!(get(&started, "/other").await.starts_with("404"));

    GATE.open();
    eventually("readiness", async || {
        get(&started, "/readyz").await == "200 ok\n"
    })
    .await;
    let ready = format!("200 {others}[+]controller/c ok\n[+]workers ok\nreadyz check passed\n");
    assert_eq!(get(&started, "/readyz?a=b&verbose=1").await, ready);
}

#[tokio::test]
async fn a_task_holds_readiness_from_the_first_probe_until_it_lets_go() {
    static GATE: Gate = Gate::new();
    let task = async |handle: Handle| {
        let hold = handle.hold_readiness("index");
        hold.explain("3 of 7\nloaded");
        GATE.pass().await;
        Ok::<_, Error>(())
    };
    let f = Fixture::new().await;
    let started = f
        .start_with(|manager| listening(manager).task("t", task))
        .await;
    let answer = get(&started, "/readyz").await;
    assert!(
        answer.starts_with("503") && answer.contains("\n[-]index failed: 3 of 7 loaded\n"),
        "{answer}"
    );
    assert_eq!(get(&started, "/healthz").await, "200 ok\n");
    GATE.open();
    eventually("readiness", async || {
        get(&started, "/readyz").await == "200 ok\n"
    })
    .await;
}

#[tokio::test]
async fn during_a_shutdown_it_is_alive_and_unready() {
    static GATE: Gate = Gate::new();
    let task = async |_: Handle| {
        GATE.pass().await;
        Ok::<_, Error>(())
    };
    let idle = Controller::per_cluster("c", async |_| Ok::<_, Error>(()));
    let f = Fixture::new().await;
    let started = f
        .start_with(|manager| listening(manager).add(idle).task("t", task))
        .await;
    let handle = Handle::clone(&started);
    let probing = async {
        eventually("the controller to stop", async || {
            handle.controllers().await.is_empty()
        })
        .await;
        assert!(
            get(&handle, "/readyz")
                .await
                .starts_with("503 [-]shutdown failed")
        );
        assert_eq!(get(&handle, "/healthz").await, "200 ok\n");
        GATE.open();
    };
    tokio::join!(started.running.shutdown(), probing).0.unwrap();
}
