//! Answers that come from something in front of the API server.

use fleetwatch::{
    k8s_openapi::api::core::v1::{ConfigMap, Secret},
    prelude::*,
};
use fleetwatch_testenv::{Failure, Fault, Match};
use serde_json::Value;

use super::rig::{Rig, child, config_maps, pages, watches, widgets};

fn no_route() -> Fault {
    Fault::status(Failure::new(404).plain_text("404 page not found"))
}

#[tokio::test]
async fn a_404_that_discovery_does_not_confirm_drops_no_object() {
    let variant = async |misrouted: Match| {
        let rig = Rig::new().await;
        rig.put("a", 1).await;
        let running = rig.start().await;
        let mut follower = rig.follow(&running).await;

        let misrouted = rig.proxy.inject(misrouted, no_route());
        rig.proxy.cut_watches(watches());
        rig.proxy
            .wait_for_request(Match::list("configmaps").skip(3))
            .await;
        let error = follower.status().error.unwrap();
        assert!(
            error.cause() == Cause::Unavailable && error.to_string().contains("404"),
            "{error}"
        );
        assert_eq!(follower.content(), ["a=1"]);
        drop(misrouted);
        assert_eq!(rig.changes(&mut follower).await, [""; 0]);
        assert_eq!(rig.proxy.count(pages()), 1);
        rig.assert_recovered(&running).await;
    };
    tokio::join!(
        variant(Match::any()),
        variant(Match::any().path_prefix("/api/v1")),
        variant(Match::any().resource("configmaps")),
    );
}

#[tokio::test]
async fn a_gateway_that_answers_404_to_everything_makes_no_kind_absent() {
    let rig = Rig::with_widgets().await;
    let running = rig.start().await;
    let _down = rig.proxy.inject(Match::any(), no_route());
    let cx = running.context("caller");
    let errors = [
        running
            .home()
            .informer(Query::<Secret>::all())
            .unwrap()
            .settled()
            .await
            .unwrap_err(),
        running
            .home()
            .informer(Query::<Value>::dynamic(&widgets()))
            .unwrap()
            .settled()
            .await
            .unwrap_err(),
        running.home().served_kinds().await.unwrap_err(),
        cx.get::<ConfigMap>("a").live_untracked().await.unwrap_err(),
        cx.list::<ConfigMap>().live_untracked().await.unwrap_err(),
        cx.create_dynamic(&config_maps(), &child("a", 1))
            .untracked()
            .await
            .unwrap_err(),
    ];
    for error in errors {
        assert_eq!(error.cause(), Cause::Unavailable, "{error}");
    }
}
