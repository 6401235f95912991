//! An in-memory Kubernetes API server for tests, which is checked against a real one.
//!
//! An [`ApiServer`] is a [`tower::Service`] that answers the requests of any Kubernetes client. It has no
//! sockets, files, tasks or threads. Its time is tokio's clock and its randomness comes from a seed, so
//! one seed and one sequence of requests give the same bytes.
//!
//! ```
//! use fleetwatch_fake::ApiServer;
//! use http::Request;
//!
//! let server = ApiServer::new();
//! let create = Request::post("/api/v1/namespaces/default/configmaps")
//!     .header("content-type", "application/json")
//!     .body(r#"{ "metadata": { "name": "settings" } }"#.into())?;
//! assert_eq!(server.handle(create).status(), 201);
//! # Ok::<(), http::Error>(())
//! ```
//!
//! What it does not model, it refuses with `501 Not Implemented` and a `Status` that says so. The manual's
//! page on the in-memory API server lists what is modelled, and the known differences.
//!
//! # Foreign types
//!
//! The API has those of `http`, `http-body`, `bytes`, `tower` and `serde_json`.

mod apply;
mod auth;
mod body;
mod clock;
mod cluster;
mod controllers;
mod custom;
mod handlers;
mod json;
mod kinds;
mod patch;
mod quantity;
mod request;
mod resource;
mod schema;
mod selector;
mod server;
mod status;
mod store;
mod validation;
mod webhooks;

pub use body::Body;
pub use server::{ApiServer, ApiServerBuilder, Snapshot};
pub use webhooks::WebhookReply;
