//! The ClusterOperator: rollouts, failures and their timers.

use fleetwatch::Reason;
use fleetwatch_testenv::{
    Failure, Fault, FaultProxy, Match, Rollout, audit, eventually, wait_until_at_rest,
};
use serde_json::{Value, json};

use crate::{
    openshift::{CLUSTER_OPERATOR, OpenShift},
    support::{HANDLER, Program, condition, seconds_ago},
};

async fn conditions(cluster: &OpenShift) -> Value {
    let operator = cluster.get(CLUSTER_OPERATOR).await;
    let all = operator["status"]["conditions"].as_array().unwrap();
    all.iter()
        .map(|c| json!([c["type"], c["status"], c["reason"], c["message"]]))
        .collect()
}

async fn backdate_conditions(cluster: &OpenShift, seconds: i64) {
    let mut conditions = cluster.get(CLUSTER_OPERATOR).await["status"]["conditions"].take();
    for condition in conditions.as_array_mut().unwrap() {
        condition["lastTransitionTime"] = seconds_ago(seconds).into();
    }
    cluster
        .patch(
            &format!("{CLUSTER_OPERATOR}/status"),
            json!({"status": {"conditions": conditions}}),
        )
        .await;
}

fn refusal() -> Fault {
    Fault::status(Failure::new(403).message("no more of these"))
}

#[tokio::test]
async fn an_install_is_available_once_the_deployment_has_been_for_three_minutes() {
    let cluster = OpenShift::on("AWS").await;
    let program = Program::start(cluster.operator(cluster.config(), "4.20.0")).await;
    wait_until_at_rest(&program).await;
    let initial = json!([
        [
            "Available",
            "False",
            "Initializing",
            "Operator is initializing"
        ],
        [
            "Progressing",
            "True",
            "SyncingResources",
            "Progressing towards operator: 4.20.0"
        ],
        ["Degraded", "False", "AsExpected", ""],
        ["Upgradeable", "True", "AsExpected", ""],
    ]);
    assert_eq!(conditions(&cluster).await, initial);

    cluster
        .kubelet()
        .set_daemon_set_rollout(&cluster.namespace, HANDLER, Rollout::complete(0))
        .await;
    cluster.set_deployment_available(&cluster, 120).await;
    wait_until_at_rest(&program).await;
    assert_eq!(cluster.state().await, "Progressing");

    // Nothing but the timer can end this wait.
    cluster.set_deployment_available(&cluster, 180 - 3).await;
    eventually("the three minutes", async || {
        cluster.state().await == "Available 4.20.0"
    })
    .await;
    let done = json!([
        [
            "Available",
            "True",
            "AsExpected",
            "Cluster Machine API Operator is available at operator: 4.20.0"
        ],
        ["Progressing", "False", "AsExpected", ""],
        ["Degraded", "False", "AsExpected", ""],
        ["Upgradeable", "True", "AsExpected", ""],
    ]);
    assert_eq!(conditions(&cluster).await, done);
    let operator = cluster.get(CLUSTER_OPERATOR).await;
    assert_eq!(
        operator["status"]["versions"],
        json!([{"name": "operator", "version": "4.20.0"}])
    );
    let namespace = json!({"group": "", "resource": "namespaces", "name": cluster.namespace});
    assert_eq!(operator["status"]["relatedObjects"][0], namespace);

    let openshifts = json!([{"group": "metal3.io", "resource": "baremetalhosts", "name": ""}]);
    cluster
        .patch(
            &format!("{CLUSTER_OPERATOR}/status"),
            json!({"status": {"relatedObjects": openshifts}}),
        )
        .await;
    wait_until_at_rest(&program).await;
    assert_eq!(
        cluster.get(CLUSTER_OPERATOR).await["status"]["relatedObjects"],
        openshifts
    );

    cluster.delete(CLUSTER_OPERATOR).await;
    wait_until_at_rest(&program).await;
    assert_eq!(conditions(&cluster).await, done);
}

