//! The guarantees under faults. Each test breaks one thing that breaks in real clusters.

mod access;
mod extensions;
mod gateways;
mod hot_loops;
mod isolation;
mod kinds;
mod leaks;
mod lists;
mod own_writes;
mod protobuf;
mod races;
mod restores;
mod rig;
mod scope;
mod servers;
mod watches;
mod writes;
