//! What wakes a key and what woke it, and the way between a dependency and its informer.

use std::collections::BTreeMap;

use fleetwatch::{
    View,
    k8s_openapi::api::core::v1::{ConfigMap, Node, Taint},
    prelude::*,
};
use fleetwatch_testenv::{Fault, eventually, wait_until_at_rest};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{any_port, api, copier, inspected, lines, text};
use crate::{
    fixture::{Fixture, Gate, Valued, child, read},
    support::loads,
};

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// The endpoint of the informer that serves a dependency.
fn informer_of(dependency: &Value) -> String {
    let name = dependency["informers"][0].as_object().unwrap();
    let pair = |(name, value): (_, &Value)| format!("{name}={}", encoded(value.as_str().unwrap()));
    format!(
        "informer?{}",
        name.iter().map(pair).collect::<Vec<_>>().join("&")
    )
}

#[derive(View, PartialEq)]
#[view(kind = Node)]
struct Placement {
    #[view("metadata.labels[example.com/zone]")]
    zone: Option<String>,
    #[view("spec.taints")]
    taints: Vec<Taint>,
    #[view("status.conditions")]
    conditions: Vec<Condition>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    r#type: String,
    last_transition_time: Option<String>,
}

#[derive(PartialEq, Deserialize)]
struct Flattened {
    #[serde(flatten)]
    all: BTreeMap<String, Value>,
}

#[derive(PartialEq, Deserialize)]
struct Endless {
    next: Option<Box<Endless>>,
}

#[tokio::test]
async fn a_view_is_shown_as_the_paths_of_its_fields_and_is_found_by_them() {
    let fixture = Fixture::new().await;
    let look = async |cx: Context| {
        cx.get::<Placement>("a").await?;
        cx.get::<Metadata<Node>>("b").await?;
        cx.get_dynamic::<Flattened>(&Kind::of::<Node>(), "c")
            .await?;
        cx.get_dynamic::<Endless>(&Kind::of::<Node>(), "d").await?;
        cx.get::<Node>("e").untracked().await.map(drop)
    };
    let manager = inspected(&fixture, Controller::per_cluster("c", look)).await;
    let shown = api(&manager, "key?controller=c").await;
    assert_eq!(
        lines(
            &shown["dependencies"]["items"],
            &["/role", "/wakesOn", "/fields"]
        ),
        [
            r#"read a change to ["metadata.labels[\"example.com/zone\"]","spec.taints","status.conditions[].type","status.conditions[].lastTransitionTime"]"#,
            r#"read a change to ["metadata"]"#,
            "read a change to what Flattened decodes []",
            r#"read a change to ["next.next.next.next.next.next.next.next"]"#,
            "untracked nothing, since the read is untracked []",
        ]
    );
    let found = api(&manager, "key?controller=c&q=com/zone").await;
    assert_eq!(lines(&found["dependencies"]["items"], &["/name"]), ["a"]);
    for list in ["keys", "runs"] {
        assert_eq!(
            api(&manager, &format!("{list}?q=Home+cluster")).await["total"],
            1
        );
    }
}

