//! What the tests share: starting the programs from their flags, and terse objects.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use clap::Parser;
use fleetwatch::{Manager, RunRecord, Running, kube::Config};
use fleetwatch_termination::{Options, handler_rights, install, install_handler, rights};
use fleetwatch_testenv::{ControlPlane, Identity, Trial, eventually};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::mock::Mock;

pub const HANDLER: &str = "machine-api-termination-handler";
pub const RECORD: &str = "termination.fleetwatch.dev/notice";

#[derive(Parser)]
pub struct CommandLine {
    #[command(flatten)]
    options: Options,
}

pub fn parse(flags: &[&str]) -> Result<Options, clap::Error> {
    CommandLine::try_parse_from([&["fleetwatch"], flags].concat()).map(|line| line.options)
}

/// An account with exactly the rights that the operator declares for these flags.
pub async fn operator_account(plane: &ControlPlane, namespace: &str, flags: &[&str]) -> Identity {
    static SERIAL: AtomicUsize = AtomicUsize::new(0);
    let name = format!("operator-{}", SERIAL.fetch_add(1, Ordering::Relaxed));
    plane
        .identity(namespace, &name, rights(namespace, &parse(flags).unwrap()))
        .await
}

pub fn operator_as(account: &Identity, config: Config, namespace: &str, flags: &[&str]) -> Manager {
    let manager = Manager::new("test")
        .config(account.sign_in(config))
        .namespace(namespace);
    install(manager, parse(flags).unwrap()).unwrap()
}

pub async fn operator(plane: &ControlPlane, namespace: &str, flags: &[&str]) -> Manager {
    operator_as(
        &operator_account(plane, namespace, flags).await,
        plane.config(),
        namespace,
        flags,
    )
}

/// An account on the shared control plane with exactly the rights that the handler declares.
pub async fn handler_account() -> &'static Identity {
    static ACCOUNT: OnceCell<Identity> = OnceCell::const_new();
    let plane = ControlPlane::shared().await;
    ACCOUNT
        .get_or_init(|| plane.identity("default", "handler", handler_rights()))
        .await
}

/// The only way in which the tests make a handler, so that each one polls a mock.
pub fn try_handler(manager: Manager, mock: &Mock, flags: &[&str]) -> fleetwatch::Result<Manager> {
    let (mut flags, url) = (flags.to_vec(), format!("--metadata-url={}", mock.url()));
    // An operator may have passed it on. Any other address makes the flag appear twice, which is refused.
    if !flags.contains(&url.as_str()) {
        flags.push(&url);
    }
    install_handler(manager, parse(&flags).unwrap())
}

/// A handler that polls quickly.
pub fn handler_as(
    account: &Identity,
    config: Config,
    mock: &Mock,
    node: &str,
    flags: &[&str],
) -> Manager {
    let common = [
        "--platform",
        mock.platform(),
        "--node-name",
        node,
        "--poll-interval-seconds=0.02",
    ];
    try_handler(
        Manager::new("test").config(account.sign_in(config)),
        mock,
        &[&common, flags].concat(),
    )
    .unwrap()
}

pub async fn handler(config: Config, mock: &Mock, node: &str, flags: &[&str]) -> Manager {
    handler_as(handler_account().await, config, mock, node, flags)
}

/// A running manager and the log of its runs.
pub struct Program {
    running: Running,
    runs: Arc<Mutex<Vec<RunRecord>>>,
}

impl Program {
    pub async fn start(manager: Manager) -> Self {
        let runs = Arc::<Mutex<Vec<RunRecord>>>::default();
        let log = runs.clone();
        Self {
            running: manager
                .on_run(move |run| log.lock().push(run.clone()))
                .start()
                .await
                .unwrap(),
            runs,
        }
    }

    pub fn runs(&self) -> Vec<RunRecord> {
        self.runs.lock().clone()
    }

    pub fn errors(&self) -> Vec<String> {
        self.runs()
            .into_iter()
            .filter_map(|run| run.error)
            .collect()
    }

    pub async fn fails_with(&self, text: &str) {
        eventually(format!("an error with {text:?}"), async || {
            match self.errors() {
                errors if errors.iter().any(|error| error.contains(text)) => Ok(()),
                errors => Err(format!("{errors:?}")),
            }
        })
        .await;
    }
}

impl Deref for Program {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.running
    }
}

