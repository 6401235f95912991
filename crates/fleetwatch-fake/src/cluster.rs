//! All the state of one server.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use serde_json::json;

use crate::{
    auth::Tokens,
    clock::Clock,
    kinds::{self, NAMESPACES},
    resource::{BUILT_IN_FORM, Resource},
    store::{Contents, Key, Store},
    webhooks::{Asking, Configuration, Converters},
};

pub(crate) struct Cluster {
    pub store: Store,
    pub clock: Clock,
    pub random: fastrand::Rng,
    pub tokens: Tokens,
    /// The versions of each established CRD, by its name.
    pub custom: BTreeMap<String, crate::custom::Versions>,
    pub collects_garbage: bool,
    pub refusals: Vec<String>,
    /// By whether they mutate, and their name.
    pub webhooks: BTreeMap<(bool, String), Configuration>,
    pub asking: RefCell<Asking>,
    pub converters: Converters,
}

impl Cluster {
    pub fn new(
        clock: Clock,
        seed: u64,
        collects_garbage: bool,
        admin_token: Option<String>,
    ) -> Self {
        let mut cluster = Self {
            store: Store::default(),
            clock,
            random: fastrand::Rng::with_seed(seed),
            tokens: Tokens::new(admin_token),
            custom: BTreeMap::new(),
            collects_garbage,
            refusals: Vec::new(),
            webhooks: BTreeMap::new(),
            asking: RefCell::new(Asking::Exempt),
            converters: Converters::default(),
        };
        let now = cluster.clock.now();
        // These are written in their final form, so that building a server does not load the types.
        for name in ["kube-system", "kube-public", "kube-node-lease", "default"] {
            let namespace = json!({
                "apiVersion": "v1",
                "kind": "Namespace",
                "metadata": {
                    "name": name,
                    "uid": cluster.new_uid(),
                    "creationTimestamp": now,
                    "labels": { "kubernetes.io/metadata.name": name },
                },
                "spec": { "finalizers": ["kubernetes"] },
                "status": { "phase": "Active" },
            });
            let stored = cluster.store.versioned(namespace, BUILT_IN_FORM);
            cluster
                .store
                .write(Key::new(NAMESPACES, "", name), Some(stored));
        }
        cluster.store.unseen.clear();
        cluster
    }

    pub fn restore(&mut self, contents: &Contents) {
        self.store = Store::from_contents(contents);
        self.custom.clear();
        self.serve_stored_definitions();
    }

    /// A random UUID of version 4.
    pub fn new_uid(&mut self) -> String {
        let bits = self.random.u128(..) & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62;
        let hex = format!("{bits:032x}");
        [
            &hex[..8],
            &hex[8..12],
            &hex[12..16],
            &hex[16..20],
            &hex[20..],
        ]
        .join("-")
    }

    /// Every served version of every kind.
    pub fn resources(&self) -> impl Iterator<Item = &Arc<Resource>> {
        kinds::built_in()
            .iter()
            .chain(self.custom.values().flat_map(|versions| &versions.served))
    }

    /// One version of every kind: the stored one.
    pub fn stored_resources(&self) -> impl Iterator<Item = &Arc<Resource>> {
        let built_in = kinds::built_in()
            .iter()
            .filter(|resource| resource.form.is_some());
        built_in.chain(self.custom.values().map(|versions| &versions.stored))
    }

    pub fn resource_in(&self, collection: &str) -> Option<Arc<Resource>> {
        self.stored_resources()
            .find(|resource| *resource.collection == *collection)
            .cloned()
    }
}
