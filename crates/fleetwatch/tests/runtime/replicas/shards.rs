//! Members spread over replicas. They all share the hub's server, so each writes a ConfigMap of its own name.

use std::{collections::BTreeSet, time::Duration};

use fleetwatch::{Handle, Replicas, kube::api::DynamicObject, prelude::*};
use fleetwatch_testenv::{Fault, Grant, Match, eventually, wait_until_at_rest};
use serde_json::{Value, json};

use super::{beside, leads, leases_path, patient, renewals};
use crate::{
    fixture::{Fixture, Gate, Started, config_maps, widgets},
    fleet::Listed,
    support::manager,
};

/// So many that a replica is left without any only once in millions of runs.
const MEMBERS: usize = 40;

type Names = BTreeSet<String>;

fn all_members() -> Names {
    (0..MEMBERS).map(|number| format!("m{number}")).collect()
}

fn listed(fixture: &Fixture) -> Listed {
    let members = Listed::new();
    for name in all_members().iter() {
        members.add(name, fixture.proxy.config());
    }
    members
}

async fn start<Per>(fixture: &Fixture, members: &Listed, controller: Controller<Per>) -> Started {
    let replicas = patient(Replicas::shard());
    fixture
        .start_with(|manager| {
            manager
                .replicas(replicas)
                .members(members.provider())
                .add(controller)
        })
        .await
}

fn idle() -> Controller<fleetwatch::PerCluster> {
    Controller::per_cluster("idle", async |_: Context| Ok::<_, Error>(())).on_members()
}

fn connected(replica: &Handle) -> Names {
    replica
        .fleet()
        .members()
        .iter()
        .filter(|member| member.connected)
        .map(|it| it.name.to_string())
        .collect()
}

/// Waits until each replica has some members, and each member exactly one replica.
async fn shares<const N: usize>(replicas: [&Handle; N]) -> [Names; N] {
    eventually("the members to be spread", async || {
        let shares = replicas.map(connected);
        let is_settled = |(replica, share): (&&Handle, &Names)| {
            !share.is_empty() && replica.fleet().members().len() == share.len()
        };
        let spread = replicas.iter().zip(&shares).all(is_settled)
            && shares.iter().map(Names::len).sum::<usize>() == MEMBERS;
        if spread {
            Ok(shares)
        } else {
            Err(format!("{shares:?}"))
        }
    })
    .await
}

async fn lease_names(fixture: &Fixture) -> Vec<String> {
    let leases = fixture.plane.list(&leases_path(fixture)).await;
    leases
        .iter()
        .map(|lease| lease["metadata"]["name"].as_str().unwrap().to_owned())
        .collect()
}

async fn copy(widget: Object<DynamicObject>, cx: Context) -> Result<Value> {
    let body = json!({"metadata": {"name": cx.key().cluster().as_str()}, "data": {"value": widget.data["spec"]["value"]}});
    cx.set_dynamic(&config_maps(), "copy")
        .namespace(cx.own_namespace())
        .apply([body])
        .await?;
    Ok(widget.data["spec"]["value"].clone())
}

async fn remove(_: Object<DynamicObject>, cx: Context) -> Result<Cleanup> {
    cx.set_dynamic::<Value>(&config_maps(), "copy")
        .namespace(cx.own_namespace())
        .clear()
        .await?;
    Ok(Cleanup::Done)
}

fn fan_out(fixture: &Fixture) -> Controller<fleetwatch::PerMember<DynamicObject>> {
    let widgets = Query::dynamic(&widgets()).namespace(&fixture.namespace);
    Controller::per_member_in("copy", widgets, copy).cleanup("example.com/copy", remove)
}