pub fn daemon_set_path(namespace: &str) -> String {
    format!("/apis/apps/v1/namespaces/{namespace}/daemonsets/{HANDLER}")
}

pub fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

/// The condition of this type, or null.
pub fn condition(object: &Value, kind: &str) -> Value {
    let mut all = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    all.find(|condition| condition["type"] == kind)
        .cloned()
        .unwrap_or_default()
}

pub async fn terminating(plane: &ControlPlane, node: &str) -> Value {
    condition(&plane.get(&node_path(node)).await, "Terminating")
}

pub async fn wait_until_marked(plane: &ControlPlane, node: &str) {
    eventually(format!("{node} to be marked"), async || {
        terminating(plane, node).await["status"] == "True"
    })
    .await;
}

pub async fn is_unmarked(plane: &ControlPlane, node: &str) -> bool {
    terminating(plane, node).await["status"] == "False"
}

pub async fn is_cordoned(plane: &ControlPlane, node: &str) -> bool {
    plane.get(&node_path(node)).await["spec"]["unschedulable"] == true
}

pub async fn wait_until_drained(plane: &ControlPlane, node: &str) {
    wait_until_marked(plane, node).await;
    eventually(format!("{node} to be cordoned"), async || {
        is_cordoned(plane, node).await
    })
    .await;
}

pub async fn wait_until_released(plane: &ControlPlane, node: &str) {
    eventually(format!("{node} to be released"), async || {
        is_unmarked(plane, node).await && !is_cordoned(plane, node).await
    })
    .await;
}

/// The record is the last thing that a release removes.
pub async fn wait_until_record_is_gone(trial: &Trial, node: &str) {
    eventually("the release", async || {
        trial.settle().await;
        trial.get(&node_path(node)).await["metadata"]["annotations"][RECORD].is_null()
    })
    .await;
}

/// The record has a time in it.
pub fn mask_record(object: &mut Value) {
    if let Some(record) = object.pointer_mut(&format!(
        "/metadata/annotations/{}",
        RECORD.replace('/', "~1")
    )) {
        *record = "a record".into();
    }
}

/// Waits for an Event about the object of this name, and returns its note.
pub async fn event_note(plane: &ControlPlane, name: &str, reason: &str) -> String {
    let path = format!(
        "/apis/events.k8s.io/v1/events?fieldSelector=regarding.name={name},reason={reason}"
    );
    eventually(format!("the Event {reason} on {name}"), async || {
        plane
            .list(&path)
            .await
            .first()
            .and_then(|event| event["note"].as_str())
            .map(String::from)
    })
    .await
}

/// Makes a budget for the pod named `app` that allows no disruption, and returns its path.
pub async fn budget(plane: &ControlPlane, namespace: &str, name: &str, app: &str) -> String {
    let budgets = format!("/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets");
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": app}}});
    plane
        .create(&budgets, json!({"metadata": {"name": name}, "spec": spec}))
        .await;
    let path = format!("{budgets}/{name}");
    allow_disruptions(plane, &path, 0).await;
    path
}

pub async fn allow_disruptions(plane: &ControlPlane, budget: &str, disruptions: u32) {
    let status = json!({
        "observedGeneration": 1, "disruptionsAllowed": disruptions,
        "currentHealthy": 1 + disruptions, "desiredHealthy": 1, "expectedPods": 1 + disruptions,
    });
    plane
        .patch(&format!("{budget}/status"), json!({"status": status}))
        .await;
}

pub fn pod(namespace: &str, name: &str, node: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name, "labels": {"app": name}},
        "spec": {"nodeName": node, "containers": [{"name": "main", "image": "example.com/app:1"}]},
    })
}

/// With no kubelet, an evicted pod stays in its grace period.
pub async fn is_evicted(plane: &ControlPlane, namespace: &str, pod: &str) -> bool {
    let pod = plane
        .get(&format!("/api/v1/namespaces/{namespace}/pods/{pod}"))
        .await;
    condition(&pod, "DisruptionTarget")["reason"] == "EvictionByEvictionAPI"
        && pod["metadata"]["deletionTimestamp"].is_string()
}

pub fn in_seconds(seconds: i64) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second() + seconds).unwrap()
}

pub fn seconds_ago(seconds: i64) -> String {
    in_seconds(-seconds).to_string()
}
