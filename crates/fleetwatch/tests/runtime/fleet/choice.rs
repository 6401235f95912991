//! The labels of members, and a fan-out that chooses by them. Members share the hub's server, and each writes a ConfigMap of its own name.

use fleetwatch::{
    Member, PerMember, Replicas, Reports,
    k8s_openapi::api::core::v1::ConfigMap,
    prelude::*,
    providers::{ListedMember, Roster, Secrets},
};
use fleetwatch_testenv::{Fault, FaultProxy, Match, audit, eventually, wait_until_at_rest};
use serde_json::{Value, json};

use super::{healthy_members, member_secret, runs_of};
use crate::{
    fixture::{Fixture, Started, child, widgets},
    replicas::patient,
};

async fn copy(widget: Object<Value>, cx: Context) -> Result<u64> {
    let size = widget["spec"]["size"].as_u64().unwrap();
    let copy = child(cx.key().cluster().as_str(), &size.to_string());
    cx.apply_json::<ConfigMap>(copy).await.map(|_| size)
}

async fn is_wanted(widget: Object<Value>, member: Member, _: Context) -> Result<bool> {
    member.matches(widget["spec"]["members"].as_str().unwrap())
}

async fn add_up(widget: Object<Value>, reports: Reports<u64>, hub: Context) -> Result<Value> {
    let mut conditions = hub.conditions(&widget).await?;
    conditions.set("Ready", reports.all_reconciled(), "Counted", "");
    Ok(
        json!({"total": reports.results().sum::<u64>(), "conditions": conditions.into_vec(), "members": {}}),
    )
}

struct Rig(Fixture);

impl Rig {
    async fn new(members: &[(&str, &str)]) -> Self {
        let rig = Self(Fixture::with_widgets().await);
        for (name, env) in members {
            rig.list(name, env, &rig.0.proxy.kubeconfig()).await;
        }
        rig
    }

    async fn list(&self, name: &str, env: &str, kubeconfig: &str) {
        let mut secret = member_secret(&self.0.namespace, name, kubeconfig);
        secret["metadata"]["labels"]["env"] = json!(env);
        self.0.plane.apply(secret).await;
    }

    fn secret_path(&self, name: &str) -> String {
        format!("/api/v1/namespaces/{}/secrets/{name}", self.0.namespace)
    }

    async fn relabel(&self, name: &str, env: &str) {
        let patch = json!({"metadata": {"labels": {"env": env}}});
        self.0.plane.patch(&self.secret_path(name), patch).await;
    }

    async fn want(&self, members: &str, size: u64) {
        self.0
            .put_widget("w", json!({"members": members, "size": size}))
            .await;
    }

    fn everywhere(&self) -> Controller<PerMember<Value>> {
        let query = Query::dynamic(&widgets()).namespace(&self.0.namespace);
        let clean_up = async |_: Object<Value>, cx: Context| cx.remove_all().await;
        Controller::per_member_in("copy", query, copy).cleanup("example.com/copy", clean_up)
    }

    fn choosing(&self) -> Controller<PerMember<Value>> {
        self.everywhere().members_where(is_wanted).summarize(add_up)
    }

    async fn start<Per>(&self, controller: Controller<Per>) -> Started {
        self.0
            .start_with(|manager| manager.members(Secrets::default()).add(controller))
            .await
    }

    async fn status(&self) -> Value {
        self.0.plane.get(&self.0.widget_path("w")).await["status"].clone()
    }

    /// Waits until exactly these members have a copy and an entry.
    async fn placed_in(&self, members: &[&str]) {
        eventually(format!("copies and entries of {members:?}"), async || {
            let (copies, status) = (self.0.existing().await, self.status().await);
            let entries = status["members"].as_object().cloned().unwrap_or_default();
            let is_so = copies == members
                && entries.keys().eq(members)
                && entries.values().all(|entry| entry["state"] == "Reconciled");
            is_so.then_some(()).ok_or(format!("{copies:?} {status}"))
        })
        .await;
    }

    async fn sums_to(&self, total: u64, ready: &str) {
        eventually(format!("a total of {total}"), async || {
            let status = self.status().await;
            let is_so = status["total"] == total && status["conditions"][0]["status"] == ready;
            is_so.then_some(()).ok_or(status.to_string())
        })
        .await;
    }

