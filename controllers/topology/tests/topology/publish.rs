//! `--publish-service`. The published address is only ever stored, and nothing connects to it.

use fleetwatch_testenv::{FaultProxy, audit, eventually, wait_until_at_rest};
use fleetwatch_topology::{Extender, rights};
use serde_json::json;

use crate::world::*;

const FLAGS: &str = "--publish-service extender --pod-ip 192.0.2.1";

#[tokio::test]
async fn the_slice_waits_for_a_fitting_service_follows_it_and_is_repaired() {
    let world = World::new().await;
    let (namespace, proxy) = (
        world.namespace("publish").await,
        FaultProxy::start(&world).unwrap(),
    );
    let account = world
        .identity(&namespace, "publisher", rights(&namespace, &options(FLAGS)))
        .await;
    let (manager, extender) = build(account.sign_in(proxy.config()), FLAGS);
    let running = manager.namespace(&namespace).start().await.unwrap();
    let service = format!("/api/v1/namespaces/{namespace}/services/extender");
    let slice = format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices/extender");
    let fails_with = async |cause: &str| {
        eventually(cause, async || {
            let failing = running
                .controllers()
                .await
                .into_iter()
                .flat_map(|controller| controller.failing);
            format!("{:?}", failing.collect::<Vec<_>>()).contains(cause)
        })
        .await;
        assert_eq!(world.get_opt(&slice).await, None);
    };
    fails_with("it does not exist").await;
    let spec = json!({"selector": {"app": "extender"}, "ports": [{"port": 443}]});
    let metadata = json!({"namespace": namespace, "name": "extender"});
    world
        .apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}))
        .await;
    fails_with("it has a selector").await;

    let assert_published = async |port: &str| {
        wait_until_at_rest(&running).await;
        let slice = world.get(&slice).await;
        assert_eq!(
            slice["metadata"]["labels"]["kubernetes.io/service-name"],
            "extender"
        );
        assert_eq!(
            slice["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"],
            "topology.fleetwatch.dev"
        );
        assert_eq!(slice["metadata"]["ownerReferences"][0]["kind"], "Service");
        assert_eq!(
            slice["endpoints"],
            json!([{"addresses": ["192.0.2.1"], "conditions": {"ready": true}}])
        );
        assert_eq!(
            slice["ports"],
            json!([{"name": port, "port": extender.0.port(), "protocol": "TCP"}])
        );
    };
    world
        .patch(&service, json!({"spec": {"selector": null}}))
        .await;
    assert_published("").await;
    world
        .patch(
            &service,
            json!({"spec": {"ports": [{"name": "https", "port": 443}]}}),
        )
        .await;
    assert_published("https").await;
    world
        .patch(&slice, json!({"endpoints": [{"addresses": ["192.0.2.2"]}]}))
        .await;
    assert_published("https").await;
    world.delete(&slice).await;
    assert_published("https").await;
    audit(&running).await;

    let mut unused = account.unused_rights(&proxy.requests());
    unused.retain(|right| !right.contains("pods"));
    // A server that enforces permissions on owner references asks for these two.
    assert_eq!(
        unused,
        ["delete endpointslices", "update services/finalizers"]
    );
}

#[test]
fn an_address_that_no_service_can_lead_to_is_refused() {
    for (flags, cause) in [
        ("", "needs --pod-ip"),
        ("--pod-ip 127.0.0.1", "give the pod's own address"),
        ("--pod-ip 2001:db8::1", "--extender-listen [::]:"),
    ] {
        let refused = Extender::listen(options(&format!("--publish-service extender {flags}")));
        let error = refused.err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
