//! Each contender runs the same operator on a copy of the same cluster: it converges, follows changes to
//! one parent at a time, and is restarted.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bench_common::{App, Checksum, children};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{micros_each, millis_since};
use crate::{
    Options,
    api::{Api, items, path_of, text},
    contender::{Contender, Process},
    datasets::Dataset,
    generate,
    results::{Sheet, percentile},
};

/// A run takes minutes, nearly all of them the server's, so the peers' defaults run only when named.
const BEST_SET_UPS: [Contender; 3] = [
    Contender::Fleetwatch,
    Contender::KubeRuntimeTuned,
    Contender::ControllerRuntimeTuned,
];
const CHANGES: usize = 200;
/// Lets an operator finish with one change before the next is timed.
const PAUSE: Duration = Duration::from_millis(25);
const DEPLOYMENTS: &str = "/apis/apps/v1/deployments";

pub async fn run(options: &Options, parents: usize) -> Result<Sheet> {
    let changes = options.scaled(CHANGES).min(parents);
    let mut sheet = Sheet::new(format!(
        "An operator with {parents} parents of 3 children; {changes} changes"
    ))?;
    let mut first_outcome = None;
    for &contender in options.contenders_or(&BEST_SET_UPS) {
        let plane = Dataset::Parents.start(parents).await?;
        let (api, kubeconfig) = (Api::of(&plane), plane.kubeconfig_path());

        let written = writes(&api).await?;
        let mut process = converged(
            &api,
            parents,
            contender.start(options, &kubeconfig, &["operator"]),
        )
        .await?;
        sheet.record(
            contender,
            "CPU to converge, s",
            process.usage.cpu()?.as_secs_f64(),
        )?;
        sheet.record(
            contender,
            "Writes to converge",
            writes(&api).await? - written,
        )?;
        sheet.record(contender, "Peak RSS, MiB", process.usage.peak_rss_mib()?)?;

        let (before, served) = (process.usage.cpu()?, seconds_on_deployments(&api).await?);
        let mut latencies = change_images(&api, changes).await?;
        process.usage.idle().await?;
        sheet.record(
            contender,
            "CPU per change, µs",
            micros_each(process.usage.cpu()? - before, changes),
        )?;
        sheet.record(
            contender,
            "Change to write at p50, ms",
            percentile(&mut latencies, 50),
        )?;
        sheet.record(
            contender,
            "Change to write at p99, ms",
            percentile(&mut latencies, 99),
        )?;
        let served = (seconds_on_deployments(&api).await? - served) * 1e3 / changes as f64;
        sheet.record(
            contender,
            "The server's time on Deployment writes per change, ms",
            served,
        )?;

        drop(process);
        let written = writes(&api).await?;
        let mut process = contender.start(options, &kubeconfig, &["operator"]).await?;
        rest(&mut process).await?;
        sheet.record(
            contender,
            "Writes after a restart",
            writes(&api).await? - written,
        )?;
        sheet.record(
            contender,
            "CPU for a restart, s",
            process.usage.cpu()?.as_secs_f64(),
        )?;

        // This change also shows that the restarted operator was at work.
        change_images(&api, 1).await?;
        process.usage.idle().await?;
        let outcome = verify(&api, parents)
            .await
            .with_context(|| format!("{contender} left a wrong cluster"))?;
        ensure!(
            *first_outcome.get_or_insert(outcome) == outcome,
            "{contender} made other children"
        );
    }
    Ok(sheet)
}

/// Starts an operator, and waits until it has given each parent a status and is idle.
pub async fn converged(
    api: &Api,
    parents: usize,
    start: impl Future<Output = Result<Process>>,
) -> Result<Process> {
    let mut apps = api.watch(Dataset::Parents.collection()).await?;
    let mut process = start.await?;
    for _ in 0..parents {
        apps.until("\"endpoint\"").await?;
    }
    process.usage.idle().await?;
    Ok(process)
}

/// A process that has only just started may look idle before its lists arrive.
pub async fn rest(process: &mut Process) -> Result<()> {
    process.usage.idle().await?;
    process.usage.idle().await
}

/// The milliseconds from sending a change to an App until its Deployment is seen to follow.
pub async fn change_images(api: &Api, count: usize) -> Result<Vec<f64>> {
    let apps = items(
        &mut api
            .get(&format!("{}?limit={count}", Dataset::Parents.collection()))
            .await?,
    );
    let (mut deployments, mut latencies) = (api.watch(DEPLOYMENTS).await?, Vec::new());
    for app in apps {
        let (image, began) = (
            format!("{}-next", text(&app["spec"]["image"])),
            Instant::now(),
        );
        api.patch(&path_of(&app), &json!({"spec": {"image": image}}))
            .await?;
        deployments.until(&image).await?;
        latencies.push(millis_since(began));
        tokio::time::sleep(PAUSE).await;
    }
    Ok(latencies)
}

/// Checks every status and ConfigMap, and returns a checksum of all children.
async fn verify(api: &Api, parents: usize) -> Result<Checksum> {
    let defaults: Vec<ConfigMap> = generate::defaults()
        .map(serde_json::from_value)
        .collect::<Result<_, _>>()?;
    let (mut apps, mut wanted, mut found) = (Vec::new(), Checksum::default(), Checksum::default());
    api.for_each(Dataset::Parents.collection(), |app| {
        apps.push(serde_json::from_value::<App>(app))
    })
    .await?;
    for app in apps {
        let app = app?;
        ensure!(
            app.status == Some(children::status(&app)),
            "{:?} has a stale status",
            app.metadata.name
        );
        let defaults = defaults
            .iter()
            .find(|it| it.metadata.namespace == app.metadata.namespace);
        wanted.add(&json!({"data": children::config_map(&app, defaults).data}))?;
    }
    let (mut all, mut count) = (Checksum::default(), 0);
    for collection in ["/api/v1/configmaps", "/api/v1/services", DEPLOYMENTS] {
        let add = |child: Value| {
            let Some(owner) = child["metadata"]["ownerReferences"][0]["uid"].as_str() else {
                return;
            };
            if !child["data"].is_null() {
                found.add_value(json!({"data": child["data"]}));
            }
            all.add_value(json!({"owner": owner, "spec": child["spec"], "data": child["data"]}));
            count += 1;
        };
        api.for_each(collection, add).await?;
    }
    ensure!(count == 3 * parents, "there are {count} children");
    ensure!(found == wanted, "the ConfigMaps have the wrong data");
    Ok(all)
}

/// The write requests so far for the four kinds, refused ones included.
async fn writes(api: &Api) -> Result<f64> {
    sum_over_writes(
        api,
        "apiserver_request_total{",
        &["apps", "configmaps", "services", "deployments"],
    )
    .await
}

async fn seconds_on_deployments(api: &Api) -> Result<f64> {
    sum_over_writes(
        api,
        "apiserver_request_duration_seconds_sum{",
        &["deployments"],
    )
    .await
}

async fn sum_over_writes(api: &Api, metric: &str, resources: &[&str]) -> Result<f64> {
    let has = |series: &str, label: &str, values: &[&str]| {
        values
            .iter()
            .any(|value| series.contains(&format!(",{label}=\"{value}\"")))
    };
    api.metric(|series| {
        series.starts_with(metric)
            && has(series, "verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE"])
            && has(series, "resource", resources)
    })
    .await
}