#[tokio::test]
async fn an_upgrade_reports_its_version_only_when_all_has_rolled_out() {
    let cluster = OpenShift::on("AWS").await;
    drop(cluster.install(cluster.config()).await);
    backdate_conditions(&cluster, 3600).await;
    let before = cluster.get(CLUSTER_OPERATOR).await;
    cluster.set_image_tag("2");
    let program = Program::start(cluster.operator(cluster.config(), "4.21.0")).await;
    let state = async || {
        wait_until_at_rest(&program).await;
        cluster.state().await
    };
    let report = |rollout| {
        cluster
            .kubelet()
            .set_daemon_set_rollout(&cluster.namespace, HANDLER, rollout)
    };
    let upgrading = "Available Progressing 4.20.0";
    assert_eq!(
        state().await,
        upgrading,
        "both statuses are of the old generation"
    );
    cluster.set_deployment_available(&cluster, 3600).await;
    assert_eq!(
        state().await,
        upgrading,
        "the DaemonSet's status is of the old generation"
    );
    for unfinished in [
        Rollout::complete(3).updated(2),
        Rollout::complete(3).ready(2),
    ] {
        report(unfinished).await;
        assert_eq!(state().await, upgrading);
    }

    let deployment_status = format!("{}/status", cluster.deployment());
    cluster
        .patch(&deployment_status, json!({"status": {"replicas": 2}}))
        .await;
    report(Rollout::complete(3)).await;
    assert_eq!(state().await, upgrading, "an old replica is left");
    cluster
        .patch(
            &deployment_status,
            json!({"status": {"replicas": 1, "unavailableReplicas": 1}}),
        )
        .await;
    assert_eq!(state().await, upgrading, "a replica is unavailable");
    cluster.set_deployment_available(&cluster, 3600).await;
    assert_eq!(state().await, "Available 4.21.0");

    let after = cluster.get(CLUSTER_OPERATOR).await;
    let moved = |kind| {
        condition(&after, kind)["lastTransitionTime"]
            != condition(&before, kind)["lastTransitionTime"]
    };
    assert_eq!(
        ["Available", "Progressing", "Degraded"].map(moved),
        [false, true, false]
    );
    assert!(
        program
            .runs()
            .iter()
            .all(|run| !run.reasons.contains(&Reason::Timer)),
        "a rollout is not polled"
    );
    audit(&program).await;
}

#[tokio::test]
async fn a_refused_repair_is_degraded_and_stays_available() {
    let cluster = OpenShift::on("AWS").await;
    let proxy = FaultProxy::start(&cluster).unwrap();
    let program = cluster.install(proxy.config()).await;
    let refused = proxy.inject(Match::write("daemonsets"), refusal());
    cluster.delete(&cluster.daemon_set()).await;
    eventually("Degraded", async || {
        cluster.state().await == "Available Degraded 4.20.0"
    })
    .await;
    let reported = cluster.get(CLUSTER_OPERATOR).await;
    let degraded = condition(&reported, "Degraded");
    assert_eq!(degraded["reason"], "SyncingFailed");
    assert!(
        degraded["message"]
            .as_str()
            .unwrap()
            .contains("no more of these"),
        "{degraded}"
    );
    refused.wait_for_hits(refused.hits() + 2).await;
    assert_eq!(
        cluster.get(CLUSTER_OPERATOR).await,
        reported,
        "a retry does not rewrite the status"
    );

    drop(refused);
    wait_until_at_rest(&program).await;
    assert_eq!(
        cluster.state().await,
        "Available Degraded 4.20.0",
        "the repair has not rolled out"
    );
    cluster.roll_out(&cluster).await;
    wait_until_at_rest(&program).await;
    assert_eq!(cluster.state().await, "Available 4.20.0");
}

#[tokio::test]
async fn a_failing_install_is_degraded_only_after_twenty_minutes() {
    let cluster = OpenShift::on("AWS").await;
    let proxy = FaultProxy::start(&cluster).unwrap();
    let refused = proxy.inject(Match::write("deployments"), refusal());
    let program = Program::start(cluster.operator(proxy.config(), "4.20.0")).await;
    program.fails_with("no more of these").await;
    cluster.assert_daemon_set_shape().await;
    assert_eq!(cluster.state().await, "Progressing");

    backdate_conditions(&cluster, 19 * 60).await;
    refused.wait_for_hits(refused.hits() + 3).await;
    assert_eq!(cluster.state().await, "Progressing");
    backdate_conditions(&cluster, 20 * 60 - 2).await;
    eventually("Degraded", async || {
        cluster.state().await == "Progressing Degraded"
    })
    .await;
}

#[tokio::test]
async fn a_daemon_set_that_a_finalizer_holds_is_degraded_and_then_replaced() {
    let cluster = OpenShift::on("AWS").await;
    let program = cluster.install(cluster.config()).await;
    cluster
        .patch(
            &cluster.daemon_set(),
            json!({"metadata": {"finalizers": ["example.com/hold"]}}),
        )
        .await;
    wait_until_at_rest(&program).await;
    cluster.delete(&cluster.daemon_set()).await;
    program.fails_with("is being deleted").await;
    assert_eq!(cluster.state().await, "Available Degraded 4.20.0");
    cluster
        .patch(
            &cluster.daemon_set(),
            json!({"metadata": {"finalizers": null}}),
        )
        .await;
    wait_until_at_rest(&program).await;
    cluster.assert_daemon_set_shape().await;
}
