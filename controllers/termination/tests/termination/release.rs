//! A node that survives its notice gets back what the handler took, and nothing else.

use fleetwatch::prelude::*;
use fleetwatch_testenv::{ControlPlane, Perturbation, audit, eventually, wait_until_at_rest};
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use crate::{
    mock::{Answer, MAINTENANCE, Mock, azure_event, maintenance, reply},
    support::{
        Program, RECORD, condition, event_note, handler, handler_account, handler_as, in_seconds,
        is_cordoned, is_evicted, is_unmarked, mask_record, node_path, pod, terminating,
        wait_until_drained, wait_until_marked, wait_until_record_is_gone, wait_until_released,
    },
};

async fn boot(plane: &ControlPlane, node: &str, id: &str) {
    plane
        .patch(
            &format!("{}/status", node_path(node)),
            json!({"status": {"nodeInfo": {"bootID": id}}}),
        )
        .await;
}

async fn set_cordon(plane: &ControlPlane, node: &str, cordon: bool) {
    plane
        .patch(&node_path(node), json!({"spec": {"unschedulable": cordon}}))
        .await;
}

async fn apply_condition(plane: &ControlPlane, node: &str, manager: &str, status: &str) {
    let condition =
        json!({"type": "Terminating", "status": status, "reason": "TerminationRequested"});
    let path = format!("{}/status", node_path(node));
    let mut conditions = plane.get(&path).await["status"]["conditions"].take();
    conditions.as_array_mut().unwrap().push(condition);
    plane
        .patch(
            &format!("{path}?fieldManager={manager}"),
            json!({"status": {"conditions": conditions}}),
        )
        .await;
}

/// Starts a handler, and waits until it has acted on the mock's standing answer.
async fn settled_handler(mock: &Mock, node: &str) -> Program {
    let program = Program::start(
        handler(
            ControlPlane::shared().await.config(),
            mock,
            node,
            &["--drain"],
        )
        .await,
    )
    .await;
    mock.played_out().await;
    wait_until_at_rest(&program).await;
    program
}

#[tokio::test]
async fn a_withdrawn_notice_restores_the_node_and_a_second_one_drains_it_again() {
    let plane = ControlPlane::shared().await;
    let namespace = &plane.namespace("withdrawn").await;
    for (platform, node) in [
        ("AWS", "withdrawn-aws"),
        ("GCP", "withdrawn-gcp"),
        ("Azure", "withdrawn-azure"),
    ] {
        let (mock, before) = (
            Mock::start(platform).await,
            plane.kubelet().register_node(node).await,
        );
        let program = settled_handler(&mock, node).await;
        mock.give_notice();
        wait_until_drained(plane, node).await;
        mock.withdraw_notice();
        wait_until_released(plane, node).await;
        plane.apply(pod(namespace, node, node)).await;
        audit(&program).await;
        let after = plane.get(&node_path(node)).await;
        for field in ["/spec", "/metadata/annotations"] {
            assert_eq!(after.pointer(field), before.pointer(field));
        }
        assert_eq!(condition(&after, "Ready"), condition(&before, "Ready"));
        assert!(!is_evicted(plane, namespace, node).await);
        assert!(
            event_note(plane, node, "Released")
                .await
                .ends_with("its cordon and the condition Terminating")
        );

        mock.give_notice();
        eventually("the second drain", async || {
            is_evicted(plane, namespace, node).await
        })
        .await;
        assert_eq!(program.errors(), [""; 0]);
    }
}

#[tokio::test]
async fn a_cordon_from_before_the_notice_stays() {
    let (plane, mock, node) = (
        ControlPlane::shared().await,
        Mock::start("GCP").await,
        "cordoned-before",
    );
    plane.kubelet().register_node(node).await;
    set_cordon(plane, node, true).await;
    mock.give_notice();
    let program = settled_handler(&mock, node).await;
    wait_until_marked(plane, node).await;
    mock.withdraw_notice();
    eventually("the condition to end", async || {
        is_unmarked(plane, node).await
    })
    .await;
    audit(&program).await;
    assert!(is_cordoned(plane, node).await);
}

#[tokio::test]
async fn a_cordon_that_replaced_ours_while_no_handler_ran_stays() {
    let (plane, mock, node) = (
        ControlPlane::shared().await,
        Mock::start("GCP").await,
        "cordoned-again",
    );
    plane.kubelet().register_node(node).await;
    mock.give_notice();
    drop(settled_handler(&mock, node).await);
    set_cordon(plane, node, false).await;
    set_cordon(plane, node, true).await;
    mock.withdraw_notice();
    let _program = settled_handler(&mock, node).await;
    assert!(is_unmarked(plane, node).await);
    assert!(is_cordoned(plane, node).await);
}

#[tokio::test]
async fn the_condition_of_openshifts_handler_stays_and_a_false_one_is_false_again() {
    let plane = ControlPlane::shared().await;
    for (node, status) in [("foreign-true", "True"), ("foreign-false", "False")] {
        let mock = Mock::start("GCP").await;
        plane.kubelet().register_node(node).await;
        apply_condition(plane, node, "termination-handler", status).await;
        mock.give_notice();
        let program = settled_handler(&mock, node).await;
        wait_until_drained(plane, node).await;
        mock.withdraw_notice();
        eventually("the uncordon", async || !is_cordoned(plane, node).await).await;
        audit(&program).await;
        assert_eq!(terminating(plane, node).await["status"], status);
    }
}

