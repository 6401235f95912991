//! Watches three kinds in each context of the kubeconfig.

use anyhow::Result;
use bench_common::{Checksum, serve_checksum};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::{Setup, synced_store};

pub async fn run(setup: Setup) -> Result<()> {
    let (kubeconfig, mut members) = (Kubeconfig::read()?, Vec::new());
    for context in &kubeconfig.contexts {
        let options = KubeConfigOptions {
            context: Some(context.name.clone()),
            ..Default::default()
        };
        let client =
            Client::try_from(Config::from_custom_kubeconfig(kubeconfig.clone(), &options).await?)?;
        members.push(tokio::try_join!(
            synced_store::<Pod>(&client, setup),
            synced_store::<Deployment>(&client, setup),
            synced_store::<ConfigMap>(&client, setup),
        )?);
    }
    serve_checksum(|| {
        let mut checksum = Checksum::default();
        for (pods, deployments, config_maps) in &members {
            pods.state()
                .iter()
                .try_for_each(|object| checksum.add(&**object))?;
            deployments
                .state()
                .iter()
                .try_for_each(|object| checksum.add(&**object))?;
            config_maps
                .state()
                .iter()
                .try_for_each(|object| checksum.add(&**object))?;
        }
        Ok(checksum)
    })
    .await
}
