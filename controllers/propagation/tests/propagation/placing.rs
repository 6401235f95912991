//! Where copies go, what they consist of, and when they move.

use fleetwatch_propagation::Options;
use fleetwatch_testenv::{Grant, Match, audit, wait_until_at_rest};
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn a_workload_is_divided_recorded_and_left_alone_after_a_restart() {
    let world = World::new(&["eu", "idle", "us"]).await;
    let running = world
        .run([divide(&[("eu", 2), ("us", 1)]), settings("hidden"), web(6)])
        .await;
    assert_eq!(world.copies(WEB).await, "eu=4 us=2");
    assert_eq!(
        world.verdict().await,
        "In eu (4), us (2), by PropagationPolicy p"
    );
    let copy = world.member("eu").get(WEB).await;
    let labels = &copy["metadata"]["labels"];
    assert_eq!(
        [
            &labels["team"],
            &labels["kubeadmiral.io/managed"],
            &labels[POLICY]
        ],
        [&json!("a"), &json!("true"), &json!(null)]
    );

    let record = world.get(RECORD).await;
    assert_eq!(
        record["spec"]["template"],
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}})
    );
    assert_eq!(
        record["spec"]["placements"],
        json!([{"controller": "kubeadmiral.io/global-scheduler", "placement": [{"cluster": "eu"}, {"cluster": "us"}]}])
    );
    assert_eq!(
        record["status"]["clusters"][1],
        json!({"cluster": "us", "status": "OK", "lastObservedGeneration": 1})
    );
    assert_eq!(
        record["metadata"]["finalizers"],
        json!(["kubeadmiral.io/sync-controller"])
    );
    assert!(record["metadata"]["annotations"]["propagation.fleetwatch.dev/state"].is_string());
    assert_eq!(
        world.get(WEB).await["metadata"]["finalizers"],
        json!(["kubeadmiral.io/federate-controller"])
    );
    assert!(
        !json!(world.list(&format!("{API}/federatedobjects")).await)
            .to_string()
            .contains("hidden")
    );
    let counts = json!({"refCount": 1, "typedRefCount": [{"group": "apps", "resource": "deployments", "count": 1}]});
    assert_eq!(
        world
            .get(&format!("{API}/namespaces/shop/propagationpolicies/p"))
            .await["status"],
        counts
    );
    assert_eq!(
        world.members["idle"]
            .1
            .count(Match::any().resource("deployments")),
        0
    );
    assert_eq!(
        world.proxy.count(
            Match::write("federatedobjects")
                .name("web-deployments.apps")
                .subresource("status")
        ),
        1
    );
    audit(&running).await;
    let running = world.restart(running, Options::default()).await;

    let mut changed = web(6);
    changed["spec"]["template"]["spec"]["containers"][0]["image"] = "shop/web:2".into();
    world.store(&running, changed).await;
    assert_eq!(
        world.member("us").get(WEB).await["spec"]["template"]["spec"]["containers"][0]["image"],
        "shop/web:2"
    );
    world
        .member("eu")
        .patch(
            WEB,
            json!({"spec": {"replicas": 1}, "metadata": {"labels": {"own": "yes"}}}),
        )
        .await;
    world.member("us").delete(WEB).await;
    wait_until_at_rest(&running).await;
    assert_eq!(world.copies(WEB).await, "eu=4 us=2");
    assert_eq!(
        world.member("eu").get(WEB).await["metadata"]["labels"]["own"],
        "yes"
    );
}

#[tokio::test]
async fn replicas_move_only_for_a_reason_and_zero_keeps_the_copies() {
    let world = World::new(&["eu", "us"]).await;
    let running = world.run([divide(&[("eu", 1), ("us", 1)]), web(6)]).await;
    world.store(&running, divide(&[("eu", 1), ("us", 3)])).await;
    assert_eq!(world.copies(WEB).await, "eu=3 us=3");
    world.store(&running, web(12)).await;
    assert_eq!(world.copies(WEB).await, "eu=3 us=9");
    let mut limited = divide(&[("eu", 1), ("us", 3)]);
    limited["spec"]["placement"][0]["preferences"]["maxReplicas"] = 5.into();
    limited["spec"]["placement"][1]["preferences"]["maxReplicas"] = 5.into();
    world.store(&running, limited).await;
    assert_eq!(world.copies(WEB).await, "eu=5 us=5");
    assert!(
        world
            .verdict()
            .await
            .starts_with("ReplicasNotPlaced: 2 replicas")
    );
    let uid = world.member("eu").get(WEB).await["metadata"]["uid"].take();
    world.store(&running, web(0)).await;
    assert_eq!(world.copies(WEB).await, "eu=0 us=0");
    assert_eq!(world.member("eu").get(WEB).await["metadata"]["uid"], uid);
}

