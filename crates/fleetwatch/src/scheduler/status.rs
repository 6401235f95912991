//! What can be observed of controllers: their runs, the reasons for them, and their state.

use std::{fmt, sync::Arc, time::Duration};

use crate::{ClusterName, Error, Key, Kind, ObjectRef};

/// Why a key ran.
#[derive(Clone, Debug, PartialEq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The controller started in the key's cluster, or this replica's term for the key began.
    Started,
    /// An object appeared, or entered a selector.
    Added(ObjectRef),
    /// An object changed in a way that the key depends on.
    Updated(ObjectRef),
    /// An object was deleted, or left a selector.
    Deleted(ObjectRef),
    /// A kind that could not be read now can, or the other way round.
    Availability(ClusterName, Kind),
    /// A member joined, left, failed to connect, or changed its labels.
    Member(ClusterName),
    /// The members of the fleet became known, or a provider failed.
    Fleet,
    /// A member has a new report for a hub object.
    Report(ClusterName),
    /// The named source asked for it.
    Source(Arc<str>),
    /// The last run asked for it with `requeue_after`.
    Timer,
    /// The last run failed.
    Retry,
    /// [`Handle::rerun_all`](crate::Handle::rerun_all) asked for it.
    Audit,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Started => f.write_str("the controller started"),
            Self::Added(object) => write!(f, "{object} came into view"),
            Self::Updated(object) => write!(f, "{object} changed"),
            Self::Deleted(object) => write!(f, "{object} went away"),
            Self::Availability(cluster, kind) => {
                write!(f, "the cache of {kind} in {cluster} changed state")
            }
            Self::Member(member) => write!(f, "member {member} changed state"),
            Self::Fleet => f.write_str("a provider of members changed state"),
            Self::Report(member) => write!(f, "member {member} has a new report"),
            Self::Source(source) => write!(f, "{source} triggered it"),
            Self::Timer => f.write_str("its timer expired"),
            Self::Retry => f.write_str("its last run failed"),
            Self::Audit => f.write_str("an audit"),
        }
    }
}

/// One finished run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunRecord {
    /// The controller's name.
    pub controller: Arc<str>,
    /// What it ran for.
    pub key: Key,
    /// Why it ran: the first eight reasons.
    pub reasons: Vec<Reason>,
    /// The writes that the server accepted. Those skipped as needless are not listed.
    pub writes: Vec<WriteRecord>,
    /// Why it failed, if it did.
    pub error: Option<String>,
    /// How long it took, waits included.
    pub duration: Duration,
}

/// One write that the server accepted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WriteRecord {
    /// `create` (also for an apply that created), `apply`, `patch`, `delete`, or a subresource such as `status`.
    pub verb: String,
    /// What was written.
    pub object: ObjectRef,
    /// Whether it changed anything.
    pub changed: bool,
}

impl fmt::Display for WriteRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.object)
    }
}

/// The state of one controller.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ControllerStatus {
    /// The controller's name.
    pub name: Arc<str>,
    /// The keys that it knows.
    pub keys: usize,
    /// The keys that are due and have not started.
    pub queued: usize,
    /// The keys that are running.
    pub running: usize,
    /// The runs finished so far.
    pub runs: u64,
    /// What its keys depend on, in all.
    pub dependencies: usize,
    /// The keys whose last run failed.
    pub failing: Vec<FailingKey>,
    /// The keys that are slowed down because they keep waking themselves or each other.
    pub slowed: Vec<Key>,
    /// What holds back its first run in a cluster.
    pub waiting: Vec<Wait>,
}

/// A key whose last run failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FailingKey {
    /// The key.
    pub key: Key,
    /// The error of its last run.
    pub error: String,
    /// False after a terminal error.
    pub will_retry: bool,
}

/// Something that a controller waits for before its first run in a cluster.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Wait {
    /// The cluster in which it has not started.
    pub cluster: ClusterName,
    /// The source, or the kind of the controller's own objects.
    pub source: Arc<str>,
    /// The failure, if one is known.
    pub error: Option<Error>,
}
