//! What runs once: Jobs and Pods, and the Jobs of a CronJob.

use fleetwatch::Running;
use fleetwatch_testenv::{ControlPlane, Fault, Match, wait_until_at_rest};
use serde_json::{Value, json};

use crate::world::*;

/// As kubectl does. The server's own default for a Job is to orphan.
async fn delete_job(plane: &ControlPlane) {
    let options = json!({"propagationPolicy": "Background"});
    plane.request("DELETE", JOB, Some(options)).await.unwrap();
}

async fn with_job() -> (World, Running) {
    let world = World::new(&["eu", "us"]).await;
    let config = type_config("batch", "Job", json!({}));
    let running = world.run([config, duplicate(&[]), job()]).await;
    (world, running)
}

async fn with_job_and_no_type_config() -> (World, Running) {
    let (world, running) = with_job().await;
    let config = format!("{API}/federatedtypeconfigs/jobs.batch");
    world.remove(&running, &config).await;
    (world, running)
}

async fn finalizers(world: &World, member: &str) -> Value {
    world.member(member).get(JOB).await["metadata"]["finalizers"].take()
}

#[tokio::test]
async fn an_ended_job_does_not_run_again_in_a_member_that_leaves_and_comes_back() {
    let (world, running) = with_job().await;
    let (eu, us) = (world.member("eu"), world.member("us"));

    // It ends while nobody sees that.
    world.set_ready(&running, "eu", false).await;
    let ended = eu.kubelet().complete_job("shop", "once").await;
    world.store(&running, duplicate(&["us"])).await;
    world.set_ready(&running, "eu", true).await;
    let running = world.restart(running, Default::default()).await;
    world.store(&running, duplicate(&["eu"])).await;
    assert_eq!(
        eu.get(JOB).await["metadata"]["uid"],
        ended["metadata"]["uid"]
    );
    assert_eq!(
        us.get_opt(JOB).await,
        None,
        "one that still runs is stopped"
    );
}

#[tokio::test]
async fn an_ended_job_that_stayed_behind_goes_when_its_source_is_exempted() {
    let (world, running) = with_job().await;
    world
        .member("eu")
        .kubelet()
        .complete_job("shop", "once")
        .await;
    world.store(&running, duplicate(&["us"])).await;
    assert_eq!(world.copies(JOB).await, "eu us");
    let exempt = annotations(json!({"kubeadmiral.io/no-federated-resource": "true"}));
    world.change(&running, JOB, exempt).await;
    assert_eq!(world.copies(JOB).await, "");
}

#[tokio::test]
async fn a_job_that_is_left_in_a_member_can_be_deleted_there() {
    let (world, running) = with_job().await;
    assert!(finalizers(&world, "eu").await.is_array());

    world.remove(&running, &cluster("eu")).await;
    assert_eq!(finalizers(&world, "eu").await, Value::Null);
    assert_eq!(world.get_opt(&cluster("eu")).await, None);

    running.shutdown().await.unwrap();
    world
        .patch(JOB, json!({"metadata": {"finalizers": null}}))
        .await;
    delete_job(&world).await;
    let _running = world.run([]).await;
    assert_eq!(finalizers(&world, "us").await, Value::Null);
    assert!(
        world
            .list(&format!("{API}/federatedobjects"))
            .await
            .is_empty()
    );
    assert_eq!(
        event(&world, "shop", "CopiesLeft").await,
        "Job once went without its finalizer, so its copies stay in us"
    );
}

#[tokio::test]
async fn a_member_that_is_away_or_refuses_is_removed_although_it_has_a_job() {
    let (world, running) = with_job().await;
    world.set_ready(&running, "eu", false).await;
    world.remove(&running, &cluster("eu")).await;
    let _refusal = world.members["us"]
        .1
        .inject(Match::any().writes(), Fault::status(403));
    world.delete(&cluster("us")).await;
    pass(120).await;
    assert!(
        world
            .list(&format!("{API}/federatedclusters"))
            .await
            .is_empty()
    );
    assert_eq!(world.copies(JOB).await, "eu us");
}

#[tokio::test]
async fn a_member_that_fails_for_a_while_as_it_is_removed_keeps_no_finalizer() {
    let (world, running) = with_job().await;
    let failure = world.members["us"]
        .1
        .inject(Match::any().writes(), Fault::status(500));
    world.delete(&cluster("us")).await;
    pass(20).await;
    drop(failure);
    pass(60).await;
    wait_until_at_rest(&running).await;
    assert_eq!(finalizers(&world, "us").await, Value::Null);
    assert_eq!(world.get_opt(&cluster("us")).await, None);
}

