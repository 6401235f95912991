//! One key that follows a busy ConfigMap, beside keys that hold many dependencies on the same kind.

use std::sync::Arc;

use bench_common::stay;
use fleetwatch::prelude::*;
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use serde_json::json;
use tokio::sync::Semaphore;

/// As many as the harness makes ServiceAccounts.
const KEYS: u32 = 100;

struct Ballast {
    per_key: usize,
    finished: Arc<Semaphore>,
}

async fn hold(account: Object<ServiceAccount>, cx: Context<Ballast>) -> Result<()> {
    for number in 0..cx.state().per_key {
        cx.get::<ConfigMap>(format!("{}-setting-{number}", account.name()))
            .await?;
    }
    cx.state().finished.add_permits(1);
    Ok(())
}

/// Writes only for the last event, which shows that it kept up.
async fn follow(cx: Context) -> Result<()> {
    if let Some(busy) = cx.get::<ConfigMap>("busy").await?
        && busy
            .data
            .as_ref()
            .is_some_and(|data| data.contains_key("last"))
    {
        cx.patch(&busy, json!({"data": {"seen": "yes"}})).await?;
    }
    Ok(())
}

pub async fn run(per_key: usize) -> anyhow::Result<()> {
    let finished = Arc::new(Semaphore::new(0));
    let _running = Manager::new("bench")
        .add_with_state(
            Controller::per_object("hold", hold),
            Ballast {
                per_key,
                finished: finished.clone(),
            },
        )
        .add(Controller::per_cluster("follow", follow))
        .start()
        .await?;
    let _all = finished.acquire_many(KEYS).await?;
    stay().await
}
