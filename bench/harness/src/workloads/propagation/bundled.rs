//! Sets up `fleetwatch run federation propagation`, with KubeAdmiral's kinds.

use anyhow::Result;
use fleetwatch_testenv::ControlPlane;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::{
    federation::{Federation, Setup, authority_of, member_name},
    sources::Mode,
};
use crate::{Options, api::Api, workloads::bundled::install_crds};

const NAMESPACE: &str = "kube-admiral-system";
const VERSION: &str = "core.kubeadmiral.io/v1alpha1";

pub async fn install(options: &Options, members: Vec<ControlPlane>) -> Result<Federation<'_>> {
    let host = ControlPlane::builder().system_masters().start().await?;
    for controller in ["federation", "propagation"] {
        install_crds(options, &host, controller).await?;
    }
    let api = Api::of(&host);
    api.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}))
        .await?;
    let mut objects = Vec::from(type_configs());
    for (number, member) in members.iter().enumerate() {
        let name = member_name(number);
        let credentials = json!({
            "certificate-authority-data": authority_of(member)?,
            "bootstrap-token-data": ByteString(member.token().into()),
        });
        let spec = json!({"apiEndpoint": member.url(), "secretRef": {"name": name}, "useServiceAccount": false});
        objects.extend([
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": NAMESPACE}, "data": credentials}),
            json!({"apiVersion": VERSION, "kind": "FederatedCluster", "metadata": {"name": name}, "spec": spec}),
        ]);
    }
    api.create_all(objects).await?;
    let command = ["release/fleetwatch", "run", "federation", "propagation"];
    let setup = Setup {
        controllers: vec![command.map(String::from).into()],
        servers: Vec::new(),
        _certificate: None,
        clusters: "/apis/core.kubeadmiral.io/v1alpha1/federatedclusters",
        policy,
    };
    Ok(Federation::new(options, host, members, setup))
}

/// Statuses are collected and added up, as Karmada does by itself.
fn type_configs() -> [Value; 2] {
    let steps = json!([
        ["kubeadmiral.io/global-scheduler"],
        ["kubeadmiral.io/overridepolicy-controller"]
    ]);
    let deployments = json!({
        "sourceType": {"group": "apps", "version": "v1", "kind": "Deployment", "pluralName": "deployments", "scope": "Namespaced"},
        "controllers": steps,
        "pathDefinition": {
            "labelSelector": "spec.selector",
            "replicasSpec": "spec.replicas",
            "replicasStatus": "status.replicas",
            "availableReplicasStatus": "status.availableReplicas",
            "readyReplicasStatus": "status.readyReplicas",
        },
        "statusCollection": {"enabled": true, "fields": ["status"]},
        "statusAggregation": {"enabled": true},
    });
    let config_maps = json!({
        "sourceType": {"version": "v1", "kind": "ConfigMap", "pluralName": "configmaps", "scope": "Namespaced"},
        "controllers": steps,
    });
    [("deployments.apps", deployments), ("configmaps", config_maps)].map(|(name, spec)| {
        json!({"apiVersion": VERSION, "kind": "FederatedTypeConfig", "metadata": {"name": name}, "spec": spec})
    })
}

fn policy(deployment: &mut Value, members: usize, mode: Mode) -> Value {
    let metadata = &mut deployment["metadata"];
    metadata["labels"]["kubeadmiral.io/propagation-policy-name"] = metadata["name"].clone();
    let weighted = |number| json!({"cluster": member_name(number), "preferences": {"weight": 1}});
    let spec = match mode {
        Mode::Duplicate => json!({"schedulingMode": "Duplicate"}),
        Mode::Divide => {
            json!({"schedulingMode": "Divide", "placement": Vec::from_iter((0..members).map(weighted))})
        }
    };
    json!({
        "apiVersion": VERSION,
        "kind": "PropagationPolicy",
        "metadata": {"name": metadata["name"], "namespace": metadata["namespace"]},
        "spec": spec,
    })
}
