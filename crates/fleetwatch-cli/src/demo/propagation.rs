//! The demo's chapter on propagation: a workload is divided between two members, and one of them fails.

use std::time::Duration;

use fleetwatch::BoxError;
use fleetwatch_federation::DEFAULT_NAMESPACE as SYSTEM;
use fleetwatch_testenv::ControlPlane;
use serde_json::{Value, json};

use super::{narrator, stage::Stage};

const API_VERSION: &str = "core.kubeadmiral.io/v1alpha1";
const WEB: &str = "/apis/apps/v1/namespaces/shop/deployments/web";
const RECORD: &str =
    "/apis/core.kubeadmiral.io/v1alpha1/namespaces/shop/federatedobjects/web-deployments.apps";

pub async fn chapter(stage: &Stage) -> Result<(), BoxError> {
    narrator::chapter(
        "Propagation",
        "The two members join a federation, and a policy divides a Deployment between them.",
    );
    let (host, [east, west]) = (&stage.plane, stage.start_members().await?);
    prepare(host, [("east", east), ("west", west)]).await;
    let (mut joining, mut placing) = (
        fleetwatch_federation::Options::default(),
        fleetwatch_propagation::Options::default(),
    );
    (
        joining.cluster_health_check_period,
        joining.cluster_status_threshold,
    ) = (Duration::from_secs(2), Duration::from_secs(2));
    placing.failover_after = Some(Duration::from_secs(2));
    let manager = fleetwatch_federation::install(stage.manager(SYSTEM), joining)?;
    stage
        .start(fleetwatch_propagation::install(manager, placing)?)
        .await?;

    let is_placed = async |wanted: [&str; 2]| {
        // There are no kubelets, so the demo reports the pods as ready.
        for member in [east, west] {
            if read(member, WEB, "/spec/replicas").await
                != read(member, WEB, "/status/readyReplicas").await
            {
                member.kubelet().roll_out("shop").await;
            }
        }
        let counts = [
            read(east, WEB, "/spec/replicas").await,
            read(west, WEB, "/spec/replicas").await,
        ];
        let ready = read(host, WEB, "/status/readyReplicas").await;
        let [in_east, in_west] = &counts;
        (
            counts == wanted && ready == "6",
            format!(
                "east runs {in_east}, west runs {in_west}, and the host counts {ready} as ready"
            ),
        )
    };
    let deploy = async || {
        let is_ready = async |name| {
            let path = format!("/apis/{API_VERSION}/federatedclusters/{name}");
            read(host, &path, "/status/conditions")
                .await
                .contains("ClusterReady")
        };
        fleetwatch_testenv::eventually("both members", async || {
            is_ready("east").await && is_ready("west").await
        })
        .await;
        let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": "nginx"}]}});
        let spec = json!({"replicas": 6, "selector": {"matchLabels": {"app": "web"}}, "template": template});
        let metadata = json!({"namespace": "shop", "name": "web", "labels": {"kubeadmiral.io/propagation-policy-name": "two-to-one"}});
        host.apply(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})).await;
    };
    stage
        .step(
            "A Deployment of 6 replicas names the policy two-to-one",
            deploy,
            async || is_placed(["4", "2"]).await,
        )
        .await?;

    let has_failed_over = async || {
        let (count, verdict) = (
            read(east, WEB, "/spec/replicas").await,
            read(host, RECORD, "/status/conditions/0/message").await,
        );
        (
            count == "6" && verdict == "west: ClusterNotReady",
            format!("east runs {count}, and the record says: {verdict}"),
        )
    };
    stage
        .restless_step(
            "The API server of west is killed again",
            async || west.stop_api_server(),
            has_failed_over,
        )
        .await?;

    let recover = async || {
        if let Err(error) = west.start_api_server().await {
            narrator::aside(error);
        }
    };
    stage
        .step(
            "West comes back, and east has its replicas ready",
            recover,
            async || is_placed(["6", "none"]).await,
        )
        .await?;
    stage.suggest("kubectl scale deployment web --namespace shop --replicas 12");
    stage.suggest("kubectl get federatedobjects --namespace shop");
    Ok(())
}

async fn prepare(host: &ControlPlane, members: [(&str, &ControlPlane); 2]) {
    host.install_crds(
        fleetwatch_federation::crds()
            .into_iter()
            .chain(fleetwatch_propagation::crds()),
    )
    .await;
    let declare = async |kind: &str, metadata: Value, spec: Value| {
        host.apply(
            json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}),
        )
        .await;
    };
    for name in [SYSTEM, "shop"] {
        host.create("/api/v1/namespaces", json!({"metadata": {"name": name}}))
            .await;
    }
    for (name, member) in members {
        let secret = json!({"metadata": {"name": name}, "stringData": {"bootstrap-token-data": member.token()}});
        host.create(&format!("/api/v1/namespaces/{SYSTEM}/secrets"), secret)
            .await;
        let spec =
            json!({"apiEndpoint": member.url(), "insecure": true, "secretRef": {"name": name}});
        declare("FederatedCluster", json!({"name": name}), spec).await;
    }
    let kind = json!({"group": "apps", "version": "v1", "kind": "Deployment", "pluralName": "deployments", "scope": "Namespaced"});
    let spec = json!({"sourceType": kind, "pathDefinition": {"replicasSpec": "spec.replicas"}});
    declare(
        "FederatedTypeConfig",
        json!({"name": "deployments.apps"}),
        spec,
    )
    .await;
    let placement = [("east", 2), ("west", 1)]
        .map(|(name, weight)| json!({"cluster": name, "preferences": {"weight": weight}}));
    let spec = json!({"schedulingMode": "Divide", "placement": placement});
    declare(
        "PropagationPolicy",
        json!({"namespace": "shop", "name": "two-to-one"}),
        spec,
    )
    .await;
}

/// A field as text, or `none`.
async fn read(plane: &ControlPlane, path: &str, pointer: &str) -> String {
    match plane
        .request("GET", path, None)
        .await
        .unwrap_or_default()
        .pointer(pointer)
    {
        Some(Value::String(text)) => text.clone(),
        Some(value) => value.to_string(),
        None => "none".into(),
    }
}
