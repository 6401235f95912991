//! The inspector's API. `tools/web` tests its page in a browser.

mod causes;
mod decisions;

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetwatch::{
    Connection, Handle, Replicas, Watch,
    k8s_openapi::api::{
        core::v1::{ConfigMap, Secret},
        rbac::v1::PolicyRule,
    },
    prelude::*,
    providers::{Provider, Roster, Secrets},
};
use fleetwatch_testenv::{Grant, eventually, wait_until_at_rest};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    fixture::{Fixture, Gate, Started, Valued, child, config_maps, read},
    replicas::patient,
    support::manager,
};

fn any_port() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

async fn inspected<Per>(fixture: &Fixture, controller: Controller<Per>) -> Started {
    let started = fixture
        .start_with(|manager| manager.inspect(any_port()).add(controller))
        .await;
    wait_until_at_rest(&started).await;
    started
}

/// The status, the headers and the body.
async fn send(manager: &Handle, method: &str, target: &str, host: &str) -> (u16, String, String) {
    let mut stream = TcpStream::connect(manager.inspect_address().unwrap())
        .await
        .unwrap();
    let request =
        format!("{method} {target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), head.into(), body.into())
}

async fn text(manager: &Handle, endpoint: &str) -> String {
    let (status, _, body) = send(manager, "GET", &format!("/api/{endpoint}"), "localhost").await;
    assert_eq!(status, 200, "{body}");
    body
}

async fn api(manager: &Handle, endpoint: &str) -> Value {
    serde_json::from_str(&text(manager, endpoint).await).unwrap()
}

/// A line for each item of a list, of the values at these pointers.
fn lines(items: &Value, pointers: &[&str]) -> Vec<String> {
    let line = |item: &Value| {
        let values = pointers
            .iter()
            .filter_map(|at| item.pointer(at))
            .filter(|it| !it.is_null() && *it != "");
        values
            .map(|it| it.as_str().map_or(it.to_string(), String::from))
            .collect::<Vec<_>>()
            .join(" ")
    };
    items.as_array().unwrap().iter().map(line).collect()
}

/// Every member is a connection of its own to the same server.
fn copies_of_home(fixture: &Fixture, count: usize) -> impl Provider {
    let config = fixture.plane.config();
    move |roster: Roster| {
        let member = |number| {
            (
                format!("member-{number}").into(),
                Ok(Connection::trusted(config.clone())),
            )
        };
        roster.set((0..count).map(member));
        std::future::pending::<Result<(), fleetwatch::BoxError>>()
    }
}

fn copier(fixture: &Fixture) -> Controller<fleetwatch::PerObject<Valued>> {
    Controller::per_object_in(
        "copy",
        fixture.parents(),
        async |parent: Object<Valued>, cx: Context| {
            let namespace = parent.namespace().unwrap();
            cx.list::<Labels<ConfigMap>>()
                .namespace(namespace)
                .matching("tier=web")
                .await?;
            let copy = child(
                &format!("{}-copy", parent.name()),
                &read(&cx, "input").await?,
            );
            cx.apply_dynamic(&config_maps(), &copy).await.map(drop)
        },
    )
}

#[tokio::test]
async fn a_key_shows_why_it_ran_what_it_touched_and_what_wakes_it() {
    let fixture = Fixture::new().await;
    let namespace = &fixture.namespace;
    fixture.put_parent("a", "1").await;
    fixture
        .put_labelled("input", "1", json!({"old": "x"}))
        .await;
    fixture
        .put_labelled("web", "1", json!({"tier": "web"}))
        .await;
    let manager = inspected(&fixture, copier(&fixture)).await;
    let labels = json!({"old": null, "example.com/new": "y"});
    fixture
        .patch(
            "input",
            json!({"metadata": {"labels": labels}, "data": {"value": "2"}}),
        )
        .await;
    wait_until_at_rest(&manager).await;

    let key = format!("key?controller=copy&object={namespace}%2Fa");
    let detail = api(&manager, &key).await;
    assert_eq!(detail["key"]["state"], "idle");
    let run = &detail["runs"][0];
    assert_eq!(
        lines(&run["reasons"], &["/event", "/object/name"]),
        [format!("updated {namespace}/input")]
    );
    assert_eq!(
        lines(&run["reasons"][0]["fields"], &["/change", "/path"]),
        [
            "changed data.value",
            r#"added metadata.labels["example.com/new"]"#,
            "removed metadata.labels.old"
        ]
    );
    assert_eq!(
        lines(&run["writes"], &["/verb", "/object/name"]),
        [format!("apply {namespace}/a-copy")]
    );
    assert_eq!(
        lines(&run["reads"], &["/role", "/name", "/filter"]),
        ["own a", "read tier=web", "read input", "write a-copy"]
    );
    assert_eq!(
        lines(
            &detail["dependencies"]["items"],
            &["/role", "/wakesOn", "/fields/0", "/examples/0"]
        ),
        [
            "own a change to data.value".to_owned(),
            format!("read a change to metadata.labels {namespace}/web"),
            format!("read a change to data.value {namespace}/input"),
            format!("write a change outside status {namespace}/a-copy"),
        ]
    );
    assert_eq!(
        api(&manager, "runs?q=Data.Value+INPUT").await["items"],
        json!([run])
    );

    fixture.delete("a").await;
    wait_until_at_rest(&manager).await;
    let gone = api(&manager, &key).await;
    assert_eq!(
        (&gone["key"]["state"], &gone["runs"]),
        (&json!("gone"), &detail["runs"])
    );
}

#[tokio::test]
async fn updates_that_share_a_run_show_all_their_fields() {
    static GATE: Gate = Gate::new();
    let fixture = Fixture::new().await;
    fixture.put("watched", "1").await;
    fixture
        .set_finalizers("watched", &["example.com/a", "example.com/b"])
        .await;
    let controller = Controller::per_cluster("slow", async |_: Context| {
        GATE.pass().await;
        Ok::<_, Error>(())
    });
    let controller = controller.watch(Watch::new(fixture.query::<ConfigMap>()));
    let manager = fixture
        .start_with(|manager| manager.inspect(any_port()).add(controller))
        .await;
    GATE.wait_for_arrivals(1).await;
    assert_eq!(
        api(&manager, "key?controller=slow").await["key"]["state"],
        "running"
    );
    fixture.set_finalizers("watched", &["example.com/a"]).await;
    fixture
        .patch("watched", json!({"data": {"more": "2"}}))
        .await;
    crate::fixture::caught_up(&manager).await;
    GATE.open();
    wait_until_at_rest(&manager).await;

    let runs = api(&manager, "runs").await;
    let reasons = runs["items"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|run| run["reasons"].as_array().unwrap());
    let fields: Vec<_> = reasons
        .flat_map(|reason| lines(&reason["fields"], &["/change", "/path"]))
        .collect();
    assert_eq!(
        fields,
        ["added data.more", "removed metadata.finalizers[1]"]
    );
}

#[tokio::test]
async fn lists_are_searched_and_paged_with_trouble_first() {
    let fixture = Fixture::new().await;
    for name in ["a", "b", "c", "d"] {
        fixture.put_parent(name, name).await;
    }
    let picky = async |parent: Object<Valued>, _: Context| match parent.name() {
        "c" => Err(Error::terminal("Unlucky")),
        _ => Ok(()),
    };
    let controller = |name| Controller::per_object_in(name, fixture.parents(), picky);
    let arrange = |manager: Manager| {
        manager
            .inspect(any_port())
            .add(controller("two"))
            .add(controller("one"))
    };
    let manager = fixture.start_with(arrange).await;
    manager.wait_for_runs(8).await;
    let keys = async |query: &str| {
        let page = api(&manager, &format!("keys?{query}")).await;
        let found = lines(&page["items"], &["/controller", "/object"]).join(", ");
        format!(
            "{}: {}",
            page["total"],
            found.replace(&format!("{}/", fixture.namespace), "")
        )
    };
    assert_eq!(keys("limit=3").await, "8: one c, two c, one a");
    assert_eq!(keys("limit=3&offset=3").await, "8: one b, one d, two a");
    assert_eq!(keys("limit=3&offset=6").await, "8: two b, two d");
    assert_eq!(keys(&format!("offset={}", usize::MAX)).await, "8: ");
    assert_eq!(keys("q=unlucky+TWO").await, "1: two c");
    assert_eq!(
        keys("controller=one&state=idle&cluster=").await,
        "3: one a, one b, one d"
    );
    assert_eq!(keys("cluster=elsewhere").await, "0: ");

    let queues = &api(&manager, "overview").await["controllers"];
    assert_eq!(
        lines(queues, &["/name", "/keys", "/failing", "/runs"]),
        ["two 4 1 4", "one 4 1 4"]
    );
    assert_eq!(
        lines(
            &api(&manager, "informers").await["items"],
            &["/kind", "/scope", "/state", "/objects"]
        ),
        [format!(
            "ConfigMap namespace {} synced 4",
            fixture.namespace
        )]
    );
}

#[tokio::test]
async fn the_history_is_bounded_for_each_key_and_in_all() {
    const MOST_BYTES: u64 = 100_000;
    let fixture = Fixture::new().await;
    fixture.put_parent("a", "1").await;
    let wordy =
        async |_: Object<Valued>, _: Context| Err::<(), _>(Error::terminal("é".repeat(50_000)));
    let controller = Controller::per_object_in("wordy", fixture.parents(), wordy);
    let small =
        |manager: Manager| manager.tune(|tuning| tuning.inspector_history(MOST_BYTES as usize));
    let manager = fixture
        .start_with(|manager| small(manager).inspect(any_port()).add(controller))
        .await;
    manager.wait_for_runs(1).await;
    let kept_after_reruns = async |times: usize| {
        for _ in 0..times {
            manager.rerun_all().await;
        }
        assert!(
            api(&manager, "overview").await["history"]["bytes"]
                .as_u64()
                .unwrap()
                <= MOST_BYTES
        );
        let runs = api(&manager, "runs").await;
        runs["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|run| run["id"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        kept_after_reruns(29).await,
        (11..=30).rev().collect::<Vec<_>>()
    );

    fixture.put_parent("b", "1").await;
    manager.wait_for_runs(31).await;
    let kept = kept_after_reruns(30).await;
    assert!((20..25).contains(&kept.len()), "{kept:?}");
    assert_eq!(kept, (1..=91).rev().take(kept.len()).collect::<Vec<_>>());
}

#[tokio::test]
async fn no_answer_holds_the_content_of_a_secret() {
    const CANARY: &str = "canary-";
    let fixture = Fixture::new().await;
    let namespace = fixture.namespace.clone();
    let put = async |value: &str| {
        let metadata = json!({
            "namespace": namespace, "name": "broken", "annotations": {"copy": value},
            "labels": {"sigs.k8s.io/multicluster-runtime-kubeconfig": "true"},
        });
        let data = json!({"kubeconfig": BASE64_STANDARD.encode(format!("{value}: ["))});
        fixture
            .plane
            .apply(
                json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}),
            )
            .await
    };
    put("canary-one").await;
    let leaky = async |secret: Object<Secret>, cx: Context| {
        let content =
            String::from_utf8(secret.data.as_ref().unwrap()["kubeconfig"].0.clone()).unwrap();
        cx.apply_dynamic(&config_maps(), &child("copy", &content))
            .await?;
        read(&cx, "copy").await?;
        let refused = json!({"metadata": {"name": "refused"}, "data": {"not base64": content}});
        cx.apply_dynamic(&Kind::of::<Secret>(), &refused)
            .await
            .map(drop)
            .map_err(Error::terminal)
    };
    let controller = Controller::per_object_in("leaky", fixture.query::<Secret>(), leaky);
    let arrange = |manager: Manager| {
        manager
            .inspect(any_port())
            .members(Secrets::default())
            .add(controller)
    };
    let manager = fixture.start_with(arrange).await;
    manager.wait_for_runs(1).await;
    put("canary-two").await;

    let key = format!("key?controller=leaky&object={namespace}/broken");
    // The paths prove that the Secret, and the copy of its content, were compared.
    for expected in [
        "data.kubeconfig",
        "metadata.annotations.copy",
        "data.value",
        "withheld",
    ] {
        eventually(expected, async || {
            text(&manager, &key).await.contains(expected)
        })
        .await;
    }
    let members = async || {
        lines(
            &api(&manager, "members").await["items"],
            &["/name", "/state"],
        )
    };
    eventually("a failing member", async || {
        members().await == ["broken failing"]
    })
    .await;
    for endpoint in [
        "overview",
        "members",
        "informers",
        "keys",
        &key,
        "runs",
        "rbac",
    ] {
        let answer = text(&manager, endpoint).await;
        assert!(!answer.contains(CANARY), "{answer}");
        assert!(
            !answer.contains(&BASE64_STANDARD.encode(&CANARY[..6])),
            "{answer}"
        );
    }
    assert_eq!(api(&manager, &format!("runs?q={CANARY}")).await["total"], 0);
}

