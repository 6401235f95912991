//! The runtime against a real API server, and once more in memory.

#![allow(clippy::unwrap_used)]

mod apply;
mod argument_forms;
mod cleanup;
mod connections;
mod derived;
mod examples;
mod exclusive;
mod faults;
mod fixture;
mod fleet;
mod in_memory;
mod inspector;
mod lifecycle;
mod no_hidden_filter;
mod no_missed_change;
mod no_unsynced_read;
mod observe;
mod one_off_writes;
mod parsers;
mod patch;
mod rbac;
mod reads;
mod registry;
mod replicas;
mod rest;
mod safe_writes;
mod scheduling;
mod service;
mod simulation;
mod smoke;
mod sources;
mod streamed_lists;
mod support;
mod take_over;
mod tenants;
mod transport;
mod views;
mod webhooks;
mod websockets;
