//! How much is sent to a server that is failing, and to one that is not.

use std::time::Instant;

use fleetwatch::{Replicas, prelude::*};
use fleetwatch_testenv::{Fault, Match, eventually};
use futures::{
    StreamExt,
    future::{join_all, try_join_all},
};
use serde_json::json;

use super::front::Listening;
use crate::{
    fixture::{Fixture, Started, Valued, child, config_maps},
    replicas::patient,
};

const KEYS: usize = 300;

/// Starts keys that each apply a labelled copy of their object, and waits until each has failed several times.
/// Checks that they kept to the budget: one attempt each, two bursts of 10, and 4 requests a second.
async fn fail_gently(f: &Fixture, cause: &str) -> Started {
    let parents = futures::stream::iter(0..KEYS)
        .map(async |index| f.put_parent(&format!("p{index}"), "1").await);
    parents.buffer_unordered(16).count().await;
    let copier = Controller::per_object_in(
        "copier",
        f.parents(),
        async |parent: Object<Valued>, cx: Context| {
            let mut copy = child(&format!("{}-copy", parent.name()), "1");
            copy["metadata"]["labels"] = json!({"copy": cx.own_namespace()});
            cx.apply_dynamic(&config_maps(), &copy).await.map(drop)
        },
    );
    let began = Instant::now();
    let started = f.start(copier).await;
    let runs = started.wait_for_runs(KEYS * 3).await;
    let sent = f.proxy.count(Match::any().resource("configmaps"));
    let allowed = KEYS + 30 + 4 * (began.elapsed().as_secs() as usize + 1);
    assert!(sent <= allowed, "{sent} requests in {:?}", began.elapsed());
    let other = runs.iter().find(|run| {
        !run.error
            .as_ref()
            .is_some_and(|error| error.contains(cause))
    });
    assert!(other.is_none(), "{other:?}");
    started
}

async fn all_copied(f: &Fixture) {
    let copies = format!("{}?labelSelector=copy", f.path("").trim_end_matches('/'));
    eventually("every copy", async || {
        f.plane.list(&copies).await.len() == KEYS
    })
    .await;
}

#[tokio::test]
async fn keys_behind_a_failing_webhook_share_a_budget_that_healthy_writes_do_not_need() {
    let f = Fixture::new().await;
    let broken = Listening::start(async |_| Ok(())).await;
    let webhook = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": f.namespace},
        "webhooks": [{
            "name": "broken.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"url": format!("https://{}", broken.address)},
            "objectSelector": {"matchLabels": {"copy": f.namespace}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
        }],
    });
    f.plane.apply(&webhook).await;
    let (rehearsal, labels) = (
        format!("{}?dryRun=All", f.path("").trim_end_matches('/')),
        json!({"copy": f.namespace}),
    );
    eventually("the webhook", async || {
        f.plane
            .request(
                "POST",
                &rehearsal,
                Some(json!({"metadata": {"name": "a", "labels": labels}})),
            )
            .await
            .is_err()
    })
    .await;

    let started = fail_gently(&f, "failed calling webhook").await;
    let cx = started.context("healthy");
    for index in 0..30 {
        cx.create_dynamic(&config_maps(), &child(&format!("healthy-{index}"), "1"))
            .await
            .unwrap();
    }
    f.plane.delete(&f.plane.path_of(&webhook).await).await;
    all_copied(&f).await;
}

#[tokio::test]
async fn keys_that_are_turned_away_without_a_retry_after_share_the_budget_too() {
    let f = Fixture::new().await;
    let overload = f
        .proxy
        .inject(Match::write("configmaps"), Fault::status(429));
    let _started = fail_gently(&f, "429").await;
    drop(overload);
    all_copied(&f).await;
}

#[tokio::test]
async fn a_request_limit_holds_calls_back_but_not_the_lease() {
    let f = Fixture::new().await;
    let began = Instant::now();
    let limited = |manager: Manager| manager.tune(|tuning| tuning.request_limit(5));
    let leader = f
        .start_with(|manager| limited(manager).replicas(patient(Replicas::leader_elect())))
        .await;
    let cx = leader.context("writer");
    let creates =
        (0..15).map(|index| cx.create_dynamic(&config_maps(), &child(&format!("a{index}"), "1")));
    try_join_all(creates.map(IntoFuture::into_future))
        .await
        .unwrap();
    let counted = f
        .proxy
        .count(Match::any().filter(|request| request.resource() != "leases"));
    assert!(
        counted as f64 <= 5.0 + 5.0 * began.elapsed().as_secs_f64(),
        "{counted} in {:?}",
        began.elapsed()
    );

    // These take 20 s to get through, and a renewal that queued behind them would come after them.
    let crowd = join_all((0..100).map(|_| leader.home().get_path("/livez")));
    let renewals = || f.proxy.count(Match::update("leases"));
    let before = renewals();
    tokio::select! {
        _ = crowd => panic!("the Lease was renewed {} times", renewals() - before),
        () = eventually("renewals", async || renewals() > before + 3) => {}
    }
}
