//! `Debug` for handles and builders, so that users can derive it. It shows nothing, since they hold credentials (G9).

use std::fmt;

use crate::{
    Apply, Changes, Controller, ControllerGuard, Create, Delete, Edit, Fleet, FleetChanges,
    FleetInformer, Get, Handle, Index, Informer, List, Manager, PatchSet, Query, ReadinessHold,
    Running, Set, Triggers, Watch, providers::Roster,
};

macro_rules! opaque {
    ($($name:ident $(<$($parameter:ident),+>)?),+) => {$(
        impl$(<$($parameter),+>)? fmt::Debug for $name$(<$($parameter),+>)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )+};
}

opaque!(Manager, Running, Handle, ReadinessHold, Controller<Per, S>, Triggers, Fleet, Roster);
opaque!(
    ControllerGuard,
    Apply,
    Create,
    Delete,
    Edit,
    Set<K>,
    PatchSet,
    Get<V>,
    List<V>,
    Watch<V>,
    Index<V>
);
opaque!(
    Query<V>,
    Informer<V>,
    Changes<V>,
    FleetInformer<V>,
    FleetChanges<V>
);
#[cfg(feature = "providers")]
use crate::providers::ClusterProfiles;
#[cfg(feature = "providers")]
opaque!(ClusterProfiles);
