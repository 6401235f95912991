//! Informers that follow FederatedTypeConfigs, and subscriptions to them.

use std::time::Duration;

use fleetwatch::{
    Cause, Change, Changes, FleetChange, FleetChanges, Kind, Metadata, Query, Running,
};
use fleetwatch_federation::MANAGED;
use fleetwatch_testenv::{Fault, Match, audit, eventually, wait_until_at_rest};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::world::{Member, SLICE, World, gauge_is, quiet};

const THREE: [&str; 3] = ["Deployment", "ConfigMap", "Secret"];
const PATIENCE: Duration = Duration::from_secs(60);

/// Three kinds are federated, and each member has one object of each. Also returns the configs' paths.
async fn three_kinds_in<const N: usize>() -> (World, [Member; N], Vec<String>, Running) {
    let (world, mut members, mut configs) = (World::new().await, Vec::new(), Vec::new());
    for kind in THREE {
        configs.push(world.federate(kind).await);
    }
    for _ in 0..N {
        members.push(member_with_objects(&world).await);
    }
    let running = world.start(quiet()).await;
    gauge_is(&running, &one_of_each(&members, &THREE)).await;
    (world, members.try_into().ok().unwrap(), configs, running)
}

async fn member_with_objects(world: &World) -> Member {
    let member = world.joined_member().await;
    for (kind, name) in THREE.into_iter().zip(["dp-1", "cm-1", "sc-1"]) {
        member.managed(kind, name).await;
    }
    member
}

fn one_of_each<'a>(
    members: impl IntoIterator<Item = &'a Member>,
    kinds: &[&'a str],
) -> Vec<(&'a Member, &'a str, usize)> {
    members
        .into_iter()
        .flat_map(|member| kinds.iter().map(move |kind| (member, *kind, 1)))
        .collect()
}

fn subscribe(running: &Running, api_version: &str, kind: &str) -> FleetChanges<Metadata> {
    let query = Query::dynamic(&Kind::new(api_version, kind))
        .matching(MANAGED)
        .dedicated();
    running.fleet().informer(query).unwrap().changes()
}

/// The next changes must be these, all in one member.
async fn expect(changes: &mut FleetChanges<Metadata>, member: &Member, expected: &[&str]) {
    for expected in expected {
        let (cluster, what) = match timeout(PATIENCE, changes.next()).await.unwrap().unwrap() {
            FleetChange::Joined(cluster) => (cluster, "joined".into()),
            FleetChange::Left(cluster) => (cluster, "left".into()),
            FleetChange::Changed(cluster, Change::Synced) => (cluster, "synced".into()),
            FleetChange::Changed(cluster, Change::Added(new)) => {
                (cluster, format!("add {}", new.name()))
            }
            FleetChange::Changed(cluster, Change::Updated { new, .. }) => {
                (cluster, format!("update {}", new.name()))
            }
            FleetChange::Changed(cluster, Change::Deleted(old)) => {
                (cluster, format!("delete {}", old.name()))
            }
            other => panic!("{other:?}"),
        };
        assert_eq!(
            (cluster.as_str(), what.as_str()),
            (member.name.as_str(), *expected)
        );
    }
}

async fn subscribe_at_home(running: &Running, kind: &str) -> Changes<Value> {
    let query = Query::dynamic(&Kind::new("core.kubeadmiral.io/v1alpha1", kind));
    let mut changes = running.home().informer(query).unwrap().changes();
    assert!(matches!(
        timeout(PATIENCE, changes.next()).await.unwrap(),
        Some(Change::Synced)
    ));
    changes
}

/// The old and new value of a field at its next change.
async fn next_step(changes: &mut Changes<Value>, pointer: &str) -> Value {
    loop {
        let (old, new) = match timeout(PATIENCE, changes.next()).await.unwrap().unwrap() {
            Change::Added(new) => (None, Some(new)),
            Change::Updated { old, new } => (Some(old), Some(new)),
            Change::Deleted(old) => (Some(old), None),
            other => panic!("{other:?}"),
        };
        let [old, new] =
            [old, new].map(|object| object.and_then(|object| object.pointer(pointer).cloned()));
        if old != new {
            return json!([old, new]);
        }
    }
}

