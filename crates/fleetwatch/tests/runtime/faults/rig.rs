//! A namespace behind a fault proxy, and the checks that follow every fault.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use fleetwatch::{
    Change, Changes, Handle, Informer, InformerStatus, Running,
    k8s_openapi::api::core::v1::ConfigMap, prelude::*,
};
use fleetwatch_testenv::{
    ControlPlane, FaultProxy, Injection, Match, Request, Verb, eventually, wait_until_at_rest,
};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{
    in_memory::{once_per_plane, shared_plane},
    support::{self, Runs, config_map, config_map_path},
};

/// For a deadline that must not pass, however slow the machine.
pub const LONG: Duration = Duration::from_secs(60);
const MOST_REPEATS_PER_SECOND: usize = 15;

pub struct Rig<'a> {
    pub plane: &'a ControlPlane,
    pub proxy: FaultProxy,
    pub namespace: String,
    /// Whether a server can stream lists depends on its etcd, and the tests should not.
    _no_streaming: Option<Injection>,
}

impl Rig<'static> {
    pub async fn new() -> Self {
        Self::on(shared_plane().await).await
    }

    pub async fn streaming() -> Self {
        Self::new().await.allowing_streams()
    }

    /// Also installs the kind [`widgets`].
    pub async fn with_widgets() -> Self {
        static INSTALLED: OnceCell<()> = OnceCell::const_new();
        let rig = Self::new().await;
        once_per_plane(
            &INSTALLED,
            rig.plane.install_crds([crd("faults.test", &["v1"])]),
        )
        .await;
        rig
    }
}

impl<'a> Rig<'a> {
    /// Leaves streaming lists to the server and to the test.
    pub fn allowing_streams(self) -> Self {
        Self {
            _no_streaming: None,
            ..self
        }
    }

    pub async fn on(plane: &'a ControlPlane) -> Self {
        Self::behind(plane, FaultProxy::start(plane).unwrap()).await
    }

    pub async fn behind(plane: &'a ControlPlane, proxy: FaultProxy) -> Self {
        let _no_streaming = Some(support::refuse_streamed_lists(&proxy));
        Self {
            plane,
            proxy,
            namespace: plane.namespace("faults").await,
            _no_streaming,
        }
    }

    pub fn manager(&self) -> (Manager, Runs) {
        self.manager_as(self.plane.token())
    }

    pub fn manager_as(&self, token: &str) -> (Manager, Runs) {
        let (manager, runs) =
            support::manager(self.proxy.config_with_token(token), &self.namespace);
        (manager.tune(|tuning| tuning.own_write_timeout(LONG)), runs)
    }

    /// A manager without controllers.
    pub async fn start(&self) -> Running {
        self.manager().0.start().await.unwrap()
    }

    /// A manager without controllers, whose informers check themselves about once a second.
    pub async fn start_watchful(&self) -> Running {
        self.manager()
            .0
            .tune(|tuning| tuning.check_interval(Duration::from_secs(1)))
            .start()
            .await
            .unwrap()
    }

    pub async fn run<Per>(&self, controller: Controller<Per>) -> (Running, Runs) {
        let (manager, runs) = self.manager();
        (manager.add(controller).start().await.unwrap(), runs)
    }

    /// Stores a ConfigMap with one value.
    pub async fn put(&self, name: &str, value: impl ToString) -> Value {
        let data = json!({"value": value.to_string()});
        self.plane
            .apply(config_map(&self.namespace, name, json!({}), data))
            .await
    }

    /// Stores a ConfigMap that [`Self::parents`] selects.
    pub async fn put_parent(&self, name: &str, value: impl ToString) -> Value {
        let data = json!({"value": value.to_string()});
        self.plane
            .apply(config_map(
                &self.namespace,
                name,
                json!({"role": "parent"}),
                data,
            ))
            .await
    }

    pub async fn put_widget(&self, name: &str, metadata: Value) -> Value {
        let mut widget =
            json!({"apiVersion": "faults.test/v1", "kind": "Widget", "metadata": metadata});
        widget["metadata"]["name"] = name.into();
        widget["metadata"]["namespace"] = self.namespace.clone().into();
        self.plane.apply(widget).await
    }

    pub async fn remove(&self, name: &str) {
        self.plane.delete(&self.path(name)).await;
    }

    pub fn path(&self, name: &str) -> String {
        config_map_path(&self.namespace, name)
    }

