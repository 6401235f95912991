//! The operator: a ConfigMap, a Service and a Deployment for each App.

use bench_common::{App, children, stay};
use fleetwatch::{Replicas, prelude::*};
use k8s_openapi::api::core::v1::ConfigMap;

async fn reconcile(app: Object<App>, cx: Context) -> Result<()> {
    let defaults = cx.get::<ConfigMap>(children::DEFAULTS).await?;
    cx.apply(&children::config_map(&app, defaults.as_deref()))
        .await?;
    cx.apply(&children::service(&app)).await?;
    cx.apply(&children::deployment(&app)).await?;
    cx.apply_status(&app, children::status(&app)).await?;
    Ok(())
}

fn manager() -> Manager {
    Manager::new("bench").add(Controller::per_object("app", reconcile))
}

pub async fn run_elected() -> anyhow::Result<()> {
    tokio::select! {
        outcome = manager().replicas(Replicas::leader_elect()).run() => outcome?,
        outcome = stay() => outcome?,
    }
    // Returning would wait for the read of the harness's next line.
    std::process::exit(0)
}

pub async fn run() -> anyhow::Result<()> {
    let _running = manager().start().await?;
    stay().await
}
