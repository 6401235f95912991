//! Waiting until a manager has nothing left to do.

use std::{panic::Location, time::Duration};

use fleetwatch::{ControllerStatus, Handle};

use super::report;
use crate::{
    Error, Result,
    wait::{DEADLINE, Pacer, within},
};

/// Waits until the manager has seen every change made so far, and has finished acting on it.
///
/// At rest, every cache equals its server, and no key is queued, running, held back by a source or due
/// for a retry. A terminal error and a pending `requeue_after` are both rest. The work of tasks and
/// outside sources cannot be seen from here, and Events may still be on their way.
///
/// # Panics
///
/// After 60 seconds, saying what is not at rest.
#[track_caller]
pub fn wait_until_at_rest(manager: &Handle) -> impl Future<Output = ()> + Send {
    let caller = Location::caller();
    async move {
        try_wait_until_at_rest(manager, DEADLINE)
            .await
            .unwrap_or_else(|error| panic!("{caller}: {error}"));
    }
}

/// [`wait_until_at_rest`] with a deadline of the caller's choice, returning the failure.
pub async fn try_wait_until_at_rest(manager: &Handle, deadline: Duration) -> Result<()> {
    poll_until_none(deadline, || unrest(manager)).await
}

/// Repeats `probe` until it finds nothing, and otherwise reports its last findings.
pub(super) async fn poll_until_none<Probe>(
    deadline: Duration,
    probe: impl Fn() -> Probe,
) -> Result<()>
where
    Probe: Future<Output = Vec<String>>,
{
    let mut findings = vec!["the caches could not be compared with the server in time".to_owned()];
    let attempts = async {
        let mut pacer = Pacer::new(deadline);
        loop {
            findings = probe().await;
            if findings.is_empty() {
                return;
            }
            pacer.pause().await;
        }
    };
    let outcome = within(deadline, attempts).await;
    outcome.ok_or_else(|| {
        Error::check(report(
            &format!("not at rest after {deadline:?}"),
            &findings,
        ))
    })
}

/// What keeps the manager from being at rest.
pub(super) async fn unrest(manager: &Handle) -> Vec<String> {
    tokio::select! {
        biased;
        () = manager.stopping() => vec!["the manager has stopped".into()],
        findings = look(manager) => findings,
    }
}

async fn look(manager: &Handle) -> Vec<String> {
    let before = manager.controllers().await;
    let mut findings: Vec<_> = before.iter().flat_map(work_of).collect();
    // Twice, since a change that has just reached a cache may still be on its way through a source.
    for _ in 0..2 {
        if !findings.is_empty() {
            break;
        }
        findings.extend(manager.find_stale_cache().await);
        for member in manager.fleet().members() {
            if !member.connected && member.error.is_none() {
                findings.push(format!("{} is connecting", member.name));
            }
        }
        for (before, after) in before.iter().zip(manager.controllers().await) {
            findings.extend(work_of(&after));
            findings.extend(
                (after.runs != before.runs).then(|| format!("{} keeps running", after.name)),
            );
        }
    }
    findings
}

fn work_of(controller: &ControllerStatus) -> Vec<String> {
    let ControllerStatus {
        name,
        queued,
        running,
        ..
    } = controller;
    let mut work = Vec::new();
    for wait in &controller.waiting {
        let cause = wait
            .error
            .as_ref()
            .map(|error| format!(": {error}"))
            .unwrap_or_default();
        work.push(format!(
            "{name} waits for {} in {}{cause}",
            wait.source, wait.cluster
        ));
    }
    for failing in controller
        .failing
        .iter()
        .filter(|failing| failing.will_retry)
    {
        work.push(format!(
            "{name} fails for {}: {}",
            failing.key, failing.error
        ));
    }
    if queued + running > 0 {
        work.push(format!("{name} has {queued} queued and {running} running"));
        work.extend(
            controller
                .slowed
                .iter()
                .map(|key| format!("{name} is in a hot loop for {key}")),
        );
    }
    work
}
