//! The controller manager, the scheduler and the audit log, on a control plane of their own.

use fleetwatch_testenv::{ControlPlane, NodeTemplate, eventually};

use crate::fixtures::daemon_set;

// The envtest archive of other platforms has neither program.
#[cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    ignore = "needs KUBEBUILDER_ASSETS"
)]
#[tokio::test]
async fn a_daemon_set_gets_a_scheduled_pod_and_loses_it_to_the_garbage_collector() {
    let builder = ControlPlane::builder()
        .controller_manager(["daemonset", "garbagecollector"])
        .audit_log();
    let cp = builder.start().await.unwrap();
    let error = cp
        .start_scheduler("parallelism: -1")
        .await
        .unwrap_err()
        .to_string();
    assert!(error.contains("parallelism"), "{error}");
    cp.start_scheduler("").await.unwrap();

    cp.kubelet()
        .register_node(NodeTemplate::new("worker"))
        .await;
    let set = cp.apply(daemon_set("default", "agent")).await;
    let on_worker = "/api/v1/pods?fieldSelector=spec.nodeName=worker";
    let pod = eventually("a scheduled pod", async || cp.list(on_worker).await.pop()).await;

    cp.delete(&cp.path_of(&set).await).await;
    let name = pod["metadata"]["name"].as_str().unwrap();
    let path = format!("/api/v1/namespaces/default/pods/{name}");
    eventually("its deletion", async || {
        cp.get(&path).await["metadata"]["deletionTimestamp"].is_string()
    })
    .await;
    eventually("the binding in the audit log", async || {
        cp.audit_events()
            .iter()
            .any(|event| event["objectRef"]["subresource"] == "binding")
    })
    .await;
}
