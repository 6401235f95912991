//! Ordinary mishaps leave no object, member or key stuck.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use fleetwatch::{Connection, prelude::*};
use fleetwatch_testenv::{Failure, Fault, FaultProxy, Match, Perturbation, eventually};
use serde_json::{Value, json};

use super::{deployment, deployment_path, deployments, events};
use crate::{
    fixture::{Fixture, Valued, child, config_maps},
    in_memory::new_manager,
    support::config_map,
};

type Cleaned = Arc<Mutex<Vec<String>>>;

/// Its hook notes the value of each object that it is given.
fn noting(objects: Query<Valued>, cleaned: &Cleaned) -> Controller<fleetwatch::PerObject<Valued>> {
    let cleaned = cleaned.clone();
    let idle = Controller::per_object_in("c", objects, |_, _| async { Ok::<_, Error>(()) });
    idle.cleanup("example.com/ours", move |object: Object<Valued>, _| {
        cleaned.lock().unwrap().push(object.data.value.clone());
        async { Ok::<_, Error>(Cleanup::Done) }
    })
}

#[tokio::test]
async fn an_object_that_left_a_dedicated_query_is_cleaned_up_and_goes() {
    for restart in [false, true] {
        let (f, cleaned) = (Fixture::new().await, Cleaned::default());
        f.put_parent("parent", "1").await;
        let mut started = f.start(noting(f.parents().dedicated(), &cleaned)).await;
        started.new_writes().await;
        f.patch("parent", json!({"metadata": {"labels": null}}))
            .await;
        started.new_writes().await;
        if restart {
            started.running.shutdown().await.unwrap();
            f.delete("parent").await;
            started = f.start(noting(f.parents().dedicated(), &cleaned)).await;
        } else {
            f.delete("parent").await;
        }
        started.new_writes().await;
        assert_eq!(
            (f.get("parent").await, cleaned.lock().unwrap().join(",")),
            (Value::Null, "1".into())
        );
    }
}

#[tokio::test]
async fn an_object_that_does_not_decode_can_be_deleted_and_has_an_event_that_says_why() {
    let (f, cleaned) = (Fixture::new().await, Cleaned::default());
    f.plane
        .apply(config_map(
            &f.namespace,
            "never",
            json!({"role": "parent"}),
            json!({"other": "1"}),
        ))
        .await;
    f.put_parent("later", "good").await;
    let started = f.start(noting(f.parents(), &cleaned)).await;
    started.new_runs().await;
    f.patch("later", json!({"data": {"value": null, "other": "1"}}))
        .await;
    started.new_runs().await;
    assert!(f.get("never").await["metadata"]["finalizers"].is_null());
    for name in ["never", "later"] {
        let says_why = |event: &Value| {
            event["regarding"]["name"] == name
                && event["note"]
                    .as_str()
                    .unwrap()
                    .contains("missing field `value`")
        };
        eventually("an Event", async || events(&f).await.iter().any(says_why)).await;
        f.delete(name).await;
    }
    started.new_runs().await;
    assert_eq!(
        (f.existing().await.len(), cleaned.lock().unwrap().join(",")),
        (0, "good".into())
    );
}

#[tokio::test]
async fn a_failing_member_holds_back_pruning_only_in_its_own_namespace() {
    let (f, other) = (Fixture::new().await, Fixture::new().await);
    let (_manager, cx) = f.context().await;
    let member =
        |f: &Fixture, name: &str| json!({"metadata": {"namespace": f.namespace, "name": name}});
    let set = || cx.set_dynamic(&config_maps(), &f.namespace);
    set()
        .apply([member(&f, "old"), member(&other, "old")])
        .await
        .unwrap();
    assert_eq!(
        set()
            .apply([member(&f, "INVALID")])
            .await
            .unwrap_err()
            .cause(),
        Cause::Invalid
    );
    assert_eq!(
        (f.existing().await.len(), other.existing().await.len()),
        (1, 0)
    );
}

#[tokio::test]
async fn a_default_that_nobody_owns_does_not_block_a_change_of_strategy() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    let mut body = deployment("a", json!({"containers": [{"name": "main", "image": "a"}]}));
    let mut stateful = body.clone();
    cx.apply_dynamic(&deployments(), &body).await.unwrap();
    f.plane
        .patch(&deployment_path(&f, "a"), json!({"spec": {"replicas": 5}}))
        .await;
    body["spec"]["strategy"] = json!({"type": "Recreate"});
    cx.apply_dynamic(&deployments(), &body).await.unwrap();
    let spec = f.plane.get(&deployment_path(&f, "a")).await["spec"].take();
    assert_eq!(
        [&spec["strategy"], &spec["replicas"]],
        [&json!({"type": "Recreate"}), &json!(5)]
    );

    let sets = Kind::new("apps/v1", "StatefulSet");
    cx.apply_dynamic(&sets, &stateful).await.unwrap();
    stateful["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
    assert!(cx.apply_dynamic(&sets, &stateful).await.unwrap().changed());
}

#[tokio::test]
async fn a_field_that_someone_set_is_not_removed_to_let_an_apply_through() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    let mut body = deployment("a", json!({"containers": [{"name": "main", "image": "a"}]}));
    cx.apply_dynamic(&deployments(), &body).await.unwrap();
    let theirs = json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 7}}}});
    let before = f.plane.patch(&deployment_path(&f, "a"), theirs).await;
    body["spec"]["strategy"] = json!({"type": "Recreate"});
    assert_eq!(
        cx.apply_dynamic(&deployments(), &body)
            .await
            .unwrap_err()
            .cause(),
        Cause::Invalid
    );
    assert_eq!(f.plane.get(&deployment_path(&f, "a")).await, before);
}

