//! The `fleetwatch` binary's federation controller, with a large cluster as its one member.

use std::time::Duration;

use anyhow::{Context, Result};
use fleetwatch_testenv::{ControlPlane, eventually_within};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::bundled;
use crate::{
    Options,
    api::{Api, text},
    contender::Contender,
    datasets::Dataset,
    generate,
    results::Sheet,
};

const NAMESPACE: &str = "kube-admiral-system";
const MEMBER: &str = "/apis/core.kubeadmiral.io/v1alpha1/federatedclusters/large";

pub async fn run(options: &Options, pods: usize) -> Result<Sheet> {
    let nodes = generate::node_names().count();
    let mut sheet = Sheet::new(format!(
        "Federation with a member of {pods} pods and {nodes} nodes"
    ))?;
    for (flags, [peak_name, cpu_name]) in [
        (&[][..], ["Peak RSS, MiB", "CPU to report its capacity, s"]),
        (
            &["--feature-gates=WatchList=false"],
            [
                "With paged lists: peak RSS, MiB",
                "With paged lists: CPU, s",
            ],
        ),
    ] {
        let (peak, cpu) = measure(options, pods, flags).await?;
        sheet.record(Contender::Fleetwatch, peak_name, peak)?;
        sheet.record(Contender::Fleetwatch, cpu_name, cpu)?;
    }
    Ok(sheet)
}

/// The peak RSS in MiB and the CPU in seconds. `flags` are for the member's API server.
async fn measure(options: &Options, pods: usize, flags: &[&str]) -> Result<(f64, f64)> {
    let (member, host) = tokio::try_join!(Dataset::Pods.start_with(pods, flags), async {
        Ok(ControlPlane::builder().system_masters().start().await?)
    })?;
    let nodes = generate::node_names().count();
    let api = Api::of(&member);
    api.create_all(generate::node_names().map(|name| generate::node(&name)))
        .await?;
    for name in generate::node_names() {
        // The server taints each new node as not ready.
        api.patch(
            &format!("/api/v1/nodes/{name}"),
            &json!({"spec": {"taints": null}}),
        )
        .await?;
    }
    bundled::install_crds(options, &host, "federation").await?;
    let authority = kube::config::Kubeconfig::from_yaml(&member.kubeconfig())?
        .clusters
        .remove(0)
        .cluster;
    let credentials = json!({
        "certificate-authority-data": authority.context("the member has no address")?.certificate_authority_data,
        "bootstrap-token-data": ByteString(member.token().into()),
    });
    for object in [
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "large", "namespace": NAMESPACE}, "data": credentials}),
        json!({
            "apiVersion": "core.kubeadmiral.io/v1alpha1",
            "kind": "FederatedCluster",
            "metadata": {"name": "large"},
            "spec": {"apiEndpoint": member.url(), "secretRef": {"name": "large"}, "useServiceAccount": false},
        }),
    ] {
        Api::of(&host).create(object).await?;
    }

    let mut process = bundled::run(options, &host, &["federation"])?;
    let has_counted = |resources: &Value| {
        let [all, free] = ["allocatable", "available"].map(|field| text(&resources[field]["cpu"]));
        resources["schedulableNodes"] == nodes && !free.is_empty() && free != all
    };
    eventually_within(
        Duration::from_secs(300),
        "the member's capacity",
        async || has_counted(&host.get(MEMBER).await["status"]["resources"]),
    )
    .await;
    process.usage.idle().await?;
    Ok((
        process.usage.peak_rss_mib()?,
        process.usage.cpu()?.as_secs_f64(),
    ))
}
