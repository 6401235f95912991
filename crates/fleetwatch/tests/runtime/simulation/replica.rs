//! One replica of the operator, with a proxy of its own in front of each cluster.

use std::collections::BTreeSet;

use fleetwatch::{ClusterName, Connection, Replicas, Running, providers::Roster};
use fleetwatch_testenv::{ControlPlane, FaultProxy};
use tokio::sync::watch;

use super::operator::{SharedNotes, operator};

/// Clusters are known by their place in this list.
pub const CLUSTERS: [&str; 3] = ["hub", "east", "west"];
pub const HUB: usize = 0;
pub const MEMBERS: [usize; 2] = [1, 2];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Alone,
    Leader,
    Shards,
}

pub struct Replica {
    pub proxies: Vec<FaultProxy>,
    pub running: Option<Running>,
    pub listed: watch::Sender<BTreeSet<usize>>,
}

impl Replica {
    pub fn new(clusters: &[ControlPlane]) -> Self {
        Self {
            proxies: clusters
                .iter()
                .map(|cluster| FaultProxy::start(cluster).unwrap())
                .collect(),
            running: None,
            listed: watch::Sender::new(MEMBERS.into()),
        }
    }

    /// It stays down if it cannot reach the hub, as a pod does until its next restart.
    pub async fn start(&mut self, mode: Mode, notes: &SharedNotes) {
        let configs: Vec<_> = self.proxies.iter().map(FaultProxy::config).collect();
        let listed = self.listed.subscribe();
        let provider = move |roster: Roster| {
            let (mut listed, configs) = (listed.clone(), configs.clone());
            async move {
                loop {
                    let member = |&it: &usize| {
                        (
                            ClusterName::from(CLUSTERS[it]),
                            Ok(Connection::trusted(configs[it].clone())),
                        )
                    };
                    roster.set(
                        listed
                            .borrow_and_update()
                            .iter()
                            .map(member)
                            .collect::<Vec<_>>(),
                    );
                    listed.changed().await?;
                }
            }
        };
        let manager = self.proxies[HUB].connect(operator(notes)).members(provider);
        let manager = match mode {
            Mode::Alone => manager,
            Mode::Leader => manager.replicas(Replicas::leader_elect()),
            Mode::Shards => manager.replicas(Replicas::shard()),
        };
        self.running = manager.start().await.ok();
    }
}
