//! Propagation from a host to its members: beside Karmada, and alone to a large fleet.

mod bundled;
mod federation;
mod karmada;
mod sources;

use std::time::Duration;

use anyhow::{Context, Result};
use fleetwatch_testenv::ControlPlane;
use futures::future::try_join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::{federation::Federation, sources::Mode};
use super::millis_since;
use crate::{
    Options,
    api::{Api, items, text},
    contender::Contender,
    results::{Sheet, percentile},
};

const CONTENDERS: [Contender; 2] = [Contender::Fleetwatch, Contender::Karmada];
const MEMBERS: usize = 2;
const CHANGES: usize = 200;
/// Lets a contender finish with one change before the next is timed.
const PAUSE: Duration = Duration::from_millis(200);
/// Each has a ConfigMap, which makes 100 objects.
const FLEET_DEPLOYMENTS: usize = 50;
const DEPLOYMENTS: &str = "/apis/apps/v1/deployments";

/// Each contender gets clusters of its own, in which it converges, follows changes, and is restarted.
pub async fn compare(options: &Options, deployments: usize) -> Result<Sheet> {
    let changes = options.scaled(CHANGES).min(deployments);
    let mut sheet = Sheet::new(format!(
        "{deployments} Deployments, each with a policy and a ConfigMap, divided over {MEMBERS} members; {changes} changes"
    ))?;
    for contender in CONTENDERS {
        if !options.contenders_or(&CONTENDERS).contains(&contender) {
            continue;
        }
        let start = |_| ControlPlane::builder().system_masters().start();
        let members = try_join_all((0..MEMBERS).map(start)).await?;
        let mut federation = match contender {
            Contender::Karmada => karmada::install(options, members).await?,
            _ => bundled::install(options, members).await?,
        };
        let record = |metric: &str, value| sheet.record(contender, metric, value);
        let outcome = measure(&mut federation, deployments, changes, record).await;
        outcome
            .inspect_err(|_| federation.show_logs())
            .with_context(|| format!("{contender} failed"))?;
    }
    Ok(sheet)
}

async fn measure(
    federation: &mut Federation<'_>,
    deployments: usize,
    changes: usize,
    mut record: impl FnMut(&str, f64) -> Result<()>,
) -> Result<()> {
    federation.load(deployments, Mode::Divide).await?;
    let written = federation.writes().await?;
    let cold = federation.converge(Mode::Divide).await?;
    record("Time to converge, s", cold.time.as_secs_f64())?;
    record("CPU to converge, s", cold.cpu.as_secs_f64())?;
    record("Writes to converge", federation.writes().await? - written)?;
    let peaks = federation.peaks_mib()?;
    record("Peak RSS, MiB", peaks.iter().sum())?;
    record(
        "Peak RSS of the largest process, MiB",
        peaks.into_iter().fold(0.0, f64::max),
    )?;

    let before = federation.cpu()?;
    let mut latencies = change_images(federation, changes).await?;
    let cpu = federation.rest().await?.cpu - before;
    record(
        "CPU per change, ms",
        cpu.as_secs_f64() * 1e3 / changes as f64,
    )?;
    record("Change to write at p50, ms", percentile(&mut latencies, 50))?;
    record("Change to write at p99, ms", percentile(&mut latencies, 99))?;

    federation.stop().await?;
    let written = federation.writes().await?;
    let warm = federation.converge(Mode::Divide).await?;
    record("CPU for a restart, s", warm.cpu.as_secs_f64())?;
    record(
        "Writes after a restart",
        federation.writes().await? - written,
    )?;
    // This shows that the restarted controllers were at work.
    change_images(federation, 1).await.map(drop)
}

/// The members are the test kit's in-memory servers, since no one machine runs a thousand real ones.
pub async fn fan_out(options: &Options, most: usize) -> Result<Sheet> {
    let (us, fewest) = (Contender::Fleetwatch, most / 10);
    let mut sheet = Sheet::new(format!(
        "{FLEET_DEPLOYMENTS} Deployments and their ConfigMaps, copied to {fewest} and to {most} in-memory members"
    ))?;
    for count in [fewest, most] {
        let start = |_| ControlPlane::builder().in_memory().on_loopback().start();
        let members = try_join_all((0..count).map(start)).await?;
        let mut federation = bundled::install(options, members).await?;
        let outcome = async {
            federation.load(FLEET_DEPLOYMENTS, Mode::Duplicate).await?;
            federation.converge(Mode::Duplicate).await
        };
        let cold = outcome.await.inspect_err(|_| federation.show_logs())?;
        for (figure, unit, value) in [
            ("Time to converge", "s", cold.time.as_secs_f64()),
            ("CPU to converge", "s", cold.cpu.as_secs_f64()),
            ("Peak RSS", "MiB", federation.peaks_mib()?.iter().sum()),
        ] {
            sheet.record(us, &format!("{figure} with {count} members, {unit}"), value)?;
        }
    }
    Ok(sheet)
}

/// The milliseconds from sending a change to the host until every member is seen to have it.
async fn change_images(federation: &Federation<'_>, count: usize) -> Result<Vec<f64>> {
    let host = Api::of(&federation.host);
    let sources = items(&mut host.get(&format!("{DEPLOYMENTS}?limit={count}")).await?);
    let (mut watches, mut latencies) = (Vec::new(), Vec::new());
    for member in &federation.members {
        watches.push(Api::of(member).watch(DEPLOYMENTS).await?);
    }
    for mut source in sources {
        let mut containers = source["spec"]["template"]["spec"]["containers"].take();
        let image = format!("{}-next", text(&containers[0]["image"]));
        containers[0]["image"] = image.as_str().into();
        let patch = json!({"spec": {"template": {"spec": {"containers": containers}}}});
        let [namespace, name] = ["namespace", "name"].map(|field| text(&source["metadata"][field]));
        let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/{name}");
        let began = Instant::now();
        host.patch(&path, &patch).await?;
        try_join_all(watches.iter_mut().map(|watch| watch.until(&image))).await?;
        latencies.push(millis_since(began));
        sleep(PAUSE).await;
    }
    Ok(latencies)
}
