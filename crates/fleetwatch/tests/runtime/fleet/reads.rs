//! Reads, streams and sources that cross clusters.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use fleetwatch::{
    Change, FleetChange, FleetChanges, Watch, k8s_openapi::api::core::v1::ConfigMap, prelude::*,
};
use fleetwatch_testenv::{Fault, FaultProxy, Match, eventually};
use serde_json::json;

use super::{Listed, healthy_members};
use crate::{
    in_memory::shared_plane,
    support::{config_map, config_map_path, loads, manager},
};

type Seen = Arc<Mutex<String>>;

async fn seen(seen: &Seen, expected: &str) {
    eventually(expected, async || {
        let seen = seen.lock().unwrap().clone();
        (seen == expected).then_some(()).ok_or(seen)
    })
    .await;
}

fn outcome<T: std::fmt::Debug>(result: Result<T>) -> String {
    result.map_or_else(
        |error| format!("{:?}", error.cause()),
        |value| format!("{value:?}"),
    )
}

#[tokio::test]
async fn a_read_in_a_member_follows_its_joining_its_objects_and_its_leaving() {
    let plane = shared_plane().await;
    let (namespace, members, state) = (
        plane.namespace("across").await,
        Listed::new(),
        Seen::default(),
    );
    let read = async |cx: Context<Seen>| {
        let found = async { cx.cluster("m").await?.get::<ConfigMap>("a").await }.await;
        *cx.state().lock().unwrap() = outcome(found.map(|found| found.is_some()));
        Ok::<_, Error>(())
    };
    let manager = manager(plane.config(), &namespace)
        .0
        .members(members.provider());
    let _running = manager
        .add_with_state(Controller::per_cluster("read", read), state.clone())
        .start()
        .await
        .unwrap();
    seen(&state, "UnknownCluster").await;
    members.put("m", Err(Error::other("no Secret")));
    seen(&state, "Other").await;
    members.add("m", plane.config());
    seen(&state, "false").await;
    plane
        .apply(config_map(&namespace, "a", json!({}), json!({})))
        .await;
    seen(&state, "true").await;
    members.remove("m");
    seen(&state, "UnknownCluster").await;
}

#[tokio::test]
async fn a_fleet_wide_read_gives_each_member_its_own_result() {
    let plane = shared_plane().await;
    let (namespace, members, state) = (
        plane.namespace("wide").await,
        Listed::new(),
        Seen::default(),
    );
    let [hanging, refusing] = [(); 2].map(|()| FaultProxy::start(plane).unwrap());
    let faults = (
        hanging.inject(loads("configmaps"), Fault::hang()),
        refusing.refuse_connections(),
    );
    members
        .add("a", plane.config())
        .add("b", hanging.config())
        .add("c", refusing.config());
    let read = async |cx: Context<Seen>| {
        let lists = cx
            .list::<ConfigMap>()
            .namespace(cx.own_namespace())
            .in_each_member()
            .await?;
        let counts: Vec<_> = lists
            .into_values()
            .map(|list| outcome(list.map(|list| list.len())))
            .collect();
        *cx.state().lock().unwrap() = counts.join(" ");
        Ok::<_, Error>(())
    };
    let hour = Duration::from_secs(3600);
    let manager = manager(plane.config(), &namespace)
        .0
        .members(members.provider());
    let manager = manager.tune(|tuning| tuning.sync_timeout(hour).request_timeout(hour));
    let _running = manager
        .add_with_state(Controller::per_cluster("read", read), state.clone())
        .start()
        .await
        .unwrap();
    seen(&state, "0 NotSynced Unreachable").await;
    plane
        .apply(config_map(&namespace, "x", json!({}), json!({})))
        .await;
    seen(&state, "1 NotSynced Unreachable").await;
    members.remove("b");
    drop(faults);
    seen(&state, "1 1").await;
}