#[tokio::test]
async fn free_capacity_weighs_and_chooses_members_and_is_no_reason_to_move() {
    let world = World::new(&["eu", "us"]).await;
    let set_free = async |name, cpu| {
        let resources = json!({"allocatable": {"cpu": "100"}, "available": {"cpu": cpu}});
        world
            .patch(
                &format!("{}/status", cluster(name)),
                json!({"status": {"resources": resources}}),
            )
            .await;
    };
    set_free("eu", "10").await;
    set_free("us", "39500m").await;
    let eager = json!({"schedulingMode": "Divide", "reschedulePolicy": {"replicaRescheduling": {"avoidDisruption": false}}});
    let mut single = settings("1");
    single["metadata"]["labels"] = json!({"kubeadmiral.io/cluster-propagation-policy-name": "one"});
    single["metadata"]["annotations"] = json!({"kubeadmiral.io/disable-following": "true"});
    let one = object(
        "ClusterPropagationPolicy",
        "one",
        json!({"schedulingMode": "Duplicate", "maxClusters": 1}),
    );
    let running = world.run([policy(eager), web(10), one, single]).await;
    assert_eq!(
        [world.copies(WEB).await, world.copies(SETTINGS).await],
        ["eu=2 us=8", "us"]
    );
    set_free("eu", "90").await;
    let running = world.restart(running, Options::default()).await;
    world.store(&running, web(11)).await;
    assert_eq!(world.copies(WEB).await, "eu=8 us=3");
}

