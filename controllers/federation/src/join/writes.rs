//! Lets a member's minted account write the federated kinds while propagation runs, and no others.
//!
//! Only rules that were added here are ever removed, so the role keeps what its administrator gave it.

use std::collections::{BTreeMap, BTreeSet};

use fleetwatch::prelude::*;
use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule};
use serde::Deserialize;
use serde_json::json;

use super::{
    Cx, ROLE, connect,
    views::{Candidate, SecretData},
};
use crate::api::{self, ApiResource};

/// On the FederatedCluster: the resources that have been granted, so that a start need not ask every member.
const GRANTED: &str = "federation.fleetwatch.dev/writes";
/// On the role: the rules that were added.
const ADDED: &str = "federation.fleetwatch.dev/write-rules";

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct TypeConfig {
    spec: Spec,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    source_type: ApiResource,
}

/// The plurals of each group.
type Resources = BTreeMap<String, BTreeSet<String>>;

async fn federated(cx: Context) -> Result<Resources> {
    let (configs, mut all) = (
        cx.list_dynamic::<TypeConfig>(&api::type_config_kind())
            .each()
            .await?,
        Resources::new(),
    );
    // In a rule, `*` or `pods/exec` would mean more than one kind.
    let is_name = |text: &str| {
        text.chars()
            .all(|it| it.is_ascii_alphanumeric() || "-.".contains(it))
    };
    for ApiResource {
        group, plural_name, ..
    } in configs
        .iter()
        .flatten()
        .map(|config| &config.spec.source_type)
    {
        if is_name(group) && is_name(plural_name) && !plural_name.is_empty() {
            all.entry(group.clone())
                .or_default()
                .insert(plural_name.clone());
        }
    }
    Ok(all)
}

/// The rules, and the value of [`GRANTED`] that stands for them.
async fn wanted(cx: &Cx) -> Result<(Vec<PolicyRule>, Option<String>)> {
    if !cx.state().options.grants_writes {
        return Ok((Vec::new(), None));
    }
    let resources = cx.derived(federated).await?;
    let rule = |group: &str, resources: Vec<String>, verbs: &[&str]| PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(resources),
        verbs: verbs.iter().map(|verb| (*verb).into()).collect(),
        ..PolicyRule::default()
    };
    let writes = resources.iter().map(|(group, plurals)| {
        rule(
            group,
            plurals.iter().cloned().collect(),
            &["create", "patch", "delete"],
        )
    });
    let rules = writes
        .chain([rule("", vec!["namespaces".into()], &["create"])])
        .collect();
    Ok((rules, Some(json!(*resources).to_string())))
}

/// Asks the member only if the rights have to change.
pub async fn keep_current(cluster: &Object<Candidate>, secret: &SecretData, cx: &Cx) -> Result<()> {
    if wanted(cx).await?.1 == cluster.metadata.annotations.writes {
        return Ok(());
    }
    let update = async { grant(cluster, &connect(cluster, &secret.data, cx).await?, cx).await };
    cx.without_worker(update).await.inspect_err(|error| {
        cx.publish(
            cluster,
            Event::warning("RightsNotUpdated", error.to_string()).action("Join"),
        );
    })
}

/// `member` has the bootstrap identity.
pub async fn grant(cluster: &Object<Candidate>, member: &Cx, cx: &Cx) -> Result<()> {
    let ((added, summary), stored) = (wanted(cx).await?, &cluster.metadata.annotations.writes);
    if summary.is_none() && stored.is_none() {
        return Ok(());
    }
    // A role that is missing is made again by the join, once the probes fail.
    let Some(role) = member.get::<ClusterRole>(ROLE).live_untracked().await? else {
        return Ok(());
    };
    let note = |value: Option<&str>| {
        cx.patch(
            cluster,
            json!({"metadata": {"annotations": {GRANTED: value}}}),
        )
    };
    if *stored != summary {
        // After a crash, whoever runs next looks at the role again.
        note(Some("changing")).await?;
    }
    let earlier = role
        .metadata
        .annotations
        .as_ref()
        .and_then(|all| serde_json::from_str(all.get(ADDED)?).ok());
    let (earlier, mut rules): (Vec<PolicyRule>, _) = (
        earlier.unwrap_or_default(),
        role.rules.clone().unwrap_or_default(),
    );
    for rule in &earlier {
        rules
            .iter()
            .rposition(|it| it == rule)
            .map(|position| rules.remove(position));
    }
    let annotation = summary.as_ref().map(|_| json!(added).to_string());
    rules.extend(added);
    member
        .patch(
            &role,
            json!({"metadata": {"annotations": {ADDED: annotation}}, "rules": rules}),
        )
        .if_unchanged()
        .await?;
    note(summary.as_deref()).await.map(drop)
}
