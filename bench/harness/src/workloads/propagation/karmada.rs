//! Sets up Karmada in push mode, with everything on loopback. `bench/karmada` pins its version.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use fleetwatch_testenv::ControlPlane;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::{
    net::TcpStream,
    process::Command,
    time::{Instant, sleep},
};

use super::{
    federation::{Federation, Setup, authority_of, member_name},
    sources::Mode,
};
use crate::{
    Options,
    api::{Api, text},
    certificate::Certificate,
    daemon::{Daemon, free_address},
};

const NAMESPACE: &str = "karmada-system";
const SERVICE: &str = "karmada-aggregated-apiserver";
const CLUSTERS: &str = "/apis/cluster.karmada.io/v1alpha1/clusters";
const START_DEADLINE: Duration = Duration::from_secs(120);
/// By default they listen on every interface.
const NO_PROBES: &str = "--metrics-bind-address=0 --health-probe-bind-address=0";
/// With its defaults of 40 requests and 10 retries a second, Karmada would mostly wait.
const UNTHROTTLED: &str = "--kube-api-qps=5000 --kube-api-burst=10000 --rate-limiter-qps=5000 --rate-limiter-bucket-size=10000";

pub async fn install(options: &Options, members: Vec<ControlPlane>) -> Result<Federation<'_>> {
    // One certificate serves both of Karmada's servers, and identifies the host to the aggregated one.
    let certificate = Certificate::new(&format!("{SERVICE}.{NAMESPACE}.svc"))?;
    let tls = certificate.folder().display();
    let flags = [
        format!("--proxy-client-cert-file={tls}/tls.crt"),
        format!("--proxy-client-key-file={tls}/tls.key"),
        format!("--client-ca-file={tls}/tls.crt"),
        format!("--requestheader-client-ca-file={tls}/tls.crt"),
        "--requestheader-username-headers=X-Remote-User".into(),
        "--requestheader-group-headers=X-Remote-Group".into(),
        "--requestheader-extra-headers-prefix=X-Remote-Extra-".into(),
    ];
    let builder = ControlPlane::builder().system_masters();
    let host = flags
        .into_iter()
        .fold(builder, |builder, flag| builder.api_server_flag(flag))
        .start()
        .await?;

    let (webhook, aggregated) = (free_address()?, free_address()?);
    let (kubeconfig, folder) = (host.kubeconfig_path(), host.folder().display());
    let kubeconfig = kubeconfig.display();
    let command = |program: &str, words: &str, paths: &[String]| {
        let start = [
            format!("go/karmada-{program}"),
            format!("--kubeconfig={kubeconfig}"),
        ];
        let words = words.split(' ').map(String::from);
        Vec::from_iter(start.into_iter().chain(words).chain(paths.iter().cloned()))
    };
    let listen = |address: SocketAddr| {
        format!(
            "--bind-address={} --secure-port={}",
            address.ip(),
            address.port()
        )
    };
    let controllers = vec![
        command(
            "controller-manager",
            &format!(
                "--leader-elect=false {NO_PROBES} {UNTHROTTLED} --cluster-api-qps=5000 --cluster-api-burst=10000"
            ),
            &[],
        ),
        command(
            "scheduler",
            &format!("--leader-elect=false {NO_PROBES} {UNTHROTTLED}"),
            &[],
        ),
    ];
    let servers = [
        command(
            "webhook",
            &format!("{} {NO_PROBES}", listen(webhook)),
            &[format!("--cert-dir={tls}")],
        ),
        command(
            "aggregated-apiserver",
            &listen(aggregated),
            &[
                format!("--authentication-kubeconfig={kubeconfig}"),
                format!("--authorization-kubeconfig={kubeconfig}"),
                format!("--etcd-servers=unix://{folder}/etcd:2379"),
                format!("--tls-cert-file={tls}/tls.crt"),
                format!("--tls-private-key-file={tls}/tls.key"),
            ],
        ),
    ];

    let (module, authority) = (
        module().await?,
        json!(ByteString(certificate.pem.clone().into())),
    );
    install_crds(&host, &module).await?;
    let mut servers = servers
        .iter()
        .map(|it| Daemon::start(options, &host, it))
        .collect::<Result<Vec<_>>>()?;
    register_api(&host, aggregated, &authority).await;
    let (api, began) = (Api::of(&host), Instant::now());
    while api.get(CLUSTERS).await.is_err() || TcpStream::connect(webhook).await.is_err() {
        servers.iter_mut().try_for_each(Daemon::check)?;
        ensure!(
            began.elapsed() < START_DEADLINE,
            "Karmada's servers do not answer\n{}",
            servers[1].log_tail()
        );
        sleep(Duration::from_millis(200)).await;
    }
    let configurations =
        fs::read_to_string(module.join("artifacts/deploy/webhook-configuration.yaml"))?
            .replace(
                "karmada-webhook.karmada-system.svc:443",
                &webhook.to_string(),
            )
            .replace("{{caBundle}}", text(&authority));
    host.apply_yaml(&configurations).await;
    for (number, member) in members.iter().enumerate() {
        join(&host, &member_name(number), member).await?;
    }
    let setup = Setup {
        controllers,
        servers,
        _certificate: Some(certificate),
        clusters: CLUSTERS,
        policy,
    };
    Ok(Federation::new(options, host, members, setup))
}

