//! Objects that a key may have changed without learning how: the reply was lost, or says nothing of the object.

use foldhash::HashMap;
use tokio::time::Instant;

use crate::{
    ClusterName, Kind, ObjectName, ObjectRef, cache::Selection, util::ordered::OrderedSet,
};

/// Past this many of one kind, one new list costs less than asking about each, and takes no memory (G8).
const MAX_NAMES: usize = 64;

/// Every key has one, and nearly all are empty.
#[derive(Default)]
pub(crate) struct UnconfirmedWrites(Option<Box<ByKind>>);

type ByKind = HashMap<(ClusterName, Kind), OfKind>;

#[derive(Default)]
struct OfKind {
    names: OrderedSet<ObjectName>,
    /// Stands for the names that were forgotten then. A cache that was listed later shows those writes.
    overflowed_at: Option<Instant>,
}

impl UnconfirmedWrites {
    pub fn add(&mut self, object: &ObjectRef, now: Instant) {
        let of_kind = self
            .0
            .get_or_insert_default()
            .entry((object.cluster.clone(), object.kind.clone()))
            .or_default();
        of_kind.names.insert(object.name.clone());
        if of_kind.names.len() > MAX_NAMES {
            *of_kind = OfKind {
                names: OrderedSet::default(),
                overflowed_at: Some(now),
            };
        }
    }

    pub fn remove(&mut self, object: &ObjectRef) {
        let place = (object.cluster.clone(), object.kind.clone());
        let Some(of_kind) = self.0.as_mut().and_then(|all| all.get_mut(&place)) else {
            return;
        };
        of_kind.names.swap_remove(&object.name);
        if of_kind.names.is_empty() && of_kind.overflowed_at.is_none() {
            self.0
                .take_if(|all| all.remove(&place).is_some() && all.is_empty());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The objects that a read has to ask about, and how recent the list of its cache has to be.
    pub fn within(
        &self,
        cluster: &ClusterName,
        kind: &Kind,
        selection: &Selection,
    ) -> (Vec<ObjectName>, Option<Instant>) {
        let Some(of_kind) = self
            .0
            .as_ref()
            .and_then(|all| all.get(&(cluster.clone(), kind.clone())))
        else {
            return Default::default();
        };
        let names = of_kind
            .names
            .iter()
            .filter(|name| selection.may_include(name.path()));
        (names.cloned().collect(), of_kind.overflowed_at)
    }
}
