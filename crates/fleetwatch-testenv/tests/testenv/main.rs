//! Tests of the test environment, against real servers.

#![allow(clippy::unwrap_used)]

mod administrator;
mod checks;
mod cleanup;
mod components;
mod fixtures;
mod guide;
mod in_memory;
mod objects;
mod proxy;
mod storage;
mod waiting;
