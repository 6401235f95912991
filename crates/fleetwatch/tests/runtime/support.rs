//! What the tests share: a manager that logs its runs, and terse objects.

use crate::in_memory::new_manager;
use std::sync::{Arc, Mutex};

use fleetwatch::{Manager, RunRecord, kube::Config};
use fleetwatch_testenv::{ControlPlane, Fault, FaultProxy, Injection, Match, Verb};
use serde_json::{Value, json};

/// The runs of a manager, in the order in which they finished.
#[derive(Clone, Default)]
pub struct Runs(Arc<Mutex<Vec<RunRecord>>>);

impl Runs {
    pub fn all(&self) -> Vec<RunRecord> {
        self.0.lock().unwrap().clone()
    }
}

/// Shows the log that `RUST_LOG` asks for.
pub fn show_log() {
    let filter = tracing_subscriber::EnvFilter::from_default_env();
    let _ = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_test_writer()
        .try_init();
}

/// A manager in this namespace.
pub fn manager(config: Config, namespace: &str) -> (Manager, Runs) {
    show_log();
    let runs = Runs::default();
    let log = runs.clone();
    let manager = new_manager("test").config(config).namespace(namespace);
    (
        manager.on_run(move |run| log.0.lock().unwrap().push(run.clone())),
        runs,
    )
}

pub fn config_map(namespace: &str, name: &str, labels: Value, data: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": namespace, "name": name, "labels": labels},
        "data": data,
    })
}

pub fn config_map_path(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/configmaps/{name}")
}

/// Has informers load through pages, whether or not the server could stream their lists.
pub fn refuse_streamed_lists(proxy: &FaultProxy) -> Injection {
    proxy.inject(Match::any().streaming_list(true), Fault::status(422))
}

/// The requests that load a resource: pages, or streamed lists.
pub fn loads(resource: &str) -> Match {
    Match::any()
        .resource(resource)
        .filter(|request| request.verb() == Verb::List || request.is_streaming_list())
}

/// Whether the server is Kubernetes 1.30, the oldest that is tested, which lacks a few things.
pub async fn is_oldest(plane: &ControlPlane) -> bool {
    plane.get("/version").await["minor"] == "30"
}
