//! The workloads, and what they share.

mod admission;
mod bundled;
mod cache;
mod dependencies;
mod failover;
mod federation;
mod keys;
mod load;
mod members;
mod nic_policy;
mod operator;
mod propagation;
mod replay;
mod shards;
mod testing;
mod topology;

use std::{fmt, time::Duration};

use anyhow::Result;
use clap::ValueEnum;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{Options, contender::Contender, datasets::Dataset, results::Sheet};

#[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// 20,000 whole pods with a node index: sync, relist and events
    Pods,
    /// Reads of those pods: first and repeated, whole and through a view
    Reads,
    /// 20,000 pods without replicas
    UniquePods,
    /// 20,000 custom resources
    CustomResources,
    /// An operator with 10,000 parents of 3 children each
    Operator,
    /// That operator with 100 parents and a standby: failover after SIGTERM and after a kill
    Failover,
    /// 100 members that watch 3 kinds each
    Members,
    /// 5,000 admission reviews by a mutator and a validator
    Admission,
    /// 5,000 Deployments with a policy and a ConfigMap each, to 2 members, beside Karmada
    Propagation,
    /// fleetwatch alone: 100 objects, propagated to 100 and to 1,000 members
    FanOut,
    /// fleetwatch alone: 1,000 members, with and without 50 sick ones
    Fleet,
    /// fleetwatch alone: what 1,000 members cost while nothing changes
    Rest,
    /// fleetwatch alone: 300 members, sharded over 1 and over 3 replicas
    Shards,
    /// fleetwatch alone: an event beside 1,000 and 100,000 dependencies
    Dependencies,
    /// fleetwatch alone: the start of 300 and of 3,000 keys that each read something else
    Keys,
    /// fleetwatch alone: renewals, probes and memory while up to 3,000 keys list the same pods
    Load,
    /// fleetwatch alone: 200,000 pods, replayed
    Growth,
    /// fleetwatch alone: ten hours' worth of events on 20,000 pods, replayed
    Churn,
    /// `fleetwatch run federation` with a member of 20,000 pods
    Federation,
    /// `fleetwatch run nic-policy`: a pod's change at 150 and 1,500 nodes
    NicPolicy,
    /// `fleetwatch run topology` over 1,000 nodes
    Topology,
    /// The tutorial's test and its perturbation, on a real control plane and in memory
    Testing,
}

impl Workload {
    /// Returns nothing if the options leave nothing to measure.
    pub async fn median(self, options: &Options) -> Result<Option<Sheet>> {
        let mut sheets = Vec::new();
        for _ in 0..options.runs {
            sheets.extend(self.run(options).await?);
        }
        Ok(Sheet::median(sheets))
    }

    async fn run(self, options: &Options) -> Result<Option<Sheet>> {
        let size = options.size(self.full_size());
        if options.load_only {
            if let Some(dataset) = self.dataset() {
                dataset.load(size).await?;
            }
            return Ok(None);
        }
        let sheet = match self {
            Self::Pods => cache::follow_pods(options, size).await,
            Self::Reads => cache::read_pods(options, size).await,
            Self::UniquePods => cache::hold(options, Dataset::UniquePods, size).await,
            Self::CustomResources => cache::hold(options, Dataset::Apps, size).await,
            Self::Operator => operator::run(options, size).await,
            Self::Failover => failover::run(options, size).await,
            Self::Members => members::compare(options, size).await,
            Self::Admission => admission::run(options, size).await,
            Self::Propagation => propagation::compare(options, size).await,
            _ if !options.contenders().contains(&Contender::Fleetwatch) => return Ok(None),
            Self::FanOut => propagation::fan_out(options, size).await,
            Self::Fleet => members::large_fleet(options, size).await,
            Self::Rest => members::at_rest(options, size).await,
            Self::Shards => shards::run(options, size).await,
            Self::Dependencies => dependencies::run(options, size).await,
            Self::Keys => keys::run(options, size).await,
            Self::Load => load::run(options, size).await,
            Self::Growth => replay::growth(options, size).await,
            Self::Churn => replay::churn(options, size).await,
            Self::Federation => federation::run(options, size).await,
            Self::NicPolicy => nic_policy::run(options, size).await,
            Self::Topology => topology::run(options, size).await,
            Self::Testing => testing::run().await,
        };
        sheet.map(Some)
    }

    fn full_size(self) -> usize {
        match self {
            Self::Members | Self::Failover => 100,
            Self::Shards => 300,
            Self::Admission | Self::Propagation => 5_000,
            Self::FanOut | Self::Fleet | Self::Rest | Self::Topology => 1_000,
            Self::NicPolicy => 1_500,
            Self::Keys | Self::Load => 3_000,
            Self::Operator => 10_000,
            Self::Dependencies => 100_000,
            _ => 20_000,
        }
    }

    fn dataset(self) -> Option<Dataset> {
        match self {
            Self::Pods | Self::Reads | Self::Growth | Self::Churn | Self::Federation => {
                Some(Dataset::Pods)
            }
            Self::UniquePods => Some(Dataset::UniquePods),
            Self::CustomResources => Some(Dataset::Apps),
            Self::Operator | Self::Failover => Some(Dataset::Parents),
            Self::Members
            | Self::Admission
            | Self::Propagation
            | Self::FanOut
            | Self::Fleet
            | Self::Rest
            | Self::Shards
            | Self::Dependencies
            | Self::Keys
            | Self::Load
            | Self::NicPolicy
            | Self::Topology
            | Self::Testing => None,
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// Starts `count` writes at an even pace.
async fn paced(
    count: usize,
    per_second: u32,
    write: impl AsyncFn(usize) -> Result<()>,
) -> Result<()> {
    let (began, write) = (Instant::now(), &write);
    let on_time = |number: usize| async move {
        tokio::time::sleep_until(began + Duration::from_secs(number as u64) / per_second).await;
        write(number).await
    };
    stream::iter(0..count)
        .map(on_time)
        .buffered(8)
        .try_collect()
        .await
}

fn micros_each(total: Duration, count: usize) -> f64 {
    total.as_secs_f64() * 1e6 / count as f64
}

fn millis_since(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1e3
}
