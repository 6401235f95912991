//! Holds every object of one kind.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Context, Result};
use bench_common::{App, Checksum, Identity, Subject, serve};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Client, ResourceExt,
    runtime::{
        reflector::{ObjectRef, Store},
        watcher::Event,
    },
};

use crate::{Kind, Setup, reflect, synced_store};

/// kube-runtime has no indexes, so this one is kept by hand. A pod never changes its node.
type ByNode<K> = Arc<Mutex<HashMap<String, HashSet<ObjectRef<K>>>>>;

pub async fn pods(setup: Setup) -> Result<()> {
    let (store, mut events) = reflect::<Pod>(&Client::try_default().await?, setup);
    let by_node = ByNode::default();
    let index = by_node.clone();
    tokio::spawn(async move {
        let node = |pod: &Pod| {
            pod.spec
                .as_ref()
                .and_then(|spec| spec.node_name.clone())
                .unwrap_or_default()
        };
        while let Some(event) = events.next().await {
            let mut index = index.lock().unwrap_or_else(PoisonError::into_inner);
            match event {
                Ok(Event::Init) => index.clear(),
                Ok(Event::InitApply(pod) | Event::Apply(pod)) => {
                    index
                        .entry(node(&pod))
                        .or_default()
                        .insert(ObjectRef::from_obj(&pod));
                }
                Ok(Event::Delete(pod)) => {
                    index
                        .entry(node(&pod))
                        .or_default()
                        .remove(&ObjectRef::from_obj(&pod));
                }
                Ok(Event::InitDone) | Err(_) => {}
            }
        }
    });
    store.wait_until_ready().await?;
    serve(Cached { store, by_node }).await
}

pub async fn apps(setup: Setup) -> Result<()> {
    let store = synced_store::<App>(&Client::try_default().await?, setup).await?;
    serve(Cached {
        store,
        by_node: ByNode::default(),
    })
    .await
}

struct Cached<K: Kind> {
    store: Store<K>,
    by_node: ByNode<K>,
}

impl<K: Kind> Subject for Cached<K> {
    fn read(&self, namespace: &str, name: &str) -> Result<Option<String>> {
        Ok(self
            .store
            .get(&ObjectRef::new(name).within(namespace))
            .and_then(|it| it.resource_version()))
    }

    fn scan(&self) -> Result<usize> {
        Ok(self.store.state().len())
    }

    fn identities(&self) -> Result<Vec<Identity>> {
        let identity = |object: &Arc<K>| Identity {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            version: object.resource_version().unwrap_or_default(),
        };
        Ok(self.store.state().iter().map(identity).collect())
    }

    fn checksum(&self, nodes: &[&str]) -> Result<Checksum> {
        let mut checksum = Checksum::default();
        if nodes.is_empty() {
            self.store
                .state()
                .iter()
                .try_for_each(|object| checksum.add(&**object))?;
        }
        let by_node = self.by_node.lock().unwrap_or_else(PoisonError::into_inner);
        for pod in nodes.iter().filter_map(|node| by_node.get(*node)).flatten() {
            checksum.add(
                &*self
                    .store
                    .get(pod)
                    .context("the index names a pod that is gone")?,
            )?;
        }
        Ok(checksum)
    }

    /// The stream yields every object whole as it is.
    async fn subscribe(&self) -> Result<()> {
        Ok(())
    }
}
