//! Each check passes a correct controller, and catches one that is broken on purpose.

use std::{
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use fleetwatch::{PerCluster, Running, Triggers, prelude::*};
use fleetwatch_testenv::{
    ControlPlane, FaultProxy, Match, Perturbation, Trial, audit, eventually, try_audit,
    try_wait_until_at_rest, wait_until_at_rest,
};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Node, Secret};
use serde_json::{Value, json};

use crate::fixtures::{config_map, config_maps};

fn manager(config: kube::Config, namespace: &str) -> Manager {
    Manager::new("checks").config(config).namespace(namespace)
}

fn value_of(map: Option<Object<ConfigMap>>) -> Option<String> {
    map?.data.as_ref()?.get("value").cloned()
}

async fn write_copy(cx: &Context, value: Option<String>) -> Result<()> {
    let copy = json!({"metadata": {"name": "copy"}, "data": {"value": value.unwrap_or_default()}});
    cx.apply_dynamic(&Kind::of::<ConfigMap>(), &copy)
        .await
        .map(drop)
}

async fn copy(cx: Context) -> Result<()> {
    write_copy(&cx, value_of(cx.get("source").await?)).await
}

async fn start(
    config: kube::Config,
    namespace: &str,
    controller: Controller<PerCluster>,
) -> Running {
    manager(config, namespace)
        .add(controller)
        .start()
        .await
        .unwrap()
}

async fn plane_and_namespace() -> (&'static ControlPlane, String) {
    let cp = ControlPlane::shared().await;
    (cp, cp.namespace("checks").await)
}

#[track_caller]
fn assert_reports(outcome: fleetwatch_testenv::Result<()>, parts: &[&str]) {
    let report = outcome.unwrap_err().to_string();
    assert!(
        parts.iter().all(|part| report.contains(part)),
        "expected {parts:?} in: {report}"
    );
}

async fn assert_restless(manager: &Running, finding: &str) {
    eventually(finding, async || {
        match try_wait_until_at_rest(manager, Duration::from_millis(500)).await {
            Ok(()) => panic!("at rest, although {finding}"),
            Err(error) => error
                .to_string()
                .contains(finding)
                .then_some(())
                .ok_or(error),
        }
    })
    .await;
}

#[tokio::test]
async fn a_correct_controller_comes_to_rest_and_passes_the_audit() {
    let (cp, namespace) = plane_and_namespace().await;
    let manager = Manager::new("test")
        .config(cp.config())
        .namespace(&namespace);
    let manager = manager
        .add(Controller::per_cluster("copy", copy))
        .start()
        .await
        .unwrap();
    for value in ["1", "2"] {
        cp.apply(config_map(&namespace, "source", value)).await;
        wait_until_at_rest(&manager).await;
        assert_eq!(
            cp.get(&format!("{}/copy", config_maps(&namespace))).await["data"]["value"],
            value
        );
    }
    audit(&manager).await;
}

#[tokio::test]
async fn a_stale_cache_is_not_rest() {
    let (cp, namespace) = plane_and_namespace().await;
    let proxy = FaultProxy::start(cp).unwrap();
    let manager = start(
        proxy.config(),
        &namespace,
        Controller::per_cluster("copy", copy),
    )
    .await;
    wait_until_at_rest(&manager).await;
    let held = proxy.hold_watches(Match::any());
    cp.apply(config_map(&namespace, "source", "1")).await;
    assert_restless(&manager, "the cache of ConfigMap").await;
    drop(held);
    wait_until_at_rest(&manager).await;
}

#[tokio::test]
async fn unfinished_work_is_not_rest_and_is_named() {
    let (cp, namespace) = plane_and_namespace().await;
    let unsynced =
        Controller::per_cluster("c", copy).syncing_source("queue", |_: Triggers| pending());
    for (controller, finding) in [
        (
            Controller::per_cluster("c", |_| async { Err("no luck") }),
            "no luck",
        ),
        (
            Controller::per_cluster("c", |_| pending::<Result<()>>()),
            "c has 0 queued and 1 running",
        ),
        (unsynced, "c waits for queue"),
    ] {
        assert_restless(&start(cp.config(), &namespace, controller).await, finding).await;
    }
    let stopped = fleetwatch::Handle::clone(
        &*start(cp.config(), &namespace, Controller::per_cluster("c", copy)).await,
    );
    assert_reports(
        try_wait_until_at_rest(&stopped, Duration::from_millis(50)).await,
        &["has stopped"],
    );
}

