//! The built-in metrics of one cluster.

use std::{
    future::pending,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::{Duration, SystemTime},
};

use fleetwatch::{
    k8s_openapi::api::core::v1::{ConfigMap, Secret},
    prelude::*,
    prometheus::IntCounter,
};
use fleetwatch_testenv::{Fault, Match, wait_until_at_rest};
use tokio::time::Instant;

use super::{Scrape, listening};
use crate::fixture::{Fixture, Gate, Valued, child, config_maps, read};

const HOUR: Duration = Duration::from_secs(3600);

fn of_config_maps(metric: &str) -> String {
    format!("fleetwatch_cache_{metric}{{api_version=v1,kind=ConfigMap}}")
}

#[tokio::test]
async fn each_way_that_a_run_ends_is_counted_under_controller_runtimes_names() {
    let f = Fixture::new().await;
    for name in ["fine", "later", "error", "terminal", "panic", "hang"] {
        f.put_parent(name, "1").await;
    }
    let reconcile = async |parent: Object<Valued>, cx: Context| {
        match parent.name() {
            "later" => cx.requeue_after(HOUR),
            "error" => return Err(Error::other("no")),
            "terminal" => return Err(Error::terminal("never")),
            "panic" => panic!("on purpose"),
            "hang" => pending().await,
            _ => {}
        }
        Ok(())
    };
    let controller = Controller::per_object_in("c", f.parents(), reconcile);
    let controller = controller
        .workers(3)
        .backoff(HOUR, HOUR)
        .timeout(Duration::from_secs(1));
    let started = f
        .start_with(|manager| listening(manager).add(controller))
        .await;
    started.wait_for_runs(6).await;
    f.put_parent("fine", "2").await;
    started.wait_for_runs(7).await;
    f.delete("fine").await;

    let scrape = Scrape::showing(&started, "fleetwatch_controller_keys{controller=c}", 5.0).await;
    scrape.assert_has(
        "controller_runtime_reconcile_total{controller=c,result=success} 2
        controller_runtime_reconcile_total{controller=c,result=requeue_after} 1
        controller_runtime_reconcile_total{controller=c,result=requeue} 0
        controller_runtime_reconcile_total{controller=c,result=error} 4
        controller_runtime_reconcile_errors_total{controller=c} 4
        controller_runtime_terminal_reconcile_errors_total{controller=c} 1
        controller_runtime_reconcile_panics_total{controller=c} 1
        controller_runtime_reconcile_timeouts_total{controller=c} 1
        controller_runtime_reconcile_time_seconds_count{controller=c} 7
        controller_runtime_reconcile_time_seconds_bucket{controller=c,le=60} 7
        controller_runtime_max_concurrent_reconciles{controller=c} 3
        controller_runtime_active_workers{controller=c} 0
        workqueue_adds_total{controller=c,name=c} 8
        workqueue_queue_duration_seconds_count{controller=c,name=c} 8
        workqueue_work_duration_seconds_count{controller=c,name=c} 8
        workqueue_retries_total{controller=c,name=c} 4
        fleetwatch_controller_runs_total{controller=c,reason=started} 6
        fleetwatch_controller_runs_total{controller=c,reason=updated} 1
        fleetwatch_controller_failing_keys{controller=c} 4
        fleetwatch_controller_waiting{controller=c} 0",
    );
    let took: Duration = started.runs.all().iter().map(|run| run.duration).sum();
    let reported = scrape.value("controller_runtime_reconcile_time_seconds_sum{controller=c}");
    assert!(
        (reported - took.as_secs_f64()).abs() < 1e-6,
        "{reported} {took:?}"
    );
}

