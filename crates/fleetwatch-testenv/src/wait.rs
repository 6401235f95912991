//! Waiting for a condition, with a deadline.

use std::{
    fmt::Display,
    panic::Location,
    time::{Duration, Instant},
};

use crate::{Error, Result, background, error::or_fail, memory::world::World};

/// Long enough for a loaded machine. Only a failing test waits this long.
pub(crate) const DEADLINE: Duration = Duration::from_secs(60);

/// What a probe may return: `bool`, `Option<T>`, or a `Result` whose last error is shown on failure.
pub trait Outcome {
    /// What the wait yields.
    type Value;

    /// The value, or a description of what is missing, which may be empty.
    fn into_result(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();

    fn into_result(self) -> Result<(), String> {
        self.then_some(()).into_result()
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: Display> Outcome for Result<T, E> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.map_err(|error| error.to_string())
    }
}

/// Repeats `probe` until it succeeds, and returns its value.
///
/// The compiler cannot prove the future `Send` when the probe borrows, so await it in the test itself or
/// under `join!`, not inside `tokio::spawn`.
///
/// # Panics
///
/// After 60 seconds, naming `what` and the caller's line.
#[track_caller]
pub fn eventually<O: Outcome>(
    what: impl Display,
    probe: impl AsyncFnMut() -> O,
) -> impl Future<Output = O::Value> {
    eventually_within(DEADLINE, what, probe)
}

/// [`eventually`] with a deadline of the caller's choice.
///
/// # Panics
///
/// At the deadline, even if the probe is stuck.
#[track_caller]
pub fn eventually_within<O: Outcome>(
    deadline: Duration,
    what: impl Display,
    mut probe: impl AsyncFnMut() -> O,
) -> impl Future<Output = O::Value> {
    let caller = Location::caller();
    async move {
        let mut last_failure = String::new();
        let attempts = async {
            let mut pacer = Pacer::new(deadline);
            loop {
                match probe().await.into_result() {
                    Ok(value) => return value,
                    Err(failure) => last_failure = failure,
                }
                pacer.pause().await;
            }
        };
        if let Some(value) = within(deadline, attempts).await {
            return value;
        }
        let separator = if last_failure.is_empty() { "" } else { ": " };
        panic!("{caller}: waited {deadline:?} for {what}{separator}{last_failure}")
    }
}

/// A timeout on the test's clock: virtual if it has an in-memory cluster, and otherwise real even if Tokio's is paused.
pub(crate) async fn within<T>(deadline: Duration, future: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        value = future => Some(value),
        () = sleep(deadline) => None,
    }
}

async fn sleep(duration: Duration) {
    if World::is_virtual_here() {
        return tokio::time::sleep(duration).await;
    }
    background::run(async move { tokio::time::sleep(duration).await }).await;
}

/// The time on the test's clock.
pub(crate) fn now() -> Instant {
    if World::is_virtual_here() {
        tokio::time::Instant::now().into_std()
    } else {
        Instant::now()
    }
}

/// Spaces out the attempts of a polling loop.
pub(crate) struct Pacer {
    started: Instant,
    deadline: Duration,
}

impl Pacer {
    pub(crate) fn new(deadline: Duration) -> Self {
        Self {
            started: now(),
            deadline,
        }
    }

    pub(crate) fn expired(&self) -> bool {
        now() - self.started > self.deadline
    }

    /// Short at first, so that a quick condition costs little, and longer once it is clearly slow.
    pub(crate) async fn pause(&mut self) {
        sleep(
            ((now() - self.started) / 8).clamp(Duration::from_millis(2), Duration::from_millis(50)),
        )
        .await;
    }

    /// Pauses, or fails if the deadline for `what` has passed.
    pub(crate) async fn wait_for(&mut self, what: &str) -> Result<()> {
        if self.expired() {
            return Err(Error::failed(
                format!("wait for {what}"),
                format!("{:?} passed", self.deadline),
            ));
        }
        self.pause().await;
        Ok(())
    }
}

/// Polls `probe`, and fails the test at the deadline.
pub(crate) async fn until<T>(what: &str, probe: impl Fn() -> Option<T>) -> T {
    let mut pacer = Pacer::new(DEADLINE);
    loop {
        match probe() {
            Some(value) => return value,
            None => or_fail(pacer.wait_for(what).await),
        }
    }
}
