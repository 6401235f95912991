//! The providers other than labelled Secrets.

use std::{fs, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetwatch::{
    Running,
    kube::config::Kubeconfig,
    prelude::*,
    providers::{
        ClusterApi, ClusterProfiles, Contexts, FederatedClusters, Files, Permit, ProfileInput,
        Provider,
    },
};
use fleetwatch_testenv::{ControlPlane, FaultProxy, Match, eventually};
use serde_json::{Value, json};

use super::{Listed, healthy_members, open_crd, other_plane, problem_of, secret, status_of};
use crate::{in_memory::shared_plane, support::manager};

async fn start(namespace: &str, provider: impl Provider) -> Running {
    manager(shared_plane().await.config(), namespace)
        .0
        .members(provider)
        .start()
        .await
        .unwrap()
}

/// Labels the provider's object, and waits for its member to have that label.
async fn takes_labels_from(running: &Running, member: &str, path: &str) {
    let patch = json!({"metadata": {"labels": {"env": "prod"}}});
    shared_plane().await.patch(path, patch).await;
    let has_label = async || {
        status_of(running, member)
            .unwrap()
            .labels
            .contains_key("env")
    };
    eventually("the member's label", has_label).await;
}

/// The `cluster` entry of a kubeconfig.
fn cluster_of(kubeconfig: &str) -> Value {
    json!(Kubeconfig::from_yaml(kubeconfig).unwrap().clusters[0].cluster)
}

fn authority_of(kubeconfig: &str) -> Vec<u8> {
    BASE64_STANDARD
        .decode(
            cluster_of(kubeconfig)["certificate-authority-data"]
                .as_str()
                .unwrap(),
        )
        .unwrap()
}

fn with_contexts(plane: &ControlPlane, names: &[&str]) -> String {
    let contexts: String = names
        .iter()
        .map(|name| format!("- name: {name}\n  context: {{cluster: c, user: u}}\n"))
        .collect();
    let cluster = cluster_of(&plane.kubeconfig());
    format!(
        "clusters:\n- name: c\n  cluster: {cluster}\ncontexts:\n{contexts}users:\n- name: u\n  user:\n    token: {}\n",
        plane.token()
    )
}

#[tokio::test]
async fn a_cluster_api_cluster_is_a_member_from_initialisation_to_deletion() {
    let plane = shared_plane().await;
    let namespace = plane.namespace("prod").await;
    plane
        .install_crds([open_crd(
            "cluster.x-k8s.io/v1beta2",
            "Cluster",
            "Namespaced",
        )])
        .await;
    let metadata =
        json!({"namespace": namespace, "name": "eu", "finalizers": ["example.com/slow"]});
    plane
        .apply(json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": metadata}))
        .await;
    let (path, name) = (
        format!("/apis/cluster.x-k8s.io/v1beta2/namespaces/{namespace}/clusters/eu"),
        format!("{namespace}/eu"),
    );
    let running = start("default", ClusterApi::default()).await;
    assert!(running.fleet_synced().await.members.is_empty());

    plane
        .patch(
            &format!("{path}/status"),
            json!({"status": {"initialization": {"controlPlaneInitialized": true}}}),
        )
        .await;
    assert!(
        problem_of(&running, &name, Cause::Config)
            .await
            .to_string()
            .contains("eu-kubeconfig does not exist")
    );
    plane
        .apply(secret(
            &namespace,
            "eu-kubeconfig",
            json!({}),
            "value",
            &plane.kubeconfig(),
        ))
        .await;
    healthy_members(&running, &[&name]).await;
    takes_labels_from(&running, &name, &path).await;
    plane.delete(&path).await;
    healthy_members(&running, &[]).await;
    assert_eq!(
        running.fleet().get(name).unwrap_err().cause(),
        Cause::UnknownCluster
    );

    // One of stand-alone machines has no control plane object, and so only the condition.
    let metadata = json!({"namespace": namespace, "name": "us"});
    plane
        .apply(json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": metadata}))
        .await;
    plane
        .apply(secret(
            &namespace,
            "us-kubeconfig",
            json!({}),
            "value",
            &plane.kubeconfig(),
        ))
        .await;
    let status =
        json!({"status": {"conditions": [{"type": "ControlPlaneInitialized", "status": "True"}]}});
    plane
        .patch(&path.replace("/clusters/eu", "/clusters/us/status"), status)
        .await;
    healthy_members(&running, &[&format!("{namespace}/us")]).await;
}

#[tokio::test]
async fn a_cluster_profile_is_reached_through_its_secret_or_a_local_plugin() {
    let plane = shared_plane().await;
    let (namespace, proxy) = (
        plane.namespace("profiles").await,
        FaultProxy::start(plane).unwrap(),
    );
    let mut crd = open_crd(
        "multicluster.x-k8s.io/v1alpha1",
        "ClusterProfile",
        "Namespaced",
    );
    crd["metadata"]["annotations"] =
        json!({"api-approved.kubernetes.io": "unapproved, for a test"});
    plane.install_crds([crd]).await;
    let metadata = json!({"namespace": namespace, "name": "member"});
    plane.apply(json!({"apiVersion": "multicluster.x-k8s.io/v1alpha1", "kind": "ClusterProfile", "metadata": metadata})).await;
    let status = format!(
        "/apis/multicluster.x-k8s.io/v1alpha1/namespaces/{namespace}/clusterprofiles/member/status"
    );
    let healthy = |status: &str| json!({"status": {"conditions": [{"type": "ControlPlaneHealthy", "status": status}]}});
    plane.patch(&status, healthy("True")).await;
    let labels =
        json!({"x-k8s.io/cluster-inventory-consumer": "hub", "x-k8s.io/cluster-profile": "member"});
    plane
        .apply(secret(
            &namespace,
            "access",
            labels.clone(),
            "Config",
            &proxy.kubeconfig(),
        ))
        .await;
    let name = format!("{namespace}/member");
    let running = start("default", ClusterProfiles::with_secrets("hub")).await;
    healthy_members(&running, &[&name]).await;

    let identity = plane.identity(&namespace, "second", []).await;
    let with_token = proxy.kubeconfig_with_token(identity.token());
    plane
        .apply(secret(
            &namespace,
            "access",
            labels.clone(),
            "Config",
            &with_token,
        ))
        .await;
    eventually("the new identity", async || {
        running
            .fleet()
            .get(&*name)
            .unwrap()
            .get_path("/version")
            .await
            .unwrap();
        proxy.count(Match::any().path_prefix("/version").token(identity.token())) > 0
    })
    .await;
    plane
        .apply(secret(&namespace, "rival", labels, "Config", &with_token))
        .await;
    assert!(
        problem_of(&running, &name, Cause::Config)
            .await
            .to_string()
            .contains("2 Secrets")
    );
    assert!(status_of(&running, &name).unwrap().connected);
    takes_labels_from(&running, &name, status.trim_end_matches("/status")).await;

    let token = identity.issue_token().await;
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}});
    let plugin = json!({"apiVersion": credential["apiVersion"], "command": "echo", "args": [credential.to_string()]});
    let offer = json!([{"name": "local", "cluster": cluster_of(&proxy.kubeconfig())}]);
    plane
        .patch(&status, json!({"status": {"accessProviders": offer}}))
        .await;
    let plugins = [("local".to_owned(), serde_json::from_value(plugin).unwrap())];
    let through_plugin = start("default", ClusterProfiles::with_access_providers(plugins)).await;
    healthy_members(&through_plugin, &[&name]).await;
    assert!(proxy.count(Match::any().token(&token)) > 0);
    plane.patch(&status, healthy("False")).await;
    healthy_members(&through_plugin, &[]).await;
}

