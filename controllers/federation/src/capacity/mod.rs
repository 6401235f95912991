//! Follows the nodes and pods of every member, and publishes each member's capacity as it changes.

mod demand;
mod ledger;
mod supply;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use fleetwatch::{
    BoxError, Change, ClusterName, Error, FleetChange, Object, ObjectName, Quantity, Query,
    Triggers,
};
use tokio::time::{Instant, sleep_until};

pub use self::{demand::Demand, ledger::Resources, supply::Supply};
use crate::status::Findings;

/// The least time between two publications, so that busy members do not flood the host with writes.
const SPACING: Duration = Duration::from_millis(750);

pub type Amounts = BTreeMap<String, Quantity>;

fn add(totals: &mut Amounts, amounts: &Amounts) {
    for (name, amount) in amounts {
        *totals.entry(name.clone()).or_default() += *amount;
    }
}

fn raise(amounts: &mut Amounts, floor: &Amounts) {
    for (name, least) in floor {
        let amount = amounts.entry(name.clone()).or_default();
        *amount = (*amount).max(*least);
    }
}

pub async fn follow(findings: Arc<Findings>, triggers: Triggers) -> Result<(), BoxError> {
    let mut node_changes = triggers.fleet().informer(Query::<Supply>::all())?.changes();
    let mut pod_changes = triggers.fleet().informer(Query::<Demand>::all())?.changes();
    let (mut nodes, mut pods) = (
        Ledgers::<ledger::Nodes>::default(),
        Ledgers::<ledger::Pods>::default(),
    );
    let filters = &findings.options.resource_aggregation_node_filter;
    let (mut changed, mut not_before) = (HashSet::<ClusterName>::new(), Instant::now());
    loop {
        tokio::select! {
            change = node_changes.next() => {
                let Some(change) = change else { return Ok(()) };
                changed.extend(nodes.handle(change, |ledger, old, new| {
                    old.or(new).inspect(|node| ledger.set(node.name(), new.map(|new| &**new), filters));
                }));
            }
            change = pod_changes.next() => {
                let Some(change) = change else { return Ok(()) };
                changed.extend(pods.handle(change, |ledger, old, new| {
                    ledger.replace(old.map(|old| &**old), new.map(|new| &**new));
                }));
            }
            () = sleep_until(not_before), if !changed.is_empty() => {
                for member in changed.drain() {
                    let both = nodes.complete(&member).zip(pods.complete(&member));
                    let capacity = both.map(|(nodes, pods)| Ok(ledger::resources(nodes?, pods?)));
                    if findings.set_capacity(&member, capacity) {
                        not_before = Instant::now() + SPACING;
                        triggers.wake(ObjectName::cluster_scoped(member.as_str()));
                    }
                }
            }
        }
    }
}

/// The ledger of one kind in each member.
#[derive(Default)]
struct Ledgers<L>(HashMap<ClusterName, Followed<L>>);

#[derive(Default)]
struct Followed<L> {
    ledger: L,
    synced: bool,
    undecodable: BTreeMap<ObjectName, Error>,
}

impl<L: Default> Ledgers<L> {
    /// Books a change as an old and a new state. Returns the member whose capacity may have changed.
    fn handle<V>(
        &mut self,
        change: FleetChange<V>,
        book: impl FnOnce(&mut L, Option<&Object<V>>, Option<&Object<V>>),
    ) -> Option<ClusterName> {
        let (member, change) = match change {
            FleetChange::Changed(member, change) => (member, change),
            FleetChange::Joined(member) | FleetChange::Left(member) => {
                return self.0.remove(&member).map(|_| member);
            }
            _ => return None,
        };
        let followed = self.0.entry(member.clone()).or_default();
        let (mut old, mut new) = (None, None);
        match change {
            Change::Added(object) => new = Some(object),
            Change::Updated {
                old: before,
                new: after,
            } => (old, new) = (Some(before), Some(after)),
            Change::Deleted(object) => old = Some(object),
            Change::Undecodable { object, error, .. } => {
                drop(followed.undecodable.insert(object.name, error))
            }
            Change::UndecodableDeleted(object) => drop(followed.undecodable.remove(&object.name)),
            Change::Synced => followed.synced = true,
            _ => {}
        }
        if let Some(object) = old.as_ref().or(new.as_ref()) {
            followed.undecodable.remove(&object.object_name());
            book(&mut followed.ledger, old.as_ref(), new.as_ref());
        }
        followed.synced.then_some(member)
    }

    /// Nothing until the member's objects have all been seen, and an error while one cannot be counted.
    fn complete(&self, member: &ClusterName) -> Option<Result<&L, String>> {
        let followed = self.0.get(member).filter(|followed| followed.synced)?;
        Some(
            followed
                .undecodable
                .values()
                .next()
                .map_or(Ok(&followed.ledger), |error| Err(error.to_string())),
        )
    }
}
