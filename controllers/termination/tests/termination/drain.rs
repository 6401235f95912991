//! The handler with `--drain`.

use fleetwatch_testenv::{
    ControlPlane, Fault, FaultProxy, Match, Perturbation, PodPhase, audit, eventually,
    wait_until_at_rest,
};
use serde_json::{Value, json};

use crate::{
    mock::{Mock, azure_event, http_date, reply},
    support::{
        Program, allow_disruptions, budget, event_note, handler, handler_account, handler_as,
        in_seconds, is_evicted, mask_record, node_path, pod, wait_until_drained, wait_until_marked,
        wait_until_record_is_gone, wait_until_released,
    },
};

fn daemon_pod(namespace: &str, node: &str) -> Value {
    let mut pod = pod(namespace, "daemon", node);
    pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": true}]);
    pod
}

#[tokio::test]
async fn a_drain_leaves_daemon_and_mirror_pods_and_waits_for_budgets() {
    let (plane, mock) = (ControlPlane::shared().await, Mock::start("AWS").await);
    let (namespace, proxy) = (
        &plane.namespace("drain").await,
        FaultProxy::start(plane).unwrap(),
    );
    let node = "drained";
    plane.kubelet().register_node(node).await;
    let mut mirror = pod(namespace, "mirror", node);
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "hash"});
    let others = [
        daemon_pod(namespace, node),
        mirror,
        pod(namespace, "elsewhere", "another"),
    ];
    for pod in [
        pod(namespace, "guarded", node),
        pod(namespace, "plain", node),
    ]
    .into_iter()
    .chain(others)
    {
        plane.apply(pod).await;
    }
    plane
        .kubelet()
        .set_pod_phase(namespace, "guarded", PodPhase::Running)
        .await;
    let guard = budget(plane, namespace, "guard", "guarded").await;
    let program = Program::start(handler(proxy.config(), &mock, node, &["--drain"]).await).await;
    mock.played_out().await;
    wait_until_at_rest(&program).await;
    assert_eq!(proxy.count(Match::any().writes()), 0);

    mock.give_notice();
    let refused = Match::create("pods")
        .subresource("eviction")
        .name("guarded");
    assert_eq!(
        proxy.wait_for_completion(refused.skip(2)).await.status(),
        Some(429)
    );
    assert_eq!(
        plane.get(&node_path(node)).await["spec"]["unschedulable"],
        true
    );
    assert!(is_evicted(plane, namespace, "plain").await);
    assert!(!is_evicted(plane, namespace, "guarded").await);

    allow_disruptions(plane, &guard, 1).await;
    eventually("the guarded pod to go", async || {
        is_evicted(plane, namespace, "guarded").await
    })
    .await;
    plane.apply(pod(namespace, "late", node)).await;
    eventually("a late pod to go", async || {
        is_evicted(plane, namespace, "late").await
    })
    .await;
    audit(&program).await;
    for stays in ["daemon", "mirror", "elsewhere"] {
        assert_eq!(proxy.count(Match::write("pods").name(stays)), 0, "{stays}");
    }
    assert_eq!(proxy.count(Match::write("pods").name("plain")), 1);
    assert_eq!(program.errors(), [""; 0]);
    assert!(
        event_note(plane, "guarded", "EvictedBeforeTermination")
            .await
            .ends_with("The pod has 30 s to stop")
    );
    event_note(plane, node, "Cordoned").await;
}

#[tokio::test]
async fn two_notices_and_a_closed_budget_take_every_declared_right() {
    let (plane, mock, node) = (
        ControlPlane::shared().await,
        Mock::start("GCP").await,
        "rights",
    );
    let (namespace, proxy) = (
        &plane.namespace("rights").await,
        FaultProxy::start(plane).unwrap(),
    );
    plane.kubelet().register_node(node).await;
    plane.apply(pod(namespace, "app", node)).await;
    plane
        .kubelet()
        .set_pod_phase(namespace, "app", PodPhase::Running)
        .await;
    budget(plane, namespace, "guard", "app").await;
    let program = Program::start(
        handler(
            proxy.config(),
            &mock,
            node,
            &["--drain", "--notice-seconds=1"],
        )
        .await,
    )
    .await;
    mock.give_notice();
    proxy.wait_for_completion(Match::delete("pods")).await;
    mock.withdraw_notice();
    wait_until_released(plane, node).await;
    mock.give_notice();
    proxy.wait_for_completion(Match::patch("events")).await;
    assert_eq!(
        handler_account().await.unused_rights(&proxy.requests()),
        [""; 0]
    );
    assert_eq!(program.errors(), [""; 0]);
}