#[tokio::test]
async fn members_are_chosen_by_labels_and_the_annotations_beat_the_policy() {
    let world = World::new(&["eu", "late", "us"]).await;
    let label = |tier| json!({"metadata": {"labels": {"tier": tier}}});
    for name in ["eu", "late"] {
        world.patch(&cluster(name), label("1")).await;
    }
    set_ready(&world, "late", false).await;
    let selecting = json!({"schedulingMode": "Duplicate", "clusterSelector": {"tier": "1"}});
    let running = world.run([policy(selecting.clone()), web(2)]).await;
    assert_eq!(world.copies(WEB).await, "eu=2");
    world.set_ready(&running, "late", true).await;
    world.change(&running, &cluster("us"), label("1")).await;
    assert_eq!(world.copies(WEB).await, "eu=2 late=2");
    let mut watchful = policy(selecting);
    watchful["spec"]["reschedulePolicy"] =
        json!({"rescheduleWhen": {"clusterLabelsChanged": true}});
    world.store(&running, watchful).await;
    world.change(&running, &cluster("late"), label("2")).await;
    assert_eq!(world.copies(WEB).await, "eu=2 us=2");

    let by_hand = json!({"kubeadmiral.io/scheduling-mode": "Divide", "kubeadmiral.io/placements": r#"[{"cluster": "us"}]"#});
    world.change(&running, WEB, annotations(by_hand)).await;
    assert_eq!(world.copies(WEB).await, "us=2");
    world.change(&running, WEB, json!({"metadata": {"annotations": {"kubeadmiral.io/sticky-cluster": "true"}}, "spec": {"replicas": 5}})).await;
    assert_eq!(world.copies(WEB).await, "us=2");
    assert!(
        world
            .verdict()
            .await
            .contains("2 replicas are placed and not 5")
    );
}

#[tokio::test]
async fn no_member_acts_on_new_replicas_before_they_are_divided() {
    let world = World::new(&["eu", "us"]).await;
    let running = world.run([duplicate(&[]), web(2)]).await;
    world.change(&running, WEB, json!({"metadata": {"annotations": {"kubeadmiral.io/scheduling-mode": "Divide"}}, "spec": {"replicas": 100}})).await;
    let applied: Vec<_> = world.members["eu"]
        .1
        .requests_matching(Match::apply("deployments"))
        .iter()
        .map(|it| it.json()["spec"]["replicas"].take())
        .collect();
    assert!(
        applied.contains(&json!(50)) && !applied.contains(&json!(100)),
        "{applied:?}"
    );
}

#[tokio::test]
async fn overrides_differ_by_member_and_the_cluster_policy_goes_first() {
    let world = World::new(&["eu", "us"]).await;
    let registry = |value| json!({"image": [{"operations": [{"imageComponent": "Registry", "value": value}]}]});
    let for_eu = json!({"targetClusters": {"clusterSelector": {"region": "eu"}}, "overriders": registry("eu.example.com")});
    let scaled = json!({"targetClusters": {"clusters": ["us"]}, "overriders": {"jsonpatch": [{"path": "/spec/replicas", "value": 7}]}});
    let mut source = web(2);
    source["metadata"]["labels"][OVERRIDES] = "o".into();
    source["metadata"]["labels"]["kubeadmiral.io/cluster-override-policy-name"] = "all".into();
    let everywhere = object(
        "ClusterOverridePolicy",
        "all",
        json!({"overrideRules": [{"overriders": registry("example.com")}]}),
    );
    let running = world
        .run([
            divide(&[]),
            everywhere,
            object(
                "OverridePolicy",
                "o",
                json!({"overrideRules": [for_eu, scaled]}),
            ),
            source,
        ])
        .await;
    let image = async |name| {
        world.member(name).get(WEB).await["spec"]["template"]["spec"]["containers"][0]["image"]
            .take()
    };
    assert_eq!(image("eu").await, "example.com/shop/web:1");
    world
        .change(
            &running,
            &cluster("eu"),
            json!({"metadata": {"labels": {"region": "eu"}}}),
        )
        .await;
    assert_eq!(
        [image("eu").await, image("us").await],
        ["eu.example.com/shop/web:1", "example.com/shop/web:1"]
    );
    assert_eq!(world.copies(WEB).await, "eu=1 us=7");
}

#[tokio::test]
async fn a_dry_run_writes_no_copy_and_retained_replicas_are_the_members() {
    let (world, mut source) = (World::new(&["eu"]).await, web(2));
    source["metadata"]["annotations"] =
        json!({"kubeadmiral.io/dry-run": "true", "kubeadmiral.io/retain-replicas": "true"});
    let running = world.run([duplicate(&[]), settings("1"), source]).await;
    assert_eq!(world.verdict().await, "DryRun: Would go to eu");
    assert_eq!(world.members["eu"].1.count(Match::any().writes()), 0);
    world
        .change(
            &running,
            WEB,
            annotations(json!({"kubeadmiral.io/dry-run": null})),
        )
        .await;
    assert_eq!(world.copies(WEB).await, "eu=2");
    world
        .member("eu")
        .patch(WEB, json!({"spec": {"replicas": 9}}))
        .await;
    world
        .change(&running, WEB, json!({"spec": {"paused": true}}))
        .await;
    assert_eq!(
        (
            world.copies(WEB).await,
            world.member("eu").get(WEB).await["spec"]["paused"].take()
        ),
        ("eu=9".into(), json!(true))
    );
}

#[tokio::test]
async fn a_kind_is_added_and_removed_while_it_runs() {
    const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/shop:Reader";
    let world = World::new(&["eu"]).await;
    let group = "rbac.authorization.k8s.io";
    world
        .account
        .grant([Grant::new(
            group,
            &["clusterroles"],
            &["get", "list", "watch", "patch"],
        )])
        .await;
    let labels = json!({"kubeadmiral.io/cluster-propagation-policy-name": "all"});
    let role = json!({"apiVersion": format!("{group}/v1"), "kind": "ClusterRole", "metadata": {"name": "shop:Reader", "labels": labels}});
    let running = world
        .run([
            object(
                "ClusterPropagationPolicy",
                "all",
                json!({"schedulingMode": "Duplicate"}),
            ),
            role,
        ])
        .await;
    assert_eq!(world.copies(ROLE).await, "");
    world
        .store(&running, type_config(group, "ClusterRole", json!({})))
        .await;
    assert_eq!(world.copies(ROLE).await, "eu");

    let records = async || world.list(&format!("{API}/clusterfederatedobjects")).await;
    world
        .remove(
            &running,
            &format!("{API}/federatedtypeconfigs/clusterroles.{group}"),
        )
        .await;
    assert_eq!(
        condition_in(&records().await[0])["reason"],
        "KindNotFederated"
    );
    assert!(
        running
            .controllers()
            .await
            .iter()
            .all(|it| !it.name.contains("clusterroles"))
    );
    world.remove(&running, ROLE).await;
    assert_eq!(
        (
            world.get_opt(ROLE).await,
            records().await.len(),
            world.copies(ROLE).await
        ),
        (None, 0, "eu".into())
    );
}
