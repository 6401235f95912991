//! The manager: settings, tasks and shutting down.

use std::{future::pending, sync::OnceLock, time::Duration};

use fleetwatch::{Handle, Watch, prelude::*};
use fleetwatch_testenv::{Fault, Match, eventually};
use k8s_openapi::api::core::v1::Node;

use crate::{
    fixture::{Fixture, Gate, Valued, child, config_maps, read},
    in_memory::new_manager,
};

async fn idle(_: Context) -> Result<()> {
    Ok(())
}

#[tokio::test]
async fn a_bad_setting_stops_the_start_and_is_named() {
    let f = Fixture::new().await;
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (manager, controller) = (|| new_manager("m"), || Controller::per_cluster("c", idle));
    let per_object = |query: Query<Valued>| Controller::per_object_in("c", query, |_, cx| idle(cx));
    let done = |_, _| async { Ok::<_, Error>(Cleanup::Done) };
    for (manager, problem) in [
        (new_manager("Not A Label"), "the manager's name"),
        (manager().namespace(""), "the namespace"),
        (
            manager().add(Controller::per_cluster("under_score", idle)),
            "under_score",
        ),
        (
            manager().add(controller()).add(controller()),
            "two controllers",
        ),
        (manager().add(controller().workers(0)), "one worker"),
        (
            manager().add(controller().timeout(Duration::ZERO)),
            "timeout",
        ),
        (
            manager().add(controller().backoff(Duration::from_secs(2), Duration::from_secs(1))),
            "backoff",
        ),
        (
            manager().add(controller().warm(Query::<Node>::all().namespace("a"))),
            "no namespaces",
        ),
        (
            manager().add(controller().watch(Watch::new(Query::<Node>::all().fields("nonsense")))),
            "nonsense",
        ),
        (
            manager().add(per_object(Query::all().matching("a in"))),
            "a in",
        ),
        (
            manager().add(per_object(Query::all()).cleanup("unqualified", done)),
            "example.com/name",
        ),
        (
            manager().tune(|tuning| tuning.request_timeout(Duration::ZERO)),
            "request_timeout",
        ),
        (
            manager().tune(|tuning| tuning.idle_grace(Duration::MAX)),
            "idle_grace",
        ),
        (manager().tune(|tuning| tuning.list_limit(0)), "list limit"),
        (
            manager().listen(taken.local_addr().unwrap()),
            "cannot listen on 127.0.0.1",
        ),
    ] {
        let error = manager
            .config(f.proxy.config())
            .start()
            .await
            .expect_err(problem);
        assert!(
            error.cause() == Cause::Config && error.to_string().contains(problem),
            "{problem}: {error}"
        );
    }
}

#[tokio::test]
async fn a_server_that_refuses_the_connection_or_the_token_stops_the_start() {
    let f = Fixture::new().await;
    let start = async |config| new_manager("m").config(config).start().await.unwrap_err();
    assert_eq!(
        start(f.proxy.config_with_token("wrong")).await.cause(),
        Cause::Unauthorized
    );
    let _outage = f.proxy.refuse_connections();
    let error = start(f.proxy.config()).await;
    assert!(
        error.cause() == Cause::Unreachable && error.to_string().contains(&f.proxy.url()),
        "{error}"
    );
}

#[tokio::test]
async fn a_shutdown_finishes_running_keys_and_tasks_and_starts_no_queued_key() {
    static GATE: Gate = Gate::new();
    let f = Fixture::new().await;
    f.put_parent("a", "1").await;
    f.put_parent("b", "1").await;
    async fn finish(cx: Context, name: &str) -> Result<()> {
        GATE.pass().await;
        cx.apply_dynamic(&config_maps(), &child(name, "1"))
            .await
            .map(drop)
    }
    let controller =
        Controller::per_object_in("c", f.parents(), |_, cx| finish(cx, "by-run")).workers(1);
    let task = |handle: Handle| async move {
        handle.stopping().await;
        finish(handle.context("task"), "by-task").await
    };
    let started = f
        .start_with(|manager| manager.add(controller).task("task", task))
        .await;
    GATE.wait_for_arrivals(1).await;
    let release = async {
        GATE.wait_for_arrivals(2).await;
        GATE.open();
    };
    tokio::join!(started.running.shutdown(), release).0.unwrap();
    assert_eq!(started.runs.all().len(), 1);
    assert_eq!(f.existing().await, ["a", "b", "by-run", "by-task"]);
    f.proxy.wait_for_watches(Match::any(), 0).await;
}

