//! The custom resource of the benchmark. `controller-runtime/app.go` is the same in Go.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "bench.example.com",
    version = "v1",
    kind = "App",
    namespaced,
    status = "AppStatus"
)]
#[kube(derive = "PartialEq")]
pub struct AppSpec {
    pub image: String,
    pub replicas: i32,
    pub port: i32,
    pub env: Vec<Variable>,
    pub settings: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AppStatus {
    pub observed_generation: i64,
    pub endpoint: String,
}
