//! A namespace and a proxy for one test, and managers in it whose runs can be told apart step by step.

use std::{
    ops::Deref,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use fleetwatch::{RunRecord, Running, Tuning, prelude::*};
use fleetwatch_testenv::{ControlPlane, FaultProxy, Match, eventually, wait_until_at_rest};
use k8s_openapi::api::core::v1::ConfigMap;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, Semaphore};

use crate::{
    in_memory::{once_per_plane, shared_plane},
    support::{Runs, config_map, config_map_path, manager},
};

pub const NOTHING: [&str; 0] = [];

/// A view of one key of a ConfigMap. One without that key does not decode.
#[derive(Debug, Deserialize, PartialEq)]
pub struct Valued {
    pub data: Data,
}

#[derive(Debug, Deserialize, PartialEq)]
pub struct Data {
    pub value: String,
}

impl View for Valued {
    type Kind = ConfigMap;
}

pub fn config_maps() -> Kind {
    Kind::of::<ConfigMap>()
}

/// The body of a ConfigMap, as a controller would write it.
pub fn child(name: &str, value: &str) -> Value {
    json!({"metadata": {"name": name}, "data": {"value": value}})
}

pub fn names<V>(objects: &[Object<V>]) -> String {
    objects
        .iter()
        .map(Object::name)
        .collect::<Vec<_>>()
        .join(",")
}

/// The value of a ConfigMap, or `-`.
pub async fn read(cx: &Context, name: &str) -> Result<String> {
    Ok(cx
        .get::<Valued>(name)
        .await?
        .map_or("-".into(), |map| map.data.value.clone()))
}

/// The CRD of `Widget` in a group. Its `spec.settings` is a typed map, and the rest is free-form.
pub fn widget_crd(group: &str) -> Value {
    let settings = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let part = json!({
        "type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"settings": settings},
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("widgets.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{
                "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": part, "status": part}}},
            }],
        },
    })
}

pub fn widgets() -> Kind {
    Kind::new("shared.example.com/v1", "Widget")
}

/// Objects are ConfigMaps in the namespace unless a method says otherwise.
pub struct Fixture {
    pub plane: &'static ControlPlane,
    pub namespace: String,
    pub proxy: FaultProxy,
}

impl Fixture {
    pub async fn new() -> Self {
        let plane = shared_plane().await;
        Self {
            plane,
            namespace: plane.namespace("runtime").await,
            proxy: FaultProxy::start(plane).unwrap(),
        }
    }

    pub async fn with_widgets() -> Self {
        static INSTALLED: OnceCell<()> = OnceCell::const_new();
        let fixture = Self::new().await;
        once_per_plane(
            &INSTALLED,
            fixture.plane.install_crds([widget_crd(widgets().group())]),
        )
        .await;
        fixture
    }

    pub fn path(&self, name: &str) -> String {
        config_map_path(&self.namespace, name)
    }

    pub fn widget_path(&self, name: &str) -> String {
        format!(
            "/apis/{}/namespaces/{}/widgets/{name}",
            widgets().api_version(),
            self.namespace
        )
    }

    pub async fn put(&self, name: &str, value: &str) -> Value {
        self.put_labelled(name, value, json!({})).await
    }

    pub async fn put_labelled(&self, name: &str, value: &str, labels: Value) -> Value {
        self.plane
            .apply(config_map(
                &self.namespace,
                name,
                labels,
                json!({"value": value}),
            ))
            .await
    }

    /// Puts an object that [`Self::parents`] selects.
    pub async fn put_parent(&self, name: &str, value: &str) -> Value {
        self.put_labelled(name, value, json!({"role": "parent"}))
            .await
    }

    pub async fn put_widget(&self, name: &str, spec: Value) -> Value {
        let metadata = json!({"namespace": self.namespace, "name": name});
        let api_version = widgets().api_version().to_owned();
        self.plane
            .apply(json!({"apiVersion": api_version, "kind": "Widget", "metadata": metadata, "spec": spec}))
            .await
    }

    pub async fn patch(&self, name: &str, patch: Value) -> Value {
        self.plane.patch(&self.path(name), patch).await
    }

    pub async fn set_finalizers(&self, name: &str, finalizers: &[&str]) {
        self.patch(name, json!({"metadata": {"finalizers": finalizers}}))
            .await;
    }

    /// Null if it does not exist.
    pub async fn get(&self, name: &str) -> Value {
        self.plane
            .get_opt(&self.path(name))
            .await
            .unwrap_or_default()
    }

    pub async fn delete(&self, name: &str) {
        self.plane.delete(&self.path(name)).await;
    }

    pub async fn existing(&self) -> Vec<String> {
        let all = self.plane.list(&self.path("")).await;
        all.iter()
            .map(|map| map["metadata"]["name"].as_str().unwrap().to_owned())
            .collect()
    }

    pub fn query<V: View>(&self) -> Query<V> {
        Query::all().namespace(&self.namespace)
    }

    pub fn parents(&self) -> Query<Valued> {
        self.query().matching("role=parent")
    }

    pub fn writes_sent(&self) -> usize {
        self.proxy.count(Match::any().writes())
    }

    pub async fn start<Per>(&self, controller: Controller<Per>) -> Started {
        self.start_with(|manager| manager.add(controller)).await
    }

