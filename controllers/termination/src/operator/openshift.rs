//! The sync of OpenShift's objects, which ends with a report to the ClusterOperator.

use std::path::Path;

use fleetwatch::prelude::*;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use serde_json::Value;

use super::{
    cluster_config,
    images::Images,
    objects, rollout,
    status::{self, Outcome},
};
use crate::{errors::all_of, platform::Platform, settings::Settings};

pub(super) async fn sync(
    cx: &Context,
    platform: Platform,
    images_json: &Path,
    release: &str,
    handler: &Settings,
) -> Result<()> {
    let images = Images::parse(images_json, tokio::fs::read(images_json).await);
    let Some(images) = images
        .and_then(|images| images.of(platform))
        .map_err(Error::other)?
    else {
        return status::report(cx, release, &Ok(Outcome::NoOp)).await;
    };
    let mut daemon_set = None;
    if let Platform::Cloud(cloud) = platform {
        let (proxy, interval) = (
            cluster_config::proxy_variables(cx).await?,
            handler.poll_interval(cloud),
        );
        daemon_set = Some(objects::openshift_handler(
            cx.own_namespace(),
            &images.platform,
            interval,
            proxy,
        ));
    }
    let outcome = converge(cx, &objects::controllers(&images), daemon_set.as_ref()).await;
    let reported = status::report(cx, release, &outcome).await;
    all_of([outcome.map(drop), reported])
}

/// Applies each workload, whether or not the other fails, and then looks at the rollouts.
async fn converge(cx: &Context, deployment: &Value, daemon_set: Option<&Value>) -> Result<Outcome> {
    // An added affinity or variable can disable a workload as surely as a changed image.
    let apply =
        |kind: Kind, object: &Value| cx.apply_dynamic(&kind, object).unowned().exclusive("spec");
    let mut applied = vec![apply(Kind::of::<Deployment>(), deployment).await];
    if let Some(daemon_set) = daemon_set {
        applied.push(apply(Kind::of::<DaemonSet>(), daemon_set).await);
    }
    all_of(applied)?;

    let controllers = rollout::of_deployment(cx, objects::CONTROLLERS).await?;
    let handlers = daemon_set.is_none() || rollout::of_daemon_set(cx, objects::HANDLER).await?;
    Ok(if controllers && handlers {
        Outcome::RolledOut
    } else {
        Outcome::RollingOut
    })
}