    async fn delete_and_wait(&self) {
        let path = self.0.widget_path("w");
        self.0.plane.delete(&path).await;
        eventually("the widget to go", async || {
            self.0.plane.get_opt(&path).await.is_none()
        })
        .await;
        assert_eq!(self.0.existing().await, [""; 0]);
    }
}

#[tokio::test]
async fn labels_wake_those_who_read_them_and_nobody_else() {
    let rig = Rig::new(&[("east", "prod"), ("west", "prod")]).await;
    let succeed = |name, read: fn(Context) -> futures::future::BoxFuture<'static, Result<()>>| {
        Controller::per_cluster(name, read)
    };
    let controllers = [
        succeed("east", |cx| {
            Box::pin(async move { cx.member("east").await.map(drop) })
        }),
        succeed("west", |cx| {
            Box::pin(async move { cx.member("west").await.map(drop) })
        }),
        succeed("all", |cx| {
            Box::pin(async move { cx.listed_members().await.map(drop) })
        }),
        succeed("connections", |cx| {
            Box::pin(async move { cx.members().await.map(drop) })
        }),
    ];
    let add_all = |manager: Manager| controllers.into_iter().fold(manager, Manager::add);
    let started = rig
        .0
        .start_with(|manager| add_all(manager.members(Secrets::default())))
        .await;
    healthy_members(&started, &["east", "west"]).await;
    started.new_runs().await;

    rig.relabel("east", "test").await;
    eventually("the label", async || {
        started.fleet().members()[0].labels["env"] == "test"
    })
    .await;
    let mut woken: Vec<_> = started
        .new_runs()
        .await
        .iter()
        .map(|run| run.controller.to_string())
        .collect();
    woken.sort();
    assert_eq!(woken, ["all", "east"]);
    let unknown = started.context("test").member("north").await.unwrap_err();
    assert_eq!(unknown.cause(), Cause::UnknownCluster);
}

#[tokio::test]
async fn a_member_whose_object_stops_decoding_keeps_its_labels() {
    let provider = async |roster: Roster| {
        let broken = || Error::config("broken");
        let labels = [("env".into(), "prod".into())].into();
        roster.set_labelled([ListedMember::new("east", Err(broken())).labels(labels)]);
        roster.set_labelled(["east", "west"].map(|name| ListedMember::undecodable(name, broken())));
        Ok(())
    };
    let fixture = Fixture::new().await;
    let started = fixture
        .start_with(|manager| manager.members(provider))
        .await;
    eventually("both members", async || {
        started.fleet().members().len() == 2
    })
    .await;
    let cx = started.context("test");
    assert!(
        cx.member("east")
            .await
            .unwrap()
            .matches("env=prod")
            .unwrap()
    );
    assert_eq!(
        cx.member("west").await.unwrap_err().cause(),
        Cause::Undecodable
    );
}

#[tokio::test]
async fn only_chosen_members_run_and_one_that_stops_being_chosen_cleans_up() {
    let rig = Rig::new(&[("east", "prod"), ("north", "test"), ("west", "prod")]).await;
    rig.list("broken", "test", "no kubeconfig").await;
    let started = rig.start(rig.choosing()).await;
    rig.want("env=prod", 2).await;
    rig.placed_in(&["east", "west"]).await;
    rig.sums_to(4, "True").await;

    rig.relabel("west", "test").await;
    rig.placed_in(&["east"]).await;
    rig.sums_to(2, "True").await;
    rig.relabel("west", "prod").await;
    rig.placed_in(&["east", "west"]).await;

    // The edit that drops a member does not reach it.
    rig.relabel("west", "edge").await;
    rig.want("env in (prod, edge)", 2).await;
    wait_until_at_rest(&started).await;
    rig.placed_in(&["east", "west"]).await;
    let applies = || rig.0.proxy.count(Match::apply("configmaps"));
    let before = applies();
    rig.want("env=prod", 3).await;
    rig.placed_in(&["east"]).await;
    rig.sums_to(3, "True").await;
    assert_eq!(applies(), before + 1);
    audit(&started).await;

    rig.delete_and_wait().await;
    assert!(runs_of(&started.runs, "north", "w").is_empty());
}

