//! Runs each App as a ConfigMap, a Deployment and a Service, and lists it in the operator's namespace.
//!
//! `docs/tutorial.md` builds it step by step, and `app_operator.yaml` deploys it.
//!
//! ```sh
//! cargo run --example app_operator -- crd | kubectl apply -f -
//! cargo run --example app_operator
//! ```

use std::collections::BTreeMap;

use fleetwatch::{Replicas, prelude::*};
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
    cx.apply_dynamic(&Kind::of::<ConfigMap>(), &config_map)
        .await?;
    cx.apply_dynamic(&Kind::of::<Service>(), &service(&app))
        .await?;
    let applied = cx
        .apply_dynamic(&Kind::of::<Deployment>(), &deployment(&app))
        .await?;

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

#[derive(Deserialize, PartialEq)]
struct Rollout {
    status: Progress,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Progress {
    observed_generation: Option<i64>,
    replicas: u16,
    updated_replicas: u16,
    available_replicas: u16,
}

impl View for Rollout {
    type Kind = Deployment;
}

async fn report(app: &Object<App>, generation: Option<i64>, cx: &Context) -> Result<()> {
    let ready = cx.get::<Rollout>(app.name()).await?.is_some_and(|rollout| {
        let Progress {
            observed_generation,
            replicas,
            updated_replicas,
            available_replicas,
        } = rollout.status;
        observed_generation >= generation
            && [replicas, updated_replicas, available_replicas] == [app.spec.replicas; 3]
    });
    let mut conditions = cx.conditions(app).await?;
    conditions.set(
        "Ready",
        ready,
        if ready { "RolledOut" } else { "RollingOut" },
        "",
    );
    cx.apply_status(
        app,
        AppStatus {
            conditions: conditions.into_vec(),
        },
    )
    .await?;
    Ok(())
}

fn directory(cx: &Context) -> fleetwatch::Set<Value> {
    cx.set_dynamic(&Kind::of::<ConfigMap>(), "directory")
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
pub fn operator() -> Manager {
    let apps = Controller::per_object("apps", reconcile).cleanup("example.com/directory", clean_up);
    Manager::new("app-operator").add(apps)
}

#[tokio::main]
async fn main() -> Result<()> {
    if std::env::args().nth(1).as_deref() == Some("crd") {
        println!("{}", json!(App::crd()));
        return Ok(());
    }
    tracing_subscriber::fmt().init();
    operator()
        .replicas(Replicas::leader_elect())
        .listen(([0, 0, 0, 0], 8080).into())
        .run()
        .await
}