#[tokio::test]
async fn a_cluster_profile_of_the_newer_version_has_its_secret_with_the_consumer_and_may_steer_a_plugin()
 {
    // The shared cluster serves the older version.
    let (plane, folder) = (other_plane().await, tempfile::tempdir().unwrap());
    let (namespace, own) = (
        plane.namespace("inventory").await,
        plane.namespace("consumer").await,
    );
    let version = "multicluster.x-k8s.io/v1alpha2";
    let mut crd = open_crd(version, "ClusterProfile", "Namespaced");
    crd["metadata"]["annotations"] =
        json!({"api-approved.kubernetes.io": "unapproved, for a test"});
    plane.install_crds([crd]).await;
    let metadata = json!({"namespace": namespace, "name": "member"});
    plane
        .apply(json!({"apiVersion": version, "kind": "ClusterProfile", "metadata": metadata}))
        .await;
    let extension = |name: &str, value: Value| json!({"name": format!("clusterprofiles.multicluster.x-k8s.io/exec/additional-{name}"), "extension": value});
    let extensions = [
        extension("args", json!(["suggested"])),
        extension("envs", json!({"SET": "theirs", "NEW": "new"})),
    ];
    let cluster = json!({"server": plane.url(), "insecure-skip-tls-verify": true, "proxy-url": "", "extensions": extensions});
    let status = json!({
        "conditions": [{"type": "ControlPlaneHealthy", "status": "True"}],
        "accessProviders": [{"name": "local", "cluster": cluster}],
    });
    let path = format!("/apis/{version}/namespaces/{namespace}/clusterprofiles/member/status");
    plane.patch(&path, json!({"status": status})).await;
    let start = async |profiles: ClusterProfiles| {
        manager(plane.config(), &own)
            .0
            .members(profiles)
            .start()
            .await
            .unwrap()
    };
    let name = format!("{namespace}/member");

    let running = start(ClusterProfiles::with_secrets("hub")).await;
    let mut labels = json!({"x-k8s.io/cluster-profile": "member"});
    plane
        .apply(secret(
            &own,
            "of-another-namespace",
            labels.clone(),
            "config",
            "wrong",
        ))
        .await;
    labels["x-k8s.io/cluster-profile-namespace"] = json!(namespace);
    plane
        .apply(secret(
            &own,
            "access",
            labels.clone(),
            "config",
            &plane.kubeconfig(),
        ))
        .await;
    healthy_members(&running, &[&name]).await;
    labels["x-k8s.io/cluster-inventory-consumer"] = json!("another");
    plane
        .apply(secret(
            &own,
            "access",
            labels,
            "config",
            &plane.kubeconfig(),
        ))
        .await;
    assert!(
        problem_of(&running, &name, Cause::Config)
            .await
            .to_string()
            .contains("0 Secrets")
    );

    let (seen, credential) = (
        folder.path().join("seen"),
        json!({"status": {"token": plane.token()}}),
    );
    let script = format!("echo \"$1,$SET,$NEW\" > \"$0\"; echo '{credential}'");
    let plugin = json!({"command": "sh", "args": ["-c", script, seen], "env": [{"name": "SET", "value": "ours"}]});
    let plain = ClusterProfiles::with_access_providers([(
        "local".into(),
        serde_json::from_value(plugin).unwrap(),
    )]);
    let refusal = problem_of(&*start(plain.clone()).await, &name, Cause::Config)
        .await
        .to_string();
    assert!(refusal.contains("insecure-skip-tls-verify"), "{refusal}");
    for (provider, input, expected) in [
        ("other", ProfileInput::Arguments, ",ours,\n"),
        ("local", ProfileInput::Arguments, "suggested,ours,\n"),
        ("local", ProfileInput::NewVariables, ",ours,new\n"),
        ("local", ProfileInput::AllVariables, ",theirs,new\n"),
    ] {
        let running = start(
            plain
                .clone()
                .permit(Permit::Insecure)
                .accept(provider, input),
        )
        .await;
        healthy_members(&running, &[&name]).await;
        assert_eq!(fs::read_to_string(&seen).unwrap(), expected);
    }
}

