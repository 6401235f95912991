//! The barrier over the initial fleet.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::Fleet;
use crate::{Cause, ClusterName, Error, Result};

/// How the start of the fleet went, from [`Handle::fleet_synced`](crate::Handle::fleet_synced).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FleetSync {
    /// Each member of the providers' first lists that is still listed, and is not another replica's: synced,
    /// or why it is not.
    pub members: BTreeMap<ClusterName, Result<()>>,
    /// The failures of providers. While one has never listed its members, those are missing above.
    pub provider_errors: Vec<Error>,
}

impl Fleet {
    /// `informers_started` completes once the controllers have seen every member connected so far.
    pub(crate) async fn barrier<F: Future>(&self, informers_started: impl Fn() -> F) -> FleetSync {
        let all_heard = |fleet: &Self| {
            let registry = fleet.0.registry.lock();
            let heard = registry
                .providers
                .iter()
                .all(|provider| provider.has_listed || provider.error.is_some());
            let initial = registry
                .members
                .iter()
                .filter(|(_, member)| member.initial)
                .map(|(name, _)| name.clone());
            (heard || registry.closed)
                .then(|| initial.collect::<Vec<_>>())
                .ok_or_else(|| Error::new(Cause::NotSynced, ""))
        };
        let initial = self.settled(all_heard).await.unwrap_or_default();
        let connection = |fleet: &Self, name| {
            let registry = fleet.0.registry.lock();
            if registry.awaits_lease(name) {
                Err(Error::new(Cause::NotSynced, ""))
            } else {
                registry.cluster(name)
            }
        };
        let connections = join_all(
            initial
                .iter()
                .map(|name| self.settled(move |fleet| connection(fleet, name))),
        )
        .await;
        informers_started().await;
        let syncs = join_all(
            connections
                .into_iter()
                .map(|cluster| async { cluster?.cache().settled().await }),
        )
        .await;
        let mut members: BTreeMap<_, _> = initial.into_iter().zip(syncs).collect();
        let registry = self.0.registry.lock();
        members
            .retain(|name, _| registry.members.contains_key(name) && !registry.is_elsewhere(name));
        drop(registry);
        FleetSync {
            members,
            provider_errors: self.provider_errors(),
        }
    }
}
