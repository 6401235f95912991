//! People take finalizers off what seems stuck. Nothing may then stay stuck, or be deleted by surprise.

use fleetwatch::Running;
use fleetwatch_testenv::Match;
use serde_json::json;

use crate::world::*;

async fn force(world: &World, running: &Running, path: &str) {
    world
        .change(running, path, json!({"metadata": {"finalizers": null}}))
        .await;
}

async fn records(world: &World) -> Vec<String> {
    let all = world.list(&format!("{API}/federatedobjects")).await;
    all.iter()
        .map(|it| it["metadata"]["name"].as_str().unwrap().into())
        .collect()
}

#[tokio::test]
async fn a_claim_in_use_that_is_forced_away_keeps_its_copy_and_leaves_no_record() {
    let world = World::new(&["eu"]).await;
    let running = world.run(web_with_claim(duplicate(&[]))).await;
    world.remove(&running, CLAIM).await;
    force(&world, &running, CLAIM).await;
    assert_eq!(records(&world).await, ["web-deployments.apps"]);
    assert_eq!(world.copies(CLAIM).await, "eu");
    assert!(
        event(&world, "shop", "CopiesLeft")
            .await
            .ends_with("stay in eu")
    );
}

#[tokio::test]
async fn a_removal_that_has_begun_ends_without_its_source() {
    for (policy, managed, left) in [
        ("Background", "true", ""),
        ("Background", "false", "eu"),
        ("Orphan", "true", "eu"),
    ] {
        let world = World::new(&["eu"]).await;
        let running = world.run([duplicate(&[]), settings("1"), web(1)]).await;
        world.set_ready(&running, "eu", false).await;
        let label = json!({"metadata": {"labels": {"kubeadmiral.io/managed": managed}}});
        world.member("eu").patch(WEB, label).await;
        world
            .request("DELETE", WEB, Some(json!({"propagationPolicy": policy})))
            .await
            .unwrap();
        pass(5).await;
        force(&world, &running, WEB).await;

        world.set_ready(&running, "eu", true).await;
        assert_eq!(records(&world).await, [""; 0], "{policy} {managed}");
        assert_eq!(world.copies(WEB).await.trim_end_matches("=1"), left);
        assert_eq!(world.copies(SETTINGS).await, left);
    }
}

#[tokio::test]
async fn a_record_that_is_forced_away_comes_back_and_its_followers_stay() {
    let world = World::new(&["eu"]).await;
    let running = world.run([duplicate(&[]), settings("1"), web(1)]).await;
    world.remove(&running, RECORD).await;
    let delay = fleetwatch_testenv::Fault::delay(std::time::Duration::from_secs(2));
    let _slow = world.proxy.inject(Match::create("federatedobjects"), delay);
    force(&world, &running, RECORD).await;
    assert_eq!(world.verdict().await, "In eu, by PropagationPolicy p");
    assert_eq!(world.members["eu"].1.count(Match::delete("configmaps")), 0);
}
