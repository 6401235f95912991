//! What is particular to in-memory clusters, and the stand-in kubelet on both kinds.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use fleetwatch::{k8s_openapi::api::core::v1::ConfigMap, prelude::*, providers::Secrets};
use fleetwatch_testenv::{ControlPlane, FaultProxy, Perturbation, Rollout, wait_until_at_rest};
use serde_json::{Value, json};

fn config_map(name: &str, value: &str) -> Value {
    let metadata = json!({"namespace": "default", "name": name, "labels": {"copy": "yes"}});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"value": value}})
}

/// Copies the labelled ConfigMaps to every member.
fn copier() -> Manager {
    let copy = async |original: Object<ConfigMap>, cx: Context| {
        let copy = json!({"metadata": {"name": original.name()}, "data": original.data});
        cx.apply_dynamic(&Kind::of::<ConfigMap>(), &copy)
            .await
            .map(drop)
    };
    let copies =
        Controller::per_member_in("copies", Query::all().matching("copy"), copy).without_reports();
    let copies = copies.cleanup("example.com/copies", async |_, cx| cx.remove_all().await);
    Manager::new("copier")
        .members(Secrets::default())
        .add(copies)
}

async fn join(hub: &ControlPlane, name: &str, kubeconfig: String) {
    let metadata =
        json!({"name": name, "labels": {"sigs.k8s.io/multicluster-runtime-kubeconfig": "true"}});
    let secret = json!({"metadata": metadata, "stringData": {"kubeconfig": kubeconfig}});
    hub.create("/api/v1/namespaces/default/secrets", secret)
        .await;
}

#[tokio::test]
async fn a_timer_of_an_hour_fires_after_an_hour_of_virtual_time() {
    let cp = ControlPlane::in_memory().await;
    let times = Arc::new(Mutex::new(Vec::new()));
    let hourly = Controller::per_cluster("hourly", async |cx: Context<Arc<Mutex<Vec<_>>>>| {
        cx.state().lock().unwrap().push(cx.now());
        cx.requeue_after(Duration::from_secs(3600));
        Ok::<_, Error>(())
    });
    let _manager = cp
        .connect(Manager::new("test"))
        .add_with_state(hourly, times.clone())
        .start()
        .await
        .unwrap();
    tokio::time::sleep(Duration::from_secs(3 * 3600 + 60)).await;
    let times = times.lock().unwrap().clone();
    let gaps: Vec<_> = times
        .windows(2)
        .map(|pair| pair[1].duration_since(pair[0]).as_secs())
        .collect();
    assert_eq!(gaps, [3600; 3]);
    let created = cp.apply(config_map("a", "1")).await["metadata"]["creationTimestamp"].take();
    assert_eq!(created, format!("{:.0}", cp.now()));
}

#[test]
fn a_seed_gives_its_history_whenever_the_clock_was_paused() {
    let history = |seed, head_start| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .unwrap();
        // Moves the moment of the pause within a tick of the clock.
        let began = std::time::Instant::now();
        while began.elapsed() < Duration::from_micros(head_start) {}
        runtime.block_on(async {
            let builder = ControlPlane::builder().in_memory().seed(seed);
            let (hub, east) = (
                builder.clone().start().await.unwrap(),
                builder.start().await.unwrap(),
            );
            let (proxy, began) = (
                FaultProxy::start(&hub).unwrap(),
                tokio::time::Instant::now().into_std(),
            );
            join(&hub, "east", east.kubeconfig()).await;
            let _manager = proxy.connect(copier()).start().await.unwrap();
            for value in ["1", "2", "3"] {
                hub.apply(config_map("a", value)).await;
            }
            tokio::time::sleep(Duration::from_secs(1000)).await;
            let requests = proxy.requests();
            requests
                .iter()
                .map(|it| format!("{:?} {it:?} {}", it.received_at() - began, it.json()))
                .collect::<Vec<_>>()
        })
    };
    let first = history(1, 0);
    assert_eq!(first, history(1, 450));
    assert_eq!(first, history(1, 70_900));
    assert_ne!(first, history(2, 0));
}

