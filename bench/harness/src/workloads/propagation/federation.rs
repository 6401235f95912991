//! A host, its members, and the programs of the contender that propagates between them.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fleetwatch_testenv::ControlPlane;
use kube::config::Kubeconfig;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::sources::{self, Mode};
use crate::{
    Options,
    api::{Api, items},
    certificate::Certificate,
    daemon::Daemon,
    generate,
};

const DEADLINE: Duration = Duration::from_secs(3600);
const JOIN_DEADLINE: Duration = Duration::from_secs(600);
/// A contender is at rest once it has done nothing for two of these in a row.
const WINDOW: Duration = Duration::from_secs(2);
/// How often it may come to rest with its work undone, as it does before a retry.
const FALSE_RESTS: usize = 15;

/// What differs between the contenders.
pub struct Setup {
    /// The commands of the programs that are restarted.
    pub controllers: Vec<Vec<String>>,
    /// The programs that the host needs in order to answer, which run throughout.
    pub servers: Vec<Daemon>,
    /// Its files last as long as the servers.
    pub _certificate: Option<Certificate>,
    /// The collection of the objects that stand for the members.
    pub clusters: &'static str,
    /// Makes the policy of a Deployment for this many members, and binds the two.
    pub policy: fn(&mut Value, usize, Mode) -> Value,
}

pub struct Federation<'a> {
    running: Vec<Daemon>,
    setup: Setup,
    pub host: ControlPlane,
    pub members: Vec<ControlPlane>,
    options: &'a Options,
}

/// The time and the CPU until a contender came to rest.
#[derive(Clone, Copy)]
pub struct Cost {
    pub time: Duration,
    pub cpu: Duration,
}

impl<'a> Federation<'a> {
    pub fn new(
        options: &'a Options,
        host: ControlPlane,
        members: Vec<ControlPlane>,
        setup: Setup,
    ) -> Self {
        Self {
            running: Vec::new(),
            setup,
            host,
            members,
            options,
        }
    }

    /// Lets the members join, then stores the sources while no controller runs.
    pub async fn load(&mut self, deployments: usize, mode: Mode) -> Result<()> {
        let api = Api::of(&self.host);
        api.create_all(generate::namespaces()).await?;
        self.start()?;
        let began = Instant::now();
        while !items(&mut api.get(self.setup.clusters).await?)
            .iter()
            .all(is_ready)
        {
            ensure!(
                began.elapsed() < JOIN_DEADLINE,
                "the members do not become ready"
            );
            self.programs().try_for_each(Daemon::check)?;
            sleep(WINDOW).await;
        }
        self.rest().await?;
        self.stop().await?;
        let (members, mut objects) = (self.members.len(), Vec::new());
        for (mut deployment, config_map) in sources::generate(deployments, members, mode)? {
            let policy = (self.setup.policy)(&mut deployment, members, mode);
            objects.extend([policy, config_map, deployment]);
        }
        api.create_all(objects).await
    }

    /// Starts the controllers, and waits until they rest and each member has exactly its copies.
    pub async fn converge(&mut self, mode: Mode) -> Result<Cost> {
        let shares = sources::shares(self.members.len(), mode);
        let wanted = sources::checksum(&Api::of(&self.host), shares).await?;
        let (began, before) = (Instant::now(), self.cpu()?);
        self.start()?;
        'waiting: for _ in 0..FALSE_RESTS {
            let (waited, cost) = (began.elapsed(), self.rest().await?);
            for member in &self.members {
                if sources::checksum(&Api::of(member), 1).await? != wanted {
                    continue 'waiting;
                }
            }
            return Ok(Cost {
                time: waited + cost.time,
                cpu: cost.cpu - before,
            });
        }
        bail!("a member's copies differ from the sources")
    }

    /// Waits until nothing is written and next to no CPU is used. Returns the wait and all CPU up to that rest.
    pub async fn rest(&mut self) -> Result<Cost> {
        // Each member is probed, also at rest.
        let allowance = WINDOW.mul_f64(0.03 + self.members.len() as f64 * 0.0002);
        let (began, mut calm_since) = (Instant::now(), None);
        let mut progress = self.progress().await?;
        while began.elapsed() < DEADLINE {
            let start = Cost {
                time: began.elapsed(),
                cpu: self.cpu()?,
            };
            sleep(WINDOW).await;
            self.programs().try_for_each(Daemon::check)?;
            if self.cpu()? - start.cpu > allowance {
                calm_since = None;
                continue;
            }
            // Asking costs the servers time, so it is left out while the CPU shows work.
            let earlier = std::mem::replace(&mut progress, self.progress().await?);
            match calm_since {
                Some(cost) if earlier == progress => return Ok(cost),
                _ => calm_since = Some(start),
            }
        }
        bail!("it does not come to rest")
    }

    /// Changes with each write.
    async fn progress(&self) -> Result<(f64, u64)> {
        let mut revisions = 0;
        for member in &self.members {
            revisions += member.revision().await?;
        }
        Ok((writes_to(&self.host).await?, revisions))
    }

    /// The write requests so far to the host and to members that are real servers, refused ones included.
    pub async fn writes(&self) -> Result<f64> {
        let mut writes = writes_to(&self.host).await?;
        for member in &self.members {
            writes += writes_to(member).await?;
        }
        Ok(writes)
    }

    pub fn cpu(&mut self) -> Result<Duration> {
        self.programs().map(|program| program.usage.cpu()).sum()
    }

    pub fn peaks_mib(&mut self) -> Result<Vec<f64>> {
        self.programs()
            .map(|program| program.usage.peak_rss_mib())
            .collect()
    }

    pub fn show_logs(&mut self) {
        self.programs()
            .for_each(|program| eprintln!("{}", program.log_tail()));
    }

    fn start(&mut self) -> Result<()> {
        for command in &self.setup.controllers {
            self.running
                .push(Daemon::start(self.options, &self.host, command)?);
        }
        Ok(())
    }

    pub async fn stop(&mut self) -> Result<()> {
        for controller in self.running.drain(..) {
            controller.stop().await?;
        }
        Ok(())
    }

    fn programs(&mut self) -> impl Iterator<Item = &mut Daemon> {
        self.running.iter_mut().chain(&mut self.setup.servers)
    }
}

pub fn member_name(number: usize) -> String {
    format!("member-{number}")
}

/// A member's authority, in base64.
pub fn authority_of(member: &ControlPlane) -> Result<String> {
    let cluster = Kubeconfig::from_yaml(&member.kubeconfig())?
        .clusters
        .remove(0)
        .cluster;
    cluster
        .and_then(|cluster| cluster.certificate_authority_data)
        .context("the member has no authority")
}

fn is_ready(cluster: &Value) -> bool {
    let mut conditions = cluster["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// Counts sources, copies, policies, records and Events. Leases and the members' health are left out.
async fn writes_to(plane: &ControlPlane) -> Result<f64> {
    let counts = |series: &str| {
        let has = |label: &str, values: &[&str]| {
            values
                .iter()
                .any(|value| series.contains(&format!(",{label}=\"{value}\"")))
        };
        let groups = [
            "core.kubeadmiral.io",
            "policy.karmada.io",
            "work.karmada.io",
        ];
        series.starts_with("apiserver_request_total{")
            && has("verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE"])
            && (has("group", &groups)
                || has(
                    "resource",
                    &["deployments", "configmaps", "namespaces", "events"],
                ))
            && !has("resource", &["federatedclusters"])
    };
    Api::of(plane).metric(counts).await
}