#[tokio::test]
async fn a_cron_jobs_former_follower_stays_while_one_of_its_jobs_runs() {
    const NIGHTLY: &str = "/apis/batch/v1/namespaces/shop/cronjobs/nightly";
    let nightly = |settings: &str| {
        let mut spec = job()["spec"].take();
        spec["template"]["spec"]["containers"][0]["envFrom"] =
            json!([{"configMapRef": {"name": settings}}]);
        let metadata = json!({"namespace": "shop", "name": "nightly", "labels": {POLICY: "p"}});
        json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata, "spec": {"schedule": "0 0 * * *", "jobTemplate": {"spec": spec}}})
    };
    let world = World::new(&["eu"]).await;
    let config = type_config("batch", "CronJob", json!({}));
    let running = world
        .run([config, duplicate(&[]), settings("1"), nightly("settings")])
        .await;
    let set_active = async |active: Value| {
        let status = json!({"status": {"active": active}});
        world
            .member("eu")
            .patch(&format!("{NIGHTLY}/status"), status)
            .await;
        wait_until_at_rest(&running).await;
    };

    set_active(json!([{"kind": "Job", "name": "nightly-1"}])).await;
    world.store(&running, nightly("other")).await;
    assert_eq!(world.copies(SETTINGS).await, "eu");
    set_active(Value::Null).await;
    assert_eq!(world.copies(SETTINGS).await, "");
}

#[tokio::test]
async fn a_job_that_has_ended_everywhere_starts_nowhere_and_is_held_no_longer() {
    let world = World::new(&["eu", "us"]).await;
    let config = type_config("batch", "Job", json!({}));
    let running = world.run([config, duplicate(&["eu"]), job()]).await;
    world
        .member("eu")
        .kubelet()
        .complete_job("shop", "once")
        .await;
    wait_until_at_rest(&running).await;
    world.store(&running, duplicate(&["us"])).await;
    assert_eq!(world.copies(JOB).await, "eu");

    delete_job(world.member("eu")).await;
    wait_until_at_rest(&running).await;
    assert_eq!(world.copies(JOB).await, "");
    let running = world.restart(running, Default::default()).await;
    for policy in [Value::Null, "p".into()] {
        world
            .change(
                &running,
                JOB,
                json!({"metadata": {"labels": {POLICY: policy}}}),
            )
            .await;
    }
    assert_eq!(world.copies(JOB).await, "");
}

#[tokio::test]
async fn a_job_whose_kind_is_no_longer_federated_is_held_only_until_its_source_goes() {
    let (world, running) = with_job_and_no_type_config().await;
    assert!(
        finalizers(&world, "eu").await.is_array(),
        "the type config may come back"
    );

    world.set_ready(&running, "us", false).await;
    delete_job(&world).await;
    wait_until_at_rest(&running).await;
    assert_eq!(finalizers(&world, "eu").await, Value::Null);
    assert_eq!(world.copies(JOB).await, "eu us");
    assert!(
        world
            .list(&format!("{API}/federatedobjects"))
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn a_member_that_is_removed_after_the_type_config_keeps_no_finalizer() {
    let (world, running) = with_job_and_no_type_config().await;
    world.remove(&running, &cluster("eu")).await;
    assert_eq!(finalizers(&world, "eu").await, Value::Null);
    assert!(finalizers(&world, "us").await.is_array());

    world.set_ready(&running, "us", false).await;
    world.remove(&running, &cluster("us")).await;
    assert!(
        world
            .list(&format!("{API}/federatedclusters"))
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn an_earlier_failure_to_delete_a_job_does_not_end_the_wait_for_its_finalizer() {
    let (world, running) = with_job().await;
    let failure = world.members["us"]
        .1
        .inject(Match::any().writes(), Fault::status(500));
    world.apply(duplicate(&["eu"])).await;
    pass(90).await;
    world.delete(&cluster("us")).await;
    pass(10).await;
    drop(failure);
    pass(60).await;
    wait_until_at_rest(&running).await;
    assert_eq!(finalizers(&world, "us").await, Value::Null);
}
