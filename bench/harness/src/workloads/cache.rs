//! Every contender holds all objects of one kind. They sync in turn, and then watch side by side.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use bench_common::Checksum;
use fleetwatch_testenv::ControlPlane;
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{micros_each, paced};
use crate::{
    Options,
    api::{Api, items, text},
    contender::{Contender, Process},
    datasets::Dataset,
    results::Sheet,
};

const EVENTS: usize = 900;
const EVENTS_PER_SECOND: u32 = 90;

struct Race {
    plane: ControlPlane,
    dataset: Dataset,
    runners: Vec<(Contender, Process)>,
    sheet: Sheet,
}

pub async fn hold(options: &Options, dataset: Dataset, count: usize) -> Result<Sheet> {
    let what = if dataset == Dataset::Apps {
        "custom resources"
    } else {
        "pods without replicas"
    };
    let mut race = Race::sync(options, dataset, count, format!("{count} {what}")).await?;
    race.prove().await?;
    Ok(race.sheet)
}

pub async fn follow_pods(options: &Options, count: usize) -> Result<Sheet> {
    let events = options.scaled(EVENTS);
    let title = format!(
        "{count} whole pods with a node index; {events} events at {EVENTS_PER_SECOND} a second"
    );
    let mut race = Race::sync(options, Dataset::Pods, count, title).await?;
    let pods = items(
        &mut Api::of(&race.plane)
            .get(&format!("/api/v1/pods?limit={events}"))
            .await?,
    );
    race.time_events(&pods, "CPU per event, µs").await?;
    race.relist(&pods[0], count).await?;
    try_join_all(
        race.runners
            .iter_mut()
            .map(|(_, process)| process.ask("subscribe")),
    )
    .await?;
    race.time_events(&pods, "CPU per event with a whole-pod handler, µs")
        .await?;
    race.prove().await?;
    Ok(race.sheet)
}

pub async fn read_pods(options: &Options, count: usize) -> Result<Sheet> {
    let mut race = Race::sync(
        options,
        Dataset::Pods,
        count,
        format!("Reads of {count} pods"),
    )
    .await?;
    // The workload `pods` reports the sync.
    race.sheet.figures.clear();
    race.time_reads("view-reads", "through a view").await?;
    race.time_reads("reads", "of whole pods").await?;
    Ok(race.sheet)
}

impl Race {
    async fn sync(
        options: &Options,
        dataset: Dataset,
        count: usize,
        title: String,
    ) -> Result<Self> {
        let (plane, mut sheet, mut runners) =
            (dataset.start(count).await?, Sheet::new(title)?, Vec::new());
        let workload = if dataset == Dataset::Apps {
            "apps"
        } else {
            "pods"
        };
        for &contender in options.contenders() {
            let mut process = contender
                .start(options, &plane.kubeconfig_path(), &[workload])
                .await?;
            sheet.record(
                contender,
                "CPU to sync, s",
                process.usage.cpu()?.as_secs_f64(),
            )?;
            runners.push((contender, process));
        }
        let mut race = Self {
            plane,
            dataset,
            runners,
            sheet,
        };
        race.settle("Settled RSS, MiB").await?;
        for (contender, process) in &race.runners {
            race.sheet.record(
                *contender,
                "Of that, not mapped code, MiB",
                process.usage.anonymous_rss_mib()?,
            )?;
        }
        Ok(race)
    }

    async fn settle(&mut self, metric: &str) -> Result<()> {
        let sizes = try_join_all(
            self.runners
                .iter_mut()
                .map(|(_, process)| process.settled_rss_mib()),
        )
        .await?;
        self.runners
            .iter()
            .zip(sizes)
            .try_for_each(|((contender, _), rss)| self.sheet.record(*contender, metric, rss))
    }

