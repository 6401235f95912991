//! Whole scenarios under crashes, stale views and missed events.

use fleetwatch::Manager;
use fleetwatch_testenv::{ControlPlane, Perturbation, Trial};
use serde_json::json;

use crate::world::*;

async fn perturb(scenario: impl AsyncFn(&Trial)) {
    let (host, eu, us) = (
        ControlPlane::in_memory().await,
        ControlPlane::in_memory().await,
        ControlPlane::in_memory().await,
    );
    furnish(&host).await;
    for (name, member) in [("eu", &eu), ("us", &us)] {
        join(&host, name, member.kubeconfig()).await;
        host.patch(
            &cluster(name),
            json!({"metadata": {"finalizers": ["kubeadmiral.io/cascading-delete"]}}),
        )
        .await;
    }
    Perturbation::new(&host, |config| {
        manager(Manager::new("test").config(config), Default::default())
    })
    .member("eu", &eu)
    .member("us", &us)
    .normalise(|object| {
        // These count the steps that were taken, as generations do.
        if object["kind"] == "FederatedObject" {
            object["status"]["syncedGeneration"].take();
            object["status"]["clusters"]
                .as_array_mut()
                .into_iter()
                .flatten()
                .for_each(|it| drop(it["lastObservedGeneration"].take()));
        }
    })
    .max_crashes(8)
    .run(scenario)
    .await;
}

#[tokio::test]
async fn a_workload_and_its_follower_move_and_are_deleted_while_a_member_is_away() {
    perturb(async |trial| {
        for object in [divide(&[("eu", 1)]), settings("1"), web(4)] {
            trial.apply(object).await;
        }
        trial.settle().await;
        trial.apply(settings("2")).await;
        trial.settle_unless_missed().await;
        trial.apply(divide(&[("us", 1)])).await;
        trial.settle().await;
        trial.member("us").kubelet().roll_out("shop").await;
        trial.settle().await;
        assert_eq!(trial.get(WEB).await["status"]["readyReplicas"], 4);
        assert_eq!(trial.member("us").get(SETTINGS).await["data"]["value"], "2");
        assert_eq!(
            [
                trial.member("eu").get_opt(WEB).await,
                trial.member("eu").get_opt(SETTINGS).await
            ],
            [None, None]
        );

        set_ready(trial, "us", false).await;
        trial.settle_unless_missed().await;
        trial.delete(WEB).await;
        trial.settle().await;
        set_ready(trial, "us", true).await;
        trial.settle().await;
        for plane in [&**trial, trial.member("eu"), trial.member("us")] {
            assert_eq!(plane.get_opt(WEB).await, None);
        }
        assert_eq!(trial.member("us").get_opt(SETTINGS).await, None);
        assert!(
            trial
                .list(&format!("{API}/federatedobjects"))
                .await
                .is_empty()
        );
    })
    .await;
}
