//! Applies that own a whole field.

use fleetwatch::{Apply, k8s_openapi::api::core::v1::ConfigMap, prelude::*};
use fleetwatch_testenv::{Fault, FaultProxy, Match, eventually};
use serde_json::json;

use crate::{
    in_memory::shared_plane,
    support::{config_map_path, manager},
};

fn apply(cx: &Context) -> Apply {
    cx.apply_dynamic(
        &Kind::of::<ConfigMap>(),
        &json!({"metadata": {"name": "kept"}, "data": {"a": "1"}}),
    )
}

#[tokio::test]
async fn an_exclusive_field_loses_additions_even_those_made_during_the_repair() {
    let plane = shared_plane().await;
    let (namespace, proxy) = (
        plane.namespace("exclusive").await,
        FaultProxy::start(plane).unwrap(),
    );
    let path = config_map_path(&namespace, "kept");
    let keep = Controller::per_cluster("keep", async |cx: Context| {
        apply(&cx).exclusive("data").await.map(drop)
    });
    let (manager, runs) = manager(proxy.config(), &namespace);
    let running = manager.add(keep).start().await.unwrap();
    eventually("the first run", async || runs.all().len() == 1).await;

    let held = proxy.inject(Match::apply("configmaps"), Fault::hang());
    plane
        .patch(
            &path,
            json!({"metadata": {"labels": {"team": "a"}}, "data": {"b": "2"}}),
        )
        .await;
    held.wait_for_hits(1).await;
    plane.patch(&path, json!({"data": {"c": "3"}})).await;
    drop(held);
    eventually("the second run", async || runs.all().len() >= 2).await;

    let kept = plane.get(&path).await;
    assert_eq!(kept["data"], json!({"a": "1"}));
    assert_eq!(kept["metadata"]["labels"]["team"], "a");
    assert!(
        runs.all().iter().all(|run| run.error.is_none()),
        "{:#?}",
        runs.all()
    );
    let refused = apply(&running.context("other"))
        .exclusive("metadata")
        .await
        .unwrap_err();
    assert_eq!(refused.cause(), Cause::Invalid);
}