#[tokio::test]
async fn a_shutdown_gives_up_on_what_outlasts_its_grace() {
    static NEVER: Gate = Gate::new();
    let f = Fixture::new().await;
    let stuck = || async {
        NEVER.pass().await;
        Ok::<_, Error>(())
    };
    let manager =
        |manager: Manager| manager.tune(|tuning| tuning.shutdown_grace(Duration::from_millis(50)));
    let started = f
        .start_with(|m| {
            manager(m)
                .add(Controller::per_cluster("c", move |_| stuck()))
                .task("t", move |_| stuck())
        })
        .await;
    NEVER.wait_for_arrivals(2).await;
    let handle = Handle::clone(&started);
    tokio::time::timeout(Duration::from_secs(20), started.running.shutdown())
        .await
        .unwrap()
        .unwrap();
    assert!(handle.controllers().await.is_empty());
    assert_eq!(
        read(&handle.context("late"), "a")
            .await
            .unwrap_err()
            .cause(),
        Cause::Stopped
    );
}

#[tokio::test]
async fn a_task_that_fails_or_panics_ends_the_manager_and_one_that_succeeds_does_not() {
    let f = Fixture::new().await;
    for (panics, problem) in [(false, "server: port taken"), (true, "a bug")] {
        let failing = move |_| async move {
            tokio::task::yield_now().await;
            assert!(!panics, "a bug");
            Err("port taken")
        };
        let started = f
            .start_with(|manager| {
                manager
                    .task("brief", |_| async { Ok::<_, Error>(()) })
                    .task("server", failing)
            })
            .await;
        let error = started.running.run_until(pending()).await.unwrap_err();
        assert!(error.to_string().contains(problem), "{error}");
    }
}

#[tokio::test]
async fn a_task_that_fails_during_a_shutdown_does_not_cut_the_others_short() {
    let f = Fixture::new().await;
    let failing = |handle: Handle| async move {
        handle.stopping().await;
        Err("on purpose")
    };
    let careful = |handle: Handle| async move {
        handle.stopping().await;
        handle
            .context("careful")
            .apply_dynamic(&config_maps(), &child("saved", "1"))
            .await
            .map(drop)
    };
    let started = f
        .start_with(|manager| manager.task("failing", failing).task("careful", careful))
        .await;
    assert!(
        started
            .running
            .shutdown()
            .await
            .unwrap_err()
            .to_string()
            .contains("on purpose")
    );
    assert_eq!(f.existing().await, ["saved"]);
}

#[tokio::test]
async fn a_context_that_outlives_its_run_cannot_write_and_wakes_nobody() {
    static LEAKED: OnceLock<Context> = OnceLock::new();
    let f = Fixture::new().await;
    let started = f
        .start(Controller::per_cluster("c", |cx| {
            idle(LEAKED.get_or_init(|| cx).clone())
        }))
        .await;
    started.new_runs().await;
    let cx = LEAKED.get().unwrap();
    assert_eq!(read(cx, "a").await.unwrap(), "-");
    assert_eq!(
        cx.apply_dynamic(&config_maps(), &child("b", "1"))
            .await
            .unwrap_err()
            .cause(),
        Cause::Stopped
    );
    f.put("a", "1").await;
    assert!(started.new_runs().await.is_empty());
    assert_eq!(f.writes_sent(), 0);
}

#[tokio::test]
async fn a_context_of_a_stopped_manager_cannot_write() {
    let f = Fixture::new().await;
    f.put("a", "1").await;
    let (started, cx) = f.context().await;
    let target = cx.get::<Valued>("a").await.unwrap().unwrap();
    drop(started);
    assert_eq!(
        cx.delete(&target).await.unwrap_err().cause(),
        Cause::Stopped
    );
    assert_eq!(f.existing().await, ["a"]);
}

#[tokio::test]
async fn dropping_a_manager_abandons_its_runs_and_watches() {
    let f = Fixture::new().await;
    let hang = f.proxy.inject(Match::write("configmaps"), Fault::hang());
    let reconcile = |cx: Context| async move {
        cx.apply_dynamic(&config_maps(), &child("a", "1"))
            .await
            .map(drop)
    };
    let started = f.start(Controller::per_cluster("c", reconcile)).await;
    hang.wait_for_hits(1).await;
    drop(started);
    eventually("silence", async || f.proxy.in_flight(Match::any()) == 0).await;
}
