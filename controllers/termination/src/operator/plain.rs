//! The sync of the plain handler. It writes to nothing of OpenShift's.

use fleetwatch::prelude::*;
use k8s_openapi::api::apps::v1::DaemonSet;
use serde::Deserialize;

use super::{
    cluster_config,
    objects::{self, HANDLER, Nodes, OPENSHIFT_COMMAND},
};
use crate::{errors::all_of, platform::Cloud, settings::Settings};

/// The commands of a DaemonSet's containers.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Commands {
    spec: DaemonSetSpec,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct DaemonSetSpec {
    template: Template,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Template {
    spec: PodSpec,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct PodSpec {
    containers: Vec<Container>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Container {
    command: Vec<String>,
}

impl View for Commands {
    type Kind = DaemonSet;
}

pub(super) async fn sync(
    cx: &Context,
    cloud: Cloud,
    image: &str,
    nodes: &Nodes,
    handler: &Settings,
) -> Result<()> {
    refuse_openshifts_handler(cx).await?;
    let proxy = cluster_config::proxy_variables(cx).await?;
    let mut applied = vec![grant_access(cx).await];
    if cloud == Cloud::Gcp {
        let (kind, quota) = objects::priority_quota();
        applied.push(cx.apply_dynamic(&kind, &quota).unowned().await.map(drop));
    }
    let daemon_set = objects::plain_handler(cloud, image, nodes, handler, proxy);
    // An added affinity or variable can disable a handler as surely as a changed image.
    let apply = cx
        .apply_json::<DaemonSet>(&daemon_set)
        .unowned()
        .exclusive("spec");
    applied.push(apply.await.map(drop));
    all_of(applied)
}

/// OpenShift's DaemonSet and service account have the names of ours, in the default namespace.
async fn refuse_openshifts_handler(cx: &Context) -> Result<()> {
    let Some(found) = cx.get::<Commands>(HANDLER).await? else {
        return Ok(());
    };
    if found
        .spec
        .template
        .spec
        .containers
        .iter()
        .any(|container| container.command == [OPENSHIFT_COMMAND])
    {
        return Err(Error::terminal(format!(
            "DaemonSet {} runs OpenShift's own handler; choose another namespace with --namespace",
            found.object_name()
        )));
    }
    Ok(())
}

/// This stops at a failure, so that no rights are bound to an account or a role that could not be applied.
async fn grant_access(cx: &Context) -> Result<()> {
    for (kind, object) in objects::handler_access(cx.own_namespace()) {
        cx.apply_dynamic(&kind, &object).unowned().await?;
    }
    Ok(())
}