#[tokio::test]
async fn a_chosen_member_that_is_not_connected_keeps_the_summary_from_being_ready() {
    let rig = Rig::new(&[("east", "prod")]).await;
    rig.list("broken", "prod", "no kubeconfig").await;
    let _started = rig.start(rig.choosing()).await;
    rig.want("env=prod", 2).await;
    rig.sums_to(2, "False").await;
    assert_eq!(rig.status().await["members"]["broken"]["state"], "Failed");
}

#[tokio::test]
async fn a_member_that_was_dropped_while_the_process_was_down_cleans_up_though_it_never_reported() {
    let rig = Rig::new(&[("east", "prod"), ("north", "test"), ("west", "prod")]).await;
    let unreported = rig.0.proxy.inject(
        Match::write("widgets").subresource("status"),
        Fault::status(500),
    );
    let first = rig.start(rig.choosing()).await;
    rig.want("env=prod", 1).await;
    eventually("the copies", async || {
        rig.0.existing().await == ["east", "west"]
    })
    .await;
    first.running.shutdown().await.unwrap();
    drop(unreported);

    rig.relabel("west", "test").await;
    let second = rig.start(rig.choosing()).await;
    rig.placed_in(&["east"]).await;
    assert!(runs_of(&second.runs, "north", "w").is_empty());
}

#[tokio::test]
async fn a_member_cleans_up_once_it_can_and_when_it_returns_to_the_fleet_unchosen() {
    let rig = Rig::new(&[("east", "prod")]).await;
    let west = FaultProxy::start(rig.0.plane).unwrap();
    rig.list("west", "prod", &west.kubeconfig()).await;
    let _started = rig.start(rig.choosing()).await;
    rig.want("env=prod", 1).await;
    rig.placed_in(&["east", "west"]).await;

    let refusal = west.inject(Match::any().writes(), Fault::status(500));
    rig.relabel("west", "test").await;
    eventually("the failure", async || {
        rig.status().await["members"]["west"]["state"] == "Failed"
    })
    .await;
    rig.sums_to(1, "True").await;
    drop(refusal);
    rig.placed_in(&["east"]).await;

    rig.0.plane.delete(&rig.secret_path("east")).await;
    rig.sums_to(0, "True").await;
    assert_eq!(rig.0.existing().await, ["east"]);
    rig.list("east", "test", &rig.0.proxy.kubeconfig()).await;
    rig.placed_in(&[]).await;
}

#[tokio::test]
async fn a_choice_that_fails_changes_nothing_and_says_why() {
    let rig = Rig::new(&[("east", "prod"), ("west", "test")]).await;
    let _started = rig.start(rig.choosing()).await;
    rig.want("env=prod", 1).await;
    rig.sums_to(1, "True").await;
    rig.want("env in prod", 2).await;
    let events = format!(
        "/apis/events.k8s.io/v1/namespaces/{}/events",
        rig.0.namespace
    );
    eventually("the Event and the entry", async || {
        let said = rig.0.plane.list(&events).await;
        said.iter()
            .any(|event| event["reason"] == "CannotChooseMembers")
            && rig.status().await["members"]["east"]["state"] == "Failed"
    })
    .await;
    assert_eq!(rig.0.existing().await, ["east"]);
    assert_eq!(rig.0.get("east").await["data"], child("", "1")["data"]);
    rig.delete_and_wait().await;

    let (manager, _) = crate::support::manager(rig.0.proxy.config(), &rig.0.namespace);
    let manager = manager
        .members(Secrets::default())
        .add(rig.everywhere().members_matching("env in prod"));
    let error = manager.start().await.unwrap_err().to_string();
    assert!(error.contains("invalid label selector"), "{error}");
}