#[tokio::test]
async fn the_printed_rules_are_all_that_the_controller_needs() {
    let fixture = Fixture::new().await;
    let namespace = &fixture.namespace;
    fixture.put_parent("a", "1").await;
    let first = inspected(&fixture, copier(&fixture)).await;
    let raw = fleetwatch::kube::Api::<ConfigMap>::namespaced(first.home().raw_client(), namespace);
    raw.delete("a-copy", &Default::default()).await.unwrap();
    let roles = fixture.plane.apply_yaml(&text(&first, "rbac").await).await;
    drop(first);
    assert_eq!(
        lines(&json!(roles), &["/kind", "/metadata/namespace"]),
        [format!("Role {namespace}")]
    );
    let verbs = ["create", "delete", "list", "patch", "watch"];
    assert_eq!(
        roles[0]["rules"],
        json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs}])
    );

    let rule: PolicyRule = serde_json::from_value(roles[0]["rules"][0].clone()).unwrap();
    let account = fixture
        .plane
        .identity(
            namespace,
            "least",
            [Grant::from(rule).in_namespace(namespace)],
        )
        .await;
    fixture.put_parent("b", "1").await;
    let limited = manager(account.config(), namespace)
        .0
        .inspect(any_port())
        .add(copier(&fixture));
    let limited = limited.start().await.unwrap();
    wait_until_at_rest(&limited).await;
    assert_eq!(fixture.existing().await, ["a", "a-copy", "b", "b-copy"]);
    assert!(!text(&limited, "rbac").await.contains("Refused"));

    limited
        .context("curious")
        .list::<Secret>()
        .namespace(namespace)
        .await
        .unwrap_err();
    let rules = text(&limited, "rbac").await;
    let about_secrets: BTreeSet<_> = rules
        .lines()
        .filter(|line| line.contains("secrets"))
        .collect();
    let refusal = format!("# Refused: list secrets in namespace {namespace} of the home cluster");
    assert!(about_secrets.contains(&*refusal), "{rules}");
    assert!(
        about_secrets.iter().all(|line| line.starts_with('#')),
        "{rules}"
    );
}

