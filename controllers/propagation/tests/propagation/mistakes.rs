//! A mistake is named, and changes nothing that runs.

use fleetwatch_testenv::{ControlPlane, Match};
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

#[tokio::test]
async fn webhooks_refuse_what_is_wrong_in_itself_and_let_an_old_mistake_be_relabelled() {
    let host = ControlPlane::start().await.unwrap();
    furnish(&host).await;
    let choosing_none = json!({"schedulingMode": "Divide", "maxClusters": 0});
    let old = host
        .path_of(
            host.apply(object("PropagationPolicy", "old", choosing_none.clone()))
                .await,
        )
        .await;
    let manager = manager(
        host.connect(fleetwatch::Manager::new("test")),
        Default::default(),
    );
    let _running = host.start_with_webhooks(manager).await.unwrap();
    let renaming = json!({"overrideRules": [{"overriders": {"jsonpatch": [{"path": "/metadata/name", "value": "b"}]}}]});
    for (wrong, problem) in [
        (policy(choosing_none.clone()), "spec.maxClusters is 0"),
        (
            object("ClusterPropagationPolicy", "p", choosing_none),
            "spec.maxClusters is 0",
        ),
        (
            object("OverridePolicy", "o", renaming.clone()),
            "jsonpatch[0].path may not change which object it is",
        ),
        (
            object("ClusterOverridePolicy", "o", renaming),
            "jsonpatch[0].path may not change which object it is",
        ),
        (
            object("OverridePolicy", &"o".repeat(64), json!({})),
            "at most 63 characters",
        ),
        (
            type_config(
                "",
                "Pod",
                json!({"pathDefinition": {"replicasSpec": "/spec/replicas"}}),
            ),
            "is no dotted path",
        ),
    ] {
        let error = host.try_apply(wrong).await.unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
    host.apply(divide(&[("eu", 1)])).await;
    host.patch(&old, json!({"metadata": {"labels": {"a": "b"}}}))
        .await;
}

#[tokio::test]
async fn a_slip_in_a_members_name_or_in_the_type_config_moves_nothing() {
    let world = World::new(&["eu", "idle", "us"]).await;
    let mut config = deployments();
    config["spec"]["sourceType"]["pluralName"] = "deployment".into();
    let running = world
        .run([config, divide(&[("eu", 1), ("us", 1)]), web(6)])
        .await;
    let mut config = deployments();
    config["spec"]["pathDefinition"]["replicasSpec"] = "spec.replica".into();
    for (objects, reason) in [
        (
            [deployments(), divide(&[("eu", 1), ("su", 1)])],
            "BadPolicy",
        ),
        ([config, divide(&[("eu", 1), ("us", 1)])], "BadTypeConfig"),
        ([deployments(), web(6)], ""),
    ] {
        for object in objects {
            world.store(&running, object).await;
        }
        assert_eq!(
            condition_in(&world.get(WEB).await)["reason"]
                .as_str()
                .unwrap_or_default(),
            reason
        );
        assert_eq!(world.copies(WEB).await, "eu=3 us=3");
    }
    let writes = || world.proxy.count(Match::write("federatedobjects"));
    let before = writes();
    world
        .change(
            &running,
            &cluster("idle"),
            json!({"spec": {"taints": [{"key": "a", "effect": "NoExecute"}]}}),
        )
        .await;
    assert_eq!(writes(), before);
    world.remove(&running, WEB).await;
    assert_eq!(world.copies(WEB).await, "");
}

#[tokio::test]
async fn a_misspelt_key_deletes_no_copy() {
    let world = World::new(&["eu", "us"]).await;
    let running = world.run([divide(&[]), web(4)]).await;
    let labels = json!({POLICY: null, "kubeadmiral.io/propagation-policy": "p"});
    world
        .change(&running, WEB, json!({"metadata": {"labels": labels}}))
        .await;
    let verdict = world.verdict().await;
    assert!(
        verdict.starts_with("BadPolicy: it has kubeadmiral.io/propagation-policy and"),
        "{verdict}"
    );
    assert_eq!(world.copies(WEB).await, "eu=2 us=2");

    world
        .change(
            &running,
            WEB,
            annotations(json!({"kubeadmiral.io/orphans": "all"})),
        )
        .await;
    world.remove(&running, WEB).await;
    assert_eq!(world.copies(WEB).await, "eu=2 us=2");
}

#[tokio::test]
async fn what_a_type_config_asks_in_vain_is_said_once_and_noted_on_it() {
    let (world, mut config) = (World::new(&["eu"]).await, deployments());
    config["spec"]["controllers"] = json!([[
        "kubeadmiral.io/global-scheduler",
        "kubeadmiral.io/overridepolicy-controller",
        "example.com/step"
    ]]);
    let running = world.run([config]).await;
    let running = world.restart(running, Default::default()).await;

    let path = format!("{API}/federatedtypeconfigs/deployments.apps");
    let noted = async || {
        world.get(&path).await["metadata"]["annotations"]["propagation.fleetwatch.dev/ignored"]
            .take()
    };
    assert_eq!(
        noted().await,
        "example.com/step in spec.controllers has no effect"
    );
    world.store(&running, deployments()).await;
    assert!(noted().await.is_null());
}

#[tokio::test]
async fn a_source_that_is_no_longer_propagated_loses_its_condition() {
    for loses_its_label in [true, false] {
        let world = World::new(&["eu"]).await;
        let running = world.run([web(1)]).await;
        assert_eq!(condition_in(&world.get(WEB).await)["reason"], "BadPolicy");
        if loses_its_label {
            world
                .change(
                    &running,
                    WEB,
                    json!({"metadata": {"labels": {POLICY: null}}}),
                )
                .await;
        } else {
            world
                .remove(
                    &running,
                    &format!("{API}/federatedtypeconfigs/deployments.apps"),
                )
                .await;
        }
        assert!(
            condition_in(&world.get(WEB).await).is_null(),
            "{loses_its_label}"
        );
    }
}

#[tokio::test]
async fn a_condition_that_is_anothers_or_may_not_be_removed_stays_and_the_finalizer_goes() {
    for is_anothers in [true, false] {
        let world = World::new(&["eu"]).await;
        let running = world.run([web(1)]).await;
        running.shutdown().await.unwrap();
        let refusal = fleetwatch_testenv::Match::any()
            .subresource("status")
            .writes();
        let _refusal = (!is_anothers).then(|| {
            world
                .proxy
                .inject(refusal, fleetwatch_testenv::Fault::status(403))
        });
        if is_anothers {
            let conditions = json!([{"type": "Propagated", "status": "True", "reason": "Theirs"}]);
            world
                .patch(
                    &format!("{WEB}/status"),
                    json!({"status": {"conditions": conditions}}),
                )
                .await;
        }
        world
            .patch(WEB, json!({"metadata": {"labels": {POLICY: null}}}))
            .await;
        let _running = world.run([]).await;
        let source = world.get(WEB).await;
        assert!(source["metadata"]["finalizers"].is_null(), "{is_anothers}");
        assert_eq!(
            condition_in(&source)["reason"],
            if is_anothers { "Theirs" } else { "BadPolicy" }
        );
    }
}
