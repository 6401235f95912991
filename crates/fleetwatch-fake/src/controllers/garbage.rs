//! The garbage collector: background, foreground and orphaning deletion.

use serde_json::Value;

use super::{CONTROLLER_MANAGER, is_ending};
use crate::{
    cluster::Cluster,
    json::{Json, quote},
    kinds,
    status::Status,
    store::{Change, Key},
    validation::metadata::{FOREGROUND, ORPHAN},
};

enum Owner {
    Present,
    /// It is being deleted in the foreground, and waits for its dependents.
    Waiting(Key),
    Gone,
    /// Its kind is not served, or cannot own this object.
    Unknown,
}

impl Cluster {
    pub(super) fn collect_garbage(&mut self, change: &Change) {
        if &*change.key.collection == "events" {
            return;
        }
        let (old, new) = (
            change.old.as_ref().map(|it| &it.value),
            change.new.as_ref().map(|it| &it.value),
        );
        let (old, new) = (old.unwrap_or(&Value::Null), new.unwrap_or(&Value::Null));
        if new.is_null() || waits(new) && !waits(old) {
            let uid = if new.is_null() { old } else { new }.meta("uid");
            for dependent in self.collectable_dependents(uid) {
                self.collect(&dependent);
            }
        }
        if is_ending(new) && new.meta("finalizers").has(ORPHAN) {
            self.orphan_dependents(&change.key, new.meta("uid"));
        }
        // A new reference to an owner that already waits is not looked at, until something else brings that owner up.
        let mut added = owners(new).iter().filter(|it| !owners(old).contains(it));
        if waits(new) && !waits(old)
            || added.any(|it| matches!(self.owner(it, &change.key), Owner::Gone))
        {
            self.collect(&change.key);
        }
        let still_blocks =
            |reference: &Value| owners(new).iter().any(|it| blocks(it, &reference["uid"]));
        for reference in owners(old) {
            let is_unblocked =
                reference["blockOwnerDeletion"].is_true() && !still_blocks(reference);
            if (new.is_null() || is_unblocked)
                && let Owner::Waiting(owner) = self.owner(reference, &change.key)
            {
                self.collect(&owner);
            }
        }
    }

    fn collectable_dependents(&self, uid: &Value) -> Vec<Key> {
        let mut dependents = self.store.dependents(uid.text());
        dependents.retain(|key| &*key.collection != "events");
        dependents
    }

    fn orphan_dependents(&mut self, owner: &Key, uid: &Value) {
        for dependent in self.collectable_dependents(uid) {
            self.remove_owners(&dependent, &[uid]);
        }
        self.remove_finalizer(owner, CONTROLLER_MANAGER, ORPHAN);
    }

    fn remove_owners(&mut self, key: &Key, uids: &[&Value]) {
        self.edit(key, "", CONTROLLER_MANAGER, |object| {
            object
                .slot("metadata")
                .retain("ownerReferences", |reference| {
                    !uids.contains(&&reference["uid"])
                });
        });
    }

    /// Deletes an object whose owners are gone, or lets it go once its own dependents are.
    fn collect(&mut self, key: &Key) {
        let Some(stored) = self.store.get(key).cloned() else {
            return;
        };
        let (object, uid) = (&stored.value, stored.value.meta("uid"));
        let dependents = self.collectable_dependents(uid);
        let dependents = dependents
            .into_iter()
            .filter_map(|key| Some((self.store.get(&key)?.clone(), key)));
        if waits(object) {
            let blocking: Vec<_> = dependents
                .filter(|(it, _)| owners(&it.value).iter().any(|it| blocks(it, uid)))
                .collect();
            if blocking.is_empty() {
                self.remove_finalizer(key, CONTROLLER_MANAGER, FOREGROUND);
            }
            for (_, dependent) in blocking.iter().filter(|(it, _)| !waits(&it.value)) {
                self.collect(dependent);
            }
            return;
        }
        if is_ending(object) || owners(object).is_empty() {
            return;
        }
        let dependents: Vec<_> = dependents.map(|(it, _)| waits(&it.value)).collect();
        let (mut is_owned, mut is_awaited, mut lost) = (false, false, Vec::new());
        for reference in owners(object) {
            match self.owner(reference, key) {
                Owner::Unknown => return,
                Owner::Present => is_owned = true,
                owner => {
                    is_awaited |= matches!(owner, Owner::Waiting(_));
                    lost.push(&reference["uid"]);
                }
            }
        }
        if is_owned {
            self.remove_owners(key, &lost);
        } else if is_awaited && !dependents.is_empty() {
            // Owners in a cycle would wait for each other.
            if dependents.contains(&true) {
                self.edit(key, "", CONTROLLER_MANAGER, |object| {
                    let references = object
                        .slot("metadata")
                        .items_mut("ownerReferences")
                        .iter_mut();
                    for reference in references.filter(|it| it["blockOwnerDeletion"].is_true()) {
                        reference.set("blockOwnerDeletion", false);
                    }
                });
            }
            self.remove(key, Some("Foreground"));
        } else {
            let policies = [(ORPHAN, "Orphan"), (FOREGROUND, "Foreground")];
            let chosen = policies
                .into_iter()
                .find(|(finalizer, _)| object.meta("finalizers").has(finalizer));
            self.remove(key, Some(chosen.map_or("Background", |(_, policy)| policy)));
        }
    }

    fn owner(&mut self, reference: &Value, dependent: &Key) -> Owner {
        let (api_version, kind, namespace) = (
            reference["apiVersion"].text(),
            reference["kind"].text(),
            dependent.parts().0,
        );
        let Some(resource) = self
            .resources()
            .find(|it| it.kind == kind && it.api_version == api_version)
        else {
            if kinds::is_built_in_group(api_version.rsplit_once('/').map_or("", |(group, _)| group))
            {
                self.note_refusal(&Status::not_modelled(format!(
                    "owners of the kind {}, so it keeps their dependents",
                    quote(kind)
                )));
            }
            return Owner::Unknown;
        };
        if resource.is_namespaced && namespace.is_empty() {
            return Owner::Unknown;
        }
        let key = resource.key(namespace, reference["name"].text());
        match self
            .store
            .get(&key)
            .filter(|owner| *owner.value.meta("uid") == reference["uid"])
        {
            Some(owner) if waits(&owner.value) => Owner::Waiting(key),
            Some(_) => Owner::Present,
            None => Owner::Gone,
        }
    }
}

fn owners(object: &Value) -> &[Value] {
    object.meta("ownerReferences").items()
}

fn blocks(reference: &Value, owner: &Value) -> bool {
    reference["uid"] == *owner && reference["blockOwnerDeletion"].is_true()
}

fn waits(object: &Value) -> bool {
    is_ending(object) && object.meta("finalizers").has(FOREGROUND)
}
