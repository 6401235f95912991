//! Admission and conversion webhooks, which look after their own certificates. The [guide](crate::guide::webhooks) has more.
//!
//! ```no_run
//! use fleetwatch::{k8s_openapi::api::core::v1::Pod, prelude::*};
//! use fleetwatch::webhook::{Review, Verdict, Webhook};
//!
//! async fn has_team(pod: Labels<Pod>, _: Review<Labels<Pod>>, _: Context) -> Result<Verdict> {
//!     let verdict = Verdict::allow();
//!     Ok(if pod.contains_key("team") { verdict } else { verdict.invalid("metadata.labels", "needs a team") })
//! }
//!
//! # async fn example() -> Result<()> {
//! Manager::new("teams").webhook(Webhook::validating("has-team", has_team)).run().await
//! # }
//! ```

mod admission;
mod certificates;
mod configuration;
mod conversion;
mod decisions;
mod declared;
mod decode;
mod endpoint;
mod patch;
mod registrar;
mod review;
mod served;
mod settings;
mod verdict;

pub use self::{
    admission::Webhook,
    conversion::Conversion,
    declared::Webhooks,
    review::{Operation, Review},
    served::Served,
    settings::Serving,
    verdict::{Mutated, Verdict},
};
pub(crate) use self::{
    decisions::Decisions,
    declared::{Parts, Surroundings},
    endpoint::is_reviewing_secret,
};