#[tokio::test]
async fn each_configured_kind_syncs_and_a_new_config_adds_one() {
    let (world, [member], _, running) = three_kinds_in().await;
    assert_eq!(member.proxy.count(Match::any().resource("daemonsets")), 0);
    world.federate("DaemonSet").await;
    let mut expected = one_of_each([&member], &THREE);
    expected.push((&member, "DaemonSet", 0));
    gauge_is(&running, &expected).await;

    let reads = member
        .proxy
        .requests_matching(Match::any().resource("secrets"));
    assert!(
        !reads.is_empty()
            && reads
                .iter()
                .all(|read| read.param("labelSelector") == Some(MANAGED))
    );
    audit(&running).await;
}

#[tokio::test]
async fn a_subscriber_sees_each_add_update_and_delete_of_its_kind_once() {
    let (world, [member], _, running) = three_kinds_in().await;
    for (kind, add) in [("ConfigMap", "add cm-1"), ("Secret", "add sc-1")] {
        expect(
            &mut subscribe(&running, "v1", kind),
            &member,
            &["joined", add, "synced"],
        )
        .await;
    }
    let changes = &mut subscribe(&running, "apps/v1", "Deployment");
    expect(changes, &member, &["joined", "add dp-1", "synced"]).await;

    member.managed("DaemonSet", "dm-1").await;
    let path = member.managed("Deployment", "dp-2").await;
    expect(changes, &member, &["add dp-2"]).await;
    world
        .members
        .patch(&path, json!({"metadata": {"annotations": {"a": "b"}}}))
        .await;
    expect(changes, &member, &["update dp-2"]).await;
    world.members.delete(&path).await;
    expect(changes, &member, &["delete dp-2"]).await;
}

#[tokio::test]
async fn a_subscriber_sees_every_generation_of_a_config_and_its_deletion() {
    let world = World::new().await;
    let running = world.start(quiet()).await;
    let changes = &mut subscribe_at_home(&running, "FederatedTypeConfig").await;
    let path = world.federate("ConfigMap").await;
    assert_eq!(
        next_step(changes, "/metadata/generation").await,
        json!([null, 1])
    );
    for generation in 1..=5 {
        let stored = world
            .host
            .patch(
                &path,
                json!({"spec": {"controllers": [[generation.to_string()]]}}),
            )
            .await;
        assert_eq!(stored["spec"]["statusAggregation"]["enabled"], true);
        assert_eq!(
            next_step(changes, "/metadata/generation").await,
            json!([generation, generation + 1])
        );
    }
    world.host.delete(&path).await;
    assert_eq!(
        next_step(changes, "/metadata/generation").await,
        json!([6, null])
    );
}

#[tokio::test]
async fn a_reopened_subscription_replays_the_cache_and_a_kept_one_does_not() {
    let (world, [member], configs, running) = three_kinds_in().await;
    let replay = ["joined", "add dp-1", "synced"];
    let mut kept = subscribe(&running, "apps/v1", "Deployment");
    expect(&mut kept, &member, &replay).await;
    expect(
        &mut subscribe(&running, "apps/v1", "Deployment"),
        &member,
        &replay,
    )
    .await;

    world
        .host
        .patch(
            &configs[0],
            json!({"metadata": {"annotations": {"a": "b"}}}),
        )
        .await;
    wait_until_at_rest(&running).await;
    let mut reopened = subscribe(&running, "apps/v1", "Deployment");
    expect(&mut reopened, &member, &replay).await;
    member.managed("Deployment", "dp-2").await;
    expect(&mut kept, &member, &["add dp-2"]).await;
    expect(&mut reopened, &member, &["add dp-2"]).await;
    assert_eq!(
        member
            .proxy
            .count(Match::watch("deployments").streaming_list(false)),
        1
    );
}

#[tokio::test]
async fn deleting_a_config_stops_its_kind_and_a_shutdown_stops_all() {
    let (world, [member], configs, running) = three_kinds_in().await;
    let changes = &mut subscribe(&running, "v1", "ConfigMap");
    expect(changes, &member, &["joined", "add cm-1", "synced"]).await;
    member
        .proxy
        .wait_for_watches(Match::watch("deployments"), 1)
        .await;

    world.host.delete(&configs[0]).await;
    gauge_is(&running, &one_of_each([&member], &THREE[1..])).await;
    let informers = running.fleet().get(&*member.name).unwrap().informers();
    assert!(
        informers
            .iter()
            .all(|informer| informer.kind.name() != "Deployment")
    );
    member
        .proxy
        .wait_for_watches(Match::watch("deployments"), 0)
        .await;
    member.managed("ConfigMap", "cm-2").await;
    expect(changes, &member, &["add cm-2"]).await;

    running.shutdown().await.unwrap();
    assert!(timeout(PATIENCE, changes.next()).await.unwrap().is_none());
    member.proxy.wait_for_watches(Match::any(), 0).await;
}

