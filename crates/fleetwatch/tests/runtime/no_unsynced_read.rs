//! G2: a read gives a complete snapshot, waits for one, or fails with a cause. It never says "empty"
//! for "unknown", and its key runs again when the cause clears.

use std::time::Duration;

use fleetwatch::prelude::*;
use fleetwatch_testenv::{Fault, Grant, Match, eventually};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Valued, names, read, tuned, widget_crd},
    support::{config_map, refuse_streamed_lists},
};

async fn list(cx: Context) -> Result<String> {
    Ok(names(
        &cx.list::<Valued>().namespace(cx.own_namespace()).await?,
    ))
}

#[tokio::test]
async fn a_read_waits_for_the_last_page_of_the_first_list() {
    let f = Fixture::new().await;
    for name in ["a", "b", "c"] {
        f.put(name, "1").await;
    }
    let _paged = refuse_streamed_lists(&f.proxy);
    let _pages = f
        .proxy
        .inject(Match::list("configmaps"), Fault::set_param("limit", "2"));
    let last_page = f.proxy.inject(
        Match::list("configmaps").query_contains("continue="),
        Fault::hang(),
    );
    let probe = f.probe(list).await;
    last_page.wait_for_hits(1).await;
    assert_eq!(probe.started.controllers().await[0].runs, 0);
    drop(last_page);
    assert_eq!(probe.saw().await, ["a,b,c"]);
}

#[tokio::test]
async fn a_cache_that_loads_too_slowly_fails_the_read_and_wakes_it_once_loaded() {
    let f = Fixture::new().await;
    f.put("a", "1").await;
    let hang = f
        .proxy
        .inject(Match::any().resource("configmaps"), Fault::hang());
    let probe = f
        .probe_with(
            tuned(|tuning| tuning.sync_timeout(Duration::from_millis(50))),
            list,
        )
        .await;
    probe.started.wait_for_runs(1).await;
    drop(hang);
    assert_eq!(probe.saw().await, ["NotSynced", "a"]);
}

#[tokio::test]
async fn a_forbidden_read_names_verb_and_resource_at_once_and_runs_again_when_allowed() {
    let f = Fixture::new().await;
    f.put("a", "1").await;
    let identity = f.plane.identity(&f.namespace, "nobody", []).await;
    // A read that waited would outlast the test.
    let patient = tuned(|tuning| tuning.sync_timeout(Duration::from_secs(3600)));
    let probe = f
        .probe_with(|manager| patient(manager).config(identity.config()), list)
        .await;
    let error = probe.results().await.remove(0).unwrap_err();
    assert_eq!(error.cause(), Cause::Forbidden);
    let names_right = |verb| {
        error
            .to_string()
            .contains(&format!(r#"cannot {verb} resource "configmaps""#))
    };
    assert!(names_right("list") || names_right("watch"), "{error}");

    identity
        .grant([Grant::new("", &["configmaps"], &["list", "watch"]).in_namespace(&f.namespace)])
        .await;
    assert_eq!(probe.saw().await, ["a"]);
}

#[tokio::test]
async fn a_kind_that_is_not_served_fails_reads_and_writes_which_run_again_when_it_is() {
    fn kind() -> Kind {
        Kind::new("late.example.com/v1", "Widget")
    }
    fn widget(name: &str) -> Value {
        json!({"metadata": {"name": name}})
    }
    let f = Fixture::new().await;
    let probes = [
        f.probe(|cx| async move {
            Ok(names(
                &cx.list_dynamic::<Value>(&kind()).matching("x=y").await?,
            ))
        })
        .await,
        f.probe(|cx| async move {
            cx.get_dynamic::<Value>(&kind(), "x")
                .await
                .map(|_| String::new())
        })
        .await,
        f.probe(|cx| async move {
            cx.apply_dynamic(&kind(), &widget("a"))
                .await
                .map(|_| String::new())
        })
        .await,
        f.probe(|cx| async move {
            cx.set_dynamic(&kind(), "s")
                .apply([widget("b")])
                .await
                .map(|_| String::new())
        })
        .await,
    ];
    for probe in &probes {
        assert_eq!(probe.saw().await, ["NotServed"]);
    }
    f.plane.install_crds([widget_crd(kind().group())]).await;
    for (position, probe) in probes.iter().enumerate() {
        let recovered = async || probe.saw().await.last().is_some_and(String::is_empty);
        eventually(format!("probe {position} to succeed"), recovered).await;
    }
}

#[tokio::test]
async fn an_object_that_does_not_decode_fails_only_the_reads_that_include_it() {
    let f = Fixture::new().await;
    f.put_labelled("good", "1", json!({"good": "yes"})).await;
    f.plane
        .apply(config_map(
            &f.namespace,
            "bad",
            json!({}),
            json!({"other": "1"}),
        ))
        .await;
    let (_manager, cx) = f.context().await;
    let all = || cx.list::<Valued>().namespace(&f.namespace);
    assert_eq!(read(&cx, "good").await.unwrap(), "1");
    assert_eq!(names(&all().matching("good").await.unwrap()), "good");
    assert_eq!(
        all()
            .each()
            .await
            .unwrap()
            .iter()
            .map(Result::is_ok)
            .collect::<Vec<_>>(),
        [false, true]
    );
    for error in [
        read(&cx, "bad").await.unwrap_err(),
        all().await.unwrap_err(),
    ] {
        assert_eq!(
            (error.cause(), error.object()),
            (Cause::Undecodable, Some(&*format!("{}/bad", f.namespace)))
        );
    }

    let probe = f.probe(list).await;
    assert_eq!(probe.saw().await, ["Undecodable"]);
    f.put("bad", "2").await;
    assert_eq!(probe.saw().await, ["bad,good"]);
}

#[tokio::test]
async fn an_unreachable_server_fails_a_new_read_while_a_loaded_cache_serves_and_says_it_is_stale() {
    let f = Fixture::new().await;
    f.put("a", "1").await;
    let (manager, cx) = f.context().await;
    assert_eq!(read(&cx, "a").await.unwrap(), "1");
    let _outage = f.proxy.refuse_connections();
    eventually("staleness", async || {
        manager.home().informers()[0].stale_for
    })
    .await;
    assert_eq!(read(&cx, "a").await.unwrap(), "1");
    assert_eq!(
        cx.get::<Secret>("a").await.unwrap_err().cause(),
        Cause::Unreachable
    );
}
