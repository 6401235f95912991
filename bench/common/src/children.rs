//! What the operator makes of an App. `controller-runtime/children.go` is the same in Go.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec},
        core::v1::{
            ConfigMap, Container, EnvVar, PodSpec, PodTemplateSpec, Service, ServicePort,
            ServiceSpec,
        },
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use kube::ResourceExt;

use crate::app::{App, AppStatus};

/// The ConfigMap in each namespace whose settings all of its Apps inherit.
pub const DEFAULTS: &str = "defaults";

pub fn config_map(app: &App, defaults: Option<&ConfigMap>) -> ConfigMap {
    let mut data = defaults
        .and_then(|defaults| defaults.data.clone())
        .unwrap_or_default();
    data.extend(app.spec.settings.clone());
    ConfigMap {
        metadata: metadata(app),
        data: Some(data),
        ..Default::default()
    }
}

pub fn service(app: &App) -> Service {
    let spec = ServiceSpec {
        cluster_ip: Some("None".into()),
        selector: Some(labels(app)),
        ports: Some(vec![ServicePort {
            port: app.spec.port,
            ..Default::default()
        }]),
        ..Default::default()
    };
    Service {
        metadata: metadata(app),
        spec: Some(spec),
        status: None,
    }
}

pub fn deployment(app: &App) -> Deployment {
    let env = app.spec.env.iter().cloned();
    let container = Container {
        name: "main".into(),
        image: Some(app.spec.image.clone()),
        env: Some(
            env.map(|it| EnvVar {
                name: it.name,
                value: Some(it.value),
                value_from: None,
            })
            .collect(),
        ),
        ..Default::default()
    };
    let spec = DeploymentSpec {
        replicas: Some(app.spec.replicas),
        selector: LabelSelector {
            match_labels: Some(labels(app)),
            match_expressions: None,
        },
        template: PodTemplateSpec {
            metadata: Some(ObjectMeta {
                labels: Some(labels(app)),
                ..Default::default()
            }),
            spec: Some(PodSpec {
                containers: vec![container],
                ..Default::default()
            }),
        },
        ..Default::default()
    };
    Deployment {
        metadata: metadata(app),
        spec: Some(spec),
        status: None,
    }
}

pub fn status(app: &App) -> AppStatus {
    AppStatus {
        observed_generation: app.metadata.generation.unwrap_or_default(),
        endpoint: format!(
            "{}.{}:{}",
            app.name_any(),
            app.namespace().unwrap_or_default(),
            app.spec.port
        ),
    }
}

fn metadata(app: &App) -> ObjectMeta {
    ObjectMeta {
        name: app.metadata.name.clone(),
        namespace: app.namespace(),
        ..Default::default()
    }
}

fn labels(app: &App) -> BTreeMap<String, String> {
    [("app".into(), app.name_any())].into()
}
