//! Replicas of the extender under their printed manifests. Published addresses are only compared: every call
//! goes to loopback, to the published port.

use fleetwatch_testenv::{ControlPlane, eventually};

use crate::{
    crds,
    deployed::Deployed,
    process::Process,
    run::probe,
    topology::{PASSED, filter},
};

const SLICE: &str =
    "/apis/discovery.k8s.io/v1/namespaces/fleetwatch-system/endpointslices/fleetwatch-topology";

#[tokio::test]
async fn the_service_leads_to_the_leader_alone_through_a_rollout_and_a_crash() {
    let enforcing = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";
    let plane = ControlPlane::builder()
        .api_server_flag(enforcing)
        .start()
        .await
        .unwrap();
    plane.apply_yaml(&crds::printed(&["topology"]).await).await;
    let arguments = "topology --replicas 2 --extender-insecure --lease-duration 8s --renew-deadline 7s --retry-period 500ms";
    let (deployed, folder) = (
        Deployed::apply(&plane, arguments).await,
        tempfile::tempdir().unwrap(),
    );
    let kubeconfig = deployed.kubeconfig(&plane, folder.path()).await;
    let variable = &deployed.pod()["containers"][0]["env"][0];
    assert_eq!(
        variable["valueFrom"]["fieldRef"]["fieldPath"],
        "status.podIP"
    );

    let start = async |ip: &str| {
        let mut command = deployed.command();
        let process = Process::spawn(
            command
                .env("KUBECONFIG", &kubeconfig)
                .env(variable["name"].as_str().unwrap(), ip),
        );
        let address = process.rest_of_line("listen=").await;
        eventually("readiness", async || {
            probe(&address, "/readyz").await.starts_with("HTTP/1.1 200")
        })
        .await;
        process
    };
    let leads_to = async |ip: &str, process: &Process| {
        eventually(format!("an answer from {ip}"), async || {
            let slice = plane.get_opt(SLICE).await.unwrap_or_default();
            let published = slice["endpoints"]
                .as_array()
                .is_some_and(|all| all.len() == 1 && all[0]["addresses"][0] == ip);
            let answers = published
                && filter(&format!("127.0.0.1:{}", slice["ports"][0]["port"]))
                    .await
                    .contains(PASSED);
            answers
                .then_some(slice["metadata"]["generation"].clone())
                .ok_or_else(|| format!("{slice}\n{}", process.output()))
        })
        .await
    };

    let mut first = start("192.0.2.1").await;
    let generation = leads_to("192.0.2.1", &first).await;
    let mut second = start("192.0.2.2").await;
    assert_eq!(
        leads_to("192.0.2.1", &first).await,
        generation,
        "a ready standby publishes nothing"
    );

    assert_eq!(first.end_with("TERM").await.code(), Some(0));
    leads_to("192.0.2.2", &second).await;

    let third = start("192.0.2.3").await;
    second.end_with("KILL").await;
    leads_to("192.0.2.3", &third).await;
    assert!(
        [first, second, third]
            .iter()
            .all(|process| !process.output().contains("forbidden"))
    );
}
