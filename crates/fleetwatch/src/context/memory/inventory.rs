//! The places where a key has made objects that the garbage collector will not remove.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// More places than this that differ only in name, namespace or member are noted as one that covers them all.
const MAX_ALIKE: usize = 64;
pub(crate) const LOCKS: usize = 64;

/// It is a stored format.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Place {
    /// Absent for the key's own cluster, so that the members of a fan-out share one entry. Empty for the hub.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<Via>,
    pub api_version: String,
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Present if the key may have the rights to only this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch_set: Option<String>,
}

/// The way to a place that is not in the hub or in one member.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Via {
    AnyMember,
    /// `Context::connect`, under the name in `cluster`.
    Connection,
}

pub(crate) type Inventory = BTreeSet<Place>;

/// The inventory as a key last saw it, for when someone replaces the object without its annotations.
pub(crate) struct KnownPlaces {
    pub uid: u64,
    pub places: Vec<Place>,
}

/// The members of a fan-out find a place missing at the same moment. They take turns, and all but the first
/// learn here that it has been added.
pub(crate) struct InventoryLocks(pub [tokio::sync::Mutex<Option<LastWrite>>; LOCKS]);

pub(crate) struct LastWrite {
    /// A digest of the object's uid and of the annotation's name.
    pub subject: u64,
    pub version: String,
    pub ended: Instant,
    pub inventory: Inventory,
}

impl Default for InventoryLocks {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Default::default()))
    }
}

impl Place {
    pub fn only(self, name: &str) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    pub fn patched_by(self, set: &str) -> Self {
        Self {
            patch_set: Some(set.into()),
            ..self
        }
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
        let any_name = Self {
            name: None,
            ..self.clone()
        };
        let mut all = vec![
            any_name.clone(),
            Self {
                namespace: None,
                ..any_name
            },
        ];
        if self.is_in_a_member() {
            let in_any = |place: &Self| Self {
                cluster: None,
                via: Some(Via::AnyMember),
                ..place.clone()
            };
            all.extend([in_any(self), in_any(&all[0]), in_any(&all[1])]);
        }
        all
    }
}

pub(crate) fn has(inventory: &Inventory, place: &Place) -> bool {
    inventory.contains(place) || place.wider().iter().any(|wider| inventory.contains(wider))
}

/// No place is ever taken out, so this keeps a key whose places come and go from filling the annotation.
pub(crate) fn add(inventory: &mut Inventory, place: &Place) {
    inventory.insert(place.clone());
    let stands_for_many =
        |wider: &Place| inventory.iter().filter(|it| wider.covers(it)).count() > MAX_ALIKE;
    if let Some(wider) = place.wider().into_iter().find(stands_for_many) {
        inventory.retain(|known| !wider.covers(known));
        inventory.insert(wider);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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
        for (members, namespaces, names) in [(1, 1, 5000), (1, 5000, 1), (5000, 1, 1), (97, 89, 83)]
        {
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
            assert_eq!(
                inventory.iter().all(|it| it.namespace.is_some()),
                namespaces == 1
            );
            assert_eq!(inventory.iter().all(|it| it.via.is_none()), members == 1);
        }
    }
}
