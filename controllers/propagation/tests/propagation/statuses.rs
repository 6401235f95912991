//! Adding up and collecting the statuses of copies.

use fleetwatch_testenv::{Match, Rollout, audit, wait_until_at_rest};
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn a_generation_is_observed_once_every_member_has_acted_on_it() {
    let (world, mut config) = (World::new(&["eu", "us"]).await, deployments());
    config["spec"]["statusCollection"] =
        json!({"enabled": true, "fields": ["spec.replicas", "status.readyReplicas"]});
    let running = world
        .run([config, divide(&[("eu", 2), ("us", 1)]), web(6)])
        .await;
    let roll_out = async |name, rollout| {
        world
            .member(name)
            .kubelet()
            .set_deployment_rollout("shop", "web", rollout)
            .await;
        wait_until_at_rest(&running).await;
        let status = world.get(WEB).await["status"].take();
        [
            "observedGeneration",
            "replicas",
            "updatedReplicas",
            "readyReplicas",
        ]
        .map(|field| status[field].as_i64().unwrap_or_default())
    };
    assert_eq!(roll_out("eu", Rollout::complete(4)).await, [0, 4, 4, 4]);
    assert_eq!(
        roll_out("us", Rollout::complete(2).ready(1)).await,
        [1, 6, 6, 5]
    );
    world
        .change(&running, WEB, json!({"spec": {"minReadySeconds": 1}}))
        .await;
    assert_eq!(
        roll_out("eu", Rollout::complete(4).updated(1)).await,
        [1, 6, 3, 5]
    );
    assert_eq!(roll_out("us", Rollout::complete(2)).await, [2, 6, 3, 6]);
    assert_eq!(
        world
            .proxy
            .count(Match::list("deployments").filter(|it| it.path().contains("/shop/"))),
        0,
        "its own status needs no second look"
    );

    let collected = RECORD.replace("federatedobjects", "collectedstatuses");
    let fields = json!({"spec": {"replicas": 2}, "status": {"readyReplicas": 2}});
    assert_eq!(
        world.get(&collected).await["clusters"][1],
        json!({"cluster": "us", "collectedFields": fields})
    );
    audit(&running).await;
    let running = world.restart(running, Default::default()).await;
    world.set_ready(&running, "us", false).await;
    assert_eq!(world.get(WEB).await["status"]["readyReplicas"], 4);
    assert!(world.get(&collected).await["clusters"][1]["error"].is_string());
    world.store(&running, deployments()).await;
    assert_eq!(world.get_opt(&collected).await, None);
}

#[tokio::test]
async fn a_status_that_another_controller_writes_is_left_to_it() {
    let (world, mut source) = (World::new(&["eu"]).await, web(2));
    source["metadata"]["annotations"] = json!({"deployment.kubernetes.io/revision": "7"});
    let running = world.run([duplicate(&[]), source]).await;
    let own = json!({"status": {"observedGeneration": 1, "replicas": 1}});
    world
        .change(
            &running,
            &format!("{WEB}/status?fieldManager=kube-controller-manager"),
            own.clone(),
        )
        .await;
    world.member("eu").kubelet().roll_out("shop").await;
    wait_until_at_rest(&running).await;
    assert_eq!(world.get(WEB).await["status"], own["status"]);
    assert!(world.member("eu").get(WEB).await["metadata"]["annotations"]["deployment.kubernetes.io/revision"].is_null());
    let _running = world.restart(running, Default::default()).await;
}

#[tokio::test]
async fn a_custom_kind_is_divided_and_added_up_by_its_paths() {
    const POOL: &str = "/apis/example.com/v1/namespaces/shop/pools/a";
    let world = World::new(&["eu", "us"]).await;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": {"kind": "Pool", "plural": "pools"}, "versions": [version]});
    for plane in [&world.host, world.member("eu"), world.member("us")] {
        let metadata = json!({"name": "pools.example.com"});
        plane.install_crds([json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})]).await;
    }
    world
        .account
        .grant([fleetwatch::Grant::new(
            "example.com",
            &["pools", "pools/status"],
            &["get", "list", "watch", "patch"],
        )])
        .await;
    let paths = json!({"pathDefinition": {"replicasSpec": "spec.size.wanted", "readyReplicasStatus": "status.size.up"}});
    let metadata = json!({"namespace": "shop", "name": "a", "labels": {POLICY: "p"}});
    let pool = json!({"apiVersion": "example.com/v1", "kind": "Pool", "metadata": metadata, "spec": {"size": {"wanted": 8}}});
    let running = world
        .run([type_config("example.com", "Pool", paths), divide(&[]), pool])
        .await;
    for name in ["eu", "us"] {
        assert_eq!(
            world.member(name).get(POOL).await["spec"]["size"]["wanted"],
            4
        );
        world
            .member(name)
            .patch(
                &format!("{POOL}/status"),
                json!({"status": {"size": {"up": 3}}}),
            )
            .await;
    }
    wait_until_at_rest(&running).await;
    assert_eq!(world.get(POOL).await["status"], json!({"size": {"up": 6}}));
}

#[tokio::test]
async fn stateful_sets_and_daemon_sets_are_added_up_as_kubectl_needs_them() {
    let world = World::new(&["eu", "us"]).await;
    let running = world.run([duplicate(&[])]).await;
    let of_stateful_set = |count| json!({"replicas": count, "readyReplicas": count, "updatedReplicas": count, "currentRevision": "a", "updateRevision": "a"});
    let of_daemon_set = |count| json!({"desiredNumberScheduled": count, "updatedNumberScheduled": count, "numberAvailable": count});
    for (kind, each, total) in [
        ("StatefulSet", of_stateful_set(2), of_stateful_set(4)),
        ("DaemonSet", of_daemon_set(2), of_daemon_set(4)),
    ] {
        let (mut source, mut each) = (web(2), each);
        (source["kind"], each["observedGeneration"]) = (kind.into(), 1.into());
        if kind == "DaemonSet" {
            source["spec"].as_object_mut().unwrap().remove("replicas");
        }
        world.apply(type_config("apps", kind, json!({}))).await;
        world.store(&running, source).await;
        let path = WEB.replace("deployment", &kind.to_lowercase());
        for name in ["eu", "us"] {
            world
                .member(name)
                .patch(&format!("{path}/status"), json!({"status": each}))
                .await;
        }
        wait_until_at_rest(&running).await;

        let status = world.get(&path).await["status"].take();
        assert_eq!(status["observedGeneration"], 1);
        for (field, sum) in total.as_object().unwrap() {
            assert_eq!(status[field], *sum, "{field} of {kind}");
        }
    }
}