#[tokio::test]
async fn the_audit_catches_an_untracked_read() {
    let (cp, namespace) = plane_and_namespace().await;
    let broken = Controller::per_cluster("careless", |cx| async move {
        write_copy(&cx, value_of(cx.get("source").untracked().await?)).await
    });
    let manager = start(cp.config(), &namespace, broken).await;
    wait_until_at_rest(&manager).await;
    cp.apply(config_map(&namespace, "source", "1")).await;
    assert_reports(
        try_audit(&manager).await,
        &["careless for (home): apply", &format!("{namespace}/copy")],
    );
}

/// Keeps one Secret with a generated name, which `find` has to find again.
async fn keep_token(cx: Context, found: bool) -> Result<Option<String>> {
    if found {
        return Ok(None);
    }
    let token = json!({"metadata": {"generateName": "token-"}});
    Ok(Some(
        cx.create_dynamic(&Kind::of::<Secret>(), &token)
            .await?
            .name()
            .to_owned(),
    ))
}

#[tokio::test]
async fn a_crash_catches_a_random_name_that_is_recorded_too_late() {
    let (cp, namespace) = plane_and_namespace().await;
    let broken = |cx: Context| async move {
        let recorded = value_of(cx.get("copy").await?);
        let created = keep_token(cx.clone(), recorded.is_some()).await?;
        write_copy(&cx, recorded.or(created)).await
    };
    let build = |config| manager(config, &namespace).add(Controller::per_cluster("token", broken));
    let outcome = Perturbation::new(cp, build).try_run(async |_| {}).await;
    assert_reports(
        outcome,
        &[
            "crash after write 1",
            "token-*: 2 objects, not 1",
            "2 creates of secrets, not 1",
        ],
    );
}

#[tokio::test]
async fn a_random_name_that_is_found_by_its_label_passes() {
    let (cp, namespace) = plane_and_namespace().await;
    let right = |cx: Context| async move {
        let owned = cx
            .list::<Metadata<Secret>>()
            .namespace(cx.own_namespace())
            .owned()
            .await?;
        let created = keep_token(cx.clone(), !owned.is_empty()).await?;
        write_copy(
            &cx,
            created.or(owned.first().map(|token| token.name().to_owned())),
        )
        .await
    };
    let build = |config| manager(config, &namespace).add(Controller::per_cluster("token", right));
    Perturbation::new(cp, build).run(async |_| {}).await;
}

#[tokio::test]
async fn missed_states_catch_an_edge_triggered_controller() {
    let (cp, namespace) = plane_and_namespace().await;
    let build = |config| {
        let saw_open = Arc::new(Mutex::new(false));
        let broken = move |cx: Context| {
            let saw_open = saw_open.clone();
            async move {
                let state = value_of(cx.get("source").await?);
                *saw_open.lock().unwrap() |= state.as_deref() == Some("open");
                let has_closed = *saw_open.lock().unwrap() && state.as_deref() == Some("closed");
                write_copy(&cx, Some(has_closed.to_string())).await
            }
        };
        manager(config, &namespace).add(Controller::per_cluster("edges", broken))
    };
    let scenario = async |trial: &Trial| {
        trial.apply(config_map(&namespace, "source", "open")).await;
        trial.settle_unless_missed().await;
        trial
            .apply(config_map(&namespace, "source", "closed"))
            .await;
    };
    let outcome = Perturbation::new(cp, build).try_run(scenario).await;
    assert_reports(
        outcome,
        &[
            "missed intermediate states",
            r#"copy: .data.value is "false", not "true""#,
        ],
    );

    let without_data = |object: &mut Value| object["data"] = Value::Null;
    Perturbation::new(cp, build)
        .normalise(without_data)
        .max_crashes(0)
        .run(scenario)
        .await;
}

#[tokio::test]
async fn a_stale_view_catches_a_controller_that_writes_past_its_context() {
    let (cp, namespace) = plane_and_namespace().await;
    let broken = |cx: Context| async move {
        let secrets =
            kube::Api::<Secret>::namespaced(cx.connection().raw_client(), cx.own_namespace());
        let tokens = || cx.list::<Metadata<Secret>>().namespace(cx.own_namespace());
        let token = serde_json::from_value(json!({"metadata": {"generateName": "token-"}}))?;
        // Trusts the cache to show its write within a moment.
        if tokens().await?.is_empty() {
            secrets
                .create(&kube::api::PostParams::default(), &token)
                .await?;
            tokio::time::sleep(Duration::from_millis(20)).await;
            cx.requeue_after(Duration::ZERO);
        }
        Ok::<_, fleetwatch::BoxError>(())
    };
    let build = |config| manager(config, &namespace).add(Controller::per_cluster("token", broken));
    // On a busy machine the clean run may hit the same race, or the stale one may escape it.
    eventually("the stale view to be blamed", async || {
        let outcome = Perturbation::new(cp, build)
            .max_crashes(0)
            .try_run(async |_| {})
            .await;
        outcome.is_err_and(|error| {
            error
                .to_string()
                .contains("with a stale view of everything")
        })
    })
    .await;
}

