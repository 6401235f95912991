//! A wake: one reason for a key to run.

use std::sync::Arc;

use crate::{
    Reason,
    cache::{ChangeSource, Notice, Role},
    object::{Record, version},
    util::digest::digest,
};

/// The id of a key's dependency on its own object.
pub(crate) const OWN_OBJECT: u64 = 0;

#[derive(Clone)]
pub(crate) struct Wake {
    pub reason: Reason,
    /// The id of the watch event behind it.
    pub event_id: Option<u64>,
    pub role: Option<Role>,
    /// Present for an update, if the inspector is on.
    pub transition: Option<Arc<Transition>>,
    pub trail: Option<Box<Trail>>,
}

/// Counting stops here, so that a flood costs each key little.
const MAX_TRAIL: usize = 100;

/// What the inspector wants to know of a wake, and of those that were folded into it.
#[derive(Clone, Default)]
pub(crate) struct Trail {
    /// The ids of the dependencies that they came through.
    pub through: Vec<u64>,
    /// A digest of each reason for which there was no room.
    unlisted: Vec<u32>,
}

impl Trail {
    pub fn through(dependency: u64) -> Box<Self> {
        Box::new(Self {
            through: vec![dependency],
            unlisted: Vec::new(),
        })
    }

    pub fn extend(&mut self, other: Option<Box<Self>>) {
        let Some(other) = other else { return };
        add_new(&mut self.through, other.through);
        add_new(&mut self.unlisted, other.unlisted);
    }

    /// Takes note of a wake for which there is no room.
    pub fn fold(&mut self, wake: Wake) {
        add_new(&mut self.unlisted, [digest(&wake.reason) as u32]);
        self.extend(wake.trail);
    }

    pub fn is_full(&self) -> bool {
        self.unlisted.len() == MAX_TRAIL
    }

    /// How many reasons there were besides these.
    pub fn count_beyond(&self, listed: &[Reason]) -> usize {
        let is_listed = |one: u32| listed.iter().any(|reason| digest(reason) as u32 == one);
        self.unlisted
            .iter()
            .filter(|one| self.is_full() || !is_listed(**one))
            .count()
    }
}

fn add_new<T: PartialEq>(all: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    for one in more {
        if all.len() < MAX_TRAIL && !all.contains(&one) {
            all.push(one);
        }
    }
}

impl Wake {
    pub fn because(reason: Reason) -> Self {
        Self {
            reason,
            event_id: None,
            role: None,
            transition: None,
            trail: None,
        }
    }

    pub fn from_notice(notice: &Notice, with_transition: bool) -> Option<Self> {
        match *notice {
            Notice::Changed {
                via: ChangeSource::FirstLoad,
                ..
            } => Some(Self::because(Reason::Started)),
            Notice::Changed {
                old,
                new,
                via,
                interest,
            } => {
                let origin = &new.or(old)?.origin;
                let reason = match (old, new) {
                    (None, new) => Reason::Added(new?.reference()),
                    (Some(_), Some(new)) => Reason::Updated(new.reference()),
                    (Some(old), None) => Reason::Deleted(old.reference()),
                };
                Some(Self {
                    reason,
                    event_id: if let ChangeSource::Event(event_id) = via {
                        Some(event_id)
                    } else {
                        None
                    },
                    role: Some(interest.role),
                    trail: with_transition.then(|| {
                        Trail::through(match interest.role {
                            Role::Primary => OWN_OBJECT,
                            _ => interest.id(&origin.cluster, &origin.kind),
                        })
                    }),
                    transition: Transition::between(old, new)
                        .filter(|_| with_transition)
                        .map(Arc::new),
                })
            }
            Notice::Availability(cluster, kind) => Some(Self::because(Reason::Availability(
                cluster.clone(),
                kind.clone(),
            ))),
            Notice::Synced | Notice::Closed => None,
        }
    }

    /// A change to what the run read through its context always wakes it, even its own. So does the loss
    /// of its own object, which has to end the key.
    pub fn possible_echo(&self) -> Option<u64> {
        let ends_key =
            self.role == Some(Role::Primary) && matches!(self.reason, Reason::Deleted(_));
        self.event_id
            .filter(|_| self.role != Some(Role::Read) && !ends_key)
    }
}

/// The states of an object before and after the updates that woke a key.
pub(crate) struct Transition {
    pub old: Arc<Record>,
    pub new: Arc<Record>,
}

impl Transition {
    /// `None` unless it is an update.
    pub fn between(old: Option<&Arc<Record>>, new: Option<&Arc<Record>>) -> Option<Self> {
        Some(Self {
            old: old?.clone(),
            new: new?.clone(),
        })
    }

    pub fn is_metadata_only(&self) -> bool {
        self.old.origin.scope.metadata_only || self.new.origin.scope.metadata_only
    }

    /// From the earlier start to the later end. Two informers may report one object, in any order.
    pub(crate) fn span(one: Option<Arc<Self>>, other: Option<Arc<Self>>) -> Option<Arc<Self>> {
        let (Some(first), Some(second)) = (&one, &other) else {
            return other.or(one);
        };
        if first.is_metadata_only() != second.is_metadata_only() {
            return if first.is_metadata_only() { other } else { one };
        }
        let precedes = |a: &Record, b: &Record| version::is_before(a.version(), b.version());
        let old = if precedes(&second.old, &first.old) {
            &second.old
        } else {
            &first.old
        };
        let new = if precedes(&second.new, &first.new) {
            &first.new
        } else {
            &second.new
        };
        Some(Arc::new(Self {
            old: old.clone(),
            new: new.clone(),
        }))
    }
}
