//! The objects, their history and who watches them: what etcd and the watch cache hold.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::json::{Json, to_bytes};

/// How many changes of one resource are kept.
const HISTORY: usize = 10_000;

pub(crate) struct Stored {
    pub value: Value,
    /// The [`Resource::form`](crate::resource::Resource::form) that can serve it as it is.
    pub form: u64,
    json: OnceLock<Bytes>,
}

impl Stored {
    pub fn new(value: Value, form: u64) -> Self {
        Self {
            value,
            form,
            json: OnceLock::new(),
        }
    }

    pub fn json(&self) -> &Bytes {
        self.json.get_or_init(|| to_bytes(&self.value).into())
    }
}

/// Where an object is stored.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub collection: Arc<str>,
    /// `namespace/name`, or only the name. Lists are in this order.
    pub path: String,
}

impl Key {
    pub fn new(collection: impl Into<Arc<str>>, namespace: &str, name: &str) -> Self {
        let path = match namespace {
            "" => name.to_owned(),
            _ => [namespace, "/", name].concat(),
        };
        Self {
            collection: collection.into(),
            path,
        }
    }

    /// The namespace and the name.
    pub fn parts(&self) -> (&str, &str) {
        self.path.split_once('/').unwrap_or(("", &self.path))
    }
}

pub(crate) struct Change {
    pub revision: u64,
    pub key: Key,
    pub old: Option<Arc<Stored>>,
    pub new: Option<Arc<Stored>>,
}

pub(crate) type Objects = BTreeMap<String, Arc<Stored>>;

#[derive(Default)]
struct Collection {
    objects: Objects,
    history: VecDeque<Arc<Change>>,
    /// The history has every change after this revision.
    complete_after: u64,
    watchers: Vec<mpsc::UnboundedSender<Arc<Change>>>,
}

#[derive(Clone)]
pub(crate) struct Contents {
    pub revision: u64,
    collections: Vec<(Arc<str>, Objects)>,
}

#[derive(Default)]
pub(crate) struct Store {
    /// Shared with the watches, for their bookmarks. It rises after the change has been sent to them.
    revision: Arc<AtomicU64>,
    compacted: u64,
    collections: BTreeMap<Arc<str>, Collection>,
    /// The objects that name each uid as an owner.
    dependents: BTreeMap<String, BTreeSet<Key>>,
    /// The changes that the server's own controllers have yet to see.
    pub unseen: VecDeque<Arc<Change>>,
}

impl Store {
    pub fn revision(&self) -> u64 {
        self.revision.load(Ordering::SeqCst)
    }

    pub fn shared_revision(&self) -> Arc<AtomicU64> {
        self.revision.clone()
    }

    pub fn get(&self, key: &Key) -> Option<&Arc<Stored>> {
        self.collections
            .get(&key.collection)?
            .objects
            .get(&key.path)
    }

    pub fn find(&self, collection: &str, path: &str) -> Option<&Value> {
        Some(&self.collections.get(collection)?.objects.get(path)?.value)
    }