#[tokio::test]
async fn a_stuck_controller_shows_its_queue_its_workers_and_the_age_of_its_runs() {
    static GATE: Gate = Gate::new();
    let f = Fixture::new().await;
    for name in ["a", "b", "c", "d", "e"] {
        f.put_parent(name, "1").await;
    }
    let reconcile = async |_: Object<Valued>, _: Context| {
        GATE.pass().await;
        Ok::<_, Error>(())
    };
    let controller = Controller::per_object_in("c", f.parents(), reconcile).workers(2);
    let started = f
        .start_with(|manager| listening(manager).add(controller))
        .await;
    GATE.wait_for_arrivals(2).await;
    let stuck_since = Instant::now();
    f.put_parent("fresh", "1").await;

    let stuck_for = stuck_since.elapsed().as_secs_f64();
    let scrape = Scrape::showing(
        &started,
        "workqueue_depth{controller=c,name=c,priority=0}",
        1.0,
    )
    .await;
    scrape.assert_has(
        "workqueue_depth{controller=c,name=c,priority=-100} 3
        controller_runtime_active_workers{controller=c} 2",
    );
    let longest = scrape.value("workqueue_longest_running_processor_seconds{controller=c,name=c}");
    let unfinished = scrape.value("workqueue_unfinished_work_seconds{controller=c,name=c}");
    assert!(
        longest >= stuck_for && unfinished >= longest + stuck_for,
        "{scrape}"
    );

    GATE.open();
    started.wait_for_runs(6).await;
    let scrape = Scrape::of(&started).await;
    scrape.assert_has(
        "workqueue_depth{controller=c,name=c,priority=-100} 0
        workqueue_unfinished_work_seconds{controller=c,name=c} 0",
    );
    assert!(
        scrape.value("workqueue_queue_duration_seconds_sum{controller=c,name=c}")
            >= 3.0 * stuck_for
    );
}

#[tokio::test]
async fn a_cache_shows_its_state_its_size_its_relists_and_its_wakes() {
    let f = Fixture::new().await;
    f.put("read", "1").await;
    f.put("ignored", "1").await;
    let forbidden = f
        .proxy
        .inject(Match::any().resource("configmaps"), Fault::status(403));
    let probe = f
        .probe_with(listening, async |cx| read(&cx, "read").await)
        .await;
    let manager = &probe.started;
    Scrape::showing(manager, &of_config_maps("synced"), 0.0).await;
    drop(forbidden);
    let scrape = Scrape::showing(manager, &of_config_maps("objects"), 2.0).await;
    let values =
        ["synced", "bytes", "relists_total"].map(|metric| scrape.value(&of_config_maps(metric)));
    assert_eq!(
        values,
        [1.0, manager.home().informers()[0].bytes as f64, 0.0]
    );

    wait_until_at_rest(manager).await;
    f.put("ignored", "2").await;
    f.put("read", "2").await;
    wait_until_at_rest(manager).await;
    assert_eq!(
        Scrape::of(manager)
            .await
            .value(&of_config_maps("wakes_total")),
        1.0
    );

    f.proxy
        .wait_for_watches(Match::watch("configmaps"), 1)
        .await;
    f.proxy.expire_watches(Match::watch("configmaps"));
    Scrape::showing(manager, &of_config_maps("relists_total"), 1.0).await;
    Scrape::showing(manager, &of_config_maps("stale_seconds"), 0.0).await;

    let outage = f.proxy.refuse_connections();
    f.proxy.cut_watches(Match::any());
    let stale = |scrape: &Scrape| scrape.value(&of_config_maps("stale_seconds")) > 0.1;
    assert_eq!(
        Scrape::when(manager, "staleness", stale)
            .await
            .value(&of_config_maps("synced")),
        1.0
    );
    drop(outage);
    Scrape::showing(manager, &of_config_maps("stale_seconds"), 0.0).await;
}

