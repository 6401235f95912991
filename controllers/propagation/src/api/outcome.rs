//! The status of a record: how each member has fared.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::record::{Record, Removal, Role};

pub const PROPAGATED: &str = "Propagated";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    #[serde(rename = "OK")]
    Ok,
    WaitingForRemoval,
    Removed,
    /// It has run to its end, and so is neither removed nor made again.
    Ended,
    /// It was to be removed unless it is adopted, which it is.
    Adopted,
    ClusterNotReady,
    AlreadyExists,
    ManagedLabelFalse,
    ApplyOverridesFailed,
    CreationFailed,
    UpdateFailed,
    DeletionFailed,
    #[default]
    #[serde(other)]
    PendingCreate,
}

impl Outcome {
    /// Whether it needs more than time.
    pub fn is_failure(self) -> bool {
        !matches!(
            self,
            Self::Ok
                | Self::PendingCreate
                | Self::WaitingForRemoval
                | Self::Removed
                | Self::Ended
                | Self::Adopted
                | Self::ClusterNotReady
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub cluster: String,
    // No enum, so that a later release can add an outcome.
    #[schemars(with = "String")]
    pub status: Outcome,
    /// For `Removed`, and for a finalizer that fails to come off, the generation of the record that this is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    pub last_transition_time: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub synced_generation: i64,
    pub conditions: Box<[Condition]>,
    /// Sorted by member.
    pub clusters: Box<[Entry]>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Outcomes {
    pub status: Status,
}

impl Status {
    pub fn entry(&self, member: &str) -> Option<&Entry> {
        self.clusters.get(
            self.clusters
                .binary_search_by(|entry| entry.cluster.as_str().cmp(member))
                .ok()?,
        )
    }

    pub fn outcome(&self, member: &str) -> Option<Outcome> {
        self.entry(member).map(|entry| entry.status)
    }

    /// An older report proves nothing, since the member may have been given a copy again in between.
    fn has_now(&self, member: &str, outcome: Outcome, record: &Record) -> bool {
        self.entry(member).is_some_and(|it| {
            it.status == outcome && it.last_observed_generation == Some(record.generation)
        })
    }

    pub fn is_removed(&self, member: &str, record: &Record) -> bool {
        self.has_now(member, Outcome::Removed, record)
    }

    /// The role of a member whose copy is to lose its finalizer, until it has or cannot.
    pub fn release_in(&self, member: &str, is_ready: bool, record: &Record) -> Option<Role> {
        let release = Role::Leaving(Removal::Release);
        let is_over = record.plan.roles.get(member) == Some(release)
            && (self.is_removed(member, record)
                || self.has_now(member, Outcome::DeletionFailed, record));
        (is_ready && !is_over).then_some(release)
    }

    /// As KubeAdmiral's CRD can store it.
    pub fn without_messages(mut self) -> Self {
        self.conditions
            .iter_mut()
            .for_each(|condition| condition.message.clear());
        self.clusters
            .iter_mut()
            .for_each(|entry| entry.message.clear());
        self
    }
}

/// The first few of a list, for a message.
pub fn some_of(mut all: impl ExactSizeIterator<Item = String>, separator: &str) -> String {
    let shown = all.by_ref().take(5).collect::<Vec<_>>().join(separator);
    match all.len() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Names the members that are in such a state, and why.
pub fn describe(entries: &[&Entry]) -> String {
    let line = |entry: &&Entry| match &*entry.message {
        "" => format!("{}: {:?}", entry.cluster, entry.status),
        message => format!("{}: {:?} ({message})", entry.cluster, entry.status),
    };
    some_of(entries.iter().map(line), "; ")
}
