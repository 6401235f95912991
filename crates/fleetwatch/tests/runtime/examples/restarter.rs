//! The example `restarter`.

#[path = "../../../examples/restarter.rs"]
#[allow(dead_code, reason = "its main")]
pub mod example;

use fleetwatch_testenv::{audit, wait_until_at_rest};
use serde_json::json;

use crate::fixture::Fixture;

#[tokio::test]
async fn a_deployment_restarts_when_what_it_mounts_changes_and_only_then() {
    let f = Fixture::new().await;
    let named = |name| json!({"namespace": f.namespace, "name": name});
    let put_secret = async |value| {
        let data = json!({"password": value});
        f.plane
            .apply(
                json!({"apiVersion": "v1", "kind": "Secret", "metadata": named("keys"), "stringData": data}),
            )
            .await
    };
    let volumes = json!([
        {"name": "a", "configMap": {"name": "settings"}},
        {"name": "b", "secret": {"secretName": "keys"}},
        {"name": "c", "projected": {"sources": [{"configMap": {"name": "late", "optional": true}}]}},
    ]);
    let (labels, mut metadata) = (json!({"app": "web"}), named("web"));
    metadata["labels"] = json!({"example.com/restart": "true"});
    let pod = json!({"containers": [{"name": "main", "image": "a"}], "volumes": volumes});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    f.put("settings", "1").await;
    put_secret("1").await;
    let web =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec});
    let mut template = f.plane.apply(&web).await["spec"]["template"].take();
    let path = f.plane.path_of(&web).await;
    let mut restarted = async |manager: &fleetwatch::Handle| {
        wait_until_at_rest(manager).await;
        let now = f.plane.get(&path).await["spec"]["template"].take();
        std::mem::replace(&mut template, now) != template
    };

    let manager = f.start(example::restarter()).await;
    assert!(!restarted(&manager).await, "on first sight");
    f.put("settings", "2").await;
    assert!(restarted(&manager).await, "for the ConfigMap");
    put_secret("2").await;
    assert!(restarted(&manager).await, "for the Secret");
    f.put("late", "1").await;
    assert!(
        restarted(&manager).await,
        "for an optional source that arrives"
    );
    f.delete("late").await;
    assert!(!restarted(&manager).await, "for one that goes");

    manager.new_runs().await;
    f.put("unrelated", "1").await;
    f.put_labelled("settings", "2", json!({"only": "a-label"}))
        .await;
    assert_eq!(manager.new_runs().await.len(), 0);
    audit(&manager).await;

    manager.running.shutdown().await.unwrap();
    f.put("settings", "3").await;
    let manager = f.start(example::restarter()).await;
    assert!(
        restarted(&manager).await,
        "for a change made while no operator ran"
    );
}