    async fn time_events(&mut self, pods: &[Value], metric: &str) -> Result<()> {
        let api = Api::of(&self.plane);
        try_join_all(
            self.runners
                .iter_mut()
                .map(|(_, process)| process.usage.idle()),
        )
        .await?;
        let before: Vec<_> = self
            .runners
            .iter_mut()
            .map(|(_, it)| it.usage.cpu())
            .collect::<Result<_>>()?;
        paced(pods.len() - 1, EVENTS_PER_SECOND, async |number| {
            touch(&api, &pods[number + 1]).await.map(drop)
        })
        .await?;
        let last = touch(&api, &pods[0]).await?;
        for ((contender, process), before) in self.runners.iter_mut().zip(before) {
            process.catch_up(&last).await?;
            self.sheet.record(
                *contender,
                metric,
                micros_each(process.usage.cpu()? - before, pods.len()),
            )?;
        }
        Ok(())
    }

    /// Restarts the API server past the contenders' cursors, and lets them find out one after another.
    async fn relist(&mut self, pod: &Value, count: usize) -> Result<()> {
        try_join_all(
            self.runners
                .iter()
                .map(|(_, process)| process.signal("STOP")),
        )
        .await?;
        // A write to another kind moves the version that the new watch cache starts from.
        self.plane.namespace("relist").await;
        self.plane.restart_api_server().await?;
        self.dataset.warm(&self.plane).await?;
        let api = Api::of(&self.plane);
        let marker = touch(&api, pod).await?;
        for (contender, process) in &mut self.runners {
            let (served, before) = (pods_served(&api).await?, process.usage.cpu()?);
            process.signal("CONT").await?;
            process.catch_up(&marker).await?;
            process.usage.idle().await?;
            ensure!(
                pods_served(&api).await? - served >= count as f64,
                "{contender} did not list again"
            );
            let seconds = (process.usage.cpu()? - before).as_secs_f64();
            self.sheet.record(*contender, "CPU to relist, s", seconds)?;
            self.sheet.record(
                *contender,
                "Peak RSS with a relist, MiB",
                process.usage.peak_rss_mib()?,
            )?;
        }
        self.settle("Settled RSS after it, MiB").await
    }

    async fn time_reads(&mut self, command: &str, how: &str) -> Result<()> {
        for (contender, process) in &mut self.runners {
            let metrics = [
                (format!("Repeated read {how}, µs"), 1e3),
                (format!("First read {how}, µs"), 1e3),
                (format!("Repeated scan {how}, ms"), 1e6),
            ];
            for (nanoseconds, (metric, unit)) in process.ask(command).await?.split(' ').zip(metrics)
            {
                self.sheet
                    .record(*contender, &metric, nanoseconds.parse::<f64>()? / unit)?;
            }
        }
        self.settle(&format!("RSS after scans {how}, MiB")).await
    }

    async fn prove(&mut self) -> Result<()> {
        let (mut checksum, mut nodes) = (Checksum::default(), BTreeSet::new());
        let add = |object: Value| {
            nodes.extend(
                object["spec"]["nodeName"]
                    .as_str()
                    .map(|node| format!(" {node}")),
            );
            checksum.add_value(object);
        };
        Api::of(&self.plane)
            .for_each(self.dataset.collection(), add)
            .await?;
        let (command, expected) = (
            format!("checksum{}", String::from_iter(nodes)),
            checksum.to_string(),
        );
        try_join_all(
            self.runners
                .iter_mut()
                .map(|(_, process)| process.prove(&command, &expected)),
        )
        .await?;
        eprintln!("all hold the server's objects: {expected}");
        Ok(())
    }
}

async fn touch(api: &Api, pod: &Value) -> Result<Value> {
    let [namespace, name] = ["namespace", "name"].map(|field| text(&pod["metadata"][field]));
    let patch = json!({"metadata": {"annotations": {"example.com/touched": fastrand::u64(..).to_string()}}});
    api.patch(
        &format!("/api/v1/namespaces/{namespace}/pods/{name}"),
        &patch,
    )
    .await
}

/// How many pods the server has sent in lists, streamed or not.
async fn pods_served(api: &Api) -> Result<f64> {
    let totals = ["init_events_total{", "list_returned_objects_total{"];
    api.metric(|series| {
        series.contains("pods\"") && totals.iter().any(|total| series.contains(total))
    })
    .await
}
