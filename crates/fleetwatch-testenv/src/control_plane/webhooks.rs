//! Having a control plane call a manager's webhooks.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fleetwatch::{Error, Handle, Manager, Result, Running};
use futures::FutureExt;
use http::{Request, Uri};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};

use super::ControlPlane;
use crate::{eventually, port::Port};

/// Nothing can listen on port 0.
const NOWHERE: &str = "https://127.0.0.1:0";

/// Webhooks.
impl ControlPlane {
    /// Starts a manager that is [connected](Self::connect) to this cluster, and returns once the cluster calls its webhooks. The
    /// CRDs of its conversions are installed if they are missing.
    ///
    /// A real API server calls them on a loopback port, with the manager's own certificates. One in memory calls them directly.
    /// They stay registered after the manager has stopped, and see all namespaces, so give the test a cluster of its own.
    ///
    /// # Panics
    ///
    /// If they are not registered within 60 seconds, with the reason.
    pub async fn start_with_webhooks(&self, mut manager: Manager) -> Result<Running> {
        let port = self
            .memory()
            .is_none()
            .then(Port::reserve)
            .transpose()
            .map_err(Error::config)?;
        if let Some(address) = port.as_ref().map(Port::address) {
            manager = manager.serve_webhooks(|serving| {
                serving.listen(address).url(format!("https://{address}"))
            });
        }
        let crds = manager.webhooks().crds("default")?;
        self.convert_in_memory(&manager);
        for crd in &crds {
            if self.get_opt(&self.path_of(crd).await).await.is_none() {
                self.install_crds([crd]).await;
            }
        }
        let running = manager.start().await?;
        self.admit_in_memory(&running);
        if let (Some(served), Some(_)) = (running.webhooks(), port) {
            eventually("the webhooks to be registered", async || {
                served.registered()
            })
            .await;
            for configuration in served
                .configurations()
                .iter()
                .filter(|it| it["webhooks"] != json!([]))
            {
                self.await_configurations(&configuration["kind"]).await;
            }
            if !crds.is_empty() {
                self.await_definitions().await;
            }
        }
        Ok(running)
    }

    fn convert_in_memory(&self, manager: &Manager) {
        let (Some(cluster), Ok(crds)) = (self.memory(), manager.webhooks().crds("default")) else {
            return;
        };
        for (crd, conversion) in crds.iter().zip(manager.webhooks().conversions().to_vec()) {
            let convert = move |object, version: &str| {
                let outcome =
                    catch_unwind(AssertUnwindSafe(|| conversion.convert(object, version))).map_err(
                        |panic| {
                            let text = panic
                                .downcast_ref::<&str>()
                                .copied()
                                .or(panic.downcast_ref::<String>().map(String::as_str));
                            format!("panicked: {}", text.unwrap_or("no message"))
                        },
                    );
                outcome?.map_err(|error| error.to_string())
            };
            cluster.server.convert_with(
                crd["metadata"]["name"].as_str().unwrap_or_default(),
                convert,
            );
        }
    }

    fn admit_in_memory(&self, manager: &Handle) {
        let (Some(cluster), Some(served)) = (self.memory(), manager.webhooks()) else {
            return;
        };
        for configuration in served.configurations() {
            let manager = manager.clone();
            cluster
                .server
                .call_webhooks(&configuration, move |client, review| {
                    call(manager.clone(), client.clone(), review).boxed()
                });
        }
    }

    /// The server learns of configurations by a watch. Once it obeys a new one, it also has all earlier ones of that kind.
    async fn await_configurations(&self, kind: &Value) {
        let name = format!("probe-{}.testenv.fleetwatch.dev", fastrand::u64(..));
        let probe = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name},
            "webhooks": [{
                "name": name, "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": {"url": NOWHERE},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
                "objectSelector": {"matchLabels": {&name: ""}},
            }],
        });
        self.apply(&probe).await;
        let object = json!({"metadata": {"name": name, "labels": {&name: ""}}});
        eventually(
            "the API server to load the webhook configurations",
            async || {
                let created = self.request(
                    "POST",
                    "/api/v1/namespaces/kube-system/configmaps?dryRun=All",
                    Some(object.clone()),
                );
                created
                    .await
                    .is_err_and(|error| error.to_string().contains("failed calling webhook"))
            },
        )
        .await;
        self.delete(&self.path_of(&probe).await).await;
    }

    /// The same for CRDs.
    async fn await_definitions(&self) {
        let group = format!("probe-{}.testenv.fleetwatch.dev", fastrand::u64(..));
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
        let probe = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("probes.{group}")},
            "spec": {"group": group, "scope": "Cluster", "names": {"kind": "Probe", "plural": "probes"}, "versions": [version]},
        });
        self.apply(&probe).await;
        eventually("the API server to load the CRDs", async || {
            self.get_opt(&format!("/apis/{group}/v1")).await
        })
        .await;
        self.delete(&self.path_of(&probe).await).await;
    }
}

async fn call(manager: Handle, client: Value, review: Value) -> Result<Value, String> {
    let served = manager
        .webhooks()
        .filter(|_| manager.stopping().now_or_never().is_none());
    let served = served.ok_or("connection refused: the manager has stopped")?;
    let address = client["url"]
        .as_str()
        .or(client["service"]["path"].as_str())
        .and_then(|it| it.parse::<Uri>().ok());
    let request =
        Request::post(address.unwrap_or_default()).body(Full::new(review.to_string().into()));
    let Ok(body) = served
        .answer(request.map_err(|error| error.to_string())?)
        .await
        .into_body()
        .collect()
        .await;
    serde_json::from_slice(&body.to_bytes()).map_err(|error| error.to_string())
}
