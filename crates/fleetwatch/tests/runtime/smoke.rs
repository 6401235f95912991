//! The whole way of a change, once.

use fleetwatch::{Reason, k8s_openapi::api::core::v1::ConfigMap, prelude::*};
use fleetwatch_testenv::eventually;
use serde_json::json;

use crate::{
    in_memory::shared_plane,
    support::{config_map, config_map_path, manager},
};

async fn copy_setting(parent: Object<ConfigMap>, cx: Context) -> Result<()> {
    let setting = cx.get::<ConfigMap>("setting").await?;
    let child = json!({"metadata": {"name": "child"}, "data": setting.and_then(|setting| setting.data.clone())});
    cx.set_dynamic(&Kind::of::<ConfigMap>(), "children")
        .namespace(cx.own_namespace())
        .apply([child])
        .await?;
    cx.patch(
        &parent,
        json!({"metadata": {"annotations": {"seen": "yes"}}}),
    )
    .await?;
    Ok(())
}

#[tokio::test]
async fn a_controller_with_no_watch_list_follows_its_reads_and_repairs_its_writes() {
    let plane = shared_plane().await;
    let namespace = plane.namespace("smoke").await;
    let child = config_map_path(&namespace, "child");
    plane
        .apply(config_map(
            &namespace,
            "parent",
            json!({"role": "parent"}),
            json!({}),
        ))
        .await;
    let (manager, runs) = manager(plane.config(), &namespace);
    let parents = Query::all().namespace(&namespace).matching("role=parent");
    let running = manager
        .add(Controller::per_object_in("copy", parents, copy_setting))
        .start()
        .await
        .unwrap();
    eventually("the first run", async || runs.all().len() == 1).await;

    plane
        .apply(config_map(
            &namespace,
            "setting",
            json!({}),
            json!({"a": "1"}),
        ))
        .await;
    eventually("the second run", async || runs.all().len() == 2).await;
    plane.delete(&child).await;
    eventually("the third run", async || runs.all().len() == 3).await;
    eventually("current caches", async || {
        running.find_stale_cache().await.is_none()
    })
    .await;
    running.shutdown().await.unwrap();

    let runs = runs.all();
    assert!(runs.iter().all(|run| run.error.is_none()), "{runs:#?}");
    let reasons: Vec<_> = runs.iter().flat_map(|run| &run.reasons).collect();
    assert!(
        matches!(
            reasons[..],
            [Reason::Started, Reason::Added(_), Reason::Deleted(_)]
        ),
        "{reasons:?}"
    );
    let verbs: Vec<Vec<_>> = runs
        .iter()
        .map(|run| run.writes.iter().map(|write| &*write.verb).collect())
        .collect();
    assert_eq!(
        verbs,
        [vec!["create", "patch"], vec!["apply"], vec!["create"]]
    );
    let child = plane.get(&child).await;
    assert_eq!(child["data"], json!({"a": "1"}));
    assert_eq!(child["metadata"]["ownerReferences"][0]["name"], "parent");
}

#[tokio::test]
async fn a_key_that_deletes_or_deselects_its_own_object_is_forgotten() {
    let plane = shared_plane().await;
    let namespace = plane.namespace("smoke").await;
    for name in ["delete", "deselect"] {
        plane
            .apply(config_map(
                &namespace,
                name,
                json!({"chosen": "yes"}),
                json!({}),
            ))
            .await;
    }
    let leave = async |own: Object<ConfigMap>, cx: Context| match own.name() {
        "delete" => cx.delete(&own).await.map(drop),
        _ => cx
            .patch(&own, json!({"metadata": {"labels": {"chosen": null}}}))
            .await
            .map(drop),
    };
    let (manager, runs) = manager(plane.config(), &namespace);
    let chosen = Query::all().namespace(&namespace).matching("chosen");
    let running = manager
        .add(Controller::per_object_in("leave", chosen, leave))
        .start()
        .await
        .unwrap();
    eventually("both runs", async || runs.all().len() == 2).await;
    eventually("no keys", async || running.controllers().await[0].keys == 0).await;
}