#[tokio::test]
async fn a_replica_set_whose_pods_come_back_loses_one_pod() {
    let plane = &ControlPlane::builder()
        .controller_manager(["replicaset"])
        .start()
        .await
        .unwrap();
    let (mock, namespace, node) = (
        Mock::start("GCP").await,
        &plane.namespace("loop").await,
        "only",
    );
    plane.kubelet().register_node(node).await;
    let template = pod(namespace, "pinned", node);
    let template =
        json!({"metadata": {"labels": template["metadata"]["labels"]}, "spec": template["spec"]});
    let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": "pinned"}}, "template": template});
    let sets = format!("/apis/apps/v1/namespaces/{namespace}/replicasets");
    plane
        .create(&sets, json!({"metadata": {"name": "pinned"}, "spec": spec}))
        .await;
    let pods = async || {
        plane
            .list(&format!("/api/v1/namespaces/{namespace}/pods"))
            .await
    };
    eventually("the first pod", async || pods().await.len() == 1).await;

    let account = plane
        .identity(
            "default",
            "handler",
            fleetwatch_termination::handler_rights(),
        )
        .await;
    let program = Program::start(handler_as(
        &account,
        plane.config(),
        &mock,
        node,
        &["--drain"],
    ))
    .await;
    mock.give_notice();
    eventually("the replacement", async || pods().await.len() >= 2).await;
    audit(&program).await;
    let mut leaving: Vec<_> = pods()
        .await
        .iter()
        .map(|it| it["metadata"]["deletionTimestamp"].is_string())
        .collect();
    leaving.sort_unstable();
    assert_eq!(leaving, [false, true]);
}

#[tokio::test]
async fn a_later_pod_stays_unless_a_scheduler_can_have_missed_the_cordon() {
    let (plane, mock, node) = (
        ControlPlane::shared().await,
        Mock::start("AWS").await,
        "later-pods",
    );
    let namespace = &plane.namespace("later").await;
    let tolerant = |name| {
        let mut pod = pod(namespace, name, node);
        pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
        pod
    };
    plane.kubelet().register_node(node).await;
    plane.apply(tolerant("early")).await;
    plane.apply(pod(namespace, "same-name", node)).await;
    mock.give_notice();
    let program = Program::start(handler(plane.config(), &mock, node, &["--drain"]).await).await;
    wait_until_drained(plane, node).await;
    wait_until_at_rest(&program).await;
    assert!(
        is_evicted(plane, namespace, "early").await
            && is_evicted(plane, namespace, "same-name").await
    );

    plane
        .kubelet()
        .finish_pod_deletion(namespace, "same-name")
        .await;
    for pod in [
        tolerant("tolerant"),
        pod(namespace, "same-name", node),
        pod(namespace, "stray", node),
    ] {
        plane.apply(pod).await;
    }
    wait_until_at_rest(&program).await;
    tokio::time::pause();
    tokio::time::advance(std::time::Duration::from_secs(31)).await;
    tokio::time::resume();
    plane.apply(pod(namespace, "much-later", node)).await;
    wait_until_at_rest(&program).await;
    for (name, evicted) in [
        ("tolerant", false),
        ("same-name", false),
        ("stray", true),
        ("much-later", false),
    ] {
        assert_eq!(is_evicted(plane, namespace, name).await, evicted, "{name}");
    }
}

#[tokio::test]
async fn a_pod_that_cannot_be_evicted_holds_up_no_other() {
    let (plane, mock) = (ControlPlane::shared().await, Mock::start("GCP").await);
    let (namespace, proxy) = (
        &plane.namespace("stuck").await,
        FaultProxy::start(plane).unwrap(),
    );
    plane.kubelet().register_node("stuck").await;
    plane.apply(pod(namespace, "a-stuck", "stuck")).await;
    plane.apply(pod(namespace, "b-free", "stuck")).await;
    let refusal = proxy.inject(Match::write("pods").name("a-stuck"), Fault::status(500));
    mock.give_notice();
    let program = Program::start(handler(proxy.config(), &mock, "stuck", &["--drain"]).await).await;
    program
        .fails_with(&format!("cannot evict Pod {namespace}/a-stuck"))
        .await;
    assert!(is_evicted(plane, namespace, "b-free").await);
    drop(refusal);
    eventually("the retry", async || {
        is_evicted(plane, namespace, "a-stuck").await
    })
    .await;
}

#[tokio::test]
async fn the_handler_ends_alike_after_crashes_and_late_or_missed_events() {
    let (plane, mock) = (ControlPlane::shared().await, Mock::start("Azure").await);
    // With this much time left, every repetition gives the pods their own grace period.
    let notice = azure_event("Terminate", "Scheduled", &http_date(in_seconds(900)));
    let (namespace, node) = (&plane.namespace("perturbed").await, "perturbed");
    let account = handler_account().await;
    Perturbation::new(plane, |config| {
        handler_as(account, config, &mock, node, &["--drain"])
    })
    .normalise(mask_record)
    .run(async |trial| {
        trial.kubelet().register_node(node).await;
        trial.apply(pod(namespace, "plain", node)).await;
        trial.apply(daemon_pod(namespace, node)).await;
        trial.settle().await;
        mock.answer(reply(200, &notice));
        wait_until_marked(trial, node).await;
        trial.settle().await;
        trial.apply(pod(namespace, "late", node)).await;
        trial
            .patch(&node_path(node), json!({"spec": {"unschedulable": false}}))
            .await;
        eventually("the end of the drain", async || {
            trial.settle().await;
            is_evicted(trial, namespace, "late").await
        })
        .await;
        assert!(is_evicted(trial, namespace, "plain").await);
        assert_eq!(
            trial.get(&node_path(node)).await["spec"]["unschedulable"],
            true
        );
        // The handler learns of this by polling, so a manager at rest may not know yet.
        mock.withdraw_notice();
        wait_until_record_is_gone(trial, node).await;
    })
    .await;
}
