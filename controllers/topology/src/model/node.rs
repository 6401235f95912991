//! The view of a node.

use std::collections::BTreeMap;

use fleetwatch::View;
use k8s_openapi::api::core::v1::Node;
use serde::{Deserialize, de::IgnoredAny};

use super::or_default;

/// Which resources a Node has. How much it has of them is kube-scheduler's affair.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(from = "WireNode")]
pub struct Allocatable(Vec<Box<str>>);

impl View for Allocatable {
    type Kind = Node;
}

impl Allocatable {
    /// What is assumed of a Node that is not known.
    pub fn basic() -> &'static Self {
        static BASIC: Allocatable = Allocatable(Vec::new());
        &BASIC
    }

    pub fn has(&self, resource: &str) -> bool {
        matches!(resource, "cpu" | "memory" | "ephemeral-storage")
            || self
                .0
                .binary_search_by(|name| (**name).cmp(resource))
                .is_ok()
    }
}

#[derive(Deserialize)]
struct WireNode {
    #[serde(default, deserialize_with = "or_default")]
    status: WireStatus,
}

#[derive(Default, Deserialize)]
struct WireStatus {
    #[serde(default, deserialize_with = "or_default")]
    allocatable: BTreeMap<Box<str>, IgnoredAny>,
}

impl From<WireNode> for Allocatable {
    fn from(node: WireNode) -> Self {
        Self(node.status.allocatable.into_keys().collect())
    }
}
