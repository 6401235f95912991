//! A key reads its own writes, however late their events arrive (G4).

use std::time::Duration;

use fleetwatch::{k8s_openapi::api::core::v1::ConfigMap, prelude::*};
use fleetwatch_testenv::{Fault, Injection, Match, eventually};
use futures::future::join_all;
use serde_json::{Value, json};

use super::rig::{
    Notes, Rig, child, config_maps, one_child_per_word, pages, value_of, watches, widgets,
};
use crate::support::Runs;

fn delay_events(rig: &Rig) -> Injection {
    rig.proxy.inject(
        Match::any(),
        Fault::delay_events(Duration::from_millis(300)),
    )
}

async fn wait_for_successes(runs: &Runs, count: usize) {
    let successes = || runs.all().iter().filter(|run| run.error.is_none()).count();
    eventually(format!("{count} runs that succeed"), async || {
        successes() >= count
    })
    .await;
}

#[tokio::test]
async fn no_child_is_created_twice() {
    let variant = async |metadata: Value, lose_reply: bool, dedicated: bool| {
        let rig = Rig::new().await;
        let _delay = delay_events(&rig);
        let creates = Match::create("configmaps");
        let _lost = lose_reply.then(|| {
            rig.proxy
                .inject(creates.clone().times(1), Fault::drop_reply())
        });
        let body = json!({"metadata": metadata});
        let controller = Controller::per_cluster("creator", move |cx: Context| {
            let (owned, body) = (
                cx.list::<ConfigMap>().namespace(cx.own_namespace()).owned(),
                body.clone(),
            );
            async move {
                if (if dedicated { owned.dedicated() } else { owned })
                    .await?
                    .is_empty()
                {
                    cx.create_dynamic(&config_maps(), &body).await?;
                    // The next run starts long before the event arrives.
                    cx.requeue_after(Duration::ZERO);
                }
                Ok::<_, Error>(())
            }
        });
        let (running, runs) = rig.run(controller).await;

        wait_for_successes(&runs, if lose_reply { 1 } else { 2 }).await;
        rig.assert_recovered(&running).await;
        assert_eq!(
            (rig.proxy.count(creates), rig.names().await.len()),
            (1, 1),
            "{:#?}",
            runs.all()
        );
    };
    let mut variants = Vec::new();
    for metadata in [json!({"name": "child"}), json!({"generateName": "child-"})] {
        for (lose_reply, dedicated) in [(false, false), (true, false), (false, true), (true, true)]
        {
            variants.push(variant(metadata.clone(), lose_reply, dedicated));
        }
    }
    join_all(variants).await;
}

#[tokio::test]
async fn no_older_status_is_read_back() {
    let variant = async |lose_reply: bool| {
        let rig = Rig::with_widgets().await;
        rig.put_widget("w", json!({})).await;
        let _delay = delay_events(&rig);
        let _lost = lose_reply.then(|| {
            rig.proxy.inject(
                Match::apply("widgets").skip(1).times(1),
                Fault::drop_reply(),
            )
        });
        let count = async |widget: Object<Value>, cx: Context<Notes<i64>>| {
            let size = widget["status"]["size"].as_i64().unwrap_or_default();
            cx.state().push(size);
            if size < 3 {
                cx.apply_status(&widget, json!({"size": size + 1})).await?;
                cx.requeue_after(Duration::ZERO);
            }
            Ok::<_, Error>(())
        };
        let (seen, all) = (
            Notes::new(),
            Query::dynamic(&widgets()).namespace(&rig.namespace),
        );
        let manager = rig
            .manager()
            .0
            .add_with_state(Controller::per_object_in("count", all, count), seen.clone());
        let running = manager.start().await.unwrap();

        eventually("the count to end", async || seen.all().contains(&3)).await;
        assert_eq!(seen.all()[..4], [0, 1, 2, 3]);
        rig.assert_recovered(&running).await;
    };
    tokio::join!(variant(false), variant(true));
}

#[tokio::test]
async fn a_set_prunes_by_its_own_writes_and_not_by_a_cache_that_lacks_them() {
    let rig = Rig::new().await;
    let _delay = delay_events(&rig);
    let running = rig.start().await;
    let cx = running.context("sets");
    let apply = async |set: &str, names: &[&str]| {
        let set = cx
            .set_dynamic(&config_maps(), set)
            .namespace(&rig.namespace);
        let receipt = set
            .apply(names.iter().map(|name| child(name, 1)))
            .await
            .unwrap();
        receipt
            .removed
            .iter()
            .map(|name| name.name().to_owned())
            .collect::<Vec<_>>()
    };

    apply("first", &["moved", "pruned"]).await;
    assert_eq!(apply("first", &["moved"]).await, ["pruned"]);
    apply("second", &["moved"]).await;
    assert_eq!(apply("first", &["pruned"]).await, [""; 0]);
    assert_eq!(rig.names().await, ["moved", "pruned"]);
    rig.assert_recovered(&running).await;
}

