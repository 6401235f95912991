//! What the handler does to its Node, and what it watches.

use fleetwatch_testenv::{
    ControlPlane, Fault, FaultProxy, Match, Verb, audit, eventually, wait_until_at_rest,
};
use serde_json::json;

use crate::{
    mock::{Answer, Mock, reply},
    support::{
        Program, condition, event_note, handler, is_cordoned, is_evicted, node_path, pod,
        terminating, wait_until_marked,
    },
};

#[tokio::test]
async fn only_the_poll_that_brings_the_notice_marks_the_node() {
    let (plane, mock) = (ControlPlane::shared().await, Mock::start("AWS").await);
    let namespace = plane.namespace("notice").await;
    let before = plane.kubelet().register_node("spot-1").await;
    plane.apply(pod(&namespace, "app", "spot-1")).await;
    mock.script([reply(404, ""), reply(500, ""), reply(404, "")]);
    mock.answer(Answer::Later);
    let program = Program::start(handler(plane.config(), &mock, "spot-1", &[]).await).await;
    eventually("the fourth poll", async || mock.polls() >= 4).await;
    wait_until_at_rest(&program).await;
    assert_eq!(plane.get(&node_path("spot-1")).await, before);

    mock.give_notice();
    wait_until_marked(plane, "spot-1").await;
    audit(&program).await;
    let after = plane.get(&node_path("spot-1")).await;
    assert_eq!(
        &*program.controllers().await[0].name,
        "termination-handler",
        "it is part of the field manager"
    );
    let marked = condition(&after, "Terminating");
    assert_eq!(marked["reason"], "TerminationRequested");
    assert_eq!(
        marked["message"],
        "The cloud provider has marked this instance for termination"
    );
    assert_eq!(marked["lastHeartbeatTime"], marked["lastTransitionTime"]);
    assert!(
        marked["lastTransitionTime"].as_str().unwrap()
            >= before["metadata"]["creationTimestamp"].as_str().unwrap()
    );
    assert_eq!(condition(&after, "Ready"), condition(&before, "Ready"));
    assert_eq!(
        after["spec"], before["spec"],
        "without --drain there is no cordon"
    );
    assert!(!is_evicted(plane, &namespace, "app").await);

    let polls = fleetwatch::prometheus::TextEncoder::new()
        .encode_to_string(&program.metrics().gather())
        .unwrap();
    assert!(
        polls.contains(r#"fleetwatch_termination_polls_total{result="error"} 1"#),
        "{polls}"
    );
    assert!(!polls.contains(r#"{result="notice"} 0"#), "{polls}");
    let note = event_note(plane, "spot-1", "TerminationRequested").await;
    assert!(
        note.starts_with("EC2 will terminate this spot instance at 20"),
        "{note}"
    );
}

#[tokio::test]
async fn each_step_of_on_notice_goes_one_further() {
    let plane = ControlPlane::shared().await;
    let namespace = &plane.namespace("steps").await;
    for (done, step) in ["report", "mark", "cordon", "evict"]
        .into_iter()
        .enumerate()
    {
        let (mock, node) = (Mock::start("GCP").await, &format!("step-{step}"));
        plane.kubelet().register_node(node.as_str()).await;
        plane.apply(pod(namespace, step, node)).await;
        mock.give_notice();
        let program =
            Program::start(handler(plane.config(), &mock, node, &["--on-notice", step]).await)
                .await;
        event_note(plane, node, "TerminationRequested").await;
        wait_until_at_rest(&program).await;
        let found = [
            terminating(plane, node).await["status"] == "True",
            is_cordoned(plane, node).await,
            is_evicted(plane, namespace, step).await,
        ];
        assert_eq!(found, [done >= 1, done >= 2, done >= 3], "{step}");
    }
}

#[tokio::test]
async fn a_true_condition_is_untouched_and_any_other_is_replaced() {
    let (plane, mock) = (ControlPlane::shared().await, Mock::start("GCP").await);
    let node = "already-marked";
    let set = async |status| {
        let time = "2020-01-01T00:00:00Z";
        let foreign = json!({"type": "Terminating", "status": status, "reason": "Other", "lastTransitionTime": time});
        let conditions = json!([{"type": "DiskPressure", "status": "False"}, foreign]);
        plane
            .patch(
                &format!("{}/status", node_path(node)),
                json!({"status": {"conditions": conditions}}),
            )
            .await
    };
    plane.kubelet().register_node(node).await;
    let before = set("True").await;
    let program = Program::start(handler(plane.config(), &mock, node, &[]).await).await;
    wait_until_at_rest(&program).await;
    mock.give_notice();
    event_note(plane, node, "TerminationRequested").await;
    wait_until_at_rest(&program).await;
    assert_eq!(plane.get(&node_path(node)).await, before);

    set("False").await;
    wait_until_marked(plane, node).await;
    let after = plane.get(&node_path(node)).await;
    assert_eq!(
        condition(&after, "Terminating")["reason"],
        "TerminationRequested"
    );
    assert_ne!(
        condition(&after, "Terminating")["lastTransitionTime"],
        "2020-01-01T00:00:00Z"
    );
    assert_eq!(
        condition(&after, "DiskPressure"),
        condition(&before, "DiskPressure")
    );
}

#[tokio::test]
async fn a_failed_write_is_retried_and_does_not_hold_up_the_drain() {
    let (plane, mock) = (ControlPlane::shared().await, Mock::start("GCP").await);
    let (node, proxy) = ("refused-write", FaultProxy::start(plane).unwrap());
    plane.kubelet().register_node(node).await;
    let refusal = proxy.inject(
        Match::write("nodes").subresource("status"),
        Fault::status(500),
    );
    mock.give_notice();
    let _program = Program::start(handler(proxy.config(), &mock, node, &["--drain"]).await).await;
    refusal.wait_for_hits(3).await;
    assert_eq!(
        plane.get(&node_path(node)).await["spec"]["unschedulable"],
        true
    );
    assert!(terminating(plane, node).await.is_null());

    drop(refusal);
    wait_until_marked(plane, node).await;
}

#[tokio::test]
async fn a_missing_node_is_named_and_is_marked_once_it_registers() {
    let (plane, mock) = (ControlPlane::shared().await, Mock::start("GCP").await);
    let program = Program::start(handler(plane.config(), &mock, "latecomer", &[]).await).await;
    program
        .fails_with("no Node latecomer; is --node-name right?")
        .await;
    mock.give_notice();
    plane
        .create("/api/v1/nodes", json!({"metadata": {"name": "latecomer"}}))
        .await;
    wait_until_marked(plane, "latecomer").await;
}

#[tokio::test]
async fn it_watches_only_its_own_node_and_pods_and_sleeps_through_heartbeats() {
    let (plane, mock) = (ControlPlane::shared().await, Mock::start("AWS").await);
    let (namespace, proxy) = (
        plane.namespace("narrow").await,
        FaultProxy::start(plane).unwrap(),
    );
    plane.kubelet().register_node("narrow").await;
    plane.apply(pod(&namespace, "app", "narrow")).await;
    let program =
        Program::start(handler(proxy.config(), &mock, "narrow", &["--drain"]).await).await;
    mock.played_out().await;
    let sleeps_through_a_heartbeat = async || {
        wait_until_at_rest(&program).await;
        // The first may end what the last write depended on.
        plane.kubelet().heartbeat("narrow").await;
        wait_until_at_rest(&program).await;
        let runs = program.runs().len();
        plane.kubelet().heartbeat("narrow").await;
        wait_until_at_rest(&program).await;
        assert_eq!(program.runs().len(), runs);
    };
    sleeps_through_a_heartbeat().await;
    assert_eq!(
        proxy.count(Match::any().resource("pods")),
        0,
        "no pod is read before a notice"
    );

    mock.give_notice();
    eventually("the eviction", async || {
        is_evicted(plane, &namespace, "app").await
    })
    .await;
    sleeps_through_a_heartbeat().await;
    for read in proxy.requests_matching(Match::any().verbs([Verb::List, Verb::Watch])) {
        let scope = (
            read.verb(),
            read.resource(),
            read.param("fieldSelector").unwrap_or_default(),
        );
        assert!(
            matches!(
                scope,
                (_, "nodes", "metadata.name=narrow")
                    | (_, "pods", "spec.nodeName=narrow")
                    | (Verb::List, "pods", "metadata.name=app")
            ),
            "{scope:?}"
        );
    }
    assert_eq!(proxy.open_watches(Match::any()), 2);
}
