//! Many keys that list the same pods: what that does to renewals and probes, and to memory while the pods change.

use std::{
    net::{SocketAddr, TcpListener},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use fleetwatch_testenv::ControlPlane;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep},
};

use super::millis_since;
use crate::{
    Options,
    api::{Api, path_of},
    contender::{Contender, Process},
    generate,
    results::Sheet,
};

const US: Contender = Contender::Fleetwatch;
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases/bench";
const SUCCESSES: &str =
    r#"controller_runtime_reconcile_total{controller="list",result="success"} "#;
const DEADLINE: Duration = Duration::from_secs(600);

pub async fn run(options: &Options, keys: usize) -> Result<Sheet> {
    let (pods, changes) = (options.scaled(1_000), options.scaled(1_000));
    let mut sheet = Sheet::new(format!(
        "{} keys that list {pods} pods, with a standby; {keys} keys that list 30 pods through {changes} changes",
        keys / 10
    ))?;
    large_lists(options, keys / 10, pods, &mut sheet).await?;
    many_wakes(options, keys, changes, &mut sheet).await?;
    Ok(sheet)
}

async fn large_lists(options: &Options, keys: usize, pods: usize, sheet: &mut Sheet) -> Result<()> {
    let (plane, _) = cluster(keys, pods).await?;
    let (api, began) = (Api::of(&plane), Instant::now());
    let (_leader, address) = start(options, &plane).await?;
    let _standby = start(options, &plane).await?;
    let (mut lease, mut renewed) = (api.get(LEASE).await?, Instant::now());
    let (mut slowest_probe, mut longest_gap) = (0.0, 0.0);
    while successes(address).await? < keys {
        ensure!(began.elapsed() < DEADLINE, "the keys have not finished");
        let asked = Instant::now();
        ensure!(
            get(address, "/healthz").await? == "ok\n",
            "the leader is not healthy"
        );
        slowest_probe = millis_since(asked).max(slowest_probe);
        longest_gap = renewed.elapsed().as_secs_f64().max(longest_gap);
        let latest = api.get(LEASE).await?;
        if latest != lease {
            (lease, renewed) = (latest, Instant::now());
        }
        sleep(Duration::from_millis(50)).await;
    }
    sheet.record(
        US,
        "Time until every key has run, s",
        began.elapsed().as_secs_f64(),
    )?;
    sheet.record(US, "Slowest probe, ms", slowest_probe)?;
    sheet.record(
        US,
        "Longest time between renewals that are due each 2 s, s",
        longest_gap,
    )?;
    sheet.record(
        US,
        "Changes of leader",
        lease["spec"]["leaseTransitions"]
            .as_f64()
            .unwrap_or_default(),
    )
}

async fn many_wakes(
    options: &Options,
    keys: usize,
    changes: usize,
    sheet: &mut Sheet,
) -> Result<()> {
    let (plane, pods) = cluster(keys, 30).await?;
    let (api, (mut process, _)) = (Api::of(&plane), start(options, &plane).await?);
    sheet.record(
        US,
        "RSS before the changes, MiB",
        process.settled_rss_mib().await?,
    )?;
    for (number, pod) in pods.iter().cycle().take(changes).enumerate() {
        api.patch(
            &path_of(pod),
            &json!({"metadata": {"annotations": {"count": number.to_string()}}}),
        )
        .await?;
    }
    sheet.record(US, "RSS after them, MiB", process.settled_rss_mib().await?)?;
    sheet.record(US, "Peak RSS, MiB", process.usage.peak_rss_mib()?)
}

async fn cluster(keys: usize, pods: usize) -> Result<(ControlPlane, Vec<Value>)> {
    let plane = ControlPlane::builder().system_masters().start().await?;
    let (api, pods) = (
        Api::of(&plane),
        generate::pods(pods, 10).collect::<Vec<_>>(),
    );
    api.create_all(generate::namespaces()).await?;
    api.create_all(pods.clone()).await?;
    let account = |number| {
        let metadata = json!({"name": format!("key-{number}"), "namespace": "default"});
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    };
    api.create_all((0..keys).map(account)).await?;
    Ok((plane, pods))
}

async fn start(options: &Options, plane: &ControlPlane) -> Result<(Process, SocketAddr)> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    Ok((
        US.start(
            options,
            &plane.kubeconfig_path(),
            &["listers", &address.to_string()],
        )
        .await?,
        address,
    ))
}

async fn successes(address: SocketAddr) -> Result<usize> {
    let page = get(address, "/metrics").await?;
    Ok(page
        .lines()
        .find_map(|line| line.strip_prefix(SUCCESSES))
        .context("no runs are counted")?
        .parse()?)
}

async fn get(address: SocketAddr, path: &str) -> Result<String> {
    let (mut stream, mut reply) = (TcpStream::connect(address).await?, String::new());
    stream
        .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
        .await?;
    stream.read_to_string(&mut reply).await?;
    Ok(reply
        .split_once("\r\n\r\n")
        .context("the reply has no body")?
        .1
        .into())
}
