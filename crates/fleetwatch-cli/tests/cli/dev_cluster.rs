//! `fleetwatch dev-cluster`.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use fleetwatch::kube::{
    Api, Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use fleetwatch_testenv::{ControlPlane, eventually};
use k8s_openapi::api::core::v1::Namespace;
use tokio::process::Command;

use crate::process::{Process, fleetwatch};

const OBJECTS: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: main, image: nginx}]}}
";

async fn kubectl(kubeconfig: &Path, arguments: &str) -> String {
    let folder = kubeconfig.parent().unwrap();
    let mut command = Command::new(ControlPlane::shared().await.kubectl().await.unwrap());
    command
        .env_clear()
        .env("HOME", folder)
        .env("KUBECONFIG", kubeconfig)
        .current_dir(folder);
    let output = command.args(arguments.split(' ')).output().await.unwrap();
    assert!(
        output.status.success(),
        "{arguments}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

async fn serves_kubectl_until_it_is_stopped(flags: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kube config");
    fs::write(folder.path().join("web.yaml"), OBJECTS).unwrap();
    let mut cluster = Process::spawn(
        fleetwatch(&["dev-cluster", "--write-kubeconfig"])
            .arg(&path)
            .args(flags),
    );
    eventually("the kubeconfig", async || path.exists()).await;
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o600
    );

    kubectl(&path, "apply -f web.yaml").await;
    kubectl(&path, "scale deployment web --replicas 3").await;
    assert_eq!(
        kubectl(&path, "get deployment web -o jsonpath={.spec.replicas}").await,
        "3"
    );
    assert!(kubectl(&path, "get deployments").await.contains("web"));
    kubectl(&path, "create namespace short-lived").await;
    kubectl(&path, "delete -f web.yaml").await;

    let kubeconfig = Kubeconfig::read_from(&path).unwrap();
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
        .await
        .unwrap();
    config.auth_info = Default::default();
    let refusal = Api::<Namespace>::all(Client::try_from(config).unwrap())
        .get("default")
        .await
        .unwrap_err();
    assert!(
        matches!(&refusal, fleetwatch::kube::Error::Api(status) if [401, 403].contains(&status.code)),
        "{refusal}"
    );

    assert_eq!(cluster.end_with("INT").await.code(), Some(0));
    assert!(!path.exists());
}

#[tokio::test]
async fn the_in_memory_cluster_serves_kubectl_until_it_is_stopped() {
    serves_kubectl_until_it_is_stopped(&["--in-memory"]).await;
}

#[tokio::test]
async fn the_real_cluster_serves_kubectl_until_it_is_stopped() {
    serves_kubectl_until_it_is_stopped(&[]).await;
}

#[tokio::test]
async fn it_overwrites_only_a_kubeconfig_that_it_wrote() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("config");
    let command = |path: &Path| {
        let mut command = fleetwatch(&["dev-cluster", "--in-memory", "--write-kubeconfig"]);
        command.arg(path);
        command
    };
    let mut killed = Process::spawn(&mut command(&path));
    killed.rest_of_line("export KUBECONFIG=").await;
    killed.end_with("KILL").await;
    let left = fs::read_to_string(&path).unwrap();
    let mut next = Process::spawn(&mut command(&path));
    next.rest_of_line("export KUBECONFIG=").await;
    assert_ne!(fs::read_to_string(&path).unwrap(), left);

    let (edited, link) = (left + "preferences: {}\n", folder.path().join("link"));
    fs::write(&path, &edited).unwrap();
    let empty = tempfile::NamedTempFile::new().unwrap();
    std::os::unix::fs::symlink(empty.path(), &link).unwrap();
    next.end_with("TERM").await;
    for (path, cause) in [
        (&path, "did not write it"),
        (&link, "did not write it"),
        (&folder.path().join("no/folder"), "not found"),
    ] {
        let output = command(path).output().await.unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(cause), "{said}");
    }
    assert_eq!(fs::read_to_string(&path).unwrap(), edited);
}
