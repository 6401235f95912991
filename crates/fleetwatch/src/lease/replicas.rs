//! How the replicas of a manager share their work.

use std::time::Duration;

use crate::{Cause, Error, Result};

const MAX_LEASE: Duration = Duration::from_secs(86_400);

/// How several processes of one [`Manager`](crate::Manager) share its work. Give it to
/// [`Manager::replicas`](crate::Manager::replicas).
///
/// They coordinate through Leases in the manager's namespace in the home cluster, where they need the rights to
/// `get`, `list`, `watch`, `create` and `update` them, and for shards also to `delete` them.
///
/// ```
/// use fleetwatch::{Manager, Replicas};
///
/// // The Lease of the Go operator that this one replaces.
/// let manager = Manager::new("shop").replicas(Replicas::leader_elect().lease_name("4f1c.shop.example.com"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Replicas {
    pub(super) sharded: bool,
    pub(crate) lease_name: Option<String>,
    pub(super) timings: Timings,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timings {
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl Replicas {
    /// One replica runs every key. The others keep the controllers' own objects and warm reads cached, run
    /// their sources, and write nothing.
    pub fn leader_elect() -> Self {
        let [lease_duration, renew_deadline, retry_period] = [15, 10, 2].map(Duration::from_secs);
        let timings = Timings {
            lease_duration,
            renew_deadline,
            retry_period,
        };
        Self {
            sharded: false,
            lease_name: None,
            timings,
        }
    }

    /// The members of the fleet are spread over the replicas, and each connects only to its own. One
    /// replica is also the leader, and runs the keys of the home cluster.
    pub fn shard() -> Self {
        Self::leader_elect().sharded()
    }

    pub(crate) fn sharded(self) -> Self {
        Self {
            sharded: true,
            ..self
        }
    }

    /// The name of the leader's Lease, with which the names of the shards' Leases begin. The default is
    /// the manager's name.
    pub fn lease_name(self, name: impl Into<String>) -> Self {
        Self {
            lease_name: Some(name.into()),
            ..self
        }
    }

    /// How long a replica must have been silent before another takes its work. Default 15 s.
    pub fn lease_duration(mut self, lease_duration: Duration) -> Self {
        self.timings.lease_duration = lease_duration;
        self
    }

    /// How long a replica goes on writing after it sent its last successful renewal. Default 10 s. What is
    /// left of the lease duration is the time in which its writes in flight must land.
    pub fn renew_deadline(mut self, renew_deadline: Duration) -> Self {
        self.timings.renew_deadline = renew_deadline;
        self
    }

    /// The time between renewals, and between attempts after a failure. Default 2 s.
    pub fn retry_period(mut self, retry_period: Duration) -> Self {
        self.timings.retry_period = retry_period;
        self
    }

    pub(crate) fn is_sharded(&self) -> bool {
        self.sharded
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let Timings {
            lease_duration,
            renew_deadline,
            retry_period,
        } = self.timings;
        let problem = if retry_period.is_zero() {
            "the retry period must be above zero".into()
        } else if lease_duration > MAX_LEASE || lease_duration.subsec_nanos() != 0 {
            format!(
                "the lease duration ({lease_duration:?}) must be whole seconds, and at most a day"
            )
        } else if renew_deadline >= lease_duration {
            format!(
                "the renew deadline ({renew_deadline:?}) must be shorter than the lease duration \
                 ({lease_duration:?}), or two replicas could write at once"
            )
        } else if retry_period >= renew_deadline || retry_period * 6 / 5 >= renew_deadline {
            format!(
                "the renew deadline ({renew_deadline:?}) must be more than 1.2 times the retry period \
                 ({retry_period:?}), or a term would end before it is renewed"
            )
        } else if let Some(name) = self
            .lease_name
            .as_ref()
            .filter(|name| !self.is_usable(name))
        {
            let limit = self.longest_name();
            format!(
                "the Lease's name {name:?} may have at most {limit} lower-case letters, digits, inner dashes and dots"
            )
        } else {
            return Ok(());
        };
        Err(Error::new(Cause::Config, problem))
    }

    fn is_usable(&self, name: &str) -> bool {
        name.len() <= self.longest_name() && name.split('.').all(crate::types::name::is_dns_label)
    }

    /// Shards have the name as a label's value.
    fn longest_name(&self) -> usize {
        if self.sharded { 63 } else { 253 }
    }
}