async fn next(changes: &mut FleetChanges<ConfigMap>, count: usize) -> Vec<String> {
    let mut steps = Vec::new();
    while steps.len() < count {
        steps.push(
            match tokio::time::timeout(Duration::from_secs(60), changes.next())
                .await
                .unwrap()
                .unwrap()
            {
                FleetChange::Joined(member) => format!("{member} joined"),
                FleetChange::Changed(member, Change::Added(object)) => {
                    format!("{member} has {}", object.name())
                }
                FleetChange::Changed(member, Change::Deleted(object)) => {
                    format!("{member} lost {}", object.name())
                }
                FleetChange::Changed(member, Change::Synced) => format!("{member} synced"),
                FleetChange::Left(member) => format!("{member} left"),
                other => format!("{other:?}"),
            },
        );
    }
    steps
}

#[tokio::test]
async fn a_kind_is_started_and_stopped_across_the_fleet_and_its_stream_names_the_member() {
    let plane = shared_plane().await;
    let (namespace, members, proxy) = (
        plane.namespace("stream").await,
        Listed::new(),
        FaultProxy::start(plane).unwrap(),
    );
    plane
        .apply(config_map(&namespace, "x", json!({}), json!({})))
        .await;
    members.add("a", proxy.config());
    let running = manager(plane.config(), &namespace)
        .0
        .members(members.provider())
        .start()
        .await
        .unwrap();
    healthy_members(&running, &["a"]).await;

    let informer = running
        .fleet()
        .informer(Query::<ConfigMap>::all().namespace(&namespace))
        .unwrap();
    let mut changes = informer.changes();
    assert_eq!(
        next(&mut changes, 3).await,
        ["a joined", "a has x", "a synced"]
    );
    members.add("b", proxy.config());
    assert_eq!(
        next(&mut changes, 3).await,
        ["b joined", "b has x", "b synced"]
    );
    assert!(
        informer
            .list()
            .unwrap()
            .values()
            .map(|list| list.as_ref().unwrap().len())
            .eq([1, 1])
    );
    members.remove("a");
    assert_eq!(next(&mut changes, 1).await, ["a left"]);
    plane.delete(&config_map_path(&namespace, "x")).await;
    assert_eq!(next(&mut changes, 1).await, ["b lost x"]);

    drop(changes);
    informer.stop();
    assert!(running.fleet().get("b").unwrap().informers().is_empty());
    eventually("the watches to close", async || {
        proxy.open_watches(Match::any()) == 0
    })
    .await;
}

#[tokio::test]
async fn scenarios_16_and_17_a_first_run_waits_for_a_source_in_another_cluster_which_names_its_cause()
 {
    let plane = shared_plane().await;
    let (namespace, members, proxy) = (
        plane.namespace("source").await,
        Listed::new(),
        FaultProxy::start(plane).unwrap(),
    );
    for n in 0..20 {
        plane
            .apply(config_map(
                &namespace,
                &format!("c{n}"),
                json!({}),
                json!({}),
            ))
            .await;
    }
    let forbidden = proxy.inject(Match::any().resource("configmaps"), Fault::status(403));
    members.add("m", proxy.config());
    let (handled, at_first_run) = (Arc::new(AtomicUsize::new(0)), Seen::default());
    let (counter, count) = (handled.clone(), handled.clone());
    let watch = Watch::new(Query::<ConfigMap>::all().namespace(&namespace)).in_cluster("m");
    let watch = watch.when(move |_, _| counter.fetch_add(1, SeqCst) > 0);
    let note = move |cx: Context<Seen>| {
        cx.state()
            .lock()
            .unwrap()
            .push_str(&format!("{} ", count.load(SeqCst)));
        std::future::ready(Ok::<_, Error>(()))
    };
    let manager = manager(plane.config(), &namespace)
        .0
        .members(members.provider());
    let controller = Controller::per_cluster("gated", note).watch(watch);
    let running = manager
        .add_with_state(controller, at_first_run.clone())
        .start()
        .await
        .unwrap();

    let wait = eventually("the source's cause", async || {
        let wait = running.controllers().await.remove(0).waiting.pop();
        wait.filter(|wait| {
            wait.error
                .as_ref()
                .is_some_and(|error| error.cause() == Cause::Forbidden)
        })
    })
    .await;
    assert_eq!(&*wait.source, "the watch of ConfigMap");
    assert_eq!(*at_first_run.lock().unwrap(), "");
    drop(forbidden);
    seen(&at_first_run, "20 ").await;
}
