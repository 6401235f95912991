//! What a workload uses goes where the workload goes.

use fleetwatch_testenv::Match;
use serde_json::{Value, json};

use crate::world::*;

fn core(kind: &str, name: &str, mut rest: Value) -> (String, Value) {
    (rest["apiVersion"], rest["kind"], rest["metadata"]) = (
        "v1".into(),
        kind.into(),
        json!({"namespace": "shop", "name": name}),
    );
    (
        format!("/api/v1/namespaces/shop/{}s/{name}", kind.to_lowercase()),
        rest,
    )
}

#[tokio::test]
async fn followers_come_and_go_with_their_leader_but_a_claim_stays() {
    let world = World::new(&["eu", "us"]).await;
    let size = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let [secret, account, service, claim, unused] = [
        core("Secret", "key", json!({"stringData": {"a": "b"}})),
        core("ServiceAccount", "web", json!({})),
        core("Service", "web", json!({"spec": {"ports": [{"port": 80}]}})),
        core("PersistentVolumeClaim", "data", size),
        core("Secret", "unused", json!({})),
    ];
    for (_, object) in [&secret, &account, &service, &claim, &unused] {
        world.apply(object).await;
        world
            .apply(type_config("", object["kind"].as_str().unwrap(), json!({})))
            .await;
    }
    let mut source = web(1);
    source["metadata"]["annotations"] =
        json!({"kubeadmiral.io/followers": r#"[{"kind": "Service", "name": "web"}]"#});
    let pod = &mut source["spec"]["template"]["spec"];
    pod["serviceAccountName"] = "web".into();
    pod["volumes"] = json!([{"name": "a", "secret": {"secretName": "key"}}, {"name": "b", "persistentVolumeClaim": {"claimName": "data"}}]);
    let running = world.run([duplicate(&["eu"]), source]).await;
    world.store(&running, settings("1")).await;
    let places = async || {
        let mut all = Vec::new();
        for path in [SETTINGS, &secret.0, &account.0, &service.0, &claim.0] {
            all.push(world.copies(path).await);
        }
        all
    };
    assert_eq!(places().await, ["eu"; 5]);
    assert_eq!(
        (
            world.copies(&unused.0).await,
            world.get(&unused.0).await["metadata"]["finalizers"].take()
        ),
        (String::new(), Value::Null)
    );
    let sent = world.members["eu"]
        .1
        .requests_matching(Match::apply("services"))[0]
        .json();
    assert!(
        sent["spec"]["ports"].is_array() && sent["spec"]["clusterIP"].is_null(),
        "{sent}"
    );
    let record = world
        .get(&format!(
            "{API}/namespaces/shop/federatedobjects/key-secrets"
        ))
        .await;
    assert_eq!(
        condition_in(&record)["message"],
        "In eu, following Deployment web"
    );

    world.store(&running, duplicate(&["us"])).await;
    assert_eq!(places().await, ["us", "us", "us", "us", "eu us"]);
    world.remove(&running, WEB).await;
    assert_eq!(places().await, ["", "", "", "", "eu us"]);
    assert_eq!(
        world.get(SETTINGS).await["metadata"]["finalizers"],
        Value::Null
    );
    world.remove(&running, &claim.0).await;
    assert_eq!(
        (
            places().await.concat(),
            world.list(&format!("{API}/federatedobjects")).await
        ),
        (String::new(), vec![])
    );
}

#[tokio::test]
async fn a_follower_goes_to_the_members_of_all_its_leaders_unless_either_side_declines() {
    let world = World::new(&["eu", "us"]).await;
    let (mut other, mut elsewhere) = (web(1), duplicate(&["us"]));
    (
        other["metadata"]["name"],
        other["metadata"]["labels"][POLICY],
        elsewhere["metadata"]["name"],
    ) = ("api".into(), "q".into(), "q".into());
    let running = world
        .run([
            duplicate(&["eu"]),
            elsewhere.clone(),
            settings("1"),
            web(1),
            other,
        ])
        .await;
    assert_eq!(world.copies(SETTINGS).await, "eu us");
    elsewhere["spec"]["disableFollowerScheduling"] = true.into();
    world.store(&running, elsewhere).await;
    assert_eq!(world.copies(SETTINGS).await, "eu");
    world
        .change(
            &running,
            SETTINGS,
            annotations(json!({"kubeadmiral.io/disable-following": "true"})),
        )
        .await;
    assert_eq!(world.copies(SETTINGS).await, "");
}

#[tokio::test]
async fn a_follower_stays_while_old_pods_or_an_orphaned_leader_need_it() {
    let (world, mut other) = (World::new(&["eu"]).await, web(1));
    let running = world.run([duplicate(&[]), settings("1"), web(1)]).await;
    other["spec"]["template"]["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"] =
        "other".into();
    world.store(&running, other).await;
    assert_eq!(world.copies(SETTINGS).await, "eu");
    world.member("eu").kubelet().roll_out("shop").await;
    fleetwatch_testenv::wait_until_at_rest(&running).await;
    assert_eq!(world.copies(SETTINGS).await, "");

    let mut left = web(1);
    (left["metadata"]["name"], left["metadata"]["annotations"]) =
        ("left".into(), json!({"kubeadmiral.io/orphan": "all"}));
    for object in [web(1), left] {
        world.store(&running, object).await;
    }
    for path in [&WEB.replace("/web", "/left"), WEB] {
        world.remove(&running, path).await;
    }
    assert_eq!(world.copies(SETTINGS).await, "eu");
}

#[tokio::test]
async fn a_claim_that_is_deleted_in_the_host_stays_for_as_long_as_a_workload_uses_it() {
    let world = World::new(&["eu"]).await;
    let running = world.run(web_with_claim(duplicate(&[]))).await;
    world
        .patch(
            CLAIM,
            annotations(json!({"kubeadmiral.io/orphan": "adopted"})),
        )
        .await;

    world.remove(&running, CLAIM).await;
    let copy = world.member("eu").get(CLAIM).await;
    assert_eq!(copy["metadata"]["deletionTimestamp"], Value::Null);
    let record = format!("{API}/namespaces/shop/federatedobjects/data-persistentvolumeclaims");
    assert_eq!(
        condition_in(&world.get(&record).await)["message"],
        "Being deleted; it stays while it is used by Deployment web"
    );

    let running = world.restart(running, Default::default()).await;
    world.remove(&running, WEB).await;
    assert_eq!(
        (world.copies(CLAIM).await, world.get_opt(CLAIM).await),
        (String::new(), None)
    );
}

#[tokio::test]
async fn a_copy_that_the_member_has_claimed_keeps_its_followers() {
    let world = World::new(&["eu", "us"]).await;
    let running = world.run([duplicate(&[]), settings("1"), web(1)]).await;
    world.set_ready(&running, "us", false).await;
    let claimed = json!({"metadata": {"labels": {"kubeadmiral.io/managed": "false"}}});
    world.member("us").patch(WEB, claimed).await;
    world.remove(&running, WEB).await;
    world.set_ready(&running, "us", true).await;
    assert_eq!(
        [world.copies(WEB).await, world.copies(SETTINGS).await],
        ["us=1", "us"]
    );
    assert_eq!(world.get_opt(WEB).await, None);
}

#[tokio::test]
async fn a_claim_that_only_stayed_behind_is_not_made_again() {
    let world = World::new(&["eu", "us"]).await;
    let running = world.run(web_with_claim(duplicate(&[]))).await;
    world.store(&running, duplicate(&["us"])).await;
    world.member("eu").delete(CLAIM).await;
    fleetwatch_testenv::wait_until_at_rest(&running).await;
    assert_eq!(world.copies(CLAIM).await, "us");
    let _running = world.restart(running, Default::default()).await;
}

#[tokio::test]
async fn a_former_follower_waits_for_the_rollout_even_if_no_status_is_added_up() {
    let (world, mut other) = (World::new(&["eu"]).await, web(1));
    let config = type_config(
        "apps",
        "Deployment",
        json!({"statusAggregation": {"enabled": false}}),
    );
    let running = world
        .run([config, duplicate(&[]), settings("1"), web(1)])
        .await;
    world.member("eu").kubelet().roll_out("shop").await;
    other["spec"]["template"]["spec"]["containers"][0]["envFrom"] = Value::Null;
    world.store(&running, other).await;
    assert_eq!(world.copies(SETTINGS).await, "eu");
    world.member("eu").kubelet().roll_out("shop").await;
    fleetwatch_testenv::wait_until_at_rest(&running).await;
    assert_eq!(world.copies(SETTINGS).await, "");
}

#[tokio::test]
async fn followers_that_are_deleted_just_before_an_orphaned_workload_stay_with_it() {
    for is_down in [false, true] {
        let world = World::new(&["eu"]).await;
        world.apply(settings("1")).await;
        let mut running = Some(world.run(web_with_claim(duplicate(&[]))).await);
        world
            .patch(WEB, annotations(json!({"kubeadmiral.io/orphan": "all"})))
            .await;
        if let Some(running) = running.take_if(|_| is_down) {
            running.shutdown().await.unwrap();
        }
        // As the deletion of their namespace may.
        for path in [SETTINGS, CLAIM, WEB] {
            world.delete(path).await;
            pass(if is_down { 100 } else { 2 }).await;
        }
        let _running = match running {
            Some(running) => running,
            None => world.run([]).await,
        };
        pass(60).await;
        for path in [SETTINGS, CLAIM, WEB] {
            assert_eq!(
                (&world.copies(path).await[..], world.get_opt(path).await),
                (if path == WEB { "eu=1" } else { "eu" }, None),
                "{path}"
            );
        }
    }
}

#[tokio::test]
async fn a_follower_that_is_deleted_alone_goes_although_its_workload_is_to_be_orphaned() {
    let (world, mut source) = (World::new(&["eu"]).await, web(1));
    source["metadata"]["annotations"] = json!({"kubeadmiral.io/orphan": "all"});
    let running = world.run([duplicate(&[]), settings("1"), source]).await;
    world.remove(&running, SETTINGS).await;
    pass(40).await;
    assert_eq!(
        (world.copies(SETTINGS).await, world.get_opt(SETTINGS).await),
        (String::new(), None)
    );
}
