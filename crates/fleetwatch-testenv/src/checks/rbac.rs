//! Holding an operator's RBAC file to what its code does.

use std::{fs, io::ErrorKind, path::PathBuf};

use fleetwatch::{
    Manager,
    rbac::{Recorder, Rules},
};

use super::report;
use crate::{Error, Result, error::Context};

const UPDATE: &str = "FLEETWATCH_UPDATE_RBAC";

/// Compares the rights that a test's managers need with the operator's RBAC file.
///
/// ```no_run
/// # use fleetwatch::Manager;
/// # use fleetwatch_testenv::{ControlPlane, RbacCheck};
/// # async fn example(cp: &ControlPlane, operator: Manager) -> fleetwatch::Result<()> {
/// let rbac = RbacCheck::new("rbac.yaml");
/// let manager = cp.connect(rbac.record(operator)).start().await?;
/// // Take the operator through all that it does.
/// rbac.assert_matches();
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "nothing is compared until one of its assertions is called"]
pub struct RbacCheck {
    path: PathBuf,
    recorder: Recorder,
}

impl RbacCheck {
    /// Cargo runs a test in its package's folder, which a relative path then starts from.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            recorder: Recorder::default(),
        }
    }

    /// For a namespace that the test gives the operator as a setting, where production may give it any other.
    pub fn stands_for_any(self, namespace: &str) -> Self {
        self.recorder.stands_for_any(namespace);
        self
    }

    /// The manager, with its needs recorded. Those of several add up. See [`Manager::record_rights`].
    pub fn record(&self, manager: Manager) -> Manager {
        manager.record_rights(&self.recorder)
    }

    /// For the one test that takes the operator through all that it does. With `FLEETWATCH_UPDATE_RBAC=1`, it
    /// writes the file instead.
    ///
    /// # Panics
    ///
    /// Naming each right that the file lacks, and each that it has to no purpose.
    #[track_caller]
    pub fn assert_matches(&self) {
        let outcome = if is_updating() {
            self.update()
        } else {
            self.try_match()
        };
        if let Err(error) = outcome {
            panic!("{error}");
        }
    }

    /// For the other tests, which use only some of the rights.
    ///
    /// # Panics
    ///
    /// Naming each right that the file lacks.
    #[track_caller]
    pub fn assert_suffices(&self) {
        // Another test is about to write the file.
        if !is_updating()
            && let Err(error) = self.try_suffice()
        {
            panic!("{error}");
        }
    }

    /// [`assert_matches`](Self::assert_matches), returning the failure. It never writes.
    pub fn try_match(&self) -> Result<()> {
        let (file, needed) = (self.file()?, self.needed()?);
        let missing = file
            .missing(&needed)
            .into_iter()
            .map(|right| format!("missing: {right}"));
        let unused = file
            .unused(&needed)
            .into_iter()
            .map(|right| format!("unused: {right}"));
        let advice = format!("run the tests with {UPDATE}=1 to write it anew");
        self.judge(&advice, &missing.chain(unused).collect::<Vec<_>>())
    }

    /// [`assert_suffices`](Self::assert_suffices), returning the failure.
    pub fn try_suffice(&self) -> Result<()> {
        let advice =
            "it lacks these rights, so the test with `assert_matches` has to need them too";
        self.judge(advice, &self.file()?.missing(&self.needed()?))
    }

    /// Writes the file, if it differs from what has been recorded.
    pub fn update(&self) -> Result<()> {
        let file = self.file()?;
        let updated = file.updated(&self.needed()?);
        if updated == file {
            return Ok(());
        }
        fs::write(&self.path, updated.to_string()).context(format!("write {}", self.path.display()))
    }

    fn judge(&self, advice: &str, findings: &[String]) -> Result<()> {
        if findings.is_empty() {
            return Ok(());
        }
        let heading = format!("{} and the code disagree; {advice}", self.path.display());
        Err(Error::check(report(&heading, findings)))
    }

    fn file(&self) -> Result<Rules> {
        let reading = format!("read {}", self.path.display());
        match fs::read_to_string(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound && is_updating() => {
                Ok(Rules::default())
            }
            text => text.context(&reading)?.parse::<Rules>().context(&reading),
        }
    }

    fn needed(&self) -> Result<Rules> {
        let needed = self.recorder.rules().context("work out the rights")?;
        // Any file would suffice for that, and an update would empty it.
        if needed == Rules::default() {
            return Err(Error::check(
                "no right was recorded; start the manager that `RbacCheck::record` returns",
            ));
        }
        Ok(needed)
    }
}

fn is_updating() -> bool {
    std::env::var_os(UPDATE).is_some_and(|value| value == "1" || value == "true")
}
