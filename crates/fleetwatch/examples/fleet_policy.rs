//! Keeps a DaemonSet and node labels in every member in line with a policy on the hub.
//!
//! The members are the labelled kubeconfig Secrets in the manager's namespace. A policy chooses among them by
//! those Secrets' labels. Each one's state appears in its status, with the totals. A member is cleaned up when it stops
//! being chosen, and when the policy is deleted.
//!
//! ```sh
//! cargo run --example fleet_policy -- crds | kubectl apply -f -
//! cargo run --example fleet_policy -- run
//! ```

use std::{collections::BTreeMap, time::Duration};

use fleetwatch::{Member, Report, Reports, cli::Operator, prelude::*, providers::Secrets};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Node};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const NAMESPACE: &str = "kube-system";

/// An agent to run, and the members and nodes to run it on and to label.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "AgentPolicy")]
#[kube(status = "AgentPolicyStatus", derive = "PartialEq")]
#[serde(rename_all = "camelCase")]
pub struct AgentPolicySpec {
    image: String,
    #[serde(default)]
    member_selector: BTreeMap<String, String>,
    #[serde(default)]
    node_selector: BTreeMap<String, String>,
    #[serde(default)]
    node_labels: BTreeMap<String, String>,
}

/// The runtime fills in `members`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AgentPolicyStatus {
    #[serde(default)]
    members: BTreeMap<String, Report<Rollout>>,
    total: Option<Rollout>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Rollout {
    nodes: usize,
    ready: i32,
}

async fn is_chosen(policy: Object<AgentPolicy>, member: Member, _: Context) -> Result<bool> {
    member.matches(&policy.spec.member_selector)
}

/// Runs for each policy and chosen member, and `cx` is that member.
async fn reconcile(policy: Object<AgentPolicy>, cx: Context) -> Result<Rollout> {
    let spec = &policy.spec;
    let nodes = cx
        .list::<Labels<Node>>()
        .matching(&spec.node_selector)
        .await?;

    // A node that stops matching gets back the labels that it had.
    let labels = json!({"metadata": {"labels": spec.node_labels}});
    cx.patch_set::<Node>("labels")
        .apply(nodes.iter().map(|node| (node, labels.clone())))
        .await?;
    cx.set_json::<DaemonSet>("agent")
        .namespace(NAMESPACE)
        .apply([daemon_set(&policy)])
        .await?;

    let agents = cx.list::<DaemonSet>().namespace(NAMESPACE).owned().await?;
    let ready = agents
        .iter()
        .filter_map(|agent| agent.status.as_ref())
        .map(|status| status.number_ready)
        .sum();
    Ok(Rollout {
        nodes: nodes.len(),
        ready,
    })
}

async fn add_up(_: Object<AgentPolicy>, reports: Reports<Rollout>, _: Context) -> Result<Value> {
    let total = Rollout {
        nodes: reports.results().map(|member| member.nodes).sum(),
        ready: reports.results().map(|member| member.ready).sum(),
    };
    Ok(json!({"total": total}))
}

async fn clean_up(_: Object<AgentPolicy>, cx: Context) -> Result<Cleanup> {
    cx.set::<DaemonSet>("agent")
        .namespace(NAMESPACE)
        .clear()
        .await?;
    cx.patch_set::<Node>("labels").clear().await?;
    Ok(Cleanup::Done)
}

fn daemon_set(policy: &Object<AgentPolicy>) -> Value {
    let labels = json!({"example.com/agent": policy.name()});
    let pod = json!({
        "nodeSelector": policy.spec.node_selector,
        "containers": [{"name": "agent", "image": policy.spec.image}],
    });
    json!({
        "metadata": {"name": policy.name()},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

/// A deleted policy waits for a member that is down for as long as `patience`.
pub fn install(manager: Manager, patience: Duration) -> Manager {
    let agents = Controller::per_member("agents", reconcile)
        .members_where(is_chosen)
        .summarize(add_up)
        .cleanup("example.com/agents", clean_up);
    manager
        .members(Secrets::default())
        .add(agents.cleanup_timeout(patience))
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    let manager = install(Manager::new("fleet-policy"), Duration::from_secs(300));
    let operator = Operator::new(manager).crd(AgentPolicy::crd());
    let rbac = include_str!("rbac/fleet_policy.yaml");
    operator.rbac(rbac).main().await
}
