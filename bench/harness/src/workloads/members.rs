//! Many members in one process. Each is a connection of its own to the same small cluster.

use std::{fs, net::TcpListener, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use bench_common::{App, Checksum, children};
use fleetwatch_testenv::ControlPlane;
use kube::config::Kubeconfig;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::millis_since;
use crate::{
    Options,
    api::{Api, text},
    contender::Contender,
    generate,
    results::{Sheet, percentile},
};

const OBJECTS_PER_KIND: usize = 10;
const COLLECTIONS: [&str; 3] = [
    "/api/v1/pods",
    "/apis/apps/v1/deployments",
    "/api/v1/configmaps",
];
const PROBED_MEMBERS: usize = 20;
const PROBES: usize = 500;
/// Twice the mean time between two checks of one cache.
const REST: Duration = Duration::from_secs(250);
const SECRETS: &str = "/api/v1/namespaces/default/secrets";

pub async fn compare(options: &Options, members: usize) -> Result<Sheet> {
    let (plane, objects) = small_cluster().await?;
    let mut sheet = Sheet::new(format!(
        "{members} members with 3 kinds; {} objects in each",
        objects.len()
    ))?;
    for &contender in options.contenders() {
        let one = settled_rss(options, contender, &plane, &objects, 1)
            .await?
            .0;
        let all = settled_rss(options, contender, &plane, &objects, members)
            .await?
            .0;
        sheet.record(contender, "Settled RSS with one member, MiB", one)?;
        sheet.record(contender, "Settled RSS with all, MiB", all)?;
        sheet.record(
            contender,
            "RSS per member, KiB",
            (all - one) * 1024.0 / (members - 1) as f64,
        )?;
    }
    Ok(sheet)
}

pub async fn large_fleet(options: &Options, members: usize) -> Result<Sheet> {
    let (plane, objects) = small_cluster().await?;
    let (us, api, sick, probes) = (
        Contender::Fleetwatch,
        Api::of(&plane),
        members / 20,
        options.scaled(PROBES),
    );
    let mut sheet = Sheet::new(format!(
        "{members} members with 3 kinds; {sick} sick ones; {probes} changes"
    ))?;
    let (settled, peak) = settled_rss(options, us, &plane, &objects, members).await?;
    sheet.record(us, "Settled RSS, MiB", settled)?;
    sheet.record(us, "Peak RSS, MiB", peak)?;

    let probe = |number| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": member(number), "namespace": "default"}});
    api.create_all((0..PROBED_MEMBERS).map(probe)).await?;
    // The kernel completes connections to this port, and nothing ever reads them.
    let silent = TcpListener::bind("127.0.0.1:0")?;
    for (sick, company) in [(0, "no sick member"), (sick, "the sick members")] {
        let kubeconfig = write_kubeconfig(&plane, members, Some((sick, &silent)))?;
        let mut process = us.start(options, &kubeconfig, &["echo"]).await?;
        let mut latencies = time_answers(&api, probes).await?;
        sheet.record(
            us,
            &format!("Change to write at p50 with {company}, ms"),
            percentile(&mut latencies, 50),
        )?;
        sheet.record(
            us,
            &format!("Change to write at p99 with {company}, ms"),
            percentile(&mut latencies, 99),
        )?;
        sheet.record(
            us,
            &format!("RSS with a controller and {company}, MiB"),
            process.usage.rss_mib()?,
        )?;
        process.ask("settle").await?;
    }
    Ok(sheet)
}

/// At rest a process only checks its caches, renews its watches and pings its connections.
pub async fn at_rest(options: &Options, members: usize) -> Result<Sheet> {
    let (plane, objects) = small_cluster().await?;
    let (us, api, seconds) = (Contender::Fleetwatch, Api::of(&plane), REST.as_secs_f64());
    let mut sheet = Sheet::new(format!(
        "{members} members with 3 kinds, at rest for {seconds} s"
    ))?;
    let mut process = us
        .start(
            options,
            &write_kubeconfig(&plane, members, None)?,
            &["members"],
        )
        .await?;
    let is_check = |series: &str| {
        let has = |label: &str, value: &str| series.contains(&format!("{label}=\"{value}\""));
        series.starts_with("apiserver_request_total")
            && ["pods", "deployments", "configmaps"]
                .iter()
                .any(|resource| has("resource", resource))
            && (has("verb", "LIST") || has("verb", "GET"))
    };
    // No cache is checked in its first 100 s.
    tokio::time::sleep(Duration::from_secs(100)).await;
    let (cpu, requests) = (process.usage.cpu()?, api.metric(is_check).await?);
    tokio::time::sleep(REST).await;
    let (cpu, requests) = (
        process.usage.cpu()? - cpu,
        api.metric(is_check).await? - requests,
    );
    sheet.record(us, "CPU, % of a core", cpu.as_secs_f64() / seconds * 100.0)?;
    sheet.record(
        us,
        "Lists and gets for each member, a minute",
        requests / members as f64 / seconds * 60.0,
    )?;
    sheet.record(us, "RSS, MiB", process.usage.rss_mib()?)?;
    process
        .prove("checksum", &checksum_of(&objects, members))
        .await?;
    Ok(sheet)
}

pub async fn small_cluster() -> Result<(ControlPlane, Vec<Value>)> {
    let plane = ControlPlane::builder().system_masters().start().await?;
    let api = Api::of(&plane);
    api.create_all(generate::namespaces()).await?;
    api.create_all(generate::pods(OBJECTS_PER_KIND, OBJECTS_PER_KIND))
        .await?;
    for app in generate::apps(OBJECTS_PER_KIND, false) {
        let app: App = serde_json::from_value(app)?;
        api.create_all([
            json!(children::deployment(&app)),
            json!(children::config_map(&app, None)),
        ])
        .await?;
    }
    let mut objects = Vec::new();
    for collection in COLLECTIONS {
        api.for_each(collection, |object| objects.push(object))
            .await?;
    }
    Ok((plane, objects))
}

/// The settled and the peak RSS with this many members.
async fn settled_rss(
    options: &Options,
    contender: Contender,
    plane: &ControlPlane,
    objects: &[Value],
    members: usize,
) -> Result<(f64, f64)> {
    let mut process = contender
        .start(
            options,
            &write_kubeconfig(plane, members, None)?,
            &["members"],
        )
        .await?;
    let sizes = (
        process.settled_rss_mib().await?,
        process.usage.peak_rss_mib()?,
    );
    process
        .prove("checksum", &checksum_of(objects, members))
        .await?;
    Ok(sizes)
}

/// The checksum of this many members that each hold these objects.
pub fn checksum_of(objects: &[Value], members: usize) -> String {
    let mut checksum = Checksum::default();
    (0..members)
        .flat_map(|_| objects)
        .for_each(|object| checksum.add_value(object.clone()));
    checksum.to_string()
}

/// The milliseconds from sending a question until a member's answer is seen, after a round that is not timed.
async fn time_answers(api: &Api, count: usize) -> Result<Vec<f64>> {
    let (mut secrets, mut latencies) = (api.watch(SECRETS).await?, Vec::new());
    for number in 0..PROBED_MEMBERS + count {
        let (question, began) = (fastrand::u64(..).to_string(), Instant::now());
        let path = format!("{SECRETS}/{}", member(number % PROBED_MEMBERS));
        api.patch(
            &path,
            &json!({"metadata": {"annotations": {"question": question}}}),
        )
        .await?;
        secrets.until(&format!("\"answer\":\"{question}\"")).await?;
        latencies.push(millis_since(began));
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(latencies.split_off(PROBED_MEMBERS))
}

fn member(number: usize) -> String {
    format!("member-{number}")
}

/// Of the sick members, every other one never answers, and the rest reject their credentials.
pub fn write_kubeconfig(
    plane: &ControlPlane,
    healthy: usize,
    sick: Option<(usize, &TcpListener)>,
) -> Result<PathBuf> {
    let mut config = json!(Kubeconfig::from_yaml(&plane.kubeconfig())?);
    let (cluster, user) = (config["clusters"][0].take(), config["users"][0].take());
    let context = |name: String, cluster: &str, user: &str| json!({"name": name, "context": {"cluster": cluster, "user": user}});
    let (server, admin) = (text(&cluster["name"]), text(&user["name"]));
    let mut contexts: Vec<_> = (0..healthy)
        .map(|number| context(member(number), server, admin))
        .collect();
    let mut clusters = vec![cluster.clone()];
    if let Some((count, listener)) = sick {
        let mut silent = cluster.clone();
        silent["name"] = "silent".into();
        silent["cluster"]["server"] = format!("https://{}", listener.local_addr()?).into();
        clusters.push(silent);
        contexts.extend((0..count).map(|number| match number % 2 {
            0 => context(format!("silent-{number}"), "silent", admin),
            _ => context(format!("locked-{number}"), server, "stranger"),
        }));
    }
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": member(0),
        "clusters": clusters,
        "users": [user, {"name": "stranger", "user": {"token": "expired"}}],
        "contexts": contexts,
    });
    let file = plane.folder().join("members.kubeconfig");
    fs::write(&file, config.to_string()).context("cannot write the members' kubeconfig")?;
    Ok(file)
}
