//! What is deleted, and above all what is not.

use fleetwatch_testenv::{Grant, Match};
use serde_json::{Value, json};

use crate::world::*;

async fn records(world: &World) -> usize {
    world.list(&format!("{API}/federatedobjects")).await.len()
}

#[tokio::test]
async fn deletion_waits_for_a_member_that_is_away_also_across_a_restart() {
    let world = World::new(&["eu", "us"]).await;
    let running = world.run([duplicate(&[]), settings("1"), web(1)]).await;
    world.set_ready(&running, "us", false).await;
    world.remove(&running, WEB).await;
    assert_eq!(
        [world.copies(WEB).await, world.copies(SETTINGS).await],
        ["us=1", "us"]
    );
    assert_eq!(
        world.verdict().await,
        "Deleting: Being deleted; us: ClusterNotReady"
    );
    let running = world.restart(running, Default::default()).await;
    world.set_ready(&running, "us", true).await;
    assert_eq!(
        [world.copies(WEB).await, world.copies(SETTINGS).await],
        ["", ""]
    );
    assert_eq!((world.get_opt(WEB).await, records(&world).await), (None, 0));
    assert_eq!(world.copies("/api/v1/namespaces/shop").await, "eu us");
}

#[tokio::test]
async fn removing_the_label_removes_the_copies_and_deleting_the_record_does_not() {
    let world = World::new(&["eu"]).await;
    let running = world.run([duplicate(&[]), web(1)]).await;
    world.remove(&running, RECORD).await;
    world.store(&running, web(2)).await;
    assert_eq!(world.copies(WEB).await, "eu=2");
    world
        .change(
            &running,
            WEB,
            json!({"metadata": {"labels": {POLICY: null}}}),
        )
        .await;
    assert_eq!(
        (world.copies(WEB).await, records(&world).await),
        (String::new(), 0)
    );
    assert_eq!(world.get(WEB).await["metadata"]["finalizers"], Value::Null);
}

#[tokio::test]
async fn a_members_own_object_is_left_alone_even_with_the_managed_label() {
    let world = World::new(&["eu", "us"]).await;
    let mut own = web(9);
    own["metadata"]["labels"] = json!({"kubeadmiral.io/managed": "true"});
    world.member("eu").apply(namespace("shop")).await;
    world.member("eu").apply(own).await;
    let running = world.run([duplicate(&[]), web(1)]).await;
    assert_eq!(world.verdict().await, "CheckClusters: eu: AlreadyExists");
    assert_eq!(
        event(&world, "shop", "CheckClusters").await,
        "eu: AlreadyExists"
    );
    world
        .member("us")
        .patch(
            WEB,
            json!({"metadata": {"labels": {"kubeadmiral.io/managed": "false"}}}),
        )
        .await;
    world.store(&running, web(2)).await;
    assert!(world.verdict().await.ends_with("us: ManagedLabelFalse"));
    world.remove(&running, WEB).await;
    assert_eq!(
        (world.get_opt(WEB).await, world.copies(WEB).await),
        (None, "eu=9 us=1".into())
    );
    assert_eq!(world.members["eu"].1.count(Match::any().writes()), 0);
}

#[tokio::test]
async fn adoption_is_by_member_and_what_was_adopted_can_be_left_behind() {
    let world = World::new(&["eu", "new", "us"]).await;
    for name in ["eu", "us"] {
        world.member(name).apply(namespace("shop")).await;
        world.member(name).apply(web(9)).await;
    }
    let mut source = web(1);
    source["metadata"]["annotations"] = json!({
        "kubeadmiral.io/conflict-resolution": "adopt",
        "kubeadmiral.io/clusters-to-adopt": r#"{"regexp": "^e"}"#,
        "kubeadmiral.io/orphan": "adopted",
    });
    let running = world.run([duplicate(&[]), settings("1"), source]).await;
    assert_eq!(world.copies(WEB).await, "eu=1 new=1 us=9");
    world.remove(&running, WEB).await;
    assert_eq!(world.copies(WEB).await, "eu=1 us=9");
    assert_eq!(
        world.copies(SETTINGS).await,
        "eu",
        "only its pods still need it"
    );
    assert_eq!(
        world.member("eu").get(WEB).await["metadata"]["labels"]["kubeadmiral.io/managed"],
        Value::Null
    );
    world.store(&running, web(3)).await;
    world.remove(&running, WEB).await;
    assert_eq!(world.copies(WEB).await, "eu=1 us=9");
}

#[tokio::test]
async fn copies_stay_after_an_orphaning_delete_and_after_a_finalizer_is_forced_off() {
    for is_forced in [false, true] {
        let world = World::new(&["eu"]).await;
        world
            .run([duplicate(&[]), settings("1"), web(1)])
            .await
            .shutdown()
            .await
            .unwrap();
        let policy = if is_forced { "Background" } else { "Orphan" };
        world
            .request("DELETE", WEB, Some(json!({"propagationPolicy": policy})))
            .await
            .unwrap();
        if is_forced {
            world
                .patch(WEB, json!({"metadata": {"finalizers": null}}))
                .await;
        }
        // The leader's record must wait for a follower whose kind loads late.
        let _slow = world.proxy.inject(
            Match::any().resource("configmaps"),
            fleetwatch_testenv::Fault::delay(std::time::Duration::from_secs(2)),
        );
        let _running = world.run([]).await;
        assert_eq!(world.copies(SETTINGS).await, "eu");
        assert_eq!(
            (
                world.get_opt(WEB).await,
                records(&world).await,
                world.copies(WEB).await
            ),
            (None, 0, "eu=1".into())
        );
    }
}

