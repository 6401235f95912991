//! The flags of `run` that let several replicas share the work.

use std::time::Duration;

use fleetwatch::{Manager, Replicas, k8s_openapi::jiff::SignedDuration};

use crate::controllers::{Bundled, HANDLER};

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("coordinated").multiple(true))]
pub struct Args {
    /// Act only while holding a Lease in --namespace, and otherwise stand by with warm caches
    #[arg(long, group = "coordinated")]
    leader_elect: bool,

    /// Spread the members of the fleet over the replicas, and elect a leader for the home cluster
    #[arg(long, group = "coordinated")]
    shard: bool,

    /// The leader's Lease. Installations in one namespace each need their own [default: fleetwatch]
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
    pub fn install(&self, manager: Manager, controllers: &[Bundled]) -> Result<Manager, String> {
        let mut replicas = match (self.shard, self.leader_elect) {
            (true, _) => Replicas::shard(),
            (false, true) => Replicas::leader_elect(),
            (false, false) => return Ok(manager),
        };
        if controllers
            .iter()
            .any(|controller| controller.name == HANDLER)
        {
            return Err(format!(
                "{HANDLER} must act on every machine, so it takes no --leader-elect or --shard"
            ));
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
