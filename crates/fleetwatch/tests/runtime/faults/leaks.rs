//! Nothing is left of objects and kinds that have gone (G8).
//!
//! The manager runs in a process of its own, which is this test run again, so that the heap and the
//! tasks that are counted are its alone.

use std::{alloc::System, process::Stdio, time::Duration};

use fleetwatch::{
    k8s_openapi::api::core::v1::{ConfigMap, Secret},
    prelude::*,
};
use fleetwatch_testenv::{ControlPlane, FaultProxy, Match, eventually, eventually_within};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use super::rig::{LONG, child, config_maps, crd, value_of};
use crate::in_memory::own_plane;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const KUBECONFIG: &str = "FLEETWATCH_TEST_MEASURED_KUBECONFIG";
const GROUP: &str = "leaks.test";
const NAMESPACES: usize = 10;
/// Bounded tables keep the room that they grew. Ten bytes left behind per object are more than this.
const HEAP_SLACK: usize = 96 << 10;

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
struct Usage {
    keys: usize,
    /// Keys that are due, running or failing.
    unsettled: usize,
    dependencies: usize,
    informers: usize,
    dependents: usize,
    tasks: usize,
    watches: usize,
    heap: usize,
}

/// Depends on a name, on a selector, and for some objects on a kind and a child.
async fn reconcile(parent: Object<ConfigMap>, cx: Context) -> Result<()> {
    cx.get::<Secret>(parent.name()).await?;
    cx.list::<ConfigMap>()
        .matching(format!("peer={}", parent.name()))
        .await?;
    let version = value_of(&parent);
    if !version.is_empty() {
        cx.list_dynamic::<Value>(&Kind::new(format!("{GROUP}/{version}"), "Widget"))
            .await?;
        cx.apply_dynamic(
            &config_maps(),
            &child(&format!("{}-child", parent.name()), 1),
        )
        .await?;
    }
    Ok(())
}

/// Runs the controller, and answers each line of input with its usage.
async fn be_measured(kubeconfig: String) {
    let controller = Controller::per_object_in("leaks", Query::all().matching("parent"), reconcile);
    let manager = Manager::new("test").kubeconfig(kubeconfig).add(controller);
    // The timer of `sync_timeout` is a task, which must not end between two counts.
    let manager = manager.tune(|tuning| {
        tuning
            .idle_grace(Duration::from_millis(500))
            .sync_timeout(LONG * 60)
    });
    let running = manager.start().await.unwrap();
    let (ask, mut questions) = tokio::sync::mpsc::channel(1);
    std::thread::spawn(move || {
        std::io::stdin()
            .lines()
            .try_for_each(|_| ask.blocking_send(()))
    });
    while questions.recv().await.is_some() {
        let (status, informers) = (
            running.controllers().await.remove(0),
            running.home().informers(),
        );
        let heap = HEAP.stats();
        let usage = Usage {
            keys: status.keys,
            unsettled: status.queued + status.running + status.failing.len() + status.waiting.len(),
            dependencies: status.dependencies,
            informers: informers.len(),
            dependents: informers.iter().map(|informer| informer.dependents).sum(),
            tasks: tokio::runtime::Handle::current()
                .metrics()
                .num_alive_tasks(),
            watches: 0,
            heap: heap.bytes_allocated - heap.bytes_deallocated,
        };
        println!("\n{}", json!(usage));
    }
}

struct Measured {
    process: Child,
    answers: Lines<BufReader<ChildStdout>>,
    proxy: FaultProxy,
}

impl Measured {
    fn start(plane: &ControlPlane) -> Self {
        let (proxy, kubeconfig) = (
            FaultProxy::start(plane).unwrap(),
            plane.folder().join("measured"),
        );
        std::fs::write(&kubeconfig, proxy.kubeconfig()).unwrap();
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args([
                "--exact",
                "--nocapture",
                "faults::leaks::nothing_is_left_of_10000_objects_and_100_kinds",
            ])
            .env(KUBECONFIG, kubeconfig)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self {
            answers: BufReader::new(process.stdout.take().unwrap()).lines(),
            process,
            proxy,
        }
    }

    async fn usage(&mut self) -> Usage {
        self.process
            .stdin
            .as_mut()
            .unwrap()
            .write_all(b"\n")
            .await
            .unwrap();
        loop {
            let line = self
                .answers
                .next_line()
                .await
                .unwrap()
                .expect("the measured process has ended");
            if let Ok(usage) = serde_json::from_str::<Usage>(&line) {
                return Usage {
                    watches: self.proxy.open_watches(Match::any()),
                    ..usage
                };
            }
        }
    }