#[tokio::test]
async fn a_perturbation_covers_members_in_memory() {
    perturb_a_fleet(
        ControlPlane::in_memory().await,
        ControlPlane::in_memory().await,
        usize::MAX,
    )
    .await;
}

#[tokio::test]
async fn a_perturbation_covers_real_members() {
    let (hub, east) = tokio::try_join!(ControlPlane::start(), ControlPlane::start()).unwrap();
    perturb_a_fleet(hub, east, 2).await;
}

async fn perturb_a_fleet(hub: ControlPlane, east: ControlPlane, crashes: usize) {
    join(&hub, "east", east.kubeconfig()).await;
    Perturbation::new(&hub, |config| copier().config(config))
        .member("east", &east)
        .max_crashes(crashes)
        .run(async |trial| {
            trial.apply(config_map("a", "1")).await;
            trial.apply(config_map("b", "1")).await;
            trial.settle().await;
            trial
                .member("east")
                .delete("/api/v1/namespaces/default/configmaps/a")
                .await;
            trial
                .delete("/api/v1/namespaces/default/configmaps/b")
                .await;
            trial.settle().await;
            let copies = trial
                .member("east")
                .list("/api/v1/namespaces/default/configmaps")
                .await;
            assert_eq!(
                copies
                    .iter()
                    .map(|it| &it["metadata"]["name"])
                    .collect::<Vec<_>>(),
                ["a"]
            );
        })
        .await;
    assert_eq!(
        east.list("/api/v1/namespaces/default/configmaps")
            .await
            .len(),
        0
    );
}

#[tokio::test]
async fn a_perturbation_finds_a_duplicate_in_a_member() {
    let (hub, east) = (
        ControlPlane::in_memory().await,
        ControlPlane::in_memory().await,
    );
    join(&hub, "east", east.kubeconfig()).await;
    let careless = |config| {
        let once = async |cx: Context<Mutex<bool>>| {
            if !std::mem::replace(&mut *cx.state().lock().unwrap(), true) {
                let token = json!({"metadata": {"generateName": "token-"}});
                cx.create_dynamic(&Kind::of::<ConfigMap>(), &token)
                    .untracked()
                    .await?;
            }
            Ok::<_, Error>(())
        };
        let controller = Controller::per_cluster("once", once).on_members();
        Manager::new("test")
            .config(config)
            .members(Secrets::default())
            .add_with_state(controller, Mutex::new(false))
    };
    let report = Perturbation::new(&hub, careless)
        .member("east", &east)
        .try_run(async |_| {})
        .await;
    let report = report.unwrap_err().to_string();
    assert!(
        report.contains("a crash after write 1") && report.contains("in east"),
        "{report}"
    );
}