#[tokio::test]
async fn a_perturbation_passes_beside_a_converged_object_in_another_namespace() {
    let (f, other) = (Fixture::new().await, Fixture::new().await);
    let label = json!({"perturbed": f.namespace});
    let build = |config| {
        let originals = Query::all().matching(format!("perturbed={}", f.namespace));
        let copies = Controller::per_object_in(
            "c",
            originals,
            |original: Object<Valued>, cx: Context| async move {
                cx.apply_dynamic(&config_maps(), &child("copy", &original.data.value))
                    .await
                    .map(drop)
            },
        );
        new_manager("test").config(config).add(copies)
    };
    other.put_labelled("a", "1", label.clone()).await;
    let running = build(f.proxy.config()).start().await.unwrap();
    fleetwatch_testenv::wait_until_at_rest(&running).await;
    drop(running);
    let before = other.get("copy").await;
    let original = config_map(&f.namespace, "a", label, json!({"value": "1"}));
    Perturbation::new(f.plane, build)
        .run(async |trial| drop(trial.apply(&original).await))
        .await;
    assert_eq!(other.get("copy").await, before);
}

#[tokio::test]
async fn a_read_that_cannot_ask_what_became_of_a_write_runs_its_key_again() {
    let f = Fixture::new().await;
    let metadata = json!({"namespace": f.namespace, "name": "a"});
    f.plane
        .apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))
        .await;
    let by_name = Match::list("serviceaccounts")
        .query_contains("fieldSelector")
        .times(1);
    let _fault = f.proxy.inject(by_name, Fault::status(500));
    let probe = f
        .probe(|cx| async move {
            let get = || cx.get_dynamic::<Labels>(&Kind::new("v1", "ServiceAccount"), "a");
            let request =
                json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}});
            cx.post(&get().await?.unwrap(), "token", request).await?;
            get().await.map(|_| "read".into())
        })
        .await;
    probe.started.wait_for_runs(2).await;
    assert_eq!(probe.saw().await, ["Unavailable", "read"]);
}

#[tokio::test]
async fn many_calls_of_unknown_effect_cost_the_next_read_one_list() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    let accounts = Kind::new("v1", "ServiceAccount");
    for name in 0..80 {
        let metadata = json!({"namespace": f.namespace, "name": format!("a{name}")});
        f.plane
            .apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))
            .await;
    }
    let all = || cx.list_dynamic::<Labels>(&accounts).namespace(&f.namespace);
    let listed = all().await.unwrap();
    for account in &listed {
        let request =
            json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}});
        cx.post(account, "token", request).await.unwrap();
    }
    f.proxy.clear_requests();
    assert_eq!(all().await.unwrap().len(), listed.len());
    assert!(f.proxy.count(Match::list("serviceaccounts")) < 20);
}

#[tokio::test]
async fn a_write_goes_through_the_connection_that_its_object_was_read_from() {
    let f = Fixture::new().await;
    f.put("a", "1").await;
    let (member, direct) = (
        FaultProxy::start(f.plane).unwrap(),
        FaultProxy::start(f.plane).unwrap(),
    );
    let listed = crate::fleet::Listed::new();
    listed.add("east", member.config());
    let started = f
        .start_with(|manager| manager.members(listed.provider()))
        .await;
    let cx = started.context("direct");
    let as_member = cx.cluster("east").await.unwrap();
    let connected = cx
        .connect("east", &Connection::trusted(direct.config()))
        .await
        .unwrap();
    for (reader, writer, proxy) in [
        (&connected, &cx, &direct),
        (&as_member, &connected, &member),
    ] {
        let target = reader.get::<Valued>("a").await.unwrap().unwrap();
        writer
            .patch(&target, json!({"data": {"value": proxy.url()}}))
            .await
            .unwrap();
        assert_eq!(proxy.count(Match::any().writes()), 1);
    }
}

#[tokio::test]
async fn a_wrapped_error_still_waits_as_long_as_the_server_asks() {
    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct Wrapped(#[from] Error);

    let f = Fixture::new().await;
    let _busy = f.proxy.inject(
        Match::any().writes(),
        Fault::status(Failure::new(429).retry_after(120)),
    );
    let ticks = Controller::per_cluster("ticks", |cx: Context| async move {
        cx.requeue_after(Duration::from_millis(50));
        Ok::<_, Error>(())
    });
    let writer = Controller::per_cluster("writer", |cx: Context| async move {
        cx.apply_dynamic(&config_maps(), &child("a", "1")).await?;
        Ok::<_, Wrapped>(())
    });
    let started = f.start_with(|manager| manager.add(writer).add(ticks)).await;
    let count = |name: &str| {
        started
            .runs
            .all()
            .iter()
            .filter(|run| &*run.controller == name)
            .count()
    };
    eventually("the first attempt", async || count("writer") > 0).await;
    let before = count("ticks");
    eventually("time to pass", async || count("ticks") > before + 5).await;
    assert_eq!(count("writer"), 1);
}

#[tokio::test]
async fn a_dynamic_read_in_a_hanging_member_holds_no_worker_and_ends_soon() {
    let f = Fixture::with_widgets().await;
    let (member, listed) = (
        FaultProxy::start(f.plane).unwrap(),
        crate::fleet::Listed::new(),
    );
    listed.add("east", member.config());
    let started = f
        .start_with(|manager| manager.members(listed.provider()))
        .await;
    let cx = started.context("direct");
    cx.cluster("east").await.unwrap();
    let _hang = member.inject(Match::any(), Fault::hang());
    let east = cx.members().await.unwrap().pop_first().unwrap().1.unwrap();
    let error = east
        .get_dynamic::<Value>(&crate::fixture::widgets(), "w")
        .await
        .unwrap_err();
    assert!(error.to_string().contains("within 2s"), "{error}");
}
