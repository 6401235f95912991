//! One key for each ServiceAccount, and for each a read that no other key shares.

use std::sync::Arc;

use bench_common::stay;
use fleetwatch::prelude::*;
use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceAccount};
use tokio::sync::Semaphore;

struct Plan {
    read: String,
    finished: Arc<Semaphore>,
}

async fn count_all(cx: Context) -> Result<usize> {
    Ok(cx.list::<Labels<ConfigMap>>().await?.len())
}

async fn reconcile(
    account: Object<Labels<ServiceAccount>>,
    cx: Context<Plan>,
) -> Result<(), BoxError> {
    let name = account.name();
    let found = match cx.state().read.as_str() {
        "selector" => cx
            .list::<ConfigMap>()
            .matching(format!("app in ({name},{name}-canary)"))
            .await?
            .len(),
        "dedicated" => cx.get::<ConfigMap>(name).dedicated().await?.iter().count(),
        "namespace" => 1 + cx.list::<Secret>().namespace(name).await?.len(),
        _ => *cx.derived(count_all).await?,
    };
    if found == 0 {
        return Err(format!("{name} found nothing").into());
    }
    cx.state().finished.add_permits(1);
    Ok(())
}

pub async fn run(read: &str, keys: u32) -> anyhow::Result<()> {
    let finished = Arc::new(Semaphore::new(0));
    let plan = Plan {
        read: read.into(),
        finished: finished.clone(),
    };
    let _running = Manager::new("bench")
        .add_with_state(Controller::per_object("keys", reconcile), plan)
        .start()
        .await?;
    let _all = finished.acquire_many(keys).await?;
    stay().await
}
