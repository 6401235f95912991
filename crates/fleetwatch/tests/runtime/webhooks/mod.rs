//! Webhooks, as an API server calls them.

mod admission;
mod certificates;
mod failures;
mod registration;
mod versions;

use std::{net::SocketAddr, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetwatch::{
    k8s_openapi::api::core::v1::ConfigMap,
    prelude::*,
    webhook::{Review, Verdict, Webhook},
};
use fleetwatch_testenv::ControlPlane;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::net::{TcpSocket, TcpStream};

use crate::{in_memory::shared_plane, support::show_log};

/// A namespace on the shared cluster, and a manager in it.
async fn setting() -> (&'static ControlPlane, String, Manager) {
    show_log();
    let cp = shared_plane().await;
    let namespace = cp.namespace("webhooks").await;
    let manager = manager_in(cp, &namespace);
    (cp, namespace, manager)
}

fn manager_in(cp: &ControlPlane, namespace: &str) -> Manager {
    cp.connect(Manager::new("test")).namespace(namespace)
}

/// Keeps a webhook from seeing the objects of other tests.
fn only_in(namespace: &str, webhook: Webhook) -> Webhook {
    webhook.in_namespaces(format!("kubernetes.io/metadata.name={namespace}"))
}

/// Refuses every ConfigMap that has the label `test=NAMESPACE`.
fn refusing(namespace: &str) -> Webhook {
    let refuse = async |_: ConfigMap, _: Review<_>, _| Ok::<_, Error>(Verdict::refuse("never"));
    Webhook::validating("refuse", refuse).matching(format!("test={namespace}"))
}

/// A dry run of creating such a ConfigMap in `target`.
async fn try_labelled(cp: &ControlPlane, namespace: &str, target: &str) -> Result<(), String> {
    let object = json!({"metadata": {"name": "probe", "labels": {"test": namespace}}});
    let path = format!("/api/v1/namespaces/{target}/configmaps?dryRun=All");
    cp.request("POST", &path, Some(object))
        .await
        .map(drop)
        .map_err(|error| error.to_string())
}

async fn is_refused(cp: &ControlPlane, namespace: &str, target: &str) -> bool {
    try_labelled(cp, namespace, target)
        .await
        .is_err_and(|error| error.contains("denied the request: never"))
}

fn configuration_path(namespace: &str) -> String {
    format!(
        "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/test.{namespace}.fleetwatch.dev"
    )
}

fn secret_path(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/secrets/test-webhooks")
}

fn decoded(base64: &Value) -> String {
    String::from_utf8(
        BASE64_STANDARD
            .decode(base64.as_str().unwrap_or_default())
            .unwrap(),
    )
    .unwrap()
}

async fn ca_bundle(cp: &ControlPlane, namespace: &str) -> String {
    let configuration = cp
        .get_opt(&configuration_path(namespace))
        .await
        .unwrap_or_default();
    decoded(&configuration["webhooks"][0]["clientConfig"]["caBundle"])
}

/// A loopback port that no other test is given while the socket lives, and that a server can still listen on.
pub fn reserve_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

/// Whether a new connection gets a certificate for loopback from one of these authorities.
async fn handshake(address: SocketAddr, bundle: &str) -> std::io::Result<()> {
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, which tests can do without"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_slice_iter(bundle.as_bytes()).map(Result::unwrap),
    );
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    connector
        .connect(address.ip().into(), TcpStream::connect(address).await?)
        .await
        .map(drop)
}
