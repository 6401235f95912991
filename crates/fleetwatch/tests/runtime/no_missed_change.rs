//! G1: when anything that a run read or wrote has changed, its key runs again.

use fleetwatch::{Index, prelude::*};
use fleetwatch_testenv::Match;
use serde_json::json;

use crate::fixture::{Fixture, Gate, NOTHING, Valued, caught_up, child, config_maps, names, read};

#[tokio::test]
async fn an_object_that_was_not_found_wakes_when_it_comes_changes_and_goes() {
    let f = Fixture::new().await;
    let probe = f.probe(|cx| async move { read(&cx, "a").await }).await;
    assert_eq!(probe.saw().await, ["-"]);
    for value in ["1", "2"] {
        f.put("a", value).await;
        assert_eq!(probe.saw().await, [value]);
    }
    f.delete("a").await;
    assert_eq!(probe.saw().await, ["-"]);
}

#[tokio::test]
async fn an_empty_list_wakes_for_its_first_object() {
    let f = Fixture::new().await;
    let probe = f
        .probe(|cx| async move {
            Ok(names(
                &cx.list::<Valued>().namespace(cx.own_namespace()).await?,
            ))
        })
        .await;
    assert_eq!(probe.saw().await, [""]);
    f.put("a", "1").await;
    assert_eq!(probe.saw().await, ["a"]);
}

#[tokio::test]
async fn entering_and_leaving_any_kind_of_selection_wakes_and_staying_outside_does_not() {
    static BY_VALUE: Index<Valued> = Index::new(|map| vec![map.data.value.clone()]);
    type Narrow = fn(fleetwatch::List<Valued>) -> fleetwatch::List<Valued>;
    let selections: [(&str, Narrow); 6] = [
        ("label", |list| list.matching("side=in")),
        ("negated label", |list| {
            list.matching("side notin (out,far)")
        }),
        ("dedicated label", |list| {
            list.matching("side=in").dedicated()
        }),
        ("field", |list| list.fields("data.value=in")),
        ("negated field", |list| {
            list.fields("data.value!=out,data.value!=far")
        }),
        ("index", |list| list.indexed(&BY_VALUE, "in")),
    ];
    for (selection, narrow) in selections {
        let f = Fixture::new().await;
        let probe = f
            .probe(move |cx| async move {
                Ok(names(
                    &narrow(cx.list().namespace(cx.own_namespace())).await?,
                ))
            })
            .await;
        assert_eq!(probe.saw().await, [""], "{selection}");
        for (side, expected) in [
            ("out", &NOTHING[..]),
            ("in", &["a"]),
            ("out", &[""]),
            ("far", &NOTHING),
        ] {
            f.put_labelled("a", side, json!({"side": side})).await;
            assert_eq!(probe.saw().await, expected, "{selection}, moving {side}");
        }
    }
}

#[tokio::test]
async fn a_change_during_the_run_runs_it_again() {
    static AFTER_READ: Gate = Gate::new();
    let f = Fixture::new().await;
    f.put("a", "1").await;
    let probe = f
        .probe(|cx| async move {
            let value = read(&cx, "a").await;
            AFTER_READ.pass().await;
            value
        })
        .await;
    AFTER_READ.wait_for_arrivals(1).await;
    f.put("a", "2").await;
    caught_up(&probe.started).await;
    AFTER_READ.open();
    assert_eq!(probe.saw().await, ["1", "2"]);
}

#[tokio::test]
async fn a_replacement_during_a_watch_gap_wakes_although_the_view_is_the_same() {
    let f = Fixture::new().await;
    f.put("a", "1").await;
    let probe = f.probe(|cx| async move { read(&cx, "a").await }).await;
    assert_eq!(probe.saw().await, ["1"]);
    let gap = f.proxy.miss_events(Match::any());
    f.delete("a").await;
    f.put("a", "1").await;
    drop(gap);
    assert_eq!(probe.saw().await, ["1"]);
}

#[tokio::test]
async fn a_success_replaces_the_dependencies() {
    let f = Fixture::new().await;
    f.put("pointer", "a").await;
    let probe = f
        .probe(|cx| async move { read(&cx, &read(&cx, "pointer").await?).await })
        .await;
    assert_eq!(probe.saw().await, ["-"]);
    f.put("pointer", "b").await;
    assert_eq!(probe.saw().await, ["-"]);
    f.put("a", "1").await;
    assert_eq!(probe.saw().await, NOTHING);
    f.put("b", "2").await;
    assert_eq!(probe.saw().await, ["2"]);
}

#[tokio::test]
async fn a_failure_keeps_the_dependencies_of_the_last_success_and_its_own() {
    let hour = std::time::Duration::from_secs(3600);
    for failure in ["error", "panic"] {
        let f = Fixture::new().await;
        let reconcile = |cx: Context| async move {
            let mode = read(&cx, "mode").await?;
            read(
                &cx,
                if mode == "-" {
                    "of-success"
                } else {
                    "of-failure"
                },
            )
            .await?;
            assert_ne!(mode, "panic");
            if mode == "error" {
                Err(Error::other("on purpose"))
            } else {
                Ok(())
            }
        };
        let started = f
            .start(Controller::per_cluster("c", reconcile).backoff(hour, hour))
            .await;
        started.wait_for_runs(1).await;
        for (earlier, name) in ["mode", "of-success", "of-failure"].into_iter().enumerate() {
            f.put(name, failure).await;
            let run = started.wait_for_runs(earlier + 2).await.pop().unwrap();
            assert!(
                run.error.is_some() && run.reasons[0].to_string().contains(name),
                "{run:?}"
            );
        }
    }
}

#[tokio::test]
async fn what_a_run_only_wrote_wakes_it() {
    let f = Fixture::new().await;
    f.put("patched", "theirs").await;
    let reconcile = |cx: Context| async move {
        cx.apply_dynamic(&config_maps(), &child("applied", "ours"))
            .await?;
        cx.set_dynamic(&config_maps(), "s")
            .namespace(cx.own_namespace())
            .apply([child("member", "ours")])
            .await?;
        let target = cx.get::<Valued>("patched").untracked().await?.unwrap();
        cx.patch(&target, json!({"data": {"value": "ours"}}))
            .await?;
        match cx
            .create_dynamic(&config_maps(), &child("created", "ours"))
            .await
        {
            Err(error) if error.cause() != Cause::AlreadyExists => Err(error),
            _ => Ok(()),
        }
    };
    let started = f.start(Controller::per_cluster("c", reconcile)).await;
    assert_eq!(started.new_writes().await.len(), 4);
    for (name, repair) in [
        ("applied", "apply applied"),
        ("member", "apply member"),
        ("patched", "patch patched"),
    ] {
        f.patch(name, json!({"data": {"value": "drift"}})).await;
        assert_eq!(started.new_writes().await, [repair]);
    }
    for name in ["applied", "member", "created"] {
        f.delete(name).await;
        assert_eq!(started.new_writes().await, [format!("create {name}")]);
    }
}
