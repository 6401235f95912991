//! Which former members of a set to delete.

use std::sync::Arc;

use foldhash::HashSet;

use super::ownership::was_made_by;
use crate::{
    ObjectName,
    cache::Found,
    context::names::{SET_LABEL, StoredNames},
    object::Record,
};

pub(crate) fn is_labelled(record: &Record, set_hash: &str) -> bool {
    record.labels().and_then(|labels| labels.get(SET_LABEL)) == Some(set_hash)
}

/// A copy of a member has its labels, and is not one.
pub(crate) fn is_member(names: &StoredNames, record: &Record, set_hash: &str) -> bool {
    is_labelled(record, set_hash) && was_made_by(names, record)
}

/// The labelled objects that are no longer wanted. Where a member has failed they stay, since one of them may
/// be what it was to replace.
pub(crate) fn unwanted<'a>(
    labelled: Vec<Found>,
    wanted: &HashSet<ObjectName>,
    failed: impl Iterator<Item = &'a ObjectName>,
) -> Vec<Arc<Record>> {
    let held_back: HashSet<_> = failed.map(ObjectName::namespace).collect();
    labelled
        .into_iter()
        .filter(|found| found.decode_error.is_none())
        .map(|found| found.record)
        .filter(|record| {
            !wanted.contains(&ObjectName::from_path(record.path()))
                && !held_back.contains(&record.namespace())
        })
        .collect()
}
