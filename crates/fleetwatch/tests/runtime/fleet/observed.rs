//! What the metrics and the probes say of members and replicas.

use std::{collections::BTreeSet, time::Duration};

use fleetwatch::{Cause, Error, Replicas, providers::Roster};
use fleetwatch_testenv::{FaultProxy, eventually};

use super::{Listed, observer, problem_of};
use crate::{
    fixture::{Fixture, Started},
    observe::{Scrape, get, listening},
};

#[tokio::test]
async fn sick_members_show_in_the_metrics_leave_the_process_ready_and_take_their_series_along() {
    let (f, members) = (Fixture::new().await, Listed::new());
    f.put("a", "1").await;
    let failing = FaultProxy::start(f.plane).unwrap();
    // Two members behind one host, and a URL with something in it that must not be served.
    let mut twin = f.proxy.config();
    twin.cluster_url = f
        .proxy
        .url()
        .replace("//", "//user:canary@")
        .parse()
        .unwrap();
    members
        .add("well", f.proxy.config())
        .add("twin", twin)
        .add("failing", failing.config());
    members.add("locked", f.proxy.config_with_token("canary"));
    let arrange = |manager| {
        listening(manager)
            .members(members.provider())
            .add(observer(&f.namespace))
    };
    let started = f.start_with(arrange).await;
    Scrape::showing(
        &started,
        "fleetwatch_controller_keys{cluster=failing,controller=observer}",
        1.0,
    )
    .await;
    Scrape::showing(
        &started,
        "fleetwatch_controller_keys{cluster=well,controller=observer}",
        1.0,
    )
    .await;
    Scrape::when(&started, "the twin", |it| {
        it.mentions("rest_client_requests_total{cluster=twin")
    })
    .await;
    let _outage = failing.refuse_connections();
    failing.cut_watches(fleetwatch_testenv::Match::any());
    problem_of(&started, "locked", Cause::Unauthorized).await;

    let scrape = Scrape::showing(&started, "fleetwatch_member_healthy{cluster=failing}", 0.0).await;
    scrape.assert_has(
        "fleetwatch_member_connected{cluster=failing} 1
        fleetwatch_member_connected{cluster=locked} 0
        fleetwatch_member_healthy{cluster=locked} 0
        fleetwatch_member_healthy{cluster=well} 1
        fleetwatch_cache_objects{cluster=well,api_version=v1,kind=ConfigMap} 1
        fleetwatch_failing_providers 0",
    );
    assert!(!scrape.mentions("canary"), "{scrape}");
    assert_eq!(get(&started, "/readyz").await, "200 ok\n");

    for name in ["twin", "failing", "locked"] {
        members.remove(name);
    }
    let only_well = |scrape: &Scrape| {
        scrape
            .0
            .keys()
            .all(|series| !series.contains("cluster=") || series.contains("cluster=well"))
    };
    assert!(
        Scrape::when(&started, "their series to go", only_well)
            .await
            .mentions("cluster=well")
    );
}

#[tokio::test]
async fn a_provider_that_has_never_listed_keeps_the_process_unready() {
    let f = Fixture::new().await;
    let broken = async |_: Roster| Err(Error::other("no inventory").into());
    let started = f
        .start_with(|manager| listening(manager).members(broken))
        .await;
    eventually("the cause", async || {
        let answer = get(&started, "/readyz").await;
        answer.starts_with("503")
            && answer.contains("[-]members-listed failed")
            && answer.contains("no inventory")
    })
    .await;
    Scrape::of(&started)
        .await
        .assert_has("fleetwatch_failing_providers 1");
}

/// A replica that runs in the listed members.
async fn replica(f: &Fixture, members: &Listed, replicas: Replicas) -> Started {
    let replicas = replicas.retry_period(Duration::from_millis(200));
    let arrange = |manager| {
        listening(manager)
            .members(members.provider())
            .add(observer(&f.namespace))
    };
    f.start_with(|manager| arrange(manager).replicas(replicas))
        .await
}

