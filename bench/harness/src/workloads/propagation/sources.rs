//! What is propagated, and what each member must hold in the end.

use anyhow::Result;
use bench_common::{App, Checksum, children};
use serde_json::{Value, json};

use super::DEPLOYMENTS;
use crate::{api::Api, generate};

/// Only the sources have this label, and their copies.
const TEAM: &str = "team";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Each member gets all replicas.
    Duplicate,
    /// The members have equal weights.
    Divide,
}

/// Deployments, each with the ConfigMap that its pods read. The members divide their replicas without a remainder,
/// so that no contender's way to round matters.
pub fn generate(count: usize, members: usize, mode: Mode) -> Result<Vec<(Value, Value)>> {
    let pair = |app: Value| {
        let labels = app["metadata"]["labels"].clone();
        let mut app: App = serde_json::from_value(app)?;
        app.spec.replicas *= i32::try_from(shares(members, mode))?;
        let mut deployment = json!(children::deployment(&app));
        let mut config_map = json!(children::config_map(&app, None));
        deployment["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
            json!([{"configMapRef": {"name": app.metadata.name}}]);
        deployment["metadata"]["labels"] = labels.clone();
        config_map["metadata"]["labels"] = labels;
        Ok((deployment, config_map))
    };
    generate::apps(count, false).map(pair).collect()
}

/// Into how many parts a source's replicas are divided.
pub fn shares(members: usize, mode: Mode) -> u64 {
    match mode {
        Mode::Duplicate => 1,
        Mode::Divide => members as u64,
    }
}

/// Covers the name, the team, and the whole spec or data of each source or copy, with one share of the replicas.
pub async fn checksum(api: &Api, shares: u64) -> Result<Checksum> {
    let mut checksum = Checksum::default();
    for collection in [DEPLOYMENTS, "/api/v1/configmaps"] {
        let add = |mut object: Value| {
            if let Some(replicas) = object["spec"]["replicas"].as_u64() {
                object["spec"]["replicas"] = (replicas / shares).into();
            }
            let metadata = &object["metadata"];
            let team = &metadata["labels"][TEAM];
            if !team.is_null() {
                let identity = [&metadata["namespace"], &metadata["name"], team];
                checksum.add_value(
                    json!({"identity": identity, "spec": object["spec"], "data": object["data"]}),
                );
            }
        };
        api.for_each(collection, add).await?;
    }
    Ok(checksum)
}
