//! The examples for a fleet, end to end on a hub and two members.

#[path = "../../../examples/fleet_policy.rs"]
#[allow(dead_code, reason = "its main")]
pub mod fleet_policy;
#[path = "../../../examples/secret_copier.rs"]
#[allow(dead_code, reason = "its main")]
pub mod secret_copier;

use std::time::Duration;

use fleetwatch::{Replicas, Running, kube::CustomResourceExt};
use fleetwatch_testenv::{
    ControlPlane, FaultProxy, NodeTemplate, Rollout, audit, eventually, wait_until_at_rest,
};
use serde_json::{Value, json};

use super::{healthy_members, member_secret, other_plane, secret};
use crate::{
    in_memory::{own_plane, shared_plane},
    replicas::patient,
    support::manager,
};

const POLICY: &str = "/apis/example.com/v1/agentpolicies/probe";
const AGENT: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/probe";

fn policy(image: &str) -> Value {
    let spec = json!({"image": image, "nodeSelector": {"probe": "wanted"}, "nodeLabels": {"tier": "probed"}});
    json!({"apiVersion": "example.com/v1", "kind": "AgentPolicy", "metadata": {"name": "probe"}, "spec": spec})
}

async fn image(plane: &ControlPlane) -> Option<Value> {
    Some(plane.get_opt(AGENT).await?["spec"]["template"]["spec"]["containers"][0]["image"].clone())
}

async fn tier(plane: &ControlPlane) -> Value {
    plane.get("/api/v1/nodes/probed").await["metadata"]["labels"]["tier"].clone()
}

#[test]
fn the_example_fits_in_150_lines() {
    assert!(
        include_str!("../../../examples/fleet_policy.rs")
            .lines()
            .count()
            <= 150
    );
}

#[tokio::test]
async fn a_policy_is_rolled_out_reported_and_cleaned_up_also_with_a_member_down() {
    let (hub, east, west) = tokio::join!(shared_plane(), other_plane(), own_plane());
    let west = &west.unwrap();
    let (namespace, to_west) = (
        hub.namespace("example").await,
        FaultProxy::start(west).unwrap(),
    );
    hub.install_crds([fleet_policy::AgentPolicy::crd()]).await;
    hub.apply(member_secret(&namespace, "east", &east.kubeconfig()))
        .await;
    hub.apply(member_secret(&namespace, "west", &to_west.kubeconfig()))
        .await;
    east.kubelet()
        .register_node(
            NodeTemplate::new("probed")
                .label("probe", "wanted")
                .label("tier", "own"),
        )
        .await;
    west.kubelet()
        .register_node(NodeTemplate::new("probed").label("probe", "wanted"))
        .await;
    let start = async |patience| {
        fleet_policy::install(manager(hub.config(), &namespace).0, patience)
            .start()
            .await
    };
    let running = start(Duration::from_secs(3600)).await.unwrap();
    let reports = async || hub.get(POLICY).await["status"]["members"].clone();
    let report = |generation: u32, ready: u32| json!({"state": "Reconciled", "observedGeneration": generation, "result": {"nodes": 1, "ready": ready}});

    hub.apply(policy("agent:1")).await;
    eventually("both reports", async || {
        reports().await == json!({"east": report(1, 0), "west": report(1, 0)})
    })
    .await;
    assert_eq!([tier(east).await, tier(west).await], ["probed", "probed"]);
    assert_eq!(
        east.get(AGENT).await["metadata"]["ownerReferences"],
        Value::Null
    );
    east.kubelet()
        .set_daemon_set_rollout("kube-system", "probe", Rollout::complete(1))
        .await;
    eventually("east's rollout", async || {
        reports().await["east"] == report(1, 1)
    })
    .await;
    audit(&running).await;

    let outage = to_west.refuse_connections();
    hub.apply(policy("agent:2")).await;
    eventually("east to follow", async || {
        reports().await["east"] == report(2, 1)
    })
    .await;
    eventually("west to fail", async || {
        reports().await["west"]["state"] == "Failed"
    })
    .await;
    assert_eq!(
        [image(east).await, image(west).await],
        [Some(json!("agent:2")), Some(json!("agent:1"))]
    );

    hub.delete(POLICY).await;
    eventually("east's clean-up", async || {
        reports().await["east"]["state"] == "CleanedUp"
    })
    .await;
    assert_eq!((image(east).await, tier(east).await), (None, json!("own")));
    drop(outage);
    eventually("the policy to go", async || {
        hub.get_opt(POLICY).await.is_none()
    })
    .await;
    assert_eq!((image(west).await, tier(west).await), (None, Value::Null));

    // The same code on two shards.
    running.shutdown().await.unwrap();
    let shard = async || {
        let manager = manager(hub.config(), &namespace)
            .0
            .replicas(patient(Replicas::shard()));
        fleet_policy::install(manager, Duration::from_secs(3600))
            .start()
            .await
            .unwrap()
    };
    let shards = <[_; 2]>::from(tokio::join!(shard(), shard()));
    hub.apply(policy("agent:3")).await;
    let both = json!({"east": report(1, 0), "west": report(1, 0)});
    eventually("the shards' reports", async || reports().await == both).await;
    futures::future::try_join_all(shards.map(Running::shutdown))
        .await
        .unwrap();

    // A member that never comes back holds the policy only for so long, even across a restart.
    let _outage = to_west.refuse_connections();
    let _running = start(Duration::from_secs(5)).await.unwrap();
    eventually("west's cause", async || {
        reports().await["west"]["error"]
            .to_string()
            .contains("cannot connect")
    })
    .await;
    hub.delete(POLICY).await;
    eventually("the policy to go", async || {
        hub.get_opt(POLICY).await.is_none()
    })
    .await;
    assert_eq!(image(west).await, Some(json!("agent:3")));
}

