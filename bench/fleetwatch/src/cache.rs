//! Holds every object of one kind.

use std::hint::black_box;

use anyhow::{Context as _, Result};
use bench_common::{App, Checksum, Identity, Subject, serve};
use fleetwatch::{Change, Cluster, Index, Informer, ObjectName, prelude::*};
use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};

#[derive(PartialEq, View)]
#[view(kind = Pod)]
struct Placement {
    #[view("spec.nodeName")]
    node: Option<String>,
}

static BY_NODE: Index<Placement> = Index::new(|pod| pod.node.iter().cloned().collect());

pub async fn pods() -> Result<()> {
    let running = Manager::new("bench").start().await?;
    let cluster = running.home().clone();
    let pods = cluster.informer(Query::<Pod>::all())?;
    // Asking for the index before the list arrives fills it as the pods come in, as the peers' are.
    let by_node = cluster.informer(Query::<Pod>::all().indexed(&BY_NODE, "any"))?;
    by_node.synced().await?;
    pods.synced().await?;
    pods.indexed(&BY_NODE, "any")?;
    serve(Cached {
        view: Some(cluster.informer(Query::all())?),
        cluster,
        whole: pods,
    })
    .await
}

pub async fn apps() -> Result<()> {
    let running = Manager::new("bench").start().await?;
    let cluster = running.home().clone();
    let apps = cluster.informer(Query::<App>::all())?;
    apps.synced().await?;
    serve(Cached {
        cluster,
        whole: apps,
        view: None,
    })
    .await
}

struct Cached<K> {
    cluster: Cluster,
    whole: Informer<K>,
    view: Option<Informer<Placement>>,
}

/// A view with no fields.
#[derive(Deserialize, PartialEq)]
struct Nothing {}

impl<K: View + Serialize> Subject for Cached<K> {
    fn read(&self, namespace: &str, name: &str) -> Result<Option<String>> {
        let object = self.whole.get(&ObjectName::namespaced(namespace, name))?;
        Ok(object.map(|object| object.resource_version().to_owned()))
    }

    fn scan(&self) -> Result<usize> {
        Ok(self.whole.list()?.len())
    }

    fn read_view(&self, namespace: &str, name: &str) -> Result<Option<String>> {
        let view = self.view.as_ref().context("only pods have a view")?;
        let object = view.get(&ObjectName::namespaced(namespace, name))?;
        Ok(object.map(|object| object.resource_version().to_owned()))
    }

    fn scan_view(&self) -> Result<usize> {
        Ok(self
            .view
            .as_ref()
            .context("only pods have a view")?
            .list()?
            .len())
    }

    fn identities(&self) -> Result<Vec<Identity>> {
        let objects = self
            .cluster
            .informer(Query::<Nothing>::dynamic(&Kind::of::<K::Kind>()))?
            .list()?;
        let identity = |object: &Object<Nothing>| Identity {
            namespace: object.namespace().unwrap_or_default().into(),
            name: object.name().into(),
            uid: object.uid().into(),
            version: object.resource_version().into(),
        };
        Ok(objects.iter().map(identity).collect())
    }

    fn checksum(&self, nodes: &[&str]) -> Result<Checksum> {
        let mut checksum = Checksum::default();
        if nodes.is_empty() {
            self.whole
                .list()?
                .iter()
                .try_for_each(|object| checksum.add(&**object))?;
        }
        for node in nodes {
            self.whole
                .indexed(&BY_NODE, node)?
                .iter()
                .try_for_each(|pod| checksum.add(&**pod))?;
        }
        Ok(checksum)
    }

    async fn subscribe(&self) -> Result<()> {
        let mut changes = self.whole.changes();
        while !matches!(changes.next().await, Some(Change::Synced) | None) {}
        tokio::spawn(async move {
            while let Some(change) = changes.next().await {
                black_box(change);
            }
        });
        Ok(())
    }
}
