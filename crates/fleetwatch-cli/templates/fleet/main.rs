//! Keeps a ConfigMap for each Gadget on the hub, in the members that it chooses.

use std::collections::BTreeMap;

use fleetwatch::{Member, Report, Reports, cli::Operator, prelude::*, providers::Secrets};
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::Condition};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A message, kept in a ConfigMap of the same name in each chosen member.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", namespaced)]
#[kube(kind = "Gadget", plural = "gadgets")]
#[kube(status = "GadgetStatus", derive = "PartialEq")]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".spec.message"))]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Ready')].status"
))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[serde(rename_all = "camelCase")]
struct GadgetSpec {
    /// What the ConfigMap says.
    message: String,
    /// The labels that a member must have.
    #[serde(default)]
    member_selector: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct GadgetStatus {
    #[serde(default)]
    conditions: Vec<Condition>,
    /// What became of it in each chosen member.
    #[serde(default)]
    members: BTreeMap<String, Report<String>>,
}

async fn is_chosen(object: Object<Gadget>, member: Member, _hub: Context) -> Result<bool> {
    member.matches(&object.spec.member_selector)
}

/// Runs for each object and chosen member, and `cx` is that member. The result is reported.
async fn reconcile(object: Object<Gadget>, cx: Context) -> Result<String> {
    let data = json!({"message": object.spec.message});
    let child = json!({"metadata": {"name": object.name()}, "data": data});
    cx.apply_json::<ConfigMap>(&child).await?;
    Ok(format!("configmap/{}", object.name()))
}

/// Runs when the object is deleted, and in a member that it no longer chooses.
async fn clean_up(_: Object<Gadget>, cx: Context) -> Result<Cleanup> {
    cx.remove_all().await
}

async fn summarize(object: Object<Gadget>, all: Reports<String>, hub: Context) -> Result<Value> {
    let message = format!("{} of {} members", all.reconciled(), all.len());
    let is_ready = all.all_reconciled() && !all.is_empty();
    let mut conditions = hub.conditions(&object).await?;
    conditions.set("Ready", is_ready, "Counted", &message);
    Ok(json!({"conditions": conditions.into_vec()}))
}

/// The names are stored in what it writes, so keep them once it is deployed.
fn manager() -> Manager {
    let controller = Controller::per_member("gadgets", reconcile)
        .members_where(is_chosen)
        .summarize(summarize)
        .cleanup("example.com/members", clean_up);
    Manager::new("gadget-operator")
        .members(Secrets::default())
        .add(controller)
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    Operator::new(manager())
        .version(env!("CARGO_PKG_VERSION"))
        .crd(Gadget::crd())
        .rbac(include_str!("../rbac.yaml"))
        .main()
        .await
}

#[cfg(test)]
mod tests {
    use fleetwatch_testenv::{ControlPlane, Perturbation, RbacCheck};

    use super::*;

    const OBJECT: &str = "/apis/example.com/v1/namespaces/default/gadgets/demo";
    const CHILD: &str = "/api/v1/namespaces/default/configmaps/demo";

    #[tokio::test]
    async fn the_config_map_is_only_in_chosen_members() {
        let (hub, east) = tokio::join!(ControlPlane::in_memory(), ControlPlane::in_memory());
        hub.install_crds([Gadget::crd()]).await;
        let own = hub.namespace("operator").await;
        let labels = json!({"sigs.k8s.io/multicluster-runtime-kubeconfig": "true"});
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "stringData": {"kubeconfig": east.kubeconfig()},
            "metadata": {"namespace": own, "name": "east", "labels": labels},
        });
        hub.apply(secret).await;
        let object = json!({
            "apiVersion": "example.com/v1", "kind": "Gadget",
            "metadata": {"namespace": "default", "name": "demo"}, "spec": {"message": "hello"},
        });
        let rbac = RbacCheck::new("rbac.yaml");
        let start = |config| rbac.record(manager()).namespace(&own).config(config);

        // Runs the scenario and audits it. Then repeats it with crashes and stale caches.
        Perturbation::new(&hub, start)
            .member("east", &east)
            .run(async |trial| {
                trial.apply(&object).await;
                trial.settle().await;
                assert_eq!(east.get(CHILD).await["data"]["message"], "hello");

                let elsewhere = json!({"spec": {"memberSelector": {"env": "prod"}}});
                trial.patch(OBJECT, elsewhere).await;
                trial.settle().await;
                assert_eq!(east.get_opt(CHILD).await, None);
            })
            .await;
        rbac.assert_matches();
    }
}
