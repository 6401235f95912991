//! The tests of the in-memory API server.

mod behaviour;
mod differential;
mod kubectl;
mod support;
