//! Clusters in memory: their network, their clock, and how they are served on loopback.

pub(crate) mod clock;
pub(crate) mod cluster;
pub(crate) mod host;
pub(crate) mod loopback;
pub(crate) mod world;