#[tokio::test]
async fn a_fan_out_spans_the_shards_and_a_member_that_moves_is_not_cleaned_up() {
    let one = Fixture::with_widgets().await;
    let (two, three) = (beside(&one), beside(&one));
    let lists = [&one, &two, &three].map(listed);
    let (first, second) = tokio::join!(
        start(&one, &lists[0], fan_out(&one)),
        start(&two, &lists[1], fan_out(&two))
    );
    let reported = async |value: &str, members: usize| {
        eventually(format!("{members} reports of {value}"), async || {
            let reports = one.plane.get(&one.widget_path("w")).await["status"]["members"].clone();
            reports.as_object().is_some_and(|all| {
                all.len() == members && all.values().all(|it| it["result"] == value)
            })
        })
        .await
    };
    let before = shares([&first, &second]).await;
    one.put_widget("w", json!({"value": "1"})).await;
    reported("1", MEMBERS).await;
    assert!(first.is_leader() != second.is_leader());
    let foreign = before[1].first().unwrap().as_str();
    assert_eq!(
        first.fleet().get(foreign).unwrap_err().cause(),
        Cause::NotOwner
    );
    assert_eq!(
        first
            .fleet_synced()
            .await
            .members
            .keys()
            .map(ToString::to_string)
            .collect::<Names>(),
        before[0]
    );

    let third = start(&three, &lists[2], fan_out(&three)).await;
    let after = shares([&first, &second, &third]).await;
    assert!(
        after[0].is_subset(&before[0]) && after[1].is_subset(&before[1]),
        "{before:?} {after:?}"
    );
    one.put_widget("w", json!({"value": "2"})).await;
    reported("2", MEMBERS).await;

    third.running.shutdown().await.unwrap();
    assert_eq!(shares([&first, &second]).await, before);
    tokio::join!(wait_until_at_rest(&first), wait_until_at_rest(&second));
    assert!(
        [&one, &two, &three]
            .iter()
            .all(|it| it.proxy.count(Match::delete("configmaps")) == 0)
    );

    // A member that leaves takes its report and its Lease with it, and keeps its objects.
    for list in lists.iter() {
        list.remove("m7");
    }
    reported("2", MEMBERS - 1).await;
    eventually("its Lease to go", async || {
        !lease_names(&one).await.concat().contains("member-m7-")
    })
    .await;
    one.plane.delete(&one.widget_path("w")).await;
    eventually("the widget to go", async || {
        one.plane.get_opt(&one.widget_path("w")).await.is_none()
    })
    .await;
    assert_eq!(one.existing().await, ["m7"]);
}

#[tokio::test]
async fn a_member_moves_only_once_its_runs_have_ended_and_costs_no_lease_call_at_rest() {
    static GATE: Gate = Gate::new();
    let one = Fixture::new().await;
    let two = beside(&one);
    let lists = [&one, &two].map(listed);
    let slow = Controller::per_cluster("idle", async |_: Context| {
        GATE.pass().await;
        Ok::<_, Error>(())
    });
    let first = start(&one, &lists[0], slow.on_members()).await;
    GATE.wait_for_arrivals(MEMBERS).await;
    let second = start(&two, &lists[1], idle()).await;
    renewals(&two, 4).await;
    assert_eq!(
        (connected(&first), connected(&second)),
        (all_members(), Names::new())
    );

    GATE.open();
    let [_, moved] = shares([&first, &second]).await;
    let ran: Names = second
        .new_runs()
        .await
        .iter()
        .map(|run| run.key.cluster().to_string())
        .collect();
    assert_eq!(ran, moved);
    assert!(
        first.runs.all().iter().all(|run| run.error.is_none()) && first.runs.all().len() == MEMBERS
    );

    let about_members = || {
        Match::any()
            .resource("leases")
            .filter(|call| call.name().contains("-member-"))
    };
    let calls = || one.proxy.count(about_members()) + two.proxy.count(about_members());
    let so_far = calls();
    renewals(&two, 4).await;
    assert_eq!(calls(), so_far);
}

