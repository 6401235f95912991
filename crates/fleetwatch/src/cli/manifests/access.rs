//! The namespace, the service account, its roles, and the priority of its Leases.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::plan::Manifests;
use crate::Grant;

const RBAC: &str = "rbac.authorization.k8s.io";
/// A federation must find its own namespace absent from a member, so the account there cannot be in it.
const MEMBER_ACCOUNT_NAMESPACE: &str = "kube-system";

pub fn at_home(plan: &Manifests) -> Vec<Value> {
    let mut grants = plan.grants.clone();
    for grant in plan.run().members.rights(&plan.namespace) {
        let is_cluster_scoped = grant.rule().resources == Some(vec!["federatedclusters".into()]);
        if grant.namespace().is_some() || is_cluster_scoped || plan.confined_to().is_empty() {
            grants.push(grant);
        } else {
            grants.extend(
                plan.confined_to()
                    .iter()
                    .map(|it| grant.clone().in_namespace(it)),
            );
        }
    }
    if plan.uses_leases() {
        grants.extend(
            lease_rights(plan)
                .into_iter()
                .map(|grant| grant.in_namespace(&plan.namespace)),
        );
    }
    // A tenant may not create one.
    let flow_schema =
        (plan.uses_leases() && plan.confined_to().is_empty()).then(|| flow_schema(plan));
    namespace(plan)
        .into_iter()
        .chain(account(plan, &plan.namespace, &plan.name, &grants))
        .chain(flow_schema)
        .collect()
}

pub fn in_member(plan: &Manifests) -> Result<Vec<Value>, &'static str> {
    let mut grants = plan
        .member_grants
        .clone()
        .ok_or("--for-member needs a fleet: give --members-from")?;
    // Its uid tells whether new credentials lead to the same cluster. That Namespace counts as being in itself.
    let identity = Grant::new("", &["namespaces"], &["get"]).named(&["kube-system"]);
    grants.push(if plan.confined_to().is_empty() {
        identity
    } else {
        identity.in_namespace("kube-system")
    });
    // With another name for its roles, a hub can be its own member.
    let account = account(
        plan,
        MEMBER_ACCOUNT_NAMESPACE,
        &format!("{}-member", plan.name),
        &grants,
    );
    Ok(namespace(plan).into_iter().chain(account).collect())
}

fn lease_rights(plan: &Manifests) -> Vec<Grant> {
    let leases = |verbs| Grant::new("coordination.k8s.io", &["leases"], verbs);
    match plan
        .flags
        .get("lease-name")
        .filter(|_| !plan.flags.has("shard"))
    {
        Some(name) => vec![
            leases(&["create"]),
            leases(&["get", "list", "watch", "update"]).named(&[name]),
        ],
        // Shards have a Lease for each replica and each member.
        None => vec![leases(&[
            "get", "list", "watch", "create", "update", "delete",
        ])],
    }
}

/// Without it, the server queues renewals with the account's lists and writes, for longer than a term lasts.
fn flow_schema(plan: &Manifests) -> Value {
    let account = json!({"namespace": plan.namespace, "name": plan.name});
    let leases = json!({
        "apiGroups": ["coordination.k8s.io"],
        "resources": ["leases"],
        "verbs": ["get", "create", "update", "delete"],
        "namespaces": [plan.namespace],
    });
    json!({
        "apiVersion": "flowcontrol.apiserver.k8s.io/v1",
        "kind": "FlowSchema",
        "metadata": plan.metadata(None, &format!("{}.{}", plan.name, plan.namespace)),
        "spec": {
            "priorityLevelConfiguration": {"name": "leader-election"},
            // After Kubernetes' own elections, and before its schemas for service accounts.
            "matchingPrecedence": 250,
            "distinguisherMethod": {"type": "ByUser"},
            "rules": [{
                "subjects": [{"kind": "ServiceAccount", "serviceAccount": account}],
                "resourceRules": [leases],
            }],
        },
    })
}

fn namespace(plan: &Manifests) -> Option<Value> {
    let mut metadata = json!({"name": plan.namespace});
    if !plan.namespace_labels.is_empty() {
        metadata["labels"] = json!(plan.namespace_labels);
    }
    plan.owns_namespace
        .then(|| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
}

/// The account, and a role and a binding for the cluster and for each namespace that the grants name.
fn account(plan: &Manifests, home: &str, role_name: &str, grants: &[Grant]) -> Vec<Value> {
    let mut scopes = BTreeMap::<_, Vec<_>>::new();
    for grant in grants {
        let rules = scopes.entry(grant.namespace()).or_default();
        if !rules.contains(&grant.rule()) {
            rules.push(grant.rule());
        }
    }
    let metadata = plan.metadata(Some(home), &plan.name);
    let mut objects =
        vec![json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})];
    for (namespace, rules) in scopes {
        let kind = if namespace.is_some() {
            "Role"
        } else {
            "ClusterRole"
        };
        // Installations in two namespaces must not share an object outside them.
        let name = if namespace == Some(&plan.namespace) {
            role_name.into()
        } else {
            format!("{role_name}:{}", plan.namespace)
        };
        let (api_version, metadata) = (format!("{RBAC}/v1"), plan.metadata(namespace, &name));
        objects.push(
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules}),
        );
        objects.push(json!({
            "apiVersion": api_version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": home, "name": plan.name}],
        }));
    }
    objects
}
