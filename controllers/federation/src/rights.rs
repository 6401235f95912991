//! What the controller needs to be allowed, in the host and in each member.

use fleetwatch::Grant;

use crate::{
    api::GROUP,
    join::{ACCOUNT, ROLE},
};

const RBAC: &str = "rbac.authorization.k8s.io";

/// The rights in the host, whose system namespace is `namespace`.
pub fn rights(namespace: &str) -> Vec<Grant> {
    vec![
        Grant::new(GROUP, &["federatedclusters"], &["list", "watch", "patch"]),
        Grant::new(GROUP, &["federatedclusters/status"], &["patch"]),
        Grant::new(GROUP, &["federatedtypeconfigs"], &["list", "watch"]),
        Grant::new("", &["secrets"], &["list", "watch", "patch"]).in_namespace(namespace),
        // That is where Events about an object without a namespace go.
        Grant::new("events.k8s.io", &["events"], &["create", "patch"]).in_namespace("default"),
    ]
}

/// The rights of a member's bootstrap identity. Without `useServiceAccount` it must also list and watch
/// each federated kind, and with it, it needs [`minting_rights`].
pub fn member_rights(namespace: &str) -> Vec<Grant> {
    vec![
        Grant::new("", &["namespaces"], &["create"]),
        Grant::new("", &["namespaces"], &["get", "delete"]).named(&[namespace]),
        Grant::new("", &["pods", "nodes"], &["list", "watch"]),
    ]
}

/// What `useServiceAccount` adds to [`member_rights`]. Whoever may write and bind a role can give itself
/// any right, so guard that identity as an administrator's.
pub fn minting_rights(namespace: &str) -> Vec<Grant> {
    let roles = ["clusterroles", "clusterrolebindings"];
    vec![
        // No Role can hold these, since the join creates the namespace.
        Grant::new("", &["serviceaccounts", "secrets"], &["create"]),
        Grant::new("", &["secrets"], &["get", "delete"]).named(&[ACCOUNT]),
        Grant::new(RBAC, &roles, &["list", "watch"]),
        Grant::new(RBAC, &roles, &["get", "create", "patch", "delete"]).named(&[ROLE]),
        Grant::new(RBAC, &["clusterroles"], &["escalate", "bind"]).named(&[ROLE]),
        // For owner references, on servers that enforce permissions on them.
        Grant::new("", &["namespaces/finalizers"], &["update"]).named(&[namespace]),
    ]
}
