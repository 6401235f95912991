//! What goes on the wire, and when.

use std::time::Duration;

use fleetwatch::{Connection, Replicas, prelude::*};
use fleetwatch_testenv::{Fault, Match, eventually};
use futures::{StreamExt, future::try_join_all};
use rustls::version::TLS13;
use serde_json::json;

use super::{
    cluster_entry,
    front::{Gateway, serving},
    kubeconfig, pem, unusual_plane,
};
use crate::{
    fixture::{Fixture, Started, Valued, child, config_maps},
    fleet::{Listed, healthy_members},
    replicas::patient,
    support::manager,
};

#[tokio::test]
async fn a_server_that_allows_few_streams_gets_more_connections() {
    let plane = unusual_plane().await;
    let running = manager(plane.config(), &plane.namespace("streams").await)
        .0
        .start()
        .await
        .unwrap();
    // Raw watches, because an informer would try again on another connection.
    let maps = kube::Api::<k8s_openapi::api::core::v1::ConfigMap>::namespaced(
        running.home().raw_client(),
        running.own_namespace(),
    );
    let options = Default::default();
    let watches = try_join_all((0..70).map(|_| maps.watch(&options, "0")));
    let _open = tokio::time::timeout(Duration::from_secs(30), watches)
        .await
        .unwrap()
        .unwrap();
    let cx = running.context("writer");
    cx.create_dynamic(&config_maps(), &child("a", "1"))
        .await
        .unwrap();
    assert!(cx.get::<Valued>("a").await.unwrap().is_some());
}

#[tokio::test]
async fn a_request_that_crosses_a_goaway_is_sent_again_and_stored_once() {
    let plane = unusual_plane().await;
    let namespace = plane.namespace("goaway").await;
    let running = manager(plane.config(), &namespace).0.start().await.unwrap();
    let (cx, generated) = (
        running.context("writer"),
        json!({"metadata": {"generateName": "a-"}}),
    );
    let creates = futures::stream::iter(0..600)
        .map(|_| cx.create_dynamic(&config_maps(), &generated).into_future());
    let outcomes: Vec<_> = creates.buffer_unordered(16).collect().await;
    let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert!(failures.is_empty(), "{failures:#?}");
    assert_eq!(
        plane
            .list(&format!("/api/v1/namespaces/{namespace}/configmaps"))
            .await
            .len(),
        600
    );
}

#[tokio::test]
async fn an_apply_stores_characters_that_yaml_would_refuse_or_fold() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    let unusual =
        ('\0'..='\u{a0}').chain("\u{2028}\u{2029}\u{feff}\u{fffd}\u{fffe}\u{ffff}😀".chars());
    let text: String = unusual
        .flat_map(|character| [character, ' ', ' ', '\\', character])
        .collect();
    cx.apply_dynamic(&config_maps(), &child("a", &text))
        .await
        .unwrap();
    assert_eq!(f.get("a").await["data"]["value"], text);
}

async fn lose_the_lease(f: &Fixture, leader: &Started) {
    let lease = format!(
        "/apis/coordination.k8s.io/v1/namespaces/{}/leases/test",
        f.namespace
    );
    f.plane
        .patch(&lease, json!({"spec": {"holderIdentity": "rival"}}))
        .await;
    eventually("the end of the term", async || !leader.is_leader()).await;
}

/// Lets `revoke` take the right to write away while a write to a member waits for its connection.
async fn write_that_waits_for_a_connection(
    revoke: impl AsyncFnOnce(&Fixture, &Started, &Listed),
) -> Cause {
    let (f, members) = (Fixture::new().await, Listed::new());
    let gateway = Gateway::start(f.plane, serving("server", &TLS13, "h2")).await;
    let member = kubeconfig(
        cluster_entry(&gateway.url(), &pem("authority.crt")),
        json!({"token": f.plane.token()}),
    );
    members.put(
        "x",
        Ok(Connection::untrusted(member.to_string().as_bytes(), &[])),
    );
    let replicas = patient(Replicas::leader_elect());
    let leader = f
        .start_with(|manager| manager.replicas(replicas).members(members.provider()))
        .await;
    healthy_members(&leader, &["x"]).await;
    let member = leader.context("writer").cluster("x").await.unwrap();
    // The first write also loads the cache, which the second need not wait for.
    member
        .create_dynamic(&config_maps(), &child("early", "1"))
        .await
        .unwrap();

    gateway.stall();
    let before = gateway.listening.accepted();
    eventually("the informer to dial", async || {
        gateway.listening.accepted() > before
    })
    .await;
    let (outcome, ()) = tokio::join!(
        member.create_dynamic(&config_maps(), &child("late", "1")),
        async {
            // A round trip, by the end of which the write is waiting.
            f.get("early").await;
            revoke(&f, &leader, &members).await;
            gateway.restart(serving("server", &TLS13, "h2"));
        }
    );
    let error = outcome.unwrap_err();
    assert!(
        !error.may_have_committed() && f.get("late").await.is_null(),
        "{error}"
    );
    error.cause()
}

#[tokio::test]
async fn a_write_that_waits_for_a_connection_is_not_sent_after_its_term() {
    let cause =
        write_that_waits_for_a_connection(async |f, leader, _| lose_the_lease(f, leader).await);
    assert_eq!(cause.await, Cause::NotOwner);
}

#[tokio::test]
async fn a_write_that_waits_for_a_connection_is_not_sent_after_its_cluster_has_left() {
    let cause = write_that_waits_for_a_connection(async |_, leader, members| {
        members.remove("x");
        healthy_members(leader, &[]).await;
    });
    assert_eq!(cause.await, Cause::Stopped);
}

#[tokio::test]
async fn a_write_in_flight_is_given_up_when_its_term_ends() {
    let f = Fixture::new().await;
    let leader = f
        .start_with(|manager| manager.replicas(patient(Replicas::leader_elect())))
        .await;
    let hang = f.proxy.inject(Match::create("configmaps"), Fault::hang());
    let write = leader
        .context("writer")
        .create_dynamic(&config_maps(), &child("a", "1"));
    let (outcome, ()) = tokio::join!(write, async {
        hang.wait_for_hits(1).await;
        lose_the_lease(&f, &leader).await;
    });
    let error = outcome.unwrap_err();
    assert_eq!(
        (error.cause(), error.may_have_committed()),
        (Cause::NotOwner, true),
        "{error}"
    );
}
