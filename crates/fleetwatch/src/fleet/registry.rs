//! Who is in the fleet, in what state, and who is told when that changes.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::watch;

use super::{Cluster, Connection};
use crate::{
    Cause, ClusterName, Error, Result,
    lease::{Listing, Term},
    util::ordered::{OrderedMap, OrderedSet},
};

pub(crate) type MemberLabels = Arc<BTreeMap<String, String>>;

/// A member's name, and which of the members that have borne it.
pub(super) type MemberId = (ClusterName, u64);

pub(crate) enum FleetEvent {
    Connected(Cluster),
    /// The member left or went to another replica, or its address turned out to lead to another cluster.
    Disconnected(ClusterName),
    /// A member that is not connected was listed, was dropped, or fails for a new cause.
    Changed(ClusterName),
    /// A member was listed, was dropped, or has other labels. Only those who follow labels hear of it.
    Labelled(ClusterName),
    /// A provider has given its first list, or failed to.
    Providers,
}

impl FleetEvent {
    pub fn member(&self) -> Option<&ClusterName> {
        match self {
            Self::Connected(cluster) => Some(cluster.name()),
            Self::Disconnected(name) | Self::Changed(name) | Self::Labelled(name) => Some(name),
            Self::Providers => None,
        }
    }
}

/// Called with the fleet's lock held, so it must not use the fleet.
pub(super) type Listener = Box<dyn Fn(&FleetEvent) + Send>;

pub(super) struct MemberState {
    pub serial: u64,
    pub provider: usize,
    /// In its provider's first list.
    pub initial: bool,
    pub wanted: watch::Sender<Result<Connection>>,
    /// Absent for as long as its provider has not been able to read them.
    pub labels: Option<MemberLabels>,
    pub cluster: Option<Cluster>,
    pub error: Option<Error>,
}

#[derive(Clone, Default)]
pub(super) struct ProviderState {
    pub has_listed: bool,
    pub error: Option<Error>,
}

#[derive(Default)]
pub(super) struct Registry {
    pub members: BTreeMap<ClusterName, MemberState>,
    pub providers: Vec<ProviderState>,
    /// By the member that they care about; `None` is all of them.
    pub listeners: OrderedMap<Option<ClusterName>, OrderedMap<u64, Listener>>,
    /// Present if the members are spread over replicas.
    pub share: Option<Share>,
    pub closed: bool,
    last_serial: u64,
}

impl Registry {
    pub fn serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    pub fn tell(&self, event: &FleetEvent) {
        match event.member() {
            Some(name) => {
                let concerned = [None, Some(name.clone())]
                    .into_iter()
                    .filter_map(|about| self.listeners.get(&about));
                concerned
                    .flat_map(OrderedMap::values)
                    .for_each(|listener| listener(event));
            }
            None => self
                .listeners
                .values()
                .flat_map(OrderedMap::values)
                .for_each(|listener| listener(event)),
        }
    }

    pub fn member_mut(&mut self, id: &MemberId) -> Option<&mut MemberState> {
        self.members
            .get_mut(&id.0)
            .filter(|member| member.serial == id.1)
    }

    pub fn remove(&mut self, name: &ClusterName) {
        let Some(member) = self.members.remove(name) else {
            return;
        };
        self.tell(&FleetEvent::Labelled(name.clone()));
        match member.cluster {
            Some(cluster) => self.disconnect(&cluster),
            None => self.tell(&FleetEvent::Changed(name.clone())),
        }
    }

    pub fn disconnect(&self, cluster: &Cluster) {
        cluster.disconnect();
        self.tell(&FleetEvent::Disconnected(cluster.name().clone()));
    }

    /// Fails until every provider has said who its members are, because "none" would be a lie (G2).
    pub fn check_known(&self) -> Result<()> {
        let unknown = || {
            Error::new(
                Cause::NotSynced,
                "the members of the fleet are not known yet",
            )
        };
        if self.closed {
            return Err(Error::new(Cause::Stopped, "the manager has stopped"));
        }
        let silent = self
            .providers
            .iter()
            .filter(|provider| !provider.has_listed);
        let problem = silent.min_by_key(|provider| provider.error.is_none());
        problem.map_or(Ok(()), |provider| {
            Err(provider.error.clone().unwrap_or_else(unknown))
        })
    }

    pub fn why_unlisted(&self, name: &ClusterName) -> Error {
        self.check_known().err().unwrap_or_else(|| {
            Error::new(Cause::UnknownCluster, "the fleet has no such member").in_cluster(name)
        })
    }

    /// Its cause is [`Cause::NotSynced`] for as long as waiting may help.
    pub fn cluster(&self, name: &ClusterName) -> Result<Cluster> {
        let Some(member) = self.members.get(name) else {
            return Err(self.why_unlisted(name));
        };
        member.cluster.clone().ok_or_else(|| {
            member
                .error
                .clone()
                .unwrap_or_else(|| self.why_unconnected(name))
        })
    }
}

/// The members that belong to this replica and to the others.
#[derive(Default)]
pub(super) struct Share {
    pub terms: OrderedMap<ClusterName, Term>,
    pub elsewhere: OrderedSet<ClusterName>,
    pub listing: tokio::sync::watch::Sender<Listing>,
}
