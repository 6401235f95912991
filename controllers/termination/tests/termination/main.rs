//! The operator and the handler against real API servers, and a mock of the metadata service.

#![allow(clippy::unwrap_used)]

mod clouds;
mod deadline;
mod drain;
mod flags;
mod mock;
mod notice;
mod openshift;
mod plain;
mod release;
mod repair;
mod status;
mod support;
