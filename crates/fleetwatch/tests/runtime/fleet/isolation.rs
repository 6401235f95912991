//! G6 and G8 across a fleet.

use std::{any::Any, sync::Arc, time::Duration};

use fleetwatch::{Connection, k8s_openapi::api::core::v1::ConfigMap, prelude::*};
use fleetwatch_testenv::{Fault, FaultProxy, Match, eventually, eventually_within};
use serde_json::json;

use super::{Listed, healthy_members, observer, problem_of, reconciled, runs_of, status_of};
use crate::{
    in_memory::{new_manager, shared_plane},
    support::{config_map, config_map_path, loads, manager, refuse_streamed_lists},
};

const PATIENCE: Duration = Duration::from_secs(180);

/// Members share one server, so each answers in a ConfigMap of its own name.
async fn answer(question: Object<ConfigMap>, cx: Context) -> Result<()> {
    if question.name() != "question" {
        // A flood of work that never ends.
        cx.requeue_after(Duration::ZERO);
        tokio::task::yield_now().await;
        return Ok(());
    }
    let answer = json!({"metadata": {"name": cx.key().cluster().as_str()}, "data": question.data});
    cx.apply_dynamic(&Kind::of::<ConfigMap>(), &answer)
        .await
        .map(drop)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_healthy_member_converges_beside_fifty_sick_ones_and_a_flood() {
    let plane = shared_plane().await;
    let namespace = plane.namespace("g6").await;
    let asks = json!({"asks": "yes"});
    plane
        .apply(config_map(
            &namespace,
            "question",
            asks.clone(),
            json!({"round": "1"}),
        ))
        .await;
    let (members, mut faults, mut sick) =
        (Listed::new(), Vec::<Box<dyn Any + Send>>::new(), Vec::new());
    let proxies: Vec<_> = (0..5).map(|_| FaultProxy::start(plane).unwrap()).collect();
    for (sickness, proxy) in proxies.iter().enumerate() {
        let (fault, cause): (Box<dyn Any + Send>, _) = match sickness {
            0 => (Box::new(proxy.blackhole()), Some(Cause::Unreachable)),
            1 => (
                Box::new(proxy.refuse_connections()),
                Some(Cause::Unreachable),
            ),
            2 => (
                Box::new(proxy.inject(Match::any(), Fault::status(403))),
                Some(Cause::Forbidden),
            ),
            3 => (
                Box::new(proxy.inject(Match::any().resource("configmaps"), Fault::hang())),
                Some(Cause::Unreachable),
            ),
            // These hold workers, since their caches load and only their writes hang.
            _ => (
                Box::new(proxy.inject(Match::any().writes(), Fault::hang())),
                None,
            ),
        };
        faults.push(fault);
        for name in (0..10).map(|n| format!("sick-{sickness}-{n}")) {
            members.add(&name, proxy.config());
            sick.push((name, cause));
        }
    }
    let flood = FaultProxy::start(plane).unwrap();
    let _paged = refuse_streamed_lists(&flood);
    let flooding = flood.inject(
        Match::list("configmaps"),
        Fault::rewrite(|list| {
            let (Some(items), mut extra) = (list["items"].as_array_mut(), Vec::new()) else {
                return true;
            };
            for question in items
                .iter()
                .filter(|item| item["metadata"]["name"] == "question")
            {
                extra.extend((0..500).map(|n| {
                    let mut copy = question.clone();
                    (copy["metadata"]["name"], copy["metadata"]["uid"]) =
                        (json!(format!("flood-{n}")), json!(n.to_string()));
                    copy
                }));
            }
            items.extend(extra);
            true
        }),
    );
    members
        .add("flooding", flood.config())
        .add("healthy", plane.config());

    let questions = Query::all().namespace(&namespace).matching("asks");
    let controller = Controller::per_object_in("answer", questions, answer)
        .workers(4)
        .on_members();
    let manager = new_manager("test")
        .config(plane.config())
        .namespace(&namespace)
        .members(members.provider());
    let manager = manager.tune(|tuning| tuning.request_timeout(Duration::from_secs(8)));
    let running = manager.add(controller).start().await.unwrap();
    let round_in = async |member: &str| {
        Some(plane.get_opt(&config_map_path(&namespace, member)).await?["data"]["round"].clone())
    };

    eventually("the flood", async || {
        running.controllers().await[0].queued > 400
    })
    .await;
    for round in ["2", "3", "4"] {
        plane
            .apply(config_map(
                &namespace,
                "question",
                asks.clone(),
                json!({"round": round}),
            ))
            .await;
        eventually("the healthy member's answer", async || {
            round_in("healthy").await == Some(json!(round))
        })
        .await;
    }
    for (name, cause) in &sick {
        if let Some(cause) = cause {
            assert!(
                problem_of(&running, name, *cause)
                    .await
                    .to_string()
                    .contains(name)
            );
        } else {
            let failing = async || running.controllers().await.remove(0).failing;
            let names_it = |key: &fleetwatch::FailingKey| {
                key.error.contains(name) && key.error.contains("no answer")
            };
            eventually("the hanging write to be named", async || {
                failing().await.iter().any(names_it)
            })
            .await;
        }
        assert_eq!(round_in(name).await, None);
    }

    drop((faults, flooding));
    members.remove("flooding");
    for (name, _) in &sick {
        eventually_within(PATIENCE, format!("{name} to recover"), async || {
            round_in(name).await == Some(json!("4"))
        })
        .await;
        eventually("its health", async || {
            status_of(&running, name).is_some_and(|status| status.is_healthy())
        })
        .await;
    }
}

#[tokio::test]
async fn five_hundred_joins_and_leaves_leave_nothing_behind() {
    let plane = shared_plane().await;
    let (namespace, proxy) = (
        plane.namespace("g8").await,
        FaultProxy::start(plane).unwrap(),
    );
    plane
        .apply(config_map(&namespace, "a", json!({}), json!({})))
        .await;
    let (members, witness) = (Listed::new(), Arc::new(()));
    let held = Arc::downgrade(&witness);
    let source = move |_: fleetwatch::Triggers| {
        let held = held.upgrade();
        async move {
            let _held = held;
            std::future::pending().await
        }
    };
    let read_across = async |cx: Context| {
        cx.hub().get::<ConfigMap>("a").await?;
        cx.cluster(cx.key().cluster())
            .await?
            .get::<ConfigMap>("a")
            .await
            .map(drop)
    };
    let (manager, runs) = manager(plane.config(), &namespace);
    let manager = manager
        .members(members.provider())
        .add(observer(&namespace).source("held", source));
    let manager = manager.add(Controller::per_cluster("across", read_across).on_members());
    let running = manager
        .tune(|tuning| tuning.idle_grace(Duration::from_millis(200)))
        .start()
        .await
        .unwrap();
    let everywhere = running
        .fleet()
        .informer(Query::<ConfigMap>::all().namespace(&namespace))
        .unwrap();
    running.fleet_synced().await;
    let tasks = || {
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks()
    };
    let tasks_before = tasks();

    for batch in 0..20 {
        let names: Vec<_> = (0..25).map(|n| format!("member-{batch}-{n}")).collect();
        for name in names.iter() {
            members.add(name, proxy.config());
        }
        for name in &names {
            reconciled(&runs, name, "a").await;
        }
        assert!(Arc::strong_count(&witness) > 25 && tasks() > tasks_before);
        for name in names.iter() {
            members.remove(name);
        }
    }

    healthy_members(&running, &[]).await;
    eventually("no connections", async || {
        proxy.open_connections() == 0 && proxy.open_watches(Match::any()) == 0
    })
    .await;
    eventually("no informers on the hub", async || {
        running.home().informers().is_empty()
    })
    .await;
    eventually("no sources or tasks", async || {
        Arc::strong_count(&witness) == 1 && tasks() <= tasks_before
    })
    .await;
    for controller in running.controllers().await {
        assert_eq!(
            (
                controller.keys,
                controller.dependencies,
                controller.waiting.len()
            ),
            (0, 0, 0)
        );
    }
    assert!(everywhere.list().unwrap().is_empty());
}

#[tokio::test]
async fn the_barrier_says_who_synced_and_why_the_others_did_not() {
    let plane = shared_plane().await;
    let namespace = plane.namespace("barrier").await;
    plane
        .apply(config_map(&namespace, "a", json!({}), json!({})))
        .await;
    let [slow, refusing, forbidding] = [(); 3].map(|()| FaultProxy::start(plane).unwrap());
    let _slow = slow.inject(loads("secrets"), Fault::delay(Duration::from_millis(500)));
    let faults = (
        refusing.refuse_connections(),
        forbidding.inject(Match::any().resource("secrets"), Fault::status(403)),
    );
    let members = Listed::new();
    members
        .add("forbidding", forbidding.config())
        .add("refusing", refusing.config())
        .add("slow", slow.config());
    members.put("broken", Ok(Connection::untrusted(b"{", &[])));
    let secrets = Query::<Metadata<fleetwatch::k8s_openapi::api::core::v1::Secret>>::all()
        .namespace(&namespace);
    let (manager, runs) = manager(plane.config(), &namespace);
    let running = manager
        .members(members.provider())
        .add(observer(&namespace).warm(secrets))
        .start()
        .await
        .unwrap();

    let sync = running.fleet_synced().await;
    let causes: Vec<_> = sync
        .members
        .iter()
        .map(|(name, sync)| (name.as_str(), sync.as_ref().err().map(Error::cause)))
        .collect();
    let sick = [
        ("broken", Cause::Config),
        ("forbidding", Cause::Forbidden),
        ("refusing", Cause::Unreachable),
    ];
    assert_eq!(causes[..3], sick.map(|(name, cause)| (name, Some(cause))));
    assert_eq!(causes[3], ("slow", None));
    let informers = status_of(&running, "slow").unwrap().informers;
    assert!(
        informers.len() == 2 && informers.iter().all(|informer| informer.synced),
        "{informers:?}"
    );
    assert!(runs_of(&runs, "refusing", "a").is_empty());

    drop(faults);
    members
        .add("broken", plane.config())
        .add("late", plane.config());
    healthy_members(
        &running,
        &["broken", "forbidding", "late", "refusing", "slow"],
    )
    .await;
    let sync = running.fleet_synced().await;
    assert!(
        sync.members.len() == 4 && sync.members.values().all(Result::is_ok),
        "{sync:?}"
    );
}

#[tokio::test]
async fn lists_share_a_limit_that_hanging_members_cannot_keep() {
    let plane = shared_plane().await;
    let namespace = plane.namespace("limit").await;
    plane
        .apply(config_map(&namespace, "a", json!({}), json!({})))
        .await;
    let [hanging, slow] = [(); 2].map(|()| FaultProxy::start(plane).unwrap());
    let _paged = [&hanging, &slow].map(refuse_streamed_lists);
    let _hang = hanging.inject(Match::list("configmaps"), Fault::hang());
    let members = Listed::new();
    (0..3).for_each(|n| _ = members.add(&format!("hanging-{n}"), hanging.config()));
    let (manager, runs) = manager(plane.config(), &namespace);
    let hour = Duration::from_secs(3600);
    let manager = manager
        .tune(|tuning| tuning.list_limit(3).request_timeout(hour))
        .members(members.provider());
    let _running = manager.add(observer(&namespace)).start().await.unwrap();
    eventually("three hanging lists", async || {
        hanging.in_flight(Match::list("configmaps")) == 3
    })
    .await;

    let _delay = slow.inject(
        Match::list("configmaps"),
        Fault::delay(Duration::from_millis(200)),
    );
    (0..9).for_each(|n| _ = members.add(&format!("slow-{n}"), slow.config()));
    for n in 0..9 {
        reconciled(&runs, &format!("slow-{n}"), "a").await;
    }
    // On a busy machine a permit may run out here too, so the exact limit has a test with a paused clock.
    assert!(slow.peak_in_flight(Match::list("configmaps")) < 9);
}
