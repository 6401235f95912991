//! Triggers other than reads: explicit watches, sources and syncing sources; and warm reads.

use std::{
    future::pending,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use fleetwatch::{Change, ObjectName, PerObject, Reason, Triggers, Watch, prelude::*};
use fleetwatch_testenv::{Fault, Match, eventually};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use crate::fixture::{Fixture, Gate, NOTHING, Valued};

async fn with_keys_a_and_b() -> (Fixture, Controller<PerObject<Valued>>) {
    let f = Fixture::new().await;
    f.put_parent("a", "1").await;
    f.put_parent("b", "1").await;
    let controller =
        Controller::per_object_in("c", f.parents(), |_, _| async { Ok::<_, Error>(()) });
    (f, controller)
}

#[tokio::test]
async fn a_watch_wakes_the_keys_that_its_mapper_names_for_both_states_if_its_predicate_agrees() {
    let (f, controller) = with_keys_a_and_b().await;
    let watch = Watch::new(f.query::<Valued>().fields("metadata.name=pointer"))
        .map(|pointer| {
            [ObjectName::namespaced(
                pointer.namespace().unwrap(),
                &pointer.data.value,
            )]
        })
        .when(|_, new| new.is_none_or(|new| new.data.value != "ignored"));
    let started = f.start(controller.watch(watch)).await;
    assert_eq!(started.new_keys().await, ["a", "b"]);
    for (target, woken) in [
        ("a", &["a"][..]),
        ("b", &["a", "b"]),
        ("ignored", &NOTHING),
        ("absent", &NOTHING),
        ("b", &["b"]),
    ] {
        f.put("pointer", target).await;
        assert_eq!(started.new_keys().await, woken, "{target}");
    }
    f.delete("pointer").await;
    assert_eq!(started.new_keys().await, ["b"]);
    assert_eq!(started.controllers().await[0].keys, 2);
}

#[tokio::test]
async fn a_watch_without_a_mapper_wakes_every_key_and_its_replay_adds_no_run() {
    let (f, controller) = with_keys_a_and_b().await;
    f.put("setting", "1").await;
    let started = f
        .start(controller.watch(Watch::new(f.query::<Valued>().matching("!role"))))
        .await;
    assert_eq!(started.new_keys().await, ["a", "b"]);
    f.put("setting", "2").await;
    assert_eq!(started.new_keys().await, ["a", "b"]);
}

#[tokio::test]
async fn a_source_is_restarted_after_a_failure_and_wakes_only_keys_that_the_controller_has() {
    static STARTS: AtomicUsize = AtomicUsize::new(0);
    static GATE: Gate = Gate::new();
    let ((f, controller), elsewhere) = (with_keys_a_and_b().await, Fixture::new().await);
    f.put("unselected", "1").await;
    elsewhere.put_parent("foreign", "1").await;
    let names = [
        (&elsewhere.namespace, "foreign"),
        (&f.namespace, "unselected"),
        (&f.namespace, "b"),
    ];
    let names = names.map(|(namespace, name)| ObjectName::namespaced(namespace, name));
    let source = move |triggers: Triggers| {
        let names = names.clone();
        async move {
            match STARTS.fetch_add(1, SeqCst) {
                0 => return Err("on purpose".into()),
                1 => panic!("on purpose"),
                _ => GATE.pass().await,
            }
            for name in names {
                triggers.wake(name);
            }
            Ok(())
        }
    };
    // The wide informer takes over, and holds objects that are none of the controller's business.
    let started = f
        .start(
            controller
                .source("queue", source)
                .warm(Query::<Valued>::all()),
        )
        .await;
    GATE.wait_for_arrivals(1).await;
    eventually("one informer", async || {
        started.home().informers().len() == 1
    })
    .await;
    GATE.open();
    started.wait_for_runs(3).await;
    eventually("the end of all runs", async || {
        started.controllers().await[0].keys == 2
    })
    .await;
    let runs = started.runs.all().split_off(2);
    assert!(
        matches!(&runs[..], [only] if only.reasons == [Reason::Source("queue".into())]),
        "{runs:?}"
    );
    assert_eq!(runs[0].key.object().unwrap().name(), "b");
}

#[tokio::test]
async fn the_first_run_waits_until_a_syncing_source_has_handled_every_object() {
    static HANDLED: AtomicUsize = AtomicUsize::new(0);
    static LAST_OBJECT: Gate = Gate::new();
    let f = Fixture::new().await;
    futures::future::join_all((0..20).map(async |index| f.put(&format!("o{index}"), "1").await))
        .await;
    let query = f.query::<Valued>();
    let source = move |triggers: Triggers| {
        let mut changes = triggers
            .cluster()
            .informer(query.clone())
            .unwrap()
            .changes();
        async move {
            while let Some(Change::Added(object)) = changes.next().await {
                triggers.wake(object.object_name());
                if HANDLED.load(SeqCst) == 19 {
                    LAST_OBJECT.pass().await;
                }
                HANDLED.fetch_add(1, SeqCst);
            }
            triggers.synced();
            pending().await
        }
    };
    let reconcile = |_| async {
        if HANDLED.load(SeqCst) == 20 {
            Ok(())
        } else {
            Err("too early")
        }
    };
    let started = f
        .start(Controller::per_cluster("c", reconcile).syncing_source("objects", source))
        .await;
    LAST_OBJECT.wait_for_arrivals(1).await;
    assert_eq!(
        &*started.controllers().await[0].waiting[0].source,
        "objects"
    );
    LAST_OBJECT.open();
    assert!(matches!(&started.new_runs().await[..], [only] if only.error.is_none()));
}

#[tokio::test]
async fn a_source_that_never_syncs_is_reported_with_controller_source_and_cause_and_holds_up_no_other()
 {
    let f = Fixture::new().await;
    let _forbidden = f
        .proxy
        .inject(Match::any().resource("secrets"), Fault::status(403));
    let idle = |name| Controller::per_cluster(name, |_| async { Ok::<_, Error>(()) });
    let unserved = Query::<Labels>::dynamic(&Kind::new("never.example.com/v1", "Thing"));
    let started = f
        .start_with(|manager| {
            manager
                .tune(|tuning| tuning.sync_timeout(Duration::from_millis(100)))
                .add(idle("silent").syncing_source("queue", |_: Triggers| pending()))
                .add(
                    idle("failing")
                        .syncing_source("broker", |_: Triggers| async { Err("no route".into()) }),
                )
                .add(idle("watching").watch(Watch::new(f.query::<Secret>())))
                .add(Controller::per_object_in(
                    "owning",
                    unserved,
                    |_, _| async { Ok::<_, Error>(()) },
                ))
                .add(idle("healthy"))
        })
        .await;
    let expected = json!([
        ["silent", "queue", "NotSynced"],
        ["failing", "broker", "Other"],
        ["watching", "the watch of Secret", "Forbidden"],
        ["owning", "the list of Thing", "NotServed"],
    ]);
    eventually("each cause", async || {
        let mut waits = Vec::new();
        for status in started.controllers().await {
            let cause = |wait: &fleetwatch::Wait| {
                wait.error
                    .as_ref()
                    .map(|error| format!("{:?}", error.cause()))
            };
            waits.extend(
                status
                    .waiting
                    .iter()
                    .map(|wait| json!([status.name, wait.source, cause(wait)])),
            );
        }
        if json!(waits) == expected {
            Ok(())
        } else {
            Err(json!(waits))
        }
    })
    .await;
    assert!(
        matches!(&started.wait_for_runs(1).await[..], [only] if &*only.controller == "healthy")
    );
}

#[tokio::test]
async fn a_warm_read_is_loaded_before_any_run_asks_and_outlives_idle_informers() {
    let f = Fixture::new().await;
    let controller =
        Controller::per_cluster("c", |_| async { Ok::<_, Error>(()) }).warm(f.query::<Secret>());
    let started = f
        .start_with(|manager| {
            manager
                .tune(|tuning| tuning.idle_grace(Duration::from_millis(20)))
                .add(controller)
        })
        .await;
    started.context("passing").get::<Valued>("a").await.unwrap();
    let only_warm = || matches!(&started.home().informers()[..], [only] if only.synced && only.kind.name() == "Secret");
    eventually("only the warm informer", async || only_warm()).await;
    f.put("a", "1").await;
    assert_eq!(started.new_runs().await.len(), 1);
}
