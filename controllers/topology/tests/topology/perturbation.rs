//! The same pods get bound, whatever the extender misses and whenever it crashes.

use std::cell::Cell;

use fleetwatch_testenv::{ControlPlane, Perturbation, PodPhase, Trial, eventually};
use fleetwatch_topology::RETRY_ANNOTATION;
use serde_json::json;

use crate::{
    client::{Client, binding},
    world::*,
};

/// Plays kube-scheduler for one pod: it retries after an error, and gives up when the node is refused.
async fn schedule(trial: &Trial, extender: &Cell<Option<Client>>, name: &str) -> bool {
    let bound = eventually(format_args!("a decision on {name}"), async || {
        let (pod, extender) = (stored(trial, name).await, extender.get().unwrap());
        if pod["spec"]["nodeName"] == NODE {
            return Ok(true);
        }
        // Bind is called whatever the filter says, as if that had run before the last pod's bind.
        extender.try_filter(&pod, NODE).await?;
        match extender.try_call("bind", &binding(&pod, NODE)).await?["Error"]
            .as_str()
            .unwrap()
        {
            "" => Ok(true),
            UNALIGNED => Ok(false),
            error => Err(error.to_owned()),
        }
    })
    .await;
    if !bound {
        let condition =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
        trial
            .patch(
                &format!("{PODS}/{name}/status"),
                json!({"status": {"conditions": [condition]}}),
            )
            .await;
    }
    bound
}

#[tokio::test]
async fn no_crash_or_stale_view_over_commits_a_zone_or_loses_a_retry() {
    let plane = ControlPlane::start().await.unwrap();
    let account = prepare(&plane).await;
    plane.kubelet().register_node(node(NODE)).await;
    plane.apply(nrt(NODE, [8, 8], NO_PODS)).await;
    let extender = Cell::new(None);
    Perturbation::new(&plane, |config| {
        let (manager, client) = build(account.sign_in(config), "");
        extender.set(Some(client));
        manager
    })
    .normalise(|object| {
        // After a restart, a pod that waits is retried once more.
        if let Some(metadata) = object["metadata"].as_object_mut()
            && metadata
                .get("annotations")
                .is_some_and(|all| all.get(RETRY_ANNOTATION).is_some())
        {
            metadata.remove("annotations");
        }
    })
    .run(async |trial| {
        for name in ["web", "job", "late"] {
            trial.apply(pod(name, &[6])).await;
        }
        assert!(schedule(trial, &extender, "web").await);
        assert!(
            !schedule(trial, &extender, "job").await,
            "either zone may be web's"
        );
        trial.settle().await;
        assert!(
            !schedule(trial, &extender, "job").await,
            "web is still Pending"
        );
        trial.settle().await;

        let before = stored(trial, "job").await;
        trial
            .kubelet()
            .set_pod_phase("default", "web", PodPhase::Running)
            .await;
        trial.settle_unless_missed().await;
        trial.apply(nrt(NODE, [2, 8], WEB)).await;
        trial.settle().await;
        eventually("the retry", async || {
            retry_mark(&stored(trial, "job").await) != retry_mark(&before)
        })
        .await;
        assert!(schedule(trial, &extender, "job").await);
        assert!(
            !schedule(trial, &extender, "late").await,
            "job has the other zone"
        );
        trial.settle().await;
        assert!(
            !schedule(trial, &extender, "late").await,
            "job is still Pending"
        );
    })
    .await;
}