    pub fn widget_path(&self, name: &str) -> String {
        format!(
            "/apis/faults.test/v1/namespaces/{}/widgets/{name}",
            self.namespace
        )
    }

    pub fn parents(&self) -> Query<ConfigMap> {
        Query::all()
            .namespace(&self.namespace)
            .matching("role=parent")
    }

    /// The names of the namespace's ConfigMaps on the server.
    pub async fn names(&self) -> Vec<String> {
        let all = self.plane.list(self.path("").trim_end_matches('/')).await;
        all.iter()
            .map(|object| object["metadata"]["name"].as_str().unwrap().to_owned())
            .collect()
    }

    pub async fn wait_for_value(&self, name: &str, value: &str) {
        let path = self.path(name);
        eventually(format!("{name} to hold {value}"), async || {
            self.plane
                .get_opt(&path)
                .await
                .is_some_and(|object| object["data"]["value"] == value)
        })
        .await;
    }

    /// Subscribes to the namespace's ConfigMaps.
    pub fn subscribe(&self, handle: &Handle) -> Follower {
        let informer = handle
            .home()
            .informer(Query::all().namespace(&self.namespace))
            .unwrap();
        Follower {
            changes: informer.changes(),
            informer,
        }
    }

    /// Subscribes, passes over what exists, and waits until the watch is open.
    pub async fn follow(&self, handle: &Handle) -> Follower {
        let mut follower = self.subscribe(handle);
        follower.until("synced").await;
        self.proxy
            .wait_for_watches(watches().namespace(&self.namespace), 1)
            .await;
        follower
    }

    /// Every change that the follower has yet to see, up to a marker that is stored now.
    pub async fn changes(&self, follower: &mut Follower) -> Vec<String> {
        let marker = format!("zz-{}", fastrand::u32(..));
        self.put(&marker, "").await;
        let changes = follower.until(&format!("add {marker}=")).await;
        self.remove(&marker).await;
        assert_eq!(follower.until(&format!("delete {marker}=")).await, [""; 0]);
        changes
    }

    /// What must hold after any fault: the caches equal the server, and nothing was retried in a spin.
    pub async fn assert_recovered(&self, handle: &Handle) {
        wait_until_at_rest(handle).await;
        let mut repeats = HashMap::<_, Vec<_>>::new();
        for request in self
            .proxy
            .requests()
            .iter()
            .filter(|request| may_be_retry(request))
        {
            let selectors =
                ["fieldSelector", "labelSelector", "continue"].map(|key| request.param(key));
            let same = format!(
                "{:?} {} {} {selectors:?}",
                request.verb(),
                request.path(),
                request.name()
            );
            repeats.entry(same).or_default().push(request.received_at());
        }
        for (request, times) in repeats {
            let spins = |burst: &[std::time::Instant]| {
                burst[MOST_REPEATS_PER_SECOND] - burst[0] < Duration::from_secs(1)
            };
            assert!(
                !times.windows(MOST_REPEATS_PER_SECOND + 1).any(spins),
                "{request} is sent in a spin"
            );
        }
    }
}

/// Leaves out writes that worked, and the lists by which caches are checked.
fn may_be_retry(request: &Request) -> bool {
    let is_check =
        request.verb() == Verb::List && request.accept().contains("PartialObjectMetadata");
    let worked = request.verb().is_write() && request.status().is_some_and(|status| status < 300);
    !is_check && !worked
}

/// Load can only lengthen the gaps, so a lower bound is safe to assert.
pub fn assert_gaps(requests: &[Request], least: impl Fn(u32) -> Duration) {
    assert!(requests.len() > 1, "{requests:?}");
    for (position, pair) in (0..).zip(requests.windows(2)) {
        let gap = pair[1].received_at() - pair[0].received_at();
        assert!(gap >= least(position), "only {gap:?} before {:?}", pair[1]);
    }
}

/// The plain watches of ConfigMaps.
pub fn watches() -> Match {
    Match::watch("configmaps").streaming_list(false)
}

/// The pages of an informer's lists of ConfigMaps, without its checks of the server's version.
pub fn pages() -> Match {
    Match::list("configmaps").filter(|request| {
        request.param("limit") != Some("1") && !request.accept().contains("Partial")
    })
}

