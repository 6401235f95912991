//! Joins the clusters that KubeAdmiral's FederatedClusters describe, reports their health, capacity and
//! kinds, and caches in each of them the managed objects of every FederatedTypeConfig.

mod api;
mod capacity;
mod crds;
mod gauge;
mod health;
mod join;
mod options;
mod rights;
mod status;
mod types;

use std::{sync::Arc, time::Duration};

use fleetwatch::{prelude::*, providers::FederatedClusters};
use k8s_openapi::api::core::v1::Pod;

pub use self::{
    crds::crds,
    options::Options,
    rights::{member_rights, minting_rights, rights},
};

/// The usual system namespace, which holds the credentials in the host and is created in each member.
pub const DEFAULT_NAMESPACE: &str = "kube-admiral-system";

/// Selects the objects in a member that the federation manages.
pub const MANAGED: &str = "kubeadmiral.io/managed=true";

/// Adds the controllers to a manager, and makes the joined FederatedClusters its fleet.
pub fn install(manager: Manager, options: Options) -> Result<Manager> {
    options.validate()?;
    let join = Controller::per_object_in("federation-join", api::clusters(), join::reconcile)
        .cleanup(join::FINALIZER, join::removal::remove)
        .backoff(Duration::from_secs(5), Duration::from_secs(60))
        .workers(options.worker_count)
        .on_home();

    // Nothing that waits for a member happens in a run of this controller: its sources do that.
    let findings = Arc::new(status::Findings::new(options.clone()));
    let (for_capacity, for_health) = (findings.clone(), findings.clone());
    let status = Controller::per_object_in("federation-status", api::clusters(), status::reconcile)
        .source("capacity", move |triggers| {
            capacity::follow(for_capacity.clone(), triggers)
        })
        .source("probe", move |triggers| {
            health::follow(for_health.clone(), triggers)
        })
        .include_terminating()
        .backoff(Duration::from_millis(50), Duration::from_secs(60))
        .workers(options.worker_count)
        .sharded_by_name();

    let pod_listers = if options.max_pod_listers == 0 {
        usize::MAX
    } else {
        options.max_pod_listers
    };
    Ok(manager
        .tune(|tuning| tuning.list_limit_of(Kind::of::<Pod>(), pod_listers))
        .members(FederatedClusters::default())
        .add_with_state(join, join::Joiner::new(options))
        .add_with_state(status, findings)
        .task("federated types", types::follow))
}
