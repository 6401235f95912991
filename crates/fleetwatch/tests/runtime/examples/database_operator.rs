//! The operator with webhooks: in memory, and as a process on a real cluster with what it prints.

#[path = "../../../examples/database_operator.rs"]
#[allow(dead_code, reason = "its main")]
mod example;

use std::process::Stdio;

use example::{operator, versions};
use fleetwatch_testenv::{
    ControlPlane, RbacCheck, audit, check_round_trips, eventually, wait_until_at_rest,
};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

const OLD: &str = "/apis/example.com/v1alpha1/namespaces/default/databases/shop";
const NEW: &str = "/apis/example.com/v1/namespaces/default/databases/shop";
const SET: &str = "/apis/apps/v1/namespaces/default/statefulsets/shop";
const PASSWORD: &str = "/api/v1/namespaces/default/secrets/shop";
const CLAIM: &str = "/api/v1/namespaces/default/persistentvolumeclaims/data-shop-0";
const CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/databases.example.com";

fn old_database(size: &str) -> Value {
    let metadata = json!({"name": "shop", "namespace": "default"});
    json!({"apiVersion": "example.com/v1alpha1", "kind": "Database", "metadata": metadata, "spec": {"size": size}})
}

async fn bind_a_claim(cp: &ControlPlane) {
    cp.apply_yaml(
        "{apiVersion: v1, kind: PersistentVolumeClaim,
          metadata: {namespace: default, name: data-shop-0, labels: {example.com/database: shop}},
          spec: {storageClassName: growing, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}",
    )
    .await;
    cp.patch(
        &format!("{CLAIM}/status"),
        json!({"status": {"phase": "Bound"}}),
    )
    .await;
}

#[tokio::test]
async fn a_database_gets_its_default_and_cannot_shrink() -> fleetwatch::Result<()> {
    assert_eq!(check_round_trips(&versions()), ["v1: spec.instances"]);

    let cp = ControlPlane::in_memory().await;
    let _manager = cp.start_with_webhooks(cp.connect(operator())).await?;
    cp.apply(old_database("2Gi")).await;
    assert_eq!(cp.get(NEW).await["spec"]["instances"], 1);

    let refusal = cp.try_apply(old_database("1Gi")).await.unwrap_err();
    assert!(refusal.to_string().contains("cannot shrink below 2Gi"));
    Ok(())
}

#[tokio::test]
async fn a_database_becomes_ready_grows_and_goes_with_the_rights_of_the_file() {
    let (cp, rbac) = (
        ControlPlane::in_memory().await,
        RbacCheck::new("examples/rbac/database_operator.yaml"),
    );
    let manager = cp
        .start_with_webhooks(cp.connect(rbac.record(operator())))
        .await
        .unwrap();
    let settle = async || {
        wait_until_at_rest(&manager).await;
        cp.get(OLD).await["status"]["conditions"][0]["status"].clone()
    };
    cp.apply(old_database("1Gi")).await;
    assert_eq!(settle().await, "False");
    cp.kubelet().roll_out("default").await;
    assert_eq!(settle().await, "True");

    let (set, password) = (cp.get(SET).await, cp.get(PASSWORD).await);
    cp.patch(NEW, json!({"spec": {"instances": 3}})).await;
    cp.apply(old_database("5Gi")).await;
    assert_eq!(settle().await, "False");
    let larger = cp.get(SET).await;
    assert_ne!(larger["metadata"]["uid"], set["metadata"]["uid"]);
    assert_eq!(
        (&larger["spec"]["replicas"], cp.get(PASSWORD).await),
        (&json!(3), password)
    );
    audit(&manager).await;

    // No storage class lets this one grow.
    bind_a_claim(&cp).await;
    eventually("the reason", async || {
        cp.get(NEW).await["status"]
            .to_string()
            .contains("must support resize")
    })
    .await;

    cp.delete(OLD).await;
    wait_until_at_rest(&manager).await;
    assert_eq!(
        (cp.get_opt(SET).await, cp.get_opt(PASSWORD).await),
        (None, None)
    );

    // A new password would not be that of the volume, which has stayed.
    cp.apply(old_database("5Gi")).await;
    assert_eq!(
        (settle().await, cp.get_opt(PASSWORD).await),
        (json!("False"), None)
    );
    let status = cp.get(NEW).await["status"].to_string();
    assert!(status.contains("restore that"), "{status}");
    cp.delete(CLAIM).await;
    settle().await;
    assert!(cp.get_opt(PASSWORD).await.is_some());
    rbac.assert_matches();
}

const ARGUMENTS: &str = "DATABASE_OPERATOR_ARGUMENTS";

/// The example as a process. Cargo does not always build it, so the next test stands in for its `main`.
fn program(arguments: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--nocapture", "examples::database_operator::it_runs_with"]);
    command
        .env_clear()
        .env(ARGUMENTS, format!("database-operator {arguments}"))
        .kill_on_drop(true);
    command
}

/// `database_operator ARGUMENTS | kubectl VERB -f -`
async fn pipe(cp: &ControlPlane, arguments: &str, verb: &str) {
    let printed = program(arguments).output().await.unwrap();
    assert!(
        printed.status.success(),
        "{}",
        String::from_utf8_lossy(&printed.stderr)
    );
    let printed = String::from_utf8(printed.stdout).unwrap();
    let (_harness, documents) = printed.split_once("---\n").unwrap();
    let mut kubectl = Command::new(cp.kubectl().await.unwrap());
    kubectl
        .args(verb.split(' '))
        .args(["-f", "-", "--cache-dir"])
        .arg(cp.folder().join("kubectl"))
        .env("KUBECONFIG", cp.kubeconfig_path());
    let mut kubectl = kubectl
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    kubectl
        .stdin
        .take()
        .unwrap()
        .write_all(documents.as_bytes())
        .await
        .unwrap();
    assert!(
        kubectl.wait().await.unwrap().success(),
        "{arguments} | kubectl {verb}"
    );
}