#[tokio::test]
async fn a_dead_replica_holds_its_members_until_it_expires_and_another_group_holds_none() {
    let one = Fixture::new().await;
    let two = beside(&one);
    let lists = [&one, &two].map(listed);
    let strangers = patient(Replicas::shard()).lease_name("other");
    let _stranger = two
        .start_with(|manager| {
            manager
                .replicas(strangers)
                .members(Listed::new().provider())
        })
        .await;
    let mortal = super::brisk(Replicas::shard());
    let doomed = two
        .start_with(|manager| manager.replicas(mortal).members(lists[1].provider()))
        .await;
    let survivor = start(&one, &lists[0], idle()).await;
    shares([&survivor, &doomed]).await;
    let member_writes = || {
        one.proxy
            .requests_matching(Match::update("leases").filter(|it| it.name().contains("-member-")))
    };
    let earlier = member_writes().len();

    let own_renewals =
        || Match::update("leases").filter(|it| it.name().starts_with("test-replica-"));
    let last_renewal = || {
        two.proxy
            .requests_matching(own_renewals())
            .into_iter()
            .rfind(|it| it.status() == Some(200))
    };
    eventually("a renewal", async || last_renewal()).await;
    drop(doomed);
    shares([&survivor]).await;
    let last_renewal = last_renewal().unwrap().received_at();
    assert!(member_writes()[earlier].received_at() >= last_renewal + super::BRISK_LEASE);
    assert_eq!(
        lease_names(&one)
            .await
            .iter()
            .filter(|name| name.starts_with("test-replica-"))
            .count(),
        1
    );
}

#[tokio::test]
async fn shards_and_leaders_that_do_not_shard_make_way_for_each_other() {
    let one = Fixture::new().await;
    let (two, members) = (beside(&one), listed(&one));
    let old = two
        .start_with(|manager| manager.replicas(patient(Replicas::leader_elect())))
        .await;
    leads(&old, true).await;
    let new = start(&one, &members, idle()).await;
    renewals(&one, 4).await;
    assert_eq!(lease_names(&one).await.len(), 2);
    old.running.shutdown().await.unwrap();
    shares([&new]).await;

    // A standby of the old sort leaves a released Lease to whichever shard may be left.
    let standby = two
        .start_with(|manager| manager.replicas(super::brisk(Replicas::leader_elect())))
        .await;
    let released = tokio::time::Instant::now();
    new.running.shutdown().await.unwrap();
    leads(&standby, true).await;
    assert!(released.elapsed() >= super::BRISK_LEASE);
}

#[tokio::test]
async fn refused_leases_of_members_are_asked_for_ever_more_rarely() {
    let (fixture, members) = (Fixture::new().await, Listed::new());
    members.add("m", fixture.proxy.config());
    let for_member =
        Match::create("leases").filter(|call| call.json().to_string().contains("-member-"));
    let quota = fixture.proxy.inject(&for_member, Fault::status(403));
    let shard = start(&fixture, &members, idle()).await;
    quota.wait_for_hits(4).await;
    let attempts = fixture.proxy.requests_matching(&for_member);
    assert!(
        attempts[3].received_at() - attempts[2].received_at() >= Duration::from_millis(4 * 300)
    );
    assert_eq!(shard.fleet().get("m").unwrap_err().cause(), Cause::NotOwner);
}

#[tokio::test]
async fn shards_need_the_right_to_delete_leases() {
    let Fixture {
        plane, namespace, ..
    } = Fixture::new().await;
    let rights = Grant::new(
        "coordination.k8s.io",
        &["leases"],
        &["get", "list", "watch", "create", "update"],
    );
    let identity = plane
        .identity(&namespace, "operator", [rights.in_namespace(&namespace)])
        .await;
    let manager = manager(identity.config(), &namespace)
        .0
        .replicas(Replicas::shard());
    let error = manager
        .members(Listed::new().provider())
        .start()
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("the right to delete leases"),
        "{error}"
    );
}

#[tokio::test]
async fn a_clean_up_across_shards_needs_reports() {
    let fixture = Fixture::new().await;
    let manager = manager(fixture.proxy.config(), &fixture.namespace)
        .0
        .replicas(Replicas::shard());
    let start = manager
        .members(Listed::new().provider())
        .add(fan_out(&fixture).without_reports())
        .start();
    let error = start.await.unwrap_err();
    assert!(
        error.cause() == Cause::Config && error.to_string().contains("without_reports"),
        "{error}"
    );
}