#[tokio::test]
async fn a_standby_is_ready_and_says_that_it_neither_leads_nor_owns_until_it_does() {
    const LEADS: &str = "leader_election_master_status{name=test}";
    let (f, members) = (Fixture::new().await, Listed::new());
    members.add("eu", f.proxy.config());
    let leader = replica(&f, &members, Replicas::leader_elect()).await;
    Scrape::showing(&leader, "fleetwatch_owned_members", 1.0)
        .await
        .assert_has(&format!("{LEADS} 1"));
    let standby = replica(&f, &members, Replicas::leader_elect()).await;
    eventually("a ready standby", async || {
        get(&standby, "/readyz").await == "200 ok\n"
    })
    .await;
    Scrape::of(&standby).await.assert_has(&format!(
        "{LEADS} 0\nfleetwatch_owned_members 0\nfleetwatch_listed_members 1"
    ));

    leader.running.shutdown().await.unwrap();
    Scrape::showing(&standby, LEADS, 1.0).await;
    Scrape::showing(&standby, "fleetwatch_owned_members", 1.0).await;
}

#[tokio::test]
async fn each_shard_counts_its_own_members_and_has_series_for_those_alone() {
    let (f, members) = (Fixture::new().await, Listed::new());
    // So many that one shard getting them all is a chance in millions.
    (0..24).for_each(|n| _ = members.add(&format!("m{n}"), f.proxy.config()));
    let first = replica(&f, &members, Replicas::shard()).await;
    Scrape::showing(&first, "fleetwatch_owned_members", 24.0).await;
    let second = replica(&f, &members, Replicas::shard()).await;
    eventually("two shares that make up the fleet", async || {
        let shares = [Scrape::of(&first).await, Scrape::of(&second).await].map(|scrape| {
            let clusters = scrape
                .0
                .keys()
                .filter_map(|series| series.split_once("cluster=")?.1.split([',', '}']).next());
            let shown = clusters.collect::<BTreeSet<_>>().len() as f64;
            [
                scrape.value("fleetwatch_owned_members"),
                shown,
                scrape.value("fleetwatch_listed_members"),
            ]
        });
        let agree = shares
            .iter()
            .all(|&[owned, shown, listed]| owned > 0.0 && owned == shown && listed == 24.0);
        (agree && shares[0][0] + shares[1][0] == 24.0)
            .then_some(())
            .ok_or_else(|| format!("{shares:?}"))
    })
    .await;
}

#[tokio::test]
async fn the_dashboard_and_the_alerts_name_only_what_is_served_and_the_manual_names_it_all() {
    let (f, members) = (Fixture::new().await, Listed::new());
    f.put("a", "1").await;
    members.add("eu", f.proxy.config());
    let started = replica(&f, &members, Replicas::leader_elect()).await;
    started.wait_for_runs(1).await;
    let scrape = Scrape::of(&started).await;
    let series: BTreeSet<_> = scrape
        .0
        .keys()
        .filter_map(|series| series.split('{').next())
        .collect();
    let families: BTreeSet<_> = started
        .metrics()
        .gather()
        .iter()
        .map(|it| it.name().to_owned())
        .collect();

    for file in [
        "deploy/dashboard.json",
        "deploy/alerts.yaml",
        "deploy/alerts.test.yaml",
    ] {
        let named = metrics_named_in(file);
        let missing: Vec<_> = named
            .iter()
            .filter(|name| !series.contains(name.as_str()))
            .collect();
        assert!(
            !named.is_empty() && missing.is_empty(),
            "{file} names {missing:?}"
        );
    }
    // This manager has no webhooks. The test of their metrics holds those to the manual.
    let mut named = metrics_named_in("docs/operations.md");
    named.retain(|name| !name.contains("_webhook_"));
    assert_eq!(named, families);
    serde_json::from_str::<serde_json::Value>(&read("deploy/dashboard.json")).unwrap();
}

fn read(file: &str) -> String {
    std::fs::read_to_string(format!("{}/../../{file}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub fn metrics_named_in(file: &str) -> BTreeSet<String> {
    const PREFIXES: [&str; 6] = [
        "controller_",
        "workqueue_",
        "rest_",
        "leader_",
        "process_",
        "fleetwatch_",
    ];
    let text = read(file);
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let is_metric = |word: &&str| {
        PREFIXES
            .iter()
            .any(|prefix| word.starts_with(prefix) && word != prefix)
            && (cfg!(target_os = "linux") || !word.starts_with("process_"))
    };
    words.filter(is_metric).map(String::from).collect()
}
