//! A Kubernetes controller runtime in which **what a controller reads is what it watches**.
//!
//! A reconciler reads and writes through its [`Context`]. Whenever any of that changes, it runs again.
//! There is no list of watches to keep in step with its body.
//!
//! ```no_run
//! use fleetwatch::{k8s_openapi::api::core::v1::{ConfigMap, Namespace, Node}, prelude::*};
//! use serde_json::json;
//!
//! /// Keeps the number of GPU nodes in a ConfigMap in every namespace.
//! async fn reconcile(namespace: Object<Labels<Namespace>>, cx: Context) -> Result<()> {
//!     let nodes = cx.list::<Labels<Node>>().matching("example.com/gpu=true").await?;
//!     let summary = json!({
//!         "metadata": {"name": "gpu-nodes", "namespace": namespace.name()},
//!         "data": {"count": nodes.len().to_string()},
//!     });
//!     cx.apply_json::<ConfigMap>(&summary).await?;
//!     Ok(())
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//!     Manager::new("gpu-summary").add(Controller::per_object("summary", reconcile)).run().await
//! }
//! ```
//!
//! Start with the [guides](guide), or with [`Manager`], [`Controller`], [`Context`] and [`View`]. The final binary chooses the
//! Kubernetes version, by enabling one `v1_*` feature of `k8s-openapi`.
//!
//! # Features
//!
//! All are on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `cli` | the commands `run`, `crds` and `manifests` for your operator. It needs the next two. |
//! | `inspector` | the web page and JSON API of `Manager::inspect` |
//! | `providers` | the providers of members that come with the library. One of your own needs no feature. |
//! | `ring` | TLS by ring, and certificates for webhooks. Without it, call rustls' `CryptoProvider::install_default` before the manager starts. |
//!
//! # Foreign types
//!
//! A breaking release of any of these crates is one of this crate. It also needs a Tokio runtime.
//!
//! | Crate | In this API | Re-exported |
//! |---|---|---|
//! | [`kube`] | `Config`, `Client`, `Resource`, `DynamicObject`, `ExecConfig` | yes |
//! | [`k8s_openapi`] | `ObjectMeta`, `Condition`, `LabelSelector`, `PolicyRule`, `Quantity`, `ByteString` | yes |
//! | [`prometheus`] | `Registry` | yes |
//! | [`serde_json`] | `Value` | yes |
//! | `clap` | in `cli` | there |
//! | `serde` | `Serialize`, `Deserialize` | no |
//! | `schemars` | `JsonSchema` | no |
//! | `futures` | `Stream`, `BoxFuture` | no |
//! | `tower`, `hyper`, `http`, `http-body`, `bytes` | in [`Connection::service`] and [`server`] | no |

// The other modules have a few functions that only the optional ones call.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod cache;
#[cfg(feature = "cli")]
pub mod cli;
mod client;
mod context;
mod controller;
mod fan_out;
mod fleet;
mod informer;
mod lease;
mod manager;
mod object;
mod observe;
mod opaque;
mod protobuf;
pub mod providers;
pub mod rbac;
mod scheduler;
mod selector;
pub mod server;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod testing;
mod types;
mod util;
pub mod webhook;
mod wire;

pub use fleetwatch_derive::View;
pub use k8s_openapi;
pub use kube;
pub use prometheus;
pub use serde_json;

pub use self::{
    cache::{Change, Changes, Index, Informer, InformerStatus, Query},
    client::ServedKind,
    context::{
        Apply, Cleanup, Conditions, Context, Create, Delete, Edit, Event, Get, List, Migrate,
        PatchSet, Propagation, Receipt, Set, SetReceipt,
    },
    controller::{Controller, PerCluster, PerObject, Source, Triggers, Watch},
    fan_out::{PerMember, Report, ReportState, Reports},
    fleet::{
        Cluster, Connection, Fleet, FleetChange, FleetChanges, FleetInformer, FleetSync, Member,
        MemberStatus,
    },
    lease::Replicas,
    manager::{ControllerGuard, Handle, Manager, Running, termination_signal},
    object::{Labels, Metadata, Object, Readable, View},
    observe::probes::ReadinessHold,
    scheduler::{ControllerStatus, FailingKey, Key, Reason, RunRecord, Wait, WriteRecord},
    selector::{IntoSelector, LabelSelector},
    types::{
        error::{BoxError, Cause, Error, Result},
        field_error::FieldError,
        grant::Grant,
        kind::{Kind, StaticKind},
        name::{ClusterName, ObjectName, ObjectRef},
        namespace::IntoNamespace,
        quantity::{ParseQuantityError, Quantity},
        tuning::Tuning,
    },
};

/// For the code that `derive(View)` writes.
#[doc(hidden)]
pub mod __private {
    pub use serde;
}

/// What most controllers need.
pub mod prelude {
    pub use crate::{
        BoxError, Cause, Cleanup, Conditions, Context, Controller, Error, Event, Kind, Labels,
        Manager, Metadata, Object, Query, Result, View,
    };
}

#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct ReadmeCompiles;

/// The guides. They are also in the repository, with the rest of the manual.
// Through symbolic links, so that the package holds these pages too.
#[cfg(any(doc, doctest))]
#[allow(
    rustdoc::broken_intra_doc_links,
    rustdoc::invalid_html_tags,
    reason = "these are plain Markdown pages"
)]
pub mod guide {
    #[doc = include_str!("../manual/controllers.md")]
    pub mod controllers {}
    #[doc = include_str!("../manual/reads.md")]
    pub mod reads {}
    #[doc = include_str!("../manual/writes.md")]
    pub mod writes {}
    #[doc = include_str!("../manual/fleets.md")]
    pub mod fleets {}
    #[doc = include_str!("../manual/replicas.md")]
    pub mod replicas {}
    #[doc = include_str!("../manual/webhooks.md")]
    pub mod webhooks {}
}
