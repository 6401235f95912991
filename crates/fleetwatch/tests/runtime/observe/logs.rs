//! What is logged. The limit on repeats belongs to the process, so each test runs again in one of its own.

use std::time::Duration;

use fleetwatch::{
    Connection,
    k8s_openapi::api::core::v1::Secret,
    kube::{Config, config::Kubeconfig},
    prelude::*,
    providers::Roster,
};
use fleetwatch_testenv::{Fault, Match, eventually, wait_until_at_rest};
use tokio::process::Command;

use crate::{
    fixture::{Fixture, Valued, child, config_maps},
    in_memory::new_manager,
};

const KUBECONFIG: &str = "FLEETWATCH_TEST_LOGGED_KUBECONFIG";
const NAMESPACE: &str = "FLEETWATCH_TEST_LOGGED_NAMESPACE";

/// In the process whose log is read: its connection, and a manager on it.
async fn logged() -> Option<(Config, Manager)> {
    let kubeconfig = Kubeconfig::from_yaml(&std::env::var(KUBECONFIG).ok()?).unwrap();
    let config = Config::from_custom_kubeconfig(kubeconfig, &Default::default())
        .await
        .unwrap();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .without_time()
        .init();
    Some((
        config.clone(),
        new_manager("test")
            .config(config)
            .namespace(std::env::var(NAMESPACE).unwrap()),
    ))
}

fn parents() -> Query<Valued> {
    Query::all()
        .namespace(std::env::var(NAMESPACE).unwrap())
        .matching("role=parent")
}

async fn log_of(test: &str, f: &Fixture) -> String {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", "--nocapture", &format!("observe::logs::{test}")])
        .kill_on_drop(true);
    let output = command
        .env(KUBECONFIG, f.proxy.kubeconfig())
        .env(NAMESPACE, &f.namespace)
        .output()
        .await;
    let output = output.unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{log}");
    log
}

#[tokio::test]
async fn a_run_has_a_span_and_rest_is_silent() {
    if let Some((_, manager)) = logged().await {
        let reconcile = async |_: Object<Valued>, cx: Context| {
            tracing::info!("at work");
            cx.apply_dynamic(&config_maps(), &child("child", "1"))
                .await
                .map(drop)
        };
        let second = Duration::from_secs(1);
        let manager = manager.tune(|tuning| tuning.watch_timeout(second).relist_period(second));
        let running = manager
            .add(Controller::per_object_in("c", parents(), reconcile))
            .start()
            .await
            .unwrap();
        eventually("two relists", async || {
            running.home().informers().iter().any(|it| it.lists > 2)
        })
        .await;
        wait_until_at_rest(&running).await;
        return running.shutdown().await.unwrap();
    }
    let f = Fixture::new().await;
    f.put_parent("parent", "1").await;
    let log = log_of("a_run_has_a_span_and_rest_is_silent", &f).await;
    let fields = format!(
        "controller=c key={}/parent reason=the controller started",
        f.namespace
    );
    let [own, write] = log.lines().collect::<Vec<_>>()[..] else {
        panic!("{log}")
    };
    assert!(
        own.contains(&format!("INFO run{{{fields}")) && own.ends_with("at work"),
        "{log}"
    );
    assert!(
        write.ends_with(&format!("create ConfigMap {}/child {fields}", f.namespace)),
        "{log}"
    );
}

#[tokio::test]
async fn failures_that_repeat_or_that_many_share_are_few_lines_and_hide_no_other() {
    if let Some((config, manager)) = logged().await {
        return fail_in_every_way(config, manager).await;
    }
    let f = Fixture::new().await;
    futures::future::join_all((0..50).map(async |n| f.put_parent(&format!("p{n}"), "1").await))
        .await;
    let _forbidden = f
        .proxy
        .inject(Match::any().resource("secrets"), Fault::status(403));
    let log = log_of(
        "failures_that_repeat_or_that_many_share_are_few_lines_and_hide_no_other",
        &f,
    )
    .await;
    let count = |text: &str, summary: bool| {
        log.lines()
            .filter(|line| line.contains(text) && line.contains("more like this") == summary)
            .count()
    };

    // Of one key's 40 failures, the 1st, 4th, 8th, 16th and 32nd.
    assert_eq!(
        (
            count("the odd one out", false),
            count("the odd one out", true)
        ),
        (5, 0),
        "{log}"
    );
    // A slow machine may see a second window.
    for shared in ["the quota is used up", "Secret", "cluster locked-"] {
        assert!(
            (5..=10).contains(&count(shared, false)) && count(shared, true) >= 1,
            "{shared}: {log}"
        );
    }
    let numbers = log
        .lines()
        .filter(|line| line.contains("the quota"))
        .map(|line| {
            line.split_once("suppressed=")
                .map_or(1, |(_, count)| count.parse::<usize>().unwrap())
        });
    assert_eq!(numbers.sum::<usize>(), 999, "{log}");
    assert!(
        log.lines().filter(|line| line.contains("WARN")).count() <= 50,
        "{log}"
    );
}

/// 1,000 keys fail in 20 members, each of which forbids an informer, and 20 more members refuse the credentials.
async fn fail_in_every_way(config: Config, manager: Manager) {
    let mut locked = config.clone();
    locked.auth_info.token = Some("wrong".to_owned().into());
    let provider = move |roster: Roster| {
        let members = [("open", &config), ("locked", &locked)]
            .into_iter()
            .flat_map(|(name, config)| {
                (0..20).map(move |n| {
                    (
                        format!("{name}-{n}").into(),
                        Ok(Connection::trusted(config.clone())),
                    )
                })
            });
        roster.set(members);
        std::future::pending()
    };
    static ODD_RUNS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    let reconcile = async |parent: Object<Valued>, cx: Context| -> Result<()> {
        if (parent.name(), cx.key().cluster().as_str()) != ("p7", "open-7") {
            return Err(Error::terminal(format!(
                "cannot place {}: the quota is used up",
                cx.key()
            )));
        }
        match ODD_RUNS.fetch_add(1, std::sync::atomic::Ordering::SeqCst) {
            ..39 => Err(Error::other("the odd one out")),
            _ => Err(Error::terminal("the odd one out")),
        }
    };
    let instant = Duration::from_millis(1);
    let controller = Controller::per_object_in("c", parents(), reconcile).backoff(instant, instant);
    let controller = controller.warm(Query::<Secret>::all());
    let running = manager
        .members(provider)
        .run_on_members()
        .add(controller)
        .start()
        .await
        .unwrap();
    eventually("every failure", async || {
        let (members, failing) = (
            running.fleet().members(),
            running.controllers().await.remove(0).failing,
        );
        members
            .iter()
            .filter(|member| member.problem().is_some())
            .count()
            == 40
            && failing.iter().filter(|key| !key.will_retry).count() == 1000
    })
    .await;
    running.shutdown().await.unwrap();
}
