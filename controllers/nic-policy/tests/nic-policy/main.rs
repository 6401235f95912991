//! The NIC policy controller against a real API server.

#![allow(clippy::unwrap_used)]

mod daemon_sets;
mod device_plugins;
mod failures;
mod mounts;
mod pools;
mod scenarios;
mod take_over;
mod unsupported;
mod whole_cluster;
mod world;
