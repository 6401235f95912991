//! One key for each ServiceAccount, each of which lists every pod whole.

use std::net::SocketAddr;

use bench_common::stay;
use fleetwatch::{Replicas, prelude::*};
use k8s_openapi::api::core::v1::{Pod, ServiceAccount};

async fn list(_: Object<Labels<ServiceAccount>>, cx: Context) -> Result<()> {
    cx.list::<Pod>().await.map(drop)
}

pub async fn run(address: SocketAddr) -> anyhow::Result<()> {
    let manager = Manager::new("bench")
        .replicas(Replicas::leader_elect())
        .listen(address);
    let _running = manager
        .add(Controller::per_object("list", list))
        .start()
        .await?;
    stay().await
}