#[tokio::test]
async fn a_release_that_begins_to_choose_cleans_up_the_other_members() {
    let rig = Rig::new(&[("east", "prod"), ("west", "test")]).await;
    rig.want("", 1).await;
    // The third release must not trust what the first one stored.
    for chooses in [true, false, true] {
        let (controller, members) = match chooses {
            true => (
                rig.everywhere().members_matching([("env", "prod")]),
                &["east"][..],
            ),
            false => (rig.everywhere(), &["east", "west"][..]),
        };
        let started = rig.start(controller).await;
        rig.placed_in(members).await;
        started.running.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn a_replace_that_drops_the_annotations_and_narrows_the_choice_leaves_nothing_behind() {
    let rig = Rig::new(&[("east", "prod"), ("north", "test"), ("west", "edge")]).await;
    let replace = async |members: &str| {
        let patch = json!({"metadata": {"annotations": null, "finalizers": null}, "spec": {"members": members}});
        rig.0.plane.patch(&rig.0.widget_path("w"), patch).await;
    };
    let first = rig.start(rig.choosing()).await;
    for is_running in [true, false] {
        rig.want("env!=test", 1).await;
        rig.placed_in(&["east", "west"]).await;
        wait_until_at_rest(&first).await;
        if is_running {
            replace("env=none").await;
            rig.placed_in(&[]).await;
        }
    }
    assert!(runs_of(&first.runs, "north", "w").is_empty());
    first.running.shutdown().await.unwrap();

    // West is ready long before east can say where they both have objects.
    replace("env=prod").await;
    let east = FaultProxy::start(rig.0.plane).unwrap();
    rig.list("east", "prod", &east.kubeconfig()).await;
    let outage = east.inject(Match::any(), Fault::status(403));
    let _second = rig.start(rig.choosing()).await;
    rig.sums_to(0, "False").await;
    drop(outage);
    rig.placed_in(&["east"]).await;
}

#[tokio::test]
async fn a_member_that_is_wanted_again_does_not_clean_up_though_the_hub_has_yet_to_say_so() {
    let rig = Rig::new(&[("west", "prod")]).await;
    let first = rig.start(rig.choosing()).await;
    rig.want("env=prod", 1).await;
    rig.placed_in(&["west"]).await;
    let refusal = rig
        .0
        .proxy
        .inject(Match::write("configmaps"), Fault::status(500));
    rig.want("env=typo", 1).await;
    eventually("the failure", async || {
        rig.status().await["members"]["west"]["state"] == "Failed"
    })
    .await;
    first.running.shutdown().await.unwrap();
    drop(refusal);

    rig.want("env=prod", 1).await;
    let uid = rig.0.get("west").await["metadata"]["uid"].clone();
    let hub_is_late = rig
        .0
        .proxy
        .inject(Match::write("widgets"), Fault::status(500));
    let second = rig.start(rig.choosing()).await;
    eventually("west's key to run", async || {
        !runs_of(&second.runs, "west", "w").is_empty()
    })
    .await;
    drop(hub_is_late);
    rig.placed_in(&["west"]).await;
    assert_eq!(rig.0.get("west").await["metadata"]["uid"], uid);
}

#[tokio::test]
async fn shards_follow_one_choice_and_make_one_summary() {
    let names: Vec<_> = (10..26).map(|number| format!("m{number}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let (old, new) = names.split_at(8);
    let labelled = |names: &[_], env| names.iter().map(|&name| (name, env)).collect::<Vec<_>>();
    let rig = Rig::new(&[labelled(old, "old"), labelled(new, "new")].concat()).await;
    let start = async || {
        let arrange = |manager: Manager| {
            manager
                .replicas(patient(Replicas::shard()))
                .members(Secrets::default())
        };
        rig.0
            .start_with(|manager| arrange(manager).add(rig.choosing()))
            .await
    };
    let (one, two) = (start().await, start().await);
    eventually("the members to be spread", async || {
        let shares = [&one, &two].map(|it| {
            it.fleet()
                .members()
                .iter()
                .filter(|it| it.connected)
                .count()
        });
        !shares.contains(&0) && shares.iter().sum::<usize>() == names.len()
    })
    .await;
    rig.want("env=old", 1).await;
    rig.placed_in(old).await;
    rig.sums_to(8, "True").await;
    rig.want("env=new", 2).await;
    rig.placed_in(new).await;
    rig.sums_to(16, "True").await;

    // The leader stops in the middle of a move.
    rig.want("env=old", 3).await;
    one.running.shutdown().await.unwrap();
    rig.placed_in(old).await;
    rig.sums_to(24, "True").await;
    rig.delete_and_wait().await;
}
