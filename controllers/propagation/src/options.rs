//! The flags.

use std::time::Duration;

use crate::api::policy::parse_duration;

/// The settings of the propagation controller.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[group(id = "propagation")]
#[non_exhaustive]
pub struct Options {
    /// Hand a member's share to the others once it has not been ready for this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub failover_after: Option<Duration>,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).ok_or("expected a duration such as 30s, 2m or 1h30m, of at most a year")
}
