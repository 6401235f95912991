//! Finding what a controller depends on without reading it.

use std::panic::Location;

use fleetwatch::Handle;

use super::{report, try_wait_until_at_rest};
use crate::{
    Error, Result,
    wait::{DEADLINE, within},
};

/// Waits for rest and then runs every key again, which must change nothing.
///
/// A run that does change something depends on an input that did not wake it: an untracked read, the
/// clock, or memory. Call this after the changes that a test makes.
///
/// # Panics
///
/// Naming each key that changed something, and its writes, and each key that has begun to fail.
#[track_caller]
pub fn audit(manager: &Handle) -> impl Future<Output = ()> + Send {
    let caller = Location::caller();
    async move {
        try_audit(manager)
            .await
            .unwrap_or_else(|error| panic!("{caller}: {error}"))
    }
}

/// [`audit`], returning the failure.
pub async fn try_audit(manager: &Handle) -> Result<()> {
    try_wait_until_at_rest(manager, DEADLINE).await?;
    let before = manager.controllers().await;
    let records = within(DEADLINE, manager.rerun_all()).await;
    let records =
        records.ok_or_else(|| Error::check(format!("the audit's runs took over {DEADLINE:?}")))?;

    let mut findings = Vec::new();
    for run in records {
        let who = format!("{} for {}", run.controller, run.key);
        let changes = run.writes.iter().filter(|write| write.changed);
        findings.extend(changes.map(|write| format!("{who}: {write}")));
        let own = before
            .iter()
            .filter(|controller| controller.name == run.controller);
        let failed_before = own
            .flat_map(|controller| &controller.failing)
            .any(|known| known.key == run.key);
        findings.extend(
            run.error
                .filter(|_| !failed_before)
                .map(|error| format!("{who} failed: {error}")),
        );
    }
    if findings.is_empty() {
        return try_wait_until_at_rest(manager, DEADLINE).await;
    }
    findings.sort();
    Err(Error::check(report(
        "running again at rest had another result, so a dependency is missed",
        &findings,
    )))
}