    pub async fn start_with(&self, arrange: impl FnOnce(Manager) -> Manager) -> Started {
        let (manager, runs) = manager(self.proxy.config(), &self.namespace);
        Started {
            running: arrange(manager).start().await.unwrap(),
            runs,
            reported: AtomicUsize::new(0),
        }
    }

    /// A manager with no controller, and a context on it.
    pub async fn context(&self) -> (Started, Context) {
        let started = self.start_with(|manager| manager).await;
        let cx = started.context("direct");
        (started, cx)
    }

    /// Runs `look` per cluster. Its errors are swallowed, so no retry can stand in for a wake.
    pub async fn probe<Fut>(&self, look: impl Fn(Context) -> Fut + Send + Sync + 'static) -> Probe
    where
        Fut: Future<Output = Result<String>> + Send + 'static,
    {
        self.probe_with(|manager| manager, look).await
    }

    pub async fn probe_with<Fut>(
        &self,
        arrange: impl FnOnce(Manager) -> Manager,
        look: impl Fn(Context) -> Fut + Send + Sync + 'static,
    ) -> Probe
    where
        Fut: Future<Output = Result<String>> + Send + 'static,
    {
        let results = Arc::new(Mutex::new(Vec::new()));
        let log = results.clone();
        let controller = Controller::per_cluster("probe", move |cx| {
            let (looking, log) = (look(cx), log.clone());
            async move {
                let result = looking.await;
                log.lock().unwrap().push(result);
                Ok::<_, Error>(())
            }
        });
        Probe {
            started: self
                .start_with(|manager| arrange(manager).add(controller))
                .await,
            results,
        }
    }
}

pub fn tuned(adjust: impl FnOnce(Tuning) -> Tuning) -> impl FnOnce(Manager) -> Manager {
    |manager| manager.tune(adjust)
}

pub struct Started {
    pub running: Running,
    pub runs: Runs,
    reported: AtomicUsize,
}

impl Started {
    /// Waits for rest, and returns the runs since the last call.
    pub async fn new_runs(&self) -> Vec<RunRecord> {
        wait_until_at_rest(self).await;
        let mut all = self.runs.all();
        all.split_off(self.reported.swap(all.len(), SeqCst))
    }

    /// The object names of the [new runs](Self::new_runs), sorted.
    pub async fn new_keys(&self) -> Vec<String> {
        let runs = self.new_runs().await;
        let mut keys: Vec<_> = runs
            .iter()
            .map(|run| run.key.object().unwrap().name().to_owned())
            .collect();
        keys.sort();
        keys
    }

    /// The changes that the [new runs](Self::new_runs) made, as `verb name`, sorted. None may have failed.
    pub async fn new_writes(&self) -> Vec<String> {
        let runs = self.new_runs().await;
        assert!(runs.iter().all(|run| run.error.is_none()), "{runs:#?}");
        let changes = runs
            .iter()
            .flat_map(|run| &run.writes)
            .filter(|write| write.changed);
        let mut writes: Vec<_> = changes
            .map(|write| format!("{} {}", write.verb, write.object.name.name()))
            .collect();
        writes.sort();
        writes
    }

    pub async fn wait_for_runs(&self, count: usize) -> Vec<RunRecord> {
        eventually(format!("{count} runs"), async || {
            Some(self.runs.all()).filter(|all| all.len() >= count)
        })
        .await
    }
}

impl Deref for Started {
    type Target = fleetwatch::Handle;

    fn deref(&self) -> &Self::Target {
        &self.running
    }
}

pub struct Probe {
    pub started: Started,
    results: Arc<Mutex<Vec<Result<String>>>>,
}

impl Probe {
    /// Waits for rest, and returns the result of each run since the last call.
    pub async fn results(&self) -> Vec<Result<String>> {
        wait_until_at_rest(&self.started).await;
        std::mem::take(&mut self.results.lock().unwrap())
    }

    /// [`Self::results`], with each error as the name of its cause.
    pub async fn saw(&self) -> Vec<String> {
        let results = self.results().await.into_iter();
        results
            .map(|result| result.unwrap_or_else(|error| format!("{:?}", error.cause())))
            .collect()
    }
}

/// A point at which runs stop until the test lets them go on.
pub struct Gate {
    arrivals: AtomicUsize,
    open: Semaphore,
}

impl Gate {
    pub const fn new() -> Self {
        Self {
            arrivals: AtomicUsize::new(0),
            open: Semaphore::const_new(0),
        }
    }

    pub async fn pass(&self) {
        self.arrivals.fetch_add(1, SeqCst);
        drop(self.open.acquire().await);
    }

    pub fn arrivals(&self) -> usize {
        self.arrivals.load(SeqCst)
    }

    pub async fn wait_for_arrivals(&self, count: usize) {
        eventually(format!("{count} arrivals at the gate"), async || {
            self.arrivals() >= count
        })
        .await;
    }

    pub fn open(&self) {
        self.open.close();
    }
}

/// Waits until the caches have every change so far, which needs no run to finish.
pub async fn caught_up(manager: &fleetwatch::Handle) {
    eventually("current caches", async || {
        manager.find_stale_cache().await.is_none()
    })
    .await;
}
