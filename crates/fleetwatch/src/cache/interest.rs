//! What a watcher depends on, and how it is told of changes.

use std::sync::Arc;

use super::{filter::ChangeFilter, selection::Selection};
use crate::{ClusterName, Kind, object::Record};

pub(crate) type InformerId = u32;
pub(crate) type GroupId = u32;

#[derive(Clone, Hash, PartialEq)]
pub(crate) struct Interest {
    pub selection: Selection,
    pub filter: ChangeFilter,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub(crate) enum Role {
    /// A run read these objects. The first load is no change to it, since the read waits for that.
    Read,
    /// A run wrote them.
    Write,
    /// A subscriber wants all of them: what exists, then every change.
    Stream,
    /// A stream of a controller's own objects, which also follows finalizers and deletion timestamps.
    Primary,
    /// A read failed, and wants to know when trying again could end differently.
    Recovery,
    /// Only keeps the informer running.
    Hold,
    /// The same, and its reads only wait as any other would. They return nothing.
    Wait,
}

impl Role {
    pub fn streams(self) -> bool {
        matches!(self, Self::Stream | Self::Primary)
    }
}

pub(crate) enum Notice<'a> {
    /// An object changed, entered the selection (no `old`) or left it (no `new`).
    Changed {
        old: Option<&'a Arc<Record>>,
        new: Option<&'a Arc<Record>>,
        via: ChangeSource,
        interest: &'a Interest,
    },
    /// A stream has been given all that exists.
    Synced,
    /// The kind became readable or unreadable, or fails for another cause.
    Availability(&'a ClusterName, &'a Kind),
    /// The cache has stopped for good.
    Closed,
}

/// How a change became known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ChangeSource {
    FirstLoad,
    /// A diff, which can fold several changes into one and so is never a mere echo.
    Diff,
    /// A diff passed over a write. The old state is what that left, which only writers have seen.
    UnseenWrite,
    /// One watch event, with its id.
    Event(u64),
}

/// Called with the kind's lock held, so it must only take note.
pub(crate) trait Watcher: Send + Sync {
    fn notify(&self, notice: Notice<'_>);
}

pub(crate) fn address_of(watcher: &Arc<dyn Watcher>) -> usize {
    Arc::as_ptr(watcher).addr()
}
