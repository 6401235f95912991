//! The view of an object in a member that has a source's name.

use serde::Deserialize;

use crate::api::{Json, Strings, names};

#[derive(PartialEq, Deserialize)]
#[serde(from = "Stored")]
pub struct Copy {
    pub is_managed: bool,
    /// Someone in the member has set the managed label to `false`.
    pub is_refused: bool,
    pub is_adopted: bool,
    /// It was left behind on purpose, and so is the member's own now.
    pub is_orphaned: bool,
    /// KubeAdmiral wrote it, and this controller has yet to.
    pub is_kubeadmirals: bool,
    pub is_deleted: bool,
    pub finalizers: Vec<String>,
    pub status: Json,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    metadata: Meta,
    status: Json,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    labels: Strings,
    annotations: Strings,
    finalizers: Vec<String>,
    deletion_timestamp: Option<String>,
}

impl From<Stored> for Copy {
    fn from(Stored { metadata, status }: Stored) -> Self {
        let Meta {
            labels,
            annotations,
            finalizers,
            deletion_timestamp,
        } = metadata;
        let managed = labels.get(names::MANAGED).map(String::as_str);
        let is_managed = managed == Some("true");
        Self {
            is_managed,
            is_refused: managed == Some("false"),
            is_adopted: annotations.contains_key(names::ADOPTED),
            is_orphaned: !is_managed && annotations.contains_key(names::ORPHANED),
            is_kubeadmirals: is_managed
                && annotations.contains_key("kubeadmiral.io/propagated-label-keys")
                && !labels.contains_key("fleetwatch.dev/key"),
            is_deleted: deletion_timestamp.is_some(),
            finalizers,
            status,
        }
    }
}
