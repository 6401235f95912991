//! `fleetwatch run --members-from`.

use std::fs;

use fleetwatch::kube::config::Kubeconfig;
use fleetwatch_nic_policy::{NIC_LABEL, WAIT_LABEL};
use fleetwatch_testenv::{ControlPlane, NodeTemplate, eventually};
use serde_json::{Value, json};

use crate::{
    crds,
    deployed::Deployed,
    process::{Process, fleetwatch},
};

/// Creates an object with its status, under a CRD that accepts anything.
async fn declare(hub: &ControlPlane, api_version: &str, kind: &str, spec: Value, status: Value) {
    let ((group, version), plural) = (
        api_version.split_once('/').unwrap(),
        format!("{}s", kind.to_lowercase()),
    );
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let namespace = (kind != "FederatedCluster").then_some("default");
    hub.install_crds([json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group,
            "scope": namespace.map_or("Cluster", |_| "Namespaced"),
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    })])
    .await;
    let metadata = json!({"name": "m", "namespace": namespace});
    hub.apply(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status})).await;
}

#[tokio::test]
async fn a_controller_runs_in_the_members_of_each_source_and_not_at_home() {
    let (hub, member) = tokio::try_join!(ControlPlane::start(), ControlPlane::start()).unwrap();
    member
        .apply_yaml(&crds::printed(&["nic-policy"]).await)
        .await;
    // Both sides have only the rights that `manifests` prints.
    let granted = Deployed::apply(
        &member,
        "nic-policy -n default --members-from secrets --for-member",
    )
    .await;
    let token = granted.token(&member).await;
    let kubeconfig = member.kubeconfig().replace(member.token(), &token);
    let secret = async |name: &str, labels: Value, data: Value| {
        let secret = json!({"metadata": {"name": name, "labels": labels}, "stringData": data});
        hub.create("/api/v1/namespaces/default/secrets", secret)
            .await;
    };
    let condition = |type_: &str| json!({"conditions": [{"type": type_, "status": "True"}]});
    secret(
        "m",
        json!({"sigs.k8s.io/multicluster-runtime-kubeconfig": "true"}),
        json!({"kubeconfig": kubeconfig}),
    )
    .await;
    secret("m-kubeconfig", json!({}), json!({"value": kubeconfig})).await;
    let initialised = json!({"initialization": {"controlPlaneInitialized": true}});
    declare(
        &hub,
        "cluster.x-k8s.io/v1beta2",
        "Cluster",
        json!({}),
        initialised,
    )
    .await;
    let labels = json!({"x-k8s.io/cluster-inventory-consumer": "fleetwatch", "x-k8s.io/cluster-profile": "m"});
    secret("profile", labels, json!({"Config": kubeconfig})).await;
    declare(
        &hub,
        "multicluster.x-k8s.io/v1alpha1",
        "ClusterProfile",
        json!({}),
        condition("ControlPlaneHealthy"),
    )
    .await;
    secret("admiral", json!({}), json!({"bootstrap-token-data": token})).await;
    let spec =
        json!({"apiEndpoint": member.url(), "insecure": true, "secretRef": {"name": "admiral"}});
    declare(
        &hub,
        "core.kubeadmiral.io/v1alpha1",
        "FederatedCluster",
        spec,
        condition("Joined"),
    )
    .await;

    // The member's context is in the last of several files, and one of those is missing.
    let (folder, parsed) = (
        tempfile::tempdir().unwrap(),
        Kubeconfig::from_yaml(&kubeconfig).unwrap(),
    );
    let second = json!({
        "clusters": [{"name": "second", "cluster": parsed.clusters[0].cluster}],
        "users": [{"name": "second", "user": {"token": token}}],
        "contexts": [{"name": "m", "context": {"cluster": "second", "user": "second"}}],
    });
    fs::write(folder.path().join("second"), second.to_string()).unwrap();
    let files = [
        hub.kubeconfig_path().to_owned(),
        folder.path().join("missing"),
        folder.path().join("second"),
    ];
    let run = async |sources: &str| {
        let arguments = format!("nic-policy -n default --members-from {sources}");
        if sources == "contexts" {
            let mut command = fleetwatch(&["run"]);
            return Process::spawn(
                command
                    .args(arguments.split(' '))
                    .env("KUBECONFIG", std::env::join_paths(&files).unwrap()),
            );
        }
        let name = sources.split(' ').next().unwrap().replace(',', "-");
        let deployed = Deployed::apply(&hub, &format!("{arguments} --name {name}")).await;
        assert!(
            !deployed
                .may(&hub, &json!({"verb": "list", "resource": "nodes"}))
                .await
        );
        let reads_every_secret = deployed
            .may(&hub, &json!({"verb": "list", "resource": "secrets"}))
            .await;
        assert_eq!(
            reads_every_secret,
            ["cluster-api", "cluster-profiles"].contains(&sources)
        );
        Process::spawn(
            deployed
                .command()
                .env("KUBECONFIG", deployed.kubeconfig(&hub, folder.path()).await),
        )
    };

    hub.kubelet()
        .register_node(NodeTemplate::new("at-home").label(NIC_LABEL, "true"))
        .await;
    for source in [
        "secrets",
        "cluster-api",
        "cluster-profiles",
        "federated-clusters",
        "contexts",
    ] {
        member
            .kubelet()
            .register_node(NodeTemplate::new(source).label(NIC_LABEL, "true"))
            .await;
        let mut process = run(source).await;
        eventually(format!("the label through {source}"), async || {
            let label = member.get(&format!("/api/v1/nodes/{source}")).await["metadata"]["labels"]
                [WAIT_LABEL]
                .clone();
            (label == "false")
                .then_some(())
                .ok_or_else(|| process.output())
        })
        .await;
        assert_eq!(process.end_with("TERM").await.code(), Some(0));
    }
    assert_eq!(
        hub.get("/api/v1/nodes/at-home").await["metadata"]["labels"][WAIT_LABEL],
        Value::Null
    );

    let combined = run("secrets,cluster-api --members-namespace=default --shard").await;
    combined.rest_of_line("member=secrets#m").await;
    combined.rest_of_line("member=cluster-api#default/m").await;
}

#[tokio::test]
async fn a_fleet_that_makes_no_sense_gets_one_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let plugin = json!({"name": "a", "execConfig": {}, "profileSourcedCLIArgsPolicy": "Append", "profileSourcedEnvVarsPolicy": "Append"});
    std::fs::write(&file, json!({"providers": [plugin]}).to_string()).unwrap();
    let providers = format!("--cluster-profile-providers={}", file.path().display());
    let cases: [(&[&str], _); 4] = [
        (
            &[
                "nic-policy",
                "--members-from",
                "cluster-profiles",
                &providers,
            ],
            "profileSourcedEnvVarsPolicy is AppendIfNotExists",
        ),
        (
            &["topology", "--members-from", "secrets"],
            "topology serves one cluster",
        ),
        (
            &["federation", "--members-from", "secrets"],
            "can only be federated-clusters",
        ),
        (
            &[
                "nic-policy",
                "--members-from",
                "cluster-profiles",
                "--cluster-profile-providers",
                "none.json",
            ],
            "none.json: ",
        ),
    ];
    for (arguments, expected) in cases {
        let output = fleetwatch(&["run"]).args(arguments).output().await.unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && message.lines().count() == 1 && message.contains(expected),
            "{message}"
        );
    }
}