/// The requests by which informers and tests compare a cache of ConfigMaps with the server.
pub fn checks() -> Match {
    Match::any()
        .verbs([Verb::List, Verb::Get])
        .resource("configmaps")
        .filter(|request| {
            request.param("limit") == Some("1") || request.accept().contains("Partial")
        })
}

pub fn config_maps() -> Kind {
    Kind::of::<ConfigMap>()
}

pub fn widgets() -> Kind {
    Kind::new("faults.test/v1", "Widget")
}

/// The definition of a namespaced kind `Widget`, with a status.
pub fn crd(group: &str, versions: &[&str]) -> Value {
    let fields = json!({"type": "object", "properties": {
        "size": {"type": "integer"},
        "tags": {"type": "object", "additionalProperties": {"type": "string"}},
    }});
    let schema = json!({"type": "object", "properties": {"spec": fields, "status": fields}});
    let version = |name: &&str| {
        json!({
            "name": name, "served": true, "storage": *name == versions[0],
            "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}},
        })
    };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("widgets.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": versions.iter().map(version).collect::<Vec<_>>(),
        },
    })
}

/// The body of a ConfigMap with one value.
pub fn child(name: &str, value: impl ToString) -> Value {
    json!({"metadata": {"name": name}, "data": {"value": value.to_string()}})
}

pub fn value_of(map: &ConfigMap) -> &str {
    map.data
        .as_ref()
        .and_then(|data| data.get("value"))
        .map_or("", String::as_str)
}

/// Copies a parent's value into a child.
pub async fn copy(parent: Object<ConfigMap>, cx: Context) -> Result<()> {
    let copy = child(&format!("{}-copy", parent.name()), value_of(&parent));
    cx.apply_dynamic(&config_maps(), &copy).await.map(drop)
}

/// Keeps one child for each word in a parent's value, and prunes the others.
pub async fn one_child_per_word(parent: Object<ConfigMap>, cx: Context) -> Result<()> {
    let children = value_of(&parent)
        .split_whitespace()
        .map(|word| child(word, "child"));
    cx.set_dynamic(&config_maps(), "words")
        .namespace(cx.own_namespace())
        .apply(children)
        .await
        .map(drop)
}

/// What a reconciler has to tell its test.
pub struct Notes<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Notes<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, note: T) {
        self.0.lock().unwrap().push(note);
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

impl<T> Clone for Notes<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// A subscriber that puts each change into words, such as `update a=2`.
pub struct Follower {
    pub informer: Informer<ConfigMap>,
    changes: Changes<ConfigMap>,
}

impl Follower {
    pub async fn next(&mut self) -> String {
        let change = tokio::time::timeout(LONG, self.changes.next()).await;
        match change
            .unwrap_or_else(|_| panic!("no change arrives: {:?}", self.status()))
            .unwrap()
        {
            Change::Added(new) => format!("add {}", describe(&new)),
            Change::Updated { new, .. } => format!("update {}", describe(&new)),
            Change::Deleted(old) => format!("delete {}", describe(&old)),
            Change::Undecodable { object, .. } => format!("undecodable {}", object.name.name()),
            Change::Synced => "synced".into(),
            other => format!("{other:?}"),
        }
    }

    /// The changes before this one.
    pub async fn until(&mut self, last: &str) -> Vec<String> {
        let mut changes = Vec::new();
        loop {
            match self.next().await {
                change if change == last => return changes,
                change => changes.push(change),
            }
        }
    }

    pub fn content(&self) -> Vec<String> {
        self.informer.list().unwrap().iter().map(describe).collect()
    }

    pub fn status(&self) -> InformerStatus {
        self.informer.status().unwrap()
    }

    /// Waits until the cache holds exactly this, and calls itself healthy.
    pub async fn wait_for_content(&self, expected: &[String]) {
        eventually("a healthy cache with the right content", async || {
            let (content, status) = (self.content(), self.status());
            let is_healthy = status.error.is_none() && status.stale_for.is_none();
            if content == expected && is_healthy {
                Ok(())
            } else {
                Err(format!("{content:?} {status:?}"))
            }
        })
        .await;
    }

    pub async fn wait_for_error(&self, cause: Cause) -> Error {
        let error = async || self.status().error.filter(|error| error.cause() == cause);
        eventually(format!("the informer to report {cause:?}"), error).await
    }
}

fn describe(map: &Object<ConfigMap>) -> String {
    format!("{}={}", map.name(), value_of(map))
}

pub fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}
