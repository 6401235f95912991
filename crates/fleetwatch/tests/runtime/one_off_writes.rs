//! Writes that are not kept up: create, delete, subresources and Events.

use std::time::Duration;

use fleetwatch::{Propagation, prelude::*};
use fleetwatch_testenv::{Fault, Grant, Match, PodPhase, eventually};
use k8s_openapi::api::{
    core::v1::{Pod, ServiceAccount},
    rbac::v1::ClusterRole,
};
use serde_json::{Value, json};

use crate::fixture::{Fixture, Valued, child, config_maps, read};

async fn new_pod(cx: &Context) -> Object<Pod> {
    let spec = json!({"containers": [{"name": "main", "image": "main"}]});
    let pod = json!({"metadata": {"name": "p", "labels": {"app": "p"}}, "spec": spec});
    cx.create_dynamic(&Kind::of::<Pod>(), &pod).await.unwrap();
    cx.get("p").await.unwrap().unwrap()
}

fn pod_path(f: &Fixture) -> String {
    format!("/api/v1/namespaces/{}/pods/p", f.namespace)
}

#[tokio::test]
async fn a_create_generates_names_and_never_overwrites() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    for prefix in ["short-".to_owned(), "x".repeat(100)] {
        let body = json!({"metadata": {"generateName": prefix}, "data": {"value": "1"}});
        let receipt = cx.create_dynamic(&config_maps(), &body).await.unwrap();
        assert!(receipt.name().starts_with(&prefix[..6]) && receipt.name().len() <= 63);
        let again = cx
            .create_dynamic(&config_maps(), &child(receipt.name(), "2"))
            .await;
        assert_eq!(again.unwrap_err().cause(), Cause::AlreadyExists);
        assert_eq!(read(&cx, receipt.name()).await.unwrap(), "1");
    }
}

#[tokio::test]
async fn an_untracked_create_needs_only_the_right_to_create() {
    let f = Fixture::new().await;
    let grant = Grant::new("", &["configmaps"], &["create"]).in_namespace(&f.namespace);
    let identity = f.plane.identity(&f.namespace, "creator", [grant]).await;
    let manager = f
        .start_with(|manager| manager.config(identity.config()))
        .await;
    let create = || {
        manager
            .context("c")
            .create_dynamic(&config_maps(), &child("a", "1"))
    };
    assert_eq!(create().await.unwrap_err().cause(), Cause::Forbidden);
    assert!(create().untracked().await.unwrap().changed());
}

#[tokio::test]
async fn a_delete_says_whether_the_object_went_is_held_or_was_gone() {
    let f = Fixture::new().await;
    f.put("free", "1").await;
    f.put("held", "1").await;
    let (_manager, cx) = f.context().await;
    let [free, held] =
        <[_; 2]>::try_from(cx.list::<Valued>().namespace(&f.namespace).await.unwrap()).unwrap();
    for changed in [true, false] {
        let receipt = cx.delete(&free).await.unwrap();
        assert_eq!(
            (receipt.changed(), receipt.is_terminating()),
            (changed, false)
        );
    }
    assert_eq!(
        f.proxy.requests_matching(Match::delete("configmaps"))[0].json()["propagationPolicy"],
        "Background"
    );
    assert!(
        cx.delete(&held)
            .propagation(Propagation::Foreground)
            .await
            .unwrap()
            .is_terminating()
    );
    assert_eq!(
        f.get("held").await["metadata"]["finalizers"],
        json!(["foregroundDeletion"])
    );
}

#[tokio::test]
async fn a_pod_is_bound_once_and_its_grace_period_can_be_cut_short() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    let pod = new_pod(&cx).await;
    cx.bind(&pod, "node-a").await.unwrap();
    let pod = cx.get::<Pod>("p").await.unwrap().unwrap();
    assert_eq!(
        pod.spec.as_ref().unwrap().node_name.as_deref(),
        Some("node-a")
    );
    assert_eq!(
        cx.bind(&pod, "node-b").await.unwrap_err().cause(),
        Cause::Conflict
    );

    assert!(cx.delete(&pod).await.unwrap().is_terminating());
    let terminating = cx.get::<Pod>("p").await.unwrap().unwrap();
    assert!(
        cx.delete(&terminating)
            .grace_period(Duration::ZERO)
            .await
            .unwrap()
            .changed()
    );
    assert!(cx.get::<Pod>("p").await.unwrap().is_none());

    new_pod(&cx).await;
    assert_eq!(
        cx.bind(&pod, "node-a").await.unwrap_err().cause(),
        Cause::Gone
    );
    cx.evict(&pod).await.unwrap();
    let successor = f.plane.get(&pod_path(&f)).await;
    assert!(
        successor["spec"]["nodeName"].is_null()
            && successor["metadata"]["deletionTimestamp"].is_null()
    );
}

