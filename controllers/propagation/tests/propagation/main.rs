//! The controller on a host and its members.

mod deletion;
mod failures;
mod followers;
mod mistakes;
mod perturbed;
mod placing;
mod real;
mod replicas;
mod statuses;
mod world;