/// Where Go keeps Karmada's source.
async fn module() -> Result<PathBuf> {
    let arguments = "-C bench/karmada list -m -f {{.Dir}} github.com/karmada-io/karmada";
    let printed = Command::new("go")
        .args(arguments.split(' '))
        .output()
        .await?;
    let folder = String::from_utf8(printed.stdout)?;
    ensure!(
        !folder.trim().is_empty(),
        "Go lacks Karmada's module: {}",
        String::from_utf8_lossy(&printed.stderr)
    );
    Ok(folder.trim().into())
}

/// Bindings are read and stored in one version only, so their conversion webhook is left out, which saves Karmada work.
async fn install_crds(host: &ControlPlane, module: &Path) -> Result<()> {
    for group in fs::read_dir(module.join("charts/karmada/_crds/bases"))? {
        for file in fs::read_dir(group?.path())? {
            host.apply_yaml(&fs::read_to_string(file?.path())?).await;
        }
    }
    Ok(())
}

async fn register_api(host: &ControlPlane, address: SocketAddr, authority: &Value) {
    let spec = json!({
        "group": "cluster.karmada.io",
        "version": "v1alpha1",
        "groupPriorityMinimum": 2000,
        "versionPriority": 10,
        "service": {"name": SERVICE, "namespace": NAMESPACE, "port": address.port()},
        "caBundle": authority,
    });
    for object in [
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": SERVICE, "namespace": NAMESPACE},
            "spec": {"type": "ExternalName", "externalName": address.ip()},
        }),
        json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1alpha1.cluster.karmada.io"}, "spec": spec}),
    ] {
        host.apply(object).await;
    }
}

async fn join(host: &ControlPlane, name: &str, member: &ControlPlane) -> Result<()> {
    let secret = json!({"name": name, "namespace": NAMESPACE});
    let credentials =
        json!({"caBundle": authority_of(member)?, "token": ByteString(member.token().into())});
    host.apply(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": secret, "data": credentials}),
    )
    .await;
    let spec =
        json!({"id": name, "syncMode": "Push", "apiEndpoint": member.url(), "secretRef": secret});
    host.create(CLUSTERS, json!({"metadata": {"name": name}, "spec": spec}))
        .await;
    Ok(())
}

fn policy(deployment: &mut Value, members: usize, mode: Mode) -> Value {
    let (metadata, names) = (
        &deployment["metadata"],
        Vec::from_iter((0..members).map(member_name)),
    );
    let scheduling = match mode {
        Mode::Duplicate => json!({"replicaSchedulingType": "Duplicated"}),
        Mode::Divide => json!({
            "replicaSchedulingType": "Divided",
            "replicaDivisionPreference": "Weighted",
            "weightPreference": {"staticWeightList": [{"targetCluster": {"clusterNames": names}, "weight": 1}]},
        }),
    };
    json!({
        "apiVersion": "policy.karmada.io/v1alpha1",
        "kind": "PropagationPolicy",
        "metadata": {"name": metadata["name"], "namespace": metadata["namespace"]},
        "spec": {
            "resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": metadata["name"]}],
            "propagateDeps": true,
            "placement": {"clusterAffinity": {"clusterNames": names}, "replicaScheduling": scheduling},
        },
    })
}