    /// The objects of one namespace, or of all if it is empty.
    pub fn list<'a>(
        &'a self,
        collection: &str,
        namespace: &str,
    ) -> impl Iterator<Item = (&'a String, &'a Arc<Stored>)> + use<'a> {
        let prefix = if namespace.is_empty() {
            String::new()
        } else {
            format!("{namespace}/")
        };
        let from = self
            .collections
            .get(collection)
            .map(|it| it.objects.range(prefix.clone()..));
        from.into_iter()
            .flatten()
            .take_while(move |(path, _)| path.starts_with(&prefix))
    }

    pub fn values<'a>(
        &'a self,
        collection: &str,
        namespace: &str,
    ) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.list(collection, namespace)
            .map(|(_, stored)| &stored.value)
    }

    pub fn keys(&self, collection: &Arc<str>, namespace: &str) -> Vec<Key> {
        let key = |(path, _): (&String, _)| Key {
            collection: collection.clone(),
            path: path.clone(),
        };
        self.list(collection, namespace).map(key).collect()
    }

    pub fn dependents(&self, uid: &str) -> Vec<Key> {
        self.dependents
            .get(uid)
            .into_iter()
            .flatten()
            .cloned()
            .collect()
    }

    /// The oldest revision that can be listed or watched from.
    pub fn oldest(&self, collection: &str) -> u64 {
        let own = self
            .collections
            .get(collection)
            .map_or(0, |it| it.complete_after);
        own.max(self.compacted)
    }

    pub fn changes_after(
        &self,
        collection: &str,
        revision: u64,
    ) -> impl DoubleEndedIterator<Item = &Arc<Change>> {
        let history = self.collections.get(collection).map(|it| &it.history);
        history.into_iter().flat_map(move |history| {
            history.range(history.partition_point(|it| it.revision <= revision)..)
        })
    }

    /// Like [`Store::list`], at a revision that the history reaches.
    pub fn list_at(&self, collection: &str, namespace: &str, revision: u64) -> Objects {
        let current = self.list(collection, namespace);
        let mut objects: Objects = current
            .map(|(path, stored)| (path.clone(), stored.clone()))
            .collect();
        for change in self.changes_after(collection, revision).rev() {
            if namespace.is_empty() || change.key.parts().0 == namespace {
                match &change.old {
                    Some(old) => objects.insert(change.key.path.clone(), old.clone()),
                    None => objects.remove(&change.key.path),
                };
            }
        }
        objects
    }

    /// Gives an object the next version, for [`Store::write`].
    pub fn versioned(&self, mut value: Value, form: u64) -> Arc<Stored> {
        value.set_meta("resourceVersion", (self.revision() + 1).to_string());
        Arc::new(Stored::new(value, form))
    }

    /// Stores an object, or removes it.
    pub fn write(&mut self, key: Key, new: Option<Arc<Stored>>) {
        let revision = self.revision() + 1;
        let collection = self.collections.entry(key.collection.clone()).or_default();
        let old = match &new {
            Some(new) => collection.objects.insert(key.path.clone(), new.clone()),
            None => collection.objects.remove(&key.path),
        };
        let change = Arc::new(Change {
            revision,
            key,
            old,
            new,
        });
        collection
            .watchers
            .retain(|watcher| watcher.send(change.clone()).is_ok());
        collection.history.push_back(change.clone());
        if collection.history.len() > HISTORY
            && let Some(dropped) = collection.history.pop_front()
        {
            collection.complete_after = dropped.revision;
        }
        self.index_owners(&change.key, change.old.as_deref(), change.new.as_deref());
        self.revision.store(revision, Ordering::SeqCst);
        self.unseen.push_back(change);
    }

    fn index_owners(&mut self, key: &Key, old: Option<&Stored>, new: Option<&Stored>) {
        fn owners(stored: Option<&Stored>) -> impl Iterator<Item = &str> {
            let references = stored
                .into_iter()
                .flat_map(|it| it.value.meta("ownerReferences").items());
            references.map(|reference| reference["uid"].text())
        }
        for uid in owners(old) {
            if let Some(dependents) = self.dependents.get_mut(uid) {
                dependents.remove(key);
                if dependents.is_empty() {
                    self.dependents.remove(uid);
                }
            }
        }
        for uid in owners(new) {
            self.dependents
                .entry(uid.to_owned())
                .or_default()
                .insert(key.clone());
        }
    }

    pub fn watch(&mut self, collection: &Arc<str>) -> mpsc::UnboundedReceiver<Arc<Change>> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let watchers = &mut self
            .collections
            .entry(collection.clone())
            .or_default()
            .watchers;
        watchers.retain(|watcher| !watcher.is_closed());
        watchers.push(sender);
        receiver
    }

    /// Ends one collection's watches and history, as when its storage is set up again.
    pub fn reset(&mut self, collection: &Arc<str>) {
        let revision = self.revision();
        let collection = self.collections.entry(collection.clone()).or_default();
        collection.watchers.clear();
        collection.history.clear();
        collection.complete_after = revision;
    }

    pub fn end_all_watches(&mut self) {
        for collection in self.collections.values_mut() {
            collection.watchers.clear();
        }
    }

    pub fn compact(&mut self) {
        self.compacted = self.revision();
        for collection in self.collections.values_mut() {
            collection.history.clear();
        }
    }

    pub fn contents(&self) -> Contents {
        let collections = self
            .collections
            .iter()
            .map(|(name, it)| (name.clone(), it.objects.clone()));
        Contents {
            revision: self.revision(),
            collections: collections.collect(),
        }
    }

    pub fn from_contents(contents: &Contents) -> Self {
        let mut store = Self {
            revision: Arc::new(contents.revision.into()),
            compacted: contents.revision,
            ..Self::default()
        };
        for (name, objects) in &contents.collections {
            for (path, stored) in objects {
                let key = Key {
                    collection: name.clone(),
                    path: path.clone(),
                };
                store.index_owners(&key, None, Some(stored));
            }
            store.collections.entry(name.clone()).or_default().objects = objects.clone();
        }
        store
    }
}
