//! A mistake is named, and changes nothing that runs.

use fleetwatch_testenv::Match;
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn a_bad_policy_or_annotation_is_named_on_the_source_and_changes_no_copy() {
    let world = World::new(&["eu", "us"]).await;
    let mut upside_down = divide(&[("eu", 1)]);
    upside_down["metadata"]["name"] = "bad".into();
    upside_down["spec"]["placement"][0]["preferences"] =
        json!({"minReplicas": 3, "maxReplicas": 2});
    let running = world
        .run([divide(&[]), upside_down, settings("1"), web(4)])
        .await;
    let writes = || {
        world
            .members
            .values()
            .map(|(_, proxy)| proxy.count(Match::any().writes()))
            .sum::<usize>()
    };
    let before = writes();
    for (field, key, value, reason, message) in [
        (
            "labels",
            POLICY,
            "typo",
            "BadPolicy",
            "PropagationPolicy typo does not exist",
        ),
        (
            "labels",
            POLICY,
            "bad",
            "BadPolicy",
            "PropagationPolicy bad: spec.placement[0].preferences.minReplicas is above maxReplicas",
        ),
        (
            "labels",
            OVERRIDES,
            "typo",
            "BadOverridePolicy",
            "OverridePolicy typo does not exist",
        ),
        (
            "annotations",
            "kubeadmiral.io/placements",
            "[eu]",
            "BadAnnotation",
            "the annotation kubeadmiral.io/placements: expected value",
        ),
        (
            "annotations",
            "kubeadmiral.io/orphan",
            "true",
            "BadAnnotation",
            "the annotation kubeadmiral.io/orphan must be all or adopted",
        ),
    ] {
        let mut source = web(40);
        source["metadata"][field][key] = value.into();
        world.store(&running, source).await;
        let condition = condition_in(&world.get(WEB).await);
        assert_eq!(
            [&condition["status"], &condition["reason"]],
            ["False", reason]
        );
        assert!(
            condition["message"].as_str().unwrap().starts_with(message),
            "{condition}"
        );
        event(&world, "shop", reason).await;
    }
    assert_eq!(writes(), before);
    let running = world.restart(running, Default::default()).await;
    world.store(&running, web(6)).await;
    assert_eq!(
        (world.copies(WEB).await, condition_in(&world.get(WEB).await)),
        ("eu=3 us=3".into(), json!(null))
    );
}

#[tokio::test]
async fn an_override_that_cannot_be_applied_changes_no_copy_and_moves_no_replica() {
    let (world, mut source) = (World::new(&["eu", "us"]).await, web(4));
    source["metadata"]["labels"][OVERRIDES] = "o".into();
    let failing_in = |name| {
        let rule = json!({"targetClusters": {"clusters": [name]}, "overriders": {"labels": [{"operator": "addIfAbsent", "value": {"team": "b"}}]}});
        object("OverridePolicy", "o", json!({"overrideRules": [rule]}))
    };
    let running = world
        .run([divide(&[("eu", 1)]), failing_in("us"), source])
        .await;
    world.store(&running, divide(&[("us", 1)])).await;
    let problem =
        "OverridePolicy o: spec.overrideRules[0]: labels[0]: addIfAbsent: \"team\" is already set";
    assert_eq!(
        [world.copies(WEB).await, world.verdict().await],
        [
            "eu=4".into(),
            format!("BadOverridePolicy: For us, {problem}")
        ]
    );
    world.store(&running, divide(&[("eu", 1)])).await;
    world.store(&running, failing_in("eu")).await;
    assert_eq!(
        condition_in(&world.get(WEB).await)["message"],
        format!("eu: ApplyOverridesFailed ({problem})")
    );
    assert_eq!(
        world.member("eu").get(WEB).await["metadata"]["labels"]["team"],
        "a"
    );
}

#[tokio::test]
async fn what_has_no_effect_is_named() {
    let (world, mut profiled, mut source) = (World::new(&["eu"]).await, duplicate(&[]), web(1));
    profiled["spec"]["schedulingProfile"] = "fast".into();
    source["metadata"]["annotations"] = json!({"kubeadmiral.io/orphans": "all"});
    let config = type_config(
        "",
        "Secret",
        json!({"statusCollection": {"enabled": true, "fields": ["data.key"]}}),
    );
    let _running = world.run([profiled, source, config]).await;
    let note = "kubeadmiral.io/orphans has no effect; spec.schedulingProfile of PropagationPolicy p has no effect";
    assert_eq!(
        [
            event(&world, "shop", "Ignored").await,
            world.copies(WEB).await
        ],
        [note, "eu=1"]
    );
    assert!(
        event(&world, "default", "Ignored")
            .await
            .ends_with("would copy the content of Secrets")
    );
}

#[tokio::test]
async fn a_crd_of_records_without_messages_serves_too() {
    let world = World::new(&["eu"]).await;
    let status = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties";
    let mut crd = json!(
        fleetwatch_propagation::crds()
            .into_iter()
            .find(|crd| crd.spec.names.kind == "FederatedObject")
    );
    for list in ["conditions", "clusters"] {
        crd.pointer_mut(&format!("{status}/{list}/items/properties"))
            .unwrap()
            .as_object_mut()
            .unwrap()
            .remove("message")
            .unwrap();
    }
    let running = world.run([crd, duplicate(&[]), web(1)]).await;
    let condition = condition_in(&world.get(RECORD).await);
    assert_eq!(
        [&condition["status"], &condition["message"]],
        [&json!("True"), &json!(null)]
    );
    let running = world.restart(running, Default::default()).await;
    world.remove(&running, WEB).await;
    assert_eq!(
        (world.get_opt(WEB).await, world.copies(WEB).await),
        (None, String::new())
    );
}
