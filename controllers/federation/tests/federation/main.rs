//! The federation controller against real API servers.

#![allow(clippy::unwrap_used)]

mod capacity;
mod health;
mod joining;
mod recovery;
mod sick_members;
mod types;
mod world;