#[tokio::test]
async fn an_object_that_has_left_the_set_unseen_is_not_pruned() {
    let rig = Rig::new().await;
    rig.put_parent("parent", "edited released replaced").await;
    let (running, runs) = rig
        .run(Controller::per_object_in(
            "words",
            rig.parents().dedicated(),
            one_child_per_word,
        ))
        .await;
    wait_for_successes(&runs, 1).await;
    rig.assert_recovered(&running).await;

    let held = rig
        .proxy
        .hold_watches(watches().filter(|watch| watch.param("labelSelector").is_none()));
    rig.plane
        .patch(
            &rig.path("edited"),
            json!({"data": {"note": "still a member"}}),
        )
        .await;
    rig.plane
        .patch(
            &rig.path("released"),
            json!({"metadata": {"labels": null, "ownerReferences": null}}),
        )
        .await;
    rig.remove("replaced").await;
    rig.put("replaced", "someone else's").await;
    rig.put_parent("parent", "").await;
    wait_for_successes(&runs, 2).await;
    assert_eq!(rig.names().await, ["parent", "released", "replaced"]);
    drop(held);
    rig.assert_recovered(&running).await;
    assert_eq!(rig.names().await, ["parent", "released", "replaced"]);
}

#[tokio::test]
async fn each_verb_is_visible_to_the_next_read_in_every_informer() {
    let rig = Rig::new().await;
    let _delay = delay_events(&rig);
    let running = rig.start().await;
    let cx = running.context("verbs");
    let read = async || {
        let all = || cx.list::<ConfigMap>().namespace(&rig.namespace);
        let (all, marked) = tokio::try_join!(all(), all().matching("marked").dedicated()).unwrap();
        (
            all.first().map(|map| value_of(map).to_owned()),
            marked.len(),
        )
    };
    assert_eq!(read().await, (None, 0));

    cx.apply_dynamic(&config_maps(), &child("a", 1))
        .await
        .unwrap();
    assert_eq!(read().await, (Some("1".into()), 0));
    let target = cx.get::<ConfigMap>("a").await.unwrap().unwrap();
    cx.patch(
        &target,
        json!({"metadata": {"labels": {"marked": ""}}, "data": {"value": "2"}}),
    )
    .await
    .unwrap();
    assert_eq!(read().await, (Some("2".into()), 1));
    cx.patch(&target, json!({"metadata": {"labels": {"marked": null}}}))
        .await
        .unwrap();
    assert_eq!(read().await, (Some("2".into()), 0));
    cx.delete(&target).await.unwrap();
    assert_eq!(read().await, (None, 0));
    rig.assert_recovered(&running).await;
}

#[tokio::test]
async fn a_read_that_waits_too_long_fails_as_lagging_and_a_relist_heals_it() {
    let rig = Rig::new().await;
    let _stuck = rig.proxy.hold_watches(watches());
    let relist = rig.proxy.inject(pages().skip(1), Fault::hang());
    let controller = Controller::per_cluster("writer", async |cx: Context<Notes<_>>| {
        if cx.state().all().is_empty() {
            cx.apply_dynamic(&config_maps(), &child("a", 1)).await?;
        }
        let found = cx.get::<ConfigMap>("a").await;
        cx.state().push(
            found
                .map(|found| found.is_some())
                .map_err(|error| error.cause()),
        );
        Ok::<_, Error>(())
    });
    let reads = Notes::new();
    let manager = rig
        .manager()
        .0
        .tune(|tuning| tuning.own_write_timeout(Duration::from_millis(200)));
    let running = manager
        .add_with_state(controller, reads.clone())
        .start()
        .await
        .unwrap();

    relist.wait_for_hits(1).await;
    eventually("the failed read", async || {
        reads.all() == [Err(Cause::Lagging)]
    })
    .await;
    // Nobody else waits for that write.
    assert!(
        running
            .context("other")
            .get::<ConfigMap>("a")
            .await
            .unwrap()
            .is_none()
    );
    drop(relist);
    eventually("the healed read", async || {
        reads.all().last() == Some(&Ok(true))
    })
    .await;
    rig.assert_recovered(&running).await;
}
