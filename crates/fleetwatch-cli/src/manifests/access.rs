//! The namespace, the service account, its roles, and the priority of its Leases.

use std::collections::BTreeMap;

use fleetwatch::Grant;
use serde_json::{Value, json};

use super::Plan;
use crate::controllers::{Bundled, FEDERATION};

const RBAC: &str = "rbac.authorization.k8s.io";
/// A federation must find its own namespace absent from a member, so the account there cannot be in it.
const MEMBER_ACCOUNT_NAMESPACE: &str = "kube-system";

pub fn at_home(plan: &Plan) -> Vec<Value> {
    let controllers = controllers_in(plan, Place::Home);
    let mut grants = rights_of(plan, &controllers);
    if !plan.runs(FEDERATION) {
        grants.extend(plan.args.run.members.rights(&plan.namespace));
    }
    if plan.uses_leases() {
        grants.extend(
            lease_rights(plan)
                .into_iter()
                .map(|grant| grant.in_namespace(&plan.namespace)),
        );
    }
    let namespace = plan.owns_namespace.then(|| namespace(plan, &controllers));
    let flow_schema = plan.uses_leases().then(|| flow_schema(plan));
    namespace
        .into_iter()
        .chain(account(plan, &plan.namespace, &plan.name, &grants))
        .chain(flow_schema)
        .collect()
}

pub fn in_member(plan: &Plan) -> Result<Vec<Value>, String> {
    let controllers = controllers_in(plan, Place::Member);
    if controllers.is_empty() && !plan.runs(FEDERATION) {
        return Err("--for-member needs a fleet: give --members-from, or name federation".into());
    }
    let mut grants = rights_of(plan, &controllers);
    // Its uid tells whether new credentials lead to the same cluster.
    grants.push(Grant::new("", &["namespaces"], &["get"]).named(&["kube-system"]));
    if plan.runs(FEDERATION) {
        grants.extend(fleetwatch_federation::member_rights(&plan.namespace));
    } else if plan.args.use_service_account {
        return Err("--use-service-account is only for federation".into());
    }
    if plan.args.use_service_account {
        grants.extend(fleetwatch_federation::minting_rights(&plan.namespace));
    }
    if plan.runs(FEDERATION) {
        // The join creates the namespace, so no Role can be there beforehand.
        grants = grants
            .iter()
            .map(|grant| grant.rule().clone().into())
            .collect();
    }
    let namespace =
        (plan.owns_namespace && !plan.runs(FEDERATION)).then(|| namespace(plan, &controllers));
    // With another name for its roles, a hub can be its own member.
    let account = account(
        plan,
        MEMBER_ACCOUNT_NAMESPACE,
        &format!("{}-member", plan.name),
        &grants,
    );
    Ok(namespace.into_iter().chain(account).collect())
}

#[derive(PartialEq)]
enum Place {
    Home,
    Member,
}

fn controllers_in(plan: &Plan, place: Place) -> Vec<&'static Bundled> {
    let place_of = |name| {
        if plan.flags.has("members-from") && name != FEDERATION {
            Place::Member
        } else {
            Place::Home
        }
    };
    plan.controllers
        .iter()
        .copied()
        .filter(|it| place_of(it.name) == place)
        .collect()
}

fn rights_of(plan: &Plan, controllers: &[&Bundled]) -> Vec<Grant> {
    controllers
        .iter()
        .flat_map(|it| (it.rights)(&plan.namespace, &plan.args.run.flags))
        .collect()
}

fn lease_rights(plan: &Plan) -> Vec<Grant> {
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
fn flow_schema(plan: &Plan) -> Value {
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

fn namespace(plan: &Plan, controllers: &[&Bundled]) -> Value {
    let mut metadata = json!({"name": plan.namespace});
    if controllers
        .iter()
        .any(|controller| controller.makes_host_pods)
    {
        metadata["labels"] = json!({"pod-security.kubernetes.io/enforce": "privileged"});
    }
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
}

/// The account, and a role and a binding for the cluster and for each namespace that the grants name.
fn account(plan: &Plan, home: &str, role_name: &str, grants: &[Grant]) -> Vec<Value> {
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
