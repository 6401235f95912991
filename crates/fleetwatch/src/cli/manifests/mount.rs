//! Secrets and ConfigMaps as folders in the pod.

use std::str::FromStr;

use serde_json::{Value, json};

use crate::types::name::is_dns_label;

/// A value of `--mount`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Mount {
    /// The Secret of this name.
    Secret(String),
    /// The ConfigMap of this name.
    ConfigMap(String),
}

impl Mount {
    pub(super) fn name(&self) -> &str {
        let (Self::Secret(name) | Self::ConfigMap(name)) = self;
        name
    }

    /// Where its keys are files.
    pub fn folder(&self) -> String {
        format!("/etc/fleetwatch/{}", self.name())
    }

    pub(super) fn volume(&self, volume: &str) -> Value {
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
            .filter(|(_, name)| name.split('.').all(is_dns_label))
        {
            Some(("secret", name)) => Ok(Self::Secret(name.into())),
            Some(("configmap", name)) => Ok(Self::ConfigMap(name.into())),
            _ => Err("write it as secret/NAME or configmap/NAME"),
        }
    }
}
