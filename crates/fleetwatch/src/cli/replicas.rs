//! The flags of `run` that let several replicas share the work.

use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;

use crate::{Manager, Replicas};

pub const LEASE_FLAGS: [&str; 4] = [
    "lease-name",
    "lease-duration",
    "renew-deadline",
    "retry-period",
];

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("coordinated").multiple(true))]
pub struct Args {
    /// Act only while holding a Lease in --namespace, and otherwise stand by with warm caches
    #[arg(long, group = "coordinated")]
    pub leader_elect: bool,

    /// Spread the members of the fleet over the replicas, and elect a leader for the home cluster
    #[arg(long, group = "coordinated")]
    pub shard: bool,

    /// The leader's Lease. Installations in one namespace each need their own [default: the program's name]
    #[arg(long, value_name = "NAME", requires = "coordinated")]
    lease_name: Option<String>,

    /// How long a replica must be silent before another takes its work [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "coordinated")]
    lease_duration: Option<Duration>,

    /// How long a replica goes on writing after its last successful renewal [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "coordinated")]
    renew_deadline: Option<Duration>,

    /// The time between renewals [default: 2s]
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "coordinated")]
    retry_period: Option<Duration>,
}

impl Args {
    pub fn install(&self, mut manager: Manager) -> Result<Manager, &'static str> {
        let mut replicas = manager
            .replicas
            .take()
            .unwrap_or_else(Replicas::leader_elect);
        if self.shard {
            replicas = replicas.sharded();
        } else if !self.leader_elect {
            let timings = [self.lease_duration, self.renew_deadline, self.retry_period];
            if self.lease_name.is_some() || timings.iter().any(Option::is_some) {
                return Err("the flags of the Lease need --leader-elect or --shard");
            }
            return Ok(manager);
        }
        if let Some(name) = &self.lease_name {
            replicas = replicas.lease_name(name);
        }
        if let Some(duration) = self.lease_duration {
            replicas = replicas.lease_duration(duration);
        }
        if let Some(deadline) = self.renew_deadline {
            replicas = replicas.renew_deadline(deadline);
        }
        if let Some(period) = self.retry_period {
            replicas = replicas.retry_period(period);
        }
        Ok(manager.replicas(replicas))
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text
        .parse::<SignedDuration>()
        .ok()
        .and_then(|signed| signed.try_into().ok());
    parsed.ok_or("expected a duration such as 500ms, 15s or 1m30s")
}
