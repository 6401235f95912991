//! Who may act: leader election and shards, on Kubernetes Leases.
//!
//! [`machine`] decides and does no I/O. [`driver`] talks to the server for it, and publishes the terms that
//! it wins in [`HeldLeases`], where controllers and the fleet find them.

pub(crate) mod action;
mod agenda;
pub(crate) mod claim;
mod client;
mod driver;
mod held;
pub(crate) mod machine;
pub(crate) mod names;
pub(crate) mod record;
mod replicas;
pub(crate) mod shards;
mod term;

pub use self::replicas::Replicas;
pub(crate) use self::{
    driver::{Coordinator, CoordinatorConfig},
    held::{HeldLeases, LeaseEvent, LeaseScope, LeaseSubscription},
    replicas::Timings,
    shards::Listing,
    term::Term,
};
