//! Secrets and ConfigMaps as folders in the pod.

use std::str::FromStr;

use serde_json::{Value, json};

use super::is_namespace_name;

#[derive(Clone, PartialEq)]
pub enum Mount {
    Secret(String),
    ConfigMap(String),
}

impl Mount {
    pub fn name(&self) -> &str {
        let (Self::Secret(name) | Self::ConfigMap(name)) = self;
        name
    }

    pub fn folder(&self) -> String {
        format!("/etc/fleetwatch/{}", self.name())
    }

    pub fn volume(&self, volume: &str) -> Value {
        match self {
            Self::Secret(name) => json!({"name": volume, "secret": {"secretName": name}}),
            Self::ConfigMap(name) => json!({"name": volume, "configMap": {"name": name}}),
        }
    }
}

impl FromStr for Mount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text
            .split_once('/')
            .filter(|(_, name)| name.split('.').all(is_namespace_name))
        {
            Some(("secret", name)) => Ok(Self::Secret(name.into())),
            Some(("configmap", name)) => Ok(Self::ConfigMap(name.into())),
            _ => Err("write it as secret/NAME or configmap/NAME"),
        }
    }
}
