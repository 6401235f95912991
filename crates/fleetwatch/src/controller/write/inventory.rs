//! Where a key has made objects that the garbage collector will not remove, so that none is forgotten (G10).
//!
//! The places are listed in an annotation on the key's own object, each before anything is made there.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Lifecycle, Link, PatchSet,
    desired::{Desired, can_own},
    merge::field_of,
    only_named,
    precondition::guarded,
    refuse, same_object,
    set::labelled,
    was_made_by, write_all,
};
use crate::{
    Cause, Cleanup, ClusterName, Error, Kind, LabelSelector, ObjectName, Result,
    cache::{Interest, Lens, Role},
    client::Verb,
    controller::run::Progress,
    digest::digest,
    object::{KEY_LABEL, Record, Scope, version},
};

/// Half of what the server allows for all annotations of an object.
const MAX_ANNOTATION: usize = 128 << 10;
/// More places than this that differ only in name, namespace or member are noted as one that covers them all.
const MAX_ALIKE: usize = 64;
const LOCKS: usize = 64;

/// It is a stored format.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Place {
    /// Absent for the key's own cluster, so that the members of a fan-out share one entry. Empty for the hub.
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    via: Option<Via>,
    api_version: String,
    kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    /// Present if the key may have the rights to only this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_set: Option<String>,
}

/// The way to a place that is not in the hub or in one member.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Via {
    AnyMember,
    /// `Context::connect`, under the name in `cluster`.
    Connection,
}

pub(crate) type Inventory = BTreeSet<Place>;

/// The inventory as a key last saw it, for when someone replaces the object without its annotations.
pub(crate) struct KnownPlaces {
    uid: u64,
    places: Vec<Place>,
}

/// The members of a fan-out find a place missing at the same moment. They take turns, and all but the first
/// learn here that it has been added.
pub(crate) struct InventoryLocks([tokio::sync::Mutex<Option<LastWrite>>; LOCKS]);

struct LastWrite {
    /// A digest of the object's uid and of the annotation's name.
    subject: u64,
    version: String,
    inventory: Inventory,
}

impl Default for InventoryLocks {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Default::default()))
    }
}

impl Place {
    pub(super) fn of(link: &Link, kind: &Kind, namespace: Option<&str>) -> Self {
        let cluster = link.cluster.name();
        let via = link.connected(|it| it.client().id == link.cluster.client().id).map(|_| Via::Connection);
        Self {
            cluster: (via.is_some() || *cluster != link.run.handle.key.cluster)
                .then(|| cluster.as_str().into()),
            via,
            api_version: kind.api_version().into(),
            kind: kind.name().into(),
            namespace: namespace.map(String::from),
            name: None,
            patch_set: None,
        }
    }

    pub(super) fn only(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    pub(super) fn patched_by(self, set: &str) -> Self {
        Self { patch_set: Some(set.into()), ..self }
    }

    fn is_in_a_member(&self) -> bool {
        match self.via {
            None => self.cluster.as_ref().is_some_and(|name| !name.is_empty()),
            Some(via) => via == Via::AnyMember,
        }
    }

    fn covers(&self, other: &Self) -> bool {
        let covers = |wide: &Option<String>, narrow| wide.is_none() || wide == narrow;
        let in_cluster = match self.via {
            Some(Via::AnyMember) => other.is_in_a_member(),
            via => (via, &self.cluster) == (other.via, &other.cluster),
        };
        in_cluster
            && (&self.api_version, &self.kind, &self.patch_set)
                == (&other.api_version, &other.kind, &other.patch_set)
            && covers(&self.namespace, &other.namespace)
            && covers(&self.name, &other.name)
    }

    /// Places that cover this one, from those that need the fewest rights.
    fn wider(&self) -> Vec<Self> {
        let any_name = Self { name: None, ..self.clone() };
        let mut all = vec![any_name.clone(), Self { namespace: None, ..any_name }];
        if self.is_in_a_member() {
            let in_any = |place: &Self| Self { cluster: None, via: Some(Via::AnyMember), ..place.clone() };
            all.extend([in_any(self), in_any(&all[0]), in_any(&all[1])]);
        }
        all
    }
}

fn has(inventory: &Inventory, place: &Place) -> bool {
    inventory.contains(place) || place.wider().iter().any(|wider| inventory.contains(wider))
}

/// No place is ever taken out, so this keeps a key whose places come and go from filling the annotation.
fn add(inventory: &mut Inventory, place: &Place) {
    inventory.insert(place.clone());
    let stands_for_many = |wider: &Place| inventory.iter().filter(|it| wider.covers(it)).count() > MAX_ALIKE;
    if let Some(wider) = place.wider().into_iter().find(stands_for_many) {
        inventory.retain(|known| !wider.covers(known));
        inventory.insert(wider);
    }
}

fn stored_in(record: &Record, annotation: &str) -> Inventory {
    let text = field_of(&record.json(), &["metadata", "annotations", annotation]);
    serde_json::from_str(text.as_str().unwrap_or_default()).unwrap_or_default()
}

impl Link {
    /// The key's object, if its controller has a clean-up hook that could use an inventory.
    fn keeper_of_inventory(&self) -> Option<&Arc<Record>> {
        self.run.primary.get().filter(|_| self.run.plan.get().is_some_and(|plan| plan.has_finalizer()))
    }

