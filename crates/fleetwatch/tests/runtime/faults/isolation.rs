//! A kind or object that hangs, is forbidden, floods or panics delays no other (G6).

use std::time::Duration;

use fleetwatch::{
    k8s_openapi::api::core::v1::{ConfigMap, Secret},
    prelude::*,
};
use fleetwatch_testenv::{Fault, Match, eventually};
use futures::future::join_all;
use serde_json::json;

use super::rig::{LONG, Rig, copy, value_of};
use crate::in_memory::new_manager;

/// No deadline passes during a test, so whatever gets done was not waiting for one.
fn patient(rig: &Rig) -> Manager {
    rig.manager()
        .0
        .tune(|tuning| tuning.request_timeout(LONG * 10).sync_timeout(LONG * 10))
}

#[tokio::test]
async fn keys_that_read_a_hanging_or_forbidden_kind_hold_no_worker() {
    let variant = async |fault: Fault| {
        let rig = Rig::new().await;
        let sick = rig.proxy.inject(Match::list("secrets"), fault);
        join_all(["a", "b", "c"].map(|name| rig.put_parent(name, "needs-secrets"))).await;
        let reconcile = async |parent: Object<ConfigMap>, cx: Context| {
            if value_of(&parent) == "needs-secrets" {
                cx.get::<Secret>("any").await?;
            }
            copy(parent, cx).await
        };
        let controller = Controller::per_object_in("copy", rig.parents(), reconcile).workers(1);
        let running = patient(&rig).add(controller).start().await.unwrap();
        eventually("three keys in trouble", async || {
            let status = &running.controllers().await[0];
            status.running == 3 || status.failing.len() == 3
        })
        .await;

        rig.put_parent("healthy", 1).await;
        rig.wait_for_value("healthy-copy", "1").await;
        drop(sick);
        join_all(
            ["a-copy", "b-copy", "c-copy"].map(|name| rig.wait_for_value(name, "needs-secrets")),
        )
        .await;
        rig.assert_recovered(&running).await;
    };
    tokio::join!(variant(Fault::hang()), variant(Fault::status(403)));
}

#[tokio::test]
async fn a_hanging_list_gives_up_its_turn() {
    let rig = Rig::new().await;
    let hanging = rig.proxy.inject(Match::list("secrets"), Fault::hang());
    let running = patient(&rig)
        .tune(|tuning| tuning.list_limit(1))
        .start()
        .await
        .unwrap();
    let _secrets = running
        .home()
        .informer(Query::<Secret>::all().namespace(&rig.namespace))
        .unwrap();
    hanging.wait_for_hits(1).await;

    rig.subscribe(&running).until("synced").await;
    assert_eq!(rig.proxy.in_flight(Match::list("secrets")), 1);
}

#[tokio::test]
async fn hanging_writes_to_one_kind_are_capped_and_leave_room_for_other_kinds() {
    let rig = Rig::new().await;
    let hanging = rig.proxy.inject(Match::create("secrets"), Fault::hang());
    let flood = Controller::per_cluster("flood", async |cx: Context| {
        let secret = json!({"metadata": {"generateName": "s-"}});
        let create = |_| {
            cx.create_dynamic(&Kind::of::<Secret>(), &secret)
                .untracked()
                .into_future()
        };
        futures::future::try_join_all((0..200).map(create))
            .await
            .map(drop)
    });
    let manager =
        patient(&rig)
            .add(flood)
            .add(Controller::per_object_in("copy", rig.parents(), copy));
    let _running = manager.start().await.unwrap();
    hanging.wait_for_hits(64).await;

    rig.put_parent("healthy", 1).await;
    rig.wait_for_value("healthy-copy", "1").await;
    assert_eq!(hanging.hits(), 64);
    // Or the server would have to store them all.
    drop(_running);
    eventually("the writes to be dropped", async || {
        rig.proxy.in_flight(Match::create("secrets")) == 0
    })
    .await;
}

#[tokio::test]
async fn an_object_that_hangs_panics_or_never_rests_delays_no_other() {
    let rig = Rig::new().await;
    join_all(["hangs", "panics", "spins"].map(|name| rig.put_parent(name, 1))).await;
    let reconcile = async |parent: Object<ConfigMap>, cx: Context| {
        match parent.name() {
            "hangs" => std::future::pending().await,
            // Unlike `panic!`, this prints nothing.
            "panics" => std::panic::resume_unwind(Box::new("on purpose")),
            "spins" => cx.requeue_after(Duration::ZERO),
            _ => copy(parent, cx).await?,
        }
        Ok::<_, Error>(())
    };
    let controller = Controller::per_object_in("copy", rig.parents(), reconcile).workers(2);
    let running = new_manager("test")
        .config(rig.proxy.config())
        .add(controller)
        .start()
        .await
        .unwrap();
    let failing = eventually("the panic", async || {
        running.controllers().await[0].failing.pop()
    })
    .await;
    assert_eq!(failing.error, "panicked: on purpose");

    for value in ["1", "2"] {
        rig.put_parent("healthy", value).await;
        rig.wait_for_value("healthy-copy", value).await;
    }
}

#[tokio::test]
async fn a_flooding_kind_delays_no_other() {
    const EVENTS: usize = 50_000;
    let rig = Rig::new().await;
    let event = |number: usize| {
        let metadata =
            format!(r#"{{"namespace":"flood","name":"a","uid":"a","labels":{{"n":"{number}"}}}}"#);
        format!(
            r#"{{"type":"MODIFIED","object":{{"metadata":{metadata}}}}}{}"#,
            '\n'
        )
    };
    let flood = Fault::ok((0..EVENTS).map(event).collect::<String>());
    let _flood = rig.proxy.inject(Match::watch("secrets"), flood);
    let (running, _) = rig
        .run(Controller::per_object_in("copy", rig.parents(), copy))
        .await;
    rig.follow(&running).await;
    let secrets = running
        .home()
        .informer(Query::<Labels<Secret>>::all().namespace("flood"))
        .unwrap();
    let progress = || {
        secrets
            .list()
            .ok()?
            .first()?
            .get("n")?
            .parse::<usize>()
            .ok()
    };

    // This test shares its one thread with the informer, so seeing the middle of the flood shows that
    // the informer steps aside. It counts turns rather than time, which load would stretch.
    let mut seen = std::collections::BTreeSet::new();
    let watch_the_flood = async {
        while seen.range(1..EVENTS - 1).count() < 10 {
            seen.extend(progress());
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(LONG, watch_the_flood).await.unwrap();
    rig.put_parent("healthy", 1).await;
    rig.wait_for_value("healthy-copy", "1").await;
}
