//! The operator repairs its objects, is woken by nothing else, and then rests.

use fleetwatch::Reason;
use fleetwatch_testenv::{FaultProxy, Match, Perturbation, audit, eventually, wait_until_at_rest};
use serde_json::{Value, json};

use crate::{
    openshift::{CLUSTER_OPERATOR, OpenShift},
    support::Program,
};

fn pod_patch(spec: Value) -> Value {
    json!({"spec": {"template": {"spec": spec}}})
}

async fn versions(cluster: &OpenShift) -> Vec<Value> {
    let mut versions = Vec::new();
    for path in [
        cluster.deployment(),
        cluster.daemon_set(),
        CLUSTER_OPERATOR.into(),
    ] {
        versions.push(cluster.get(&path).await["metadata"]["resourceVersion"].clone());
    }
    versions
}

#[tokio::test]
async fn a_deleted_daemon_set_comes_back_because_it_was_deleted() {
    let cluster = OpenShift::on("AWS").await;
    let program = cluster.install(cluster.config()).await;
    let (before, runs) = (
        cluster.get(&cluster.daemon_set()).await,
        program.runs().len(),
    );
    cluster.delete(&cluster.daemon_set()).await;
    wait_until_at_rest(&program).await;

    assert_ne!(
        cluster.get(&cluster.daemon_set()).await["metadata"]["uid"],
        before["metadata"]["uid"]
    );
    cluster.assert_daemon_set_shape().await;
    let repair = &program.runs()[runs];
    assert!(
        repair
            .reasons
            .iter()
            .all(|reason| matches!(reason, Reason::Deleted(_))),
        "{repair:?}"
    );
    assert_eq!(repair.writes[0].verb, "create");
    assert_eq!(cluster.state().await, "Available 4.20.0");
    audit(&program).await;
}

#[tokio::test]
async fn edits_to_the_spec_are_undone_and_foreign_labels_stay() {
    let cluster = OpenShift::on("AWS").await;
    let program = cluster.install(cluster.config()).await;
    let original =
        cluster.get(&cluster.daemon_set()).await["spec"]["template"]["spec"]["containers"][0]
            .clone();
    let container_with = |field: &str, value: Value| {
        let mut container = original.clone();
        container[field] = value;
        pod_patch(json!({"containers": [container]}))
    };
    let mut other_image = container_with("image", "example.com/other:1".into());
    other_image["metadata"] = json!({"labels": {"team": "a"}});
    let nowhere = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "nowhere", "operator": "Exists"}]}]});
    for edit in [
        other_image,
        container_with(
            "env",
            json!([{"name": "NODE_NAME", "value": "fixed"}, {"name": "EXTRA"}]),
        ),
        pod_patch(
            json!({"containers": [{"name": "sidecar", "image": "example.com/sidecar:1"}, original]}),
        ),
        pod_patch(
            json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": nowhere}}}),
        ),
        pod_patch(json!({"nodeSelector": {"disabled": "true"}})),
        json!({"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}}),
    ] {
        cluster.patch(&cluster.daemon_set(), edit).await;
        wait_until_at_rest(&program).await;
        cluster.assert_daemon_set_shape().await;
    }
    assert_eq!(
        cluster.get(&cluster.daemon_set()).await["metadata"]["labels"]["team"],
        "a"
    );
    assert_eq!(program.errors(), [""; 0]);
    audit(&program).await;
}

#[tokio::test]
async fn at_rest_nothing_runs_or_is_written_however_much_time_passes() {
    let cluster = OpenShift::on("AWS").await;
    let proxy = FaultProxy::start(&cluster).unwrap();
    let program = cluster.install(proxy.config()).await;
    let activity = || (program.runs().len(), proxy.count(Match::any().writes()));
    let (before, versions_before) = (activity(), versions(&cluster).await);
    // Any timer of the operator's would now be due, and every watch is renewed.
    tokio::time::pause();
    tokio::time::advance(std::time::Duration::from_secs(30 * 60)).await;
    tokio::time::resume();
    proxy.expire_watches(Match::any());
    wait_until_at_rest(&program).await;
    assert_eq!(activity(), before, "{:#?}", program.runs());

    drop(program);
    let restarted = Program::start(cluster.operator(cluster.config(), "4.20.0")).await;
    wait_until_at_rest(&restarted).await;
    assert_eq!(restarted.runs().len(), 1);
    assert_eq!(versions(&cluster).await, versions_before);
}

#[tokio::test]
async fn neighbours_cause_no_sync_and_a_stripped_annotation_does() {
    let cluster = OpenShift::on("AWS").await;
    let neighbour = |kind: &str, name: &str, image: &str| {
        let (labels, containers) = (
            json!({"app": name}),
            json!([{"name": "main", "image": image}]),
        );
        json!({
            "apiVersion": "apps/v1", "kind": kind, "metadata": {"namespace": cluster.namespace, "name": name},
            "spec": {
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": {"containers": containers}},
            },
        })
    };
    cluster
        .apply(neighbour(
            "Deployment",
            "machine-api-operator",
            "example.com/operator:1",
        ))
        .await;
    let program = cluster.install(cluster.config()).await;
    let runs = program.runs().len();
    cluster
        .apply(neighbour(
            "Deployment",
            "machine-api-operator",
            "example.com/operator:2",
        ))
        .await;
    let unrelated = cluster
        .apply(neighbour("DaemonSet", "unrelated", "example.com/agent:1"))
        .await;
    cluster.delete(&cluster.path_of(unrelated).await).await;
    wait_until_at_rest(&program).await;
    assert_eq!(program.runs().len(), runs);

    let owned = "machine.openshift.io/owned";
    cluster
        .patch(
            &cluster.deployment(),
            json!({"metadata": {"annotations": {owned: null}}}),
        )
        .await;
    eventually("the annotation", async || {
        cluster.get(&cluster.deployment()).await["metadata"]["annotations"][owned] == ""
    })
    .await;
}

#[tokio::test]
async fn the_operator_ends_alike_after_crashes_and_late_or_missed_events() {
    let cluster = OpenShift::on("AWS").await;
    Perturbation::new(&cluster, |config| cluster.operator(config, "4.20.0"))
        .run(async |trial| {
            trial
                .patch(&cluster.daemon_set(), pod_patch(json!({"hostPID": true})))
                .await;
            trial.settle_unless_missed().await;
            trial.delete(&cluster.daemon_set()).await;
            trial.settle().await;
            cluster.roll_out(trial).await;
            trial.settle().await;
            assert_eq!(cluster.state().await, "Available 4.20.0");
        })
        .await;
}