#[tokio::test]
async fn a_removed_member_keeps_its_copies_unless_it_asks_for_a_cascade() {
    let world = World::new(&["asia", "eu", "us"]).await;
    let running = world.run([divide(&[]), settings("1"), web(6)]).await;
    assert_eq!(
        world.get(&cluster("eu")).await["metadata"]["finalizers"],
        json!(["kubeadmiral.io/cascading-delete"])
    );
    world.remove(&running, &cluster("asia")).await;
    assert_eq!(world.copies(WEB).await, "asia=2 eu=3 us=3");
    world
        .patch(
            &cluster("eu"),
            annotations(json!({"kubeadmiral.io/cascading-delete": ""})),
        )
        .await;
    world.remove(&running, &cluster("eu")).await;
    assert_eq!(
        [world.copies(WEB).await, world.copies(SETTINGS).await],
        ["asia=2 us=6", "asia us"]
    );
    assert_eq!(
        world.list(&format!("{API}/federatedclusters")).await.len(),
        1
    );
}

#[tokio::test]
async fn a_namespace_is_never_deleted_in_a_member_and_deleting_it_in_the_host_ends() {
    const SHOP: &str = "/api/v1/namespaces/shop";
    let world = World::new(&["eu"]).await;
    world
        .account
        .grant([Grant::new(
            "",
            &["namespaces"],
            &["get", "list", "watch", "patch"],
        )])
        .await;
    let all = object(
        "ClusterPropagationPolicy",
        "all",
        json!({"schedulingMode": "Duplicate"}),
    );
    let running = world
        .run([
            type_config("", "Namespace", json!({})),
            all,
            duplicate(&[]),
            settings("1"),
            web(1),
        ])
        .await;
    let labels = json!({"kubeadmiral.io/cluster-propagation-policy-name": "all", "team": "a"});
    world
        .change(&running, SHOP, json!({"metadata": {"labels": labels}}))
        .await;
    assert_eq!(
        world.member("eu").get(SHOP).await["metadata"]["labels"]["team"],
        "a"
    );
    world.remove(&running, SHOP).await;
    assert_eq!(
        [
            world.copies(SHOP).await,
            world.copies(WEB).await,
            world.copies(SETTINGS).await
        ],
        ["eu", "", ""]
    );
    assert_eq!(world.get_opt(SHOP).await, None);
}

#[tokio::test]
async fn what_kubeadmiral_placed_is_taken_over_where_it_runs() {
    let world = World::new(&["eu", "us"]).await;
    let uid = world.apply(web(6)).await["metadata"]["uid"].take();
    let mut overrides = Vec::new();
    for (name, replicas) in [("eu", 5), ("us", 1)] {
        let mut copy = web(replicas);
        copy["metadata"]["labels"] = json!({"kubeadmiral.io/managed": "true"});
        copy["metadata"]["annotations"] = json!({"kubeadmiral.io/propagated-label-keys": "team"});
        world.member(name).apply(namespace("shop")).await;
        world.member(name).apply(copy).await;
        overrides.push(json!({"cluster": name, "patches": [{"op": "replace", "path": "/spec/replicas", "value": replicas}]}));
    }
    let scheduler = "kubeadmiral.io/global-scheduler";
    let placements =
        json!([{"controller": scheduler, "placement": [{"cluster": "eu"}, {"cluster": "us"}]}]);
    let spec = json!({"template": web(6), "placements": placements, "overrides": [{"controller": scheduler, "clusters": overrides}]});
    let mut record = object("FederatedObject", "web-deployments.apps", spec);
    record["metadata"]["namespace"] = "shop".into();
    record["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": uid}]);
    set_ready(&world, "us", false).await;
    let running = world.run([record, divide(&[("eu", 1), ("us", 1)])]).await;
    assert_eq!(world.copies(WEB).await, "eu=5 us=1");
    assert_eq!(
        world.get(RECORD).await["spec"]["template"]["spec"],
        Value::Null
    );
    world.remove(&running, WEB).await;
    world.set_ready(&running, "us", true).await;
    assert_eq!(world.copies(WEB).await, "");
}

#[tokio::test]
async fn deleting_the_crds_ends_and_keeps_every_copy_for_a_later_installation() {
    const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    for is_reversed in [false, true] {
        let world = World::new(&["eu"]).await;
        let running = world.run([duplicate(&[]), settings("1"), web(1)]).await;
        let mut crds = world.list(CRDS).await;
        if is_reversed {
            crds.reverse();
        }
        for crd in crds {
            world
                .delete(&format!(
                    "{CRDS}/{}",
                    crd["metadata"]["name"].as_str().unwrap()
                ))
                .await;
            pass(5).await;
        }
        pass(120).await;
        assert_eq!(world.list(CRDS).await.len(), 0);
        for path in [WEB, SETTINGS] {
            assert_eq!(world.get(path).await["metadata"]["finalizers"], Value::Null);
        }
        assert_eq!(
            [world.copies(WEB).await, world.copies(SETTINGS).await],
            ["eu=1", "eu"]
        );
        running.shutdown().await.unwrap();

        furnish(&world).await;
        join(&world, "eu", world.members["eu"].1.kubeconfig()).await;
        let running = world.run([duplicate(&[]), web(2)]).await;
        assert_eq!(world.copies(WEB).await, "eu=2");
        world.remove(&running, WEB).await;
        assert_eq!(
            [world.copies(WEB).await, world.copies(SETTINGS).await],
            ["", ""]
        );
    }
}
