//! Who may act: leader election and shards, on Kubernetes Leases.
//!
//! [`machine`] decides and does no I/O. [`driver`] talks to the server for it, and publishes the terms that
//! it wins in [`Seats`], where controllers and the fleet find them.

mod access;
pub(crate) mod action;
pub(crate) mod claim;
mod driver;
pub(crate) mod machine;
pub(crate) mod names;
pub(crate) mod record;
mod replicas;
mod seats;
pub(crate) mod shards;
mod term;

pub use self::replicas::Replicas;
pub(crate) use self::{
    driver::{Coordinator, Setting},
    replicas::Timings,
    seats::{News, Seat, Seats, SeatsSubscription},
    shards::Listing,
    term::Term,
};
