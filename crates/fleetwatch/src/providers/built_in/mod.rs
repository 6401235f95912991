//! The providers that come with the library, and what they share.

mod cluster_api;
mod cluster_profiles;
mod federated;
mod files;
mod secrets;

use std::collections::BTreeMap;

pub use self::{
    cluster_api::ClusterApi,
    cluster_profiles::{ClusterProfiles, ProfileInput},
    federated::FederatedClusters,
    files::{Contexts, Files},
    secrets::Secrets,
};
use super::{ListedMember, Members, Permit, Provider, Roster, without_labels};
use crate::{Connection, Object, Result};

/// What a provider reads of its object's metadata.
#[derive(PartialEq, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta {
    deletion_timestamp: Option<String>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

/// The member that an object stands for. Its name is the object's, after its namespace if it has one.
fn member_of<V>(object: &Object<V>, meta: &Meta, connection: Result<Connection>) -> ListedMember {
    ListedMember::new(object.object_name().to_string(), connection).labels(meta.labels.clone())
}

/// Splits a lenient list into its objects, and the members whose objects do not decode.
fn sort_out<V>(
    listed: Vec<Result<Object<V>>>,
    name: impl Fn(&str) -> &str,
) -> (Vec<Object<V>>, Vec<ListedMember>) {
    let (mut objects, mut broken) = (Vec::new(), Vec::new());
    for one in listed {
        match one {
            Ok(object) => objects.push(object),
            Err(error) => {
                let name = name(error.object().unwrap_or_default()).to_owned();
                broken.push(ListedMember::undecodable(name, error));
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
