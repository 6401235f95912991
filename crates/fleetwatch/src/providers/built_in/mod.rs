//! The providers that come with the library, and what they share.

mod cluster_api;
mod cluster_profiles;
mod federated;
mod files;
mod secrets;

pub use self::{
    cluster_api::ClusterApi,
    cluster_profiles::{ClusterProfiles, ProfileInput},
    federated::FederatedClusters,
    files::{Contexts, Files},
    secrets::Secrets,
};
use super::{Members, Permit, Provider, Roster};
use crate::{Object, Result};

/// Splits a lenient list into its objects, and the members whose objects do not decode.
fn sort_out<V>(
    listed: Vec<Result<Object<V>>>,
    name: impl Fn(&str) -> &str,
) -> (Vec<Object<V>>, Members) {
    let (mut objects, mut broken) = (Vec::new(), Members::new());
    for one in listed {
        match one {
            Ok(object) => objects.push(object),
            Err(error) => {
                broken.push((name(error.object().unwrap_or_default()).into(), Err(error)))
            }
        }
    }
    (objects, broken)
}

/// The `permit` builder method, for each provider that has `permits`.
macro_rules! permit_method {
    () => {
        /// Allows the members' kubeconfigs something that is otherwise refused.
        pub fn permit(mut self, permit: crate::providers::Permit) -> Self {
            self.permits.push(permit);
            self
        }
    };
}
use permit_method;

#[derive(PartialEq, serde::Deserialize)]
struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
}

fn is_true(conditions: &[Condition], type_: &str) -> bool {
    conditions
        .iter()
        .any(|condition| condition.type_ == type_ && condition.status == "True")
}
