//! The tests of the in-memory API server.

mod behaviour;
mod differential;
mod kubectl;
mod malformed;
mod support;
