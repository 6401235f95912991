//! The benchmark's workloads on kube-runtime.

mod cache;
mod members;
mod operator;

use std::fmt::Debug;

use anyhow::{Result, bail};
use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client, Resource,
    runtime::{WatchStreamExt, reflector, watcher},
};
use serde::{Serialize, de::DeserializeOwned};

#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    Default,
    Tuned,
}

#[tokio::main]
pub async fn run(setup: Setup) -> Result<()> {
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "pods" => cache::pods(setup).await,
        "apps" => cache::apps(setup).await,
        "operator" => operator::run(setup).await,
        "members" => members::run(setup).await,
        other => bail!("unknown workload {other:?}"),
    }
}

trait Kind:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Serialize + Send + Sync + 'static
{
}

impl<K> Kind for K where
    K: Resource<DynamicType = ()>
        + Clone
        + Debug
        + DeserializeOwned
        + Serialize
        + Send
        + Sync
        + 'static
{
}

type Events<K> = BoxStream<'static, watcher::Result<watcher::Event<K>>>;

/// A store of all objects of a kind, and the stream that fills it while it is polled.
fn reflect<K: Kind>(client: &Client, setup: Setup) -> (reflector::Store<K>, Events<K>) {
    let (store, writer) = reflector::store();
    let events = watcher(Api::<K>::all(client.clone()), watcher::Config::default())
        .default_backoff()
        .modify(move |object| {
            if setup == Setup::Tuned {
                object.meta_mut().managed_fields = None;
            }
        })
        .reflect(writer);
    (store, events.boxed())
}

async fn synced_store<K: Kind>(client: &Client, setup: Setup) -> Result<reflector::Store<K>> {
    let (store, events) = reflect(client, setup);
    tokio::spawn(events.for_each(async |_| {}));
    store.wait_until_ready().await?;
    Ok(store)
}
