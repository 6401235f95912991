//! How far a call has got, which decides what a deadline or the end of a term means for it.

use std::time::Duration;

use parking_lot::Mutex;

use super::{Fence, timeout_error};
use crate::{Cause, Error, Result};

const FENCE_POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// For its turn, a connection or the time to try again.
    Waiting,
    AwaitingLimit,
    AwaitingCredentials,
    /// The server may have it.
    Sent,
}

pub(super) struct CallState<'a> {
    fence: Fence<'a>,
    stage: Mutex<Stage>,
}

impl<'a> CallState<'a> {
    pub fn new(fence: Fence<'a>) -> Self {
        Self {
            fence,
            stage: Mutex::new(Stage::Waiting),
        }
    }

    pub fn unfenced() -> Self {
        Self::new(&|| Ok(()))
    }

    pub fn enter(&self, stage: Stage) {
        *self.stage.lock() = stage;
    }

    pub fn check_fence(&self) -> Result<()> {
        (self.fence)()
    }

    pub fn begin_sending(&self) -> Result<()> {
        self.check_fence()?;
        self.enter(Stage::Sent);
        Ok(())
    }

    /// Completes when the caller's term has ended. Dropping the call then holds back whatever part of
    /// its body still waits for room on the connection.
    pub async fn term_ended(&self) -> Error {
        loop {
            tokio::time::sleep(FENCE_POLL).await;
            if let Err(error) = self.check_fence()
                && error.cause() == Cause::NotOwner
            {
                return error.with(|details| details.in_doubt = *self.stage.lock() == Stage::Sent);
            }
        }
    }

    /// The error of a call whose deadline has passed.
    pub fn overdue(&self, waited: Duration) -> Error {
        match *self.stage.lock() {
            Stage::Sent => timeout_error(waited),
            Stage::Waiting => timeout_error(waited).with(|details| details.in_doubt = false),
            Stage::AwaitingLimit => Error::new(
                Cause::Unavailable,
                format!("the request limit held it back for {waited:?}"),
            ),
            Stage::AwaitingCredentials => Error::new(
                Cause::Unauthorized,
                format!("the credentials did not load within {waited:?}"),
            ),
        }
    }
}