    async fn wait_for(&mut self, what: &str, reached: impl Fn(Usage) -> bool) -> Usage {
        eventually_within(LONG * 3, what, async || {
            let usage = self.usage().await;
            if reached(usage) {
                Ok(usage)
            } else {
                Err(format!("{usage:?}"))
            }
        })
        .await
    }

    /// A connection's buffers keep the size of its worst burst, which depends on the machine's load.
    async fn reconnect(&self) {
        self.proxy.clear_requests();
        drop(self.proxy.refuse_connections());
        self.proxy
            .wait_for_request(
                Match::watch("configmaps").filter(|watch| watch.status() == Some(200)),
            )
            .await;
    }

    /// Lets objects and kinds come and go, and returns the usage with all of them there.
    async fn churn(&mut self, plane: &ControlPlane, objects: usize, kinds: usize) -> Usage {
        // Each version of a CRD is a kind of its own to the runtime, and costs the server much less.
        let versions: Vec<_> = (0..kinds)
            .map(|number| format!("v{}", objects + number))
            .collect();
        let definition = crd(
            GROUP,
            &versions.iter().map(String::as_str).collect::<Vec<_>>(),
        );
        plane.install_crds([&definition]).await;
        let widget = json!({"apiVersion": format!("{GROUP}/{}", versions[0]), "kind": "Widget", "metadata": {"name": "w"}});
        plane
            .create(
                &format!("/apis/{GROUP}/{}/namespaces/default/widgets", versions[0]),
                widget,
            )
            .await;
        let collection =
            |number: usize| format!("/api/v1/namespaces/n{}/configmaps", number % NAMESPACES);
        let create = async |number: usize| {
            let metadata =
                json!({"name": format!("o{number}"), "labels": {"parent": number.to_string()}});
            let data = versions
                .get(number)
                .map(|version| json!({"value": version}));
            plane
                .create(
                    &collection(number),
                    json!({"metadata": metadata, "data": data}),
                )
                .await;
        };
        stream::iter(0..objects)
            .for_each_concurrent(32, create)
            .await;
        let settled =
            |usage: Usage| (usage.keys, usage.unsettled) == (objects, 0) && usage.watches > kinds;
        let peak = self.wait_for("every key to run", settled).await;

        plane.delete(&plane.path_of(&definition).await).await;
        let clear = async |number: usize| {
            // On a slow machine one request may time out.
            while plane
                .request("DELETE", &collection(number), None)
                .await
                .is_err_and(|e| e.code() == Some(504))
            {}
        };
        stream::iter(0..NAMESPACES)
            .for_each_concurrent(4, clear)
            .await;
        self.wait_for("the keys to go", |usage| usage.keys == 0)
            .await;
        // Children that were repaired while their parents were being deleted.
        stream::iter(0..NAMESPACES).for_each(clear).await;
        let path = plane.path_of(&definition).await;
        eventually("the CRD to go", async || {
            plane.get_opt(&path).await.is_none()
        })
        .await;
        peak
    }
}

#[tokio::test]
async fn nothing_is_left_of_10000_objects_and_100_kinds() {
    if let Ok(kubeconfig) = std::env::var(KUBECONFIG) {
        return be_measured(kubeconfig).await;
    }
    let plane = own_plane().await.unwrap();
    for number in 0..NAMESPACES {
        plane
            .create(
                "/api/v1/namespaces",
                json!({"metadata": {"name": format!("n{number}")}}),
            )
            .await;
    }
    let mut measured = Measured::start(&plane);
    // A first round pays for whatever is set up once.
    measured.churn(&plane, 100, 2).await;
    let alone = |usage: Usage| (usage.informers, usage.watches, usage.unsettled) == (1, 1, 0);
    measured
        .wait_for("the first round to be forgotten", alone)
        .await;
    measured.reconnect().await;
    let before = measured.wait_for("a new connection", alone).await;

    let peak = measured.churn(&plane, 10_000, 100).await;
    assert!(
        peak.dependencies > 20_000 && peak.heap > before.heap + 50 * HEAP_SLACK,
        "{peak:?}"
    );
    let goal = format!("a return to {before:?}");
    let counts_are_back = |after: Usage| {
        after
            == Usage {
                heap: after.heap,
                ..before
            }
    };
    measured.wait_for(&goal, counts_are_back).await;
    measured.reconnect().await;
    let after = measured
        .wait_for(&goal, |after| {
            counts_are_back(after) && after.heap <= before.heap + HEAP_SLACK
        })
        .await;
    println!("before: {before:?}\npeak:   {peak:?}\nafter:  {after:?}");
}
