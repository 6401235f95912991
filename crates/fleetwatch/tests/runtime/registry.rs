//! Controllers that are added to a running manager and removed again, and those whose kind may be missing.

use std::{sync::Arc, time::Duration};

use fleetwatch::{PerObject, Replicas, prelude::*};
use fleetwatch_testenv::{Match, eventually};
use futures::FutureExt;
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Gate, Valued, child, config_maps, widget_crd},
    observe::{Scrape, get, listening},
    replicas::patient,
};

fn copier<S: Send + Sync + 'static>(
    f: &Fixture,
    gate: &'static Gate,
) -> Controller<PerObject<Valued>, S> {
    Controller::per_object_in(
        "copier",
        f.parents(),
        move |parent: Object<Valued>, cx: Context<S>| async move {
            gate.pass().await;
            cx.apply_dynamic(&config_maps(), &child("copy", &parent.data.value))
                .await
                .map(drop)
        },
    )
}

#[tokio::test]
async fn a_removed_controller_finishes_its_runs_and_leaves_nothing_behind() {
    static GATE: Gate = Gate::new();
    let f = Fixture::new().await;
    f.put_parent("a", "1").await;
    let manager = f
        .start_with(|manager| {
            let manager = listening(manager).replicas(patient(Replicas::leader_elect()));
            manager.tune(|tuning| tuning.idle_grace(Duration::from_millis(50)))
        })
        .await;
    let state = Arc::new(());
    let guard = manager
        .add_with_state(copier(&f, &GATE), state.clone())
        .unwrap();
    assert!(
        manager
            .add(copier(&f, &GATE))
            .unwrap_err()
            .to_string()
            .contains("two controllers are named")
    );
    GATE.wait_for_arrivals(1).await;
    assert!(Scrape::of(&manager).await.mentions("copier"));

    let mut removal = guard.remove().boxed();
    assert!((&mut removal).now_or_never().is_none());
    GATE.open();
    removal.await;
    assert_eq!(f.get("copy").await["data"]["value"], "1");
    f.proxy
        .wait_for_watches(Match::watch("configmaps"), 0)
        .await;
    eventually("its state to be dropped", async || {
        Arc::strong_count(&state) == 1
    })
    .await;
    assert!(
        manager.controllers().await.is_empty() && !Scrape::of(&manager).await.mentions("copier")
    );
    assert_eq!(get(&manager, "/healthz").await, "200 ok\n");

    // The name is free again, and the new controller knows the old one's objects as its own.
    f.put_parent("a", "2").await;
    manager.add(copier(&f, &GATE)).unwrap().detach();
    eventually("the new value", async || {
        f.get("copy").await["data"]["value"] == "2"
    })
    .await;
}

#[tokio::test]
async fn dropping_the_guard_stops_a_controller_in_the_middle_of_a_run() {
    static GATE: Gate = Gate::new();
    let f = Fixture::new().await;
    f.put_parent("a", "1").await;
    let (manager, state) = (f.start_with(|manager| manager).await, Arc::new(()));
    let guard = manager
        .add_with_state(copier(&f, &GATE), state.clone())
        .unwrap();
    GATE.wait_for_arrivals(1).await;
    drop(guard);
    eventually("its run to be dropped", async || {
        Arc::strong_count(&state) == 1
    })
    .await;
    assert_eq!(f.writes_sent(), 0);
}

#[tokio::test]
async fn an_optional_controller_runs_while_its_crd_is_installed_and_never_holds_readiness() {
    let (f, kind) = (
        Fixture::new().await,
        Kind::new("optional.example.com/v1", "Widget"),
    );
    let controller = Controller::per_object_in(
        "c",
        Query::dynamic(&kind),
        async |_: Object<Value>, _: Context| Ok::<_, Error>(()),
    );
    let manager = f
        .start_with(|manager| listening(manager).add(controller.optional()))
        .await;
    let keys = async || manager.controllers().await[0].keys;
    for round in 1..=2 {
        assert_eq!(
            (get(&manager, "/readyz").await.as_str(), keys().await),
            ("200 ok\n", 0)
        );
        f.plane.install_crds([widget_crd(kind.group())]).await;
        let metadata = json!({"namespace": f.namespace, "name": "w"});
        f.plane
            .apply(
                json!({"apiVersion": kind.api_version(), "kind": "Widget", "metadata": metadata}),
            )
            .await;
        manager.wait_for_runs(round).await;
        let crd =
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.optional.example.com";
        f.plane.delete(crd).await;
        eventually("the CRD and the key to go", async || {
            f.plane.get_opt(crd).await.is_none() && keys().await == 0
        })
        .await;
    }
}
