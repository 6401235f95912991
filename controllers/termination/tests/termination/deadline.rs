//! Grace periods and disruption budgets, against the time that a notice leaves.

use fleetwatch_testenv::{ControlPlane, Fault, FaultProxy, Match, PodPhase, eventually};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::{
    mock::{LIFECYCLE_STATE, Mock, azure_event, http_date, reply},
    support::{Program, budget, event_note, handler, in_seconds, is_cordoned, is_evicted, pod},
};

async fn start_pod(
    plane: &ControlPlane,
    namespace: &str,
    name: &str,
    node: &str,
    grace_period: u32,
) {
    let mut pod = pod(namespace, name, node);
    pod["spec"]["terminationGracePeriodSeconds"] = grace_period.into();
    plane.apply(pod).await;
    plane
        .kubelet()
        .set_pod_phase(namespace, name, PodPhase::Running)
        .await;
}

async fn metadata(plane: &ControlPlane, namespace: &str, name: &str) -> Value {
    plane
        .get(&format!("/api/v1/namespaces/{namespace}/pods/{name}"))
        .await["metadata"]
        .take()
}

/// Waits for the pod's deletion, and returns its grace period and the end of that.
async fn deletion(plane: &ControlPlane, namespace: &str, name: &str) -> (i64, Timestamp) {
    eventually(format!("the deletion of {name}"), async || {
        let found = metadata(plane, namespace, name).await;
        Some((
            found["deletionGracePeriodSeconds"].as_i64()?,
            found["deletionTimestamp"].as_str()?.parse().ok()?,
        ))
    })
    .await
}

#[tokio::test]
async fn a_grace_period_fits_the_time_that_is_left() {
    let plane = ControlPlane::shared().await;
    for (node, platform, flag, expected) in [
        ("grace-aws", "AWS", "--drain", 100..=115),
        ("grace-azure", "Azure", "--drain", 10..=25),
        ("grace-gcp", "GCP", "--drain", 10..=25),
        (
            "grace-gcp-long",
            "GCP",
            "--drain --notice-seconds=120",
            100..=115,
        ),
        (
            "grace-limited",
            "AWS",
            "--drain --grace-period-seconds=20",
            20..=20,
        ),
        ("grace-scale-in", "AWS", "--drain", 600..=600),
    ] {
        let (mock, namespace) = (Mock::start(platform).await, &plane.namespace("grace").await);
        plane.kubelet().register_node(node).await;
        start_pod(plane, namespace, "slow", node, 600).await;
        start_pod(plane, namespace, "quick", node, 7).await;
        let flags: Vec<_> = flag.split(' ').collect();
        let _program = Program::start(handler(plane.config(), &mock, node, &flags).await).await;
        match node {
            "grace-scale-in" => mock.set_item(LIFECYCLE_STATE, reply(200, "Terminated")),
            _ => mock.give_notice(),
        }
        let (grace_period, _) = deletion(plane, namespace, "slow").await;
        assert!(expected.contains(&grace_period), "{node}: {grace_period}");
        assert_eq!(deletion(plane, namespace, "quick").await.0, 7);
    }
}

#[tokio::test]
async fn a_pod_that_cannot_be_evicted_is_deleted_in_the_second_half_of_the_notice() {
    let (plane, mock, node) = (
        ControlPlane::shared().await,
        Mock::start("Azure").await,
        "last-moment",
    );
    let (namespace, proxy) = (
        &plane.namespace("last-moment").await,
        FaultProxy::start(plane).unwrap(),
    );
    plane.kubelet().register_node(node).await;
    for name in ["closed-budget", "two-budgets", "hanging", "leaving"] {
        start_pod(plane, namespace, name, node, 600).await;
    }
    for (name, app) in [
        ("a", "closed-budget"),
        ("b", "two-budgets"),
        ("c", "two-budgets"),
    ] {
        budget(plane, namespace, name, app).await;
    }
    plane
        .delete(&format!("/api/v1/namespaces/{namespace}/pods/leaving"))
        .await;
    let _hang = proxy.inject(
        Match::create("pods")
            .subresource("eviction")
            .name("hanging"),
        Fault::hang(),
    );
    let _program = Program::start(handler(proxy.config(), &mock, node, &["--drain"]).await).await;
    let (half, deadline) = (in_seconds(7), in_seconds(16));
    mock.answer(reply(
        200,
        azure_event("Preempt", "Scheduled", &http_date(deadline)),
    ));

    for name in ["closed-budget", "two-budgets", "hanging"] {
        let (grace_period, end) = deletion(plane, namespace, name).await;
        assert!(
            grace_period >= 1 && end.as_second() - grace_period >= half.as_second(),
            "{name}: {end}"
        );
    }
    assert!(
        event_note(plane, "closed-budget", "DeletedBeforeTermination")
            .await
            .contains("disruption budget")
    );
    eventually("a deletion under way to be cut short", async || {
        deletion(plane, namespace, "leaving").await.0 == 1
    })
    .await;
}

#[tokio::test]
async fn a_budget_holds_if_no_deadline_is_known_or_deletion_is_turned_off() {
    let plane = ControlPlane::shared().await;
    for (node, platform, flags) in [
        ("held-scale-in", "AWS", &["--drain"][..]),
        (
            "held-by-flag",
            "GCP",
            &["--on-notice=evict", "--notice-seconds=1"],
        ),
    ] {
        let (mock, proxy) = (
            Mock::start(platform).await,
            FaultProxy::start(plane).unwrap(),
        );
        let namespace = &plane.namespace("held").await;
        plane.kubelet().register_node(node).await;
        start_pod(plane, namespace, "guarded", node, 30).await;
        budget(plane, namespace, "guard", "guarded").await;
        match platform {
            "AWS" => mock.set_item(LIFECYCLE_STATE, reply(200, "Terminated")),
            _ => mock.give_notice(),
        }
        let _program = Program::start(handler(proxy.config(), &mock, node, flags).await).await;
        proxy
            .wait_for_completion(Match::create("pods").subresource("eviction").skip(3))
            .await;
        assert_eq!(proxy.count(Match::delete("pods")), 0);
    }
}

#[tokio::test]
async fn a_cordon_that_keeps_failing_holds_up_the_evictions_for_half_of_the_notice() {
    let (plane, mock, node) = (
        ControlPlane::shared().await,
        Mock::start("GCP").await,
        "no-cordon",
    );
    let (namespace, proxy) = (
        &plane.namespace("no-cordon").await,
        FaultProxy::start(plane).unwrap(),
    );
    plane.kubelet().register_node(node).await;
    plane.apply(pod(namespace, "app", node)).await;
    let _refusal = proxy.inject(Match::patch("nodes").subresource(""), Fault::status(403));
    let _program = Program::start(
        handler(
            proxy.config(),
            &mock,
            node,
            &["--drain", "--notice-seconds=6"],
        )
        .await,
    )
    .await;
    let half = in_seconds(3);
    mock.give_notice();
    let (grace_period, end) = deletion(plane, namespace, "app").await;
    assert!(end.as_second() - grace_period >= half.as_second());
    assert!(is_evicted(plane, namespace, "app").await && !is_cordoned(plane, node).await);
}