#[tokio::test]
async fn a_dependency_names_its_informer_and_the_informer_only_its_own_keys() {
    let (fixture, other) = (Fixture::new().await, Fixture::new().await);
    fixture.put_parent("a", "1").await;
    let elsewhere = other.namespace.clone();
    let look = move |cx: Context| cx.get::<Valued>("x").namespace(&elsewhere).into_future();
    let look = move |cx| futures::TryFutureExt::map_ok(look(cx), drop);
    let add = |manager: Manager| {
        manager
            .add(copier(&fixture))
            .add(Controller::per_cluster("far", look))
    };
    let manager = fixture
        .start_with(|manager| add(manager.inspect(any_port())))
        .await;
    wait_until_at_rest(&manager).await;

    let key = api(
        &manager,
        &format!("key?controller=copy&object={}/a", fixture.namespace),
    )
    .await;
    let dependencies = key["dependencies"]["items"].as_array().unwrap();
    let near = informer_of(&dependencies[0]);
    assert!(
        dependencies.iter().all(|it| informer_of(it) == near),
        "{key}"
    );
    let keys = api(&manager, &near).await["keys"].clone();
    assert_eq!(
        lines(&keys["items"], &["/controller", "/dependenciesTotal"]),
        ["copy 4"]
    );
    assert_eq!(
        api(&manager, &format!("{near}&q=tier=web")).await["keys"]["total"],
        1
    );
    assert_eq!(
        api(&manager, &format!("{near}&q=tier=db")).await["keys"]["total"],
        0
    );

    let far = informer_of(&api(&manager, "key?controller=far").await["dependencies"]["items"][0]);
    let keys = api(&manager, &far).await["keys"].clone();
    assert_eq!(
        lines(&keys["items"], &["/controller", "/dependencies/0/fields/0"]),
        ["far data.value"]
    );
}

#[tokio::test]
async fn reasons_past_the_eighth_are_counted_once_each_and_what_woke_the_key_is_marked() {
    static GATE: Gate = Gate::new();
    let fixture = Fixture::new().await;
    let names: Vec<_> = (10..41).map(|number| format!("web-{number}")).collect();
    let put = async |name: &str, value| {
        fixture
            .put_labelled(name, value, json!({"tier": "web"}))
            .await
    };
    for name in &names {
        put(name, "1").await;
    }
    let look = async |cx: Context| {
        let web = || cx.list::<Valued>().namespace(cx.own_namespace());
        web().matching("tier").await?;
        web().matching("tier=web").await?;
        web().matching("tier=db").await?;
        cx.list::<Labels<ConfigMap>>()
            .namespace(cx.own_namespace())
            .matching("tier=web")
            .await?;
        if read(&cx, "pause").await? == "yes" {
            GATE.pass().await;
        }
        Ok::<_, Error>(())
    };
    let manager = inspected(&fixture, Controller::per_cluster("c", look)).await;
    let marked = async || {
        wait_until_at_rest(&manager).await;
        let key = api(&manager, "key?controller=c").await;
        let mut items = key["dependencies"]["items"].clone();
        items
            .as_array_mut()
            .unwrap()
            .retain(|it| it["woke"] == true);
        (
            lines(&items, &["/filter", "/fields/0"]),
            key["runs"][0].clone(),
        )
    };
    put("web-40", "2").await;
    assert_eq!(marked().await.0, ["tier data.value", "tier=web data.value"]);

    fixture.put("pause", "yes").await;
    GATE.wait_for_arrivals(1).await;
    for name in &names[..30] {
        put(name, "3").await;
    }
    crate::fixture::caught_up(&manager).await;
    GATE.open();
    let (_, run) = marked().await;
    assert_eq!(
        (
            run["reasons"].as_array().unwrap().len(),
            &run["moreReasons"]
        ),
        (8, &json!(22))
    );
}

#[tokio::test]
async fn an_object_leads_to_its_own_runs_and_a_long_error_can_be_searched_for() {
    let fixture = Fixture::new().await;
    let error = (0..200)
        .map(|number| format!("w{number}"))
        .collect::<Vec<_>>()
        .join(" ");
    let message = error.clone();
    let fail = move |_: Object<Valued>, _: Context| {
        std::future::ready(Err::<(), _>(Error::terminal(message.clone())))
    };
    let manager = inspected(
        &fixture,
        Controller::per_object_in("c", fixture.parents(), fail),
    )
    .await;
    for name in ["worker-1", "worker-10"] {
        fixture.put_parent(name, "1").await;
    }
    wait_until_at_rest(&manager).await;
    let path = format!("{}/worker-1", fixture.namespace);
    let runs = api(&manager, &format!("runs?kind=ConfigMap&object={path}")).await;
    assert_eq!(lines(&runs["items"], &["/object"]), [path]);
    assert_eq!(
        api(&manager, &format!("keys?q={}", encoded(&error))).await["total"],
        2
    );
}

