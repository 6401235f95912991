//! What the controller needs to be allowed in the host.

use fleetwatch::Grant;

use crate::api::GROUP;

const POLICIES: [&str; 4] = [
    "propagationpolicies",
    "clusterpropagationpolicies",
    "overridepolicies",
    "clusteroverridepolicies",
];
const RECORDS: [&str; 2] = ["federatedobjects", "clusterfederatedobjects"];

fn statuses(group: &str, resources: &[&str]) -> Grant {
    let names: Vec<_> = resources
        .iter()
        .map(|resource| format!("{resource}/status"))
        .collect();
    Grant::new(
        group,
        &names.iter().map(String::as_str).collect::<Vec<_>>(),
        &["patch"],
    )
}

/// The rights in the host, for the workloads and what can follow them. Any other federated kind needs the same as
/// those: `get`, `list`, `watch` and `patch`, and `patch` on its status if that is added up.
pub fn rights() -> Vec<Grant> {
    let (source, own) = (
        ["get", "list", "watch", "patch"],
        ["list", "watch", "create", "patch", "delete"],
    );
    let apps = ["deployments", "statefulsets", "daemonsets"];
    vec![
        Grant::new(
            GROUP,
            &["federatedclusters", "federatedtypeconfigs"],
            &["list", "watch", "patch"],
        ),
        Grant::new(GROUP, &POLICIES, &["list", "watch"]),
        statuses(GROUP, &POLICIES),
        Grant::new(GROUP, &RECORDS, &own),
        statuses(GROUP, &RECORDS),
        Grant::new(
            GROUP,
            &["collectedstatuses", "clustercollectedstatuses"],
            &own,
        ),
        Grant::new("apps", &apps, &source),
        statuses("apps", &apps),
        Grant::new("batch", &["jobs", "cronjobs"], &source),
        statuses("batch", &["jobs"]),
        Grant::new(
            "",
            &[
                "configmaps",
                "secrets",
                "persistentvolumeclaims",
                "serviceaccounts",
                "services",
            ],
            &source,
        ),
        statuses("", &["services"]),
        Grant::new("networking.k8s.io", &["ingresses"], &source),
        Grant::new("events.k8s.io", &["events"], &["create", "patch"]),
    ]
}
