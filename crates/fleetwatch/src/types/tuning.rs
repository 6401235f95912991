//! Deadlines and limits, with defaults that suit most installations.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use crate::{Cause, Error, Kind, Result};

/// The deadlines and limits of a [`Manager`](crate::Manager).
#[derive(Clone, Debug)]
#[must_use]
pub struct Tuning {
    pub(crate) request_timeout: Duration,
    pub(crate) ping_interval: Duration,
    pub(crate) watch_timeout: Duration,
    pub(crate) check_interval: Duration,
    pub(crate) relist_period: Duration,
    pub(crate) sync_timeout: Duration,
    pub(crate) own_write_timeout: Duration,
    pub(crate) idle_grace: Duration,
    pub(crate) shutdown_grace: Duration,
    pub(crate) stall_timeout: Duration,
    pub(crate) seed: Option<u64>,
    pub(crate) virtual_time: Option<VirtualTime>,
    pub(crate) request_limit: Option<u32>,
    pub(crate) list_limit: usize,
    pub(crate) kind_list_limits: Vec<(Kind, usize)>,
    pub(crate) protobuf: bool,
    pub(crate) inspector_history: usize,
    pub(crate) decoded_budget: Option<usize>,
}

/// A time of day that follows Tokio's clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct VirtualTime {
    start: Timestamp,
    at: Instant,
}

impl VirtualTime {
    pub fn now(self) -> Timestamp {
        self.start
            .checked_add(self.at.elapsed())
            .unwrap_or(Timestamp::MAX)
    }
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            request_timeout: Duration::from_secs(30),
            ping_interval: Duration::from_secs(15),
            watch_timeout: Duration::from_secs(300),
            check_interval: Duration::from_secs(100),
            relist_period: Duration::from_secs(3600),
            sync_timeout: Duration::from_secs(30),
            own_write_timeout: Duration::from_secs(10),
            idle_grace: Duration::from_secs(60),
            shutdown_grace: Duration::from_secs(25),
            stall_timeout: Duration::from_secs(60),
            seed: None,
            virtual_time: None,
            request_limit: None,
            list_limit: 16,
            kind_list_limits: Vec::new(),
            protobuf: true,
            inspector_history: 32 << 20,
            decoded_budget: None,
        }
    }
}

impl Tuning {
    /// The deadline of a call, retries included, and the longest silence within a list. Default 30 s.
    pub fn request_timeout(self, request_timeout: Duration) -> Self {
        Self {
            request_timeout,
            ..self
        }
    }

    /// The silence after which an HTTP/2 connection is pinged, and the time it has to answer.
    /// Default 15 s.
    pub fn ping_interval(self, ping_interval: Duration) -> Self {
        Self {
            ping_interval,
            ..self
        }
    }

    /// A watch is renewed after one to two times this long. Default 5 min.
    pub fn watch_timeout(self, watch_timeout: Duration) -> Self {
        Self {
            watch_timeout,
            ..self
        }
    }

    /// An informer compares its cache with the server after one to 1.5 times this long, and renews a watch
    /// that has been silent for as long. That bounds how long a restore of etcd or a stuck watch goes
    /// unnoticed. Default 100 s.
    pub fn check_interval(self, check_interval: Duration) -> Self {
        Self {
            check_interval,
            ..self
        }
    }

    /// An informer lists again after one to two times this long, which heals whatever its checks
    /// missed. Unchanged objects wake nobody. Default 1 h.
    pub fn relist_period(self, relist_period: Duration) -> Self {
        Self {
            relist_period,
            ..self
        }
    }

    /// How long a read waits for its cache to load before it fails. Default 30 s.
    pub fn sync_timeout(self, sync_timeout: Duration) -> Self {
        Self {
            sync_timeout,
            ..self
        }
    }

    /// How long a read waits for the cache to show the key's own writes before it fails. Default 10 s.
    pub fn own_write_timeout(self, own_write_timeout: Duration) -> Self {
        Self {
            own_write_timeout,
            ..self
        }
    }