#[tokio::test]
async fn a_run_shows_the_cache_that_it_waits_for_and_its_controller_is_not_at_rest() {
    let fixture = Fixture::new().await;
    let hang = fixture.proxy.inject(loads("nodes"), Fault::hang());
    let look = async |cx: Context| cx.list::<Labels<Node>>().await.map(drop);
    let arrange = |manager: Manager| {
        manager
            .inspect(any_port())
            .add(Controller::per_cluster("c", look))
    };
    let manager = fixture.start_with(arrange).await;
    eventually("the key to wait", async || {
        api(&manager, "keys?state=waiting").await["total"] == 1
    })
    .await;
    let awaited = eventually("its dependency", async || {
        let items = api(&manager, "key?controller=c").await["dependencies"]["items"].clone();
        (lines(&items, &["/role", "/kind"]) == ["awaited Node"]).then_some(items)
    })
    .await;
    let informer = api(&manager, &informer_of(&awaited[0])).await;
    assert_eq!(
        (&informer["informer"]["state"], &informer["keys"]["total"]),
        (&json!("loading"), &json!(1))
    );
    assert_eq!(
        api(&manager, "overview").await["controllers"][0]["state"],
        "working"
    );
    drop(hang);
}

#[tokio::test]
async fn a_kind_that_is_not_served_raises_no_alarm_and_roles_are_named_after_the_process() {
    let fixture = Fixture::new().await;
    let look = async |cx: Context| {
        read(&cx, "a").await?;
        let missing = cx
            .get_dynamic::<Value>(&Kind::new("absent.example.com/v1", "Option"), "a")
            .await;
        assert_eq!(missing.unwrap_err().cause(), Cause::NotServed);
        Ok::<_, Error>(())
    };
    let manager = inspected(&fixture, Controller::per_cluster("one", look)).await;
    let overview = api(&manager, "overview").await;
    assert_eq!(
        (
            &overview["informers"]["troubled"],
            &overview["controllers"][0]["state"]
        ),
        (&json!(0), &json!("at rest"))
    );
    let absent = api(&manager, "informers?state=absent").await;
    assert_eq!(
        lines(&absent["items"], &["/kind", "/scope"]),
        ["Option only to see when the kind is served"]
    );
    let key = api(&manager, "key?controller=one&state=blocked").await;
    assert_eq!(
        lines(
            &key["dependencies"]["items"],
            &["/kind", "/filter", "/absent"]
        ),
        ["Option true"]
    );

    let other = inspected(&fixture, Controller::per_cluster("two", look)).await;
    let name = |rules: String| {
        rules
            .lines()
            .find(|line| line.starts_with("  name: "))
            .unwrap()
            .to_owned()
    };
    assert_ne!(
        name(text(&manager, "rbac").await),
        name(text(&other, "rbac").await)
    );
}

#[tokio::test]
async fn a_key_is_no_longer_slowed_once_its_rival_has_gone() {
    let fixture = Fixture::new().await;
    fixture.put("prize", "nobody's").await;
    let claim = async |rival: Object<Valued>, cx: Context| {
        let prize = cx.get::<Labels<ConfigMap>>("prize").await?.unwrap();
        cx.patch(&prize, json!({"data": child("", rival.name())["data"]}))
            .await
            .map(drop)
    };
    let manager = inspected(
        &fixture,
        Controller::per_object_in("c", fixture.parents(), claim),
    )
    .await;
    tokio::join!(
        fixture.put_parent("left", "1"),
        fixture.put_parent("right", "1")
    );
    let slowed = async || manager.controllers().await[0].slowed.len();
    eventually("both to be slowed", async || slowed().await == 2).await;
    fixture.delete("right").await;
    eventually("none to be slowed", async || slowed().await == 0).await;
    wait_until_at_rest(&manager).await;
    assert_eq!(
        lines(&api(&manager, "keys").await["items"], &["/state"]),
        ["idle"]
    );
}
