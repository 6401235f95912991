//! The demo's chapter on the NIC policy controller. It plays the parts of the kubelet and of people.

use fleetwatch::{BoxError, Handle};
use fleetwatch_nic_policy::{
    DEFAULT_NAMESPACE as NAMESPACE, NIC_LABEL, POLICY_NAME, WAIT_LABEL, crds, install,
};
use fleetwatch_testenv::{ControlPlane, NodeTemplate, Rollout};
use serde_json::{Value, json};

use super::{narrator, stage::Stage};

const NODE: &str = "worker-1";
const NODE_PATH: &str = "/api/v1/nodes/worker-1";
const POLICIES: &str = "/apis/mellanox.com/v1alpha1/nicclusterpolicies";
const HEARTBEATS: usize = 25;

pub async fn chapter(stage: &Stage) -> Result<(), BoxError> {
    narrator::chapter(
        "NIC policy",
        "This controller runs a driver on each node that has a NIC, and holds workloads back until it is ready.\n\
         It declares no watch: whatever it read or wrote is what wakes it.",
    );
    stage.plane.install_crds(crds()).await;
    stage
        .plane
        .create(
            "/api/v1/namespaces",
            json!({"metadata": {"name": NAMESPACE}}),
        )
        .await;
    let manager = stage.start(install(stage.manager(NAMESPACE))?).await?;

    roll_out(stage).await?;
    stay_at_rest(stage, &manager).await?;
    repair(stage).await?;

    stage.suggest(format!(
        "kubectl get ncp,daemonsets --namespace {NAMESPACE}"
    ));
    stage.suggest(format!(
        "kubectl delete daemonsets --all --namespace {NAMESPACE}"
    ));
    stage.suggest(format!(
        "kubectl label node {NODE} --overwrite {WAIT_LABEL}=true"
    ));
    Ok(())
}

async fn roll_out(stage: &Stage) -> Result<(), BoxError> {
    let (plane, kubelet) = (&stage.plane, stage.plane.kubelet());

    let ask_for_driver = async || {
        let feature = |name: &str| format!("feature.node.kubernetes.io/{name}");
        let node = NodeTemplate::new(NODE)
            .label(&feature("system-os_release.ID"), "ubuntu")
            .label(&feature("system-os_release.VERSION_ID"), "22.04")
            .label(&feature("kernel-version.full"), "5.15.0-78-generic");
        kubelet.register_node(node).await;
        let driver = json!({"repository": "nvcr.io/nvidia/mellanox", "image": "doca-driver", "version": "24.10-0.7.0.0-0"});
        let policy = json!({
            "apiVersion": "mellanox.com/v1alpha1", "kind": "NicClusterPolicy",
            "metadata": {"name": POLICY_NAME}, "spec": {"ofedDriver": driver},
        });
        plane.apply(policy).await;
    };
    let nothing_to_run = async || {
        let (state, sets) = (
            policy_state(plane).await,
            plane.list(&daemon_sets()).await.len(),
        );
        (
            state == "notReady" && sets == 0,
            format!("the policy is {state}, with {sets} DaemonSets"),
        )
    };
    let title = "A policy asks for the driver, but nobody knows yet that worker-1 has a NIC";
    stage.step(title, ask_for_driver, nothing_to_run).await?;

    let label_late = async || {
        drop(
            plane
                .patch(
                    NODE_PATH,
                    json!({"metadata": {"labels": {NIC_LABEL: "true"}}}),
                )
                .await,
        )
    };
    let has_driver = async || {
        let set = daemon_set(plane).await;
        (
            set.is_object(),
            format!("the driver's image is {}", image(&set)),
        )
    };
    stage
        .step("The node gets its NIC label, late", label_late, has_driver)
        .await?;

    let set = daemon_set(plane).await;
    let start_pod = async || {
        let mut pod = set["spec"]["template"].clone();
        pod["metadata"]["name"] = "driver".into();
        pod["spec"]["nodeName"] = NODE.into();
        plane
            .create(&format!("/api/v1/namespaces/{NAMESPACE}/pods"), pod)
            .await;
    };
    let stands_at = async |wanted: [&str; 2]| {
        let waits = text(&plane.get(NODE_PATH).await["metadata"]["labels"][WAIT_LABEL]).to_owned();
        let state = policy_state(plane).await;
        (
            [&waits, &state] == wanted,
            format!("{NODE} has {WAIT_LABEL}={waits}, and the policy is {state}"),
        )
    };
    stage
        .step("The driver's pod starts", start_pod, async || {
            stands_at(["true", "notReady"]).await
        })
        .await?;

    let become_ready = async || {
        kubelet
            .set_container_ready(NAMESPACE, "driver", "mofed-container", true)
            .await;
        kubelet
            .set_daemon_set_rollout(
                NAMESPACE,
                text(&set["metadata"]["name"]),
                Rollout::complete(1),
            )
            .await;
    };
    stage
        .step("The driver becomes ready", become_ready, async || {
            stands_at(["false", "ready"]).await
        })
        .await
}

async fn stay_at_rest(stage: &Stage, manager: &Handle) -> Result<(), BoxError> {
    let runs = async || {
        manager
            .controllers()
            .await
            .iter()
            .map(|controller| controller.runs)
            .sum::<u64>()
    };
    let before = runs().await;
    let make_noise = async || {
        for _ in 0..HEARTBEATS {
            stage.plane.kubelet().heartbeat(NODE).await;
        }
        stage
            .plane
            .patch(NODE_PATH, json!({"metadata": {"labels": {"team": "a"}}}))
            .await;
    };
    let undisturbed = async || {
        let more = runs().await - before;
        (
            more == 0,
            format!("the controller has run {more} more times"),
        )
    };
    let title = format!(
        "The node sends {HEARTBEATS} heartbeats, and gets a label that the controller does not read"
    );
    stage.step(&title, make_noise, undisturbed).await
}

async fn repair(stage: &Stage) -> Result<(), BoxError> {
    let plane = &stage.plane;
    let original = daemon_set(plane).await;
    let path = format!("{}/{}", daemon_sets(), text(&original["metadata"]["name"]));

    let edit = async || {
        let mut spec = original["spec"].clone();
        spec["template"]["spec"]["containers"][0]["image"] = "busybox".into();
        plane.patch(&path, json!({"spec": spec})).await;
    };
    let restored = async || {
        let set = daemon_set(plane).await;
        (
            image(&set) == image(&original),
            format!("the driver's image is {}", image(&set)),
        )
    };
    stage
        .step(
            "Someone changes the DaemonSet's image to busybox by hand",
            edit,
            restored,
        )
        .await?;

    let replaced = async || {
        let set = daemon_set(plane).await;
        let [old, new] = [&original, &set].map(|set| text(&set["metadata"]["uid"]));
        (
            set.is_object() && new != old,
            format!("the DaemonSet's uid is {new:.8}, and was {old:.8}"),
        )
    };
    stage
        .step(
            "Someone deletes the DaemonSet",
            async || plane.delete(&path).await,
            replaced,
        )
        .await
}

fn daemon_sets() -> String {
    format!("/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets")
}

/// The driver's DaemonSet, or null.
async fn daemon_set(plane: &ControlPlane) -> Value {
    plane.list(&daemon_sets()).await.pop().unwrap_or_default()
}

async fn policy_state(plane: &ControlPlane) -> String {
    text(&plane.get(&format!("{POLICIES}/{POLICY_NAME}")).await["status"]["state"]).to_owned()
}

fn image(daemon_set: &Value) -> &str {
    text(&daemon_set["spec"]["template"]["spec"]["containers"][0]["image"])
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("(none)")
}
