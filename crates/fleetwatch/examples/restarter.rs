//! Restarts a Deployment when a ConfigMap or Secret that it mounts changes.
//!
//! ```sh
//! kubectl label deployment web example.com/restart=true
//! cargo run --example restarter -- run
//! ```

use std::collections::BTreeMap;

use fleetwatch::{PerObject, cli::Operator, prelude::*};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret, Volume},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// On the Deployment: a digest of each mounted object, as last seen.
const MOUNTED: &str = "example.com/mounted";
/// On its pod template, where any change starts a rollout.
const RESTARTED: &str = "example.com/restarted-at-version";

/// A view of both kinds. A change to their labels or annotations wakes nobody.
#[derive(Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Content {
    data: Value,
    binary_data: Value,
}

async fn reconcile(deployment: Object<Deployment>, cx: Context) -> Result<()> {
    let recorded = deployment
        .metadata
        .annotations
        .as_ref()
        .and_then(|all| all.get(MOUNTED));
    let before: BTreeMap<String, String> = recorded
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();

    let pod = deployment
        .spec
        .as_ref()
        .and_then(|spec| spec.template.spec.as_ref());
    let mut now = BTreeMap::new();
    for (kind, name) in pod
        .iter()
        .flat_map(|pod| pod.volumes.iter().flatten())
        .flat_map(sources)
    {
        let id = format!("{kind}/{name}");
        // Dedicated, so that no Secret is cached that no Deployment mounts.
        let digest = match cx.get_dynamic::<Content>(&kind, name).dedicated().await? {
            Some(content) => digest(&content),
            // New pods might not start without it, so its going restarts nothing.
            None => before.get(&id).cloned().unwrap_or_default(),
        };
        now.insert(id, digest);
    }

    let mut patch = json!({"metadata": {"annotations": {MOUNTED: json!(now).to_string()}}});
    // What is seen for the first time is what the pods started with.
    if now
        .iter()
        .any(|(id, digest)| before.get(id).is_some_and(|old| old != digest))
    {
        patch["spec"]["template"]["metadata"]["annotations"][RESTARTED] =
            deployment.resource_version().into();
    }
    cx.patch(&deployment, patch).await?;
    Ok(())
}

fn sources(volume: &Volume) -> Vec<(Kind, &String)> {
    let projected = || {
        volume
            .projected
            .iter()
            .flat_map(|projected| projected.sources.iter().flatten())
    };
    let config_maps = (volume.config_map.iter().map(|source| &source.name))
        .chain(projected().filter_map(|source| Some(&source.config_map.as_ref()?.name)));
    let secrets = (volume.secret.iter().flat_map(|source| &source.secret_name))
        .chain(projected().filter_map(|source| Some(&source.secret.as_ref()?.name)));
    let config_maps = config_maps.map(|name| (Kind::of::<ConfigMap>(), name));
    config_maps
        .chain(secrets.map(|name| (Kind::of::<Secret>(), name)))
        .collect()
}

/// Salted with the uid, so that reading the Deployment is not enough to test guesses at a password.
fn digest(content: &Object<Content>) -> String {
    format!(
        "{:x}",
        Sha256::digest(json!([content.uid(), &**content]).to_string())
    )
}

/// The controller, for the Deployments that ask for it.
pub fn restarter() -> Controller<PerObject<Deployment>> {
    Controller::per_object_in(
        "restarter",
        Query::all()
            .matching("example.com/restart=true")
            .dedicated(),
        reconcile,
    )
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    Operator::new(Manager::new("restarter").add(restarter()))
        .rbac(include_str!("rbac/restarter.yaml"))
        .main()
        .await
}
