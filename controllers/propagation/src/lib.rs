//! Places the objects of a host in the members of a federation, by KubeAdmiral's policies.
//!
//! | Module | Has a key for each | Writes |
//! |---|---|---|
//! | `sources` | object of a federated kind | its record, its finalizer and its status |
//! | `copies` | record and member in it | the copy |
//! | `records` | record | the members' outcomes, and the collected status |
//!
//! `schedule` and `content` are pure functions. `reports` takes what `copies` finds to the other two.

mod api;
mod content;
mod copies;
mod crds;
mod kinds;
mod members;
mod options;
mod policies;
mod records;
mod reports;
mod rights;
mod schedule;
mod sources;
mod validate;

use std::{sync::Arc, time::Duration};

use fleetwatch::prelude::*;
use tokio::sync::watch;

use self::api::{member, override_policy, policy, record, type_config};
pub use self::{crds::crds, options::Options, rights::rights};

/// Adds the controllers to a manager whose members are the FederatedClusters, as `fleetwatch_federation::install`
/// makes them. It also adds webhooks that refuse wrong policies.
pub fn install(mut manager: Manager, options: Options) -> Result<Manager> {
    let shared = Arc::new(reports::Shared::new(options));
    for (namespaced, name) in [(true, "propagation"), (false, "propagation-cluster")] {
        let records = Query::dynamic(&record::kind(namespaced));
        let copies = Controller::per_object_in(name, records.clone(), copies::reconcile)
            .include_terminating();
        let copies = match namespaced {
            true => copies.in_members_by(&record::NAMESPACED),
            false => copies.in_members_by(&record::CLUSTER_SCOPED),
        };
        let for_source = shared.clone();
        let records =
            Controller::per_object_in(&format!("{name}-records"), records, records::reconcile)
                .include_terminating()
                .on_each_replica()
                .syncing_source("reports", move |triggers| {
                    for_source.clone().serve(namespaced, triggers)
                });
        manager = manager
            .add_with_state(
                copies.backoff(Duration::from_millis(50), Duration::from_secs(30)),
                shared.clone(),
            )
            .add_with_state(records, shared.clone());
        for (kind, suffix) in [
            (policy::KIND, "policies"),
            (override_policy::KIND, "overrides"),
        ] {
            let all = Query::dynamic(&api::twin(kind, namespaced));
            let counts =
                Controller::per_object_in(&format!("{name}-{suffix}"), all, policies::count);
            manager = manager.add_with_state(counts.on_home(), shared.clone());
        }
    }
    let members = Controller::per_object_in(
        "propagation-members",
        Query::dynamic(&member::kind()),
        members::reconcile,
    );
    let explain = Controller::per_object_in(
        "propagation-type-configs",
        Query::dynamic(&type_config::kind()),
        kinds::explain,
    );
    let (lend, running) = watch::channel(Default::default());
    Ok(validate::add_to(manager)
        .add_with_state(members.include_terminating().on_home(), shared.clone())
        .add(explain.on_home())
        .add_with_state(
            Controller::per_cluster("propagation-kinds", kinds::reconcile).on_home(),
            kinds::Registry { shared, running },
        )
        .task("propagated kinds", move |handle| kinds::lend(handle, lend)))
}
