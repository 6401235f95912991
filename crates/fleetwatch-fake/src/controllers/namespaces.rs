//! Empties a deleted namespace, and then lets it go.

use std::collections::BTreeMap;

use super::{CONTROLLER_MANAGER, is_ending};
use crate::{
    cluster::Cluster,
    json::Json,
    kinds::{NAMESPACES, PODS, condition, set_condition},
    store::{Change, Key},
};

const STEPS: [(&str, &str, &str); 3] = [
    (
        "NamespaceDeletionDiscoveryFailure",
        "ResourcesDiscovered",
        "All resources successfully discovered",
    ),
    (
        "NamespaceDeletionGroupVersionParsingFailure",
        "ParsedGroupVersions",
        "All legacy kube types successfully parsed",
    ),
    (
        "NamespaceDeletionContentFailure",
        "ContentDeleted",
        "All content successfully deleted, may be waiting on finalization",
    ),
];

impl Cluster {
    pub(super) fn empty_namespace(&mut self, change: &Change) {
        let name = match change.key.parts() {
            (_, name) if *change.key.collection == *NAMESPACES => name,
            (namespace, _) => namespace,
        };
        if !self
            .store
            .find(NAMESPACES, name)
            .is_some_and(|it| is_ending(it) && it["spec"]["finalizers"].has("kubernetes"))
        {
            return;
        }
        // The last of several changes does the work for all of them.
        if self
            .store
            .unseen
            .back()
            .is_some_and(|next| next.key.parts().0 == name)
        {
            return;
        }
        for key in self.store.keys(&PODS.into(), name) {
            self.remove(&key, Some("Background"));
        }
        // The rest stays for as long as a pod does, and the conditions count nothing meanwhile.
        let has_pods = self.store.values(PODS, name).next().is_some();
        let resources: Vec<_> = self
            .stored_resources()
            .filter(|it| it.is_namespaced && !has_pods)
            .cloned()
            .collect();
        let (mut remaining, mut finalizers) = (Vec::new(), BTreeMap::<String, usize>::new());
        for resource in &resources {
            for key in self.store.keys(&resource.collection, name) {
                self.remove(&key, Some("Background"));
            }
            let left: Vec<_> = self.store.values(&resource.collection, name).collect();
            for finalizer in left
                .iter()
                .flat_map(|object| object.meta("finalizers").items())
            {
                *finalizers.entry(finalizer.text().to_owned()).or_default() += 1;
            }
            if !left.is_empty() {
                remaining.push(format!(
                    "{}.{} has {} resource instances",
                    resource.plural,
                    resource.group,
                    left.len()
                ));
            }
        }
        remaining.sort();
        let finalizers: Vec<_> = finalizers
            .iter()
            .map(|(name, count)| format!("{name} in {count} resource instances"))
            .collect();
        let content = match remaining.join(", ").as_str() {
            "" => condition(
                "NamespaceContentRemaining",
                "False",
                "ContentRemoved",
                "All content successfully removed",
            ),
            list => condition(
                "NamespaceContentRemaining",
                "True",
                "SomeResourcesRemain",
                &format!("Some resources are remaining: {list}"),
            ),
        };
        let held = match finalizers.join(", ").as_str() {
            "" => condition(
                "NamespaceFinalizersRemaining",
                "False",
                "ContentHasNoFinalizers",
                "All content-preserving finalizers finished",
            ),
            list => condition(
                "NamespaceFinalizersRemaining",
                "True",
                "SomeFinalizersRemain",
                &format!("Some content in the namespace has finalizers remaining: {list}"),
            ),
        };
        let (key, now) = (Key::new(NAMESPACES, "", name), self.clock.now());
        self.edit(&key, "status", CONTROLLER_MANAGER, |namespace| {
            let steps =
                STEPS.map(|(kind, reason, message)| condition(kind, "False", reason, message));
            for condition in steps.into_iter().chain([content, held]) {
                set_condition(namespace, condition, &now);
            }
        });
        if remaining.is_empty() && !has_pods {
            self.edit(&key, "finalize", CONTROLLER_MANAGER, |namespace| {
                namespace
                    .slot("spec")
                    .retain("finalizers", |it| it != "kubernetes")
            });
        }
    }
}
