//! Reaching a server as users do: kubeconfigs, certificates, credential plugins, proxies and gateways.

mod credentials;
mod front;
mod gentleness;
mod kubectl;
mod streams;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetwatch::{Cluster, kube::config::Kubeconfig};
use fleetwatch_testenv::ControlPlane;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::OnceCell;

const EXEC_VERSION: &str = "client.authentication.k8s.io/v1";

/// The path of a file that `certificates/generate.sh` made.
fn certificate(name: &str) -> String {
    format!(
        "{}/tests/runtime/connections/certificates/{name}",
        env!("CARGO_MANIFEST_DIR")
    )
}

fn pem(name: &str) -> String {
    fs::read_to_string(certificate(name)).unwrap()
}

/// A server that accepts client certificates, has unusual ones of its own, allows few streams on a
/// connection and often asks its clients to reconnect.
async fn unusual_plane() -> &'static ControlPlane {
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    let start = async || {
        let folder = Folder::new();
        let clients = folder.save(
            "clients.crt",
            pem("authority.crt") + &pem("p521-authority.crt"),
        );
        let mut plane = ControlPlane::builder()
            .api_server_flag(format!("--client-ca-file={}", clients.display()))
            .api_server_flag("--http2-max-streams-per-connection=20")
            .api_server_flag("--goaway-chance=0.02");
        for (name, host) in [
            ("p521-server", "p521.test"),
            ("self-signed", "self-signed.test"),
            ("expired-self-signed", "expired.test"),
        ] {
            let files = certificate(name);
            plane =
                plane.api_server_flag(format!("--tls-sni-cert-key={files}.crt,{files}.key:{host}"));
        }
        plane.start().await.unwrap()
    };
    PLANE.get_or_init(start).await
}

fn authority_of(plane: &ControlPlane) -> String {
    let cluster = Kubeconfig::from_yaml(&plane.kubeconfig())
        .unwrap()
        .clusters
        .remove(0)
        .cluster
        .unwrap();
    String::from_utf8(
        BASE64_STANDARD
            .decode(cluster.certificate_authority_data.unwrap())
            .unwrap(),
    )
    .unwrap()
}

fn cluster_entry(server: &str, authority: &str) -> Value {
    json!({"server": server, "certificate-authority-data": BASE64_STANDARD.encode(authority)})
}

fn kubeconfig(cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "x",
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
    })
}

/// The name by which the server knows the client.
async fn username(cluster: &Cluster) -> Result<String, kube::Error> {
    let reviews = kube::Api::<SelfSubjectReview>::all(cluster.raw_client());
    let review = reviews
        .create(&Default::default(), &SelfSubjectReview::default())
        .await?;
    Ok(review.status.unwrap().user_info.unwrap().username.unwrap())
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    /// Replaces the file in one step, so that no reader sees half of it.
    fn save(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let (draft, path) = (self.path().join("draft"), self.path().join(name));
        fs::write(&draft, content).unwrap();
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o700)).unwrap();
        fs::rename(draft, &path).unwrap();
        path
    }

    /// The `exec` entry of a plugin that runs this script in the folder.
    fn script(&self, script: &str) -> Value {
        let script = format!("cd \"$0\" || exit; echo >> runs; {script}");
        json!({"apiVersion": EXEC_VERSION, "interactiveMode": "IfAvailable", "command": "sh", "args": ["-c", script, self.path()]})
    }

    /// The `exec` entry of a plugin that prints what was last [issued](Self::issue).
    fn plugin(&self) -> Value {
        self.script("cat credential.json")
    }

    fn issue(&self, status: Value) {
        self.save("credential.json", credential(status));
    }

    fn plugin_runs(&self) -> usize {
        fs::read(self.path().join("runs")).unwrap_or_default().len()
    }
}

fn credential(status: Value) -> String {
    json!({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status}).to_string()
}
