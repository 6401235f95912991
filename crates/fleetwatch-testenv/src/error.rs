//! What can go wrong in a test environment.

use std::{error::Error as StdError, fmt::Write};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of the test environment. The message includes the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A program exited, or did not become ready in time.
    #[error("{program} did not start: {cause}. Its log ends:\n{log_tail}")]
    #[non_exhaustive]
    Start {
        /// The program's file name.
        program: &'static str,
        /// What was observed.
        cause: String,
        /// The last lines that the program printed.
        log_tail: String,
    },
    /// A server answered with an error status.
    #[error("{request}: {code}: {message}")]
    #[non_exhaustive]
    Refused {
        /// The method and the path.
        request: String,
        /// The HTTP status code.
        code: u16,
        /// The server's explanation.
        message: String,
    },
    /// A check found a fault in the controller under test.
    #[error("{report}")]
    #[non_exhaustive]
    Check {
        /// What was found, possibly on several lines.
        report: String,
    },
    /// Any other step failed: a download, a file, a connection, or input that makes no sense.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Failed {
        /// What was being done.
        action: String,
        /// Why it failed.
        cause: String,
    },
}

impl Error {
    /// The HTTP status code, if a server refused a request.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub(crate) fn check(report: impl Into<String>) -> Self {
        Self::Check {
            report: report.into(),
        }
    }

    pub(crate) fn failed(action: impl Into<String>, cause: impl Into<String>) -> Self {
        Self::Failed {
            action: action.into(),
            cause: cause.into(),
        }
    }
}

pub(crate) trait Context<T> {
    /// Names the failed step; `action` completes the words "cannot …".
    fn context(self, action: impl Into<String>) -> Result<T>;
}

impl<T, E: StdError> Context<T> for Result<T, E> {
    fn context(self, action: impl Into<String>) -> Result<T> {
        self.map_err(|error| {
            let mut cause = error.to_string();
            for source in std::iter::successors(error.source(), |&source| source.source()) {
                let _ = write!(cause, ": {source}");
            }
            Error::failed(action, cause)
        })
    }
}

/// Turns an error into a failure of the calling test.
pub(crate) fn or_fail<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| panic!("{error}"))
}