#[tokio::test]
async fn a_federated_cluster_is_a_member_while_it_is_joined() {
    let plane = shared_plane().await;
    let (namespace, proxy) = (
        plane.namespace("admiral").await,
        FaultProxy::start(plane).unwrap(),
    );
    plane
        .install_crds([open_crd(
            "core.kubeadmiral.io/v1alpha1",
            "FederatedCluster",
            "Cluster",
        )])
        .await;
    let mut credentials = secret(
        &namespace,
        "eu",
        json!({}),
        "bootstrap-token-data",
        &format!("{}\n", plane.token()),
    );
    credentials["data"]["certificate-authority-data"] = BASE64_STANDARD
        .encode(authority_of(&proxy.kubeconfig()))
        .into();
    plane.apply(credentials).await;
    let spec = json!({"apiEndpoint": proxy.url().trim_start_matches("https://"), "secretRef": {"name": "eu"}});
    let kind = "FederatedCluster";
    plane.apply(json!({"apiVersion": "core.kubeadmiral.io/v1alpha1", "kind": kind, "metadata": {"name": "eu"}, "spec": spec})).await;
    let path = "/apis/core.kubeadmiral.io/v1alpha1/federatedclusters/eu";
    let joined =
        |status: &str| json!({"status": {"conditions": [{"type": "Joined", "status": status}]}});
    let running = start(&namespace, FederatedClusters::default()).await;
    assert!(running.fleet_synced().await.members.is_empty());

    plane.patch(&format!("{path}/status"), joined("True")).await;
    healthy_members(&running, &["eu"]).await;
    takes_labels_from(&running, "eu", path).await;
    plane
        .patch(path, json!({"spec": {"useServiceAccount": true}}))
        .await;
    assert!(
        problem_of(&running, "eu", Cause::Config)
            .await
            .to_string()
            .contains("service-account-token-data")
    );
    plane
        .patch(&format!("{path}/status"), joined("False"))
        .await;
    healthy_members(&running, &[]).await;
}

