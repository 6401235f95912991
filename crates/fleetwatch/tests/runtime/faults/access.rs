//! Credentials that change, and permissions that are missing.

use fleetwatch::{
    k8s_openapi::api::core::v1::{ConfigMap, Secret},
    prelude::*,
};
use fleetwatch_testenv::{Fault, Grant, Match, eventually};

use super::rig::{Rig, child, config_maps, one_child_per_word, pages, watches};
use crate::in_memory::new_manager;

fn grant(rig: &Rig, verbs: &[&str]) -> [Grant; 1] {
    [Grant::new("", &["configmaps"], verbs).in_namespace(&rig.namespace)]
}

const READ_AND_WRITE: [&str; 5] = ["list", "watch", "create", "patch", "delete"];

#[tokio::test]
async fn a_rotated_token_is_picked_up_and_the_cursor_kept() {
    let rig = Rig::new().await;
    let identity = rig
        .plane
        .identity(&rig.namespace, "operator", grant(&rig, &READ_AND_WRITE))
        .await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, rig.proxy.kubeconfig_with_token(identity.token())).unwrap();
    rig.put_parent("parent", "a").await;
    let manager = new_manager("test")
        .kubeconfig(file.path())
        .namespace(&rig.namespace);
    let words = Controller::per_object_in("words", rig.parents(), one_child_per_word);
    let running = manager.add(words).start().await.unwrap();
    rig.wait_for_value("a", "child").await;
    let follower = rig.follow(&running).await;

    let _expired = rig
        .proxy
        .inject(Match::any().token(identity.token()), Fault::status(401));
    rig.proxy.cut_watches(watches());
    follower.wait_for_error(Cause::Unauthorized).await;
    rig.put_parent("parent", "a b").await;
    std::fs::write(
        &file,
        rig.proxy
            .kubeconfig_with_token(&identity.issue_token().await),
    )
    .unwrap();

    rig.wait_for_value("b", "child").await;
    rig.assert_recovered(&running).await;
    assert_eq!(
        (
            rig.proxy.count(pages()),
            rig.proxy.count(Match::delete("configmaps"))
        ),
        (1, 0)
    );
}

#[tokio::test]
async fn revoked_rights_prune_nothing_and_restored_ones_need_no_restart() {
    let rig = Rig::new().await;
    let inputs = || [Grant::new("", &["secrets"], &["list", "watch"]).in_namespace(&rig.namespace)];
    let identity = rig
        .plane
        .identity(&rig.namespace, "operator", grant(&rig, &READ_AND_WRITE))
        .await;
    identity.grant(inputs()).await;
    let add_input = async |name: &str| {
        let secret = serde_json::json!({"metadata": {"name": name}});
        rig.plane
            .create(
                &format!("/api/v1/namespaces/{}/secrets", rig.namespace),
                secret,
            )
            .await;
    };
    let start = async || {
        let mirror = Controller::per_cluster("mirror", async |cx: Context| {
            let inputs = cx.list::<Secret>().namespace(cx.own_namespace()).await?;
            let children = inputs.iter().map(|input| child(input.name(), "child"));
            cx.set_dynamic(&config_maps(), "all")
                .namespace(cx.own_namespace())
                .apply(children)
                .await
                .map(drop)
        });
        rig.manager_as(identity.token())
            .0
            .add(mirror)
            .start()
            .await
            .unwrap()
    };
    add_input("a").await;
    let running = start().await;
    rig.wait_for_value("a", "child").await;
    rig.proxy.wait_for_watches(Match::any(), 2).await;

    // It may still delete, but can no longer read what it should keep.
    identity.revoke().await;
    identity.grant(grant(&rig, &READ_AND_WRITE)).await;
    rig.proxy.expire_watches(Match::watch("secrets"));
    let is_forbidden = |error: &Error| error.cause() == Cause::Forbidden;
    eventually("the refusal", async || {
        running
            .home()
            .informers()
            .iter()
            .any(|informer| informer.error.as_ref().is_some_and(is_forbidden))
    })
    .await;
    assert!(
        running
            .rerun_all()
            .await
            .iter()
            .all(|run| run.error.is_none())
    );
    let restarted = start().await;
    let failing = eventually("a failed run", async || {
        restarted.controllers().await[0].failing.pop()
    })
    .await;
    assert!(
        failing.error.contains("secrets") && failing.error.contains("403"),
        "{failing:?}"
    );
    drop(restarted);

    add_input("b").await;
    identity.grant(inputs()).await;
    rig.wait_for_value("b", "child").await;
    rig.assert_recovered(&running).await;
    assert_eq!(rig.proxy.count(Match::delete("configmaps")), 0);
}

#[tokio::test]
async fn rights_in_one_namespace_are_enough() {
    let rig = Rig::streaming().await;
    let identity = rig
        .plane
        .identity(&rig.namespace, "operator", grant(&rig, &READ_AND_WRITE))
        .await;
    rig.put_parent("parent", "a b").await;
    let words = Controller::per_object_in("words", rig.parents(), one_child_per_word)
        .cleanup("faults.test/cleanup", async |_, _| {
            Ok::<_, Error>(Cleanup::Done)
        });
    let running = rig
        .manager_as(identity.token())
        .0
        .add(words)
        .start()
        .await
        .unwrap();

    rig.wait_for_value("b", "child").await;
    rig.put_parent("parent", "b c").await;
    eventually("the pruning", async || {
        rig.names().await == ["b", "c", "parent"]
    })
    .await;
    rig.remove("parent").await;
    eventually("the clean-up", async || rig.names().await == ["b", "c"]).await;
    rig.assert_recovered(&running).await;
    let refused = rig
        .proxy
        .requests_matching(Match::any().filter(|request| request.status() == Some(403)));
    assert!(refused.is_empty(), "{refused:?}");

    let error = running
        .context("wide")
        .list::<ConfigMap>()
        .await
        .unwrap_err();
    assert_eq!(error.cause(), Cause::Forbidden);
}

#[tokio::test]
async fn a_missing_right_to_watch_is_named_and_granting_it_is_enough() {
    let variant = async |rig: Rig<'static>| {
        let identity = rig
            .plane
            .identity(&rig.namespace, "operator", grant(&rig, &["get", "list"]))
            .await;
        let running = rig.manager_as(identity.token()).0.start().await.unwrap();
        let mut follower = rig.subscribe(&running);

        let error = follower.wait_for_error(Cause::Forbidden).await.to_string();
        assert!(error.starts_with("cannot watch ConfigMap"), "{error}");
        assert!(
            error.contains(r#"cannot watch resource "configmaps""#),
            "{error}"
        );
        assert!(error.contains(&identity.username()), "{error}");
        let status = follower.status();
        assert!(!status.synced || status.stale_for.is_some(), "{status:?}");

        identity.grant(grant(&rig, &["watch"])).await;
        follower.until("synced").await;
        rig.put("a", 1).await;
        assert_eq!(follower.next().await, "add a=1");
        rig.assert_recovered(&running).await;
    };
    tokio::join!(variant(Rig::streaming().await), variant(Rig::new().await));
}
