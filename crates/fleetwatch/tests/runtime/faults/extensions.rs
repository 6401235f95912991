//! Extension API servers, such as metrics-server and OpenShift's, which keep less of the API's conventions.

use std::time::Duration;

use fleetwatch::k8s_openapi::api::core::v1::ConfigMap;
use fleetwatch_testenv::{Fault, Match, eventually};
use serde_json::{Value, json};

use super::rig::{Rig, assert_gaps, child, config_maps, pages, watches, widgets};

#[tokio::test]
async fn a_kind_without_a_watch_is_polled_and_is_not_failing() {
    let rig = Rig::streaming().await;
    let _no_watch = rig
        .proxy
        .inject(Match::watch("configmaps"), Fault::status(405));
    let manager = rig
        .manager()
        .0
        .tune(|tuning| tuning.check_interval(Duration::from_secs(1)));
    let running = manager.start().await.unwrap();
    let mut follower = rig.subscribe(&running);
    follower.until("synced").await;

    rig.put("a", 1).await;
    eventually("three more lists", async || {
        let status = follower.status();
        assert!(
            status.error.is_none() && status.stale_for.is_none(),
            "{status:?}"
        );
        status.lists > 3
    })
    .await;
    assert_eq!(follower.next().await, "add a=1");
    assert_gaps(&rig.proxy.requests_matching(pages()), |_| {
        Duration::from_secs(1)
    });
}

#[tokio::test]
async fn a_key_sees_its_own_write_to_a_kind_without_a_watch_before_the_next_poll() {
    let rig = Rig::new().await;
    let no_watch = rig.proxy.inject(watches(), Fault::status(405));
    let manager = rig
        .manager()
        .0
        .tune(|tuning| tuning.own_write_timeout(Duration::from_secs(5)));
    let running = manager.start().await.unwrap();
    let cx = running.context("writer");
    assert!(cx.get::<ConfigMap>("a").await.unwrap().is_none());
    no_watch.wait_for_hits(1).await;
    cx.apply_dynamic(&config_maps(), &child("a", 1))
        .await
        .unwrap();
    assert!(cx.get::<ConfigMap>("a").await.unwrap().is_some());
}

#[tokio::test]
async fn of_two_resources_of_one_kind_the_one_that_can_be_listed_is_used() {
    let rig = Rig::with_widgets().await;
    rig.put_widget("w", json!({})).await;
    let add_endpoint = Fault::rewrite(|reply| {
        if let Some(Value::Array(resources)) = reply.get_mut("resources") {
            let first = json!({"name": "processedwidgets", "kind": "Widget", "namespaced": true, "verbs": ["create"]});
            resources.insert(0, first);
        }
        for group in reply
            .get_mut("items")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            if group["metadata"]["name"] == "faults.test" {
                let first = json!({"resource": "processedwidgets", "responseKind": {"kind": "Widget"}, "verbs": ["create"]});
                group["versions"][0]["resources"]
                    .as_array_mut()
                    .unwrap()
                    .insert(0, first);
            }
        }
        true
    });
    let _endpoint = rig
        .proxy
        .inject(Match::any().resource("").path_prefix("/apis"), add_endpoint);
    let running = rig.start().await;

    assert!(
        running
            .context("reader")
            .get_dynamic::<Value>(&widgets(), "w")
            .await
            .unwrap()
            .is_some()
    );
    let served = running.home().served_kinds().await.unwrap();
    let plurals: Vec<_> = served
        .iter()
        .filter(|it| it.kind == widgets())
        .map(|it| &it.plural)
        .collect();
    assert_eq!(plurals, ["widgets"]);
}

#[tokio::test]
async fn an_object_that_appears_or_goes_under_an_old_version_is_not_missed() {
    let rig = Rig::new().await;
    let backdate =
        Fault::rewrite_objects(|object| object["metadata"]["resourceVersion"] = "1".into());
    let _old = rig
        .proxy
        .inject(Match::any().resource("configmaps"), backdate);
    let running = rig.start().await;
    let mut follower = rig.follow(&running).await;

    rig.put("visible", 1).await;
    assert_eq!(follower.next().await, "add visible=1");
    follower.wait_for_content(&["visible=1".into()]).await;
    rig.remove("visible").await;
    assert_eq!(follower.next().await, "delete visible=1");
}

#[tokio::test]
async fn a_watch_that_ignores_the_request_for_initial_events_is_soon_given_up() {
    let rig = Rig::streaming().await;
    rig.put("a", 1).await;
    let _ignored = rig.proxy.hold_watches(Match::any().streaming_list(true));
    let manager = rig
        .manager()
        .0
        .tune(|tuning| tuning.request_timeout(Duration::from_secs(3600)));
    let running = manager.start().await.unwrap();
    assert_eq!(rig.subscribe(&running).until("synced").await, ["add a=1"]);
}
