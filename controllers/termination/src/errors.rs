//! Combining the outcomes of steps that do not depend on each other.

use fleetwatch::{Error, Result};

/// Succeeds if every step did. Otherwise the error names each failure.
pub(crate) fn all_of<T>(outcomes: impl IntoIterator<Item = Result<T>>) -> Result<()> {
    let errors: Vec<Error> = outcomes.into_iter().filter_map(Result::err).collect();
    match errors.as_slice() {
        [] => Ok(()),
        [only] => Err(only.clone()),
        several => Err(Error::other(
            several
                .iter()
                .map(Error::to_string)
                .collect::<Vec<_>>()
                .join("; "),
        )),
    }
}
