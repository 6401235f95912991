//! The controller on a host and its members.

#![allow(clippy::unwrap_used)]

mod deletion;
mod failures;
mod followers;
mod forced;
mod jobs;
mod mistakes;
mod perturbed;
mod placing;
mod real;
mod replicas;
mod statuses;
mod world;
