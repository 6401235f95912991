//! The binary, run as a user runs it.

#![allow(clippy::unwrap_used)]

mod crds;
#[cfg(feature = "demo")]
mod demo;
mod deployed;
#[cfg(feature = "demo")]
mod dev_cluster;
mod federation;
mod handover;
mod logs;
mod manifests;
mod members;
mod mistakes;
mod new;
mod process;
mod propagation;
mod replicas;
mod run;
mod stored;
mod termination;
mod topology;
mod usage;