#[tokio::test]
async fn an_eviction_that_a_budget_refuses_fails_without_a_retry() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    let pod = new_pod(&cx).await;
    cx.bind(&pod, "node-a").await.unwrap();
    f.plane
        .kubelet()
        .set_pod_phase(&f.namespace, "p", PodPhase::Running)
        .await;
    let budget = json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget",
        "metadata": {"namespace": f.namespace, "name": "b"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "p"}}},
    });
    let status = format!(
        "{}/status",
        f.plane.path_of(f.plane.apply(budget).await).await
    );
    // First while nothing has processed the budget, which the server answers with Retry-After.
    for allowed in [0, 1] {
        f.proxy.clear_requests();
        assert_eq!(
            cx.evict(&pod).await.unwrap_err().cause(),
            Cause::DisruptionBudget
        );
        assert_eq!(f.writes_sent(), 1);
        let counts = json!({"observedGeneration": 1, "disruptionsAllowed": allowed, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1});
        f.plane.patch(&status, json!({"status": counts})).await;
    }
    cx.evict(&pod).await.unwrap();
    assert!(
        cx.get::<Pod>("p")
            .await
            .unwrap()
            .unwrap()
            .metadata
            .deletion_timestamp
            .is_some()
    );
    f.plane
        .kubelet()
        .finish_pod_deletion(&f.namespace, "p")
        .await;
    cx.evict(&pod).await.unwrap();
}

#[tokio::test]
async fn a_post_returns_the_reply_of_the_subresource() {
    let f = Fixture::new().await;
    f.plane.identity(&f.namespace, "account", []).await;
    let (_manager, cx) = f.context().await;
    let account = cx.get::<ServiceAccount>("account").await.unwrap().unwrap();
    let request =
        json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}});
    assert!(
        cx.post(&account, "token", request.clone()).await.unwrap()["status"]["token"].is_string()
    );
    assert_eq!(
        cx.post(&account, "nonsense", request)
            .await
            .unwrap_err()
            .cause(),
        Cause::NotServed
    );
}

async fn events_about<V>(f: &Fixture, object: &Object<V>) -> Vec<Value> {
    let namespace = object.namespace().unwrap_or("default");
    let events = format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events");
    f.plane
        .list(&format!(
            "{events}?fieldSelector=regarding.uid={}",
            object.uid()
        ))
        .await
}

#[tokio::test]
async fn repeats_of_an_event_become_one_series_and_cost_two_writes() {
    let f = Fixture::new().await;
    f.put("a", "1").await;
    let (manager, cx) = f.context().await;
    let about = cx.get::<Valued>("a").await.unwrap().unwrap();
    (0..2).for_each(|_| cx.publish(&about, Event::warning("Stuck", "again")));
    eventually("the series", async || {
        events_about(&f, &about)
            .await
            .iter()
            .any(|event| event["series"]["count"] == 2)
    })
    .await;
    (0..50).for_each(|_| cx.publish(&about, Event::warning("Stuck", "again")));
    cx.publish(&about, Event::normal("Freed", "").action("Free"));
    manager.running.shutdown().await.unwrap();

    assert_eq!(f.writes_sent(), 3);
    let events = events_about(&f, &about).await;
    let mut summaries: Vec<_> = events
        .iter()
        .map(|event| {
            ["type", "reason", "action", "reportingController"]
                .map(|key| event[key].as_str().unwrap())
        })
        .collect();
    summaries.sort_unstable();
    assert_eq!(
        summaries,
        [
            ["Normal", "Freed", "Free", "direct"],
            ["Warning", "Stuck", "Reconcile", "direct"]
        ]
    );
}

#[tokio::test]
async fn events_with_odd_subjects_and_long_texts_are_accepted() {
    let f = Fixture::new().await;
    let (_manager, cx) = f.context().await;
    for name in [
        format!("System:{}", f.namespace),
        format!(":é{}{}", f.namespace, "x".repeat(220)),
        "::".into(),
    ] {
        cx.apply_dynamic(
            &Kind::of::<ClusterRole>(),
            &json!({"metadata": {"name": name}}),
        )
        .await
        .unwrap();
        let role = cx.get::<Labels<ClusterRole>>(&name).await.unwrap().unwrap();
        cx.publish(&role, Event::normal("R".repeat(200), "€".repeat(400)));
        let event = eventually(format!("the Event about {name}"), async || {
            events_about(&f, &role).await.pop()
        })
        .await;
        assert_eq!(event["note"], "€".repeat(341));
    }
}

#[tokio::test]
async fn an_event_that_hangs_or_is_refused_does_not_concern_the_run() {
    for fault in [Fault::hang(), Fault::status(403)] {
        let f = Fixture::new().await;
        f.put_parent("a", "1").await;
        let fault = f.proxy.inject(Match::write("events"), fault);
        let reconcile = |about: Object<Valued>, cx: Context| async move {
            cx.publish(&about, Event::normal("Seen", ""));
            Ok::<_, Error>(())
        };
        let started = f
            .start(Controller::per_object_in("c", f.parents(), reconcile))
            .await;
        fault.wait_for_hits(1).await;
        assert!(matches!(&started.new_runs().await[..], [only] if only.error.is_none()));
    }
}