#[tokio::test]
async fn the_contexts_of_watched_files_are_members_and_a_half_written_file_drops_nobody() {
    let (plane, folder) = (shared_plane().await, tempfile::tempdir().unwrap());
    let file = folder.path().join("kubeconfig.yaml");
    let names = ["a", "b", "c", "d"].map(|context| format!("{}+{context}", file.display()));
    let names = names.each_ref().map(String::as_str);
    fs::write(&file, with_contexts(plane, &["a"])).unwrap();
    fs::write(
        folder.path().join("notes.yaml"),
        with_contexts(plane, &["unseen"]),
    )
    .unwrap();
    let running = start("default", Files::new([folder.path()])).await;
    healthy_members(&running, &names[..1]).await;

    let whole = with_contexts(plane, &["b", "c", "d"]);
    fs::write(&file, &whole).unwrap();
    healthy_members(&running, &names[1..]).await;
    let cuts = [
        (0, "empty"),
        (whole.find("server").unwrap(), "not a valid"),
        (whole.find("- name: c\n  context").unwrap(), "its user"),
    ];
    for (length, cause) in cuts {
        fs::write(&file, &whole[..length]).unwrap();
        eventually(cause, async || {
            running
                .fleet()
                .provider_errors()
                .iter()
                .any(|error| error.to_string().contains(cause))
        })
        .await;
        let members = running.fleet().members();
        assert!(
            members.len() == 3 && members.iter().all(|member| member.connected),
            "{members:?}"
        );
    }
    fs::write(&file, &whole).unwrap();
    healthy_members(&running, &names[1..]).await;
    fs::remove_file(&file).unwrap();
    healthy_members(&running, &[]).await;
    assert!(running.fleet().provider_errors().is_empty());
}

#[tokio::test]
async fn kubeconfigs_work_as_people_save_them_and_providers_combine() {
    let (plane, folder) = (shared_plane().await, tempfile::tempdir().unwrap());
    let save = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    let plain = with_contexts(plane, &["x"]);
    let mut relative = json!(Kubeconfig::from_yaml(&plain).unwrap());
    relative["clusters"][0]["cluster"] =
        json!({"server": plane.url(), "certificate-authority": "ca.crt"});
    relative["users"][0]["user"] = json!({"tokenFile": "./token"});
    save("ca.crt", &authority_of(&plane.kubeconfig()));
    save("token", format!("{}\n", plane.token()).as_bytes());
    save("bom.kubeconfig", format!("\u{feff}{plain}").as_bytes());
    save("crlf.kubeconfig", plain.replace('\n', "\r\n").as_bytes());
    save(
        "json.kubeconfig",
        &serde_json::to_vec_pretty(&Kubeconfig::from_yaml(&plain).unwrap()).unwrap(),
    );
    save("relative.kubeconfig", relative.to_string().as_bytes());
    save(
        "utf16.kubeconfig",
        &format!("\u{feff}{plain}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    save("config", with_contexts(plane, &["one", "two"]).as_bytes());
    let by_hand = Listed::new();
    by_hand.add("one", plane.config());

    let manager = manager(plane.config(), "default")
        .0
        .members(by_hand.provider());
    let manager = manager.members_as(
        "contexts",
        Contexts::default().file(folder.path().join("config")),
    );
    let running = manager
        .members_as(
            "files",
            Files::new([folder.path(), Path::new("no/such/file")]),
        )
        .start()
        .await
        .unwrap();
    let saved = ["bom", "crlf", "json", "relative", "utf16"]
        .map(|way| format!("files#{}/{way}.kubeconfig+x", folder.path().display()));
    let expected: Vec<_> = ["contexts#one", "contexts#two"]
        .into_iter()
        .chain(saved.iter().map(String::as_str))
        .chain(["one"])
        .collect();
    healthy_members(&running, &expected).await;
}
