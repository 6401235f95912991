//! What the extender needs to be allowed.

use fleetwatch::Grant;

use crate::Options;

/// The rights of an extender with these options whose own namespace is `namespace`.
pub fn rights(namespace: &str, options: &Options) -> Vec<Grant> {
    let mut rights = vec![
        Grant::new("", &["pods"], &["get", "list", "watch", "patch"]),
        Grant::new("", &["pods/binding"], &["create"]),
        Grant::new("", &["nodes"], &["list", "watch"]),
        Grant::new(
            "topology.node.k8s.io",
            &["noderesourcetopologies"],
            &["list", "watch"],
        ),
    ];
    if let Some(service) = &options.publish_service {
        let publishing = [
            Grant::new("", &["services"], &["list", "watch"]).named(&[service]),
            // For the owner reference, on servers that enforce permissions on them.
            Grant::new("", &["services/finalizers"], &["update"]).named(&[service]),
            Grant::new("discovery.k8s.io", &["endpointslices"], &["list", "watch"]),
            Grant::new(
                "discovery.k8s.io",
                &["endpointslices"],
                &["create", "patch", "delete"],
            )
            .named(&[service]),
        ];
        rights.extend(publishing.map(|grant| grant.in_namespace(namespace)));
    }
    rights
}
