//! The tutorial's test and a perturbation of its operator: on a fresh real control plane, and in memory.

#[path = "../../../../crates/fleetwatch/examples/app_operator.rs"]
#[allow(dead_code, reason = "its main")]
mod example;

use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use fleetwatch_testenv::{ControlPlane, Perturbation, audit, wait_until_at_rest};
use kube::CustomResourceExt;

use self::example::App;
use crate::{
    contender::Contender,
    results::{Sheet, percentile},
};

const RUNS: usize = 3;
const APP: &str =
    "{apiVersion: example.com/v1, kind: App, metadata: {name: shop, namespace: default},
    spec: {image: nginx, replicas: 2, port: 80}}";
const DEFAULTS: &str =
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: defaults, namespace: default},
    data: {theme: dark}}";

pub async fn run() -> Result<Sheet> {
    let mut sheet = Sheet::new(format!(
        "The tutorial's operator under test; the median of {RUNS} runs"
    ))?;
    for (name, perturbed) in [("test", false), ("perturbation", true)] {
        for (place, in_memory) in [
            ("on a fresh real control plane", false),
            ("in memory", true),
        ] {
            let mut times = Vec::new();
            for _ in 0..RUNS {
                // A test has a runtime of its own, whose clock an in-memory cluster pauses.
                let timed = tokio::task::spawn_blocking(move || {
                    std::thread::spawn(move || time(in_memory, perturbed)).join()
                });
                times.push(
                    timed
                        .await?
                        .map_err(|_| anyhow!("the {name} failed {place}"))??,
                );
            }
            sheet.record(
                Contender::Fleetwatch,
                &format!("The {name} {place}, ms"),
                percentile(&mut times, 50),
            )?;
        }
    }
    Ok(sheet)
}

fn time(in_memory: bool, perturbed: bool) -> Result<f64> {
    let began = Instant::now();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let cp = if in_memory {
            ControlPlane::in_memory().await
        } else {
            ControlPlane::start().await?
        };
        cp.install_crds([App::crd()]).await;
        if perturbed {
            perturbation(&cp).await
        } else {
            test(&cp).await
        }
    })?;
    drop(runtime);
    Ok(began.elapsed().as_secs_f64() * 1e3)
}

async fn test(cp: &ControlPlane) -> Result<()> {
    let manager = cp
        .connect(example::manager())
        .namespace("default")
        .start()
        .await?;
    cp.apply_yaml(APP).await;
    wait_until_at_rest(&manager).await;
    cp.apply_yaml(DEFAULTS).await;
    audit(&manager).await;
    let settings = cp.get("/api/v1/namespaces/default/configmaps/shop").await;
    ensure!(
        settings["data"]["theme"] == "dark",
        "the App lacks the defaults"
    );
    Ok(())
}

async fn perturbation(cp: &ControlPlane) -> Result<()> {
    let perturbation = Perturbation::new(cp, |config| {
        example::manager().config(config).namespace("default")
    });
    let outcome = perturbation.try_run(async |trial| {
        trial.apply_yaml(APP).await;
        trial.settle().await;
        trial.apply_yaml(DEFAULTS).await;
    });
    Ok(outcome.await?)
}