    pub(super) fn needs_inventory(&self, desired: &Desired) -> bool {
        let is_collected =
            |own: &Arc<Record>| desired.owner.as_ref().is_some_and(|owner| owner.uid() == own.uid());
        self.keeper_of_inventory().is_some_and(|own| desired.label(KEY_LABEL).is_some() && !is_collected(own))
    }

    fn with_inventory<T>(&self, primary: &Record, access: impl FnOnce(&mut Inventory) -> T) -> Option<T> {
        let annotation = || self.run.inventory_annotation();
        self.run.with_progress(|progress| {
            access(progress.inventory.get_or_insert_with(|| stored_in(primary, &annotation())))
        })
    }

    pub(super) async fn add_to_inventory(&self, place: Place) -> Result<()> {
        let Some(primary) = self.keeper_of_inventory() else { return Ok(()) };
        if self.store_unless_listed(primary, place).await? {
            self.remember_inventory(primary);
        }
        Ok(())
    }

    /// Returns whether the place is new.
    async fn store_unless_listed(&self, primary: &Arc<Record>, place: Place) -> Result<bool> {
        if self.with_inventory(primary, |inventory| has(inventory, &place)) == Some(true) {
            return Ok(false);
        }
        let mut stored = match Box::pin(self.store_place(primary, &place)).await {
            // A member that was down cleans up after an object that has gone meanwhile.
            Err(error) if error.cause() == Cause::Gone && primary.deleting => Inventory::from([place]),
            outcome => outcome?,
        };
        self.with_inventory(primary, |inventory| inventory.append(&mut stored));
        Ok(true)
    }

    fn remember_inventory(&self, primary: &Record) {
        let places: Vec<_> =
            self.with_inventory(primary, |all| all.iter().cloned().collect()).unwrap_or_default();
        let known =
            (!places.is_empty()).then(|| Box::new(KnownPlaces { uid: digest(primary.uid()), places }));
        self.run.with_progress(|progress| progress.memory.places = known);
    }

    /// Before a run calls the controller's code, stores again what the annotation has lost.
    pub async fn restore_inventory(&self) -> Result<()> {
        let Some(primary) = self.keeper_of_inventory() else { return Ok(()) };
        let known = |progress: &mut Progress| {
            let known = progress.memory.places.as_ref().filter(|known| known.uid == digest(primary.uid()));
            known.map(|known| known.places.clone())
        };
        for place in self.run.with_progress(known).flatten().unwrap_or_default() {
            self.store_unless_listed(primary, place).await?;
        }
        self.remember_inventory(primary);
        Ok(())
    }

    /// Returns the inventory as that leaves it.
    async fn store_place(&self, primary: &Arc<Record>, place: &Place) -> Result<Inventory> {
        let (object, annotation) = (primary.reference(), self.run.inventory_annotation());
        let subject = digest((primary.uid(), &annotation));
        let mut last = self.run.installation.inventory_locks.0[subject as usize % LOCKS].lock().await;
        if let Some(last) =
            last.as_ref().filter(|last| last.subject == subject && has(&last.inventory, place))
            && version::is_before(primary.version(), &last.version)
        {
            return Ok(last.inventory.clone());
        }
        let link = self.to_origin_of(primary)?;
        let plan = |live: Option<&Record>| {
            let live = same_object(live, primary)?;
            let mut inventory = stored_in(live, &annotation);
            if has(&inventory, place) {
                return Ok(None);
            }
            add(&mut inventory, place);
            let text = json!(inventory).to_string();
            if text.len() > MAX_ANNOTATION {
                let problem = format!(
                    "its key has used over {} kinds, patch sets and connections",
                    inventory.len() - 1
                );
                return Err(refuse(&object, Cause::Invalid, problem));
            }
            let patch = json!({"metadata": {"annotations": {&annotation: text}}});
            Ok(Some(link.call(Verb::Patch, &object).body(&guarded(&patch, live))))
        };
        let stored = link.converge(&object, Some(primary.clone()), plan).await?.record;
        let inventory = stored_in(&stored, &annotation);
        *last = Some(LastWrite { subject, version: stored.version().into(), inventory: inventory.clone() });
        Ok(inventory)
    }