/// Makes the writes of release 0.1.0, which kept no record, under the same names.
async fn mark_without_a_record(plane: &ControlPlane, node: &'static str) {
    let mark = move |cx: Context| async move {
        let node = cx.get::<Labels<Node>>(node).dedicated().await?.unwrap();
        let time = "2020-01-01T00:00:00Z";
        let condition = json!({
            "type": "Terminating", "status": "True", "reason": "TerminationRequested",
            "message": "The cloud provider has marked this instance for termination",
            "lastHeartbeatTime": time, "lastTransitionTime": time,
        });
        cx.apply_status(&node, json!({"conditions": [condition]}))
            .await?;
        cx.patch(&node, json!({"spec": {"unschedulable": true}}))
            .await
            .map(drop)
    };
    let manager = Manager::new("test").config(plane.config());
    let program =
        Program::start(manager.add(Controller::per_cluster("termination-handler", mark).on_home()))
            .await;
    wait_until_at_rest(&program).await;
    wait_until_drained(plane, node).await;
}

#[tokio::test]
async fn marks_without_a_record_are_undone_once_the_cloud_says_that_nothing_is_due() {
    let plane = ControlPlane::shared().await;
    for (node, by_hand) in [("unrecorded", false), ("unrecorded-by-hand", true)] {
        let mock = Mock::start("AWS").await;
        plane.kubelet().register_node(node).await;
        if by_hand {
            set_cordon(plane, node, true).await;
        }
        mark_without_a_record(plane, node).await;
        mock.answer(reply(500, ""));
        let program = settled_handler(&mock, node).await;
        assert_eq!(
            terminating(plane, node).await["status"],
            "True",
            "an error is no answer"
        );

        mock.withdraw_notice();
        eventually("the condition to end", async || {
            is_unmarked(plane, node).await
        })
        .await;
        audit(&program).await;
        assert_eq!(is_cordoned(plane, node).await, by_hand);
    }
}

#[tokio::test]
async fn failing_polls_and_a_restart_release_nothing_until_the_node_has_booted_again() {
    let (plane, mock, node) = (
        ControlPlane::shared().await,
        Mock::start("GCP").await,
        "rebooted",
    );
    plane.kubelet().register_node(node).await;
    boot(plane, node, "first").await;
    mock.give_notice();
    let program = settled_handler(&mock, node).await;
    let drained = plane.get(&node_path(node)).await;
    let record: Value =
        serde_json::from_str(drained["metadata"]["annotations"][RECORD].as_str().unwrap()).unwrap();
    assert_eq!(
        record,
        json!({"item": "instance/preempted", "id": "preempted", "bootID": "first", "since": record["since"]})
    );
    mock.answer(Answer::Bytes(Vec::new()));
    mock.played_out().await;
    wait_until_at_rest(&program).await;
    drop(program);
    let _program = settled_handler(&mock, node).await;
    assert_eq!(plane.get(&node_path(node)).await, drained);

    boot(plane, node, "second").await;
    wait_until_released(plane, node).await;
}

#[tokio::test]
async fn a_reboot_ends_a_notice_that_the_cloud_still_lists() {
    let plane = ControlPlane::shared().await;
    for (platform, node) in [("AWS", "outlived-aws"), ("Azure", "outlived-azure")] {
        let mock = Mock::start(platform).await;
        match platform {
            "AWS" => mock.set_item(
                MAINTENANCE,
                reply(200, maintenance("active", in_seconds(-60))),
            ),
            _ => mock.answer(reply(200, azure_event("Preempt", "Started", ""))),
        }
        plane.kubelet().register_node(node).await;
        boot(plane, node, "first").await;
        let program = settled_handler(&mock, node).await;
        wait_until_drained(plane, node).await;
        drop(program);
        boot(plane, node, "second").await;
        audit(&*settled_handler(&mock, node).await).await;
        wait_until_released(plane, node).await;

        let _program = settled_handler(&mock, node).await;
        assert!(is_unmarked(plane, node).await, "a restart drains again");
        mock.set_item(MAINTENANCE, reply(200, "[]"));
        mock.withdraw_notice();
        eventually("the record to go", async || {
            plane.get(&node_path(node)).await["metadata"]["annotations"][RECORD].is_null()
        })
        .await;
    }
}

#[tokio::test]
async fn a_release_ends_alike_after_crashes_and_late_or_missed_events() {
    let (plane, mock, node) = (
        ControlPlane::shared().await,
        Mock::start("GCP").await,
        "perturbed-release",
    );
    let account = handler_account().await;
    Perturbation::new(plane, |config| {
        handler_as(account, config, &mock, node, &["--drain"])
    })
    .normalise(mask_record)
    .run(async |trial| {
        trial.kubelet().register_node(node).await;
        trial.settle().await;
        mock.give_notice();
        eventually("the marks", async || {
            trial.settle().await;
            terminating(trial, node).await["status"] == "True" && is_cordoned(trial, node).await
        })
        .await;
        mock.withdraw_notice();
        wait_until_record_is_gone(trial, node).await;
        assert!(is_unmarked(trial, node).await && !is_cordoned(trial, node).await);
    })
    .await;
}
