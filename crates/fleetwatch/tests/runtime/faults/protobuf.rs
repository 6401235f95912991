//! Protobuf on the wire: cut frames, a newer server's fields, and the switch that turns it off.

use fleetwatch_testenv::{ControlPlane, Fault, FaultProxy, Match};
use serde_json::json;

use super::rig::{Rig, pages, watches};
use crate::{in_memory::shared_plane, support::config_map};

async fn rig() -> Rig<'static> {
    let plane = shared_plane().await;
    Rig::behind(
        plane,
        FaultProxy::builder().allow_protobuf().start(plane).unwrap(),
    )
    .await
}

fn asked_for_protobuf(rig: &Rig, matching: Match) -> Vec<bool> {
    rig.proxy
        .requests_matching(matching)
        .iter()
        .map(|request| request.accept().contains("protobuf"))
        .collect()
}

/// Gives `immutable`, which follows the data, a number that no ConfigMap has.
fn newer_server() -> Fault {
    Fault::replace_bytes(b"novel\x20\x01", b"novel\x78\x01")
}

async fn put_novel(rig: &Rig<'_>) {
    let mut object = config_map(&rig.namespace, "b", json!({}), json!({"value": "novel"}));
    object["immutable"] = true.into();
    rig.plane.apply(object).await;
}

#[tokio::test]
async fn an_unknown_field_in_a_watch_resumes_it_in_json_with_no_gap_and_no_relist() {
    let rig = rig().await;
    let _newer = rig.proxy.inject(watches(), newer_server());
    let running = rig.start().await;
    let mut follower = rig.follow(&running).await;
    rig.put("a", 1).await;
    put_novel(&rig).await;
    rig.remove("a").await;
    assert_eq!(
        rig.changes(&mut follower).await,
        ["add a=1", "add b=novel", "delete a=1"]
    );
    assert_eq!(follower.informer.list().unwrap()[0].immutable, Some(true));
    assert_eq!(asked_for_protobuf(&rig, watches()), [true, false]);
    assert_eq!(asked_for_protobuf(&rig, pages()), [true]);
}

#[tokio::test]
async fn an_unknown_field_in_a_list_repeats_it_in_json() {
    let rig = rig().await;
    rig.put("a", 1).await;
    put_novel(&rig).await;
    let _newer = rig.proxy.inject(pages(), newer_server());
    let running = rig.start().await;
    let follower = rig.follow(&running).await;
    assert_eq!(follower.content(), ["a=1", "b=novel"]);
    assert_eq!(follower.informer.list().unwrap()[1].immutable, Some(true));
    assert_eq!(asked_for_protobuf(&rig, pages()), [true, false]);
}

#[tokio::test]
async fn a_cut_list_or_frame_is_read_again_and_protobuf_stays_in_use() {
    let rig = rig().await;
    rig.put("a", 1).await;
    let _cut = [pages(), watches()]
        .map(|calls| rig.proxy.inject(calls.times(1), Fault::cut_after_bytes(60)));
    let running = rig.start().await;
    let mut follower = rig.follow(&running).await;
    assert_eq!(follower.content(), ["a=1"]);
    rig.put("b", 1).await;
    assert_eq!(rig.changes(&mut follower).await, ["add b=1"]);
    assert_eq!(asked_for_protobuf(&rig, pages()), [true, true]);
    assert_eq!(asked_for_protobuf(&rig, watches()), [true, true]);
}

#[tokio::test]
async fn an_error_event_in_protobuf_is_understood() {
    // Without its cache, the server has no history before a compaction.
    let plane = ControlPlane::builder()
        .api_server_flag("--watch-cache=false")
        .start()
        .await
        .unwrap();
    let rig = Rig::behind(
        &plane,
        FaultProxy::builder()
            .allow_protobuf()
            .start(&plane)
            .unwrap(),
    )
    .await;
    plane.compact().await.unwrap();
    let _expired = rig
        .proxy
        .inject(watches().times(1), Fault::set_param("resourceVersion", "1"));
    let running = rig.start().await;
    let mut follower = rig.subscribe(&running);
    fleetwatch_testenv::eventually("a second list", async || rig.proxy.count(pages()) == 2).await;
    rig.put("a", 1).await;
    follower.until("add a=1").await;
    assert_eq!(asked_for_protobuf(&rig, pages()), [true, true]);
}

#[tokio::test]
async fn protobuf_can_be_switched_off() {
    let rig = rig().await;
    let running = rig
        .manager()
        .0
        .tune(|tuning| tuning.protobuf(false))
        .start()
        .await
        .unwrap();
    rig.follow(&running).await;
    assert_eq!(
        [pages(), watches()].map(|calls| asked_for_protobuf(&rig, calls)),
        [[false], [false]]
    );
}
