//! What a cluster does by itself after a write. All of it is done before the next request.

mod definitions;
mod garbage;
mod namespaces;

use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    json::Json,
    kinds::{CLAIM_PROTECTION, CLAIMS, DEFINITIONS, PODS},
    request::Call,
    store::{Change, Key},
};

const CONTROLLER_MANAGER: &str = "kube-controller-manager";

impl Cluster {
    pub fn run_controllers(&mut self) {
        while let Some(change) = self.store.unseen.pop_front() {
            if *change.key.collection == *DEFINITIONS {
                self.sync_definitions(&change);
            } else if change.new.is_none() {
                self.finish_definition_of(&change.key);
            }
            if self.collects_garbage {
                self.collect_garbage(&change);
                self.protect_claims(&change);
                self.empty_namespace(&change);
            }
        }
    }

    /// Changes an object as a client would. A controller drops a refusal, as it would only retry.
    pub fn edit(
        &mut self,
        key: &Key,
        subresource: &'static str,
        manager: &str,
        change: impl FnOnce(&mut Value),
    ) {
        let (Some(resource), Some(old)) = (
            self.resource_in(&key.collection),
            self.store.get(key).cloned(),
        ) else {
            return;
        };
        let live = resource.read(&old);
        let mut object = live.clone().into_owned();
        change(&mut object);
        if object != *live {
            drop(self.replace(
                &Call::internal(resource, key, subresource, manager),
                &old,
                object,
                false,
            ));
        }
    }

    /// Deletes an object as a client would.
    fn remove(&mut self, key: &Key, policy: Option<&str>) {
        if let Some(resource) = self.resource_in(&key.collection) {
            let call = Call::internal(resource, key, "", CONTROLLER_MANAGER);
            drop(self.delete(&call, &json!({ "propagationPolicy": policy })));
        }
    }

    fn remove_finalizer(&mut self, key: &Key, manager: &str, finalizer: &str) {
        self.edit(key, "", manager, |object| {
            object
                .slot("metadata")
                .retain("finalizers", |it| it != finalizer)
        });
    }

    /// A deleted claim stays while a pod on a node uses it.
    fn protect_claims(&mut self, change: &Change) {
        if ![CLAIMS, PODS].contains(&&*change.key.collection) {
            return;
        }
        let is_unprotected =
            |claim: &Value| !is_ending(claim) && !claim.meta("finalizers").has(CLAIM_PROTECTION);
        if *change.key.collection == *CLAIMS
            && self
                .store
                .get(&change.key)
                .is_some_and(|it| is_unprotected(&it.value))
        {
            self.edit(&change.key, "", CONTROLLER_MANAGER, |claim| {
                claim.slot("metadata").push("finalizers", CLAIM_PROTECTION)
            });
        }
        let namespace = change.key.parts().0;
        let is_used = |name: &Value| {
            let pods = self
                .store
                .values(PODS, namespace)
                .filter(|pod| !pod["spec"]["nodeName"].is_blank());
            pods.flat_map(|pod| pod["spec"]["volumes"].items())
                .any(|it| it["persistentVolumeClaim"]["claimName"] == *name)
        };
        let unused = self
            .store
            .values(CLAIMS, namespace)
            .filter(|claim| is_ending(claim) && !is_used(claim.meta("name")));
        let keys: Vec<_> = unused
            .map(|claim| Key::new(CLAIMS, namespace, claim.meta("name").text()))
            .collect();
        for key in keys {
            self.remove_finalizer(&key, CONTROLLER_MANAGER, CLAIM_PROTECTION);
        }
    }
}

fn is_ending(object: &Value) -> bool {
    !object.meta("deletionTimestamp").is_null()
}
