//! Whole stories: under crashes and missed events, and beside Kubernetes' own controllers.

use fleetwatch::{BoxError, Connection, providers::Roster};
use fleetwatch_nic_policy::NIC_LABEL;
use fleetwatch_testenv::{
    ControlPlane, FaultProxy, Match, Perturbation, Rollout, audit, eventually,
};
use serde_json::{Value, json};

use crate::world::*;

#[tokio::test]
async fn crashes_stale_views_and_missed_events_do_not_change_the_outcome() {
    let turn = Turn::take().await;
    Perturbation::new(turn.plane, |config| turn.manager(config))
        .run(async |trial| {
            let kubelet = trial.kubelet();
            kubelet.register_node(node("n1")).await;
            kubelet
                .register_node(nic_node("n2").label(KERNEL_LABEL, NEWER_KERNEL))
                .await;
            trial.settle().await;
            trial.apply(policy(with_driver())).await;
            trial.settle_unless_missed().await;
            label(trial, "n1", json!({NIC_LABEL: "true"})).await;
            trial.create(PODS, driver_pod("n1")).await;
            trial.settle().await;
            label(trial, "n2", json!({KERNEL_LABEL: KERNEL})).await;
            kubelet
                .set_container_ready(NAMESPACE, "driver-n1", "mofed-container", true)
                .await;
            kubelet
                .set_daemon_set_rollout(NAMESPACE, DAEMON_SET, Rollout::complete(2))
                .await;
            trial.settle().await;
            assert_eq!(wait_label(trial, "n1").await, "false");
            assert_eq!(trial.list(DAEMON_SETS).await.len(), 1);
            assert_eq!(trial.get(POLICY).await["status"]["state"], "ready");
        })
        .await;
}

#[tokio::test]
async fn a_member_of_a_fleet_gets_its_drivers_also_after_it_has_left_and_returned() {
    let turn = Turn::take().await;
    let plane = turn.plane;
    let (send, mut rosters) = tokio::sync::mpsc::unbounded_channel();
    let provider = move |roster: Roster| {
        send.send(roster).unwrap();
        std::future::pending::<Result<(), BoxError>>()
    };
    let manager = turn
        .manager(plane.config())
        .members(provider)
        .run_on_members()
        .start()
        .await
        .unwrap();
    let roster = rosters.recv().await.unwrap();
    plane.apply(policy(with_driver())).await;
    for (node, kernel, pools) in [("n1", KERNEL, 1), ("n2", NEWER_KERNEL, 2)] {
        plane
            .kubelet()
            .register_node(nic_node(node).label(KERNEL_LABEL, kernel))
            .await;
        roster.set([("east".into(), Ok(Connection::trusted(plane.config())))]);
        eventually("the pool's DaemonSet", async || {
            plane.list(DAEMON_SETS).await.len() == pools
        })
        .await;
        roster.set([]);
        eventually("the member to leave", async || {
            manager.fleet().members().is_empty()
        })
        .await;
    }
}

/// The pods that have this `app` label, but for those that are being deleted.
async fn pods_of(plane: &ControlPlane, app: &str) -> Vec<Value> {
    let mut pods = plane.list(&format!("{PODS}?labelSelector=app={app}")).await;
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    pods
}

async fn bound_pod(plane: &ControlPlane, app: &str, node: &str) -> Value {
    eventually(format!("a pod of {app} on {node}"), async || {
        pods_of(plane, app)
            .await
            .into_iter()
            .find(|pod| pod["spec"]["nodeName"] == node)
    })
    .await
}

/// Plays Node Feature Discovery on a node that has one PCI device. Without a rule, it labels no network device.
async fn discover(plane: &ControlPlane, node: &str, vendor: &str, class: &str) {
    let rules = "/apis/nfd.k8s-sigs.io/v1alpha1/nodefeaturerules";
    let rule = eventually("a rule", async || plane.list(rules).await.pop()).await["spec"]["rules"]
        [0]
    .take();
    let feature = &rule["matchFeatures"][0];
    let holds = |attribute: &str, value: &str| {
        let expression = &feature["matchExpressions"][attribute];
        expression["op"] == "In"
            && expression["value"]
                .as_array()
                .unwrap()
                .contains(&value.into())
    };
    if feature["feature"] == "pci.device" && holds("vendor", vendor) && holds("class", class) {
        label(plane, node, rule["labels"].clone()).await;
    }
}