#[tokio::test]
async fn a_failed_assertion_and_a_failed_task_name_their_run() {
    let (cp, namespace) = plane_and_namespace().await;
    let idle = |config| manager(config, &namespace);
    let outcome = Perturbation::new(cp, idle)
        .try_run(async |_| panic!("surprise"))
        .await;
    assert_reports(outcome, &["without any fault", "surprise"]);
    let failing = |config| idle(config).task("server", |_| async { Err("port taken") });
    assert_reports(
        Perturbation::new(cp, failing)
            .try_run(async |_| pending().await)
            .await,
        &["port taken"],
    );
}

/// Labels the chosen nodes, and keeps a namespace with a ConfigMap for each.
async fn inventory(cx: Context) -> Result<()> {
    let home = format!("{}-inventory", cx.own_namespace());
    let nodes = cx.list::<Labels<Node>>().matching("checks=true").await?;
    cx.apply_dynamic(
        &Kind::of::<Namespace>(),
        &json!({"metadata": {"name": home}}),
    )
    .await?;
    let entries = nodes
        .iter()
        .map(|node| json!({"metadata": {"name": node.name()}}));
    cx.set_dynamic(&Kind::of::<ConfigMap>(), "entries")
        .namespace(&home)
        .apply(entries)
        .await?;
    let listed = json!({"metadata": {"labels": {"listed": "true"}}});
    cx.patch_set::<Node>("listed")
        .apply(nodes.iter().map(|node| (node, listed.clone())))
        .await
        .map(drop)
}

#[tokio::test]
async fn a_controller_of_cluster_scoped_objects_passes_and_the_cluster_is_left_as_it_was() {
    let (cp, namespace) = plane_and_namespace().await;
    let mut older = cp.kubelet().register_node("checks-older").await;
    cp.apply(config_map(&namespace, "doomed", "1")).await;
    let build = |config| {
        let waits = |handle: fleetwatch::Handle| async move {
            handle.stopping().await;
            Ok::<_, Error>(())
        };
        manager(config, &namespace)
            .add(Controller::per_cluster("inventory", inventory))
            .task("waits", waits)
    };
    let choose = |value: Value| json!({"metadata": {"labels": {"checks": value}}});
    Perturbation::new(cp, build)
        .max_crashes(3)
        .run(async |trial| {
            trial.kubelet().register_node("checks-new").await;
            trial
                .patch("/api/v1/nodes/checks-new", choose("true".into()))
                .await;
            trial.settle_unless_missed().await;
            trial
                .patch("/api/v1/nodes/checks-older", choose("true".into()))
                .await;
            trial.settle().await;
            assert_eq!(
                trial
                    .list(&config_maps(&format!("{namespace}-inventory")))
                    .await
                    .len(),
                2
            );
            trial
                .patch("/api/v1/nodes/checks-new", choose(Value::Null))
                .await;
            trial
                .delete(&format!("{}/doomed", config_maps(&namespace)))
                .await;
            trial
                .create(
                    &config_maps(&namespace),
                    json!({"metadata": {"generateName": "extra-"}}),
                )
                .await;
        })
        .await;

    let mut restored = cp.get("/api/v1/nodes/checks-older").await;
    for node in [&mut older, &mut restored] {
        node["metadata"]["resourceVersion"].take();
        node["metadata"]["managedFields"].take();
    }
    assert_eq!(restored, older);
    let left = cp.list(&config_maps(&namespace)).await;
    assert_eq!(
        left.iter()
            .map(|map| &map["metadata"]["name"])
            .collect::<Vec<_>>(),
        ["doomed"]
    );
    assert_eq!(cp.get_opt("/api/v1/nodes/checks-new").await, None);
    assert_eq!(
        cp.get_opt(&format!("/api/v1/namespaces/{namespace}-inventory"))
            .await,
        None
    );
}

#[tokio::test]
async fn a_manager_that_ignores_the_given_configuration_fails_the_perturbation() {
    let cp = fleetwatch_testenv::ControlPlane::in_memory().await;
    let outcome = Perturbation::new(&cp, |_| cp.connect(Manager::new("test")))
        .try_run(async |_| {})
        .await;
    assert_reports(outcome, &["does not use the configuration"]);
}
