//! What the operator and the handler need to be allowed.

use fleetwatch::Grant;

use crate::{
    Options,
    operator::{CLUSTER_OPERATOR, CONTROLLERS, HANDLER, handler_role},
    platform::{Cloud, Platform},
};

const OPENSHIFT: &str = "config.openshift.io";
const READ: &[&str] = &["list", "watch"];

/// The rights of the handler. The operator gives them to the handler's service account.
pub fn handler_rights() -> Vec<Grant> {
    vec![
        Grant::new("", &["nodes"], &["list", "watch", "patch"]),
        Grant::new("", &["nodes/status"], &["patch"]),
        Grant::new("", &["pods"], &["list", "watch", "delete"]),
        Grant::new("", &["pods/eviction"], &["create"]),
        Grant::new("events.k8s.io", &["events"], &["create", "patch"]),
    ]
}

/// The rights of an operator with these options that works in `namespace`.
pub fn rights(namespace: &str, options: &Options) -> Vec<Grant> {
    // OpenShift's settings are read wherever they are served, with either set of objects.
    let mut rights = vec![Grant::new(OPENSHIFT, &["proxies"], READ).named(&["cluster"])];
    if options.platform.is_none() {
        rights.push(Grant::new(OPENSHIFT, &["infrastructures"], READ).named(&["cluster"]));
    }
    let mut own = Vec::from(to_apply("apps", &["daemonsets"], HANDLER));
    if options.images_json.is_some() {
        own.extend(to_apply("apps", &["deployments"], CONTROLLERS));
        rights.extend([
            Grant::new(OPENSHIFT, &["clusteroperators"], &["create"]),
            Grant::new(OPENSHIFT, &["clusteroperators"], READ).named(&[CLUSTER_OPERATOR]),
            Grant::new(OPENSHIFT, &["clusteroperators/status"], &["patch"])
                .named(&[CLUSTER_OPERATOR]),
        ]);
    } else {
        own.extend(to_apply("", &["serviceaccounts"], HANDLER));
        if matches!(options.platform, None | Some(Platform::Cloud(Cloud::Gcp))) {
            own.extend(to_apply("", &["resourcequotas"], HANDLER));
        }
        let roles = ["clusterroles", "clusterrolebindings"];
        rights.extend(to_apply(
            "rbac.authorization.k8s.io",
            &roles,
            &handler_role(namespace),
        ));
        // An account can grant only what it holds.
        rights.extend(handler_rights());
    }
    rights.extend(own.into_iter().map(|grant| grant.in_namespace(namespace)));
    rights
}

fn to_apply(group: &str, resources: &[&str], name: &str) -> [Grant; 2] {
    [
        Grant::new(group, resources, READ),
        Grant::new(group, resources, &["create", "patch"]).named(&[name]),
    ]
}
