//! The polling loops: one for each item, so that an item that hangs delays no other.

use std::time::Duration;

use fleetwatch::{
    Handle, ReadinessHold,
    prometheus::{self, IntCounterVec, Opts},
};
use futures::future::join_all;
use tokio::{
    sync::watch,
    time::{MissedTickBehavior, interval},
};

use super::{clouds::Item, notice::Reading};

/// A failure that repeats is logged once in this many polls.
const LOG_EVERY: u64 = 60;
/// After this many failures in a row, the handler says that it would miss a notice.
const FAILURES_TO_REPORT: u64 = 3;

/// Keeps `readings`, which has an entry for each item, up to date.
pub(super) async fn until_shutdown(
    handle: Handle,
    items: Vec<Item>,
    period: Duration,
    readings: watch::Sender<Vec<Reading>>,
) -> prometheus::Result<()> {
    let help = "Polls of the instance metadata service, by result: clear, notice or error";
    let polls = IntCounterVec::new(
        Opts::new("fleetwatch_termination_polls_total", help),
        &["result"],
    )?;
    handle.metrics().register(Box::new(polls.clone()))?;
    let loops = items.into_iter().enumerate().map(|(position, item)| {
        let readings = &readings;
        poll(&handle, item, period, &polls, move |reading| {
            readings.send_if_modified(|all| {
                std::mem::replace(&mut all[position], reading.clone()) != *reading
            });
        })
    });
    tokio::select! {
        () = handle.stopping() => {}
        _ = join_all(loops) => {}
    }
    Ok(())
}

async fn poll(
    handle: &Handle,
    mut item: Item,
    period: Duration,
    polls: &IntCounterVec,
    share: impl Fn(&Reading),
) {
    let [clear, notice, errors] =
        ["clear", "notice", "error"].map(|result| polls.with_label_values(&[result]));
    let mut reading = Reading::new(item.name());
    let check = format!("metadata/{}", item.name());
    let mut unready: Option<ReadinessHold> = Some(handle.hold_readiness(&check));
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut failures, mut last_error) = (0, String::new());
    loop {
        ticks.tick().await;
        match item.poll().await {
            Ok(notices) => {
                if notices.is_empty() { &clear } else { &notice }.inc();
                if std::mem::take(&mut failures) > 0 {
                    tracing::info!(item = item.name(), "the metadata service answers again");
                }
                unready = None;
                reading.answered(notices);
            }
            Err(error) => {
                errors.inc();
                if failures % LOG_EVERY == 0 || error != last_error {
                    tracing::warn!(
                        failures = failures + 1,
                        "cannot poll for a termination notice: {error}"
                    );
                }
                failures += 1;
                if failures >= FAILURES_TO_REPORT {
                    unready
                        .get_or_insert_with(|| handle.hold_readiness(&check))
                        .explain(&error);
                    reading.problem.get_or_insert_with(|| error.clone());
                }
                (reading.polled, last_error) = (true, error);
            }
        }
        share(&reading);
    }
}
