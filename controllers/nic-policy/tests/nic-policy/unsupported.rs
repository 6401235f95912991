//! What a policy asks for and does not get is named in its status.

use serde_json::{Value, json};

use crate::world::*;

#[tokio::test]
async fn a_policy_written_for_network_operator_is_stored_as_it_is_and_is_not_ready() {
    let world = World::with_ready_driver().await;
    let mut spec = with_driver();
    spec["secondaryNetwork"] = json!({"multus": {"image": "multus-cni"}});
    spec["ofedDriver"]["upgradePolicy"] = json!({"autoUpgrade": true, "drain": {"enable": true}});
    spec["ofedDriver"]["startupProbe"] = json!({"periodSecond": 20});
    spec["ofedDriver"]["containerResources"] = json!([{"name": "toolkit", "limits": {"cpu": "1"}}]);
    assert_eq!(world.apply(policy(spec.clone())).await["spec"], spec);
    world.roll_out(DAEMON_SET, 1).await;

    assert_eq!(world.states().await, ["notReady", "ready"]);
    let message = "not supported, and without effect: spec.ofedDriver.containerResources for \"toolkit\", \
        spec.ofedDriver.startupProbe.periodSecond, spec.ofedDriver.upgradePolicy, spec.secondaryNetwork";
    for type_ in ["Supported", "Ready"] {
        let condition = world.condition(type_).await;
        let found = ["status", "reason", "message"].map(|field| condition[field].clone());
        assert_eq!(found, ["False", "UnsupportedFields", message]);
    }
    assert_eq!(world.get(POLICY).await["status"]["reason"], message);

    // network-operator's defaults ask for nothing.
    let mut spec = with_driver();
    spec["ofedDriver"]["upgradePolicy"] = json!({"autoUpgrade": false, "maxParallelUpgrades": 1});
    spec["deploymentTolerations"] = json!([]);
    world.apply(policy(spec)).await;
    assert_eq!(world.states().await, ["ready", "ready"]);
    assert_eq!(world.condition("Supported").await, Value::Null);
    assert_eq!(world.get(POLICY).await["status"]["reason"], Value::Null);
}

#[tokio::test]
async fn a_policy_with_nothing_but_unsupported_components_is_not_ready() {
    let world = World::start().await;
    world
        .apply(policy(json!({"nvIpam": {"image": "ipam"}})))
        .await;
    assert_eq!(world.states().await, ["notReady", "ignore"]);
}
