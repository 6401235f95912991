//! The forms of reading: dynamic, metadata-only, untracked and live reads, informer handles and change streams.

use std::time::Duration;

use fleetwatch::{Change, Changes, Index, ObjectName, kube::api::DynamicObject, prelude::*};
use fleetwatch_testenv::{Fault, Match, eventually};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use serde_json::{Value, json};

use crate::fixture::{Fixture, NOTHING, Valued, caught_up, names, read, tuned, widgets};

#[tokio::test]
async fn discovery_finds_kinds_that_dynamic_reads_can_then_read() {
    let f = Fixture::with_widgets().await;
    f.put_widget("w", json!({"size": 3})).await;
    let (manager, cx) = f.context().await;
    let served = manager.home().served_kinds().await.unwrap();
    for (kind, plural, namespaced) in [
        (widgets(), "widgets", true),
        (Kind::of::<Namespace>(), "namespaces", false),
    ] {
        let entries: Vec<_> = served
            .iter()
            .filter(|one| one.kind == kind)
            .map(|one| (&*one.plural, one.namespaced))
            .collect();
        assert_eq!(entries, [(plural, namespaced)]);
    }
    let widget = cx
        .get_dynamic::<DynamicObject>(&widgets(), "w")
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        (
            &widget.data["spec"]["size"],
            &widget.metadata.managed_fields
        ),
        (&json!(3), &None)
    );
    let namespace = cx
        .get_dynamic::<Value>(&Kind::new("v1", "Namespace"), &f.namespace)
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        [&namespace["apiVersion"], &namespace["kind"]],
        ["v1", "Namespace"]
    );
}

#[tokio::test]
async fn a_read_that_makes_no_sense_is_invalid() {
    static OF_NAMESPACES: Index<Namespace> = Index::new(|_| Vec::new());
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    for error in [
        cx.list::<Valued>().matching("a b").await.unwrap_err(),
        cx.list::<Valued>().fields("a").await.unwrap_err(),
        cx.list::<Valued>().namespace("").await.unwrap_err(),
        cx.list::<Valued>()
            .indexed(&OF_NAMESPACES, "a")
            .await
            .unwrap_err(),
        cx.list::<Valued>()
            .namespace(&f.namespace)
            .fields("data.value=1")
            .dedicated()
            .await
            .unwrap_err(),
        cx.get::<Namespace>("a").namespace("a").await.unwrap_err(),
        cx.list_dynamic::<Labels>(&Kind::new("v1", "Node"))
            .namespace("a")
            .await
            .unwrap_err(),
    ] {
        assert_eq!(error.cause(), Cause::Invalid, "{error}");
    }
}

#[tokio::test]
async fn a_name_that_no_object_can_have_is_not_found() {
    let f = Fixture::new().await;
    f.put("a", "1").await;
    let (_manager, cx) = f.context().await;
    for name in ["", "a/status", "a?b", "..", "a,b=c"] {
        let get = || cx.get::<Valued>(name);
        for (mode, read) in [
            ("cached", get()),
            ("dedicated", get().dedicated()),
            ("live", get().live_untracked()),
        ] {
            assert!(matches!(read.await, Ok(None)), "{mode} {name:?}");
        }
    }
}

#[tokio::test]
async fn a_metadata_read_asks_the_server_for_nothing_else() {
    let f = Fixture::new().await;
    f.put_labelled("a", "1", json!({"x": "y"})).await;
    let (_manager, cx) = f.context().await;
    let metadata = cx.get::<Metadata<ConfigMap>>("a").await.unwrap().unwrap();
    assert_eq!(metadata.labels.as_ref().unwrap()["x"], "y");
    assert_eq!(metadata.uid(), f.get("a").await["metadata"]["uid"]);
    f.proxy
        .wait_for_watches(Match::watch("configmaps"), 1)
        .await;
    let requests = f
        .proxy
        .requests_matching(Match::any().resource("configmaps"));
    assert!(
        requests
            .iter()
            .all(|request| request.accept().contains("as=PartialObjectMetadata")),
        "{requests:?}"
    );
}

#[tokio::test]
async fn an_untracked_read_uses_the_cache_and_wakes_nobody() {
    let f = Fixture::new().await;
    let probe = f
        .probe(|cx| async move {
            Ok(names(
                &cx.list::<Valued>()
                    .namespace(cx.own_namespace())
                    .untracked()
                    .await?,
            ))
        })
        .await;
    assert_eq!(probe.saw().await, [""]);
    f.put("a", "1").await;
    assert_eq!(probe.saw().await, NOTHING);
    assert_eq!(probe.started.home().informers()[0].objects, 1);
}

