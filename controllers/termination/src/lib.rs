//! Spot termination: a handler for each interruptible node, and the operator that deploys it.
//!
//! The handler ([`install_handler`]) polls its cloud's metadata service. On a termination notice it
//! sets the condition `Terminating` on its Node, can drain it, and reopens it if it survives.
//! The operator ([`install`]) keeps a DaemonSet of handlers on those nodes, on OpenShift or on plain Kubernetes.

mod errors;
mod handler;
mod operator;
mod options;
mod platform;
mod rights;
mod settings;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

pub use self::{
    handler::install_handler,
    operator::install,
    options::Options,
    rights::{handler_rights, rights},
};

/// The namespace that the operator works in unless it is given another.
pub const DEFAULT_NAMESPACE: &str = "openshift-machine-api";

/// The CRDs needed on plain Kubernetes: none. OpenShift's kinds are used only where they are served.
pub fn crds() -> Vec<CustomResourceDefinition> {
    Vec::new()
}