    /// How long an informer outlives its last reader. Default 60 s.
    pub fn idle_grace(self, idle_grace: Duration) -> Self {
        Self { idle_grace, ..self }
    }

    /// How long a shutdown waits for runs and tasks to finish. Default 25 s.
    pub fn shutdown_grace(self, shutdown_grace: Duration) -> Self {
        Self {
            shutdown_grace,
            ..self
        }
    }

    /// How long the runtime's threads may all be blocked before the process counts as stalled. For a controller
    /// whose workers all hang, it is added to that controller's timeout. Default 60 s.
    pub fn stall_timeout(self, stall_timeout: Duration) -> Self {
        Self {
            stall_timeout,
            ..self
        }
    }

    /// Seeds the jitter of retries and timers, generated names, and this replica's identity. It is for tests:
    /// two replicas must never have the same seed.
    pub fn seed(self, seed: u64) -> Self {
        Self {
            seed: Some(seed),
            ..self
        }
    }

    /// For a test on Tokio's paused clock. The time of day is `now` at this moment, and follows that clock. The
    /// manager starts no thread, so Leases and probes share the runtime with the reconcilers.
    pub fn virtual_time(self, now: Timestamp) -> Self {
        Self {
            virtual_time: Some(VirtualTime {
                start: now,
                at: Instant::now(),
            }),
            ..self
        }
    }

    /// The most requests a second to each cluster, with a burst of as many. A call waits for its turn within
    /// its deadline. Leases do not count. By default there is no limit.
    pub fn request_limit(self, per_second: u32) -> Self {
        Self {
            request_limit: Some(per_second),
            ..self
        }
    }

    /// How many lists may load at once across all clusters. Default 16.
    pub fn list_limit(self, list_limit: usize) -> Self {
        Self { list_limit, ..self }
    }

    /// Gives the lists of one kind a limit of their own, in place of the common one.
    pub fn list_limit_of(mut self, kind: Kind, limit: usize) -> Self {
        self.kind_list_limits.push((kind, limit));
        self
    }

    /// Whether caches ask for built-in kinds, and for metadata, as protobuf, which costs the server less
    /// than JSON. Readers see the same objects either way. Default on.
    pub fn protobuf(self, protobuf: bool) -> Self {
        Self { protobuf, ..self }
    }

    /// The bytes that the inspector may use for its history of runs. Default 32 MiB.
    pub fn inspector_history(self, bytes: usize) -> Self {
        Self {
            inspector_history: bytes,
            ..self
        }
    }

    /// The bytes that may go to keeping views, and whole objects that are read again and again, in decoded form.
    /// What does not fit is decoded at each read. The default is a quarter of the container's memory limit, or
    /// 2 GiB where there is no limit.
    pub fn decoded_budget(self, bytes: usize) -> Self {
        Self {
            decoded_budget: Some(bytes),
            ..self
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let durations = [
            ("request_timeout", self.request_timeout),
            ("ping_interval", self.ping_interval),
            ("watch_timeout", self.watch_timeout),
            ("check_interval", self.check_interval),
            ("relist_period", self.relist_period),
            ("sync_timeout", self.sync_timeout),
            ("own_write_timeout", self.own_write_timeout),
            ("idle_grace", self.idle_grace),
            ("shutdown_grace", self.shutdown_grace),
            ("stall_timeout", self.stall_timeout),
        ];
        if let Some((name, _)) = durations
            .iter()
            .find(|(_, value)| value.is_zero() || *value > MAX_WAIT)
        {
            return Err(Error::new(
                Cause::Config,
                format!("{name} must be above zero and at most ten years"),
            ));
        }
        if self.request_limit == Some(0) {
            return Err(Error::new(
                Cause::Config,
                "the request limit must be at least 1",
            ));
        }
        if self.list_limit == 0 || self.kind_list_limits.iter().any(|(_, limit)| *limit == 0) {
            return Err(Error::new(Cause::Config, "a list limit must be at least 1"));
        }
        Ok(())
    }
}

/// Keeps the sum of a time and a duration from overflowing.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(10 * 365 * 86_400);