#[tokio::test]
async fn a_live_read_asks_the_server_and_watches_nothing() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    assert!(
        cx.get::<Valued>("a")
            .live_untracked()
            .await
            .unwrap()
            .is_none()
    );
    for (name, value, team) in [("a", "1", "x"), ("b", "2", "x"), ("c", "2", "y")] {
        f.put_labelled(name, value, json!({"team": team})).await;
    }
    assert_eq!(
        cx.get::<Valued>("a")
            .live_untracked()
            .await
            .unwrap()
            .unwrap()
            .data
            .value,
        "1"
    );
    let selected = cx
        .list::<Valued>()
        .namespace(&f.namespace)
        .matching("team=x")
        .fields("data.value=2");
    assert_eq!(names(&selected.live_untracked().await.unwrap()), "b");
    assert_eq!(f.proxy.count(Match::watch("configmaps")), 0);
}

#[tokio::test]
async fn an_informer_starts_on_first_use_is_shared_and_stops_when_idle() {
    let f = Fixture::new().await;
    let manager = f
        .start_with(tuned(|tuning| tuning.idle_grace(Duration::from_millis(20))))
        .await;
    assert_eq!(f.proxy.count(Match::any().resource("configmaps")), 0);
    for value in ["1", "2"] {
        f.put("a", value).await;
        let readers = [manager.context("first"), manager.context("second")];
        for cx in &readers {
            assert_eq!(read(cx, "a").await.unwrap(), value);
        }
        f.proxy
            .wait_for_watches(Match::watch("configmaps"), 1)
            .await;
        assert_eq!(manager.home().informers()[0].dependents, 2);
        drop(readers);
        eventually("no informer", async || {
            manager.home().informers().is_empty()
        })
        .await;
        f.proxy.wait_for_watches(Match::any(), 0).await;
    }
}

#[tokio::test]
async fn an_informer_handle_fails_until_synced_and_then_reads_its_selection_at_once() {
    static BY_VALUE: Index<Valued> = Index::new(|map| vec![map.data.value.clone()]);
    let f = Fixture::new().await;
    f.put_parent("a", "1").await;
    f.put_parent("b", "2").await;
    f.put("unselected", "2").await;
    let (manager, _) = f.context().await;
    let hang = f
        .proxy
        .inject(Match::any().resource("configmaps"), Fault::hang());
    let informer = manager.home().informer(f.parents()).unwrap();
    assert_eq!(
        (informer.is_synced(), informer.list().unwrap_err().cause()),
        (false, Cause::NotSynced)
    );
    drop(hang);
    informer.synced().await.unwrap();

    assert_eq!(names(&informer.list().unwrap()), "a,b");
    assert_eq!(names(&informer.indexed(&BY_VALUE, "2").unwrap()), "b");
    let has = |name| {
        let name = ObjectName::namespaced(&f.namespace, name);
        let has = informer.get(&name).unwrap().is_some();
        assert_eq!(informer.contains(&name).unwrap(), has);
        has
    };
    assert_eq!([has("a"), has("unselected")], [true, false]);
    f.put_parent("a", "2").await;
    caught_up(&manager).await;
    assert_eq!(names(&informer.indexed(&BY_VALUE, "2").unwrap()), "a,b");
    drop(manager);
    assert_eq!(informer.list().unwrap_err().cause(), Cause::Stopped);
}

/// What has been delivered by the time that the caches are current.
async fn delivered(manager: &fleetwatch::Handle, changes: &mut Changes<Valued>) -> Vec<String> {
    caught_up(manager).await;
    let ready = std::iter::from_fn(|| {
        futures::FutureExt::now_or_never(tokio::task::unconstrained(changes.next()))?
    });
    let describe = |change: Change<Valued>| match change {
        Change::Added(new) => format!("+{}={}", new.name(), new.data.value),
        Change::Updated { old, new } => {
            format!("{}:{}>{}", new.name(), old.data.value, new.data.value)
        }
        Change::Deleted(old) => format!("-{}={}", old.name(), old.data.value),
        Change::Undecodable { object, .. } => format!("?{}", object.name.name()),
        other => format!("{other:?}"),
    };
    ready.map(describe).collect()
}

#[tokio::test]
async fn a_change_stream_replays_folds_updates_and_never_loses_a_delete() {
    let f = Fixture::new().await;
    f.put("a", "1").await;
    f.put("b", "1").await;
    let (manager, _) = f.context().await;
    let informer = manager.home().informer(f.query::<Valued>()).unwrap();
    let mut early = informer.changes();
    informer.synced().await.unwrap();
    let mut changes = informer.changes();
    for stream in [&mut early, &mut changes] {
        assert_eq!(
            delivered(&manager, stream).await,
            ["+a=1", "+b=1", "Synced"]
        );
    }

    for value in ["2", "3", "4"] {
        f.put("a", value).await;
    }
    f.delete("b").await;
    f.put("b", "5").await;
    f.put("brief", "1").await;
    f.delete("brief").await;
    assert_eq!(
        delivered(&manager, &mut changes).await,
        ["a:1>4", "-b=1", "+b=5", "+brief=1", "-brief=1"]
    );

    f.patch("a", json!({"data": {"value": null}})).await;
    assert_eq!(delivered(&manager, &mut changes).await, ["?a"]);
    f.put("a", "6").await;
    assert_eq!(delivered(&manager, &mut changes).await, ["a:4>6"]);
    drop(manager);
    assert!(changes.next().await.is_none());
}
