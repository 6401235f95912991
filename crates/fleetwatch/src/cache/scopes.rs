//! The informers of one kind by their scopes, so that no step has to look at them all.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::interest::InformerId;
use crate::{
    object::Scope,
    types::name::split_path,
    util::{digest::digest, ordered::OrderedMap},
};

#[derive(Default)]
pub(super) struct Scopes {
    ids: OrderedMap<Scope, InformerId>,
    /// By the digest of the namespace and the name that the scope is confined to.
    by_place: HashMap<u64, SmallVec<[InformerId; 2]>>,
    /// The informers of single namespaces that are not dedicated.
    namespaces: HashMap<Arc<str>, u8>,
    /// How many of those hold whole objects.
    whole_namespaced: usize,
}

fn place_of(scope: &Scope) -> u64 {
    let mut terms = scope.dedicated.iter().flat_map(|it| &it.fields.0);
    let name = terms.find(|term| term.equal && &*term.field == "metadata.name");
    digest((
        scope.namespace.as_deref(),
        name.map(|term| term.value.as_str()),
    ))
}

impl Scopes {
    pub fn get(&self, scope: &Scope) -> Option<InformerId> {
        self.ids.get(scope).copied()
    }

    pub fn all(&self) -> Vec<Scope> {
        self.ids.keys().cloned().collect()
    }

    pub fn insert(&mut self, scope: &Scope, id: InformerId) {
        self.ids.insert(scope.clone(), id);
        self.by_place.entry(place_of(scope)).or_default().push(id);
        if let (Some(namespace), None) = (&scope.namespace, &scope.dedicated) {
            *self.namespaces.entry(namespace.clone()).or_default() += 1;
            self.whole_namespaced += usize::from(!scope.metadata_only);
        }
    }

    pub fn remove(&mut self, scope: &Scope) {
        let (Some(id), place) = (self.ids.swap_remove(scope), place_of(scope)) else {
            return;
        };
        if let Some(ids) = self.by_place.get_mut(&place) {
            ids.retain(|other| *other != id);
            if ids.is_empty() {
                self.by_place.remove(&place);
            }
        }
        if let (Some(namespace), None) = (&scope.namespace, &scope.dedicated) {
            self.whole_namespaced -= usize::from(!scope.metadata_only);
            match self.namespaces.get_mut(namespace) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.namespaces.remove(namespace)),
            }
        }
    }

    /// Every informer that could hold an object of this path, and perhaps a few more.
    pub fn that_may_hold(&self, path: &str) -> SmallVec<[InformerId; 4]> {
        let (namespace, name) = split_path(path);
        let places = [
            (namespace, Some(name)),
            (namespace, None),
            (None, Some(name)),
            (None, None),
        ];
        let lists = places
            .iter()
            .filter_map(|place| self.by_place.get(&digest(place)));
        let mut ids: SmallVec<[InformerId; 4]> = lists.flatten().copied().collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// The informers that may merge once the one with this scope is current. That one may too, unless it is dedicated.
    pub fn within(&self, scope: &Scope) -> Vec<InformerId> {
        match scope {
            Scope {
                dedicated: Some(_), ..
            } => Vec::new(),
            Scope {
                namespace: None, ..
            } => {
                let shared = self.ids.iter().filter(|(it, _)| it.dedicated.is_none());
                shared.map(|(_, id)| *id).collect()
            }
            _ => {
                let both = [true, false].map(|metadata_only| {
                    self.get(&Scope {
                        metadata_only,
                        ..scope.clone()
                    })
                });
                both.into_iter().flatten().collect()
            }
        }
    }

    /// How many namespaces have an informer of their own, and whether all of those hold only metadata.
    pub fn namespaced(&self) -> (usize, bool) {
        (self.namespaces.len(), self.whole_namespaced == 0)
    }
}
