//! The examples of `docs/testing.md`.

use fleetwatch::{PerObject, k8s_openapi::api::core::v1::ConfigMap, prelude::*};
use fleetwatch_testenv::{
    ControlPlane, Fault, FaultProxy, Match, Perturbation, audit, wait_until_at_rest,
};
use serde_json::{Value, json};

/// Keeps a copy of each ConfigMap that has the label `backup`.
fn backups(namespace: &str) -> Controller<PerObject<ConfigMap>> {
    let originals = Query::all().namespace(namespace).matching("backup");
    Controller::per_object_in(
        "backups",
        originals,
        |original: Object<ConfigMap>, cx| async move {
            let copy = json!({"metadata": {"name": format!("{}-copy", original.name())}, "data": original.data});
            cx.apply_json::<ConfigMap>(&copy).await.map(drop)
        },
    )
}

fn original(namespace: &str, value: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"namespace": namespace, "name": "a", "labels": {"backup": "yes"}},
        "data": {"value": value},
    })
}

#[tokio::test]
async fn the_copy_follows_the_original() -> Result<()> {
    let cp = ControlPlane::in_memory().await;
    let namespace = cp.namespace("backups").await;
    let manager = cp
        .connect(Manager::new("test"))
        .add(backups(&namespace))
        .start()
        .await?;

    cp.apply(original(&namespace, "1")).await;
    wait_until_at_rest(&manager).await;
    let copy = cp
        .get(&format!("/api/v1/namespaces/{namespace}/configmaps/a-copy"))
        .await;
    assert_eq!(copy["data"]["value"], "1");
    audit(&manager).await;
    Ok(())
}

#[tokio::test]
async fn backups_survive_crashes_and_bad_watches() {
    let cp = ControlPlane::in_memory().await;
    let namespace = cp.namespace("backups").await;
    Perturbation::new(&cp, |config| {
        Manager::new("test").config(config).add(backups(&namespace))
    })
    .run(async |trial| {
        trial.apply(original(&namespace, "1")).await;
        trial.settle_unless_missed().await;
        trial.apply(original(&namespace, "2")).await;
        trial.settle().await;
        trial
            .delete(&format!("/api/v1/namespaces/{namespace}/configmaps/a-copy"))
            .await;
    })
    .await;
}

#[tokio::test]
async fn a_refused_write_is_retried() -> Result<(), Box<dyn std::error::Error>> {
    let cp = ControlPlane::in_memory().await;
    let namespace = cp.namespace("backups").await;
    let proxy = FaultProxy::start(&cp)?;
    let _outage = proxy.inject(Match::apply("configmaps").times(2), Fault::status(500));
    let manager = proxy
        .connect(Manager::new("test"))
        .add(backups(&namespace))
        .start()
        .await?;

    cp.apply(original(&namespace, "1")).await;
    wait_until_at_rest(&manager).await;
    assert_eq!(proxy.count(Match::apply("configmaps")), 3);
    Ok(())
}

#[test]
fn the_guide_quotes_this_file() {
    let guide = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../docs/testing.md"
    ))
    .unwrap();
    let examples: Vec<_> = guide
        .split("```rust\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next())
        .collect();
    assert_eq!(examples.len(), 4);
    for example in examples {
        assert!(
            include_str!("guide.rs").contains(example),
            "not among the tests:\n{example}"
        );
    }
}