#[tokio::test]
async fn it_runs_with_the_printed_rights_and_deleting_its_manifests_leaves_only_the_databases() {
    if let Ok(arguments) = std::env::var(ARGUMENTS) {
        let code = fleetwatch::cli::main_with(example::program(), arguments.split(' ')).await;
        std::process::exit((code != std::process::ExitCode::SUCCESS).into());
    }
    let cp = ControlPlane::builder()
        .controller_manager(["garbagecollector"])
        .start()
        .await
        .unwrap();
    let (_port, address) = crate::webhooks::reserve_port();
    let (crds, manifests) = (
        format!("crds --webhook-url https://{address}"),
        "manifests --image example.com/db:1 -n ops",
    );
    cp.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ops"}}))
        .await;
    pipe(&cp, &crds, "apply").await;
    pipe(&cp, manifests, "apply").await;
    // Without its webhook, the server would store this with no size.
    let refusal = cp
        .try_apply(old_database("1Gi"))
        .await
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("conversion webhook"), "{refusal}");

    let token = cp
        .create(
            "/api/v1/namespaces/ops/serviceaccounts/database-operator/token",
            json!({}),
        )
        .await;
    let kubeconfig = cp.folder().join("operator.kubeconfig");
    std::fs::write(
        &kubeconfig,
        cp.kubeconfig()
            .replace(cp.token(), token["status"]["token"].as_str().unwrap()),
    )
    .unwrap();
    let run = format!("run -n ops --webhook-url https://{address}");
    let _operator = program(&run)
        .stdout(Stdio::null())
        .env("KUBECONFIG", kubeconfig)
        .env("RUST_LOG", "error")
        .spawn()
        .unwrap();
    eventually("the validator", async || {
        let request = cp.request(
            "POST",
            "/apis/example.com/v1alpha1/namespaces/default/databases?dryRun=All",
            Some(old_database("big")),
        );
        request.await.is_err_and(|error| error.code() == Some(422))
    })
    .await;
    cp.apply(old_database("1Gi")).await;
    assert_eq!(
        cp.get(NEW).await["spec"],
        json!({"instances": 1, "storage": {"size": "1Gi"}})
    );
    eventually("the condition", async || {
        cp.get(OLD).await["status"].is_object()
    })
    .await;

    let (set, password) = (cp.get(SET).await, cp.get(PASSWORD).await);
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "shop", "uid": set["metadata"]["uid"], "controller": true});
    let pod = json!({"metadata": {"name": "shop-0", "ownerReferences": [owner]}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    cp.create("/api/v1/namespaces/default/pods", pod).await;
    // Once the collector has deleted a later pod whose owner is gone, it also knows of this one.
    let stray = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "gone"}]);
    let later = json!({"metadata": {"name": "later", "ownerReferences": stray}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    cp.create("/api/v1/namespaces/default/pods", later).await;
    eventually("the collector", async || {
        cp.get_opt("/api/v1/namespaces/default/pods/later")
            .await
            .is_none()
    })
    .await;
    cp.apply_yaml(
        "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: growing},
          provisioner: example.com/none, allowVolumeExpansion: true}",
    )
    .await;
    bind_a_claim(&cp).await;
    cp.apply(old_database("5Gi")).await;
    eventually("a larger claim", async || {
        cp.get(CLAIM).await["spec"]["resources"]["requests"]["storage"] == "5Gi"
    })
    .await;
    eventually("a larger StatefulSet", async || {
        cp.get_opt(SET).await.is_some_and(|set| {
            set["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"]
                == "5Gi"
        })
    })
    .await;
    let pod = cp.get("/api/v1/namespaces/default/pods/shop-0").await;
    assert_eq!(
        (&pod["metadata"]["ownerReferences"], cp.get(PASSWORD).await),
        (&Value::Null, password)
    );

    let before = cp.get(CRD).await;
    pipe(&cp, &crds, "apply").await;
    pipe(&cp, &crds, "apply --server-side").await;
    let after = cp.get(CRD).await;
    assert_eq!(
        (&after["spec"], &after["metadata"]["generation"]),
        (&before["spec"], &before["metadata"]["generation"])
    );
    // This names a Service that does not exist, and the leader puts that right.
    pipe(&cp, "crds", "apply").await;
    eventually("the settings to be back", async || {
        cp.get(CRD).await["spec"] == before["spec"]
    })
    .await;

    pipe(&cp, manifests, "delete").await;
    for plural in [
        "mutatingwebhookconfigurations",
        "validatingwebhookconfigurations",
    ] {
        assert_eq!(
            cp.list(&format!("/apis/admissionregistration.k8s.io/v1/{plural}"))
                .await,
            [] as [Value; 0]
        );
    }
    assert_eq!(cp.get(NEW).await["spec"]["storage"]["size"], "5Gi");
}

#[tokio::test]
async fn manifests_refuses_pods_that_the_api_server_could_not_call() {
    for (flags, cause) in [
        ("--webhook-url https://127.0.0.1:9443", "on loopback"),
        (
            "--mount secret/k --kubeconfig /etc/fleetwatch/k/config",
            "need a --webhook-url",
        ),
    ] {
        let output = program(&format!("manifests --image a:1 {flags}"))
            .output()
            .await
            .unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(cause), "{error}");
    }
}
