//! Tokio's clock, paused so that it moves only while every task waits.

use std::time::Duration;

use tokio::{
    runtime::{Handle, RuntimeFlavor},
    time::{Instant, sleep},
};

/// The resolution of Tokio's timers.
const TICK: Duration = Duration::from_millis(1);

/// Returns false on a runtime with several threads, whose clock cannot be paused.
pub(super) async fn pause() -> bool {
    if Handle::current().runtime_flavor() != RuntimeFlavor::CurrentThread {
        return false;
    }
    if !is_paused() {
        tokio::time::pause();
    }
    // This ends at the start of a tick. The moment of the pause would otherwise shift every timer.
    sleep(TICK).await;
    true
}

/// Tokio does not tell, and panics at a second pause.
fn is_paused() -> bool {
    let before = Instant::now();
    let real = std::time::Instant::now();
    while real.elapsed().is_zero() {}
    Instant::now() == before
}
