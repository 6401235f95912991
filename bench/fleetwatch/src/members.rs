//! Watches three kinds in each context of the kubeconfig.

use anyhow::{Context as _, Result};
use bench_common::{Checksum, serve_checksum, stay};
use fleetwatch::{FleetInformer, Handle, Replicas, prelude::*, providers::Contexts};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod, Secret},
};
use serde::Serialize;
use serde_json::json;

type ThreeKinds = (
    FleetInformer<Pod>,
    FleetInformer<Deployment>,
    FleetInformer<ConfigMap>,
);

pub async fn cache_three_kinds() -> Result<()> {
    let running = Manager::new("bench")
        .members(Contexts::default())
        .start()
        .await?;
    serve(watch(&running).await?).await
}

/// One replica of several.
pub async fn cache_a_share(name: &str) -> Result<()> {
    let running = Manager::new(name)
        .members(Contexts::default())
        .replicas(Replicas::shard())
        .start()
        .await?;
    serve(informers(&running)?).await
}

async fn serve((pods, deployments, config_maps): ThreeKinds) -> Result<()> {
    serve_checksum(|| {
        let mut checksum = Checksum::default();
        add(&mut checksum, &pods)?;
        add(&mut checksum, &deployments)?;
        add(&mut checksum, &config_maps)?;
        Ok(checksum)
    })
    .await
}

/// Also answers a question in each member, for the harness to time.
pub async fn echo() -> Result<()> {
    let controller = Controller::per_cluster("echo", answer).on_members();
    let running = Manager::new("bench")
        .members(Contexts::default())
        .add(controller)
        .start()
        .await?;
    let _caches = watch(&running).await?;
    stay().await
}

/// The members share a server, so each keeps to a Secret of its own name, which no other watches.
async fn answer(cx: Context) -> fleetwatch::Result<()> {
    let name = cx.connection().name().as_str();
    if let Some(probe) = cx
        .get::<Secret>(name)
        .namespace("default")
        .dedicated()
        .await?
    {
        let question = probe
            .metadata
            .annotations
            .as_ref()
            .and_then(|it| it.get("question"));
        cx.patch(
            &probe,
            json!({"metadata": {"annotations": {"answer": question}}}),
        )
        .await?;
    }
    Ok(())
}

fn informers(handle: &Handle) -> Result<ThreeKinds> {
    let fleet = handle.fleet();
    Ok((
        fleet.informer(Query::all())?,
        fleet.informer(Query::all())?,
        fleet.informer(Query::all())?,
    ))
}

/// Returns once every healthy member is synced. The sick ones are still being tried then.
async fn watch(handle: &Handle) -> Result<ThreeKinds> {
    let kinds = informers(handle)?;
    let members = poll(|| kinds.0.list().ok()).await?;
    for name in members
        .keys()
        .filter(|name| name.as_str().starts_with("member-"))
    {
        poll(|| kinds.0.member(name).ok()).await?.synced().await?;
        poll(|| kinds.1.member(name).ok()).await?.synced().await?;
        poll(|| kinds.2.member(name).ok()).await?.synced().await?;
    }
    Ok(kinds)
}

async fn poll<T>(attempt: impl Fn() -> Option<T>) -> Result<T> {
    for _ in 0..6_000 {
        if let Some(found) = attempt() {
            return Ok(found);
        }
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    attempt().context("a member did not connect")
}

/// A member that is not synced is left out, which the harness sees in the checksum.
fn add<K: View + Serialize>(checksum: &mut Checksum, informer: &FleetInformer<K>) -> Result<()> {
    let members = informer.list().unwrap_or_default().into_values();
    Ok(members
        .flatten()
        .flatten()
        .try_for_each(|object| checksum.add(&*object))?)
}