#[tokio::test]
async fn every_pair_of_member_and_config_has_a_cache_whichever_came_last() {
    let (world, [one, two], _, running) = three_kinds_in().await;
    assert_eq!(
        running.fleet().get("unknown").unwrap_err().cause(),
        Cause::UnknownCluster
    );

    let three = member_with_objects(&world).await;
    gauge_is(&running, &one_of_each([&one, &two, &three], &THREE)).await;
    for member in [&one, &two, &three] {
        member.managed("DaemonSet", "dm-1").await;
    }
    world.federate("DaemonSet").await;
    gauge_is(
        &running,
        &one_of_each([&one, &two, &three], &[&THREE[..], &["DaemonSet"]].concat()),
    )
    .await;
}

#[tokio::test]
async fn a_deleted_member_yields_no_deletes_and_the_other_continues() {
    let (world, [one], _, running) = three_kinds_in().await;
    let changes = &mut subscribe(&running, "v1", "ConfigMap");
    expect(changes, &one, &["joined", "add cm-1", "synced"]).await;
    let two = world.joined_member().await;
    expect(changes, &two, &["joined", "synced"]).await;

    world.host.delete(&one.path()).await;
    expect(changes, &one, &["left"]).await;
    one.managed("ConfigMap", "unseen").await;
    two.managed("ConfigMap", "seen").await;
    expect(changes, &two, &["add seen"]).await;
    gauge_is(
        &running,
        &[
            (&two, "ConfigMap", 1),
            (&two, "Secret", 0),
            (&two, "Deployment", 0),
        ],
    )
    .await;
    eventually("its connections to close", async || {
        one.proxy.open_connections() == 0
    })
    .await;
}

#[tokio::test]
async fn a_subscriber_sees_each_old_and_new_state_of_a_cluster_that_has_not_joined() {
    let world = World::new().await;
    let (member, running) = (world.member().await, world.start(quiet()).await);
    let _outage = member.proxy.refuse_connections();
    let changes = &mut subscribe_at_home(&running, "FederatedCluster").await;
    let (mut object, mut before) = (world.cluster_object(&member), Value::Null);
    for wanted in ["true", "false", "true", "false", "true", "false"] {
        object["metadata"]["annotations"] = json!({"wanted": wanted});
        world.host.apply(&object).await;
        assert_eq!(
            next_step(changes, "/metadata/annotations/wanted").await,
            json!([before, wanted])
        );
        before = wanted.into();
    }
}

#[tokio::test]
async fn a_kind_that_two_configs_name_is_followed_until_both_have_gone_or_changed() {
    let (world, [member], configs, running) = three_kinds_in().await;
    let second = world.federate_as("second", "ConfigMap").await;
    // Configs are handled in order, so the Secrets' going shows that the rest has been seen.
    world.host.delete(&configs[1]).await;
    world.host.delete(&configs[2]).await;
    gauge_is(
        &running,
        &one_of_each([&member], &["Deployment", "ConfigMap"]),
    )
    .await;

    world
        .host
        .patch(
            &second,
            json!({"spec": {"sourceType": {"kind": "Secret", "pluralName": "secrets"}}}),
        )
        .await;
    gauge_is(&running, &one_of_each([&member], &["Deployment", "Secret"])).await;
}

#[tokio::test]
async fn the_gauge_counts_only_managed_objects_in_synced_caches_and_the_barrier_names_the_rest() {
    let world = World::new().await;
    let member = world.joined_member().await;
    for kind in ["ConfigMap", "Secret", "Unserved"] {
        world.federate(kind).await;
    }
    let path = member.managed("ConfigMap", "cm-1").await;
    let hang = member
        .proxy
        .inject(Match::any().resource("secrets"), Fault::hang());
    let running = world.start(quiet()).await;
    gauge_is(&running, &[(&member, "ConfigMap", 1)]).await;
    world.ready(&member).await;

    drop(hang);
    let barrier = running.fleet_synced().await.members;
    let error = barrier.values().next().unwrap().as_ref().unwrap_err();
    assert!(
        error.cause() == Cause::NotServed && error.to_string().contains("Unserved"),
        "{error}"
    );
    let labels = json!({SLICE: member.name, "kubeadmiral.io/managed": "false"});
    world
        .members
        .patch(&path, json!({"metadata": {"labels": labels}}))
        .await;
    gauge_is(
        &running,
        &[(&member, "ConfigMap", 0), (&member, "Secret", 0)],
    )
    .await;
}
