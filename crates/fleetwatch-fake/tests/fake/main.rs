//! The tests of the in-memory API server.

mod behaviour;
mod support;
