//! Probes every joined cluster, each in a task of its own.

mod damping;
mod probe;

use std::{collections::HashMap, sync::Arc, time::Duration};

use fleetwatch::{BoxError, Cause, Change, ClusterName, Informer, ObjectName, Triggers};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tokio_util::task::AbortOnDropHandle;

use self::damping::Damper;
pub use self::probe::Observation;
use crate::{
    api::{self, Condition, OFFLINE, READY},
    status::Findings,
};

const OWNERSHIP_POLL: Duration = Duration::from_secs(1);

/// The outcome of one probe.
pub struct Probe {
    /// The FederatedCluster that it is about.
    pub uid: String,
    pub time: Timestamp,
    pub observation: Observation,
    /// Whether damping lets it replace the stored conditions.
    pub admitted: bool,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Stored {
    status: Status,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

pub async fn follow(findings: Arc<Findings>, triggers: Triggers) -> Result<(), BoxError> {
    let clusters = triggers.hub().informer(api::clusters::<Stored>())?;
    let (mut changes, mut probers) = (clusters.changes(), HashMap::new());
    while let Some(change) = changes.next().await {
        let (cluster, exists) = match change {
            Change::Added(cluster) | Change::Updated { new: cluster, .. } => (cluster, true),
            Change::Deleted(cluster) => (cluster, false),
            _ => continue,
        };
        let conditions = &cluster.status.conditions;
        if !exists || !api::is_joined(conditions) {
            probers.remove(cluster.uid());
            continue;
        }
        probers.entry(cluster.uid().to_owned()).or_insert_with(|| {
            let period = findings.options.cluster_health_check_period;
            let last_probe =
                api::find(conditions, READY).and_then(|ready| ready.last_probe_time.as_ref());
            let delay = last_probe.map(|time| api::remaining(period, time, Timestamp::now()));
            let prober = Prober {
                member: cluster.name().into(),
                uid: cluster.uid().into(),
                clusters: clusters.clone(),
                findings: findings.clone(),
                triggers: triggers.clone(),
            };
            AbortOnDropHandle::new(tokio::spawn(prober.run(delay.unwrap_or_default())))
        });
    }
    Ok(())
}

struct Prober {
    member: ClusterName,
    uid: String,
    clusters: Informer<Stored>,
    findings: Arc<Findings>,
    triggers: Triggers,
}

impl Prober {
    /// Whether the member's Lease is not this shard's, which says nothing about its health.
    fn is_anothers(&self) -> bool {
        self.triggers
            .fleet()
            .get(&self.member)
            .is_err_and(|error| error.cause() == Cause::NotOwner)
    }

    async fn run(self, delay: Duration) {
        let (options, name) = (
            &self.findings.options,
            ObjectName::cluster_scoped(self.member.as_str()),
        );
        let mut damper = Damper::new(options.cluster_status_threshold);
        let mut ticks = interval_at(Instant::now() + delay, options.cluster_health_check_period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let began = ticks.tick().await;
            if self.is_anothers() {
                self.findings.forget_probe(&self.uid, None);
                damper = Damper::new(options.cluster_status_threshold);
                ticks.reset_after(OWNERSHIP_POLL);
                continue;
            }
            let observation =
                probe::observe(self.triggers.fleet(), &self.member, &self.findings).await;
            if self.is_anothers() {
                continue;
            }
            let Ok(Some(cluster)) = self.clusters.get(&name) else {
                continue;
            };
            let status =
                |type_| api::find(&cluster.status.conditions, type_).map(|stored| stored.status);
            let admitted = damper.admits(
                observation.pair(),
                status(READY).zip(status(OFFLINE)),
                began,
            );
            self.findings.post_probe(Probe {
                uid: self.uid.clone(),
                time: Timestamp::now(),
                observation,
                admitted,
            });
            self.triggers.wake(name.clone());
        }
    }
}

impl Drop for Prober {
    fn drop(&mut self) {
        self.findings.forget_probe(&self.uid, None);
    }
}
