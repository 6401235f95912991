//! Runs each App as a ConfigMap, a Deployment and a Service, and lists it in the operator's namespace.
//!
//! `docs/tutorial.md` builds it step by step.
//!
//! ```sh
//! cargo run --example app_operator -- crds | kubectl apply -f -
//! cargo run --example app_operator -- run
//! ```

use std::collections::BTreeMap;

use fleetwatch::{cli::Operator, prelude::*};
use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Service},
    },
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A web application.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "App", namespaced)]
#[kube(status = "AppStatus", derive = "PartialEq")]
pub struct AppSpec {
    image: String,
    replicas: u16,
    port: u16,
    #[serde(default)]
    settings: BTreeMap<String, String>,
}

/// What has become of an App.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AppStatus {
    #[serde(default)]
    conditions: Vec<Condition>,
}

async fn reconcile(app: Object<App>, cx: Context) -> Result<()> {
    let defaults = cx.get::<ConfigMap>("defaults").await?;
    let mut settings = defaults
        .and_then(|defaults| defaults.data.clone())
        .unwrap_or_default();
    settings.extend(app.spec.settings.clone());

    let config_map = json!({"metadata": {"name": app.name()}, "data": settings});
    cx.apply_json::<ConfigMap>(&config_map).await?;
    cx.apply_json::<Service>(&service(&app)).await?;
    let applied = cx.apply_json::<Deployment>(&deployment(&app)).await?;

    directory(&cx).apply([entry(&app)]).await?;
    report(&app, applied.generation(), &cx).await
}

fn deployment(app: &Object<App>) -> Value {
    let labels = json!({"example.com/app": app.name()});
    let mount = json!({"name": "settings", "mountPath": "/etc/settings"});
    let pod = json!({
        "containers": [{"name": "main", "image": app.spec.image, "volumeMounts": [mount]}],
        "volumes": [{"name": "settings", "configMap": {"name": app.name()}}],
    });
    json!({
        "metadata": {"name": app.name()},
        "spec": {
            "replicas": app.spec.replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}

fn service(app: &Object<App>) -> Value {
    let spec =
        json!({"selector": {"example.com/app": app.name()}, "ports": [{"port": app.spec.port}]});
    json!({"metadata": {"name": app.name()}, "spec": spec})
}

#[derive(PartialEq, View)]
#[view(kind = Deployment)]
struct Rollout {
    #[view("status.observedGeneration")]
    generation: Option<i64>,
    #[view("status.replicas")]
    all: Option<u16>,
    #[view("status.updatedReplicas")]
    updated: Option<u16>,
    #[view("status.availableReplicas")]
    available: Option<u16>,
}

async fn report(app: &Object<App>, generation: Option<i64>, cx: &Context) -> Result<()> {
    let ready = cx.get::<Rollout>(app.name()).await?.is_some_and(|rollout| {
        let counts = [rollout.all, rollout.updated, rollout.available];
        let counts = counts.map(Option::unwrap_or_default);
        rollout.generation >= generation && counts == [app.spec.replicas; 3]
    });
    let reason = if ready { "RolledOut" } else { "RollingOut" };
    let mut conditions = cx.conditions(app).await?;
    conditions.set("Ready", ready, reason, "");
    let conditions = conditions.into_vec();
    cx.apply_status(app, AppStatus { conditions }).await?;
    Ok(())
}

fn directory(cx: &Context) -> fleetwatch::Set<Value> {
    cx.set_json::<ConfigMap>("directory")
        .namespace(cx.own_namespace())
}

fn entry(app: &Object<App>) -> Value {
    let host = format!("{}.{}", app.name(), app.namespace().unwrap_or_default());
    json!({"metadata": {"name": host}, "data": {"url": format!("http://{host}:{}", app.spec.port)}})
}

async fn clean_up(_: Object<App>, cx: Context) -> Result<Cleanup> {
    directory(&cx).clear().await?;
    Ok(Cleanup::Done)
}

/// The operator, ready to run or to test.
pub fn manager() -> Manager {
    let apps = Controller::per_object("apps", reconcile).cleanup("example.com/directory", clean_up);
    Manager::new("app-operator").add(apps)
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    Operator::new(manager())
        .version(env!("CARGO_PKG_VERSION"))
        .crd(App::crd())
        .rbac(include_str!("rbac/app_operator.yaml"))
        .main()
        .await
}
