//! The helpers for objects, identities and the kubelet, on the shared control plane.

use std::process::Command;

use fleetwatch_testenv::{ControlPlane, Grant, NodeTemplate, PodPhase, Rollout};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, config::Kubeconfig};
use serde_json::{Value, json};

use crate::fixtures::{config_map, config_maps, daemon_set, pod};

#[tokio::test]
async fn objects_are_applied_patched_listed_and_deleted() {
    let cp = ControlPlane::shared().await;
    let ns = cp.namespace("objects").await;
    assert_ne!(ns, cp.namespace("objects").await);
    let path = cp.path_of(cp.apply(config_map(&ns, "a", "1")).await).await;
    assert_eq!(path, format!("{}/a", config_maps(&ns)));
    cp.patch(&path, json!({ "data": { "extra": "2" } })).await;
    assert_eq!(
        cp.list(&config_maps(&ns)).await[0]["data"],
        json!({ "value": "1", "extra": "2" })
    );
    cp.delete(&path).await;
    assert_eq!(cp.get_opt(&path).await, None);

    assert_eq!(
        cp.try_apply(config_map(&ns, "Bad_Name", ""))
            .await
            .unwrap_err()
            .code(),
        Some(422)
    );
    assert!(
        cp.try_apply(json!([]))
            .await
            .unwrap_err()
            .to_string()
            .contains("apiVersion")
    );
}

#[tokio::test]
async fn a_custom_resource_can_follow_its_definition_at_once() {
    let cp = ControlPlane::shared().await;
    let yaml = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: geese.yard.example.com }
spec:
  group: yard.example.com
  scope: Cluster
  names: { kind: Goose, plural: geese }
  versions:
  - { name: v1, served: true, storage: true, schema: { openAPIV3Schema: { type: object } } }
---
---
apiVersion: yard.example.com/v1
kind: Goose
metadata: { name: first }
";
    let stored = cp.apply_yaml(yaml).await;
    assert_eq!(
        cp.path_of(&stored[1]).await,
        "/apis/yard.example.com/v1/geese/first"
    );

    let mut crd = json!({ "apiVersion": stored[0]["apiVersion"], "kind": stored[0]["kind"], "spec": stored[0]["spec"] });
    crd["metadata"] = json!({ "name": "ducks.yard.example.com" });
    crd["spec"]["names"] = json!({ "kind": "Duck", "plural": "ducks" });
    cp.install_crds([crd]).await;
    cp.get("/apis/yard.example.com/v1/ducks?watch=true&resourceVersion=0&timeoutSeconds=1")
        .await;
}

#[tokio::test]
async fn kube_and_kubectl_accept_the_kubeconfig() {
    let cp = ControlPlane::shared().await;
    let config = kube::Config::try_from(Kubeconfig::from_yaml(&cp.kubeconfig()).unwrap()).unwrap();
    assert_eq!(
        kube::Client::try_from(config)
            .unwrap()
            .apiserver_version()
            .await
            .unwrap()
            .major,
        "1"
    );

    let output = Command::new(cp.kubectl().await.unwrap())
        .env("KUBECONFIG", cp.kubeconfig_path())
        .env("KUBECACHEDIR", cp.folder().join("kubectl-cache"))
        .args(["get", "namespace", "kube-system", "-o", "name"])
        .output()
        .unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "namespace/kube-system\n",
        "{output:?}"
    );
}

#[tokio::test]
async fn an_identity_has_exactly_what_was_granted() {
    let cp = ControlPlane::shared().await;
    let ns = cp.namespace("identity").await;
    let list = Grant::new("", &["configmaps"], &["list"]);
    let identity = cp
        .identity(&ns, "reader", [list.clone().in_namespace(&ns)])
        .await;
    let code = async |api: Api<ConfigMap>| match api.list(&Default::default()).await {
        Ok(_) => 200,
        Err(kube::Error::Api(status)) => status.code,
        Err(error) => panic!("{error}"),
    };
    let here = || Api::namespaced(identity.client(), &ns);
    let everywhere = || Api::all(identity.client());
    assert_eq!((code(here()).await, code(everywhere()).await), (200, 403));
    identity.revoke().await;
    assert_eq!(code(here()).await, 403);
    identity.grant([list]).await;
    assert_eq!(code(everywhere()).await, 200);
    assert_ne!(identity.issue_token().await, identity.token());
}

fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().unwrap().iter();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

#[tokio::test]
async fn the_kubelet_takes_a_pod_through_its_life() {
    let cp = ControlPlane::shared().await;
    let (ns, kubelet) = (cp.namespace("kubelet").await, cp.kubelet());
    let node = kubelet
        .register_node(
            NodeTemplate::new(&ns)
                .label("zone", "a")
                .allocatable("cpu", "2"),
        )
        .await;
    assert!(
        is_ready(&node) && node["spec"]["taints"].is_null(),
        "{node}"
    );
    assert_eq!(node["status"]["allocatable"]["cpu"], "2");
    assert_ne!(
        kubelet.heartbeat(&ns).await["metadata"]["resourceVersion"],
        node["metadata"]["resourceVersion"]
    );

    let path = cp.path_of(cp.apply(pod(&ns, "web")).await).await;
    kubelet.bind_pod(&ns, "web", &ns).await;
    assert!(!is_ready(
        &kubelet.set_container_ready(&ns, "web", "main", true).await
    ));
    assert!(is_ready(
        &kubelet
            .set_container_ready(&ns, "web", "helper", true)
            .await
    ));
    cp.delete(&path).await;
    let failed = kubelet.set_pod_phase(&ns, "web", PodPhase::Failed).await;
    assert!(
        failed["status"]["phase"] == "Failed" && !is_ready(&failed),
        "{failed}"
    );
    kubelet.finish_pod_deletion(&ns, "web").await;
    assert_eq!(cp.get_opt(&path).await, None);

    cp.apply(daemon_set(&ns, "agent")).await;
    let set = kubelet
        .set_daemon_set_rollout(&ns, "agent", Rollout::complete(3).ready(1))
        .await;
    assert_eq!(set["status"]["numberUnavailable"], 2);
    assert_eq!(set["status"]["observedGeneration"], 1);
}
