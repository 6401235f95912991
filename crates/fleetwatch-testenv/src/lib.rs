//! Kubernetes control planes for controller tests, in memory or real.
//!
//! [`ControlPlane::in_memory`] starts in no time and runs on a virtual clock. [`ControlPlane::start`] runs an etcd
//! and a kube-apiserver on loopback, whose processes and files go away when it is dropped, and also when the
//! process that started it is killed. A test is the same for both. A [`FaultProxy`] in front of either breaks
//! requests and watches on demand, and records them.
//!
//! ```no_run
//! use fleetwatch_testenv::{ControlPlane, eventually};
//! use serde_json::json;
//!
//! # async fn example() {
//! let cp = ControlPlane::in_memory().await;
//! let namespace = cp.namespace("example").await;
//! cp.apply(json!({
//!     "apiVersion": "v1", "kind": "ConfigMap",
//!     "metadata": { "namespace": namespace, "name": "source" },
//! }))
//! .await;
//!
//! // Start the controller under test with `cp.connect(manager)`, then wait for its work.
//! let path = format!("/api/v1/namespaces/{namespace}/configmaps/copy");
//! let copy = eventually("the copy", async || cp.get_opt(&path).await).await;
//! # }
//! ```
//!
//! # Checks for any controller
//!
//! [`wait_until_at_rest`] replaces sleeping, [`audit`] finds what a controller depends on without reading
//! it, and a [`Perturbation`] repeats a scenario under crashes, stale caches and missed events. An [`RbacCheck`]
//! holds the operator's RBAC file to what its code does.
//!
//! # Errors and panics
//!
//! Whatever starts or stops a process returns a [`Result`]. The helpers that arrange and inspect objects
//! act as assertions: they panic with the request and the server's answer. To expect a refusal, use
//! [`ControlPlane::try_apply`] or [`ControlPlane::request`].
//!
//! # Foreign types
//!
//! Besides those of `fleetwatch`, the API has `kube`'s `Config` and `Client`, `serde_json`'s `Value`, and
//! `serde`'s `Serialize`.
//!
//! # Binaries
//!
//! Each program is looked for in the folder that `KUBEBUILDER_ASSETS` names, then in the cache folder,
//! and is otherwise downloaded into the cache and checked against a pinned hash. The cache folder is
//! `FLEETWATCH_TESTENV_CACHE`, or `fleetwatch-testenv` under `XDG_CACHE_HOME` or `~/.cache`.
//!
//! Linux on x86-64 gets conda-forge's builds. macOS and Linux on Arm get the envtest release archive,
//! which has no kube-controller-manager and no kube-scheduler. On Windows there are only in-memory clusters.

mod background;
mod binaries;
mod checks;
mod control_plane;
mod endpoint;
mod error;
mod identity;
mod kubelet;
mod memory;
mod objects;
mod pki;
mod port;
mod proxy;
mod rest;
mod sandbox;
mod wait;

pub use checks::{
    Perturbation, RbacCheck, Trial, audit, check_round_trips, try_audit, try_wait_until_at_rest,
    wait_until_at_rest,
};
pub use control_plane::{ControlPlane, ControlPlaneBuilder, Snapshot};
pub use error::{Error, Result};
pub use fleetwatch::Grant;
pub use identity::Identity;
pub use kubelet::{Kubelet, NodeTemplate, PodPhase, Rollout};
pub use proxy::{
    Crash, Failure, Fault, FaultProxy, FaultProxyBuilder, Injection, Match, Outage, Request, Verb,
};
pub use wait::{Outcome, eventually, eventually_within};