// The envtest archive of other platforms has no controller manager and no scheduler.
#[cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    ignore = "needs KUBEBUILDER_ASSETS"
)]
#[tokio::test]
async fn the_manual_leads_to_a_pod_with_a_nic_whose_driver_outlasts_taints_and_other_architectures()
{
    let plane = ControlPlane::builder().controller_manager(["daemonset", "garbagecollector"]);
    let plane =
        plane.api_server_flag("--enable-admission-plugins=OwnerReferencesPermissionEnforcement");
    let plane = plane.start().await.unwrap();
    plane.start_scheduler("").await.unwrap();
    let (account, proxy) = (
        prepare(&plane).await,
        FaultProxy::builder()
            .allow_protobuf()
            .start(&plane)
            .unwrap(),
    );
    let manager = manager(&account, proxy.config()).start().await.unwrap();
    let kubelet = plane.kubelet();
    let await_label = async |waits: &str| {
        eventually(format!("the wait label {waits}"), async || {
            wait_label(&plane, "n1").await == waits
        })
        .await;
    };
    let await_ready = async || {
        eventually("readiness", async || {
            plane.get(POLICY).await["status"]["state"] == "ready"
        })
        .await
    };

    plane
        .apply_yaml(example_with("kind: NicClusterPolicy"))
        .await;
    await_driver_state(&plane, "notReady", "Node Feature Discovery").await;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let rules = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "nodefeaturerules.nfd.k8s-sigs.io"},
        "spec": {
            "group": "nfd.k8s-sigs.io", "scope": "Cluster",
            "names": {"kind": "NodeFeatureRule", "plural": "nodefeaturerules"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
        },
    });
    plane.install_crds([rules]).await;
    for (name, vendor, class) in [
        ("other-nic", "8086", "0200"),
        ("bridge", "15b3", "0604"),
        ("n1", "15b3", "0207"),
    ] {
        kubelet.register_node(node(name)).await;
        discover(&plane, name, vendor, class).await;
    }
    await_label("true").await;
    let app = DAEMON_SET.trim_end_matches("-ds");
    let [driver] = &plane.list(PODS).await[..] else {
        panic!("expected one driver pod, and no plugin yet")
    };
    kubelet
        .set_container_ready(NAMESPACE, name_of(driver), "mofed-container", true)
        .await;
    let plugin = bound_pod(&plane, "rdma-shared-dp", "n1").await;
    kubelet
        .set_container_ready(NAMESPACE, name_of(&plugin), "rdma-shared-dp", true)
        .await;
    await_ready().await;
    audit(&manager).await;

    // The plugin has the kubelet offer what its configuration names.
    let config =
        plane.get(&format!("{CONFIG_MAPS}/rdma-devices")).await["data"]["config.json"].take();
    let pool =
        serde_json::from_str::<Value>(config.as_str().unwrap()).unwrap()["configList"][0].take();
    let offer = json!({format!("rdma/{}", pool["resourceName"].as_str().unwrap()): pool["rdmaHcaMax"].to_string()});
    plane
        .patch(
            "/api/v1/nodes/n1/status",
            json!({"status": {"capacity": offer, "allocatable": offer}}),
        )
        .await;
    let user = plane
        .path_of(plane.apply_yaml(example_with("kind: Pod")).await.remove(0))
        .await;
    eventually("the pod's binding", async || {
        plane.get(&user).await["spec"]["nodeName"] == "n1"
    })
    .await;

    let taints = json!([{"key": "soft", "effect": "PreferNoSchedule"}, {"key": "maintenance", "effect": "NoSchedule"}]);
    plane
        .patch("/api/v1/nodes/n1", json!({"spec": {"taints": taints}}))
        .await;
    eventually("the DaemonSet controller to see the taint", async || {
        // A taint that moves no pod does not wake that controller, and a change to the DaemonSet does.
        let path = format!("{DAEMON_SETS}/{DAEMON_SET}");
        let set = plane.get(&path).await;
        plane
            .patch(
                &path,
                json!({"metadata": {"annotations": {"seen": set["metadata"]["resourceVersion"]}}}),
            )
            .await;
        set["status"]["numberMisscheduled"] == 1
    })
    .await;
    audit(&manager).await;
    await_ready().await;
    plane
        .patch("/api/v1/nodes/n1", json!({"spec": {"taints": null}}))
        .await;

    kubelet
        .register_node(nic_node("a-grace").label(ARCH_LABEL, "arm64"))
        .await;
    let other = bound_pod(&plane, &format!("{app}-arm64"), "a-grace").await;
    assert_eq!(
        other["spec"]["containers"][0]["image"],
        IMAGE.replace("amd64", "arm64")
    );
    let [kept] = &pods_of(&plane, app).await[..] else {
        panic!("expected the driver pod of n1 alone")
    };
    assert_eq!(kept["metadata"]["uid"], driver["metadata"]["uid"]);
    plane.delete("/api/v1/nodes/a-grace").await;

    plane
        .patch(
            POLICY,
            json!({"spec": {"ofedDriver": {"version": "25.01"}}}),
        )
        .await;
    await_driver_state(&plane, "notReady", "0 of 1 pods up to date and 1 available").await;

    plane
        .patch(
            POLICY,
            json!({"spec": {"ofedDriver": null, "rdmaSharedDevicePlugin": null}}),
        )
        .await;
    await_label("true").await;
    eventually("the pod's deletion", async || {
        pods_of(&plane, app).await.is_empty()
    })
    .await;
    kubelet
        .finish_pod_deletion(NAMESPACE, name_of(driver))
        .await;
    await_label("false").await;
    await_driver_state(&plane, "ignore", "").await;

    // Orphaning is honoured, also by a cache that has not seen the owner references go.
    plane.patch(POLICY, json!({"spec": with_driver()})).await;
    let driver = bound_pod(&plane, app, "n1").await;
    let stale = proxy.hold_watches(Match::watch("daemonsets"));
    let live_lists = proxy.count(Match::list("daemonsets"));
    plane
        .delete(&format!("{POLICY}?propagationPolicy=Orphan"))
        .await;
    eventually("a look at the server", async || {
        proxy.count(Match::list("daemonsets")) > live_lists
    })
    .await;
    drop(stale);
    audit(&manager).await;
    assert_eq!(plane.get_opt(POLICY).await, None);
    assert_eq!(
        plane
            .list(DAEMON_SETS)
            .await
            .iter()
            .map(name_of)
            .collect::<Vec<_>>(),
        [DAEMON_SET]
    );
    assert_eq!(
        bound_pod(&plane, app, "n1").await["metadata"]["uid"],
        driver["metadata"]["uid"]
    );

    // The first serves a take-over, and the admission plugin above asks for the second.
    let unused = [
        "patch nicclusterpolicies",
        "update nicclusterpolicies/finalizers",
    ];
    assert_eq!(account.unused_rights(&proxy.requests()), unused);
}