    pub async fn remove_all(&self) -> Result<Cleanup> {
        let Some(primary) = self.keeper_of_inventory() else {
            return Err(Error::new(
                Cause::Invalid,
                "`remove_all` works only in a controller with a clean-up hook",
            ));
        };
        let inventory = self.with_inventory(primary, |inventory| inventory.clone()).unwrap_or_default();
        let mut clearings = Vec::new();
        for place in &inventory {
            for link in self.links_to(place).await? {
                clearings.push(async move { link?.clear(place, primary).await });
            }
        }
        let mut cleanup = Cleanup::Done;
        for outcome in write_all(clearings).await {
            match outcome {
                Ok(Cleanup::Done) => {}
                Ok(pending) => cleanup = pending,
                // The member has left the fleet, or the kind's objects have gone with its CRD.
                Err(error) if matches!(error.cause(), Cause::UnknownCluster | Cause::NotServed) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(cleanup)
    }

    async fn links_to(&self, place: &Place) -> Result<Vec<Result<Self>>> {
        let name = match place.cluster.as_deref() {
            None => self.run.handle.key.cluster.clone(),
            Some("") => ClusterName::home(),
            Some(member) => member.into(),
        };
        let unconnected = || {
            let problem = "this key has objects there; call `connect` with that name before `remove_all`";
            Error::new(Cause::Invalid, problem).in_cluster(&name)
        };
        Ok(match place.via {
            Some(Via::AnyMember) => self.members().await?.into_values().collect(),
            Some(Via::Connection) => {
                vec![self.connected(|it| *it.name() == name).map(|it| self.on(it)).ok_or_else(unconnected)]
            }
            None if name == *self.cluster.name() && place.cluster.is_none() => vec![Ok(self.clone())],
            None => vec![self.member(&name).await],
        })
    }

    async fn clear(self, place: &Place, primary: &Record) -> Result<Cleanup> {
        let kind = Kind::new(&place.api_version, &place.kind);
        if let Some(name) = &place.patch_set {
            let set = PatchSet::new(self, kind, name);
            let set = if let Some(namespace) = &place.namespace { set.namespace(namespace) } else { set };
            return set.clear().await.map(|_| Cleanup::Done);
        }
        let names = self.run.names();
        let namespace = place.namespace.as_deref();
        let mut selection =
            labelled(namespace.map(Arc::from), true, LabelSelector::equals(KEY_LABEL, &names.key_hash));
        if let Some(name) = &place.name {
            let name = ObjectName::from_path(&crate::name::path_of(namespace, name));
            selection.scope = Scope { metadata_only: true, ..only_named(&name) };
        }
        let found = self
            .read(&kind, Interest { selection, lens: Lens::Fields(Arc::default()), role: Role::Write })
            .await?;
        let is_unwanted =
            |record: &Record| was_made_by(names, record) && !is_left_to_the_collector(record, primary);
        let deletes = found.into_iter().map(|found| self.delete_if(found.record, is_unwanted));
        let deleted = write_all(deletes.collect()).await.into_iter().collect::<Result<Vec<_>>>()?;
        let is_pending = deleted.iter().flatten().any(|receipt| receipt.is_terminating());
        Ok(if is_pending { Cleanup::Pending } else { Cleanup::Done })
    }
}

/// A child of the key's object goes with it, or stays if the user chose to orphan it.
fn is_left_to_the_collector(child: &Record, primary: &Record) -> bool {
    let owners = Lifecycle::of(child).unwrap_or_default().owner_references;
    can_own(primary, &child.reference())
        && (owners.is_empty() || owners.iter().any(|owner| owner.uid == primary.uid()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_places_never_change() {
        let stored = json!([
            {"apiVersion": "v1", "kind": "Node", "patchSet": "labels"},
            {"via": "anyMember", "apiVersion": "v1", "kind": "Pod"},
            {"cluster": "eu", "apiVersion": "v1", "kind": "Secret", "namespace": "a", "name": "b"},
            {"cluster": "new", "via": "connection", "apiVersion": "v1", "kind": "Secret"},
        ]);
        let inventory = Inventory::deserialize(&stored).unwrap();
        assert_eq!(inventory.iter().nth(2).unwrap().name.as_deref(), Some("b"));
        assert_eq!(json!(inventory), stored);
    }

    #[test]
    fn places_that_come_and_go_stay_covered_in_bounded_room() {
        for (members, namespaces, names) in [(1, 1, 5000), (1, 5000, 1), (5000, 1, 1), (97, 89, 83)] {
            let place = |n: usize| {
                let [cluster, namespace, name] =
                    [members, namespaces, names].map(|count| (n % count).to_string());
                let place = json!({"cluster": cluster, "apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name});
                Place::deserialize(place).unwrap()
            };
            let mut inventory = Inventory::new();
            for place in (0..5000).map(place) {
                if !has(&inventory, &place) {
                    add(&mut inventory, &place);
                }
                assert!(inventory.len() <= MAX_ALIKE);
            }
            assert!((0..5000).all(|n| has(&inventory, &place(n))));
            // Nothing is widened further than it has to be.
            assert_eq!(inventory.iter().all(|it| it.namespace.is_some()), namespaces == 1);
            assert_eq!(inventory.iter().all(|it| it.via.is_none()), members == 1);
        }
    }
}
