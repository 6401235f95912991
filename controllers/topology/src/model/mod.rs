//! Pods, nodes and NRTs, decoded once into the form that decisions need.

mod demand;
mod fingerprint;
#[cfg(test)]
pub mod fixtures;
mod node;
mod nrt;
mod pod;
mod request;
mod zones;

pub use self::{
    demand::{Container, Demand, Qos, Role},
    fingerprint::{Fingerprint, PodHash},
    node::Allocatable,
    nrt::{Nrt, Policy, Scope, Settings},
    pod::{Phase, PodFacts},
    request::{Class, Request},
    zones::{Row, ZoneSet, Zones},
};

/// Reads `null` as the default, since Go writes an empty list or map that way.
fn or_default<'de, T: serde::Deserialize<'de> + Default, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    serde::Deserialize::deserialize(deserializer).map(Option::unwrap_or_default)
}
