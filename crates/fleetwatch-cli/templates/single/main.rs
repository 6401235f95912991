//! Keeps a ConfigMap for each Gadget.

use fleetwatch::{cli::Operator, prelude::*};
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::Condition};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// A message, kept in a ConfigMap of the same name.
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct GadgetStatus {
    #[serde(default)]
    conditions: Vec<Condition>,
}

/// Runs again whenever the object changes, or anything that this reads or writes through `cx`.
async fn reconcile(object: Object<Gadget>, cx: Context) -> Result<()> {
    // The child goes to the object's namespace, and is deleted with it.
    let data = json!({"message": object.spec.message});
    let child = json!({"metadata": {"name": object.name()}, "data": data});
    let applied = cx.apply_json::<ConfigMap>(&child).await;

    let mut conditions = cx.conditions(&object).await?;
    match &applied {
        Ok(_) => conditions.set("Ready", true, "Applied", ""),
        Err(error) => conditions.set("Ready", false, "NotApplied", &error.to_string()),
    };
    let conditions = conditions.into_vec();
    let status = GadgetStatus { conditions };
    cx.apply_status(&object, status).await?;
    applied.map(drop)
}

/// Both names are stored in what it writes, so keep them once it is deployed.
fn manager() -> Manager {
    Manager::new("gadget-operator").add(Controller::per_object("gadgets", reconcile))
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
    async fn the_config_map_follows_its_object() {
        let cp = ControlPlane::in_memory().await;
        cp.install_crds([Gadget::crd()]).await;
        let rbac = RbacCheck::new("rbac.yaml");
        let object = json!({
            "apiVersion": "example.com/v1", "kind": "Gadget",
            "metadata": {"namespace": "default", "name": "demo"}, "spec": {"message": "hello"},
        });

        // Runs the scenario and audits it. Then repeats it with crashes and stale caches.
        Perturbation::new(&cp, |config| rbac.record(manager()).config(config))
            .run(async |trial| {
                trial.apply(&object).await;
                trial.settle().await;
                let status = trial.get(OBJECT).await["status"].take();
                assert_eq!(status["conditions"][0]["status"], "True");

                let edit = json!({"spec": {"message": "bye"}});
                trial.patch(OBJECT, edit).await;
                trial.settle().await;
                trial.delete(CHILD).await;
                trial.settle().await;
                assert_eq!(trial.get(CHILD).await["data"]["message"], "bye");
            })
            .await;
        rbac.assert_matches();
    }
}