#[tokio::test]
async fn each_shard_shows_its_role_and_the_members_of_the_other() {
    let fixture = Fixture::new().await;
    let shard = |manager: Manager| {
        manager
            .inspect(any_port())
            .members(copies_of_home(&fixture, 4))
            .replicas(patient(Replicas::shard()))
    };
    let first = fixture.start_with(shard).await;
    eventually("a leader", async || first.is_leader()).await;
    let second = fixture.start_with(shard).await;
    let members = async |shard: &Handle, state: &str| {
        lines(
            &api(shard, &format!("members?state={state}")).await["items"],
            &["/name"],
        )
    };
    eventually(
        "each member to be healthy in one shard, and elsewhere for the other",
        async || {
            let own = [
                members(&first, "healthy").await,
                members(&second, "healthy").await,
            ];
            let others = [
                members(&second, "elsewhere").await,
                members(&first, "elsewhere").await,
            ];
            own == others && own.concat().len() == 4
        },
    )
    .await;
    for (shard, role) in [(&first, "leader"), (&second, "shard")] {
        let replica = json!({"role": role, "sharded": true, "lease": "test"});
        assert_eq!(api(shard, "overview").await["replica"], replica);
    }
    assert!(text(&first, "rbac").await.contains("leases"));
}

#[tokio::test]
async fn it_is_off_unless_asked_for_and_answers_only_reads_that_name_its_host() {
    let fixture = Fixture::new().await;
    assert_eq!(
        fixture
            .start_with(|manager| manager)
            .await
            .inspect_address(),
        None
    );
    let manager = fixture
        .start_with(|manager| manager.inspect(any_port()))
        .await;
    for (method, target, host, status, says) in [
        ("GET", "/", "localhost:1234", 200, "<title>"),
        ("GET", "/main.js", "[::1]:80", 200, "refresh"),
        ("GET", "/api/overview", "127.0.0.1", 200, r#""name":"test""#),
        ("GET", "/api/overview", "rebound.example", 403, "Host"),
        ("GET", "/", "localhost.example", 403, "Host"),
        ("GET", "/", "127.0.0.1.example:80", 403, "Host"),
        ("GET", "/", "", 403, "Host"),
        ("POST", "/api/overview", "localhost", 405, "read-only"),
        ("GET", "/metrics", "localhost", 404, "/api/"),
        (
            "GET",
            "/api/keys?limit=many",
            "localhost",
            400,
            "whole number",
        ),
        (
            "GET",
            "/api/keys?limit=501",
            "localhost",
            400,
            "at most 500",
        ),
        (
            "GET",
            "/api/runs?state=odd",
            "localhost",
            400,
            "failed, changed, unchanged",
        ),
        ("GET", "/api/members?serach=x", "localhost", 400, "serach"),
        ("GET", "/api/key", "localhost", 400, "name a controller"),
        (
            "GET",
            "/api/key?controller=none&object=%FF",
            "localhost",
            404,
            "no key",
        ),
    ] {
        let (answered, head, body) = send(&manager, method, target, host).await;
        assert!(
            answered == status && body.contains(says),
            "{method} {target} at {host}: {answered} {body}"
        );
        assert!(
            head.contains("content-security-policy: default-src 'none'; script-src 'self';"),
            "{head}"
        );
    }

    let taken = crate::support::manager(fixture.proxy.config(), "default").0;
    let error = taken
        .inspect(manager.inspect_address().unwrap())
        .start()
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("cannot listen on 127.0.0.1"),
        "{error}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "prints the figures in docs/inspector.md, and takes minutes"]
async fn measure_a_thousand_members_and_a_hundred_thousand_keys() {
    let fixture = Fixture::new().await;
    for number in 0..100 {
        fixture.put_parent(&format!("policy-{number}"), "1").await;
    }
    let members = copies_of_home(&fixture, 1000);
    let reader = async |_: Object<Valued>, cx: Context| cx.get::<Secret>("absent").await.map(drop);
    let controller =
        Controller::per_member_in("reader", fixture.parents(), reader).without_reports();
    let manager = Manager::new("scale")
        .config(fixture.plane.config())
        .namespace(&fixture.namespace);
    let manager = manager
        .inspect(any_port())
        .members(members)
        .add(controller)
        .start()
        .await
        .unwrap();
    while manager
        .controllers()
        .await
        .iter()
        .all(|it| it.runs < 100_000 || it.queued + it.running > 0)
    {
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    assert_eq!(
        api(&manager, "keys?controller=reader").await["total"],
        100_000
    );
    println!(
        "{}\n{:?}",
        text(&manager, "overview").await,
        manager.inspect_address()
    );
    let key = format!(
        "key?controller=reader&cluster=member-7&object={}/policy-7",
        fixture.namespace
    );
    let lists = [
        "members",
        "informers",
        "keys",
        "keys?q=policy-77+member-99",
        "keys?offset=99000",
        "runs?q=77",
    ];
    for endpoint in lists.into_iter().chain(["overview", &key, "rbac"]) {
        let (mut times, mut bytes) = (Vec::new(), 0);
        for _ in 0..5 {
            let began = Instant::now();
            bytes = text(&manager, endpoint).await.len();
            times.push(began.elapsed());
        }
        times.sort();
        println!("{endpoint}: {bytes} bytes, median {:.0?}", times[2]);
    }
}

#[tokio::test]
async fn a_derived_value_is_shown_with_what_it_reads() {
    async fn setting(cx: Context) -> Result<bool> {
        Ok(cx
            .get::<Valued>("input")
            .namespace(cx.own_namespace())
            .await?
            .is_some())
    }
    let f = Fixture::new().await;
    let reconcile = |cx: Context| async move { cx.derived(setting).await.map(drop) };
    let started = inspected(&f, Controller::per_cluster("c", reconcile)).await;
    let shown = text(&started, "key?controller=c").await;
    let reads = format!(r#""filter":"ConfigMap {}/input""#, f.namespace);
    for part in [r#""role":"derived""#, r#""name":"setting""#, &reads] {
        assert!(shown.contains(part), "{part} is not in {shown}");
    }
}
