//! The configurations: who keeps them, what they exempt, and that none is left behind.

use fleetwatch::{
    k8s_openapi::api::{
        coordination::v1::Lease,
        core::v1::{Node, Pod, Secret},
    },
    prelude::*,
    webhook::{Review, Verdict, Webhook},
};
use fleetwatch_testenv::{audit, eventually, wait_until_at_rest};
use serde_json::json;

use super::{
    configuration_path, is_refused, refusing, reserve_port, secret_path, setting, try_labelled,
};

#[tokio::test]
async fn a_configuration_that_is_edited_or_deleted_is_put_right() {
    let (cp, namespace, manager) = setting().await;
    let running = cp
        .start_with_webhooks(manager.webhook(refusing(&namespace)))
        .await
        .unwrap();
    let path = configuration_path(&namespace);
    let right = cp.get(&path).await["webhooks"].clone();
    audit(&running).await;

    let mut stale = right.clone();
    stale[0]["clientConfig"]["caBundle"] = "c3RhbGU=".into();
    cp.patch(&path, json!({"webhooks": stale})).await;
    wait_until_at_rest(&running).await;
    assert_eq!(cp.get(&path).await["webhooks"], right);
    cp.delete(&path).await;
    wait_until_at_rest(&running).await;
    assert_eq!(cp.get(&path).await["webhooks"], right);
}

#[tokio::test]
async fn a_webhook_that_is_down_blocks_nothing_that_its_replicas_need() {
    fn on<K: fleetwatch::StaticKind>(name: &str, namespace: &str) -> Webhook {
        let allow = async |_: Labels<K>, _: Review<_>, _| Ok::<_, Error>(Verdict::allow());
        Webhook::validating(name, allow).matching(format!("test={namespace}"))
    }
    let (cp, own, manager) = setting().await;
    let manager = manager
        .webhook(on::<Pod>("a", &own))
        .webhook(on::<Secret>("b", &own));
    drop(
        cp.start_with_webhooks(
            manager
                .webhook(on::<Lease>("c", &own))
                .webhook(on::<Node>("d", &own)),
        )
        .await
        .unwrap(),
    );

    let metadata = json!({"name": "probe", "labels": {"test": own}});
    let pod = json!({"metadata": metadata, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    let plain = json!({"metadata": metadata});
    for (api, plural, object) in [
        ("api", "pods", &pod),
        ("api", "secrets", &plain),
        ("apis/coordination.k8s.io", "leases", &plain),
    ] {
        let create = async |namespace: &str| {
            cp.request(
                "POST",
                &format!("/{api}/v1/namespaces/{namespace}/{plural}?dryRun=All"),
                Some(object.clone()),
            )
            .await
        };
        eventually("the webhook to be down", async || {
            create("default")
                .await
                .is_err_and(|it| it.to_string().contains("failed calling"))
        })
        .await;
        for namespace in [&own, "kube-system", "kube-node-lease"] {
            create(namespace).await.unwrap();
        }
    }
    cp.request("POST", "/api/v1/nodes?dryRun=All", Some(plain))
        .await
        .unwrap();
}

#[tokio::test]
async fn behind_its_service_it_fills_the_printed_objects_and_puts_none_back() {
    for has_all_rights in [false, true] {
        let (cp, namespace, manager) = setting().await;
        let (_port, address) = reserve_port();
        let mut manager = manager
            .webhook(refusing(&namespace))
            .serve_webhooks(|it| it.listen(address).service_port(address.port()));
        let mut printed = manager
            .webhooks()
            .manifests(&namespace, &json!({"app": "test"}))
            .unwrap();
        // No pod runs here, so the Service leads to loopback.
        let service = printed
            .iter_mut()
            .find(|it| it["kind"] == "Service")
            .unwrap();
        service["spec"] = json!({"type": "ExternalName", "externalName": "localhost"});
        for object in &printed {
            cp.apply(object).await;
        }
        if !has_all_rights {
            let identity = cp
                .identity(
                    &namespace,
                    "operator",
                    manager.webhooks().grants(&namespace).unwrap(),
                )
                .await;
            manager = manager.config(identity.config());
        }
        let running = manager.start().await.unwrap();
        eventually("the webhook", async || {
            is_refused(cp, &namespace, "default").await
        })
        .await;
        try_labelled(cp, &namespace, &namespace).await.unwrap();

        let filled = cp.get(&configuration_path(&namespace)).await;
        for object in &printed {
            cp.apply(object).await;
        }
        assert_eq!(
            cp.get(&configuration_path(&namespace)).await["webhooks"],
            filled["webhooks"]
        );
        cp.delete(&secret_path(&namespace)).await;
        eventually("the Secret to be back", async || {
            cp.get_opt(&secret_path(&namespace)).await
        })
        .await;

        for object in &printed {
            cp.delete(&cp.path_of(object).await).await;
        }
        wait_until_at_rest(&running).await;
        eventually("requests to pass", async || {
            try_labelled(cp, &namespace, "default").await
        })
        .await;
        for object in &printed {
            assert_eq!(cp.get_opt(&cp.path_of(object).await).await, None);
        }
    }
}
