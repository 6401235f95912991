//! The extender over HTTP, against a real API server and a real kube-scheduler.

#![allow(clippy::unwrap_used)]

mod admission;
mod bind;
mod certificates;
mod client;
mod perturbation;
mod preemption;
mod protocol;
mod publish;
mod scenarios;
mod scheduler;
mod tls;
mod world;