#[tokio::test]
async fn what_cannot_be_done_in_memory_is_refused_with_its_cause() {
    let cp = ControlPlane::in_memory().await;
    let refusal = Manager::new("test")
        .config(cp.config())
        .start()
        .await
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("ControlPlane::connect"), "{refusal}");
    let builder = || ControlPlane::builder().in_memory();
    for (builder, cause) in [
        (builder().audit_log(), "audit_log"),
        (builder().controller_manager(["daemonset"]), "daemonset"),
    ] {
        let refusal = builder.start().await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert!(
        cp.start_scheduler("")
            .await
            .unwrap_err()
            .to_string()
            .contains("real control plane")
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_works_on_several_threads_by_the_real_clock() {
    let (hub, east) = (
        ControlPlane::in_memory().await,
        tokio::spawn(ControlPlane::in_memory()).await.unwrap(),
    );
    join(&hub, "east", east.kubeconfig()).await;
    let manager = hub.connect(copier()).start().await.unwrap();
    hub.apply(config_map("a", "1")).await;
    wait_until_at_rest(&manager).await;
    assert_eq!(
        east.get("/api/v1/namespaces/default/configmaps/a").await["data"]["value"],
        "1"
    );
}

async fn workloads_roll_out(cp: &ControlPlane) {
    let (namespace, kubelet) = (cp.namespace("workloads").await, cp.kubelet());
    let (labels, containers) = (json!({"app": "a"}), json!([{"name": "main", "image": "a"}]));
    let mut paths = Vec::new();
    for kind in ["Deployment", "StatefulSet"] {
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
        let spec =
            json!({"replicas": 3, "selector": {"matchLabels": labels}, "template": template});
        let metadata = json!({"namespace": namespace, "name": "a"});
        let stored = cp
            .apply(
                json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}),
            )
            .await;
        paths.push(cp.path_of(stored).await);
    }
    let jobs = format!("/apis/batch/v1/namespaces/{namespace}/jobs");
    for (name, mode) in [
        ("plain", "NonIndexed"),
        ("indexed", "Indexed"),
        ("failing", "NonIndexed"),
    ] {
        let template = json!({"spec": {"containers": containers, "restartPolicy": "Never"}});
        let spec = json!({"completions": 2, "completionMode": mode, "template": template});
        cp.create(&jobs, json!({"metadata": {"name": name}, "spec": spec}))
            .await;
    }
    let partial = Rollout::complete(3).updated(1).ready(2);
    assert_eq!(
        kubelet
            .set_deployment_rollout(&namespace, "a", partial)
            .await["status"]["unavailableReplicas"],
        1
    );
    assert_eq!(
        kubelet
            .set_stateful_set_rollout(&namespace, "a", partial)
            .await["status"]["updatedReplicas"],
        1
    );
    kubelet.fail_job(&namespace, "failing").await;

    kubelet.roll_out(&namespace).await;
    for path in paths {
        let status = cp.get(&path).await["status"].take();
        assert_eq!(
            [
                &status["observedGeneration"],
                &status["updatedReplicas"],
                &status["availableReplicas"]
            ],
            [1, 3, 3]
        );
    }
    let ends: Vec<_> = cp
        .list(&jobs)
        .await
        .iter()
        .map(|job| job["status"]["conditions"][1]["type"].clone())
        .collect();
    assert_eq!(ends, ["Failed", "Complete", "Complete"]);
}

#[tokio::test]
async fn workloads_roll_out_in_memory() {
    workloads_roll_out(&ControlPlane::in_memory().await).await;
}

#[tokio::test]
async fn workloads_roll_out_on_a_real_server() {
    workloads_roll_out(ControlPlane::shared().await).await;
}

#[tokio::test]
async fn a_stateful_set_gets_a_revision_for_each_template_and_keeps_to_its_partition() {
    let cp = ControlPlane::in_memory().await;
    let roll_out = async |image: &str, replicas: u8| {
        let labels = json!({"app": "db"});
        cp.apply(json!({
            "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"namespace": "default", "name": "db"},
            "spec": {
                "replicas": replicas, "selector": {"matchLabels": labels}, "updateStrategy": {"rollingUpdate": {"partition": 2}},
                "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "db", "image": image}]}},
            },
        }))
        .await;
        cp.kubelet().roll_out("default").await;
        cp.get("/apis/apps/v1/namespaces/default/statefulsets/db")
            .await["status"]
            .take()
    };
    let (first, scaled, changed) = (
        roll_out("db:1", 2).await,
        roll_out("db:1", 3).await,
        roll_out("db:2", 3).await,
    );
    assert_eq!(
        [&first, &scaled, &changed].map(|it| &it["updatedReplicas"]),
        [2, 3, 1]
    );
    assert_eq!(scaled["updateRevision"], first["updateRevision"]);
    assert_eq!(changed["currentRevision"], first["updateRevision"]);
    assert_ne!(changed["updateRevision"], first["updateRevision"]);
}

#[tokio::test]
async fn a_pod_is_not_ready_while_a_readiness_gate_is_closed() {
    let cp = ControlPlane::in_memory().await;
    let spec = json!({"containers": [{"name": "a", "image": "a"}], "readinessGates": [{"conditionType": "example.com/open"}]});
    cp.create(
        "/api/v1/namespaces/default/pods",
        json!({"metadata": {"name": "a"}, "spec": spec}),
    )
    .await;
    let pod = cp
        .kubelet()
        .set_pod_phase("default", "a", fleetwatch_testenv::PodPhase::Running)
        .await;
    let mut conditions = pod["status"]["conditions"].as_array().unwrap().iter();
    assert_eq!(
        conditions.find(|it| it["type"] == "Ready").unwrap()["status"],
        "False"
    );
}
