//! Lost replies, crashes, and objects that are replaced under a running reconciler.

use std::sync::Arc;

use fleetwatch::{
    k8s_openapi::api::core::v1::{ConfigMap, Pod},
    prelude::*,
};
use fleetwatch_testenv::{Fault, Match, eventually, wait_until_at_rest};
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::sync::Barrier;

use super::rig::{Notes, Rig, child, config_maps, one_child_per_word, widgets};

const FINALIZER: &str = "faults.test/cleanup";

#[tokio::test]
async fn a_lost_reply_to_an_apply_or_delete_is_safe_to_repeat() {
    let rig = Rig::new().await;
    rig.put_parent("parent", "a").await;
    let lost_apply = rig
        .proxy
        .inject(Match::apply("configmaps").times(1), Fault::drop_reply());
    let lost_delete = rig
        .proxy
        .inject(Match::delete("configmaps").times(1), Fault::drop_reply());
    let (running, runs) = rig
        .run(Controller::per_object_in(
            "words",
            rig.parents(),
            one_child_per_word,
        ))
        .await;
    let succeeded = async || runs.all().last().is_some_and(|run| run.error.is_none());
    eventually("a run that succeeds", succeeded).await;

    rig.put_parent("parent", "b").await;
    eventually("two failed runs", async || {
        runs.all().iter().filter(|run| run.error.is_some()).count() == 2
    })
    .await;
    eventually("a run that succeeds", succeeded).await;
    rig.assert_recovered(&running).await;
    assert_eq!((lost_apply.hits(), lost_delete.hits()), (1, 1));
    assert_eq!(rig.names().await, ["b", "parent"]);
    let created = Match::apply("configmaps").filter(|request| request.status() == Some(201));
    assert_eq!(
        (
            rig.proxy.count(created),
            rig.proxy.count(Match::delete("configmaps"))
        ),
        (2, 1)
    );
}

#[tokio::test]
async fn a_lost_reply_to_a_create_is_reported_as_possibly_committed() {
    let rig = Rig::new().await;
    let running = rig.start().await;
    let cx = running.context("creator");
    let lost = rig
        .proxy
        .inject(Match::create("configmaps"), Fault::drop_reply());
    let error = cx
        .create_dynamic(&config_maps(), &child("a", 1))
        .await
        .unwrap_err();
    assert!(error.may_have_committed(), "{error}");
    assert_eq!(lost.hits(), 1);
    assert!(cx.get::<ConfigMap>("a").await.unwrap().is_some());

    // One that never reached the server holds up no read.
    drop(lost);
    let _unsent = rig
        .proxy
        .inject(Match::create("configmaps"), Fault::reset());
    cx.create_dynamic(&config_maps(), &child("b", 1))
        .await
        .unwrap_err();
    assert!(cx.get::<ConfigMap>("b").await.unwrap().is_none());
    rig.assert_recovered(&running).await;
}

fn chosen(rig: &Rig) -> Query<Value> {
    Query::dynamic(&widgets())
        .namespace(&rig.namespace)
        .matching("chosen")
}

#[tokio::test]
async fn no_write_resurrects_a_deleted_object_or_reaches_its_successor() {
    let variant = async |recreate: bool, stale_cache: bool| {
        let rig = Rig::with_widgets().await;
        rig.put_widget("w", json!({"labels": {"chosen": ""}})).await;
        let (meeting, outcomes) = (Arc::new(Barrier::new(2)), Notes::new());
        let reconcile = async |widget: Object<Value>, cx: Context<(Arc<Barrier>, Notes<_>)>| {
            let (meeting, outcomes) = cx.state();
            meeting.wait().await;
            meeting.wait().await;
            let own = json!({"metadata": {"name": "w"}, "spec": {"size": 1}});
            let writes = [
                cx.apply_status(&widget, json!({"size": 1})).await,
                cx.patch(&widget, json!({"spec": {"size": 1}})).await,
                cx.apply_dynamic(&widgets(), &own).await,
                cx.delete(&widget).await,
            ];
            outcomes.push(writes.map(|write| {
                write
                    .map(|receipt| receipt.changed())
                    .map_err(|e| e.cause())
            }));
            Ok::<_, Error>(())
        };
        let controller = Controller::per_object_in("widget", chosen(&rig), reconcile);
        let manager = rig
            .manager()
            .0
            .add_with_state(controller, (meeting.clone(), outcomes.clone()));
        let running = manager.start().await.unwrap();

        meeting.wait().await;
        let held = stale_cache.then(|| rig.proxy.hold_watches(Match::any()));
        rig.plane.delete(&rig.widget_path("w")).await;
        let successor = if recreate {
            Some(rig.put_widget("w", json!({})).await)
        } else {
            None
        };
        if !stale_cache {
            eventually("a current cache", async || {
                running.find_stale_cache().await.is_none()
            })
            .await;
        }
        meeting.wait().await;
        let outcome = eventually("the writes", async || outcomes.all().pop()).await;
        assert_eq!(
            outcome,
            [
                Err(Cause::Gone),
                Err(Cause::Gone),
                Err(Cause::Gone),
                Ok(false)
            ]
        );
        drop(held);
        rig.assert_recovered(&running).await;
        assert_eq!(rig.plane.get_opt(&rig.widget_path("w")).await, successor);
    };
    join_all(
        [(false, false), (false, true), (true, false), (true, true)].map(|(a, b)| variant(a, b)),
    )
    .await;
}

