//! `eventually`.

use std::time::Duration;

use fleetwatch_testenv::{eventually, eventually_within};

#[tokio::test]
async fn returns_the_first_value() {
    let mut attempts = 0;
    let value = eventually("the third attempt", async || {
        attempts += 1;
        (attempts >= 3).then_some(attempts)
    });
    assert_eq!(value.await, 3);
}

#[tokio::test]
#[should_panic(expected = "for the tide: still low")]
async fn names_what_was_awaited_and_the_last_error() {
    eventually_within(Duration::from_millis(20), "the tide", async || {
        Err::<(), _>("still low")
    })
    .await;
}

#[tokio::test]
#[should_panic(expected = "for an answer")]
async fn gives_up_on_a_stuck_probe() {
    eventually_within(
        Duration::from_millis(20),
        "an answer",
        std::future::pending::<bool>,
    )
    .await;
}
