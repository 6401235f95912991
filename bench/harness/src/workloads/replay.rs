//! Sizes and rates that a real server cannot reach on a small machine. The replay server takes the pods
//! of a real one, and serves copies of them in the same encodings.

use std::{fs, path::PathBuf, time::Instant};

use anyhow::{Context, Result};
use fleetwatch_testenv::ControlPlane;

use super::micros_each;
use crate::{
    Options,
    contender::{Contender, Process},
    datasets::Dataset,
    results::Sheet,
};

const US: Contender = Contender::Fleetwatch;
/// At 90 events a second.
const EVENTS_PER_HOUR: usize = 324_000;
const HOURS: usize = 10;
/// The replay server answers no check of the cache while it sends, so an hour is sent in parts.
const PARTS: usize = 12;

pub async fn growth(options: &Options, recorded: usize) -> Result<Sheet> {
    let mut sheet = Sheet::new(format!(
        "{recorded} and {} pods with a node index; replayed",
        10 * recorded
    ))?;
    let mut replay = Replay::start(options, recorded).await?;
    for copies in [1, 10] {
        let (pods, expected) = (
            copies * recorded,
            replay.server.ask(&format!("copies {copies}")).await?,
        );
        let began = Instant::now();
        let mut process = US.start(options, &replay.kubeconfig, &["pods"]).await?;
        sheet.record(
            US,
            &format!("Time to sync {pods}, s"),
            began.elapsed().as_secs_f64(),
        )?;
        sheet.record(
            US,
            &format!("CPU to sync {pods}, s"),
            process.usage.cpu()?.as_secs_f64(),
        )?;
        sheet.record(
            US,
            &format!("Settled RSS with {pods}, MiB"),
            process.settled_rss_mib().await?,
        )?;
        process.prove("identities", &expected).await?;
    }
    Ok(sheet)
}

pub async fn churn(options: &Options, pods: usize) -> Result<Sheet> {
    let events = options.scaled(EVENTS_PER_HOUR);
    let mut sheet = Sheet::new(format!(
        "{} updates, deletes and adds on {pods} pods; replayed",
        HOURS * events
    ))?;
    let mut replay = Replay::start(options, pods).await?;
    replay.server.ask("copies 1").await?;
    let mut process = US.start(options, &replay.kubeconfig, &["pods"]).await?;
    sheet.record(
        US,
        "RSS at the start, MiB",
        process.settled_rss_mib().await?,
    )?;
    let before = process.usage.cpu()?;
    for round in 1..=HOURS {
        for _ in 0..PARTS {
            let last = replay
                .server
                .ask(&format!("churn {}", events / PARTS))
                .await?;
            process.ask(&format!("await {last}")).await?;
        }
        sheet.record(
            US,
            &format!("RSS after {} events, MiB", round * events),
            process.settled_rss_mib().await?,
        )?;
    }
    sheet.record(
        US,
        "CPU per event in a flood, µs",
        micros_each(process.usage.cpu()? - before, HOURS * events),
    )?;
    process
        .prove("identities", &replay.server.ask("identities").await?)
        .await?;
    Ok(sheet)
}

struct Replay {
    server: Process,
    kubeconfig: PathBuf,
    _plane: ControlPlane,
}

impl Replay {
    async fn start(options: &Options, pods: usize) -> Result<Self> {
        let plane = Dataset::Pods.start(pods).await?;
        let folder = plane
            .folder()
            .to_str()
            .context("the temporary folder's name is not UTF-8")?;
        let mut server = Process::spawn(
            &options.programs.join("go/replay"),
            &plane.kubeconfig_path(),
            &[folder],
        )?;
        let kubeconfig = plane.folder().join("replay.kubeconfig");
        fs::write(
            &kubeconfig,
            plane
                .kubeconfig()
                .replace(&plane.url(), &server.hear().await?),
        )?;
        Ok(Self {
            server,
            kubeconfig,
            _plane: plane,
        })
    }
}