#[tokio::test]
async fn an_eviction_or_binding_does_not_reach_a_successor() {
    let rig = Rig::new().await;
    let pods = format!("/api/v1/namespaces/{}/pods", rig.namespace);
    let pod =
        json!({"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    rig.plane.create(&pods, &pod).await;
    let running = rig.start().await;
    let cx = running.context("scheduler");
    let first = cx.get::<Metadata<Pod>>("a").await.unwrap().unwrap();
    rig.plane.delete(&format!("{pods}/a")).await;
    let successor = rig.plane.create(&pods, &pod).await;

    cx.evict(&first).await.unwrap();
    assert_eq!(
        cx.bind(&first, "node").await.unwrap_err().cause(),
        Cause::Gone
    );
    assert_eq!(rig.plane.get(&format!("{pods}/a")).await, successor);
    rig.assert_recovered(&running).await;
}

#[tokio::test]
async fn a_finalizer_is_neither_added_to_a_successor_nor_taken_from_it() {
    let variant = async |removing: bool| {
        let rig = Rig::with_widgets().await;
        let (path, finalizers) = (
            rig.widget_path("w"),
            if removing {
                json!([FINALIZER])
            } else {
                json!(null)
            },
        );
        rig.put_widget(
            "w",
            json!({"labels": {"chosen": ""}, "finalizers": finalizers}),
        )
        .await;
        if removing {
            rig.plane.delete(&path).await;
        }
        let in_flight = rig.proxy.inject(Match::patch("widgets"), Fault::hang());
        let controller =
            Controller::per_object_in("widget", chosen(&rig), async |_, _| Err("it ran"))
                .cleanup(FINALIZER, async |_, _| Ok::<_, Error>(Cleanup::Done));
        let (running, runs) = rig.run(controller).await;

        in_flight.wait_for_hits(1).await;
        if removing {
            rig.plane
                .patch(&path, json!({"metadata": {"finalizers": null}}))
                .await;
        } else {
            rig.plane.delete(&path).await;
        }
        let successor = rig.put_widget("w", json!({"finalizers": finalizers})).await;
        drop(in_flight);
        rig.assert_recovered(&running).await;
        assert_eq!(rig.plane.get(&path).await, successor);
        assert!(
            runs.all().iter().all(|run| run.error.is_none()),
            "{:#?}",
            runs.all()
        );
    };
    tokio::join!(variant(false), variant(true));
}

#[tokio::test]
async fn cleanup_runs_and_other_finalizers_stay_wherever_the_process_dies() {
    // The writes are: add the finalizer, make the side effect; undo it, remove the finalizer.
    let variant = async |deleting: bool, writes: usize| {
        let rig = Rig::new().await;
        rig.put_parent("parent", 1).await;
        rig.plane
            .patch(
                &rig.path("parent"),
                json!({"metadata": {"finalizers": ["other.test/keep"]}}),
            )
            .await;
        let cleanups = Notes::new();
        let start =
            async || {
                let reconcile = async |_, cx: Context<Notes<()>>| {
                    cx.apply_dynamic(&config_maps(), &child("effect", 1))
                        .unowned()
                        .await
                        .map(drop)
                };
                let controller = Controller::per_object_in("effect", rig.parents(), reconcile)
                    .cleanup(FINALIZER, async |_, cx| {
                        if let Some(effect) = cx.get::<ConfigMap>("effect").await? {
                            cx.delete(&effect).await?;
                        }
                        cx.state().push(());
                        Ok::<_, Error>(Cleanup::Done)
                    });
                rig.manager()
                    .0
                    .add_with_state(controller, cleanups.clone())
                    .start()
                    .await
                    .unwrap()
            };
        let paused = rig.proxy.inject(Match::list("configmaps"), Fault::hang());
        let doomed = start().await;
        let mut paused = Some(paused);
        if deleting {
            paused = None;
            rig.wait_for_value("effect", "1").await;
            wait_until_at_rest(&doomed).await;
        }
        let crash = rig.proxy.crash_after(writes, Match::any());
        drop(paused);
        if !deleting {
            crash.wait().await;
        }
        rig.remove("parent").await;
        crash.wait().await;
        drop(doomed);
        drop(crash);

        let running = start().await;
        eventually("our finalizer to go", async || {
            rig.plane.get(&rig.path("parent")).await["metadata"]["finalizers"]
                == json!(["other.test/keep"])
        })
        .await;
        rig.assert_recovered(&running).await;
        assert_eq!(rig.names().await, ["parent"]);
        assert_eq!(cleanups.all().is_empty(), !deleting && writes == 0);
    };
    join_all(
        [false, true]
            .into_iter()
            .flat_map(|deleting| (0..=2).map(move |n| variant(deleting, n))),
    )
    .await;
}