#[tokio::test]
async fn a_secret_is_copied_to_the_members_that_it_chooses_and_withdrawn_from_the_others() {
    // The hub doubles as the member `west`, since the copies go to another namespace.
    let (hub, east) = tokio::join!(shared_plane(), other_plane());
    let (namespace, copies) = (
        hub.namespace("originals").await,
        hub.namespace("copies").await,
    );
    east.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": copies}}))
        .await;
    let edit = async |name: &str, patch: Value| {
        hub.patch(
            &format!("/api/v1/namespaces/{namespace}/secrets/{name}"),
            patch,
        )
        .await
    };
    let label =
        async |name, labels: Value| edit(name, json!({"metadata": {"labels": labels}})).await;
    let choose = async |to: &str| {
        edit(
            "pull",
            json!({"metadata": {"annotations": {"example.com/copy-to": to}}}),
        )
        .await
    };
    for (name, plane, env) in [("east", east, "prod"), ("west", hub, "test")] {
        hub.apply(member_secret(&namespace, name, &plane.kubeconfig()))
            .await;
        label(name, json!({"env": env})).await;
    }
    hub.apply(secret(
        &namespace,
        "pull",
        json!({"example.com/copy": "true"}),
        "token",
        "1",
    ))
    .await;
    let running = secret_copier::install(manager(hub.config(), &namespace).0, copies.clone());
    let running = running.start().await.unwrap();
    healthy_members(&running, &["east", "west"]).await;
    let tokens = async || {
        wait_until_at_rest(&running).await;
        let path = format!("/api/v1/namespaces/{copies}/secrets/pull");
        let found = [east.get_opt(&path).await, hub.get_opt(&path).await];
        found.map(|copy| {
            copy.map_or("-".into(), |copy| {
                copy["data"]["token"].as_str().unwrap().to_owned()
            })
        })
    };

    assert_eq!(tokens().await, ["-", "-"]);
    choose("env=prod").await;
    assert_eq!(tokens().await, ["MQ==", "-"]);
    choose("env in (").await;
    edit("pull", json!({"stringData": {"token": "2"}})).await;
    assert_eq!(tokens().await, ["Mg==", "-"]);
    let events = format!("/api/v1/namespaces/{namespace}/events?fieldSelector=reason=BadSelector");
    eventually("a warning", async || !hub.list(&events).await.is_empty()).await;

    choose("env=prod").await;
    label("west", json!({"env": "prod"})).await;
    label("east", json!({"env": "test"})).await;
    assert_eq!(tokens().await, ["-", "Mg=="]);
    audit(&running).await;
    label("pull", Value::Null).await;
    assert_eq!(tokens().await, ["-", "-"]);
}