#[tokio::test]
async fn requests_are_counted_by_code_method_and_host_even_unanswered_or_raw() {
    let f = Fixture::new().await;
    let started = f.start_with(listening).await;
    let cx = started.context("direct");
    let create = async |name| cx.create_dynamic(&config_maps(), &child(name, "1")).await;
    create("a").await.unwrap();
    create("a").await.unwrap_err();
    let reset = f.proxy.inject(Match::create("configmaps"), Fault::reset());
    create("b").await.unwrap_err();
    drop(reset);
    let hang = f.proxy.inject(Match::create("configmaps"), Fault::hang());
    tokio::select! {
        outcome = create("c") => panic!("{outcome:?}"),
        () = hang.wait_for_hits(1) => {}
    }
    let raw =
        fleetwatch::kube::Api::<ConfigMap>::namespaced(started.home().raw_client(), &f.namespace);
    raw.delete("a", &Default::default()).await.unwrap();

    let host = f.proxy.url().replace("https://", "");
    Scrape::of(&started).await.assert_has(&format!(
        "rest_client_requests_total{{code=201,host={host},method=POST}} 1
        rest_client_requests_total{{code=409,host={host},method=POST}} 1
        rest_client_requests_total{{code=<error>,host={host},method=POST}} 2
        rest_client_requests_total{{code=200,host={host},method=DELETE}} 1
        rest_client_request_duration_seconds_count{{host={host},verb=POST}} 4"
    ));
}

#[tokio::test]
async fn series_go_with_their_kind_and_with_their_controller() {
    static READS_SECRETS: AtomicBool = AtomicBool::new(true);
    let f = Fixture::new().await;
    let arrange =
        |manager| listening(manager).tune(|tuning| tuning.idle_grace(Duration::from_millis(100)));
    let look = async |cx: Context| {
        if READS_SECRETS.load(SeqCst) {
            cx.list::<Secret>().await?;
        }
        read(&cx, "a").await
    };
    let started = f.probe_with(arrange, look).await.started;
    Scrape::showing(
        &started,
        "fleetwatch_cache_synced{api_version=v1,kind=Secret}",
        1.0,
    )
    .await;
    READS_SECRETS.store(false, SeqCst);
    started.rerun_all().await;
    let rest = |scrape: &Scrape| !scrape.mentions("Secret") && scrape.mentions("ConfigMap");
    assert!(
        Scrape::when(&started, "Secrets to go", rest)
            .await
            .mentions("controller=probe")
    );

    let registry = started.metrics().clone();
    started.running.shutdown().await.unwrap();
    let left: Vec<_> = registry
        .gather()
        .iter()
        .map(|family| family.name().to_owned())
        .collect();
    let prefixes = ["controller_", "workqueue_", "fleetwatch_c"];
    assert!(
        !left
            .iter()
            .any(|name| prefixes.iter().any(|prefix| name.starts_with(prefix))),
        "{left:?}"
    );
}

#[tokio::test]
async fn a_users_metric_is_served_beside_ours_unless_it_takes_one_of_our_names() {
    let started = Fixture::new().await.start_with(listening).await;
    let register = |name| {
        started
            .metrics()
            .register(Box::new(IntCounter::new(name, "help").unwrap()))
    };
    register("own_total").unwrap();
    assert!(matches!(
        register("workqueue_adds_total"),
        Err(prometheus::Error::AlreadyReg)
    ));
    Scrape::of(&started).await.assert_has("own_total 0");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_process_reports_itself() {
    let started = Fixture::new().await.start_with(listening).await;
    let scrape = Scrape::when(&started, "CPU time", |it| {
        it.value("process_cpu_seconds_total") > 0.0
    })
    .await;
    let value = |name| scrape.value(&format!("process_{name}"));
    let age = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - value("start_time_seconds");
    assert!((-5.0..86_400.0).contains(&age), "{scrape}");
    assert!(
        (1e6..value("virtual_memory_bytes")).contains(&value("resident_memory_bytes")),
        "{scrape}"
    );
    assert!(
        (3.0..value("max_fds")).contains(&value("open_fds")) && value("threads") >= 2.0,
        "{scrape}"
    );
}
